"""Finds where a round robot can drive, and where it should stand to face an object."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import dijkstra

from sem_nerf_ros.navigation.detection import Detection
from sem_nerf_ros.navigation.geometry import Geometry
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, GridLayout
from sem_nerf_ros.navigation.occupancy import Occupancy
from sem_nerf_ros.navigation.room_segmentation import get_floor_plan

MAX_START_DISTANCE_M = 1.0  # from a start to the nearest cell that the robot fits in
OTHER_START_COST_M = 1000.0  # makes any path from the first start the shorter one
PREFERRED_GAP_M = 0.25  # between the robot's outline and the object's box
MAX_GAP_M = 0.7
MIN_MOUNTED_HEIGHT_M = 1.0  # an object above it, such as a picture, may hang behind furniture
MAX_MOUNTED_GAP_M = 1.5
PREFERRED_CLEARANCE_M = 0.15  # between the robot's outline and anything but free space
CLEARANCE_WEIGHT = 2.0
CENTER_DISTANCE_WEIGHT = 0.3  # prefers the middle of a long side
OTHER_ROOM_COST = 0.5  # of looking in through a doorway
PATH_LENGTH_WEIGHT = 0.05
MIN_FRONT_NORMAL_LENGTH = 0.6  # of the mean normal of an object that has one face, as a picture
MIN_FRONT_COS = 0.2
SIGHT_SAMPLE_COUNT = 48
SIGHT_BOX_MARGIN_M = 0.15  # a wall this near the box may be the object itself
SIGHT_BATCH_SIZE = 64
FORWARD_STEPS = ((0, 1), (1, -1), (1, 0), (1, 1))  # rows and columns


@dataclass(frozen=True)
class Reach:
    layout: GridLayout
    robot_radius_m: float
    path_lengths_m: np.ndarray  # (h, w) from the start; infinite where the robot cannot get
    clearances_m: np.ndarray  # (h, w) from the robot's outline to the nearest cell that is not free


@dataclass(frozen=True)
class Stance:
    position: np.ndarray  # (2,) in the level frame
    yaw: float
    path_length_m: float


def compute_reach(
    occupancy: Occupancy, is_keep_out: np.ndarray, robot_radius_m: float, starts: np.ndarray
) -> Reach:
    """Search the free cells from the (k, 3) `starts`, clear of the (h, w) `is_keep_out`."""
    layout = occupancy.layout
    obstacle_distances_m = layout.compute_distances((occupancy.cells == OCCUPIED) | is_keep_out)
    is_open = (occupancy.cells == FREE) & (obstacle_distances_m > robot_radius_m)
    rows, columns = np.nonzero(is_open)
    node_count = len(rows)  # also the index of a virtual node that is linked to the starts
    nodes = np.full(layout.shape, -1, np.int32)
    nodes[rows, columns] = np.arange(node_count)
    padded_nodes = np.pad(nodes, 1, constant_values=-1)

    start_costs_m: dict[int, float] = {}
    for index, start in enumerate(starts):
        if (node := _find_start_node(layout, nodes, start)) is not None:
            start_costs_m.setdefault(node, OTHER_START_COST_M if index else layout.resolution_m)
    sources = [np.full(len(start_costs_m), node_count)]
    targets = [np.array(list(start_costs_m), np.int32)]
    lengths_m = [np.array(list(start_costs_m.values()))]
    for row_step, column_step in FORWARD_STEPS:
        neighbors = padded_nodes[rows + 1 + row_step, columns + 1 + column_step]
        sources.append(np.flatnonzero(neighbors >= 0))
        targets.append(neighbors[sources[-1]])
        step_m = np.hypot(row_step, column_step) * layout.resolution_m
        lengths_m.append(np.full(len(sources[-1]), step_m))
    edges = np.concatenate(sources), np.concatenate(targets)
    graph = coo_matrix((np.concatenate(lengths_m), edges), shape=(node_count + 1,) * 2)

    path_lengths_m = np.full(layout.shape, np.inf, np.float32)
    path_lengths_m[rows, columns] = dijkstra(graph, directed=False, indices=node_count)[:-1]
    clearances_m = layout.compute_distances(occupancy.cells != FREE) - robot_radius_m
    return Reach(layout, robot_radius_m, path_lengths_m, clearances_m)


def find_object_stance(geometry: Geometry, reach: Reach, detection: Detection) -> Stance | None:
    """Return the best reachable position from which no wall hides the object."""
    box = detection.box
    is_mounted = geometry.heights[detection.point_indices].min() >= MIN_MOUNTED_HEIGHT_M
    max_gap_m = MAX_MOUNTED_GAP_M if is_mounted else MAX_GAP_M
    radius_m = np.linalg.norm(box.size[:2]) / 2 + reach.robot_radius_m + max_gap_m
    window = reach.layout.find_window(box.center, radius_m)
    rows, columns = np.nonzero(np.isfinite(reach.path_lengths_m[window]))
    cells = rows + window[0].start, columns + window[1].start
    positions = reach.layout.compute_centers(*cells)
    offsets = positions - box.center[:2]
    distances_m = np.linalg.norm(offsets, axis=1)
    gaps_m = np.linalg.norm(box.compute_gaps(positions), axis=1) - reach.robot_radius_m
    is_valid = (gaps_m <= max_gap_m) & (distances_m >= reach.robot_radius_m)
    plan = get_floor_plan(geometry)
    is_on_wall = plan.is_wall[plan.layout.find_cells(box.center)]
    front = geometry.normals[detection.point_indices, :2].mean(axis=0)
    if is_on_wall and (front_length := np.linalg.norm(front)) >= MIN_FRONT_NORMAL_LENGTH:
        is_valid &= offsets @ front >= MIN_FRONT_COS * front_length * distances_m

    costs = np.abs(gaps_m - PREFERRED_GAP_M) + CENTER_DISTANCE_WEIGHT * distances_m
    costs += _compute_cell_costs(reach, cells)
    room_index = plan.find_room_indices(box.center[:2] + SIGHT_BOX_MARGIN_M * front)
    costs += OTHER_ROOM_COST * (plan.find_room_indices(positions) != room_index)
    candidates = np.flatnonzero(is_valid)[np.argsort(costs[is_valid], kind="stable")]
    fractions = np.linspace(0, 1, SIGHT_SAMPLE_COUNT)[:, None]
    for start in range(0, len(candidates), SIGHT_BATCH_SIZE):
        batch = candidates[start : start + SIGHT_BATCH_SIZE]
        samples = box.center[:2] + offsets[batch, None] * fractions
        is_outside = box.compute_gaps(samples).max(axis=-1) > SIGHT_BOX_MARGIN_M
        is_hidden = (plan.is_wall[plan.layout.find_cells(samples)] & is_outside).any(axis=1)
        if not is_hidden.all():
            best = batch[is_hidden.argmin()]
            yaw = float(np.arctan2(-offsets[best, 1], -offsets[best, 0]))
            return Stance(positions[best], yaw, float(reach.path_lengths_m[cells][best]))
    return None


def find_room_stance(geometry: Geometry, reach: Reach, room_index: int) -> Stance | None:
    """Return the reachable position nearest to the room's centre, facing the bulk of the room."""
    plan = get_floor_plan(geometry)
    positions = plan.layout.compute_centers(*np.nonzero(plan.room_indices == room_index))
    cells = reach.layout.find_cells(positions)
    costs = np.linalg.norm(positions - plan.centers[room_index - 1], axis=1)
    costs += _compute_cell_costs(reach, cells)
    best = costs.argmin()
    if not np.isfinite(costs[best]):
        return None
    x, y = positions.mean(axis=0) - positions[best]
    return Stance(
        positions[best], float(np.arctan2(y, x)), float(reach.path_lengths_m[cells][best])
    )


def _compute_cell_costs(reach: Reach, cells: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    shortfalls_m = np.maximum(PREFERRED_CLEARANCE_M - reach.clearances_m[cells], 0)
    return CLEARANCE_WEIGHT * shortfalls_m + PATH_LENGTH_WEIGHT * reach.path_lengths_m[cells]


def _find_start_node(layout: GridLayout, nodes: np.ndarray, start: np.ndarray) -> int | None:
    window = layout.find_window(start, MAX_START_DISTANCE_M)
    rows, columns = np.nonzero(nodes[window] >= 0)
    positions = layout.compute_centers(rows + window[0].start, columns + window[1].start)
    distances_m = np.linalg.norm(positions - start[:2], axis=1)
    if distances_m.min(initial=np.inf) > MAX_START_DISTANCE_M:
        return None
    nearest = distances_m.argmin()
    return int(nodes[window][rows[nearest], columns[nearest]])
