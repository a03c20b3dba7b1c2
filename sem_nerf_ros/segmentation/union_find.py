"""Disjoint sets, stored as an array of parent indices."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable


@jitable
def find_root(parents: Array, element: int) -> int:
    """Return the representative of the set that contains `element`, with path halving."""
    while parents[element] != element:
        parents[element] = parents[parents[element]]
        element = parents[element]
    return element


@HostFunction
def label_components(node_count: int, edges: Array, is_enabled: Array) -> Array:
    """Return each node's connected component, numbered in the order of their lowest nodes.

    The first two columns of `edges` are nodes. Only the rows in the mask `is_enabled` connect.
    """
    parents = np.arange(node_count)
    for edge in range(len(edges)):
        if is_enabled[edge]:
            root_a = find_root(parents, edges[edge, 0])
            root_b = find_root(parents, edges[edge, 1])
            parents[max(root_a, root_b)] = min(root_a, root_b)
    components = np.zeros(node_count, np.int64)
    component_count = 0
    for node in range(node_count):
        if parents[node] == node:
            components[node] = component_count
            component_count += 1
        else:
            components[node] = components[parents[node]]
    return components
