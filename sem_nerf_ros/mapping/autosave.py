"""Background saves of a running mapper, and the schedule of automatic ones."""

from __future__ import annotations

import os
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import Snapshot
from sem_nerf_ros.storage.map_file import write_locked

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

INITIAL_DELAY_S = 2.0
EARLY_SAVE_DELAY_FACTOR = 10  # times the duration of the last save
NICE_INCREMENT = 4  # of the compressing thread; on Linux, each thread has its own nice value


class AutosaveSchedule:
    """The delay doubles up to `max_delay_s`, since a new map changes most and saves fastest."""

    def __init__(self, max_delay_s: float) -> None:
        self.is_early_save_requested = False
        self._max_delay_s = max_delay_s
        self._delay_s = INITIAL_DELAY_S
        self._start_time = time.monotonic()

    def restart_timer(self) -> None:
        self._start_time = time.monotonic()

    def is_due(self, last_save_duration_s: float) -> bool:
        if not self._max_delay_s:  # 0 disables autosave
            return False
        delay_s = min(self._delay_s, self._max_delay_s)
        if self.is_early_save_requested:
            early_delay_s = max(INITIAL_DELAY_S, EARLY_SAVE_DELAY_FACTOR * last_save_duration_s)
            delay_s = min(delay_s, early_delay_s)
        return time.monotonic() - self._start_time >= delay_s

    def record_autosave(self) -> None:
        self._delay_s = min(2 * self._delay_s, self._max_delay_s)
        self.restart_timer()


class MapVersion(NamedTuple):
    revision: int
    label_revision: int


class MapSaver:
    """Saves one mapper to a path whose lock the caller holds.

    Snapshots are taken on the mapper's thread, and written on the single thread of `writer`.
    """

    def __init__(
        self,
        mapper: Mapper,
        path: Path,
        writer: Executor,
        codec_pool: Executor,
        autosave_interval_s: float,
    ) -> None:
        self.saved_at: float | None = None  # Unix time
        self.error: str | None = None  # why the last save failed
        self._mapper = mapper
        self._path = path
        self._writer = writer
        self._codec_pool = codec_pool
        self._schedule = AutosaveSchedule(autosave_interval_s)
        self._autosave_pool: ThreadPoolExecutor | None = None
        self._future: Future[Path] | None = None
        self._submitted_version = self._get_version()
        self._saved_version: MapVersion | None = self._get_version()
        self._saved_keyframe_id = self._get_newest_keyframe_id()
        self._last_duration_s = 0.0
        self._initial_snapshot: Snapshot | None = None

    @property
    def is_saving(self) -> bool:
        return self._future is not None and not self._future.done()

    @property
    def has_unsaved_changes(self) -> bool:
        return self._saved_version != self._get_version()

    @property
    def has_unsaved_keyframes(self) -> bool:
        return self._saved_keyframe_id != self._get_newest_keyframe_id()

    def mark_unsaved(self) -> None:
        self._saved_version = None

    def defer_file_creation(self) -> None:
        """Keep the new map's empty state for `ensure_file_exists`. An unused map leaves no file."""
        self._initial_snapshot = self._mapper.snapshot()

    def ensure_file_exists(self) -> None:
        if self._initial_snapshot:
            # On the writer's thread, this cannot replace a save that is already in progress.
            self._writer.submit(self._write_initial_snapshot).result()

    def request_autosave(self) -> None:
        self._schedule.is_early_save_requested = True

    def autosave_if_due(self) -> None:
        if self.is_saving or not self.has_unsaved_changes:
            self._schedule.restart_timer()
        elif self._schedule.is_due(self._last_duration_s):
            self._schedule.record_autosave()
            # One thread, which leaves the other cores to mapping.
            self._autosave_pool = ThreadPoolExecutor(1, "autosave", os.nice, (NICE_INCREMENT,))
            with suppress(InputError):  # `error` reports it
                self._submit_save(self._autosave_pool)

    def start_save(self) -> Future[Path]:
        """Save at full speed, in place of a running autosave."""
        is_repeat = not self._autosave_pool and self._submitted_version == self._get_version()
        if self._future and self.is_saving and is_repeat:
            return self._future
        self._cancel_autosave()
        return self._submit_save(self._codec_pool)

    def wait_until_idle(self) -> None:
        """Cancel an autosave, and wait for the last save to succeed or fail."""
        self._cancel_autosave()
        if self._future:
            self._future.exception()

    def _submit_save(self, pool: Executor) -> Future[Path]:
        try:
            snapshot = self._mapper.snapshot()
        except MemoryError:
            self.error = f"cannot save {self._path}: out of memory"
            raise InputError(self.error) from None
        self._schedule.is_early_save_requested = False
        self._submitted_version = self._get_version()
        self._future = self._writer.submit(
            self._write, snapshot, pool, self._submitted_version, self._get_newest_keyframe_id()
        )
        return self._future

    def _write(
        self, snapshot: Snapshot, pool: Executor, version: MapVersion, keyframe_id: int | None
    ) -> Path:
        start_time = time.monotonic()
        try:
            write_locked(self._path, snapshot, pool)
        except Exception as error:
            is_cancelled_autosave = pool not in (self._codec_pool, self._autosave_pool)
            if not is_cancelled_autosave:
                self.error = self._describe_error(error)
            raise InputError(self.error) from error
        self._initial_snapshot = None
        self._saved_version = version
        self._saved_keyframe_id = keyframe_id
        self._last_duration_s = time.monotonic() - start_time
        self.saved_at = time.time()
        self.error = None
        return self._path

    def _write_initial_snapshot(self) -> None:
        if self._initial_snapshot:
            write_locked(self._path, self._initial_snapshot, self._codec_pool)
            self._initial_snapshot = None

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, InputError):
            return str(error)
        return f"cannot save {self._path}: {error!r}"

    def _cancel_autosave(self) -> None:
        pool = self._autosave_pool
        self._autosave_pool = None  # first, so that `_write` recognises the cancellation
        if pool:
            pool.shutdown(wait=False, cancel_futures=True)

    def _get_version(self) -> MapVersion:
        return MapVersion(self._mapper.revision, self._mapper.label_revision)

    def _get_newest_keyframe_id(self) -> int | None:
        return max(self._mapper.keyframes, default=None)
