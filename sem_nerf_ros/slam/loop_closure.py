"""Loop closure: from a corrected path to new poses for the keyframes. Stamps are in seconds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.pose_path import PosePath
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.keyframes.store import KeyframeStore, compute_view_distance

STAMP_TOLERANCE_S = 2e-6  # above the rounding error of a Unix time in float64
SAME_VIEW_RAD = 0.02  # refinement may separate keyframes that came with one pose
MAX_POSES_PER_SOURCE = 1 << 15  # beyond this, every second pose is dropped

PosesByStamp = dict[float, np.ndarray]


class PoseHistory:
    """Each source's original T_world_camera, which gives the shape between sparse corrections."""

    def __init__(self, keyframe_store: KeyframeStore) -> None:
        self._keyframe_store = keyframe_store
        self._original_poses: dict[str, PosesByStamp] = defaultdict(dict)
        self._last_stamps: dict[str, float] = {}

    def get_last_stamp(self, source: str) -> float | None:
        """Return the greatest stamp of the frames and stored keyframes of `source`."""
        if source in self._last_stamps:
            return self._last_stamps[source]
        return max((keyframe.stamp for keyframe in self._get_keyframes(source)), default=None)

    def record_pose(self, source: str, stamp: float, pose: np.ndarray) -> None:
        last_stamp = self.get_last_stamp(source)
        self._last_stamps[source] = stamp if last_stamp is None else max(stamp, last_stamp)
        original_poses = self._original_poses[source]
        original_poses[stamp] = pose.copy()
        if len(original_poses) > MAX_POSES_PER_SOURCE:
            keyframe_stamps = {keyframe.stamp for keyframe in self._get_keyframes(source)}
            for dropped_stamp in set(list(original_poses)[1::2]) - keyframe_stamps:
                del original_poses[dropped_stamp]

    def compute_corrected_poses(
        self,
        stamps: ArrayLike,
        poses: ArrayLike,
        source: str,
        validate_pose: Callable[[np.ndarray], np.ndarray],
    ) -> dict[int, np.ndarray]:
        """Return the new pose, by id, of each keyframe of `source` that the path covers.

        The path is (n,) `stamps` in any order, with (n, 4, 4) `poses`. `validate_pose` is applied
        to the poses that are used.
        """
        path = _create_path(_validate_path(stamps, poses), validate_pose)
        keyframes = self._get_keyframes(source)
        if not keyframes:
            self._check_source_exists(source)
        # A loaded map has keyframes whose poses were never recorded.
        keyframe_poses = {keyframe.stamp: keyframe.pose for keyframe in keyframes}
        original_poses = keyframe_poses | self._original_poses[source]
        self._original_poses[source] = original_poses
        original_path = _create_path(original_poses)
        _check_overlap(path, original_path)

        corrected_poses = {}
        for keyframe in _select_correctable_keyframes(keyframes, path):
            end_poses = path.propagate_corrections(
                keyframe.stamp, original_poses[keyframe.stamp], original_path.interpolate_pose
            )
            if (pose := path.interpolate_pose(keyframe.stamp, end_poses)) is not None:
                corrected_poses[keyframe.id] = pose
        return corrected_poses

    def _get_keyframes(self, source: str) -> list[Keyframe]:
        keyframes = self._keyframe_store.all_keyframes.values()
        return [keyframe for keyframe in keyframes if keyframe.source == source]

    def _check_source_exists(self, source: str) -> None:
        sources = {keyframe.source for keyframe in self._keyframe_store.keyframes.values()}
        if sources and source not in self._original_poses:
            source_list = ", ".join(map(repr, sorted(sources)))
            raise InputError(f"no frame came from the source {source!r}; the map has {source_list}")


def _create_path(
    poses: PosesByStamp, convert_pose: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> PosePath[float]:
    stamps = sorted(poses)
    return PosePath(stamps, lambda index: convert_pose(poses[stamps[index]]), STAMP_TOLERANCE_S)


def _check_overlap(path: PosePath[float], original_path: PosePath[float]) -> None:
    """Reject a path that lies outside the time span of the frames: it is on another clock."""
    path_stamps = path.stamps
    frame_stamps = original_path.stamps
    if not path_stamps or not frame_stamps:
        return
    is_before = path_stamps[-1] < frame_stamps[0] - STAMP_TOLERANCE_S
    is_after = path_stamps[0] > frame_stamps[-1] + STAMP_TOLERANCE_S
    if is_before or is_after:
        raise InputError(
            f"the corrected path's stamps span {path_stamps[0]:.3f} to {path_stamps[-1]:.3f} s, "
            f"but the frames' span {frame_stamps[0]:.3f} to {frame_stamps[-1]:.3f} s; "
            "both must use the same clock"
        )


def _select_correctable_keyframes(
    keyframes: list[Keyframe], path: PosePath[float]
) -> list[Keyframe]:
    """Return the keyframes that `path` covers, except those that share a stamp but not a pose."""
    covered = [keyframe for keyframe in keyframes if path.find_interval(keyframe.stamp)]
    first_poses: PosesByStamp = {}
    ambiguous_stamps = set()
    for keyframe in covered:
        if keyframe.stamp not in first_poses:
            first_poses[keyframe.stamp] = keyframe.pose
        elif compute_view_distance(first_poses[keyframe.stamp], keyframe.pose) > SAME_VIEW_RAD:
            ambiguous_stamps.add(keyframe.stamp)
    if covered and len(ambiguous_stamps) == len(first_poses):
        raise InputError(
            f"keyframes with different poses share the stamp {min(ambiguous_stamps)}, so a path "
            "cannot correct them; give each frame its own stamp, and each camera its own source"
        )
    return [keyframe for keyframe in covered if keyframe.stamp not in ambiguous_stamps]


def _validate_path(stamps: ArrayLike, poses: ArrayLike) -> PosesByStamp:
    """Return the poses by stamp. Of two with one stamp, the later in the array is kept."""
    try:
        stamp_array = np.array(stamps, np.float64)
        pose_array = np.array(poses, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError("a corrected path's stamps and poses must be numbers") from None
    is_empty = stamp_array.size == 0 and pose_array.size == 0
    if stamp_array.ndim != 1 or not (is_empty or pose_array.shape == (len(stamp_array), 4, 4)):
        raise InputError(
            "a corrected path needs n stamps and n 4x4 poses, "
            f"not the shapes {stamp_array.shape} and {pose_array.shape}"
        )
    if not (np.isfinite(stamp_array).all() and np.isfinite(pose_array).all()):
        raise InputError("the corrected path holds NaN or infinity")
    if len(stamp_array) > 1 and stamp_array.min() == stamp_array.max():
        raise InputError(
            "all poses of the corrected path have the same stamp; each needs that of its frame"
        )
    return dict(zip(stamp_array.tolist(), pose_array))
