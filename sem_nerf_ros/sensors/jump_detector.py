"""Jumps of map -> odom, by which a localiser or a SLAM system corrects the odometry (REP 105)."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.geometry.poses import PoseThreshold, compute_pose_distance, invert_pose
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.core.geometry.transform_tree import TransformTree, normalize_frame_name

CORRECTION_THRESHOLD = PoseThreshold(0.1, math.radians(2))  # of the camera's pose
MIN_ANNOUNCED_CORRECTION = PoseThreshold(0.03, math.radians(1))  # a smaller one doubles no wall
MAX_LINK_SKEW_NS = NANOSECONDS_PER_SECOND  # between an odometry reset and its compensation


class PoseJump(NamedTuple):
    stamp_ns: int
    description: str


class JumpDetector:
    """Follows the link from the map frame to a child whose name contains `odom`."""

    def __init__(self, tree: TransformTree, map_frame: str) -> None:
        self._tree = tree
        self._map_frame = normalize_frame_name(map_frame)
        self._T_map_odom: np.ndarray | None = None  # at the last pose
        self._last_pose = np.eye(4)
        self._unannounced_stamps: list[int] = []
        self.stamps: list[int] = []  # of the first pose after each jump
        self.last_jump: PoseJump | None = None

    def update_pose(self, linked_frame: str, stamp_ns: int, pose: np.ndarray) -> np.ndarray:
        """Record a camera's (4, 4) `pose`, and return it without any interpolation across a jump.

        `linked_frame` is the frame up to which TF gave that pose.
        """
        ancestors = self._tree.get_ancestors(linked_frame)
        odom_frame = dict(zip(ancestors[1:], ancestors)).get(self._map_frame, "")
        if "odom" not in odom_frame.rpartition("/")[2].lower():
            return pose
        T_map_odom = self._tree.lookup(self._map_frame, odom_frame, stamp_ns)
        T_odom_camera = invert_pose(T_map_odom) @ pose
        T_before, T_after = self._tree.find_link_samples(odom_frame, stamp_ns)
        if CORRECTION_THRESHOLD.is_exceeded(T_before @ T_odom_camera, T_after @ T_odom_camera):
            T_map_odom = T_before
            pose = T_before @ T_odom_camera
        if self._T_map_odom is not None:
            uncorrected_pose = self._T_map_odom @ T_odom_camera
            if CORRECTION_THRESHOLD.is_exceeded(uncorrected_pose, pose):
                self._record_jump(odom_frame, stamp_ns, pose)
            if MIN_ANNOUNCED_CORRECTION.is_exceeded(uncorrected_pose, pose):
                self._unannounced_stamps.append(stamp_ns)
        self._T_map_odom = T_map_odom
        self._last_pose = pose
        return pose

    def has_jumped_near(self, stamp_ns: int) -> bool:
        """Return whether the last jump is after `stamp_ns`, or shortly before it."""
        jump = self.last_jump
        return jump is not None and jump.stamp_ns >= stamp_ns - MAX_LINK_SKEW_NS

    def pop_jump(self, stamp_ns: int) -> bool:
        """Return whether any correction up to `stamp_ns` is new since the last call."""
        has_jumped = any(stamp <= stamp_ns for stamp in self._unannounced_stamps)
        self._unannounced_stamps = [stamp for stamp in self._unannounced_stamps if stamp > stamp_ns]
        return has_jumped

    def _record_jump(self, odom_frame: str, stamp_ns: int, pose: np.ndarray) -> None:
        distance_m, angle_rad = compute_pose_distance(self._last_pose, pose)
        description = (
            f"{self._map_frame} -> {odom_frame} jumped, and the camera's pose changed by "
            f"{distance_m:.2f} m and {math.degrees(angle_rad):.0f} degrees"
        )
        self.last_jump = PoseJump(stamp_ns, description)
        self.stamps.append(stamp_ns)
