"""Tells readers of the map where classes may have changed since they last read it."""

from __future__ import annotations

from collections import deque
from itertools import islice
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.segmentation.chunk_layout import dilate_chunks

MAX_REVISION_COUNT = 64


class ClassChanges(NamedTuple):
    revision: int  # to be passed to the next call
    chunk_indices: np.ndarray | None  # (n, 3) distinct rows, or None for the whole map


class ClassChangeLog:
    def __init__(self) -> None:
        self._revision = 0
        self._entries: deque[np.ndarray] = deque(maxlen=MAX_REVISION_COUNT)  # newest first

    def record_chunks(self, block_indices: np.ndarray) -> None:
        """Record that patches changed in the chunks with the (n, 4) `block_indices`."""
        if len(block_indices):
            self._revision += 1
            self._entries.appendleft(block_indices)

    def record_global_change(self) -> None:
        self._revision += 1
        self._entries.clear()

    def find_changes(self, since_revision: int | None) -> ClassChanges:
        if since_revision is None or not 0 <= self._revision - since_revision <= len(self._entries):
            return ClassChanges(self._revision, None)
        entries = islice(self._entries, self._revision - since_revision)
        block_indices = np.vstack([np.zeros((0, 4), np.int32), *entries])
        # A patch also classifies the points just outside its chunk.
        return ClassChanges(self._revision, dilate_chunks(block_indices)[:, :3])
