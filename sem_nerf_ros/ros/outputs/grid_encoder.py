"""The planner's 2D grids as OccupancyGrid messages."""

from __future__ import annotations

import numpy as np
from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from std_msgs.msg import Header

from sem_nerf_ros.navigation.grid import Mask
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.outputs.static_frame import StaticFrame


class GridEncoder:
    """All grids of a tilted map share one level frame, which this publishes."""

    def __init__(self, node: Node) -> None:
        self._logger = node.get_logger()
        self._level_frame = StaticFrame(node, "level")

    def create_message(self, header: Header, mask: Mask) -> OccupancyGrid:
        """Return the mask's message. For a tilted map, publish its level frame first."""
        if not np.array_equal(mask.T_map_level, np.eye(4)):
            frame_id = self._level_frame.frame_id
            if not self._level_frame.is_published:
                self._logger.info(f"The map is not level, so its 2D grids are in {frame_id}.")
            self._level_frame.publish_transform(header, mask.T_map_level)
            header = Header(frame_id=frame_id, stamp=header.stamp)
        grid = OccupancyGrid(header=header, data=messages.pack_array(mask.cells, "b"))
        grid.info.map_load_time = header.stamp
        grid.info.resolution = float(mask.resolution)
        grid.info.height, grid.info.width = mask.cells.shape
        grid.info.origin.position = messages.create_point((*mask.origin, mask.elevation))
        return grid
