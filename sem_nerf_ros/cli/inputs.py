"""Opening of a subcommand's INPUT: a bag, a dataset directory or the live ROS graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.layouts import DEFAULT_LABEL_DIRECTORY, detect_layout
from sem_nerf_ros.sensors.discovery import (
    describe_missing_poses,
    discover_settings,
    select_encoding_topics,
    select_probe_topics,
)
from sem_nerf_ros.sensors.messages import TF, Record, is_static_topic
from sem_nerf_ros.sensors.settings import SensorSettings

if TYPE_CHECKING:
    from sem_nerf_ros.datasets.bags import Bag

BAG_FILE_PATTERNS = ("*.db3*", "*.mcap*", "*.bag*")
DISCOVERY_DURATION_S = 30  # a SLAM system can take that long to publish its first transform


class DiscoveredInput(NamedTuple):
    settings: dict[str, Any]  # to add to the user's
    pose_problem: str | None  # why there are no poses, unless the user asked for tracking


def is_bag(path: Path) -> bool:
    if path.is_file() or (path / "metadata.yaml").exists():
        return True
    return not detect_layout(path) and any(any(path.glob(pattern)) for pattern in BAG_FILE_PATTERNS)


def open_dataset(
    path: Path, sensor_overrides: Mapping[str, Any], label_directory: str = DEFAULT_LABEL_DIRECTORY
) -> Dataset:
    settings = SensorSettings.from_dict(sensor_overrides)
    dataset = open_directory(path, settings, label_directory)
    dataset = dataset.select_streams(*settings.streams, "labels")
    if not dataset.streams:
        raise InputError(f"{path} has no {' or '.join(settings.streams)} images")
    if settings.pose_source == "track" and "depth" not in dataset.streams:
        raise InputError(f"tracking needs depth, and {path} has none")
    return dataset


def discover_bag_settings(bag: Bag, sensor_overrides: Mapping[str, Any]) -> DiscoveredInput:
    """Return the sensor settings that the bag's topics and first messages imply."""
    topic_types = {
        topic: type_name for topic, type_name in bag.topics.items() if bag.message_counts[topic]
    }
    first_images = bag.read_first_messages(select_encoding_topics(topic_types))
    probe_topics = select_probe_topics(topic_types, first_images, sensor_overrides)
    tf_topics = {topic for topic in probe_topics if topic_types[topic] == TF}
    static_tf_topics = set(filter(is_static_topic, tf_topics))
    end_ns = bag.start_time_ns + DISCOVERY_DURATION_S * NANOSECONDS_PER_SECOND
    records = chain(
        first_images,
        bag.read_first_messages(probe_topics),
        bag.read_messages(static_tf_topics),
        takewhile(
            lambda record: record[1] < end_ns, bag.read_messages(tf_topics - static_tf_topics)
        ),
    )
    return discover_input(topic_types, list(records), sensor_overrides)


def discover_input(
    topic_types: Mapping[str, str], records: list[Record], sensor_overrides: Mapping[str, Any]
) -> DiscoveredInput:
    discovered = discover_settings(topic_types, records, sensor_overrides)
    if discovered.get("pose_source") != "track":
        return DiscoveredInput(discovered, None)
    settings = SensorSettings.from_dict({**discovered, **sensor_overrides})
    cause = describe_missing_poses(topic_types, records, settings)
    return DiscoveredInput(discovered, f"no poses for its images ({cause}); use --track")


@contextmanager
def require_ros() -> Iterator[None]:
    """Turn a failed import of a ROS module into an InputError."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs ROS 2, and {error.name} cannot be imported; "
            "source ROS 2, or use scripts/run"
        ) from None
