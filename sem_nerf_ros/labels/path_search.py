"""Dijkstra's algorithm for several classes at once, with insertion and deletion of seeds.

A patch's row holds the TOP_CLASS_COUNT classes with the lowest (path cost, class id), among those
under MAX_PATH_COST and within MAX_COST_MARGIN of the lowest. Sums of edge costs are exact, so the
rows are a function of the graph and the set of seeds, whatever the order of the updates.
"""

from __future__ import annotations

import heapq

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.labels.classification import TOP_CLASS_COUNT
from sem_nerf_ros.segmentation.edge_costs import WeightedAdjacency

MAX_PATH_COST = np.float32(24)
MAX_COST_MARGIN = np.float32(3)  # a path ends where another class is cheaper by this much


def create_unreached_paths(patch_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (patch_count, TOP_CLASS_COUNT) class ids of 0 and infinite costs."""
    shape = (patch_count, TOP_CLASS_COUNT)
    return np.zeros(shape, np.int32), np.full(shape, np.inf, np.float32)


@jitable
def _is_before(cost: float, class_id: int, other_cost: float, other_id: int) -> bool:
    return cost < other_cost or (cost == other_cost and class_id < other_id)


@jitable
def _find_rank(class_ids: Array, patch: int, class_id: int) -> int:
    """Return the rank of `class_id` in the patch's row, or the last rank if it is absent."""
    rank = 0
    while rank < TOP_CLASS_COUNT - 1 and class_ids[patch, rank] != class_id:
        rank += 1
    return rank


@jitable
def _relax_patch(class_ids: Array, costs: Array, patch: int, class_id: int, cost: float) -> bool:
    """Insert a path into the patch's sorted row. Returns whether the row changed."""
    if not cost < min(costs[patch, 0] + MAX_COST_MARGIN, MAX_PATH_COST):
        return False
    rank = _find_rank(class_ids, patch, class_id)
    if not _is_before(cost, class_id, costs[patch, rank], class_ids[patch, rank]):
        return False
    while rank and _is_before(cost, class_id, costs[patch, rank - 1], class_ids[patch, rank - 1]):
        class_ids[patch, rank] = class_ids[patch, rank - 1]
        costs[patch, rank] = costs[patch, rank - 1]
        rank -= 1
    class_ids[patch, rank] = class_id
    costs[patch, rank] = cost
    for rank in range(1, TOP_CLASS_COUNT):
        if costs[patch, rank] >= costs[patch, 0] + MAX_COST_MARGIN:
            class_ids[patch, rank] = 0
            costs[patch, rank] = np.inf
    return True


@jitable
def _remove_path(class_ids: Array, costs: Array, patch: int, class_id: int, cost: float) -> bool:
    """Remove the entry of `class_id` from the patch's row if it has exactly `cost`."""
    first_rank = _find_rank(class_ids, patch, class_id)
    if class_ids[patch, first_rank] != class_id or costs[patch, first_rank] != cost:
        return False
    for rank in range(first_rank, TOP_CLASS_COUNT - 1):
        class_ids[patch, rank] = class_ids[patch, rank + 1]
        costs[patch, rank] = costs[patch, rank + 1]
    class_ids[patch, TOP_CLASS_COUNT - 1] = 0
    costs[patch, TOP_CLASS_COUNT - 1] = np.inf
    return True


@HostFunction
def remove_paths(
    adjacency: WeightedAdjacency,
    class_ids: Array,
    costs: Array,
    source_patches: Array,
    source_class_ids: Array,
) -> Array:
    """Remove the int32 sources' entries, and every entry that has a shortest path through one.

    Returns their patches, which must then be passed to `relax_from_seeds` as `incomplete_patches`.
    """
    removed = [(np.float32(0), np.int32(0), np.int32(0)) for _ in range(0)]  # typed, and empty
    for patch, class_id in zip(source_patches, source_class_ids):
        cost = costs[patch, _find_rank(class_ids, patch, class_id)]
        if class_id and _remove_path(class_ids, costs, patch, class_id, cost):
            removed.append((cost, patch, class_id))
    index = 0
    while index < len(removed):
        cost, patch, class_id = removed[index]
        index += 1
        for edge in range(adjacency.starts[patch], adjacency.starts[patch + 1]):
            target = adjacency.targets[edge]
            target_cost = cost + adjacency.costs[edge]
            if _remove_path(class_ids, costs, target, class_id, target_cost):
                removed.append((target_cost, target, class_id))
    return np.array([entry[1] for entry in removed])


@HostFunction
def relax_from_seeds(
    adjacency: WeightedAdjacency,
    class_ids: Array,
    costs: Array,
    seed_patches: Array,
    seed_class_ids: Array,
    incomplete_patches: Array,
) -> Array:
    """Update `class_ids` and `costs` from additional int32 seeds, and return the changed patches.

    The rows of `incomplete_patches` are also filled in from their neighbours. Only the patches
    whose paths improve are visited, and the result may repeat a patch.
    """
    heap = [(np.float32(0), np.int32(0), np.int32(0)) for _ in range(0)]  # typed, and empty
    for patch, class_id in zip(seed_patches, seed_class_ids):
        if patch and _relax_patch(class_ids, costs, patch, class_id, np.float32(0)):
            heap.append((np.float32(0), patch, class_id))
    for patch in incomplete_patches:
        for edge in range(adjacency.starts[patch], adjacency.starts[patch + 1]):
            source = adjacency.targets[edge]
            for rank in range(TOP_CLASS_COUNT):
                cost = costs[source, rank] + adjacency.reverse_costs[edge]
                class_id = class_ids[source, rank]
                if _relax_patch(class_ids, costs, patch, class_id, cost):
                    heap.append((cost, patch, class_id))
    heapq.heapify(heap)
    changed_patches = [np.int32(0) for _ in range(0)]
    while heap:
        cost, patch, class_id = heapq.heappop(heap)
        rank = _find_rank(class_ids, patch, class_id)
        if class_ids[patch, rank] != class_id or costs[patch, rank] != cost:
            continue
        changed_patches.append(patch)
        for edge in range(adjacency.starts[patch], adjacency.starts[patch + 1]):
            target = adjacency.targets[edge]
            target_cost = cost + adjacency.costs[edge]
            if _relax_patch(class_ids, costs, target, class_id, target_cost):
                heapq.heappush(heap, (target_cost, target, class_id))
    return np.array(changed_patches)
