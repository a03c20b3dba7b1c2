"""The second half of a training step: gradient descent on the voxels that the rays touched.

Gradients are not accumulated in a second grid. Each sample updates its voxels in place, by Adagrad
with one accumulator a for each voxel:

    a += |g|^2        value -= rate * g / sqrt(a)

On the CPU one thread processes all samples for one level of one layer, so no update is lost and
their order is fixed. On a GPU the updates are atomic.
"""

from __future__ import annotations

import math

from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.compute.primitives import ONE, ZERO
from sem_nerf_ros.compute.vector import dot, load_row
from sem_nerf_ros.compute.voxel_formats import (
    COLOR_WEIGHT_CHANNEL,
    add_to_color,
    add_to_features,
    add_to_scalar,
)
from sem_nerf_ros.field.blocks import (
    CORNER_COUNT,
    GEOMETRY_LAYER,
    LAYER_COUNT,
    LEVEL_COUNT,
    SEMANTIC_LAYER,
    SURFACE,
    VOXELS_PER_BLOCK,
)
from sem_nerf_ros.field.grid import (
    GridArrays,
    compute_cell,
    get_corner,
    is_level_active,
)
from sem_nerf_ros.field.rendering import GRADIENT, RATE_SCALE, WEIGHT, get_sample, get_sample_row
from sem_nerf_ros.keyframes.pixels import KeyframeArrays
from sem_nerf_ros.training.batch import (
    BLUE_ERROR,
    COLOR_ERROR,
    GREEN_ERROR,
    LABEL_ERROR,
    LOSS,
    MAX_SHADED_SAMPLES,
    RED_ERROR,
    SPREAD,
    Batch,
    StepSizes,
    TrainingParameters,
)
from sem_nerf_ros.training.replay import update_priority

PASS_COUNT = LAYER_COUNT * LEVEL_COUNT + 1  # the last updates the replay priorities
MIN_COLOR_ACCUMULATOR = f32(0.1)


@Kernel
def descend(
    item: int,
    grid: GridArrays,
    frames: KeyframeArrays,
    parameters: TrainingParameters,
    batch: Batch,
) -> None:
    """Launch with `PASSES` items for each ray, in chunks of one pass."""
    pass_index = item // len(batch.pixel_indices)
    ray_index = item % len(batch.pixel_indices)
    if not math.isfinite(batch.rays[ray_index, LOSS]):
        return
    # The surface level is first, since it has the most work.
    level = (pass_index // LAYER_COUNT + SURFACE) % LEVEL_COUNT
    is_depthless = batch.rays[ray_index, SPREAD] > 0
    steps = parameters.depthless_steps if is_depthless else parameters.depth_steps
    if pass_index == PASS_COUNT - 1:
        update_priority(frames, batch.pixel_indices[ray_index], batch.rays[ray_index, LOSS])
    elif pass_index % LAYER_COUNT == GEOMETRY_LAYER:
        _update_geometry_and_color(grid, level, steps, batch, ray_index)
    elif batch.rays[ray_index, LABEL_ERROR] > 0:
        _update_features(grid, level, steps, parameters.min_feature_gradient, batch, ray_index)


@jitable
def _compute_adagrad_scale(accumulator: f32, limits: tuple[f32, f32]) -> f32:
    return ONE / f32(math.sqrt(min(accumulator + limits[0], limits[1])))


@jitable
def _update_features(
    grid: GridArrays, level: int, steps: StepSizes, min_gradient: f32, batch: Batch, ray_index: int
) -> None:
    samples = batch.samples
    shaded_row = ray_index * MAX_SHADED_SAMPLES
    for sample_index in range(samples.count[ray_index]):
        row = get_sample_row(ray_index, sample_index)
        if samples.values[row, WEIGHT] == 0:
            continue
        point, nodes = get_sample(samples, row)
        gradient = load_row(batch.feature_gradients, shaded_row)
        squared_norm = dot(gradient, gradient)
        shaded_row += 1
        is_significant = squared_norm > min_gradient * min_gradient
        if not (is_significant and is_level_active(grid.tree, nodes, level, SEMANTIC_LAYER)):
            continue
        cell = compute_cell(level, point)
        rate = steps.features[level] * samples.values[row, RATE_SCALE]
        for corner in range(CORNER_COUNT):
            voxel, weight = get_corner(grid.tree, nodes[level], SEMANTIC_LAYER, cell, corner)
            if voxel >= VOXELS_PER_BLOCK:
                weight *= samples.values[row, WEIGHT]
                accumulator = add_to_scalar(
                    grid.feature_weight, voxel, weight * weight * squared_norm
                )
                step = -rate * weight * _compute_adagrad_scale(accumulator, steps.feature_limits)
                add_to_features(grid.features, int(voxel), step * gradient)


@jitable
def _update_geometry_and_color(
    grid: GridArrays, level: int, steps: StepSizes, batch: Batch, ray_index: int
) -> None:
    samples, rays = batch.samples, batch.rays
    for sample_index in range(samples.count[ray_index]):
        row = get_sample_row(ray_index, sample_index)
        point, nodes = get_sample(samples, row)
        if not is_level_active(grid.tree, nodes, level, GEOMETRY_LAYER):
            continue
        cell = compute_cell(level, point)
        color_weight = samples.values[row, WEIGHT] if rays[ray_index, COLOR_ERROR] > 0 else ZERO
        rate_scale = samples.values[row, RATE_SCALE]
        geometry_rate = steps.geometry[level] * rate_scale
        color_rate = steps.color[level] * rate_scale
        for corner in range(CORNER_COUNT):
            voxel, weight = get_corner(grid.tree, nodes[level], GEOMETRY_LAYER, cell, corner)
            if voxel < VOXELS_PER_BLOCK:
                continue
            gradient = weight * samples.values[row, GRADIENT]
            accumulator = add_to_scalar(grid.geometry_weight, voxel, gradient * gradient)
            step = -geometry_rate * gradient
            step *= _compute_adagrad_scale(accumulator, steps.geometry_limits)
            excess = add_to_scalar(grid.geometry, voxel, step) - steps.max_geometry[level]
            if excess > 0 and step > 0:  # each thread undoes at most its own step
                add_to_scalar(grid.geometry, voxel, -min(excess, step))
            if color_weight > 0:
                accumulator = add_to_scalar(
                    grid.color, (voxel, COLOR_WEIGHT_CHANNEL), weight * color_weight
                )
                accumulator += MIN_COLOR_ACCUMULATOR
                step = -color_rate * weight * color_weight / f32(math.sqrt(accumulator))
                red, green = rays[ray_index, RED_ERROR], rays[ray_index, GREEN_ERROR]
                blue = rays[ray_index, BLUE_ERROR]
                add_to_color(grid.color, voxel, (step * red, step * green, step * blue))
