"""Rendering one pixel of a view: by interpolation where its neighbours allow, or else by a ray."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.backbones.grid.view_pixels import (
    MAX_SMOOTH_SPACING_UNITS,
    Neighborhood,
    Pixel,
    ViewBuffers,
    write_color,
)
from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import HALF, ONE, ZERO, Point
from sem_nerf_ros.compute.projection import (
    FAR,
    compute_pixel_ray,
    unproject_pixel,
)
from sem_nerf_ros.field.blocks import (
    SEMANTIC_LAYER,
    SURFACE,
    Nodes,
    get_slot,
)
from sem_nerf_ros.field.grid import (
    LOGIT_PER_UNIT,
    GridArrays,
    find_nodes,
    sample_color,
    sample_features,
    sample_geometry,
)
from sem_nerf_ros.field.ray_marching import compute_ray_point, is_measured
from sem_nerf_ros.field.rendering import composite_ray
from sem_nerf_ros.field.surface_tracing import (
    INFERRED_GEOMETRY,
    MAX_SURFACE_LOGIT,
    MEASURED_SURFACE,
    trace_surface,
)
from sem_nerf_ros.labels.classification import (
    ClassifierArrays,
    classify_point,
)

MIN_VISIBLE_OPACITY = f32(0.2)
MAX_CORRECTED_LOGIT = f32(1.5)  # an interpolated point with more is traced instead of corrected
MAX_CORRECTION_COUNT = 2


class ViewSource(NamedTuple):
    grid: GridArrays
    classifier: ClassifierArrays
    packed_camera: Array
    unit_m: f32
    width: int


@jitable
def render_pixel(
    source: ViewSource,
    buffers: ViewBuffers,
    u: int,
    v: int,
    endpoints: tuple[Pixel, Pixel],
    neighborhood: Neighborhood,
    start_depth: f32,
) -> None:
    """Render the pixel midway between `endpoints`. A ray would start at `start_depth` units."""
    grid, classifier, packed_camera, unit_m, _ = source
    is_on_surface, is_dense, has_same_color, has_same_class, spacing, slope, _ = neighborhood
    a, b = endpoints
    pixel = np.uint64(v * source.width + u)
    depth = ZERO
    point = ZERO, ZERO, ZERO
    nodes = np.int32(0), np.int32(0), np.int32(0), np.int32(0)
    if is_on_surface:
        # The harmonic mean is exact on a plane.
        depth = f32(2) * buffers.depth[a] * buffers.depth[b]
        depth /= (buffers.depth[a] + buffers.depth[b]) * unit_m
        if not (is_dense and has_same_color and has_same_class):
            is_trusted = is_dense and has_same_class
            is_on_surface, depth, point, nodes = _correct_depth(
                source, u, v, depth, slope, is_trusted
            )
    if not is_on_surface:
        depth = _trace_pixel(source, buffers, u, v, start_depth)
        if depth == 0:
            return
        point = unproject_pixel(packed_camera, u, v, depth)
        nodes = find_nodes(grid.tree, point)
        # At an outline, the point often continues the surface of one endpoint.
        gap_a = abs(buffers.depth[a] / unit_m - depth)
        gap_b = abs(buffers.depth[b] / unit_m - depth)
        a = b = a if gap_a < gap_b else b
        is_adjacent = max(spacing, min(gap_a, gap_b)) < MAX_SMOOTH_SPACING_UNITS
        has_same_class = is_adjacent and spacing > 0 and _has_uniform_class(source, nodes)
        has_same_color = False
    buffers.depth[pixel] = depth * unit_m

    if has_same_color:
        rounding = u & 1  # up and down in turn, so that the mean has no bias
        for channel in range(3):
            total = np.int32(buffers.color[a, channel]) + buffers.color[b, channel]
            buffers.color[pixel, channel] = (total + rounding) >> 1
    else:
        write_color(buffers, pixel, sample_color(grid, nodes, point))

    if has_same_class and (spacing < MAX_SMOOTH_SPACING_UNITS or _has_uniform_class(source, nodes)):
        buffers.labels[pixel] = buffers.labels[a]
        buffers.confidence[pixel] = HALF * (buffers.confidence[a] + buffers.confidence[b])
    else:
        features = sample_features(grid, nodes, point)
        label, confidence = classify_point(grid, classifier, features, point)
        buffers.labels[pixel], buffers.confidence[pixel] = label, confidence


@jitable
def _has_uniform_class(source: ViewSource, nodes: Nodes) -> bool:
    """Return whether the surface block of `nodes` cannot contain a boundary between classes."""
    has_fine_features = get_slot(source.grid.tree, nodes[SURFACE], SEMANTIC_LAYER) != 0
    return not (source.classifier.propagation.has_classes or has_fine_features)


@jitable
def _correct_depth(
    source: ViewSource, u: int, v: int, depth: f32, slope: f32, is_trusted: bool
) -> tuple[bool, f32, Point, Nodes]:
    """Move an interpolated `depth` in units onto the surface, by Newton's method.

    Returns whether that succeeded, the depth, and its point and nodes. The surface's `slope` gives
    the derivative. A depth that `is_trusted` is not compared with the field.
    """
    grid = source.grid
    correction_count = 0
    while True:
        point = unproject_pixel(source.packed_camera, u, v, depth)
        nodes = find_nodes(grid.tree, point)
        if is_trusted or not is_measured(grid, nodes):
            return is_measured(grid, nodes), depth, point, nodes
        logit = sample_geometry(grid, nodes, point)
        if abs(logit) < MAX_SURFACE_LOGIT:
            return True, depth, point, nodes
        if abs(logit) > MAX_CORRECTED_LOGIT or correction_count == MAX_CORRECTION_COUNT:
            return False, depth, point, nodes
        correction_count += 1
        depth -= logit * f32(math.sqrt(ONE + HALF * slope * slope)) * (ONE / LOGIT_PER_UNIT)


@jitable
def _trace_pixel(source: ViewSource, buffers: ViewBuffers, u: int, v: int, start_depth: f32) -> f32:
    """Return the depth in units of a measured surface. Otherwise write the pixel, and return 0."""
    grid, classifier, packed_camera, unit_m, _ = source
    pixel = np.uint64(v * source.width + u)
    ray, length_per_depth = compute_pixel_ray(packed_camera, u, v)
    far = packed_camera[FAR] * length_per_depth
    result, distance, free_distance = trace_surface(grid, ray, start_depth * length_per_depth, far)
    buffers.free_depth[pixel] = free_distance / length_per_depth
    if result == MEASURED_SURFACE:
        return distance / length_per_depth

    buffers.labels[pixel] = 0
    buffers.confidence[pixel] = buffers.depth[pixel] = ZERO
    write_color(buffers, pixel, (ZERO, ZERO, ZERO))
    if result == INFERRED_GEOMETRY:
        with_features = len(classifier.decoder.class_ids) > 0
        opacity, distance, volume_distance, features, color = composite_ray(
            grid, ray, distance, far, HALF, with_features, True, None, 0
        )
        buffers.free_depth[pixel] = min(free_distance, volume_distance) / length_per_depth
        if opacity > MIN_VISIBLE_OPACITY:
            point = compute_ray_point(ray, distance)
            label, confidence = classify_point(grid, classifier, features, point)
            buffers.labels[pixel], buffers.confidence[pixel] = label, confidence
            buffers.depth[pixel] = distance / length_per_depth * unit_m
            write_color(buffers, pixel, color)
    return ZERO
