"""Compares pairs of keyframes: whether they are misaligned, and which of them overlap."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore, compute_view_distance
from sem_nerf_ros.slam.alignment import (
    COARSE_STAGES,
    AlignmentResult,
    align_pyramids,
    evaluate_alignment,
)
from sem_nerf_ros.slam.bundle_adjustment import KeyframePair
from sem_nerf_ros.slam.image_pyramid import PyramidCache

# A neighbour is one of the source's last keyframes. Farther back, drift would count as an error.
RECENT_KEYFRAME_COUNT = 8
RECENT_ID_RANGE = 8 * RECENT_KEYFRAME_COUNT  # other sources' keyframes lie in between
INLIER_DISTANCE_M = 0.02
MIN_OVERLAP = 0.2
# A pair is misaligned if aligning it saves this much cost, which takes about 1 cm of error.
MIN_COST_REDUCTION = 0.2
MIN_ALIGNED_INLIER_FRACTION = 0.8
CANDIDATE_COUNT = 24
PARTNER_COUNT = 6
PARTNER_TOLERANCE_M = 0.2
COARSE_LEVEL = 2


class PairEvaluator:
    def __init__(self, keyframe_store: KeyframeStore, pyramids: PyramidCache) -> None:
        self._keyframe_store = keyframe_store
        self._pyramids = pyramids

    def find_neighbor(self, keyframe: Keyframe) -> Keyframe | None:
        """Return the most similar view among the source's recent keyframes that have depth."""
        store = self._keyframe_store
        recent = []
        for other_id in range(keyframe.id - 1, max(keyframe.id - RECENT_ID_RANGE, -1), -1):
            other = store.keyframes.get(other_id)
            if other and other.source == keyframe.source:
                if store.allocations[other_id].stream_mask & DEPTH_STREAM:
                    recent.append(other)
        return min(
            recent[:RECENT_KEYFRAME_COUNT],
            key=lambda other: float(compute_view_distance(other.pose, keyframe.pose)),
            default=None,
        )

    def is_misaligned(self, keyframe: Keyframe, neighbor: Keyframe) -> bool | None:
        """Return None if the two overlap too little to tell."""
        source = self._pyramids[keyframe.id]
        target = self._pyramids[neighbor.id]

        def evaluate_pose(T_target_source: np.ndarray) -> AlignmentResult:
            return evaluate_alignment(
                source.get_level(1), target.get_level(1), T_target_source, INLIER_DISTANCE_M
            )

        T_target_source = invert_pose(neighbor.pose) @ keyframe.pose
        initial = evaluate_pose(T_target_source)
        if initial.overlap <= MIN_OVERLAP:
            return None
        if initial.cost <= MIN_COST_REDUCTION:
            return False
        aligned = evaluate_pose(align_pyramids(source, target, T_target_source, COARSE_STAGES))
        return (
            aligned.inlier_fraction > MIN_ALIGNED_INLIER_FRACTION
            and initial.cost - aligned.cost > MIN_COST_REDUCTION
        )

    def find_partners(self, keyframe_id: int, poses: dict[int, np.ndarray]) -> list[int]:
        """Return keyframes of `poses` that overlap one, from the most similar to the least."""
        nearest_ids, _ = self._keyframe_store.find_nearest(poses[keyframe_id], DEPTH_STREAM)
        candidate_ids = [
            other_id
            for other_id in nearest_ids.tolist()
            if other_id != keyframe_id and other_id in poses
        ]
        overlapping_ids = []
        for other_id in candidate_ids[:CANDIDATE_COUNT]:
            result = self._evaluate_pair((keyframe_id, other_id), poses, PARTNER_TOLERANCE_M)
            if result.overlap * result.inlier_fraction > MIN_OVERLAP / 2:
                overlapping_ids.append(other_id)
        # Quadratic spacing takes mostly near views, and a few distant ones that limit drift.
        skipped_count = max(len(overlapping_ids) - PARTNER_COUNT, 0)
        ranks = np.linspace(0, 1, PARTNER_COUNT) ** 2 * skipped_count + np.arange(PARTNER_COUNT)
        return [overlapping_ids[rank] for rank in ranks.astype(int)[: len(overlapping_ids)]]

    def compute_cost(self, pairs: Iterable[KeyframePair], poses: dict[int, np.ndarray]) -> float:
        return sum(self._evaluate_pair(pair, poses, INLIER_DISTANCE_M).cost for pair in pairs)

    def _evaluate_pair(
        self, pair: KeyframePair, poses: dict[int, np.ndarray], tolerance_m: float
    ) -> AlignmentResult:
        source_id, target_id = pair
        source = self._pyramids[source_id].get_level(COARSE_LEVEL)
        target = self._pyramids[target_id].get_level(COARSE_LEVEL)
        T_target_source = invert_pose(poses[target_id]) @ poses[source_id]
        return evaluate_alignment(source, target, T_target_source, tolerance_m)
