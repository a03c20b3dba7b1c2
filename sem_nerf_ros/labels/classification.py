"""The class at a point: the decoder's softmax plus the propagated labels, down the class tree.

Each source of evidence gives a class an unnormalised probability, its mass. The decoder's classes
and "no class" have a total mass of 1. Points are in grid units.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import HALF, ONE, ZERO, Point
from sem_nerf_ros.compute.scalar import exp
from sem_nerf_ros.compute.vector import Vector, dot, load_row
from sem_nerf_ros.field.blocks import CORNER_COUNT, GEOMETRY_LAYER, SURFACE
from sem_nerf_ros.field.decoder import NEGLIGIBLE_LOGIT, NO_CLASS_LOGIT, DecoderArrays
from sem_nerf_ros.field.grid import (
    Cell,
    GridArrays,
    compute_cell,
    find_nodes,
    get_corner,
    sample_color,
)
from sem_nerf_ros.segmentation.patch_layout import (
    PATCH_SHIFT,
    compute_opponent_color,
    compute_patch_distance,
)
from sem_nerf_ros.segmentation.voxel_patches import VoxelPatchTable, get_voxel_entry

TOP_CLASS_COUNT = 3  # classes stored for each patch, and taken from the decoder
UNIT_MASS_COST = f32(2.5)  # the path cost at which a propagated label has a mass of 1
MASS_DECAY_PER_COST = f32(1.5)
LABEL_POINT_MASS = f32(1e4)  # of a label on its own patch
LABEL_POINT_RADIUS_UNITS2 = f32(0.25)  # within it, a point belongs to the label's patch
MIN_CHILD_MASS = f32(0.15)  # with less mass on its children, a parent is the result
COST_TOLERANCE = f32(0.25)  # costs this close give nearly the same probability
CORNER_WEIGHT_BONUS = f32(2.0)  # for the patch of a nearby corner, relative to patch distance
MIN_SQUARED_FEATURE_NORM = f32(1e-6)

# Candidates: three of the decoder, three propagated ones, and the patch's nearest label point.
# They are tuples because a kernel cannot allocate arrays.
CandidateIds = tuple[int, int, int, int, int, int, int]
CandidateMasses = tuple[f32, f32, f32, f32, f32, f32, f32]


class PropagationArrays(NamedTuple):
    """The label points of each patch form a linked list, which index 0 terminates."""

    voxel_patches: VoxelPatchTable
    patches: Array  # (patches, PATCH_COLUMN_COUNT)
    class_ids: Array  # (patches, TOP_CLASS_COUNT), cheapest first
    costs: Array  # (patches, TOP_CLASS_COUNT)
    first_points: Array  # (patches,)
    label_points: Array  # (1 + points, 3)
    point_class_ids: Array  # (1 + points,)
    next_points: Array  # (1 + points,)
    has_classes: bool  # if not, `class_ids` and `costs` must not be read


class ClassifierArrays(NamedTuple):
    decoder: DecoderArrays
    propagation: PropagationArrays
    paths: Array  # (class ids, tree depth): a class's ancestors from the root, itself, then 0
    depth: int  # the number of tree levels to descend


@jitable
def _find_nearest_label(
    propagation: PropagationArrays, patch: int, point: Point
) -> tuple[int, f32]:
    """Return the class (or 0) and squared distance of the patch's label point nearest `point`."""
    class_id = 0
    min_squared_distance = f32(1e18)
    index = propagation.first_points[patch]
    while index:
        x = point[0] - propagation.label_points[index, 0]
        y = point[1] - propagation.label_points[index, 1]
        z = point[2] - propagation.label_points[index, 2]
        squared_distance = x * x + y * y + z * z
        if squared_distance < min_squared_distance:
            min_squared_distance = squared_distance
            class_id = propagation.point_class_ids[index]
        index = propagation.next_points[index]
    return class_id, min_squared_distance


@jitable
def _get_corner_patch(
    grid: GridArrays, propagation: PropagationArrays, node: int, cell: Cell, corner: int
) -> tuple[int, f32]:
    """Return the patch at a corner of `cell`, or 0, and the corner's trilinear weight."""
    voxel, weight = get_corner(grid.tree, node, GEOMETRY_LAYER, cell, corner)
    return get_voxel_entry(propagation.voxel_patches, voxel) >> PATCH_SHIFT, weight


@jitable
def _have_same_class(propagation: PropagationArrays, a: np.uint32, b: np.uint32) -> bool:
    """Return whether patches `a` and `b` get the same class with nearly the same probability."""
    has_label = (propagation.first_points[a] | propagation.first_points[b]) != 0
    return (
        not has_label
        and propagation.class_ids[a, 0] == propagation.class_ids[b, 0]
        and abs(propagation.costs[a, 0] - propagation.costs[b, 0]) < COST_TOLERANCE
    )


@jitable
def find_patch(
    grid: GridArrays, propagation: PropagationArrays, point: Point, for_class: bool = False
) -> int:
    """Return the patch that fits `point` best among those at its cell's corners, or 0.

    This gives outlines a finer resolution than voxels. With `for_class`, any patch with the same
    propagated class is acceptable, which usually avoids sampling the colour.
    """
    nodes = find_nodes(grid.tree, point)
    cell = compute_cell(SURFACE, point)
    best_patch = 0
    is_ambiguous = False
    for corner in range(CORNER_COUNT):
        patch, _ = _get_corner_patch(grid, propagation, nodes[SURFACE], cell, corner)
        if not best_patch:
            best_patch = patch
        elif patch and patch != best_patch:
            # Unsigned indices spare Numba's check for negative ones.
            a, b = np.uint32(best_patch), np.uint32(patch)
            if not (for_class and _have_same_class(propagation, a, b)):
                is_ambiguous = True
    if not is_ambiguous:
        return best_patch

    color = compute_opponent_color(sample_color(grid, nodes, point))
    best_cost = f32(1e9)
    previous_patch = 0
    distance = ZERO
    for corner in range(CORNER_COUNT):
        patch, weight = _get_corner_patch(grid, propagation, nodes[SURFACE], cell, corner)
        if not patch:
            continue
        if patch != previous_patch:
            if for_class:
                # A label's point keeps its patch, even if training has changed its colour since.
                _, squared_distance = _find_nearest_label(propagation, patch, point)
                if squared_distance < LABEL_POINT_RADIUS_UNITS2:
                    return patch
            previous_patch = patch
            distance = compute_patch_distance(propagation.patches, patch, point, color)
        cost = distance - CORNER_WEIGHT_BONUS * f32(math.sqrt(weight))
        if cost < best_cost:
            best_patch = patch
            best_cost = cost
    return best_patch


@jitable
def _decode_top_classes(
    decoder: DecoderArrays, features: Vector
) -> tuple[tuple[int, int, int], tuple[f32, f32, f32]]:
    """Return the three classes with the highest logits, and their softmax probabilities.

    A class needs a positive logit, so untrained features give class 0.
    """
    id_1 = id_2 = id_3 = 0
    logit_1 = logit_2 = logit_3 = ZERO
    if dot(features, features) > MIN_SQUARED_FEATURE_NORM:
        for row in range(len(decoder.class_ids)):
            logit = dot(load_row(decoder.class_embeddings, row), features)
            if not logit > logit_3:
                continue
            class_id = np.int64(decoder.class_ids[np.uint64(row)])
            if logit > logit_1:
                id_1, id_2, id_3 = class_id, id_1, id_2
                logit_1, logit_2, logit_3 = logit, logit_1, logit_2
            elif logit > logit_2:
                id_2, id_3 = class_id, id_2
                logit_2, logit_3 = logit, logit_2
            else:
                id_3 = class_id
                logit_3 = logit
    if not id_1:
        return (id_1, id_2, id_3), (ZERO, ZERO, ZERO)
    max_logit = max(logit_1, NO_CLASS_LOGIT)
    no_class_mass = exp(NO_CLASS_LOGIT - max_logit)
    mass_1 = exp(logit_1 - max_logit)
    mass_2 = exp(logit_2 - max_logit) if id_2 and logit_2 - max_logit > NEGLIGIBLE_LOGIT else ZERO
    mass_3 = exp(logit_3 - max_logit) if id_3 and logit_3 - max_logit > NEGLIGIBLE_LOGIT else ZERO
    scale = ONE / (mass_1 + mass_2 + mass_3 + no_class_mass)
    return (id_1, id_2, id_3), (mass_1 * scale, mass_2 * scale, mass_3 * scale)


@jitable
def _get_propagated_class(propagation: PropagationArrays, patch: int, rank: int) -> tuple[int, f32]:
    """Return the patch's class of that `rank` and its mass, which decays with the path cost."""
    mass = exp(MASS_DECAY_PER_COST * (UNIT_MASS_COST - propagation.costs[patch, rank]))
    return np.int64(propagation.class_ids[patch, rank]), mass


@jitable
def compute_class_masses(
    grid: GridArrays, classifier: ClassifierArrays, features: Vector, point: Point
) -> tuple[CandidateIds, CandidateMasses, f32]:
    """Return the candidate classes at `point`, their masses, and the total mass.

    A class may occur more than once. The total includes the mass of "no class".
    """
    (id_1, id_2, id_3), (mass_1, mass_2, mass_3) = _decode_top_classes(classifier.decoder, features)
    propagation = classifier.propagation
    patch = find_patch(grid, propagation, point, True) if propagation.has_classes else 0
    if patch == 0:
        return (id_1, id_2, id_3, 0, 0, 0, 0), (mass_1, mass_2, mass_3, ZERO, ZERO, ZERO, ZERO), ONE
    id_4, mass_4 = _get_propagated_class(propagation, patch, 0)
    id_5, mass_5 = _get_propagated_class(propagation, patch, 1)
    id_6, mass_6 = _get_propagated_class(propagation, patch, 2)
    id_7 = np.int64(_find_nearest_label(propagation, patch, point)[0])
    mass_7 = LABEL_POINT_MASS if id_7 else ZERO
    class_ids = (id_1, id_2, id_3, id_4, id_5, id_6, id_7)
    masses = (mass_1, mass_2, mass_3, mass_4, mass_5, mass_6, mass_7)
    return class_ids, masses, ONE + mass_4 + mass_5 + mass_6 + mass_7


@jitable
def _is_ancestor(paths: Array, class_id: int, other_id: int, start_depth: int) -> bool:
    """Return whether a class is `other_id` or its ancestor. Paths agree above `start_depth`."""
    is_prefix = True
    for depth in range(start_depth, paths.shape[1]):
        is_prefix &= paths[class_id, depth] == 0 or paths[class_id, depth] == paths[other_id, depth]
    return is_prefix


@jitable
def _select_child(
    paths: Array, class_ids: CandidateIds, masses: CandidateMasses, parent: int, depth: int
) -> tuple[int, f32, f32]:
    """Return the child of `parent` that leads to the candidate with the most support.

    A candidate's support is its own mass and that of its ancestors below `parent`. Also returns
    the mass of that child's subtree, and that of all the children's subtrees.
    """
    best_child = 0
    best_support = best_mass = children_mass = ZERO
    for i in range(len(class_ids)):
        if masses[i] == 0 or (depth and paths[class_ids[i], depth - 1] != parent):
            continue
        child = paths[class_ids[i], depth]
        if child == 0:
            continue
        children_mass += masses[i]
        mass = support = ZERO
        for j in range(len(class_ids)):
            if masses[j] > 0 and paths[class_ids[j], depth] == child:
                mass += masses[j]
                is_supporting = _is_ancestor(paths, class_ids[j], class_ids[i], depth + 1)
                support += masses[j] if is_supporting else ZERO
        if support > best_support:
            best_child = np.int64(child)
            best_support = support
            best_mass = mass
    return best_child, best_mass, children_mass


@jitable
def classify_point(
    grid: GridArrays, classifier: ClassifierArrays, features: Vector, point: Point
) -> tuple[int, f32]:
    """Return the class at `point`, or 0, and its probability.

    At each level of the tree, the branch with the best single class wins. Two unlikely siblings
    thus do not outweigh a likely class elsewhere, and nesting classes changes no result. A
    parent's own mass is divided among its children. If they have too little, it is the result.
    """
    class_ids, masses, total_mass = compute_class_masses(grid, classifier, features, point)
    paths = classifier.paths
    if paths.shape[1] == 1:  # the fast path: flat classes, of which one has most of the mass
        top_id = class_ids[0] if masses[0] > masses[TOP_CLASS_COUNT] else class_ids[TOP_CLASS_COUNT]
        leader = np.int64(paths[top_id, 0])
        leader_mass = other_mass = ZERO
        for i in range(len(class_ids)):
            is_leader = paths[np.uint32(class_ids[i]), 0] == leader
            leader_mass += masses[i] if is_leader else ZERO
            other_mass += ZERO if is_leader else masses[i]
        if leader_mass > other_mass:
            return leader, min(leader_mass / total_mass, ONE) if leader else ZERO

    node = 0
    probability = ONE
    for depth in range(classifier.depth):
        child, child_mass, children_mass = _select_child(paths, class_ids, masses, node, depth)
        if child == 0 or (depth and children_mass < min(MIN_CHILD_MASS, HALF * total_mass)):
            break
        node = child
        probability = probability * child_mass / (children_mass if depth else total_mass)
        total_mass = child_mass
    return node, min(probability, ONE) if node else ZERO
