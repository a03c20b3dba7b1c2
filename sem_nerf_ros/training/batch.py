"""What the forward pass and the descent share: the batch of rays, and the training parameters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array, Device
from sem_nerf_ros.compute.vector import VECTOR_WIDTH
from sem_nerf_ros.field.blocks import LEVEL_COUNT
from sem_nerf_ros.field.rendering import MAX_SAMPLES, SAMPLE_COLUMN_COUNT, Samples

# The columns of `Batch.rays`. Columns 0 to 2 are a point in units where the ray's weight lies.
DEPTH_ERROR, COLOR_ERROR, LABEL_ERROR = range(3, 6)  # from 0 to 1
LOSS = 6
RED_ERROR, GREEN_ERROR, BLUE_ERROR = range(7, 10)  # rendered minus observed
FEATURE_GRADIENT_SQUARED = 10  # the squared norm
FOOTPRINT = 11  # the width of the pixel at the point, in units
RESIDUAL = 12  # from the measured point to the surface, in units
SPREAD = 13  # the mean absolute deviation of the samples' distances in units; 0 with depth
RAY_COLUMN_COUNT = 16  # padded to a cache line

MAX_SHADED_SAMPLES = 12  # of one ray
UNLIMITED_ACCUMULATOR = 1e9
UNLIMITED_GEOMETRY = 99

LevelValues = tuple[f32, f32, f32, f32]


class StepSizes(NamedTuple):
    """Adagrad's step is rate * gradient / sqrt(min(accumulator + limits[0], limits[1])).

    The lower limit keeps a small first gradient from taking a full step, and the upper limit
    keeps every voxel trainable.
    """

    features: LevelValues
    geometry: LevelValues
    color: LevelValues
    feature_limits: tuple[f32, f32]
    geometry_limits: tuple[f32, f32]
    max_geometry: LevelValues  # coarse levels stay translucent, so that rays reach what is behind


def _create_step_sizes(**groups: tuple[float, ...]) -> StepSizes:
    return StepSizes._make(tuple(map(f32, groups[name])) for name in StepSizes._fields)


class TrainingParameters(NamedTuple):
    # For rays with depth.
    depth_steps: StepSizes = _create_step_sizes(
        features=(0.1, 0.5, 1.5, 1.5),
        geometry=(0.15, 0.3, 0.4, 0.4),
        color=(0.02, 0.1, 0.5, 0.5),
        feature_limits=(0.05, UNLIMITED_ACCUMULATOR),
        geometry_limits=(0.05, UNLIMITED_ACCUMULATOR),
        max_geometry=(UNLIMITED_GEOMETRY,) * LEVEL_COUNT,
    )
    huber_delta: f32 = f32(0.3)
    # The logit by which free space must be free, and the inside of a surface occupied.
    logit_margin: f32 = f32(0.15)
    # The typical RESIDUAL in units, which noise and pose errors cause.
    disagreement: f32 = f32(0)
    # The weight of a patch's class as the label of a pixel that has none.
    pseudo_label_weight: f32 = f32(0.5)

    # For rays without depth.
    depthless_steps: StepSizes = _create_step_sizes(
        features=(0.5, 1, 1.5, 1.5),
        geometry=(0.15, 0.3, 0.4, 0.4),
        color=(0.05, 0.1, 0.5, 0.5),
        feature_limits=(0.05, 100),
        geometry_limits=(0.01, 10),
        max_geometry=(4, 2.5, UNLIMITED_GEOMETRY, UNLIMITED_GEOMETRY),
    )
    # The fraction of a sample's feature gradient that comes from its own loss, not its ray's.
    sample_loss_fraction: f32 = f32(0.4)
    # The weight of the ray's label loss in the geometry gradient.
    ray_loss_weight: f32 = f32(0.05)
    # Small, since a blurred field fits colour best close to the camera.
    color_weight: f32 = f32(0.15)
    # Prefers the farthest of the samples that fit a label, since near ones occlude other views.
    distance_weight: f32 = f32(0.3)
    # A wrong ray lowers the density of its samples, even if there is nothing behind them.
    density_penalty: f32 = f32(0.05)
    # Nearer samples learn more slowly, or each image would be fitted right in front of its camera.
    full_rate_distance_units: f32 = f32(250)
    # A sample with a smaller fraction of the ray's weight is shaded with a probability below 1.
    always_shaded_weight: f32 = f32(0.15)
    # The largest label noise that is assumed during the warm-up.
    max_warmup_noise: f32 = f32(0.02)
    # From 0 to 1; see annealing.py.
    annealing_progress: f32 = f32(0)

    # For both. A feature gradient with a smaller norm is skipped.
    min_feature_gradient: f32 = f32(0.01)


class Batch(NamedTuple):
    pixel_indices: Array  # (rays,) into the flattened keyframe pixels
    rays: Array  # (rays, 16)
    features: Array  # (rays, 16) as rendered
    feature_gradients: Array  # (rays * MAX_SHADED_SAMPLES, 16)
    logit_gradients: Array  # (rays, classes)
    scratch: Array  # (rays, classes)
    samples: Samples


def create_batch(device: Device, ray_count: int, class_count: int) -> Batch:
    sample_count = ray_count * MAX_SAMPLES
    return Batch(
        pixel_indices=device.zeros(ray_count, np.int64),
        rays=device.zeros((ray_count, RAY_COLUMN_COUNT)),
        features=device.zeros((ray_count, VECTOR_WIDTH)),
        feature_gradients=device.zeros((ray_count * MAX_SHADED_SAMPLES, VECTOR_WIDTH)),
        logit_gradients=device.zeros((ray_count, class_count)),
        scratch=device.zeros((ray_count, class_count)),
        samples=Samples(
            values=device.zeros((sample_count, SAMPLE_COLUMN_COUNT)),
            nodes=device.zeros((sample_count, LEVEL_COUNT), np.int32),
            count=device.zeros(ray_count, np.int32),
        ),
    )
