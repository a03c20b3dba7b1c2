"""The measured surface as points.

A *surfel* is a voxel of the surface level whose logit differs in sign from a neighbour's and is
the nearer of the two to zero, projected onto the surface.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.compute.primitives import HALF, ONE
from sem_nerf_ros.compute.vector import VECTOR_WIDTH, store_row
from sem_nerf_ros.field.blocks import (
    BLOCK_SIDE,
    GEOMETRY_LAYER,
    SURFACE,
    SURFACE_BLOCK_UNITS,
    SURFACE_VOXEL_UNITS,
    VOXELS_PER_BLOCK,
    get_block_origin,
    get_slot,
    locate_nodes,
)
from sem_nerf_ros.field.grid import (
    GridArrays,
    SparseGrid,
    find_nodes,
    sample_color,
    sample_features,
    sample_geometry,
)
from sem_nerf_ros.field.voxel_masks import (
    find_crossings,
    find_neighbor_voxel,
    get_voxel_coordinate,
    is_observed,
    load_logit,
    load_sign_masks,
    pop_lowest_bit,
)

MIN_GRADIENT_NORM = f32(1e-3)
MAX_NEWTON_STEPS_UNITS = (f32(1.5), f32(0.5))  # the second step includes the detail level
_FACE_COUNT = 6
_LOW_COORDINATE_BITS = 0b010101  # the lowest bit of x, y and z in a voxel's index

FaceSlots = tuple[int, int, int, int, int, int]  # of the blocks at -x, +x, -y, +y, -z and +z


class Surfels(NamedTuple):
    voxels: Array  # (n, 4) x, y, z on the surface lattice, and the row in the voxel arrays
    points: Array  # (n, 3) in units
    normals: Array  # (n, 3)
    colors: Array  # (n, 3) from 0 to 1


def extract_surfels(grid: SparseGrid, nodes: np.ndarray, every: int = 1) -> Surfels:
    """Return the surfels of `nodes` in that order, on the host.

    There is at most one in each cube whose side is `every` voxels: 1, 2 or 4.
    """
    return write_surfels(grid, nodes, *mark_surfels(grid, nodes, every))


def mark_surfels(grid: SparseGrid, nodes: np.ndarray, every: int) -> tuple[np.ndarray, np.ndarray]:
    """Return for each of `nodes` a bit mask of the voxels that are surfels, and their number."""
    device = grid.device
    masks = device.empty(len(nodes), np.int64)
    counts = device.empty(len(nodes), np.int32)
    cube_bits = (every - 1) * _LOW_COORDINATE_BITS
    arguments = grid.arrays, device.put(nodes), cube_bits, masks, counts
    device.run(_mark_surfels, len(nodes), *arguments, chunk=128)
    return device.get(masks), device.get(counts)


def write_surfels(
    grid: SparseGrid, nodes: np.ndarray, masks: np.ndarray, counts: np.ndarray
) -> Surfels:
    """Return the surfels that `mark_surfels` has found, on the host."""
    device = grid.device
    surfel_count = int(counts.sum())
    surfels = Surfels(
        voxels=device.empty((surfel_count, 4), np.int32),
        points=device.empty((surfel_count, 3)),
        normals=device.empty((surfel_count, 3)),
        colors=device.empty((surfel_count, 3)),
    )
    arguments = map(device.put, (nodes, masks, np.cumsum(counts, dtype=np.int64)))
    device.run(_write_surfels, len(nodes), grid.arrays, *arguments, surfels, chunk=128)
    return Surfels(*map(device.get, surfels))


def query_features(grid: SparseGrid, points: np.ndarray) -> np.ndarray:
    """Return the (n, 16) class features at (n, 3) float32 `points` in units, on the host."""
    device = grid.device
    features = device.empty((len(points), VECTOR_WIDTH))
    device.run(_write_features, len(points), grid.arrays, device.put(points), features, chunk=2048)
    return device.get(features)


@jitable
def _find_face_slots(grid: GridArrays, node: int) -> FaceSlots:
    tree = grid.tree
    side = np.int64(SURFACE_BLOCK_UNITS)
    x, y, z = get_block_origin(tree.block_index, node, side)
    return (
        get_slot(tree, locate_nodes(tree, x - side, y, z)[SURFACE], GEOMETRY_LAYER),
        tree.links[node, GEOMETRY_LAYER, 0b001],
        get_slot(tree, locate_nodes(tree, x, y - side, z)[SURFACE], GEOMETRY_LAYER),
        tree.links[node, GEOMETRY_LAYER, 0b010],
        get_slot(tree, locate_nodes(tree, x, y, z - side)[SURFACE], GEOMETRY_LAYER),
        tree.links[node, GEOMETRY_LAYER, 0b100],
    )


@Kernel
def _mark_surfels(
    item: int, grid: GridArrays, nodes: Array, cube_bits: int, masks: Array, counts: Array
) -> None:
    """Set a bit for each surfel of a block. Indices that differ only in `cube_bits` share one."""
    slot = get_slot(grid.tree, nodes[item], GEOMETRY_LAYER)
    face_slots = _find_face_slots(grid, nodes[item])
    signs = load_sign_masks(grid, slot)
    pending = u64(0)
    for face in range(_FACE_COUNT):
        direction = 2 * (face & 1) - 1
        pending |= find_crossings(grid, slot, signs, face_slots[face], face >> 1, direction)[1]
    surfel_mask = cube_mask = u64(0)
    count = 0
    while pending:
        index, pending = pop_lowest_bit(pending)
        cube_bit = u64(1) << u64(index & ~cube_bits)
        is_first = not cube_mask & cube_bit
        surfel_mask |= u64(is_first) << u64(index)
        cube_mask |= cube_bit
        count += is_first
    masks[item] = np.int64(surfel_mask)
    counts[item] = count


@jitable
def _compute_derivative(
    grid: GridArrays, slot: int, face_slots: FaceSlots, index: int, axis: int, logit: f32
) -> f32:
    """Return dlogit per unit along `axis`: a one-sided difference next to unobserved space."""
    before = find_neighbor_voxel(slot, face_slots[2 * axis], index, axis, -1)
    after = find_neighbor_voxel(slot, face_slots[2 * axis + 1], index, axis, 1)
    has_before, has_after = is_observed(grid, before), is_observed(grid, after)
    difference = load_logit(grid, after) if has_after else logit
    difference -= load_logit(grid, before) if has_before else logit
    return f32(1 / SURFACE_VOXEL_UNITS) * (HALF if has_before & has_after else ONE) * difference


@Kernel
def _write_surfels(
    item: int, grid: GridArrays, nodes: Array, masks: Array, end_rows: Array, surfels: Surfels
) -> None:
    slot = get_slot(grid.tree, nodes[item], GEOMETRY_LAYER)
    face_slots = _find_face_slots(grid, nodes[item])
    block_index = grid.tree.block_index[nodes[item]]
    row = end_rows[item - 1] if item else 0
    pending = u64(masks[item])
    while pending:
        index, pending = pop_lowest_bit(pending)
        x = block_index[0] * BLOCK_SIDE + get_voxel_coordinate(index, 0)
        y = block_index[1] * BLOCK_SIDE + get_voxel_coordinate(index, 1)
        z = block_index[2] * BLOCK_SIDE + get_voxel_coordinate(index, 2)
        voxel = slot * VOXELS_PER_BLOCK + index
        logit = load_logit(grid, voxel)
        dx = _compute_derivative(grid, slot, face_slots, index, 0, logit)
        dy = _compute_derivative(grid, slot, face_slots, index, 1, logit)
        dz = _compute_derivative(grid, slot, face_slots, index, 2, logit)
        gradient_norm = max(f32(math.sqrt(dx * dx + dy * dy + dz * dz)), MIN_GRADIENT_NORM)
        normal = -dx / gradient_norm, -dy / gradient_norm, -dz / gradient_norm
        spacing = SURFACE_VOXEL_UNITS
        point = f32(spacing * x), f32(spacing * y), f32(spacing * z)
        for max_step in MAX_NEWTON_STEPS_UNITS:
            step = min(max(logit / gradient_norm, -max_step), max_step)
            point = (
                point[0] + step * normal[0],
                point[1] + step * normal[1],
                point[2] + step * normal[2],
            )
            logit = sample_geometry(grid, find_nodes(grid.tree, point), point)
        color = sample_color(grid, find_nodes(grid.tree, point), point)
        surfels.voxels[row, 0], surfels.voxels[row, 1], surfels.voxels[row, 2] = x, y, z
        surfels.voxels[row, 3] = voxel
        for axis in range(3):
            surfels.points[row, axis] = point[axis]
            surfels.normals[row, axis] = normal[axis]
            surfels.colors[row, axis] = color[axis]
        row += 1


@Kernel
def _write_features(item: int, grid: GridArrays, points: Array, features: Array) -> None:
    point = points[item, 0], points[item, 1], points[item, 2]
    store_row(features, item, sample_features(grid, find_nodes(grid.tree, point), point))
