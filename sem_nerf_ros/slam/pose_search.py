"""Finds where a frame belongs: near a candidate pose, or else by place recognition.

Angles are view distances, as `compute_view_distance` gives them.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from sem_nerf_ros.keyframes.store import KeyframeStore, compute_view_distance
from sem_nerf_ros.slam.consistency import ConsistencyLevel
from sem_nerf_ros.slam.registration import Frame, FrameRegistrar, Registration
from sem_nerf_ros.slam.relocalisation import Relocaliser
from sem_nerf_ros.slam.source_state import SourceState
from sem_nerf_ros.slam.verification import PoseVerifier

MAX_CANDIDATE_ERROR_RAD = 0.15  # a candidate that fits this closely needs less evidence
MAX_DRIFT_RAD = 0.2
MAX_DRIFT_FRACTION = 0.1  # of the travel since the last registration, in addition

# Place recognition is slow, so it runs again only after this much view change or time.
UNPLACED_SEARCH_INTERVAL = (0.02, 1.0)  # radians, seconds
PLACED_SEARCH_INTERVAL = (0.25, np.inf)


class PoseSearch:
    def __init__(
        self,
        keyframe_store: KeyframeStore,
        registrar: FrameRegistrar,
        verifier: PoseVerifier,
        relocaliser: Relocaliser,
    ) -> None:
        self._keyframe_store = keyframe_store
        self._registrar = registrar
        self._verifier = verifier
        self._relocaliser = relocaliser

    def find_pose(
        self,
        state: SourceState,
        frame: Frame,
        candidates: list[np.ndarray],
        hint: np.ndarray | None,
        excluded_ids: set[int],
    ) -> np.ndarray | None:
        """Return the frame's (4, 4) pose in the map's frame. A candidate that fits is unchanged."""
        for candidate in candidates:
            registration = self._register_frame(frame, candidate, excluded_ids)
            if registration and self._is_acceptable(state, frame, registration, excluded_ids):
                is_near = registration.correction_rad < MAX_CANDIDATE_ERROR_RAD
                return candidate if is_near else registration.pose
        if not _start_search(state):
            return None

        localize = partial(self._relocaliser.localize, frame.camera, frame.images, excluded_ids)
        pose = localize(hint)
        if pose is None and hint is not None:  # the hint may be wrong
            pose = localize()
        if pose is None:
            return None
        for candidate in candidates:
            if compute_view_distance(candidate, pose) < MAX_CANDIDATE_ERROR_RAD:
                return candidate
        level = self._verifier.compare_frame(state, frame, pose, excluded_ids)
        return None if level == ConsistencyLevel.CONTRADICTION else pose

    def find_drifted_pose(
        self, state: SourceState, frame: Frame, excluded_ids: set[int]
    ) -> Registration | None:
        """Register a frame whose pose is too far off to start from, within the plausible drift."""
        if not _start_search(state):
            return None
        pose = self._relocaliser.localize(frame.camera, frame.images, excluded_ids)
        travel_rad = state.travel_rad - state.registration_travel_rad
        max_drift_rad = MAX_DRIFT_RAD + MAX_DRIFT_FRACTION * travel_rad
        if pose is None or compute_view_distance(pose, state.map_pose) > max_drift_rad:
            return None
        registration = self._register_frame(frame, pose, excluded_ids)
        if not (registration and registration.is_conclusive):
            return None
        given = self._registrar.evaluate_pose(frame, state.map_pose, registration.keyframe_id)
        return replace(registration, cost_reduction=given.cost - registration.result.cost)

    def _register_frame(
        self, frame: Frame, pose: np.ndarray, excluded_ids: set[int]
    ) -> Registration | None:
        keyframe_id = self._registrar.find_reference(
            frame, pose, lambda keyframe: keyframe.id not in excluded_ids
        )
        if keyframe_id is None:
            return None
        return self._registrar.register_frame(frame, pose, keyframe_id)

    def _is_acceptable(
        self, state: SourceState, frame: Frame, registration: Registration, excluded_ids: set[int]
    ) -> bool:
        """Any wall fits any other, and any corner another, so shape alone needs the whole view."""
        if not registration.is_valid:
            return False
        if registration.correction_rad < MAX_CANDIDATE_ERROR_RAD:
            is_distinctive = registration.has_matching_texture or registration.is_constrained
        else:
            is_distinctive = registration.is_conclusive and registration.is_constrained
        if not is_distinctive:
            return False
        level = self._verifier.compare_frame(state, frame, registration.pose, excluded_ids)
        if registration.has_matching_texture:
            return level > ConsistencyLevel.CONTRADICTION
        return level >= ConsistencyLevel.AGREEMENT


def _start_search(state: SourceState) -> bool:
    """Return whether place recognition is due, and record it if so."""
    if state.last_search is not None:
        pose, stamp = state.last_search
        interval = PLACED_SEARCH_INTERVAL if state.is_placed else UNPLACED_SEARCH_INTERVAL
        has_moved = compute_view_distance(pose, state.pose) > interval[0]
        if not has_moved and abs(state.stamp - stamp) < interval[1]:
            return False
    state.last_search = state.pose, state.stamp
    return True
