"""Interpolation along a sequence of stamped poses, and the correction of poses by a sparse path."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from sem_nerf_ros.core.geometry.poses import interpolate_pose, invert_pose

Stamp = TypeVar("Stamp", int, float)  # nanoseconds or seconds


def find_bracket(
    stamps: Sequence[float], stamp: float, tolerance: float = 0
) -> tuple[int, int] | None:
    """Return the indices of the sorted `stamps` before and after `stamp`, or None outside them.

    For a match within `tolerance`, both indices are those of the match.
    """
    after = bisect_left(stamps, stamp - tolerance)
    if after == len(stamps):
        return None
    if stamps[after] <= stamp + tolerance:
        return after, after
    return (after - 1, after) if after else None


class PosePath(Generic[Stamp]):
    """Poses at sorted `stamps`. `get_pose(index)` gives a (4, 4) pose, only when it is needed."""

    def __init__(
        self, stamps: Sequence[Stamp], get_pose: Callable[[int], np.ndarray], tolerance: float
    ) -> None:
        self.stamps: Sequence[Stamp] = stamps
        self._get_pose = get_pose
        self._tolerance = tolerance

    def find_interval(self, stamp: Stamp) -> tuple[Stamp, Stamp] | None:
        """Return the path's stamps before and after `stamp`, or None outside the path."""
        bracket = find_bracket(self.stamps, stamp, self._tolerance)
        return None if bracket is None else (self.stamps[bracket[0]], self.stamps[bracket[1]])

    def interpolate_pose(
        self, stamp: Stamp, end_poses: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray | None:
        """Return the pose at `stamp`, or None outside the path.

        `end_poses`, from `propagate_corrections`, replace the path's poses before and after it.
        """
        bracket = find_bracket(self.stamps, stamp, self._tolerance)
        if bracket is None:
            return None
        before, after = bracket
        if before == after:
            return self._get_pose(before)
        start_pose, end_pose = end_poses or (self._get_pose(before), self._get_pose(after))
        fraction = (stamp - self.stamps[before]) / (self.stamps[after] - self.stamps[before])
        return interpolate_pose(start_pose, end_pose, fraction)

    def propagate_corrections(
        self,
        stamp: Stamp,
        original_pose: np.ndarray,
        get_original_pose: Callable[[Stamp], np.ndarray | None],
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return `original_pose` as corrected by the path's pose before `stamp`, and by that after.

        For each of these two stamps t, T = T_path(t) T_original(t)^-1 T_original(stamp), which
        keeps the shape of the original trajectory. Return None if `stamp` is not strictly between
        two poses of the path, or if the original trajectory does not cover them.
        """
        bracket = find_bracket(self.stamps, stamp, self._tolerance)
        if bracket is None or bracket[0] == bracket[1]:
            return None
        corrected_poses = []
        for index in bracket:
            original_end_pose = get_original_pose(self.stamps[index])
            if original_end_pose is None:
                return None
            correction = self._get_pose(index) @ invert_pose(original_end_pose)
            corrected_poses.append(correction @ original_pose)
        return corrected_poses[0], corrected_poses[1]
