"""Rendered images of the map, and the live view from the newest camera pose on `~/semantic/*`."""

from __future__ import annotations

import time
from collections import deque
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from rclpy.node import Node
from rclpy.qos import QoSProfile
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from sem_nerf_ros.console.anchors import AnchoredPose
from sem_nerf_ros.core import visualization
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.qos import LATEST_ONLY
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.ros.runtime.lazy_publishing import (
    MessageFactory,
    PublicationTask,
    Version,
    VersionedPublisher,
)
from sem_nerf_ros.sensors.frame_pipeline import Frame

IMAGE_NAMES = ("labels", "image", "overlay", "uncertainty", "depth", "color")
SAME_FRAME_PERIOD_S = 0.5  # between views while only training changes them
REPEAT_PERIOD_S = 2.0  # for an unchanged view, since a best-effort subscriber can miss the first
LIVE_VIEW_TIME_FRACTION = 0.5
PUBLISHED_VIEW_COUNT = 1200  # a minute at the default view_rate


class PublishedView(NamedTuple):
    time: float  # on the monotonic clock
    map_generation: int
    stamp_ns: int
    camera: Camera
    pose: AnchoredPose


def create_view_publishers(
    node: Node, prefix: str, qos: QoSProfile
) -> dict[str, VersionedPublisher]:
    message_types = {"camera_info": CameraInfo} | dict.fromkeys(IMAGE_NAMES, Image)
    return {
        name: VersionedPublisher(node, message_type, f"{prefix}/{name}", qos)
        for name, message_type in message_types.items()
    }


def render_view(
    context: NodeContext,
    header: Header,
    camera: Camera,
    pose: np.ndarray,
    photo: np.ndarray | None = None,
) -> dict[str, MessageFactory]:
    """Render the map from a (4, 4) camera-to-map pose, and return a factory for each topic.

    The overlay is drawn on the (h, w, 3) `photo`, or else on the rendered colours.
    """
    camera = camera.resized(context.settings.view_width)
    view = context.mapper.render(camera, pose, context.settings.level)
    palette = context.mapper.classes.build_palette()
    create_image = partial(messages.create_image, header)

    def create_overlay() -> Image:
        color = view.color if photo is None else cv2.resize(photo, (camera.width, camera.height))
        overlay = visualization.draw_overlay(color, view.labels, view.confidence, palette)
        return create_image(overlay)

    def create_depth() -> Image:
        return create_image(np.where(view.depth > 0, view.depth, np.float32("nan")))  # REP 118

    return {
        "camera_info": lambda: messages.create_camera_info(header, camera),
        "labels": lambda: create_image(view.labels),
        "image": lambda: create_image(visualization.colorize_labels(view.labels, palette)),
        "overlay": create_overlay,
        "uncertainty": lambda: create_image(visualization.draw_uncertainty(view)),
        "depth": create_depth,
        "color": lambda: create_image(view.color),
    }


class LiveViewTopics:
    """`published_views` has the recent views, oldest first, for clicks on them."""

    def __init__(self, node: Node, context: NodeContext, error_log: ErrorLog) -> None:
        self._context = context
        self._rendered_frame: Frame | None = None
        self.published_views: deque[PublishedView] = deque(maxlen=PUBLISHED_VIEW_COUNT)
        self.task = PublicationTask(
            "~/semantic",
            create_view_publishers(node, "~/semantic", LATEST_ONLY),
            self._get_version,
            self._prepare_view,
            error_log,
            get_period_s=self._get_period_s,
            time_fraction=LIVE_VIEW_TIME_FRACTION,
        )

    def _get_version(self) -> Version:
        frame = self._context.live_frame
        map_version = self._context.get_version(frame is None)
        frame_key = (frame.source, frame.stamp_ns) if frame else None
        repeat_index = time.monotonic() // REPEAT_PERIOD_S
        return Version(map_version.edit_state, (map_version.scene_state, frame_key, repeat_index))

    def _get_period_s(self) -> float:
        period_s = 1 / self._context.settings.view_rate
        if self._rendered_frame is self._context.live_frame:
            return max(period_s, SAME_FRAME_PERIOD_S)
        return period_s

    def _prepare_view(self) -> dict[str, MessageFactory]:
        context = self._context
        frame = context.live_frame
        self._rendered_frame = frame
        if frame is None or context.live_pose is None:
            return {}
        camera = frame.camera.resized(context.settings.view_width)
        pose = context.live_pose
        self.published_views.append(
            PublishedView(time.monotonic(), context.map_generation, frame.stamp_ns, camera, pose)
        )
        header = messages.create_header(frame.frame_id, frame.stamp_ns)
        return render_view(context, header, frame.camera, pose.pose, frame.images.color)
