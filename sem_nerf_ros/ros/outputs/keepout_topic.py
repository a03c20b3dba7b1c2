"""The mask for Nav2's keep-out filter, on the latched topic `~/keepout`."""

from __future__ import annotations

from concurrent.futures import Executor

from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node

from sem_nerf_ros.navigation.grid import Mask
from sem_nerf_ros.navigation.scene import Scene
from sem_nerf_ros.ros.outputs.grid_encoder import GridEncoder
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.ros.runtime.lazy_publishing import (
    MessageFactory,
    PublicationTask,
    Version,
    create_latched_publishers,
)
from sem_nerf_ros.ros.runtime.surface_feed import SurfaceFeed

FREE_CELL_TIMEOUT_S = 15.0  # into a rebuild, after which the last mask's free cells are unknown


class KeepoutTopic:
    """No mask is computed during a rebuild, when labels may have moved and their surfaces not."""

    def __init__(
        self,
        node: Node,
        context: NodeContext,
        grid_encoder: GridEncoder,
        error_log: ErrorLog,
        executor: Executor,
        feed: SurfaceFeed[Scene],
    ) -> None:
        self._context = context
        self._grid_encoder = grid_encoder
        self._last_mask: Mask | None = None
        self._last_mask_edit_state: tuple[int, int] | None = None
        self._feed = feed
        self.publishers = create_latched_publishers(node, {"keepout": OccupancyGrid})
        self.task = PublicationTask(
            "~/keepout",
            self.publishers,
            self._get_version,
            self._prepare_mask,
            error_log,
            get_period_s=lambda: 0.0,  # the feed limits the rate
            executor=executor,
            is_suspended=self._should_keep_last_mask,
        )

    def _get_version(self) -> Version:
        if self._context.mapper.is_rebuilding:
            return Version("rebuilding")
        return self._feed.version.extend(self._context.keepout_settings)

    def _get_edit_state(self) -> tuple[int, int]:
        return self._context.map_generation, self._context.mapper.edit_serial

    def _should_keep_last_mask(self) -> bool:
        """The last mask stays valid in a short rebuild, unless an edit may have added a zone."""
        if not self._context.mapper.is_rebuilding:
            return self._feed.is_outdated
        return (
            self._context.rebuild_duration_s < FREE_CELL_TIMEOUT_S
            and self._last_mask_edit_state == self._get_edit_state()
        )

    def _prepare_mask(self) -> dict[str, MessageFactory]:
        mapper = self._context.mapper
        header = self._context.create_header()
        create_message = self._grid_encoder.create_message
        last_mask = self._last_mask
        if mapper.is_rebuilding:
            if last_mask is None:
                return {}
            return {"keepout": lambda: create_message(header, last_mask.clear_free_cells())}
        scene = self._feed.get_value()
        if scene is None:
            return {}
        settings = self._context.keepout_settings
        edit_state = self._get_edit_state()

        def compute_message() -> OccupancyGrid:
            self._last_mask = scene.compute_keepout_mask(settings)
            self._last_mask_edit_state = edit_state
            return create_message(header, self._last_mask)

        return {"keepout": compute_message}
