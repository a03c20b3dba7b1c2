"""Selects the keyframe to evict when `keyframe_memory` is full: the most redundant one."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.keyframes.table import UNUSED_ID, KeyframeTable

NEIGHBOUR_COUNT = 6  # including the keyframe itself
MISSING_STREAM_PENALTY_RAD = 1.0
# Ranking takes time for each keyframe, so it serves one more eviction for this many keyframes.
KEYFRAMES_PER_QUEUED_EVICTION = 64


class EvictionQueue:
    def __init__(self, table: KeyframeTable, typical_depth_m: float, protected_stream: int) -> None:
        """The only keyframe that has `protected_stream` is evicted last."""
        self._table = table
        self._typical_depth_m = typical_depth_m
        self._protected_stream = protected_stream
        self._pending_pairs: list[tuple[int, int]] = []  # the end of the list is next

    def pop_keyframe_id(self, stored_ids: Collection[int]) -> int:
        """Return the id of the most redundant keyframe. The caller removes it."""
        while self._pending_pairs:
            keyframe_id, neighbour_id = self._pending_pairs.pop()
            if keyframe_id in stored_ids and neighbour_id in stored_ids:
                return keyframe_id
        pair_count = len(stored_ids) // KEYFRAMES_PER_QUEUED_EVICTION + 1
        self._pending_pairs = self._rank_by_redundancy()[:pair_count][::-1]
        keyframe_id, _ = self._pending_pairs.pop()
        return keyframe_id

    def _rank_by_redundancy(self) -> list[tuple[int, int]]:
        """Pair each keyframe's id with that of the nearest keyframe that has all its streams.

        The closest pair is first, and within a pair the older keyframe.
        """
        rows = np.flatnonzero(self._table.is_used)
        rows = rows[np.argsort(self._table.ids[rows])]
        ids = self._table.ids[rows]
        stream_masks = self._table.stream_masks[rows]
        indices = np.arange(len(rows))

        embeddings = self._embed_poses(self._table.poses[rows])
        # A missing neighbour has the index len(rows), hence the appended elements below.
        distances, neighbours = cKDTree(embeddings).query(embeddings, k=NEIGHBOUR_COUNT)
        distances[neighbours == indices[:, None]] = np.inf
        shared_streams = np.append(stream_masks, 0)[neighbours] & stream_masks[:, None]
        distances[shared_streams != stream_masks[:, None]] += MISSING_STREAM_PENALTY_RAD
        is_protected = (stream_masks & self._protected_stream) != 0
        if is_protected.sum() == 1:
            distances[is_protected] = np.inf

        nearest_ids = np.append(ids, UNUSED_ID)[neighbours[indices, distances.argmin(axis=1)]]
        order = np.argsort(distances.min(axis=1), kind="stable")
        return list(zip(ids[order].tolist(), nearest_ids[order].tolist()))

    def _embed_poses(self, poses: np.ndarray) -> np.ndarray:
        """Return (n, 12) vectors whose Euclidean distance approximates view distance in radians."""
        positions = poses[:, :3, 3] / self._typical_depth_m
        # For a small angle, the Frobenius distance of two rotations is sqrt(2) times the angle.
        rotations = poses[:, :3, :3].reshape(-1, 9) / np.sqrt(2)
        return np.hstack([positions, rotations])
