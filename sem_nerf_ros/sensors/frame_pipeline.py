"""From messages to aligned, posed pinhole frames, and from those into a mapper."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.trajectory import to_seconds
from sem_nerf_ros.core.geometry.transform_tree import TransformTree
from sem_nerf_ros.core.results import AddedFrame, Images
from sem_nerf_ros.sensors import messages
from sem_nerf_ros.sensors.camera_pipeline import CameraPipeline
from sem_nerf_ros.sensors.consistency import ConsistencyTest
from sem_nerf_ros.sensors.corrected_path import StampedPath
from sem_nerf_ros.sensors.history import find_clicked_frame
from sem_nerf_ros.sensors.label_mapping import LabelMapping, validate_class_entry
from sem_nerf_ros.sensors.messages import Message, to_absolute_topic
from sem_nerf_ros.sensors.queued_frame import QueuedFrame, Viewpoint
from sem_nerf_ros.sensors.settings import SensorSettings
from sem_nerf_ros.sensors.statistics import PROBLEM_LIFETIME_S, InputReport, InputStatistics
from sem_nerf_ros.sensors.topic_router import Route, TopicRouter

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

# For each of depth, colour and labels, divided among the cameras.
LIVE_QUEUE_BYTES = 256 << 20
OFFLINE_QUEUE_BYTES = 2 << 30


@dataclass(frozen=True)
class Frame:
    camera: Camera
    pose: np.ndarray | None  # T_map_camera; None if the mapper is to track it
    images: Images
    stamp_ns: int
    source: str  # an entry of the setting `cameras`
    frame_id: str
    is_late: bool  # an earlier frame again, now with its labels
    display_view: Viewpoint

    @property
    def stamp(self) -> float:
        return to_seconds(self.stamp_ns)


class FramePipeline:
    """The input of all cameras. One thread may add messages while another takes frames.

    If `is_live`, frames are dropped to bound the lag. `resolve_topic` applies remappings.
    """

    def __init__(
        self,
        settings: SensorSettings,
        clock: Callable[[], float] = time.monotonic,
        is_live: bool = True,
        resolve_topic: Callable[[str], str] = to_absolute_topic,
    ) -> None:
        self.settings = settings
        self.tree = TransformTree(settings.max_pose_gap)
        self.statistics = InputStatistics(clock)
        self._clock = clock
        self._is_live = is_live
        self._lock = threading.Lock()
        self._frame_count = 0
        self._lag_s = 0.0
        self._mapper: Mapper | None = None  # that received the last frame
        self._logged_findings: set[tuple[str, str]] = set()  # camera names and reasons
        self._label_mapping = LabelMapping(settings)  # the cameras share one set of class ids

        queue_bytes = LIVE_QUEUE_BYTES if is_live else OFFLINE_QUEUE_BYTES
        max_bytes = queue_bytes // len(settings.cameras)
        self._cameras = {
            name: CameraPipeline(
                name, settings, self.tree, self.statistics, clock, max_bytes, is_live, resolve_topic
            )
            for name in settings.cameras
        }
        self._router = TopicRouter(self.statistics, is_live)
        for topic in settings.tf_topics:
            route = Route(partial(self._add_transforms, topic), "bad_transform")
            self._router.add_route(topic, messages.TF, route)
        if settings.pose_source == "tf":
            self._router.suggest_topic(settings.tf_topic, "tf_topic")
        for camera in self._cameras.values():
            camera.add_routes(self._router, self._add_class_names)

    @property
    def topics(self) -> dict[str, str]:
        """The message type of each topic to subscribe to."""
        return self._router.topic_types

    @property
    def consistency_tests(self) -> dict[str, ConsistencyTest]:
        """By entry of the setting `cameras`."""
        return {name: camera.consistency for name, camera in self._cameras.items()}

    def add_message(self, topic: str, message: Message) -> None:
        """Queue a message of one of `topics`, without decoding it."""
        with self._lock:
            self._router.dispatch_message(topic, message, self._clock())

    def set_published_topics(self, topics: Collection[str]) -> None:
        """Name the input topics that have a publisher. Without labels, frames are freed sooner."""
        for camera in self._cameras.values():
            camera.set_label_availability(camera.get_topic("labels") in topics)

    def take_frame(self) -> Frame | None:
        """Decode and return the oldest frame that is ready."""
        while dequeued := self._dequeue_frame():
            camera, queued = dequeued
            images = camera.decode_images(queued, self._label_mapping)
            if images is None:
                continue
            camera.test_consistency(queued, images)
            if not queued.was_delivered:
                self._frame_count += 1
            return Frame(
                camera=queued.primary_view.lens.camera,
                pose=queued.pose,
                images=images,
                stamp_ns=queued.stamp_ns,
                source=camera.name,
                frame_id=queued.primary_view.frame_id,
                is_late=queued.was_delivered,
                display_view=queued.display_view,
            )
        return None

    def integrate_frame(self, mapper: Mapper, frame: Frame) -> AddedFrame | None:
        """Add `frame` to `mapper`. If that raises `InputError`, count a drop and return None."""
        camera = self._cameras[frame.source]
        images = frame.images
        self._mapper = mapper
        with self._lock:
            has_jumped = not frame.is_late and camera.pop_jump(frame.stamp_ns)
        if has_jumped:
            mapper.record_pose_jump(frame.source)
        with self.statistics.record_errors("refused_by_mapper", camera.primary_topic):
            added = mapper.add_frame(
                frame.camera,
                frame.pose,
                frame.stamp,
                images.depth,
                images.color,
                images.labels,
                frame.source,
            )
            with self._lock:
                self._record_result(camera, frame, added)
            return added
        return None

    def apply_updates(self, mapper: Mapper) -> int:
        """Apply the newest class names and corrected paths. Return the count of moved keyframes."""
        if mapper.read_only:
            return 0
        moved_count = 0
        for camera in self._cameras.values():
            if (label_info := camera.take_label_info()) is not None:
                self._apply_class_names(mapper, camera.get_topic("names"), label_info)
            with self.statistics.record_errors("bad_path", camera.path_topic):
                with self._lock:
                    path = camera.take_path()
                if path is not None:
                    moved_count += self._apply_path(mapper, camera, path)
        return moved_count

    def locate_pixels(
        self, stamp_ns: int, frame_id: str, pixels: np.ndarray, source: str | None = None
    ) -> tuple[Camera, np.ndarray, np.ndarray]:
        """Return the pinhole camera, T_map_camera and undistorted pixels of a click.

        The (n, 2) `pixels` are those of the published colour image with that stamp.
        """
        with self._lock:
            histories = {
                name: camera.history
                for name, camera in self._cameras.items()
                if source in (None, name)
            }
            tolerance_s = self.settings.pair_tolerance
            name, record = find_clicked_frame(histories, stamp_ns, frame_id, tolerance_s)
            pose = histories[name].compute_current_pose(record)
        stamp = to_seconds(record.stamp_ns)
        T_map_primary = self._mapper.transform_to_map(pose, stamp, name) if self._mapper else pose
        if T_map_primary is None:
            raise InputError(f"the frame at {to_seconds(stamp_ns):.3f} s has no pose in the map")
        return record.display_view.locate_pixels(T_map_primary, pixels)

    def get_corrected_pose(self, source: str, stamp_ns: int) -> np.ndarray | None:
        """Return a recent frame's pose in its source's world frame, if a later path covers it."""
        if source not in self._cameras:
            return None
        history = self._cameras[source].history
        with self._lock:
            record = history.get_record(stamp_ns)
            return None if record is None else history.compute_corrected_pose(record)

    def compute_base_mount(self, frame: Frame) -> np.ndarray:
        """Return T_base_camera, where the base is the frame that `initialpose` refers to."""
        return self._cameras[frame.source].pose_source.compute_base_mount(frame.frame_id)

    def compute_root_pose(self, frame: Frame, pose: np.ndarray) -> tuple[str, np.ndarray]:
        """Return the root of the camera's TF tree and T_map_root, given T_map_camera."""
        pose_source = self._cameras[frame.source].pose_source
        return pose_source.compute_root_pose(frame.frame_id, frame.stamp_ns, pose)

    def reset(self) -> None:
        """Prepare for another map. Calibrations and transforms are kept."""
        self._mapper = None
        with self._lock:
            for camera in self._cameras.values():
                camera.reset()

    def pop_warnings(self) -> list[str]:
        """Return the warnings since the last call."""
        findings = self._describe_findings()
        new_findings = [findings[key] for key in findings if key not in self._logged_findings]
        self._logged_findings = set(findings)
        return self.statistics.pop_warnings() + new_findings

    def create_report(
        self,
        graph: Mapping[str, str] | None = None,
        resolve: Callable[[str], str] = to_absolute_topic,
    ) -> InputReport:
        """Suggest topics from `graph`, their types by name. `resolve` makes a topic absolute."""
        with self._lock:
            now_s = self._clock()
            max_age_s = PROBLEM_LIFETIME_S if self._is_live else math.inf
            problems = [message for _, message in self.statistics.get_problems(max_age_s)]
            return InputReport(
                frame_count=self._frame_count,
                message_counts=self._router.get_message_counts(),
                rates_hz=self._router.compute_rates(now_s),
                drop_counts=self.statistics.get_drop_counts(),
                lag_s=self._lag_s,
                queued_count=sum(camera.queued_count for camera in self._cameras.values()),
                problems=(*problems, *self._describe_findings().values()),
                missing_topics=self._router.describe_missing_topics(now_s, graph or {}, resolve),
            )

    def _describe_findings(self) -> dict[tuple[str, str], str]:
        return {
            (name, finding.reason): f"{camera.get_topic(finding.stream)}: {finding.message}"
            for name, camera in self._cameras.items()
            for finding in camera.consistency.findings
        }

    def _add_transforms(self, topic: str, message: Message) -> None:
        is_static = topic != self.settings.tf_topic
        for error in messages.add_transforms(self.tree, message, is_static):
            self.statistics.record_drop("bad_transform", topic, error)

    def _add_class_names(self, label_info: Message) -> None:
        names = {entry.class_id: entry.class_name for entry in label_info.class_map}
        self._label_mapping = LabelMapping(self.settings, self._label_mapping.names | names)

    def _dequeue_frame(self) -> tuple[CameraPipeline, QueuedFrame] | None:
        with self._lock:
            now_s = self._clock()
            ready_frames = {}
            for camera in self._cameras.values():
                if frame := camera.find_next_frame(now_s, skip_backlog=self._is_live):
                    ready_frames[camera] = frame
            if not ready_frames:
                return None
            camera = min(ready_frames, key=lambda camera: ready_frames[camera].arrival_time_s)
            frame = ready_frames[camera]
            if not frame.was_delivered:
                self._lag_s = now_s - frame.arrival_time_s
            return camera, camera.deliver_frame(frame)

    def _record_result(self, camera: CameraPipeline, frame: Frame, added: AddedFrame) -> None:
        history = camera.history
        if added.pose is None and not added.conflict:
            cause = "tracking is lost; go back to a view that is mapped"
            self.statistics.record_drop("tracking_lost", camera.get_topic("depth"), cause)
        elif frame.pose is None and added.pose is not None:
            history.record_frame(frame.stamp_ns, frame.frame_id, frame.display_view, added.pose)
        if added.conflict:
            self.statistics.record_drop("pose_conflict", camera.get_topic("depth"), added.conflict)
        if added.is_keyframe:
            history.record_keyframe(frame.stamp_ns)

    def _apply_class_names(self, mapper: Mapper, topic: str, label_info: Message) -> None:
        values = [entry.class_id for entry in label_info.class_map]
        valid_names = {}
        for class_id, name in self._label_mapping.get_class_names(values).items():
            with self.statistics.record_errors("bad_names", topic):
                valid_names[class_id] = validate_class_entry(class_id, name)
        with self.statistics.record_errors("bad_names", topic):
            mapper.name_classes(valid_names)

    def _apply_path(self, mapper: Mapper, camera: CameraPipeline, path: StampedPath) -> int:
        map_frame = self.settings.map_frame
        T_map_path = self.tree.lookup(map_frame, path.frame_id or map_frame)
        keyframes = [
            keyframe for keyframe in mapper.keyframes.values() if keyframe.source == camera.name
        ]
        transform_to_map = partial(mapper.transform_to_map, source=camera.name)
        stamps, poses = camera.history.apply_path(path, T_map_path, keyframes, transform_to_map)
        return mapper.correct_poses(stamps, poses, source=camera.name) if len(stamps) else 0
