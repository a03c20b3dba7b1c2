"""The patch of each surface voxel, with palette compression for each block.

A block's record is CODE_WORD_COUNT int32 words with a one-byte code for each voxel, followed by
the palette that the codes index. A palette entry has the layout given in `patch_layout`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sem_nerf_ros.compute.device import HOST, Array
from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.field.blocks import VOXELS_PER_BLOCK
from sem_nerf_ros.field.compaction import Renumbering
from sem_nerf_ros.segmentation.patch_layout import PATCH_SHIFT

CODES_PER_WORD = 4
CODE_BITS = 8
CODE_MASK = (1 << CODE_BITS) - 1
CODE_WORD_COUNT = VOXELS_PER_BLOCK // CODES_PER_WORD
MAX_RECORD_WORD_COUNT = CODE_WORD_COUNT + VOXELS_PER_BLOCK
EMPTY_RECORD_WORD_COUNT = CODE_WORD_COUNT + 1  # the record at word 0, whose entries are all 0
COMPACTION_GROWTH_FACTOR = 1.25


class VoxelPatchTable(NamedTuple):
    record_starts: Array  # (geometry slots,) indices into `words`
    words: Array


@jitable
def _get_code(words: Array, start: int, index: int) -> int:
    word = words[np.uint32(start + index // CODES_PER_WORD)]
    return word >> (index % CODES_PER_WORD * CODE_BITS) & CODE_MASK


@jitable
def get_voxel_entry(table: VoxelPatchTable, voxel: int) -> int:
    slot = np.uint32(voxel // VOXELS_PER_BLOCK)
    start = table.record_starts[slot] if slot < len(table.record_starts) else 0
    code = _get_code(table.words, start, voxel % VOXELS_PER_BLOCK)
    return table.words[np.uint32(start + CODE_WORD_COUNT + code)]


@jitable
def append_record(table: VoxelPatchTable, start: int, slot: int, entries: Array) -> int:
    """Write a block's `entries` at the unused word `start`, and return the next unused word."""
    palette = start + CODE_WORD_COUNT
    palette_size = 0
    for word in range(start, palette):
        table.words[word] = 0
    for index in range(VOXELS_PER_BLOCK):
        code = 0
        while code < palette_size and table.words[palette + code] != entries[index]:
            code += 1
        table.words[palette + code] = entries[index]
        palette_size = max(palette_size, code + 1)
        table.words[start + index // CODES_PER_WORD] |= code << (index % CODES_PER_WORD * CODE_BITS)
    is_empty = palette_size == 1 and entries[0] == 0
    table.record_starts[slot] = 0 if is_empty else start
    return start if is_empty else palette + palette_size


@jitable
def _find_record_end(words: Array, start: int) -> int:
    max_code = 0
    for index in range(VOXELS_PER_BLOCK):
        max_code = max(max_code, _get_code(words, start, index))
    return start + CODE_WORD_COUNT + max_code + 1


@HostFunction
def _write_entries(table: VoxelPatchTable, word_count: int, voxels: Array, entries: Array) -> int:
    """Append one record for each run of `voxels` in the same block."""
    block_entries = np.zeros(VOXELS_PER_BLOCK, np.int32)
    for index, voxel in enumerate(voxels):
        slot = voxel // VOXELS_PER_BLOCK
        block_entries[voxel % VOXELS_PER_BLOCK] = entries[index]
        if index + 1 == len(voxels) or voxels[index + 1] // VOXELS_PER_BLOCK != slot:
            word_count = append_record(table, word_count, slot, block_entries)
            block_entries[:] = 0
    return word_count


@HostFunction
def _list_palettes(table: VoxelPatchTable, slots: Array) -> Array:
    rows = [(0, 0)]  # the placeholder row fixes the type and the shape
    for index, slot in enumerate(slots):
        start = table.record_starts[slot] if slot < len(table.record_starts) else 0
        if start:
            for word in range(start + CODE_WORD_COUNT, _find_record_end(table.words, start)):
                rows.append((index, table.words[word] >> PATCH_SHIFT))
    return np.array(rows)[1:]


@HostFunction
def _copy_records(table: VoxelPatchTable, words: Array) -> int:
    """Move the records in use to the zeroed `words` in slot order, and return the word count."""
    word_count = EMPTY_RECORD_WORD_COUNT
    for slot, start in enumerate(table.record_starts):
        if start:
            table.record_starts[slot] = word_count
            for word in range(start, _find_record_end(table.words, start)):
                words[word_count] = table.words[word]
                word_count += 1
    return word_count


class VoxelPatches:
    """Records are appended, and the replaced ones are dropped by an occasional compaction."""

    def __init__(self) -> None:
        self._record_starts = np.zeros(1, np.int32)
        self._words = np.zeros(EMPTY_RECORD_WORD_COUNT, np.int32)
        self.word_count = self._compacted_word_count = EMPTY_RECORD_WORD_COUNT

    @property
    def table(self) -> VoxelPatchTable:
        return VoxelPatchTable(self._record_starts, self._words[: self.word_count])

    def reserve_records(self, record_count: int) -> VoxelPatchTable:
        """Return the table with room for `record_count` calls of `append_record`."""
        if self.word_count > COMPACTION_GROWTH_FACTOR * self._compacted_word_count:
            self._compact()
        capacity = self.word_count + record_count * MAX_RECORD_WORD_COUNT
        self._words = HOST.ensure_capacity(self._words, capacity, self.word_count)
        return VoxelPatchTable(self._record_starts, self._words)

    def reserve_slots(self, slot_count: int) -> None:
        starts = self._record_starts
        self._record_starts = HOST.ensure_capacity(starts, slot_count, len(starts))

    def clear_blocks(self, slots: np.ndarray) -> None:
        self._record_starts[slots] = 0

    def write_blocks(self, voxels: np.ndarray, entries: np.ndarray) -> None:
        """Replace the blocks of `voxels`, which must be grouped by block. Other voxels get 0."""
        voxels = voxels.astype(np.int64)
        block_count = int(np.count_nonzero(np.diff(voxels // VOXELS_PER_BLOCK))) + 1
        table = self.reserve_records(block_count)
        self.word_count = _write_entries(table, self.word_count, voxels, entries.astype(np.int32))

    def list_patches(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return indices into `slots`, and for each a patch (or 0) that occurs in that block."""
        indices, patches = _list_palettes(self.table, slots.astype(np.int32)).T
        return indices, patches

    def renumber(self, renumbering: Renumbering) -> None:
        self.reserve_slots(renumbering.sources.max(initial=0) + 1)
        self._record_starts[renumbering.targets] = self._record_starts[renumbering.sources]
        self._record_starts[renumbering.slots :] = 0

    def _compact(self) -> None:
        words = np.zeros(len(self._words), np.int32)
        self.word_count = self._compacted_word_count = _copy_records(self.table, words)
        self._words = words

    def create_snapshot(self) -> dict[str, np.ndarray]:
        starts = np.trim_zeros(self._record_starts, "b").copy()
        words = np.zeros(self.word_count, np.int32)
        word_count = _copy_records(VoxelPatchTable(starts, self._words), words)
        return {"graph.record_starts": starts, "graph.record_words": words[:word_count]}

    def restore_snapshot(self, arrays: dict[str, np.ndarray]) -> None:
        if "graph.record_words" in arrays:
            self._record_starts = np.append(arrays["graph.record_starts"], np.int32(0))
            self._words = np.array(arrays["graph.record_words"])
            self.word_count = len(self._words)
        else:  # format 1 has an entry for each voxel
            entries = arrays["graph.patch_of"]
            voxels = np.flatnonzero(entries)
            self.reserve_slots(len(entries) // VOXELS_PER_BLOCK)
            self.write_blocks(voxels, entries[voxels])
        self._compacted_word_count = self.word_count
