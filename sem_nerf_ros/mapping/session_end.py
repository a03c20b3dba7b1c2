"""The last placed frame of a source, and whether a new session continues in its world frame."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sem_nerf_ros.core.geometry.poses import compute_pose_distance
from sem_nerf_ros.keyframes.store import compute_view_distance

MAX_PAUSE_S = 60.0  # after a longer one, the source may have restarted in another world frame
MAX_SAME_VIEW_RAD = 0.5  # a view distance
MAX_SAME_POSITION_M = 0.5
MAX_SHORT_PAUSE_TRAVEL_M = 1.5
RESTART_RADIUS_M = 4.0  # odometry restarts at the origin, and the camera is then this near to it


class SessionEnd(NamedTuple):
    pose: np.ndarray  # (4, 4) in the source's world frame
    stamp: float
    T_map_source: np.ndarray
    is_foreign: bool

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> SessionEnd:
        pose, T_map_source = np.array(stored["pose"]), np.array(stored["transform"])
        return cls(pose, stored["stamp"], T_map_source, stored["foreign"])

    def to_json(self) -> dict[str, Any]:
        return {
            "pose": self.pose.tolist(),
            "stamp": self.stamp,
            "transform": self.T_map_source.tolist(),
            "foreign": self.is_foreign,
        }

    def is_continued_by(self, pose: np.ndarray, stamp: float, is_loaded: bool) -> bool:
        """Return whether a session's first `pose` shows no sign of another world frame.

        With `is_loaded`, this end comes from a map file, so any other recording may follow it.
        """
        travel_m, _ = compute_pose_distance(self.pose, pose)
        is_same_view = compute_view_distance(self.pose, pose) < MAX_SAME_VIEW_RAD
        if is_same_view or travel_m < MAX_SAME_POSITION_M:
            return True
        pause_s = stamp - self.stamp
        is_short_pause = 0 <= pause_s < MAX_PAUSE_S
        if is_short_pause and travel_m < MAX_SHORT_PAUSE_TRAVEL_M:
            return True
        is_same_run = is_short_pause or (pause_s >= 0 and not is_loaded)
        return bool(is_same_run and np.linalg.norm(pose[:3, 3]) > RESTART_RADIUS_M)
