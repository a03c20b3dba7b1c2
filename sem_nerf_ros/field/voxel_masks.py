"""Sets of a block's voxels as uint64 masks, for kernels that visit only the voxels at a surface."""

from __future__ import annotations

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.voxel_formats import load_scalar
from sem_nerf_ros.field.blocks import BLOCK_SIDE, VOXELS_PER_BLOCK
from sem_nerf_ros.field.grid import EMPTY_LOGIT, GridArrays

# A larger difference between neighbours is the boundary of unobserved space, not a surface.
MAX_LOGIT_STEP = f32(7)

SignMasks = tuple[u64, u64]  # the observed voxels outside the surface, and those inside


@jitable
def get_voxel_coordinate(index: int, axis: int) -> int:
    """Return one coordinate, from 0 to 3, of the voxel `index` of a block."""
    return (index >> (2 * axis)) & 3


@jitable
def load_logit(grid: GridArrays, voxel: int) -> f32:
    return EMPTY_LOGIT + load_scalar(grid.geometry, np.uint32(voxel))


@jitable
def is_observed(grid: GridArrays, voxel: int) -> bool:
    return grid.geometry_weight[np.uint32(voxel)] > 0


@jitable
def find_neighbor_voxel(slot: int, face_slot: int, index: int, axis: int, direction: int) -> int:
    """Return the voxel one step along `axis`, which may be in the adjacent block `face_slot`."""
    coordinate = get_voxel_coordinate(index, axis) + direction
    neighbor_index = (index & ~(3 << 2 * axis)) | ((coordinate & 3) << 2 * axis)
    return (face_slot if coordinate & BLOCK_SIDE else slot) * VOXELS_PER_BLOCK + neighbor_index


@jitable
def count_bits(mask: u64) -> int:
    mask -= (mask >> u64(1)) & u64(0x5555_5555_5555_5555)
    mask = (mask & u64(0x3333_3333_3333_3333)) + ((mask >> u64(2)) & u64(0x3333_3333_3333_3333))
    mask = (mask + (mask >> u64(4))) & u64(0x0F0F_0F0F_0F0F_0F0F)
    mask += mask >> u64(8)
    mask += mask >> u64(16)
    return np.int64((mask + (mask >> u64(32))) & u64(0x7F))


@jitable
def pop_lowest_bit(mask: u64) -> tuple[int, u64]:
    """Return the index of the lowest set bit of a non-zero `mask`, and the other bits."""
    return count_bits(~mask & (mask - u64(1))), mask & (mask - u64(1))


@jitable
def gather_neighbor_bits(mask: u64, face_mask: u64, axis: int, direction: int) -> u64:
    """Give each voxel the bit of its neighbour, as `find_neighbor_voxel` defines that."""
    step = u64(1 << 2 * axis)
    first_layer = u64((0x1111_1111_1111_1111, 0x000F_000F_000F_000F, 0xFFFF)[axis])
    if direction > 0:
        return ((mask & ~first_layer) >> step) | ((face_mask & first_layer) << u64(3) * step)
    return ((mask << step) & ~first_layer) | ((face_mask >> u64(3) * step) & first_layer)


@jitable
def load_sign_masks(grid: GridArrays, slot: int) -> SignMasks:
    inside_mask = observed_mask = u64(0)
    geometry = grid.geometry[slot * VOXELS_PER_BLOCK :]
    weights = grid.geometry_weight[slot * VOXELS_PER_BLOCK :]
    for index in range(VOXELS_PER_BLOCK):  # without branches, so that it vectorises
        inside_mask |= u64(EMPTY_LOGIT + load_scalar(geometry, index) > 0) << u64(index)
        observed_mask |= u64(weights[index] > 0) << u64(index)
    return observed_mask & ~inside_mask, observed_mask & inside_mask


@jitable
def find_crossings(
    grid: GridArrays, slot: int, signs: SignMasks, face_slot: int, axis: int, direction: int
) -> tuple[u64, u64]:
    """Return the voxels that the surface separates from their neighbour in one direction.

    The second mask has those of them that are nearer to the surface than that neighbour.
    """
    outside, inside = signs
    face_outside, face_inside = load_sign_masks(grid, face_slot)
    pending = outside & gather_neighbor_bits(inside, face_inside, axis, direction)
    pending |= inside & gather_neighbor_bits(outside, face_outside, axis, direction)
    crossing_mask = nearer_mask = u64(0)
    while pending:
        index, pending = pop_lowest_bit(pending)
        logit = load_logit(grid, slot * VOXELS_PER_BLOCK + index)
        other_logit = load_logit(grid, find_neighbor_voxel(slot, face_slot, index, axis, direction))
        crossing_mask |= u64(abs(other_logit - logit) < MAX_LOGIT_STEP) << u64(index)
        # The signs differ, so the sum has that of the farther voxel. In a tie, the outer is nearer.
        nearer_mask |= u64((logit + other_logit < 0) == (logit > 0)) << u64(index)
    return crossing_mask, crossing_mask & nearer_mask
