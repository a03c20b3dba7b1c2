"""Requests in words: a search on `search/text`, and a goal on `goal/text`.

The slow part of a request runs on another thread, and the mapper's thread polls its future.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from std_msgs.msg import String
from vision_msgs.msg import Detection3D, Detection3DArray
from visualization_msgs.msg import MarkerArray

from sem_nerf_ros.navigation.results import Goal
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.polling import Poller
from sem_nerf_ros.ros.common.qos import create_profile
from sem_nerf_ros.ros.outputs.local_frame import LocalFrame
from sem_nerf_ros.ros.outputs.markers import MarkerBuilder
from sem_nerf_ros.ros.outputs.planning_topics import create_box_detection
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import describe_error
from sem_nerf_ros.ros.runtime.sliced_jobs import SlicedJobRunner, submit_after

MAX_PENDING_REQUESTS = 16  # on one topic
REQUEST_QOS = create_profile(depth=2 * MAX_PENDING_REQUESTS)


class _Reply(NamedTuple):
    detections: list[Detection3D]
    message: str
    level: bytes = DiagnosticStatus.OK


class TextRequests:
    def __init__(
        self,
        node: Node,
        context: NodeContext,
        local_frame: LocalFrame,
        poller: Poller,
        wake_event: threading.Event,
        runner: SlicedJobRunner,
    ) -> None:
        self._context = context
        self._runner = runner
        self._goal_executor = ThreadPoolExecutor(1, "goals")
        self._channels = [
            _TextChannel(node, name, context, local_frame, poller, wake_event, start, finish)
            for name, start, finish in (
                ("search", self._start_search, self._finish_search),
                ("goal", self._start_goal, self._finish_goal),
            )
        ]

    def serve_requests(self) -> None:
        if not self._context.mapper.is_rebuilding:
            for channel in self._channels:
                channel.advance_request()

    def _start_search(self, text: str) -> Future[np.ndarray]:
        return self._context.mapper.prepare_text(text)

    def _finish_search(self, text: str, _: np.ndarray, markers: MarkerBuilder) -> _Reply:
        mapper = self._context.mapper
        matches = mapper.search_text(text, self._context.settings.search_count)
        markers.add_matches(text, matches)
        header = self._context.create_header()
        detections = [
            messages.create_detection(header, str(rank), match.point, [(text, match.score)])
            for rank, match in enumerate(matches, start=1)
        ]
        message = f"{len(matches)} matches"
        if waiting_count := mapper.get_feature_status().waiting_keyframes:
            message += f"; {waiting_count} keyframes are not encoded yet"
            return _Reply(detections, message, DiagnosticStatus.WARN)
        return _Reply(detections, message)

    def _start_goal(self, text: str) -> Future[Goal]:
        context = self._context
        mapper = context.mapper
        arguments = (
            context.camera_position,
            context.settings.robot_radius,
            context.occupancy_settings,
        )
        collection = self._runner.submit_job(
            mapper.collect_scene_in_slices(context.settings.level),
            is_suspended=lambda: mapper.is_rebuilding,
        )
        return submit_after(
            collection, self._goal_executor, lambda scene: scene.find_goal(text, *arguments)
        )

    def _finish_goal(self, text: str, goal: Goal, markers: MarkerBuilder) -> _Reply:
        header = self._context.create_header()
        markers.add_goal(text, goal.pose)
        if goal.object:
            detection = create_box_detection(header, goal.object)
        else:
            assert goal.room is not None
            scores = [(goal.room.name, 1.0)]
            detection = messages.create_detection(header, "", goal.room.center, scores)
        detection.id = text
        detection.results[0].pose.pose = messages.create_pose(goal.pose)
        return _Reply([detection], goal.name)


class _TextChannel:
    """Answers `<name>/text` in arrival order, on `~/<name>/results`, `markers` and `status`.

    Args:
        start_request: begins the slow part of a request, and returns at once.
        finish_request: turns that part's result into the reply, and draws it.
    """

    def __init__(
        self,
        node: Node,
        name: str,
        context: NodeContext,
        local_frame: LocalFrame,
        poller: Poller,
        wake_event: threading.Event,
        start_request: Callable[[str], Future[Any]],
        finish_request: Callable[[str, Any, MarkerBuilder], _Reply],
    ) -> None:
        self._node_name = node.get_fully_qualified_name()
        self._context = context
        self._local_frame = local_frame
        self._wake_event = wake_event
        self._start_request = start_request
        self._finish_request = finish_request
        self._texts: deque[str] = deque()
        self._future: Future[Any] | None = None  # of the first of `_texts`
        self._start_state: tuple[int, int, int] | None = None
        self._publishers = {
            message_type: node.create_publisher(message_type, f"~/{name}/{suffix}", REQUEST_QOS)
            for suffix, message_type in (
                ("results", Detection3DArray),
                ("markers", MarkerArray),
                ("status", DiagnosticStatus),
            )
        }
        poller.subscribe(String, f"{name}/text", self._on_request, REQUEST_QOS)

    def advance_request(self) -> None:
        """Start the oldest request, and reply once its future is done."""
        if not self._texts:
            return
        text = self._texts[0]
        markers = MarkerBuilder(self._local_frame)
        try:
            future = self._get_future(text)
            if not future.done():
                return
            reply = self._finish_request(text, future.result(), markers)
        except Exception as error:  # no message may crash the node
            reply = _Reply([], describe_error(error), DiagnosticStatus.ERROR)
        self._texts.popleft()
        self._future = None
        results = Detection3DArray(
            header=self._context.create_header(), detections=reply.detections
        )
        self._publishers[Detection3DArray].publish(results)
        self._publishers[MarkerArray].publish(markers.build_array())
        self._publish_status(text, reply.level, reply.message)

    def _get_future(self, text: str) -> Future[Any]:
        """Start again after a loop closure or on another map, where the result would be wrong."""
        context = self._context
        state = context.map_generation, context.correction_count, context.mapper.displacement_count
        if self._future is None or state != self._start_state:
            self._start_state = state
            self._future = self._start_request(text)
            self._future.add_done_callback(lambda _: self._wake_event.set())
        return self._future

    def _on_request(self, request: String) -> None:
        if len(self._texts) >= MAX_PENDING_REQUESTS:
            message = f"{MAX_PENDING_REQUESTS} requests are waiting already"
            self._publish_status(request.data, DiagnosticStatus.ERROR, message)
            return
        self._texts.append(request.data)
        self._wake_event.set()

    def _publish_status(self, text: str, level: bytes, message: str) -> None:
        status = DiagnosticStatus(
            level=level, name=text, message=message, hardware_id=self._node_name
        )
        self._publishers[DiagnosticStatus].publish(status)
