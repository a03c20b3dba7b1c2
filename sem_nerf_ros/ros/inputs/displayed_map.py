"""The keyframe poses of the clouds that RViz may be showing. A click does not identify a cloud."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.console import anchors
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.ros.runtime.context import NodeContext

SNAPSHOT_PERIOD_S = 0.5
DISPLAY_LATENCY_S = 3.0  # from the end of a rebuild until RViz shows its cloud


class _PoseSnapshot(NamedTuple):
    time: float
    keyframes: list[Keyframe]


class DisplayedMap:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._map_generation = context.map_generation
        self._snapshots: deque[_PoseSnapshot] = deque()

    def update_snapshots(self) -> None:
        """Keep a snapshot, taken between rebuilds, for every cloud that may be on display."""
        mapper = self._context.mapper
        snapshots = self._snapshots
        now = time.monotonic()
        if self._map_generation != self._context.map_generation:
            self._map_generation = self._context.map_generation
            snapshots.clear()
        newest_time = snapshots[-1].time if snapshots else -math.inf
        if now - newest_time >= SNAPSHOT_PERIOD_S and not mapper.is_rebuilding:
            snapshots.append(_PoseSnapshot(now, list(mapper.keyframes.values())))
        while len(snapshots) > 1 and now - snapshots[1].time >= DISPLAY_LATENCY_S:
            snapshots.popleft()

    def check_point(self, point: np.ndarray) -> None:
        """Reject a (3,) point whose surface differs among the clouds that may be on display."""
        mapper = self._context.mapper
        for _, keyframes in self._snapshots:
            remaining = [keyframe for keyframe in keyframes if keyframe.id in mapper.keyframes]
            moved = anchors.correct_points(mapper, point[None], anchors.create_anchors(remaining))
            distance_m = np.linalg.norm(moved - point)
            if distance_m > anchors.POINT_TOLERANCE_M:
                raise InputError(
                    f"a loop closure has just moved the clicked surface by {distance_m:.2f} m; "
                    "click again once the cloud is up to date"
                )
