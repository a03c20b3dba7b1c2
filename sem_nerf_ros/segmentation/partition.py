"""Partitions the patches into the two nested scales at which features are pooled."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.segmentation.union_find import label_components

MIN_PART_AREA_M2 = 0.002
ABSORPTION_PASS_COUNT = 2


def partition_patches(
    areas_m2: np.ndarray,
    links: np.ndarray,
    merge_heights: np.ndarray,
    part_height: float,
    object_height: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) part index and the (n,) object index of each patch.

    Each of the m `links` starts with two patches, which merge at its entry of `merge_heights`.
    A part that is too small to have features of its own joins the neighbour behind its lowest
    link. Index 0 holds the patches without area, and patch 0 must be one.
    """
    is_inner = merge_heights < part_height
    parts = _label_components(areas_m2, links, is_inner)
    for _ in range(ABSORPTION_PASS_COUNT):
        is_small = np.bincount(parts, areas_m2) < MIN_PART_AREA_M2
        outer_links = np.flatnonzero(~is_inner)
        sides = parts[links[outer_links, :2]]
        link_indices, columns = np.nonzero(is_small[sides] & (sides != sides[:, ::-1]))
        order = np.argsort(merge_heights[outer_links[link_indices]], kind="stable")
        _, lowest = np.unique(sides[link_indices, columns][order], return_index=True)
        is_inner[outer_links[link_indices[order[lowest]]]] = True
        parts = _label_components(areas_m2, links, is_inner)
    objects = _label_components(areas_m2, links, is_inner | (merge_heights < object_height))
    return parts, objects


def _label_components(areas_m2: np.ndarray, links: np.ndarray, is_inner: np.ndarray) -> np.ndarray:
    components = label_components(len(areas_m2), links, is_inner)
    components[areas_m2 == 0] = 0
    new_indices = np.cumsum(np.bincount(components) > 0, dtype=np.int32) - 1
    return new_indices[components]
