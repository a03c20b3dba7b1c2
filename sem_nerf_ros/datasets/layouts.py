"""Detecting a directory's layout, and listing the layouts whose files are numbered by frame."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.datasets.listing import (
    AlignedStreams,
    Listing,
    align_streams,
    find_entry,
    find_numbered_files,
    find_pose_file,
    list_entries,
)
from sem_nerf_ros.datasets.text_files import read_pose_table, read_poses
from sem_nerf_ros.datasets.tum import list_tum
from sem_nerf_ros.sensors.codecs import MILLIMETRES_PER_METRE
from sem_nerf_ros.sensors.settings import SensorSettings

DEFAULT_LABEL_DIRECTORY = "semantic_class"  # the subdirectory of the ground-truth labels
EXPECTED_LAYOUTS = (
    "Replica (rgb/ and traj_w_c.txt, or results/ and traj.txt), "
    "7-Scenes (frame-*.depth.png), ScanNet (color/, depth/ and intrinsic/) or TUM (depth.txt)"
)
SEMANTIC_NERF_RATE_HZ = 10
NICE_SLAM_RATE_HZ = 30
NICE_SLAM_DEPTH_SCALE = 6553.5
NICE_SLAM_DEPTH_PATTERN = r"depth(\d+)\.png"
SCANNET_RATE_HZ = 30
SEVEN_SCENES_RATE_HZ = 30
SEVEN_SCENES_CAMERA = Camera(640, 480, 585, 585, 320, 240)

# Takes the directory, the settings and the name of the label subdirectory.
Layout = Callable[[Path, SensorSettings, str], Listing]


def detect_layout(directory: Path) -> Layout | None:
    entries = list_entries(directory)
    names = entries.keys()
    if names & {"depth.txt", "rgb.txt"}:
        return list_tum
    if "depth" in names and names & {"intrinsic", "pose"} and "traj_w_c.txt" not in names:
        return _list_scannet
    if names & {"traj_w_c.txt", DEFAULT_LABEL_DIRECTORY, "sequence_1"} or names >= {"rgb", "depth"}:
        return _list_semantic_nerf
    if "traj.txt" in names:
        return _list_nice_slam
    if "results" in names and find_numbered_files(entries["results"], NICE_SLAM_DEPTH_PATTERN):
        return _list_nice_slam
    if any(re.match(r"frame-\d+\.", name) for name in names):
        return _list_seven_scenes
    return None


def _list_semantic_nerf(directory: Path, settings: SensorSettings, labels: str) -> Listing:
    streams = _align_subdirectories(directory, labels)
    stamps = np.arange(len(streams.numbers)) / SEMANTIC_NERF_RATE_HZ
    listing = _create_listing("Semantic-NeRF's Replica", streams, stamps)
    _read_trajectory(listing, directory, "traj_w_c.txt", settings)
    return listing


def _list_nice_slam(directory: Path, settings: SensorSettings, labels: str) -> Listing:
    image_directory = find_entry(directory, "results")
    streams = align_streams(
        image_directory,
        depth=find_numbered_files(image_directory, NICE_SLAM_DEPTH_PATTERN),
        color=find_numbered_files(image_directory, r"frame(\d+)\.(?:png|jpe?g)"),
    )
    stamps = np.arange(len(streams.numbers)) / NICE_SLAM_RATE_HZ
    listing = _create_listing("NICE-SLAM's Replica", streams, stamps)
    listing.depth_scale = NICE_SLAM_DEPTH_SCALE
    _read_trajectory(listing, directory, "traj.txt", settings)
    return listing


def _list_seven_scenes(directory: Path, settings: SensorSettings, labels: str) -> Listing:
    streams = align_streams(
        directory,
        depth=find_numbered_files(directory, r"frame-(\d+)\.depth\.png"),
        color=find_numbered_files(directory, r"frame-(\d+)\.color\.(?:png|jpe?g)"),
    )
    listing = _create_listing("7-Scenes", streams, streams.numbers / SEVEN_SCENES_RATE_HZ)
    listing.default_camera = SEVEN_SCENES_CAMERA
    if settings.pose_source != "track":
        _read_pose_files(listing, streams.numbers, directory, r"frame-(\d+)\.pose\.txt")
    return listing


def _list_scannet(directory: Path, settings: SensorSettings, labels: str) -> Listing:
    streams = _align_subdirectories(directory, labels)
    listing = _create_listing("ScanNet", streams, streams.numbers / SCANNET_RATE_HZ)
    for stream in ("depth", "color"):
        path = find_entry(find_entry(directory, "intrinsic"), f"intrinsic_{stream}.txt")
        if path.exists():
            listing.calibration_files[stream] = path
    if settings.pose_source != "track":
        _read_pose_files(listing, streams.numbers, find_entry(directory, "pose"), r"(\d+)\.txt")
    return listing


def _align_subdirectories(directory: Path, labels: str) -> AlignedStreams:
    color_directory = find_entry(directory, "rgb")
    if not color_directory.exists():
        color_directory = find_entry(directory, "color")
    return align_streams(
        directory,
        depth=find_numbered_files(find_entry(directory, "depth"), r"(?:depth_)?(\d+)\.png"),
        color=find_numbered_files(color_directory, r"(?:rgb_|color_)?(\d+)\.(?:png|jpe?g)"),
        # The vis_ files are visualisations of the labels.
        labels=find_numbered_files(find_entry(directory, labels), r"(?!vis_)\w*?(\d+)\.png"),
    )


def _create_listing(layout_name: str, streams: AlignedStreams, stamps: np.ndarray) -> Listing:
    return Listing(
        layout_name, streams.files, stamps, None, MILLIMETRES_PER_METRE, frame_errors=streams.errors
    )


def _read_trajectory(
    listing: Listing, directory: Path, name: str, settings: SensorSettings
) -> None:
    """Set the poses of `listing` from a file with one for each frame."""
    if settings.pose_source == "track":
        return
    path = find_pose_file(directory, name)
    _, poses, errors = read_pose_table(path)
    messages = [errors[index] for index in sorted(errors)]
    frame_count = len(listing.stamps)
    if len(poses) == frame_count:
        listing.frame_errors += messages
    elif len(poses) - len(errors) == frame_count:  # the bad rows belong to no frame
        poses = np.delete(poses, list(errors), axis=0)
        listing.warnings += [f"{message}; the line is ignored" for message in messages]
    else:
        count_error = f"{path} holds {len(poses)} poses for {frame_count} frames"
        raise InputError("; ".join([count_error, *messages[:1]]))
    listing.poses = poses


def _read_pose_files(listing: Listing, numbers: np.ndarray, directory: Path, pattern: str) -> None:
    """Set the poses of `listing` from one file for each of the frame `numbers`."""
    paths = find_numbered_files(directory, pattern)
    if not paths:
        raise InputError(f"{directory} has no pose files; without poses, use --track")
    listing.poses = np.full((len(numbers), 4, 4), np.nan)
    for index, number in enumerate(numbers.tolist()):
        try:
            if number not in paths:
                raise InputError(f"{directory} has no pose file for frame {number}")
            poses = read_poses(paths[number])
            if len(poses) > 1:
                raise InputError(f"{paths[number]} holds {len(poses)} poses for one frame")
            listing.poses[index] = poses[0]
        except InputError as error:
            listing.frame_errors.append(str(error))
