"""The TUM RGB-D layout, in which colour, depth and poses each have their own stamps."""

from __future__ import annotations

import os
import re
from pathlib import Path

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.trajectory import (
    NANOSECONDS_PER_SECOND,
    Trajectory,
    TransformSample,
)
from sem_nerf_ros.datasets.listing import Listing, find_entry, find_pose_file
from sem_nerf_ros.datasets.text_files import (
    IMAGE_NAME_PATTERN,
    Row,
    parse_number,
    read_rows,
    read_table,
)
from sem_nerf_ros.sensors.settings import SensorSettings

LAYOUT_NAME = "TUM RGB-D"
DEPTH_SCALE = 5000.0
CAMERAS = {  # by part of the directory's name
    "freiburg1": Camera(640, 480, 517.3, 516.5, 318.6, 255.3),
    "freiburg2": Camera(640, 480, 520.9, 521.0, 325.1, 249.7),
    "freiburg3": Camera(640, 480, 535.4, 539.2, 320.1, 247.6),
}
KINECT_CAMERA = Camera(640, 480, 525.0, 525.0, 319.5, 239.5)
POSITION_PREFIX = "(t|p|prsr|.*pos|.*position|.*translation)?"
ROTATION_PREFIX = "(q|qrs|.*quat|.*quaternion|.*orientation|.*rot|.*rotation)?"
POSE_COLUMNS = {  # the pattern of each column's name in a header
    "timestamp": "t|ts|secs?|.*(time|stamp).*",
    **{f"t{axis}": POSITION_PREFIX + axis for axis in "xyz"},
    **{f"q{axis}": ROTATION_PREFIX + axis for axis in "xyzw"},
}
MAX_QUOTED_ROW_LENGTH = 200
MAX_REPORTED_POSE_ROWS = 5


def list_tum(directory: Path, settings: SensorSettings, labels: str) -> Listing:
    """List each depth image that has a colour image and a pose as a frame."""
    errors: list[str] = []
    depth_stamps, depth_files = _read_file_list(find_entry(directory, "depth.txt"), errors)
    color_stamps, color_files = _read_file_list(find_entry(directory, "rgb.txt"), errors)
    color_midpoints = (color_stamps[:-1] + color_stamps[1:]) / 2
    color_indices = np.searchsorted(color_midpoints, depth_stamps)
    offsets_s = np.abs(color_stamps[color_indices] - depth_stamps)
    indices = np.flatnonzero(offsets_s <= settings.pair_tolerance).tolist()
    warnings = []
    if unpaired_count := len(depth_files) - len(indices):
        warnings.append(f"{unpaired_count} depth images have no colour within pair_tolerance")

    poses = None
    if settings.pose_source != "track":
        pose_path = find_pose_file(directory, "groundtruth.txt")
        trajectory = _read_ground_truth(pose_path, settings, warnings)
        poses_by_index = {}
        for index in indices:
            stamp_s = depth_stamps[index] + settings.time_offset
            pose = trajectory.find_pose(round(stamp_s * NANOSECONDS_PER_SECOND))
            if pose is not None:
                poses_by_index[index] = pose
        if unposed_count := len(indices) - len(poses_by_index):
            warnings.append(
                f"{unposed_count} depth images fall in gaps of groundtruth.txt or outside it"
            )
        indices = list(poses_by_index)
        poses = np.array(list(poses_by_index.values()))
    if not indices:
        raise InputError(f"{directory} has no complete frame: {'; '.join(warnings)}")

    files: dict[str, list[Path | None]] = {
        "depth": [depth_files[index] for index in indices],
        "color": [color_files[color_indices[index]] for index in indices],
    }
    camera = _select_camera(directory)
    stamps = depth_stamps[indices]
    return Listing(LAYOUT_NAME, files, stamps, poses, DEPTH_SCALE, camera, warnings, errors)


def _select_camera(directory: Path) -> Camera:
    directory_name = directory.resolve().name.lower()
    cameras = (camera for name, camera in CAMERAS.items() if name in directory_name)
    return next(cameras, KINECT_CAMERA)


def _read_file_list(path: Path, errors: list[str]) -> tuple[np.ndarray, list[Path]]:
    """Return the sorted (n,) stamps in seconds and their images. Add bad rows to `errors`."""
    entries = set()
    _, rows = read_rows(path)
    for row in rows:
        try:
            entries.add(_parse_file_row(path, row))
        except InputError as error:
            errors.append(str(error))
    if not entries:
        raise InputError(errors[-len(rows)])
    stamps, files = zip(*sorted(entries))
    return np.array(stamps), list(files)


def _parse_file_row(path: Path, row: Row) -> tuple[float, Path]:
    """The stamp is the first cell, or follows the name. The name may hold spaces."""
    is_image = [bool(IMAGE_NAME_PATTERN.search(cell)) for cell in row.cells]
    name_end = is_image.index(True) + 1 if any(is_image) else len(row.cells)
    is_name_first = is_image[0] and len(row.cells) > 1
    stamp_s = parse_number(row.cells[1 if is_name_first else 0], path, row.line_number)
    name_cells = row.cells[0 if is_name_first else 1 : name_end]
    match = re.search(r".+?".join(map(re.escape, name_cells)), row.text)
    image_path = path.parent / (match[0] if match else "").replace("\\", "/")
    if not (np.isfinite(stamp_s) and os.path.isfile(image_path)):
        raise InputError(
            f"{path} line {row.line_number} must hold a stamp and an image that exists, "
            f"not {row.text.strip()[:MAX_QUOTED_ROW_LENGTH]!r}"
        )
    return stamp_s, image_path


def _read_ground_truth(path: Path, settings: SensorSettings, warnings: list[str]) -> Trajectory:
    """Bad rows give no pose, and are added to `warnings`."""
    line_numbers, table, errors = read_table(path, (len(POSE_COLUMNS),), POSE_COLUMNS)
    trajectory = Trajectory(path.name, settings.max_pose_gap)
    for row in np.argsort(table[:, 0]).tolist():
        stamp_s, x, y, z, qx, qy, qz, qw = table[row].tolist()
        sample = TransformSample((x, y, z), (qx, qy, qz, qw))
        if not sample.is_valid or not np.isfinite(stamp_s):
            cause = "it needs a stamp, a position and a unit quaternion"
            errors.setdefault(row, f"{path} line {line_numbers[row]} is not a valid pose: {cause}")
        if np.isfinite(stamp_s):  # an invalid sample marks a loss of tracking
            # `add_sample` would discard old samples and detect odometry restarts.
            trajectory.stamps.append(round(stamp_s * NANOSECONDS_PER_SECOND))
            trajectory.samples.append(sample)
    messages = [errors[row] for row in sorted(errors)]
    if len(messages) > len(table) / 2:
        raise InputError(messages[0])
    warnings += messages[:MAX_REPORTED_POSE_ROWS]
    if len(messages) > MAX_REPORTED_POSE_ROWS:
        warnings.append(f"{path} has {len(messages)} bad lines in all")
    return trajectory
