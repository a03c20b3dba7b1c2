"""Splits a cluster of one class into the objects that stand side by side or on each other.

A crease alone proves nothing, since a chair has one between its seat and its back. So a cluster is
cut by a plane that hardly any region of the surface graph crosses, or along a groove that runs all
round it, and only if each side has the proportions of a whole object.
"""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np

from sem_nerf_ros.navigation.grooves import find_grooves

HEADING_COUNT = 12  # of the vertical planes that are tried
HEADINGS_RAD = np.arange(HEADING_COUNT) * np.pi / HEADING_COUNT
BOX_AXES = (0, HEADING_COUNT // 2)  # the headings along the sides of the smallest box
UP = HEADING_COUNT  # the index of the direction whose plane is horizontal
# A point this near its region's end does not carry the region across a plane.
REGION_EDGE_SPACINGS = (1.5, 3.0)  # the least and the most
REGION_EDGE_FRACTION = 0.18  # of the region's extent, since seams are neither flat nor aligned
SEAM_COST = 0.1  # of such a point, relative to one that does
MAX_CUT_COST = 0.48  # relative to the mean cross-section of the thinner side
MIN_SIDE_POINT_COUNT = 8
MIN_SIDE_FRACTION = 0.2  # of the other side's points
MIN_SEAM_SIDE_WIDTH_M = 0.25  # without a gap, anything narrower is a part
MIN_SIDE_ASPECT = 0.3  # of a side's width across the plane to its largest other extent
MIN_SHARED_HEIGHT_FRACTION = 0.45  # of the heights that two objects side by side span
MIN_STACKED_SIZE_RATIO = 0.6  # of the footprints of two objects on each other
MIN_GAP_SPACINGS = 2.0
MIN_REGION_MAJORITY = 0.8
MIN_FILL_FRACTION = 0.6
MAX_FLAT_SPACINGS = 3.0
MAX_CANDIDATE_COUNT = 6


def split_cluster(
    points: np.ndarray, normals: np.ndarray, regions: np.ndarray, spacing_m: float
) -> list[np.ndarray]:
    """Return the indices of each object among (n, 3) `points` with `normals` and (n,) `regions`."""
    local_points = ((points - points[0]) / spacing_m).astype(np.float32)
    pending = [np.argsort(regions, kind="stable")]
    objects = []
    while pending:
        indices = pending.pop()
        is_first_side = None
        if len(indices) >= 2 * MIN_SIDE_POINT_COUNT:
            is_first_side = _find_cut(
                local_points[indices], normals[indices], regions[indices], spacing_m
            )
        if is_first_side is None:
            objects.append(indices)
        else:
            pending += [indices[is_first_side], indices[~is_first_side]]
    return objects


def _find_cut(
    points: np.ndarray, normals: np.ndarray, regions: np.ndarray, spacing_m: float
) -> np.ndarray | None:
    """Return the (n,) mask of one side of the best cut, or None.

    `points` are in multiples of the spacing, and `regions` must be sorted.
    """
    headings = HEADINGS_RAD + np.radians(cv2.minAreaRect(points[:, :2].copy())[2])
    directions = np.zeros((HEADING_COUNT + 1, 3), np.float32)
    directions[:UP, 0], directions[:UP, 1], directions[UP, 2] = (
        np.cos(headings),
        np.sin(headings),
        1,
    )
    offsets = directions @ points.T
    offsets -= offsets.min(axis=1, keepdims=True)
    for direction, offset in _rank_planes(offsets, regions, spacing_m):
        is_first_side = _snap_to_regions(offsets[direction] < offset, regions)
        sides = _divide_offsets(offsets, is_first_side)
        if _are_whole_objects(sides, direction) and _is_seam_credible(sides, direction):
            return is_first_side
    for direction in BOX_AXES:
        section = offsets[[_get_lateral(direction), UP]]
        tilts = normals @ directions[direction]
        min_width = MIN_SEAM_SIDE_WIDTH_M / spacing_m
        for groove_offset in find_grooves(offsets[direction], section, tilts, min_width):
            is_first_side = offsets[direction] < groove_offset
            if _are_whole_objects(_divide_offsets(offsets, is_first_side), direction):
                return is_first_side
    return None


def _get_lateral(direction: int) -> int:
    return (direction + HEADING_COUNT // 2) % HEADING_COUNT


def _divide_offsets(offsets: np.ndarray, is_first_side: np.ndarray) -> list[np.ndarray]:
    return [offsets.compress(is_side, axis=1) for is_side in (is_first_side, ~is_first_side)]


def _snap_to_regions(is_first_side: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Move each region that lies mostly on one side to that side. `regions` must be sorted."""
    region_rows = np.cumsum(np.r_[False, regions[1:] != regions[:-1]])
    fractions = (np.bincount(region_rows, is_first_side) / np.bincount(region_rows))[region_rows]
    is_lopsided = np.maximum(fractions, 1 - fractions) >= MIN_REGION_MAJORITY
    return np.where(is_lopsided, fractions > 0.5, is_first_side)


def _is_seam_credible(sides: list[np.ndarray], direction: int) -> bool:
    """A gap needs less support than a seam, which may be a shelf's board or a mat's stripe."""
    separation = sides[1][direction].min() - sides[0][direction].max()
    if separation < -2 * REGION_EDGE_SPACINGS[1]:  # a region reaches far across the plane
        return False
    is_gap = separation >= MIN_GAP_SPACINGS
    if direction == UP:  # the parts of a lamp, whose pole is too thin to be mapped, are not solid
        return is_gap and all(
            _is_solid(side[[int(np.ptp(side[:UP], axis=1).argmax()), UP]]) for side in sides
        )
    return is_gap or all(
        np.ptp(side, axis=1).min() > MAX_FLAT_SPACINGS and _is_solid(side[list(BOX_AXES)])
        for side in sides
    )


def _is_solid(projection: np.ndarray) -> bool:
    """Whether the (2, n) points fill their convex hull, unlike half of a frame."""
    positions = np.ascontiguousarray(projection.T)
    cell_count = len(np.unique(np.floor(positions) @ np.array([1 << 16, 1])))
    return cell_count >= MIN_FILL_FRACTION * cv2.contourArea(cv2.convexHull(positions))


def _rank_planes(
    offsets: np.ndarray, regions: np.ndarray, spacing_m: float
) -> Iterator[tuple[int, int]]:
    """Yield the direction and offset of each cheap plane, best first.

    `offsets` are the points' (directions, n) coordinates from 0, in multiples of the spacing.
    """
    starts = np.flatnonzero(np.r_[True, regions[1:] != regions[:-1]])
    region_sizes = np.diff(starts, append=len(regions))
    lows = np.minimum.reduceat(offsets, starts, axis=1)
    highs = np.maximum.reduceat(offsets, starts, axis=1)
    edges = np.clip(REGION_EDGE_FRACTION * (highs - lows), *REGION_EDGE_SPACINGS)
    is_crossing = offsets > (lows + edges).repeat(region_sizes, axis=1)
    is_crossing &= offsets < (highs - edges).repeat(region_sizes, axis=1)

    widths = offsets.max(axis=1, keepdims=True) + 1
    shape = len(offsets), int(widths.max()) + 1
    bins = offsets.astype(np.int32) + np.arange(shape[0], dtype=np.int32)[:, None] * shape[1]
    flat_counts = np.bincount((2 * bins + is_crossing).ravel(), minlength=2 * shape[0] * shape[1])
    histogram = flat_counts.reshape(*shape, 2)
    counts, crossing_counts = histogram.sum(axis=2), histogram[..., 1]

    # Column i of the arrays below is for the plane between the bins i and i + 1.
    first_widths = np.arange(1, shape[1])
    second_widths = np.maximum(widths - first_widths, 1)
    first_counts = counts.cumsum(axis=1)[:, :-1]
    first_crossing = crossing_counts.cumsum(axis=1)[:, :-1]
    second_crossing = crossing_counts.sum(axis=1, keepdims=True) - first_crossing
    sections = np.minimum(first_crossing / first_widths, second_crossing / second_widths)
    weights = crossing_counts + SEAM_COST * (counts - crossing_counts)
    costs = (weights[:, :-1] + weights[:, 1:]) / 2 / (sections + 1e-3)
    is_gap = (counts[:, :-1] + counts[:, 1:]) == 0

    smaller_counts = np.minimum(first_counts, len(regions) - first_counts)
    is_valid = (costs <= MAX_CUT_COST) & (smaller_counts >= MIN_SIDE_POINT_COUNT)
    is_valid &= smaller_counts >= MIN_SIDE_FRACTION * (len(regions) - smaller_counts)
    is_valid &= is_gap | (
        np.minimum(first_widths, second_widths) * spacing_m >= MIN_SEAM_SIDE_WIDTH_M
    )
    directions, columns = np.nonzero(is_valid)
    order = np.lexsort((-smaller_counts[is_valid], costs[is_valid]))
    # Adjacent planes through one gap make the same cut.
    cuts = np.c_[directions, first_counts[is_valid]][order] @ np.array([len(regions) + 1, 1])
    order = order[np.sort(np.unique(cuts, return_index=True)[1])][:MAX_CANDIDATE_COUNT]
    yield from zip(directions[order].tolist(), (columns[order] + 1).tolist())


def _are_whole_objects(sides: list[np.ndarray], direction: int) -> bool:
    """`sides` are the (directions, n) offsets on each side of a cut across `direction`."""
    smaller_count, larger_count = sorted(side.shape[1] for side in sides)
    if smaller_count < max(MIN_SIDE_POINT_COUNT, MIN_SIDE_FRACTION * larger_count):
        return False
    lows = np.array([side.min(axis=1) for side in sides])
    highs = np.array([side.max(axis=1) for side in sides]) + 1
    sizes = highs - lows
    if direction == UP:
        is_thick = (sizes[:, UP] >= MIN_SIDE_ASPECT * sizes[:, :UP].max(axis=1)).all()
        ratios = sizes.min(axis=0) / sizes.max(axis=0)
        return bool(is_thick and ratios.min() >= MIN_STACKED_SIZE_RATIO)
    other_sizes = sizes[:, [_get_lateral(direction), UP]].max(axis=1)
    is_thick = (sizes[:, direction] >= MIN_SIDE_ASPECT * other_sizes).all()
    shared_height = highs[:, UP].min() - lows[:, UP].max()
    return bool(is_thick and shared_height >= MIN_SHARED_HEIGHT_FRACTION * highs[:, UP].max())
