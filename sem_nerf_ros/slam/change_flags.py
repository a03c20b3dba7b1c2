"""The flags that record a change of the world in the pixels of older keyframes.

`SURFACE_REMOVED` keeps replay and rebuilds from using a pixel whose surface has left.
`RAY_OCCLUDED` keeps a ray that passes through a newer surface from carving it.
"""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.compute.projection import unproject_pixel
from sem_nerf_ros.keyframes.free_space import FreeSpaceRegion, compute_clearance
from sem_nerf_ros.keyframes.pixels import (
    DEPTH_NOISE,
    FIRST_TILE,
    RAY_OCCLUDED,
    SURFACE_REMOVED,
    TILE_SIZE,
    WIDTH,
    KeyframeArrays,
    count_tile_columns,
    get_depth,
    get_pixel,
)
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.slam.depth_conflicts import get_cell_bounds


def flag_removed_surface(
    store: KeyframeStore, keyframe_id: int, cells: np.ndarray, free_space: FreeSpaceRegion
) -> None:
    """Flag the pixels of (n,) depth grid `cells` whose points lie in `free_space`."""
    row = store.prepare_write(keyframe_id).row
    device = store.device
    device.run(_flag_removed_cell, len(cells), store.arrays, row, device.put(cells), free_space)


def flag_occluded_rays(store: KeyframeStore, keyframe_id: int, cells: np.ndarray) -> None:
    """Flag all pixels of (n,) depth grid `cells`."""
    row = store.prepare_write(keyframe_id).row
    device = store.device
    device.run(_flag_occluded_cell, len(cells), store.arrays, row, device.put(cells))


def clear_flags(store: KeyframeStore, keyframe_id: int) -> None:
    flags = SURFACE_REMOVED
    # An evicted keyframe cannot set RAY_OCCLUDED again, and without it training carves its surface.
    if not store.evicted_count:
        flags |= RAY_OCCLUDED
    tiles = store.prepare_write(keyframe_id).tile_slice
    store.arrays.pixels[tiles] &= ~flags


@jitable
def _set_flag(keyframes: KeyframeArrays, row: int, u: int, v: int, flag: int) -> None:
    tile_columns = count_tile_columns(keyframes.layout[row, WIDTH])
    tile = keyframes.layout[row, FIRST_TILE] + v // TILE_SIZE * tile_columns + u // TILE_SIZE
    keyframes.pixels[tile, v % TILE_SIZE * TILE_SIZE + u % TILE_SIZE] |= flag


@Kernel
def _flag_removed_cell(
    i: int, keyframes: KeyframeArrays, row: int, cells: Array, free_space: FreeSpaceRegion
) -> None:
    left, top, right, bottom = get_cell_bounds(keyframes, row, cells[i])
    packed_camera = keyframes.packed_cameras[row]
    inverse_depth_noise = keyframes.noise[row, DEPTH_NOISE]
    for v in range(top, bottom):
        for u in range(left, right):
            depth = get_depth(get_pixel(keyframes, row, u, v), packed_camera)
            if depth > 0:
                point = unproject_pixel(packed_camera, u, v, depth)
                depth_noise = inverse_depth_noise * depth * depth
                if compute_clearance(free_space, keyframes, point, depth_noise) > 0:
                    _set_flag(keyframes, row, u, v, SURFACE_REMOVED)


@Kernel
def _flag_occluded_cell(i: int, keyframes: KeyframeArrays, row: int, cells: Array) -> None:
    left, top, right, bottom = get_cell_bounds(keyframes, row, cells[i])
    for v in range(top, bottom):
        for u in range(left, right):
            _set_flag(keyframes, row, u, v, RAY_OCCLUDED)
