"""Outputs that are computed only for subscribers, only after a change, and within a time budget."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from rclpy.publisher import Publisher, PublisherEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile

from sem_nerf_ros.ros.common.qos import LATCHED
from sem_nerf_ros.ros.runtime.error_log import ErrorLog, describe_error

MessageFactory = Callable[[], Any]  # returns a message, or None if there is nothing to publish

DEFAULT_PERIOD_S = 1.0
DEFAULT_TIME_FRACTION = 0.1
URGENT_TIME_FRACTION = 0.5  # after an edit, or for a new subscriber
FIRST_RETRY_DELAY_S = 0.25
MAX_RETRY_DELAY_S = 30.0


@dataclass(frozen=True)
class Version:
    """The state that a message was computed from."""

    edit_state: Hashable  # a change is published as soon as possible, since a user waits for it
    scene_state: Hashable = None  # it changes continuously, and is published periodically

    def extend(self, edit_state: Hashable) -> Version:
        """Return the version of a message that also depends on `edit_state`."""
        return Version((self.edit_state, edit_state), self.scene_state)


class VersionedPublisher:
    """A publisher that tracks which version its subscribers have received."""

    def __init__(self, node: Node, message_type: type, topic: str, qos: QoSProfile) -> None:
        self._node = node
        self._message_type = message_type
        self._topic = topic
        self._qos = qos
        self._publisher = self._create_publisher()
        self._last_subscriber_count = 0
        self._has_latched_message = False
        self.published_version: Version | None = None

    @property
    def subscriber_count(self) -> int:
        return self._publisher.get_subscription_count()

    def needs_update(self, version: Version) -> bool:
        """Return whether a subscriber lacks `version`, and discard a stale latched message."""
        subscriber_count = self.subscriber_count
        is_stale = self.published_version != version
        if subscriber_count > self._last_subscriber_count:
            self.published_version = None
        elif subscriber_count == 0 and self._has_latched_message and is_stale:
            self._discard_latched_message()
        self._last_subscriber_count = subscriber_count
        return subscriber_count > 0 and self.published_version != version

    def publish(self, message: Any) -> None:
        self._publisher.publish(message)
        self._has_latched_message = self._qos.durability == DurabilityPolicy.TRANSIENT_LOCAL

    def close(self) -> None:
        self._node.destroy_publisher(self._publisher)

    def _create_publisher(self) -> Publisher:
        # Without event callbacks no executor refers to the publisher, so it is safe to destroy.
        events = PublisherEventCallbacks(use_default_callbacks=False)
        return self._node.create_publisher(
            self._message_type, self._topic, self._qos, event_callbacks=events
        )

    def _discard_latched_message(self) -> None:
        """Recreate the publisher, so that the next subscriber does not receive the old state."""
        self.close()
        self._publisher = self._create_publisher()
        self._has_latched_message = False
        self.published_version = None


def create_latched_publishers(
    node: Node, message_types: Mapping[str, type]
) -> dict[str, VersionedPublisher]:
    """Return a publisher on `~/<name>` for each name in `message_types`."""
    return {
        name: VersionedPublisher(node, message_type, f"~/{name}", LATCHED)
        for name, message_type in message_types.items()
    }


class PublicationTask:
    """Publishes the topics that result from one computation.

    Args:
        name: identifies the task in error messages.
        publishers: by the keys that `prepare_messages` uses.
        get_version: returns the current version of the computation's inputs.
        prepare_messages: reads the mapper, and returns a factory for each topic's message.
        get_period_s: returns the minimum interval while only the scene state changes.
        time_fraction: the maximum fraction of the time that periodic updates may take.
        executor: runs the factories and publishes. By default the calling thread does.
        is_suspended: the task does not run while this returns true.
    """

    def __init__(
        self,
        name: str,
        publishers: Mapping[str, VersionedPublisher],
        get_version: Callable[[], Version],
        prepare_messages: Callable[[], Mapping[str, MessageFactory]],
        error_log: ErrorLog,
        *,
        get_period_s: Callable[[], float] = lambda: DEFAULT_PERIOD_S,
        time_fraction: float = DEFAULT_TIME_FRACTION,
        executor: Executor | None = None,
        is_suspended: Callable[[], bool] = lambda: False,
    ) -> None:
        self._name = name
        self._publishers = publishers
        self._get_version = get_version
        self._prepare_messages = prepare_messages
        self._error_log = error_log
        self._get_period_s = get_period_s
        self._time_fraction = time_fraction
        self._executor = executor
        self._is_suspended = is_suspended
        self._start_time = -math.inf  # of the last run; all times are on the monotonic clock
        self._scheduled_time = -math.inf  # when the last run should have started
        self._duration_s = 0.0
        self._publication: Future[None] | None = None
        self._stale_keys: list[str] = []
        self._failed_version: Version | None = None
        self._retry_delay_s = 0.0
        self._retry_time = -math.inf

    def compute_due_time(self) -> float:
        """Return when the task should next run, on the monotonic clock, or infinity."""
        is_publishing = self._publication is not None and not self._publication.done()
        if is_publishing or self._is_suspended():
            return math.inf
        version = self._get_version()
        self._stale_keys = [
            key for key, publisher in self._publishers.items() if publisher.needs_update(version)
        ]
        if not self._stale_keys:
            self._clear_failure()  # no subscriber waits for the failed message any more
            return math.inf
        budget_time = self._start_time + self._duration_s / self._time_fraction
        if self._failed_version and self._failed_version.edit_state == version.edit_state:
            return max(self._retry_time, budget_time)
        if self._is_urgent(version):
            return self._start_time + self._duration_s / URGENT_TIME_FRACTION
        return max(self._scheduled_time + self._get_period_s(), budget_time)

    def run_if_due(self) -> bool:
        """Return whether the task ran."""
        due_time = self.compute_due_time()
        now = time.monotonic()
        if now < due_time:
            return False
        version = self._get_version()
        period_s = self._get_period_s()
        self._start_time = now
        # Up to half a period of lateness is made up for, so that it does not lower the rate.
        self._scheduled_time = min(now, max(self._scheduled_time + period_s, now - period_s / 2))
        try:
            factories = self._prepare_messages()
        except Exception as error:
            self._record_failure(version, error)
            return True
        arguments = (factories, self._stale_keys, version)
        if self._executor:
            self._publication = self._executor.submit(self._publish_messages, *arguments)
        else:
            self._publish_messages(*arguments)
        return True

    def _is_urgent(self, version: Version) -> bool:
        old_versions = [self._publishers[key].published_version for key in self._stale_keys]
        return any(old is None or old.edit_state != version.edit_state for old in old_versions)

    def _publish_messages(
        self, factories: Mapping[str, MessageFactory], keys: Sequence[str], version: Version
    ) -> None:
        """Publish each topic in `keys`. One that fails stays stale, and does not stop the rest."""
        errors = []
        for key in keys:
            publisher = self._publishers[key]
            try:
                message = factories[key]() if key in factories else None
                if message is not None:
                    publisher.publish(message)
                publisher.published_version = version
            except Exception as error:
                errors.append(error)
        self._duration_s = time.monotonic() - self._start_time
        if errors:
            self._record_failure(version, errors[0])
        else:
            self._clear_failure()

    def _record_failure(self, version: Version, error: Exception) -> None:
        self._failed_version = version
        doubled_delay_s = max(2 * self._retry_delay_s, FIRST_RETRY_DELAY_S)
        self._retry_delay_s = min(doubled_delay_s, MAX_RETRY_DELAY_S)
        self._retry_time = time.monotonic() + self._retry_delay_s
        self._error_log.record_error(f"publishing {self._name} failed", error)
        message = f"{self._name} is out of date: {describe_error(error)}"
        self._error_log.publication_errors[self._name] = message

    def _clear_failure(self) -> None:
        self._failed_version = None
        self._retry_delay_s = 0.0
        self._error_log.publication_errors.pop(self._name, None)
