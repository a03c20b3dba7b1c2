"""A SLAM system's corrected trajectory, and its interpolation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.pose_path import PosePath
from sem_nerf_ros.core.geometry.poses import compute_pose_distance
from sem_nerf_ros.core.geometry.trajectory import (
    MAX_SAMPLES,
    NANOSECONDS_PER_SECOND,
    Trajectory,
    TransformSample,
)
from sem_nerf_ros.sensors.messages import Message, to_nanoseconds, to_transform_sample
from sem_nerf_ros.sensors.pose_source import (
    JUMP_THRESHOLD,
    MAX_ANGULAR_SPEED_RAD_PER_S,
    MAX_SPEED_M_PER_S,
)

FLOAT_STAMP_ERROR_NS = 1000  # the rounding error of a stamp that was converted to float seconds
DENSE_INTERVAL_NS = NANOSECONDS_PER_SECOND // 8  # up to this, plain interpolation is accurate


class StampedPath(NamedTuple):
    frame_id: str  # empty means the map frame
    samples: dict[int, TransformSample]  # T_frame_body by stamp in nanoseconds

    def shift_stamps(self, offset_ns: int) -> StampedPath:
        samples = {stamp_ns + offset_ns: sample for stamp_ns, sample in self.samples.items()}
        return StampedPath(self.frame_id, samples)


def parse_path(message: Message) -> StampedPath:
    """Convert a nav_msgs Path."""
    poses = message.poses
    if len(poses) > MAX_SAMPLES:
        raise InputError(f"the path has {len(poses)} poses, above the limit of {MAX_SAMPLES}")
    samples = {to_nanoseconds(pose.header.stamp): to_transform_sample(pose.pose) for pose in poses}
    if len(poses) > 1 and len(samples) == 1:
        raise InputError(
            "all poses of the path have the same stamp; each needs the time at which the robot "
            "was there; for RTAB-Map, set slam_system:=rtabmap instead"
        )
    return StampedPath(message.header.frame_id, samples)


class CorrectedPath:
    """T_map_body by stamp. Between sparse poses, `original_trajectory` gives the shape."""

    def __init__(
        self,
        path: StampedPath,
        T_map_path: np.ndarray,
        original_trajectory: Trajectory,
        jump_stamps: Sequence[int],
    ) -> None:
        stamps = sorted(path.samples)
        samples = [path.samples[stamp_ns] for stamp_ns in stamps]
        _validate_samples(samples)
        self._original = original_trajectory
        self._jump_stamps = jump_stamps
        self._path = PosePath(
            stamps, lambda index: T_map_path @ samples[index].to_matrix(), FLOAT_STAMP_ERROR_NS
        )

    def get_span_ns(self) -> tuple[int, int] | None:
        """Return the first and the last stamp, or None for an empty path."""
        stamps = self._path.stamps
        return (stamps[0], stamps[-1]) if stamps else None

    def interpolate_pose(self, stamp_ns: int) -> np.ndarray | None:
        """Return T_map_body, or None outside the path."""
        interval = self._path.find_interval(stamp_ns)
        if interval is None:
            return None
        start_ns, end_ns = interval
        is_sparse = end_ns - start_ns > DENSE_INTERVAL_NS
        original_pose = self._original.find_pose(stamp_ns) if is_sparse else None
        if original_pose is None:
            return self._path.interpolate_pose(stamp_ns)
        end_poses = self._path.propagate_corrections(
            stamp_ns, original_pose, self._original.find_pose
        )
        if end_poses is not None and JUMP_THRESHOLD.is_exceeded(*end_poses):
            # The original poses jump at a loop closure. Each side keeps its own correction.
            jump_ns = self._find_jump(start_ns, end_ns)
            if jump_ns is not None:
                return end_poses[0] if stamp_ns < jump_ns - FLOAT_STAMP_ERROR_NS else end_poses[1]
        return self._path.interpolate_pose(stamp_ns, end_poses)

    def _find_jump(self, start_ns: int, end_ns: int) -> int | None:
        """Return a known jump, or the stamp after the original's fastest step if that is one."""
        for jump_ns in self._jump_stamps:
            if start_ns < jump_ns <= end_ns + FLOAT_STAMP_ERROR_NS:
                return jump_ns
        first_index, _ = self._original.find_bracket(start_ns)
        _, last_index = self._original.find_bracket(end_ns)
        indices = slice(first_index, last_index + 1)
        stamps = np.array(self._original.stamps[indices])
        poses = np.array([sample.to_matrix() for sample in self._original.samples[indices]])
        distances_m, angles_rad = compute_pose_distance(poses[:-1], poses[1:])
        durations_s = np.diff(stamps) / NANOSECONDS_PER_SECOND
        speed_ratios = np.maximum(
            distances_m / durations_s / MAX_SPEED_M_PER_S,
            angles_rad / durations_s / MAX_ANGULAR_SPEED_RAD_PER_S,
        )
        return int(stamps[1 + speed_ratios.argmax()]) if speed_ratios.max() > 1 else None


def _validate_samples(samples: list[TransformSample]) -> None:
    for sample in samples:
        if not sample.is_valid:
            raise InputError(
                f"the path holds the position {sample.translation} "
                f"with the quaternion {sample.xyzw}, which is not a valid pose"
            )
