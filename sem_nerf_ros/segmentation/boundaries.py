"""The strength of the boundary between two adjacent patches, from their geometry and colour.

Each contrast is normalised by its local mean, so that a white switch on a white wall has a
boundary, while a rug's pattern and a depth camera's noise have none.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_matrix

from sem_nerf_ros.segmentation.parameters import BoundaryParameters
from sem_nerf_ros.segmentation.patch_layout import (
    AREA,
    CENTER,
    CONTACT_COUNT,
    NORMAL,
    OPPONENT_COLOR,
)

MAX_STEP_UNITS = 2
CHROMA_SCALE = 2  # relative to lightness
LOG_OFFSET = 0.003  # bounds the logarithm in the geometric mean
SMOOTHING_PASS_COUNT = 2
SMOOTHING_SELF_WEIGHT = 0.3


class Boundaries(NamedTuple):
    """Each array has one entry for each link."""

    strength: np.ndarray  # from 0 within a surface to about 1 at a concave right angle
    concavity: np.ndarray  # negative where the surface is convex
    contrast: np.ndarray  # of colour alone, from 0 to 1


def compute_boundaries(
    patches: np.ndarray, links: np.ndarray, parameters: BoundaryParameters
) -> Boundaries:
    """Return the boundaries of (n, 3) `links`. The strength is a weighted sum of three terms.

    crease = (angle + step) / (1 + roughness), which mostly ignores convex angles
    relief = r / (r + roughness) with r = angle + step, which saturates and finds faint edges
    contrast = c / (c + texture), where c is the colour distance
    """
    first = patches.take(links[:, 0], axis=0)
    second = patches.take(links[:, 1], axis=0)
    difference = second - first
    offset = difference[:, CENTER : CENTER + 3]
    normal_difference = difference[:, NORMAL : NORMAL + 3]
    is_concave = _dot_rows(normal_difference, offset) < 0
    angle = np.sqrt(_dot_rows(normal_difference, normal_difference) / 2)  # 1 at a right angle
    step = _compute_step_heights(first, second, offset)
    chroma_distance = np.hypot(difference[:, OPPONENT_COLOR + 1], difference[:, OPPONENT_COLOR + 2])
    color_distance = np.abs(difference[:, OPPONENT_COLOR]) + CHROMA_SCALE * chroma_distance
    link_values = np.c_[angle + step / 2, color_distance]
    roughness, texture = _compute_local_means(link_values, patches[:, AREA], links).T

    crease_angle = angle * np.where(is_concave, 1, parameters.crease_convex_weight)
    crease_scale = 1 + parameters.crease_roughness_weight * roughness
    crease = (crease_angle + parameters.crease_step_weight * step) / crease_scale
    relief = angle * np.where(is_concave, 1, parameters.relief_convex_weight) + step / 2
    relief_scale = (
        relief + parameters.relief_offset + parameters.relief_roughness_weight * roughness
    )
    contrast = color_distance / (
        color_distance + parameters.contrast_offset + parameters.contrast_texture_weight * texture
    )
    strength = (
        crease
        + parameters.relief_weight * relief / relief_scale
        + parameters.contrast_weight * contrast
    )
    return Boundaries(strength.astype(np.float32), np.where(is_concave, angle, -angle), contrast)


def _compute_step_heights(first: np.ndarray, second: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return the distance in grid units by which one patch is in front of the other, or 0."""
    first_height = _dot_rows(offset, first[:, NORMAL : NORMAL + 3])
    second_height = _dot_rows(offset, second[:, NORMAL : NORMAL + 3])
    is_step = first_height * second_height > 0  # at a crease, the signs differ
    height = np.minimum(np.abs(first_height), np.abs(second_height))
    return np.minimum(np.where(is_step, height, 0), MAX_STEP_UNITS)


def _compute_local_means(values: np.ndarray, areas: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Return the geometric means of (n, k) link `values` around each link, as (n, k).

    Means are smoothed over the patches, and each link takes the lower of its two sides.
    """
    patch_count = len(areas)
    sources = np.r_[links[:, 0], links[:, 1]]
    targets = np.r_[links[:, 1], links[:, 0]]
    contacts = np.tile(links[:, CONTACT_COUNT].astype(np.float32), 2)
    adjacency = coo_matrix((contacts, (sources, targets)), shape=(patch_count, patch_count))
    perimeters = np.bincount(sources, contacts, patch_count) + 1e-6
    weights = areas + 1e-3
    self_weights = SMOOTHING_SELF_WEIGHT * perimeters * weights
    total_weights = adjacency @ weights + self_weights

    log_means = []
    for log_values in np.log(values.T + LOG_OFFSET):
        mean = np.bincount(sources, np.tile(log_values, 2) * contacts, patch_count) / perimeters
        for _ in range(SMOOTHING_PASS_COUNT):
            mean = (adjacency @ (mean * weights) + self_weights * mean) / total_weights
        log_means.append(mean)
    means = np.exp(np.stack(log_means)).astype(np.float32)
    return np.minimum(means[:, links[:, 0]], means[:, links[:, 1]]).T


def _dot_rows(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)
