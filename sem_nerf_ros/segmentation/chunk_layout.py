"""A chunk is the cube of surface voxels in one middle block, and the unit of graph updates.

To find neighbours, a chunk is copied to a dense array of cells with a border of one cell.
"""

from __future__ import annotations

import itertools

import numpy as np

from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.field.blocks import SURFACE_VOXEL_UNITS, deduplicate_block_indices

BLOCK_SIDE = 4  # voxels
BLOCKS_PER_CHUNK_SIDE = 4
CHUNK_SIDE = BLOCK_SIDE * BLOCKS_PER_CHUNK_SIDE  # voxels
CHUNK_UNITS = CHUNK_SIDE * SURFACE_VOXEL_UNITS  # a chunk's index is floor(point / CHUNK_UNITS)
PADDED_SIDE = CHUNK_SIDE + 2  # cells
CELL_COUNT = PADDED_SIDE**3


@jitable
def get_cell_index(x: int, y: int, z: int) -> int:
    return x + PADDED_SIDE * (y + PADDED_SIDE * z)


def dilate_chunks(block_indices: np.ndarray) -> np.ndarray:
    """Return the distinct rows of (n, 4) `block_indices` and of their 26 neighbours."""
    for step in np.eye(3, 4, dtype=np.int32):
        neighbors = np.vstack([block_indices - step, block_indices, block_indices + step])
        block_indices = deduplicate_block_indices(neighbors)
    return block_indices


_NEIGHBOR_STEPS = [get_cell_index(x, y, z) for z, y, x in itertools.product((-1, 0, 1), repeat=3)]
# The index steps to 13 of a cell's 26 neighbours, so that each pair of cells is visited once.
FORWARD_STEPS = np.array([step for step in _NEIGHBOR_STEPS if step > 0])
NEIGHBOR_STEPS = np.c_[-FORWARD_STEPS, FORWARD_STEPS].ravel()
FACE_STEPS = (-1, 1, -PADDED_SIDE, PADDED_SIDE, -(PADDED_SIDE**2), PADDED_SIDE**2)
IS_INTERIOR = np.pad(np.ones((CHUNK_SIDE,) * 3, np.bool_), 1).ravel()  # for each cell
