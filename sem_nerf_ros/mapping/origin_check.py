"""Detecting that the first pose was an outlier, which would put all later frames out of range."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.mapping.map_state import MapState


class OriginCheck:
    def __init__(self, state: MapState) -> None:
        self._keyframe_store = state.keyframe_store
        self._label_store = state.label_store
        self._grid_frame = state.grid_frame
        self._frame_count = 0
        self._distant_frame_count = 0

    def record_frame(self) -> None:
        """Count a frame that was accepted."""
        self._frame_count += 1

    def record_distant_pose(self, pose: np.ndarray) -> bool:
        """Count a pose that is out of range, and return whether the map's origin is the outlier.

        Only a map of one unlabelled frame is in doubt. Of the two poses, the outlier is the one
        farther from the world origin, unless a second frame contradicts that.
        """
        has_one_frame = self._frame_count == len(self._keyframe_store.all_keyframes) == 1
        if not has_one_frame or self._label_store.labels:
            return False
        self._distant_frame_count += 1
        is_farther = np.abs(pose[:3, 3]).max() > np.abs(self._grid_frame.origin).max()
        return not is_farther or self._distant_frame_count > 1
