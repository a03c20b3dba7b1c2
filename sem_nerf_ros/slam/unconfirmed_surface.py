"""Surface beside a removed object that no frame has observed since the removal.

A keyframe often sees through only part of an object. The remainder may be too thin for keyframe
selection and change detection to notice, so every later frame is tested against its points.
"""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.keyframes.noise import estimate_depth_noise
from sem_nerf_ros.keyframes.selection import RETRY_INTERVAL_S

SPACING_M = 0.03
MAX_POINT_COUNT = 4096  # beyond it, the oldest are dropped
MIN_GHOST_POINT_COUNT = 2
OUTLINE_NOISE_RAD = 0.008
# A point at depth z matches a measurement within the sum of these and of the depth noise.
MARGIN_M = 0.03
MARGIN_DEPTH_FRACTION = 0.01
MARGIN_NOISE_SIGMAS = 8  # four for the point, and four for the measurement
WINDOW_STEPS = np.indices((3, 3)).reshape(2, -1).T - 1
WINDOW_CENTER = 4
MIN_VALID_SAMPLE_COUNT = 4
STORED_UNIT_M = 0.001


class UnconfirmedSurface:
    """Points are (n, 3) in the map's frame, and `depth` is (h, w) in metres."""

    def __init__(self, grid_frame: GridFrame) -> None:
        self._grid_frame = grid_frame
        self._report_stamp = -np.inf
        self.clear()

    def __len__(self) -> int:
        return len(self._points)

    def clear(self) -> None:
        self._points = np.zeros((0, 3))
        self._is_reported = np.zeros(0, bool)

    def add_points(
        self, points: np.ndarray, camera: Camera, pose: np.ndarray, depth: np.ndarray
    ) -> None:
        """Add those of `points` on which the keyframe that caused the removal has no evidence."""
        is_confirmed, is_ghost = self._classify_points(points, camera, pose, depth)
        points = points[~(is_confirmed | is_ghost)]
        self._points = np.vstack([self._points, points])
        self._is_reported = np.pad(self._is_reported, (0, len(points)))
        _, indices = np.unique(self._points // SPACING_M, axis=0, return_index=True)
        self._select_points(np.sort(indices)[-MAX_POINT_COUNT:])

    def report_ghost(
        self, camera: Camera, pose: np.ndarray, depth: np.ndarray, stamp: float
    ) -> bool:
        """Return whether a frame sees through points that no earlier call has reported."""
        if not len(self) or abs(stamp - self._report_stamp) < RETRY_INTERVAL_S:
            return False
        is_confirmed, is_ghost = self._classify_points(self._points, camera, pose, depth)
        has_ghost = np.count_nonzero(is_ghost & ~self._is_reported) >= MIN_GHOST_POINT_COUNT
        if has_ghost:
            self._is_reported |= is_ghost
            self._report_stamp = stamp
        self._select_points(~is_confirmed)
        return bool(has_ghost)

    def pop_ghost_points(self, camera: Camera, pose: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Remove the points on which a keyframe has evidence. Return those that it sees through."""
        is_confirmed, is_ghost = self._classify_points(self._points, camera, pose, depth)
        ghost_points = self._points[is_ghost]
        self._select_points(~(is_confirmed | is_ghost))
        return ghost_points

    def to_json(self) -> list[list[int]]:
        return np.rint(self._points / STORED_UNIT_M).astype(int).tolist()

    def restore(self, stored: list[list[int]]) -> None:
        self._points = np.reshape(stored, (-1, 3)) * STORED_UNIT_M
        self._is_reported = np.zeros(len(self._points), bool)

    def _select_points(self, selection: np.ndarray) -> None:
        self._points = self._points[selection]
        self._is_reported = self._is_reported[selection]

    def _classify_points(
        self, points: np.ndarray, camera: Camera, pose: np.ndarray, depth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (n,) masks of the points that the frame measures, and that it sees through."""
        is_confirmed, is_ghost = np.zeros((2, len(points)), bool)
        camera_points = transform_points(invert_pose(pose), points)
        pixels = camera.project(camera_points)
        is_inside = camera.contains(pixels)
        if not is_inside.any():
            return is_confirmed, is_ghost

        radius_px = max(round(OUTLINE_NOISE_RAD * camera.fx), 1)
        windows = (pixels[is_inside, None] + 0.5).astype(int) + radius_px * WINDOW_STEPS
        columns, rows = np.clip(windows, 0, (camera.width - 1, camera.height - 1)).T
        samples = depth[rows, columns]  # (9, points)
        limits = self._grid_frame
        is_valid = (samples >= limits.min_depth) & (samples <= limits.max_depth)
        z = camera_points[is_inside, 2]
        clearances_m = np.where(is_valid, samples, np.inf) - z
        noise_m = estimate_depth_noise(depth, limits.min_depth) * z**2
        margins_m = MARGIN_M + MARGIN_DEPTH_FRACTION * z + MARGIN_NOISE_SIGMAS * noise_m
        is_confirmed[is_inside] = np.abs(clearances_m[WINDOW_CENTER]) < margins_m
        has_samples = is_valid.sum(axis=0) >= MIN_VALID_SAMPLE_COUNT
        is_ghost[is_inside] = has_samples & (clearances_m.min(axis=0) > margins_m)
        return is_confirmed, is_ghost
