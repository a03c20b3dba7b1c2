"""Keeps a cloud or a scene up to date for its topics, without blocking the mapper's thread.

Sampling a large map takes seconds, and applying an edit to an existing sample takes milliseconds.
So an edit *updates* the last value at once, while a *refresh* samples the field in the background.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeVar

from sem_nerf_ros.core.slices import Slices, run_slices
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.lazy_publishing import (
    DEFAULT_PERIOD_S,
    DEFAULT_TIME_FRACTION,
    URGENT_TIME_FRACTION,
    Version,
    VersionedPublisher,
)
from sem_nerf_ros.ros.runtime.sliced_jobs import SlicedJobRunner, submit_after

T = TypeVar("T")

MAX_RESTART_COUNT = 2  # of a refresh, by pose corrections; the next one is not interrupted
NO_VERSION = Version(None)


class SurfaceFeed(Generic[T]):
    """It works only while one of `publishers` has a subscriber, and not during a rebuild.

    Args:
        compute_value: given None, samples the field. Given a value, applies the edits to it.
        precompute: fills the caches of a refreshed value on another thread. Until it returns,
            the previous value serves edits.

    Attributes:
        version: that of `get_value()`.
    """

    def __init__(
        self,
        context: NodeContext,
        runner: SlicedJobRunner,
        compute_value: Callable[[T | None], Slices[T]],
        precompute: Callable[[T], None] | None = None,
    ) -> None:
        self._context = context
        self._runner = runner
        self._compute_value = compute_value
        self._precompute = precompute
        self._executor = ThreadPoolExecutor(1, "precompute")
        self.publishers: list[VersionedPublisher] = []
        self.version = NO_VERSION
        self._value: T | None = None
        self._error: BaseException | None = None
        self._surface_key: Hashable = None
        self._update: Future[tuple[T, Version]] | None = None
        self._refresh: Future[tuple[T, Version]] | None = None
        self._restart_count = 0
        self._refresh_start_time = -math.inf  # on the monotonic clock
        self._refresh_duration_s = 0.0
        self._has_new_edit = False  # since the last refresh started

    @property
    def surface_key(self) -> Hashable:
        """Changes when earlier values have become misplaced."""
        return self._surface_key

    @property
    def is_outdated(self) -> bool:
        """Whether subscribers must wait, since the value lacks an edit or a pose correction."""
        is_current = self.version.edit_state == self._get_map_version().edit_state
        return not is_current and self._has_subscribers()

    def get_value(self) -> T | None:
        """Return the value if there is one, or raise the error that computing it has raised."""
        if self._error:
            raise self._error.with_traceback(None)
        return self._value

    def poll_jobs(self) -> None:
        """Take the results of finished jobs, and start those that are due."""
        has_subscribers = self._has_subscribers()
        if not has_subscribers and self.version == NO_VERSION and self._refresh is None:
            return
        map_version = self._get_map_version()
        if self._surface_key != (surface_key := self._get_surface_key()):
            self._restart_count += self._refresh is not None
            self._surface_key = surface_key
            self._discard_value()
        if not has_subscribers:
            if self.version != map_version:
                self._discard_value()
        elif not self._context.mapper.is_rebuilding:
            self._take_results(map_version)
            self._start_jobs(map_version)

    def _has_subscribers(self) -> bool:
        return any(publisher.subscriber_count for publisher in self.publishers)

    def _get_surface_key(self) -> Hashable:
        return self._context.map_generation, self._context.mapper.displacement_count

    def _get_map_version(self) -> Version:
        mapper = self._context.mapper
        edit_state = self._context.get_version(self._get_surface_key()).edit_state
        return Version(edit_state, mapper.revision - mapper.label_revision)

    def _discard_value(self) -> None:
        for future in filter(None, (self._update, self._refresh)):
            future.cancel()
        self._update = self._refresh = self._value = self._error = None
        self.version = NO_VERSION

    def _take_results(self, map_version: Version) -> None:
        if self._update and self._update.done():
            update, self._update = self._update, None
            self._store_result(update, map_version)
        if self._refresh and self._refresh.done() and not self._update:
            refresh, self._refresh = self._refresh, None
            self._refresh_duration_s = time.monotonic() - self._refresh_start_time
            self._restart_count = 0
            if refresh.exception() or refresh.result()[1].edit_state == map_version.edit_state:
                self._store_result(refresh, map_version)
            else:
                self._start_update(*refresh.result())

    def _store_result(self, future: Future[tuple[T, Version]], map_version: Version) -> None:
        self._error = future.exception()
        if self._error:  # no scene state equals this one, so a refresh is due
            self._value, self.version = None, Version(map_version.edit_state)
        else:
            self._value, self.version = future.result()

    def _start_jobs(self, map_version: Version) -> None:
        if self._update:
            return
        has_edit = self.version.edit_state != map_version.edit_state
        if has_edit and self._value is not None:
            self._has_new_edit = True  # it may be on surface that the value lacks
            self._start_update(self._value, self.version)
        elif not self._refresh and (has_edit or self._is_refresh_due(map_version)):
            self._start_refresh(map_version)

    def _is_refresh_due(self, map_version: Version) -> bool:
        if self.version.scene_state == map_version.scene_state:
            self._has_new_edit = False
            return False
        interval_s = max(self._refresh_duration_s / DEFAULT_TIME_FRACTION, DEFAULT_PERIOD_S)
        if self._has_new_edit:
            interval_s = self._refresh_duration_s / URGENT_TIME_FRACTION
        return time.monotonic() >= self._refresh_start_time + interval_s

    def _start_update(self, value: T, version: Version) -> None:
        def update_value() -> Slices[tuple[T, Version]]:
            new_version = Version(self._get_map_version().edit_state, version.scene_state)
            return (yield from self._compute_value(value)), new_version

        self._update = self._submit_job(update_value(), is_urgent=True)

    def _start_refresh(self, map_version: Version) -> None:
        def refresh_value() -> Slices[tuple[T, Version]]:
            if self._restart_count >= MAX_RESTART_COUNT:
                return run_slices(self._compute_value(None)), map_version
            return (yield from self._compute_value(None)), map_version

        self._refresh_start_time = time.monotonic()
        self._has_new_edit = False
        self._refresh = self._submit_job(refresh_value(), is_urgent=False)
        if self._precompute and self._value is not None:
            self._refresh = submit_after(self._refresh, self._executor, self._run_precompute)

    def _submit_job(
        self, slices: Slices[tuple[T, Version]], is_urgent: bool
    ) -> Future[tuple[T, Version]]:
        return self._runner.submit_job(
            slices, is_urgent=is_urgent, is_suspended=lambda: self._context.mapper.is_rebuilding
        )

    def _run_precompute(self, result: tuple[T, Version]) -> tuple[T, Version]:
        assert self._precompute
        with suppress(Exception):  # the topic that needs the failed part will report it
            self._precompute(result[0])
        return result
