"""Pools the keyframes' tokens onto regions of the surface.

Patches are projected into each keyframe at its present pose, so the result follows loop closures.
A depth test rejects occluded patches, and views from before an object moved.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.features.tokens import (
    APPEARANCE_WIDTH,
    LANGUAGE_WIDTH,
    ImageTokens,
    normalize_rows,
)

DEPTH_TOLERANCE_M = 0.03
DEPTH_TOLERANCE_PER_M = 0.02
MIN_INCIDENCE_COSINE = 0.1


class SurfacePatches(NamedTuple):
    """Patches relative to an origin near the map, in float32. One without area is unused."""

    points: np.ndarray  # (n, 3) metres, on the surface
    normals: np.ndarray  # (n, 3)
    areas_m2: np.ndarray  # (n,)


class Projection(NamedTuple):
    """The patches that one keyframe sees."""

    patch_indices: np.ndarray  # (m,)
    positions: np.ndarray  # (2, m) as u and v, from 0 to 1 across the image
    image_fractions: np.ndarray  # (m,) the fraction of the image that each covers


def project_patches(
    patches: SurfacePatches, camera: Camera, pose: np.ndarray, depth: np.ndarray
) -> Projection:
    """`pose` is (4, 4), relative to the origin of `patches`. `depth` is (h, w) metres, or 0."""
    rotation = pose[:3, :3].astype(np.float32)
    # Rows of coordinates are contiguous, and most patches are rejected before any division.
    points = (
        rotation.T @ patches.points.T - (pose[:3, 3] @ pose[:3, :3]).astype(np.float32)[:, None]
    )
    x, y, z = points
    scaled_u = camera.fx * x + (camera.cx + 0.5) * z
    scaled_v = camera.fy * y + (camera.cy + 0.5) * z
    is_inside = (scaled_u > 0) & (scaled_u < camera.width * z) & (patches.areas_m2 > 0)
    indices = np.flatnonzero(is_inside & (scaled_v > 0) & (scaled_v < camera.height * z))
    distances = z[indices]
    columns = np.minimum((scaled_u[indices] / distances).astype(np.int64), camera.width - 1)
    rows = np.minimum((scaled_v[indices] / distances).astype(np.int64), camera.height - 1)
    tolerance_m = DEPTH_TOLERANCE_M + DEPTH_TOLERANCE_PER_M * distances
    indices = indices[np.abs(depth[rows, columns] - distances) < tolerance_m]

    distances = z[indices]
    rays = points[:, indices] / distances
    incidence = np.abs(np.einsum("ij,ji->i", patches.normals[indices] @ rotation, rays))
    projected_areas = patches.areas_m2[indices] * np.maximum(incidence, MIN_INCIDENCE_COSINE)
    pixel_counts = projected_areas * camera.fx * camera.fy / distances**2
    positions = np.stack([scaled_u[indices] / camera.width, scaled_v[indices] / camera.height])
    return Projection(indices, positions / distances, pixel_counts / depth.size)


def compute_bilinear_weights(
    positions: np.ndarray, grid_shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (4, m) flat indices of the tokens around (2, m) positions, and their weights."""
    sizes = np.array([[grid_shape[1]], [grid_shape[0]]], np.int32)
    coordinates = np.clip(positions * sizes - 0.5, 0, sizes - 1)
    lower = coordinates.astype(np.int32)
    columns, rows = np.stack([lower, np.minimum(lower + 1, sizes - 1)], axis=1)
    column_weights, row_weights = np.stack([1 - (coordinates - lower), coordinates - lower], axis=1)
    indices = rows[:, None] * grid_shape[1] + columns
    weights = row_weights[:, None] * column_weights
    return indices.reshape(4, -1), weights.reshape(4, -1)


class RegionFeatures(NamedTuple):
    """The weighted sums of each region's unit tokens. A region that no keyframe saw has zeros."""

    language: np.ndarray  # (regions, LANGUAGE_WIDTH) float32
    appearance: np.ndarray  # (regions, APPEARANCE_WIDTH) float32
    areas_m2: np.ndarray  # (regions,) float32
    coverage: np.ndarray  # (regions,) float32: the image fractions covered, summed over keyframes


class FeaturePool:
    """Accumulates one keyframe at a time, for several partitions of the same patches."""

    def __init__(self, patches: SurfacePatches, partitions: list[np.ndarray]) -> None:
        """Each partition gives the (n,) region index of each patch."""
        self._patches = patches
        self.partitions = partitions
        region_counts = [int(regions.max()) + 1 for regions in partitions]
        self._first_rows = np.cumsum([0, *region_counts])
        row_count = self._first_rows[-1]
        widths = LANGUAGE_WIDTH, APPEARANCE_WIDTH
        self._sums = [np.zeros((row_count, width), np.float32) for width in widths]
        self._coverage = np.zeros(row_count, np.float32)

    def add_keyframe(
        self,
        camera: Camera,
        pose: np.ndarray,
        depth: np.ndarray,
        tokens: ImageTokens,
        candidates: np.ndarray,
    ) -> None:
        """`camera` is that of `depth`, which may be subsampled.

        `candidates` are the indices of the patches that may be in view.
        """
        patches = SurfacePatches(*(array[candidates] for array in self._patches))
        projection = project_patches(patches, camera, pose, depth)
        # (partitions, m): the row of each visible patch's region.
        visible_patches = candidates[projection.patch_indices]
        rows = np.stack([regions[visible_patches] for regions in self.partitions])
        rows = rows + self._first_rows[:-1, None]
        seen_rows, local_rows = np.unique(rows, return_inverse=True)
        local_rows = local_rows.reshape(rows.shape)
        for grid, sums in zip(tokens, self._sums):
            unit_tokens = normalize_rows(grid.reshape(-1, grid.shape[-1]))
            token_count = len(unit_tokens)
            indices, weights = compute_bilinear_weights(projection.positions, grid.shape)
            weights = np.tile((weights * projection.image_fractions).ravel(), len(rows))
            cells = (local_rows[:, None] * token_count + indices).ravel()
            cell_weights = np.bincount(cells, weights, len(seen_rows) * token_count)
            fractions = cell_weights.reshape(-1, token_count).astype(np.float32)
            # Squaring favours the tokens that a region fills over those that it shares.
            overlap = np.minimum(fractions * token_count, 1) ** 2
            sums[seen_rows] += overlap @ unit_tokens
        self._coverage[seen_rows] += fractions.sum(axis=1)

    def get_features(self) -> list[RegionFeatures]:
        """Return the features of each partition, as views of the pool's arrays."""
        language, appearance = self._sums
        features = []
        for regions, first, end in zip(self.partitions, self._first_rows, self._first_rows[1:]):
            areas_m2 = np.bincount(regions, self._patches.areas_m2).astype(np.float32)
            rows = slice(first, end)
            features.append(
                RegionFeatures(language[rows], appearance[rows], areas_m2, self._coverage[rows])
            )
        return features
