"""Scores parts for one class, from the class's examples and from its name or description."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from sem_nerf_ros.features.tokens import normalize_rows
from sem_nerf_ros.features.vocabulary import COMMON_NAMES
from sem_nerf_ros.recognition.descriptors import Examples, PartDescriptors, deduplicate_examples
from sem_nerf_ros.recognition.parameters import ScoreParameters

TRUSTED_TEXT_SCORE = 1.0  # a text counts in full if it scores this well on the class's examples
TYPICAL_COMMON_NAME_SCORE = 3.0  # stands for `best_scores` until the vocabulary is encoded
TYPICAL_AREA_M2 = 0.1
AREA_OFFSET_M2 = 0.0025
# Walls make up much of a map's mean, so centring lowers their score, and other names compete.
WALL_INDEX = COMMON_NAMES.index("wall")
WALL_SCORE_BONUS = 1.0
MIN_SYNONYM_COSINE = 0.98


class ClassEvidence(NamedTuple):
    """It has examples, a text, or both."""

    example_groups: list[Examples]  # clicked in this map, or loaded from a classes file
    text_embedding: np.ndarray | None  # (LANGUAGE_WIDTH,)
    is_clicked: bool  # whether it has path costs from labels; it then has examples too


class CommonNames:
    def __init__(self, parts: PartDescriptors, embeddings: np.ndarray) -> None:
        self._parts = parts
        self.embeddings = embeddings  # (names, LANGUAGE_WIDTH)
        self._best_scores = np.full(len(parts), np.nan, np.float32)

    def get_best_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the highest text score of any name for the parts `rows`, computed once."""
        missing_rows = rows[np.isnan(self._best_scores[rows])]
        if len(missing_rows):
            scores = self._parts.compute_text_scores(self.embeddings, missing_rows)
            scores[:, WALL_INDEX] += WALL_SCORE_BONUS
            self._best_scores[missing_rows] = scores.max(axis=1)
        return self._best_scores[rows]


class ClassScores(NamedTuple):
    scores: np.ndarray  # (parts,) float32 logits, to be compared between classes
    log_odds: np.ndarray  # (parts,) float32: that the class is right where it wins


class ClassScorer:
    """A part's score depends on the arguments alone, so removing a label restores it exactly."""

    def __init__(
        self,
        parts: PartDescriptors,
        evidence: ClassEvidence,
        common_names: CommonNames | None,
        parameters: ScoreParameters,
    ) -> None:
        self._parts = parts
        self._text = evidence.text_embedding
        self._is_clicked = evidence.is_clicked
        self._common_names = common_names
        self._parameters = parameters
        self._examples, self._example_counts = deduplicate_examples(evidence.example_groups)
        self._text_trust = self._compute_text_trust()
        self._inferred_text = self._infer_text()
        self._bias = 0.0
        self._bias = self._compute_bias()

    @property
    def few_class_penalty(self) -> float:
        if self._is_clicked:
            return self._parameters.clicked_few_class_penalty
        return self._parameters.unclicked_few_class_penalty

    def score_parts(self, rows: np.ndarray) -> ClassScores:
        parameters = self._parameters
        text_scores = self._score_text(self._text, self._text_trust, rows)
        inferred_scores = self._score_text(self._inferred_text, 1 - self._text_trust, rows)
        if self._is_clicked:
            scores = parameters.clicked_text_weight * text_scores
        else:
            scores = parameters.unclicked_text_weight * text_scores
            scores += parameters.inferred_text_weight * inferred_scores
        scores += self._bias
        if len(self._examples):
            similarities = self._parts.compute_similarities(self._examples, rows)
            scores += self._score_examples(similarities)
            log_odds = parameters.similarity_confidence_weight * similarities.max(axis=1)
            log_odds += parameters.example_text_confidence_weight * (text_scores + inferred_scores)
            log_odds += parameters.example_confidence_bias
        else:
            log_odds = parameters.margin_confidence_weight * self._compute_margins(
                text_scores, rows
            )
            log_odds += parameters.text_confidence_weight * text_scores
            log_odds += parameters.text_confidence_bias
        return ClassScores(scores, log_odds)

    def _compute_example_mean(self, values: np.ndarray) -> np.ndarray:
        return self._example_counts @ values / self._example_counts.sum()

    def _compute_text_trust(self) -> float:
        """Return 0 for a text that does not describe the examples, and up to 1 if it does."""
        if self._text is None:
            return 0.0
        if not len(self._examples):
            return 1.0
        mean_score = self._compute_example_mean(self._examples.compute_text_scores(self._text))
        return min(max(float(mean_score) / TRUSTED_TEXT_SCORE, 0), 1)

    def _infer_text(self) -> np.ndarray | None:
        """Return a mixture of the common names that describe the examples, for a useless name."""
        if self._common_names is None or self._text_trust == 1 or not len(self._examples):
            return None
        embeddings = self._common_names.embeddings
        mean_scores = self._compute_example_mean(self._examples.compute_text_scores(embeddings))
        weights = softmax(self._parameters.inferred_text_sharpness * mean_scores)
        return normalize_rows(weights @ embeddings)

    def _compute_bias(self) -> float:
        parameters = self._parameters
        if self._is_clicked:
            # A token shows more than a small thing, so the wall around a switch resembles it.
            area_m2 = self._compute_example_mean(self._examples.areas_m2) + AREA_OFFSET_M2
            return parameters.size_prior_weight * math.log(area_m2 / TYPICAL_AREA_M2)
        # Some texts and examples score well on much of any map, and would crowd out the others.
        scores = self.score_parts(np.arange(len(self._parts))).scores
        mean_score = float(logsumexp(scores, b=self._parts.sample_weights + 1e-12))
        return parameters.unclicked_bias - parameters.unclicked_normalization * mean_score

    def _score_text(self, text: np.ndarray | None, weight: float, rows: np.ndarray) -> np.ndarray:
        if text is None or not weight:
            return np.zeros(len(rows), np.float32)
        return weight * self._parts.compute_text_scores(text, rows)

    def _score_examples(self, similarities: np.ndarray) -> np.ndarray:
        """Return a soft maximum of the (parts, examples) `similarities`."""
        parameters = self._parameters
        sharpness = parameters.example_sharpness
        total = (np.exp(sharpness * similarities) * self._example_counts).sum(axis=1)
        count_discount = float(self._example_counts.sum()) ** parameters.example_count_exponent
        return parameters.example_weight / sharpness * np.log(total / count_discount)

    def _compute_margins(self, text_scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return by how much the text scores below the best common name at each part, or 0."""
        common_names = self._common_names
        if common_names is None:
            return np.minimum(text_scores - TYPICAL_COMMON_NAME_SCORE, 0)
        is_wall = common_names.embeddings[WALL_INDEX] @ self._text > MIN_SYNONYM_COSINE
        bonus = WALL_SCORE_BONUS if is_wall else 0
        return np.minimum(text_scores + bonus - common_names.get_best_scores(rows), 0)
