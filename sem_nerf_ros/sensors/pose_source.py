"""One camera's pose at a stamp, from TF, a pose topic or odometry."""

from __future__ import annotations

import math

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import PoseThreshold, invert_pose
from sem_nerf_ros.core.geometry.trajectory import Trajectory, TransformError, to_seconds
from sem_nerf_ros.core.geometry.transform_tree import TransformTree, normalize_frame_name
from sem_nerf_ros.sensors.jump_detector import JumpDetector
from sem_nerf_ros.sensors.messages import (
    T_BODY_OPTICAL,
    Message,
    get_pose,
    to_nanoseconds,
    to_transform_sample,
)
from sem_nerf_ros.sensors.settings import SensorSettings

JUMP_THRESHOLD = PoseThreshold(0.1, math.radians(5))
# A camera that moves faster than this has jumped.
MAX_SPEED_M_PER_S = 2.0
MAX_ANGULAR_SPEED_RAD_PER_S = 3.0
IDENTITY_TOLERANCE = 1e-5
BASE_FRAMES = ("base_link", "base_footprint")  # REP 105 and REP 120


class PoseSource:
    """Takes the frame ids of images, and returns (4, 4) transforms in optical axes.

    `default_body` is the frame that poses refer to if neither they nor the settings name one.
    """

    def __init__(self, settings: SensorSettings, tree: TransformTree, topic: str) -> None:
        self._settings = settings
        self._tree = tree
        self._T_frame_optical = T_BODY_OPTICAL if settings.camera_axes == "body" else np.eye(4)
        self._trajectory = Trajectory(f"the pose on {topic}", settings.max_pose_gap)
        self._parent_frame = ""
        self._child_frame = ""
        self.body_frame = settings.pose_frame  # the frame that a corrected path follows, if known
        self.reset()

    def reset(self) -> None:
        """Accept any pose next, as for a new map."""
        self._last_pose: np.ndarray | None = None
        self._last_stamp_ns = 0
        self._last_restart_ns = -1
        self._is_pose_reset = False
        self.jump_detector = JumpDetector(self._tree, self._settings.map_frame)

    def add_message(self, message: Message) -> None:
        """Add a PoseStamped, a PoseWithCovarianceStamped or an Odometry."""
        is_odometry = hasattr(message, "child_frame_id")
        parent_frame = normalize_frame_name(message.header.frame_id)
        child_frame = normalize_frame_name(message.child_frame_id) if is_odometry else ""
        if parent_frame != self._parent_frame or child_frame != self._child_frame:
            self._trajectory = Trajectory(self._trajectory.name, self._settings.max_pose_gap)
            self._parent_frame = parent_frame
            self._child_frame = child_frame
        sample = to_transform_sample(get_pose(message))
        self._trajectory.add_sample(to_nanoseconds(message.header.stamp), sample)

    def compute_pose(self, frame: str, default_body: str, stamp_ns: int) -> np.ndarray:
        """Return T_map_optical, or raise `TransformError`."""
        map_frame = self._settings.map_frame
        T_map_frame = self.lookup_pose(frame, default_body, stamp_ns)
        if self._settings.pose_source == "tf":
            linked_frame = frame
            restart_ns = -1
        else:
            linked_frame = self._parent_frame or map_frame
            restart_ns = self._trajectory.find_last_restart(stamp_ns)
        restart_ns = max(
            restart_ns, self._tree.find_last_restart(map_frame, linked_frame, stamp_ns)
        )
        T_map_frame = self.jump_detector.update_pose(linked_frame, stamp_ns, T_map_frame)
        self._update_reset_state(stamp_ns, T_map_frame, restart_ns)
        if self._is_pose_reset:
            message = (
                f"the pose jumped back to its origin at {to_seconds(restart_ns):.3f} s, so it no "
                "longer fits this map; relocalise the robot, or start a new map with ~/reset"
            )
            raise TransformError("pose_reset", message, is_retryable=False)
        return T_map_frame @ self._T_frame_optical

    def lookup_pose(self, frame: str, default_body: str, stamp_ns: int) -> np.ndarray:
        """Return T_map_frame in the axes of any TF frame, without changing any state."""
        if self._settings.pose_source == "tf":
            return self._lookup_map_pose(frame, stamp_ns)
        body = self._child_frame or self._settings.pose_frame or default_body
        T_parent_body = self._trajectory.interpolate_pose(stamp_ns)
        parent = self._parent_frame or self._settings.map_frame
        T_map_parent = self._lookup_map_pose(parent, stamp_ns)
        return T_map_parent @ T_parent_body @ self._tree.lookup(body, frame, stamp_ns)

    def compute_base_mount(self, frame: str) -> np.ndarray:
        """Return T_base_optical. A camera with no robot base is its own, with x forward."""
        ancestors = self._tree.get_ancestors(frame)
        bases = [name for name in ancestors if name.rpartition("/")[2] in BASE_FRAMES]
        base = bases[-1] if bases else self._child_frame
        if not base:
            return T_BODY_OPTICAL
        return self._tree.lookup(base, frame) @ self._T_frame_optical

    def compute_extrinsics(self, target: str, source: str, stamp_ns: int) -> np.ndarray | None:
        """Return T_target_source between two cameras, or None for the identity."""
        if target == source:
            return None
        T_target_source = self._tree.lookup(target, source, stamp_ns)
        extrinsics = invert_pose(self._T_frame_optical) @ T_target_source @ self._T_frame_optical
        return None if np.abs(extrinsics - np.eye(4)).max() < IDENTITY_TOLERANCE else extrinsics

    def compute_mount(self, frame: str, default_body: str, stamp_ns: int) -> np.ndarray:
        """Return T_body_optical, where the body is the frame that a corrected path follows."""
        body = self.body_frame or self._child_frame or default_body
        return self._tree.lookup(body, frame, stamp_ns) @ self._T_frame_optical

    def compute_root_pose(
        self, frame: str, stamp_ns: int, T_map_optical: np.ndarray
    ) -> tuple[str, np.ndarray]:
        """Return the highest ancestor of `frame` below the map frame, and T_map_root."""
        map_frame = normalize_frame_name(self._settings.map_frame)
        ancestors = self._tree.get_ancestors(frame)
        if map_frame in ancestors:  # the node also receives the transform that it publishes
            ancestors = ancestors[: ancestors.index(map_frame)]
        if not ancestors or not ancestors[-1]:
            raise InputError(
                f"images are stamped in the frame {frame!r}, "
                f"so no transform from {map_frame!r} can be published"
            )
        root = ancestors[-1]
        T_frame_root = self._tree.lookup(frame, root, stamp_ns)
        return root, T_map_optical @ invert_pose(self._T_frame_optical) @ T_frame_root

    def _lookup_map_pose(self, frame: str, stamp_ns: int) -> np.ndarray:
        """Return T_map_frame. The error for a missing link gains a remedy."""
        try:
            return self._tree.lookup(self._settings.map_frame, frame, stamp_ns)
        except TransformError as error:
            if error.reason != "no_transform":
                raise
            root = self._tree.get_ancestors(frame)[-1]
            if root == frame and self._settings.pose_source == "tf":
                remedy = "choose another pose_source"
            else:
                remedy = f"set map_frame:={root} if that frame is fixed"
            raise TransformError(error.reason, f"{error}; publish the link, or {remedy}") from None

    def _update_reset_state(self, stamp_ns: int, pose: np.ndarray, restart_ns: int) -> None:
        """After odometry restarts, poses are in another world frame until they jump again.

        A restart that a jump of map -> odom compensates, as on a ZED, is a loop closure.
        """
        if self._last_pose is not None:
            if restart_ns > self._last_restart_ns:
                if not self.jump_detector.has_jumped_near(restart_ns):
                    self._is_pose_reset |= JUMP_THRESHOLD.is_exceeded(self._last_pose, pose)
            elif restart_ns < self._last_restart_ns:  # the clock went back to before the restart
                self._is_pose_reset = False
            elif self._is_pose_reset:
                elapsed_s = to_seconds(abs(stamp_ns - self._last_stamp_ns))
                max_motion = PoseThreshold(
                    JUMP_THRESHOLD.distance_m + MAX_SPEED_M_PER_S * elapsed_s,
                    JUMP_THRESHOLD.angle_rad + MAX_ANGULAR_SPEED_RAD_PER_S * elapsed_s,
                )
                self._is_pose_reset = not max_motion.is_exceeded(self._last_pose, pose)
        self._last_pose = pose
        self._last_stamp_ns = stamp_ns
        self._last_restart_ns = restart_ns
