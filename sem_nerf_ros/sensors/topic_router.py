"""Dispatching messages by topic, and describing the required topics that are missing."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.sensors import messages
from sem_nerf_ros.sensors.image_topics import group_topics_by_stream
from sem_nerf_ros.sensors.messages import IMAGE_TYPES, Message, to_absolute_topic
from sem_nerf_ros.sensors.statistics import InputStatistics, TopicStatistics

MAX_IMAGE_RATE_HZ = 500.0  # on one topic
IDLE_TIMEOUT_S = 2.0  # after this, a topic counts as stopped
MAX_SUGGESTED_TOPICS = 2


class Route(NamedTuple):
    handle_message: Callable[[Message], None]
    drop_reason: str  # counts the handler's errors


class TopicRouter:
    """Not thread-safe. The rate limit and the idle timeout apply only if `is_live`."""

    def __init__(self, statistics: InputStatistics, is_live: bool) -> None:
        self.topic_types: dict[str, str] = {}
        self._statistics = statistics
        self._is_live = is_live
        self._routes: dict[str, list[Route]] = defaultdict(list)
        self._topic_statistics: dict[str, TopicStatistics] = {}
        self._required_topics: dict[str, str] = {}  # to the name of the setting
        self._optional_topics: dict[str, str] = {}  # likewise
        self._periodic_topics: set[str] = set()

    def add_route(self, topic: str, message_type: str, route: Route) -> None:
        first_type = self.topic_types.setdefault(topic, message_type)
        if first_type not in messages.get_compatible_types(message_type):
            raise InputError(
                f"the topic {topic} is set both for {self.topic_types[topic]} "
                f"and for {message_type}"
            )
        self._routes[topic].append(route)
        self._topic_statistics.setdefault(topic, TopicStatistics())

    def require_topic(self, topic: str, setting_name: str, is_periodic: bool = True) -> None:
        self._required_topics[topic] = setting_name
        if is_periodic and self.topic_types[topic] != messages.CAMERA_INFO:  # it may be sent once
            self._periodic_topics.add(topic)

    def suggest_topic(self, topic: str, setting_name: str) -> None:
        """Report `topic` as missing only if the graph has another of its type."""
        self._optional_topics[topic] = setting_name

    def dispatch_message(self, topic: str, message: Message, now_s: float) -> None:
        self._topic_statistics[topic].record_arrival(now_s)
        for route in self._routes[topic]:
            if self._exceeds_rate_limit(topic):
                cause = f"images come faster than the limit of {MAX_IMAGE_RATE_HZ:.0f} Hz"
                self._statistics.record_drop("too_fast", topic, cause)
                continue
            try:  # cheaper than `record_errors`, at the rate of /tf
                route.handle_message(message)
            except InputError as error:
                self._statistics.record_drop(route.drop_reason, topic, error)

    def get_message_counts(self) -> dict[str, int]:
        return {topic: entry.message_count for topic, entry in self._topic_statistics.items()}

    def compute_rates(self, now_s: float) -> dict[str, float]:
        return {topic: entry.compute_rate(now_s) for topic, entry in self._topic_statistics.items()}

    def describe_missing_topics(
        self, now_s: float, graph: Mapping[str, str], resolve_topic: Callable[[str], str]
    ) -> tuple[str, ...]:
        """Return a message for each required topic that has had no message or has stopped."""
        descriptions = []
        for topic in self._required_topics:
            topic_statistics = self._topic_statistics[topic]
            if not topic_statistics.message_count:
                descriptions.append(self._describe_missing_topic(topic, graph, resolve_topic))
            elif self._is_live and topic in self._periodic_topics:
                idle_time_s = topic_statistics.compute_idle_time(now_s)
                if idle_time_s > IDLE_TIMEOUT_S:
                    descriptions.append(f"nothing on {topic} for {idle_time_s:.0f} s")
        for topic, setting_name in self._optional_topics.items():
            if not self._topic_statistics[topic].message_count:
                if hint := self._suggest_topics(topic, setting_name, graph, resolve_topic):
                    descriptions.append(f"nothing has come on {topic}; {hint}")
        return tuple(descriptions)

    def _exceeds_rate_limit(self, topic: str) -> bool:
        is_limited = self._is_live and self.topic_types[topic] in IMAGE_TYPES
        return is_limited and self._topic_statistics[topic].exceeds_rate(MAX_IMAGE_RATE_HZ)

    def _describe_missing_topic(
        self, topic: str, graph: Mapping[str, str], resolve_topic: Callable[[str], str]
    ) -> str:
        description = f"nothing has come on {topic}"
        if graph.get(resolve_topic(topic)) in self._get_accepted_types(topic):
            return f"{description}, though it has a publisher"
        hint = self._suggest_topics(topic, self._required_topics[topic], graph, resolve_topic)
        has_images = not IMAGE_TYPES.isdisjoint(graph.values())
        if not hint and has_images and self._is_live and self.topic_types[topic] in IMAGE_TYPES:
            hint = "`sem-nerf check` finds the topic by its encoding"
        return f"{description}; {hint}" if hint else description

    def _suggest_topics(
        self,
        topic: str,
        setting_name: str,
        graph: Mapping[str, str],
        resolve_topic: Callable[[str], str],
    ) -> str:
        """Return "" if the graph has no unused topic that fits the setting."""
        message_counts = self.get_message_counts()
        used_topics = {resolve_topic(name) for name, count in message_counts.items() if count}
        used_topics.add(resolve_topic(topic))
        candidates = [
            name
            for name in graph
            if graph[name] in self._get_accepted_types(topic)
            and to_absolute_topic(name) not in used_topics
            and not name.endswith("_static")
        ]
        if self.topic_types[topic] in IMAGE_TYPES:
            groups = group_topics_by_stream({name: graph[name] for name in candidates}, {})
            candidates = groups[setting_name.removesuffix("_topic")]
        suggestions = difflib.get_close_matches(topic, candidates, MAX_SUGGESTED_TOPICS, cutoff=0)
        return f"{setting_name} could be {' or '.join(suggestions)}" if suggestions else ""

    def _get_accepted_types(self, topic: str) -> set[str]:
        return messages.get_compatible_types(self.topic_types[topic])
