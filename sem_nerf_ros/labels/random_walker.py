"""The random walker (Grady 2006) on the surface graph, which spreads sparse votes over objects.

A patch's probability of a class is that of a random walk from it ending at a seed of that class:

    (L + diag(sum of the seed weights)) U = seed weights

where L is the Laplacian of the conductances. Unlike a shortest path, the walk counts every route
and every seed, so one gap in an outline, or one stray vote, does not decide a whole wall.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_matrix, csr_matrix, diags
from scipy.sparse.linalg import splu

from sem_nerf_ros.labels.parameters import ConductanceParameters
from sem_nerf_ros.segmentation.boundaries import CHROMA_SCALE, compute_boundaries
from sem_nerf_ros.segmentation.graph import SurfaceGraph
from sem_nerf_ros.segmentation.patch_layout import (
    AREA,
    CENTER,
    CONTACT_COUNT,
    LOG_AREA_RATIO,
    MERGE_HEIGHT,
    OPPONENT_COLOR,
)
from sem_nerf_ros.segmentation.patches import TARGET_PATCH_AREA

# The system is solved in overlapping tiles, so time is linear in the map and each slice is short.
MAX_TILE_PATCH_COUNT = 16_000
TILE_OVERLAP_UNITS = 100
MAX_BOUNDARY_STRENGTH = 0.6  # also limits the merge height
FAINT_BOUNDARY_HEIGHT = 0.25
REFERENCE_LINK_LENGTH_UNITS = 10
MIN_LOG_CONDUCTANCE = -16  # keeps the system well conditioned
# A walk also ends without a class, at this conductance for each surfel, so that an object that is
# enclosed by strong boundaries and has no seed gets no class.
LEAK_CONDUCTANCE_PER_SURFEL = 1e-8


class WalkerGraph(NamedTuple):
    """The nodes are the patches, then one for each part, then one for each object.

    A region's node connects its patches directly, so a distant seed on a wall competes with a
    nearby one on a socket.
    """

    conductances: csr_matrix  # (nodes, nodes), symmetric
    centers: np.ndarray  # (patches, 3) in grid units
    areas: np.ndarray  # (patches,) in surfels; 0 for an unused patch


def build_walker_graph(graph: SurfaceGraph, parameters: ConductanceParameters) -> WalkerGraph:
    """The result shares no array with `graph`, which may change while it is in use."""
    patches, parts, objects = graph.patches, graph.parts, graph.objects
    patch_ids = np.arange(len(patches))
    part_nodes = len(patches) + parts.patch_regions
    object_nodes = len(patches) + len(parts.areas) + objects.patch_regions
    log_areas = _compute_log_areas(patches)
    color_offsets = patches[:, OPPONENT_COLOR : OPPONENT_COLOR + 3]
    color_offsets = color_offsets - parts.colors[parts.patch_regions]
    color_distances = np.abs(color_offsets[:, 0]) + CHROMA_SCALE * np.hypot(*color_offsets.T[1:])
    region_terms = parameters.region_area_exponent * log_areas
    color_terms = parameters.part_color_weight * np.sqrt(color_distances)
    similar_pairs, costs = parts.find_similar_pairs(graph.up, graph.parameters.similarity)
    log_conductances = np.r_[
        _compute_link_log_conductances(graph, parameters),
        parameters.part_offset + region_terms + color_terms,
        parameters.object_offset + region_terms,
        parameters.similarity_offset - parameters.similarity_cost_weight * costs,
    ]
    sources = np.r_[graph.links[:, 0], patch_ids, patch_ids, similar_pairs[:, 0]]
    targets = np.r_[graph.links[:, 1], part_nodes, object_nodes, similar_pairs[:, 1]]
    node_count = len(patches) + len(parts.areas) + len(objects.areas)
    values = np.exp(np.maximum(log_conductances, MIN_LOG_CONDUCTANCE), dtype=float)
    conductances = coo_matrix((values, (sources, targets)), (node_count, node_count)).tocsr()
    centers = patches[:, CENTER : CENTER + 3].copy()
    return WalkerGraph(conductances + conductances.T, centers, patches[:, AREA].copy())


def solve_tiles(
    graph: WalkerGraph, seed_weights: csr_matrix, is_fixed: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield, for each tile, its n free patches, k columns, and their (n, k) probabilities.

    `seed_weights` is (patches, classes). For the patches in the mask `is_fixed`, it holds their
    probabilities instead. The probabilities of a free patch sum to less than 1.
    """
    patch_count = len(graph.areas)
    free_patches = np.flatnonzero((graph.areas > 0) & ~is_fixed)
    fixed_patches = np.flatnonzero(is_fixed)
    centers = graph.centers[free_patches]
    for tile in _split_into_tiles(centers, np.arange(len(centers))):
        lower = centers[tile].min(axis=0) - TILE_OVERLAP_UNITS
        upper = centers[tile].max(axis=0) + TILE_OVERLAP_UNITS
        patches = free_patches[((centers >= lower) & (centers <= upper)).all(axis=1)]
        neighbors = np.unique(graph.conductances[patches].indices)
        nodes = np.r_[patches, neighbors[neighbors >= patch_count]]
        rows = graph.conductances[nodes]
        inner, outer = rows[:, nodes], rows[:, fixed_patches]
        seeds = seed_weights[patches]
        seeds.resize(len(nodes), seeds.shape[1])
        diagonal = np.ravel(inner.sum(axis=1) + outer.sum(axis=1) + seeds.sum(axis=1))
        diagonal[: len(patches)] += LEAK_CONDUCTANCE_PER_SURFEL * graph.areas[patches]
        sources = seeds + outer @ seed_weights[fixed_patches]
        columns = np.unique(sources.indices)
        if not len(columns):
            continue
        # The matrix is symmetric and positive definite, so it needs no pivoting.
        factors = splu(
            (diags(diagonal) - inner).tocsc(),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
        probabilities = factors.solve(sources[:, columns].toarray("F"))
        tile_patches = free_patches[tile]
        yield tile_patches, columns, probabilities[np.searchsorted(patches, tile_patches)]


def _split_into_tiles(centers: np.ndarray, indices: np.ndarray) -> Iterator[np.ndarray]:
    """Halve `indices` into (n, 3) `centers` along their longest axis, until each half is small."""
    if len(indices) > MAX_TILE_PATCH_COUNT:
        axis = centers[indices].std(axis=0).argmax()
        for half in np.array_split(indices[np.argsort(centers[indices, axis])], 2):
            yield from _split_into_tiles(centers, half)
    elif len(indices):
        yield indices


def _compute_log_areas(patches: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(patches[:, AREA], 1) / TARGET_PATCH_AREA)


def _compute_link_log_conductances(
    graph: SurfaceGraph, parameters: ConductanceParameters
) -> np.ndarray:
    if not len(graph.links):
        return np.zeros(0)
    first, second = graph.links[:, 0], graph.links[:, 1]
    boundaries = compute_boundaries(graph.patches, graph.links, graph.parameters.boundary)
    centers = graph.patches[:, CENTER : CENTER + 3]
    lengths = np.linalg.norm(centers[first] - centers[second], axis=1) + 1
    log_areas = _compute_log_areas(graph.patches)
    heights = graph.merges[:, MERGE_HEIGHT]
    faint_heights = np.minimum(heights, FAINT_BOUNDARY_HEIGHT)
    # A small region that merged late with a large one is probably an object on it.
    size_contrasts = np.abs(graph.merges[:, LOG_AREA_RATIO]) * faint_heights
    return (
        parameters.link_offset
        + parameters.contact_exponent * np.log(graph.links[:, CONTACT_COUNT])
        + parameters.length_exponent * np.log(lengths / REFERENCE_LINK_LENGTH_UNITS)
        - parameters.min_area_exponent * np.minimum(log_areas[first], log_areas[second])
        - parameters.height_weight * np.minimum(heights, MAX_BOUNDARY_STRENGTH)
        - parameters.faint_height_weight * faint_heights
        - parameters.size_contrast_weight * size_contrasts
        - parameters.strength_weight * np.minimum(boundaries.strength, MAX_BOUNDARY_STRENGTH)
        - parameters.contrast_weight * boundaries.contrast
        + parameters.concavity_weight * np.maximum(boundaries.concavity, 0)
    )
