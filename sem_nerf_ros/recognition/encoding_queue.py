"""Holds each keyframe's tokens, and selects the keyframe to encode next."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.features.tokens import ImageTokens
from sem_nerf_ros.keyframes.store import (
    COLOR_STREAM,
    DEPTH_STREAM,
    KeyframeStore,
    compute_view_distance,
)

TOKEN_KEY_PREFIX = "features.tokens."
REQUIRED_STREAMS = COLOR_STREAM | DEPTH_STREAM


class EncodingQueue:
    """The keyframe least like all encoded ones is next, so any prefix covers the map evenly."""

    def __init__(self, keyframe_store: KeyframeStore) -> None:
        self._keyframe_store = keyframe_store
        self.tokens: dict[int, ImageTokens] = {}  # by keyframe id
        self._waiting_distances: dict[int, float] = {}  # to the nearest encoded view

    @property
    def waiting_count(self) -> int:
        return len(self._waiting_distances)

    @property
    def byte_count(self) -> int:
        return sum(tokens.byte_count for tokens in self.tokens.values())

    def sync_keyframes(self) -> None:
        """Enqueue new keyframes that have colour and depth, and drop those that have left."""
        keyframe_ids = {
            keyframe_id
            for keyframe_id, allocation in self._keyframe_store.allocations.items()
            if allocation.stream_mask & REQUIRED_STREAMS == REQUIRED_STREAMS
        }
        for entries in (self.tokens, self._waiting_distances):
            for keyframe_id in entries.keys() - keyframe_ids:
                del entries[keyframe_id]
        new_ids = keyframe_ids - self.tokens.keys() - self._waiting_distances.keys()
        for keyframe_id in sorted(new_ids):
            distances = self._compute_distances(list(self.tokens), keyframe_id)
            self._waiting_distances[keyframe_id] = min(distances, default=np.inf)

    def select_keyframe(self) -> int:
        return max(self._waiting_distances, key=self._waiting_distances.__getitem__)

    def add_tokens(self, keyframe_id: int, tokens: ImageTokens) -> None:
        """Store the tokens of a waiting keyframe. Those of any other are ignored."""
        waiting = self._waiting_distances
        if waiting.pop(keyframe_id, None) is None:
            return
        self.tokens[keyframe_id] = tokens
        for other_id, distance in zip(waiting, self._compute_distances(list(waiting), keyframe_id)):
            waiting[other_id] = min(waiting[other_id], distance)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {}
        for keyframe_id, tokens in self.tokens.items():
            arrays[f"{TOKEN_KEY_PREFIX}{keyframe_id}.language"] = tokens.language
            arrays[f"{TOKEN_KEY_PREFIX}{keyframe_id}.appearance"] = tokens.appearance
        return arrays

    def restore_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        for keyframe_id in self._keyframe_store.keyframes:
            prefix = f"{TOKEN_KEY_PREFIX}{keyframe_id}"
            if f"{prefix}.language" in arrays:
                self.tokens[keyframe_id] = ImageTokens(
                    arrays[f"{prefix}.language"], arrays[f"{prefix}.appearance"]
                )

    def _compute_distances(self, keyframe_ids: list[int], target_id: int) -> list[float]:
        keyframes = self._keyframe_store.keyframes
        poses = np.reshape([keyframes[key].pose for key in keyframe_ids], (-1, 4, 4))
        return compute_view_distance(poses, keyframes[target_id].pose).tolist()
