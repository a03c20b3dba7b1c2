"""Space that a keyframe shows to be empty: a coarse region of cells, and an exact test in it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from scipy import ndimage

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import ZERO, Point
from sem_nerf_ros.compute.scalar import floor
from sem_nerf_ros.keyframes.pixels import (
    DEPTH_NOISE,
    KeyframeArrays,
    get_clamped_pixel,
    get_depth,
    project_to_image,
)

DILATION_CELLS = 3  # enough to reach from the contradicted points of an object down to the floor
MAX_CELLS_PER_AXIS = 100  # before dilation

MIN_CLEARANCE_UNITS = f32(1.5)
MIN_CLEARANCE_SIGMAS = f32(4)  # standard deviations of depth noise, added to MIN_CLEARANCE_UNITS
MIN_VALID_SAMPLE_COUNT = 4  # of the 3x3 depth samples
UNBOUNDED_CLEARANCE_UNITS = f32(1e6)


class CellRegion:
    """The cubic cells around some points, divided into connected components.

    The region contains only the components that `include_components` has selected.
    """

    def __init__(self, points: np.ndarray, min_cell_size: float) -> None:
        """`points` is (n, 3), in the unit of `min_cell_size`."""
        extent = float(np.ptp(points, axis=0).max())
        self.cell_size = max(min_cell_size, extent / MAX_CELLS_PER_AXIS)
        # The outermost cells stay empty, since points outside the array are clipped to them.
        self.corner = points.min(axis=0) - (DILATION_CELLS + 1.5) * self.cell_size
        indices = self._compute_cell_indices(points)
        is_occupied = np.zeros(indices.max(axis=0) + DILATION_CELLS + 2, bool)
        is_occupied[tuple(indices.T)] = True
        dilated = ndimage.maximum_filter(is_occupied, 2 * DILATION_CELLS + 1)
        self._components, component_count = ndimage.label(dilated)
        self._is_included = np.zeros(component_count + 1, bool)

    @property
    def cells(self) -> np.ndarray:
        """A 3D uint8 array that is 1 inside the region."""
        return self._is_included[self._components].view(np.uint8)

    def include_components(self, points: np.ndarray) -> None:
        self._is_included[self._find_components(points)] = True

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self._is_included[self._find_components(points)]

    def contains_with_margin(self, points: np.ndarray) -> np.ndarray:
        """Return whether each point is at least half a cell inside, along every axis."""
        offsets = np.vstack([np.eye(3), -np.eye(3)]) / 2 * self.cell_size
        return np.all([self.contains(points + offset) for offset in offsets], axis=0)

    def _compute_cell_indices(self, points: np.ndarray) -> np.ndarray:
        return ((points - self.corner) / self.cell_size).astype(int)

    def _find_components(self, points: np.ndarray) -> np.ndarray:
        indices = tuple(self._compute_cell_indices(points).T)
        flat_indices = np.ravel_multi_index(indices, self._components.shape, mode="clip")
        return self._components.take(flat_indices)


class FreeSpaceRegion(NamedTuple):
    """A `CellRegion` in grid units and the keyframe that sees through it, for kernels."""

    cells: Array
    corner: Point
    cell_size: f32
    keyframe_row: int  # the keyframe's row in `KeyframeArrays`, or -1 if the whole region is empty
    outline_tolerance_px: int  # the uncertainty of that keyframe's outlines, in pixels


@jitable
def _contains_point(region: FreeSpaceRegion, point: Point) -> bool:
    i = floor((point[0] - region.corner[0]) / region.cell_size)
    j = floor((point[1] - region.corner[1]) / region.cell_size)
    k = floor((point[2] - region.corner[2]) / region.cell_size)
    shape = region.cells.shape
    is_in_bounds = 0 <= i < shape[0] and 0 <= j < shape[1] and 0 <= k < shape[2]
    return is_in_bounds and region.cells[i, j, k] != 0


@jitable
def compute_clearance(
    region: FreeSpaceRegion, keyframes: KeyframeArrays, point: Point, point_noise: f32
) -> f32:
    """Return how many grid units the region's keyframe sees beyond `point`.

    It is 0 outside the region, and if noise could explain any of the 3x3 depths around the point's
    pixel. `point_noise` is the standard deviation of `point` in grid units.
    """
    if not _contains_point(region, point):
        return ZERO
    row = region.keyframe_row
    if row < 0:
        return UNBOUNDED_CLEARANCE_UNITS
    u, v, z, is_in_image = project_to_image(keyframes, row, point)
    if not is_in_image:
        return ZERO
    packed_camera = keyframes.packed_cameras[row]
    min_depth = f32(np.inf)
    valid_count = 0
    for sample in range(9):
        sample_u = int(u) + (sample % 3 - 1) * region.outline_tolerance_px
        sample_v = int(v) + (sample // 3 - 1) * region.outline_tolerance_px
        depth = get_depth(get_clamped_pixel(keyframes, row, sample_u, sample_v), packed_camera)
        if depth > 0:
            noise = point_noise + keyframes.noise[row, DEPTH_NOISE] * depth * depth
            if depth - z < MIN_CLEARANCE_UNITS + MIN_CLEARANCE_SIGMAS * noise:
                return ZERO
            min_depth = min(min_depth, depth)
            valid_count += 1
    return min_depth - z if valid_count >= MIN_VALID_SAMPLE_COUNT else ZERO
