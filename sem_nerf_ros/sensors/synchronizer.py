"""Matching one camera's undecoded images with each other, their calibrations and their poses."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TypeVar, cast

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND, TransformError, to_seconds
from sem_nerf_ros.core.geometry.transform_tree import normalize_frame_name
from sem_nerf_ros.sensors.calibration import Calibration, CalibrationHistory
from sem_nerf_ros.sensors.images import read_image_size
from sem_nerf_ros.sensors.messages import Message, to_nanoseconds
from sem_nerf_ros.sensors.pose_source import PoseSource
from sem_nerf_ros.sensors.queued_frame import (
    STAMP_TOLERANCE_NS,
    QueuedFrame,
    QueuedImage,
    Viewpoint,
)
from sem_nerf_ros.sensors.settings import STREAMS, SensorSettings
from sem_nerf_ros.sensors.statistics import InputStatistics

MATCH_TIMEOUT_S = 0.05  # after this, no closer image or newer calibration is expected
LABEL_TIMEOUT_S = 0.15  # frames wait for labels this prompt, to avoid being decoded twice
CONSTANT_STAMP_COUNT = 4  # fewer images with one stamp may be duplicates
MAX_QUEUED_IMAGES = 512  # of each stream
UNLABELLED_RETENTION_BYTES = 32 << 20  # of each stream's used images, unless `expects_labels`

ImageType = TypeVar("ImageType", bound=QueuedImage)


class MissingInputError(InputError):
    """An image lacks an input. If `is_retryable`, it is dropped only after `max_wait`."""

    def __init__(self, reason: str, topic: str, cause: object, is_retryable: bool = True) -> None:
        super().__init__(cause)
        self.reason = reason
        self.topic = topic
        self.is_retryable = is_retryable


class Synchronizer:
    """`is_final` below means that an image has waited `MATCH_TIMEOUT_S` for a better match.

    Attributes:
        expects_labels: whether delivered frames are retained for `max_wait`, for late labels.
    """

    def __init__(
        self,
        settings: SensorSettings,
        camera_name: str,
        pose_source: PoseSource,
        statistics: InputStatistics,
        max_bytes: int,
        resolve_topic: Callable[[str], str],
    ) -> None:
        self.expects_labels = True
        self._settings = settings
        self._pose_source = pose_source
        self._statistics = statistics
        self._max_bytes = max_bytes
        self._primary_stream = settings.primary_stream
        self._pair_tolerance_ns = settings.pair_tolerance * NANOSECONDS_PER_SECOND
        roles = [*STREAMS, *(f"{stream}_info" for stream in STREAMS)]
        self._topics = {role: settings.get_topic(role, camera_name) for role in roles}
        self._queues: dict[str, deque[QueuedImage]] = {stream: deque() for stream in STREAMS}
        self._frames = cast(deque[QueuedFrame], self._queues[self._primary_stream])
        self._queued_bytes = dict.fromkeys(STREAMS, 0)
        self._calibrations = {stream: CalibrationHistory() for stream in STREAMS}
        self._labels_are_prompt = False
        self._is_rectified = {
            stream: settings.is_rectified(stream, resolve_topic) for stream in STREAMS
        }
        self._last_stamps_ns: deque[int] = deque(maxlen=CONSTANT_STAMP_COUNT)

    @property
    def queued_count(self) -> int:
        return sum(frame.is_pending for frame in self._frames)

    def add_image(self, stream: str, message: Message, now_s: float) -> None:
        image_type = QueuedFrame if stream == self._primary_stream else QueuedImage
        stamp_ns = to_nanoseconds(message.header.stamp)
        if stream == self._primary_stream:
            self._check_stamp(stamp_ns)
        self._queues[stream].append(image_type(message, stamp_ns, now_s, read_image_size(message)))
        self._queued_bytes[stream] += len(message.data)
        while self._is_queue_overfull(stream):
            image = self._pop_image(stream)
            if image.is_pending and not self._is_secondary(stream):
                cause = "the image queue is full; the oldest images are dropped"
                self._statistics.record_drop("queue_full", self._topics[stream], cause)

    def add_calibration(self, stream: str, message: Message) -> None:
        self._calibrations[stream].add_message(message)

    def collect_ready_frames(self, now_s: float) -> list[QueuedFrame]:
        """Return the frames that can be decoded, oldest first, and drop those that timed out."""
        for frame in self._frames:
            if frame.is_pending and not frame.is_complete:
                self._try_matching(self._complete_frame, frame, now_s)
        if self._primary_stream != "labels":
            for labels in self._queues["labels"]:
                if labels.is_pending:
                    self._try_matching(self._attach_labels, labels, now_s)
        self._remove_expired_images(now_s)
        return [
            frame
            for frame in self._frames
            if frame.is_pending and frame.is_complete and not self._awaits_labels(frame, now_s)
        ]

    def _check_stamp(self, stamp_ns: int) -> None:
        self._last_stamps_ns.append(stamp_ns)
        if self._last_stamps_ns.count(stamp_ns) == CONSTANT_STAMP_COUNT:
            cause = (
                f"every image has the stamp {to_seconds(stamp_ns):.3f}, so none can be matched "
                "with its pose; the driver must set header.stamp to the time of capture"
            )
            topic = self._topics[self._primary_stream]
            self._statistics.record_warning("constant_stamp", topic, cause)

    def _try_matching(
        self, match_image: Callable[[ImageType, bool], None], image: ImageType, now_s: float
    ) -> None:
        age_s = now_s - image.arrival_time_s
        try:
            match_image(image, age_s >= MATCH_TIMEOUT_S)
        except MissingInputError as error:
            if not error.is_retryable or age_s > self._settings.max_wait:
                image.is_pending = False
                self._statistics.record_drop(error.reason, error.topic, error)

    def _complete_frame(self, frame: QueuedFrame, is_final: bool) -> None:
        for stream in self._settings.streams:
            if stream not in frame.views:
                is_primary = stream == self._primary_stream
                image = frame if is_primary else self._find_nearest_image(frame, stream, is_final)
                self._attach_image(frame, stream, image, is_final)
        if self._settings.pose_source != "track":
            offset_ns = round(self._settings.time_offset * NANOSECONDS_PER_SECOND)
            try:
                frame.pose = self._pose_source.compute_pose(
                    frame.primary_view.frame_id,
                    frame.display_view.frame_id,
                    frame.stamp_ns + offset_ns,
                )
            except TransformError as error:
                topic = self._topics[self._primary_stream]
                raise MissingInputError(error.reason, topic, error, error.is_retryable) from None
        frame.is_complete = True

    def _find_nearest_image(self, frame: QueuedFrame, stream: str, is_final: bool) -> QueuedImage:
        primary_topic = self._topics[self._primary_stream]
        topic = self._topics[stream]
        queue = self._queues[stream]
        if not queue:
            cause = f"no images on {topic}; set {stream}_topic, or use_{stream}:=false"
            raise MissingInputError("unpaired", primary_topic, cause)
        nearest = min(reversed(queue), key=lambda image: abs(image.stamp_ns - frame.stamp_ns))
        offset_ns = abs(nearest.stamp_ns - frame.stamp_ns)
        has_later_image = queue[-1].stamp_ns >= frame.stamp_ns
        is_best_match = is_final or has_later_image or offset_ns <= STAMP_TOLERANCE_NS
        if not is_best_match or offset_ns > self._pair_tolerance_ns:
            cause = (
                f"the nearest image on {topic} is {to_seconds(offset_ns):.3f} s away; "
                "synchronise the two, or raise pair_tolerance"
            )
            raise MissingInputError("unpaired", primary_topic, cause)
        return nearest

    def _attach_labels(self, labels: QueuedImage, is_final: bool) -> None:
        def compute_offset(frame: QueuedFrame) -> int:
            return frame.compute_stamp_distance(labels.stamp_ns)

        tolerance_ns = max(STAMP_TOLERANCE_NS, self._pair_tolerance_ns if is_final else 0)
        frame = min(reversed(self._frames), key=compute_offset, default=None)
        if frame is None or not frame.is_complete or compute_offset(frame) > tolerance_ns:
            cause = (
                f"no frame has the stamp {to_seconds(labels.stamp_ns):.3f}; copy the camera's "
                "stamp into the labels, and raise max_wait if the segmenter is slow"
            )
            raise MissingInputError("unmatched_labels", self._topics["labels"], cause)
        self._labels_are_prompt = labels.arrival_time_s - frame.arrival_time_s < LABEL_TIMEOUT_S
        self._attach_image(frame, "labels", labels, is_final)
        frame.is_pending = True
        labels.is_pending = False

    def _awaits_labels(self, frame: QueuedFrame, now_s: float) -> bool:
        """Return whether to hold `frame` back. After a timeout, no frame waits for labels."""
        if "labels" in frame.views:
            return False
        if now_s - frame.arrival_time_s >= LABEL_TIMEOUT_S:
            self._labels_are_prompt = False
        return self._labels_are_prompt

    def _attach_image(
        self, frame: QueuedFrame, stream: str, image: QueuedImage, is_final: bool
    ) -> None:
        frame_id = normalize_frame_name(image.message.header.frame_id)
        calibration_stream = self._select_calibration_stream(stream, frame_id, is_final)
        calibration = self._find_calibration(calibration_stream, image.stamp_ns, is_final)
        frame_id = frame_id or calibration.frame_id
        primary_frame_id = frame.primary_view.frame_id if frame.views else frame_id
        is_rectified = self._is_rectified[calibration_stream]
        topic = self._topics[stream]
        try:
            lens = calibration.create_lens(*image.size, is_rectified)
            T_lens_primary = self._pose_source.compute_extrinsics(
                frame_id, primary_frame_id, frame.stamp_ns
            )
        except TransformError as error:
            raise MissingInputError(error.reason, topic, error, error.is_retryable) from None
        except InputError as error:
            topic = self._topics[f"{calibration_stream}_info"]
            raise MissingInputError("bad_calibration", topic, error, is_retryable=False) from None
        if T_lens_primary is not None and self._primary_stream != "depth":
            cause = (
                f"it is taken from {frame_id!r}, and only depth could align it to "
                f"{primary_frame_id!r}; stamp both in one frame"
            )
            raise MissingInputError("bad_calibration", topic, cause, is_retryable=False)
        frame.messages[stream] = image.message
        view = Viewpoint(image.stamp_ns, frame_id, lens, T_lens_primary)
        # Labels come from the colour camera unless their frame or calibration is another's.
        is_from_color = frame.views.get("color", view).frame_id == frame_id
        if self._primary_stream == "depth" and calibration_stream != "depth" and is_from_color:
            view = view.apply_registration(self._settings.registration)
        frame.views[stream] = view

    def _select_calibration_stream(self, stream: str, frame_id: str, is_final: bool) -> str:
        """Labels without a calibration use that of the stream with the same `frame_id`."""
        if stream == "labels" and is_final and self._calibrations[stream].newest is None:
            for other_stream in ("color", "depth"):
                calibration = self._calibrations[other_stream].newest
                if calibration is not None and frame_id in ("", calibration.frame_id):
                    return other_stream
        return stream

    def _find_calibration(self, stream: str, stamp_ns: int, is_final: bool) -> Calibration:
        calibrations = self._calibrations[stream]
        is_up_to_date = calibrations.last_stamp_ns >= stamp_ns - STAMP_TOLERANCE_NS
        if calibrations.newest is None or not (is_final or is_up_to_date):
            info_topic = self._topics[f"{stream}_info"]
            cause = (
                f"no calibration has come on {info_topic}; publish it, or set {stream}_info_topic"
            )
            raise MissingInputError("no_calibration", self._topics[stream], cause)
        return calibrations.find_calibration(stamp_ns + STAMP_TOLERANCE_NS)

    def _is_secondary(self, stream: str) -> bool:
        """Return whether frames select images from `stream`, so that an unused one is no drop."""
        return stream not in (self._primary_stream, "labels")

    def _is_queue_overfull(self, stream: str) -> bool:
        image_count = len(self._queues[stream])
        exceeds_bytes = self._queued_bytes[stream] > self._max_bytes and image_count > 1
        return exceeds_bytes or image_count > MAX_QUEUED_IMAGES

    def _remove_expired_images(self, now_s: float) -> None:
        for stream, queue in self._queues.items():
            while queue and now_s - queue[0].arrival_time_s > self._settings.max_wait:
                if queue[0].is_pending and not self._is_secondary(stream):
                    break
                self._pop_image(stream)
            while not self.expects_labels and self._has_surplus_image(stream):
                self._pop_image(stream)

    def _has_surplus_image(self, stream: str) -> bool:
        """Return whether the oldest image exceeds the retention, and only labels could need it."""
        if self._queued_bytes[stream] <= UNLABELLED_RETENTION_BYTES or len(self._frames) <= 1:
            return False
        image = self._queues[stream][0]
        if self._is_secondary(stream):
            return image.stamp_ns < self._frames[0].stamp_ns - self._pair_tolerance_ns
        return not image.is_pending

    def _pop_image(self, stream: str) -> QueuedImage:
        image = self._queues[stream].popleft()
        self._queued_bytes[stream] -= len(image.message.data)
        return image
