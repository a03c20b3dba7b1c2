"""The linear decoder from features f to class logits: logit_c = e_c . f, with a learned unit e_c.

It is linear, so compositing features along a ray equals compositing logits, and the size of the
field does not grow with the number of classes. A constant logit for "no class" keeps confidence
low where the features are still zero. Each class of the label images has one *row*.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array, Device
from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.compute.primitives import ONE, ZERO
from sem_nerf_ros.compute.scalar import exp
from sem_nerf_ros.compute.vector import VECTOR_WIDTH, Vector, dot, load_row, store_row, zero_vector
from sem_nerf_ros.core.classes import MAX_IMAGE_ID

NO_CLASS_LOGIT = f32(4)
NEGLIGIBLE_LOGIT = f32(-11)  # relative to the largest logit
MIN_TARGET_LOGIT = f32(-30)  # relative to the largest logit; prevents underflow for a wrong label
_LOWEST_LOGIT = f32(-1e9)
CLASS_BALANCE_EXPONENT = 0.2  # a class's loss is weighted by frequency^-exponent
# In training, a logit is lowered by MAX * blank_fraction^BLANK * frequency^FREQUENCY.
MAX_LOGIT_MARGIN = 7
MARGIN_BLANK_EXPONENT = 4
MARGIN_FREQUENCY_EXPONENT = f32(0.3)
# One thread sums the gradient of an embedding, so the larger batch of a GPU is subsampled.
MAX_EMBEDDING_RAY_COUNT = 4096
MIN_LOGIT_GRADIENT = f32(0.01)


class DecoderArrays(NamedTuple):
    class_embeddings: Array  # (rows, 16)
    class_ids: Array  # (rows,)
    class_rows: Array  # (ids,) the row of each class id
    subtree_spans: Array  # (rows, 2) first and last depth-first position of the class's subtree
    class_weights: Array  # (rows,) of the loss
    logit_margins: Array  # (rows,) subtracted in training only, so a class extends past its labels


@jitable
def compute_label_loss(
    decoder: DecoderArrays, features: Vector, label_row: int, noise: f32, logit_gradients: Array
) -> tuple[f32, Vector]:
    """Return the softmax probability p of a class with its descendants, and dL/d`features`.

        L = -class_weight * log((1 - noise) p + noise / rows)

    `noise` is the fraction of labels that are random. The (rows,) array `logit_gradients` holds
    the logits, then their exponentials, and on return dL/dlogit.
    """
    row_count = len(decoder.class_ids)
    max_logit = NO_CLASS_LOGIT
    first, last = decoder.subtree_spans[label_row, 0], decoder.subtree_spans[label_row, 1]
    max_target_logit = _LOWEST_LOGIT
    for row in range(row_count):
        logit = dot(load_row(decoder.class_embeddings, row), features)
        logit_gradients[row] = logit - decoder.logit_margins[row]
        max_logit = max(max_logit, logit_gradients[row])
        if first <= decoder.subtree_spans[row, 0] <= last:
            max_target_logit = max(max_target_logit, logit_gradients[row])

    target_offset = max(max_logit + MIN_TARGET_LOGIT - max_target_logit, ZERO)
    total_mass = exp(NO_CLASS_LOGIT - max_logit)
    target_mass = ZERO
    for row in range(row_count):
        if first <= decoder.subtree_spans[row, 0] <= last:
            logit_gradients[row] = exp(logit_gradients[row] - max_logit + target_offset)
            target_mass += logit_gradients[row]
        else:
            logit = logit_gradients[row] - max_logit
            logit_gradients[row] = exp(logit) if logit > NEGLIGIBLE_LOGIT else ZERO
        total_mass += logit_gradients[row]

    probability = target_mass / total_mass
    inlier_likelihood = (ONE - noise) * probability
    inlier_posterior = inlier_likelihood / (inlier_likelihood + noise / f32(row_count))
    feature_gradient = zero_vector()
    for row in range(row_count):
        if logit_gradients[row] != 0:
            if first <= decoder.subtree_spans[row, 0] <= last:
                scale = ONE / total_mass - ONE / target_mass
            else:
                scale = ONE / total_mass
            logit_gradients[row] *= scale * inlier_posterior * decoder.class_weights[label_row]
            term = logit_gradients[row] * load_row(decoder.class_embeddings, row)
            feature_gradient = feature_gradient + term
    return probability, feature_gradient


@Kernel
def update_class_embeddings(
    row: int, embeddings: Array, logit_gradients: Array, features: Array, learning_rate: f32
) -> None:
    """e = normalize(e - learning_rate * sum(g f) / (1 + sum |g|)), with sums over the rays.

    `logit_gradients` g is (rays, rows), and `features` f is (rays, 16).
    """
    gradient = zero_vector()
    normalizer = ONE
    stride = (len(features) - 1) // MAX_EMBEDDING_RAY_COUNT + 1
    for ray_index in range(0, len(features), stride):
        if abs(logit_gradients[ray_index, row]) > MIN_LOGIT_GRADIENT:
            gradient = gradient + logit_gradients[ray_index, row] * load_row(features, ray_index)
            normalizer += abs(logit_gradients[ray_index, row])
    embedding = load_row(embeddings, row) + (-learning_rate / normalizer) * gradient
    store_row(embeddings, row, f32(1 / math.sqrt(dot(embedding, embedding))) * embedding)


@cache
def _create_candidate_embeddings() -> np.ndarray:
    """Return (n, 16) unit vectors: the axes, and every third diagonal of a half space."""
    sign_patterns = np.arange(0, 2 ** (VECTOR_WIDTH - 1), 3)
    sign_bits = (sign_patterns[:, None] >> np.arange(VECTOR_WIDTH)) & 1
    diagonals = (1 - 2 * sign_bits) / math.sqrt(VECTOR_WIDTH)
    return np.concatenate([np.eye(VECTOR_WIDTH), diagonals]).astype(np.float32)


class Decoder:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.class_ids: list[int] = []
        self.pixel_counts = np.zeros(0)  # (rows,) labelled pixels in all keyframes so far
        self._balance_exponent = CLASS_BALANCE_EXPONENT
        self._logit_margin = 0.0
        # For each candidate embedding, its largest |cosine| with an embedding in use.
        self._max_cosines = np.zeros(len(_create_candidate_embeddings()), np.float32)
        self.arrays = DecoderArrays(
            class_embeddings=device.put(np.zeros((0, VECTOR_WIDTH), np.float32)),
            class_ids=device.put(np.zeros(0, np.int32)),
            class_rows=device.put(np.zeros(0, np.int32)),
            subtree_spans=device.put(np.zeros((0, 2), np.int32)),
            class_weights=device.put(np.zeros(0, np.float32)),
            logit_margins=device.put(np.zeros(0, np.float32)),
        )

    def record_pixel_counts(self, class_ids: np.ndarray, pixel_counts: np.ndarray) -> None:
        """Add the label counts of a keyframe, and give each new class an embedding."""
        new_ids = [int(class_id) for class_id in class_ids if class_id not in self.class_ids]
        if new_ids:
            new_embeddings = [self._allocate_embedding() for _ in new_ids]
            self.load(
                [*self.class_ids, *new_ids],
                np.vstack([self._device.get(self.arrays.class_embeddings), *new_embeddings]),
                np.pad(self.pixel_counts, (0, len(new_ids))),
            )
        rows = [self.class_ids.index(class_id) for class_id in class_ids]
        self.pixel_counts[rows] += pixel_counts
        self._update_class_balance()

    def load(self, class_ids: list[int], embeddings: np.ndarray, pixel_counts: np.ndarray) -> None:
        """Replace all classes. `embeddings` is (rows, 16), and `pixel_counts` is (rows,)."""
        if class_ids and not self.class_ids:
            cosines = np.einsum("ck,rk->cr", _create_candidate_embeddings(), embeddings)
            self._max_cosines = np.abs(cosines).max(axis=1)
        self.class_ids = class_ids
        self.pixel_counts = np.array(pixel_counts, float)
        rows = np.arange(len(class_ids))
        class_rows = np.zeros(MAX_IMAGE_ID + 1, np.int32)
        class_rows[class_ids] = rows
        self.arrays = self.arrays._replace(
            class_embeddings=self._device.put(np.array(embeddings)),
            class_ids=self._device.put(np.array(class_ids, np.int32)),
            class_rows=self._device.put(class_rows),
        )
        self.set_subtree_spans(np.c_[rows, rows])
        self._update_class_balance()

    def set_balance(
        self, exponent: float = CLASS_BALANCE_EXPONENT, blank_fraction: float = 0.0
    ) -> None:
        """Set how class frequency affects the loss.

        `blank_fraction` is the part of the keyframes that has no data. Such gaps more probably
        belong to frequent classes, so these get a larger logit margin.
        """
        self._balance_exponent = exponent
        self._logit_margin = MAX_LOGIT_MARGIN * blank_fraction**MARGIN_BLANK_EXPONENT
        self._update_class_balance()

    def set_subtree_spans(self, spans: np.ndarray) -> None:
        spans = spans.astype(np.int32).reshape(-1, 2)
        self.arrays = self.arrays._replace(subtree_spans=self._device.put(spans))

    def _update_class_balance(self) -> None:
        max_count = self.pixel_counts.max(initial=1)
        frequencies = (np.maximum(self.pixel_counts, 1) / max_count).astype(np.float32)
        weights = frequencies ** f32(-self._balance_exponent)
        margins = f32(self._logit_margin) * frequencies**MARGIN_FREQUENCY_EXPONENT
        self.arrays = self.arrays._replace(
            class_weights=self._device.put(weights), logit_margins=self._device.put(margins)
        )

    def _allocate_embedding(self) -> np.ndarray:
        """Return the candidate that is most nearly orthogonal to all embeddings in use."""
        candidates = _create_candidate_embeddings()
        embedding = candidates[self._max_cosines.argmin()]
        cosines = np.einsum("ck,k->c", candidates, embedding)
        self._max_cosines = np.maximum(self._max_cosines, np.abs(cosines))
        return embedding
