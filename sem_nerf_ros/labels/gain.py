"""The default choice of questions: the object whose label has the highest expected gain."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.labels.parameters import GainParameters
from sem_nerf_ros.labels.path_search import MAX_PATH_COST
from sem_nerf_ros.labels.shortest_paths import ShortestPathForest
from sem_nerf_ros.segmentation.edge_costs import WeightedAdjacency
from sem_nerf_ros.segmentation.graph import SurfaceGraph
from sem_nerf_ros.segmentation.patch_layout import ANCHOR, COLOR_CONTRAST, MERGE_HEIGHT
from sem_nerf_ros.segmentation.regions import saturate

DEFAULT_PARAMETERS = GainParameters()
MIN_CANDIDATE_AREA = 3  # surfels
MAX_NOVELTY = 6.0
TYPICAL_CLASS_AREA = 2000  # surfels; ranks the candidates before their classes are known


class LabellingState(NamedTuple):
    shortest_paths: ShortestPathForest
    uncertainty: np.ndarray  # of the label images at each of `GainEstimator.points`, in [0, 1]
    asked_patches: np.ndarray  # of labels, open questions and skipped questions


class ObjectValues(NamedTuple):
    """What each object's answer is worth if the object's present class is wrong."""

    discovery: np.ndarray  # if it has a new class
    correction: np.ndarray


@HostFunction
def _relax_asked(
    adjacency: WeightedAdjacency, label_costs: Array, costs: Array, seeds: Array
) -> Array:
    """Lower `costs` from `seeds` wherever no label is nearer, and return the changed patches."""
    heap = [(np.float32(0), seed) for seed in seeds]
    heapq.heapify(heap)
    changed_patches = [np.int32(0) for _ in range(0)]  # typed, and empty
    while heap:
        cost, patch = heapq.heappop(heap)
        if patch and cost < min(costs[patch], label_costs[patch, 0]):
            costs[patch] = cost
            changed_patches.append(patch)
            for edge in range(adjacency.starts[patch], adjacency.starts[patch + 1]):
                target = adjacency.targets[edge]
                target_cost = cost + adjacency.costs[edge]
                if target_cost < min(costs[target], label_costs[target, 0], MAX_PATH_COST):
                    heapq.heappush(heap, (target_cost, target))
    return np.array(changed_patches)


class GainEstimator:
    """Scores each object as P(wrong class) * (discovery value * novelty + correction value).

    `camera_positions` are the keyframes' (k, 3) positions. All points are in grid units.
    """

    def __init__(
        self,
        graph: SurfaceGraph,
        camera_positions: np.ndarray,
        parameters: GainParameters = DEFAULT_PARAMETERS,
    ) -> None:
        self._graph = graph
        self._parameters = parameters
        self._objects = objects = graph.objects
        sizes = saturate(objects.areas, parameters.saturation_area)
        self._salience = self._compute_salience(sizes, camera_positions)
        self._descriptors = np.c_[
            parameters.lightness_weight * objects.colors[:, 0],
            parameters.chroma_weight * objects.colors[:, 1:],
            parameters.position_weight * objects.centers,
            parameters.size_weight * np.log1p(sizes),
        ]
        self._asked_costs = np.full(len(graph.patches), np.inf, np.float32)
        self._asked_patch_groups: list[np.ndarray] = []  # where `_asked_costs` is finite
        typical_fractions = objects.areas / (objects.areas + TYPICAL_CLASS_AREA)
        priorities = self._salience + self._compute_impact(objects.areas, typical_fractions)
        candidates = np.flatnonzero(objects.areas > MIN_CANDIDATE_AREA)
        self._candidates = candidates[np.argsort(-priorities[candidates], kind="stable")]
        self._pool = self._candidates[:0]
        self.points = np.zeros((0, 3), np.float32)

    def set_pool_size(self, size: int) -> None:
        """Select the objects that can be asked about. `points` has one for each."""
        if min(size, len(self._candidates)) != len(self._pool):
            self._pool = self._candidates[:size]
            patches = self._objects.central_patches[self._pool]
            self.points = self._graph.patches[patches, ANCHOR : ANCHOR + 3]

    def compute_gains(self, patches: np.ndarray, state: LabellingState) -> np.ndarray:
        """Return the gain of the object that contains each of `patches`."""
        self._reset_asked_costs(state)
        novelty = self._compute_novelty(state.asked_patches)
        gains = self._compute_object_gains(self._compute_values(state), state, novelty)
        is_containing = self._objects.patch_regions[patches][:, None] == self._pool
        return np.where(is_containing, gains, 0).max(axis=1, initial=0)

    def rank_points(self, state: LabellingState) -> Iterator[tuple[np.ndarray, float]]:
        """Yield (point, gain) greedily. Each point counts as answered for those after it."""
        values = self._compute_values(state)
        novelty = self._compute_novelty(state.asked_patches)
        descriptors = self._descriptors[self._pool]
        self._reset_asked_costs(state)
        while (gains := self._compute_object_gains(values, state, novelty)).any():
            best = gains.argmax()
            yield self.points[best], float(gains[best])
            novelty = np.minimum(novelty, np.linalg.norm(descriptors - descriptors[best], axis=1))
            self._mark_asked(state, self._objects.central_patches[self._pool[best : best + 1]])

    def _compute_salience(self, sizes: np.ndarray, camera_positions: np.ndarray) -> np.ndarray:
        """Objects with a class of their own fill much of a view, and are compact and distinct."""
        objects = self._objects
        parameters = self._parameters
        distances, _ = cKDTree(camera_positions).query(objects.centers)
        distances = distances / parameters.view_distance_scale + parameters.view_distance_offset
        apparent_sizes = sizes / distances**2
        compactness = objects.areas / (objects.areas + objects.position_variances)
        heights = objects.compute_boundary_mean(np.minimum(self._graph.merges[:, MERGE_HEIGHT], 1))
        heights += parameters.boundary_height_offset
        contrasts = objects.compute_boundary_mean(self._graph.merges[:, COLOR_CONTRAST])
        contrasts += parameters.boundary_contrast_offset
        distinctness = heights * contrasts**parameters.boundary_contrast_exponent
        return (
            parameters.salience_weight
            * apparent_sizes**parameters.apparent_size_exponent
            * objects.areas
            / (objects.areas + parameters.half_salience_area)
            * compactness**parameters.compactness_exponent
            * distinctness
        )

    def _reset_asked_costs(self, state: LabellingState) -> None:
        while self._asked_patch_groups:
            self._asked_costs[self._asked_patch_groups.pop()] = np.inf
        self._mark_asked(state, state.asked_patches)

    def _mark_asked(self, state: LabellingState, patches: np.ndarray) -> None:
        costs = state.shortest_paths.costs, self._asked_costs
        self._asked_patch_groups.append(_relax_asked(self._graph.adjacency, *costs, patches))

    def _compute_novelty(self, asked_patches: np.ndarray) -> np.ndarray:
        asked_descriptors = self._descriptors[self._objects.patch_regions[asked_patches]]
        distances, _ = cKDTree(asked_descriptors).query(
            self._descriptors[self._pool], distance_upper_bound=MAX_NOVELTY
        )
        return np.minimum(distances, MAX_NOVELTY)

    def _compute_impact(self, areas: np.ndarray, class_fractions: np.ndarray) -> np.ndarray:
        parameters = self._parameters
        return parameters.class_fraction_weight * class_fractions + parameters.area_weight * areas

    def _compute_values(self, state: LabellingState) -> ObjectValues:
        areas = self._objects.areas[self._pool]
        paths = state.shortest_paths
        class_ids = paths.class_ids[self._objects.central_patches[self._pool], 0]
        class_areas = np.where(class_ids > 0, paths.class_areas[class_ids], np.inf)
        class_fractions = areas / (areas + class_areas)
        impact = self._compute_impact(areas, class_fractions)
        salience = self._salience[self._pool]
        return ObjectValues(state.uncertainty * salience, state.uncertainty * impact)

    def _compute_object_gains(
        self, values: ObjectValues, state: LabellingState, novelty: np.ndarray
    ) -> np.ndarray:
        parameters = self._parameters
        patches = self._objects.central_patches[self._pool]
        costs = np.minimum(state.shortest_paths.costs[patches, 0], self._asked_costs[patches])
        error_odds = (costs / parameters.even_odds_cost) ** parameters.odds_exponent
        error_probability = 1 - 1 / (1 + error_odds)
        novelty_factor = (novelty**2 / (1 + novelty**2)) ** parameters.novelty_exponent
        gains = error_probability * (values.discovery * novelty_factor + values.correction)
        return np.where(novelty > 0, gains, 0)
