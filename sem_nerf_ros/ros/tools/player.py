"""Publishes a bag, for machines without `ros2 bag`."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.publisher import Publisher
from rosgraph_msgs.msg import Clock
from tqdm import tqdm

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.datasets.bags import Bag
from sem_nerf_ros.ros.common.lifecycle import open_temporary_node
from sem_nerf_ros.ros.common.messages import create_stamp
from sem_nerf_ros.ros.common.qos import LATEST_ONLY, create_profile
from sem_nerf_ros.ros.common.qos_matching import import_message_type, is_image_type
from sem_nerf_ros.ros.common.transport import tune_fast_dds

MAX_RATE = 1000
IMAGE_QUEUE_DEPTH = 30
DEFAULT_QUEUE_DEPTH = 256
CLOCK_PERIOD_S = 0.01
DISCOVERY_POLL_PERIOD_S = 0.02
DISCOVERY_QUIET_TIME_S = 0.7  # without a new subscription, after which discovery is complete
WAIT_NOTICE_DELAY_S = 3.0
MAX_NOTICE_TOPICS = 4
ACKNOWLEDGEMENT_TIMEOUT = Duration(seconds=4)  # Fast DDS resends a lost last message within it


def play_bag(
    path: Path, rate: float = 1.0, loop: bool = False, clock: bool = False, wait: bool = True
) -> None:
    """Publish a bag's messages at `rate` times their recorded speed.

    With `wait`, playback starts once the images have a subscriber. With `clock`, the bag's time
    is published on /clock.
    """
    if not 0 < rate <= MAX_RATE:
        raise InputError(f"the rate is {rate} but must be above 0 and at most {MAX_RATE}")
    tune_fast_dds()
    with Bag(path) as bag, open_temporary_node(f"player_{os.getpid()}") as node:
        publishers = _create_publishers(node, bag, skip_clock=clock)
        clock_publisher = node.create_publisher(Clock, "/clock", LATEST_ONLY) if clock else None
        if wait:
            image_topics = [topic for topic in publishers if is_image_type(bag.topics[topic])]
            _wait_for_subscribers(publishers, image_topics or list(publishers))
        _play_once(bag, publishers, clock_publisher, rate)
        while loop:
            _play_once(bag, publishers, clock_publisher, rate)
        for publisher in publishers.values():
            publisher.wait_for_all_acked(ACKNOWLEDGEMENT_TIMEOUT)


def _create_publishers(node: Node, bag: Bag, skip_clock: bool) -> dict[str, Publisher]:
    publishers = {}
    for topic, type_name in bag.topics.items():
        if skip_clock and topic == "/clock":
            continue
        depth = IMAGE_QUEUE_DEPTH if is_image_type(type_name) else DEFAULT_QUEUE_DEPTH
        qos = create_profile(depth, latched=topic in bag.latched_topics)
        try:
            publishers[topic] = node.create_publisher(import_message_type(type_name), topic, qos)
        except (ImportError, AttributeError):
            print(f"Leaving out {topic}: its type {type_name} is not installed.", file=sys.stderr)
    if not publishers:
        raise InputError("the bag has no topic that can be published")
    return publishers


def _wait_for_subscribers(publishers: Mapping[str, Publisher], topics: list[str]) -> None:
    """Return once one of `topics` has a subscriber, and the subscription count is stable."""
    last_change_time = time.monotonic()
    notice_time = last_change_time + WAIT_NOTICE_DELAY_S
    last_total = 0
    while True:
        now = time.monotonic()
        counts = {topic: publishers[topic].get_subscription_count() for topic in publishers}
        if sum(counts.values()) != last_total:
            last_total = sum(counts.values())
            last_change_time = now
        is_stable = now - last_change_time >= DISCOVERY_QUIET_TIME_S
        if is_stable and any(counts[topic] for topic in topics):
            return
        if now > notice_time:
            notice_time = math.inf
            names = " or ".join(topics[:MAX_NOTICE_TOPICS])
            print(f"Waiting for a subscriber to {names}.", file=sys.stderr)
        time.sleep(DISCOVERY_POLL_PERIOD_S)


class _PlaybackClock:
    """Maps a bag's time to the monotonic clock, and optionally publishes it."""

    def __init__(self, first_stamp_ns: int, rate: float, publisher: Publisher | None) -> None:
        self._first_stamp_ns = first_stamp_ns
        self._rate = rate
        self._publisher = publisher
        self._start_time = time.monotonic()
        self._last_publish_time = -math.inf

    def sleep_until(self, stamp_ns: int) -> None:
        due_time = (
            self._start_time
            + (stamp_ns - self._first_stamp_ns) / NANOSECONDS_PER_SECOND / self._rate
        )
        while True:
            now = time.monotonic()
            if self._publisher and now - self._last_publish_time >= CLOCK_PERIOD_S:
                self._last_publish_time = now
                elapsed_ns = round(
                    (min(now, due_time) - self._start_time) * self._rate * NANOSECONDS_PER_SECOND
                )
                stamp = create_stamp(self._first_stamp_ns + elapsed_ns)
                self._publisher.publish(Clock(clock=stamp))
            if now >= due_time:
                return
            time.sleep(min(due_time - now, CLOCK_PERIOD_S))


def _play_once(
    bag: Bag, publishers: Mapping[str, Publisher], clock_publisher: Publisher | None, rate: float
) -> None:
    message_count = sum(bag.message_counts[topic] for topic in publishers)
    clock = None
    with tqdm(total=message_count, desc="Playing", unit=" messages", disable=None) as progress:
        for topic, stamp_ns, data in bag.read_raw_messages(list(publishers)):
            if clock is None:
                clock = _PlaybackClock(stamp_ns, rate, clock_publisher)
            clock.sleep_until(stamp_ns)
            publishers[topic].publish(bytes(data))
            progress.update()
