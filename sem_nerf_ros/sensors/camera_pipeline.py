"""One camera's part of the frame pipeline: its topics, synchronisation, decoding and history."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sem_nerf_ros.core.geometry.trajectory import to_seconds
from sem_nerf_ros.core.geometry.transform_tree import TransformTree
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.sensors import messages
from sem_nerf_ros.sensors.alignment import Aligner, undistort_depth
from sem_nerf_ros.sensors.consistency import ConsistencyTest
from sem_nerf_ros.sensors.corrected_path import StampedPath, parse_path
from sem_nerf_ros.sensors.history import FrameHistory
from sem_nerf_ros.sensors.images import (
    check_depth_scale,
    decode_color,
    decode_depth,
    decode_label_values,
    get_depth_scale,
)
from sem_nerf_ros.sensors.jump_detector import PoseJump
from sem_nerf_ros.sensors.label_mapping import LabelMapping
from sem_nerf_ros.sensors.messages import Message
from sem_nerf_ros.sensors.pose_source import PoseSource
from sem_nerf_ros.sensors.queued_frame import QueuedFrame
from sem_nerf_ros.sensors.settings import SensorSettings, is_compressed
from sem_nerf_ros.sensors.slam_monitor import SlamMonitor
from sem_nerf_ros.sensors.statistics import InputStatistics
from sem_nerf_ros.sensors.synchronizer import Synchronizer
from sem_nerf_ros.sensors.topic_router import Route, TopicRouter

MAX_BACKLOG_S = 1.0  # between the oldest and the newest frame that are ready


class CameraPipeline:
    """Not thread-safe, except for `decode_images`, `test_consistency` and `take_label_info`."""

    def __init__(
        self,
        name: str,
        settings: SensorSettings,
        tree: TransformTree,
        statistics: InputStatistics,
        clock: Callable[[], float],
        max_bytes: int,
        is_live: bool,
        resolve_topic: Callable[[str], str],
    ) -> None:
        self.name = name
        self._settings = settings
        self._statistics = statistics
        self._clock = clock
        self.primary_topic = self.get_topic(settings.primary_stream)
        pose_topic = self.get_topic("odom" if settings.pose_source == "odom" else "pose")
        self.pose_source = PoseSource(settings, tree, pose_topic)
        self.history = FrameHistory(self.pose_source, settings)
        self._synchronizer = Synchronizer(
            settings, name, self.pose_source, statistics, max_bytes, resolve_topic
        )
        self._is_live = is_live
        self.consistency = ConsistencyTest(settings, is_live)
        self._slam_monitor = None
        if settings.slam_system != "none":
            self._slam_monitor = SlamMonitor(settings, name, tree, self.pose_source)
        self.path_topic = self._slam_monitor.topic if self._slam_monitor else self.get_topic("path")
        self._time_offset_ns = settings.time_offset_ns
        self._has_corrections = self._slam_monitor is not None
        self._reported_jump: PoseJump | None = None
        self._pending_path: Message | None = None
        self._label_info: Message | None = None
        self._applied_label_info: Message | None = None

    @property
    def queued_count(self) -> int:
        return self._synchronizer.queued_count

    def get_topic(self, role: str) -> str:
        return self._settings.get_topic(role, self.name)

    def set_label_availability(self, has_publisher: bool) -> None:
        self._synchronizer.expects_labels = has_publisher

    def add_routes(self, router: TopicRouter, on_label_info: Callable[[Message], None]) -> None:
        """Register the handler of each topic, and the topics without which there is no frame."""
        streams = self._settings.streams
        for stream in dict.fromkeys((*streams, "labels")):
            topic = self.get_topic(stream)
            message_type = messages.COMPRESSED_IMAGE if is_compressed(topic) else messages.IMAGE
            route = Route(partial(self._add_image, stream), "bad_image")
            router.add_route(topic, message_type, route)
        for stream in dict.fromkeys((*streams, "color", "labels")):
            route = Route(partial(self._synchronizer.add_calibration, stream), "bad_calibration")
            router.add_route(self.get_topic(f"{stream}_info"), messages.CAMERA_INFO, route)
        for handler in (on_label_info, self._set_label_info):
            route = Route(handler, "bad_names")
            router.add_route(self.get_topic("names"), messages.LABEL_INFO, route)
        router.add_route(self.get_topic("path"), messages.PATH, Route(self._set_path, "bad_path"))
        if self._slam_monitor:
            self._slam_monitor.add_routes(router)

        required_roles = [*streams, *(f"{stream}_info" for stream in streams if stream != "labels")]
        pose_role = self._settings.pose_source
        if pose_role in messages.POSE_TYPES:
            route = Route(self.pose_source.add_message, "bad_transform")
            router.add_route(self.get_topic(pose_role), messages.POSE_TYPES[pose_role], route)
            required_roles.append(pose_role)
        for role in required_roles:
            router.require_topic(self.get_topic(role), f"{role}_topic")

    def find_next_frame(self, now_s: float, skip_backlog: bool) -> QueuedFrame | None:
        """Return the oldest frame that is ready. Skipped frames still enter the history."""
        frames = self._synchronizer.collect_ready_frames(now_s)
        self._report_jump()
        for frame in frames:
            backlog_s = frames[-1].arrival_time_s - frame.arrival_time_s
            if not skip_backlog or frame.was_delivered or backlog_s <= MAX_BACKLOG_S:
                return frame
            self.deliver_frame(frame)
            cause = "frames come faster than they are mapped; some are skipped"
            self._statistics.record_drop("behind", self.primary_topic, cause)
        return None

    def deliver_frame(self, frame: QueuedFrame) -> QueuedFrame:
        """Mark `frame` as delivered, and return a copy from before that, for another thread."""
        copy = replace(frame, messages=dict(frame.messages), views=dict(frame.views))
        if frame.was_delivered:
            if record := self.history.get_record(frame.stamp_ns):
                copy.pose = self.history.compute_current_pose(record)
        elif frame.pose is not None:
            frame_id = frame.primary_view.frame_id
            self.history.record_frame(frame.stamp_ns, frame_id, frame.display_view, frame.pose)
        frame.is_pending = False
        frame.was_delivered = True
        return copy

    def decode_images(self, frame: QueuedFrame, label_mapping: LabelMapping) -> Images | None:
        """Return the images in the primary camera, or None if a required one is rejected."""
        if frame.was_delivered and frame.pose is None:
            cause = "the labels belong to a frame that was not tracked"
            self._statistics.record_drop("unmatched_labels", self.get_topic("labels"), cause)
            return None
        images: dict[str, np.ndarray] = {}
        if "depth" in frame.views:
            with self._statistics.record_errors("bad_image", self.get_topic("depth")):
                images["depth"] = self._decode_depth(frame)
            if "depth" not in images:
                return None
        aligner = Aligner(frame.primary_view.lens.camera, images.get("depth"))
        if view := frame.views.get("color"):
            with self._statistics.record_errors("bad_image", self.get_topic("color")):
                images["color"] = aligner.align_color(decode_color(frame.messages["color"]), view)
        if view := frame.views.get("labels"):
            with self._statistics.record_errors("bad_labels", self.get_topic("labels")):
                class_ids = self._decode_labels(frame, label_mapping)
                images["labels"] = aligner.align_labels(class_ids, view)
        required_streams = set(self._settings.streams)
        if frame.was_delivered:
            required_streams.add("labels")
        return Images(**images) if required_streams <= images.keys() else None

    def test_consistency(self, frame: QueuedFrame, images: Images) -> None:
        self.consistency.record_labels(images.labels)
        if frame.was_delivered or images.depth is None:
            return
        stamp_s = to_seconds(frame.stamp_ns)
        if self.consistency.record_pose(stamp_s, frame.pose):
            depth_scale = get_depth_scale(frame.messages["depth"], self._settings.depth_scale)
            camera = frame.primary_view.lens.camera
            self.consistency.add_view(camera, stamp_s, frame.pose, images, depth_scale)

    def take_label_info(self) -> Message | None:
        """Return the newest LabelInfo, once for each map."""
        label_info = self._label_info
        if label_info is self._applied_label_info:
            return None
        self._applied_label_info = label_info
        return label_info

    def pop_jump(self, stamp_ns: int) -> bool:
        """Return whether map -> odom has jumped since the last call, up to an image's stamp."""
        return self.pose_source.jump_detector.pop_jump(stamp_ns + self._time_offset_ns)

    def take_path(self) -> StampedPath | None:
        """Return the newest corrected path once, on the images' clock. It waits for a frame."""
        if self.history.is_empty:
            return None
        message = self._pending_path
        self._pending_path = None
        path = None if message is None else parse_path(message)
        if path is None and self._slam_monitor:
            record = self.history.newest_record
            newest_stamp_ns = record.stamp_ns + self._time_offset_ns
            path = self._slam_monitor.take_path(record.display_view.frame_id, newest_stamp_ns)
            self.history.update_body_frame()
        return None if path is None else path.shift_stamps(-self._time_offset_ns)

    def reset(self) -> None:
        self.pose_source.reset()
        self.consistency = ConsistencyTest(self._settings, self._is_live)
        self.history = FrameHistory(self.pose_source, self._settings)
        self._pending_path = None
        self._applied_label_info = None

    def _add_image(self, stream: str, message: Message) -> None:
        self._synchronizer.add_image(stream, message, self._clock())

    def _set_label_info(self, message: Message) -> None:
        self._label_info = message

    def _set_path(self, message: Message) -> None:
        self._pending_path = message
        self._has_corrections = True

    def _report_jump(self) -> None:
        jump = self.pose_source.jump_detector.last_jump
        if jump and jump is not self._reported_jump and not self._has_corrections:
            self._reported_jump = jump
            cause = (
                f"{jump.description}; to correct earlier frames with a SLAM system's trajectory, "
                f"set slam_system or publish {self.path_topic}"
            )
            self._statistics.record_warning("pose_jump", self._settings.tf_topic, cause)

    def _decode_depth(self, frame: QueuedFrame) -> np.ndarray:
        depth = decode_depth(frame.messages["depth"], self._settings.depth_scale)
        if warning := check_depth_scale(depth, self._settings.depth_scale):
            self._statistics.record_warning("depth_scale", self.get_topic("depth"), warning)
        return undistort_depth(depth, frame.primary_view.lens)

    def _decode_labels(self, frame: QueuedFrame, label_mapping: LabelMapping) -> np.ndarray:
        values = decode_label_values(frame.messages["labels"], self._settings)
        if warning := label_mapping.check_ambiguous_void(values):
            self._statistics.record_warning("ignore_label", self.get_topic("labels"), warning)
        return label_mapping.convert_values(values)
