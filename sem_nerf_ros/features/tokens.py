"""The encoders' output types and sizes. This module does not import torch."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

LANGUAGE_WIDTH = 768
APPEARANCE_WIDTH = 384


class ImageTokens(NamedTuple):
    """Two grids that each cover a whole image. Only the direction of a token has meaning."""

    language: np.ndarray  # (rows, columns, LANGUAGE_WIDTH) int8, comparable with text embeddings
    appearance: np.ndarray  # (rows, columns, APPEARANCE_WIDTH) int8, on a finer grid

    @property
    def byte_count(self) -> int:
        return self.language.nbytes + self.appearance.nbytes


def compute_grid_shape(height: int, width: int, token_count: int) -> tuple[int, int]:
    """Return the rows and columns of about `token_count` square cells that cover an image."""
    rows = min(max(round(math.sqrt(token_count * height / width)), 1), token_count)
    return rows, round(token_count / rows)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return float32 unit vectors along the last axis. A zero vector stays zero."""
    vectors = vectors.astype(np.float32, copy=False)
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-12)[..., None]
