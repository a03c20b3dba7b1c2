"""Finds where one keyframe sees through surface that another shows.

It works on a coarse grid of cells over each depth image. Lengths are in grid units.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, Kernel, jitable
from sem_nerf_ros.compute.projection import (
    CX,
    CY,
    FX,
    FY,
    NEAR,
    transform_to_camera,
    unproject_pixel,
)
from sem_nerf_ros.keyframes.pixels import (
    HEIGHT,
    RAY_OCCLUDED,
    WIDTH,
    KeyframeArrays,
    get_depth,
    get_pixel,
)
from sem_nerf_ros.keyframes.store import KeyframeStore

CELL_COLUMNS = 64
CELL_ROWS = 48
CELL_COUNT = CELL_ROWS * CELL_COLUMNS
# The depths of a cell.
CENTER_DEPTH = 0  # of its central pixel
MIN_DEPTH = 1  # the minimum over four pixels
FREE_DEPTH = 2  # up to which the cell and all its neighbours are free
MIN_VISIBLE_SAMPLE_COUNT = 2  # of the four, for a cell to show free space

# A point is seen through if the free depth exceeds its own by MARGIN, by a fraction of the depth,
# and by a multiple of both keyframes' noise.
MARGIN_M = 0.05  # metres
MARGIN_DEPTH_FRACTION = f32(0.015)
MARGIN_NOISE_SIGMAS = f32(4)

# Every second cell is a probe. A result has x, y, z, the spacing and the viewer's cell.
PROBE_ROWS = CELL_ROWS // 2
PROBE_COLUMNS = CELL_COLUMNS // 2
SPACING_COLUMN = 3
VIEWER_CELL_COLUMN = 4
RESULT_SIZE = 5

_CELL_COORDINATES = np.indices((CELL_ROWS, CELL_COLUMNS), np.float32).reshape(2, -1)


class DepthGrid(NamedTuple):
    """One keyframe's cells, on the host."""

    cells: np.ndarray  # (3, CELL_ROWS, CELL_COLUMNS) depths, 0 where unknown
    packed_camera: np.ndarray  # of a camera whose pixels are the cells
    noise: f32  # the standard deviation of inverse depth

    def compute_points(self, channel: int) -> np.ndarray:
        """Return (CELL_COUNT, 3) points. A cell with no depth gives the camera's position."""
        camera = self.packed_camera
        v, u = _CELL_COORDINATES
        z = self.cells[channel].ravel()
        x = (u - camera[CX]) / camera[FX] * z
        y = (v - camera[CY]) / camera[FY] * z
        pose = camera[:12].reshape(3, 4)
        return (pose[:, :3] @ np.stack([x, y, z]) + pose[:, 3:]).T


class Conflict(NamedTuple):
    points: np.ndarray  # (n, 3) surface that the viewer sees through
    spacings: np.ndarray  # (n,) from each point to its neighbours
    cells: np.ndarray  # (n,) the viewer's cell for each point


def sample_depth_grid(keyframe_store: KeyframeStore, keyframe_id: int) -> DepthGrid:
    device = keyframe_store.device
    allocation = keyframe_store.allocations[keyframe_id]
    device_cells = device.empty((3, CELL_COUNT))
    arguments = keyframe_store.arrays, allocation.row, device_cells
    device.run(_sample_cell, CELL_COUNT, *arguments, chunk=CELL_COUNT)
    cells = device.get(device_cells).reshape(3, CELL_ROWS, CELL_COLUMNS)
    # Eroded, so that depth edges and small pose errors are no evidence.
    cells[FREE_DEPTH] = cv2.erode(cells[FREE_DEPTH], np.ones((3, 3), np.uint8))
    pose = keyframe_store.keyframes[keyframe_id].pose
    noise = f32(allocation.depth_noise * keyframe_store.grid_frame.unit_m)
    return DepthGrid(cells, pack_keyframe_camera(keyframe_store, keyframe_id, pose), noise)


def pack_keyframe_camera(
    keyframe_store: KeyframeStore, keyframe_id: int, pose: np.ndarray
) -> np.ndarray:
    """Return `DepthGrid.packed_camera` for the keyframe at `pose`."""
    camera = keyframe_store.keyframes[keyframe_id].camera.resized(CELL_COLUMNS, CELL_ROWS)
    return keyframe_store.grid_frame.pack_camera(camera, pose)


def find_conflict(surface: DepthGrid, viewer: DepthGrid, unit_m: float) -> Conflict | None:
    """Return the part of `surface` that `viewer` sees through, if there is one."""
    results = _find_conflicting_probes(surface, viewer, f32(MARGIN_M / unit_m))
    if not len(results):
        return None
    viewer_cells = results[:, VIEWER_CELL_COLUMN].astype(np.int32)
    return Conflict(results[:, :3], results[:, SPACING_COLUMN], viewer_cells)


@jitable
def get_cell_bounds(keyframes: KeyframeArrays, row: int, cell: int) -> tuple[int, int, int, int]:
    """Return a cell's left, top, right and bottom in pixels. The last two are exclusive."""
    width = keyframes.layout[row, WIDTH]
    height = keyframes.layout[row, HEIGHT]
    cell_column = cell % CELL_COLUMNS
    cell_row = cell // CELL_COLUMNS
    return (
        cell_column * width // CELL_COLUMNS,
        cell_row * height // CELL_ROWS,
        (cell_column + 1) * width // CELL_COLUMNS,
        (cell_row + 1) * height // CELL_ROWS,
    )


@Kernel
def _sample_cell(cell: int, keyframes: KeyframeArrays, row: int, cells: Array) -> None:
    left, top, right, bottom = get_cell_bounds(keyframes, row, cell)
    min_depth = f32(np.inf)
    visible_count = 0
    depth = f32(0)
    for corner in range(3, -1, -1):  # of the top left quadrant; the last is the cell's centre
        u = left if corner & 1 else (left + right) >> 1
        v = top if corner & 2 else (top + bottom) >> 1
        pixel = get_pixel(keyframes, row, u, v)
        depth = get_depth(pixel, keyframes.packed_cameras[row])
        if depth > 0:
            min_depth = min(min_depth, depth)
            if not pixel & RAY_OCCLUDED:
                visible_count += 1
    cells[CENTER_DEPTH, cell] = depth
    cells[MIN_DEPTH, cell] = min_depth if min_depth < np.inf else f32(0)
    cells[FREE_DEPTH, cell] = min_depth if visible_count >= MIN_VISIBLE_SAMPLE_COUNT else f32(0)


@HostFunction
def _find_conflicting_probes(surface: DepthGrid, viewer: DepthGrid, margin: f32) -> np.ndarray:
    """Return (n, RESULT_SIZE) for the probes that are in a 2x2 square of conflicting ones."""
    camera = viewer.packed_camera
    focal_length = np.sqrt(surface.packed_camera[FX] * surface.packed_camera[FY])
    probes = np.empty((PROBE_ROWS, PROBE_COLUMNS, RESULT_SIZE), np.float32)
    is_conflict = np.zeros((PROBE_ROWS, PROBE_COLUMNS), np.bool_)
    is_confirmed = np.zeros((PROBE_ROWS, PROBE_COLUMNS), np.bool_)
    for row in range(PROBE_ROWS):
        for column in range(PROBE_COLUMNS):
            depth = surface.cells[CENTER_DEPTH, 2 * row, 2 * column]
            point = unproject_pixel(surface.packed_camera, 2 * column, 2 * row, depth)
            x, y, z = transform_to_camera(camera, point)
            u = x / z * camera[FX] + camera[CX] + f32(0.5)
            v = y / z * camera[FY] + camera[CY] + f32(0.5)
            is_in_image = (u >= 0) & (u < CELL_COLUMNS) & (v >= 0) & (v < CELL_ROWS)
            if not ((depth > 0) & (z > camera[NEAR]) & is_in_image):
                continue
            free_depth = viewer.cells[FREE_DEPTH, np.uint32(v), np.uint32(u)]
            noise = surface.noise * depth * depth + viewer.noise * free_depth * free_depth
            tolerance = margin + MARGIN_DEPTH_FRACTION * z + MARGIN_NOISE_SIGMAS * noise
            if not free_depth - z > tolerance:
                continue

            probe = probes[row, column]
            probe[0], probe[1], probe[2] = point
            probe[SPACING_COLUMN] = 2 * depth / focal_length
            probe[VIEWER_CELL_COLUMN] = int(v) * CELL_COLUMNS + int(u)
            is_conflict[row, column] = True
            if row and column and is_conflict[row - 1 : row + 1, column - 1 : column + 1].all():
                is_confirmed[row - 1 : row + 1, column - 1 : column + 1] = True
    return probes.reshape(-1, RESULT_SIZE)[np.flatnonzero(is_confirmed)[::-1]]
