"""The lock that gives a map one writer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.storage.files import PRIVATE_MODE, translate_os_errors


@contextmanager
def lock_map(path: Path) -> Iterator[None]:
    """Hold the exclusive lock of the map at `path`. Linux releases it if the process dies."""
    if path.is_dir():
        raise InputError(
            f"cannot write a map to {path}: it is a directory; "
            f"give a file name, such as {path / 'office.map'}"
        )
    lock_path = path.with_name(f".{path.name}.lock")
    # The thread that closes a `MapStore` need not be the one that opened it.
    lock = FileLock(lock_path, mode=PRIVATE_MODE, thread_local=False)
    with translate_os_errors(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"{path} is in use by another mapper; stop that one or choose another path"
            ) from None
    try:
        yield
    finally:
        # Before the release, this is safe: filelock rejects a lock on an unlinked file.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
