"""Emptying the voxels of an object that has left.

Training would do the same, but slowly, and it would not release the blocks.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel
from sem_nerf_ros.compute.primitives import ONE, ZERO
from sem_nerf_ros.compute.voxel_formats import load_scalar, store_scalar
from sem_nerf_ros.field.anchors import BLOCK_CENTER_UNITS
from sem_nerf_ros.field.blocks import (
    GEOMETRY_LAYER,
    SURFACE,
    SURFACE_BLOCK_UNITS,
    SURFACE_VOXEL_UNITS,
    VOXELS_PER_BLOCK,
    get_slot,
)
from sem_nerf_ros.field.compaction import find_children
from sem_nerf_ros.field.grid import EMPTY_LOGIT, LOGIT_PER_UNIT, GridArrays, SparseGrid
from sem_nerf_ros.field.surface import extract_surfels
from sem_nerf_ros.field.voxel_field import VoxelField
from sem_nerf_ros.keyframes.free_space import CellRegion, FreeSpaceRegion, compute_clearance
from sem_nerf_ros.keyframes.pixels import KeyframeArrays

# A voxel's distance to the surface behind it is at least this fraction of its clearance.
MIN_INCIDENCE_COSINE = f32(0.25)
SURFEL_STRIDE = 2  # voxels between the surfels whose connectivity is tested
MAX_LINK_UNITS = 7.0  # between connected surfels, which are about 4 units apart
UNCHANGED, CHANGED, EMPTIED = range(3)


class CarvingResult(NamedTuple):
    """All positions are in grid units."""

    block_centres: np.ndarray  # (n, 3), of the surface blocks that changed
    floating_fragments: list[np.ndarray]  # (m, 3) points of each piece that is left unsupported


def carve_free_space(
    field: VoxelField,
    grid: SparseGrid,
    keyframes: KeyframeArrays,
    region: CellRegion,
    free_space: FreeSpaceRegion,
) -> CarvingResult:
    """Empty the voxels of `region` that the viewer of `free_space` sees through."""
    device = grid.device
    nodes, centres = _find_blocks(grid, region)

    outcomes = device.empty(len(nodes), np.int32)
    arguments = grid.arrays, keyframes, free_space, device.put(nodes), outcomes
    device.run(_carve_block, len(nodes), *arguments, chunk=32)
    outcomes = device.get(outcomes)
    changed_nodes = nodes[outcomes != UNCHANGED]
    changed_centres = centres[outcomes != UNCHANGED]
    if not len(changed_nodes):
        return CarvingResult(changed_centres, [])

    fragments = []
    if free_space.keyframe_row >= 0:  # without a viewer, the whole region was emptied
        points = extract_surfels(grid, nodes, SURFEL_STRIDE).points
        fragments = _find_floating_fragments(points, changed_centres, region)
    unused_nodes = np.r_[nodes[outcomes == EMPTIED], find_children(grid.blocks, changed_nodes)]
    field.commit_surface_change(changed_nodes, unused_nodes, unused_nodes)
    return CarvingResult(changed_centres, fragments)


def sample_surface(grid: SparseGrid, region: CellRegion) -> np.ndarray:
    """Return (n, 3) points of the surface in `region`, in grid units."""
    return extract_surfels(grid, _find_blocks(grid, region)[0], SURFEL_STRIDE).points


def _find_blocks(grid: SparseGrid, region: CellRegion) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) measured surface blocks in `region`, and their (n, 3) centres."""
    tree = grid.blocks.tree
    nodes = grid.blocks.get_level_nodes(SURFACE)
    centres = tree.block_index[nodes, :3] * SURFACE_BLOCK_UNITS + BLOCK_CENTER_UNITS
    is_selected = region.contains(centres) & (tree.measured[nodes] > 0)
    return nodes[is_selected], centres[is_selected]


@Kernel
def _carve_block(
    i: int,
    grid: GridArrays,
    keyframes: KeyframeArrays,
    free_space: FreeSpaceRegion,
    nodes: Array,
    outcomes: Array,
) -> None:
    block_index = grid.tree.block_index[nodes[i]]
    first_voxel = get_slot(grid.tree, nodes[i], GEOMETRY_LAYER) * VOXELS_PER_BLOCK
    max_value = ZERO
    max_decrease = ZERO
    for offset in range(VOXELS_PER_BLOCK):
        voxel = np.uint32(first_voxel + offset)
        value = load_scalar(grid.geometry, voxel)
        if value > 0:
            point = (
                f32(block_index[0] * SURFACE_BLOCK_UNITS + offset % 4 * SURFACE_VOXEL_UNITS),
                f32(block_index[1] * SURFACE_BLOCK_UNITS + offset // 4 % 4 * SURFACE_VOXEL_UNITS),
                f32(block_index[2] * SURFACE_BLOCK_UNITS + offset // 16 * SURFACE_VOXEL_UNITS),
            )
            clearance = compute_clearance(free_space, keyframes, point, ZERO)
            limit = max(-EMPTY_LOGIT - LOGIT_PER_UNIT * MIN_INCIDENCE_COSINE * clearance, ZERO)
            if clearance > 0 and value > limit:
                max_decrease = max(max_decrease, value - limit)
                value = limit
                store_scalar(grid.geometry, voxel, value)
                weight = load_scalar(grid.geometry_weight, voxel)
                store_scalar(grid.geometry_weight, voxel, min(weight, ONE))
        max_value = max(max_value, value)

    if max_decrease > 0 and max_value < ONE:
        outcomes[i] = EMPTIED
    elif max_decrease > ONE:
        outcomes[i] = CHANGED
    else:
        outcomes[i] = UNCHANGED


def _find_floating_fragments(
    points: np.ndarray, carved_centres: np.ndarray, region: CellRegion
) -> list[np.ndarray]:
    """Return the connected parts of `points` that touch a carved block and stay in `region`."""
    starts, ends = cKDTree(points).query_pairs(MAX_LINK_UNITS, output_type="ndarray").T
    adjacency = coo_matrix((np.ones(len(starts)), (starts, ends)), (len(points), len(points)))
    _, components = connected_components(adjacency, directed=False)
    distances, _ = cKDTree(carved_centres).query(
        points, p=np.inf, distance_upper_bound=SURFACE_BLOCK_UNITS
    )
    touching = components[np.isfinite(distances)]
    supported = components[~region.contains_with_margin(points)]
    return [points[components == component] for component in np.setdiff1d(touching, supported)]
