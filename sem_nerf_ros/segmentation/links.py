"""Finds the pairs of adjacent patches, and assigns off-surface voxels to their nearest patch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.field.blocks import (
    GEOMETRY_LAYER,
    SURFACE,
    SURFACE_BLOCK_UNITS,
    VOXELS_PER_BLOCK,
    BlockTree,
    get_slot,
    locate_nodes,
)
from sem_nerf_ros.segmentation.chunk_layout import (
    BLOCK_SIDE,
    BLOCKS_PER_CHUNK_SIDE,
    CELL_COUNT,
    FACE_STEPS,
    IS_INTERIOR,
    NEIGHBOR_STEPS,
    PADDED_SIDE,
    get_cell_index,
)
from sem_nerf_ros.segmentation.patch_layout import ON_SURFACE, PATCH_SHIFT
from sem_nerf_ros.segmentation.voxel_patches import VoxelPatchTable, append_record, get_voxel_entry

TABLE_SIZE = 1 << 15  # a power of two, above the number of links in one chunk
HASH_PRIMES = (73856093, 19349663)
KEY_SHIFT = 32  # a key is (first patch << KEY_SHIFT) | second patch
KEY_MASK = (1 << KEY_SHIFT) - 1


class ContactTable(NamedTuple):
    """A hash table with linear probing, from a pair of patches to their contact count."""

    keys: Array
    counts: Array  # 0 in an empty bucket
    used_buckets: Array  # in insertion order


@HostFunction
def link_patches(
    tree: BlockTree, chunks: Array, voxel_patches: VoxelPatchTable, word_count: int, is_new: Array
) -> tuple[Array, int]:
    """Return (n, 3) rows of two adjacent patches and their contact count, and the new `word_count`.

    Only links of the patches in the mask `is_new` are found. The off-surface voxels of the nodes
    `chunks` are filled in, so `voxel_patches` needs room for a record for each of their blocks.
    """
    cell_entries = np.empty(CELL_COUNT, np.int32)
    cell_patches = np.empty(CELL_COUNT, np.int32)
    cell_voxels = np.empty(CELL_COUNT, np.int32)
    queue = np.empty(CELL_COUNT, np.int32)
    table = ContactTable(
        np.zeros(TABLE_SIZE, np.int64),
        np.zeros(TABLE_SIZE, np.int32),
        np.empty(TABLE_SIZE, np.int64),
    )
    links = [(0, 0, 0)]  # the placeholder row fixes the type and the shape
    for chunk in chunks:
        _load_chunk(tree, voxel_patches, chunk, cell_patches, cell_voxels)
        link_count = _count_contacts(cell_patches, is_new, table)
        for bucket in table.used_buckets[:link_count]:
            key = table.keys[bucket]
            links.append((key >> KEY_SHIFT, key & KEY_MASK, np.int64(table.counts[bucket])))
            table.counts[bucket] = 0
        _fill_off_surface_cells(cell_patches, cell_voxels, queue, cell_entries)
        word_count = _store_chunk(cell_entries, cell_voxels, queue, voxel_patches, word_count)
    return np.array(links)[1:], word_count


@jitable
def _load_chunk(
    tree: BlockTree,
    voxel_patches: VoxelPatchTable,
    chunk: int,
    cell_patches: Array,
    cell_voxels: Array,
) -> None:
    """Write each cell's patch (0 off the surface) and voxel index (0 if not allocated)."""
    for cell in range(CELL_COUNT):
        cell_patches[cell] = 0
        cell_voxels[cell] = 0
    origin_x = tree.block_index[chunk, 0] * BLOCKS_PER_CHUNK_SIDE
    origin_y = tree.block_index[chunk, 1] * BLOCKS_PER_CHUNK_SIDE
    origin_z = tree.block_index[chunk, 2] * BLOCKS_PER_CHUNK_SIDE
    for block_z in range(-1, BLOCKS_PER_CHUNK_SIDE + 1):
        for block_y in range(-1, BLOCKS_PER_CHUNK_SIDE + 1):
            for block_x in range(-1, BLOCKS_PER_CHUNK_SIDE + 1):
                nodes = locate_nodes(
                    tree,
                    (origin_x + block_x) * SURFACE_BLOCK_UNITS,
                    (origin_y + block_y) * SURFACE_BLOCK_UNITS,
                    (origin_z + block_z) * SURFACE_BLOCK_UNITS,
                )
                slot = get_slot(tree, nodes[SURFACE], GEOMETRY_LAYER)
                if slot:
                    block = (block_x, block_y, block_z)
                    _load_block(voxel_patches, slot, block, cell_patches, cell_voxels)


@jitable
def _load_block(
    voxel_patches: VoxelPatchTable,
    slot: int,
    block: tuple[int, int, int],
    cell_patches: Array,
    cell_voxels: Array,
) -> None:
    """Copy one surface block, whose coordinates `block` are relative to the chunk."""
    for index in range(VOXELS_PER_BLOCK):
        x = block[0] * BLOCK_SIDE + index % BLOCK_SIDE + 1
        y = block[1] * BLOCK_SIDE + index // BLOCK_SIDE % BLOCK_SIDE + 1
        z = block[2] * BLOCK_SIDE + index // (BLOCK_SIDE * BLOCK_SIDE) + 1
        if 0 <= x < PADDED_SIDE and 0 <= y < PADDED_SIDE and 0 <= z < PADDED_SIDE:
            cell = get_cell_index(x, y, z)
            voxel = slot * VOXELS_PER_BLOCK + index
            entry = get_voxel_entry(voxel_patches, voxel)
            cell_patches[cell] = entry >> PATCH_SHIFT if entry & ON_SURFACE else 0
            cell_voxels[cell] = voxel


@jitable
def _count_contacts(cell_patches: Array, is_new: Array, table: ContactTable) -> int:
    """Count adjacent cells for each pair of patches in the empty `table`. Returns its size."""
    used_count = 0
    for cell in range(CELL_COUNT):
        patch = np.int64(cell_patches[cell])
        if not (is_new[patch] and IS_INTERIOR[cell]):
            continue
        for direction in range(len(NEIGHBOR_STEPS)):
            neighbor = cell_patches[cell + NEIGHBOR_STEPS[direction]]
            # Two new patches are visited from both sides, so only one side counts.
            if not neighbor or (patch >= neighbor and is_new[neighbor]):
                continue
            key = (patch << KEY_SHIFT) | neighbor
            bucket = ((patch * HASH_PRIMES[0]) ^ (neighbor * HASH_PRIMES[1])) % TABLE_SIZE
            while table.keys[bucket] != key and table.counts[bucket]:
                bucket = (bucket + 1) % TABLE_SIZE
            if not table.counts[bucket]:
                table.used_buckets[used_count] = bucket
                used_count += 1
            table.keys[bucket] = key
            table.counts[bucket] += 1
    return used_count


@jitable
def _fill_off_surface_cells(
    cell_patches: Array, cell_voxels: Array, queue: Array, cell_entries: Array
) -> None:
    """Extend the patches to the chunk's other voxels by breadth-first search."""
    tail = 0
    for cell in range(CELL_COUNT):
        cell_entries[cell] = 0
        if cell_patches[cell]:
            cell_entries[cell] = cell_patches[cell] << PATCH_SHIFT | ON_SURFACE
            queue[tail] = cell
            tail += 1
    head = 0
    while head < tail:
        source = queue[head]
        head += 1
        for step in FACE_STEPS:
            target = source + step
            is_interior = 0 <= target < CELL_COUNT and IS_INTERIOR[target]
            if is_interior and cell_voxels[target] and not cell_patches[target]:
                cell_patches[target] = cell_patches[source]
                cell_entries[target] = cell_patches[source] << PATCH_SHIFT
                queue[tail] = target
                tail += 1


@jitable
def _store_chunk(
    cell_entries: Array,
    cell_voxels: Array,
    entries: Array,
    voxel_patches: VoxelPatchTable,
    word_count: int,
) -> int:
    """Append the records of the chunk's allocated blocks. `entries` is scratch space."""
    for block in range(BLOCKS_PER_CHUNK_SIDE**3):
        first_cell = get_cell_index(1, 1, 1) + BLOCK_SIDE * _get_cell_offset(block)
        slot = cell_voxels[first_cell] // VOXELS_PER_BLOCK
        if slot:
            for index in range(VOXELS_PER_BLOCK):
                entries[index] = cell_entries[first_cell + _get_cell_offset(index)]
            word_count = append_record(voxel_patches, word_count, slot, entries)
    return word_count


@jitable
def _get_cell_offset(index: int) -> int:
    """Convert an index in a cube of 4x4x4 elements to a step between cells."""
    return get_cell_index(index & 3, index >> 2 & 3, index >> 4)
