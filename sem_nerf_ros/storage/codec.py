"""Fast lossless compression of arrays, in chunks that can be processed in parallel.

A chunk is split into byte planes, such as all red values or all high bytes. Each plane is
compressed with Zstandard, after delta coding if that lowers the entropy of a sample.
"""

from __future__ import annotations

import struct
import sys

import cv2
import numpy as np

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK_BYTES = 3 * 2**20
MAX_PLANE_COUNT = 32
MAX_EXPANSION = 2**15  # Zstandard's limit: 4 bytes decode to at most 128 kB
PLANE_HEADER = struct.Struct("<?I")  # whether the plane is delta coded, and its stored length

_SAMPLE_BYTES = 4096
_MIN_SAMPLE_BYTES = 64


def count_planes(array: np.ndarray) -> int:
    """Return the bytes of the last axis if it is short enough to be channels, else of one item."""
    row_bytes = array.itemsize * array.shape[-1] if array.ndim > 1 else 0
    return row_bytes if 0 < row_bytes <= MAX_PLANE_COUNT else array.itemsize


def split_into_chunks(array: np.ndarray, plane_count: int) -> list[np.ndarray]:
    """Return (rows, plane_count) uint8 views of a C-ordered array."""
    rows = array.reshape(-1).view(np.uint8).reshape(-1, plane_count)
    rows_per_chunk = CHUNK_BYTES // plane_count
    return [rows[start : start + rows_per_chunk] for start in range(0, len(rows), rows_per_chunk)]


def encode_chunk(chunk: np.ndarray) -> bytes:
    parts = []
    for plane in cv2.transpose(chunk):
        is_delta_coded = _benefits_from_delta_coding(plane)
        values = np.diff(plane, prepend=np.uint8(0)) if is_delta_coded else plane
        frame = zstd.compress(values.data, level=1)
        parts += [PLANE_HEADER.pack(is_delta_coded, len(frame)), frame]
    return b"".join(parts)


def decode_chunk(data: bytes, chunk: np.ndarray) -> None:
    """Fill `chunk` from the output of `encode_chunk`."""
    buffer = memoryview(data)
    planes = np.empty(chunk.shape[::-1], np.uint8)
    offset = 0
    for plane in planes:
        is_delta_coded, frame_length = PLANE_HEADER.unpack_from(buffer, offset)
        offset += PLANE_HEADER.size
        values = _decompress_plane(buffer[offset : offset + frame_length], len(plane))
        offset += frame_length
        if is_delta_coded:
            np.cumsum(values, dtype=np.uint8, out=plane)
        else:
            plane[:] = values
    cv2.transpose(planes, chunk)


def _decompress_plane(frame: memoryview, expected_length: int) -> np.ndarray:
    try:
        # One byte more reveals a frame that is too long, without decompressing all of it.
        data = zstd.ZstdDecompressor().decompress(frame, expected_length + 1)
    except zstd.ZstdError as error:
        raise ValueError(error) from error
    if len(data) != expected_length:
        raise ValueError("a chunk does not fit its array")
    return np.frombuffer(data, np.uint8)


def _benefits_from_delta_coding(plane: np.ndarray) -> bool:
    step = len(plane) // _SAMPLE_BYTES | 1  # odd, so that it does not alias with tiles or blocks
    sample = plane[:-1:step]
    if len(sample) <= _MIN_SAMPLE_BYTES:
        return False
    deltas = plane[1::step] - sample
    return _compute_entropy(deltas) < _compute_entropy(sample)


def _compute_entropy(sample: np.ndarray) -> float:
    probabilities = np.bincount(sample) / len(sample)
    return float(-(probabilities * np.log2(probabilities + 1e-12)).sum())
