"""A TF frame close to a map whose coordinates are too large for float32."""

from __future__ import annotations

import numpy as np
from rclpy.node import Node

from sem_nerf_ros.ros.outputs.static_frame import StaticFrame
from sem_nerf_ros.ros.runtime.context import NodeContext

MAX_FLOAT32_COORDINATE_M = 2000.0  # beyond it, the resolution of a float32 exceeds 0.2 mm


class LocalFrame:
    """The frame of clouds and markers. It is the map frame unless the map is far from the origin.

    Attributes:
        offset: the (3,) position of the frame's origin in the map frame, in metres.
    """

    def __init__(self, node: Node, context: NodeContext) -> None:
        self._context = context
        self._logger = node.get_logger()
        self._static_frame = StaticFrame(node, "local")
        self._parent_frame = ""
        self.offset = np.zeros(3)

    @property
    def frame_id(self) -> str:
        return self._static_frame.frame_id if self.offset.any() else self._context.map_frame

    def update_offset(self) -> None:
        origin = self._context.mapper.origin
        if origin is None or np.abs(origin).max() <= MAX_FLOAT32_COORDINATE_M:
            self.offset = np.zeros(3)
            return
        offset = np.round(origin)
        if np.array_equal(offset, self.offset) and self._parent_frame == self._context.map_frame:
            return
        self._parent_frame = self._context.map_frame
        T_map_local = np.eye(4)
        T_map_local[:3, 3] = offset
        self._static_frame.publish_transform(self._context.create_header(), T_map_local)
        self.offset = offset
        self._logger.info(
            f"The map is far from the origin, so clouds and markers are in {self.frame_id}."
        )
