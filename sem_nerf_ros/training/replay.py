"""Sampling keyframe pixels to train on.

Tiles are sampled in proportion to their priority. It is 1 for a new tile, and then a moving
average of the tile's loss plus a floor.
"""

from __future__ import annotations

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.keyframes.noise import TOLERATED_LABEL_NOISE
from sem_nerf_ros.keyframes.pixels import (
    HAS_DEPTH,
    LABEL_NOISE,
    TILE_PIXEL_COUNT,
    TILE_SIZE,
    KeyframeArrays,
    get_label,
)
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.training.random_numbers import (
    UNIFORM_STEP_COUNT,
    extract_uniform,
    generate_random_bits,
)

PRIORITY_FLOOR = f32(0.02)  # keeps every part of the map in training
# Under heavy label noise a high loss usually marks a wrong label, so priorities are flatter.
NOISE_PRIORITY_FLOOR = f32(0.2)
HEAVY_NOISE_EXPONENT = 4  # noise^exponent is negligible unless most labels are random
PRIORITY_UPDATE_RATE = f32(0.2)
# The eighths of the samples that search their tile for a labelled pixel, which may be its only
# one. They are fewer with depth, since the other pixels then train the geometry.
LABEL_SEARCH_EIGHTHS_WITH_DEPTH = 1
LABEL_SEARCH_EIGHTHS_WITHOUT_DEPTH = 6
BOUNDARY_SEARCH_EIGHTHS = 3
BOUNDARY_SEARCH_PIXEL_COUNT = 16
NOISY_SEARCH_PIXEL_COUNT = 2  # times 1 / (1 - noise); an isolated label in noise is probably wrong
TILES_PER_REFRESH_RAY = 4  # the priorities are summed again after tiles / this many rays
# Bit offsets of the random choices within a tile. The lower bits choose the tile.
_INDEX_OFFSET, _STRIDE_OFFSET, _EIGHTH_OFFSET, _DIRECTION_OFFSET = 30, 36, 42, 45


class ReplaySampler:
    def __init__(self, keyframe_store: KeyframeStore) -> None:
        self._keyframe_store = keyframe_store
        self._cumulative_priorities: Array | None = None
        self._rays_until_refresh = 0

    def invalidate_priorities(self) -> None:
        """Invalidate the summed priorities. Call it when keyframes have changed."""
        self._rays_until_refresh = 0

    def sample_pixels(self, seed: int, pixel_indices: Array) -> None:
        """Fill the (rays,) array `pixel_indices` with indices into the flattened pixels."""
        device = self._keyframe_store.device
        frames = self._keyframe_store.arrays
        # The interval grows with the tile count, so the cost for each ray is constant.
        if self._rays_until_refresh <= 0:
            tile_count = self._keyframe_store.used_tile_count
            priorities = frames.priority[:tile_count]
            self._cumulative_priorities = device.compute_cumulative_sum(priorities)
            self._rays_until_refresh = tile_count // TILES_PER_REFRESH_RAY
        ray_count = len(pixel_indices)
        self._rays_until_refresh -= ray_count
        cumulative = self._cumulative_priorities
        device.run(_sample_pixel, ray_count, frames, cumulative, seed, pixel_indices, chunk=1024)


@jitable
def update_priority(frames: KeyframeArrays, pixel_index: int, loss: f32) -> None:
    tile = np.uint64(pixel_index // TILE_PIXEL_COUNT)
    priority = frames.priority[tile]
    noise = frames.noise[frames.tile_rows[tile], LABEL_NOISE]
    floor = PRIORITY_FLOOR + NOISE_PRIORITY_FLOOR * noise**HEAVY_NOISE_EXPONENT
    if priority > 0:
        frames.priority[tile] = priority + PRIORITY_UPDATE_RATE * (floor + loss - priority)


@jitable
def _find_labelled_pixel(pixels: Array, index: int, stride: int, max_count: int) -> int:
    """Return the first labelled pixel of a tile within `max_count` strides, or else the last."""
    for _ in range(max_count):
        if get_label(pixels[np.uint64(index)]):
            break
        index = (index + stride) % TILE_PIXEL_COUNT
    return index


@jitable
def _find_boundary_pixel(pixels: Array, start: int, stride: int, random_bits: int) -> int:
    """Return a pixel of a tile whose class differs from a diagonal neighbour's, or else `start`."""
    du = 1 if random_bits & 2 else -1
    dv = 1 if random_bits & 1 else -1
    index = start
    for _ in range(BOUNDARY_SEARCH_PIXEL_COUNT):
        neighbor_u = min(max(index % TILE_SIZE + du, 0), TILE_SIZE - 1)
        neighbor_v = min(max(index // TILE_SIZE + dv, 0), TILE_SIZE - 1)
        label = get_label(pixels[np.uint64(index)])
        neighbor_label = get_label(pixels[np.uint64(neighbor_v * TILE_SIZE + neighbor_u)])
        if label and neighbor_label and label != neighbor_label:
            return index
        index = (index + stride) % TILE_PIXEL_COUNT
    return start


@Kernel
def _sample_pixel(
    ray_index: int, frames: KeyframeArrays, cumulative: Array, seed: int, pixel_indices: Array
) -> None:
    """Choose a tile by stratified sampling of the `cumulative` priorities, then a pixel of it."""
    bits = generate_random_bits(seed, ray_index)
    stratum = ray_index + extract_uniform(bits, 0) + extract_uniform(bits, 1) / UNIFORM_STEP_COUNT
    target = stratum / len(pixel_indices) * cumulative[len(cumulative) - 1]
    tile = 0
    span = len(cumulative)
    while span > 1:  # binary search
        half = span >> 1
        tile += half if cumulative[np.uint64(tile + half - 1)] <= target else 0
        span -= half
    pixels = frames.pixels[np.uint64(tile)]
    frame = frames.tile_rows[np.uint64(tile)]
    index = (bits >> _INDEX_OFFSET) % TILE_PIXEL_COUNT
    stride = (bits >> _STRIDE_OFFSET) % TILE_PIXEL_COUNT | 1  # odd, so that it visits every pixel
    eighth = (bits >> _EIGHTH_OFFSET) % 8
    noise = frames.noise[frame, LABEL_NOISE]
    label_search_eighths = LABEL_SEARCH_EIGHTHS_WITHOUT_DEPTH
    if frames.layout[frame, HAS_DEPTH]:
        label_search_eighths = LABEL_SEARCH_EIGHTHS_WITH_DEPTH
    if eighth < label_search_eighths:
        max_count = TILE_PIXEL_COUNT
        if noise > TOLERATED_LABEL_NOISE:
            max_count = int(NOISY_SEARCH_PIXEL_COUNT / (1 - noise))
        index = _find_labelled_pixel(pixels, index, stride, max_count)
    if eighth < BOUNDARY_SEARCH_EIGHTHS and noise <= TOLERATED_LABEL_NOISE:
        index = _find_boundary_pixel(pixels, index, stride, bits >> _DIRECTION_OFFSET)
    pixel_indices[ray_index] = tile * TILE_PIXEL_COUNT + index
