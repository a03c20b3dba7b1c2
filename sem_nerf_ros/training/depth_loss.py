"""The geometry loss of a ray whose depth was measured. Lengths are in grid units.

It has three terms, each with a gradient that is clipped to `huber_delta`:

    free space:  logit <= -margin for the samples in front of the measured point
    inside:      logit >= margin / 2 for one sample behind it
    surface:     logit = 0 at the measured point
"""

from __future__ import annotations

from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import HALF, ONE, ZERO, Ray
from sem_nerf_ros.field.grid import LOGIT_PER_UNIT, GridArrays, find_nodes, sample_geometry
from sem_nerf_ros.field.ray_marching import (
    compute_ray_point,
    find_next_sample,
    is_measured,
    sample_ray_logit,
)
from sem_nerf_ros.field.rendering import append_sample
from sem_nerf_ros.training.batch import DEPTH_ERROR, RESIDUAL, Batch, TrainingParameters
from sem_nerf_ros.training.random_numbers import extract_uniform

MAX_FREE_SPACE_SAMPLES = 12
FREE_SPACE_GAP_UNITS = f32(0.5)  # free space ends this far in front of the tolerance band
TOLERANCE_SIGMAS = f32(2)
MIN_RESAMPLED_LOGIT = f32(-2)  # a sample with a lower logit is still free after its jitter
MARGIN_RAMP_PER_UNIT = f32(0.1)  # the margin of free space grows from 0 at the surface
MAX_UNMEASURED_LOGIT = f32(-8)  # the target for free space outside measured blocks
MIN_INSIDE_OFFSET_UNITS = f32(0.3)
INSIDE_TARGET_MARGINS = f32(1.5)
MIN_LOGIT_PER_UNIT = f32(0.1)  # bounds the secant that locates the surface
MAX_SHIFT_SIGMAS = f32(4)
ERROR_DISCOUNT_PER_VARIANCE = f32(16)


@jitable
def record_depth_gradients(
    grid: GridArrays,
    ray: Ray,
    near: f32,
    measured_t: f32,
    sigma: f32,
    random_bits: int,
    parameters: TrainingParameters,
    batch: Batch,
    ray_index: int,
) -> f32:
    """Append the samples that have a gradient, and return the distance at which to shade the ray.

    `measured_t` is the measured distance along the ray, and `sigma` its standard deviation.
    """
    samples = batch.samples
    margin = parameters.logit_margin
    huber_delta = parameters.huber_delta
    error = ZERO
    free_until = measured_t - FREE_SPACE_GAP_UNITS - TOLERANCE_SIGMAS * sigma
    jitter = extract_uniform(random_bits, 0)
    t = near
    while samples.count[ray_index] < MAX_FREE_SPACE_SAMPLES:
        sample_t, nodes, logit, _, t = find_next_sample(grid, ray, t, free_until, jitter)
        if not sample_t < free_until:
            break
        if is_measured(grid, nodes):
            # Without jitter, the block faces would determine where the samples fall.
            sample_t = min(sample_t + jitter, free_until)
            if logit > MIN_RESAMPLED_LOGIT:
                nodes = find_nodes(grid.tree, compute_ray_point(ray, sample_t))
                logit = sample_geometry(grid, nodes, compute_ray_point(ray, sample_t))
            violation = logit + margin * min((measured_t - sample_t) * MARGIN_RAMP_PER_UNIT, ONE)
        else:
            violation = logit - MAX_UNMEASURED_LOGIT
        if violation > 0:
            point = compute_ray_point(ray, sample_t)
            gradient = min(violation + margin, huber_delta)
            append_sample(samples, ray_index, point, nodes, gradient, ZERO)
            error = max(error, min(logit, ONE))

    inside_offset = sigma + MIN_INSIDE_OFFSET_UNITS + extract_uniform(random_bits, 1)
    point = compute_ray_point(ray, measured_t + inside_offset)
    nodes = find_nodes(grid.tree, point)
    inside_logit = sample_geometry(grid, nodes, point)
    if inside_logit < HALF * margin and is_measured(grid, nodes):
        gradient = max(inside_logit - INSIDE_TARGET_MARGINS * margin, -huber_delta)
        append_sample(samples, ray_index, point, nodes, gradient, ZERO)

    logit = sample_ray_logit(grid, ray, measured_t)
    batch.rays[ray_index, RESIDUAL] = abs(logit) / LOGIT_PER_UNIT
    # The gradient is applied at the current zero crossing. Applied at noisy measurements, it would
    # flatten the logit instead of shifting it.
    shift = logit * inside_offset / max(inside_logit - logit, MIN_LOGIT_PER_UNIT * inside_offset)
    crossing_t = measured_t - min(max(shift, -MAX_SHIFT_SIGMAS * sigma), MAX_SHIFT_SIGMAS * sigma)
    point = compute_ray_point(ray, crossing_t)
    nodes = find_nodes(grid.tree, point)
    if is_measured(grid, nodes):
        gradient = min(max(logit, -huber_delta), huber_delta)
        append_sample(samples, ray_index, point, nodes, gradient, ONE)
    error = min(max(error, abs(logit) - TOLERANCE_SIGMAS * LOGIT_PER_UNIT * sigma), ONE)
    batch.rays[ray_index, DEPTH_ERROR] = error / (ONE + ERROR_DISCOUNT_PER_VARIANCE * sigma * sigma)
    return crossing_t
