"""Converts the label images' votes to one class for each patch."""

from __future__ import annotations

from collections.abc import Generator

import numpy as np
from scipy.sparse import csr_matrix, diags

from sem_nerf_ros.labels.color_histogram import ColorHistogram
from sem_nerf_ros.labels.parameters import PseudoLabelParameters
from sem_nerf_ros.labels.random_walker import build_walker_graph, solve_tiles
from sem_nerf_ros.labels.vote_histogram import VoteHistogram
from sem_nerf_ros.segmentation.graph import SurfaceGraph
from sem_nerf_ros.segmentation.patch_layout import AREA
from sem_nerf_ros.segmentation.patches import TARGET_PATCH_AREA

DENSITY_AREA_OFFSET = 2  # surfels; bounds the vote density of a tiny patch
MIN_TOTAL_PROBABILITY = 0.5  # of all classes, for a patch to get a pseudo-label


def compute_pseudo_labels(
    graph: SurfaceGraph, histogram: VoteHistogram, parameters: PseudoLabelParameters
) -> Generator[None, None, np.ndarray]:
    """Return each patch's class id, or 0. Yields between slices; only the first reads `graph`.

    A positive id applies to unlabelled pixels. Where the keyframes disagree, the id is negated,
    and overrides the pixels' own labels. A patch with few votes follows the random walker.
    """
    pseudo_labels = np.zeros(len(graph.patches), np.int32)
    if not histogram.pixel_counts.any():
        return pseudo_labels
    areas = graph.patches[:, AREA].copy()
    is_disputed, winners = _resolve_disputes(graph, histogram, parameters)
    is_fixed = is_disputed | histogram.is_covered
    pseudo_labels[is_fixed] = histogram.class_ids[winners[is_fixed]]

    fixed_patches = np.flatnonzero(is_fixed)
    seed_weights = diags(1.0 - is_fixed) @ _compute_seed_weights(histogram.votes, areas, parameters)
    seed_weights += csr_matrix(
        (np.ones(len(fixed_patches)), (fixed_patches, winners[fixed_patches])), seed_weights.shape
    )
    # The patches whose votes were not counted end the walk, so that no class leaks through them.
    is_fixed |= ~histogram.is_valid
    priors = np.ravel(histogram.votes.sum(axis=0)) ** parameters.frequency_exponent
    colors = ColorHistogram(graph.patches, histogram.votes)
    walker_graph = build_walker_graph(graph, parameters.conductance)
    for patches, columns, probabilities in solve_tiles(walker_graph, seed_weights, is_fixed):
        likelihoods = colors.compute_likelihoods(patches, columns) ** parameters.color_exponent
        scores = probabilities * priors[columns] * likelihoods
        class_ids = histogram.class_ids[columns[scores.argmax(axis=1)]]
        pseudo_labels[patches] = class_ids * (probabilities.sum(axis=1) > MIN_TOTAL_PROBABILITY)
        yield

    is_dense = histogram.pixel_counts > parameters.dense_pixels_per_surfel * areas
    max_votes = np.ravel(histogram.votes.max(axis=1).toarray())
    is_mixed = max_votes < parameters.min_pure_vote_fraction * histogram.totals
    return np.where(is_disputed, -pseudo_labels, np.where(is_dense & is_mixed, 0, pseudo_labels))


def _resolve_disputes(
    graph: SurfaceGraph, histogram: VoteHistogram, parameters: PseudoLabelParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the voted patches on which keyframes disagree, and each patch's column.

    The column wins the votes of the patch, its part and its object. It is 0 without votes.
    """
    part_votes, part_disagreement = histogram.pool_by_region(graph.parts.patch_regions)
    object_votes, object_disagreement = histogram.pool_by_region(graph.objects.patch_regions)
    if histogram.mean_disagreement > parameters.noisy_source_disagreement:
        dispute_threshold = parameters.noisy_dispute_threshold
    else:
        dispute_threshold = parameters.clean_dispute_threshold
    is_voted = histogram.pixel_counts > 0
    is_disputed = is_voted & (
        np.maximum(part_disagreement, object_disagreement) > dispute_threshold
    )

    sparsity = 1 / np.maximum(histogram.totals, 1)
    part_weights = (
        parameters.part_disagreement_weight * part_disagreement
        + parameters.part_sparsity_weight * sparsity
    )
    scores = (
        diags(1 / histogram.totals) @ histogram.votes
        + diags(part_weights) @ part_votes
        + diags(parameters.object_sparsity_weight * sparsity) @ object_votes
    )[is_voted]
    class_votes = np.ravel(histogram.votes.sum(axis=0))
    rarity = (class_votes + parameters.rarity_vote_offset) ** -parameters.rarity_exponent
    winners = np.zeros(len(is_voted), int)
    winners[is_voted] = np.where(
        is_disputed[is_voted], _argmax_rows(scores @ diags(rarity)), _argmax_rows(scores)
    )
    return is_disputed, winners


def _compute_seed_weights(
    votes: csr_matrix, areas: np.ndarray, parameters: PseudoLabelParameters
) -> csr_matrix:
    """Return the weights of the (patches, classes) `votes` as seeds of the random walker."""
    patches, columns = votes.nonzero()
    counts = np.ravel(votes[patches, columns])
    densities = counts / (areas[patches] + DENSITY_AREA_OFFSET)
    class_densities = np.bincount(columns, densities * counts)[columns]
    class_densities /= np.bincount(columns, counts)[columns]
    weights = (
        parameters.seed_weight
        * counts**parameters.seed_vote_exponent
        * (areas[patches] / TARGET_PATCH_AREA) ** parameters.seed_area_exponent
        * (counts / np.bincount(patches, counts)[patches]) ** parameters.seed_purity_exponent
        * class_densities**parameters.seed_class_density_exponent
        # Votes that are far sparser than usual for their class have leaked from a neighbour.
        * np.minimum(densities / class_densities, 1)
    )
    return csr_matrix((weights, (patches, columns)), votes.shape)


def _argmax_rows(scores: csr_matrix) -> np.ndarray:
    """Return the best column of each non-empty row. SciPy's argmax loops over rows in Python."""
    rows = np.repeat(np.arange(scores.shape[0]), np.diff(scores.indptr))
    is_maximum = scores.data == np.maximum.reduceat(scores.data, scores.indptr[:-1])[rows]
    columns = np.zeros(scores.shape[0], int)
    columns[rows[is_maximum]] = scores.indices[is_maximum]
    return columns
