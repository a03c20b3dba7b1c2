"""The obstacle grid for a band of heights. It depends on no label."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.navigation.geometry import DepthView, Geometry
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, UNKNOWN, GridLayout
from sem_nerf_ros.navigation.ground import GROUND_BAND_M, MIN_UPWARD_COS
from sem_nerf_ros.navigation.settings import OccupancySettings

OBSTACLE_RADIUS_M = 0.03  # the surface that a point stands for, and its error
MAX_PROBE_RANGE_M = 4.0
PROBE_DEPTH_MARGIN_M = 0.1  # a ray must end this far behind a probe
PROBE_DEPTH_MARGIN_FRACTION = 0.03  # and further, in proportion to its length


@dataclass(frozen=True)
class Occupancy:
    layout: GridLayout
    cells: np.ndarray  # (h, w) int8


def get_occupancy(geometry: Geometry, settings: OccupancySettings) -> Occupancy:
    return geometry.memo.get_value(settings, lambda: _compute_occupancy(geometry, settings))


def _compute_occupancy(geometry: Geometry, settings: OccupancySettings) -> Occupancy:
    """A cell without an obstacle is free if its ground was measured or rays passed through it."""
    layout = geometry.create_layout(settings.occupancy_resolution, "occupancy_resolution")
    min_height_m, max_height_m = settings.occupancy_min_height, settings.occupancy_max_height
    heights = geometry.heights
    cells = np.full(layout.shape, UNKNOWN, np.int8)
    if geometry.ground is not None:
        is_below_band = (heights >= -GROUND_BAND_M) & (heights < min_height_m)
        is_upward = geometry.is_measured & (geometry.normals[:, 2] >= MIN_UPWARD_COS)
        is_below_ground = is_upward & (heights < -GROUND_BAND_M)
        cells[geometry.rasterize_points(layout, is_below_ground)] = OCCUPIED  # a drop
        cells[geometry.rasterize_points(layout, is_upward & is_below_band)] = FREE
    is_obstacle = geometry.is_measured & (heights >= min_height_m) & (heights <= max_height_m)
    radius_m = max(OBSTACLE_RADIUS_M, geometry.spacing_m / 2)
    cells[geometry.rasterize_points(layout, is_obstacle, radius_m)] = OCCUPIED
    if geometry.ground is not None:
        # A low obstacle can hide under a ray through the band's middle, so both must be empty.
        is_empty = cells == UNKNOWN
        for height_m in (min_height_m, (min_height_m + max_height_m) / 2):
            is_empty = _find_empty_cells(geometry, layout, is_empty, height_m)
        cells[is_empty] = FREE
    return Occupancy(layout, cells)


def _find_empty_cells(
    geometry: Geometry, layout: GridLayout, is_candidate: np.ndarray, height_m: float
) -> np.ndarray:
    """Return the (h, w) candidates that some keyframe sees through at `height_m`."""
    is_pending = is_candidate.copy()
    for view in geometry.views:
        window = layout.find_window(view.pose[:3, 3], MAX_PROBE_RANGE_M)
        # The probes lie in a plane, so three of them define all.
        rows, columns = window[0].start + np.array([0, 1, 0]), window[1].start + np.array([0, 0, 1])
        basis = geometry.lift_positions(layout.compute_centers(rows, columns), height_m)
        _clear_visible_probes(view, basis, is_pending[window])
    return is_candidate & ~is_pending


def _clear_visible_probes(view: DepthView, basis: np.ndarray, is_pending: np.ndarray) -> None:
    """Clear the (h, w) cells whose probe lies in front of the view's depth.

    `basis` has the (3, 3) probes of the cells (0, 0), (1, 0) and (0, 1).
    """
    if view.depth is None:
        return
    # The rows are (u z, v z, z), where u and v count from the image's outer corner.
    projected = transform_points(invert_pose(view.pose), basis) @ view.camera.matrix.T
    projected[:, :2] += projected[:, 2:] / 2
    origin, row_step, column_step = projected - [[0], [1], [1]] * projected[0]
    rows, columns = (np.arange(count) for count in is_pending.shape)
    row_terms = (origin[:, None] + row_step[:, None] * rows).astype(np.float32)
    uz, vz, z = row_terms[..., None] + (column_step[:, None, None] * columns).astype(np.float32)
    height, width = view.depth.shape
    is_inside = is_pending & (z > PROBE_DEPTH_MARGIN_M)
    is_inside &= (uz >= 0) & (uz < width * z) & (vz >= 0) & (vz < height * z)
    depths = z[is_inside]
    u = np.minimum((uz[is_inside] / depths).astype(np.int32), width - 1)
    v = np.minimum((vz[is_inside] / depths).astype(np.int32), height - 1)
    min_depths = depths * (1 + PROBE_DEPTH_MARGIN_FRACTION) + PROBE_DEPTH_MARGIN_M
    is_pending[is_inside] = view.depth.take(v * width + u) <= min_depths
