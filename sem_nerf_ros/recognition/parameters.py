"""The fitted constants of recognition. Scores are logits, and areas are in square metres."""

from __future__ import annotations

from typing import NamedTuple


class ScoreParameters(NamedTuple):
    """How a region's features score for a class; see `scoring.py`."""

    example_weight: float = 10.0  # per unit of cosine similarity
    example_sharpness: float = 5.0  # high values approach the nearest example, low ones the mean
    example_count_exponent: float = 0.6
    size_prior_weight: float = 0.6
    clicked_text_weight: float = 1.1
    inferred_text_weight: float = 1.25
    inferred_text_sharpness: float = 4.0
    unclicked_text_weight: float = 2.5
    unclicked_normalization: float = 0.5
    unclicked_bias: float = 5.0
    # The log-odds that the winning class is right, if it has examples.
    similarity_confidence_weight: float = 4.4
    example_text_confidence_weight: float = 0.5
    example_confidence_bias: float = -4.6
    # The same, if it has only a text.
    text_confidence_weight: float = 0.75
    margin_confidence_weight: float = 1.3
    text_confidence_bias: float = -1.35
    # With few classes, more surface belongs to none of them, so the log-odds fall by up to these.
    clicked_few_class_penalty: float = 0.6
    unclicked_few_class_penalty: float = 0.3


class BlendParameters(NamedTuple):
    """How path costs from clicks combine with scores; see `blending.py`."""

    path_weight: float = 2.0
    path_cost_offset: float = 0.003
    max_path_cost: float = 8.0
    path_confidence_weight: float = 0.75
    temperature: float = 0.65
    half_penalty_class_count: float = 10.0  # see `clicked_few_class_penalty`


class QuestionParameters(NamedTuple):
    """The exponents of a question's gain; see `questions.py`."""

    small_size_exponent: float = 1.2
    large_size_exponent: float = 0.1
    compactness_exponent: float = 1.1
    contrast_exponent: float = 1.8
    visibility_exponent: float = 1.6
    uncertainty_exponent: float = 1.15
    class_fraction_exponent: float = 0.45
    novelty_exponent: float = 0.25
    part_weight: float = 0.85  # a factor on the gain of a part, relative to a whole object
