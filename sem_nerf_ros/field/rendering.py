"""Volume rendering of one ray, for both views and training.

With optical depths tau_i, sample i has the transmittance and the weight

    T_i = exp(-sum of tau_j for j < i)        w_i = T_i (1 - exp(-tau_i))

The ray's opacity is sum(w_i), and it renders a value v as sum(w_i v_i) / sum(w_i).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import ONE, ZERO, Point, Ray
from sem_nerf_ros.compute.scalar import exp
from sem_nerf_ros.compute.vector import Vector, zero_vector
from sem_nerf_ros.field.blocks import Nodes
from sem_nerf_ros.field.grid import (
    EMPTY_LOGIT,
    GridArrays,
    find_nodes,
    sample_color,
    sample_features,
)
from sem_nerf_ros.field.ray_marching import (
    compute_optical_depth,
    compute_ray_point,
    find_next_sample,
    find_zero_crossing,
    is_measured,
)

MAX_SAMPLES = 97  # odd, so that the first samples of rays do not compete for the same cache sets
MIN_TRANSMITTANCE = f32(0.01)  # a ray ends below this
MIN_SAMPLE_WEIGHT = f32(0.004)  # a lighter sample is skipped
NEAR_GEOMETRY_LOGIT = EMPTY_LOGIT + f32(0.5)

# The columns of `Samples.values`.
X, Y, Z = range(3)  # in units
GRADIENT = 3  # of the loss, by the logit
WEIGHT = 4
TRANSMITTANCE = 5  # behind the sample
OPTICAL_DEPTH = 6
DISTANCE = 7
RATE_SCALE = 8  # multiplies the learning rates
SAMPLE_COLUMN_COUNT = 9


class Samples(NamedTuple):
    """The samples of a batch of training rays."""

    values: Array  # (rays * MAX_SAMPLES, 9)
    nodes: Array  # (rays * MAX_SAMPLES, 4)
    count: Array  # (rays,)


@jitable
def get_sample_row(ray_index: int, sample_index: int) -> np.uint64:
    return np.uint64(ray_index * MAX_SAMPLES + sample_index)


@jitable
def append_sample(
    samples: Samples, ray_index: int, point: Point, nodes: Nodes, gradient: f32, weight: f32
) -> np.uint64:
    """Append a sample to a ray and return its row. A full ray overwrites its last sample."""
    sample_index = min(samples.count[ray_index], MAX_SAMPLES - 1)
    samples.count[ray_index] = sample_index + 1
    row = get_sample_row(ray_index, sample_index)
    samples.values[row, X], samples.values[row, Y], samples.values[row, Z] = point
    samples.values[row, GRADIENT] = gradient
    samples.values[row, WEIGHT] = weight
    samples.values[row, RATE_SCALE] = ONE
    stored = samples.nodes
    stored[row, 0], stored[row, 1], stored[row, 2], stored[row, 3] = nodes
    return row


@jitable
def get_sample(samples: Samples, row: int | np.uint64) -> tuple[Point, Nodes]:
    values, nodes = samples.values, samples.nodes
    point = values[row, X], values[row, Y], values[row, Z]
    return point, (nodes[row, 0], nodes[row, 1], nodes[row, 2], nodes[row, 3])


@jitable
def composite_ray(
    grid: GridArrays,
    ray: Ray,
    t: f32,
    far: f32,
    jitter: f32,
    with_features: bool,
    with_color: bool,
    samples: Samples | None,
    ray_index: int,
) -> tuple[f32, f32, f32, Vector, Point]:
    """Render a ray from `t` to `far`, and append its samples to `samples` unless that is None.

    Returns its opacity, its distance, the distance at which it first came near any geometry, its
    features and its colour.
    """
    transmittance = ONE
    distance = ZERO
    free_distance = far
    features = zero_vector()
    red = green = blue = ZERO
    previous_t = t - ONE
    previous_logit = EMPTY_LOGIT
    while transmittance > MIN_TRANSMITTANCE:
        sample_t, nodes, logit, length, t = find_next_sample(grid, ray, t, far, jitter)
        if not sample_t < far:
            break
        if logit > NEAR_GEOMETRY_LOGIT:
            free_distance = min(free_distance, sample_t)
        optical_depth = weight = ZERO
        if not is_measured(grid, nodes):
            optical_depth = compute_optical_depth(logit, length)
            if optical_depth * transmittance > MIN_SAMPLE_WEIGHT:
                weight = transmittance * (ONE - exp(-optical_depth))
        elif logit > 0:
            sample_t = find_zero_crossing(grid, ray, previous_t, previous_logit, sample_t, logit)
            weight = transmittance
            nodes = find_nodes(grid.tree, compute_ray_point(ray, sample_t))
        previous_t = sample_t
        previous_logit = min(logit, ZERO)
        if weight == 0:
            continue
        point = compute_ray_point(ray, sample_t)
        transmittance = transmittance - weight
        distance = distance + weight * sample_t
        if with_features:
            features = features + weight * sample_features(grid, nodes, point)
        if with_color:
            color = sample_color(grid, nodes, point)
            red += weight * color[0]
            green += weight * color[1]
            blue += weight * color[2]
        if samples is not None:
            row = append_sample(samples, ray_index, point, nodes, ZERO, weight)
            samples.values[row, TRANSMITTANCE] = transmittance
            samples.values[row, OPTICAL_DEPTH] = optical_depth
            samples.values[row, DISTANCE] = sample_t
    opacity = ONE - transmittance
    scale = ONE / max(opacity, MIN_SAMPLE_WEIGHT)
    mean_color = red * scale, green * scale, blue * scale
    return opacity, distance * scale, free_distance, scale * features, mean_color
