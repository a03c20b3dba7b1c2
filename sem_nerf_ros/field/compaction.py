"""Releasing blocks. Slots and nodes are renumbered, so that both stay dense."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sem_nerf_ros.field.blocks import (
    COARSE,
    DETAIL,
    GEOMETRY_LAYER,
    LEVEL_COLUMN,
    LEVEL_SHIFTS,
    MIDDLE,
    NODES,
    ROWS,
    SEMANTIC_LAYER,
    SLOTS,
    SURFACE,
    Blocks,
)
from sem_nerf_ros.field.grid import SparseGrid


class Renumbering(NamedTuple):
    nodes: np.ndarray  # the new number of each old node, 0 if it was removed
    sources: np.ndarray  # the slots of the geometry layer that were moved
    targets: np.ndarray  # the freed slots that they were moved to
    slots: int  # the new slot count of the geometry layer


def find_children(blocks: Blocks, nodes: np.ndarray) -> np.ndarray:
    """Return the existing children of `nodes`."""
    children = _get_children(blocks, nodes).ravel()
    return children[children > 0]


def release_slots(
    grid: SparseGrid, geometry_nodes: np.ndarray, semantic_nodes: np.ndarray
) -> Renumbering:
    """Free the slots of some nodes in each layer, then remove the nodes that are left empty."""
    blocks = grid.blocks
    sources, targets = _free_slots(grid, geometry_nodes, GEOMETRY_LAYER)
    _free_slots(grid, semantic_nodes, SEMANTIC_LAYER)
    blocks.tree.measured[geometry_nodes] = 0
    _update_solid_masks(blocks, geometry_nodes)
    grid.invalidate_arrays()
    is_retained = _mask_retained_nodes(blocks, np.union1d(geometry_nodes, semantic_nodes))
    new_nodes = _compact_nodes(blocks, is_retained)
    return Renumbering(new_nodes, sources, targets, blocks.count_slots(GEOMETRY_LAYER))


def _get_children(blocks: Blocks, nodes: np.ndarray) -> np.ndarray:
    """Return the (n, 64) children of `nodes`, with 0 for a missing one."""
    return blocks.tree.children[blocks.tree.child_row[nodes]]


def _find_parents(blocks: Blocks, nodes: np.ndarray, level: int) -> np.ndarray:
    """Return the parent of each of `nodes`, which are all of `level`."""
    shift = LEVEL_SHIFTS[level - 1] - LEVEL_SHIFTS[level]
    parent_indices = blocks.tree.block_index[nodes] >> shift
    parent_indices[:, LEVEL_COLUMN] = level - 1
    return blocks.find_nodes(parent_indices)


def _free_slots(grid: SparseGrid, nodes: np.ndarray, layer: int) -> tuple[np.ndarray, np.ndarray]:
    """Move the last slots of `layer` into those of `nodes`. Return the sources and targets."""
    blocks = grid.blocks
    freed_slots = np.setdiff1d(blocks.get_slots(nodes, layer), 0).astype(np.int64)
    if not len(freed_slots):
        return freed_slots, freed_slots
    old_count = blocks.count_slots(layer)
    new_count = old_count - len(freed_slots)
    sources = np.setdiff1d(np.arange(new_count, old_count), freed_slots, assume_unique=True)
    targets = freed_slots[freed_slots < new_count]
    for name, layout in grid.layouts.items():
        if layout.layer == layer:
            values = grid.get_block_view(name)
            values[grid.device.put(targets)] = values[grid.device.put(sources)]
            values[new_count:] = 0
    new_slots = np.arange(old_count, dtype=np.int32)
    new_slots[freed_slots] = 0
    new_slots[sources] = targets
    links = blocks.tree.links[: len(blocks), layer]
    links[nodes] = 0
    links[:] = new_slots.take(links)
    blocks.counts[SLOTS + layer] = new_count
    return sources, targets


def _update_solid_masks(blocks: Blocks, freed_nodes: np.ndarray) -> None:
    """Recompute `BlockTree.solid` for the ancestors of the surface blocks in `freed_nodes`."""
    tree = blocks.tree
    nodes = freed_nodes[tree.block_index[freed_nodes, LEVEL_COLUMN] == SURFACE]
    for level in (MIDDLE, COARSE):
        nodes = np.unique(_find_parents(blocks, nodes, level + 1))
        children = _get_children(blocks, nodes)
        if level == MIDDLE:
            is_solid = blocks.get_slots(children, GEOMETRY_LAYER) != 0
        else:
            is_solid = tree.solid[children] != 0
        tree.solid[nodes] = np.packbits(is_solid, axis=1, bitorder="little").view(np.int64).ravel()


def _mask_retained_nodes(blocks: Blocks, candidates: np.ndarray) -> np.ndarray:
    """Return a mask that is False for `candidates` and ancestors without a slot or a child.

    Coarse nodes are few, and are always retained.
    """
    tree = blocks.tree
    is_retained = np.ones(len(blocks), bool)
    is_retained[0] = False  # a missing child does not retain its parent
    for level in (DETAIL, SURFACE, MIDDLE):
        nodes = candidates[tree.block_index[candidates, LEVEL_COLUMN] == level]
        has_slot = tree.links[nodes, :, 0].any(axis=1)
        has_child = is_retained[_get_children(blocks, nodes)].any(axis=1)
        empty_nodes = nodes[~(has_slot | has_child)]
        is_retained[empty_nodes] = False
        candidates = np.union1d(candidates, _find_parents(blocks, empty_nodes, level))
    is_retained[0] = True
    return is_retained


def _compact_nodes(blocks: Blocks, is_retained: np.ndarray) -> np.ndarray:
    """Remove the other nodes, and return the new number of each old node.

    The order is preserved, since a stored grid lists parents before their children.
    """
    tree = blocks.tree
    row_count = int(blocks.counts[ROWS])
    new_nodes = np.where(is_retained, np.cumsum(is_retained) - 1, 0).astype(np.int32)
    child_rows = tree.child_row[: len(blocks)]
    is_row_retained = np.ones(row_count, bool)
    is_row_retained[child_rows[~is_retained]] = False
    is_row_retained[0] = True
    child_rows[:] = (np.cumsum(is_row_retained) - 1).take(child_rows)
    tree.children[:row_count] = new_nodes.take(tree.children[:row_count])
    tree.root_nodes[:] = new_nodes.take(tree.root_nodes)
    blocks.counts[ROWS] = _compact_rows(tree.children, is_row_retained)
    for array in (tree.child_row, tree.links, tree.block_index, tree.solid, tree.measured):
        blocks.counts[NODES] = _compact_rows(array, is_retained)
    return new_nodes


def _compact_rows(array: np.ndarray, is_retained: np.ndarray) -> int:
    """Move the retained rows to the start of `array`, zero the others, and return their count."""
    rows = array[: len(is_retained)].compress(is_retained, axis=0)
    array[: len(rows)] = rows
    array[len(rows) : len(is_retained)] = 0
    return len(rows)
