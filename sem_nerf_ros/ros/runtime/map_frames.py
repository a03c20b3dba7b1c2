"""The robot's world frame, the stored map's frame, and the transform between them."""

from __future__ import annotations

import math

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import PoseThreshold
from sem_nerf_ros.core.geometry.transform_tree import TransformTree, normalize_frame_name

SAME_FRAME_THRESHOLD = PoseThreshold(0.02, math.radians(0.5))


class MapFrames:
    """Outputs name the world frame until it is found to differ from the stored map's.

    Attributes:
        world_frame: the parameter `map_frame`, which poses arrive in.
        stored_frame: the node's own frame for the map's coordinates, a child of `world_frame`.
        T_map_world: (4, 4), as of the last frame that was placed; None before that.
    """

    def __init__(self, world_frame: str, stored_frame: str, tree: TransformTree) -> None:
        self.world_frame = world_frame
        self.stored_frame = stored_frame
        self._tree = tree
        self.reset(is_separate=False)

    @property
    def output_frame(self) -> str:
        return self.stored_frame if self._is_separate else self.world_frame

    def reset(self, is_separate: bool) -> None:
        self._is_separate = is_separate
        self._is_searching = False
        self.T_map_world: np.ndarray | None = None

    def set_transform(self, T_map_world: np.ndarray | None) -> None:
        """Record the result of a frame. None means that it was not placed."""
        self._is_searching = T_map_world is None
        if T_map_world is not None:
            self.T_map_world = T_map_world
            self._is_separate |= SAME_FRAME_THRESHOLD.is_exceeded(T_map_world, np.eye(4))

    def is_map_frame(self, frame_id: str) -> bool:
        return normalize_frame_name(frame_id) in ("", self.output_frame, self.stored_frame)

    def lookup_transform(self, frame_id: str, stamp_ns: int | None) -> np.ndarray:
        """Return the (4, 4) transform from `frame_id` to the map's coordinates."""
        if self.is_map_frame(frame_id):
            return np.eye(4)
        if self.stored_frame in self._tree.get_ancestors(frame_id):
            return self._tree.lookup(self.stored_frame, frame_id, stamp_ns)
        T_world_frame = self._tree.lookup(self.world_frame, frame_id, stamp_ns)
        T_map_world = self.T_map_world if self._is_separate else np.eye(4)
        # A viewer shows the map in the world frame, wherever the robot is.
        is_robot_frame = normalize_frame_name(frame_id) != self.world_frame
        if T_map_world is None or (self._is_searching and is_robot_frame):
            raise InputError(
                f"the robot is not localised in the map, so the frame {frame_id!r} has no "
                f"transform to it; use the frame {self.output_frame!r}"
            )
        return T_map_world @ T_world_frame
