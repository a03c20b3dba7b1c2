"""Deriving the sensor settings from a robot's topics and a sample of its messages.

`topics` has the message type of each topic, and `overrides` has the settings that the user gave.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import chain, product
from typing import Any

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.trajectory import TransformError
from sem_nerf_ros.core.geometry.transform_tree import TransformTree, normalize_frame_name
from sem_nerf_ros.sensors import messages
from sem_nerf_ros.sensors.image_topics import (
    EXCLUDED_TOPIC_PATTERN,
    group_topics_by_stream,
    select_image_topics,
)
from sem_nerf_ros.sensors.images import get_encoding
from sem_nerf_ros.sensors.messages import Message, Record, is_static_topic, to_absolute_topic
from sem_nerf_ros.sensors.settings import SensorSettings, get_base_topic, get_default_info_topic
from sem_nerf_ros.sensors.slam_systems import discover_slam_settings

EXCLUDED_POSE_TOPIC_PATTERN = r"goal|initial|target|setpoint|render/|semantic_mapper/"
SMALL_MESSAGE_TYPES = {
    messages.CAMERA_INFO,
    messages.TF,
    *messages.STAMPED_POSE_TYPES,
    messages.ODOMETRY,
    messages.LABEL_INFO,
}


class GraphSample:
    """The topics, their transforms, and the frame id and encoding of their first messages."""

    def __init__(self, topics: Mapping[str, str], records: Iterable[Record]) -> None:
        self.tree = TransformTree()
        self.encodings: dict[str, str] = {}  # by topic without its transport suffix
        self._topics = topics
        self._frame_ids: dict[str, str] = {}
        self._transforms: dict[str, list[Message]] = defaultdict(list)
        for topic, _, message in records:
            if topics[topic] == messages.TF:
                self._transforms[to_absolute_topic(topic)].append(message)
            elif hasattr(message, "header"):
                frame_id = normalize_frame_name(message.header.frame_id)
                self._frame_ids.setdefault(to_absolute_topic(topic), frame_id)
            if topics[topic] in messages.IMAGE_TYPES:
                with suppress(InputError):  # the frame pipeline reports it
                    if encoding := get_encoding(message):
                        self.encodings.setdefault(get_base_topic(topic), encoding)

    def get_transform_topics(self, is_static: bool) -> list[str]:
        return sorted(topic for topic in self._transforms if is_static_topic(topic) == is_static)

    def load_tree(self, tf_topic: str, static_topic: str) -> None:
        """Set `tree` to the transforms of these topics."""
        self.tree = TransformTree()
        for topic, is_static in ((static_topic, True), (tf_topic, False)):
            for message in self._transforms.get(to_absolute_topic(topic), ()):
                # Invalid transforms are reported later, by the frame pipeline.
                messages.add_transforms(self.tree, message, is_static)

    def get_topics(self, message_type: str) -> list[str]:
        accepted_types = messages.get_compatible_types(message_type)
        return [topic for topic in self._topics if self._topics[topic] in accepted_types]

    def get_frame_id(self, topic: str) -> str | None:
        """Return None if `topic` had no message."""
        return self._frame_ids.get(to_absolute_topic(topic))

    def find_fixed_frame(self, frame: str, map_frame: str) -> str:
        """Return `map_frame` if TF links it to `frame`, or else the root of `frame`."""
        root = self.tree.get_ancestors(frame or map_frame)[-1]
        return map_frame if root == self.tree.get_ancestors(map_frame)[-1] else root


def select_encoding_topics(topics: Mapping[str, str]) -> list[str]:
    """Return one transport of each image topic, whose first message gives the encoding."""
    topics_by_base: dict[str, str] = {}
    for topic in sorted(chain.from_iterable(group_topics_by_stream(topics, {}).values())):
        topics_by_base.setdefault(get_base_topic(topic), topic)
    return list(topics_by_base.values())


def select_probe_topics(
    topics: Mapping[str, str], first_images: Iterable[Record], overrides: Mapping[str, Any]
) -> list[str]:
    """Return the topics to sample: the likeliest image topics, and those with small messages."""
    image_settings = select_image_topics(
        topics, GraphSample(topics, first_images).encodings, overrides
    )
    settings = SensorSettings.from_dict({**image_settings, **overrides})
    configured_topics = {
        to_absolute_topic(settings.get_topic(role, camera))
        for role in (*settings.streams, "labels", "path")
        for camera in settings.cameras
    }
    return [
        topic
        for topic, message_type in topics.items()
        if message_type in SMALL_MESSAGE_TYPES or to_absolute_topic(topic) in configured_topics
    ]


def discover_settings(
    topics: Mapping[str, str], records: Iterable[Record], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the settings to add to `overrides`, except those that have their default value."""
    sample = GraphSample(topics, records)
    discovered = select_image_topics(topics, sample.encodings, overrides)
    settings = SensorSettings.from_dict({**discovered, **overrides})
    if settings.cameras == ("",):
        discovered |= _discover_calibration_topics(sample, settings)
        discovered |= _discover_names_topic(sample, settings)
    with suppress(TransformError):
        discovered |= _discover_transform_topics(sample, settings, overrides)
        discovered |= _discover_pose_settings(sample, settings, overrides.get("pose_source"))
    if (discovered | dict(overrides)).get("pose_source") != "track":
        slam_settings = discover_slam_settings(topics)
        slam_system = slam_settings.get("slam_system")
        if overrides.get("slam_system", slam_system) == slam_system:
            discovered |= slam_settings
    specs = SensorSettings.get_specs()
    return {
        name: value
        for name, value in discovered.items()
        if name not in overrides and str(value).lstrip("/") != str(specs[name].default).lstrip("/")
    }


def describe_missing_poses(
    topics: Mapping[str, str], records: Iterable[Record], settings: SensorSettings
) -> str:
    """Return why TF gives the camera no pose, for an input that has no other poses either."""
    sample = GraphSample(topics, records)
    sample.load_tree(*settings.tf_topics)
    image_topic = settings.get_topic(settings.primary_stream, settings.cameras[0])
    try:
        sample.tree.lookup(settings.map_frame, sample.get_frame_id(image_topic) or "")
    except TransformError as error:
        return str(error)
    return f"the images on {image_topic} have an empty frame_id"


def _discover_calibration_topics(sample: GraphSample, settings: SensorSettings) -> dict[str, str]:
    """For each stream without the default camera_info, select one with the image's frame id."""
    discovered = {}
    for stream in settings.streams:
        image_topic = settings.get_topic(stream, "")
        frame_id = sample.get_frame_id(image_topic)
        if frame_id is None or sample.get_frame_id(get_default_info_topic(image_topic)) is not None:
            continue
        info_topics = sample.get_topics(messages.CAMERA_INFO)
        if candidates := [topic for topic in info_topics if sample.get_frame_id(topic) == frame_id]:
            discovered[f"{stream}_info_topic"] = _select_most_similar(candidates, image_topic)
    return discovered


def _discover_names_topic(sample: GraphSample, settings: SensorSettings) -> dict[str, str]:
    names_topics = sample.get_topics(messages.LABEL_INFO)
    candidates = [topic for topic in names_topics if not re.search(EXCLUDED_TOPIC_PATTERN, topic)]
    if not candidates:
        return {}
    return {"names_topic": _select_most_similar(candidates, settings.labels_topic)}


def _discover_transform_topics(
    sample: GraphSample, settings: SensorSettings, overrides: Mapping[str, Any]
) -> dict[str, str]:
    """Select the TF topics that link the camera to most frames, and load their tree."""
    image_topic = settings.get_topic(settings.primary_stream, settings.cameras[0])
    camera_frame = sample.get_frame_id(image_topic) or ""
    tf_topics = [settings.tf_topic]
    static_topics = [settings.tf_static_topic]
    if "tf_topic" not in overrides:
        tf_topics += sample.get_transform_topics(is_static=False)
        # A robot that has only static transforms is found by the name of their topic.
        tf_topics += [topic.removesuffix("_static") for topic in sample.get_transform_topics(True)]
    if "tf_static_topic" not in overrides:
        static_topics += sample.get_transform_topics(is_static=True)

    def rank_topics(topics: tuple[str, str]) -> tuple[int, int, bool, bool]:
        tf_topic, static_topic = topics
        sample.load_tree(tf_topic, static_topic or f"{tf_topic}_static")
        link_count = len(sample.tree.get_ancestors(camera_frame)) - 1
        # Several robots may use the same frame names, each in its own namespace.
        namespace = tf_topic.rpartition("/")[0]
        is_own = link_count > 0 and to_absolute_topic(image_topic).startswith(f"{namespace}/")
        has_messages = to_absolute_topic(tf_topic) in sample.get_transform_topics(is_static=False)
        return link_count, len(namespace) if is_own else 0, has_messages, not static_topic

    tf_topic, static_topic = max(product(dict.fromkeys(tf_topics), static_topics), key=rank_topics)
    sample.load_tree(tf_topic, static_topic or f"{tf_topic}_static")
    return {"tf_topic": tf_topic, "tf_static_topic": static_topic}


def _discover_pose_settings(
    sample: GraphSample, settings: SensorSettings, requested_source: str | None
) -> dict[str, str]:
    """Prefer TF, then odometry, then a pose topic, then tracking."""
    camera = settings.cameras[0]
    camera_frame = sample.get_frame_id(settings.get_topic(settings.primary_stream, camera))
    if camera_frame is None:
        return {}
    fixed_frame = sample.find_fixed_frame(camera_frame, settings.map_frame)
    if requested_source in (None, "tf") and camera_frame:
        if fixed_frame == settings.map_frame or sample.tree.is_dynamic(fixed_frame, camera_frame):
            return {"map_frame": fixed_frame}
    for source, message_type in messages.POSE_TYPES.items():
        frame_ids = _find_pose_topics(sample, message_type)
        if requested_source in (None, source) and frame_ids:
            topic = _select_most_similar(frame_ids, settings.get_topic(source, camera))
            map_frame = sample.find_fixed_frame(frame_ids[topic], settings.map_frame)
            discovered = {"pose_source": source, "map_frame": map_frame}
            if settings.cameras == ("",):
                discovered[f"{source}_topic"] = topic
            return discovered
    return {"pose_source": "track"} if settings.use_depth else {}


def _find_pose_topics(sample: GraphSample, message_type: str) -> dict[str, str]:
    """Return the frame id of each active topic that may carry the robot's own pose."""
    frame_ids = {}
    for topic in sample.get_topics(message_type):
        frame_id = sample.get_frame_id(topic)
        if frame_id is not None and not re.search(EXCLUDED_POSE_TOPIC_PATTERN, topic):
            frame_ids[topic] = frame_id
    return frame_ids


def _select_most_similar(topics: Iterable[str], reference_topic: str) -> str:
    def compute_similarity(topic: str) -> float:
        return SequenceMatcher(None, topic.lstrip("/"), reference_topic.lstrip("/")).ratio()

    return max(sorted(topics), key=compute_similarity)
