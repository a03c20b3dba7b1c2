"""The files of a data set, and the directory lookups that all layouts use, which ignore case."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.storage.files import translate_os_errors


@dataclass
class Listing:
    """What is known of a data set before any image is read."""

    layout_name: str
    files: dict[str, list[Path | None]]  # by stream; None for a missing file
    stamps: np.ndarray  # (n,) seconds
    poses: np.ndarray | None  # (n, 4, 4) T_world_camera
    depth_scale: float  # values per metre
    default_camera: Camera | None = None  # None means a horizontal field of view of 90 degrees
    warnings: list[str] = field(default_factory=list)
    frame_errors: list[str] = field(default_factory=list)  # why frames are skipped
    calibration_files: dict[str, Path] = field(default_factory=dict)  # by stream, if they differ

    def remove_incomplete_frames(self) -> Listing:
        """Keep the frames with a pose and every image but labels. Most must be complete."""
        is_complete = np.ones(len(self.stamps), bool)
        if self.poses is not None:
            is_complete &= np.isfinite(self.poses).all(axis=(1, 2))
        for stream, paths in self.files.items():
            if stream != "labels" or len(self.files) == 1:
                is_complete &= [path is not None for path in paths]
        if len(self.frame_errors) > is_complete.sum():
            raise InputError(f"{self.frame_errors[0]}; most frames have such an error")
        return self.select_frames(np.flatnonzero(is_complete))

    def select_frames(self, indices: np.ndarray) -> Listing:
        files = {stream: [paths[i] for i in indices] for stream, paths in self.files.items()}
        poses = None if self.poses is None else self.poses[indices]
        return replace(self, files=files, stamps=self.stamps[indices], poses=poses)


class AlignedStreams(NamedTuple):
    numbers: np.ndarray  # (n,) sorted frame numbers
    files: dict[str, list[Path | None]]
    errors: list[str]


def list_entries(directory: Path) -> dict[str, Path]:
    """Return the entries by lower-case name, or none if `directory` is not a directory."""
    with translate_os_errors(f"read {directory}"):
        names = sorted(os.listdir(directory)) if directory.is_dir() else []
    return {name.lower(): directory / name for name in names}


def find_entry(directory: Path, name: str) -> Path:
    """Return the entry that matches `name`, or else the nonexistent `directory / name`."""
    path = directory / name
    return path if path.exists() else list_entries(directory).get(name.lower(), path)


def find_pose_file(directory: Path, name: str) -> Path:
    path = find_entry(directory, name)
    if not path.exists():
        raise InputError(f"{path} does not exist; without poses, use --track")
    return path


def find_numbered_files(directory: Path, pattern: str) -> dict[int, Path]:
    """Return the files that match `pattern`, by the frame number in its first group."""
    files: dict[int, Path] = {}
    for name, path in list_entries(directory).items():
        if match := re.fullmatch(pattern, name):
            number = int(match[1])
            if number in files:
                raise InputError(
                    f"{files[number]} and {path.name} are both frame {number}; remove one"
                )
            files[number] = path
    return files


def align_streams(directory: Path, **streams: dict[int, Path]) -> AlignedStreams:
    """Align the non-empty streams by frame number. Labels may be missing without an error."""
    streams = {stream: files for stream, files in streams.items() if files}
    numbers = sorted({number for files in streams.values() for number in files})
    if not numbers:
        raise InputError(f"{directory} holds no images")
    errors = {}
    for stream in sorted(streams.keys() - {"labels"}):
        example = streams[stream][min(streams[stream])]
        for number in sorted(set(numbers) - streams[stream].keys()):
            errors[number] = (
                f"{example.parent} has no {stream} file for frame {number} (like {example.name})"
            )
    paths = {stream: [files.get(number) for number in numbers] for stream, files in streams.items()}
    return AlignedStreams(np.array(numbers), paths, list(errors.values()))
