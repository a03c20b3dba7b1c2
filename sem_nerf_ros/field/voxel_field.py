"""The operations that add or release blocks of the grid, and who is told about them."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from sem_nerf_ros.core.results import Images
from sem_nerf_ros.field.anchors import NO_ANCHOR, SurfaceAnchors
from sem_nerf_ros.field.blocks import BLOCK_SIDE
from sem_nerf_ros.field.compaction import Renumbering, release_slots
from sem_nerf_ros.field.decoder import Decoder
from sem_nerf_ros.field.fusion import fuse_keyframe
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore

MIN_NEW_BLOCK_COUNT = 4  # of the surface blocks in one middle block


class GridListener(Protocol):
    """Keeps data that is derived from the grid up to date. `nodes` are (n,) surface blocks."""

    def on_keyframe_fused(self, keyframe_id: int) -> None:
        """The images of a keyframe, with or without depth, were added to the field."""

    def on_surface_measured(self, nodes: np.ndarray, first_new_node: int) -> None:
        """Depth was fused into `nodes`. Those from `first_new_node` on were just allocated."""

    def on_surface_changed(self, nodes: np.ndarray) -> None:
        """The surface in `nodes` was replaced or removed. Called before blocks are released."""

    def on_blocks_renumbered(self, renumbering: Renumbering) -> None:
        """Blocks were released, which invalidates all earlier node and slot indices."""


class VoxelField:
    def __init__(
        self,
        grid: SparseGrid,
        decoder: Decoder,
        anchors: SurfaceAnchors,
        keyframe_store: KeyframeStore,
        listener: GridListener,
    ) -> None:
        self._grid = grid
        self._decoder = decoder
        self._anchors = anchors
        self._keyframe_store = keyframe_store
        self._listener = listener

    def fuse_keyframe(self, keyframe_id: int, images: Images, everywhere: bool) -> np.ndarray:
        """Call `fuse_images`, and report the surface blocks that it returns to the listener."""
        first_new_node = len(self._grid.blocks)
        nodes = self.fuse_images(keyframe_id, images, everywhere)
        changed_nodes = nodes
        if self._keyframe_store.allocations[keyframe_id].is_revisit:
            changed_nodes = self._select_new_surface(nodes, first_new_node)
        if len(changed_nodes):
            self._listener.on_surface_measured(changed_nodes, first_new_node)
        return nodes

    def fuse_images(self, keyframe_id: int, images: Images, everywhere: bool) -> np.ndarray:
        """Fuse a keyframe's `images`, and return the (n,) surface blocks that it measured.

        Without `everywhere`, pixels that the field already explains are skipped.
        """
        store = self._keyframe_store
        nodes = np.zeros(0, np.int32)
        if store.allocations[keyframe_id].stream_mask & DEPTH_STREAM:
            if images.depth is None:
                images = store.get_images(keyframe_id)
            decoder = self._decoder.arrays
            nodes = fuse_keyframe(self._grid, decoder, store, keyframe_id, images, everywhere)
        self._listener.on_keyframe_fused(keyframe_id)
        return nodes

    def commit_surface_change(
        self, nodes: np.ndarray, unused_geometry: np.ndarray, unused_semantics: np.ndarray
    ) -> None:
        """Report that the surface in `nodes` was edited in place, then call `release_blocks`."""
        self._listener.on_surface_changed(nodes)
        self.release_blocks(unused_geometry, unused_semantics)

    def release_blocks(self, unused_geometry: np.ndarray, unused_semantics: np.ndarray) -> None:
        """Free the slots that the given nodes hold in each layer, and renumber the rest."""
        old_anchors = self._anchors.by_node
        old_anchors[unused_geometry] = NO_ANCHOR
        renumbering = release_slots(self._grid, unused_geometry, unused_semantics)
        self._anchors.renumber(old_anchors, renumbering.nodes)
        self._listener.on_blocks_renumbered(renumbering)

    def _select_new_surface(self, nodes: np.ndarray, first_new_node: int) -> np.ndarray:
        """Return the new `nodes`, except the few that noise adds beside known surface.

        Segmenting known surface again would move the boundaries between its classes.
        """
        nodes = nodes[nodes >= first_new_node]
        parents = self._grid.blocks.tree.block_index[nodes, :3] // BLOCK_SIDE
        _, groups, counts = np.unique(parents, axis=0, return_inverse=True, return_counts=True)
        return nodes[counts[groups.ravel()] >= MIN_NEW_BLOCK_COUNT]
