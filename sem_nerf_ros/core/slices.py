"""Long computations as generators, which yield wherever the mapper's thread may do other work."""

from __future__ import annotations

import math
import time
from collections.abc import Generator, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")
Slices = Generator[None, None, T]


class SlicedJob(Generic[T]):
    """`result` exists once `advance` has returned True."""

    result: T

    def __init__(self, slices: Slices[T]) -> None:
        self._slices = slices
        self._is_done = False

    def advance(self, time_budget_s: float) -> bool:
        """Run one slice, and more until the budget is spent. Return whether the job is done."""
        deadline = time.monotonic() + time_budget_s
        while not self._is_done:
            try:
                next(self._slices)
            except StopIteration as stop:
                self.result = stop.value
                self._is_done = True
            if time.monotonic() >= deadline:
                break
        return self._is_done


def run_slices(slices: Slices[T]) -> T:
    job = SlicedJob(slices)
    job.advance(math.inf)
    return job.result


def split_range(count: int, slice_size: int) -> Iterator[slice]:
    return (slice(start, start + slice_size) for start in range(0, count, slice_size))
