"""The keyframes' cameras, poses and noise levels as columns, for vectorised queries and kernels."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.compute.projection import PACKED_CAMERA_SIZE

INITIAL_ROW_COUNT = 64
UNUSED_ID = -1


class KeyframeTable:
    """One row for each keyframe that has pixels. Rows are reused after a removal."""

    def __init__(self) -> None:
        self.ids = np.full(INITIAL_ROW_COUNT, UNUSED_ID)
        self.poses = np.zeros((INITIAL_ROW_COUNT, 4, 4))
        self.stream_masks = np.zeros(INITIAL_ROW_COUNT, int)
        # These three are the fields of `KeyframeArrays` with the same names.
        self.packed_cameras = np.zeros((INITIAL_ROW_COUNT, PACKED_CAMERA_SIZE), np.float32)
        self.layout = np.zeros((INITIAL_ROW_COUNT, 4), np.int64)
        self.noise = np.zeros((INITIAL_ROW_COUNT, 2), np.float32)

    @property
    def is_used(self) -> np.ndarray:
        return self.ids != UNUSED_ID

    def find_free_row(self) -> int:
        """Return the first unused row. A full table doubles its size."""
        if self.is_used.all():
            self.ids = _double_rows(self.ids, UNUSED_ID)
            self.poses = _double_rows(self.poses)
            self.stream_masks = _double_rows(self.stream_masks)
            self.packed_cameras = _double_rows(self.packed_cameras)
            self.layout = _double_rows(self.layout)
            self.noise = _double_rows(self.noise)
        return int(np.argmin(self.is_used))

    def release_row(self, row: int) -> None:
        self.ids[row] = UNUSED_ID
        self.stream_masks[row] = 0


def _double_rows(column: np.ndarray, fill_value: int = 0) -> np.ndarray:
    return np.concatenate([column, np.full_like(column, fill_value)])
