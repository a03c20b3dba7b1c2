"""Subscriptions that are polled in batches.

rclpy's executor rebuilds its wait set in Python for every message, which takes longer than the
period of a 1 kHz clock. Taking all queued messages every few milliseconds is much cheaper.
"""

from __future__ import annotations

import heapq
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.subscription import Subscription, SubscriptionEventCallbacks
from rclpy.time_source import CLOCK_TOPIC
from rclpy.utilities import get_rmw_implementation_identifier
from rclpy.waitable import Waitable

MessageCallback = Callable[[Any], None]

POLL_PERIOD_S = 0.01
IDLE_POLL_PERIOD_S = 0.04
IDLE_TIMEOUT_S = 1.0  # without a message, after which the idle period applies
MAX_BATCH_SIZE = 64  # messages taken from one subscription in one poll
CYCLONE_DDS = "rmw_cyclonedds_cpp"  # its received_timestamp is 0, or the time of the take


class ServiceExecutor(SingleThreadedExecutor):
    """An executor that leaves all subscriptions to a `Poller`, including rclpy's own for /clock."""

    def can_execute(self, entity: Any) -> bool:
        if isinstance(entity, Subscription) or self._is_clock_event(entity):
            return False
        return super().can_execute(entity)

    def _is_clock_event(self, entity: Any) -> bool:
        # Fast DDS ends a wait on a subscription's events whenever the subscription has unread
        # data, so the executor would busy-loop on those of /clock.
        if not isinstance(entity, Waitable):
            return False
        subscriptions: list[Any] = [
            subscription for node in self.get_nodes() for subscription in node.subscriptions
        ]
        return any(
            subscription.topic == CLOCK_TOPIC and entity in subscription.event_handlers
            for subscription in subscriptions
        )


class _Delivery(NamedTuple):
    timestamp_ns: int
    callback: Callable[..., Any]
    message: Any


class Poller:
    """Delivers the messages of all of a node's subscriptions."""

    def __init__(self, node: Node) -> None:
        self._node = node
        is_cyclone = get_rmw_implementation_identifier() == CYCLONE_DDS
        self._timestamp_key = "source_timestamp" if is_cyclone else "received_timestamp"
        self._gates: dict[Subscription, Callable[[], bool]] = {}
        self._last_message_time = time.monotonic()
        self._poll_lock = threading.RLock()  # keeps each topic's order if two threads poll

    def subscribe(
        self, message_type: type, topic: str, callback: MessageCallback, qos: QoSProfile
    ) -> Subscription:
        """Return a subscription that is safe to destroy, since no executor waits on its events."""
        events = SubscriptionEventCallbacks(use_default_callbacks=False)
        return self._node.create_subscription(
            message_type, topic, callback, qos, event_callbacks=events
        )

    def subscribe_gated(
        self,
        message_type: type,
        topic: str,
        callback: MessageCallback,
        qos: QoSProfile,
        is_open: Callable[[], bool],
    ) -> None:
        """Subscribe with back-pressure: messages stay in the middleware unless `is_open()`."""
        subscription = self._node.create_subscription(message_type, topic, callback, qos)
        self._gates[subscription] = is_open

    def poll(self) -> int:
        """Deliver the queued messages, and return their count.

        Each topic keeps its order. Topics are merged by arrival, or under Cyclone DDS by the
        publishers' clocks.
        """
        batches = []
        with self._poll_lock:
            for subscription in list(self._node.subscriptions):
                is_open = self._gates.get(subscription)
                if is_open is None or is_open():
                    batches.append(_take_batch(subscription, self._timestamp_key))
            for delivery in heapq.merge(*batches, key=lambda delivery: delivery.timestamp_ns):
                delivery.callback(delivery.message)
        return sum(map(len, batches))

    def poll_and_sleep(self) -> None:
        """Poll once, then sleep for one period unless more messages may be queued."""
        message_count = self.poll()
        if message_count:
            self._last_message_time = time.monotonic()
        if message_count < MAX_BATCH_SIZE:
            is_idle = time.monotonic() - self._last_message_time >= IDLE_TIMEOUT_S
            time.sleep(IDLE_POLL_PERIOD_S if is_idle else POLL_PERIOD_S)


def _take_batch(subscription: Subscription, timestamp_key: str) -> list[_Delivery]:
    deliveries: list[_Delivery] = []
    with suppress(InvalidHandle), subscription.handle:  # another thread may have destroyed it
        while len(deliveries) < MAX_BATCH_SIZE:
            result = subscription.handle.take_message(subscription.msg_type, subscription.raw)
            if result is None:
                break
            message, info = result
            deliveries.append(_Delivery(info[timestamp_key], subscription.callback, message))
    return deliveries
