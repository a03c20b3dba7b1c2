"""The loss of a ray without depth, from which the geometry is inferred.

It mixes the loss of the composited ray with the losses of its samples. The latter keep a
translucent mixture of classes from fitting the labels as well as a surface does.
"""

from __future__ import annotations

import math

from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import ONE, ZERO, Point
from sem_nerf_ros.compute.vector import Vector, dot, load_row, store_row, zero_vector
from sem_nerf_ros.field.blocks import LEVEL_COUNT
from sem_nerf_ros.field.decoder import DecoderArrays, compute_label_loss
from sem_nerf_ros.field.grid import GridArrays, sample_color, sample_features
from sem_nerf_ros.field.rendering import (
    DISTANCE,
    GRADIENT,
    OPTICAL_DEPTH,
    RATE_SCALE,
    TRANSMITTANCE,
    WEIGHT,
    Samples,
    get_sample,
    get_sample_row,
)
from sem_nerf_ros.training.batch import (
    COLOR_ERROR,
    MAX_SHADED_SAMPLES,
    SPREAD,
    Batch,
    TrainingParameters,
)

UNLABELLED_DISTANCE_SCALE = f32(0.2)  # of `distance_weight`, for a ray with colour only
DISTANCE_OFFSET_UNITS = f32(50)
MIN_SPREAD_UNITS = f32(1e-3)  # a positive SPREAD marks a ray without depth


@jitable
def subsample_ray(
    parameters: TrainingParameters, offset: f32, opacity: f32, samples: Samples, ray_index: int
) -> f32:
    """Drop light samples by systematic resampling from `offset` in [0, 1). Return the new opacity.

    A sample is retained with probability p = min(w / (opacity * always_shaded_weight), 1), and its
    weight and optical depth are divided by p.
    """
    values = samples.values
    retained_count = 0
    cumulative = offset
    retained_weight = ZERO
    for sample_index in range(samples.count[ray_index]):
        source = get_sample_row(ray_index, sample_index)
        target = get_sample_row(ray_index, retained_count)
        probability = min(values[source, WEIGHT] / (opacity * parameters.always_shaded_weight), ONE)
        cumulative += probability
        if cumulative >= 1 and retained_count < MAX_SHADED_SAMPLES:
            cumulative -= ONE
            retained_count += 1
            for level in range(LEVEL_COUNT):
                samples.nodes[target, level] = samples.nodes[source, level]
            for column in range(RATE_SCALE):
                values[target, column] = values[source, column]
            values[target, WEIGHT] /= probability
            values[target, OPTICAL_DEPTH] /= probability
            retained_weight += values[target, WEIGHT]
    samples.count[ray_index] = retained_count
    return retained_weight


@jitable
def shade_samples(
    grid: GridArrays,
    with_features: bool,
    with_color: bool,
    opacity: f32,
    batch: Batch,
    ray_index: int,
) -> tuple[Vector, Point]:
    """Return the weighted means of the samples' features and colours.

    Each sample's features are left in its row of `feature_gradients`.
    """
    mean_features = zero_vector()
    red = green = blue = ZERO
    for sample_index in range(batch.samples.count[ray_index]):
        row = get_sample_row(ray_index, sample_index)
        point, nodes = get_sample(batch.samples, row)
        weight = batch.samples.values[row, WEIGHT] / opacity
        if with_features:
            features = sample_features(grid, nodes, point)
            shaded_row = ray_index * MAX_SHADED_SAMPLES + sample_index
            store_row(batch.feature_gradients, shaded_row, features)
            mean_features = mean_features + weight * features
        if with_color:
            color = sample_color(grid, nodes, point)
            red += weight * color[0]
            green += weight * color[1]
            blue += weight * color[2]
    return mean_features, (red, green, blue)


@jitable
def compute_sample_gradients(
    grid: GridArrays,
    decoder: DecoderArrays,
    label: int,
    noise: f32,
    ray_gradient: Vector,
    observed_color: Point,
    parameters: TrainingParameters,
    batch: Batch,
    ray_index: int,
) -> None:
    """Store each sample's feature gradient, and in GRADIENT the derivative by its weight:

        v = -distance_weight * log(t + DISTANCE_OFFSET_UNITS)
            + ray_loss_weight * (ray_gradient . f) - class_weight * p
            + color_weight * |c - observed_color|_1

    where t, f and c are its distance, features and colour, and p is its probability of `label`.
    """
    samples = batch.samples
    distance_weight = parameters.distance_weight * (ONE if label else UNLABELLED_DISTANCE_SCALE)
    for sample_index in range(samples.count[ray_index]):
        row = get_sample_row(ray_index, sample_index)
        log_distance = f32(math.log(samples.values[row, DISTANCE] + DISTANCE_OFFSET_UNITS))
        derivative = -distance_weight * log_distance
        if label:
            shaded_row = ray_index * MAX_SHADED_SAMPLES + sample_index
            features = load_row(batch.feature_gradients, shaded_row)
            probability, sample_gradient = compute_label_loss(
                decoder, features, decoder.class_rows[label], noise, batch.scratch[ray_index]
            )
            ray_term = parameters.ray_loss_weight * dot(ray_gradient, features)
            derivative += ray_term - probability * decoder.class_weights[decoder.class_rows[label]]
            fraction = parameters.sample_loss_fraction
            gradient = fraction * sample_gradient + (ONE - fraction) * ray_gradient
            store_row(batch.feature_gradients, shaded_row, gradient)
        if batch.rays[ray_index, COLOR_ERROR] > 0:
            point, nodes = get_sample(samples, row)
            color = sample_color(grid, nodes, point)
            derivative += parameters.color_weight * (
                abs(color[0] - observed_color[0])
                + abs(color[1] - observed_color[1])
                + abs(color[2] - observed_color[2])
            )
        samples.values[row, GRADIENT] = derivative


@jitable
def backpropagate_weights(
    opacity: f32,
    distance: f32,
    density_penalty: f32,
    rate_scale: f32,
    quantile: f32,
    parameters: TrainingParameters,
    batch: Batch,
    ray_index: int,
) -> None:
    """Replace each sample's GRADIENT v, the derivative by its weight, with that by its logit:

        u_k = (v_k - sum(w_j v_j) / opacity) / opacity
        dL/dlogit_k = tau_k (T_(k+1) u_k - sum of w_j u_j for j > k) + density_penalty * w_k

    Weights are divided by the opacity, so a sample gains density only if it fits better than the
    rest of its ray. The ray's point is the sample at `quantile` of the weight, from the far end.
    """
    samples, rays = batch.samples, batch.rays
    values = samples.values
    suffix_sum = ZERO
    mean_derivative = ZERO
    for sample_index in range(samples.count[ray_index]):
        row = get_sample_row(ray_index, sample_index)
        mean_derivative += values[row, WEIGHT] * values[row, GRADIENT] / opacity
    for sample_index in range(samples.count[ray_index] - 1, -1, -1):
        row = get_sample_row(ray_index, sample_index)
        derivative = (values[row, GRADIENT] - mean_derivative) / opacity
        weight = values[row, WEIGHT]
        values[row, GRADIENT] = values[row, OPTICAL_DEPTH] * (
            values[row, TRANSMITTANCE] * derivative - suffix_sum
        )
        values[row, GRADIENT] += density_penalty * weight
        values[row, WEIGHT] = weight / opacity
        distance_scale = min(values[row, DISTANCE] / parameters.full_rate_distance_units, ONE)
        values[row, RATE_SCALE] = rate_scale * distance_scale
        rays[ray_index, SPREAD] += (
            weight / opacity * abs(values[row, DISTANCE] - distance) + MIN_SPREAD_UNITS
        )
        suffix_sum += weight * derivative
        if quantile >= 0:
            point, _ = get_sample(samples, row)
            rays[ray_index, 0], rays[ray_index, 1], rays[ray_index, 2] = point
            quantile -= weight / opacity
