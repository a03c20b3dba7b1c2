"""The regions at one cut of the merge tree, their statistics, and the pairs that are similar."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.segmentation.parameters import SimilarityParameters
from sem_nerf_ros.segmentation.patch_layout import (
    AREA,
    CENTER,
    CONTACT_COUNT,
    NORMAL,
    OPPONENT_COLOR,
)
from sem_nerf_ros.segmentation.union_find import label_components

SIMILAR_NEIGHBOR_COUNT = 4
MIN_SIMILAR_AREA = 8  # surfels
MAX_DESCRIPTOR_DISTANCE = 7.0
TREE_LEAF_SIZE = 32
MIN_VARIANCE_UNITS2 = 4
# The terms of a patch's centrality.
CENTRALITY_BOUNDARY_WEIGHT = 0.8
CENTRALITY_HALF_AREA = 3  # surfels
CENTRALITY_DISTANCE_WEIGHT = 0.3


def saturate(values: np.ndarray, limit: float) -> np.ndarray:
    """Return values that follow `values` while they are small, and approach `limit`."""
    return values / (1 + values / limit)


@HostFunction
def _sum_by_region(patches: Array, patch_regions: Array, region_count: int) -> Array:
    """Return each region's area-weighted sums of the columns before AREA, and its area."""
    sums = np.zeros((region_count, AREA + 1))
    for patch, region in enumerate(patch_regions):
        for column in range(AREA):
            sums[region, column] += patches[patch, column] * patches[patch, AREA]
        sums[region, AREA] += patches[patch, AREA]
    return sums


@HostFunction
def _compute_spread(patches: Array, patch_regions: Array, centers: Array) -> tuple[Array, Array]:
    """Return each patch's squared distance to its region's centre, and each region's scatter."""
    squared_distances = np.zeros(len(patches))
    scatter = np.zeros((len(centers), 3, 3))
    for patch, region in enumerate(patch_regions):
        for row in range(3):
            offset = patches[patch, CENTER + row] - centers[region, row]
            squared_distances[patch] += offset * offset
            for column in range(3):
                other_offset = patches[patch, CENTER + column] - centers[region, column]
                scatter[region, row, column] += patches[patch, AREA] * offset * other_offset
    return squared_distances, scatter


@HostFunction
def _compute_boundary_fractions(links: Array, is_inner: Array, patch_count: int) -> Array:
    """Return the fraction of each patch's contacts that are not on the links `is_inner`."""
    perimeters = np.full(patch_count, 1e-6)
    boundary_lengths = np.zeros(patch_count)
    for link in range(len(links)):
        for side in range(2):
            perimeters[links[link, side]] += links[link, CONTACT_COUNT]
            if not is_inner[link]:
                boundary_lengths[links[link, side]] += links[link, CONTACT_COUNT]
    return boundary_lengths / perimeters


class Regions:
    """The connected components of the patches, over the links in the mask `is_inner`.

    `patch_regions` has an entry for each patch, and the other arrays a row for each region.
    Areas are in surfels, and lengths in grid units.
    """

    def __init__(self, patches: np.ndarray, links: np.ndarray, is_inner: np.ndarray) -> None:
        self._boundary_links = np.flatnonzero(~is_inner)
        self._boundary_rows = links.take(self._boundary_links, axis=0)
        self.patch_regions = label_components(len(patches), links, is_inner)
        sums = _sum_by_region(patches, self.patch_regions, self.patch_regions.max() + 1)
        self.areas = sums[:, AREA] + 1e-6
        means = sums / self.areas[:, None]
        self.centers = means[:, CENTER : CENTER + 3].copy()
        self.normals = means[:, NORMAL : NORMAL + 3]  # shorter than 1 in a curved region
        self.colors = means[:, OPPONENT_COLOR : OPPONENT_COLOR + 3]
        squared_distances, scatter = _compute_spread(patches, self.patch_regions, self.centers)
        self._covariances = scatter / self.areas[:, None, None]
        self.position_variances = np.einsum("ijj->i", self._covariances) + MIN_VARIANCE_UNITS2
        boundary_fractions = _compute_boundary_fractions(links, is_inner, len(patches))
        self.central_patches = self._find_central_patches(
            patches[:, AREA].copy(), boundary_fractions, squared_distances
        )

    def compute_boundary_mean(self, link_values: np.ndarray) -> np.ndarray:
        """Return the mean of `link_values` on each region's boundary, weighted by contacts."""
        regions = self.patch_regions[self._boundary_rows[:, :2].ravel()]
        contacts = np.repeat(self._boundary_rows[:, CONTACT_COUNT], 2)
        weighted_values = contacts * np.repeat(link_values[self._boundary_links], 2)
        perimeters = np.bincount(regions, contacts, len(self.areas))
        return np.bincount(regions, weighted_values, len(self.areas)) / (perimeters + 1e-6)

    def find_similar_pairs(
        self, up: np.ndarray, parameters: SimilarityParameters
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (m, 2) central patches of similar regions, and the (m,) costs between them."""
        candidates = np.flatnonzero(self.areas > MIN_SIMILAR_AREA)
        descriptors = self._compute_descriptors(up, parameters)[candidates]
        neighbor_ranks = np.arange(2, SIMILAR_NEIGHBOR_COUNT + 2)  # rank 1 is the region itself
        tree = cKDTree(descriptors, TREE_LEAF_SIZE, balanced_tree=False)
        distances, neighbors = tree.query(
            descriptors, neighbor_ranks, distance_upper_bound=MAX_DESCRIPTOR_DISTANCE
        )
        rows, columns = np.nonzero(distances < MAX_DESCRIPTOR_DISTANCE)
        pairs = candidates[np.c_[rows, neighbors[rows, columns]]]
        size_costs = (parameters.small_region_cost / np.sqrt(self.areas[pairs])).sum(axis=1)
        costs = parameters.base_cost + distances[rows, columns] + size_costs
        return self.central_patches[pairs], costs

    def _compute_descriptors(self, up: np.ndarray, parameters: SimilarityParameters) -> np.ndarray:
        elevations = self.centers @ up
        vertical_variances = self._covariances @ up @ up + MIN_VARIANCE_UNITS2
        log_areas = np.log(saturate(self.areas, parameters.saturation_area))
        log_vertical_variances = np.log(saturate(vertical_variances, parameters.saturation_area))
        return np.c_[
            parameters.lightness_weight * self.colors[:, 0],
            parameters.chroma_weight * self.colors[:, 1:],
            parameters.orientation_weight * self.normals @ up,
            parameters.flatness_weight * np.linalg.norm(self.normals, axis=1),
            parameters.elevation_weight * elevations,
            parameters.area_weight * log_areas,
            parameters.vertical_extent_weight * log_vertical_variances,
            parameters.position_weight * self.centers,
        ]

    def _find_central_patches(
        self, areas: np.ndarray, boundary_fractions: np.ndarray, squared_distances: np.ndarray
    ) -> np.ndarray:
        """Return, for each region, a large patch near its centre and away from its boundary."""
        interior_factors = 1 - CENTRALITY_BOUNDARY_WEIGHT * boundary_fractions
        variances = self.position_variances[self.patch_regions]
        distance_factors = 1 + CENTRALITY_DISTANCE_WEIGHT * squared_distances / variances
        centrality = interior_factors * areas / (areas + CENTRALITY_HALF_AREA) / distance_factors

        max_centrality = np.zeros(len(self.areas))
        np.maximum.at(max_centrality, self.patch_regions, centrality)
        best_patches = np.flatnonzero(centrality == max_centrality[self.patch_regions])
        central_patches = np.zeros(len(self.areas), np.int32)
        central_patches[self.patch_regions[best_patches]] = best_patches
        return central_patches
