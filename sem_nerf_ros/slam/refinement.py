"""Refines given poses. Each keyframe is checked against a neighbour, and only misaligned ones move.

They are adjusted together, in rounds, since each round costs a rebuild of the field.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore, compute_view_distance
from sem_nerf_ros.slam.bundle_adjustment import KeyframePair, adjust_poses
from sem_nerf_ros.slam.image_pyramid import PyramidCache
from sem_nerf_ros.slam.keyframe_pairs import RECENT_KEYFRAME_COUNT, PairEvaluator

MAX_ROUND_SIZE = 96  # keyframes whose poses are free
MIN_COST_GAIN = 0.3  # a round that saves a smaller fraction of its cost is discarded
WIDESPREAD_FRACTION = 1 / 3  # with this many keyframes misaligned, all recent poses are freed
JOINT_GROWTH_FACTOR = 1.5  # all refined poses are freed again when their number has grown by this
STEPS_PER_KEYFRAME = 8  # of training between rounds
# View distances, as `compute_view_distance` gives them.
SAME_POSE_RAD = 1e-3
MAX_NEIGHBOR_DISTANCE_RAD = 1.0  # a view distance
MIN_POSE_CHANGE_RAD = 4e-3

Poses = dict[int, np.ndarray]  # (4, 4) by keyframe id


class PoseRefiner:
    def __init__(self, keyframe_store: KeyframeStore) -> None:
        self._keyframe_store = keyframe_store
        self._pyramids = PyramidCache(keyframe_store)
        self._evaluator = PairEvaluator(keyframe_store, self._pyramids)
        self._given_poses: Poses = {}  # of the keyframes that were refined
        self._unchecked_ids: list[int] = []
        self._is_misaligned: dict[int, bool] = {}  # by keyframe id, since the last round
        self._round: Iterator[Poses | None] | None = None
        self._next_round_step = 0
        self._jointly_refined_count = 0

    @property
    def has_pending_work(self) -> bool:
        return bool(self._unchecked_ids or self._round or any(self._is_misaligned.values()))

    def record_keyframe(self, keyframe_id: int) -> None:
        """Queue a keyframe that has gained depth."""
        self._unchecked_ids.append(keyframe_id)

    def get_refined_pose(self, keyframe_id: int, pose: np.ndarray) -> np.ndarray:
        """Return the keyframe's current pose if it came with `pose`, and otherwise `pose`."""
        given_pose = self._given_poses.get(keyframe_id)
        if given_pose is not None and compute_view_distance(given_pose, pose) < SAME_POSE_RAD:
            return self._keyframe_store.keyframes[keyframe_id].pose
        return pose

    def apply_external_poses(self, poses: Poses) -> Poses:
        """Take a corrected path's poses as given, and return those that differ from the last."""
        keyframes = self._keyframe_store.all_keyframes
        changed_poses = {}
        recheck_ids = set()
        for keyframe_id, pose in poses.items():
            previous_pose = self._given_poses.get(keyframe_id, keyframes[keyframe_id].pose)
            if compute_view_distance(previous_pose, pose) <= SAME_POSE_RAD:
                continue
            changed_poses[keyframe_id] = pose
            was_refined = self._given_poses.pop(keyframe_id, None) is not None
            if was_refined or self._is_misaligned.pop(keyframe_id, False):
                recheck_ids.add(keyframe_id)
        if changed_poses:
            # A refinement against neighbours that have now moved is invalid.
            moved_ids = list(changed_poses)
            for keyframe_id in sorted(self._given_poses.keys() & poses.keys()):
                ids, distances_rad = self._keyframe_store.find_nearest(
                    poses[keyframe_id], DEPTH_STREAM
                )
                if np.isin(ids[distances_rad < MAX_NEIGHBOR_DISTANCE_RAD], moved_ids).any():
                    changed_poses[keyframe_id] = self._given_poses.pop(keyframe_id)
                    recheck_ids.add(keyframe_id)
            self._unchecked_ids = sorted(recheck_ids.union(self._unchecked_ids))
            self._round = None
        return changed_poses

    def advance(self, step_count: int) -> Poses | None:
        """Do one slice of work and return any new poses, or None if nothing is due."""
        if self._round:
            return next(self._round, None) or {}
        if self._unchecked_ids:
            self._check_keyframe(self._unchecked_ids.pop(0))
        elif step_count >= self._next_round_step and any(self._is_misaligned.values()):
            self._round = self._run_round(step_count)
        else:
            return None
        return {}

    def remove_keyframes(self, keyframe_ids: list[int]) -> None:
        """Drop all state about these keyframes, and abort the round that may be using it."""
        self._round = None
        for keyframe_id in keyframe_ids:
            self._given_poses.pop(keyframe_id, None)
            self._is_misaligned.pop(keyframe_id, None)

    def to_json(self) -> dict[str, Any]:
        """A running round is not stored: it starts again from the same misaligned keyframes."""
        refinement = {
            "given": [[key, pose.tolist()] for key, pose in self._get_live_given_poses().items()],
            "unchecked": list(self._unchecked_ids),
            "misfits": [[key, bool(value)] for key, value in self._is_misaligned.items()],
            "next_round": self._next_round_step,
            "jointly_refined": self._jointly_refined_count,
        }
        return {"refinement": refinement}

    def restore(self, stored: dict[str, Any]) -> None:
        refinement = stored["refinement"]
        self._given_poses = {key: np.array(pose) for key, pose in refinement["given"]}
        self._unchecked_ids = list(refinement["unchecked"])
        self._is_misaligned = dict(refinement.get("misfits", ()))
        self._next_round_step = refinement.get("next_round", 0)
        self._jointly_refined_count = refinement.get("jointly_refined", len(self._given_poses))

    def _get_live_given_poses(self) -> Poses:
        keyframes = self._keyframe_store.all_keyframes
        return {key: pose for key, pose in self._given_poses.items() if key in keyframes}

    def _check_keyframe(self, keyframe_id: int) -> None:
        keyframe = self._keyframe_store.keyframes.get(keyframe_id)
        if keyframe is None:
            return
        neighbor = self._evaluator.find_neighbor(keyframe)
        if neighbor is None:
            return
        is_misaligned = self._evaluator.is_misaligned(keyframe, neighbor)
        if is_misaligned is not None:
            self._is_misaligned[keyframe_id] = is_misaligned
        if is_misaligned and neighbor.id not in self._given_poses:
            self._is_misaligned[neighbor.id] = True
        self._pyramids.keep_newest(RECENT_KEYFRAME_COUNT)
        self._is_misaligned = {
            other_id: value
            for other_id, value in self._is_misaligned.items()
            if value or other_id >= keyframe_id - MAX_ROUND_SIZE
        }

    def _run_round(self, step_count: int) -> Iterator[Poses | None]:
        """Yield None after each slice, and the new poses at the end."""
        keyframes = self._keyframe_store.keyframes
        suspect_ids = self._select_suspects()
        free_ids = suspect_ids[:MAX_ROUND_SIZE]
        deferred_ids = set(suspect_ids[MAX_ROUND_SIZE:])
        poses = {key: value.pose for key, value in keyframes.items() if key not in deferred_ids}

        pairs: set[KeyframePair] = set()
        involved_ids = set()
        for keyframe_id in free_ids:
            if keyframe_id not in keyframes:
                continue
            partner_ids = self._evaluator.find_partners(keyframe_id, poses)
            involved_ids.update([keyframe_id, *partner_ids])
            for partner_id in partner_ids:
                pairs.add((max(keyframe_id, partner_id), min(keyframe_id, partner_id)))
            yield None
        priors = {
            key: self._given_poses.get(key, poses[key]) for key in free_ids if key in involved_ids
        }
        moved_ids = yield from self._adjust_if_better(poses, priors, pairs)

        self._is_misaligned = dict.fromkeys(deferred_ids, True)
        self._given_poses = self._get_live_given_poses()
        self._round = None
        self._next_round_step = 0
        if not deferred_ids:
            self._next_round_step = step_count + STEPS_PER_KEYFRAME * len(involved_ids)
        self._pyramids.clear()
        yield {key: poses[key] for key in moved_ids if key in keyframes}

    def _adjust_if_better(
        self, poses: Poses, priors: Poses, pairs: set[KeyframePair]
    ) -> Generator[None, None, list[int]]:
        """Adjust `poses` in place, and return the ids whose new pose is worth applying."""
        if not pairs:
            return []
        initial_cost = self._evaluator.compute_cost(pairs, poses)
        yield from adjust_poses(self._pyramids, poses, priors, sorted(pairs))
        if not self._evaluator.compute_cost(pairs, poses) < (1 - MIN_COST_GAIN) * initial_cost:
            return []
        moved_ids = []
        for keyframe_id, prior in priors.items():
            has_changed = compute_view_distance(prior, poses[keyframe_id]) > MIN_POSE_CHANGE_RAD
            if has_changed or keyframe_id in self._given_poses:
                self._given_poses[keyframe_id] = prior
                moved_ids.append(keyframe_id)
        return moved_ids

    def _select_suspects(self) -> list[int]:
        """Return the sorted ids of the keyframes whose poses the next round may change."""
        keyframes = self._keyframe_store.keyframes
        misaligned_ids = sorted(key for key, value in self._is_misaligned.items() if value)
        if len(misaligned_ids) < WIDESPREAD_FRACTION * len(self._is_misaligned):
            return misaligned_ids

        sources = {keyframes[key].source for key in misaligned_ids if key in keyframes}
        first_id = misaligned_ids[0] - RECENT_KEYFRAME_COUNT
        suspect_ids = set(misaligned_ids)
        for keyframe_id, keyframe in keyframes.items():
            is_recent = keyframe_id >= first_id and keyframe.source in sources
            has_depth = self._keyframe_store.allocations[keyframe_id].stream_mask & DEPTH_STREAM
            if is_recent and has_depth and keyframe_id not in self._given_poses:
                suspect_ids.add(keyframe_id)

        # Freeing the refined poses again lets their errors average out.
        all_ids = suspect_ids | (self._given_poses.keys() & keyframes.keys())
        if JOINT_GROWTH_FACTOR * self._jointly_refined_count <= len(all_ids) <= MAX_ROUND_SIZE:
            self._jointly_refined_count = len(all_ids)
            return sorted(all_ids)
        return sorted(suspect_ids)
