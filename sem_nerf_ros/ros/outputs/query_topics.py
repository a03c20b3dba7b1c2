"""Rendered views and labelled clouds on request.

A client gets a private channel by appending `/<its name>` to the request topic.
"""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from rclpy.subscription import Subscription
from sensor_msgs.msg import PointCloud2

from sem_nerf_ros.core import visualization
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.ros.common.clouds import create_labelled_cloud, read_points
from sem_nerf_ros.ros.common.polling import Poller
from sem_nerf_ros.ros.common.qos import create_profile
from sem_nerf_ros.ros.outputs.view_topics import create_view_publishers, render_view
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.ros.runtime.jobs import JobQueue, RetryableInputError
from sem_nerf_ros.ros.runtime.lazy_publishing import VersionedPublisher
from sem_nerf_ros.sensors.messages import to_pose_matrix

RENDER_TOPIC = "render/pose"
QUERY_TOPIC = "query/cloud"
REQUEST_TOPICS = (RENDER_TOPIC, QUERY_TOPIC)
MAX_PENDING_REQUESTS = 16  # in one channel
MAX_CHANNEL_COUNT = 32
CHANNEL_SYNC_PERIOD_S = 0.25
CHANNEL_QOS = create_profile(depth=MAX_PENDING_REQUESTS)
DEFAULT_CAMERA = Camera(640, 480, 525.0, 525.0, 319.5, 239.5)  # until the first frame arrives

Publishers = dict[str, VersionedPublisher]
RequestHandler = Callable[[Publishers, Any], None]


class _ChannelKey(NamedTuple):
    topic: str
    suffix: str  # `/<client name>`, or empty for the shared channel


@dataclass(frozen=True)
class _Channel:
    subscription: Subscription
    publishers: Publishers
    queue: JobQueue


class QueryTopics:
    """Each channel has its own queue, so that one client's backlog delays no other client."""

    def __init__(
        self,
        node: Node,
        context: NodeContext,
        poller: Poller,
        error_log: ErrorLog,
        wake_event: threading.Event,
    ) -> None:
        self._node = node
        self._context = context
        self._poller = poller
        self._error_log = error_log
        self._wake_event = wake_event
        self._last_sync_time = 0.0
        self._private_topic_patterns = {
            topic: re.escape(node.resolve_topic_name(topic)) + r"(/\w+)" for topic in REQUEST_TOPICS
        }
        self._channels: dict[_ChannelKey, _Channel] = {}
        for topic in REQUEST_TOPICS:
            self._open_channel(_ChannelKey(topic, ""))

    @property
    def has_pending_requests(self) -> bool:
        return any(channel.queue for channel in self._channels.values())

    def serve_requests(self, time_budget_s: float) -> None:
        for channel in self._channels.values():
            channel.queue.run_jobs(time_budget_s / len(self._channels))

    def sync_channels_if_due(self) -> None:
        """Open a private channel when its publisher appears, and close it when that is gone."""
        if time.monotonic() - self._last_sync_time <= CHANNEL_SYNC_PERIOD_S:
            return
        self._last_sync_time = time.monotonic()
        requested_keys = self._find_private_channels()
        for key, channel in list(self._channels.items()):
            if key.suffix and key not in requested_keys and not channel.queue:
                self._close_channel(key)
        for key in sorted(requested_keys - self._channels.keys()):
            if len(self._channels) >= MAX_CHANNEL_COUNT:
                raise InputError(
                    f"{key.topic}{key.suffix} is over the limit of {MAX_CHANNEL_COUNT} channels "
                    "for renders and queries"
                )
            self._open_channel(key)

    def _find_private_channels(self) -> set[_ChannelKey]:
        keys = set()
        for graph_topic, _ in self._node.get_topic_names_and_types():
            for topic, pattern in self._private_topic_patterns.items():
                match = re.fullmatch(pattern, graph_topic)
                if match and self._node.count_publishers(graph_topic):
                    keys.add(_ChannelKey(topic, match[1]))
        return keys

    def _open_channel(self, key: _ChannelKey) -> None:
        topic, suffix = key
        request_type: type
        handler: RequestHandler
        if topic == RENDER_TOPIC:
            request_type = PoseStamped
            handler = self._render_pose
            publishers = create_view_publishers(self._node, f"~/render{suffix}", CHANNEL_QOS)
        else:
            request_type = PointCloud2
            handler = self._label_cloud
            reply_topic = f"~/{topic}{suffix}"
            publisher = VersionedPublisher(self._node, PointCloud2, reply_topic, CHANNEL_QOS)
            publishers = {"cloud": publisher}
        queue = JobQueue(MAX_PENDING_REQUESTS, self._wake_event.set)
        on_error = partial(self._error_log.record_error, f"refused {topic}")

        def on_request(request: Any) -> None:
            if queue.has_capacity():
                queue.submit_job(partial(_serve_request, handler, publishers, request), on_error)
            else:
                message = f"{MAX_PENDING_REQUESTS} requests on {topic}{suffix} are waiting already"
                on_error(InputError(message))

        request_topic = self._node.resolve_topic_name(topic) + suffix
        subscription = self._poller.subscribe(request_type, request_topic, on_request, CHANNEL_QOS)
        self._channels[key] = _Channel(subscription, publishers, queue)

    def _close_channel(self, key: _ChannelKey) -> None:
        channel = self._channels.pop(key)
        self._node.destroy_subscription(channel.subscription)
        for publisher in channel.publishers.values():
            publisher.close()

    def _get_newest_camera(self) -> Camera:
        if live_frame := self._context.live_frame:
            return live_frame.camera
        keyframes = self._context.mapper.keyframes
        return next(reversed(keyframes.values())).camera if keyframes else DEFAULT_CAMERA

    def _render_pose(self, publishers: Publishers, request: PoseStamped) -> None:
        T_map_request = self._context.lookup_transform_to_map(request.header)
        pose = T_map_request @ to_pose_matrix(request.pose)
        factories = render_view(self._context, request.header, self._get_newest_camera(), pose)
        for key, publisher in publishers.items():
            publisher.publish(factories[key]())

    def _label_cloud(self, publishers: Publishers, request: PointCloud2) -> None:
        mapper = self._context.mapper
        T_map_cloud = self._context.lookup_transform_to_map(request.header)
        points = read_points(request)
        map_points = transform_points(T_map_cloud, points.reshape(-1, 3))
        result = mapper.query(map_points, self._context.settings.level)
        colors = visualization.colorize_labels(result.labels, mapper.classes.build_palette())
        publishers["cloud"].publish(
            create_labelled_cloud(request.header, points, colors, result.labels, result.confidence)
        )


def _serve_request(handler: RequestHandler, publishers: Publishers, request: Any) -> None:
    """Call `handler` with those of `publishers` that have a subscriber."""
    subscribed = {
        key: publisher for key, publisher in publishers.items() if publisher.subscriber_count
    }
    if not subscribed:
        raise RetryableInputError("the reply topic has no subscriber")
    handler(subscribed, request)
