"""Keeps a running mapper on disk: resuming, journalling, saving, and replacing its map."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sem_nerf_ros.core.config import Settings, define_setting
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.mapping.autosave import MapSaver
from sem_nerf_ros.storage.archive import read_meta, read_version
from sem_nerf_ros.storage.backups import confirm_run, create_backup
from sem_nerf_ros.storage.files import make_unique_path, resolve_path
from sem_nerf_ros.storage.journal import Edit, append_edit, preserve_damaged_journal, remove_edits
from sem_nerf_ros.storage.locations import (
    DEFAULT_NODE_NAME,
    find_timestamped_map,
    get_default_map_path,
)
from sem_nerf_ros.storage.locking import lock_map
from sem_nerf_ros.storage.map_file import (
    CODEC_THREAD_COUNT,
    has_damaged_journal,
    move_map_aside,
    replace_locked,
    write_locked,
    write_map,
)
from sem_nerf_ros.storage.migrations import VERSION

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

MIN_CONFIRMED_RUN_S = 600.0  # a shorter run with no label may be part of a restart loop


@dataclass(frozen=True)
class StoreSettings(Settings):
    map_path: str = define_setting(
        "",
        "The map's file; a restart resumes it. Empty means a file named after the node in "
        "`$ROS_HOME/sem_nerf_ros`",
    )
    autosave_interval: float = define_setting(
        60.0,
        "The longest wait between saves of a changing map; 0 saves only on request and at shutdown",
        "s",
        (0.0, 86400.0),
    )
    new_map: bool = define_setting(
        False, "Start a new map instead of resuming; the stored one is kept under another name"
    )
    read_only: bool = define_setting(
        False,
        "Localise in the stored map and never change it; several nodes can share its file",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.read_only and self.new_map:
            raise InputError("read_only and new_map cannot both be true")


@dataclass(frozen=True)
class StoreStatus:
    path: str
    saved_at: float | None  # Unix time
    unsaved: bool  # the map has changed since then; its labels are in the journal
    saving: bool
    error: str | None  # why the last save failed


class MapStore:
    """Owns a mapper and its path. Only `get_status` may be called from another thread."""

    mapper: Mapper
    _saver: MapSaver

    def __init__(
        self,
        settings: StoreSettings,
        create_mapper: Callable[[], Mapper],
        device: str = "auto",
        node_name: str = DEFAULT_NODE_NAME,
    ) -> None:
        self.path = resolve_path(settings.map_path or get_default_map_path(node_name))
        self.backup_path: Path | None = None  # the map as it was at start-up
        self.warnings: tuple[str, ...] = ()  # about the start-up
        self._settings = settings
        self._create_mapper = create_mapper
        self._device = device
        self._start_time = time.monotonic()
        with ExitStack() as stack:
            if not settings.read_only:
                stack.enter_context(lock_map(self.path))
            self._codec_pool = stack.enter_context(ThreadPoolExecutor(CODEC_THREAD_COUNT, "codec"))
            self._writer = stack.enter_context(ThreadPoolExecutor(1, "save"))
            if settings.read_only:
                self.startup_message = self._open_read_only()
            elif self.path.exists() and not settings.new_map:
                self.startup_message = self._resume_map()
            else:
                self.startup_message = self._start_new_map()
            self._resources = stack.pop_all()

    def autosave_if_due(self) -> None:
        if not self._settings.read_only:
            self._saver.autosave_if_due()

    def request_autosave(self) -> None:
        """Bring the next autosave forward, after a change that the journal does not record."""
        self._saver.request_autosave()

    def save(self) -> Future[Path]:
        """Save in the background. The result is the path, or an InputError."""
        self._check_writable("save_map")
        return self._saver.start_save()

    def reset(self) -> str:
        """Continue with an empty map, and return a message for the operator."""
        self._check_writable("reset")
        return "Started a new map." + self._replace_map(self._create_mapper())

    def load(self, path: str | os.PathLike[str]) -> str:
        """Continue with a copy of the map at `path`, and return a message for the operator."""
        self._check_writable("load_map")
        if not os.fspath(path):
            raise InputError("no map to load: set the parameter load_path")
        if resolve_path(path) == self.path:
            return f"{self.path} is the current map already."
        mapper = self._load_mapper(path)
        message = f"Loaded {path} with {len(mapper.labels)} labels; it is saved as {self.path}."
        return message + self._replace_map(mapper)

    def get_status(self) -> StoreStatus:
        saver = self._saver
        is_unsaved = saver.has_unsaved_changes and not self._settings.read_only
        return StoreStatus(str(self.path), saver.saved_at, is_unsaved, saver.is_saving, saver.error)

    def close(self) -> None:
        """Save and release the lock. If the save fails, the last one and the journal remain."""
        with self._resources:
            if self._settings.read_only:
                return
            self._saver.wait_until_idle()
            if self._saver.has_unsaved_changes:
                write_locked(self.path, self.mapper.snapshot(), self._codec_pool)
            # The file now has every edit, so a journal that cannot be removed is harmless.
            with suppress(InputError):
                if has_damaged_journal(self.path):
                    preserve_damaged_journal(self.path)
                remove_edits(self.path, self.mapper.edit_tokens)
            if time.monotonic() - self._start_time >= MIN_CONFIRMED_RUN_S:
                confirm_run(self.path)

    def _check_writable(self, operation: str) -> None:
        if self._settings.read_only:
            raise InputError(f"{operation} is refused, since read_only is true")

    def _load_mapper(self, path: str | os.PathLike[str]) -> Mapper:
        # Imported here, so that reading `StoreSettings` does not import Numba.
        from sem_nerf_ros.mapping.mapper import Mapper

        return Mapper.load(path, self._device, self._settings.read_only)

    def _open_read_only(self) -> str:
        """It takes no lock, and writes no journal or backup."""
        if not self.path.exists():
            raise InputError(f"read_only needs a stored map, but {self.path} does not exist")
        self._attach_mapper(self._load_mapper(self.path))
        self._saver.saved_at = self.path.stat().st_mtime
        return f"Opened {self.path} read-only with {_describe_contents(self.mapper)}."

    def _resume_map(self) -> str:
        mapper = self._load_mapper(self.path)
        self._attach_mapper(mapper)
        self._saver.saved_at = self.path.stat().st_mtime
        if has_damaged_journal(self.path):
            with self._record_warning_on_error():
                copy_path = preserve_damaged_journal(self.path)
                self.warnings += (f"The damaged journal is kept as {copy_path}",)
        with self._record_warning_on_error():  # only a map that loads may replace an older backup
            self.backup_path = create_backup(self.path)
        has_journal_edits = len(read_meta(self.path)["edit_tokens"]) < len(mapper.edit_tokens)
        # A release that reads only the older format would ignore newer kinds of edit.
        if has_journal_edits or read_version(self.path) != VERSION:
            self._saver.mark_unsaved()
        return f"Resumed {self.path} with {_describe_contents(mapper)}."

    @contextmanager
    def _record_warning_on_error(self) -> Iterator[None]:
        """A full disk must not prevent the map from resuming."""
        try:
            yield
        except InputError as error:
            self.warnings += (str(error),)

    def _start_new_map(self) -> str:
        self._attach_mapper(self._create_mapper())
        self._saver.defer_file_creation()
        confirm_run(self.path)  # the first backup of another map is a checkpoint
        message = f"New map at {self.path}."
        if self.path.exists():
            previous_path = move_map_aside(self.path)
            self.warnings += (
                "new_map is true, so every start begins with an empty map, without labels or "
                f"zones; remove it to resume. The previous map is kept as {previous_path}",
            )
        elif not self._settings.map_path and (earlier_path := find_timestamped_map()):
            # It does not record its node, so it may be another robot's.
            message += f" To resume an earlier map, start with map_path:={earlier_path}"
        return message

    def _attach_mapper(self, mapper: Mapper) -> None:
        mapper.on_edit = self._record_edit
        self.mapper = mapper
        self._saver = MapSaver(
            mapper, self.path, self._writer, self._codec_pool, self._settings.autosave_interval
        )

    def _record_edit(self, edit: Edit) -> None:
        self._saver.ensure_file_exists()  # a journal is replayed only on top of a map file
        append_edit(self.path, self.mapper.map_id, self.mapper.edit_tokens, edit)
        if edit["kind"] == "label":  # an operator is present, so this is no restart loop
            confirm_run(self.path)
        if self._saver.has_unsaved_keyframes:  # the surface under the label may be unsaved
            self._saver.request_autosave()

    def _replace_map(self, mapper: Mapper) -> str:
        """Save the current map under a new name, and only then give its path to `mapper`.

        Returns a sentence with that name, or "" if the current map is empty.
        """
        self._saver.wait_until_idle()
        previous_mapper = self.mapper
        message = ""
        if previous_mapper.keyframes or previous_mapper.edit_tokens:
            previous_path = make_unique_path(self.path, self.path.suffix)
            write_map(previous_path, previous_mapper.snapshot())
            message = f" The previous map is kept as {previous_path}"
        replace_locked(self.path, mapper.snapshot(), self._codec_pool, previous_mapper.edit_tokens)
        confirm_run(self.path)
        previous_mapper.on_edit = None
        self._attach_mapper(mapper)
        self._saver.saved_at = time.time()
        return message


def _describe_contents(mapper: Mapper) -> str:
    return f"{len(mapper.keyframes)} keyframes and {len(mapper.labels)} labels"
