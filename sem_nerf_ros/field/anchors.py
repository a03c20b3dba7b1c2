"""Which keyframe each surface block moves with, where the stored images cannot rebuild it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.field.blocks import SURFACE, SURFACE_BLOCK_UNITS, compute_block_indices
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.field.surface import extract_surfels
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.keyframes.visibility import find_best_keyframes

NO_ANCHOR = -1
BLOCK_CENTER_UNITS = 3  # the mean offset of a surface block's voxels
POINTS_PER_BATCH = 8192  # bounds the (points, keyframes) table of `find_best_keyframes`


class SurfaceAnchors:
    def __init__(self, grid: SparseGrid, keyframe_store: KeyframeStore) -> None:
        self._grid = grid
        self._keyframe_store = keyframe_store
        self._by_node = np.zeros(0, np.int32)
        # The (4, 4) pose of each anchor that the grid reflects. The store's is newer until a
        # rebuild pass has moved the anchor's surface.
        self.poses: dict[int, np.ndarray] = {}

    @property
    def by_node(self) -> np.ndarray:
        """(nodes,) keyframe ids, or `NO_ANCHOR`. Writable."""
        node_count = len(self._grid.blocks)
        if node_count > len(self._by_node):
            self._by_node = np.pad(self._by_node, (0, node_count), constant_values=NO_ANCHOR)
        return self._by_node[:node_count]

    def assign(self, nodes: np.ndarray, keyframe_id: int) -> None:
        """Anchor `nodes`, which must reflect the keyframe's current pose."""
        self.by_node[nodes] = keyframe_id
        self.poses[keyframe_id] = self._keyframe_store.all_keyframes[keyframe_id].pose

    def find_anchor(self, point: np.ndarray) -> int:
        """Return the anchor of the block around a (3,) world point."""
        points = self._keyframe_store.grid_frame.to_grid_units(point[None])
        block_index = compute_block_indices(points, SURFACE)
        return int(self.by_node[self._grid.blocks.find_nodes(block_index)[0]])

    def find_nodes(self, keyframe_ids: Collection[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.by_node, list(keyframe_ids)))

    def renumber(self, old_anchors: np.ndarray, new_nodes: np.ndarray) -> None:
        """Apply `Renumbering.nodes` to `old_anchors`, which was `by_node` before the release."""
        self._by_node = np.full(len(self._grid.blocks), NO_ANCHOR, np.int32)
        self._by_node[new_nodes] = old_anchors
        self._by_node[0] = NO_ANCHOR

    def remove_unused(self, referenced_ids: set[int]) -> None:
        """Delete the poses of evicted keyframes that neither a block nor `referenced_ids` names."""
        used_ids = referenced_ids | set(np.unique(self.by_node).tolist())
        for poses in (self.poses, self._keyframe_store.evicted_keyframes):
            for keyframe_id in poses.keys() - used_ids:
                del poses[keyframe_id]

    def infer_anchors(self) -> None:
        """Anchor all blocks of a format 1 map, which has no record of its evicted keyframes.

        A block moves with the keyframe that shows it best, or else with the nearest such block.
        """
        blocks = self._grid.blocks
        store = self._keyframe_store
        nodes = np.flatnonzero(blocks.tree.measured[: len(blocks)]).astype(np.int32)
        points = store.grid_frame.to_world(extract_surfels(self._grid, nodes, every=4).points)
        batches = np.array_split(points, len(points) // POINTS_PER_BATCH + 1)
        viewer_ids = np.concatenate([find_best_keyframes(store, batch) for batch in batches])
        is_visible = viewer_ids >= 0
        camera_positions = [keyframe.pose[:3, 3] for keyframe in store.keyframes.values()]
        tree = cKDTree(np.vstack([points[is_visible], *camera_positions]))
        origins = blocks.tree.block_index[nodes, :3] * SURFACE_BLOCK_UNITS
        centres = store.grid_frame.to_world(origins + BLOCK_CENTER_UNITS)
        anchor_ids = np.r_[viewer_ids[is_visible], list(store.keyframes)]
        self.by_node[nodes] = anchor_ids[tree.query(centres)[1]]
        self.poses = {keyframe.id: keyframe.pose for keyframe in store.keyframes.values()}

    def to_json(self) -> list[Any]:
        return [[keyframe_id, pose.tolist()] for keyframe_id, pose in self.poses.items()]

    def restore(self, by_node: np.ndarray, poses: list[Any]) -> None:
        self._by_node = np.array(by_node)
        self.poses = {keyframe_id: np.array(pose) for keyframe_id, pose in poses}
