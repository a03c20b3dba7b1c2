"""Decoding Image and CompressedImage messages."""

from __future__ import annotations

import struct

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import check_image_size
from sem_nerf_ros.sensors import codecs, encodings, zstd_images
from sem_nerf_ros.sensors.messages import Message
from sem_nerf_ros.sensors.settings import SensorSettings

# The prefix of compressedDepth data: a format tag, and A and B of depth = A / (value - B).
DEPTH_HEADER = struct.Struct("<iff")
# Ranges for the median depth of a frame.
TYPICAL_DEPTH_RANGE_M = (0.15, 8.0)
POSSIBLE_DEPTH_RANGE_M = (0.02, 100.0)
DEPTH_SAMPLE_STRIDE_PX = 8  # at least
MAX_DEPTH_SAMPLE_COLUMNS = 40
MIN_DEPTH_SAMPLES = 17


def read_image_size(message: Message) -> tuple[int, int]:
    """Return the validated width and height, without decoding."""
    if _is_raw(message):
        check_image_size(message.width, message.height)
        return message.width, message.height
    if zstd_images.is_zstd(message):
        return zstd_images.read_size(message)
    payload = _get_payload(message)
    return codecs.read_rvl_size(payload) if _is_rvl(message) else codecs.read_file_size(payload)


def get_pixels(message: Message) -> np.ndarray:
    """Return the (h, w) or (h, w, channels) pixels of an Image, as a view if possible."""
    width, height = read_image_size(message)
    dtype, channel_count = encodings.parse_encoding(message.encoding)
    pixel_bytes = channel_count * dtype.itemsize
    if message.step < width * pixel_bytes or len(message.data) < height * message.step:
        raise InputError(
            f"{len(message.data)} bytes with a step of {message.step} cannot hold "
            f"{width}x{height} {message.encoding}; the publisher must send height x step bytes"
        )
    pixels: np.ndarray = np.ndarray(
        shape=(height, width, channel_count),
        dtype=dtype.newbyteorder(">" if message.is_bigendian else "<"),
        buffer=message.data,
        strides=(message.step, pixel_bytes, dtype.itemsize),
    )
    return np.require(pixels[..., 0] if channel_count == 1 else pixels, dtype, "A")


def decode_color(message: Message) -> np.ndarray:
    """Return (h, w, 3) uint8 RGB."""
    image, encoding = _decode_image(message, require_lossless=False)
    return encodings.to_rgb(image, encoding)


def decode_depth(message: Message, depth_scale: float = 0.0) -> np.ndarray:
    """Return (h, w) float32 metres, with 0 where there is no measurement."""
    image, encoding = _decode_image(message, require_lossless=True)
    return encodings.to_metres(image, encoding, depth_scale)


def get_encoding(message: Message) -> str:
    """Return the encoding before any compression, or "" if the message does not state it."""
    if _is_raw(message):
        return message.encoding
    if zstd_images.is_zstd(message):
        return zstd_images.read_header(message).encoding
    return message.format.partition(";")[0].strip() if ";" in message.format else ""


def get_depth_scale(message: Message, depth_scale: float) -> float:
    """Return the values per metre that `decode_depth` assumes."""
    is_float = get_encoding(message) in ("32FC1", "64FC1")
    return depth_scale or (1.0 if is_float else codecs.MILLIMETRES_PER_METRE)


def decode_label_values(message: Message, settings: SensorSettings) -> np.ndarray:
    image, encoding = _decode_image(message, True, keep_indices=not settings.palette)
    return encodings.to_label_values(image, encoding, settings)


def check_depth_scale(depth_m: np.ndarray, depth_scale: float) -> str | None:
    """Raise if the median depth is impossible. Warn if it is atypical and `depth_scale` is 0."""
    stride = max(DEPTH_SAMPLE_STRIDE_PX, depth_m.shape[1] // MAX_DEPTH_SAMPLE_COLUMNS)
    samples = depth_m[::stride, ::stride]
    samples = samples[samples > 0]
    if len(samples) < MIN_DEPTH_SAMPLES:
        return None
    median_m = float(np.median(samples))
    warning = (
        f"the median depth is {median_m:.4g} m; "
        "if that is wrong, set depth_scale to the values in a metre (1, 1000, 5000...)"
    )
    if not POSSIBLE_DEPTH_RANGE_M[0] <= median_m <= POSSIBLE_DEPTH_RANGE_M[1]:
        raise InputError(warning)
    is_typical = TYPICAL_DEPTH_RANGE_M[0] <= median_m <= TYPICAL_DEPTH_RANGE_M[1]
    return None if depth_scale or is_typical else warning


def _decode_image(
    message: Message, require_lossless: bool, keep_indices: bool = False
) -> tuple[np.ndarray, str]:
    """Return the pixels and their encoding."""
    if not _is_raw(message) and zstd_images.is_zstd(message):
        message = zstd_images.decompress_image(message)
    if _is_raw(message):
        return get_pixels(message), message.encoding
    payload = _get_payload(message)
    if _is_rvl(message):
        image = codecs.decode_rvl(payload)
    else:
        image = codecs.decode_file(payload, require_lossless, keep_indices)
    original_encoding = message.format.partition(";")[0].strip()
    if _is_compressed_depth(message) and original_encoding == "32FC1":
        return _dequantize_depth(image, message), original_encoding
    if image.ndim == 2 and original_encoding.startswith("bayer_"):
        return image, original_encoding
    if image.ndim == 2 and original_encoding == "16SC1" and image.itemsize == 2:
        return image.view(np.int16), original_encoding
    encoding = encodings.get_file_encoding(image)
    if "compressed rgb" in message.format:
        encoding = encoding.replace("bgr", "rgb")
    return image, encoding


def _dequantize_depth(values: np.ndarray, message: Message) -> np.ndarray:
    _, numerator, offset = DEPTH_HEADER.unpack_from(message.data)
    with np.errstate(all="ignore"):
        depth_m = np.float32(numerator) / (values.astype(np.float32) - np.float32(offset))
    return np.where(values > 0, depth_m, np.float32(0))


def _get_payload(message: Message) -> memoryview:
    header_size = DEPTH_HEADER.size if _is_compressed_depth(message) else 0
    return memoryview(message.data)[header_size:]


def _is_raw(message: Message) -> bool:
    return hasattr(message, "encoding")


def _is_compressed_depth(message: Message) -> bool:
    return "compressedDepth" in message.format


def _is_rvl(message: Message) -> bool:
    return "compressedDepth rvl" in message.format
