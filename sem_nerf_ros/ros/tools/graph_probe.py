"""Records a sample of the live ROS graph's messages, for `sem-nerf check`."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from rclpy.node import Node

from sem_nerf_ros.ros.common.lifecycle import open_temporary_node
from sem_nerf_ros.ros.common.polling import Poller
from sem_nerf_ros.ros.common.qos_matching import (
    AdaptiveSubscription,
    get_published_topics,
    is_image_type,
)
from sem_nerf_ros.ros.common.transport import tune_fast_dds
from sem_nerf_ros.sensors.image_topics import EXCLUDED_TOPIC_PATTERN

DISCOVERY_PERIOD_S = 1.5
MAX_DISCOVERY_ATTEMPTS = 5  # discovering a busy camera node can take several periods
FIRST_MESSAGE_TIMEOUT_S = 3.0

ReceivedMessage = tuple[str, int, Any]  # topic, arrival time in nanoseconds, message


class GraphProbe:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._topic_types: dict[str, str] = {}

    def discover_topics(self) -> dict[str, str]:
        """Return the type name of each published topic. Call it before recording."""
        for _ in range(MAX_DISCOVERY_ATTEMPTS):
            time.sleep(DISCOVERY_PERIOD_S)
            self._topic_types = get_published_topics(self._node)
            if any(_is_camera_topic(*item) for item in self._topic_types.items()):
                break
        return self._topic_types

    def record_first_messages(self, topics: Collection[str]) -> list[ReceivedMessage]:
        """Return one message of each topic that has any within FIRST_MESSAGE_TIMEOUT_S."""
        first_records: dict[str, ReceivedMessage] = {}
        for records in self._poll_topics(topics, FIRST_MESSAGE_TIMEOUT_S):
            if len(first_records) == len(topics):
                break
            first_records = {record[0]: record for record in records} | first_records
        return list(first_records.values())

    def record_messages(self, topics: Collection[str], duration_s: float) -> list[ReceivedMessage]:
        return [record for records in self._poll_topics(topics, duration_s) for record in records]

    def _poll_topics(
        self, topics: Collection[str], duration_s: float
    ) -> Iterator[list[ReceivedMessage]]:
        """Yield the messages of each poll. The previous call's subscriptions are destroyed."""
        received: list[ReceivedMessage] = []

        def record_message(topic: str, message: Any) -> None:
            received.append((topic, time.time_ns(), message))

        for subscription in list(self._node.subscriptions):
            self._node.destroy_subscription(subscription)
        poller = Poller(self._node)
        for topic in topics:
            callback = partial(record_message, topic)
            type_name = self._topic_types[topic]
            AdaptiveSubscription(self._node, poller, topic, type_name, callback).match_publishers()
        deadline = time.monotonic() + duration_s
        while time.monotonic() < deadline:
            poller.poll_and_sleep()
            yield received.copy()
            received.clear()


def _is_camera_topic(topic: str, type_name: str) -> bool:
    """A running mapper's own images may be discovered before the camera's, and do not count."""
    return is_image_type(type_name) and not re.search(EXCLUDED_TOPIC_PATTERN, topic)


@contextmanager
def open_probe() -> Iterator[GraphProbe]:
    if os.environ.get("ROS_DISCOVERY_SERVER"):
        # A plain client of a discovery server learns only of the topics that it subscribes to.
        os.environ.setdefault("ROS_SUPER_CLIENT", "TRUE")
    tune_fast_dds()
    with open_temporary_node(f"checker_{os.getpid()}") as node:
        yield GraphProbe(node)
