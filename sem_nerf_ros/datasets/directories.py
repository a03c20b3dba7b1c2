"""Opening a directory in any known layout as a data set, with its calibration and class names."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.datasets import text_files, tum
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.datasets.image_files import ImageFileReader, prefix_errors, read_image_size
from sem_nerf_ros.datasets.layouts import DEFAULT_LABEL_DIRECTORY, EXPECTED_LAYOUTS, detect_layout
from sem_nerf_ros.datasets.listing import Listing, find_entry, list_entries
from sem_nerf_ros.sensors.calibration import ASPECT_RATIO_TOLERANCE
from sem_nerf_ros.sensors.diagnosis import PoseLog
from sem_nerf_ros.sensors.label_mapping import LabelMapping, validate_class_entry
from sem_nerf_ros.sensors.messages import T_BODY_OPTICAL
from sem_nerf_ros.sensors.settings import SensorSettings


def open_directory(
    path: str | os.PathLike[str],
    settings: SensorSettings | None = None,
    labels: str = DEFAULT_LABEL_DIRECTORY,
) -> Dataset:
    """Open a data set. `labels` names the subdirectory of the label images.

    With the pose source `track`, poses are not read.
    """
    settings = settings or SensorSettings()
    directory, listing = _list_directory(Path(path).expanduser(), settings, labels)
    cameras, camera_warning = _load_cameras(directory, listing)
    label_mapping = _read_label_mapping(directory, settings)
    reader = ImageFileReader(listing, cameras, settings, label_mapping)
    readers = {stream: partial(reader.read_image, stream) for stream in listing.files}

    poses = listing.poses
    if poses is None:
        poses = np.full((len(listing.stamps), 4, 4), np.nan)
    elif settings.camera_axes == "body":
        poses = poses @ T_BODY_OPTICAL

    warnings = [f"the layout of {directory} is {listing.layout_name}", camera_warning]
    warnings += listing.warnings
    if void_warning := reader.check_ambiguous_void():
        warnings.append(void_warning)
    names = _validate_class_names(label_mapping)
    return Dataset(
        reader.camera,
        poses,
        listing.stamps,
        readers,
        names,
        tuple(warnings),
        tuple(listing.frame_errors),
        reader.depth_scale,
    )


def _list_directory(directory: Path, settings: SensorSettings, labels: str) -> tuple[Path, Listing]:
    """Return the directory of the sequence, which may be inside `directory`, and its listing."""
    if not directory.exists():
        raise InputError(f"{directory} does not exist")
    entries = list_entries(directory)
    list_files = detect_layout(directory)
    if list_files is None:
        candidates = [path for path in entries.values() if detect_layout(path)]
        hint = f"did you mean {candidates[0]}?" if candidates else f"expected {EXPECTED_LAYOUTS}"
        raise InputError(f"{directory} is not a data set; {hint}")
    directory = entries.get("sequence_1", directory)
    listing = list_files(directory, settings, labels)
    if labels != DEFAULT_LABEL_DIRECTORY and "labels" not in listing.files:
        raise InputError(f"{directory / labels} holds no label images")
    listing = listing.remove_incomplete_frames()
    # TUM's poses have their own stamps, so that layout applies the offset itself.
    if settings.time_offset and listing.layout_name != tum.LAYOUT_NAME:
        listing = _apply_time_offset(listing, settings.time_offset)
    return directory, listing


def _apply_time_offset(listing: Listing, time_offset_s: float) -> Listing:
    """Interpolate the poses. Frames whose pose falls outside the trajectory are left out."""
    if listing.poses is None:
        return listing
    if abs(time_offset_s) > np.ptp(listing.stamps) / 2:
        raise InputError(
            f"time_offset is {time_offset_s:g} s, over half of the data set's duration"
        )
    poses = PoseLog(listing.stamps, listing.poses).interpolate_poses(listing.stamps + time_offset_s)
    return replace(listing, poses=poses).select_frames(np.flatnonzero(np.isfinite(poses[:, 0, 0])))


def _load_cameras(directory: Path, listing: Listing) -> tuple[dict[str, Camera], str]:
    """Return the camera of each stream, and a message that names their source."""
    sizes = {stream: read_image_size(paths) for stream, paths in listing.files.items()}
    cameras = {
        stream: text_files.read_camera(path, sizes[stream])
        for stream, path in listing.calibration_files.items()
        if stream in sizes
    }
    if cameras:
        shared_camera = cameras.get("color") or cameras["depth"]
        source = "the calibration is from the directory intrinsic"
    else:
        shared_camera, source = _load_shared_camera(directory, listing, list(sizes.values()))
    for stream, (width, height) in sizes.items():
        aspect_ratio_change = width * shared_camera.height / (height * shared_camera.width)
        if stream not in cameras and abs(aspect_ratio_change - 1) > ASPECT_RATIO_TOLERANCE:
            raise InputError(
                f"{directory} has {stream} images of {width}x{height}, but the calibration is for "
                f"{shared_camera.width}x{shared_camera.height}, which is another shape; "
                "give all images one shape, and their calibration in intrinsics.txt"
            )
        if stream not in cameras:
            has_same_size = shared_camera.shape == (height, width)
            cameras[stream] = (
                shared_camera if has_same_size else shared_camera.resized(width, height)
            )
    return {stream: cameras[stream] for stream in sizes}, source


def _load_shared_camera(
    directory: Path, listing: Listing, sizes: list[tuple[int, int]]
) -> tuple[Camera, str]:
    candidates = (
        find_entry(directory, "intrinsics.txt"),
        find_entry(directory, "camera-intrinsics.txt"),
        # 3DMatch's copy of 7-Scenes has one calibration above a scene's sequences.
        find_entry(directory.resolve().parent, "camera-intrinsics.txt"),
    )
    for path in candidates:
        if path.exists():
            return text_files.read_camera(path, *sizes), f"the calibration is from {path.name}"
    width, height = sizes[0]
    camera = Camera(width, height, width / 2, width / 2, (width - 1) / 2, (height - 1) / 2)
    source = "there is no intrinsics.txt, so the calibration is the layout's usual one"
    return listing.default_camera or camera, source


def _read_label_mapping(directory: Path, settings: SensorSettings) -> LabelMapping:
    search_directories = [directory]
    if directory.name.lower().startswith("sequence_"):
        # Semantic-NeRF's download has room_0/Sequence_1 beside semantic_info/room_0.
        scene = directory.resolve().parent
        search_directories += [scene, scene.parent / "semantic_info" / scene.name]
    for search_directory in search_directories:
        path = find_entry(search_directory, "info_semantic.json")
        if path.exists():
            text = text_files.read_text(path)
            with prefix_errors(path):
                label_mapping = LabelMapping(settings, _parse_class_names(text))
                _validate_class_names(label_mapping)  # here, so that an error names the file
            return label_mapping
    return LabelMapping(settings)


def _parse_class_names(text: str) -> dict[int, str]:
    try:
        entries = [
            (int(entry["id"]), entry["name"].strip()) for entry in json.loads(text)["classes"]
        ]
    except json.JSONDecodeError as error:
        raise InputError(f"this is not JSON: {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        example = '{"classes": [{"id": 1, "name": "chair"}]}'
        raise InputError(f"it must be of the form {example}") from None
    names: dict[int, str] = {}
    for class_id, name in entries:
        if names.setdefault(class_id, name) != name:
            raise InputError(f"the id {class_id} is given to both {names[class_id]!r} and {name!r}")
    return names


def _validate_class_names(label_mapping: LabelMapping) -> dict[int, str]:
    names = label_mapping.get_class_names()
    return {class_id: validate_class_entry(class_id, name) for class_id, name in names.items()}
