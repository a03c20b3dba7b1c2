"""The values in the blocks, and their interpolation at a point.

    f(p) = sum over levels l of sum over the 8 corners c of w_lc(p) * values[voxel_lc(p)]

where w are the trilinear weights. Geometry is an occupancy logit, EMPTY_LOGIT + f(p): negative in
free space and zero on the surface. Near a measured surface it is also a signed distance, scaled by
LOGIT_PER_UNIT, and the two coarser levels do not contribute there.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array, Device
from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import ONE, Point
from sem_nerf_ros.compute.scalar import floor
from sem_nerf_ros.compute.vector import (
    VECTOR_WIDTH,
    Vector,
    get_lane,
    zero_vector,
)
from sem_nerf_ros.compute.voxel_formats import (
    PACKED_COLOR_BYTES,
    decode_voxels,
    encode_voxels,
    load_color,
    load_features,
    load_scalar,
)
from sem_nerf_ros.field.blocks import (
    COARSE,
    DETAIL,
    GEOMETRY_LAYER,
    LEVEL_SHIFTS,
    MIDDLE,
    SEMANTIC_LAYER,
    SURFACE,
    VOXELS_PER_BLOCK,
    Blocks,
    BlockTree,
    Nodes,
    get_slot,
    locate_nodes,
)

EMPTY_LOGIT = f32(-6.0)
LOGIT_PER_UNIT = f32(1.2)

# A voxel's x, y and z within its block, then a point's fractional offsets from it.
Cell = tuple[int, int, int, f32, f32, f32]
VoxelReader = Callable[[Array, int], Any]


class GridArrays(NamedTuple):
    """A weight is a voxel's accumulated evidence: the larger it is, the smaller its updates.

    The arrays may hold integer codes, so kernels access them through `compute.voxel_formats`.
    """

    tree: BlockTree
    geometry: Array  # (voxels,)
    geometry_weight: Array  # (voxels,)
    color: Array  # (voxels, 4 or 6) red, green and blue from 0 to 1, and their weight
    features: Array  # (voxels, 16)
    feature_weight: Array  # (voxels,)


class VoxelArrayLayout(NamedTuple):
    layer: int
    voxel_shape: tuple[int, ...]
    dtype: type

    @property
    def block_bytes(self) -> int:
        return VOXELS_PER_BLOCK * math.prod(self.voxel_shape) * np.dtype(self.dtype).itemsize


FLOAT_LAYOUTS = {
    "geometry": VoxelArrayLayout(GEOMETRY_LAYER, (), np.float32),
    "geometry_weight": VoxelArrayLayout(GEOMETRY_LAYER, (), np.float32),
    "color": VoxelArrayLayout(GEOMETRY_LAYER, (4,), np.float32),
    "features": VoxelArrayLayout(SEMANTIC_LAYER, (VECTOR_WIDTH,), np.float32),
    "feature_weight": VoxelArrayLayout(SEMANTIC_LAYER, (), np.float32),
}
FIXED_POINT_LAYOUTS = {
    "geometry": VoxelArrayLayout(GEOMETRY_LAYER, (), np.int16),
    "geometry_weight": VoxelArrayLayout(GEOMETRY_LAYER, (), np.uint8),
    "color": VoxelArrayLayout(GEOMETRY_LAYER, (PACKED_COLOR_BYTES,), np.uint8),
    "features": VoxelArrayLayout(SEMANTIC_LAYER, (VECTOR_WIDTH,), np.int16),
    "feature_weight": VoxelArrayLayout(SEMANTIC_LAYER, (), np.uint8),
}
# What a node, and the surface graph of a geometry slot, count against the memory budget.
_NODE_BYTES = 128
_GRAPH_BYTES = 96
_SPARE_SLOT_COUNTS = (1500, 300)  # by layer; few keyframes add more blocks than this


@jitable
def find_nodes(tree: BlockTree, point: Point) -> Nodes:
    return locate_nodes(tree, floor(point[0]), floor(point[1]), floor(point[2]))


@jitable
def compute_cell(level: int, point: Point) -> Cell:
    shift = LEVEL_SHIFTS[level]
    x, y, z = floor(point[0]) >> shift, floor(point[1]) >> shift, floor(point[2]) >> shift
    scale = ONE / f32(1 << shift)
    fraction_x = point[0] * scale - f32(x)
    fraction_y = point[1] * scale - f32(y)
    fraction_z = point[2] * scale - f32(z)
    return x & 3, y & 3, z & 3, fraction_x, fraction_y, fraction_z


@jitable
def get_corner(
    tree: BlockTree, node: int, layer: int, cell: Cell, corner: int
) -> tuple[np.uint32, f32]:
    """Return the voxel at one of the eight corners of `cell`, and its trilinear weight.

    A voxel below VOXELS_PER_BLOCK is in slot 0: it does not exist, and reads as zero.
    """
    dx, dy, dz = corner & 1, corner >> 1 & 1, corner >> 2
    x, y, z = cell[0] + dx, cell[1] + dy, cell[2] + dz
    link = x >> 2 | (y >> 2) << 1 | (z >> 2) << 2  # a coordinate of 4 is in the next block
    slot = tree.links[np.uint32(node), layer, np.uint32(link)]
    weight = cell[3] if dx else ONE - cell[3]
    weight *= cell[4] if dy else ONE - cell[4]
    weight *= cell[5] if dz else ONE - cell[5]
    index_in_block = (x & 3) | (y & 3) << 2 | (z & 3) << 4
    return np.uint32(slot * VOXELS_PER_BLOCK + index_in_block), weight


@jitable
def is_level_active(tree: BlockTree, nodes: Nodes, level: int, layer: int) -> bool:
    """Return whether `level` contributes to `layer` at the point that `nodes` contain."""
    if layer == GEOMETRY_LAYER and level < SURFACE and tree.measured[np.uint32(nodes[SURFACE])]:
        return False
    return get_slot(tree, nodes[level], layer) != 0


@jitable
def _interpolate_cell(
    read: VoxelReader, values: Array, tree: BlockTree, node: int, layer: int, cell: Cell
) -> Any:
    """Return the weighted sum over `get_corner`.

    The loop is unrolled by hand: this is the innermost code of training and rendering, and the
    compiler does not unroll it.
    """
    # The lower and upper coordinates, each shifted to its two bits of the index within a block.
    x0, y0, z0 = cell[0], cell[1] << 2, cell[2] << 4
    x1, y1, z1 = (x0 + 1) & 0b11, (y0 + 4) & 0b1100, (z0 + 16) & 0b110000
    # An upper coordinate that wrapped to 0 is in the next block, and sets its bit of the link.
    link_x, link_y, link_z = np.int64(x1 == 0), np.int64(y1 == 0) << 1, np.int64(z1 == 0) << 2
    links = tree.links[np.uint32(node), layer]
    edge = x0, x1, link_x, cell[3]
    front = (ONE - cell[4]) * _lerp_x(read, values, links, 0, y0 | z0, edge)
    front = front + cell[4] * _lerp_x(read, values, links, link_y, y1 | z0, edge)
    back = (ONE - cell[4]) * _lerp_x(read, values, links, link_z, y0 | z1, edge)
    back = back + cell[4] * _lerp_x(read, values, links, link_y | link_z, y1 | z1, edge)
    return (ONE - cell[5]) * front + cell[5] * back


@jitable
def _lerp_x(
    read: VoxelReader,
    values: Array,
    links: Array,
    link_yz: int,
    index_yz: int,
    edge: tuple[int, int, int, f32],
) -> Any:
    """Interpolate along one of the four edges of a cell that are parallel to x."""
    x0, x1, link_x, fraction = edge
    left_voxel = links[np.uint32(link_yz)] * VOXELS_PER_BLOCK + (index_yz | x0)
    left_term = (ONE - fraction) * read(values, np.uint32(left_voxel))
    right_voxel = links[np.uint32(link_yz | link_x)] * VOXELS_PER_BLOCK + (index_yz | x1)
    return left_term + fraction * read(values, np.uint32(right_voxel))


@jitable
def _sum_levels(
    read: VoxelReader,
    values: Array,
    total: Any,
    tree: BlockTree,
    nodes: Nodes,
    layer: int,
    point: Point,
) -> Any:
    """Return `total` + f(`point`). Unrolled, so that each level is a compile-time constant."""
    if is_level_active(tree, nodes, COARSE, layer):
        cell = compute_cell(COARSE, point)
        total = total + _interpolate_cell(read, values, tree, nodes[COARSE], layer, cell)
    if is_level_active(tree, nodes, MIDDLE, layer):
        cell = compute_cell(MIDDLE, point)
        total = total + _interpolate_cell(read, values, tree, nodes[MIDDLE], layer, cell)
    if is_level_active(tree, nodes, SURFACE, layer):
        cell = compute_cell(SURFACE, point)
        total = total + _interpolate_cell(read, values, tree, nodes[SURFACE], layer, cell)
    if is_level_active(tree, nodes, DETAIL, layer):
        cell = compute_cell(DETAIL, point)
        total = total + _interpolate_cell(read, values, tree, nodes[DETAIL], layer, cell)
    return total


@jitable
def sample_geometry(grid: GridArrays, nodes: Nodes, point: Point) -> f32:
    """Return the occupancy logit at `point`, which `nodes` contain."""
    tree = grid.tree
    return _sum_levels(load_scalar, grid.geometry, EMPTY_LOGIT, tree, nodes, GEOMETRY_LAYER, point)


@jitable
def sample_color(grid: GridArrays, nodes: Nodes, point: Point) -> Point:
    zero = load_color(grid.color, 0)
    color = _sum_levels(load_color, grid.color, zero, grid.tree, nodes, GEOMETRY_LAYER, point)
    return get_lane(color, 0), get_lane(color, 1), get_lane(color, 2)


@jitable
def sample_features(grid: GridArrays, nodes: Nodes, point: Point) -> Vector:
    zero = zero_vector()
    return _sum_levels(load_features, grid.features, zero, grid.tree, nodes, SEMANTIC_LAYER, point)


class SparseGrid:
    """Owns the blocks and their values, within a memory budget."""

    def __init__(self, device: Device, budget_bytes: int) -> None:
        self.device = device
        self.budget_bytes = budget_bytes
        self.blocks = Blocks()
        self.layouts = FIXED_POINT_LAYOUTS if device.has_fixed_point_voxels else FLOAT_LAYOUTS
        self._slot_bytes = [
            sum(layout.block_bytes for layout in self.layouts.values() if layout.layer == layer)
            for layer in (GEOMETRY_LAYER, SEMANTIC_LAYER)
        ]
        self._slot_bytes[GEOMETRY_LAYER] += _GRAPH_BYTES
        self.voxel_arrays = {
            name: device.reserve_zeros(self._count_max_voxels(layer), voxel_shape, dtype)
            for name, (layer, voxel_shape, dtype) in self.layouts.items()
        }
        self._arrays: GridArrays | None = None

    @property
    def arrays(self) -> GridArrays:
        if self._arrays is None:
            tree = BlockTree(*map(self.device.put, self.blocks.get_trimmed_tree()))
            self._arrays = GridArrays(tree, **self.voxel_arrays)
        return self._arrays

    @property
    def byte_count(self) -> int:
        slot_bytes = sum(
            self.blocks.count_slots(layer) * size for layer, size in enumerate(self._slot_bytes)
        )
        return len(self.blocks) * _NODE_BYTES + slot_bytes

    @property
    def budget_fraction(self) -> float:
        return self.byte_count / self.budget_bytes

    def allocate(
        self, block_indices: np.ndarray, *layers: int, measured: bool = False
    ) -> np.ndarray:
        """Return the (n,) nodes of (n, 4) `block_indices`, with values in `layers`.

        Once the budget is spent, a block that lacks one of `layers` is returned as 0.
        """
        if self.budget_fraction >= 1:
            nodes = self.blocks.find_nodes(block_indices)
            for layer in layers:
                nodes[self.blocks.get_slots(nodes, layer) == 0] = 0
            return nodes
        # The arrays grow first, so that running out of memory leaves no block without values.
        self.invalidate_arrays()
        for name, (layer, _, _) in self.layouts.items():
            if layer in layers:
                used_count = self._count_used_voxels(layer)
                required_count = used_count + len(block_indices) * VOXELS_PER_BLOCK
                max_count = self._count_max_voxels(layer)
                self.voxel_arrays[name] = self.device.ensure_capacity(
                    self.voxel_arrays[name], required_count, used_count, max_count
                )
        nodes = self.blocks.insert(block_indices, *layers)
        if measured:
            self.blocks.tree.measured[nodes] = 1
        return nodes

    def get_spare_rows(self) -> list[Array]:
        """Return the rows of each voxel array that the next new blocks will use."""
        spare_rows = []
        for name, (layer, _, _) in self.layouts.items():
            slot_count = min(self.blocks.count_slots(layer) - 1, _SPARE_SLOT_COUNTS[layer])
            start = self._count_used_voxels(layer)
            stop = start + slot_count * VOXELS_PER_BLOCK
            spare_rows.append(self.voxel_arrays[name][start:stop])
        return spare_rows

    def invalidate_arrays(self) -> None:
        """Discard the device's copy of the tree. Call it after editing the tree."""
        self._arrays = None

    def get_block_view(self, name: str) -> Array:
        """Return a (slots, 64, ...) view of the voxel array `name`, in its storage format."""
        layer, voxel_shape, _ = self.layouts[name]
        values = self.voxel_arrays[name][: self._count_used_voxels(layer)]
        return values.reshape(-1, VOXELS_PER_BLOCK, *voxel_shape)

    def read_voxels(self, name: str, voxels: np.ndarray) -> np.ndarray:
        """Return the rows (n,) `voxels` of the voxel array `name`, as float32 on the host."""
        rows = self.voxel_arrays[name][self.device.put(voxels.astype(np.int64))]
        return decode_voxels(self.device.get(rows))

    def write_voxels(self, name: str, voxels: np.ndarray, values: np.ndarray) -> None:
        """The inverse of `read_voxels`."""
        rows = self.device.put(encode_voxels(values, self.layouts[name].dtype))
        self.voxel_arrays[name][self.device.put(voxels.astype(np.int64))] = rows

    def clear(self, nodes: np.ndarray) -> None:
        """Set all values and weights of `nodes` to zero."""
        for name, (layer, _, _) in self.layouts.items():
            slots = self.blocks.get_slots(nodes, layer).astype(np.int64)
            self.get_block_view(name)[self.device.put(slots)] = 0

    def _count_used_voxels(self, layer: int) -> int:
        return self.blocks.count_slots(layer) * VOXELS_PER_BLOCK

    def _count_max_voxels(self, layer: int) -> int:
        return self.budget_bytes // self._slot_bytes[layer] * VOXELS_PER_BLOCK
