"""The CompressedImage messages of image_transport's zstd plugin."""

from __future__ import annotations

import struct
import zlib
from types import SimpleNamespace
from typing import NamedTuple

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import check_image_size
from sem_nerf_ros.sensors.messages import Message
from sem_nerf_ros.storage.codec import zstd

HEADER = struct.Struct("<IIBII")  # height, width, is_bigendian, step, length of the encoding
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
ZLIB_OR_GZIP_WBITS = 32 + zlib.MAX_WBITS
MAX_PIXEL_BYTES = 32  # including a row's padding


class ZstdHeader(NamedTuple):
    height: int
    width: int
    is_bigendian: int
    step: int
    encoding: str
    payload_offset: int


def is_zstd(message: Message) -> bool:
    return message.format == "zstd"


def read_header(message: Message) -> ZstdHeader:
    if len(message.data) < HEADER.size:
        raise InputError("the zstd image is truncated in its header")
    height, width, is_bigendian, step, encoding_length = HEADER.unpack_from(message.data)
    check_image_size(width, height)
    if not 0 < step <= MAX_PIXEL_BYTES * width:
        raise InputError(f"the zstd image has a step of {step} bytes for a width of {width}")
    payload_offset = HEADER.size + encoding_length
    encoding = bytes(message.data[HEADER.size : payload_offset]).decode(errors="replace")
    return ZstdHeader(height, width, is_bigendian, step, encoding, payload_offset)


def read_size(message: Message) -> tuple[int, int]:
    header = read_header(message)
    return header.width, header.height


def decompress_image(message: Message) -> Message:
    """Return an object with the fields of the original Image."""
    header = read_header(message)
    payload = memoryview(message.data)[header.payload_offset :]
    # Early versions of the plugin use zlib, despite its name.
    is_zlib = payload[: len(ZSTD_MAGIC)] != ZSTD_MAGIC
    decompressor = zlib.decompressobj(ZLIB_OR_GZIP_WBITS) if is_zlib else zstd.ZstdDecompressor()
    try:
        data = decompressor.decompress(payload, header.height * header.step)
    except (zlib.error, zstd.ZstdError) as error:
        raise InputError(f"the zstd image is damaged: {error}") from None
    return SimpleNamespace(**header._asdict(), data=data)
