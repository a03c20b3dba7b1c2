"""The grid as 16-bit integers, for storage.

A value v is stored as round(scale * v), and a weight w as round(8 * w^(1/4)). Packing rounds the
live values too, though not the weights, so that a loaded map renders exactly as the saved one.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.compute.primitives import HALF
from sem_nerf_ros.compute.scalar import floor
from sem_nerf_ros.compute.vector import VECTOR_WIDTH, get_lane
from sem_nerf_ros.compute.voxel_formats import (
    COLOR_WEIGHT_CHANNEL,
    load_color,
    load_scalar,
    store_color,
    store_scalar,
)
from sem_nerf_ros.field.blocks import GEOMETRY_LAYER, SEMANTIC_LAYER, VOXELS_PER_BLOCK
from sem_nerf_ros.field.grid import GridArrays, SparseGrid

# The weight of a voxel that a rebuild has invalidated. It is below that of any view.
INVALIDATED_WEIGHT = f32(2**-16)
_INVALIDATED_CODE = 1  # larger weights are stored as 2 or more
_WEIGHT_ROOT_SCALE = f32(8)
_GEOMETRY_SCALE = f32(64)
_COLOR_SCALE = f32(256)
_FEATURE_SCALE = f32(8)
_MAX_CODE = f32(32000)
_UNLIMITED_BYTES = 1 << 62


class VoxelCodes(NamedTuple):
    """(voxels, columns) int16 for each array of `GridArrays`."""

    geometry: Array
    geometry_weight: Array
    color: Array
    features: Array
    feature_weight: Array


# In the order of `VoxelCodes`. They are part of the map format.
_COLUMN_COUNTS_BY_KEY = {
    "grid.geometry": 1,
    "grid.geometry_weight": 1,
    "grid.color": 4,
    "grid.features": VECTOR_WIDTH,
    "grid.feature_weight": 1,
}


def pack_grid(grid: SparseGrid) -> dict[str, np.ndarray]:
    tree = grid.blocks.get_trimmed_tree()
    arrays = {
        "blocks.place": tree.block_index[1:].copy(),
        "blocks.slots": tree.links[1:, :, 0].copy(),
        "blocks.measured": tree.measured[1:].copy(),
    }
    codes = VoxelCodes._make(
        grid.device.empty((len(grid.get_block_view(name)) * VOXELS_PER_BLOCK, count), np.int16)
        for name, count in zip(VoxelCodes._fields, _COLUMN_COUNTS_BY_KEY.values())
    )
    _convert_grid(grid, codes, is_packing=True)
    return arrays | dict(zip(_COLUMN_COUNTS_BY_KEY, map(grid.device.get, codes)))


def unpack_grid(grid: SparseGrid, arrays: dict[str, np.ndarray]) -> None:
    """Load `arrays` into an empty `grid`, ignoring its budget. Node and slot numbers persist."""
    block_indices = arrays["blocks.place"]
    budget_bytes = grid.budget_bytes
    grid.budget_bytes = _UNLIMITED_BYTES
    grid.allocate(block_indices)
    grid.blocks.tree.measured[1 : len(block_indices) + 1] = arrays["blocks.measured"]
    for layer in (GEOMETRY_LAYER, SEMANTIC_LAYER):
        slots = arrays["blocks.slots"][:, layer]
        rows_in_slot_order = np.argsort(slots)[np.count_nonzero(slots == 0) :]
        grid.allocate(block_indices[rows_in_slot_order], layer)
    grid.budget_bytes = budget_bytes
    for name, (key, count) in zip(VoxelCodes._fields, _COLUMN_COUNTS_BY_KEY.items()):
        expected_shape = len(grid.get_block_view(name)) * VOXELS_PER_BLOCK, count
        if arrays[key].shape != expected_shape:
            raise ValueError(f"{key} has shape {arrays[key].shape}, not {expected_shape}")
    codes = VoxelCodes._make(grid.device.put(arrays[key]) for key in _COLUMN_COUNTS_BY_KEY)
    _convert_grid(grid, codes, is_packing=False)


def _convert_grid(grid: SparseGrid, codes: VoxelCodes, is_packing: bool) -> None:
    arguments = grid.arrays, codes, is_packing
    # Fixed-point geometry and colour already have the resolution of the codes.
    is_decoding = not (is_packing and grid.device.has_fixed_point_voxels)
    grid.device.run(_convert_geometry, len(codes.geometry), *arguments, is_decoding, chunk=1 << 14)
    grid.device.run(_convert_features, len(codes.features), *arguments, chunk=1 << 12)


@jitable
def _encode_value(value: f32, scale: f32) -> int:
    return floor(min(max(value * scale, -_MAX_CODE), _MAX_CODE) + HALF)


@jitable
def _encode_weight(weight: f32) -> int:
    code = _encode_value(f32(math.sqrt(f32(math.sqrt(abs(weight))))), _WEIGHT_ROOT_SCALE)
    return max(code, _INVALIDATED_CODE + 1) if weight > INVALIDATED_WEIGHT else int(weight > 0)


@jitable
def _decode_weight(code: int) -> f32:
    square_root = f32(code) * f32(code) / (_WEIGHT_ROOT_SCALE * _WEIGHT_ROOT_SCALE)
    return INVALIDATED_WEIGHT if code == _INVALIDATED_CODE else square_root * square_root


@Kernel
def _convert_geometry(
    item: int, grid: GridArrays, codes: VoxelCodes, is_packing: bool, is_decoding: bool
) -> None:
    """Convert one voxel of the geometry layer. Packing leaves its weights unchanged."""
    voxel = np.uint32(item)
    color_weight_index = voxel, COLOR_WEIGHT_CHANNEL
    if is_packing:
        codes.geometry[voxel, 0] = _encode_value(load_scalar(grid.geometry, voxel), _GEOMETRY_SCALE)
        codes.geometry_weight[voxel, 0] = _encode_weight(load_scalar(grid.geometry_weight, voxel))
        color = load_color(grid.color, voxel)
        for channel in range(3):
            codes.color[voxel, channel] = _encode_value(get_lane(color, channel), _COLOR_SCALE)
        codes.color[voxel, 3] = _encode_weight(load_scalar(grid.color, color_weight_index))
    else:
        store_scalar(grid.geometry_weight, voxel, _decode_weight(codes.geometry_weight[voxel, 0]))
        store_scalar(grid.color, color_weight_index, _decode_weight(codes.color[voxel, 3]))
    if is_decoding:
        store_scalar(grid.geometry, voxel, f32(codes.geometry[voxel, 0]) / _GEOMETRY_SCALE)
        red = f32(codes.color[voxel, 0]) / _COLOR_SCALE
        green = f32(codes.color[voxel, 1]) / _COLOR_SCALE
        blue = f32(codes.color[voxel, 2]) / _COLOR_SCALE
        store_color(grid.color, voxel, (red, green, blue))


@Kernel
def _convert_features(item: int, grid: GridArrays, codes: VoxelCodes, is_packing: bool) -> None:
    """As `_convert_geometry`, for the semantic layer."""
    voxel = np.uint32(item)
    if is_packing:
        codes.feature_weight[voxel, 0] = _encode_weight(load_scalar(grid.feature_weight, voxel))
        for lane in range(VECTOR_WIDTH):
            value = load_scalar(grid.features, (voxel, lane))
            codes.features[voxel, lane] = _encode_value(value, _FEATURE_SCALE)
    else:
        store_scalar(grid.feature_weight, voxel, _decode_weight(codes.feature_weight[voxel, 0]))
    for lane in range(VECTOR_WIDTH):
        value = f32(codes.features[voxel, lane]) / _FEATURE_SCALE
        store_scalar(grid.features, (voxel, lane), value)
