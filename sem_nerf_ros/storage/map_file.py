"""Reads and writes whole maps. Without `overwrite`, no save discards labels or frames."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import Snapshot
from sem_nerf_ros.storage import archive
from sem_nerf_ros.storage.files import (
    check_free_space,
    copy_private_file,
    make_unique_path,
    open_atomic,
    resolve_path,
    sync_directory,
    translate_os_errors,
)
from sem_nerf_ros.storage.journal import (
    Edit,
    get_journal_path,
    preserve_damaged_journal,
    recover_edits,
    remove_edits,
)
from sem_nerf_ros.storage.lineage import is_ancestor
from sem_nerf_ros.storage.locking import lock_map

CODEC_THREAD_COUNT = min(8, os.cpu_count() or 1)
_OVERWRITE_HINT = "choose another path or ask to overwrite it"


class StoredMap(NamedTuple):
    snapshot: Snapshot  # the last save
    edits: list[Edit]  # made after that save
    journal_damage: str  # which edits are lost; empty if none is


def read_stored_map(path: str | os.PathLike[str]) -> StoredMap:
    """Read a map and its journal, and log any damage. It works while a node writes the map."""
    map_path = resolve_path(path)
    with ThreadPoolExecutor(CODEC_THREAD_COUNT) as pool:
        snapshot = archive.read_snapshot(map_path, pool)
    recovery = recover_edits(map_path, snapshot.meta)
    if recovery.damage:
        logging.getLogger(__name__).warning(recovery.damage)
    return StoredMap(snapshot, recovery.edits, recovery.damage)


def write_map(path: str | os.PathLike[str], snapshot: Snapshot, overwrite: bool = False) -> None:
    """Save atomically. Without `overwrite`, only an earlier state of this map is replaced."""
    map_path = resolve_path(path)
    with lock_map(map_path), ThreadPoolExecutor(CODEC_THREAD_COUNT) as pool:
        if map_path.exists() and not overwrite:
            _check_descends(map_path, snapshot)
        replace_locked(map_path, snapshot, pool)


def check_writable(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Raise the error that `write_map` would raise for a new map, before the map is built."""
    map_path = resolve_path(path)
    with lock_map(map_path):
        if map_path.exists() and not overwrite:
            raise InputError(f"{map_path} already exists; {_OVERWRITE_HINT}")


def write_locked(path: Path, snapshot: Snapshot, pool: Executor) -> None:
    """Write the map file, and leave the journal as it is. The caller holds the lock."""
    members = archive.encode_snapshot(snapshot, pool)
    with translate_os_errors(f"save {path}"):
        check_free_space(path.parent, sum(map(len, members.values())))
        with open_atomic(path, private=True) as file:
            archive.write_members(file, members)


def replace_locked(
    path: Path, snapshot: Snapshot, pool: Executor, obsolete_tokens: Sequence[str] = ()
) -> None:
    """Save so that the next load gives exactly `snapshot`. The caller holds the lock.

    The journal loses that map's edits, and those with `obsolete_tokens`.
    """
    recovery = recover_edits(path, snapshot.meta)
    if recovery.damage or has_damaged_journal(path):
        preserve_damaged_journal(path)
    later_tokens = [edit["token"] for edit in recovery.edits]
    write_locked(path, snapshot, pool)
    with suppress(InputError):  # the save has succeeded, and must not be reported as failed
        remove_edits(path, [*snapshot.meta["edit_tokens"], *later_tokens, *obsolete_tokens])


def has_damaged_journal(path: Path) -> bool:
    """Return whether the map at `path` is readable and has lost edits to journal damage."""
    with suppress(InputError):
        return bool(recover_edits(path, archive.read_meta(path)).damage)
    return False


def move_map_aside(path: Path) -> Path:
    """Rename a map and its journal, readable or not. The caller holds the lock."""
    target = make_unique_path(path, path.suffix)
    journal = get_journal_path(path)
    with translate_os_errors(f"move {path} to {target}"):
        if journal.exists():  # copied, so that the map has its journal at every moment
            copy_private_file(journal, get_journal_path(target))
        path.rename(target)
        sync_directory(path.parent)
        journal.unlink(missing_ok=True)
    return target


def _check_descends(path: Path, snapshot: Snapshot) -> None:
    """Raise an InputError unless `snapshot` contains everything in the map at `path`."""
    try:
        stored = archive.read_meta(path)
        edits = recover_edits(path, stored).edits
    except InputError as error:
        raise InputError(f"{error}; {_OVERWRITE_HINT}") from error
    if stored["map_id"] != snapshot.meta["map_id"]:
        raise InputError(f"{path} already holds another map; {_OVERWRITE_HINT}")
    tokens = {*stored["edit_tokens"], *(edit["token"] for edit in edits)}
    if not tokens <= set(snapshot.meta["edit_tokens"]):
        raise InputError(
            f"{path} holds labels or class edits that this copy of the map lacks; {_OVERWRITE_HINT}"
        )
    if not is_ancestor(stored.get("lineage", ()), snapshot.meta.get("lineage", ())):
        raise InputError(
            f"{path} holds frames or training that this copy of the map lacks; {_OVERWRITE_HINT}"
        )
