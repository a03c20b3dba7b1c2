"""Compiles kernels for an NVIDIA GPU with numba-cuda. This file is part of their cache key."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numba import cuda, types
from numba.extending import intrinsic

from sem_nerf_ros.compute import scalar, vector
from sem_nerf_ros.compute.kernel import Kernel, bind_launcher

_ROW_ALIGNMENT_BYTES = 16  # torch aligns tensors to more, and a row has 16 or 64 bytes
# numpy 2.5 dropped it, and numba-cuda 0.30 compiles nothing without it.
vars(np).setdefault("row_stack", np.vstack)


def _add_atomically(array: Any, index: Any, value: Any) -> Any:
    return cuda.atomic.add(array, index, value) + value


def _add_row_atomically(array: Any, row: int, values: Any) -> None:
    for i in range(vector.VECTOR_WIDTH):
        cuda.atomic.add(array, (np.int64(row), i), vector.get_lane(values, i))


def _make_aligned_load(width: int) -> Any:
    """With the alignment declared, one instruction loads four floats instead of one."""

    def emit(*arguments: Any) -> Any:
        load = vector.emit_load(*arguments)
        load.align = _ROW_ALIGNMENT_BYTES
        return load

    @intrinsic
    def load_aligned(_: Any, array: Any, row: Any) -> Any:
        return vector.VectorType(width)(array, types.int64), emit

    return lambda array, row: load_aligned(array, row)


vector.compile_as(scalar.floor, scalar.floor, "cuda")
vector.compile_as(scalar.exp, scalar.exp, "cuda")
vector.compile_as(vector.add_to, _add_atomically, "cuda")
vector.compile_as(vector.add_to_row, _add_row_atomically, "cuda")
vector.compile_as(vector.load_row, _make_aligned_load(vector.VECTOR_WIDTH), "cuda")
vector.compile_as(vector.load_quad, _make_aligned_load(vector.QUAD_WIDTH), "cuda")

_body: Any = None  # `bind_launcher` replaces it in each copy of `_run_item`


def _run_item(item_count: int, arguments: Any) -> None:
    i = cuda.grid(1)
    if i < item_count:
        _body(np.int64(i), *arguments)


@cache
def get_dispatcher(kernel: Kernel) -> Any:
    """Return a numba-cuda kernel that takes the item count and a tuple of `kernel`'s arguments."""
    return cuda.jit(bind_launcher(_run_item, kernel.body), cache=True)
