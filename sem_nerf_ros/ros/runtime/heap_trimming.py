"""Returns freed memory to the operating system, so that a long-running node does not grow."""

from __future__ import annotations

import ctypes
import gc
import time

TRIM_PERIOD_S = 10.0
# Parameters of mallopt, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_TOP_PAD = -2
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8
MAX_ARENA_COUNT = 2  # by default, each short-lived thread can leave an arena of its own allocated
# By default `free` unmaps image buffers, and faulting in the next one costs more than copying it.
MIN_MMAP_BYTES = 32 << 20  # glibc's maximum
RETAINED_HEAP_BYTES = 64 << 20  # the size of one heap of a thread's arena


class HeapTrimmer:
    """Construct it after the kernels are loaded and before the first map is created."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._libc.mallopt(M_ARENA_MAX, MAX_ARENA_COUNT)
        self._libc.mallopt(M_MMAP_THRESHOLD, MIN_MMAP_BYTES)
        self._libc.mallopt(M_TRIM_THRESHOLD, RETAINED_HEAP_BYTES)
        self._libc.mallopt(M_TOP_PAD, RETAINED_HEAP_BYTES)
        self._last_trim_time = time.monotonic()
        self._map_generation = 1
        gc.collect()
        gc.freeze()  # or each full collection traverses Numba's objects and stalls all threads

    def trim_if_due(self, map_generation: int) -> None:
        if map_generation != self._map_generation:
            gc.collect()  # the previous map has reference cycles
        elif time.monotonic() - self._last_trim_time < TRIM_PERIOD_S:
            return
        self._last_trim_time = time.monotonic()
        self._map_generation = map_generation
        self._libc.malloc_trim(0)
