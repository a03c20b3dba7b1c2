"""Running recorded messages through the frame pipeline, on the recording's clock."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.trajectory import to_seconds
from sem_nerf_ros.datasets.bags import Bag
from sem_nerf_ros.sensors import messages
from sem_nerf_ros.sensors.frame_pipeline import Frame, FramePipeline
from sem_nerf_ros.sensors.messages import Record, to_absolute_topic
from sem_nerf_ros.sensors.settings import SensorSettings

FLUSH_MARGIN_S = 1.0  # beyond max_wait


class BagReplay:
    """Drops no frame for lack of time. `topics` are those of the recording, with their types."""

    def __init__(self, settings: SensorSettings, topics: Mapping[str, str]) -> None:
        self._settings = settings
        self._now_s = 0.0
        self.pipeline = FramePipeline(settings, clock=lambda: self._now_s, is_live=False)
        self._subscriptions = _match_topics(topics, self.pipeline.topics)
        primary_topics = {
            settings.get_topic(settings.primary_stream, camera) for camera in settings.cameras
        }
        self.primary_topics = [
            topic
            for topic, subscriptions in self._subscriptions.items()
            if primary_topics.intersection(subscriptions)
        ]

    def read_frames(self, bag: Bag) -> Iterator[Frame]:
        """Read static transforms, calibrations and names first, since they may be recorded late."""
        topics = self._subscriptions.keys()
        _, static_topic = self._settings.tf_topics
        static_topics = [topic for topic in topics if static_topic in self._subscriptions[topic]]
        info_types = (messages.CAMERA_INFO, messages.LABEL_INFO)
        info_topics = [topic for topic in topics if bag.topics[topic] in info_types]
        preamble = chain(bag.read_messages(static_topics), bag.read_first_messages(info_topics))
        preamble_at_start = ((topic, 0, message) for topic, _, message in preamble)
        return self.assemble_frames(chain(preamble_at_start, bag.read_messages(topics)))

    def assemble_frames(self, records: Iterable[Record]) -> Iterator[Frame]:
        for topic, time_ns, message in records:
            self._now_s = max(self._now_s, to_seconds(time_ns))
            for subscription in self._subscriptions.get(topic, ()):
                self.pipeline.add_message(subscription, message)
            yield from iter(self.pipeline.take_frame, None)
        # Let every queued image time out, so that it is either used or counted as a drop.
        self._now_s += self._settings.max_wait + FLUSH_MARGIN_S
        yield from iter(self.pipeline.take_frame, None)


def _match_topics(
    recorded_types: Mapping[str, str], subscribed_types: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return the subscribed names, relative or absolute, of each recorded topic that has any."""
    recorded_topics = {to_absolute_topic(topic): topic for topic in recorded_types}
    subscriptions: dict[str, list[str]] = {}
    for subscription, expected_type in subscribed_types.items():
        topic = recorded_topics.get(to_absolute_topic(subscription))
        if topic is None:
            continue
        recorded_type = recorded_types[topic]
        if recorded_type not in messages.get_compatible_types(expected_type):
            raise InputError(f"{topic} holds {recorded_type}, not {expected_type}")
        subscriptions.setdefault(topic, []).append(subscription)
    return subscriptions
