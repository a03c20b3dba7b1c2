"""Copies of a map and its journal as they were at start-up, in the directory `NAME.backups`.

A run is confirmed once it has shown that it is no part of a crash or restart loop. The start-up
after a confirmed run makes a checkpoint, and any other makes a restart backup. Each kind rotates
separately, so a loop of any length leaves the checkpoints alone.
"""

from __future__ import annotations

import filecmp
import re
import time
from contextlib import suppress
from pathlib import Path

from sem_nerf_ros.storage.files import check_free_space, copy_private_file, translate_os_errors
from sem_nerf_ros.storage.journal import get_journal_path

MAX_GENERATIONS = {"checkpoint": 3, "restart": 2}
BACKUP_NAME = re.compile(r"(?P<number>\d+)_[\d_-]+_(?P<kind>checkpoint|restart)\.map")
UNCONFIRMED_MARKER = ".unconfirmed"


def get_backup_directory(map_path: Path) -> Path:
    return map_path.with_name(f"{map_path.name}.backups")


def list_backups(map_path: Path, kind: str | None = None) -> list[Path]:
    """Return the backups of one `kind` or of both, in order of their sequence numbers."""
    numbered_paths = [
        (int(match["number"]), path)
        for path in get_backup_directory(map_path).glob("*.map")
        if (match := BACKUP_NAME.fullmatch(path.name)) and kind in (None, match["kind"])
    ]
    return [path for _, path in sorted(numbered_paths)]


def create_backup(map_path: Path) -> Path:
    """Return a backup that equals the map and its journal. The caller holds the map's lock."""
    directory = get_backup_directory(map_path)
    marker = directory / UNCONFIRMED_MARKER
    with translate_os_errors(f"back up {map_path} in {directory}"):
        directory.mkdir(mode=0o700, exist_ok=True)
        checkpoints = list_backups(map_path, "checkpoint")
        kind = "restart" if checkpoints and marker.exists() else "checkpoint"
        candidates = {*checkpoints[-1:], *list_backups(map_path, kind)[-1:]}
        backup = next((path for path in candidates if _is_copy(path, map_path)), None)
        if backup is None:
            backup = _copy_map(map_path, kind)
        marker.touch(0o600)
        for expired in list_backups(map_path, kind)[: -MAX_GENERATIONS[kind]]:
            expired.unlink()
            get_journal_path(expired).unlink(missing_ok=True)
    return backup


def confirm_run(map_path: Path) -> None:
    """Make the next start-up's backup a checkpoint. A failure only keeps older ones longer."""
    with suppress(OSError):
        (get_backup_directory(map_path) / UNCONFIRMED_MARKER).unlink()


def _copy_map(map_path: Path, kind: str) -> Path:
    directory = get_backup_directory(map_path)
    for partial in directory.glob(".*.partial"):  # from a crash during a copy
        partial.unlink()
    # The next save needs space for one more copy, and has priority over a backup.
    check_free_space(directory, 2 * map_path.stat().st_size)
    numbers = [int(path.name.partition("_")[0]) for path in list_backups(map_path)]
    timestamp = time.strftime("%Y-%m-%d_%H%M%S")
    backup = directory / f"{max(numbers, default=0) + 1:04}_{timestamp}_{kind}.map"
    if get_journal_path(map_path).exists():  # first, so that a backup that exists is complete
        copy_private_file(get_journal_path(map_path), get_journal_path(backup))
    copy_private_file(map_path, backup)
    return backup


def _is_copy(backup: Path, map_path: Path) -> bool:
    has_same_journal = _has_same_content(get_journal_path(backup), get_journal_path(map_path))
    return has_same_journal and _has_same_content(backup, map_path)


def _has_same_content(path_a: Path, path_b: Path) -> bool:
    """Two missing files count as equal."""
    if path_a.exists() and path_b.exists():
        return filecmp.cmp(path_a, path_b, shallow=False)
    return path_a.exists() == path_b.exists()
