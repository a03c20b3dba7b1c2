"""Updates the surface graph from the field, and the shortest paths from the graph and labels."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from sem_nerf_ros.field.compaction import Renumbering
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.labels.chunk_schedule import MAX_BATCH_SIZE, ChunkSchedule, SurfaceChange
from sem_nerf_ros.labels.classification import PropagationArrays
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.parameters import LabelParameters
from sem_nerf_ros.labels.patch_locator import PatchLocator
from sem_nerf_ros.labels.shortest_paths import ShortestPathForest
from sem_nerf_ros.labels.votes import VoteCounter
from sem_nerf_ros.segmentation.graph import SurfaceGraph

MAX_CLICK_DISTANCE_M = 0.3  # from the surface
MAX_REBUILT_CHUNK_COUNT = 6000  # at a time; it bounds the temporary memory
# Each batch of chunks is followed by work on the whole graph, so a large map has fewer batches.
MIN_BATCH_INTERVAL_STEPS = 30
PATCHES_PER_INTERVAL_STEP = 1500


class LabelPropagator:
    def __init__(
        self,
        grid: SparseGrid,
        keyframe_store: KeyframeStore,
        label_store: LabelStore,
        feature_weight: float,
    ) -> None:
        self._device = grid.device
        self._keyframe_store = keyframe_store
        self._label_store = label_store
        self.feature_weight = feature_weight
        self.parameters = LabelParameters()
        self.graph = SurfaceGraph(grid)
        self.graph_revision = 0
        self.votes = VoteCounter(grid, keyframe_store, self.graph)
        grid_frame = keyframe_store.grid_frame
        self.locator = PatchLocator(grid, self.graph, MAX_CLICK_DISTANCE_M / grid_frame.unit_m)
        self.shortest_paths = ShortestPathForest(grid.device, grid_frame, self.graph, self.locator)
        self._schedule = ChunkSchedule(grid)
        self._step = 0  # of the last call of `advance`
        self._next_batch_step = 0
        self._frozen_edit_count = 0
        self._propagated_revision: int | None = None  # of the label store
        self._needs_precomputation = False

    @property
    def has_pending_work(self) -> bool:
        return self._schedule.has_pending_work or self.votes.has_pending_work

    @property
    def arrays(self) -> PropagationArrays:
        """The shortest paths of the current labels, on the device."""
        self._propagate_labels()
        return self.shortest_paths.arrays

    @property
    def superseded_label_ids(self) -> set[str]:
        """The labels whose points have all been replaced by newer labels."""
        self._propagate_labels()
        return self.shortest_paths.points.superseded_label_ids

    def set_parameters(self, parameters: LabelParameters) -> None:
        """Replace the fitted constants, and invalidate everything that depends on them."""
        self.parameters = parameters
        self.graph.set_parameters(parameters.segmentation, self.feature_weight)
        self.votes.request_recount()
        self._record_graph_change()

    def mark_changed(self, nodes: np.ndarray, first_new_node: int, step: int) -> None:
        """Record that the surface blocks `nodes` changed at training step `step`."""
        self._freeze_after_edit()
        self._schedule.record_change(SurfaceChange(nodes, first_new_node, step))

    def complete_graph(self, spread: bool = True) -> None:
        """Segment all surface that has no patches. Without `spread`, labels propagate lazily."""
        old_revision = self.graph_revision
        while len(chunks := self._schedule.select_unbuilt_batch(MAX_REBUILT_CHUNK_COUNT)):
            self._rebuild_chunks(np.sort(chunks))
        if spread and self.graph_revision != old_revision:
            self._precompute_paths()

    def complete_graph_in_slices(self) -> Iterator[None]:
        """Segment the surface that has no patches now, and yield after each batch of chunks."""
        for _ in range(0, len(self._schedule.select_unbuilt()), MAX_BATCH_SIZE):
            if not len(chunks := self._schedule.select_unbuilt_batch(MAX_BATCH_SIZE)):
                break
            self._rebuild_chunks(chunks)
            self._schedule.reschedule(chunks, self._step)
            self._needs_precomputation = False  # the next batch would invalidate it
            yield
            self._needs_precomputation = True

    def advance(self, step: int) -> None:
        """Run at most one long job: propagation, pseudo-labelling, or a batch of chunks."""
        self._step = step
        self._freeze_after_edit()
        if self._needs_precomputation:
            self._precompute_paths()
            return
        has_finished_pass = self.votes.advance(
            self.shortest_paths.arrays,
            self._device.steps_per_readback,
            self.parameters.pseudo_label,
        )
        if has_finished_pass or step < self._next_batch_step:
            return
        interval_steps = len(self.graph.patches) // PATCHES_PER_INTERVAL_STEP
        self._next_batch_step = step + max(interval_steps, MIN_BATCH_INTERVAL_STEPS)
        # If there are labels, new surface must inherit them without delay.
        has_labels = self._label_store.is_taught
        chunks = self._schedule.select_batch(step, prioritize_unbuilt=has_labels)
        if len(chunks):
            self._rebuild_chunks(chunks)
            self._schedule.reschedule(chunks, step)

    def renumber(self, renumbering: Renumbering) -> None:
        """Apply a compaction of the grid. The released blocks must have no patches."""
        self.graph.renumber(renumbering)
        self._schedule.renumber(renumbering.nodes)
        self.clear_shortest_paths()

    def clear_shortest_paths(self) -> None:
        """Locate the labels again before the next read, and repair their paths."""
        self.locator.upload_graph()
        self.shortest_paths.mark_graph_changed()
        self._propagated_revision = None

    def create_snapshot(self) -> dict[str, np.ndarray]:
        self._freeze_after_edit()
        return self.graph.create_snapshot() | {"graph.due": self._schedule.to_array()}

    def restore_snapshot(self, arrays: dict[str, np.ndarray]) -> None:
        """Restore the graph of a propagator that has not been used yet."""
        self.graph.restore_snapshot(arrays)
        self._schedule.restore_array(arrays["graph.due"])
        self._frozen_edit_count = len(self._label_store.edit_tokens)
        self.votes.request_recount()
        self._record_graph_change()

    def _freeze_after_edit(self) -> None:
        """What an operator has seen and taught must not change because training refines patches."""
        store = self._label_store
        if self._frozen_edit_count != len(store.edit_tokens) and store.is_taught:
            self._schedule.cancel_refinements()
        self._frozen_edit_count = len(store.edit_tokens)

    def _rebuild_chunks(self, chunks: np.ndarray) -> None:
        up = self._keyframe_store.estimate_up_direction()
        is_removed = self.graph.rebuild(chunks, up, self.feature_weight)
        self.votes.remove_patches(is_removed)
        self._schedule.mark_built(chunks)
        self._record_graph_change()

    def _record_graph_change(self) -> None:
        self.clear_shortest_paths()
        self.graph_revision += 1
        self._needs_precomputation = True

    def _precompute_paths(self) -> None:
        """Fill the lazy caches, so that the next click does not wait for them."""
        self._propagate_labels()
        _ = self.graph.adjacency
        self._needs_precomputation = False

    def _propagate_labels(self) -> None:
        store = self._label_store
        if self._propagated_revision != store.revision:
            self.shortest_paths.sync_labels(store)
            self._propagated_revision = store.revision
