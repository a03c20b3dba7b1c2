"""Moving keyframes, together with everything that is attached to them."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.keyframes.store import TYPICAL_DEPTH_M, compute_view_distance
from sem_nerf_ros.labels.requests import RequestQueue
from sem_nerf_ros.mapping.map_state import MapState
from sem_nerf_ros.mapping.scheduler import MaintenanceScheduler
from sem_nerf_ros.mapping.sessions import SessionTable
from sem_nerf_ros.slam.refinement import PoseRefiner
from sem_nerf_ros.slam.tracking import Tracker

MIN_CORRECTION_VOXELS = 1 / 8


class PoseCorrector:
    def __init__(
        self,
        state: MapState,
        tracker: Tracker,
        refiner: PoseRefiner,
        sessions: SessionTable,
        scheduler: MaintenanceScheduler,
        request_queue: RequestQueue,
    ) -> None:
        self._state = state
        self._keyframe_store = state.keyframe_store
        self._label_store = state.label_store
        self._tracker = tracker
        self._refiner = refiner
        self._sessions = sessions
        self._scheduler = scheduler
        self._request_queue = request_queue

    def apply_external_poses(self, poses: dict[int, np.ndarray]) -> int:
        """Like `move_keyframes`, for `poses` that do not come from pose refinement."""
        moved_count = self.move_keyframes(self._refiner.apply_external_poses(poses))
        if moved_count:
            self._sessions.record_correction()
        return moved_count

    def move_keyframes(self, poses: dict[int, np.ndarray]) -> int:
        """Apply (4, 4) `poses` by keyframe id, and return how many were far enough to matter."""
        keyframes = self._keyframe_store.all_keyframes
        voxel_size_m = self._state.config.voxel_size
        old_keyframes = [
            keyframes[keyframe_id]
            for keyframe_id, pose in poses.items()
            if _requires_rebuild(keyframes[keyframe_id].pose, pose, voxel_size_m)
        ]
        if not old_keyframes:
            return 0
        corrections = {}
        for keyframe in old_keyframes:
            corrections[keyframe.id] = poses[keyframe.id] @ invert_pose(keyframe.pose)
            self._keyframe_store.set_pose(keyframe.id, poses[keyframe.id])
        self._label_store.apply_corrections(corrections)
        self._request_queue.apply_corrections(corrections)
        self._tracker.apply_corrections(corrections)
        self._scheduler.record_moves(old_keyframes)
        self._state.record_change()
        return len(old_keyframes)


def _requires_rebuild(old_pose: np.ndarray, new_pose: np.ndarray, voxel_size_m: float) -> bool:
    """Return whether two (4, 4) camera-to-world poses differ enough to change the surface."""
    threshold_rad = MIN_CORRECTION_VOXELS * voxel_size_m / TYPICAL_DEPTH_M
    return bool(compute_view_distance(old_pose, new_pose) > threshold_rad)
