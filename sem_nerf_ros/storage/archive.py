"""A snapshot as a ZIP archive of one JSON manifest and array chunks: see docs/map-format.md."""

from __future__ import annotations

import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import Snapshot
from sem_nerf_ros.storage import codec
from sem_nerf_ros.storage.files import translate_os_errors
from sem_nerf_ros.storage.migrations import READABLE_VERSIONS, VERSION, migrate_manifest

FORMAT_NAME = "sem_nerf_ros map"
MANIFEST_NAME = "map.json"
_REQUIRED_META_KEYS = {"map_id", "edit_tokens"}
_COMPRESSION_TYPES = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
)


def encode_snapshot(snapshot: Snapshot, pool: Executor) -> dict[str, bytes]:
    """Return the archive's members by name."""
    layouts = {}
    chunks = {}
    for name, array_like in snapshot.arrays.items():
        array = np.asarray(array_like, order="C")
        plane_count = codec.count_planes(array)
        dtype = _validate_dtype(array.dtype)
        layouts[name] = {"dtype": dtype.str, "shape": array.shape, "planes": plane_count}
        chunks.update(_split_into_members(name, array, plane_count))
    manifest = {"format": FORMAT_NAME, "version": VERSION, "meta": snapshot.meta, "arrays": layouts}
    members = {MANIFEST_NAME: json.dumps(manifest).encode()}
    members.update(zip(chunks, pool.map(codec.encode_chunk, chunks.values()), strict=True))
    return members


def write_members(file: BinaryIO, members: dict[str, bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            compression = zipfile.ZIP_DEFLATED if name == MANIFEST_NAME else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(name), data, compression)


def read_meta(path: Path) -> dict[str, Any]:
    with _open_archive(path) as (_, manifest):
        return manifest["meta"]


def read_version(path: Path) -> int:
    with _open_archive(path) as (_, manifest):
        return manifest["version"]


def read_snapshot(path: Path, pool: Executor) -> Snapshot:
    with _open_archive(path) as (archive, manifest):
        arrays = {}
        chunks = {}
        # The manifest must not make us allocate more than the file can decode to.
        stored_bytes = sum(member.compress_size for member in archive.infolist())
        remaining_bytes = codec.MAX_EXPANSION * stored_bytes
        for name, layout in manifest["arrays"].items():
            dtype = _validate_dtype(np.dtype(layout["dtype"]))
            # Broadcasting validates the shape and allocates nothing.
            placeholder = np.broadcast_to(np.zeros((), dtype), layout["shape"])
            remaining_bytes -= placeholder.nbytes
            if remaining_bytes < 0:
                raise ValueError("its arrays are larger than it can hold")
            arrays[name] = np.empty(placeholder.shape, dtype)
            chunks.update(_split_into_members(name, arrays[name], layout["planes"]))
        futures = [
            pool.submit(codec.decode_chunk, archive.read(member_name), chunk)
            for member_name, chunk in chunks.items()
        ]
        for future in futures:
            future.result()
        return Snapshot(manifest["meta"], arrays)


@contextmanager
def _open_archive(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """Yield the archive and its migrated manifest. Errors in the body become an InputError too."""
    with translate_os_errors(f"read {path}"):
        try:
            with zipfile.ZipFile(path) as archive:
                yield archive, _read_manifest(archive, path)
        except InputError:
            raise
        except MemoryError:
            raise InputError(f"cannot read {path}: out of memory") from None
        except _CORRUPTION_ERRORS as error:
            raise InputError(f"{path} is damaged, cut short or not a map ({error})") from error


def _read_manifest(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    if any(member.compress_type not in _COMPRESSION_TYPES for member in archive.infolist()):
        raise ValueError("a member has an unsupported compression method")
    manifest = json.loads(archive.read(MANIFEST_NAME))
    if manifest["version"] not in READABLE_VERSIONS:
        raise InputError(
            f"{path} has map format {manifest['version']}, but this release reads formats "
            f"up to {VERSION}; update sem_nerf_ros"
        )
    if manifest["format"] != FORMAT_NAME or not _REQUIRED_META_KEYS <= set(manifest["meta"]):
        raise ValueError("its manifest does not describe a map")
    migrate_manifest(manifest, archive)
    return manifest


def _split_into_members(name: str, array: np.ndarray, plane_count: int) -> dict[str, np.ndarray]:
    chunks = codec.split_into_chunks(array, plane_count)
    return {f"arrays/{name}/{index}": chunk for index, chunk in enumerate(chunks)}


def _validate_dtype(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biuf":
        raise TypeError(f"a map holds only numbers, not {dtype}")
    return dtype
