"""The training loop of the grid: sampling, gradient descent, annealing and subdivision."""

from __future__ import annotations

import math

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.field.decoder import Decoder, update_class_embeddings
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.keyframes.pixels import TILE_SIZE
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore
from sem_nerf_ros.labels.propagation import LabelPropagator
from sem_nerf_ros.training.annealing import Annealing, compute_class_balance_exponent
from sem_nerf_ros.training.batch import LOSS, RESIDUAL, TrainingParameters, create_batch
from sem_nerf_ros.training.descent import PASS_COUNT, descend
from sem_nerf_ros.training.forward_pass import trace_ray
from sem_nerf_ros.training.replay import ReplaySampler
from sem_nerf_ros.training.subdivision import Subdivider, initialize_frustum_density

# A keyframe has converged after this many rays for each of its pixels.
RAYS_PER_PIXEL_WITH_DEPTH = 10
RAYS_PER_PIXEL_WITHOUT_DEPTH = 40

EMBEDDING_LEARNING_RATE = f32(1e-4)
EMBEDDING_INTERVAL_STEPS = 4
DISAGREEMENT_INTERVAL_STEPS = 8
ANNEALING_INTERVAL_STEPS = 16
LOSS_SMOOTHING = 0.1  # the weight of the newest value in an exponential moving average
DISAGREEMENT_SMOOTHING = 0.3
MAX_DISAGREEMENT_UNITS = 2
SEED_STRIDE = 1_000_003  # steps between the random streams of consecutive seeds


class FieldTrainer:
    def __init__(
        self,
        grid: SparseGrid,
        decoder: Decoder,
        keyframe_store: KeyframeStore,
        propagator: LabelPropagator,
        seed: int,
    ) -> None:
        self._grid = grid
        self._decoder = decoder
        self._keyframe_store = keyframe_store
        self._propagator = propagator
        self._seed = seed
        self._device = grid.device
        self._sampler = ReplaySampler(keyframe_store)
        self._subdivider = Subdivider(grid)
        self._annealing = Annealing()
        self.parameters = TrainingParameters()
        self.batch = create_batch(self._device, 0, 0)
        self.step_count = 0
        self.loss = 0.0
        self.remaining_ray_count = 0  # until convergence

    def record_keyframe(self, keyframe_id: int) -> None:
        """Schedule the training of a keyframe that was added, extended or moved."""
        store = self._keyframe_store
        rays_per_pixel = RAYS_PER_PIXEL_WITH_DEPTH
        if not store.has_stream(DEPTH_STREAM):
            rays_per_pixel = RAYS_PER_PIXEL_WITHOUT_DEPTH
            keyframe = store.keyframes[keyframe_id]
            initialize_frustum_density(self._grid, store.grid_frame, keyframe.camera, keyframe.pose)
        pixel_count = store.allocations[keyframe_id].tile_count * TILE_SIZE**2
        total_pixel_count = store.used_tile_count * TILE_SIZE**2
        ray_count = max(self.remaining_ray_count, 0) + rays_per_pixel * pixel_count
        self.remaining_ray_count = min(ray_count, rays_per_pixel * total_pixel_count)
        self._sampler.invalidate_priorities()
        self._annealing.record_keyframe(total_pixel_count)

    def restore_progress(self, step_count: int, remaining_ray_count: int) -> None:
        self.step_count = step_count
        self.remaining_ray_count = remaining_ray_count

    def train_step(self) -> None:
        """Raises FloatingPointError if the loss is not finite."""
        device = self._device
        ray_count = device.rays_per_step
        self._compute_gradients(ray_count)
        arguments = self._grid.arrays, self._keyframe_store.arrays, self.parameters, self.batch
        device.run(descend, PASS_COUNT * ray_count, *arguments, chunk=ray_count)
        self.step_count += 1
        self.remaining_ray_count -= ray_count
        if self.step_count % EMBEDDING_INTERVAL_STEPS == 0:
            self._update_class_embeddings()
        if self.step_count % device.steps_per_readback == 0:
            self._process_ray_results(device.get(self.batch.rays))

    def _compute_gradients(self, ray_count: int) -> None:
        """Draw a batch of rays, and fill `batch` with their samples and gradients."""
        decoder = self._decoder.arrays
        propagator = self._propagator
        class_count = len(decoder.class_ids)
        if self.batch.logit_gradients.shape != (ray_count, class_count):
            self.batch = create_batch(self._device, ray_count, class_count)
        # A step uses two seeds: one for its pixels, and the next for the samples on their rays.
        seed = (self._seed * SEED_STRIDE + self.step_count) * 2 % (1 << 62)
        self._sampler.sample_pixels(seed, self.batch.pixel_indices)
        self._device.run(
            trace_ray,
            ray_count,
            self._grid.arrays,
            decoder,
            propagator.shortest_paths.arrays,
            propagator.votes.pseudo_labels,
            self._keyframe_store.arrays,
            seed + 1,
            self.parameters,
            self.batch,
            chunk=128,
        )

    def _update_class_embeddings(self) -> None:
        decoder = self._decoder.arrays
        self._device.run(
            update_class_embeddings,
            len(decoder.class_ids),
            decoder.class_embeddings,
            self.batch.logit_gradients,
            self.batch.features,
            EMBEDDING_LEARNING_RATE,
            chunk=16,
        )

    def _process_ray_results(self, rays: np.ndarray) -> None:
        """Do the host's part of training. `rays` is `Batch.rays` of the last step."""
        loss = float(rays[:, LOSS].mean())
        if not math.isfinite(loss):
            self._clear_non_finite_values()
            raise FloatingPointError(
                "the loss was not a number; the values that caused it were cleared"
            )
        self.loss += LOSS_SMOOTHING * (loss - self.loss)
        if self.step_count % DISAGREEMENT_INTERVAL_STEPS == 0:
            self._update_disagreement(rays[:, RESIDUAL])
        if self.step_count % ANNEALING_INTERVAL_STEPS == 0:
            self._advance_annealing(ANNEALING_INTERVAL_STEPS * len(rays))
        self._subdivider.subdivide_failing_blocks(rays, float(self.parameters.disagreement))
        self._propagator.advance(self.step_count)

    def _clear_non_finite_values(self) -> None:
        grid = self._grid
        decoder = self._decoder.arrays
        for values in (*map(grid.get_block_view, grid.voxel_arrays), decoder.class_embeddings):
            is_finite = abs(values) < np.inf  # `values` may be a torch tensor
            values[~is_finite] = 0

    def _update_disagreement(self, residuals: np.ndarray) -> None:
        """Track the median depth residual, which measures how much the views disagree."""
        residuals = residuals[residuals > 0]
        if not len(residuals):
            return
        median = min(np.median(residuals), MAX_DISAGREEMENT_UNITS)
        previous = self.parameters.disagreement
        average = (1 - DISAGREEMENT_SMOOTHING) * previous + DISAGREEMENT_SMOOTHING * median
        self.parameters = self.parameters._replace(disagreement=f32(average))

    def _advance_annealing(self, ray_count: int) -> None:
        if self._keyframe_store.has_stream(DEPTH_STREAM):
            self._decoder.set_balance()
            return
        self.parameters = self._annealing.advance(self.parameters, ray_count)
        exponent = compute_class_balance_exponent(float(self.parameters.annealing_progress))
        self._decoder.set_balance(exponent, self._keyframe_store.compute_blank_fraction())
