"""The sparse tree of 4x4x4 blocks that records which parts of space hold values.

Kernels measure length in *grid units*: the voxel spacing of the finest level, which is half of
`voxel_size`. The lattice points of a level lie at multiples of its spacing. The coarsest blocks
are in a hash table, so the grid has no bounds; each finer block is a child of the block that
contains it. A *node* is the number of a block in the tree. It can own a *slot* of 64 voxels in
each of two layers. Node 0 and slot 0 mean "none".

A *block index* is a row of x, y, z and level, with x, y and z counted in blocks of that level.
Voxels within a block, and children within a parent, are numbered x | y << 2 | z << 4.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.compute.device import HOST, Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable

COARSE, MIDDLE, SURFACE, DETAIL = range(4)
LEVEL_COUNT = 4
LEVEL_SHIFTS = (5, 3, 1, 0)  # log2 of each level's voxel spacing in units
GEOMETRY_LAYER, SEMANTIC_LAYER = range(2)  # geometry with colour, and class features
LAYER_COUNT = 2
BLOCK_SHIFT = 2  # log2 of BLOCK_SIDE
BLOCK_SIDE = 4  # voxels
VOXELS_PER_BLOCK = 64
CORNER_COUNT = 8  # bits 0, 1 and 2 of a corner's number are its offsets in x, y and z
SURFACE_VOXEL_UNITS = 1 << LEVEL_SHIFTS[SURFACE]
SURFACE_BLOCK_SHIFT = LEVEL_SHIFTS[SURFACE] + BLOCK_SHIFT
SURFACE_BLOCK_UNITS = 1 << SURFACE_BLOCK_SHIFT
LEVEL_COLUMN = 3  # of a block index
# Farther from the origin, float32 positions are coarser than a tenth of a unit.
MAX_COORDINATE_UNITS = 1 << 20
# The entries of `Blocks.counts`. The slot count of a layer is at SLOTS + layer.
NODES, ROOTS, ROWS, SLOTS = range(4)

ROOT_SHIFT = LEVEL_SHIFTS[COARSE] + BLOCK_SHIFT
_ROOT_KEY_BITS = 15  # for each coordinate
_ROOT_KEY_OFFSET = 1 << (_ROOT_KEY_BITS - 1)  # makes coordinates non-negative
_SORT_KEY_OFFSET = 1 << 19
_INITIAL_NODE_CAPACITY = 1 << 16

Nodes = tuple[int, int, int, int]  # the node that contains a point, at each level


class BlockTree(NamedTuple):
    root_keys: Array  # (2^n,) a hash table with open addressing
    root_nodes: Array  # (2^n,)
    child_row: Array  # (nodes,) a row of `children`, 0 for a leaf
    children: Array  # (rows, 64)
    links: Array  # (nodes, layers, 8) slots of the block and its neighbours towards +x, +y, +z
    block_index: Array  # (nodes, 4)
    solid: Array  # (nodes,) a bit for each child that is, or contains, a surface block
    measured: Array  # (nodes,) 1 where the surface comes from a depth image


@jitable
def hash_coordinates(x: int, y: int, z: int) -> int:
    """Return the spatial hash of a lattice point: the XOR of products with large primes."""
    return x * 73856093 ^ y * 19349663 ^ z * 83492791


@jitable
def _probe_root_table(tree: BlockTree, x: int, y: int, z: int) -> tuple[int, int]:
    """Return the table position of a coarse block, or the free position for it, and its key."""
    key = x + _ROOT_KEY_OFFSET
    key = (key << _ROOT_KEY_BITS) | (y + _ROOT_KEY_OFFSET)
    key = (key << _ROOT_KEY_BITS) | (z + _ROOT_KEY_OFFSET)
    mask = len(tree.root_keys) - 1
    position = hash_coordinates(x, y, z) & mask
    while tree.root_keys[np.uint64(position)] != key and tree.root_nodes[np.uint64(position)] != 0:
        position = (position + 1) & mask
    return position, key


@jitable
def compute_child_index(level: int, x: int, y: int, z: int) -> int:
    """Return the number, within its parent, of the block of `level` at a position in units."""
    shift = LEVEL_SHIFTS[level] + BLOCK_SHIFT
    mask = (1 << (LEVEL_SHIFTS[level - 1] - LEVEL_SHIFTS[level])) - 1
    return ((x >> shift) & mask) | ((y >> shift) & mask) << 2 | ((z >> shift) & mask) << 4


@jitable
def find_child(tree: BlockTree, parent: int, level: int, x: int, y: int, z: int) -> int:
    row = np.uint32(tree.child_row[np.uint32(parent)])
    return tree.children[row, np.uint32(compute_child_index(level, x, y, z))]


@jitable
def find_root(tree: BlockTree, x: int, y: int, z: int) -> int:
    position, _ = _probe_root_table(tree, x >> ROOT_SHIFT, y >> ROOT_SHIFT, z >> ROOT_SHIFT)
    return tree.root_nodes[np.uint64(position)]


@jitable
def locate_nodes(tree: BlockTree, x: int, y: int, z: int) -> Nodes:
    """Return the nodes that contain a position in whole units."""
    coarse = find_root(tree, x, y, z)
    middle = find_child(tree, coarse, MIDDLE, x, y, z)
    surface = find_child(tree, middle, SURFACE, x, y, z)
    detail = find_child(tree, surface, DETAIL, x, y, z)
    return coarse, middle, surface, detail


@jitable
def get_slot(tree: BlockTree, node: int, layer: int) -> int:
    return tree.links[np.uint32(node), layer, 0]


@jitable
def get_block_origin(block_indices: Array, row: int, side: int) -> tuple[int, int, int]:
    """Return the lowest corner, in units, of a block whose level has blocks of `side` units."""
    return block_indices[row, 0] * side, block_indices[row, 1] * side, block_indices[row, 2] * side


@jitable
def _add_node(tree: BlockTree, counts: Array, level: int, x: int, y: int, z: int) -> int:
    node = counts[NODES]
    counts[NODES] += 1
    shift = LEVEL_SHIFTS[level] + BLOCK_SHIFT
    tree.block_index[node, 0] = x >> shift
    tree.block_index[node, 1] = y >> shift
    tree.block_index[node, 2] = z >> shift
    tree.block_index[node, LEVEL_COLUMN] = level
    return node


@jitable
def _ensure_node(tree: BlockTree, counts: Array, level: int, x: int, y: int, z: int) -> int:
    """Return the node of `level` at a position in units. Create it and its ancestors if missing."""
    position, key = _probe_root_table(tree, x >> ROOT_SHIFT, y >> ROOT_SHIFT, z >> ROOT_SHIFT)
    if tree.root_nodes[position] == 0:
        tree.root_keys[position] = key
        tree.root_nodes[position] = _add_node(tree, counts, COARSE, x, y, z)
        counts[ROOTS] += 1
    node = tree.root_nodes[position]
    for child_level in range(1, level + 1):
        if tree.child_row[node] == 0:
            tree.child_row[node] = counts[ROWS]
            counts[ROWS] += 1
        row = tree.child_row[node]
        child_index = compute_child_index(child_level, x, y, z)
        if tree.children[row, child_index] == 0:
            tree.children[row, child_index] = _add_node(tree, counts, child_level, x, y, z)
        node = tree.children[row, child_index]
    return node


@jitable
def _ensure_slot(tree: BlockTree, counts: Array, node: int, layer: int) -> None:
    """Give `node` a slot in `layer` if it has none, and link it with its neighbours."""
    if tree.links[node, layer, 0] != 0:
        return
    slot = counts[SLOTS + layer]
    counts[SLOTS + layer] += 1
    tree.links[node, layer, 0] = slot
    level = tree.block_index[node, LEVEL_COLUMN]
    side = BLOCK_SIDE << LEVEL_SHIFTS[level]
    x, y, z = get_block_origin(tree.block_index, node, side)
    if layer == GEOMETRY_LAYER and level == SURFACE:
        ancestors = locate_nodes(tree, x, y, z)
        tree.solid[ancestors[COARSE]] |= 1 << compute_child_index(MIDDLE, x, y, z)
        tree.solid[ancestors[MIDDLE]] |= 1 << compute_child_index(SURFACE, x, y, z)
    for corner in range(1, CORNER_COUNT):
        dx, dy, dz = (corner & 1) * side, (corner >> 1 & 1) * side, (corner >> 2) * side
        next_node = locate_nodes(tree, x + dx, y + dy, z + dz)[level]
        tree.links[node, layer, corner] = tree.links[next_node, layer, 0]
        previous_node = locate_nodes(tree, x - dx, y - dy, z - dz)[level]
        if tree.links[previous_node, layer, 0] != 0:
            tree.links[previous_node, layer, corner] = slot


@HostFunction
def _insert_blocks(
    tree: BlockTree, counts: Array, block_indices: Array, layer_mask: int, nodes: Array, start: int
) -> int:
    """Insert blocks from row `start` until an array is nearly full. Return the next row."""
    for row in range(start, len(block_indices)):
        if (
            counts[NODES] + LEVEL_COUNT > len(tree.block_index)
            or counts[ROWS] + LEVEL_COUNT > len(tree.children)
            or 2 * counts[ROOTS] >= len(tree.root_keys)
        ):
            return row
        level = block_indices[row, LEVEL_COLUMN]
        x, y, z = get_block_origin(block_indices, row, BLOCK_SIDE << LEVEL_SHIFTS[level])
        nodes[row] = _ensure_node(tree, counts, level, x, y, z)
        for layer in range(LAYER_COUNT):
            if layer_mask >> layer & 1:
                _ensure_slot(tree, counts, nodes[row], layer)
    return len(block_indices)


@HostFunction
def _rehash_roots(tree: BlockTree, roots: Array) -> None:
    for node in roots:
        block_index = tree.block_index[node]
        position, key = _probe_root_table(tree, block_index[0], block_index[1], block_index[2])
        tree.root_keys[position] = key
        tree.root_nodes[position] = node


@HostFunction
def _find_block_nodes(tree: BlockTree, block_indices: Array) -> Array:
    nodes = np.empty(len(block_indices), np.int32)
    for row in range(len(block_indices)):
        level = block_indices[row, LEVEL_COLUMN]
        x, y, z = get_block_origin(block_indices, row, BLOCK_SIDE << LEVEL_SHIFTS[level])
        nodes[row] = locate_nodes(tree, x, y, z)[level]
    return nodes


class Blocks:
    """The tree on the host, where it grows."""

    def __init__(self) -> None:
        capacity = _INITIAL_NODE_CAPACITY
        self.counts = np.array([1, 0, 1, 1, 1], np.int64)  # node, row and slot 0 are reserved
        self.tree = BlockTree(
            root_keys=np.zeros(4, np.int64),
            root_nodes=np.zeros(4, np.int32),
            child_row=np.zeros(capacity, np.int32),
            children=np.zeros((capacity // 8, VOXELS_PER_BLOCK), np.int32),
            links=HOST.zeros((capacity, LAYER_COUNT, CORNER_COUNT), np.int32),
            block_index=np.zeros((capacity, 4), np.int32),
            solid=np.zeros(capacity, np.int64),
            measured=np.zeros(capacity, np.uint8),
        )

    def __len__(self) -> int:
        return int(self.counts[NODES])

    def count_slots(self, layer: int) -> int:
        return int(self.counts[SLOTS + layer])

    def get_slots(self, nodes: np.ndarray, layer: int) -> np.ndarray:
        return self.tree.links[nodes, layer, 0]

    def get_level_nodes(self, level: int) -> np.ndarray:
        levels = self.tree.block_index[1 : len(self), LEVEL_COLUMN]
        return np.flatnonzero(levels == level).astype(np.int32) + 1

    def find_nodes(self, block_indices: np.ndarray) -> np.ndarray:
        """Return the (n,) nodes of (n, 4) `block_indices`, with 0 for a missing block."""
        return _find_block_nodes(self.tree, np.ascontiguousarray(block_indices, np.int32))

    def insert(self, block_indices: np.ndarray, *layers: int) -> np.ndarray:
        """Return the (n,) nodes of (n, 4) `block_indices`, each with a slot in `layers`."""
        block_indices = np.ascontiguousarray(block_indices, np.int32)
        nodes = np.empty(len(block_indices), np.int32)
        layer_mask = sum(1 << layer for layer in layers)
        row = 0
        while True:
            row = _insert_blocks(self.tree, self.counts, block_indices, layer_mask, nodes, row)
            if row == len(block_indices):
                return nodes
            self._grow_arrays()

    def get_trimmed_tree(self) -> BlockTree:
        """Return views of the tree's arrays without their spare capacity."""
        tree = self._map_node_arrays(lambda array: array[: len(self)])
        return tree._replace(children=tree.children[: self.counts[ROWS]])

    def _map_node_arrays(self, function: Callable[[Array], Array]) -> BlockTree:
        tree = self.tree
        return tree._replace(
            child_row=function(tree.child_row),
            links=function(tree.links),
            block_index=function(tree.block_index),
            solid=function(tree.solid),
            measured=function(tree.measured),
        )

    def _grow_arrays(self) -> None:
        def grow(array: Array, used_count: int) -> Array:
            return HOST.ensure_capacity(array, used_count + LEVEL_COUNT, used_count)

        tree = self._map_node_arrays(lambda array: grow(array, len(self)))
        self.tree = tree._replace(children=grow(tree.children, int(self.counts[ROWS])))
        if 2 * self.counts[ROOTS] >= len(tree.root_keys):
            table_size = 4 * len(tree.root_keys)
            self.tree = self.tree._replace(
                root_keys=np.zeros(table_size, np.int64), root_nodes=np.zeros(table_size, np.int32)
            )
            _rehash_roots(self.tree, self.get_level_nodes(COARSE))


def compute_block_indices(points: np.ndarray, level: int | np.ndarray) -> np.ndarray:
    """Return the (n, 4) indices of the blocks of `level` that contain (n, 3) `points` in units."""
    block_indices = np.empty((len(points), 4), np.int32)
    block_indices[:, LEVEL_COLUMN] = level
    shifts = np.array(LEVEL_SHIFTS, np.int32)[block_indices[:, LEVEL_COLUMN:]] + BLOCK_SHIFT
    block_indices[:, :3] = np.floor(points).astype(np.int32) >> shifts
    return block_indices


def deduplicate_block_indices(block_indices: np.ndarray, as_indices: bool = False) -> np.ndarray:
    """Return the distinct rows of (n, 4) `block_indices`, or their row numbers if `as_indices`."""
    x, y, z = (block_indices[:, :3].astype(np.int64) + _SORT_KEY_OFFSET).T
    # 20 bits for each coordinate, and 2 for the level.
    keys = z << 42 | y << 22 | x << 2 | block_indices[:, LEVEL_COLUMN]
    _, rows = np.unique(keys, return_index=True)
    return rows if as_indices else block_indices[rows]
