"""The poses of one camera's recent frames, for clicks on them and for corrected paths.

`map` is the source's world frame here, which a resumed map need not share.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import compute_pose_distance, invert_pose
from sem_nerf_ros.core.geometry.trajectory import (
    HISTORY_NS,
    NANOSECONDS_PER_SECOND,
    Trajectory,
    TransformError,
    TransformSample,
    to_seconds,
)
from sem_nerf_ros.core.geometry.transform_tree import normalize_frame_name
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.sensors.corrected_path import CorrectedPath, StampedPath
from sem_nerf_ros.sensors.pose_source import PoseSource
from sem_nerf_ros.sensors.queued_frame import STAMP_TOLERANCE_NS, Viewpoint
from sem_nerf_ros.sensors.settings import SensorSettings

MAX_RECORDS = 1 << 15
MAX_MEDIAN_ROTATION_RAD = math.radians(45)  # no loop closure rotates most of a map this far
CORRECTED_FRAME_COUNT = 32  # of the recent frames, whose corrected poses go to the mapper

# From a pose in the source's world frame, and its stamp in seconds, to the stored map's frame.
TransformToMap = Callable[[np.ndarray, float], np.ndarray | None]


@dataclass(frozen=True)
class FrameRecord:
    stamp_ns: int
    frame_id: str
    display_view: Viewpoint
    T_map_camera: np.ndarray
    T_body_camera: np.ndarray | None
    path_count: int  # of the corrected paths that preceded this frame

    def compute_stamp_distance(self, stamp_ns: int) -> int:
        return min(abs(stamp_ns - self.stamp_ns), abs(stamp_ns - self.display_view.stamp_ns))


class FrameHistory:
    def __init__(self, pose_source: PoseSource, settings: SensorSettings) -> None:
        self._pose_source = pose_source
        self._time_offset_ns = settings.time_offset_ns
        self._max_gap_s = settings.max_pose_gap
        self._body_frame = pose_source.body_frame
        self._records: OrderedDict[int, FrameRecord] = OrderedDict()
        self._body_trajectory = Trajectory("the body", settings.max_pose_gap, history_ns=math.inf)
        # T_body_camera by stamp in seconds, since a camera can pan and tilt on its body.
        self._keyframe_mounts: dict[float, np.ndarray] = {}
        self._T_body_camera: np.ndarray | None = None
        self._mount_error = ""
        self._path: CorrectedPath | None = None
        self._path_count = 0

    @property
    def is_empty(self) -> bool:
        return not self._records

    @property
    def newest_record(self) -> FrameRecord:
        return next(reversed(self._records.values()))

    def update_body_frame(self) -> None:
        """Record the frames again if the pose source has identified another body frame."""
        if self._body_frame == self._pose_source.body_frame:
            return
        self._body_frame = self._pose_source.body_frame
        self._body_trajectory = Trajectory("the body", self._max_gap_s, history_ns=math.inf)
        self._T_body_camera = None
        keyframe_stamps = set(self._keyframe_mounts)
        self._keyframe_mounts = {}
        for stamp_ns, record in list(self._records.items()):
            self.record_frame(stamp_ns, record.frame_id, record.display_view, record.T_map_camera)
            if to_seconds(stamp_ns) in keyframe_stamps:
                self.record_keyframe(stamp_ns)

    def record_frame(
        self, stamp_ns: int, frame_id: str, display_view: Viewpoint, T_map_camera: np.ndarray
    ) -> None:
        try:
            mount = self._pose_source.compute_mount(frame_id, display_view.frame_id, stamp_ns)
        except TransformError as error:
            self._mount_error = str(error)
        else:
            self._T_body_camera = mount
            T_map_body = T_map_camera @ invert_pose(mount)
            self._body_trajectory.add_sample(stamp_ns, TransformSample.from_matrix(T_map_body))
        records = self._records
        records[stamp_ns] = FrameRecord(
            stamp_ns, frame_id, display_view, T_map_camera, self._T_body_camera, self._path_count
        )
        records.move_to_end(stamp_ns)
        while len(records) > MAX_RECORDS or abs(stamp_ns - next(iter(records))) > HISTORY_NS:
            records.popitem(last=False)

    def record_keyframe(self, stamp_ns: int) -> None:
        record = self._records.get(stamp_ns)
        if record is not None and record.T_body_camera is not None:
            self._keyframe_mounts[to_seconds(stamp_ns)] = record.T_body_camera

    def get_record(self, stamp_ns: int) -> FrameRecord | None:
        return self._records.get(stamp_ns)

    def find_nearest_record(self, stamp_ns: int) -> FrameRecord | None:
        records = self._records.values()
        return min(records, key=lambda entry: entry.compute_stamp_distance(stamp_ns), default=None)

    def compute_corrected_pose(self, record: FrameRecord) -> np.ndarray | None:
        """Return T_map_camera from the newest path, if that covers the frame and came after it."""
        is_current = record.path_count == self._path_count
        if is_current or self._path is None or record.T_body_camera is None:
            return None
        T_map_body = self._path.interpolate_pose(record.stamp_ns)
        return None if T_map_body is None else T_map_body @ record.T_body_camera

    def compute_current_pose(self, record: FrameRecord) -> np.ndarray:
        corrected_pose = self.compute_corrected_pose(record)
        return record.T_map_camera if corrected_pose is None else corrected_pose

    def apply_path(
        self,
        stamped_path: StampedPath,
        T_map_path: np.ndarray,
        keyframes: list[Keyframe],
        transform_to_map: TransformToMap,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Adopt a path. Return (n,) stamps and (n, 4, 4) poses of keyframes and recent frames."""
        if self._T_body_camera is None:
            raise InputError(f"the camera's pose on the robot is not known: {self._mount_error}")
        jump_stamps = [
            stamp - self._time_offset_ns for stamp in self._pose_source.jump_detector.stamps
        ]
        path = CorrectedPath(stamped_path, T_map_path, self._body_trajectory, jump_stamps)
        self._keyframe_mounts = {
            keyframe.stamp: self._keyframe_mounts.get(keyframe.stamp, self._T_body_camera)
            for keyframe in keyframes
        }
        covered_keyframes = []
        new_poses = {}
        for keyframe in keyframes:
            T_map_body = path.interpolate_pose(round(keyframe.stamp * NANOSECONDS_PER_SECOND))
            if T_map_body is not None:
                covered_keyframes.append(keyframe)
                new_poses[keyframe.stamp] = T_map_body @ self._keyframe_mounts[keyframe.stamp]
        if not covered_keyframes:
            self._check_overlap(path, keyframes)
        elif not self._body_frame:
            _check_rotation(covered_keyframes, new_poses, transform_to_map)
        self._path = path
        self._path_count += 1
        new_poses = self._sample_corrected_frames(path) | new_poses
        return np.array(list(new_poses)), np.array(list(new_poses.values()))

    def _sample_corrected_frames(self, path: CorrectedPath) -> dict[float, np.ndarray]:
        """Return T_map_camera by stamp in seconds, since a revisit adds few keyframes."""
        start_ns, end_ns = path.get_span_ns() or (0, -1)
        records = [entry for stamp, entry in self._records.items() if start_ns <= stamp <= end_ns]
        step = len(records) // CORRECTED_FRAME_COUNT + 1
        return {
            to_seconds(record.stamp_ns): pose
            for record in records[::-step]
            if (pose := self.compute_corrected_pose(record)) is not None
        }

    def _check_overlap(self, path: CorrectedPath, keyframes: list[Keyframe]) -> None:
        """Reject a path that covers no recent frame either, and so corrects no click."""
        span_ns = path.get_span_ns()
        if span_ns is None:
            return
        start_ns, end_ns = span_ns
        if start_ns <= max(self._records) and end_ns >= min(self._records):
            return
        stamps_s = [*(keyframe.stamp for keyframe in keyframes), *map(to_seconds, self._records)]
        raise InputError(
            f"the path spans {to_seconds(start_ns):.3f} to {to_seconds(end_ns):.3f} s and covers "
            f"no keyframe; the frames span {min(stamps_s):.3f} to {max(stamps_s):.3f} s; "
            "both must use the same clock"
        )


def find_clicked_frame(
    histories: dict[str, FrameHistory], stamp_ns: int, frame_id: str, tolerance_s: float
) -> tuple[str, FrameRecord]:
    """Return the camera name and the record of the frame at `stamp_ns`.

    `frame_id` selects the camera if several have such a frame.
    """
    tolerance_ns = max(STAMP_TOLERANCE_NS, tolerance_s * NANOSECONDS_PER_SECOND)
    matches = []
    for name, history in histories.items():
        record = history.find_nearest_record(stamp_ns)
        if record is not None and record.compute_stamp_distance(stamp_ns) <= tolerance_ns:
            matches.append((name, record))
    if not matches:
        raise InputError(
            f"no frame of the last {to_seconds(HISTORY_NS):.0f} s has the stamp "
            f"{to_seconds(stamp_ns):.3f}: it is too old or unknown"
        )
    if len(matches) > 1:
        frame_name = normalize_frame_name(frame_id)
        matches = [match for match in matches if match[1].display_view.frame_id == frame_name]
    if len(matches) != 1:
        raise InputError(
            "several cameras have a frame with that stamp, "
            f"and the frame_id {frame_id!r} does not identify one"
        )
    return matches[0]


def _check_rotation(
    keyframes: list[Keyframe], new_poses: dict[float, np.ndarray], transform_to_map: TransformToMap
) -> None:
    """Reject `new_poses`, by stamp, that evidently come from the path of another TF frame."""
    angles_rad = [
        compute_pose_distance(keyframe.pose, pose)[1]
        for keyframe in keyframes
        if (pose := transform_to_map(new_poses[keyframe.stamp], keyframe.stamp)) is not None
    ]
    median_rad = float(np.median(angles_rad)) if angles_rad else 0.0
    if median_rad > MAX_MEDIAN_ROTATION_RAD:
        raise InputError(
            f"the path would rotate the keyframes by {math.degrees(median_rad):.0f} degrees, "
            "so it follows another frame; name that in pose_frame, such as base_link"
        )
