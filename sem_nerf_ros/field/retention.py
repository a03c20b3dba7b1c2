"""Moving surface that has no images: it leaves the grid as surfels, and is resampled into it.

Resampled values only fill in what keyframes did not measure. Lengths are in grid units.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.field.block_selection import BLOCK_MARGINS_UNITS, MIXED_LABEL
from sem_nerf_ros.field.blocks import (
    BLOCK_SIDE,
    COARSE,
    GEOMETRY_LAYER,
    LEVEL_SHIFTS,
    SEMANTIC_LAYER,
    SURFACE,
    SURFACE_BLOCK_UNITS,
    SURFACE_VOXEL_UNITS,
    VOXELS_PER_BLOCK,
    compute_block_indices,
    deduplicate_block_indices,
)
from sem_nerf_ros.field.decoder import NO_CLASS_LOGIT, DecoderArrays
from sem_nerf_ros.field.fusion import (
    BACK_TRUNCATION_UNITS,
    FRONT_TRUNCATION_UNITS,
    FUSED_FEATURE_NORM,
    LABEL_BAND_UNITS,
    MIN_OCCLUDED_WEIGHT,
    fuse_block_labels,
)
from sem_nerf_ros.field.grid import LOGIT_PER_UNIT, SparseGrid
from sem_nerf_ros.field.quantization import INVALIDATED_WEIGHT
from sem_nerf_ros.field.surface import extract_surfels, query_features

NEIGHBOR_COUNT = 4  # surfels that are interpolated for one voxel
SEARCH_RADIUS_UNITS = 7.0
# Along the surface, from a voxel to the centroid of its neighbours. A larger value extends open
# boundaries with each resampling, and a smaller one erodes them.
MAX_LATERAL_OFFSET_UNITS = 1.55
MIN_NORMAL_COSINE = 0.5  # a neighbour with a more different normal is on another face
OVERLAP_UNITS = 7.0  # neighbouring anchors share this much surface, so that no crack opens
MAX_OVERLAP_STEP_UNITS = 2.0
RESAMPLED_WEIGHT = 0.5  # voxels are topped up to this; one frontal view gives 1
MIN_MEASURED_WEIGHT = 0.2  # a surfel at a voxel with more weight was fused from a keyframe
MIN_ADDED_WEIGHT = 1e-3
LATERAL_SOFTENING_UNITS2 = 0.05  # keeps the inverse-distance weight of a surfel finite
MIN_COLORED_FRACTION = 0.5  # of the weight of a voxel's neighbours
_VOXEL_OFFSETS = SURFACE_VOXEL_UNITS * np.indices((BLOCK_SIDE,) * 3).reshape(3, -1)[::-1].T
_BLOCK_MARGINS = np.array(list(product(BLOCK_MARGINS_UNITS, repeat=3)))


class RetainedSurfels(NamedTuple):
    points: np.ndarray  # (n, 3) float32
    normals: np.ndarray  # (n, 3) float32
    colors: np.ndarray  # (n, 4) uint8; the last channel is 0 where no colour was observed
    labels: np.ndarray  # (n,) int32 class ids from label images, or 0
    anchors: np.ndarray  # (n,) int32 keyframe ids

    def select(self, rows: np.ndarray | slice) -> RetainedSurfels:
        return RetainedSurfels(*(column[rows] for column in self))


class _Samples(NamedTuple):
    """The surfels interpolated at the voxels of some blocks. Shapes start with (blocks, 64)."""

    distances: np.ndarray  # signed, positive in free space; NaN where there is no surface
    colors: np.ndarray  # RGBA from 0 to 1
    nearest: np.ndarray  # the index of the nearest surfel


def concatenate_surfels(parts: list[RetainedSurfels]) -> RetainedSurfels:
    """Join one or more `parts`, sorted by x for `select_box`."""
    surfels = RetainedSurfels(*map(np.concatenate, zip(*parts)))
    return surfels.select(np.argsort(surfels.points[:, 0], kind="stable"))


def select_box(surfels: RetainedSurfels, low: np.ndarray, high: np.ndarray) -> RetainedSurfels:
    """Return those of `surfels`, sorted by x, that affect voxels between two (3,) corners."""
    low, high = low - SEARCH_RADIUS_UNITS, high + SEARCH_RADIUS_UNITS
    x_range = np.array([low[0], high[0]], np.float32)
    slab = surfels.select(slice(*np.searchsorted(surfels.points[:, 0], x_range)))
    return slab.select(((slab.points >= low) & (slab.points < high)).all(axis=1))


def extract_retained_surfels(
    grid: SparseGrid, decoder: DecoderArrays, nodes: np.ndarray, anchor_id: int, motion: np.ndarray
) -> RetainedSurfels:
    """Return the surface in `nodes`, moved by the (4, 4) rigid `motion`."""
    surfels = extract_surfels(grid, nodes)
    color_weights = grid.read_voxels("color", surfels.voxels[:, 3])[:, 3]
    colors = np.c_[np.clip(surfels.colors, 0, 1), color_weights > 0]
    rotation = motion[:3, :3]
    return RetainedSurfels(
        (surfels.points @ rotation.T + motion[:3, 3]).astype(np.float32),
        (surfels.normals @ rotation.T).astype(np.float32),
        np.rint(255 * colors).astype(np.uint8),
        _decode_labels(grid, decoder, surfels.points),
        np.full(len(colors), anchor_id, np.int32),
    )


def select_overlap(surfels: RetainedSurfels, adjacent: RetainedSurfels) -> RetainedSurfels:
    """Return those of `adjacent` that continue the planes of `surfels` by `OVERLAP_UNITS`."""
    if not len(surfels.points):
        return surfels
    tree = cKDTree(surfels.points, balanced_tree=False)
    ranges, nearest = tree.query(adjacent.points, distance_upper_bound=OVERLAP_UNITS)
    is_near = np.isfinite(ranges)
    adjacent, nearest = adjacent.select(is_near), surfels.select(nearest[is_near])
    plane_distances = np.einsum("nc,nc->n", adjacent.points - nearest.points, nearest.normals)
    cosines = np.einsum("nc,nc->n", adjacent.normals, nearest.normals)
    is_coplanar = np.abs(plane_distances) < MAX_OVERLAP_STEP_UNITS
    return adjacent.select(is_coplanar & (cosines > MIN_NORMAL_COSINE))


def find_covered_blocks(points: np.ndarray, level: int) -> np.ndarray:
    """Return the (m, 4) indices of the blocks of `level` within a voxel of (n, 3) `points`."""
    corners = (points[:, None] + _BLOCK_MARGINS).reshape(-1, 3)
    return deduplicate_block_indices(compute_block_indices(corners, level))


def resample_surfels(
    grid: SparseGrid, decoder: DecoderArrays, surfels: RetainedSurfels, coarse_block: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Write what the grid lacks of `surfels` into the block with the (4,) index `coarse_block`.

    Returns the surface nodes that were written, and the anchor of each.
    """
    voxels = _find_nearest_voxels(grid, surfels.points)
    lacks_geometry = grid.read_voxels("geometry_weight", voxels) < MIN_MEASURED_WEIGHT
    lacks_color = (surfels.colors[:, 3] > 0) & (
        grid.read_voxels("color", voxels)[:, 3] <= INVALIDATED_WEIGHT
    )
    lacks_label = surfels.labels > 0
    lacks_label &= _decode_labels(grid, decoder, surfels.points) != surfels.labels
    blocks = find_covered_blocks(
        surfels.points[lacks_geometry | lacks_color | lacks_label], SURFACE
    )
    coarse_shift = LEVEL_SHIFTS[COARSE] - LEVEL_SHIFTS[SURFACE]
    blocks = blocks[(blocks[:, :3] >> coarse_shift == coarse_block[:3]).all(axis=1)]
    if not len(blocks):
        return np.zeros(0, np.int32), np.zeros(0, np.int32)
    positions = (blocks[:, None, :3] * SURFACE_BLOCK_UNITS + _VOXEL_OFFSETS).astype(np.float32)
    samples = _interpolate_surfels(surfels, positions)
    has_surface = np.isfinite(samples.distances).any(axis=1)
    blocks, positions = blocks[has_surface], positions[has_surface]
    samples = _Samples(*(column[has_surface] for column in samples))
    nodes = grid.allocate(blocks, GEOMETRY_LAYER, measured=True)
    _write_geometry(grid, nodes, samples)
    is_in_band = np.abs(samples.distances) < LABEL_BAND_UNITS
    labels = np.where(is_in_band, surfels.labels[samples.nearest], 0)
    needs_labels = (lacks_label[samples.nearest] & (labels > 0)).any(axis=1)
    if needs_labels.any():
        _write_labels(
            grid, decoder, nodes[needs_labels], positions[needs_labels], labels[needs_labels]
        )
    closest_voxels = np.nanargmin(np.abs(samples.distances), axis=1)
    return nodes, surfels.anchors[samples.nearest[np.arange(len(nodes)), closest_voxels]]


def _find_nearest_voxels(grid: SparseGrid, points: np.ndarray) -> np.ndarray:
    """Return each point's row in the geometry arrays. Rows of missing blocks hold zeros."""
    lattice = np.rint(points / SURFACE_VOXEL_UNITS).astype(np.int32)
    nodes = grid.blocks.find_nodes(compute_block_indices(SURFACE_VOXEL_UNITS * lattice, SURFACE))
    slots = grid.blocks.get_slots(nodes, GEOMETRY_LAYER)
    return slots * VOXELS_PER_BLOCK + (lattice % BLOCK_SIDE) @ (1, BLOCK_SIDE, BLOCK_SIDE**2)


def _list_voxels(grid: SparseGrid, nodes: np.ndarray, layer: int) -> np.ndarray:
    """Return (nodes, 64) rows in the voxel arrays of `layer`."""
    slots = grid.blocks.get_slots(nodes, layer)
    return slots[:, None] * VOXELS_PER_BLOCK + np.arange(VOXELS_PER_BLOCK)


def _decode_labels(grid: SparseGrid, decoder: DecoderArrays, points: np.ndarray) -> np.ndarray:
    """Return the class that the features alone give each point, or 0. Clicks have no part."""
    logits = query_features(grid, points) @ grid.device.get(decoder.class_embeddings).T
    class_ids = np.append(grid.device.get(decoder.class_ids), 0).astype(np.int32)
    return class_ids[np.c_[logits, np.full(len(points), NO_CLASS_LOGIT)].argmax(axis=1)]


def _interpolate_surfels(surfels: RetainedSurfels, positions: np.ndarray) -> _Samples:
    """Average the planes and colours of the surfels nearest to (blocks, 64, 3) `positions`."""
    tree = cKDTree(surfels.points, balanced_tree=False)
    ranges, neighbors = tree.query(
        positions, NEIGHBOR_COUNT, distance_upper_bound=SEARCH_RADIUS_UNITS
    )
    is_neighbor = np.isfinite(ranges)
    neighbors[~is_neighbor] = 0
    offsets = positions[..., None, :] - surfels.points[neighbors]
    normals = surfels.normals[neighbors]
    nearest_normals = normals[..., 0, :]
    is_neighbor &= np.einsum("bvkc,bvc->bvk", normals, nearest_normals) > MIN_NORMAL_COSINE
    plane_distances = np.einsum("bvkc,bvkc->bvk", offsets, normals)
    lateral_squares = np.einsum("bvkc,bvkc->bvk", offsets, offsets) - plane_distances**2
    weights = _normalize_weights(is_neighbor / (lateral_squares + LATERAL_SOFTENING_UNITS2) ** 2)
    distances = np.einsum("bvk,bvk->bv", weights, plane_distances)
    centroid_offsets = np.einsum("bvk,bvkc->bvc", _normalize_weights(is_neighbor), offsets)
    lateral_offsets = np.linalg.norm(np.cross(centroid_offsets, nearest_normals), axis=-1)
    is_valid = is_neighbor[..., 0] & (lateral_offsets < MAX_LATERAL_OFFSET_UNITS)
    is_valid &= distances > -BACK_TRUNCATION_UNITS
    colors = np.einsum("bvk,bvkc->bvc", weights, surfels.colors[neighbors]) / 255
    return _Samples(np.where(is_valid, distances, np.nan), colors, neighbors[..., 0])


def _normalize_weights(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-12)


def _write_geometry(grid: SparseGrid, nodes: np.ndarray, samples: _Samples) -> None:
    """Top up the geometry of `nodes`, and colour their voxels that have no colour."""
    is_valid = np.isfinite(samples.distances)
    voxels = _list_voxels(grid, nodes, GEOMETRY_LAYER)[is_valid]
    distances = samples.distances[is_valid]
    weights = grid.read_voxels("geometry_weight", voxels)
    fractions = np.clip(1 + (distances + 1) / 2, MIN_OCCLUDED_WEIGHT, 1)
    added_weights = RESAMPLED_WEIGHT * fractions - weights
    added_weights[added_weights < MIN_ADDED_WEIGHT] = 0
    weights = weights + added_weights
    logits = grid.read_voxels("geometry", voxels)
    resampled_logits = LOGIT_PER_UNIT * np.maximum(FRONT_TRUNCATION_UNITS - distances, 0)
    logits = logits + (resampled_logits - logits) * added_weights / weights
    grid.write_voxels("geometry", voxels, logits)
    grid.write_voxels("geometry_weight", voxels, weights)

    colors = samples.colors[is_valid]
    lacks_color = grid.read_voxels("color", voxels)[:, 3] <= INVALIDATED_WEIGHT
    lacks_color &= colors[:, 3] > MIN_COLORED_FRACTION
    colors[:, 3] = RESAMPLED_WEIGHT
    grid.write_voxels("color", voxels[lacks_color], colors[lacks_color])


def _write_labels(
    grid: SparseGrid,
    decoder: DecoderArrays,
    nodes: np.ndarray,
    positions: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Fuse the (nodes, 64) `labels` of the voxels at (nodes, 64, 3) `positions`."""
    block_labels = labels.max(axis=1)
    block_labels[((labels > 0) & (labels != block_labels[:, None])).any(axis=1)] = MIXED_LABEL
    fuse_block_labels(grid, decoder, grid.blocks.tree.block_index[nodes], nodes, block_labels)
    voxels = _list_voxels(grid, nodes, SEMANTIC_LAYER)
    is_unset = (voxels >= VOXELS_PER_BLOCK) & (labels > 0)
    is_unset[is_unset] = grid.read_voxels("feature_weight", voxels[is_unset]) <= INVALIDATED_WEIGHT
    voxels = voxels[is_unset]
    class_rows = grid.device.get(decoder.class_rows)[labels[is_unset]]
    embeddings = grid.device.get(decoder.class_embeddings)[class_rows]
    residuals = FUSED_FEATURE_NORM * embeddings - query_features(grid, positions[is_unset])
    grid.write_voxels("features", voxels, grid.read_voxels("features", voxels) + residuals)
    grid.write_voxels("feature_weight", voxels, np.full(len(voxels), RESAMPLED_WEIGHT))
