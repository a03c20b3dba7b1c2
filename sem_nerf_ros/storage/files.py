"""File system operations: private files, atomic replacement, and OS errors as InputError."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sem_nerf_ros.core.errors import InputError

PRIVATE_MODE = 0o600  # a map holds camera images
JOURNAL_RESERVE_BYTES = 2**20  # left free, so that labels can be stored when maps no longer can


def resolve_path(path: str | os.PathLike[str]) -> Path:
    """Follow symbolic links, so that every name of a map has the same lock and journal."""
    return Path(os.path.realpath(os.path.expanduser(path)))


@contextmanager
def translate_os_errors(action: str) -> Iterator[None]:
    """Raise an OSError, such as that of a full disk, as InputError("cannot `action`: ...")."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {action}: {error.strerror or error}") from error


def check_free_space(directory: Path, byte_count: int) -> None:
    """Raise ENOSPC unless `byte_count` bytes fit beside the journal's reserve."""
    if shutil.disk_usage(directory).free < byte_count + JOURNAL_RESERVE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def sync_directory(directory: Path) -> None:
    """Make the entries of `directory` durable across a power failure."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open` that creates a file for its owner alone."""
    return os.open(path, flags, PRIVATE_MODE)


def make_unique_path(path: Path, suffix: str) -> Path:
    """Return an unused name beside `path`, such as `office.2027-01-04_120000_3fa9.ply`."""
    while True:
        timestamp = time.strftime("%Y-%m-%d_%H%M%S")
        candidate = path.with_name(f"{path.stem}.{timestamp}_{secrets.token_hex(2)}{suffix}")
        if not os.path.lexists(candidate):
            return candidate


def check_outputs(paths: Iterable[Path], overwrite: bool, option: str = "--overwrite") -> None:
    """Reject existing outputs, unless `overwrite`. The error names `option` as the remedy."""
    for path in paths:
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a directory")
        if path.is_file() and not overwrite:
            raise InputError(
                f"{path} already exists; choose another path, or replace it with {option}"
            )


def copy_private_file(source: Path, target: Path) -> None:
    with open(source, "rb") as original, open_atomic(target, private=True) as copy:
        shutil.copyfileobj(original, copy)


@contextmanager
def open_atomic(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once it is complete and synced. The caller holds the lock.

    It keeps the mode of the file that it replaces. A `private` file has mode 0600 instead if it
    is new, or if the old mode gave access to every user.
    """
    # A fixed name, so that the next save removes the file that a crash left.
    partial_path = path.with_name(f".{path.name}.partial")
    try:
        partial_path.unlink(missing_ok=True)
        with open(partial_path, "xb", opener=open_private if private else None) as file:
            with suppress(FileNotFoundError):
                mode = path.stat().st_mode
                if not (private and mode & stat.S_IRWXO):
                    os.chmod(partial_path, mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial_path, path)
        sync_directory(path.parent)
    finally:
        partial_path.unlink(missing_ok=True)
