"""The pixels of a view, and what rendered pixels imply about those between them."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import HALF, ONE, ZERO, Point

# Limits of interpolation. Spacing is the distance between neighbouring rays at the surface, and
# slope is the change in depth divided by it.
MAX_SPACING_UNITS = f32(12)  # an object could lie between rays that are farther apart
MAX_SLOPE = f32(12)
MAX_DENSE_SPACING_UNITS = f32(4.5)  # within one class, depth is then interpolated unchecked
MAX_DENSE_SLOPE = 3
MAX_SMOOTH_SPACING_UNITS = f32(6.5)  # colours and classes that agree are then interpolated
# Of 255. Closer rays may differ by more, since the error of interpolation shrinks with spacing.
MAX_COLOR_RANGE_TIMES_UNITS = f32(78)
MAX_CONFIDENCE_RANGE = f32(0.12)
# A ray that came near geometry earlier than this before its surface may have grazed an object.
MAX_APPROACH_UNITS = f32(8)
MAX_APPROACH_UNITS_PER_SLOPE = f32(5)


class ViewBuffers(NamedTuple):
    """One row for each pixel, in row-major order."""

    labels: Array  # (pixels,) int16, with the bits of uint16 class ids
    confidence: Array  # (pixels,)
    depth: Array  # (pixels,) in metres
    color: Array  # (pixels, 3) uint8
    free_depth: Array  # (pixels,) in units; the ray is far from all geometry up to it


class Neighborhood(NamedTuple):
    """What rendered pixels imply about the pixels between them."""

    is_one_surface: bool
    is_dense: bool
    has_same_color: bool
    has_same_class: bool
    spacing_units: f32
    slope: f32
    free_depth_units: f32


Pixel: TypeAlias = np.uint64  # a row of `ViewBuffers`
Corners = tuple[Pixel, Pixel, Pixel, Pixel]


@jitable
def quantize_channel(value: f32) -> int:
    return int(min(max(value, ZERO), ONE) * f32(255) + HALF)


@jitable
def write_color(buffers: ViewBuffers, pixel: Pixel, color: Point) -> None:
    for channel in range(3):
        buffers.color[pixel, channel] = quantize_channel(color[channel])


@jitable
def _compute_min_and_range(image: Array, corners: Corners) -> tuple[f32, f32]:
    a, b = f32(image[corners[0]]), f32(image[corners[1]])
    c, d = f32(image[corners[2]]), f32(image[corners[3]])
    minimum = min(min(a, b), min(c, d))
    return minimum, max(max(a, b), max(c, d)) - minimum


@jitable
def _compute_color_range(colors: Array, corners: Corners) -> int:
    """Return the largest range of any channel."""
    color_range = 0
    for channel in range(3):
        a, b = np.int64(colors[corners[0], channel]), np.int64(colors[corners[1], channel])
        c, d = np.int64(colors[corners[2], channel]), np.int64(colors[corners[3], channel])
        color_range = max(color_range, max(max(a, b), max(c, d)) - min(min(a, b), min(c, d)))
    return color_range


@jitable
def compare_pixels(
    unit_m: f32, buffers: ViewBuffers, corners: Corners, angle_rad: f32
) -> Neighborhood:
    """Compare four rendered pixels whose rays are `angle_rad` apart."""
    min_depth_m, depth_range_m = _compute_min_and_range(buffers.depth, corners)
    slope = depth_range_m / (angle_rad * min_depth_m)
    spacing = angle_rad * min_depth_m / unit_m
    free_depth, _ = _compute_min_and_range(buffers.free_depth, corners)
    is_dense = spacing < MAX_DENSE_SPACING_UNITS and slope < MAX_DENSE_SLOPE
    if not is_dense:
        approach = min_depth_m / unit_m - free_depth
        max_approach = MAX_APPROACH_UNITS + MAX_APPROACH_UNITS_PER_SLOPE * slope
        if not (slope < MAX_SLOPE and spacing < MAX_SPACING_UNITS and approach < max_approach):
            return Neighborhood(False, False, False, False, spacing, slope, free_depth)
    color_range = f32(_compute_color_range(buffers.color, corners))
    labels = buffers.labels
    has_same_class = (
        labels[corners[0]] == labels[corners[1]] == labels[corners[2]] == labels[corners[3]]
        and _compute_min_and_range(buffers.confidence, corners)[1] < MAX_CONFIDENCE_RANGE
    )
    is_smooth = (
        spacing < MAX_SMOOTH_SPACING_UNITS and color_range * spacing < MAX_COLOR_RANGE_TIMES_UNITS
    )
    has_same_color = spacing < 1 or is_smooth
    return Neighborhood(True, is_dense, has_same_color, has_same_class, spacing, slope, free_depth)
