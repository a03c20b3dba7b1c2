"""Read-only arrays whose writable copies take constant time, since they are copy-on-write."""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

# A mapping holds a file descriptor, so a smaller array is an ordinary one, and is copied.
MIN_MAPPED_BYTES = 2 << 20

_libc = ctypes.CDLL(None, use_errno=True)


class _SharedMapping(mmap.mmap):
    file: BinaryIO

    def __del__(self) -> None:
        self.file.close()


class ArrayBuilder:
    """Concatenates rows into a read-only array for `copy_array`."""

    def __init__(self, row_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._empty = np.empty((0, *row_shape), dtype)
        self._parts: list[np.ndarray] = []
        self._file: BinaryIO | None = None
        self.row_count = 0

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def append_rows(self, rows: np.ndarray) -> None:
        self._parts.append(np.ascontiguousarray(rows, self._empty.dtype))
        self.row_count += len(rows)
        if self._file is None and sum(part.nbytes for part in self._parts) >= MIN_MAPPED_BYTES:
            self._file = _create_memory_file()
        if self._file:
            self._file.writelines(self._parts)  # type: ignore[arg-type]
            self._parts.clear()

    def build_array(self) -> np.ndarray:
        if self._file is None:
            array = np.concatenate([self._empty, *self._parts])
            array.flags.writeable = False
            return array
        self._file.flush()
        mapping = _SharedMapping(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.file, self._file = self._file, None
        return np.ndarray((self.row_count, *self._empty.shape[1:]), self._empty.dtype, mapping)


def copy_array(array: np.ndarray) -> np.ndarray:
    """Return a writable copy. That of a large result of `ArrayBuilder` shares unwritten pages."""
    if not isinstance(array.base, _SharedMapping):
        return array.copy()
    mapping = mmap.mmap(array.base.file.fileno(), 0, access=mmap.ACCESS_COPY)
    return np.ndarray(array.shape, array.dtype, mapping)


def _create_memory_file() -> BinaryIO:
    # Python builds for an old glibc lack `os.memfd_create`.
    close_on_exec_flag = 1
    descriptor = _libc.memfd_create(b"sem_nerf_ros", close_on_exec_flag)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return open(descriptor, "wb")
