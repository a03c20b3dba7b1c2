"""The choice of questions where the map has pretrained features."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.results import QueryResult
from sem_nerf_ros.recognition.parameters import QuestionParameters
from sem_nerf_ros.recognition.questions import (
    ObjectShapes,
    compute_novelty,
    compute_salience,
    compute_stakes,
)
from sem_nerf_ros.recognition.surface_features import SurfaceFeatures
from sem_nerf_ros.segmentation.graph import SurfaceGraph
from sem_nerf_ros.segmentation.patch_layout import ANCHOR, COLOR_CONTRAST
from sem_nerf_ros.segmentation.regions import Regions

MIN_CANDIDATE_AREA = 8  # surfels
SAMPLED_OBJECT_COUNT = 128  # of those outside the pool, to estimate the classes' areas


class QuestionState(NamedTuple):
    predictions: QueryResult  # at `FeatureGainEstimator.points`
    asked_patches: np.ndarray  # of labels, open questions and skipped questions


class FeatureGainEstimator:
    """The candidates are the graph's objects, and then its parts. Points are in grid units."""

    def __init__(
        self,
        graph: SurfaceGraph,
        features: SurfaceFeatures,
        patch_areas_m2: np.ndarray,
        parameters: QuestionParameters,
    ) -> None:
        self._features = features
        self._parameters = parameters
        scales = graph.objects, graph.parts
        self._object_count = len(graph.objects.areas)
        # (patches, 2): the two candidates that contain each patch.
        self._patch_candidates = np.c_[
            graph.objects.patch_regions, graph.parts.patch_regions + self._object_count
        ]
        self._patches = np.r_[_find_largest_part_centers(graph), graph.parts.central_patches]
        self._areas = np.concatenate([regions.areas for regions in scales])
        self._anchors = graph.patches[self._patches, ANCHOR : ANCHOR + 3]
        shapes = [_measure_shapes(graph, regions, features, patch_areas_m2) for regions in scales]
        self._salience = compute_salience(
            ObjectShapes(*map(np.concatenate, zip(*shapes))), parameters
        )
        self._salience[self._object_count :] *= parameters.part_weight
        self._salience[self._areas <= MIN_CANDIDATE_AREA] = 0
        candidates = np.flatnonzero(self._salience > 0)
        self._candidates = candidates[np.argsort(-self._salience[candidates], kind="stable")]
        self._ranks = np.full(len(self._salience), len(self._salience))
        self._ranks[self._candidates] = np.arange(len(candidates))
        self._select_pool(0)

    def set_pool_size(self, size: int) -> None:
        """Select the candidates that can be asked about. They are the first rows of `points`."""
        if min(size, len(self._candidates)) != len(self._pool):
            self._select_pool(size)

    def compute_gains(self, patches: np.ndarray, state: QuestionState) -> np.ndarray:
        """Return the gain of the best candidate that contains each of `patches`."""
        values = self._compute_values(state)
        values[self._find_ranks(state.asked_patches)] = 0
        gains = self._apply_novelty(values, self._find_max_similarities(state.asked_patches))
        return gains[self._find_ranks(patches)].max(axis=1)

    def rank_points(self, state: QuestionState) -> Iterator[tuple[np.ndarray, float]]:
        """Yield (point, gain) greedily. Each point counts as asked for those after it."""
        values = self._compute_values(state)
        values[self._find_ranks(state.asked_patches)] = 0
        similarities = self._find_max_similarities(state.asked_patches)
        while (gains := self._apply_novelty(values, similarities)).any():
            best = gains.argmax()
            yield self.points[best], float(gains[best])
            patches = self._patches[self._pool[best : best + 1]]
            values[self._find_ranks(patches)] = 0
            similarities = np.maximum(similarities, self._find_max_similarities(patches))

    def _select_pool(self, size: int) -> None:
        """The other objects are sampled in proportion to their areas."""
        self._pool = pool = self._candidates[:size]
        others = np.flatnonzero(self._ranks[: self._object_count] >= len(pool))
        end_areas = np.cumsum(self._areas[others])  # the object of patch 0 is always among them
        sample_area = end_areas[-1] / SAMPLED_OBJECT_COUNT
        positions = (np.arange(SAMPLED_OBJECT_COUNT) + 0.5) * sample_area
        samples, counts = np.unique(np.searchsorted(end_areas, positions), return_counts=True)
        self.points = self._anchors[np.r_[pool, others[samples]]]
        object_areas = np.where(pool < self._object_count, self._areas[pool], 0)
        self._point_areas = np.r_[object_areas, counts * sample_area]
        self._pool_parts = self._features.part_of_patch[self._patches[pool]]
        self._part_similarities: dict[int, np.ndarray] = {}  # to the pool, by asked part

    def _find_ranks(self, patches: np.ndarray) -> np.ndarray:
        """Return the (n, 2) pool indices of the candidates of `patches`, or the pool's size."""
        return np.minimum(self._ranks[self._patch_candidates[patches]], len(self._pool))

    def _compute_values(self, state: QuestionState) -> np.ndarray:
        """The result has an additional entry of 0, for candidates outside the pool."""
        size = len(self._pool)
        class_ids = state.predictions.labels
        class_indices = np.unique(class_ids, return_inverse=True)[1]
        class_areas = np.bincount(class_indices, self._point_areas)[class_indices[:size]]
        areas = self._areas[self._pool]
        fractions = np.where(class_ids[:size] > 0, areas / (areas + class_areas), 0)
        stakes = compute_stakes(state.predictions.confidence[:size], fractions, self._parameters)
        return np.append(self._salience[self._pool] * stakes, 0)

    def _find_max_similarities(self, asked_patches: np.ndarray) -> np.ndarray:
        parts = self._features.parts
        asked_parts = set(self._features.part_of_patch[asked_patches].tolist())
        if new_parts := sorted(asked_parts - self._part_similarities.keys()):
            examples = parts.select_rows(np.array(new_parts))
            columns = parts.compute_similarities(examples, self._pool_parts)
            self._part_similarities.update(zip(new_parts, columns.T.copy()))
        similarities = np.zeros(len(self._pool), np.float32)
        for part in asked_parts:
            np.maximum(similarities, self._part_similarities[part], out=similarities)
        return similarities

    def _apply_novelty(self, values: np.ndarray, similarities: np.ndarray) -> np.ndarray:
        return values * np.append(compute_novelty(similarities, self._parameters), 0)


def _find_largest_part_centers(graph: SurfaceGraph) -> np.ndarray:
    """Return a typical patch of each object. A wall's own centre may lie on its window."""
    patches = graph.parts.central_patches[np.argsort(-graph.parts.areas, kind="stable")]
    _, first_indices = np.unique(graph.objects.patch_regions[patches], return_index=True)
    return patches[first_indices]


def _measure_shapes(
    graph: SurfaceGraph, regions: Regions, features: SurfaceFeatures, patch_areas_m2: np.ndarray
) -> ObjectShapes:
    coverage_per_m2 = features.parts.coverage / np.maximum(features.parts.areas_m2, 1e-9)
    patch_coverage = coverage_per_m2[features.part_of_patch] * patch_areas_m2
    return ObjectShapes(
        areas_m2=np.bincount(regions.patch_regions, patch_areas_m2),
        compactness=regions.areas / (regions.areas + regions.position_variances),
        outline_contrast=regions.compute_boundary_mean(graph.merges[:, COLOR_CONTRAST]),
        coverage=np.bincount(regions.patch_regions, patch_coverage),
    )
