"""What the scenes of one map share, so that frames, bounds and ids stay steady. It is stored."""

from __future__ import annotations

from typing import Any

import numpy as np

from sem_nerf_ros.navigation.geometry import Geometry, LevelFrame, SurfaceSample, build_geometry
from sem_nerf_ros.navigation.identities import IdentityTracker
from sem_nerf_ros.navigation.memo import Memo


class SceneHistory:
    def __init__(self) -> None:
        self.level_frame = LevelFrame()
        self.object_tracker = IdentityTracker()
        self.room_tracker = IdentityTracker()

    def to_json(self) -> dict[str, Any]:
        frame = self.level_frame
        return {
            "level_pose": None if frame.T_map_level is None else frame.T_map_level.tolist(),
            "bounds": None if frame.bounds is None else frame.bounds.tolist(),
            "objects": self.object_tracker.to_json(),
            "rooms": self.room_tracker.to_json(),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        values = (stored.get(key) for key in ("level_pose", "bounds"))
        self.level_frame = LevelFrame(*(np.array(value) if value else None for value in values))
        self.object_tracker.restore(stored.get("objects", {}))
        self.room_tracker.restore(stored.get("rooms", {}))


class GeometrySource:
    """Levels one sample on first use, on whichever thread that is. Later scenes share it."""

    def __init__(self, sample: SurfaceSample, history: SceneHistory) -> None:
        self.sample = sample
        self.history = history
        self._memo = Memo()

    def get_geometry(self) -> Geometry:
        return self._memo.get_value("geometry", self._build_geometry)

    def _build_geometry(self) -> Geometry:
        geometry = build_geometry(self.sample, self.history.level_frame)
        self.history.level_frame = LevelFrame(geometry.T_map_level, geometry.bounds)
        return geometry
