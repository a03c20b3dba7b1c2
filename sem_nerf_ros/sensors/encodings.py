"""From pixel arrays in ROS image encodings to RGB, depth in metres and label values."""

from __future__ import annotations

import re

import cv2
import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.sensors.codecs import MILLIMETRES_PER_METRE, NO_RETURN_DEPTH
from sem_nerf_ros.sensors.settings import SensorSettings

YUV_CONVERSIONS = {
    "yuv422": cv2.COLOR_YUV2RGB_UYVY,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
    "yuv422_yuy2": cv2.COLOR_YUV2RGB_YUY2,
    "yuyv": cv2.COLOR_YUV2RGB_YUY2,
}
RGB_CONVERSIONS = {
    "bgr": cv2.COLOR_BGR2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,  # alpha is dropped, because drivers leave it undefined
    "bgra": cv2.COLOR_BGRA2RGB,
    "mono": cv2.COLOR_GRAY2RGB,
    "8UC1": cv2.COLOR_GRAY2RGB,
    "8UC3": cv2.COLOR_BGR2RGB,  # an OpenCV matrix, in OpenCV's channel order
    "8UC4": cv2.COLOR_BGRA2RGB,
    "bayer_rggb": cv2.COLOR_BayerRGGB2RGB,
    "bayer_bggr": cv2.COLOR_BayerBGGR2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGBRG2RGB,
    "bayer_grbg": cv2.COLOR_BayerGRBG2RGB,
    **YUV_CONVERSIONS,
}
OPENCV_DTYPES = {
    "8U": "u1",
    "8S": "i1",
    "16U": "u2",
    "16S": "i2",
    "32S": "i4",
    "32F": "f4",
    "64F": "f8",
}
RGB_MASK = 0xFFFFFF


def parse_encoding(encoding: str) -> tuple[np.dtype, int]:
    """Return the dtype and the channel count."""
    if match := re.fullmatch(rf"({'|'.join(OPENCV_DTYPES)})C([1-4])", encoding):
        return np.dtype(OPENCV_DTYPES[match[1]]), int(match[2])
    if match := re.fullmatch(r"(mono|bayer_[rgb]{4})(8|16)", encoding):
        return np.dtype(f"uint{match[2]}"), 1
    if match := re.fullmatch(r"(rgba?|bgra?)(8|16)", encoding):
        return np.dtype(f"uint{match[2]}"), len(match[1])
    if encoding in YUV_CONVERSIONS:
        return np.dtype(np.uint8), 2
    raise InputError(
        f"the encoding {encoding!r} is not known; "
        "send colour as rgb8, depth as 16UC1 or 32FC1, labels as mono16"
    )


def get_file_encoding(image: np.ndarray) -> str:
    """Return the encoding of an image that OpenCV decoded from a file."""
    bit_depth = 8 * image.itemsize
    if image.ndim == 2:
        return f"mono{bit_depth}"
    return f"bgr{bit_depth}" if image.shape[2] == 3 else f"bgra{bit_depth}"


def to_rgb(image: np.ndarray, encoding: str) -> np.ndarray:
    """Return (h, w, 3) uint8 RGB."""
    channel_layout = re.sub(r"(8|16)$", "", encoding)
    if channel_layout != "rgb" and channel_layout not in RGB_CONVERSIONS:
        raise InputError(
            f"the encoding {encoding!r} is not colour; "
            "send rgb8, bgr8, rgba8, bgra8, mono8, Bayer or YUV 4:2:2"
        )
    if image.itemsize == 2:
        image = (image >> 8).astype(np.uint8)  # the high byte
    if channel_layout == "rgb":
        return np.ascontiguousarray(image)
    try:
        return cv2.cvtColor(image, RGB_CONVERSIONS[channel_layout])
    except cv2.error:
        height, width = image.shape[:2]
        raise InputError(f"an image of {width}x{height} cannot be {encoding}") from None


def to_metres(image: np.ndarray, encoding: str, depth_scale: float) -> np.ndarray:
    """Return (h, w) float32 depth, with 0 where there is no measurement.

    `depth_scale` is in values per metre; 0 selects the units of REP 118.
    """
    if image.ndim != 2 or image.itemsize == 1:
        raise InputError(
            f"the encoding {encoding!r} is not depth; "
            "send 16UC1, mono16 or 32FC1, not a visualisation of the depth"
        )
    default_scale = 1 if image.dtype.kind == "f" else MILLIMETRES_PER_METRE
    metres_per_value = np.float32(1 / (depth_scale or default_scale))
    if not 0 <= image.min() <= image.max() < NO_RETURN_DEPTH:  # NaN fails this too
        image = np.where((image > 0) & (image < NO_RETURN_DEPTH), image, 0)
    return np.multiply(image, metres_per_value, dtype=np.float32)


def to_label_values(image: np.ndarray, encoding: str, settings: SensorSettings) -> np.ndarray:
    """Return the segmenter's (h, w) integer values, from ids or palette colours."""
    if image.dtype.kind == "f":
        raise InputError(
            "the label image holds floats; send class ids as mono8, 16UC1, 16SC1 or 32SC1"
        )
    return _apply_palette(to_rgb(image, encoding), settings) if image.ndim == 3 else image


def _apply_palette(rgb: np.ndarray, settings: SensorSettings) -> np.ndarray:
    if not settings.palette:
        raise InputError(
            "the label image is in colour; "
            "send class ids, or give each colour its id in label_colors"
        )
    palette_colors, values = np.array(sorted(settings.palette.items()), np.int32).T
    # The bytes B, G, R, A are the little-endian integer 0xAARRGGBB.
    colors = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA).view("<i4")[..., 0] & RGB_MASK
    indices = np.searchsorted(palette_colors[:-1], colors)
    return np.where(palette_colors[indices] == colors, values[indices], settings.ignore_label)
