"""The interface through which arrays are allocated and kernels run, implemented for the CPU."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sem_nerf_ros.compute.kernel import Kernel

Array = Any  # a numpy array on the CPU, a torch tensor on a GPU

_MAX_DEFAULT_THREAD_COUNT = 16
_DEFAULT_THREAD_COUNT = min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_THREAD_COUNT)
THREAD_COUNT = int(os.environ.get("SEM_NERF_THREADS", 0)) or _DEFAULT_THREAD_COUNT

_CACHE_LINE_BYTES = 64
_INITIAL_ROW_COUNT = 4096
_MAP_NORESERVE = 0x4000  # `mmap` defines it from Python 3.13 on
_MADV_POPULATE_WRITE = 23
_MAX_SPIN_COUNT = 30_000  # polling for the workers is faster than sleeping and being woken

_libc = ctypes.CDLL(None)
_worker_pool = ThreadPoolExecutor(max(THREAD_COUNT - 1, 1), thread_name_prefix="kernel")


class Device:
    """The CPU. `CudaDevice` overrides what differs on a GPU."""

    name = "cpu"
    rays_per_step = 4096
    steps_per_readback = 1  # training copies its results to the host at this interval
    preserves_item_order = True  # within one chunk
    has_fixed_point_voxels = True  # see `voxel_formats`
    # The errors of a training step after which the map is still usable.
    recoverable_errors: tuple[type[Exception], ...] = (FloatingPointError, MemoryError)

    @property
    def can_reserve_memory(self) -> bool:
        """Whether untouched pages cost nothing. Under `ulimit -v` they count against the limit."""
        return resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """Return zeros that start on a cache line, so that no feature vector spans two lines."""
        byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
        buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
        offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
        return buffer[offset : offset + byte_count].view(dtype).reshape(shape)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.empty(shape, dtype)

    def reserve_zeros(
        self, max_row_count: int, row_shape: tuple[int, ...], dtype: DTypeLike = np.float32
    ) -> Array:
        """Return zeros for an array that will grow to at most `max_row_count` rows.

        It has all its rows if address space can be reserved without memory. Otherwise it has the
        first few, and `ensure_capacity` reallocates it.
        """
        if self.can_reserve_memory:
            with suppress(OSError):  # overcommit is disabled
                return _map_zeros((max_row_count, *row_shape), dtype)
        return self.zeros((min(max_row_count, _INITIAL_ROW_COUNT), *row_shape), dtype)

    def prefault_pages(self, spare_rows: list[Array]) -> None:
        """Fault in unused rows of reserved arrays on an idle core.

        The same page faults inside a kernel would stall all its threads.
        """
        if THREAD_COUNT > 1:
            _worker_pool.submit(_populate_pages, spare_rows)

    def ensure_capacity(
        self, array: Array, row_count: int, used_row_count: int, limit: int = sys.maxsize
    ) -> Array:
        """Return `array` if it has `row_count` rows, or else a larger copy of its used rows.

        The capacity doubles, up to `limit` rows.
        """
        if row_count <= len(array):
            return array
        capacity = max(row_count, min(2 * len(array), limit))
        shape = (capacity, *array.shape[1:])
        dtype = self.get(array[:0]).dtype
        try:
            larger_array = self.zeros(shape, dtype)
        except self.recoverable_errors as error:
            size_mb = math.prod(shape) * dtype.itemsize // 2**20
            raise MemoryError(
                f"cannot allocate {size_mb} MB on {self.name}; "
                "lower field_memory or keyframe_memory to fit the available memory"
            ) from error
        larger_array[:used_row_count] = array[:used_row_count]
        return larger_array

    def compute_cumulative_sum(self, array: Array) -> Array:
        return np.cumsum(array, dtype=np.float64)

    def put(self, array: np.ndarray) -> Array:
        """Return `array` for kernels to read. The result may share memory with it."""
        return array if array.flags.carray else array.copy()

    def get(self, array: Array) -> np.ndarray:
        """Return `array` for the host to read. The result may share memory with it."""
        return array

    def run(self, kernel: Kernel, item_count: int, *arguments: Any, chunk: int = 256) -> None:
        """Call `kernel` for each item. Threads claim `chunk` consecutive items at a time."""
        counters = np.zeros(2, np.int64)
        launch_arguments = (counters, int(item_count), int(chunk), arguments)
        worker_count = min(THREAD_COUNT, math.ceil(item_count / chunk)) - 1
        futures = [
            _worker_pool.submit(kernel.cpu_launcher, *launch_arguments, 0)
            for _ in range(worker_count)
        ]
        is_finished = False
        try:
            is_finished = kernel.cpu_launcher(*launch_arguments, _MAX_SPIN_COUNT)
        finally:
            for future in futures:
                if not future.cancel() and not is_finished:
                    future.result()


HOST = Device()


def _map_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return zeros in anonymous pages that use no memory until they are written."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    pages = mmap.mmap(-1, max(byte_count, 1), flags)
    with suppress(OSError):  # Linux may be built without huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, pages)


def _populate_pages(arrays: list[np.ndarray]) -> None:
    # ctypes releases the GIL, unlike `mmap.madvise`. Before Linux 5.14 the call has no effect.
    for array in arrays:
        address = array.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE
        _libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(array.nbytes), _MADV_POPULATE_WRITE)
