"""The cells that a changing set of points covers, recomputed only around the points that change."""

from __future__ import annotations

import math
from collections.abc import Iterator

import cv2
import numpy as np

from sem_nerf_ros.navigation.geometry import Geometry
from sem_nerf_ros.navigation.grid import GridLayout, close_gaps

TILE_SIDE_CELLS = 32
ROUNDING_TOLERANCE = 1e-4

Window = tuple[slice, slice]


class ZoneRaster:
    """`cells` are the (h, w) cells within `margin_m` of the selected points' cells."""

    def __init__(self, geometry: Geometry, layout: GridLayout, margin_m: float) -> None:
        self._points = geometry.points
        self._layout = layout
        self._margin_m = margin_m
        self._closing_radius_cells = layout.compute_closing_radius(geometry.spacing_m)
        self._is_selected = np.zeros(len(geometry.points), bool)
        self._point_counts = np.zeros(layout.shape, np.int32)
        self.cells = np.zeros(layout.shape, bool)

    def update_points(self, indices: np.ndarray, is_selected: np.ndarray) -> None:
        """Select or deselect the points at the distinct (m,) `indices`."""
        has_changed = self._is_selected[indices] != is_selected
        indices, is_selected = indices[has_changed], is_selected[has_changed]
        if not len(indices):
            return
        self._is_selected[indices] = is_selected
        rows, columns = self._layout.find_cells(self._points.take(indices, axis=0))
        increments = np.where(is_selected, np.int32(1), np.int32(-1))
        np.add.at(self._point_counts.ravel(), rows * self._layout.shape[1] + columns, increments)
        reach_cells = 2 * self._closing_radius_cells
        reach_cells += math.ceil(self._margin_m / self._layout.resolution_m) + 1
        for window in self._find_windows(rows, columns):
            output, source = (
                _expand_window(window, reach_cells),
                _expand_window(window, 2 * reach_cells),
            )
            top, left = (inner.start - outer.start for inner, outer in zip(output, source))
            height, width = self.cells[output].shape
            self.cells[output] = self._compute_cells(source)[
                top : top + height, left : left + width
            ]

    def _find_windows(self, rows: np.ndarray, columns: np.ndarray) -> Iterator[Window]:
        """Yield the bounds of each group of adjacent tiles that hold any of these cells."""
        has_cell = np.zeros([side // TILE_SIDE_CELLS + 1 for side in self._layout.shape], np.uint8)
        has_cell[rows // TILE_SIDE_CELLS, columns // TILE_SIDE_CELLS] = 1
        boxes = cv2.connectedComponentsWithStats(has_cell)[2][1:, :4] * TILE_SIDE_CELLS
        for left, top, width, height in boxes.tolist():
            yield slice(top, top + height), slice(left, left + width)

    def _compute_cells(self, window: Window) -> np.ndarray:
        is_covered = close_gaps(self._point_counts[window] > 0, self._closing_radius_cells)
        if not (self._margin_m and is_covered.any()):
            return is_covered
        return self._layout.compute_distances(is_covered) <= self._margin_m + ROUNDING_TOLERANCE


def _expand_window(window: Window, cell_count: int) -> Window:
    rows, columns = (slice(max(s.start - cell_count, 0), s.stop + cell_count) for s in window)
    return rows, columns
