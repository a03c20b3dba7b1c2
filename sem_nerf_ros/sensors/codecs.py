"""PNG, JPEG and RVL data. The size in a header is checked before the image is allocated."""

from __future__ import annotations

import io
import struct
from pathlib import Path

import cv2
import imagesize
import numpy as np
from PIL import Image

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import check_image_size

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_END_MARKER = b"IEND"
PNG_BIT_DEPTH_OFFSET = 24
PNG_COLOR_TYPE_OFFSET = 25
PNG_GREYSCALE = 0
PNG_INDEXED = 3
JPEG_SIGNATURE = b"\xff\xd8"
JPEG_END_MARKER = b"\xff\xd9"
RVL_HEADER = struct.Struct("<II")  # width, height
RVL_WORD = np.dtype("<u4")
MILLIMETRES_PER_METRE = 1000
NO_RETURN_DEPTH = 65535  # what some sensors send for no measurement


def read_file_size(data: memoryview) -> tuple[int, int]:
    """Return the width and height of a PNG or JPEG."""
    return _read_header(io.BytesIO(data))


def decode_file(data: memoryview, require_lossless: bool, keep_indices: bool = False) -> np.ndarray:
    """Return a PNG's or JPEG's pixels, in OpenCV's channel order.

    With `keep_indices`, an indexed PNG gives its (h, w) indices instead of its palette's colours.
    """
    stream = io.BytesIO(data)
    _read_header(stream)
    is_png = data[: len(PNG_SIGNATURE)] == PNG_SIGNATURE
    if require_lossless and not is_png:
        raise InputError("the image is a JPEG, which changes depths and ids; send it raw or as PNG")
    # Search after the JPEG's header, in which a thumbnail has its own end marker.
    is_complete = (
        PNG_END_MARKER in stream.getvalue() if is_png else JPEG_END_MARKER in stream.read()
    )
    if not is_complete:
        raise InputError("the image is truncated")
    if keep_indices and is_png and data[PNG_COLOR_TYPE_OFFSET] == PNG_INDEXED:
        try:
            return np.asarray(Image.open(stream))
        except (OSError, SyntaxError) as error:  # Pillow raises both for damaged files
            raise InputError(f"the image is damaged and cannot be decoded: {error}") from None
    if require_lossless:
        bit_depth = data[PNG_BIT_DEPTH_OFFSET]
        # OpenCV would scale such values to the range 0 to 255.
        if bit_depth < 8 and data[PNG_COLOR_TYPE_OFFSET] == PNG_GREYSCALE:
            raise InputError(f"the PNG has {bit_depth} bits a pixel; save it with 8 or 16")
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise InputError("the image is damaged and cannot be decoded")
    return image


def read_rvl_size(data: memoryview) -> tuple[int, int]:
    if len(data) < RVL_HEADER.size:
        raise InputError("the RVL stream is truncated in its header")
    width, height = RVL_HEADER.unpack_from(data)
    check_image_size(width, height)
    return width, height


def decode_rvl(data: memoryview) -> np.ndarray:
    """Return the (h, w) uint16 values."""
    # Numba is slow to import, and most cameras do not need it.
    from sem_nerf_ros.sensors.kernels import expand_rvl

    width, height = read_rvl_size(data)
    word_count = (len(data) - RVL_HEADER.size) // RVL_WORD.itemsize
    words = np.frombuffer(data, RVL_WORD, word_count, RVL_HEADER.size).astype(np.uint32)
    image = np.zeros((height, width), np.uint16)
    if not expand_rvl(words, image.reshape(-1)):
        raise InputError(
            f"the RVL stream of {len(data)} bytes is truncated or damaged: "
            f"it does not fill {width}x{height}"
        )
    return image


def to_millimetres(depth_m: np.ndarray) -> np.ndarray:
    """Return the depth as uint16, with 0 where it is out of range."""
    depth_mm = np.rint(depth_m * MILLIMETRES_PER_METRE)
    return np.where(depth_mm < NO_RETURN_DEPTH, depth_mm, 0).astype(np.uint16)


def write_png(path: Path, image: np.ndarray) -> None:
    """Write an RGB or single-channel image. Unlike `cv2.imwrite`, this raises on failure."""
    if image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    _, data = cv2.imencode(".png", image)
    path.write_bytes(data.tobytes())


def _read_header(stream: io.BytesIO) -> tuple[int, int]:
    """Return the validated width and height, and leave `stream` after the header."""
    signature = stream.read(len(PNG_SIGNATURE))
    if not signature.startswith((PNG_SIGNATURE, JPEG_SIGNATURE)):
        raise InputError(f"the image is neither PNG nor JPEG: it starts with {signature!r}")
    width, height = imagesize.get(stream, exif_rotation=False)  # as IMREAD_UNCHANGED does
    if width < 0:
        raise InputError("the image's header is truncated or damaged")
    check_image_size(width, height)
    return width, height
