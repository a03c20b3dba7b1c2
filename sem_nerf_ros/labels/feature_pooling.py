"""Keeps the pooled features of the surface graph up to date, one keyframe at a time."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.labels.propagation import LabelPropagator
from sem_nerf_ros.recognition.map_encoder import MapEncoder
from sem_nerf_ros.recognition.pooling import FeaturePool, SurfacePatches
from sem_nerf_ros.recognition.surface_features import SurfaceFeatures
from sem_nerf_ros.segmentation.partition import partition_patches
from sem_nerf_ros.segmentation.patch_layout import (
    ANCHOR,
    AREA,
    MERGE_HEIGHT,
    NORMAL,
    OPPONENT_COLOR,
)
from sem_nerf_ros.segmentation.patch_lookup import FrustumCuller

UNITS_PER_VOXEL = 2
KEYFRAMES_PER_SLICE = 3
DEPTH_TEST_WIDTH_PX = 256  # depth images are subsampled to no less than this
# In a patch's key, a unit of opponent colour or of normal counts as this distance.
KEY_ATTRIBUTE_SCALE_M = 0.05


class FeaturePooler:
    def __init__(
        self, propagator: LabelPropagator, keyframe_store: KeyframeStore, encoder: MapEncoder
    ) -> None:
        self._propagator = propagator
        self._graph = propagator.graph
        self._keyframe_store = keyframe_store
        self._grid_frame = keyframe_store.grid_frame
        self._encoder = encoder
        self._features: SurfaceFeatures | None = None
        self._fingerprint = ""  # of the encoder that made `_features`
        self._assigned_graph_revision = -1
        self._pooled_inputs: Hashable = None
        self._slices: Iterator[None] | None = None
        self.keyframe_count = 0  # of the latest pass that has begun to read keyframes

    @property
    def features(self) -> SurfaceFeatures | None:
        """The latest result, assigned to the present patches. None while features are off."""
        identity = self._encoder.identity
        if not (self._features and self._encoder.is_enabled and identity):
            return None
        if identity.fingerprint != self._fingerprint:
            return None
        if self._assigned_graph_revision != self._propagator.graph_revision:
            self._features = self._features.reassign_patches(self._compute_patch_keys())
            self._assigned_graph_revision = self._propagator.graph_revision
        return self._features

    @property
    def is_running(self) -> bool:
        return self._slices is not None

    @property
    def is_stale(self) -> bool:
        has_input = self._encoder.is_enabled and bool(self._encoder.queue.tokens)
        return has_input and self._pooled_inputs != self._describe_inputs()

    def advance(self) -> bool:
        """Run one slice of a pass, starting one if necessary. Return whether it has finished.

        A pass may start before any keyframe is encoded, and then only completes the graph.
        """
        if self._slices is None:
            self._slices = self._pool_keyframes()
        try:
            next(self._slices)
        except StopIteration:
            self._slices = None
        return self._slices is None

    def cancel_pass(self) -> None:
        """Call this when poses change, since the patches of a running pass are then outdated."""
        self._slices = None

    def restart_on_complete_graph(self) -> None:
        self.cancel_pass()
        self._propagator.complete_graph(spread=False)

    def to_arrays(self) -> dict[str, np.ndarray]:
        features = self.features
        if features is None:
            return {}
        return features.to_arrays() | {"features.is_stale": np.array([self.is_stale], np.uint8)}

    def restore_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        """The graph and the encoder must be restored already."""
        if "features.part_codes" in arrays:
            self._set_features(SurfaceFeatures.from_arrays(arrays, self._compute_patch_keys()))
            if not arrays["features.is_stale"].any():
                self._pooled_inputs = self._describe_inputs()

    def find_central_point(self, part: int) -> np.ndarray | None:
        """Return a (3,) world point well inside a part, or None if it has no patches now."""
        features = self.features
        assert features is not None
        patches = self._graph.patches[features.part_of_patch == part]
        if not len(patches):
            return None
        anchors = patches[:, ANCHOR : ANCHOR + 3]
        areas = patches[:, AREA]
        distances = np.linalg.norm(anchors - np.average(anchors, axis=0, weights=areas), axis=1)
        centrality = np.sqrt(areas) / (distances + distances.mean() + 1)
        return self._grid_frame.to_world(anchors[centrality.argmax()])

    def compute_patch_areas_m2(self) -> np.ndarray:
        return self._graph.patches[:, AREA] * (UNITS_PER_VOXEL * self._grid_frame.unit_m) ** 2

    def _set_features(self, features: SurfaceFeatures) -> None:
        assert self._encoder.identity is not None
        self._features = features
        self._fingerprint = self._encoder.identity.fingerprint
        self._assigned_graph_revision = -1

    def _describe_inputs(self) -> Hashable:
        """A change of poses rebuilds patches, so the graph's revision covers it."""
        encoder = self._encoder
        return self._propagator.graph_revision, encoder.identity, tuple(encoder.queue.tokens)

    def _pool_keyframes(self) -> Iterator[None]:
        """Yield between slices. The result is for the graph as it is once it is complete."""
        yield from self._propagator.complete_graph_in_slices()
        keyframe_ids = sorted(self._encoder.queue.tokens)
        self.keyframe_count = len(keyframe_ids)
        if not keyframe_ids:
            return
        inputs = self._describe_inputs()
        graph = self._graph
        areas_m2 = self.compute_patch_areas_m2()
        points = graph.patches[:, ANCHOR : ANCHOR + 3] * np.float32(self._grid_frame.unit_m)
        patches = SurfacePatches(points, graph.patches[:, NORMAL : NORMAL + 3].copy(), areas_m2)
        heights = graph.parameters.region
        partitions = partition_patches(
            areas_m2,
            graph.links,
            graph.merges[:, MERGE_HEIGHT],
            heights.part_height,
            heights.object_height,
        )
        pool = FeaturePool(patches, list(partitions))
        patch_keys = self._compute_patch_keys()
        culler = graph.culler
        for index, keyframe_id in enumerate(keyframe_ids):
            if index % KEYFRAMES_PER_SLICE == 0:
                yield
            self._add_keyframe(pool, culler, keyframe_id)
        yield
        self._set_features(SurfaceFeatures.from_pool(pool, patch_keys))
        self._pooled_inputs = inputs

    def _add_keyframe(self, pool: FeaturePool, culler: FrustumCuller, keyframe_id: int) -> None:
        keyframe = self._keyframe_store.keyframes.get(keyframe_id)
        tokens = self._encoder.queue.tokens.get(keyframe_id)
        if keyframe and tokens:  # it may have been evicted since the pass began
            stride = max(keyframe.camera.width // DEPTH_TEST_WIDTH_PX, 1)
            depth = self._keyframe_store.get_images(keyframe_id, stride).depth
            assert depth is not None
            max_depth_m = float(depth.max())
            patches = culler.select_patches(
                self._grid_frame, keyframe.camera, keyframe.pose, max_depth_m
            )
            pose = keyframe.pose.copy()
            pose[:3, 3] -= self._grid_frame.origin
            pool.add_keyframe(keyframe.camera.strided(stride), pose, depth, tokens, patches)

    def _compute_patch_keys(self) -> np.ndarray:
        patches = self._graph.patches
        keys = np.c_[
            patches[:, ANCHOR : ANCHOR + 3] * np.float32(self._grid_frame.unit_m),
            patches[:, NORMAL : NORMAL + 3] * KEY_ATTRIBUTE_SCALE_M,
            patches[:, OPPONENT_COLOR : OPPONENT_COLOR + 3] * KEY_ATTRIBUTE_SCALE_M,
        ]
        keys[patches[:, AREA] == 0] = np.nan
        return keys
