"""One descriptor for each part of the surface, from its own features and those of its object."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.features.tokens import APPEARANCE_WIDTH, LANGUAGE_WIDTH, normalize_rows
from sem_nerf_ros.recognition.pooling import RegionFeatures

OBJECT_WEIGHT = 0.6  # the rest is the weight of the part
# The columns of a descriptor. The dot product of two appearances is a weighted cosine similarity.
APPEARANCE = slice(0, 2 * APPEARANCE_WIDTH)
LANGUAGE = slice(APPEARANCE.stop, APPEARANCE.stop + LANGUAGE_WIDTH)
DESCRIPTOR_WIDTH = LANGUAGE.stop
QUANTIZATION_STEP = 1 / 400
TEXT_COSINE_STD = 0.0155  # the spread of one text's cosine over a scene's regions
ROWS_PER_BATCH = 256  # bounds the temporary memory of `build_descriptors`
TEXT_QUANTIZATION_STEP = 2.0**-14  # of a unit vector, in int16


@HostFunction
def _compute_dot_products(codes: Array, rows: Array, first_column: int, vectors: Array) -> Array:
    """Return the (len(rows), k) products of int8 `codes` with (k, width) int16 `vectors`.

    They are exact, so a row's result does not depend on the other rows of the call.
    """
    products = np.empty((len(rows), len(vectors)), np.float32)
    for index, row in enumerate(rows):
        row_codes = codes[row, first_column:]
        for column in range(len(vectors)):
            vector = vectors[column]
            total = np.int32(0)
            for axis in range(len(vector)):
                total = np.int32(total + np.int32(row_codes[axis]) * np.int32(vector[axis]))
            products[index, column] = total
    return products


@dataclass(frozen=True, eq=False)
class Examples:
    """Descriptors of parts, such as those that an operator has clicked."""

    codes: np.ndarray  # (n, DESCRIPTOR_WIDTH) int8, in units of QUANTIZATION_STEP
    areas_m2: np.ndarray  # (n,) float32

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def row_keys(self) -> list[bytes]:
        """The codes of each row, as a hashable value."""
        return [row.tobytes() for row in self.codes]

    def select_rows(self, indices: np.ndarray) -> Examples:
        return Examples(self.codes[indices], self.areas_m2[indices])

    def compute_text_scores(
        self, embeddings: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return (n,) or (n, k) scores in standard deviations, for one or k unit embeddings."""
        vectors = np.rint(np.atleast_2d(embeddings) / TEXT_QUANTIZATION_STEP)
        scores = self._multiply_rows(rows, LANGUAGE, vectors)
        scores *= QUANTIZATION_STEP * TEXT_QUANTIZATION_STEP / TEXT_COSINE_STD
        return scores if embeddings.ndim == 2 else scores[:, 0]

    def compute_similarities(self, other: Examples, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the (n, len(other)) similarities of appearance, from -1 to 1."""
        similarities = self._multiply_rows(rows, APPEARANCE, other.codes[:, APPEARANCE])
        similarities *= QUANTIZATION_STEP**2
        return similarities

    def _multiply_rows(
        self, rows: np.ndarray | None, columns: slice, vectors: np.ndarray
    ) -> np.ndarray:
        """`rows` of None selects all rows."""
        rows = np.arange(len(self), dtype=np.int32) if rows is None else rows.astype(np.int32)
        codes = np.require(self.codes, requirements=["C", "W"])  # one signature for Numba
        return _compute_dot_products(codes, rows, columns.start, vectors.astype(np.int16, "C"))


NO_EXAMPLES = Examples(np.zeros((0, DESCRIPTOR_WIDTH), np.int8), np.zeros(0, np.float32))


def concatenate_examples(groups: list[Examples]) -> Examples:
    groups = [NO_EXAMPLES, *groups]
    codes = np.concatenate([group.codes for group in groups])
    return Examples(codes, np.concatenate([group.areas_m2 for group in groups]))


def deduplicate_examples(groups: list[Examples]) -> tuple[Examples, np.ndarray]:
    """Return the distinct examples of `groups`, and how often each occurs."""
    rows: dict[bytes, tuple[Examples, int]] = {}
    counts: Counter[bytes] = Counter()
    for group in groups:
        for row, key in enumerate(group.row_keys):
            rows.setdefault(key, (group, row))
        counts.update(group.row_keys)
    codes = np.array([group.codes[row] for group, row in rows.values()], np.int8)
    areas_m2 = np.array([group.areas_m2[row] for group, row in rows.values()], np.float32)
    examples = Examples(codes.reshape(-1, DESCRIPTOR_WIDTH), areas_m2)
    return examples, np.array(list(counts.values()), np.float32)


@dataclass(frozen=True, eq=False)
class PartDescriptors(Examples):
    """All parts of a map. Part 0 stands for patches that have no part."""

    coverage: np.ndarray  # (n,) float32, see `RegionFeatures`; 0 where there are no features

    @cached_property
    def sample_weights(self) -> np.ndarray:
        return compute_sample_weights(self.areas_m2, self.coverage)


def compute_sample_weights(areas_m2: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Return weights for statistics over regions, which neither walls nor fragments dominate."""
    weights = np.where(coverage > 0, np.sqrt(areas_m2), 0)
    return weights / max(weights.sum(), 1e-12)


def build_descriptors(
    parts: RegionFeatures, objects: RegionFeatures, object_of_part: np.ndarray
) -> PartDescriptors:
    """Features are centred on the map's mean, which removes what a camera or building adds."""
    part_weight = 1 - OBJECT_WEIGHT
    part_means = _compute_mean_features(parts)
    object_means = _compute_mean_features(objects)
    codes = np.empty((len(object_of_part), DESCRIPTOR_WIDTH), np.int8)
    for rows in _split_rows(len(codes)):
        part_language, part_appearance = _center_features(parts, part_means, rows)
        object_rows = object_of_part[rows]
        object_language, object_appearance = _center_features(objects, object_means, object_rows)
        columns = (
            part_weight**0.5 * normalize_rows(part_appearance),
            OBJECT_WEIGHT**0.5 * normalize_rows(object_appearance),
            part_weight * part_language + OBJECT_WEIGHT * object_language,
        )
        codes[rows] = np.clip(np.rint(np.hstack(columns) / QUANTIZATION_STEP), -127, 127)
    # A part that no keyframe saw still has the features of its object, if that was seen.
    object_coverage = objects.coverage[object_of_part]
    coverage = np.where(parts.coverage > 0, parts.coverage, np.minimum(object_coverage, 1e-6))
    return PartDescriptors(codes, parts.areas_m2, coverage)


def _split_rows(row_count: int) -> list[np.ndarray]:
    return np.array_split(np.arange(row_count), row_count // ROWS_PER_BATCH + 1)


def _compute_mean_features(features: RegionFeatures) -> list[np.ndarray]:
    weights = compute_sample_weights(features.areas_m2, features.coverage)
    batches = _split_rows(len(weights))
    return [
        np.sum([weights[rows] @ normalize_rows(vectors[rows]) for rows in batches], axis=0)
        for vectors in (features.language, features.appearance)
    ]


def _center_features(
    features: RegionFeatures, means: list[np.ndarray], rows: np.ndarray
) -> list[np.ndarray]:
    is_seen = features.coverage[rows, None] > 0
    return [
        (normalize_rows(vectors[rows]) - mean) * is_seen
        for vectors, mean in zip((features.language, features.appearance), means)
    ]
