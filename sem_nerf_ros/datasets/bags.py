"""Reading recordings: rosbag2 (sqlite3 or mcap, as a directory or one file) and ROS 1 bags."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from rosbags.highlevel import AnyReader
from rosbags.interfaces import Connection, ConnectionExtRosbag1, QosDurability
from rosbags.typesys import Stores, get_typestore

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.trajectory import to_seconds
from sem_nerf_ros.datasets.bag_files import describe_error, find_readable_files
from sem_nerf_ros.datasets.bag_messages import load_typestore
from sem_nerf_ros.sensors import messages
from sem_nerf_ros.sensors.messages import Record
from sem_nerf_ros.sensors.zstd_images import ZSTD_MAGIC
from sem_nerf_ros.storage.codec import zstd

LEGACY_TYPE_NAMES = {"tf/msg/tfMessage": messages.TF}  # ROS 1 types with the same fields
HEADER_TYPE = "std_msgs/msg/Header"


class Bag:
    """An open recording, and a context manager. Times are those of recording, in nanoseconds."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist")
        if self.path.name == "metadata.yaml":
            self.path = self.path.parent
        self.warnings: list[str] = []  # the files that are left out
        try:
            self._open_reader([self.path])
        except Exception as error:
            paths, self.warnings = find_readable_files(self.path, error)
            with self._translate_errors():
                self._open_reader(paths)
        self.topics: dict[str, str] = {}  # to message types
        self.latched_topics: set[str] = set()
        self.message_counts: Counter[str] = Counter()
        for connection in self._reader.connections:
            topic = connection.topic
            self.topics[topic] = LEGACY_TYPE_NAMES.get(connection.msgtype, connection.msgtype)
            self.message_counts[topic] += connection.msgcount
            if _is_latched(connection):
                self.latched_topics.add(topic)
        self.start_time_ns = self._reader.start_time if self._reader.message_count else 0
        self.duration_s = to_seconds(self._reader.duration) if self._reader.message_count else 0.0

    def __enter__(self) -> Bag:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def read_messages(self, topics: Collection[str] | None = None) -> Iterator[Record]:
        with self._translate_errors():
            for connection, time_ns, data in self._read_records(topics):
                yield connection.topic, time_ns, self._reader.deserialize(data, connection.msgtype)

    def read_first_messages(self, topics: Collection[str]) -> list[Record]:
        """Return the first message of each topic."""
        return [record for topic in topics for record in islice(self.read_messages([topic]), 1)]

    def read_raw_messages(
        self, topics: Collection[str] | None = None
    ) -> Iterator[tuple[str, int, bytes]]:
        """Yield the topic, time and CDR bytes of each message, converted from ROS 1 if needed."""
        # The conversion needs ROS 2's Header, which has no `seq` field.
        header_fields = load_typestore().fielddefs[HEADER_TYPE]
        typestore = get_typestore(Stores.EMPTY)
        typestore.register({**self._reader.typestore.fielddefs, HEADER_TYPE: header_fields})
        with self._translate_errors():
            for connection, time_ns, data in self._read_records(topics):
                cdr = data if self._reader.is2 else typestore.ros1_to_cdr(data, connection.msgtype)
                yield connection.topic, time_ns, bytes(cdr)

    def _open_reader(self, paths: list[Path]) -> None:
        self._reader = AnyReader(paths, default_typestore=load_typestore())
        self._reader.open()

    def _read_records(
        self, topics: Collection[str] | None
    ) -> Iterator[tuple[Connection, int, bytes]]:
        connections = self._reader.connections
        if topics is not None:
            connections = [connection for connection in connections if connection.topic in topics]
        # rosbags takes an empty list to mean all connections.
        for connection, time_ns, data in self._reader.messages(connections) if connections else ():
            # Only metadata.yaml, which a crash loses, says that the messages are compressed.
            is_compressed = self._reader.is2 and data[: len(ZSTD_MAGIC)] == ZSTD_MAGIC
            yield connection, time_ns, zstd.decompress(data) if is_compressed else data

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # damage also surfaces in SQLite, a decompressor or struct
            raise InputError(describe_error(self.path, error)) from error


def _is_latched(connection: Connection) -> bool:
    if connection.topic.endswith(messages.STATIC_TF_TOPIC):
        return True
    if isinstance(connection.ext, ConnectionExtRosbag1):
        return bool(connection.ext.latching)
    profiles = connection.ext.offered_qos_profiles
    return any(qos.durability == QosDurability.TRANSIENT_LOCAL for qos in profiles)
