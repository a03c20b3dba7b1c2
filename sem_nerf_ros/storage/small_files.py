"""Reads and atomically writes files that fit in memory, such as a classes file."""

from __future__ import annotations

import os

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.storage.files import check_outputs, open_atomic, resolve_path, translate_os_errors


def read_small_file(path: str | os.PathLike[str], max_byte_count: int) -> bytes:
    with translate_os_errors(f"read {path}"), resolve_path(path).open("rb") as file:
        data = file.read(max_byte_count + 1)
    if len(data) > max_byte_count:
        raise InputError(f"cannot read {path}: it is larger than {max_byte_count >> 20} MB")
    return data


def write_small_file(path: str | os.PathLike[str], data: bytes, overwrite: bool) -> None:
    target = resolve_path(path)
    check_outputs([target], overwrite, "overwrite")
    with translate_os_errors(f"write {path}"), open_atomic(target) as file:
        file.write(data)
