"""Finds where two flush objects meet: a groove, too shallow for the surface graph to end at.

Lengths are in multiples of the points' spacing.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

BINS_PER_SPACING = 2
FLANK_BIN_COUNT = 2  # on each side of the groove
MIN_MEAN_CONCAVITY = 0.2  # the difference of the flanks' mean tilts
MIN_CELL_CONCAVITY = 0.08
MIN_CONCAVE_CELL_FRACTION = 0.8  # a sofa's seats have a groove, but its back has none
MIN_CELL_COUNT = 6
CELL_SIDE = 3.0
MAX_CANDIDATE_COUNT = 3


def find_grooves(
    offsets: np.ndarray, section: np.ndarray, tilts: np.ndarray, min_width: float
) -> Iterator[float]:
    """Yield the offset of each plane along which the surface is concave throughout, best first.

    `offsets` (n,) run across the planes from 0, and `section` (2, n) within them. `tilts` (n,) are
    the normals' components across the planes. No plane is within `min_width` of either end.
    """
    bins = (offsets * BINS_PER_SPACING).astype(np.int32)
    border = max(round(min_width * BINS_PER_SPACING), FLANK_BIN_COUNT)
    planes = np.arange(border, bins.max() + 2 - border)
    if not len(planes):
        return
    flank = np.ones(FLANK_BIN_COUNT)
    counts = np.convolve(np.bincount(bins), flank, "valid")
    mean_tilts = np.convolve(np.bincount(bins, tilts), flank, "valid") / counts.clip(1)
    concavities = mean_tilts[planes - FLANK_BIN_COUNT] - mean_tilts[planes]
    for index in np.argsort(-concavities)[:MAX_CANDIDATE_COUNT]:
        if concavities[index] < MIN_MEAN_CONCAVITY:
            return
        plane = planes[index]
        is_near = (bins >= plane - FLANK_BIN_COUNT) & (bins < plane + FLANK_BIN_COUNT)
        if _is_concave_throughout(section[:, is_near], bins[is_near] >= plane, tilts[is_near]):
            yield plane / BINS_PER_SPACING


def _is_concave_throughout(section: np.ndarray, is_second: np.ndarray, tilts: np.ndarray) -> bool:
    cell_keys = np.array([1 << 16, 1]) @ (section // CELL_SIDE).astype(np.int64)
    unique_keys, cells = np.unique(cell_keys, return_inverse=True)
    keys, key_count = 2 * cells + is_second, 2 * len(unique_keys)
    counts = np.bincount(keys, minlength=key_count).reshape(-1, 2)
    mean_tilts = np.bincount(keys, tilts, key_count).reshape(-1, 2) / counts.clip(1)
    has_both_flanks = counts.min(axis=1) > 0
    is_concave = (mean_tilts[:, 0] - mean_tilts[:, 1] >= MIN_CELL_CONCAVITY)[has_both_flanks]
    return len(is_concave) >= MIN_CELL_COUNT and is_concave.mean() >= MIN_CONCAVE_CELL_FRACTION
