"""The work on keyframes that runs between training steps, in short slices.

In order of priority: pose refinement, change detection, rebuilding the field, and replacing
the keyframes that newer ones have made redundant.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from sem_nerf_ros.backbones.backbone import SurfaceEditor
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.keyframes.replacement import find_replaced_keyframe
from sem_nerf_ros.keyframes.selection import REVISIT_VIEW_DISTANCE_RAD
from sem_nerf_ros.keyframes.store import compute_view_distance
from sem_nerf_ros.labels.requests import RequestQueue
from sem_nerf_ros.mapping.map_state import MapState
from sem_nerf_ros.slam.change_detection import ChangeDetector
from sem_nerf_ros.slam.refinement import PoseRefiner

# Drift looks like change, so a move by a greater view distance makes change detection start again.
MAX_IGNORED_MOVE_RAD = 0.02
MAX_SIMILAR_VIEW_RAD = 0.25


class MaintenanceScheduler:
    """Without a `surface_editor` nothing is rebuilt, and training updates the field."""

    def __init__(
        self,
        state: MapState,
        refiner: PoseRefiner,
        change_detector: ChangeDetector,
        surface_editor: SurfaceEditor | None,
        request_queue: RequestQueue,
    ) -> None:
        self._state = state
        self._keyframe_store = state.keyframe_store
        self._refiner = refiner
        self._change_detector = change_detector
        self._surface_editor = surface_editor
        self._request_queue = request_queue
        self._replacing_ids: dict[int, int] = {}  # as `queue_replacement` takes them

    @property
    def is_rebuilding(self) -> bool:
        return self._surface_editor is not None and self._surface_editor.is_rebuilding

    @property
    def has_pending_work(self) -> bool:
        is_refining = self._state.config.refine_poses and self._refiner.has_pending_work
        is_comparing = self._change_detector.has_pending_work or bool(self._replacing_ids)
        return is_refining or is_comparing or self.is_rebuilding

    def record_depth(self, keyframe_id: int) -> None:
        """Queue the checks of a keyframe that has gained depth."""
        self._change_detector.record_keyframe(keyframe_id)
        if self._state.config.refine_poses:
            self._refiner.record_keyframe(keyframe_id)

    def queue_replacement(self, first_session_ids: dict[int, int]) -> None:
        """Let verified keyframes replace older ones. Each id maps to the first of its session."""
        self._replacing_ids |= first_session_ids

    def record_moves(self, old_keyframes: list[Keyframe]) -> None:
        """Schedule a rebuild, since the store now has other poses for `old_keyframes`."""
        keyframes = self._keyframe_store.all_keyframes
        self._change_detector.invalidate_keyframes([old.id for old in old_keyframes])
        moves = (compute_view_distance(old.pose, keyframes[old.id].pose) for old in old_keyframes)
        if any(move > MAX_IGNORED_MOVE_RAD for move in moves):
            old_keyframes = old_keyframes + self._revert_changes()
        self._schedule_rebuild(old_keyframes)

    def advance(self, step_count: int) -> dict[int, np.ndarray] | None:
        """Run one slice and return any refined poses, by keyframe id. None means nothing is due."""
        if self._state.config.refine_poses and not self.is_rebuilding:
            refined_poses = self._refiner.advance(step_count)
            if refined_poses is not None:
                return refined_poses
        if self._change_detector.has_pending_work or self.is_rebuilding:
            self.advance_rebuild()
        elif self._replacing_ids:
            new_id = min(self._replacing_ids)
            self._replace_keyframes(new_id, self._replacing_ids.pop(new_id))
        else:
            return None
        return {}

    def advance_rebuild(self) -> None:
        """Run one slice. Change detection precedes fusion, so that nothing removed is rebuilt."""
        editor = self._surface_editor
        if self._change_detector.has_pending_work and not (editor and editor.is_extracting):
            self._change_detector.advance()
        elif editor:
            editor.advance_rebuild()
            if not editor.is_rebuilding:
                self._change_detector.resume_deferred()

    def finish_rebuild(self) -> None:
        while self.is_rebuilding:
            self.advance_rebuild()

    def remove_keyframes(self, keyframe_ids: list[int]) -> None:
        """Delete keyframes, evicted or not, and schedule the deletion of what only they saw."""
        store = self._keyframe_store
        if self._surface_editor:
            self._surface_editor.prepare_removal(keyframe_ids)
        for keyframe_id in keyframe_ids:
            if store.evicted_keyframes.pop(keyframe_id, None) is None:
                store.remove(keyframe_id)
        self._refiner.remove_keyframes(keyframe_ids)
        self._change_detector.invalidate_keyframes(keyframe_ids)
        if self._change_detector.flagged_ids:  # the removed keyframes may have caused some
            self._schedule_rebuild(self._revert_changes())

    def to_json(self) -> dict[str, Any]:
        replacement = {"replacing_keyframes": list(map(list, self._replacing_ids.items()))}
        return self._change_detector.to_json() | self._refiner.to_json() | replacement

    def restore(self, stored: dict[str, Any]) -> None:
        self._change_detector.restore(stored)
        self._refiner.restore(stored)
        self._replacing_ids = dict(stored.get("replacing_keyframes", ()))

    def _replace_keyframes(self, new_id: int, first_session_id: int) -> None:
        """Delete the keyframes that `new_id` makes redundant. The field needs no rebuild."""
        store = self._keyframe_store
        label_store = self._state.label_store
        # In a full store, eviction bounds the keyframes, and any of them may anchor surface.
        if new_id not in store.keyframes or store.evicted_count or not self._surface_editor:
            return
        # Only its own keyframe shows that the object of a label has left.
        protected_ids = {
            label.keyframe
            for label in label_store.labels.values()
            if label.id in label_store.orphaned
        }
        label_points = defaultdict(list)
        for label in label_store.labels.values():
            label_points[label.keyframe].append(label.points)
        outdated_ids = self._change_detector.flagged_ids
        # Replacing one keeps their number. More are replaced only if they are similar to the new
        # one, since relocalisation needs a keyframe near each view.
        max_distance_rad = REVISIT_VIEW_DISTANCE_RAD
        while True:
            old_id = find_replaced_keyframe(
                store,
                new_id,
                first_session_id,
                outdated_ids,
                protected_ids,
                label_points,
                max_distance_rad,
            )
            if old_id is None:
                return
            label_store.reassign_keyframe(old_id)
            self._request_queue.reassign_keyframe(old_id)
            store.remove(old_id)
            self._refiner.remove_keyframes([old_id])
            self._change_detector.forget_keyframe(old_id)
            max_distance_rad = MAX_SIMILAR_VIEW_RAD

    def _revert_changes(self) -> list[Keyframe]:
        """Clear all change flags, and return the keyframes that had some."""
        keyframes = self._keyframe_store.keyframes
        flagged_ids = self._change_detector.clear_change_flags()
        return [keyframes[keyframe_id] for keyframe_id in flagged_ids]

    def _schedule_rebuild(self, old_keyframes: list[Keyframe]) -> None:
        if self._surface_editor:
            self._surface_editor.schedule_rebuild(old_keyframes)
