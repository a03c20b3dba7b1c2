"""Class predictions, from the grid's decoded features and the operator's propagated labels."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

import numpy as np

from sem_nerf_ros.backbones.grid import point_queries, views
from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import QueryResult, View
from sem_nerf_ros.field.decoder import Decoder
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.labels.class_changes import ClassChangeLog, ClassChanges
from sem_nerf_ros.labels.classification import ClassifierArrays
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.patch_blender import PatchSelector
from sem_nerf_ros.labels.propagation import LabelPropagator
from sem_nerf_ros.labels.recognizer import ClassRecognizer
from sem_nerf_ros.segmentation.patch_layout import ANCHOR, AREA
from sem_nerf_ros.segmentation.patch_lookup import find_corner_patches

MAX_SAMPLED_PATCH_COUNT = 2000  # for `compute_labelled_fraction`
VIEW_DEPTH_MARGIN_M = 0.5


class ClassPredictor:
    """`points` are (n, 3) in grid units. `level` is a depth in the class tree, or None."""

    def __init__(
        self,
        grid: SparseGrid,
        grid_frame: GridFrame,
        decoder: Decoder,
        label_store: LabelStore,
        propagator: LabelPropagator,
        recognizer: ClassRecognizer,
    ) -> None:
        self._grid = grid
        self._grid_frame = grid_frame
        self._decoder = decoder
        self._label_store = label_store
        self._propagator = propagator
        self._recognizer = recognizer
        self._device = grid.device
        self._host_paths = label_store.classes.compute_ancestor_paths()
        self._ancestor_paths = self._device.put(self._host_paths)
        self._span_inputs: Hashable = None
        self._view_depth_m = 0.0  # the greatest depth in the last view, plus a margin
        self._change_log = ClassChangeLog()
        self._logged_inputs: Hashable = None

    def render(self, camera: Camera, pose: np.ndarray, level: int | None = None) -> View:
        """Patches are blended to the depth of the last view. A deeper view may be drawn twice."""

        def select_patches() -> np.ndarray:
            culler = self._propagator.graph.culler
            return culler.select_patches(self._grid_frame, camera, pose, self._view_depth_m)

        def draw_view(classifier: ClassifierArrays) -> View:
            grid = self._grid.arrays
            return views.render_view(self._device, self._grid_frame, grid, classifier, camera, pose)

        classifier = self._get_classifier(level, select_patches)
        view = draw_view(classifier)
        if not self._recognizer.is_blending:
            return view
        blended_depth_m = self._view_depth_m
        max_depth_m = float(view.depth.max())
        self._view_depth_m = max_depth_m + VIEW_DEPTH_MARGIN_M
        if max_depth_m <= blended_depth_m:
            return view
        deeper = self._get_classifier(level, select_patches)
        return view if deeper.propagation is classifier.propagation else draw_view(deeper)

    def query(self, points: np.ndarray, level: int | None = None) -> QueryResult:
        classifier = self._get_classifier(level, partial(self._select_corner_patches, points))
        return point_queries.query_classes(self._device, self._grid.arrays, classifier, points)

    def query_candidates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, k) class ids and their probabilities."""
        classifier = self._get_classifier(None, partial(self._select_corner_patches, points))
        return point_queries.query_candidates(self._device, self._grid.arrays, classifier, points)

    def find_patches(self, points: np.ndarray) -> np.ndarray:
        """Return the (n,) patches that labels at `points` would start from, or 0 for none."""
        self._propagator.complete_graph()
        return self._propagator.locator.find_seed_patches(points)

    def find_class_changes(self, since_revision: int | None) -> ClassChanges:
        """Return where labels, features or class edits have changed the result of `query`.

        Changes of the grid itself, by fusion or training, are not reported.
        """
        self._recognizer.get_arrays()
        shortest_paths = self._propagator.shortest_paths
        masks = shortest_paths.is_changed, self._recognizer.blender.is_changed
        patches = np.concatenate(list(map(np.flatnonzero, masks)))
        for mask in masks:
            mask[:] = False
        inputs = shortest_paths.layout_revision, self._recognizer.is_blending
        if inputs != self._logged_inputs:
            self._change_log.record_global_change()
            self._logged_inputs = inputs
        else:
            chunks = np.unique(self._propagator.graph.patch_chunks[patches])
            self._change_log.record_chunks(self._grid.blocks.tree.block_index[chunks])
        return self._change_log.find_changes(since_revision)

    def compute_labelled_fraction(self, min_confidence: float) -> float:
        graph = self._propagator.graph
        patches = graph.patches[:: len(graph.patches) // MAX_SAMPLED_PATCH_COUNT + 1]
        result = self.query(patches[:, ANCHOR : ANCHOR + 3].copy())
        labelled_area = patches[result.confidence >= min_confidence, AREA].sum()
        return float(labelled_area / max(float(patches[:, AREA].sum()), 1))

    def sync_classes(self) -> None:
        """Copy the class tree to the device if it, or the decoder's set of classes, has changed."""
        classes = self._label_store.classes
        paths = classes.compute_ancestor_paths()
        if paths is not self._host_paths:
            self._host_paths = paths
            self._ancestor_paths = self._device.put(paths)
        class_ids = self._decoder.class_ids
        # A new class does not change which of the decoder's classes contain each other.
        inputs = classes.hierarchy_token, len(class_ids)
        if inputs != self._span_inputs:
            self._decoder.set_subtree_spans(classes.compute_subtree_spans(class_ids))
            self._span_inputs = inputs

    def _select_corner_patches(self, points: np.ndarray) -> np.ndarray | None:
        graph = self._propagator.graph
        if len(points) > len(graph.patches):
            return None
        return find_corner_patches(self._grid.blocks.tree, graph.voxel_patches.table, points)

    def _get_classifier(self, level: int | None, select_patches: PatchSelector) -> ClassifierArrays:
        """Gather every source of class scores. All predictions are computed from the result."""
        self.sync_classes()
        tree_depth = self._ancestor_paths.shape[1]
        level = min(level or tree_depth, tree_depth)
        propagation = self._recognizer.get_arrays(select_patches)
        return ClassifierArrays(self._decoder.arrays, propagation, self._ancestor_paths, level)
