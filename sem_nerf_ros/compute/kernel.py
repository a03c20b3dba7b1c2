"""Decorators that turn plain functions into cached Numba code."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any, TypeVar

from numba import njit
from numba.extending import register_jitable

from sem_nerf_ros.compute.cache_key import compute_cache_key
from sem_nerf_ros.compute.vector import fetch_add

F = TypeVar("F", bound=Callable[..., Any])

_KERNEL_OPTIONS = {
    # Kernels never allocate, so they need no reference counts, which would serialise the threads.
    "_nrt": False,
    "error_model": "numpy",
    # Without "nnan" and "ninf": the checks for a failed training step rely on NaN and infinity.
    "fastmath": {"contract", "reassoc", "arcp", "afn", "nsz"},
}
KERNELS: list[Kernel] = []  # every kernel that has been defined

_body: Any = None  # `bind_launcher` replaces it in each copy of a launcher


def jitable(function: F) -> F:
    """Mark a function that kernels call, on either device."""
    return register_jitable(forceinline=True, **_KERNEL_OPTIONS)(function)


class Kernel:
    """A function `body(i, *arguments)` that `Device.run` calls for every `i` of a range."""

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = jitable(body)
        KERNELS.append(self)

    @cached_property
    def cpu_launcher(self) -> Callable[..., bool]:
        return _compile_launcher(_process_chunks, self.body, _KERNEL_OPTIONS)


class HostFunction:
    """A sequential function, compiled for the CPU. It may allocate and return values."""

    def __init__(self, body: Callable[..., Any]) -> None:
        self.body = register_jitable(error_model="numpy")(body)

    @cached_property
    def _launcher(self) -> Callable[..., Any]:
        return _compile_launcher(_call_body, self.body, {})

    def __call__(self, *arguments: Any) -> Any:
        return self._launcher(arguments)


def bind_launcher(launcher: Callable[..., Any], body: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of `launcher` in which the global `_body` is `body`."""
    # Numba would key a closure's cache on a pickle of `body`, which differs between a module
    # that was loaded from source and one that was loaded from bytecode.
    bound_launcher = FunctionType(launcher.__code__, {**launcher.__globals__, "_body": body})
    # The name selects the cache files. With the key in it, no index refers to outdated types.
    bound_launcher.__qualname__ = f"{body.__name__}_{compute_cache_key(launcher, body)}"
    return bound_launcher


def _compile_launcher(
    launcher: Callable[..., Any], body: Callable[..., Any], options: dict[str, Any]
) -> Callable[..., Any]:
    return njit(cache=True, nogil=True, **options)(bind_launcher(launcher, body))


def _process_chunks(
    counters: Any, item_count: int, chunk_size: int, arguments: Any, max_spin_count: int
) -> bool:
    """Claim and process chunks of items until none is left, then spin-wait for the other threads.

    `counters` is (2,) int64, shared by the threads: the items claimed and the items finished.
    Returns whether all items were finished within `max_spin_count` polls.
    """
    start = fetch_add(counters, chunk_size)
    while start < item_count:
        for i in range(start, min(start + chunk_size, item_count)):
            _body(i, *arguments)
        fetch_add(counters[1:], chunk_size)
        start = fetch_add(counters, chunk_size)
    remaining_spin_count = max_spin_count
    while remaining_spin_count and fetch_add(counters[1:], 0) < item_count:
        remaining_spin_count -= 1
    return remaining_spin_count > 0


def _call_body(arguments: Any) -> Any:
    return _body(*arguments)
