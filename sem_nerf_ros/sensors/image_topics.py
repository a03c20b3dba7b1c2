"""Selecting a robot's depth, colour and label topics by their encodings and names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from sem_nerf_ros.sensors.messages import IMAGE_TYPES, to_absolute_topic
from sem_nerf_ros.sensors.settings import STREAMS, get_base_topic, is_compressed

EXCLUDED_TOPIC_PATTERN = (
    r"semantic_mapper/|disparity|confidence|colored|colorized|_to_depth|/theora$"
)
LABELS_PATTERN = r"label|segment|semantic|class"
DEPTH_PATTERN = r"depth|(^|[/_])range|stereo/image"
INFRARED_PATTERN = r"(^|[/_])(ir|infra(red)?\d?|amplitude|thermal|mono|left|right)([/_]|$)"
COLOR_NAME_PATTERN = r"colou?r|rgb"
DEPTH_ENCODINGS = ("16UC1", "32FC1", "64FC1", "mono16")
# These parts contain "depth" without implying it, as for a colour image under /depth_camera.
MISLEADING_PART_PATTERN = r"depth_?cam[^/]*|/compressed(depth)?$"
PREFERRED_PATTERNS = {
    "labels": r"label",
    "depth": r"aligned|registered|_to_rgb",
    "color": r"color|rgb",
}


class TopicRank(NamedTuple):
    """The criteria for a topic, most important first. Greater is better."""

    is_default: bool
    has_stream_name: bool
    common_part_count: int  # with the topic of the first stream
    is_preferred: bool
    is_not_right_camera: bool
    is_raw: bool
    is_lossless: bool


def select_image_topics(
    topics: Mapping[str, str], encodings: Mapping[str, str], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the settings of the image streams, given the types and known encodings by topic."""
    if any(overrides.get("cameras", ())):
        return {}
    assigned_topics = {
        to_absolute_topic(get_base_topic(overrides.get(f"{stream}_topic", "")))
        for stream in STREAMS
    }
    free_topics = {
        topic: message_type
        for topic, message_type in topics.items()
        if to_absolute_topic(get_base_topic(topic)) not in assigned_topics
    }
    candidates = group_topics_by_stream(free_topics, encodings)
    selected: dict[str, Any] = {}
    reference_topic = ""
    available_streams = set()
    for stream in STREAMS:
        name = f"{stream}_topic"
        if name in overrides:
            topic = overrides[name]
        elif candidates[stream]:
            topic = _select_best_topic(candidates[stream], stream, reference_topic)
            selected[name] = topic
        else:
            continue
        reference_topic = reference_topic or topic
        available_streams.add(stream)
    # Mapping without depth needs labels, and mapping without colour needs depth or labels.
    if "labels" in available_streams and "depth" not in available_streams:
        selected["use_depth"] = False
    if available_streams and "color" not in available_streams:
        selected["use_color"] = False
    return selected


def group_topics_by_stream(
    topics: Mapping[str, str], encodings: Mapping[str, str]
) -> dict[str, list[str]]:
    """`encodings` are by topic without its transport suffix. Without one, the name decides."""
    groups: dict[str, list[str]] = {stream: [] for stream in STREAMS}
    for topic in sorted(topics):
        if topics[topic] not in IMAGE_TYPES or re.search(EXCLUDED_TOPIC_PATTERN, topic):
            continue
        stream = _classify_topic(topic, encodings.get(get_base_topic(topic), ""))
        # image_transport advertises compressedDepth for every image.
        if stream and (stream == "depth" or not topic.endswith("/compressedDepth")):
            groups[stream].append(topic)
    return groups


def _classify_topic(topic: str, encoding: str) -> str | None:
    """Return None for an image that is of no use, such as a visualisation of depth."""
    name = re.sub(MISLEADING_PART_PATTERN, "", topic.lower())
    if re.search(LABELS_PATTERN, name):
        return "labels"
    has_depth_name = re.search(DEPTH_PATTERN, name)
    if not encoding:
        return "depth" if has_depth_name else "color"
    if encoding not in DEPTH_ENCODINGS:
        parent, _, last_part = get_base_topic(name).rpartition("/")
        is_color = re.search(COLOR_NAME_PATTERN, f"{parent.rpartition('/')[2]}/{last_part}")
        is_visualization = has_depth_name and not (is_color and "depth" not in last_part)
        return None if is_visualization else "color"
    if has_depth_name or not re.search(f"{INFRARED_PATTERN}|{COLOR_NAME_PATTERN}", name):
        return "depth"
    return "color" if encoding == "mono16" else None


def _select_best_topic(topics: list[str], stream: str, reference_topic: str) -> str:
    def rank_topic(topic: str) -> TopicRank:
        parts = {part for part in topic.split("/") if not part.startswith(("image", "compressed"))}
        return TopicRank(
            is_default=f"{topic.lstrip('/')}/".startswith(f"{stream}/image/"),
            has_stream_name=_classify_topic(topic, "") == stream,
            common_part_count=len(parts.intersection(reference_topic.split("/"))),
            is_preferred=bool(re.search(PREFERRED_PATTERNS[stream], topic)),
            is_not_right_camera="right" not in topic,
            is_raw=not is_compressed(topic),
            is_lossless=not topic.endswith("/compressed"),
        )

    return max(topics, key=rank_topic)
