"""The measured surface as a mesh, by surface nets.

Each lattice edge that the surface crosses gives a quad. Its four vertices belong to the cells
around the edge, and each lies at the mean of the crossings on the edges of its cell. An edge and a
cell are numbered as the voxel at their lowest corner.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.compute.primitives import ONE, ZERO, Point
from sem_nerf_ros.field.blocks import (
    CORNER_COUNT,
    GEOMETRY_LAYER,
    SURFACE,
    SURFACE_BLOCK_UNITS,
    SURFACE_VOXEL_UNITS,
    VOXELS_PER_BLOCK,
    get_block_origin,
    get_slot,
    locate_nodes,
)
from sem_nerf_ros.field.grid import Cell, GridArrays, SparseGrid, get_corner
from sem_nerf_ros.field.voxel_masks import (
    MAX_LOGIT_STEP,
    count_bits,
    find_crossings,
    gather_neighbor_bits,
    get_voxel_coordinate,
    is_observed,
    load_logit,
    load_sign_masks,
    pop_lowest_bit,
)

_MIN_NORMAL_LENGTH = f32(1e-12)
_ALL_VOXELS = u64(2**64 - 1)
_VERTEX_COUNT, _QUAD_COUNT = range(2)  # the columns of `counts` and `first_rows`


class SurfaceNet(NamedTuple):
    """Each array has a row for each slot. The masks are int64, which every device has."""

    previous_slots: Array  # (slots, 8) of the measured blocks towards -x, -y and -z, or 0
    edge_masks: Array  # (slots, 3) the edges along each axis that have a quad
    cell_masks: Array  # (slots,) the cells that have a vertex
    counts: Array  # (slots, 2)


def extract_mesh(grid: SparseGrid, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (n, 3) vertices in units, their (n, 3) normals, and (m, 3) triangles.

    `nodes` are all measured surface blocks.
    """
    device = grid.device
    slot_count = grid.blocks.count_slots(GEOMETRY_LAYER)
    net = SurfaceNet(
        previous_slots=device.zeros((slot_count, CORNER_COUNT), np.int32),
        edge_masks=device.zeros((slot_count, 3), np.int64),
        cell_masks=device.zeros(slot_count, np.int64),
        counts=device.zeros((slot_count, 2), np.int32),
    )
    arguments = len(nodes), grid.arrays, device.put(nodes), net
    device.run(_mark_edges, *arguments)
    device.run(_mark_cells, *arguments)
    counts = device.get(net.counts)
    end_rows = np.cumsum(counts, axis=0)
    vertex_count, quad_count = end_rows[-1].tolist()
    first_rows = device.put(end_rows - counts)
    vertices, normals = device.empty((vertex_count, 3)), device.empty((vertex_count, 3))
    triangles = device.empty((2 * quad_count, 3), np.int32)
    device.run(_write_vertices, *arguments, first_rows, vertices, normals)
    device.run(_write_triangles, *arguments, first_rows, triangles)
    return device.get(vertices), device.get(normals), device.get(triangles)


@jitable
def _get_lateral_axes(axis: int) -> tuple[int, int]:
    return (axis + 1) % 3, (axis + 2) % 3


@jitable
def _get_cell(index: int) -> Cell:
    x, y, z = index & 3, index >> 2 & 3, index >> 4
    return x, y, z, ZERO, ZERO, ZERO


@jitable
def _fill_if_present(slot: int) -> u64:
    return _ALL_VOXELS if slot else u64(0)


@Kernel
def _mark_edges(item: int, grid: GridArrays, nodes: Array, net: SurfaceNet) -> None:
    tree, node = grid.tree, nodes[item]
    slot = get_slot(tree, node, GEOMETRY_LAYER)
    previous_slots = net.previous_slots[slot]
    x, y, z = get_block_origin(tree.block_index, node, np.int64(SURFACE_BLOCK_UNITS))
    for corner in range(CORNER_COUNT - 1):
        nodes_before = locate_nodes(
            tree, x - (corner & 1), y - (corner >> 1 & 1), z - (corner >> 2)
        )
        if tree.measured[nodes_before[SURFACE]]:
            previous_slots[corner] = get_slot(tree, nodes_before[SURFACE], GEOMETRY_LAYER)
    signs = load_sign_masks(grid, slot)
    for axis in range(3):
        next_slot = tree.links[node, GEOMETRY_LAYER, 1 << axis]
        edge_mask, _ = find_crossings(grid, slot, signs, next_slot, axis, 1)
        # All four cells around an edge must be in measured blocks.
        u, v = _get_lateral_axes(axis)
        near_cells = gather_neighbor_bits(
            _ALL_VOXELS, _fill_if_present(previous_slots[1 << u]), u, -1
        )
        far_block = _fill_if_present(previous_slots[1 << v])
        diagonal_block = _fill_if_present(previous_slots[1 << u | 1 << v])
        far_cells = far_block & gather_neighbor_bits(far_block, diagonal_block, u, -1)
        edge_mask &= near_cells & gather_neighbor_bits(near_cells, far_cells, v, -1)
        net.edge_masks[slot, axis] = np.int64(edge_mask)


@Kernel
def _mark_cells(item: int, grid: GridArrays, nodes: Array, net: SurfaceNet) -> None:
    next_slots = grid.tree.links[nodes[item], GEOMETRY_LAYER]
    cell_mask = u64(0)
    quad_count = 0
    for axis in range(3):
        u, v = _get_lateral_axes(axis)
        near_edges = u64(net.edge_masks[next_slots[0], axis])
        quad_count += count_bits(near_edges)
        side_edges = u64(net.edge_masks[next_slots[1 << u], axis])
        near_edges |= gather_neighbor_bits(near_edges, side_edges, u, 1)
        far_edges = u64(net.edge_masks[next_slots[1 << v], axis])
        diagonal_edges = u64(net.edge_masks[next_slots[1 << u | 1 << v], axis])
        far_edges |= gather_neighbor_bits(far_edges, diagonal_edges, u, 1)
        cell_mask |= near_edges | gather_neighbor_bits(near_edges, far_edges, v, 1)
    net.cell_masks[next_slots[0]] = np.int64(cell_mask)
    net.counts[next_slots[0], _VERTEX_COUNT] = count_bits(cell_mask)
    net.counts[next_slots[0], _QUAD_COUNT] = quad_count


@jitable
def _sum_edges(
    grid: GridArrays, net: SurfaceNet, node: int, cell: Cell, axis: int, u: int, v: int
) -> tuple[Point, f32, f32]:
    """Sum over the four edges of `cell` along `axis`.

    Return the sum of the crossings' offsets along `axis`, `u` and `v`, their number, and the mean
    difference of the logits along the observed edges.
    """
    axis_sum = u_sum = v_sum = crossing_count = difference_sum = observed_count = ZERO
    for edge in range(4):
        corner = (edge & 1) << u | (edge >> 1) << v
        start = get_corner(grid.tree, node, GEOMETRY_LAYER, cell, corner)[0]
        end = get_corner(grid.tree, node, GEOMETRY_LAYER, cell, corner | 1 << axis)[0]
        logit = load_logit(grid, start)
        difference = load_logit(grid, end) - logit
        is_valid = is_observed(grid, start) & is_observed(grid, end)
        is_valid &= abs(difference) < MAX_LOGIT_STEP
        difference_sum += difference if is_valid else ZERO
        observed_count += f32(is_valid)
        slot, index = divmod(u64(start), u64(VOXELS_PER_BLOCK))
        has_quad = f32(u64(net.edge_masks[slot, axis]) >> index & u64(1))
        axis_sum += -logit / difference if has_quad else ZERO
        u_sum += has_quad * f32(edge & 1)
        v_sum += has_quad * f32(edge >> 1)
        crossing_count += has_quad
    return (axis_sum, u_sum, v_sum), crossing_count, difference_sum / max(observed_count, ONE)


@Kernel
def _write_vertices(
    item: int,
    grid: GridArrays,
    nodes: Array,
    net: SurfaceNet,
    first_rows: Array,
    vertices: Array,
    normals: Array,
) -> None:
    node = nodes[item]
    slot = get_slot(grid.tree, node, GEOMETRY_LAYER)
    origin = get_block_origin(grid.tree.block_index, node, SURFACE_BLOCK_UNITS)
    row = first_rows[slot, _VERTEX_COUNT]
    pending = u64(net.cell_masks[slot])
    while pending:
        index, pending = pop_lowest_bit(pending)
        cell = _get_cell(index)
        (xx, xy, xz), x_count, dx = _sum_edges(grid, net, node, cell, 0, 1, 2)
        (yy, yx, yz), y_count, dy = _sum_edges(grid, net, node, cell, 1, 0, 2)
        (zz, zx, zy), z_count, dz = _sum_edges(grid, net, node, cell, 2, 0, 1)
        offsets = xx + yx + zx, xy + yy + zy, xz + yz + zz
        offset_scale = f32(SURFACE_VOXEL_UNITS) / (x_count + y_count + z_count)
        gradient = dx, dy, dz
        normal_scale = -ONE / (f32(math.sqrt(dx * dx + dy * dy + dz * dz)) + _MIN_NORMAL_LENGTH)
        for axis in range(3):
            corner = origin[axis] + SURFACE_VOXEL_UNITS * get_voxel_coordinate(index, axis)
            vertices[row, axis] = f32(corner) + offset_scale * offsets[axis]
            normals[row, axis] = normal_scale * gradient[axis]
        row += 1


@jitable
def _find_vertex(net: SurfaceNet, first_rows: Array, slot: int, index: int, axis_mask: int) -> int:
    """Return the vertex of the cell one step before `index` along each axis in `axis_mask`."""
    block_mask = cell_index = 0
    for axis in range(3):
        coordinate = get_voxel_coordinate(index, axis) - (axis_mask >> axis & 1)
        block_mask |= np.int64(coordinate < 0) << axis
        cell_index |= (coordinate & 3) << 2 * axis
    cell_slot = np.uint32(net.previous_slots[slot, block_mask])
    earlier_cells = u64(net.cell_masks[cell_slot]) & ((u64(1) << u64(cell_index)) - u64(1))
    return first_rows[cell_slot, _VERTEX_COUNT] + count_bits(earlier_cells)


@Kernel
def _write_triangles(
    item: int, grid: GridArrays, nodes: Array, net: SurfaceNet, first_rows: Array, triangles: Array
) -> None:
    slot = get_slot(grid.tree, nodes[item], GEOMETRY_LAYER)
    row = 2 * first_rows[slot, _QUAD_COUNT]
    for axis in range(3):
        u, v = _get_lateral_axes(axis)
        pending = u64(net.edge_masks[slot, axis])
        while pending:
            index, pending = pop_lowest_bit(pending)
            a = _find_vertex(net, first_rows, slot, index, 1 << u | 1 << v)
            b = _find_vertex(net, first_rows, slot, index, 1 << v)
            c = _find_vertex(net, first_rows, slot, index, 0)
            d = _find_vertex(net, first_rows, slot, index, 1 << u)
            if not load_logit(grid, slot * VOXELS_PER_BLOCK + index) > 0:
                a, b, c, d = d, c, b, a  # so that it faces free space
            triangles[row, 0], triangles[row, 1], triangles[row, 2] = a, b, c
            triangles[row + 1, 0], triangles[row + 1, 1], triangles[row + 1, 2] = a, c, d
            row += 2
