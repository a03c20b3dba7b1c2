"""Clicks on a `~/semantic/*` image, as Foxglove's Image panel publishes them."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from functools import partial

from geometry_msgs.msg import PointStamped

from sem_nerf_ros.console import anchors, edits
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import compute_pose_distance
from sem_nerf_ros.ros.inputs.labelling import LabelInputs
from sem_nerf_ros.ros.outputs.view_topics import PublishedView
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.sensors.messages import to_nanoseconds

PIXEL_CENTER_OFFSET_PX = 0.5  # a click is measured from the image's outer corner
DISPLAY_LATENCY_S = 0.5  # from publishing an image until a click on it arrives
MAX_VIEW_TRANSLATION_M = 0.03
MAX_VIEW_ROTATION_RAD = math.radians(1.0)


class ImageClicks:
    """`views` are the recently published views, oldest first."""

    def __init__(
        self, context: NodeContext, label_inputs: LabelInputs, views: Sequence[PublishedView]
    ) -> None:
        self._context = context
        self._label_inputs = label_inputs
        self._views = views
        label_inputs.subscribe_to_edits(PointStamped, "~/clicked_pixel", self._on_click)

    def _on_click(self, click: PointStamped) -> None:
        self._label_inputs.submit_edit("", partial(self._apply_click, click, time.monotonic()))

    def _apply_click(self, click: PointStamped, arrival_time: float) -> None:
        mapper = self._context.mapper
        class_name = self._label_inputs.get_active_class()
        if mapper.pose_conflict:
            raise InputError(mapper.pose_conflict)
        views = [
            view
            for view in self._views
            if view.map_generation == self._context.map_generation and view.time <= arrival_time
        ]
        view = find_clicked_view(views, to_nanoseconds(click.header.stamp), arrival_time)
        edits.finish_rebuild(mapper)
        pose = anchors.correct_view(mapper, view.pose, None).pose
        pixel = [click.point.x - PIXEL_CENTER_OFFSET_PX, click.point.y - PIXEL_CENTER_OFFSET_PX]
        mapper.add_pixel_label(view.camera, pose, [pixel], class_name)


def find_clicked_view(
    views: Sequence[PublishedView], stamp_ns: int, arrival_time: float
) -> PublishedView:
    """Return the view with that stamp, or else the newest, if the camera has not just moved."""
    if not views:
        raise InputError("no ~/semantic image of this map has been published")
    for view in reversed(views):
        if view.stamp_ns == stamp_ns:
            return view
    newest_view = views[-1]
    for view in reversed(views):
        distance_m, angle_rad = compute_pose_distance(view.pose.pose, newest_view.pose.pose)
        if distance_m > MAX_VIEW_TRANSLATION_M or angle_rad > MAX_VIEW_ROTATION_RAD:
            raise InputError(
                "the click's stamp identifies no image, and the camera is moving; "
                "stop the robot or call ~/pause, and click again"
            )
        if view.time < arrival_time - DISPLAY_LATENCY_S:  # no older view was on display
            break
    return newest_view
