"""Keeps a placed source aligned with the map, through localisation error, drift and pose jumps.

Both change `T_map_source`, or move the keyframes that were mapped while the error accumulated.
Angles are view distances, as `compute_view_distance` gives them.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from sem_nerf_ros.core.geometry.poses import interpolate_pose, invert_pose
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.keyframes.replacement import REVISIT_AGE_S
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore, compute_view_distance
from sem_nerf_ros.slam.alignment import AlignmentResult
from sem_nerf_ros.slam.registration import Frame, FrameRegistrar, Registration
from sem_nerf_ros.slam.source_state import SourceState, compute_step
from sem_nerf_ros.slam.transform_log import NO_REFERENCE

# A registration that is not conclusive may have followed a moved object, so it may only correct
# the error that the travel since the last one explains.
MAX_CORRECTION_RAD = 0.3
MAX_JITTER_RAD = 0.05
MAX_DRIFT_FRACTION = 0.1  # of the travel
MIN_COST_REDUCTION = 0.15  # about 1 cm of error; a smaller one leaves a given pose as it is
MIN_GAIN = 0.15  # of the running mean of `T_map_source`
MIN_DISTRIBUTED_CORRECTION_RAD = 0.03
MIN_DISTRIBUTED_TRAVEL_RAD = 1.0

# Jumps.
MIN_JUMP_RAD = 0.015
MAX_MATCH_RATIO = 0.8  # of a pose that does not fit a keyframe, to one that does
MAX_ANNOUNCED_MATCH_RATIO = 0.95  # the same, for a source whose poses are known to jump
MAX_RECENT_DISTANCE_RAD = 0.4
MIN_DISTRIBUTED_COUNT = 5  # keyframes; among fewer, a jump would leave visible seams
RECENT_KEYFRAME_COUNT = 16  # these continue the present visit, and share its drift
MAX_LOOP_DISTANCE_RAD = 0.5
MAX_LOOP_RESIDUAL_FRACTION = 0.4  # of the jump

Poses = dict[int, np.ndarray]  # (4, 4) by keyframe id


@dataclass
class Placement:
    """Where a frame belongs, and what has to change in the map because of that."""

    pose: np.ndarray | None = None  # (4, 4) in the map's frame; None if it cannot be placed
    reference_id: int = NO_REFERENCE  # the keyframe of an earlier visit that it was registered with
    moved_keyframes: Poses = field(default_factory=dict)
    removed_ids: list[int] = field(default_factory=list)

    @property
    def is_revisit(self) -> bool:
        return self.reference_id != NO_REFERENCE


class DriftCorrector:
    def __init__(self, keyframe_store: KeyframeStore, registrar: FrameRegistrar) -> None:
        self._keyframe_store = keyframe_store
        self._registrar = registrar

    def is_reference(self, state: SourceState, keyframe: Keyframe) -> bool:
        """Return whether `keyframe` is from an earlier visit than the source's latest frame."""
        if keyframe.id in state.provisional_ids:
            return False
        id_limit = state.reference_id_limit
        if state.has_unexplained_jump:
            id_limit = max(id_limit, self._keyframe_store.next_id - RECENT_KEYFRAME_COUNT)
        return keyframe.id < id_limit or state.stamp - keyframe.stamp > REVISIT_AGE_S

    def register_frame(
        self, state: SourceState, frame: Frame, pose: np.ndarray
    ) -> Registration | None:
        """Register a frame at `pose` with a keyframe of an earlier visit, if one overlaps it."""
        has_references = state.reference_id_limit or state.has_unexplained_jump
        if not has_references and state.stamp - state.first_stamp < REVISIT_AGE_S:
            return None
        keyframe_id = self._registrar.find_reference(frame, pose, partial(self.is_reference, state))
        if keyframe_id is None:
            return None
        return self._registrar.register_frame(frame, pose, keyframe_id)

    def apply_registration(self, state: SourceState, registration: Registration) -> Placement:
        """Correct `T_map_source` by a valid registration of the latest frame."""
        predicted_pose = state.map_pose
        correction_rad = float(compute_view_distance(predicted_pose, registration.pose))
        travel_rad = state.travel_rad - state.registration_travel_rad
        is_significant = registration.cost_reduction > MIN_COST_REDUCTION
        if state.has_unexplained_jump and correction_rad > MIN_DISTRIBUTED_CORRECTION_RAD:
            # A shift along the main surfaces of a view changes the cost of only the others.
            is_significant |= registration.is_conclusive and registration.is_constrained
        is_drift = correction_rad < MAX_JITTER_RAD + MAX_DRIFT_FRACTION * travel_rad
        is_credible = is_significant and (is_drift or registration.is_conclusive)
        if state.registration_count and correction_rad > MAX_JITTER_RAD:
            if not is_credible:
                return Placement(predicted_pose)
            state.registration_count = 0

        placement = Placement(predicted_pose, registration.keyframe_id)
        state.registration_count += 1
        if is_significant or not np.array_equal(state.T_map_source, np.eye(4)):
            gain = max(1 / state.registration_count, MIN_GAIN)
            state.set_map_pose(interpolate_pose(predicted_pose, registration.pose, gain))
            placement.pose = registration.pose if is_significant else state.map_pose
        if (
            is_credible
            and correction_rad > MIN_DISTRIBUTED_CORRECTION_RAD
            and travel_rad > MIN_DISTRIBUTED_TRAVEL_RAD
        ):
            correction = registration.pose @ invert_pose(predicted_pose)
            placement.moved_keyframes = self._distribute_correction(
                state, correction, registration.keyframe_id
            )
        state.registration_travel_rad = state.travel_rad
        state.unregistered_keyframe_id = self._keyframe_store.next_id
        return placement

    def find_continuous_pose(
        self, state: SourceState, frame: Frame, previous_pose: np.ndarray
    ) -> np.ndarray | None:
        """Return the frame's pose if the camera has moved as usual, and only the poses jumped.

        `previous_pose` is that of the frame before, in the map's frame.
        """
        keyframe_id = self._find_recent_keyframe(state, previous_pose)
        if keyframe_id is None:
            return None
        given_match = _compute_match(
            self._registrar.evaluate_pose(frame, state.map_pose, keyframe_id)
        )
        max_ratio = MAX_ANNOUNCED_MATCH_RATIO if state.has_unexplained_jump else MAX_MATCH_RATIO
        for initial_pose in (previous_pose @ state.motion, previous_pose):
            registration = self._registrar.register_frame(frame, initial_pose, keyframe_id)
            step = compute_step(previous_pose, 0, registration.pose, 0)
            if not registration.is_conclusive or state.is_discontinuous(step):
                continue
            has_jumped = (
                compute_view_distance(registration.pose, state.map_pose) > MIN_JUMP_RAD
                and given_match < max_ratio * _compute_match(registration.result)
                and (registration.is_constrained or registration.has_matching_texture)
            )
            return registration.pose if has_jumped else None
        return None

    def apply_jump(self, state: SourceState, frame: Frame, continuous_pose: np.ndarray) -> Poses:
        """Return the keyframes that move because of a jump, or else let the transform absorb it.

        They move if the new pose fits an old keyframe, or if the jump is small: a localiser's
        routine corrections would otherwise add up, and take the map out of its frame.
        """
        store = self._keyframe_store
        state.has_unexplained_jump = True
        given_pose = state.map_pose
        jump_rad = compute_view_distance(given_pose, continuous_pose)
        correction = given_pose @ invert_pose(continuous_pose)
        ids, distances_rad = store.find_nearest(given_pose, DEPTH_STREAM)
        if nearby_ids := ids[distances_rad < MAX_LOOP_DISTANCE_RAD].tolist():
            oldest_id = min(nearby_ids)
            registration = self._registrar.register_frame(frame, given_pose, oldest_id)
            continuous = self._registrar.evaluate_pose(frame, continuous_pose, oldest_id)
            if (
                registration.is_conclusive
                and registration.correction_rad < MAX_LOOP_RESIDUAL_FRACTION * jump_rad
                and _compute_match(continuous)
                < MAX_MATCH_RATIO * _compute_match(registration.result)
            ):
                moved_keyframes = self._distribute_correction(state, correction, oldest_id)
                state.unregistered_keyframe_id = store.next_id
                return moved_keyframes
        first_id = max(state.previous_segment_keyframe_id, state.unregistered_keyframe_id)
        if jump_rad < MAX_JITTER_RAD and store.next_id - first_id >= MIN_DISTRIBUTED_COUNT:
            return self._distribute_correction(state, correction, first_id)
        state.set_map_pose(continuous_pose)
        return {}

    def _find_recent_keyframe(self, state: SourceState, pose: np.ndarray) -> int | None:
        """The newest keyframe near `pose` has the least drift from it."""
        ids, distances_rad = self._keyframe_store.find_nearest(pose, DEPTH_STREAM)
        nearby_ids = ids[distances_rad < MAX_RECENT_DISTANCE_RAD].tolist()
        if state.last_verified_id in nearby_ids:
            return state.last_verified_id
        return nearby_ids[0] if nearby_ids else None

    def _distribute_correction(
        self, state: SourceState, correction: np.ndarray, reference_id: int
    ) -> Poses:
        """Move each keyframe since the last registration by its fraction of the travel."""
        first_id = max(state.first_keyframe_id, state.unregistered_keyframe_id, reference_id)
        keyframes = [
            keyframe
            for keyframe_id, keyframe in sorted(self._keyframe_store.all_keyframes.items())
            if keyframe_id >= first_id and keyframe.source == state.source
        ]
        poses = np.array(
            [*(keyframe.pose for keyframe in keyframes), invert_pose(correction) @ state.map_pose]
        )
        travels_rad = np.r_[0, np.cumsum(compute_view_distance(poses[:-1], poses[1:]))]
        fractions = travels_rad / max(travels_rad[-1], MIN_JUMP_RAD)
        return {
            keyframe.id: interpolate_pose(keyframe.pose, correction @ keyframe.pose, fraction)
            for keyframe, fraction in zip(keyframes, fractions)
        }


def _compute_match(result: AlignmentResult) -> float:
    """Return the fraction of the frame that lies on the keyframe, less for a poor fit."""
    return result.overlap * (1 - result.cost)
