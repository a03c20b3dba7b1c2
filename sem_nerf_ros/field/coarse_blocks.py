"""Sets of coarse blocks, the unit in which the grid is rebuilt.

A set is a sorted list of block indices (x, y, z, level), which stay valid when nodes are
renumbered.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.field.blocks import COARSE, LEVEL_SHIFTS, SURFACE, deduplicate_block_indices
from sem_nerf_ros.field.compaction import find_children
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.keyframes.frusta import intersects_frustum
from sem_nerf_ros.keyframes.store import KeyframeStore

COARSE_BLOCK_UNITS = 4 << LEVEL_SHIFTS[COARSE]
BOUNDING_RADIUS_UNITS = 0.9 * COARSE_BLOCK_UNITS  # just over half the diagonal

BlockSet = list[tuple[int, ...]]


def merge_blocks(*groups: Iterable[Sequence[int]]) -> BlockSet:
    return sorted({tuple(block) for group in groups for block in group})


def to_block_array(blocks: BlockSet) -> np.ndarray:
    return np.array(blocks, np.int32).reshape(-1, 4)


def find_coarse_blocks(grid: SparseGrid, surface_nodes: np.ndarray) -> BlockSet:
    """Return the coarse blocks that contain `surface_nodes`."""
    shift = LEVEL_SHIFTS[COARSE] - LEVEL_SHIFTS[SURFACE]
    block_indices = grid.blocks.tree.block_index[surface_nodes] >> shift
    block_indices[:, 3] = COARSE
    return merge_blocks(deduplicate_block_indices(block_indices).tolist())


def find_nodes_by_level(grid: SparseGrid, block_indices: np.ndarray) -> list[np.ndarray]:
    """Return, for each level, the nodes inside the coarse blocks of (n, 4) `block_indices`."""
    coarse_nodes = grid.blocks.find_nodes(block_indices)
    levels = [coarse_nodes[coarse_nodes > 0]]
    for _ in LEVEL_SHIFTS[1:]:
        levels.append(find_children(grid.blocks, levels[-1]))
    return levels


def mask_visible_blocks(
    store: KeyframeStore, keyframe: Keyframe, block_indices: np.ndarray
) -> np.ndarray:
    """Return (n,) flags: which coarse blocks of (n, 4) `block_indices` `keyframe` may see."""
    centres = store.grid_frame.to_world((block_indices[:, :3] + 0.5) * COARSE_BLOCK_UNITS)
    radius_m = BOUNDING_RADIUS_UNITS * store.grid_frame.unit_m
    return intersects_frustum(store, keyframe, centres, radius_m)
