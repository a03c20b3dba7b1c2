"""Counts the pose corrections after which surface that was sampled earlier is misplaced."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.mapping.map_state import MapState

MAX_DISPLACEMENT_M = 0.03  # farther from its surface, a point has no class
TYPICAL_DEPTH_M = 2.0


class DisplacementCounter:
    def __init__(self, state: MapState) -> None:
        self._state = state
        self._count = 0
        self._change_count: int | None = None
        self._references: dict[int, Keyframe] = {}  # as of the last displacement

    def count_displacements(self) -> int:
        """Return a number that rises once any keyframe has moved, or all have been removed."""
        if self._change_count != self._state.change_count:
            self._change_count = self._state.change_count
            keyframes = dict(self._state.keyframe_store.all_keyframes)
            if self._references and self._is_displaced(keyframes):
                self._count += 1
                self._references = {}
            self._references = {key: self._references.get(key, keyframes[key]) for key in keyframes}
        return self._count

    def _is_displaced(self, keyframes: dict[int, Keyframe]) -> bool:
        pairs = [(old, keyframes[key]) for key, old in self._references.items() if key in keyframes]
        differences = np.reshape(
            [new.pose - old.pose for old, new in pairs if new is not old], (-1, 4, 4)
        )
        rotations_rad = np.linalg.norm(differences[:, :3, :3], axis=1).max(axis=1)
        shifts_m = np.linalg.norm(differences[:, :3, 3], axis=1) + TYPICAL_DEPTH_M * rotations_rad
        return not pairs or bool((shifts_m > MAX_DISPLACEMENT_M).any())
