"""Decides when each chunk of the surface graph is rebuilt. A chunk is a middle block's node."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sem_nerf_ros.field.blocks import MIDDLE, deduplicate_block_indices
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.segmentation.chunk_layout import BLOCKS_PER_CHUNK_SIDE

# Training refines a chunk after a keyframe has changed it, so it is rebuilt once in each stage.
STAGE_DELAYS_STEPS = {1: 100, 2: 400, 3: 1600}
FIRST_STAGE = 1
MAX_BATCH_SIZE = 200  # chunks


class ScheduleEntry(NamedTuple):
    due_step: int
    stage: int


class SurfaceChange(NamedTuple):
    nodes: np.ndarray  # surface blocks
    first_new_node: int
    step: int


class ChunkSchedule:
    def __init__(self, grid: SparseGrid) -> None:
        self._grid = grid
        self._entries: dict[int, ScheduleEntry] = {}
        self._unbuilt_chunks: set[int] = set()  # with surface that has no patches yet
        self._changes: list[SurfaceChange] = []  # processed lazily, to keep adding a frame fast

    @property
    def has_pending_work(self) -> bool:
        return bool(self._entries or self._changes)

    def record_change(self, change: SurfaceChange) -> None:
        self._changes.append(change)

    def select_unbuilt(self) -> np.ndarray:
        self._process_changes()
        return np.array(sorted(self._unbuilt_chunks), np.int32)

    def select_batch(self, step: int, prioritize_unbuilt: bool) -> np.ndarray:
        """Return the most overdue chunk at `step`, and the due chunks nearest to it."""
        self._process_changes()
        due_steps = {chunk: entry.due_step for chunk, entry in self._entries.items()}
        if prioritize_unbuilt:
            due_steps.update(dict.fromkeys(self._unbuilt_chunks & due_steps.keys(), 0))
        due = sorted((due_step, chunk) for chunk, due_step in due_steps.items() if due_step <= step)
        return self._select_nearest(np.array([chunk for _, chunk in due], np.int32), MAX_BATCH_SIZE)

    def mark_built(self, chunks: np.ndarray) -> None:
        self._unbuilt_chunks.difference_update(chunks.tolist())

    def reschedule(self, chunks: np.ndarray, step: int) -> None:
        """Schedule the next stage of `chunks`. One that was rebuilt early repeats its stage."""
        for chunk in chunks.tolist():
            entry = self._entries.pop(chunk)
            stage = entry.stage + 1 if entry.due_step <= step else entry.stage
            if stage in STAGE_DELAYS_STEPS:
                self._entries[chunk] = ScheduleEntry(step + STAGE_DELAYS_STEPS[stage], stage)

    def select_unbuilt_batch(self, max_count: int) -> np.ndarray:
        """Return the first chunk without patches, and the unbuilt chunks nearest to it."""
        return self._select_nearest(self.select_unbuilt(), max_count)

    def cancel_refinements(self) -> None:
        """Keep the patches of all built chunks until a keyframe changes them again."""
        self._process_changes()
        unbuilt = self._unbuilt_chunks
        self._entries = {chunk: entry for chunk, entry in self._entries.items() if chunk in unbuilt}

    def renumber(self, new_nodes: np.ndarray) -> None:
        """Apply a compaction. `new_nodes` maps each old node to its new one, or to 0."""
        self._entries = {
            int(new_nodes[chunk]): entry
            for chunk, entry in self._entries.items()
            if new_nodes[chunk]
        }
        self._unbuilt_chunks = {int(new_nodes[chunk]) for chunk in self._unbuilt_chunks} - {0}
        for index, change in enumerate(self._changes):
            nodes = new_nodes[change.nodes]
            first_new_node = int(new_nodes[: change.first_new_node].max(initial=0)) + 1
            self._changes[index] = SurfaceChange(nodes[nodes > 0], first_new_node, change.step)

    def to_array(self) -> np.ndarray:
        """Return the stored form: (n, 4) rows of chunk, due step, stage, and 1 if unbuilt."""
        self._process_changes()
        rows = [
            (chunk, entry.due_step, entry.stage, chunk in self._unbuilt_chunks)
            for chunk, entry in self._entries.items()
        ]
        return np.array(rows, np.int64).reshape(-1, 4)

    def restore_array(self, array: np.ndarray) -> None:
        rows = array.tolist()
        self._entries = {chunk: ScheduleEntry(step, stage) for chunk, step, stage, _ in rows}
        self._unbuilt_chunks = {chunk for chunk, _, _, is_unbuilt in rows if is_unbuilt}

    def _select_nearest(self, chunks: np.ndarray, max_count: int) -> np.ndarray:
        if not len(chunks):
            return chunks
        coordinates = self._grid.blocks.tree.block_index[chunks, :3]
        distances = np.abs(coordinates - coordinates[:1]).max(axis=1)
        return chunks[np.argsort(distances, kind="stable")[:max_count]]

    def _process_changes(self) -> None:
        for nodes, first_new_node, step in self._changes:
            first_entry = ScheduleEntry(step + STAGE_DELAYS_STEPS[FIRST_STAGE], FIRST_STAGE)
            for chunk in self._find_chunks(nodes):
                due_step = min(self._entries.get(chunk, first_entry).due_step, first_entry.due_step)
                self._entries[chunk] = ScheduleEntry(due_step, FIRST_STAGE)
            self._unbuilt_chunks.update(self._find_chunks(nodes[nodes >= first_new_node]))
        self._changes.clear()

    def _find_chunks(self, surface_nodes: np.ndarray) -> list[int]:
        blocks = self._grid.blocks
        block_indices = blocks.tree.block_index[surface_nodes] // BLOCKS_PER_CHUNK_SIDE
        block_indices[:, 3] = MIDDLE
        return blocks.find_nodes(deduplicate_block_indices(block_indices)).tolist()
