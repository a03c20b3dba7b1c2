"""The first half of a training step: render each ray, and store its gradients with its samples."""

from __future__ import annotations

import math

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel
from sem_nerf_ros.compute.primitives import HALF, ONE, ZERO
from sem_nerf_ros.compute.projection import FAR, FX, NEAR, compute_pixel_ray
from sem_nerf_ros.compute.vector import dot, store_row, zero_vector
from sem_nerf_ros.field.decoder import DecoderArrays, compute_label_loss
from sem_nerf_ros.field.grid import GridArrays, find_nodes, sample_color, sample_features
from sem_nerf_ros.field.ray_marching import compute_ray_point, is_measured
from sem_nerf_ros.field.rendering import composite_ray
from sem_nerf_ros.keyframes.pixels import (
    DEPTH_NOISE,
    HAS_COLOR,
    HAS_DEPTH,
    LABEL_NOISE,
    RAY_OCCLUDED,
    TILE_PIXEL_COUNT,
    KeyframeArrays,
    get_color,
    get_depth,
    get_label,
    get_pixel_coordinates,
)
from sem_nerf_ros.labels.classification import PropagationArrays, find_patch
from sem_nerf_ros.training.batch import (
    BLUE_ERROR,
    COLOR_ERROR,
    DEPTH_ERROR,
    FEATURE_GRADIENT_SQUARED,
    FOOTPRINT,
    GREEN_ERROR,
    LABEL_ERROR,
    LOSS,
    MAX_SHADED_SAMPLES,
    RED_ERROR,
    RESIDUAL,
    Batch,
    TrainingParameters,
)
from sem_nerf_ros.training.depth_loss import record_depth_gradients
from sem_nerf_ros.training.depthless_loss import (
    backpropagate_weights,
    compute_sample_gradients,
    shade_samples,
    subsample_ray,
)
from sem_nerf_ros.training.random_numbers import extract_uniform, generate_random_bits
from sem_nerf_ros.training.replay import HEAVY_NOISE_EXPONENT

UNMASKED_NOISE_FRACTION = f32(0.5)  # of the label noise; the rest is masked as outliers
PENALTY_NOISE_EXPONENT = 4  # the density penalty scales with (1 - noise)^exponent
RATE_NOISE_EXPONENT = 3  # the learning rates scale with (1 - annealed noise)^exponent
MIN_COLOR_ERROR = f32(1e-9)  # a positive COLOR_ERROR marks a ray with colour
MAX_LABEL_LOSS = f32(2)


@Kernel
def trace_ray(
    ray_index: int,
    grid: GridArrays,
    decoder: DecoderArrays,
    propagation: PropagationArrays,
    pseudo_labels: Array,
    frames: KeyframeArrays,
    seed: int,
    parameters: TrainingParameters,
    batch: Batch,
) -> None:
    """Fill row `ray_index` of `batch` for its pixel.

    `pseudo_labels` holds a class id for each surface patch: 0 for none, and negated where it
    overrides the label of the pixel.
    """
    tile = batch.pixel_indices[ray_index] // TILE_PIXEL_COUNT
    index_in_tile = batch.pixel_indices[ray_index] % TILE_PIXEL_COUNT
    pixel = frames.pixels[tile, index_in_tile]
    frame = frames.tile_rows[tile]
    packed_camera = frames.packed_cameras[frame]
    rays = batch.rays
    random_bits = generate_random_bits(seed, ray_index)
    batch.samples.count[ray_index] = 0
    for column in range(rays.shape[1]):
        rays[ray_index, column] = 0
    for column in range(batch.logit_gradients.shape[1]):
        batch.logit_gradients[ray_index, column] = 0

    depth = get_depth(pixel, packed_camera)
    label = get_label(pixel)
    has_color = (pixel & HAS_COLOR) != 0
    # The colour and label of a hole in a depth image belong to no known surface.
    if pixel == 0 or (depth == 0 and frames.layout[frame, HAS_DEPTH]):
        return
    u, v = get_pixel_coordinates(frames, frame, tile, index_in_tile)
    frame_noise = frames.noise[frame, LABEL_NOISE]
    # Near 1, the map has little left to learn but the noise.
    annealed_noise = parameters.annealing_progress * frame_noise**HEAVY_NOISE_EXPONENT
    if depth > 0:
        noise = UNMASKED_NOISE_FRACTION * frame_noise
    else:  # during the warm-up, a mismatch is more often an error of the field than of the label
        noise = min(frame_noise, parameters.max_warmup_noise + annealed_noise)
    ray, length_per_depth = compute_pixel_ray(packed_camera, u, v)

    # Render the features and the colour.
    features = zero_vector()
    color = (ZERO, ZERO, ZERO)
    distance = depth * length_per_depth
    opacity = ONE
    label_weight = ONE
    if depth > 0:
        sigma = max(frames.noise[frame, DEPTH_NOISE] * depth * distance, parameters.disagreement)
        near = distance if pixel & RAY_OCCLUDED else packed_camera[NEAR] * length_per_depth
        surface_t = record_depth_gradients(
            grid, ray, near, distance, sigma, random_bits, parameters, batch, ray_index
        )
        point = compute_ray_point(ray, surface_t)
        nodes = find_nodes(grid.tree, point)
        rays[ray_index, 0], rays[ray_index, 1], rays[ray_index, 2] = point
        if not is_measured(grid, nodes):
            rays[ray_index, LOSS] = ZERO * rays[ray_index, RESIDUAL]  # propagates a NaN
            return
        patch = find_patch(grid, propagation, point) if len(pseudo_labels) > 1 else 0
        pseudo_label = np.int64(pseudo_labels[patch]) if patch < len(pseudo_labels) else 0
        if pseudo_label < 0 or (
            pseudo_label
            and (label == 0 or extract_uniform(random_bits, 2) < frame_noise**HEAVY_NOISE_EXPONENT)
        ):
            label_weight = ONE if label else parameters.pseudo_label_weight
            label = abs(pseudo_label)
        if label:
            features = sample_features(grid, nodes, point)
        color = sample_color(grid, nodes, point)
    else:
        if not (label or has_color):
            return
        near = packed_camera[NEAR] * length_per_depth
        far = packed_camera[FAR] * length_per_depth
        jitter = extract_uniform(random_bits, 0)
        # Only the samples that remain after subsampling are shaded.
        opacity, distance, _, _, _ = composite_ray(
            grid, ray, near, far, jitter, False, False, batch.samples, ray_index
        )
        offset = extract_uniform(random_bits, 1)
        opacity = subsample_ray(parameters, offset, opacity, batch.samples, ray_index)
        if opacity == 0:
            return
        features, color = shade_samples(grid, label > 0, has_color, opacity, batch, ray_index)

    # Compare them with the pixel.
    gradient = zero_vector()
    observed_color = get_color(pixel)
    if label:
        probability, gradient = compute_label_loss(
            decoder, features, decoder.class_rows[label], noise, batch.logit_gradients[ray_index]
        )
        gradient = label_weight * gradient
        squared_norm = dot(gradient, gradient)
        rays[ray_index, LABEL_ERROR] = ONE - probability
        min_norm = parameters.min_feature_gradient
        is_significant = squared_norm > min_norm * min_norm
        rays[ray_index, FEATURE_GRADIENT_SQUARED] = squared_norm if is_significant else ZERO
        store_row(batch.features, ray_index, features)
    if has_color:
        red = color[0] - observed_color[0]
        green = color[1] - observed_color[1]
        blue = color[2] - observed_color[2]
        rays[ray_index, RED_ERROR] = red
        rays[ray_index, GREEN_ERROR] = green
        rays[ray_index, BLUE_ERROR] = blue
        rays[ray_index, COLOR_ERROR] = min(abs(red) + abs(green) + abs(blue) + MIN_COLOR_ERROR, ONE)

    # Distribute the gradients to the samples.
    if depth > 0:
        store_row(batch.feature_gradients, ray_index * MAX_SHADED_SAMPLES, gradient)
    else:
        compute_sample_gradients(
            grid, decoder, label, noise, gradient, observed_color, parameters, batch, ray_index
        )
        penalty = parameters.density_penalty * rays[ray_index, LABEL_ERROR]
        penalty *= (ONE - noise) ** PENALTY_NOISE_EXPONENT
        rate_scale = (ONE - annealed_noise) ** RATE_NOISE_EXPONENT
        quantile = extract_uniform(random_bits, 3)
        backpropagate_weights(
            opacity, distance, penalty, rate_scale, quantile, parameters, batch, ray_index
        )

    rays[ray_index, FOOTPRINT] = distance / packed_camera[FX]
    label_loss = min(f32(math.sqrt(rays[ray_index, FEATURE_GRADIENT_SQUARED])), MAX_LABEL_LOSS)
    image_error = rays[ray_index, DEPTH_ERROR] + rays[ray_index, COLOR_ERROR]
    rays[ray_index, LOSS] = label_loss + HALF * image_error
    # min and max drop a NaN, so it is propagated separately.
    rays[ray_index, LOSS] += ZERO * (rays[ray_index, RESIDUAL] + rays[ray_index, LABEL_ERROR])
