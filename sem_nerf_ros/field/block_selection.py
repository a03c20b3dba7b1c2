"""Selecting the blocks that a keyframe with depth is fused into."""

from __future__ import annotations

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, Kernel, jitable
from sem_nerf_ros.compute.projection import FAR, FX, NEAR, unproject_pixel
from sem_nerf_ros.compute.scalar import floor
from sem_nerf_ros.compute.voxel_formats import load_scalar
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.field.blocks import (
    CORNER_COUNT,
    GEOMETRY_LAYER,
    LEVEL_COLUMN,
    LEVEL_SHIFTS,
    MIDDLE,
    SEMANTIC_LAYER,
    SURFACE,
    SURFACE_BLOCK_SHIFT,
    VOXELS_PER_BLOCK,
    BlockTree,
    Nodes,
    get_slot,
    hash_coordinates,
    locate_nodes,
)
from sem_nerf_ros.field.grid import EMPTY_LOGIT, GridArrays, SparseGrid
from sem_nerf_ros.keyframes.pixels import (
    DEPTH_NOISE,
    HEIGHT,
    WIDTH,
    KeyframeArrays,
    get_depth,
    get_label,
    get_pixel,
)
from sem_nerf_ros.keyframes.store import KeyframeStore

MIXED_LABEL = -1  # the label of a block in which classes meet
MAX_EXPLAINED_LOGIT = f32(2.5)  # of the voxel nearest to a measured point, in absolute value
# A voxel is fused until its weight exceeds MIN + min(PER_UNIT * depth noise in units, MAX).
MIN_FUSED_WEIGHT = f32(0.1)
WEIGHT_PER_NOISE_UNIT = f32(6)
MAX_NOISE_WEIGHT = f32(5)
MAX_SAMPLE_SPACING_UNITS = f32(5)  # samples this far apart still reach every block between them
BLOCK_MARGINS_UNITS = (-1, 3)  # added to a point rounded down: one surface voxel to each side
_LABEL_COLUMN = 3
_INITIAL_BLOCK_CAPACITY = 1 << 15


def select_surface_blocks(
    grid: SparseGrid,
    keyframe_store: KeyframeStore,
    keyframe_id: int,
    images: Images,
    tile_size: int,
    everywhere: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 4) indices of the surface blocks to fuse, and their (n,) labels.

    Unless `everywhere`, tiles of `tile_size` pixels that the field already explains are skipped.
    A label is a class id, 0 or MIXED_LABEL.
    """
    device = grid.device
    grid_frame = keyframe_store.grid_frame
    keyframe = keyframe_store.keyframes[keyframe_id]
    row_count, column_count = (side + 1 for side in keyframe.camera.strided(tile_size).shape)
    is_unexplained = device.empty((row_count, column_count), np.uint8)
    device.run(
        _mark_unexplained_corners,
        row_count * column_count,
        grid.arrays,
        keyframe_store.arrays,
        keyframe_store.allocations[keyframe_id].row,
        tile_size,
        is_unexplained,
        chunk=512,
    )
    is_unexplained |= everywhere
    arguments = (
        images.depth,
        np.zeros((0, 0), np.int32) if images.labels is None else images.labels,
        device.get(is_unexplained),
        grid_frame.pack_camera(keyframe.camera, keyframe.pose),
        f32(grid_frame.unit_m),
        tile_size,
    )
    capacity = _INITIAL_BLOCK_CAPACITY
    while len(blocks := _collect_surface_blocks(*arguments, capacity)) == capacity - 1:
        capacity *= 8
    block_labels = blocks[:, _LABEL_COLUMN].copy()
    blocks[:, LEVEL_COLUMN] = SURFACE
    return blocks, block_labels


@HostFunction
def find_corner_blocks(block_indices: Array, shift: int, level: int) -> Array:
    """Return the (m, 4) blocks of `level` that contain the corners of (n, 4) `block_indices`.

    The blocks of `level` are 2^`shift` times as wide as those of `block_indices`.
    """
    capacity = 16
    while capacity <= CORNER_COUNT * len(block_indices):
        capacity *= 2
    table = np.zeros(2 * capacity, np.int32)
    blocks = np.empty((capacity, 4), np.int32)
    count = 1
    for row in range(len(block_indices)):
        x0, y0, z0 = block_indices[row, 0], block_indices[row, 1], block_indices[row, 2]
        for z in range(z0 >> shift, ((z0 + 1) >> shift) + 1):
            for y in range(y0 >> shift, ((y0 + 1) >> shift) + 1):
                for x in range(x0 >> shift, ((x0 + 1) >> shift) + 1):
                    count = _add_block(table, blocks, count, x, y, z, 0)
    blocks[:count, LEVEL_COLUMN] = level
    return blocks[1:count]


@jitable
def _get_interior_label(labels: Array, u: int, v: int) -> int:
    """Return the label of the 2x2 pixels from (u, v) if they all have the same, and else 0."""
    if u + 1 >= labels.shape[1] or v + 1 >= labels.shape[0]:
        return 0
    label = labels[v, u]
    if labels[v, u + 1] == label and labels[v + 1, u] == label and labels[v + 1, u + 1] == label:
        return label
    return 0


@jitable
def _add_block(table: Array, blocks: Array, count: int, x: int, y: int, z: int, label: int) -> int:
    """Add a block to a hash set unless that is full, and return the new `count` of `blocks`.

    `blocks` has rows of x, y, z and label from row 1 on, and `table` holds row numbers.
    """
    position = hash_coordinates(x, y, z) & (len(table) - 1)
    while table[np.uint64(position)]:
        row = np.uint32(table[np.uint64(position)])
        if blocks[row, 0] == x and blocks[row, 1] == y and blocks[row, 2] == z:
            if label and blocks[row, _LABEL_COLUMN] != label:
                blocks[row, _LABEL_COLUMN] = MIXED_LABEL if blocks[row, _LABEL_COLUMN] else label
            return count
        position = (position + 1) & (len(table) - 1)
    if count == len(blocks):
        return count
    table[position] = count
    blocks[count, 0], blocks[count, 1], blocks[count, 2] = x, y, z
    blocks[count, _LABEL_COLUMN] = label
    return count + 1


@jitable
def _find_voxel(
    tree: BlockTree, nodes: Nodes, level: int, layer: int, x: int, y: int, z: int
) -> np.uint32:
    shift = LEVEL_SHIFTS[level]
    index_in_block = (x >> shift & 3) | (y >> shift & 3) << 2 | (z >> shift & 3) << 4
    return np.uint32(get_slot(tree, nodes[level], layer) * VOXELS_PER_BLOCK + index_in_block)


@Kernel
def _mark_unexplained_corners(
    item: int,
    grid: GridArrays,
    frames: KeyframeArrays,
    frame: int,
    tile_size: int,
    is_unexplained: Array,
) -> None:
    """Mark the tile corners whose surface or label the field lacks. Training fixes small errors."""
    row, column = item // is_unexplained.shape[1], item % is_unexplained.shape[1]
    u = min(column * tile_size, frames.layout[frame, WIDTH] - 1)
    v = min(row * tile_size, frames.layout[frame, HEIGHT] - 1)
    packed_camera = frames.packed_cameras[frame]
    pixel = get_pixel(frames, frame, u, v)
    tree = grid.tree
    depth = get_depth(pixel, packed_camera)
    is_unexplained[row, column] = 1
    if not depth > 0:
        return
    point = unproject_pixel(packed_camera, u, v, depth)
    # Adding half the voxel spacing rounds to the nearest surface voxel.
    x, y, z = floor(point[0]) + 1, floor(point[1]) + 1, floor(point[2]) + 1
    nodes = locate_nodes(tree, x, y, z)
    voxel = _find_voxel(tree, nodes, SURFACE, GEOMETRY_LAYER, x, y, z)
    noise_weight = WEIGHT_PER_NOISE_UNIT * frames.noise[frame, DEPTH_NOISE] * depth * depth
    required_weight = MIN_FUSED_WEIGHT + min(noise_weight, MAX_NOISE_WEIGHT)
    if (
        load_scalar(grid.geometry_weight, voxel) > required_weight
        and abs(EMPTY_LOGIT + load_scalar(grid.geometry, voxel)) < MAX_EXPLAINED_LOGIT
    ):
        middle_voxel = _find_voxel(tree, nodes, MIDDLE, SEMANTIC_LAYER, x, y, z)
        has_middle_features = grid.feature_weight[middle_voxel] > 0
        has_features = has_middle_features or get_slot(tree, nodes[SURFACE], SEMANTIC_LAYER) != 0
        is_unexplained[row, column] = get_label(pixel) > 0 and not has_features


@HostFunction
def _collect_surface_blocks(
    depth: Array,
    labels: Array,
    is_unexplained: Array,
    packed_camera: Array,
    unit_m: f32,
    tile_size: int,
    capacity: int,
) -> Array:
    """Return rows of x, y, z and label for the surface blocks within a voxel of `depth` in metres.

    A result of `capacity` - 1 rows may be incomplete.
    """
    table = np.zeros(2 * capacity, np.int32)
    blocks = np.empty((capacity, 4), np.int32)
    count = 1
    height, width = depth.shape
    previous_box = ((0, 0, 0), (0, 0, 0), MIXED_LABEL)
    for top in range(0, height, tile_size):
        for left in range(0, width, tile_size):
            row, column = top // tile_size, left // tile_size
            if not (
                is_unexplained[row, column]
                or is_unexplained[row + 1, column]
                or is_unexplained[row, column + 1]
                or is_unexplained[row + 1, column + 1]
            ):
                continue
            right, bottom = min(left + tile_size, width - 1), min(top + tile_size, height - 1)
            a, b = depth[top, left], depth[top, right]
            c, d = depth[bottom, left], depth[bottom, right]
            tile_width_m = a * f32(tile_size) / packed_camera[FX]
            extent_units = (max(a, b, c, d) - min(a, b, c, d) + tile_width_m) / unit_m
            if extent_units < MAX_SAMPLE_SPACING_UNITS and a > 0:
                stride = tile_size
            elif extent_units < 2 * MAX_SAMPLE_SPACING_UNITS:
                stride = tile_size // 2
            else:
                stride = tile_size // 4
            for v in range(top, min(top + tile_size, height), stride):
                for u in range(left, min(left + tile_size, width), stride):
                    depth_units = depth[v, u] / unit_m
                    if not packed_camera[NEAR] <= depth_units <= packed_camera[FAR]:
                        continue
                    point = unproject_pixel(packed_camera, u, v, depth_units)
                    label = np.int64(_get_interior_label(labels, u, v))
                    position = floor(point[0]), floor(point[1]), floor(point[2])
                    low = _compute_surface_block(position, BLOCK_MARGINS_UNITS[0])
                    high = _compute_surface_block(position, BLOCK_MARGINS_UNITS[1])
                    if (low, high, label) == previous_box:
                        continue
                    previous_box = (low, high, label)
                    for z in range(low[2], high[2] + 1):
                        for y in range(low[1], high[1] + 1):
                            for x in range(low[0], high[0] + 1):
                                count = _add_block(table, blocks, count, x, y, z, label)
    return blocks[1:count]


@jitable
def _compute_surface_block(position: tuple[int, int, int], offset: int) -> tuple[int, int, int]:
    x, y, z = position
    shift = SURFACE_BLOCK_SHIFT
    return (x + offset) >> shift, (y + offset) >> shift, (z + offset) >> shift
