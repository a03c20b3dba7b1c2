"""The directed, weighted graph over which labels propagate."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.segmentation.parameters import EdgeCostParameters
from sem_nerf_ros.segmentation.patch_layout import CENTER, LOG_AREA_RATIO, MERGE_HEIGHT

# Costs are positive multiples of this. Their float32 sums are then exact, so shortest paths do not
# depend on the order in which they are found.
COST_RESOLUTION = 2.0**-16


class WeightedAdjacency(NamedTuple):
    """Compressed sparse rows: the edges from patch `i` are `starts[i]:starts[i + 1]`."""

    starts: np.ndarray
    targets: np.ndarray
    costs: np.ndarray
    reverse_costs: np.ndarray  # from the target to the source


@jitable
def _compute_crossing_cost(
    height: float, log_area_ratio: float, parameters: EdgeCostParameters
) -> float:
    """Return the cost of crossing a boundary, where the ratio is target area / source area.

    It is higher from a small region into a large one, so that a switch's label does not leak
    onto its wall, however faint their boundary is.
    """
    if height < parameters.leak_min_height:
        return 0.0
    boundary_height = max(height - parameters.boundary_min_height, 0)
    area_factor = math.exp(parameters.boundary_area_exponent * log_area_ratio)
    boundary_cost = parameters.boundary_weight * boundary_height**2 * area_factor
    leak_height = min(height - parameters.leak_min_height, parameters.leak_height_range)
    leak_ratio = max(log_area_ratio - parameters.leak_min_log_area_ratio, 0)
    return boundary_cost + parameters.leak_weight * leak_height * leak_ratio


@jitable
def _round_cost(cost: float) -> float:
    return max(np.rint(cost / COST_RESOLUTION), 1) * COST_RESOLUTION


@jitable
def _append_edges(
    adjacency: WeightedAdjacency, next_edges: Array, a: int, b: int, costs: tuple[float, float]
) -> None:
    """`costs` are from `a` to `b`, and from `b` to `a`."""
    for source, target, direction in ((a, b, 0), (b, a, 1)):
        edge = next_edges[source]
        adjacency.targets[edge] = target
        adjacency.costs[edge] = _round_cost(costs[direction])
        adjacency.reverse_costs[edge] = _round_cost(costs[1 - direction])
        next_edges[source] += 1


@HostFunction
def build_adjacency(
    patches: Array,
    links: Array,
    merges: Array,
    similar_pairs: Array,
    similarity_costs: Array,
    parameters: EdgeCostParameters,
) -> WeightedAdjacency:
    """Return both directions of each of the `links`, and of the (m, 2) `similar_pairs`."""
    degrees = np.zeros(len(patches) + 1, np.int64)  # shifted by one, so that the sums start at 0
    for pairs in (links, similar_pairs):
        for pair in range(len(pairs)):
            degrees[pairs[pair, 0] + 1] += 1
            degrees[pairs[pair, 1] + 1] += 1
    starts = np.cumsum(degrees)
    costs = np.empty(starts[-1], np.float32)
    adjacency = WeightedAdjacency(
        starts, np.empty(len(costs), np.int32), costs, np.empty_like(costs)
    )
    next_edges = starts.copy()
    for link in range(len(links)):
        a, b = links[link, 0], links[link, 1]
        squared_length = 0.0
        for column in range(CENTER, CENTER + 3):
            squared_length += (patches[a, column] - patches[b, column]) ** 2
        length_cost = parameters.cost_per_unit * math.sqrt(squared_length)
        height = merges[link, MERGE_HEIGHT]
        forward_cost = _compute_crossing_cost(height, merges[link, LOG_AREA_RATIO], parameters)
        backward_cost = _compute_crossing_cost(height, -merges[link, LOG_AREA_RATIO], parameters)
        _append_edges(
            adjacency, next_edges, a, b, (length_cost + forward_cost, length_cost + backward_cost)
        )
    for pair in range(len(similar_pairs)):
        a, b = similar_pairs[pair, 0], similar_pairs[pair, 1]
        _append_edges(adjacency, next_edges, a, b, (similarity_costs[pair], similarity_costs[pair]))
    return adjacency


@HostFunction
def mask_changed_patches(old: WeightedAdjacency, new: WeightedAdjacency) -> Array:
    """Return which of the patches of `new` have other edges than in `old`, or are not in it."""
    is_changed = np.ones(len(new.starts) - 1, np.bool_)
    for patch in range(len(old.starts) - 1):
        offset = new.starts[patch] - old.starts[patch]
        if new.starts[patch + 1] - old.starts[patch + 1] == offset:
            is_same = True
            for edge in range(old.starts[patch], old.starts[patch + 1]):
                is_same &= old.targets[edge] == new.targets[edge + offset]
                is_same &= old.costs[edge] == new.costs[edge + offset]
                is_same &= old.reverse_costs[edge] == new.reverse_costs[edge + offset]
            is_changed[patch] = not is_same
    return is_changed
