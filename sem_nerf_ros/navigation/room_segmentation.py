"""Divides the observed floor plan into rooms, at the narrow openings between walls.

Rooms are the watershed basins of the distance to the nearest wall. No label is used.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet

from sem_nerf_ros.navigation.geometry import Geometry
from sem_nerf_ros.navigation.grid import GridLayout, close_gaps

RESOLUTION_M = 0.05
NO_ROOM = 0
WALL_BAND_M = (1.3, 1.9)  # above most furniture, and below lintels
MIN_LOW_WALL_HEIGHT_M = 0.7  # of surface without a top, for a camera that never looked higher
FURNITURE_TOP_BAND_M = (0.3, 1.3)
FURNITURE_TOP_RADIUS_M = 0.15
MIN_WALL_LENGTH_M = 0.8  # a shorter one that stands alone is a lamp, a plant or a pillar
UNSEEN_GAP_RADIUS_CELLS = 6
MAX_DOORWAY_WIDTH_M = 1.5
MIN_DOORWAY_WIDTH_M = 0.45
MAX_DOORWAY_FRACTION = 0.8  # of the width of the narrower room
MIN_ROOM_AREA_M2 = 1.5
MIN_ROOM_GROUND_M2 = 0.3
MAX_ROOM_DISTANCE_M = 0.8  # from a room to what belongs to it, such as a built-in cabinet
NEIGHBOR_OFFSETS = tuple(itertools.product((-1, 0, 1), repeat=2))


@dataclass(frozen=True)
class Opening:
    room_indices: tuple[int, int]
    ends: np.ndarray  # (2, 2) positions


@dataclass(frozen=True)
class FloorPlan:
    """Rooms are numbered from 1, and row `i - 1` of `centers` is that of room `i`."""

    layout: GridLayout
    room_indices: np.ndarray  # (h, w), or NO_ROOM
    nearest_room_indices: np.ndarray  # (h, w), also for the cells in and near walls
    is_wall: np.ndarray  # (h, w)
    centers: np.ndarray  # (k, 2) the position in each room that is farthest from its outline
    openings: list[Opening]

    def find_room_indices(self, points: np.ndarray) -> np.ndarray:
        return self.nearest_room_indices[self.layout.find_cells(points)]


def get_floor_plan(geometry: Geometry) -> FloorPlan:
    return geometry.memo.get_value("floor plan", lambda: _compute_floor_plan(geometry))


def _compute_floor_plan(geometry: Geometry) -> FloorPlan:
    layout = geometry.create_layout(RESOLUTION_M, "voxel_size")
    is_wall = _find_walls(geometry, layout)
    has_ground = geometry.rasterize_points(layout, geometry.is_ground)
    is_seen = geometry.rasterize_points(layout, geometry.is_measured)
    is_interior = ndimage.binary_fill_holes(close_gaps(is_seen, UNSEEN_GAP_RADIUS_CELLS)) & ~is_wall
    widths_m = np.where(is_interior, 2 * layout.compute_distances(is_wall), 0)
    room_indices = _merge_basins(_find_basins(widths_m), widths_m, has_ground)

    distances, nearest = ndimage.distance_transform_edt(
        room_indices == NO_ROOM, RESOLUTION_M, return_indices=True
    )
    nearest_indices = np.where(
        distances <= MAX_ROOM_DISTANCE_M, room_indices[tuple(nearest)], NO_ROOM
    )
    centers = [
        _find_center(layout, room_indices[window] == index, window)
        for index, window in enumerate(ndimage.find_objects(room_indices), start=1)
    ]
    openings = _find_openings(layout, room_indices, widths_m)
    return FloorPlan(
        layout, room_indices, nearest_indices, is_wall, np.reshape(centers, (-1, 2)), openings
    )


def _find_walls(geometry: Geometry, layout: GridLayout) -> np.ndarray:
    heights = geometry.heights
    is_high = geometry.is_vertical & (heights >= WALL_BAND_M[0]) & (heights <= WALL_BAND_M[1])
    is_wall = geometry.rasterize_points(layout, is_high, geometry.spacing_m / 2)

    low_cells = layout.find_cells(
        geometry.points[geometry.is_vertical & (heights < WALL_BAND_M[0])]
    )
    counts = np.bincount(np.ravel_multi_index(low_cells, layout.shape), minlength=is_wall.size)
    surface_heights_m = counts.reshape(layout.shape) * geometry.spacing_m**2 / RESOLUTION_M
    is_top = ~geometry.is_vertical & (geometry.normals[:, 2] > 0)
    is_top &= (heights >= FURNITURE_TOP_BAND_M[0]) & (heights <= FURNITURE_TOP_BAND_M[1])
    top_distances_m = layout.compute_distances(geometry.rasterize_points(layout, is_top))
    is_wall |= (surface_heights_m >= MIN_LOW_WALL_HEIGHT_M) & (
        top_distances_m > FURNITURE_TOP_RADIUS_M
    )

    _, components, stats, _ = cv2.connectedComponentsWithStats(close_gaps(is_wall, 2).view("u1"))
    lengths_m = np.hypot(stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT]) * RESOLUTION_M
    return (components > 0) & (lengths_m >= MIN_WALL_LENGTH_M)[np.asarray(components, np.int32)]


def _find_basins(widths_m: np.ndarray) -> np.ndarray:
    """Number the (h, w) cells by the maximum that steepest ascent reaches; 0 where width is 0."""
    rows, columns = np.nonzero(widths_m)
    padded = np.pad(widths_m, 1)
    neighbors = np.stack([padded[rows + 1 + i, columns + 1 + j] for i, j in NEIGHBOR_OFFSETS])
    slopes = (neighbors - widths_m[rows, columns]).T / np.hypot(
        *np.transpose(NEIGHBOR_OFFSETS)
    ).clip(1)
    # A tie goes to the first offset, so that a plateau drains one way and has no cycle.
    row_steps, column_steps = np.array(NEIGHBOR_OFFSETS)[slopes.argmax(axis=1)].T
    basins = np.zeros(widths_m.shape, np.int32)
    basins[rows, columns] = np.arange(len(rows))
    parents = basins[rows + row_steps, columns + column_steps]
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    basins[rows, columns] = np.unique(parents, return_inverse=True)[1] + 1
    return basins


def _find_borders(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (m, 2) sorted pairs of adjacent non-zero `indices`, and (m, 2) cells at each."""
    pairs, cells = [], []
    for first, second in ((indices[:-1], indices[1:]), (indices[:, :-1], indices[:, 1:])):
        is_border = (first != second) & (first > 0) & (second > 0)
        pairs.append(np.c_[first[is_border], second[is_border]])
        cells.append(np.argwhere(is_border))
    return np.sort(np.vstack(pairs), axis=1), np.vstack(cells)


def _merge_basins(basins: np.ndarray, widths_m: np.ndarray, has_ground: np.ndarray) -> np.ndarray:
    """Merge basins, widest border first, unless the border is a doorway between two rooms."""
    basin_count = int(basins.max()) + 1
    peaks_m = np.zeros(basin_count, widths_m.dtype)
    np.maximum.at(peaks_m, basins.ravel(), widths_m.ravel())
    areas_m2 = np.bincount(basins.ravel()) * RESOLUTION_M**2
    ground_m2 = np.bincount(basins[has_ground], minlength=basin_count) * RESOLUTION_M**2
    pairs, cells = _find_borders(basins)
    saddles_m = widths_m[tuple(cells.T)]
    order = np.argsort(-saddles_m, kind="stable")
    _, first_rows = np.unique(pairs[order] @ np.array([basin_count, 1]), return_index=True)
    order = order[np.sort(first_rows)]
    sets = DisjointSet(range(basin_count))

    def is_room(root: int) -> bool:
        return areas_m2[root] >= MIN_ROOM_AREA_M2 and ground_m2[root] >= MIN_ROOM_GROUND_M2

    for is_absorbing in (False, True):  # the second pass attaches what is too small for a room
        for pair, saddle_m in zip(pairs[order].tolist(), saddles_m[order].tolist()):
            a, b = sets[pair[0]], sets[pair[1]]
            if is_absorbing:
                should_merge = saddle_m >= MIN_DOORWAY_WIDTH_M and not (is_room(a) and is_room(b))
            else:
                room_width_m = min(peaks_m[a], peaks_m[b])
                should_merge = saddle_m > min(
                    MAX_DOORWAY_WIDTH_M, MAX_DOORWAY_FRACTION * room_width_m
                )
            if should_merge and sets.merge(a, b):
                peaks_m[[a, b]] = max(peaks_m[a], peaks_m[b])
                areas_m2[[a, b]] = areas_m2[a] + areas_m2[b]
                ground_m2[[a, b]] = ground_m2[a] + ground_m2[b]
    roots = [sets[basin] if is_room(sets[basin]) else NO_ROOM for basin in range(basin_count)]
    return np.unique(roots, return_inverse=True)[1].astype(np.int32)[basins]


def _find_center(
    layout: GridLayout, is_inside: np.ndarray, window: tuple[slice, slice]
) -> np.ndarray:
    distances = ndimage.distance_transform_edt(np.pad(is_inside, 1))[1:-1, 1:-1]
    row, column = np.unravel_index(distances.argmax(), distances.shape)
    return layout.compute_centers(row + window[0].start, column + window[1].start)


def _find_openings(
    layout: GridLayout, room_indices: np.ndarray, widths_m: np.ndarray
) -> list[Opening]:
    """Return each connected stretch of border between two rooms that is as wide as a door."""
    pairs, cells = _find_borders(room_indices)
    is_border = np.zeros(layout.shape, bool)
    is_border[tuple(cells.T)] = True
    stretches = ndimage.label(is_border, np.ones((3, 3)))[0][tuple(cells.T)]
    keys = np.c_[pairs, stretches]
    openings = []
    for key in np.unique(keys, axis=0):
        rows, columns = cells[(keys == key).all(axis=1)].T
        positions = layout.compute_centers(rows, columns)
        first = positions[np.linalg.norm(positions - positions.mean(axis=0), axis=1).argmax()]
        lengths_m = np.linalg.norm(positions - first, axis=1)
        if min(widths_m[rows, columns].max(), lengths_m.max()) >= MIN_DOORWAY_WIDTH_M:
            ends = np.array([first, positions[lengths_m.argmax()]])
            openings.append(Opening((int(key[0]), int(key[1])), ends))
    return openings
