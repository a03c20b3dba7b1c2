"""Finding a measured surface along a ray, for views. Lengths are in grid units.

Near such a surface the logit is a signed distance, so sphere tracing approaches it and the secant
method finds it. That needs fewer samples than `rendering.composite_ray`, which inferred geometry
requires.
"""

from __future__ import annotations

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import HALF, ONE, ZERO, Ray
from sem_nerf_ros.compute.scalar import floor
from sem_nerf_ros.field.blocks import (
    DETAIL,
    GEOMETRY_LAYER,
    MIDDLE,
    ROOT_SHIFT,
    SURFACE,
    SURFACE_BLOCK_SHIFT,
    compute_child_index,
    find_child,
    find_root,
    get_slot,
)
from sem_nerf_ros.field.grid import EMPTY_LOGIT, LOGIT_PER_UNIT, GridArrays, sample_geometry
from sem_nerf_ros.field.ray_marching import (
    MAX_OVERSHOOT_UNITS,
    MIDDLE_BLOCK_SHIFT,
    compute_empty_shift,
    compute_exit_distance,
    compute_ray_point,
    is_measured,
)
from sem_nerf_ros.field.rendering import NEAR_GEOMETRY_LOGIT

NO_SURFACE, MEASURED_SURFACE, INFERRED_GEOMETRY = range(3)  # the results of `trace_surface`

MAX_SURFACE_LOGIT = f32(0.15)  # in absolute value, of a sample that is on the surface
MIN_LOGIT_SLOPE = f32(0.1)  # per unit; with less, the ray may pass the surface without a hit
MAX_STEP_UNITS = f32(4)
MAX_REFINEMENT_COUNT = 2


@jitable
def trace_surface(grid: GridArrays, ray: Ray, t: f32, far: f32) -> tuple[int, f32, f32]:
    """Return what the ray reaches first from `t` on, and its distance.

    The third value is the distance at which the ray first came near any geometry.
    """
    tree = grid.tree
    free_t = far
    outside_t = t - f32(2) * MAX_STEP_UNITS  # of the last sample in front of the surface
    outside_logit = EMPTY_LOGIT
    inside_t = far  # of the last sample behind it
    inside_logit = ZERO
    refinement_count = 0
    root_x = root_y = root_z = np.int64(1) << 40
    root = np.int32(0)
    root_mask = 0
    while t < far:
        point = compute_ray_point(ray, t)
        x, y, z = floor(point[0]), floor(point[1]), floor(point[2])
        if ((x ^ root_x) | (y ^ root_y) | (z ^ root_z)) >> ROOT_SHIFT:
            root_x, root_y, root_z = x, y, z
            root = find_root(tree, x, y, z)
            root_mask = tree.solid[np.uint32(root)]
            if get_slot(tree, root, GEOMETRY_LAYER):
                return INFERRED_GEOMETRY, t, free_t
        child_index = compute_child_index(MIDDLE, x, y, z)
        if not root_mask >> child_index & 1:
            shift = compute_empty_shift(root_mask, child_index, MIDDLE_BLOCK_SHIFT)
            t += compute_exit_distance(ray, point, shift)
            continue
        middle = find_child(tree, root, MIDDLE, x, y, z)
        middle_mask = tree.solid[np.uint32(middle)]
        child_index = compute_child_index(SURFACE, x, y, z)
        if not middle_mask >> child_index & 1:
            shift = compute_empty_shift(middle_mask, child_index, SURFACE_BLOCK_SHIFT)
            t += compute_exit_distance(ray, point, shift)
            continue
        surface = find_child(tree, middle, SURFACE, x, y, z)
        nodes = root, middle, surface, find_child(tree, surface, DETAIL, x, y, z)
        if not is_measured(grid, nodes):
            return INFERRED_GEOMETRY, t, free_t

        logit = sample_geometry(grid, nodes, point)
        if logit > NEAR_GEOMETRY_LOGIT:
            free_t = min(free_t, t)
        is_adjacent = t - outside_t < MAX_STEP_UNITS + HALF
        slope = (logit - outside_logit) / (t - outside_t)
        has_slope = is_adjacent and slope > MIN_LOGIT_SLOPE
        can_extrapolate = has_slope and outside_logit > NEAR_GEOMETRY_LOGIT
        if has_slope and abs(logit) < MAX_SURFACE_LOGIT:
            return MEASURED_SURFACE, t - logit / slope, free_t
        if logit > 0:
            if not is_adjacent:
                return MEASURED_SURFACE, t - min(logit / LOGIT_PER_UNIT, ONE), free_t
            inside_t, inside_logit = t, logit
        else:
            outside_t, outside_logit = t, logit
        if inside_t < far:  # the surface is bracketed: false position
            t = outside_t + (inside_t - outside_t) * outside_logit / (outside_logit - inside_logit)
            refinement_count += 1
            if refinement_count == MAX_REFINEMENT_COUNT:
                break
        else:
            clearance = -logit * (ONE / LOGIT_PER_UNIT)
            step = -logit / slope if can_extrapolate else max(clearance, ONE)
            t += min(step, clearance + MAX_OVERSHOOT_UNITS, MAX_STEP_UNITS)
    if inside_t < far:
        return MEASURED_SURFACE, min(t, inside_t), free_t
    return NO_SURFACE, far, free_t
