"""The map's point cloud and keyframe poses, on latched topics."""

from __future__ import annotations

from concurrent.futures import Executor

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.core.results import Cloud, Keyframe
from sem_nerf_ros.core.slices import Slices
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.clouds import create_labelled_cloud
from sem_nerf_ros.ros.outputs import cloud_markers
from sem_nerf_ros.ros.outputs.local_frame import LocalFrame
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.ros.runtime.lazy_publishing import (
    MessageFactory,
    PublicationTask,
    Version,
    create_latched_publishers,
)
from sem_nerf_ros.ros.runtime.sliced_jobs import SlicedJobRunner
from sem_nerf_ros.ros.runtime.surface_feed import SurfaceFeed

KEYFRAME_TIME_FRACTION = 0.02


class MapTopics:
    def __init__(
        self,
        node: Node,
        context: NodeContext,
        local_frame: LocalFrame,
        error_log: ErrorLog,
        executor: Executor,
        runner: SlicedJobRunner,
    ) -> None:
        self._context = context
        self._local_frame = local_frame
        message_types = {"cloud": PointCloud2} | cloud_markers.CLOUD_MARKER_TYPES
        publishers = create_latched_publishers(node, message_types)
        self.feed = SurfaceFeed(context, runner, self._extract_cloud)
        self.feed.publishers += publishers.values()
        self.cloud_task = PublicationTask(
            "~/cloud",
            publishers,
            lambda: self.feed.version,
            self._prepare_cloud,
            error_log,
            get_period_s=lambda: 0.0,  # the feed limits the rate
            executor=executor,
            is_suspended=lambda: self.feed.is_outdated,
        )
        self.keyframe_task = PublicationTask(
            "~/keyframes",
            create_latched_publishers(node, {"keyframes": Path}),
            lambda: Version(context.map_generation, context.mapper.revision),
            self._prepare_keyframes,
            error_log,
            time_fraction=KEYFRAME_TIME_FRACTION,
            executor=executor,
        )

    def _extract_cloud(self, previous: Cloud | None) -> Slices[Cloud]:
        settings = self._context.settings
        return self._context.mapper.extract_cloud_in_slices(
            max_points=settings.cloud_points,
            level=settings.level,
            reuse_surface=previous is not None,
        )

    def _prepare_cloud(self) -> dict[str, MessageFactory]:
        cloud = self.feed.get_value()
        if cloud is None:
            return {}
        header = self._context.create_header(self._local_frame.frame_id)
        offset = self._local_frame.offset
        palette = self._context.mapper.classes.build_palette().copy()
        rotations = self._context.mapper.get_camera_rotations()
        factories = cloud_markers.create_marker_factories(
            header.frame_id, cloud, offset, palette, rotations
        )
        return {"cloud": lambda: _create_cloud_message(header, cloud, offset, palette), **factories}

    def _prepare_keyframes(self) -> dict[str, MessageFactory]:
        header = self._context.create_header()
        keyframes = list(self._context.mapper.keyframes.values())
        return {"keyframes": lambda: _create_path_message(header, keyframes)}


def _create_cloud_message(
    header: Header, cloud: Cloud, offset: np.ndarray, palette: np.ndarray
) -> PointCloud2:
    colors = cloud_markers.compute_point_colors(cloud, palette)
    local_points = cloud.points - offset
    return create_labelled_cloud(header, local_points[None], colors, cloud.labels, cloud.confidence)


def _create_path_message(header: Header, keyframes: list[Keyframe]) -> Path:
    poses = []
    for keyframe in keyframes:
        stamp_ns = round(keyframe.stamp * NANOSECONDS_PER_SECOND)
        pose_header = messages.create_header(header.frame_id, stamp_ns)
        poses.append(PoseStamped(header=pose_header, pose=messages.create_pose(keyframe.pose)))
    return Path(header=header, poses=poses)
