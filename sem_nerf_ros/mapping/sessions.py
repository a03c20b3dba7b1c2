"""The sources' sessions, and the conversion of their input from their world frames to the map's.

Angles are view distances, as `compute_view_distance` gives them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.core.geometry.poses import invert_pose, validate_pose
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.keyframes.store import compute_view_distance
from sem_nerf_ros.mapping.map_state import MapState
from sem_nerf_ros.mapping.session_end import MAX_PAUSE_S, SessionEnd
from sem_nerf_ros.slam.drift_correction import MIN_JUMP_RAD, Poses
from sem_nerf_ros.slam.source_state import SourceState

MAX_SAME_FRAME_HINT_RAD = 0.6  # a hint this near the given pose confirms that pose


class SessionTable:
    def __init__(self, map_state: MapState) -> None:
        self._map_state = map_state
        self._keyframe_store = map_state.keyframe_store
        self.states: dict[str, SourceState] = {}
        self.hints: dict[str, np.ndarray] = {}  # of each source's latest frame, in the map's frame
        self._foreign_ids: set[int] = set()  # keyframes whose poses came in an unrelated frame
        self.lost_sources: set[str] = set()  # whose latest frame had no pose, and was not tracked
        self._stored_ends: dict[str, SessionEnd] = {}  # by source, from the map file
        self._unreported: dict[int, int] = {}  # as `pop_verified_keyframes` returns them

    @property
    def provisional_ids(self) -> set[int]:
        return {key for state in self.states.values() for key in state.provisional_ids}

    # Sessions

    def get_current(self, source: str, stamp: float) -> SourceState | None:
        """Return the session that a frame at `stamp` continues."""
        state = self.states.get(source)
        if state is None:
            return None
        is_ordinary = len(state.steps) and abs(stamp - state.stamp) < 2 * state.steps[-1][2]
        is_late = state.first_stamp <= stamp <= state.stamp
        return state if abs(stamp - state.stamp) < MAX_PAUSE_S or is_ordinary or is_late else None

    def begin_session(
        self, source: str, pose: np.ndarray, stamp: float, has_depth: bool
    ) -> SourceState:
        """Frames without depth cannot be relocalised, so their poses are taken as given."""
        store = self._keyframe_store
        previous = self.states.pop(source, None)
        is_resumed = self._is_resumed(previous)
        state = SourceState(source, pose.copy(), stamp, stamp, store.next_id, is_resumed, True)
        state.segment_keyframe_id = state.unregistered_keyframe_id = store.next_id
        if previous:
            state.T_map_source = previous.T_map_source
            state.is_foreign = previous.is_foreign
            state.provisional_ids = previous.provisional_ids
            state.conflict_pose = previous.conflict_pose
            state.has_changed_frame = True
        if is_resumed:
            state.reference_id_limit = store.next_id
            end = self._find_previous_end(source, previous)
            is_continued = end is not None and end.is_continued_by(pose, stamp, previous is None)
            if end and is_continued:
                state.T_map_source = end.T_map_source
                state.is_foreign = end.is_foreign
            is_assumed = self._map_state.config.assume_same_frame or not has_depth
            state.is_trusted = is_continued or is_assumed
        self.states[source] = state
        return state

    def record_keyframe(self, source: str, keyframe_id: int) -> None:
        state = self.states[source]
        if state.is_foreign:
            self._foreign_ids.add(keyframe_id)
        if state.is_verified:
            state.last_verified_id = keyframe_id
        else:
            state.provisional_ids.append(keyframe_id)
        self._unreported[keyframe_id] = state.first_keyframe_id if state.is_resumed else 0

    def pop_verified_keyframes(self) -> dict[int, int]:
        """Return each new keyframe once, as soon as it is not provisional.

        The result maps its id to the id below which keyframes are from earlier sessions.
        """
        verified_ids = sorted(self._unreported.keys() - self.provisional_ids)
        return {key: self._unreported.pop(key) for key in verified_ids}

    def record_jump(self, source: str) -> None:
        if state := self.states.get(source):
            state.is_jump_announced = state.has_unexplained_jump = True

    def record_correction(self) -> None:
        """Keyframes have moved, which may have resolved a conflict."""
        for state in self.states.values():
            state.has_changed_frame = True

    # Hypotheses

    def set_hint(self, source: str, pose: np.ndarray) -> None:
        self.hints[source] = pose
        state = self.states.get(source)
        if state and compute_view_distance(state.map_pose, pose) > MAX_SAME_FRAME_HINT_RAD:
            state.is_verified = False
        if state:
            state.last_search = None

    def advance_hint(self, state: SourceState) -> None:
        """Move a hint by the source's last step."""
        if state.source in self.hints:
            self.hints[state.source] = self.hints[state.source] @ state.motion

    def is_frame_unknown(self, state: SourceState) -> bool:
        """Return whether nothing shows yet that the source's transform is right."""
        has_evidence = state.last_verified or state.verification_travel_rad is not None
        is_assumed = self._map_state.config.assume_same_frame or not state.is_resumed
        return not (has_evidence or is_assumed)

    def list_candidate_poses(self, state: SourceState) -> list[np.ndarray]:
        """Return where the latest frame may be in the map, most probable first."""
        poses = [state.map_pose, state.pose, *self._list_shared_poses(state)]
        if state.source in self.hints:
            poses.insert(0, self._apply_hint(state))
        return list({pose.tobytes(): pose for pose in poses}.values())

    def get_assumed_pose(self, state: SourceState) -> np.ndarray | None:
        """Return the pose at which the latest frame may be mapped without evidence from the map."""
        if state.source in self.hints:
            return self._apply_hint(state)
        if state.conflict_pose is not None:
            return None
        return next(iter(self._list_shared_poses(state)), None)

    # Conversions

    def transform_to_map(self, source: str, pose: np.ndarray, stamp: float) -> np.ndarray | None:
        state = self.states.get(source)
        if state is None or not state.log.entries:
            return pose
        T_map_source = state.log.get_transform(stamp)
        if stamp > state.stamp:
            T_map_source = state.T_map_source if state.is_placed else None
        return None if T_map_source is None else T_map_source @ pose

    def is_transformed(self, keyframe: Keyframe) -> bool:
        """Return whether a keyframe of a running session may have another pose than was given."""
        source = keyframe.source
        return self.has_transform(source) and keyframe.id >= self.states[source].first_keyframe_id

    def predict_pose(self, source: str, pose: np.ndarray) -> np.ndarray:
        """Return a new frame's pose by the present transform, verified or not."""
        return self.states[source].T_map_source @ pose if source in self.states else pose

    def has_transform(self, source: str) -> bool:
        """Return whether any pose of the session has been changed, or has been left unplaced."""
        return source in self.states and bool(self.states[source].log.entries)

    def transform_correction(
        self, source: str, stamps: ArrayLike, path_poses: ArrayLike, keyframe_poses: Poses
    ) -> Poses:
        """Return `keyframe_poses`, which a valid corrected path gave, in the map's frame."""
        keyframes = self._keyframe_store.all_keyframes
        state = self.states.get(source)
        keyframe_poses = {
            key: pose
            for key, pose in keyframe_poses.items()
            if self._is_correctable(keyframes[key], state)
        }
        path = dict(zip(np.asarray(stamps, float).tolist(), np.asarray(path_poses, float)))
        if state is None or not state.log.entries or not path:
            return keyframe_poses

        path |= {keyframes[key].stamp: pose for key, pose in keyframe_poses.items()}
        T_map_source = state.log.apply_path(path, keyframe_poses.keys(), not state.is_foreign)
        new_poses = {}
        for key, pose in keyframe_poses.items():
            T_keyframe = state.log.get_transform(keyframes[key].stamp)
            is_in_session = key >= state.first_keyframe_id and T_keyframe is not None
            new_poses[key] = validate_pose(T_keyframe @ pose) if is_in_session else pose

        end_stamp = max(path)
        has_moved = any(
            compute_view_distance(keyframes[key].pose, pose) > MIN_JUMP_RAD
            for key, pose in new_poses.items()
        )
        if T_map_source is not None and (has_moved or end_stamp >= state.segment_stamp):
            new_poses |= self._replace_transform(state, T_map_source, end_stamp)
        return new_poses

    def to_json(self) -> dict[str, Any]:
        ends = self._stored_ends | {
            source: _get_end(state) for source, state in self.states.items() if state.is_placed
        }
        foreign_ids = self._foreign_ids & set(self._keyframe_store.all_keyframes)
        return {
            "foreign_keyframes": sorted(foreign_ids),
            "session_ends": {source: end.to_json() for source, end in ends.items()},
        }

    def restore(self, stored: dict[str, Any]) -> None:
        self._foreign_ids = set(stored.get("foreign_keyframes", ()))
        ends = stored.get("session_ends", {})
        self._stored_ends = {source: SessionEnd.from_json(end) for source, end in ends.items()}

    def _is_resumed(self, previous: SourceState | None) -> bool:
        """A camera that joins a running first pass shares its world frame."""
        is_first_pass = any(not state.is_resumed for state in self.states.values())
        return bool(self._keyframe_store.keyframes) and (previous is not None or not is_first_pass)

    def _find_previous_end(self, source: str, previous: SourceState | None) -> SessionEnd | None:
        if previous:
            return _get_end(previous) if previous.is_trusted else None
        if source in self._stored_ends:
            return self._stored_ends[source]
        keyframes = reversed(self._keyframe_store.keyframes.values())  # format 1 stores no ends
        last = next((keyframe for keyframe in keyframes if keyframe.source == source), None)
        if last is None or last.id in self._foreign_ids:
            return None
        return SessionEnd(last.pose, last.stamp, np.eye(4), is_foreign=False)

    def _list_shared_poses(self, state: SourceState) -> list[np.ndarray]:
        """Return the latest frame's pose by the transforms of the other running sources."""
        return [
            other.T_map_source @ state.pose
            for other in self.states.values()
            if other is not state
            and other.is_verified
            and abs(other.stamp - state.stamp) < MAX_PAUSE_S
        ]

    def _apply_hint(self, state: SourceState) -> np.ndarray:
        hint = self.hints[state.source]
        is_same_frame = compute_view_distance(hint, state.pose) < MAX_SAME_FRAME_HINT_RAD
        return state.pose if is_same_frame and state.conflict_pose is None else hint

    def _is_correctable(self, keyframe: Keyframe, state: SourceState | None) -> bool:
        """A path moves an earlier session's keyframe only if both share world frame and clock."""
        if state and keyframe.id >= state.first_keyframe_id:
            return True
        if keyframe.id in self._foreign_ids:
            return False
        return state is None or not (state.is_foreign or keyframe.stamp >= state.first_stamp)

    def _replace_transform(
        self, state: SourceState, T_map_source: np.ndarray, end_stamp: float
    ) -> Poses:
        """Adopt a path's transform, and return the poses of the segment's later keyframes."""
        correction = T_map_source @ invert_pose(state.T_map_source)
        state.T_map_source = T_map_source
        state.has_unexplained_jump = False
        state.reference_id_limit = state.first_keyframe_id if state.is_resumed else 0
        state.unregistered_keyframe_id = self._keyframe_store.next_id
        for entry in state.log.entries:
            is_later = entry.stamp > end_stamp and entry.stamp >= state.segment_stamp
            if is_later and entry.T_map_source is not None:
                entry.T_map_source = correction @ entry.T_map_source
        return {
            keyframe.id: correction @ keyframe.pose
            for keyframe in self._keyframe_store.all_keyframes.values()
            if keyframe.source == state.source
            and keyframe.id >= state.segment_keyframe_id
            and keyframe.stamp > end_stamp
        }


def _get_end(state: SourceState) -> SessionEnd:
    return SessionEnd(state.pose, state.stamp, state.T_map_source, state.is_foreign)
