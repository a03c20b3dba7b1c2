"""Stepping a ray through the grid, for training and rendering. Lengths are in grid units.

Without depth, the field is a volume of density exp(logit) / DENSITY_LENGTH_UNITS, and a sample of
length d has the opacity 1 - exp(-density d). A measured surface is the sharp limit of that volume:
it is opaque where the logit crosses zero.
"""

from __future__ import annotations

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import ONE, ZERO, Point, Ray
from sem_nerf_ros.compute.scalar import exp, floor
from sem_nerf_ros.field.blocks import (
    BLOCK_SHIFT,
    DETAIL,
    GEOMETRY_LAYER,
    LEVEL_SHIFTS,
    MIDDLE,
    SURFACE,
    SURFACE_BLOCK_SHIFT,
    SURFACE_VOXEL_UNITS,
    BlockTree,
    Nodes,
    compute_child_index,
    find_child,
    find_root,
    get_slot,
)
from sem_nerf_ros.field.grid import (
    EMPTY_LOGIT,
    LOGIT_PER_UNIT,
    GridArrays,
    find_nodes,
    sample_geometry,
)

DENSITY_LENGTH_UNITS = f32(4.0)
MAX_DENSITY_LOGIT = f32(2.5)
# Near a measured surface the logit is a distance, so the step is proportional to it.
STEP_UNITS_PER_LOGIT = f32(-0.5)
MIN_MEASURED_STEP_VOXELS = f32(0.75)
MAX_MEASURED_STEP_UNITS = f32(3)
# Blocks may end this far behind a surface, so a step that goes deeper could miss it.
MAX_OVERSHOOT_UNITS = ONE
MAX_BRACKET_UNITS = f32(4)  # between samples that are farther apart, empty space was skipped
MIDDLE_BLOCK_SHIFT = LEVEL_SHIFTS[MIDDLE] + BLOCK_SHIFT
_OCTANT_CHILDREN = 0x330033  # the bits of the first 2x2x2 children in `BlockTree.solid`
_OCTANT_ORIGIN = 0b101010  # rounds each coordinate of a child index down to an even number
_FACE_EPSILON_UNITS = f32(0.125)  # steps past a block's face by more than float32's rounding


@jitable
def compute_ray_point(ray: Ray, t: f32) -> Point:
    return ray[0][0] + t * ray[1][0], ray[0][1] + t * ray[1][1], ray[0][2] + t * ray[1][2]


@jitable
def _compute_face_distance(position: f32, inverse_direction: f32, shift: int) -> f32:
    """Return the ray's length up to the next multiple of 2^`shift` on one axis."""
    face = ((floor(position) >> shift) + int(inverse_direction > 0)) << shift
    return (f32(face) - position) * inverse_direction


@jitable
def compute_exit_distance(ray: Ray, point: Point, shift: int) -> f32:
    """Return the length after which the ray has left the 2^`shift` cube around `point`."""
    x = _compute_face_distance(point[0], ray[2][0], shift)
    y = _compute_face_distance(point[1], ray[2][1], shift)
    z = _compute_face_distance(point[2], ray[2][2], shift)
    return min(x, y, z) + _FACE_EPSILON_UNITS


@jitable
def compute_empty_shift(solid_mask: int, child_index: int, child_shift: int) -> int:
    """Return log2 of the side of the empty cube around an empty child of side 2^`child_shift`.

    The side doubles if the child's octant is empty too, and again if its parent is.
    """
    is_octant_empty = (solid_mask >> (child_index & _OCTANT_ORIGIN)) & _OCTANT_CHILDREN == 0
    return child_shift + int(is_octant_empty) + int(solid_mask == 0)


@jitable
def _find_empty_cube(tree: BlockTree, point: Point) -> int:
    """Return log2 of the side of the largest known empty cube around `point`, or 0 for none."""
    x, y, z = floor(point[0]), floor(point[1]), floor(point[2])
    node = find_root(tree, x, y, z)
    if get_slot(tree, node, GEOMETRY_LAYER):
        return 0
    shift = MIDDLE_BLOCK_SHIFT
    solid_mask = tree.solid[np.uint32(node)]
    child_index = compute_child_index(MIDDLE, x, y, z)
    if solid_mask >> child_index & 1:
        node = find_child(tree, node, MIDDLE, x, y, z)
        shift = SURFACE_BLOCK_SHIFT
        solid_mask = tree.solid[np.uint32(node)]
        child_index = compute_child_index(SURFACE, x, y, z)
        if solid_mask >> child_index & 1:
            return 0
    return compute_empty_shift(solid_mask, child_index, shift)


@jitable
def find_next_sample(
    grid: GridArrays, ray: Ray, t: f32, far: f32, jitter: f32
) -> tuple[f32, Nodes, f32, f32, f32]:
    """Return the first sample from `t` on: its distance, nodes, logit and length, and the next `t`.

    The distance is `far` if there is none. `jitter`, from 0 to 1, is its position in its interval.
    """
    tree = grid.tree
    point = compute_ray_point(ray, t)
    empty_shift = _find_empty_cube(tree, point)
    while empty_shift and t < far:
        t += compute_exit_distance(ray, point, empty_shift)
        point = compute_ray_point(ray, t)
        empty_shift = _find_empty_cube(tree, point)
    nodes = find_nodes(tree, point)
    if not t < far:
        return far, nodes, EMPTY_LOGIT, ZERO, far
    sample_t = t
    step = ONE if get_slot(tree, nodes[DETAIL], GEOMETRY_LAYER) else f32(SURFACE_VOXEL_UNITS)
    if not get_slot(tree, nodes[SURFACE], GEOMETRY_LAYER):
        # One sample for each missing block, so that no existing block is stepped over.
        has_middle = get_slot(tree, nodes[MIDDLE], GEOMETRY_LAYER) != 0
        shift = SURFACE_BLOCK_SHIFT if has_middle else MIDDLE_BLOCK_SHIFT
        step = compute_exit_distance(ray, point, shift)
        sample_t = t + jitter * (step - _FACE_EPSILON_UNITS)
    elif not is_measured(grid, nodes):
        sample_t = t + jitter * step
        nodes = find_nodes(tree, compute_ray_point(ray, sample_t))
    logit = sample_geometry(grid, nodes, compute_ray_point(ray, sample_t))
    if is_measured(grid, nodes):
        step = max(step * MIN_MEASURED_STEP_VOXELS, STEP_UNITS_PER_LOGIT * logit)
        max_step = abs(logit) * (ONE / LOGIT_PER_UNIT) + MAX_OVERSHOOT_UNITS
        step = min(step, max_step, MAX_MEASURED_STEP_UNITS)
    return sample_t, nodes, logit, step, t + step


@jitable
def is_measured(grid: GridArrays, nodes: Nodes) -> bool:
    return grid.tree.measured[np.uint32(nodes[SURFACE])] != 0


@jitable
def compute_optical_depth(logit: f32, length: f32) -> f32:
    return exp(min(logit, MAX_DENSITY_LOGIT)) * length / DENSITY_LENGTH_UNITS


@jitable
def sample_ray_logit(grid: GridArrays, ray: Ray, t: f32) -> f32:
    point = compute_ray_point(ray, t)
    return sample_geometry(grid, find_nodes(grid.tree, point), point)


@jitable
def find_zero_crossing(
    grid: GridArrays, ray: Ray, outside_t: f32, outside_logit: f32, inside_t: f32, inside_logit: f32
) -> f32:
    """Return the surface between a free and an occupied sample, by two steps of false position."""
    if inside_t - outside_t > MAX_BRACKET_UNITS:
        return inside_t
    t = outside_t + (inside_t - outside_t) * outside_logit / (outside_logit - inside_logit)
    logit = sample_ray_logit(grid, ray, t)
    if logit > 0:
        return outside_t + (t - outside_t) * outside_logit / (outside_logit - logit)
    return t + (inside_t - t) * logit / (logit - inside_logit)
