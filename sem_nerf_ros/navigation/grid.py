"""2D grids in the level frame. Rows run along y and columns along x, as in an OccupancyGrid."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from sem_nerf_ros.core.errors import InputError

# The cell values of nav_msgs/OccupancyGrid.
OCCUPIED = 100
FREE = 0
UNKNOWN = -1
MAX_CELL_COUNT = 1 << 26
BOUNDS_STEP_M = 4.0  # Nav2 resizes its costmap for each new size or origin
BOUNDS_PADDING_M = 1.0  # between the outermost surface and the bounds


@dataclass(frozen=True)
class Mask:
    cells: np.ndarray  # (h, w) int8
    origin: tuple[float, float]  # the outer corner of cell (0, 0), a multiple of the resolution
    resolution: float
    # The pose of the frame that the cells lie in. It is the identity unless the map is tilted.
    T_map_level: np.ndarray = field(default_factory=lambda: np.eye(4))
    elevation: float = 0.0  # the z in that frame at which to draw the cells, in metres

    def clear_free_cells(self) -> Mask:
        """Return a copy in which every FREE cell is UNKNOWN."""
        return replace(self, cells=np.where(self.cells == FREE, np.int8(UNKNOWN), self.cells))


@dataclass(frozen=True)
class GridLayout:
    corner: tuple[int, int]  # the x and y index of cell (0, 0), counted from the frame's origin
    shape: tuple[int, int]  # rows, columns
    resolution_m: float

    @classmethod
    def from_bounds(
        cls, bounds: np.ndarray | None, resolution_m: float, setting_name: str
    ) -> GridLayout:
        """Cover the (2, 2) low and high corner. An error names `setting_name` as the remedy."""
        if bounds is None:
            return cls((0, 0), (1, 1), resolution_m)
        low, high = np.round(bounds / resolution_m).astype(np.int64)
        width, height = np.maximum(high - low, 1).tolist()
        if width * height > MAX_CELL_COUNT:
            raise InputError(f"a grid of {width}x{height} cells is too large; raise {setting_name}")
        return cls((int(low[0]), int(low[1])), (height, width), resolution_m)

    def find_cells(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and columns under (..., 2 or 3) `positions`, clamped to the grid."""
        columns = np.floor(positions[..., 0] / self.resolution_m).astype(np.int64) - self.corner[0]
        rows = np.floor(positions[..., 1] / self.resolution_m).astype(np.int64) - self.corner[1]
        return rows.clip(0, self.shape[0] - 1), columns.clip(0, self.shape[1] - 1)

    def compute_centers(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the (..., 2) positions of the cells' centres."""
        return (np.stack([columns, rows], axis=-1) + self.corner + 0.5) * self.resolution_m

    def find_window(self, center: np.ndarray, radius_m: float) -> tuple[slice, slice]:
        """Return the rows and columns of the square around the position `center`."""
        rows, columns = self.find_cells(center[:2] + np.array([[-radius_m], [radius_m]]))
        return slice(rows[0], rows[1] + 1), slice(columns[0], columns[1] + 1)

    def rasterize_points(
        self, points: np.ndarray, spacing_m: float, radius_m: float = 0.0
    ) -> np.ndarray:
        """Return the (h, w) cells within `radius_m` along x and y of the (n, 3) `points`.

        The holes between points that are `spacing_m` apart are closed.
        """
        is_hit = np.zeros(self.shape, np.uint8)
        steps = np.linspace(-radius_m, radius_m, math.ceil(2 * radius_m / self.resolution_m) + 1)
        indices = [self.find_cells(points[:, :2] + step) for step in steps]
        for (rows, _), (_, columns) in itertools.product(indices, repeat=2):
            is_hit[rows, columns] = 1
        return close_gaps(is_hit, self.compute_closing_radius(spacing_m))

    def compute_closing_radius(self, spacing_m: float) -> int:
        """Return the radius in cells that closes the holes between points `spacing_m` apart."""
        spacing_cells = spacing_m / self.resolution_m
        return math.ceil(spacing_cells / 2) if spacing_cells > 0.5 else 0

    def compute_distances(self, is_source: np.ndarray) -> np.ndarray:
        """Return the (h, w) distances in metres between cell centres to the nearest source."""
        is_other = (~is_source).view(np.uint8)
        return cv2.distanceTransform(is_other, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) * np.float32(
            self.resolution_m
        )

    def create_mask(self, cells: np.ndarray, T_map_level: np.ndarray, elevation_m: float) -> Mask:
        origin = self.corner[0] * self.resolution_m, self.corner[1] * self.resolution_m
        return Mask(cells, origin, self.resolution_m, T_map_level, elevation_m)


def close_gaps(is_set: np.ndarray, radius_cells: int) -> np.ndarray:
    """Return the morphological closing of an (h, w) mask by a square."""
    kernel = np.ones((2 * radius_cells + 1, 2 * radius_cells + 1), np.uint8)
    return cv2.morphologyEx(is_set.view(np.uint8), cv2.MORPH_CLOSE, kernel) > 0


def extend_bounds(bounds: np.ndarray | None, points: np.ndarray) -> np.ndarray | None:
    """Return the (2, 2) low and high corner, grown in whole steps to hold the (n, 3) `points`."""
    if not len(points):
        return bounds
    extremes = np.array([[points[:, axis].min(), points[:, axis].max()] for axis in range(2)]).T
    low = np.floor((extremes[0] - BOUNDS_PADDING_M) / BOUNDS_STEP_M) * BOUNDS_STEP_M
    high = np.ceil((extremes[1] + BOUNDS_PADDING_M) / BOUNDS_STEP_M) * BOUNDS_STEP_M
    # Bounds that the surface has left, as after a correction into another frame, are discarded.
    if bounds is None or (low > bounds[1]).any() or (high < bounds[0]).any():
        return np.array([low, high])
    return np.array([np.minimum(low, bounds[0]), np.maximum(high, bounds[1])])
