"""Marking voxels as stale before a rebuild, and clearing those that it did not overwrite.

A stale voxel keeps its value, so the map has no holes meanwhile. Its weight is at most `FADED`,
so the first keyframe that sees it overwrites it.
"""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.compute.vector import zero_vector
from sem_nerf_ros.compute.voxel_formats import (
    COLOR_WEIGHT_CHANNEL,
    load_scalar,
    store_features,
    store_scalar,
)
from sem_nerf_ros.field.blocks import GEOMETRY_LAYER, SEMANTIC_LAYER, VOXELS_PER_BLOCK, get_slot
from sem_nerf_ros.field.grid import GridArrays, SparseGrid
from sem_nerf_ros.field.quantization import INVALIDATED_WEIGHT


def mark_stale(grid: SparseGrid, nodes: np.ndarray) -> None:
    grid.device.run(_reset_weights, len(nodes), grid.arrays, grid.device.put(nodes))


def clear_stale(grid: SparseGrid, nodes: np.ndarray) -> np.ndarray:
    """Zero the stale voxels of `nodes`. Return (n, 2) flags: which layers have no voxel left."""
    device = grid.device
    is_used = device.zeros((len(nodes), 2), np.int32)
    device.run(_clear_stale_voxels, len(nodes), grid.arrays, device.put(nodes), is_used)
    return device.get(is_used) == 0


@jitable
def _invalidate_weight(weights: Array, index: int | tuple[int, int]) -> None:
    store_scalar(weights, index, min(load_scalar(weights, index), INVALIDATED_WEIGHT))


@Kernel
def _reset_weights(i: int, grid: GridArrays, nodes: Array) -> None:
    first_voxel = get_slot(grid.tree, nodes[i], GEOMETRY_LAYER) * VOXELS_PER_BLOCK
    if first_voxel:
        for voxel in range(first_voxel, first_voxel + VOXELS_PER_BLOCK):
            _invalidate_weight(grid.geometry_weight, voxel)
            _invalidate_weight(grid.color, (voxel, COLOR_WEIGHT_CHANNEL))

    first_voxel = get_slot(grid.tree, nodes[i], SEMANTIC_LAYER) * VOXELS_PER_BLOCK
    if first_voxel:
        for voxel in range(first_voxel, first_voxel + VOXELS_PER_BLOCK):
            _invalidate_weight(grid.feature_weight, voxel)


@Kernel
def _clear_stale_voxels(i: int, grid: GridArrays, nodes: Array, is_used: Array) -> None:
    """The comparisons are written so that a NaN weight counts as stale."""
    first_voxel = get_slot(grid.tree, nodes[i], GEOMETRY_LAYER) * VOXELS_PER_BLOCK
    if first_voxel:
        for voxel in range(first_voxel, first_voxel + VOXELS_PER_BLOCK):
            if load_scalar(grid.geometry_weight, voxel) > INVALIDATED_WEIGHT:
                is_used[i, GEOMETRY_LAYER] = 1
            else:
                grid.geometry[voxel] = 0
                grid.geometry_weight[voxel] = 0
            if not load_scalar(grid.color, (voxel, COLOR_WEIGHT_CHANNEL)) > INVALIDATED_WEIGHT:
                for column in range(grid.color.shape[1]):
                    grid.color[voxel, column] = 0

    first_voxel = get_slot(grid.tree, nodes[i], SEMANTIC_LAYER) * VOXELS_PER_BLOCK
    if first_voxel:
        for voxel in range(first_voxel, first_voxel + VOXELS_PER_BLOCK):
            if load_scalar(grid.feature_weight, voxel) > INVALIDATED_WEIGHT:
                is_used[i, SEMANTIC_LAYER] = 1
            else:
                store_features(grid.features, voxel, zero_vector())
                grid.feature_weight[voxel] = 0
