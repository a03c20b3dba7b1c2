"""Rates each object by the accuracy that its name is expected to add.

The gain is a product of powers. The exponents are a log-linear fit to the rise in mean IoU that
each possible answer would have brought.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sem_nerf_ros.recognition.parameters import QuestionParameters

# The gain peaks between these areas: a fragment has no name, and a large thing gets asked anyway.
SMALL_AREA_M2 = 0.01
LARGE_AREA_M2 = 0.36
HALF_VISIBILITY_COVERAGE = 0.03
MIN_OUTLINE_CONTRAST = 0.3
MIN_VISIBILITY = 1e-3
MIN_DISSIMILARITY = 0.02
MIN_UNCERTAINTY = 0.05
MIN_CLASS_FRACTION = 0.02


class ObjectShapes(NamedTuple):
    """Each is (objects,)."""

    areas_m2: np.ndarray
    compactness: np.ndarray  # near 0 for a sliver, and near 1 for a disc
    outline_contrast: np.ndarray  # the mean colour contrast along the boundary, from 0 to 1
    coverage: np.ndarray  # the image fractions covered, summed over keyframes


def compute_salience(shapes: ObjectShapes, parameters: QuestionParameters) -> np.ndarray:
    """Things with a name of their own are compact, stand out, and fill much of a view."""
    areas_m2 = np.maximum(shapes.areas_m2, 1e-9)
    visibility = shapes.coverage / (shapes.coverage + HALF_VISIBILITY_COVERAGE) + MIN_VISIBILITY
    return (
        (areas_m2 / (areas_m2 + SMALL_AREA_M2)) ** parameters.small_size_exponent
        / (areas_m2 / (areas_m2 + LARGE_AREA_M2)) ** parameters.large_size_exponent
        * shapes.compactness**parameters.compactness_exponent
        * (shapes.outline_contrast + MIN_OUTLINE_CONTRAST) ** parameters.contrast_exponent
        * visibility**parameters.visibility_exponent
    )


def compute_stakes(
    confidence: np.ndarray, class_fractions: np.ndarray, parameters: QuestionParameters
) -> np.ndarray:
    """`class_fractions` is each object's fraction of the area of the class that it shows."""
    uncertainty = 1 - confidence + MIN_UNCERTAINTY
    return (
        uncertainty**parameters.uncertainty_exponent
        * (class_fractions + MIN_CLASS_FRACTION) ** parameters.class_fraction_exponent
    )


def compute_novelty(similarities: np.ndarray, parameters: QuestionParameters) -> np.ndarray:
    """`similarities` is each object's highest similarity to one that was asked about."""
    dissimilarity = 1 - np.clip(similarities, 0, 1) + MIN_DISSIMILARITY
    return dissimilarity**parameters.novelty_exponent
