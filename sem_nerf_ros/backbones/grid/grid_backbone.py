"""The default backbone: sparse grids at four resolutions, and a linear decoder.

It only connects its parts. They form no reference cycle, so a dropped map frees its memory at once.
"""

from __future__ import annotations

import weakref

import numpy as np

from sem_nerf_ros.backbones.backbone import Surface
from sem_nerf_ros.backbones.grid.gain_source import GridGainSource
from sem_nerf_ros.backbones.grid.measured_surface import MeasuredSurface
from sem_nerf_ros.backbones.grid.predictor import ClassPredictor
from sem_nerf_ros.backbones.grid.surface_editor import GridSurfaceEditor
from sem_nerf_ros.backbones.rendered_surface import render_surface
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Images, QueryResult, Snapshot, View
from sem_nerf_ros.field.anchors import SurfaceAnchors
from sem_nerf_ros.field.compaction import Renumbering
from sem_nerf_ros.field.decoder import Decoder
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.field.quantization import pack_grid, unpack_grid
from sem_nerf_ros.field.rebuilding import GridRebuilder
from sem_nerf_ros.field.voxel_field import VoxelField
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.propagation import LabelPropagator
from sem_nerf_ros.labels.recognizer import ClassRecognizer
from sem_nerf_ros.training.trainer import FieldTrainer

BYTES_PER_MB = 1 << 20


class GridBackbone:
    def __init__(
        self, config: Config, seed: int, keyframe_store: KeyframeStore, label_store: LabelStore
    ) -> None:
        self._field_memory_bytes = config.field_memory * BYTES_PER_MB
        self._keyframe_store = keyframe_store
        self._label_store = label_store
        self._device = keyframe_store.device
        self._grid_frame = grid_frame = keyframe_store.grid_frame

        self.grid = grid = SparseGrid(self._device, config.field_memory * BYTES_PER_MB)
        self.decoder = decoder = Decoder(self._device)
        self._anchors = anchors = SurfaceAnchors(grid, keyframe_store)
        propagator = LabelPropagator(grid, keyframe_store, label_store, config.feature_weight)
        self.propagator = propagator
        self.trainer = FieldTrainer(grid, decoder, keyframe_store, propagator, seed)
        self.recognizer = recognizer = ClassRecognizer(
            propagator, keyframe_store, label_store, config
        )
        self.predictor = ClassPredictor(
            grid, grid_frame, decoder, label_store, propagator, recognizer
        )
        self.gain_source = GridGainSource(
            keyframe_store, label_store, propagator, self.predictor, recognizer.pooler
        )
        self._measured_surface = MeasuredSurface(
            grid, grid_frame, config.voxel_size, propagator, self.predictor
        )

        listener = _DerivedDataUpdater(self.trainer, propagator)
        field = VoxelField(grid, decoder, anchors, keyframe_store, listener)
        self._rebuilder = GridRebuilder(field, grid, decoder, anchors, keyframe_store)
        self.surface_editor = GridSurfaceEditor(
            field, grid, anchors, self._rebuilder, self.predictor, keyframe_store, label_store
        )

        weak_anchors = weakref.proxy(anchors)  # the anchors refer to the keyframe store
        keyframe_store.find_surface_anchor = lambda point: weak_anchors.find_anchor(point)

    # Training

    def add_keyframe(self, keyframe_id: int, images: Images, pixel_counts: dict[int, int]) -> None:
        if pixel_counts:
            class_ids = np.array(list(pixel_counts))
            self.decoder.record_pixel_counts(class_ids, np.array(list(pixel_counts.values())))
        self._update_grid_budget()
        self.surface_editor.add_keyframe(keyframe_id, images)
        spare_rows = self._keyframe_store.get_spare_rows(keyframe_id) + self.grid.get_spare_rows()
        self._device.prefault_pages(spare_rows)

    def train_step(self) -> None:
        self.predictor.sync_classes()
        self.trainer.train_step()

    def flush_pending_work(self) -> None:
        if self._label_store.is_taught:
            self.propagator.complete_graph()

    @property
    def step_count(self) -> int:
        return self.trainer.step_count

    @property
    def loss(self) -> float:
        return self.trainer.loss

    @property
    def converged(self) -> bool:
        return self.trainer.remaining_ray_count <= 0 and not self.propagator.has_pending_work

    # Reading

    def render(self, camera: Camera, pose: np.ndarray, level: int | None = None) -> View:
        return self.predictor.render(camera, pose, level)

    def render_probe(self, camera: Camera, pose: np.ndarray) -> View:
        return self.predictor.render(camera, pose)

    def query(self, points: np.ndarray, level: int | None = None) -> QueryResult:
        return self.predictor.query(self._grid_frame.to_grid_units(points), level)

    def query_candidates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.predictor.query_candidates(self._grid_frame.to_grid_units(points))

    def is_near_surface(self, points: np.ndarray) -> np.ndarray:
        return self.predictor.find_patches(self._grid_frame.to_grid_units(points)) > 0

    def compute_labelled_fraction(self, min_confidence: float) -> float:
        return self.predictor.compute_labelled_fraction(min_confidence)

    def extract_surface(self, spacing_m: float, max_points: int) -> Surface:
        keyframes = list(self._keyframe_store.keyframes.values())
        return render_surface(self.render, keyframes, spacing_m, max_points)

    @property
    def surface_sampler(self) -> MeasuredSurface | None:
        return self._measured_surface if self._keyframe_store.has_stream(DEPTH_STREAM) else None

    # State

    @property
    def byte_count(self) -> int:
        return self.grid.byte_count + self.recognizer.byte_count

    def configure(self, config: Config) -> None:
        self._field_memory_bytes = config.field_memory * BYTES_PER_MB
        self.recognizer.configure(config)
        self._update_grid_budget()
        self.propagator.feature_weight = config.feature_weight

    def get_warnings(self) -> list[str]:
        warnings = self.recognizer.get_warnings()
        if self.grid.budget_fraction >= 1:
            warnings.append("field_memory is full: new space is not mapped")
        return warnings

    def create_snapshot(self) -> Snapshot:
        decoder = self.decoder
        rebuild = self._rebuilder.create_snapshot()
        features = self.recognizer.create_snapshot()
        meta = {
            "decoder_ids": list(decoder.class_ids),
            "rays_owed": self.trainer.remaining_ray_count,
            **rebuild.meta,
            "anchor_poses": self._anchors.to_json(),
            "features": features.meta,
        }
        arrays = {
            **pack_grid(self.grid),
            "decoder.codes": np.array(self._device.get(decoder.arrays.class_embeddings)),
            "decoder.counts": decoder.pixel_counts.copy(),
            **self.propagator.create_snapshot(),
            **rebuild.arrays,
            **features.arrays,
            "blocks.anchor": self._anchors.by_node.copy(),
        }
        # Packing rounds float32 geometry, which may have moved a click to the next patch.
        if not self._device.has_fixed_point_voxels:
            self.propagator.clear_shortest_paths()
        self._measured_surface.snapshot_count += 1
        return Snapshot(meta, arrays)

    def restore_snapshot(self, snapshot: Snapshot, step_count: int) -> None:
        meta = snapshot.meta
        arrays = snapshot.arrays
        unpack_grid(self.grid, arrays)
        class_ids = list(meta["decoder_ids"])
        self.decoder.load(class_ids, arrays["decoder.codes"], arrays["decoder.counts"])
        self.propagator.restore_snapshot(arrays)
        self.recognizer.restore_snapshot(Snapshot(meta.get("features", {}), arrays))
        self.trainer.restore_progress(step_count, meta["rays_owed"])
        self._rebuilder.restore_snapshot(snapshot)
        if "anchor_poses" in meta:
            self._anchors.restore(arrays["blocks.anchor"], meta["anchor_poses"])
        elif self._keyframe_store.evicted_count and self._keyframe_store.has_stream(DEPTH_STREAM):
            self._anchors.infer_anchors()  # format 1 does not record them

    def _update_grid_budget(self) -> None:
        self.grid.budget_bytes = self._field_memory_bytes - self.recognizer.byte_count


class _DerivedDataUpdater:
    """The `GridListener` that updates the training schedule and the surface graph."""

    def __init__(self, trainer: FieldTrainer, propagator: LabelPropagator) -> None:
        self._trainer = trainer
        self._propagator = propagator

    def on_keyframe_fused(self, keyframe_id: int) -> None:
        self._trainer.record_keyframe(keyframe_id)

    def on_surface_measured(self, nodes: np.ndarray, first_new_node: int) -> None:
        self._propagator.mark_changed(nodes, first_new_node, self._trainer.step_count)

    def on_surface_changed(self, nodes: np.ndarray) -> None:
        self.on_surface_measured(nodes, first_new_node=0)  # all of them need new patches
        self._propagator.complete_graph(spread=False)

    def on_blocks_renumbered(self, renumbering: Renumbering) -> None:
        self._propagator.renumber(renumbering)
