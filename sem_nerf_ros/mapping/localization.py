"""Places each source's frames in the map, whatever world frame their poses are in.

A source has a transform T_map_source, which begins as the identity. `place_frame` verifies it
after a restart or a pose jump, searches for another if it fails, and corrects it on a revisit.
Angles are view distances, as `compute_view_distance` gives them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, compute_view_distance
from sem_nerf_ros.mapping.map_state import MapState
from sem_nerf_ros.mapping.sessions import SessionTable
from sem_nerf_ros.slam.consistency import ConsistencyLevel
from sem_nerf_ros.slam.drift_correction import (
    MAX_CORRECTION_RAD,
    MIN_COST_REDUCTION,
    DriftCorrector,
    Placement,
)
from sem_nerf_ros.slam.pose_search import PoseSearch
from sem_nerf_ros.slam.registration import Frame, FrameRegistrar
from sem_nerf_ros.slam.relocalisation import Relocaliser
from sem_nerf_ros.slam.source_state import MIN_STEP_COUNT, STEP_MARGINS, SourceState
from sem_nerf_ros.slam.transform_log import LogEntry
from sem_nerf_ros.slam.verification import PoseVerifier

VERIFICATION_TRAVEL_RAD = 1.0  # without a contradiction, before a relocalisation is verified
MAX_UNOPPOSED_JUMP_RAD = 1.5  # a longer jump into unmapped space may be a real move
MAX_SAME_FRAME_RAD = 0.6  # a larger change of a frame's pose means an unrelated world frame
LOST_MESSAGE = "frames without a pose match no place in the map; show the camera a mapped area"


@dataclass(frozen=True)
class Localization:
    state: str  # localized, unverified (its keyframes are provisional) or searching
    T_map_source: np.ndarray | None  # (4, 4); None while searching
    message: str  # why frames are not placed, with the remedy


class SourceLocalizer:
    def __init__(
        self,
        state: MapState,
        sessions: SessionTable,
        verifier: PoseVerifier,
        relocaliser: Relocaliser,
    ) -> None:
        self._keyframe_store = store = state.keyframe_store
        self._sessions = sessions
        self._verifier = verifier
        registrar = FrameRegistrar(store)
        self._drift_corrector = DriftCorrector(store, registrar)
        self._search = PoseSearch(store, registrar, verifier, relocaliser)

    def place_frame(self, source: str, frame: Frame, pose: np.ndarray, stamp: float) -> Placement:
        """Place a frame whose (4, 4) `pose` is in the world frame of `source`."""
        has_depth = frame.images.depth is not None and self._keyframe_store.has_stream(DEPTH_STREAM)
        state = self._sessions.get_current(source, stamp)
        if state and state.log.entries and not has_depth and stamp <= state.stamp:
            return Placement(self._sessions.transform_to_map(source, pose, stamp))  # a late image

        self._sessions.lost_sources.discard(source)

        # 1. Detect a restart, or a discontinuity of the poses.
        previous_pose = None  # in the map's frame, if the camera may have continued from there
        if state is None:
            state = self._sessions.begin_session(source, pose, stamp, has_depth)
        else:
            if state.is_placed and _has_known_motion(state, stamp):
                previous_pose = state.map_pose
            if not state.record_pose(pose, stamp, self._keyframe_store.next_id):
                previous_pose = None
                self._sessions.advance_hint(state)

        # 2. Verify the transform, or find another.
        placement = Placement()
        if not state.is_verified:
            level = self._compare_frame(state, frame, state.map_pose)
            if has_depth:
                level = self._revise_transform(state, frame, level, previous_pose, placement)
            self._verifier.apply_level(state, level)
        if state.is_verified:
            state.last_verified = state.pose, stamp
        if not state.is_placed:
            placement.removed_ids += self._verifier.pop_invalid_keyframes(state)
            state.log.append(LogEntry(stamp, None))
            return placement
        self._sessions.hints.pop(source, None)

        # 3. On a revisit, correct it against the keyframes of the earlier visit.
        placement.pose = state.map_pose
        if has_depth and not placement.moved_keyframes:
            self._correct_drift(state, frame, placement)
        if state.log.entries or placement.is_revisit or not np.array_equal(placement.pose, pose):
            T_map_source = placement.pose @ invert_pose(pose)
            state.log.append(LogEntry(stamp, T_map_source, placement.pose, placement.reference_id))
        return placement

    def place_earlier_frame(
        self, source: str, frame: Frame, pose: np.ndarray, stamp: float, is_continuous: bool
    ) -> Placement:
        """Place a rejected frame by the present transform, unless it conflicts with the map.

        Without `is_continuous`, the poses have jumped since, so the map has to agree with it.
        """
        state = self._sessions.states[source]
        placement = Placement(state.T_map_source @ pose)
        assert placement.pose is not None
        registration = self._drift_corrector.register_frame(state, frame, placement.pose)
        if registration and registration.is_conclusive:
            placement.reference_id = registration.keyframe_id
            if registration.cost_reduction > MIN_COST_REDUCTION:
                placement.pose = registration.pose
        level = self._verifier.compare_frame(state, frame, placement.pose, provisional_ids=())
        if level < (ConsistencyLevel.INCONCLUSIVE if is_continuous else ConsistencyLevel.AGREEMENT):
            return Placement()
        T_map_source = placement.pose @ invert_pose(pose)
        entry = LogEntry(stamp, T_map_source, placement.pose, placement.reference_id)
        state.log.replace_entry(entry)
        return placement

    def record_tracked_frame(self, source: str, map_pose: np.ndarray, stamp: float) -> None:
        """Record a frame that came without a pose. The tracker has verified `map_pose`."""
        state = self._sessions.get_current(source, stamp)
        if state is None:
            state = self._sessions.begin_session(source, map_pose, stamp, has_depth=True)
        pose = invert_pose(state.T_map_source) @ map_pose
        state.record_pose(pose, stamp, self._keyframe_store.next_id)
        self._verifier.confirm_source(state)
        state.last_verified = pose, stamp
        self._sessions.lost_sources.discard(source)
        self._sessions.hints.pop(source, None)

    def record_lost_frame(self, source: str) -> None:
        self._sessions.lost_sources.add(source)

    def get_localization(self, source: str) -> Localization:
        if source in self._sessions.lost_sources:
            return Localization("searching", None, LOST_MESSAGE)
        state = self._sessions.states.get(source)
        if state is None and not self._keyframe_store.keyframes:
            return Localization("localized", np.eye(4), "")
        if state is None:
            return Localization("searching", None, "no frame has arrived yet")
        if not state.is_placed:
            return Localization("searching", None, describe_conflict([state]))
        is_localized = state.is_verified or state.verification_travel_rad is not None
        name = "localized" if is_localized else "unverified"
        return Localization(name, state.T_map_source.copy(), "")

    def describe_conflicts(self) -> str:
        """Return one message for all sources whose frames are not placed, or ""."""
        states = [state for state in self._sessions.states.values() if not state.is_placed]
        return describe_conflict(states) if states else ""

    def check_correctable(self, source: str) -> None:
        state = self._sessions.states.get(source)
        if state and not state.is_placed and state.last_verified is None:
            raise InputError(
                f"the corrected path is not applied, since {describe_conflict([state])}"
            )

    def _compare_frame(
        self, state: SourceState, frame: Frame, pose: np.ndarray
    ) -> ConsistencyLevel:
        return self._verifier.compare_frame(state, frame, pose, self._sessions.provisional_ids)

    def _revise_transform(
        self,
        state: SourceState,
        frame: Frame,
        level: ConsistencyLevel,
        previous_pose: np.ndarray | None,
        placement: Placement,
    ) -> ConsistencyLevel:
        """Change the transform if another fits better. Return the frame's level after that."""
        is_contradicted = level == ConsistencyLevel.CONTRADICTION
        if previous_pose is not None:
            pose = self._drift_corrector.find_continuous_pose(state, frame, previous_pose)
            if pose is not None and (
                is_contradicted
                or compute_view_distance(pose, state.map_pose) < MAX_UNOPPOSED_JUMP_RAD
            ):
                placement.moved_keyframes = self._drift_corrector.apply_jump(state, frame, pose)
                return ConsistencyLevel.CONFIRMATION

        hint = self._sessions.hints.get(state.source)
        is_in_doubt = (
            is_contradicted or not state.is_placed or self._sessions.is_frame_unknown(state)
        )
        if hint is None and (level == ConsistencyLevel.CONFIRMATION or not is_in_doubt):
            return level

        candidates = self._sessions.list_candidate_poses(state)
        pose = self._search.find_pose(
            state, frame, candidates, hint, self._sessions.provisional_ids
        )
        if pose is not None:
            self._relocate_source(state, pose, placement)
            state.verification_travel_rad = state.travel_rad + VERIFICATION_TRAVEL_RAD
            return ConsistencyLevel.AGREEMENT

        # In unmapped space, a hint or another camera of the robot is the only evidence.
        is_open = is_in_doubt if hint is not None else not state.is_placed
        if is_open and level != ConsistencyLevel.CONFIRMATION:
            pose = self._sessions.get_assumed_pose(state)
            if pose is not None:
                assumed_level = self._compare_frame(state, frame, pose)
                if assumed_level >= ConsistencyLevel.INCONCLUSIVE:
                    self._relocate_source(state, pose, placement)
                    return assumed_level
        return level

    def _relocate_source(self, state: SourceState, pose: np.ndarray, placement: Placement) -> None:
        """Put the latest frame at `pose`. The provisional keyframes of its segment move with it."""
        store = self._keyframe_store
        state.is_trusted = True
        state.conflict_pose = None
        state.partial_conflict_rad = 0.0
        state.registration_count = 0
        if np.array_equal(pose, state.map_pose):
            return
        correction = pose @ invert_pose(state.map_pose)
        state.set_map_pose(pose)
        if state.last_verified is None:
            state.is_foreign = bool(compute_view_distance(pose, state.pose) > MAX_SAME_FRAME_RAD)
        for keyframe_id in state.provisional_ids:
            if keyframe := store.all_keyframes.get(keyframe_id):
                if keyframe_id >= state.segment_keyframe_id:
                    placement.moved_keyframes[keyframe_id] = correction @ keyframe.pose
                else:
                    placement.removed_ids.append(keyframe_id)
        state.provisional_ids = list(placement.moved_keyframes)
        state.reference_id_limit = state.unregistered_keyframe_id = store.next_id

    def _correct_drift(self, state: SourceState, frame: Frame, placement: Placement) -> None:
        registration = self._drift_corrector.register_frame(state, frame, state.map_pose)
        if registration is None:
            return
        if not registration.is_valid or registration.correction_rad > MAX_CORRECTION_RAD:
            new_ids = {
                keyframe.id
                for keyframe in self._keyframe_store.keyframes.values()
                if not self._drift_corrector.is_reference(state, keyframe)
            }
            registration = self._search.find_drifted_pose(state, frame, new_ids)
        if registration is not None:
            corrected = self._drift_corrector.apply_registration(state, registration)
            placement.pose = corrected.pose
            placement.reference_id = corrected.reference_id
            placement.moved_keyframes = corrected.moved_keyframes


def describe_conflict(states: list[SourceState]) -> str:
    sources = [state.source for state in states]
    names = ", ".join(map(repr, sources))
    subject = "frames" if sources == [""] else f"frames of source {names}"
    if any(state.conflict_pose is not None for state in states):
        return (
            f"{subject} contradict the map at their poses, match no other place in it, and are not "
            "integrated; show the camera a mapped area, or start a new map"
        )
    return (
        f"{subject} match no place in the map yet, and are not integrated; show the camera a "
        "mapped area, give a pose hint, set assume_same_frame, or start a new map"
    )


def _has_known_motion(state: SourceState, stamp: float) -> bool:
    """Return whether the camera's next pose can be predicted from its last."""
    is_recent = abs(stamp - state.stamp) < STEP_MARGINS[2] + state.get_typical_step()[2]
    return is_recent and (state.is_jump_announced or len(state.steps) >= MIN_STEP_COUNT)
