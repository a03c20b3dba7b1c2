"""Compares the parts of a map with texts: search, and names to suggest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import softmax

from sem_nerf_ros.recognition.descriptors import PartDescriptors

# Subtracted from a text score, divided by the square root of a part's coverage. The features of a
# part that fills less than a token are mostly those of its surroundings.
LOW_COVERAGE_PENALTY = 0.06
SUGGESTION_SHARPNESS = 2.0  # per standard deviation of the text score
CLASS_NAME_BONUS = 2.0  # operators reuse their own names more than they take common ones
# The more classes a map has, the likelier an unrecognised thing is one of its best-ranked classes.
HALF_KNOWN_CLASS_COUNT = 20
RUNNER_UP_EXPONENT = 0.15


def rank_parts(
    parts: PartDescriptors, object_of_part: np.ndarray, text_embedding: np.ndarray
) -> Iterator[tuple[int, float]]:
    """Yield the best part of each object and its score in standard deviations, best first."""
    seen_parts = np.flatnonzero(parts.coverage > 0)
    scores = parts.compute_text_scores(text_embedding)[seen_parts]
    scores -= LOW_COVERAGE_PENALTY / np.sqrt(parts.coverage[seen_parts])
    objects = object_of_part[seen_parts]
    for _ in range(len(scores)):  # few are read, so selection is faster than sorting
        index = scores.argmax()
        if scores[index] == -np.inf:
            return
        yield int(seen_parts[index]), float(scores[index])
        scores[objects == objects[index]] = -np.inf


def suggest_names(
    class_probabilities: dict[str, float],
    class_scores: dict[str, float],
    common_scores: dict[str, float],
    class_names: Sequence[str],
) -> dict[str, float]:
    """Return probabilities by name, likeliest first.

    What `class_probabilities` lack to sum to 1 is shared among those classes, and by the text
    scores of classes and of common names. A common name that is the leaf of one of `class_names`
    stands for that class.
    """
    class_of_leaf = {name.rpartition("/")[2].casefold(): name for name in class_names}
    scores = {class_of_leaf.get(name, name): score for name, score in common_scores.items()}
    scores.update({name: score + CLASS_NAME_BONUS for name, score in class_scores.items()})
    probabilities = dict(class_probabilities)
    remainder = max(1 - sum(class_probabilities.values()), 0)
    if scores and class_probabilities:
        known_mass = remainder * len(class_names) / (len(class_names) + HALF_KNOWN_CLASS_COUNT)
        weights = np.array(list(class_probabilities.values())) ** RUNNER_UP_EXPONENT
        for name, weight in zip(class_probabilities, (weights / weights.sum()).tolist()):
            probabilities[name] += known_mass * weight
        remainder -= known_mass
    if scores:
        shares = softmax(SUGGESTION_SHARPNESS * np.array(list(scores.values())))
        for name, share in zip(scores, shares.tolist()):
            probabilities[name] = probabilities.get(name, 0) + remainder * share
    return dict(sorted(probabilities.items(), key=lambda item: -item[1]))
