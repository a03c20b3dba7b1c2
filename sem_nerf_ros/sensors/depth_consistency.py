"""How well one camera's depth images agree, under their own or modified poses and calibration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera

VIEW_WIDTH_PX = 80
POINTS_PER_VIEW = 400
PAIR_SPANS = (1, 2, 4)  # differences of view indices; a small error shows only across long ones
RELATIVE_DEPTH_TOLERANCE = 0.03
MIN_COMMON_POINTS = 40


class DepthView(NamedTuple):
    camera: Camera
    stamp_s: float
    T_world_camera: np.ndarray
    depth: np.ndarray  # (h, w) metres

    def subsample(self) -> DepthView:
        step = max(1, self.camera.width // VIEW_WIDTH_PX)
        depth = self.depth[::step, ::step].copy()
        return self._replace(camera=self.camera.strided(step), depth=depth)


class PairScores(NamedTuple):
    """(p,) values for the pairs of views. They are NaN for a pair with too few common points."""

    costs: np.ndarray  # the mean depth error, in units of the tolerance and clipped to 1
    match_fractions: np.ndarray  # of the common points, those within the tolerance


class ViewPairs:
    """Pairs of nearby `views`, which share one camera."""

    def __init__(self, views: Sequence[DepthView]) -> None:
        self.camera = views[0].camera
        self.stamps_s = np.array([view.stamp_s for view in views])
        self.poses = np.array([view.T_world_camera for view in views])
        pairs = [(index, index + span) for span in PAIR_SPANS for index in range(len(views) - span)]
        self._sources, self._targets = np.array(pairs).T.copy()
        self.is_successive = self._targets == self._sources + 1
        depths = np.array([view.depth for view in views], np.float32)
        depths[depths <= 0] = np.nan
        self._inverse_depths = 1 / depths
        pixel_indices = np.random.default_rng(0).permutation(depths[0].size)[:POINTS_PER_VIEW]
        rows, columns = np.divmod(np.sort(pixel_indices), self.camera.width)
        rays = self.camera.rays(np.c_[columns, rows]).T.astype(np.float32)
        points = rays * depths[:, None, rows, columns]
        self._points = np.ascontiguousarray(points[self._sources])  # (p, 3, n)

    def compare_depths(
        self, poses: np.ndarray, depth_factor: float = 1.0, focal_factor: float = 1.0
    ) -> PairScores:
        """Score the pairs with (n, 4, 4) `poses`, of which some may be NaN."""
        from sem_nerf_ros.sensors.kernels import compare_depth_pairs  # Numba is slow to import

        R_target_world = poses[self._targets, :3, :3].transpose(0, 2, 1)
        rotations = R_target_world @ poses[self._sources, :3, :3]
        baselines = poses[self._sources, :3, 3:] - poses[self._targets, :3, 3:]
        # Points stay in the units of the given depth and calibration; the transforms are scaled.
        scales = np.array([[focal_factor], [focal_factor], [1]])
        rotations = scales * rotations / scales.T
        translations = scales * (R_target_world @ baselines) / depth_factor
        transforms = np.concatenate([rotations, translations], axis=2)
        common_counts, match_counts, cost_sums = compare_depth_pairs(
            self._points,
            (self.camera.matrix @ transforms).astype(np.float32),
            self._inverse_depths,
            self._targets,
            RELATIVE_DEPTH_TOLERANCE,
        )
        counts = np.where(common_counts >= MIN_COMMON_POINTS, common_counts, np.nan)
        return PairScores(cost_sums / counts, match_counts / counts)
