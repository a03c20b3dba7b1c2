"""The recent poses of one moving frame. Stamps are integer nanoseconds."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import deque
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.core.geometry.pose_path import find_bracket

NANOSECONDS_PER_SECOND = 10**9
HISTORY_NS = 60 * NANOSECONDS_PER_SECOND
MAX_SAMPLES = 1 << 17
MAX_RESTARTS = 64
# Old samples are deleted in batches, because deleting from the front of a list takes O(n).
PRUNING_INTERVAL_NS = NANOSECONDS_PER_SECOND
SAMPLE_COUNT_AFTER_PRUNING = MAX_SAMPLES * 15 // 16
# A sample this much older than the newest means that the clock jumped back.
CLOCK_REWIND_NS = NANOSECONDS_PER_SECOND
# A stamp farther than this from the samples is on another clock.
MAX_CLOCK_OFFSET_S = 120.0
MAX_TIME_BEFORE_START_NS = 10 * NANOSECONDS_PER_SECOND
# A frame that moves less than this is interpolated across any gap.
STATIONARY_THRESHOLD = poses.PoseThreshold(0.02, math.radians(1))


class RestartThresholds(NamedTuple):
    """A restart is a jump into `origin_radius_m`, from beyond either of the two minimums."""

    origin_radius_m: float
    min_distance_m: float
    min_angle_rad: float


RESTART_AFTER_LOSS = RestartThresholds(0.05, 0.1, math.radians(5))
RESTART_WHILE_TRACKING = RestartThresholds(1e-3, 0.5, math.radians(45))


class TransformError(InputError):
    """A failed lookup. `reason` is a drop counter; if `is_retryable`, later messages may fix it."""

    def __init__(self, reason: str, message: str, is_retryable: bool = True) -> None:
        super().__init__(message)
        self.reason = reason
        self.is_retryable = is_retryable


class TransformSample(NamedTuple):
    """A transform as messages carry it. It is converted to a matrix only when it is looked up."""

    translation: tuple[float, float, float]
    xyzw: tuple[float, float, float, float]

    @classmethod
    def from_matrix(cls, pose: np.ndarray) -> TransformSample:
        translation, xyzw = poses.to_quaternion(pose)
        return cls(tuple(translation.tolist()), tuple(xyzw.tolist()))

    @property
    def is_valid(self) -> bool:
        norm_error = abs(math.hypot(*self.xyzw) - 1)
        return math.isfinite(sum(self.translation)) and norm_error < poses.QUATERNION_NORM_TOLERANCE

    def to_matrix(self) -> np.ndarray:
        return poses.from_quaternion(self.translation, self.xyzw)


class Trajectory:
    """Samples of T_parent_child, sorted by stamp. `name` appears in error messages."""

    def __init__(self, name: str, max_gap_s: float, history_ns: float = HISTORY_NS) -> None:
        self.name = name
        self.stamps: list[int] = []
        self.samples: list[TransformSample] = []
        self._max_gap_ns = max_gap_s * NANOSECONDS_PER_SECOND
        self._history_ns = history_ns
        self._restart_stamps: deque[int] = deque(maxlen=MAX_RESTARTS)
        self._last_valid_sample: TransformSample | None = None

    def add_sample(self, stamp_ns: int, sample: TransformSample) -> None:
        """Insert or replace a sample. An invalid one is kept, to mark a loss of tracking."""
        if self.stamps and stamp_ns < self.stamps[-1] - CLOCK_REWIND_NS:
            self._clear_samples()
        start = bisect_left(self.stamps, stamp_ns)
        if start == len(self.stamps) and sample.is_valid:
            if self._is_restart(sample):
                self._restart_stamps.append(stamp_ns)
            self._last_valid_sample = sample
        end = bisect_right(self.stamps, stamp_ns, start)
        self.stamps[start:end] = [stamp_ns]
        self.samples[start:end] = [sample]
        is_too_long = stamp_ns - self.stamps[0] > self._history_ns + PRUNING_INTERVAL_NS
        if is_too_long or len(self.stamps) > MAX_SAMPLES:
            self._prune_samples(stamp_ns)

    def interpolate_pose(self, stamp_ns: int | None) -> np.ndarray:
        """Return the (4, 4) pose at `stamp_ns`, or the newest for None. Never extrapolate."""
        before, after = self.find_bracket(stamp_ns)
        end_pose = self.samples[after].to_matrix()
        if stamp_ns is None or before == after:
            return end_pose
        if self.stamps[after] in self._restart_stamps:
            message = f"{self.name} jumped back to its origin at this time"
            raise TransformError("pose_reset", message, is_retryable=False)
        start_pose = self.samples[before].to_matrix()
        gap_ns = self.stamps[after] - self.stamps[before]
        if gap_ns > self._max_gap_ns and STATIONARY_THRESHOLD.is_exceeded(start_pose, end_pose):
            message = (
                f"{self.name} has a gap of {to_seconds(gap_ns):.2f} s here; "
                "publish it more often, or raise max_pose_gap"
            )
            raise TransformError("pose_gap", message, is_retryable=False)
        fraction = (stamp_ns - self.stamps[before]) / gap_ns
        return poses.interpolate_pose(start_pose, end_pose, fraction)

    def find_pose(self, stamp_ns: int) -> np.ndarray | None:
        """Like `interpolate_pose`, but return None where that raises `TransformError`."""
        try:
            return self.interpolate_pose(stamp_ns)
        except TransformError:
            return None

    def find_bracket(self, stamp_ns: int | None) -> tuple[int, int]:
        """Return the indices of the valid samples around `stamp_ns`, equal for an exact match."""
        if not self.stamps:
            raise TransformError("no_pose", f"{self.name} has not been published")
        if stamp_ns is None:
            stamp_ns = self.stamps[-1]
        bracket = find_bracket(self.stamps, stamp_ns)
        if bracket is None:
            raise self._create_range_error(stamp_ns)
        for index in bracket:
            sample = self.samples[index]
            if not sample.is_valid:
                message = (
                    f"{self.name} is not a valid pose (position {sample.translation}, "
                    f"quaternion {sample.xyzw}); is tracking lost?"
                )
                raise TransformError("pose_lost", message, is_retryable=False)
        return bracket

    def find_last_restart(self, stamp_ns: int) -> int:
        """Return the stamp of the last jump to the origin up to `stamp_ns`, or -1."""
        return max((stamp for stamp in self._restart_stamps if stamp <= stamp_ns), default=-1)

    def _clear_samples(self) -> None:
        self.stamps = []
        self.samples = []
        self._last_valid_sample = None
        self._restart_stamps.clear()

    def _prune_samples(self, stamp_ns: int) -> None:
        expired_count = bisect_left(self.stamps, stamp_ns - self._history_ns) - 1
        count = max(expired_count, len(self.stamps) - SAMPLE_COUNT_AFTER_PRUNING)
        del self.stamps[:count]
        del self.samples[:count]

    def _is_restart(self, sample: TransformSample) -> bool:
        """Return whether `sample` jumps to the origin, as odometry does when it restarts."""
        previous = self._last_valid_sample
        if previous is None:
            return False
        thresholds = RESTART_WHILE_TRACKING if self.samples[-1].is_valid else RESTART_AFTER_LOSS
        if math.hypot(*sample.translation) > thresholds.origin_radius_m:
            return False
        if math.hypot(*previous.translation) > thresholds.min_distance_m:
            return True
        # The norm of a quaternion's vector part is sin(angle / 2).
        is_unrotated = math.hypot(*sample.xyzw[:3]) < thresholds.origin_radius_m / 2
        was_rotated = math.hypot(*previous.xyzw[:3]) > math.sin(thresholds.min_angle_rad / 2)
        return is_unrotated and was_rotated

    def _create_range_error(self, stamp_ns: int) -> TransformError:
        offset_s = to_seconds(stamp_ns - self.stamps[-1])
        time_before_start_ns = self.stamps[0] - stamp_ns
        if abs(offset_s) > MAX_CLOCK_OFFSET_S or time_before_start_ns > MAX_TIME_BEFORE_START_NS:
            direction = "ahead of" if offset_s > 0 else "behind"
            return TransformError(
                "clock_offset",
                f"the stamp {to_seconds(stamp_ns):.3f} is {abs(offset_s):.3f} s {direction} "
                f"{self.name}; put both on one clock "
                "(use_sim_time on every node or on none, and hosts in sync)",
            )
        if offset_s > 0:
            return TransformError(
                "pose_late",
                f"{self.name} is {offset_s:.3f} s behind; has it stopped, or is its clock off? "
                "If it is late, raise max_wait",
            )
        return TransformError(
            "pose_early",
            f"{self.name} only begins {to_seconds(time_before_start_ns):.3f} s after this stamp",
        )


def to_seconds(nanoseconds: int) -> float:
    return nanoseconds / NANOSECONDS_PER_SECOND
