"""Estimates of the noise in a frame's depth and labels, and detection of label outliers."""

from __future__ import annotations

import math

import numpy as np

from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.keyframes.validation import count_labels

TOLERATED_LABEL_NOISE = 0.1  # the loss is robust to this fraction of random labels

_SAMPLE_LINE_COUNT = 40  # noise is measured on about this many image rows
_DEPTH_ROW_STEP_FACTOR = 4  # depth is sampled this much more densely along a row
# For Gaussian noise, the 2/3 quantile of |second difference| is this many standard deviations.
_SECOND_DIFFERENCE_QUANTILE_SIGMAS = 2.4

_MIN_LABEL_PAIR_COUNT = 100
_NEGLIGIBLE_CHANCE_AGREEMENT = 0.9  # from this agreement on, the chance term is omitted
_MIN_SQUARED_ACCURACY = 0.0025  # limits the estimated label noise to 0.95

_WINDOW_RADIUS_PX = 1.5  # without noise; the window's area grows with 1 / (1 - noise)
_WEIGHT_FALLOFF = 2  # a neighbour's weight is 1 / (1 + falloff * (distance / radius)**2)
_MIN_SUPPORT_SIGMAS = 2.7
_MIN_CLASS_COVERAGE = 0.3  # the fraction of a window that its pixel's class fills at a corner


def estimate_depth_noise(depth: np.ndarray, min_depth_m: float) -> float:
    """Return the standard deviation of inverse depth in 1/m, for (h, w) `depth` in metres.

    On a plane, inverse depth is linear in the pixel, so its second difference is noise.
    """
    step = max(depth.shape[1] // _SAMPLE_LINE_COUNT // _DEPTH_ROW_STEP_FACTOR, 1)
    samples = depth[:: _DEPTH_ROW_STEP_FACTOR * step, ::step]
    inverse = 1 / np.where(samples >= min_depth_m, samples, np.nan)
    differences = np.abs(inverse[:, :-2] - 2 * inverse[:, 1:-1] + inverse[:, 2:])
    differences = differences[np.isfinite(differences)]
    if not len(differences):
        return 0.0
    quantile_index = len(differences) * 2 // 3
    quantile = float(np.partition(differences, quantile_index)[quantile_index])
    return quantile / _SECOND_DIFFERENCE_QUANTILE_SIGMAS


def estimate_label_noise(labels: np.ndarray) -> float:
    """Return the fraction of (h, w) `labels` that are random.

    Adjacent pixels agree with the probability chance + (1 - chance) * (1 - noise)**2.
    """
    rows = labels[:: max(len(labels) // _SAMPLE_LINE_COUNT, 1)]
    left = rows[:, :-1]
    right = rows[:, 1:]
    is_pair = (left > 0) & (right > 0)
    pair_count = np.count_nonzero(is_pair)
    if pair_count < _MIN_LABEL_PAIR_COUNT:
        return 0.0
    agreement = np.count_nonzero(is_pair & (left == right)) / pair_count
    chance = 0.0
    if agreement < _NEGLIGIBLE_CHANCE_AGREEMENT:
        class_count = int(np.count_nonzero(np.bincount(left[is_pair])))
        chance = 1 / max(class_count, 2)
    squared_accuracy = np.clip((agreement - chance) / (1 - chance), _MIN_SQUARED_ACCURACY, 1)
    return float(1 - np.sqrt(squared_accuracy))


def mask_label_outliers(labels: np.ndarray, noise: float) -> np.ndarray:
    """Return (h, w) `labels`, negated where chance explains the neighbours that share the label.

    A majority filter would instead round off corners, and extend classes over unlabelled pixels.
    """
    if noise <= TOLERATED_LABEL_NOISE:
        return labels
    radius = round(_WINDOW_RADIUS_PX / math.sqrt(1 - noise))
    squared_offsets = (np.arange(-radius, radius + 1) / radius) ** 2
    squared_distances = squared_offsets + squared_offsets[:, None]
    weights = (1 / (1 + _WEIGHT_FALLOFF * squared_distances)).astype(np.float32)
    weights[radius, radius] = 0

    chance = noise / (len(count_labels(labels)) + 1)
    chance_support = chance * weights.sum()
    chance_sigma = math.sqrt(chance * (1 - chance) * (weights**2).sum())
    interior_support = (1 - noise) * weights.sum()
    margin = np.maximum(_MIN_SUPPORT_SIGMAS * chance_sigma, _MIN_CLASS_COVERAGE * interior_support)
    support = _compute_support(np.pad(labels, radius), weights)
    return np.where(support > chance_support + margin, labels, -labels)


@HostFunction
def _compute_support(padded_labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each pixel, the total weight of the neighbours that have its label."""
    size = len(weights)
    radius = size // 2
    height = padded_labels.shape[0] - size + 1
    width = padded_labels.shape[1] - size + 1
    support = np.zeros((height, width), np.float32)
    for v in range(height):
        support_row = support[v]
        centres = padded_labels[v + radius, radius:]
        for dv in range(size):
            for du in range(size):
                neighbours = padded_labels[v + dv, du:]
                weight = weights[dv, du]
                for u in range(len(support_row)):
                    support_row[u] += weight if neighbours[u] == centres[u] else np.float32(0)
    return support
