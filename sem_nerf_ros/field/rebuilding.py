"""Rebuilding part of the grid from its keyframes, in short slices, after some of them have moved.

A pass has these stages, on the coarse blocks that the moved keyframes saw:

1. Extract the anchored surface, which no stored image may show, and move it with its anchors.
2. Mark the voxels as stale.
3. Fuse each keyframe that sees the blocks.
4. Resample the extracted surface where the keyframes did not reproduce it.
5. Fuse the keyframes that arrived when `field_memory` was full, as far as it now allows.
6. Clear the voxels that are still stale, and release the empty blocks.

Stages 3 and 4 ignore `field_memory`: moved surface can need a few more blocks than it had.
Keyframes that move during a pass wait for the next, so that a stream of corrections cannot keep a
pass from ending.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import product

import numpy as np

from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.core.results import Keyframe, Snapshot
from sem_nerf_ros.field.anchors import NO_ANCHOR, SurfaceAnchors
from sem_nerf_ros.field.blocks import (
    COARSE,
    GEOMETRY_LAYER,
    SEMANTIC_LAYER,
    SURFACE,
    compute_block_indices,
    deduplicate_block_indices,
)
from sem_nerf_ros.field.coarse_blocks import (
    COARSE_BLOCK_UNITS,
    BlockSet,
    find_coarse_blocks,
    find_nodes_by_level,
    mask_visible_blocks,
    merge_blocks,
    to_block_array,
)
from sem_nerf_ros.field.compaction import find_children
from sem_nerf_ros.field.decoder import Decoder
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.field.rebuild_state import RebuildState
from sem_nerf_ros.field.retention import (
    RetainedSurfels,
    concatenate_surfels,
    extract_retained_surfels,
    find_covered_blocks,
    resample_surfels,
    select_box,
    select_overlap,
)
from sem_nerf_ros.field.stale_voxels import clear_stale, mark_stale
from sem_nerf_ros.field.voxel_field import VoxelField
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore

MIDDLE_BLOCKS_PER_SLICE = 128
MAX_MISSING_BLOCK_FRACTION = 0.02  # of a keyframe's blocks; with more, it was never mapped
MAX_BUDGET_FRACTION_FOR_TWO_COPIES = 0.5  # above it, the old surface is cleared before fusion
SAME_MOTION_TOLERANCE = 1e-5
_IDENTITY = np.eye(4)
_NEIGHBOR_OFFSETS = np.array(list(product((-1, 0, 1), (-1, 0, 1), (-1, 0, 1), (0,))))


class GridRebuilder:
    def __init__(
        self,
        field: VoxelField,
        grid: SparseGrid,
        decoder: Decoder,
        anchors: SurfaceAnchors,
        keyframe_store: KeyframeStore,
    ) -> None:
        self._field = field
        self._grid = grid
        self._decoder = decoder
        self._anchors = anchors
        self._keyframe_store = keyframe_store
        self._state = RebuildState()
        self._unmapped_ids: set[int] = set()

    @property
    def is_running(self) -> bool:
        return self._state.is_running

    @property
    def is_extracting(self) -> bool:
        state = self._state
        return bool(state.blocks_to_extract or (state.moved_ids and self._anchors.poses))

    def record_unmapped_keyframe(self, keyframe_id: int) -> None:
        """Record a keyframe whose depth arrived when `field_memory` was full."""
        self._unmapped_ids.add(keyframe_id)

    def schedule(self, old_keyframes: list[Keyframe]) -> None:
        """Schedule a pass. `old_keyframes` have the poses from before their move."""
        state = self._state
        store = self._keyframe_store
        blocks = self._grid.blocks
        block_indices = blocks.tree.block_index[blocks.get_level_nodes(COARSE)]
        is_seen = np.zeros(len(block_indices), bool)
        pending_ids = set(state.ids_to_fuse)
        for keyframe in old_keyframes:
            if keyframe.id in pending_ids:
                state.pass_poses.setdefault(keyframe.id, keyframe.pose)
            if keyframe.id in store.keyframes:
                is_seen[~is_seen] = mask_visible_blocks(store, keyframe, block_indices[~is_seen])
        state.stale_blocks = merge_blocks(state.stale_blocks, block_indices[is_seen].tolist())
        state.moved_ids = sorted({*state.moved_ids, *(keyframe.id for keyframe in old_keyframes)})

    def schedule_removal(self, keyframe_ids: list[int]) -> None:
        """Rebuild what these keyframes saw, without the surface that they anchor."""
        state = self._state
        while state.blocks_to_extract or state.blocks_to_resample:
            self.advance()  # extracted surfels may name these keyframes as anchors
        keyframes = self._keyframe_store.all_keyframes
        self.schedule([keyframes[keyframe_id] for keyframe_id in keyframe_ids])
        nodes = self._anchors.find_nodes(keyframe_ids)
        state.stale_blocks = merge_blocks(state.stale_blocks, find_coarse_blocks(self._grid, nodes))
        self._anchors.by_node[nodes] = NO_ANCHOR
        for keyframe_id in keyframe_ids:
            self._anchors.poses.pop(keyframe_id, None)

    def flush_keyframe(self, keyframe_id: int) -> None:
        """Do the work that needs this keyframe's images, and the stages that must precede it."""
        state = self._state
        while keyframe_id in state.moved_ids or state.blocks_to_extract or state.blocks_to_clear:
            self.advance()
        if keyframe_id in state.ids_to_fuse and keyframe_id not in self._unmapped_ids:
            self._fuse_keyframe(keyframe_id)
        self._unmapped_ids.discard(keyframe_id)

    def reserve_memory(self) -> AbstractContextManager[None]:
        """Return a context in which the memory that a pass freed in a full grid is unavailable."""
        state = self._state
        if state.blocks_to_finish and state.bytes_before_pass >= self._grid.budget_bytes:
            return _override_budget(self._grid, self._grid.byte_count)
        return nullcontext()

    def advance(self) -> None:
        """Run one slice of the earliest stage that has work."""
        state = self._state
        if state.blocks_to_extract:
            self._extract_next_block()
        elif state.blocks_to_clear:
            state.blocks_to_clear = self._clear_block_group(state.blocks_to_clear)
        elif state.ids_to_fuse and state.ids_to_fuse[0] not in self._unmapped_ids:
            self._fuse_keyframe(state.ids_to_fuse[0])
        elif state.blocks_to_resample:
            self._resample_next_block()
        elif state.ids_to_fuse:
            self._fuse_keyframe(state.ids_to_fuse[0])
        elif state.blocks_to_finish:
            state.blocks_to_finish = self._clear_block_group(state.blocks_to_finish)
        else:
            self._begin_pass()

    def create_snapshot(self) -> Snapshot:
        snapshot = self._state.create_snapshot()
        meta = {"unmapped_keyframes": sorted(self._unmapped_ids), **snapshot.meta}
        return Snapshot(meta, snapshot.arrays)

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        self._state = RebuildState.from_snapshot(snapshot)
        if "unmapped_keyframes" in snapshot.meta:
            self._unmapped_ids = set(snapshot.meta["unmapped_keyframes"])
        elif self._grid.budget_fraction >= 1:  # format 1 does not record them
            self._unmapped_ids = set(filter(self._lacks_blocks, self._keyframe_store.keyframes))

    def _begin_pass(self) -> None:
        state = self._state
        store = self._keyframe_store
        anchors = self._anchors
        moved_ids = set(state.moved_ids)
        anchored_blocks = find_coarse_blocks(self._grid, anchors.find_nodes(moved_ids))
        state.blocks_to_finish = merge_blocks(state.stale_blocks, anchored_blocks)
        state.stale_blocks = []
        state.moved_ids = []
        state.bytes_before_pass = self._grid.byte_count

        block_indices = to_block_array(state.blocks_to_finish)
        viewer_ids = [
            keyframe.id
            for keyframe in store.keyframes.values()
            if keyframe.id in moved_ids or mask_visible_blocks(store, keyframe, block_indices).any()
        ]
        state.ids_to_fuse = sorted(viewer_ids, key=lambda viewer: viewer in self._unmapped_ids)

        for anchor_id in moved_ids & anchors.poses.keys():
            old_pose = anchors.poses[anchor_id]
            new_pose = store.all_keyframes[anchor_id].pose
            state.motions[anchor_id] = _compute_motion(store.grid_frame, old_pose, new_pose)
            anchors.poses[anchor_id] = new_pose

        nodes = find_nodes_by_level(self._grid, block_indices)[SURFACE]
        anchored_nodes = nodes[anchors.by_node[nodes] != NO_ANCHOR]
        state.blocks_to_extract = find_coarse_blocks(self._grid, anchored_nodes)
        if not state.blocks_to_extract:
            self._mark_blocks_stale()

    def _extract_next_block(self) -> None:
        state = self._state
        block_indices = to_block_array(state.blocks_to_extract[:1])
        nodes = find_nodes_by_level(self._grid, block_indices)[SURFACE]
        anchor_ids = self._anchors.by_node[nodes]
        for anchor_id in np.setdiff1d(anchor_ids, NO_ANCHOR).tolist():
            surfels = self._extract_anchor(nodes[anchor_ids == anchor_id], anchor_id)
            state.retained.append(surfels)
            covered_blocks = find_covered_blocks(surfels.points, COARSE).tolist()
            state.blocks_to_resample = merge_blocks(state.blocks_to_resample, covered_blocks)
        del state.blocks_to_extract[0]
        if state.blocks_to_extract:
            return
        state.retained = [concatenate_surfels(state.retained)] if state.blocks_to_resample else []
        self._mark_blocks_stale()

    def _extract_anchor(self, nodes: np.ndarray, anchor_id: int) -> RetainedSurfels:
        """Return the moved surface of `nodes`, with a margin from anchors that move differently."""
        grid = self._grid
        decoder = self._decoder.arrays
        motions = self._state.motions
        motion = motions.get(anchor_id, _IDENTITY)
        surfels = extract_retained_surfels(grid, decoder, nodes, anchor_id, motion)

        block_indices = grid.blocks.tree.block_index[nodes, None] + _NEIGHBOR_OFFSETS
        neighbors = np.unique(grid.blocks.find_nodes(block_indices.reshape(-1, 4)))
        neighbor_anchors = self._anchors.by_node[neighbors]
        diverging_ids = [
            other_id
            for other_id in np.setdiff1d(neighbor_anchors, NO_ANCHOR).tolist()
            if not np.allclose(motions.get(other_id, _IDENTITY), motion, atol=SAME_MOTION_TOLERANCE)
        ]
        neighbors = neighbors[np.isin(neighbor_anchors, diverging_ids)]
        adjacent = extract_retained_surfels(grid, decoder, neighbors, anchor_id, motion)
        return concatenate_surfels([surfels, select_overlap(surfels, adjacent)])

    def _mark_blocks_stale(self) -> None:
        state = self._state
        grid = self._grid
        block_indices = to_block_array(state.blocks_to_finish)
        coarse, middle, surface, detail = find_nodes_by_level(grid, block_indices)
        state.motions = {}
        self._anchors.by_node[surface] = NO_ANCHOR
        mark_stale(grid, np.concatenate([coarse, middle, surface]))
        if self._has_measured_surface():
            grid.clear(coarse)
            if grid.budget_fraction > MAX_BUDGET_FRACTION_FOR_TWO_COPIES:
                state.blocks_to_clear = list(state.blocks_to_finish)
        if state.blocks_to_resample:
            grid.clear(middle)  # stale features would pass for labels that keyframes reproduced
        # Finer values are corrections to coarser ones, so they cannot be overwritten.
        unmeasured = surface[grid.blocks.tree.measured[surface] == 0]
        self._field.release_blocks(np.r_[unmeasured, detail], np.r_[surface, detail])
        state.blocks_to_finish = merge_blocks(state.blocks_to_finish, state.blocks_to_resample)

    def _fuse_keyframe(self, keyframe_id: int) -> None:
        state = self._state
        if keyframe_id in self._keyframe_store.keyframes:
            if self._grid.budget_fraction < 1:
                self._unmapped_ids.discard(keyframe_id)
            blocks = find_coarse_blocks(self._grid, self._fuse_at_pass_pose(keyframe_id))
            state.blocks_to_finish = merge_blocks(state.blocks_to_finish, blocks)
            if keyframe_id in state.pass_poses:
                state.stale_blocks = merge_blocks(state.stale_blocks, blocks)
        state.pass_poses.pop(keyframe_id, None)
        state.ids_to_fuse.remove(keyframe_id)

    def _fuse_at_pass_pose(self, keyframe_id: int) -> np.ndarray:
        """Fusing at a newer pose would mix its surface with anchored surface of the older one."""
        store = self._keyframe_store
        current_pose = store.keyframes[keyframe_id].pose
        store.set_pose(keyframe_id, self._state.pass_poses.get(keyframe_id, current_pose))
        try:
            with nullcontext() if keyframe_id in self._unmapped_ids else self._suspend_budget():
                images = store.get_images(keyframe_id)
                return self._field.fuse_images(keyframe_id, images, everywhere=True)
        finally:
            store.set_pose(keyframe_id, current_pose)

    def _resample_next_block(self) -> None:
        state = self._state
        block_index = np.array(state.blocks_to_resample[0])
        corner = block_index[:3] * COARSE_BLOCK_UNITS
        surfels = select_box(state.retained[0], corner, corner + COARSE_BLOCK_UNITS)
        decoder = self._decoder.arrays
        with self._suspend_budget():
            nodes, anchor_ids = resample_surfels(self._grid, decoder, surfels, block_index)
        self._anchors.by_node[nodes] = anchor_ids
        del state.blocks_to_resample[0]
        if not state.blocks_to_resample:
            state.retained = []

    def _clear_block_group(self, queue: BlockSet) -> BlockSet:
        """Clear the stale voxels of the blocks nearest to the first, and return the others."""
        if not self._has_measured_surface():
            return []  # training alone rebuilds such a map, from its coarser levels
        blocks = self._grid.blocks
        block_indices = to_block_array(queue)
        distances = np.abs(block_indices - block_indices[0]).max(axis=1)
        block_indices = block_indices[np.argsort(distances, kind="stable")]
        child_rows = blocks.tree.child_row[blocks.find_nodes(block_indices)]
        child_counts = np.count_nonzero(blocks.tree.children[child_rows], axis=1)
        group_size = np.searchsorted(np.cumsum(child_counts), MIDDLE_BLOCKS_PER_SLICE) + 1

        levels = find_nodes_by_level(self._grid, block_indices[:group_size])
        nodes = np.concatenate(levels)
        is_unused = clear_stale(self._grid, nodes)
        is_leaf = [not len(find_children(blocks, node[None])) for node in levels[COARSE]]
        is_unused[: len(is_leaf), SEMANTIC_LAYER] = is_leaf
        self._field.commit_surface_change(
            levels[SURFACE],
            unused_geometry=nodes[is_unused[:, GEOMETRY_LAYER]],
            unused_semantics=nodes[is_unused[:, SEMANTIC_LAYER]],
        )
        return merge_blocks(block_indices[group_size:].tolist())

    def _suspend_budget(self) -> AbstractContextManager[None]:
        return _override_budget(self._grid, 2 * max(self._grid.byte_count, self._grid.budget_bytes))

    def _has_measured_surface(self) -> bool:
        """Also true when the last keyframe with depth was removed and its surface remains."""
        if self._keyframe_store.has_stream(DEPTH_STREAM):
            return True
        blocks = self._grid.blocks
        return bool(blocks.get_trimmed_tree().measured.any())

    def _lacks_blocks(self, keyframe_id: int) -> bool:
        store = self._keyframe_store
        depth = store.get_images(keyframe_id).depth
        if depth is None:
            return False
        block_indices = find_depth_blocks(store.grid_frame, store.keyframes[keyframe_id], depth)
        missing_count = np.count_nonzero(self._grid.blocks.find_nodes(block_indices) == 0)
        return bool(missing_count > MAX_MISSING_BLOCK_FRACTION * len(block_indices))


def find_depth_blocks(grid_frame: GridFrame, keyframe: Keyframe, depth: np.ndarray) -> np.ndarray:
    """Return the (n, 4) indices of the surface blocks that hold the points of (h, w) `depth`."""
    points = transform_points(keyframe.pose, keyframe.camera.unproject(depth)[depth > 0])
    block_indices = compute_block_indices(grid_frame.to_grid_units(points), SURFACE)
    return deduplicate_block_indices(block_indices)


def _compute_motion(frame: GridFrame, old_pose: np.ndarray, new_pose: np.ndarray) -> np.ndarray:
    """Return the (4, 4) transform, in grid units, of what moves with a camera between poses."""
    motion = new_pose @ invert_pose(old_pose)
    motion[:3, 3] = (transform_points(motion, frame.origin) - frame.origin) / frame.unit_m
    return motion


@contextmanager
def _override_budget(grid: SparseGrid, budget_bytes: int) -> Iterator[None]:
    configured_bytes = grid.budget_bytes
    grid.budget_bytes = budget_bytes
    try:
        yield
    finally:
        grid.budget_bytes = configured_bytes
