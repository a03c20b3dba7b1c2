"""Over-segmentation: groups the surfels of a chunk into small patches of one plane and colour.

Surfels, groups and patches all have the row layout of `patch_layout`.
"""

from __future__ import annotations

import math

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.field.surface import Surfels
from sem_nerf_ros.segmentation.chunk_layout import (
    CELL_COUNT,
    CHUNK_SIDE,
    FORWARD_STEPS,
    get_cell_index,
)
from sem_nerf_ros.segmentation.patch_layout import (
    ANCHOR,
    AREA,
    CENTER,
    CHROMA_WEIGHT,
    NORMAL,
    OPPONENT_COLOR,
    PATCH_COLUMN_COUNT,
    compute_opponent_color,
    compute_patch_distance,
)
from sem_nerf_ros.segmentation.union_find import find_root

MAX_PATCH_AREA = 80  # surfels
TARGET_PATCH_AREA = 20  # surfels, on average
COLOR_VARIANCE = 0.1**2
NORMAL_VARIANCE = 0.35**2
INITIAL_WARD_THRESHOLD = 0.02
MIN_FINAL_WARD_THRESHOLD = 0.3
MAX_WARD_THRESHOLD = 20
WARD_THRESHOLD_FACTOR = 2.5
REASSIGNMENT_PASS_COUNT = 2
REASSIGNMENT_NORMAL_WEIGHT = 2


@HostFunction
def group_surfels(surfels: Surfels, chunk_starts: Array) -> tuple[Array, Array, Array]:
    """Group surfels, of which chunk `i` has the range `chunk_starts[i]:chunk_starts[i + 1]`.

    Returns each surfel's patch, the (p, PATCH_COLUMN_COUNT) patches, and each patch's chunk.
    """
    surfel_patches = np.empty(len(surfels.points), np.int32)
    patches = np.empty((len(surfels.points), PATCH_COLUMN_COUNT), np.float32)
    patch_chunks = np.empty(len(patches), np.int32)
    patch_count = 0
    cell_surfels = np.full(CELL_COUNT, -1, np.int32)
    pair_buffer = np.empty((len(FORWARD_STEPS) * CHUNK_SIDE**3, 2), np.int32)
    for chunk in range(len(chunk_starts) - 1):
        start = chunk_starts[chunk]
        surfel_count = chunk_starts[chunk + 1] - start
        rows = np.ones((surfel_count, PATCH_COLUMN_COUNT), np.float32)
        cells = np.empty(surfel_count, np.int32)
        _load_surfels(surfels, start, rows, cells)
        pairs = pair_buffer[: _find_adjacent_pairs(cells, cell_surfels, pair_buffer)]

        groups = np.arange(surfel_count, dtype=np.int32)
        _merge_groups(pairs.copy(), rows.copy(), groups)
        for surfel in range(surfel_count):
            groups[surfel] = find_root(groups, surfel)

        means = np.empty_like(rows)
        costs = np.empty(surfel_count, np.float32)
        new_groups = np.empty(surfel_count, np.int32)
        for _ in range(REASSIGNMENT_PASS_COUNT):
            _compute_group_means(rows, groups, means)
            _reassign_surfels(pairs, rows, groups, means, costs, new_groups)
        _compute_group_means(rows, groups, means)
        _select_anchors(rows, groups, means, costs)

        group_patches = np.empty(surfel_count, np.int32)
        for group in range(surfel_count):
            if means[group, AREA]:
                group_patches[group] = patch_count
                patch_chunks[patch_count] = chunk
                for column in range(PATCH_COLUMN_COUNT):
                    patches[patch_count, column] = means[group, column]
                patch_count += 1
        for surfel in range(surfel_count):
            surfel_patches[start + surfel] = group_patches[groups[surfel]]
    return surfel_patches, patches[:patch_count].copy(), patch_chunks[:patch_count].copy()


@jitable
def _load_surfels(surfels: Surfels, start: int, rows: Array, cells: Array) -> None:
    """Fill `rows` and `cells` with the surfels from index `start` on."""
    for row in range(len(rows)):
        surfel = start + row
        cells[row] = get_cell_index(
            surfels.voxels[surfel, 0] % CHUNK_SIDE + 1,
            surfels.voxels[surfel, 1] % CHUNK_SIDE + 1,
            surfels.voxels[surfel, 2] % CHUNK_SIDE + 1,
        )
        rgb = (surfels.colors[surfel, 0], surfels.colors[surfel, 1], surfels.colors[surfel, 2])
        color = compute_opponent_color(rgb)
        for axis in range(3):
            rows[row, CENTER + axis] = surfels.points[surfel, axis]
            rows[row, NORMAL + axis] = surfels.normals[surfel, axis]
            rows[row, OPPONENT_COLOR + axis] = color[axis]


@jitable
def _find_adjacent_pairs(cells: Array, cell_surfels: Array, pairs: Array) -> int:
    """Write the pairs of surfels in adjacent cells to `pairs`, and return their number.

    `cell_surfels` is scratch space that is -1 before and after the call.
    """
    for surfel in range(len(cells)):
        cell_surfels[cells[surfel]] = surfel
    pair_count = 0
    for surfel in range(len(cells)):
        for direction in range(len(FORWARD_STEPS)):
            neighbor = cell_surfels[cells[surfel] + FORWARD_STEPS[direction]]
            if neighbor >= 0:
                pairs[pair_count, 0] = surfel
                pairs[pair_count, 1] = neighbor
                pair_count += 1
    for surfel in range(len(cells)):
        cell_surfels[cells[surfel]] = -1
    return pair_count


@jitable
def _compute_ward_distance(sums: Array, a: int, b: int) -> float:
    """Return (squared distance in colour, normal and height) / (1 / area_a + 1 / area_b)."""
    normal_ab = normal_aa = normal_bb = color_distance = height = 0.0
    inverse_area_a = 1 / sums[a, AREA]
    inverse_area_b = 1 / sums[b, AREA]
    for axis in range(3):
        normal = NORMAL + axis
        normal_ab += sums[a, normal] * sums[b, normal]
        normal_aa += sums[a, normal] ** 2
        normal_bb += sums[b, normal] ** 2
        color = OPPONENT_COLOR + axis
        color_difference = sums[a, color] * inverse_area_a - sums[b, color] * inverse_area_b
        color_distance += color_difference**2 * (CHROMA_WEIGHT if axis else 1)
        center = CENTER + axis
        offset = sums[a, center] * inverse_area_a - sums[b, center] * inverse_area_b
        height += offset * (sums[a, normal] + sums[b, normal])
    normal_distance = 2 * max(1 - normal_ab / math.sqrt(normal_aa * normal_bb + 1e-12), 0)
    height_distance = height * height / (normal_aa + normal_bb + 2 * normal_ab + 1e-9)
    distance = color_distance / COLOR_VARIANCE + normal_distance / NORMAL_VARIANCE + height_distance
    return distance / (inverse_area_a + inverse_area_b)


@jitable
def _merge_groups(pairs: Array, sums: Array, parents: Array) -> None:
    """Run Ward's clustering with a rising threshold, until groups reach TARGET_PATCH_AREA.

    The final threshold thus adapts to noise: a uniform wall keeps faint marks, and a noisy one
    does not. `pairs` and `sums` are overwritten, and `parents` becomes a union-find forest.
    """
    pair_count = len(pairs)
    group_count = len(parents)
    threshold = INITIAL_WARD_THRESHOLD
    while pair_count and threshold < MAX_WARD_THRESHOLD:
        has_target_area = group_count * TARGET_PATCH_AREA <= len(parents)
        if has_target_area and threshold >= MIN_FINAL_WARD_THRESHOLD:
            break
        remaining_count = 0
        for pair in range(pair_count):
            a = find_root(parents, pairs[pair, 0])
            b = find_root(parents, pairs[pair, 1])
            if a == b or sums[a, AREA] + sums[b, AREA] > MAX_PATCH_AREA:
                continue
            if _compute_ward_distance(sums, a, b) < threshold:
                parents[b] = a
                group_count -= 1
                for column in range(AREA + 1):
                    sums[a, column] += sums[b, column]
            else:
                pairs[remaining_count, 0] = a
                pairs[remaining_count, 1] = b
                remaining_count += 1
        pair_count = remaining_count
        threshold *= WARD_THRESHOLD_FACTOR


@jitable
def _compute_group_means(rows: Array, groups: Array, means: Array) -> None:
    """Write each group's mean centre and colour, unit normal and total area to `means`."""
    for group in range(len(rows)):
        for column in range(AREA + 1):
            means[group, column] = 0
    for surfel in range(len(rows)):
        for column in range(AREA + 1):
            means[groups[surfel], column] += rows[surfel, column]
    for group in range(len(rows)):
        if means[group, AREA]:
            x, y, z = means[group, NORMAL], means[group, NORMAL + 1], means[group, NORMAL + 2]
            length = math.sqrt(x**2 + y**2 + z**2) + 1e-9
            for axis in range(3):
                means[group, CENTER + axis] /= means[group, AREA]
                means[group, NORMAL + axis] /= length
                means[group, OPPONENT_COLOR + axis] /= means[group, AREA]


@jitable
def _compute_assignment_cost(rows: Array, surfel: int, means: Array, group: int) -> float:
    cosine = (
        rows[surfel, NORMAL] * means[group, NORMAL]
        + rows[surfel, NORMAL + 1] * means[group, NORMAL + 1]
        + rows[surfel, NORMAL + 2] * means[group, NORMAL + 2]
    )
    point = (rows[surfel, CENTER], rows[surfel, CENTER + 1], rows[surfel, CENTER + 2])
    color = (
        rows[surfel, OPPONENT_COLOR],
        rows[surfel, OPPONENT_COLOR + 1],
        rows[surfel, OPPONENT_COLOR + 2],
    )
    distance = compute_patch_distance(means, group, point, color)
    return distance + REASSIGNMENT_NORMAL_WEIGHT * (1 - cosine)


@jitable
def _reassign_surfels(
    pairs: Array, rows: Array, groups: Array, means: Array, costs: Array, new_groups: Array
) -> None:
    """Move each surfel to the adjacent group that fits it best.

    This dissolves the blurred strips along edges. `costs` and `new_groups` are scratch space.
    """
    for surfel in range(len(rows)):
        costs[surfel] = -1  # a negative cost is evaluated on next use
        new_groups[surfel] = groups[surfel]
    for pair in range(len(pairs)):
        if groups[pairs[pair, 0]] == groups[pairs[pair, 1]]:
            continue
        for side in range(2):
            surfel = pairs[pair, side]
            candidate = groups[pairs[pair, 1 - side]]
            if costs[surfel] < 0:
                costs[surfel] = _compute_assignment_cost(rows, surfel, means, groups[surfel])
            if candidate != new_groups[surfel]:
                cost = _compute_assignment_cost(rows, surfel, means, candidate)
                if cost < costs[surfel]:
                    costs[surfel] = cost
                    new_groups[surfel] = candidate
    for surfel in range(len(rows)):
        groups[surfel] = new_groups[surfel]


@jitable
def _select_anchors(rows: Array, groups: Array, means: Array, min_distances: Array) -> None:
    """Set each group's ANCHOR to its most central surfel. `min_distances` is scratch space."""
    for group in range(len(rows)):
        min_distances[group] = np.inf
    for surfel in range(len(rows)):
        group = groups[surfel]
        squared_distance = 0.0
        for axis in range(3):
            squared_distance += (rows[surfel, CENTER + axis] - means[group, CENTER + axis]) ** 2
        if squared_distance < min_distances[group]:
            min_distances[group] = squared_distance
            for axis in range(3):
                means[group, ANCHOR + axis] = rows[surfel, CENTER + axis]
