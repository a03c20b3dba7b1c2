"""Finds the rows of an array that belong to given cells of a 3D lattice."""

from __future__ import annotations

import numpy as np

CELL_KEY_STRIDES = np.array([1, 1 << 21, 1 << 42])  # keys are distinct within 2^20 cells of 0


def compute_cell_keys(cells: np.ndarray) -> np.ndarray:
    """Return an int64 key for each of the (n, 3) `cells`. The key of a sum is the keys' sum."""
    return cells.astype(np.int64) @ CELL_KEY_STRIDES


class CellIndex:
    """The rows come in runs: `row_counts[i]` rows of the cell `keys[i]`. Keys are distinct."""

    def __init__(self, keys: np.ndarray, row_counts: np.ndarray) -> None:
        order = np.argsort(keys, kind="stable")
        self._keys = np.append(keys[order], np.iinfo(np.int64).max)
        self._starts = (np.cumsum(row_counts) - row_counts)[order]
        self._row_counts = row_counts[order]

    def find_rows(self, keys: np.ndarray) -> np.ndarray:
        """Return the rows of the cells with the distinct (m,) `keys`. Unknown cells have none."""
        positions = np.searchsorted(self._keys, keys)
        positions = positions[self._keys[positions] == keys]
        counts = self._row_counts[positions]
        offsets = self._starts[positions] - (np.cumsum(counts) - counts)
        return np.repeat(offsets, counts) + np.arange(counts.sum())
