"""What is known about one source in one session: a run of frames with no restart or long pause."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from sem_nerf_ros.core.geometry.poses import compute_pose_distance, invert_pose
from sem_nerf_ros.keyframes.store import compute_view_distance
from sem_nerf_ros.slam.transform_log import TransformLog

# A step between two frames is a discontinuity if it exceeds a margin plus a multiple of the median
# of the recent steps. Steps are (metres, radians, seconds).
STEP_MARGINS = (0.2, 0.2, 5.0)
STEP_FACTOR = 1.5
RECENT_STEP_COUNT = 7
MIN_STEP_COUNT = 3  # with no more, an ordinary step may count as a discontinuity
SAME_VIEW_RAD = 0.05


@dataclass
class SourceState:
    """Poses are (4, 4) in the source's world frame, and angles are view distances."""

    source: str
    pose: np.ndarray
    stamp: float
    first_stamp: float
    first_keyframe_id: int  # lower ids precede the session
    is_resumed: bool  # the session continues a map of an earlier session
    is_trusted: bool  # its frames may be mapped where the map can neither confirm nor refute them
    T_map_source: np.ndarray = field(default_factory=lambda: np.eye(4))
    is_foreign: bool = False  # its world frame is unrelated to the map's
    log: TransformLog = field(default_factory=TransformLog)

    # Motion. A segment is a run of frames with no discontinuity.
    steps: deque[tuple[float, ...]] = field(default_factory=lambda: deque(maxlen=RECENT_STEP_COUNT))
    motion: np.ndarray = field(default_factory=lambda: np.eye(4))  # the last continuous step
    travel_rad: float = 0.0  # the sum of the continuous steps
    segment_stamp: float = -math.inf
    segment_keyframe_id: int = 0
    previous_segment_keyframe_id: int = 0
    is_jump_announced: bool = False

    # Verification.
    is_verified: bool = False
    last_verified: tuple[np.ndarray, float] | None = None  # pose and stamp
    last_verified_id: int = -1  # of its newest keyframe that was never provisional
    provisional_ids: list[int] = field(default_factory=list)
    partial_conflict_rad: float = 0.0  # the view change at that level since the last agreement
    conflict_pose: np.ndarray | None = None  # of the first contradicting frame
    has_changed_frame: bool = False  # the poses or the map have jumped since the last contradiction
    verification_travel_rad: float | None = None  # at which a relocalisation counts as verified
    last_search: tuple[np.ndarray, float] | None = None  # pose and stamp

    # Registration with the keyframes whose ids are below `reference_id_limit`.
    reference_id_limit: int = 0
    has_unexplained_jump: bool = False  # no corrected path will close its loops
    registration_count: int = 0  # in this segment
    registration_travel_rad: float = 0.0  # `travel_rad` at the last registration
    unregistered_keyframe_id: int = 0  # the first id after the last registration

    @property
    def map_pose(self) -> np.ndarray:
        return self.T_map_source @ self.pose

    @property
    def is_placed(self) -> bool:
        return self.is_trusted and self.conflict_pose is None

    def set_map_pose(self, map_pose: np.ndarray) -> None:
        """Change `T_map_source`, so that the latest frame is at `map_pose`."""
        self.T_map_source = map_pose @ invert_pose(self.pose)

    def record_pose(self, pose: np.ndarray, stamp: float, next_keyframe_id: int) -> bool:
        """Make a frame the latest, and return whether it follows a discontinuity."""
        step = compute_step(self.pose, self.stamp, pose, stamp)
        is_discontinuous = self.is_jump_announced or self.is_discontinuous(step)
        if is_discontinuous:
            self.is_verified = False
            self.has_changed_frame = True
            self.segment_stamp = stamp
            self.previous_segment_keyframe_id = self.segment_keyframe_id
            self.segment_keyframe_id = next_keyframe_id
            self.registration_count = 0
        else:
            self.motion = invert_pose(self.pose) @ pose
            self.travel_rad += float(compute_view_distance(self.pose, pose))
        if stamp != self.stamp or any(step):
            self.steps.append(step)
        self.is_jump_announced = False
        self.pose = pose.copy()
        self.stamp = stamp
        return is_discontinuous

    def get_typical_step(self) -> list[float]:
        return [median(values) for values in zip(*self.steps)] or [0.0] * len(STEP_MARGINS)

    def is_at_last_verified_pose(self) -> bool:
        if self.last_verified is None:
            return False
        return bool(compute_view_distance(self.last_verified[0], self.pose) < SAME_VIEW_RAD)

    def is_discontinuous(self, step: tuple[float, ...]) -> bool:
        return any(
            value > margin + STEP_FACTOR * typical
            for value, margin, typical in zip(step, STEP_MARGINS, self.get_typical_step())
        )


def compute_step(
    start_pose: np.ndarray, start_stamp: float, end_pose: np.ndarray, end_stamp: float
) -> tuple[float, float, float]:
    translation_m, rotation_rad = compute_pose_distance(start_pose, end_pose)
    return float(translation_m), float(rotation_rad), math.fabs(end_stamp - start_stamp)
