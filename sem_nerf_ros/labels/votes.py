"""Counts the label images' votes for each patch, and keeps the pseudo-labels up to date.

Training uses a pseudo-label where a pixel has no label, or where the keyframes disagree. A few
labelled pixels thus train a whole object, and a segmenter's error in one view is outvoted.
"""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel
from sem_nerf_ros.compute.projection import unproject_pixel
from sem_nerf_ros.field.grid import GridArrays, SparseGrid
from sem_nerf_ros.keyframes.pixels import (
    TILE_SIZE,
    KeyframeArrays,
    get_depth,
    get_label,
    get_pixel_coordinates,
)
from sem_nerf_ros.keyframes.store import (
    DEPTH_STREAM,
    LABEL_STREAM,
    KeyframeAllocation,
    KeyframeStore,
)
from sem_nerf_ros.labels.chunk_schedule import MAX_BATCH_SIZE
from sem_nerf_ros.labels.classification import PropagationArrays, find_patch
from sem_nerf_ros.labels.parameters import PseudoLabelParameters
from sem_nerf_ros.labels.pseudo_labels import compute_pseudo_labels
from sem_nerf_ros.labels.vote_histogram import (
    UNLABELLED_PIXEL_STRIDE,
    VOTE_KEY_STRIDE,
    KeyframeVotes,
    VoteHistogram,
)
from sem_nerf_ros.segmentation.graph import SurfaceGraph

PIXELS_PER_STEP = 25_600  # that are looked up in the graph
# A class would leak where the graph is incomplete, so a pass waits for the last of a series of
# rebuilds, but not for longer than the interval.
REBUILD_DELAY_STEPS = 40
MAX_PASS_INTERVAL_STEPS = 300
TILE_PIXEL_COUNT = TILE_SIZE**2


@Kernel
def _compute_vote_keys(
    i: int,
    grid: GridArrays,
    propagation: PropagationArrays,
    keyframes: KeyframeArrays,
    keyframe_row: int,
    first_tile: int,
    vote_keys: Array,
) -> None:
    """Write the vote key of each pixel in the keyframe's tile `i`, or 0."""
    camera = keyframes.packed_cameras[keyframe_row]
    left, top = get_pixel_coordinates(keyframes, keyframe_row, first_tile + i, 0)
    for index in range(TILE_PIXEL_COUNT):
        pixel = keyframes.pixels[first_tile + i, index]
        patch = 0
        is_sampled = index % UNLABELLED_PIXEL_STRIDE == i % UNLABELLED_PIXEL_STRIDE
        if (get_label(pixel) or is_sampled) and get_depth(pixel, camera) > 0:
            u = left + index % TILE_SIZE
            v = top + index // TILE_SIZE
            point = unproject_pixel(camera, u, v, get_depth(pixel, camera))
            patch = find_patch(grid, propagation, point)
        vote_keys[i, index] = np.int64(patch) * VOTE_KEY_STRIDE + get_label(pixel) if patch else 0


class VoteCounter:
    """A pass runs in slices between training steps. Another follows if the graph changed during it.

    `pseudo_labels` is the device's copy of the last result of `compute_pseudo_labels`.
    """

    def __init__(
        self, grid: SparseGrid, keyframe_store: KeyframeStore, graph: SurfaceGraph
    ) -> None:
        self._grid = grid
        self._keyframe_store = keyframe_store
        self._graph = graph
        self._is_stale = False
        self._step = 0
        self._rebuild_step = -REBUILD_DELAY_STEPS
        self._pass_start_step = 0
        self._pixel_budget = 0  # negative after a keyframe exceeded it
        self._pending_keyframe_ids: list[int] = []
        self._keyframe_votes: list[KeyframeVotes] = []
        self._solver: Generator[None, None, np.ndarray] | None = None
        self._is_patch_valid = np.zeros(0, bool)  # unchanged since the pass started
        self._set_pseudo_labels(np.zeros(1, np.int32))

    @property
    def has_pending_work(self) -> bool:
        return self._is_stale or bool(self._pending_keyframe_ids or self._solver)

    def request_recount(self) -> None:
        self._is_stale = True

    def remove_patches(self, is_removed: np.ndarray) -> None:
        """Discard the votes and pseudo-labels of the patches in the mask, and count again."""
        self.request_recount()
        if len(self._graph.patches) > MAX_BATCH_SIZE:  # a smaller graph is built in one batch
            self._rebuild_step = self._step
        self._is_patch_valid &= ~is_removed[: len(self._is_patch_valid)]
        pseudo_labels = self._host_pseudo_labels
        self._set_pseudo_labels(np.where(is_removed[: len(pseudo_labels)], 0, pseudo_labels))

    def advance(
        self, propagation: PropagationArrays, step_count: int, parameters: PseudoLabelParameters
    ) -> bool:
        """Do the work due in `step_count` training steps. Returns whether it was a long slice."""
        self._step += step_count
        if self._solver:
            self._advance_solver(self._solver)
            return True
        if self._is_stale and not self._pending_keyframe_ids and self._is_pass_due():
            self._start_pass()
        self._pixel_budget = min(self._pixel_budget, 0) + step_count * PIXELS_PER_STEP
        while self._pending_keyframe_ids and self._pixel_budget > 0:
            allocation = self._keyframe_store.allocations.get(self._pending_keyframe_ids.pop())
            if allocation:  # otherwise, the keyframe was removed during the pass
                self._keyframe_votes.append(self._count_votes(allocation, propagation))
                self._pixel_budget -= int(self._keyframe_votes[-1].pixel_counts.sum())
            if not self._pending_keyframe_ids and self._keyframe_votes:
                histogram = VoteHistogram(self._keyframe_votes, self._get_valid_patches())
                self._solver = compute_pseudo_labels(self._graph, histogram, parameters)
                self._advance_solver(self._solver)
                return True
        return False

    def _is_pass_due(self) -> bool:
        is_graph_stable = self._step >= self._rebuild_step + REBUILD_DELAY_STEPS
        return is_graph_stable or self._step >= self._pass_start_step + MAX_PASS_INTERVAL_STEPS

    def _start_pass(self) -> None:
        self._pending_keyframe_ids = [
            keyframe_id
            for keyframe_id, allocation in self._keyframe_store.allocations.items()
            if allocation.stream_mask & DEPTH_STREAM and allocation.stream_mask & LABEL_STREAM
        ]
        self._is_stale = False
        self._pass_start_step = self._step
        self._keyframe_votes = []
        self._is_patch_valid = self._graph.patch_chunks != 0

    def _count_votes(
        self, allocation: KeyframeAllocation, propagation: PropagationArrays
    ) -> KeyframeVotes:
        device = self._grid.device
        vote_keys = device.empty((allocation.tile_count, TILE_PIXEL_COUNT), np.int64)
        device.run(
            _compute_vote_keys,
            allocation.tile_count,
            self._grid.arrays,
            propagation,
            self._keyframe_store.arrays,
            allocation.row,
            allocation.first_tile,
            vote_keys,
            chunk=32,
        )
        keys = device.get(vote_keys)
        return KeyframeVotes(*np.unique(keys[keys > 0], return_counts=True))

    def _get_valid_patches(self) -> np.ndarray:
        new_patch_count = len(self._graph.patches) - len(self._is_patch_valid)
        return np.pad(self._is_patch_valid, (0, new_patch_count))

    def _advance_solver(self, solver: Generator[None, None, np.ndarray]) -> None:
        try:
            next(solver)
        except StopIteration as result:
            self._solver = None
            self._set_pseudo_labels(result.value * self._get_valid_patches()[: len(result.value)])

    def _set_pseudo_labels(self, pseudo_labels: np.ndarray) -> None:
        self._host_pseudo_labels = pseudo_labels
        self.pseudo_labels = self._grid.device.put(pseudo_labels)
