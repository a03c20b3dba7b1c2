"""Writing a data set as a rosbag2 recording, on the node's default topics."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import cv2
import numpy as np
from rosbags.interfaces import (
    Connection,
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import StoragePlugin, Writer
from tqdm import tqdm

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.datasets.bag_messages import (
    create_header,
    create_image_message,
    create_info_message,
    create_message,
    create_names_message,
    create_transform_message,
    load_typestore,
)
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.sensors.codecs import to_millimetres
from sem_nerf_ros.sensors.images import DEPTH_HEADER
from sem_nerf_ros.sensors.messages import (
    COMPRESSED_IMAGE,
    STATIC_TF_TOPIC,
    T_BODY_OPTICAL,
    TF_TOPIC,
    Record,
)
from sem_nerf_ros.storage.files import translate_os_errors

START_TIME_S = 1_700_000_000  # seconds of Unix time, added to relative stamps
MIN_ABSOLUTE_STAMP_S = START_TIME_S / 10
BODY_FRAME = "camera_link"
OPTICAL_FRAME = "camera_optical"
NAMES_TOPIC = "/labels/info"
LATCHED_TOPICS = (STATIC_TF_TOPIC, NAMES_TOPIC)
ENCODINGS = {"color": "rgb8", "depth": "16UC1", "labels": "mono16"}
BAG_VERSION: Final = 8  # both Humble and Jazzy play it
QOS_DEPTH = 10
SPARSE_LABEL_INTERVAL = 10  # frames
SPARSE_RADII_PER_WIDTH = 64  # the image width over the radius of a sparse label


def write_bag(
    dataset: Dataset,
    path: str | os.PathLike[str],
    labels: str = "all",
    rate: float | None = None,
    compressed: bool = False,
    storage: str = "sqlite3",
    progress: bool = False,
) -> None:
    """Write a bag atomically. `labels` is all, sparse or none; `rate` in Hz replaces the stamps."""
    path = Path(path).expanduser()
    if path.exists():
        raise InputError(f"{path} already exists; choose another path")
    if labels == "none":
        dataset = dataset.select_streams("depth", "color")
    if not dataset.streams:
        raise InputError("the data set has only labels, so a bag without them would be empty")
    records = generate_messages(dataset, labels == "sparse", rate, compressed, progress)
    with translate_os_errors(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as directory:
            temporary_path = Path(directory, path.name)
            write_messages(temporary_path, records, storage)
            temporary_path.rename(path)


def write_messages(path: Path, records: Iterator[Record], storage: str = "sqlite3") -> None:
    typestore = load_typestore()
    connections: dict[str, Connection] = {}
    with Writer(path, version=BAG_VERSION, storage_plugin=StoragePlugin[storage.upper()]) as writer:
        for topic, time_ns, message in records:
            message_type = message.__msgtype__
            if topic not in connections:
                qos = _create_qos(is_latched=topic in LATCHED_TOPICS)
                connections[topic] = writer.add_connection(
                    topic, message_type, typestore=typestore, offered_qos_profiles=[qos]
                )
            data = typestore.serialize_cdr(message, message_type)
            writer.write(connections[topic], time_ns, data)


def generate_messages(
    dataset: Dataset,
    sparse: bool = False,
    rate: float | None = None,
    compressed: bool = False,
    progress: bool = False,
) -> Iterator[Record]:
    """Yield the messages of every frame. If `sparse`, few frames and pixels have labels."""
    has_poses = dataset.has_poses
    published_names: dict[int, str] = {}
    # Labels come first, so that no frame is complete before they arrive.
    streams = sorted(dataset.streams, key=lambda stream: stream != "labels")
    stamps_ns = _compute_stamps(dataset, rate)
    progress_bar = tqdm(stamps_ns, "Writing", unit="frame", disable=None if progress else True)
    for index, stamp_ns in enumerate(progress_bar):
        if index == 0:
            mount = create_transform_message(stamp_ns, BODY_FRAME, OPTICAL_FRAME, T_BODY_OPTICAL)
            yield STATIC_TF_TOPIC, stamp_ns, mount
        if has_poses:
            T_map_body = dataset.poses[index] @ invert_pose(T_BODY_OPTICAL)
            pose = create_transform_message(stamp_ns, "map", BODY_FRAME, T_map_body)
            yield TF_TOPIC, stamp_ns, pose
        for stream in streams:
            if stream == "labels" and sparse and index % SPARSE_LABEL_INTERVAL:
                continue
            image = dataset.readers[stream](index)
            if stream == "labels":
                names = dataset.get_present_names(image)
                if names.keys() - published_names.keys():
                    published_names |= names
                    yield NAMES_TOPIC, stamp_ns, create_names_message(stamp_ns, published_names)
                if sparse:
                    image = _sparsify_labels(image)
            camera_info = create_info_message(stamp_ns, OPTICAL_FRAME, dataset.camera)
            yield f"/{stream}/camera_info", stamp_ns, camera_info
            yield _create_image_record(stream, image, stamp_ns, compressed)


def _compute_stamps(dataset: Dataset, rate_hz: float | None) -> list[int]:
    """Return Unix times in nanoseconds, rounded to the microseconds that a float resolves."""
    stamps_s = np.arange(len(dataset)) / rate_hz if rate_hz else dataset.stamps
    epoch_ns = START_TIME_S * NANOSECONDS_PER_SECOND if stamps_s[0] < MIN_ABSOLUTE_STAMP_S else 0
    return [epoch_ns + round(stamp_s * 1e6) * 1000 for stamp_s in stamps_s]


def _create_image_record(stream: str, image: np.ndarray, stamp_ns: int, compressed: bool) -> Record:
    if stream == "depth":
        image = to_millimetres(image)
    elif stream == "labels":
        image = image.astype(np.uint16)
    else:
        image = image[..., :3]  # resampled colour has an alpha channel
    topic = f"/{stream}/image"
    encoding = ENCODINGS[stream]
    if not compressed:
        return topic, stamp_ns, create_image_message(stamp_ns, OPTICAL_FRAME, image, encoding)
    if stream == "color":
        codec = "jpeg compressed bgr8"
        _, data = cv2.imencode(".jpg", image[..., ::-1])
    else:
        codec = "compressedDepth png" if stream == "depth" else "png compressed "
        _, data = cv2.imencode(".png", image)
    if stream == "depth":
        data = np.concatenate([np.zeros(DEPTH_HEADER.size, np.uint8), data.ravel()])
    transport = "compressedDepth" if stream == "depth" else "compressed"
    header = create_header(stamp_ns, OPTICAL_FRAME)
    message = create_message(COMPRESSED_IMAGE, header, f"{encoding}; {codec}", data.ravel())
    return f"{topic}/{transport}", stamp_ns, message


def _sparsify_labels(labels: np.ndarray) -> np.ndarray:
    """Keep a small disc of each class, at the pixel farthest from its boundary."""
    sparse_labels = np.zeros_like(labels)
    width = labels.shape[1]
    radius_px = max(1, width // SPARSE_RADII_PER_WIDTH)
    for class_id in np.unique(labels[labels > 0]):
        is_class = labels == class_id
        padded_mask = np.pad(is_class, 1).view(np.uint8)  # the image border is a boundary too
        distances = cv2.distanceTransform(padded_mask, cv2.DIST_L2, cv2.DIST_MASK_3)[1:-1, 1:-1]
        row, column = divmod(int(distances.argmax()), width)
        disc = np.zeros(labels.shape, np.uint8)
        cv2.circle(disc, (column, row), radius_px, color=(1,), thickness=cv2.FILLED)
        sparse_labels[is_class & (disc > 0)] = class_id
    return sparse_labels


def _create_qos(is_latched: bool) -> Qos:
    default_duration = QosTime(0, 0)
    return Qos(
        history=QosHistory.KEEP_LAST,
        depth=QOS_DEPTH,
        reliability=QosReliability.RELIABLE,
        durability=QosDurability.TRANSIENT_LOCAL if is_latched else QosDurability.VOLATILE,
        deadline=default_duration,
        lifespan=default_duration,
        liveliness=QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=default_duration,
        avoid_ros_namespace_conventions=False,
    )
