"""Keeps frames whose poses contradict the map out of it.

A source is unverified at its first frame in a map that has keyframes, and after each pose
discontinuity. Only then are its frames compared with the map. While its poses are continuous, a
verified source is not checked, so scene changes and drift before a loop closure are mapped.

Keyframes of an unverified source are provisional: they are no reference for any comparison, and a
contradiction removes them again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import View
from sem_nerf_ros.keyframes.store import (
    DEPTH_STREAM,
    TYPICAL_DEPTH_M,
    KeyframeStore,
    compute_view_distance,
)
from sem_nerf_ros.slam.consistency import ConsistencyChecker, ConsistencyLevel, compare_labels
from sem_nerf_ros.slam.registration import Frame
from sem_nerf_ros.slam.source_state import (
    MIN_STEP_COUNT,
    SAME_VIEW_RAD,
    SourceState,
    compute_step,
)

MAX_PARTIAL_CONFLICT_RAD = 3.0  # of view change; a moved object leaves the view sooner
MAX_REMOVED_KEYFRAME_COUNT = 200  # a longer provisional run is a new area, and is kept


class PoseVerifier:
    def __init__(
        self, keyframe_store: KeyframeStore, render_probe: Callable[[Camera, np.ndarray], View]
    ) -> None:
        self._keyframe_store = keyframe_store
        self._render_probe = render_probe
        self._checker = ConsistencyChecker(keyframe_store)

    def compare_frame(
        self, state: SourceState, frame: Frame, pose: np.ndarray, provisional_ids: Collection[int]
    ) -> ConsistencyLevel:
        """Compare the source's latest frame, at `pose` in the map's frame, with the map."""
        store = self._keyframe_store
        camera, images = frame.camera, frame.images
        reference_ids = [
            keyframe_id for keyframe_id in store.keyframes if keyframe_id not in provisional_ids
        ]
        if not reference_ids and state.conflict_pose is None:
            return ConsistencyLevel.CONFIRMATION
        if images.depth is not None and store.has_stream(DEPTH_STREAM):
            # The newest keyframe comes first, since older ones may differ by the source's drift.
            if state.last_verified_id in store.keyframes:
                recent = self._checker.compare_frame(camera, pose, images, [state.last_verified_id])
                if len(state.steps) <= MIN_STEP_COUNT and recent.has_matching_geometry:
                    return ConsistencyLevel.CONFIRMATION
                if recent.level >= ConsistencyLevel.AGREEMENT:
                    return recent.level
            return self._checker.compare_frame(camera, pose, images, reference_ids).level
        if state.last_verified is not None and not store.has_stream(DEPTH_STREAM):
            return ConsistencyLevel.CONFIRMATION  # inferred geometry lags by its training time
        if images.labels is not None:
            return compare_labels(self._render_probe, camera, pose, images.labels)
        return ConsistencyLevel.INCONCLUSIVE

    def apply_level(self, state: SourceState, level: ConsistencyLevel) -> None:
        """Update `state` by the comparison of its latest frame."""
        if level != ConsistencyLevel.CONTRADICTION and state.is_at_last_verified_pose():
            level = ConsistencyLevel.CONFIRMATION  # only the stamps have jumped
        if level >= ConsistencyLevel.AGREEMENT:
            state.partial_conflict_rad = 0.0
        elif level == ConsistencyLevel.PARTIAL_CONFLICT and state.steps:
            translation_m, rotation_rad, _ = state.get_typical_step()
            state.partial_conflict_rad += translation_m / TYPICAL_DEPTH_M + rotation_rad
            if state.partial_conflict_rad > MAX_PARTIAL_CONFLICT_RAD:
                level = ConsistencyLevel.CONTRADICTION

        if level == ConsistencyLevel.CONTRADICTION:
            if state.conflict_pose is None:
                state.conflict_pose = state.pose
            state.has_changed_frame = False
            state.verification_travel_rad = None
        elif state.verification_travel_rad is not None:  # one view may be a look-alike
            if state.travel_rad > state.verification_travel_rad:
                self.confirm_source(state)
        elif level == ConsistencyLevel.CONFIRMATION:
            self.confirm_source(state)
        elif state.conflict_pose is not None and _has_recovered(state, level):
            state.conflict_pose = None

    def confirm_source(self, state: SourceState) -> None:
        state.is_verified = True
        state.is_trusted = True
        state.conflict_pose = None
        state.verification_travel_rad = None
        state.provisional_ids = []
        self._checker.clear_cache()

    def pop_invalid_keyframes(self, state: SourceState) -> list[int]:
        """Return the ids of the keyframes to remove, now that the source has a conflict."""
        if len(state.provisional_ids) > MAX_REMOVED_KEYFRAME_COUNT:
            return []
        keyframes = self._keyframe_store.all_keyframes
        keyframe_ids = [key for key in state.provisional_ids if key in keyframes]
        state.provisional_ids = []
        return keyframe_ids


def _has_recovered(state: SourceState, level: ConsistencyLevel) -> bool:
    """Return whether the conflict has ended.

    Agreement alone is not sufficient, since a pose that is shifted along a wall fits that wall.
    """
    assert state.conflict_pose is not None
    if state.last_verified is not None and state.has_changed_frame:
        step = compute_step(*state.last_verified, state.pose, state.stamp)
        if not state.is_discontinuous((step[0] / 2, step[1] / 2, step[2] / 2)):
            return True  # one outlier pose, so two steps from the last verified frame
    is_same_view = compute_view_distance(state.conflict_pose, state.pose) < SAME_VIEW_RAD
    return level == ConsistencyLevel.AGREEMENT and (state.has_changed_frame or bool(is_same_view))
