"""Agglomerative clustering of patches, weakest boundary first.

A label would leak through a single weak link in an outline. The mean strength of the whole
boundary between two regions has no such gaps, so each link gets a merge height: the strength at
which its two sides merged.
"""

from __future__ import annotations

import heapq
import math
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.segmentation.boundaries import Boundaries
from sem_nerf_ros.segmentation.parameters import MergeParameters
from sem_nerf_ros.segmentation.patch_layout import AREA, CONTACT_COUNT, NORMAL, OPPONENT_COLOR
from sem_nerf_ros.segmentation.union_find import find_root

HEIGHT, FIRST_AREA, SECOND_AREA = range(3)  # the columns of the result
REQUEUE_TOLERANCE = 0.01  # a link whose priority rises by more returns to the heap


class IncidenceLists(NamedTuple):
    """A linked list of link ends for each region. End `2 * i + side` is `links[i, side]`."""

    first_ends: Array  # for each region; -1 terminates a list
    next_ends: Array  # for each end
    degrees: Array  # for each region


@jitable
def _push_end(incidence: IncidenceLists, region: int, end: int) -> None:
    incidence.next_ends[end] = incidence.first_ends[region]
    incidence.first_ends[region] = end
    incidence.degrees[region] += 1


@jitable
def _get_pair_key(a: int, b: int, region_count: int) -> int:
    return min(a, b) * region_count + max(a, b)


@jitable
def _compute_region_contrast(
    sums: Array, a: int, b: int, is_concave: bool, parameters: MergeParameters
) -> float:
    """Return the difference between the mean normals and colours of regions `a` and `b`.

    A rounded corner or a blurred edge hides this difference from the links between them.
    """
    normal_ab = normal_aa = normal_bb = squared_color_distance = 0.0
    for axis in range(3):
        normal = NORMAL + axis
        normal_ab += sums[a, normal] * sums[b, normal]
        normal_aa += sums[a, normal] ** 2
        normal_bb += sums[b, normal] ** 2
        color = OPPONENT_COLOR + axis
        color_difference = sums[a, color] / sums[a, AREA] - sums[b, color] / sums[b, AREA]
        squared_color_distance += color_difference**2 * (parameters.chroma_weight if axis else 1.0)
    bend = (math.sqrt(normal_aa * normal_bb) - normal_ab) / (sums[a, AREA] * sums[b, AREA])
    bend_term = min(bend, 1) * (parameters.concave_weight if is_concave else 0.0)
    color_contrast = math.tanh(math.sqrt(squared_color_distance) / parameters.color_scale)
    min_area = min(sums[a, AREA], sums[b, AREA])
    area_factor = min_area / (min_area + parameters.half_weight_area)
    return area_factor * (bend_term + parameters.color_weight * color_contrast + parameters.offset)


@HostFunction
def merge_regions(
    patches: Array, links: Array, boundaries: Boundaries, parameters: MergeParameters
) -> Array:
    """Return (n, 3): each link's merge height, and the areas of its two sides at that merge."""
    patch_count = len(patches)
    link_count = len(links)

    # A region is identified by its root patch.
    parents = np.arange(patch_count)
    region_heights = np.zeros(patch_count, np.float32)
    sums = patches.copy()
    for patch in range(patch_count):
        for column in range(AREA):
            sums[patch, column] *= patches[patch, AREA]

    # One active link holds the sums of the whole boundary between two regions.
    lengths = links[:, CONTACT_COUNT].astype(np.float32)
    strength_sums = boundaries.strength * lengths
    concavity_sums = boundaries.concavity * lengths
    is_active = np.ones(link_count, np.bool_)
    incidence = IncidenceLists(
        np.full(patch_count, -1),
        np.empty(2 * link_count, np.int64),
        np.zeros(patch_count, np.int64),
    )
    link_by_pair = {}
    for link in range(link_count):
        _push_end(incidence, links[link, 0], 2 * link)
        _push_end(incidence, links[link, 1], 2 * link + 1)
        link_by_pair[_get_pair_key(links[link, 0], links[link, 1], patch_count)] = link

    merges = np.zeros((link_count, 3), np.float32)
    duplicates = [(0, 0, False) for _ in range(0)]  # (link, the link that absorbed it, reversed)
    priorities = boundaries.strength.copy()
    heap = [(priorities[link], link) for link in range(link_count)]
    heapq.heapify(heap)
    while heap:
        priority, link = heapq.heappop(heap)
        if not is_active[link] or priority != priorities[link]:
            continue
        a = find_root(parents, links[link, 0])
        b = find_root(parents, links[link, 1])
        # The region contrast changes as regions grow, so it is evaluated lazily.
        contrast = _compute_region_contrast(sums, a, b, concavity_sums[link] > 0, parameters)
        priorities[link] = strength_sums[link] / lengths[link] + contrast
        if priorities[link] > priority + REQUEUE_TOLERANCE:
            heapq.heappush(heap, (priorities[link], link))
            continue

        height = max(priorities[link], region_heights[a], region_heights[b])
        region_heights[a] = region_heights[b] = height
        is_active[link] = False
        merges[link, HEIGHT] = height
        merges[link, FIRST_AREA] = sums[a, AREA]
        merges[link, SECOND_AREA] = sums[b, AREA]

        # Move the links of the region with the lower degree, `b`, to the other one.
        if incidence.degrees[a] < incidence.degrees[b]:
            a, b = b, a
        next_end = incidence.first_ends[b]
        while next_end >= 0:
            end = next_end
            next_end = incidence.next_ends[end]
            moved, side = divmod(end, 2)
            if not is_active[moved]:
                continue
            neighbor = find_root(parents, links[moved, 1 - side])
            pair_key = _get_pair_key(a, neighbor, patch_count)
            if pair_key not in link_by_pair:
                link_by_pair[pair_key] = moved
                _push_end(incidence, a, end)
                continue
            parallel = link_by_pair[pair_key]
            parallel_starts_at_neighbor = find_root(parents, links[parallel, 0]) == neighbor
            duplicates.append((moved, parallel, parallel_starts_at_neighbor != (side == 1)))
            is_active[moved] = False
            strength_sums[parallel] += strength_sums[moved]
            concavity_sums[parallel] += concavity_sums[moved]
            lengths[parallel] += lengths[moved]
            priorities[parallel] = strength_sums[parallel] / lengths[parallel]
            heapq.heappush(heap, (priorities[parallel], parallel))
        parents[b] = a
        for column in range(AREA + 1):
            sums[a, column] += sums[b, column]

    # The newest first, since an absorbing link may itself have been absorbed later.
    for link, parallel, is_reversed in duplicates[::-1]:
        merges[link, HEIGHT] = merges[parallel, HEIGHT]
        merges[link, FIRST_AREA] = merges[parallel, SECOND_AREA if is_reversed else FIRST_AREA]
        merges[link, SECOND_AREA] = merges[parallel, FIRST_AREA if is_reversed else SECOND_AREA]
    return merges
