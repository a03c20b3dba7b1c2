"""The `GainSource` of the grid: a `GainEstimator` for the current surface graph and labels."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from sem_nerf_ros.backbones.grid.predictor import ClassPredictor
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore
from sem_nerf_ros.labels.candidate_pool import compute_pool_size
from sem_nerf_ros.labels.feature_gain import FeatureGainEstimator, QuestionState
from sem_nerf_ros.labels.feature_pooling import FeaturePooler
from sem_nerf_ros.labels.gain import GainEstimator, LabellingState
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.propagation import LabelPropagator
from sem_nerf_ros.labels.requests import get_answered_points

MAX_CERTAINTY = 0.99  # a certain prediction leaves some gain, so that questions never run out


class GridGainSource:
    def __init__(
        self,
        keyframe_store: KeyframeStore,
        label_store: LabelStore,
        propagator: LabelPropagator,
        predictor: ClassPredictor,
        pooler: FeaturePooler,
    ) -> None:
        self._keyframe_store = keyframe_store
        self._grid_frame = keyframe_store.grid_frame
        self._label_store = label_store
        self._propagator = propagator
        self._predictor = predictor
        self._pooler = pooler
        self._estimator: GainEstimator | FeatureGainEstimator | None = None
        self._estimator_inputs: Hashable = None
        self._state: Any = None  # of the type that `_estimator` takes

    @property
    def is_available(self) -> bool:
        return self._keyframe_store.has_stream(DEPTH_STREAM)

    def update_state(self) -> None:
        estimator = self._get_estimator()
        asked_patches = self._find_patches(get_answered_points(self._label_store))
        if isinstance(estimator, FeatureGainEstimator):
            self._state = QuestionState(self._predictor.query(estimator.points), asked_patches)
        else:
            _, probabilities = self._predictor.query_candidates(estimator.points)
            uncertainty = 1 - MAX_CERTAINTY * probabilities[:, 0]
            self._state = LabellingState(
                self._propagator.shortest_paths, uncertainty, asked_patches
            )

    def rank_points(self, pending_points: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        assert self._estimator is not None
        asked_patches = np.r_[self._find_patches(pending_points), self._state.asked_patches]
        state = self._state._replace(asked_patches=asked_patches)
        for point, gain in self._estimator.rank_points(state):
            yield self._grid_frame.to_world(point), gain

    def compute_gains(self, points: np.ndarray) -> np.ndarray:
        assert self._estimator is not None
        return self._estimator.compute_gains(self._find_patches(points), self._state)

    def _get_estimator(self) -> GainEstimator | FeatureGainEstimator:
        propagator = self._propagator
        propagator.complete_graph()
        features = self._pooler.features
        inputs = propagator.graph_revision, features
        if self._estimator is None or inputs != self._estimator_inputs:
            graph = propagator.graph
            parameters = propagator.parameters
            if features and features.parts.coverage.any():
                areas_m2 = self._pooler.compute_patch_areas_m2()
                self._estimator = FeatureGainEstimator(
                    graph, features, areas_m2, parameters.question
                )
            else:
                positions = self._grid_frame.to_grid_units(self._keyframe_store.get_positions())
                self._estimator = GainEstimator(graph, positions, parameters.gain)
            self._estimator_inputs = inputs
        answer_count = len(self._label_store.labels) + len(self._label_store.skipped)
        self._estimator.set_pool_size(compute_pool_size(answer_count))
        return self._estimator

    def _find_patches(self, points: np.ndarray) -> np.ndarray:
        return self._predictor.find_patches(self._grid_frame.to_grid_units(points))
