"""Keyframe pixels as kernels read them.

A pixel is one int64, and an image is stored in tiles of 8x8 pixels, so a random ray reads one
cache line. The layout is part of the map format.

    bits 0-15   depth, in steps of max_depth / DEPTH_STEPS; 0 if there is none
    bits 16-31  class id
    bits 32-55  red, green, blue
    bits 56-63  flags
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.compute.primitives import HALF, Point
from sem_nerf_ros.compute.projection import CX, CY, FAR, FX, FY, NEAR, transform_to_camera

TILE_SIZE = 8
TILE_PIXEL_COUNT = TILE_SIZE * TILE_SIZE
# For coordinates, x >> _TILE_SHIFT is x // TILE_SIZE, and x & _TILE_MASK is x % TILE_SIZE.
_TILE_SHIFT = 3
_TILE_MASK = TILE_SIZE - 1

DEPTH_STEPS = 65535
# The same layout as a record. The fourth colour channel is the byte of flags.
PIXEL_DTYPE = np.dtype([("depth", "<u2"), ("label", "<u2"), ("color", "u1", 4)])
TILE_BYTES = TILE_PIXEL_COUNT * PIXEL_DTYPE.itemsize

_LABEL_SHIFT = 16
_RED_SHIFT = 32
_GREEN_SHIFT = 40
_BLUE_SHIFT = 48
_FLAGS_SHIFT = 56

DEPTH_BITS = 0xFFFF
LABEL_BITS = 0xFFFF << _LABEL_SHIFT
COLOR_BITS = 0xFFFFFF << _RED_SHIFT
HAS_COLOR = 1 << _FLAGS_SHIFT
SURFACE_REMOVED = 2 << _FLAGS_SHIFT  # the surface that the pixel shows no longer exists
RAY_OCCLUDED = 4 << _FLAGS_SHIFT  # a newer surface lies between the camera and that surface
LABEL_OUTLIER = 8 << _FLAGS_SHIFT  # the label is probably noise: it is stored, but not trained on

WIDTH, HEIGHT, FIRST_TILE, HAS_DEPTH = range(4)  # the columns of `KeyframeArrays.layout`
DEPTH_NOISE, LABEL_NOISE = range(2)  # the columns of `KeyframeArrays.noise`


class KeyframeArrays(NamedTuple):
    """All keyframes, for kernels. A keyframe is addressed by its row in the last three arrays."""

    pixels: Array  # (tiles, TILE_PIXEL_COUNT) int64
    tile_rows: Array  # (tiles,) int32: the row of each tile's keyframe
    priority: Array  # (tiles,) float32: the sampling weight for replay; 0 for an empty tile
    packed_cameras: Array  # (rows, PACKED_CAMERA_SIZE) float32
    layout: Array  # (rows, 4) int64
    # (rows, 2) float32: the standard deviation of inverse depth in 1 / grid unit, and the
    # fraction of labels that are random.
    noise: Array


def count_tiles(width: int, height: int) -> int:
    return math.ceil(width / TILE_SIZE) * math.ceil(height / TILE_SIZE)


@jitable
def count_tile_columns(width: int) -> int:
    return (width + TILE_SIZE - 1) >> _TILE_SHIFT


@jitable
def get_pixel(keyframes: KeyframeArrays, row: int, u: int, v: int) -> int:
    column_count = count_tile_columns(keyframes.layout[row, WIDTH])
    first_tile = keyframes.layout[row, FIRST_TILE]
    tile = first_tile + (v >> _TILE_SHIFT) * column_count + (u >> _TILE_SHIFT)
    index = ((v & _TILE_MASK) << _TILE_SHIFT) | (u & _TILE_MASK)
    # With unsigned indices, Numba omits the wraparound of negative ones.
    return keyframes.pixels[np.uint64(tile), np.uint64(index)]


@jitable
def get_clamped_pixel(keyframes: KeyframeArrays, row: int, u: int, v: int) -> int:
    """Return the pixel inside the image that is nearest to (u, v)."""
    clamped_u = min(max(u, 0), keyframes.layout[row, WIDTH] - 1)
    clamped_v = min(max(v, 0), keyframes.layout[row, HEIGHT] - 1)
    return get_pixel(keyframes, row, clamped_u, clamped_v)


@jitable
def project_to_image(
    keyframes: KeyframeArrays, row: int, point: Point
) -> tuple[f32, f32, f32, bool]:
    """Return u, v and depth of `point` in a keyframe, and whether it lies in the image.

    u and v are measured from the image's corner, so truncating them gives the nearest pixel.
    """
    packed_camera = keyframes.packed_cameras[row]
    x, y, z = transform_to_camera(packed_camera, point)
    u = x / z * packed_camera[FX] + packed_camera[CX] + HALF
    v = y / z * packed_camera[FY] + packed_camera[CY] + HALF
    width = keyframes.layout[row, WIDTH]
    height = keyframes.layout[row, HEIGHT]
    return u, v, z, z > packed_camera[NEAR] and 0 <= u < width and 0 <= v < height


@jitable
def get_pixel_coordinates(
    keyframes: KeyframeArrays, row: int, tile: int, index: int
) -> tuple[int, int]:
    """Return (u, v) of `keyframes.pixels[tile, index]`, which belongs to the keyframe in `row`."""
    # Unsigned 32-bit division is the fastest.
    local_tile = np.uint32(tile - keyframes.layout[row, FIRST_TILE])
    column_count = np.uint32(count_tile_columns(keyframes.layout[row, WIDTH]))
    tile_row = np.int64(local_tile // column_count)
    tile_column = np.int64(local_tile) - tile_row * np.int64(column_count)
    u = tile_column * TILE_SIZE + (index & _TILE_MASK)
    v = tile_row * TILE_SIZE + (index >> _TILE_SHIFT)
    return u, v


@jitable
def get_depth(pixel: int, packed_camera: Array) -> f32:
    """Return the depth in grid units, or 0 if there is none or its surface was removed."""
    steps = 0 if pixel & SURFACE_REMOVED else pixel & DEPTH_BITS
    return f32(steps) * packed_camera[FAR] * f32(1 / DEPTH_STEPS)


@jitable
def get_label(pixel: int) -> int:
    """Return the class id, or 0 for an outlier."""
    return 0 if pixel & LABEL_OUTLIER else (pixel >> _LABEL_SHIFT) & 0xFFFF


@jitable
def get_color(pixel: int) -> Point:
    """Return red, green and blue from 0 to 1."""
    scale = f32(1 / 255)
    return (
        f32((pixel >> _RED_SHIFT) & 0xFF) * scale,
        f32((pixel >> _GREEN_SHIFT) & 0xFF) * scale,
        f32((pixel >> _BLUE_SHIFT) & 0xFF) * scale,
    )


@Kernel
def pack_tile(
    i: int,
    keyframes: KeyframeArrays,
    row: int,
    depth: Array,
    color: Array,
    labels: Array,
    min_depth_m: f32,
    max_depth_m: f32,
) -> None:
    """Write the valid pixels of the images into tile `i` of the keyframe in `row`.

    `depth` is (h, w) metres, `color` is (h, w, 3 or 4), and `labels` is (h, w) class ids, negated
    for outliers. An image with no rows leaves its bits unchanged.
    """
    tile = keyframes.layout[row, FIRST_TILE] + i
    left, top = get_pixel_coordinates(keyframes, row, tile, 0)
    steps_per_m = f32(DEPTH_STEPS) / max_depth_m
    combined_bits = 0
    for y in range(min(TILE_SIZE, keyframes.layout[row, HEIGHT] - top)):
        for x in range(min(TILE_SIZE, keyframes.layout[row, WIDTH] - left)):
            u = np.uint64(left + x)
            v = np.uint64(top + y)
            index = np.uint64(y * TILE_SIZE + x)
            pixel = keyframes.pixels[np.uint64(tile), index]
            if len(depth) and min_depth_m <= depth[v, u] <= max_depth_m:
                pixel = (pixel & ~DEPTH_BITS) | int(depth[v, u] * steps_per_m + HALF)
            if len(labels) and labels[v, u]:
                pixel &= ~(LABEL_BITS | LABEL_OUTLIER)
                pixel |= np.int64(abs(labels[v, u])) << _LABEL_SHIFT
                pixel |= LABEL_OUTLIER if labels[v, u] < 0 else 0
            if len(color) and (color.shape[2] == 3 or color[v, u, 3]):
                red = np.int64(color[v, u, 0]) << _RED_SHIFT
                green = np.int64(color[v, u, 1]) << _GREEN_SHIFT
                blue = np.int64(color[v, u, 2]) << _BLUE_SHIFT
                pixel = (pixel & ~COLOR_BITS) | red | green | blue | HAS_COLOR
            keyframes.pixels[np.uint64(tile), index] = pixel
            combined_bits |= pixel
    keyframes.tile_rows[tile] = row
    keyframes.priority[tile] = 1 if combined_bits else 0


def unpack_tiles(tiles: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return a keyframe's (n, TILE_PIXEL_COUNT) tiles as a new image of PIXEL_DTYPE."""
    height, width = shape
    column_count = count_tile_columns(width)
    tile_grid = tiles.reshape(-1, column_count, TILE_SIZE, TILE_SIZE)
    padded_image = tile_grid.transpose(0, 2, 1, 3).reshape(-1, column_count * TILE_SIZE)
    return np.array(padded_image[:height, :width]).view(PIXEL_DTYPE)


def clear_removed_depth(pixels: np.ndarray) -> None:
    """Set depth to 0 where SURFACE_REMOVED is set. `pixels` is (h, w) of PIXEL_DTYPE."""
    flags = pixels["color"][..., 3]
    is_removed = (flags & (SURFACE_REMOVED >> _FLAGS_SHIFT)) != 0
    pixels["depth"][is_removed] = 0
