"""Reads the surface for a page over several calls, so that other requests are served between."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Generic, TypeVar

from sem_nerf_ros.core.slices import SlicedJob, Slices

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

T = TypeVar("T")

TIME_BUDGET_S = 0.015
ABANDON_TIMEOUT_S = 10.0  # without a call, after which the slices so far are too old


class SurfaceJob(Generic[T]):
    def __init__(self, create_slices: Callable[[Mapper], Slices[T]]) -> None:
        self._create_slices = create_slices
        self._job: SlicedJob[T] | None = None
        self._surface_key: Hashable = None
        self._last_call_time = -math.inf

    def discard_if_abandoned(self) -> None:
        """An unfinished job refers to its mapper, and would keep a replaced map in memory."""
        if time.monotonic() - self._last_call_time > ABANDON_TIMEOUT_S:
            self._job = None

    def advance_job(self, mapper: Mapper) -> T | None:
        """Return the result once it is complete. Start again if the surface has moved."""
        job, self._job = self._job, None  # an exception ends the job
        surface_key = mapper.map_id, id(mapper), mapper.displacement_count
        if job is None or surface_key != self._surface_key:
            job = SlicedJob(self._create_slices(mapper))
        is_done = job.advance(TIME_BUDGET_S)
        self._surface_key, self._last_call_time = surface_key, time.monotonic()
        if is_done:
            return job.result
        self._job = job
        return None
