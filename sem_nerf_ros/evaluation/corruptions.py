"""The label corruptions of the paper's experiments. In a label image, 0 is void."""

from __future__ import annotations

import math
import string

import numpy as np


def corrupt_labels(
    experiment: str, labels: np.ndarray, class_ids: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Corrupt (frames, h, w) `labels`. `experiment` is a kind and an amount, such as noise90."""
    kind = experiment.rstrip(string.digits)
    amount = int(experiment.removeprefix(kind) or 0)
    if kind == "frames":
        sparse_labels = np.zeros_like(labels)
        sparse_labels[::amount] = labels[::amount]
        return sparse_labels
    corrupt_image = {
        "none": lambda image: image,
        "noise": lambda image: add_label_noise(image, amount / 100, class_ids, rng),
        "dense": lambda image: downsample_dense(image, amount),
        "sparse": lambda image: downsample_sparse(image, amount),
        "area": lambda image: keep_label_patches(image, amount / 100, rng),
        "click": lambda image: keep_label_patches(image, 0, rng),
    }[kind]
    return np.stack([corrupt_image(image) for image in labels])


def add_label_noise(
    image: np.ndarray, fraction: float, class_ids: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Give `fraction` of the pixels a random label, which may be void or the true one."""
    pixel_count = round(fraction * image.size)
    random_labels = rng.choice(np.r_[0, class_ids], pixel_count)
    noisy_image = image.copy()
    noisy_image.flat[rng.choice(image.size, pixel_count, replace=False)] = random_labels
    return noisy_image


def downsample_dense(image: np.ndarray, factor: int) -> np.ndarray:
    """Fill each block of `factor` x `factor` pixels with its top left label."""
    rows, columns = (np.arange(length) // factor * factor for length in image.shape)
    return image[np.ix_(rows, columns)]


def downsample_sparse(image: np.ndarray, factor: int) -> np.ndarray:
    """Keep only the top left label of each block of `factor` x `factor` pixels."""
    samples = np.zeros_like(image)
    samples[::factor, ::factor] = image[::factor, ::factor]
    return samples


def keep_label_patches(image: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Keep random squares that cover `fraction` of each class, and at least one pixel."""
    patches = np.zeros_like(image)
    for class_id in np.unique(image[image > 0]):
        rows, columns = np.nonzero(image == class_id)
        is_covered = np.zeros(len(rows), bool)
        target_count = max(1, math.ceil(fraction * len(rows)))
        while (missing_count := target_count - is_covered.sum()) > 0:
            seed = rng.choice(np.flatnonzero(~is_covered))
            distances = np.maximum(np.abs(rows - rows[seed]), np.abs(columns - columns[seed]))
            rings = (distances + 1) // 2  # each 5x5 dilation adds a ring two pixels wide
            ring_sizes = np.append(np.bincount(rings[~is_covered]), 0)
            is_last_ring = (ring_sizes == 0) | (ring_sizes.cumsum() >= missing_count)
            is_covered |= rings <= np.argmax(is_last_ring)
        patches[rows[is_covered], columns[is_covered]] = class_id
    return patches
