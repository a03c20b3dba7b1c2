"""Camera and pose topics: from ROS into the frame pipeline, and from there into the map."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sem_nerf_ros.console import anchors
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.mapping.persistence import MapStore
from sem_nerf_ros.ros.common.managed_node import ManagedNode
from sem_nerf_ros.ros.common.polling import Poller
from sem_nerf_ros.ros.common.qos_matching import AdaptiveSubscription, is_image_type
from sem_nerf_ros.ros.inputs.localization_topics import LocalizationTopics
from sem_nerf_ros.ros.inputs.slam_services import TrajectoryPoller
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.sensors.frame_pipeline import Frame, FramePipeline
from sem_nerf_ros.sensors.messages import is_service_type

QOS_MATCH_PERIOD_S = 0.25


class SensorTopics:
    def __init__(
        self,
        node: ManagedNode,
        context: NodeContext,
        pipeline: FramePipeline,
        map_store: MapStore,
        poller: Poller,
        error_log: ErrorLog,
        wake_event: threading.Event,
    ) -> None:
        self._node = node
        self._context = context
        self._pipeline = pipeline
        self._map_store = map_store
        self._poller = poller
        self._error_log = error_log
        self._wake_event = wake_event
        self._last_match_time = 0.0

        settings = context.sensor_settings
        depth_topics = {settings.get_topic("depth", camera) for camera in settings.cameras}
        self._localization = LocalizationTopics(node, context, pipeline, poller, error_log)
        self._subscriptions: dict[str, AdaptiveSubscription] = {}  # by topic
        self._trajectory_pollers = []
        for topic, type_name in pipeline.topics.items():
            if is_service_type(type_name):
                on_response = partial(pipeline.add_message, topic)
                self._trajectory_pollers.append(
                    TrajectoryPoller(node, topic, type_name, on_response)
                )
                continue
            callback = self._on_image if is_image_type(type_name) else pipeline.add_message
            subtopic = "compressedDepth" if topic in depth_topics else "compressed"
            subscription = AdaptiveSubscription(
                node, poller, topic, type_name, partial(callback, topic), subtopic
            )
            self._subscriptions[topic] = subscription

    def receive_messages(self) -> None:
        """Run one iteration of the receiving thread, which polls all of the node's topics."""
        with self._error_log.log_exceptions("receiving a message"):
            self._poller.poll_and_sleep()
            for trajectory_poller in self._trajectory_pollers:
                trajectory_poller.poll_if_due()
            if time.monotonic() - self._last_match_time > QOS_MATCH_PERIOD_S:
                self._last_match_time = time.monotonic()
                self._match_publishers()

    def integrate_frames(self, time_budget_s: float, should_yield: Callable[[], bool]) -> bool:
        """Add the queued frames to the map, or at least one. Return whether any may remain."""
        deadline = time.monotonic() + time_budget_s
        if self._pipeline.apply_updates(self._context.mapper):
            self._record_correction()
            self._localization.update_transform()
        self._correct_live_pose()
        while frame := self._pipeline.take_frame():
            self._integrate_frame(frame)
            if time.monotonic() > deadline or should_yield():
                return True
        return False

    def _match_publishers(self) -> None:
        self._localization.hint_subscription.match_publishers()
        published_topics = [
            topic
            for topic, subscription in self._subscriptions.items()
            if subscription.match_publishers()
        ]
        self._pipeline.set_published_topics(published_topics)

    def _on_image(self, topic: str, message: Any) -> None:
        if self._node.is_active and not self._context.is_paused:
            self._pipeline.add_message(topic, message)
        self._wake_event.set()

    def _integrate_frame(self, frame: Frame) -> None:
        if not frame.is_late:
            self._localization.apply_hint(frame)
        mapper = self._context.mapper
        was_rebuilding = mapper.is_rebuilding
        result = self._pipeline.integrate_frame(mapper, frame)
        if not result:
            return
        if mapper.is_rebuilding and not was_rebuilding:  # the mapper itself has closed a loop
            self._record_correction()
        self._localization.update_transform()
        if result.conflict:
            self._record_conflict(frame)
        elif result.pose is not None and not frame.is_late:
            if self._context.settings.view_camera in ("", frame.source):
                self._set_live_frame(frame, result.pose)
            self._localization.publish_pose(frame, result.pose)

    def _record_correction(self) -> None:
        self._context.correction_count += 1
        self._map_store.request_autosave()

    def _correct_live_pose(self) -> None:
        """Apply to the live frame any loop closure or pose refinement that came after it."""
        context = self._context
        if context.live_frame is None or context.live_pose is None:
            return
        try:
            corrected = anchors.correct_view(
                context.mapper, context.live_pose, self._pipeline.get_corrected_pose
            )
        except InputError:  # its anchor keyframes were removed from the map
            context.clear_live_frame()
            return
        if not np.array_equal(corrected.pose, context.live_pose.pose):
            context.live_frame = replace(context.live_frame, pose=corrected.pose)
            context.live_pose = corrected

    def _record_conflict(self, frame: Frame) -> None:
        """Count the frame, and end its source's live view, whose pose is unreliable too."""
        if not frame.is_late:
            self._error_log.counts["contradicting frames"] += 1
        live_frame = self._context.live_frame
        if live_frame and live_frame.source == frame.source:
            self._context.clear_live_frame()

    def _set_live_frame(self, frame: Frame, pose: np.ndarray) -> None:
        context = self._context
        view_anchors = anchors.select_view_anchors(context.mapper, pose, frame.source, frame.stamp)
        context.live_frame = replace(frame, pose=pose)
        context.live_pose = anchors.AnchoredPose(pose, view_anchors, (frame.source, frame.stamp_ns))
