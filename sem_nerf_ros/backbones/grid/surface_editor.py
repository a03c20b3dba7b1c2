"""The `SurfaceEditor` of the grid: every change to it that does not come from training."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.backbones.grid.predictor import ClassPredictor
from sem_nerf_ros.core.results import Images, Keyframe
from sem_nerf_ros.field.anchors import NO_ANCHOR, SurfaceAnchors
from sem_nerf_ros.field.carving import SURFACE_BLOCK_UNITS, carve_free_space, sample_surface
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.field.rebuilding import GridRebuilder, find_depth_blocks
from sem_nerf_ros.field.voxel_field import VoxelField
from sem_nerf_ros.keyframes.free_space import CellRegion, FreeSpaceRegion
from sem_nerf_ros.keyframes.frusta import intersects_frustum
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore
from sem_nerf_ros.labels.label_store import LabelStore

EVICTIONS_PER_PRUNING = 64


class GridSurfaceEditor:
    def __init__(
        self,
        field: VoxelField,
        grid: SparseGrid,
        anchors: SurfaceAnchors,
        rebuilder: GridRebuilder,
        predictor: ClassPredictor,
        keyframe_store: KeyframeStore,
        label_store: LabelStore,
    ) -> None:
        self._field = field
        self._grid = grid
        self._anchors = anchors
        self._rebuilder = rebuilder
        self._predictor = predictor
        self._keyframe_store = keyframe_store
        self._label_store = label_store

    @property
    def is_rebuilding(self) -> bool:
        return self._rebuilder.is_running

    @property
    def is_extracting(self) -> bool:
        return self._rebuilder.is_extracting

    def add_keyframe(self, keyframe_id: int, images: Images) -> None:
        with self._rebuilder.reserve_memory():
            if images.depth is not None and self._grid.budget_fraction >= 1:
                self._rebuilder.record_unmapped_keyframe(keyframe_id)
            self._field.fuse_keyframe(keyframe_id, images, everywhere=False)

    def schedule_rebuild(self, old_keyframes: list[Keyframe]) -> None:
        self._rebuilder.schedule(old_keyframes)

    def advance_rebuild(self) -> None:
        self._rebuilder.advance()

    def prepare_removal(self, keyframe_ids: list[int]) -> None:
        self._rebuilder.schedule_removal(keyframe_ids)

    def prepare_eviction(self, keyframe_id: int) -> None:
        store = self._keyframe_store
        if not store.has_stream(DEPTH_STREAM):
            return
        self._rebuilder.flush_keyframe(keyframe_id)
        if store.evicted_count % EVICTIONS_PER_PRUNING == 0 and not self.is_rebuilding:
            labels = (*self._label_store.labels.values(), *self._label_store.skipped.values())
            self._anchors.remove_unused({label.keyframe for label in labels})
        if store.allocations[keyframe_id].stream_mask & DEPTH_STREAM:
            nodes = self._fuse_stored_images(keyframe_id, everywhere=True)
        else:  # its labels and colours are on surface that other keyframes measured
            nodes = self._find_unanchored_nodes(store.keyframes[keyframe_id])
        self._anchors.assign(nodes, keyframe_id)

    def carve_free_space(
        self, region: CellRegion, free_space: FreeSpaceRegion, viewer_id: int
    ) -> list[np.ndarray]:
        keyframes = self._keyframe_store.arrays
        result = carve_free_space(self._field, self._grid, keyframes, region, free_space)
        if len(result.block_centres):
            self._fuse_later_keyframes(viewer_id, result.block_centres)
        return result.floating_fragments

    def sample_surface(self, region: CellRegion) -> np.ndarray:
        return sample_surface(self._grid, region)

    def _fuse_later_keyframes(self, viewer_id: int, block_centres: np.ndarray) -> None:
        """Keyframes newer than the viewer may show an object in the carved blocks again."""
        store = self._keyframe_store
        centres = store.grid_frame.to_world(block_centres)
        radius_m = SURFACE_BLOCK_UNITS * store.grid_frame.unit_m
        for keyframe_id, keyframe in store.keyframes.items():
            if (
                keyframe_id <= viewer_id
                or not store.allocations[keyframe_id].stream_mask & DEPTH_STREAM
            ):
                continue
            if intersects_frustum(store, keyframe, centres, radius_m).any():
                self._fuse_stored_images(keyframe_id, everywhere=False)

    def _fuse_stored_images(self, keyframe_id: int, everywhere: bool) -> np.ndarray:
        images = self._keyframe_store.get_images(keyframe_id)
        with self._rebuilder.reserve_memory():
            return self._field.fuse_keyframe(keyframe_id, images, everywhere)

    def _find_unanchored_nodes(self, keyframe: Keyframe) -> np.ndarray:
        depth = self._predictor.render(keyframe.camera, keyframe.pose).depth
        block_indices = find_depth_blocks(self._keyframe_store.grid_frame, keyframe, depth)
        nodes = self._grid.blocks.find_nodes(block_indices)
        return nodes[(nodes > 0) & (self._anchors.by_node[nodes] == NO_ANCHOR)]
