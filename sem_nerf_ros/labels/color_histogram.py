"""The colour distribution of each class, from the patches on which it has votes."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_matrix

from sem_nerf_ros.segmentation.patch_layout import OPPONENT_COLOR

BIN_SHAPE = (21, 21, 21)
BIN_WIDTHS = (0.15, 0.05, 0.05)  # of lightness, red - green and yellow - blue
MIN_COLOR = (-2.9, -0.5, -0.5)  # the outermost bins also hold the colours beyond them
SMOOTHING_SIGMA_BINS = 0.8
SHARED_FRACTION = 0.1  # of the mean of all classes, so that no colour excludes a class
MIN_LIKELIHOOD = 1e-6


class ColorHistogram:
    """`patches` has the layout of `patch_layout`, and `votes` is (patches, classes)."""

    def __init__(self, patches: np.ndarray, votes: csr_matrix) -> None:
        colors = np.nan_to_num(patches[:, OPPONENT_COLOR : OPPONENT_COLOR + 3])
        indices = ((colors - MIN_COLOR) / BIN_WIDTHS).astype(int)
        self._patch_bins = np.ravel_multi_index(tuple(indices.T), BIN_SHAPE, mode="clip")
        members = csr_matrix(
            (np.ones(len(patches)), (self._patch_bins, np.arange(len(patches)))),
            (np.prod(BIN_SHAPE), len(patches)),
        )
        self._counts = members @ votes

    def compute_likelihoods(self, patches: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the (n, k) likelihoods of the colours of n `patches` under k class `columns`."""
        counts = self._counts[:, columns].toarray().reshape(*BIN_SHAPE, -1)
        counts = gaussian_filter(counts, (*[SMOOTHING_SIGMA_BINS] * 3, 0)).reshape(-1, len(columns))
        likelihoods = counts[self._patch_bins[patches]] / counts.sum(axis=0)
        shared = SHARED_FRACTION * likelihoods.mean(axis=1, keepdims=True)
        return likelihoods + shared + MIN_LIKELIHOOD
