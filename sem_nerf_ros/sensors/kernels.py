"""The pixel loops that neither NumPy nor OpenCV provides."""

from __future__ import annotations

import numpy as np
from numba import njit

MAX_SURFACE_DEPTH_RATIO = 1.04  # depths within this ratio lie on one surface
FAR_DEPTH_M = 1000  # assumed for pixels without depth
OUTSIDE_COORDINATE_PX = -9
VISIBLE = 255

# RVL packs 8 nibbles into a word, the most significant first. A nibble holds 3 bits of a number,
# the least significant first, and a flag that another nibble follows.
NIBBLE_BITS = 4
NIBBLES_PER_WORD = 8
PAYLOAD_BITS = 3
PAYLOAD_MASK = 0b0111
CONTINUATION_FLAG = 0b1000
MAX_NUMBER_BITS = 33
UINT16_MASK = 0xFFFF

kernel = njit(cache=True, nogil=True, error_model="numpy")


@kernel
def _read_rvl_number(words: np.ndarray, nibble_index: int) -> tuple[int, int]:
    """Return the number at `nibble_index`, or -1 if there is none, and the index after it."""
    value = 0
    for shift in range(0, MAX_NUMBER_BITS, PAYLOAD_BITS):
        word_index = nibble_index // NIBBLES_PER_WORD
        if word_index >= len(words):
            break
        following_nibbles = NIBBLES_PER_WORD - 1 - nibble_index % NIBBLES_PER_WORD
        nibble = int(words[word_index]) >> (NIBBLE_BITS * following_nibbles)
        value |= (nibble & PAYLOAD_MASK) << shift
        nibble_index += 1
        if not nibble & CONTINUATION_FLAG:
            return value, nibble_index
    return -1, nibble_index


@kernel
def expand_rvl(words: np.ndarray, pixels: np.ndarray) -> bool:
    """Decode uint32 `words` into the zeroed (n,) `pixels`, and return whether they were valid.

    In Wilson's RVL, runs of zeros alternate with runs of zigzag-encoded differences.
    """
    nibble_index = 0
    pixel_count = 0
    depth = 0
    while pixel_count < len(pixels):
        zero_count, nibble_index = _read_rvl_number(words, nibble_index)
        value_count, nibble_index = _read_rvl_number(words, nibble_index)
        start = pixel_count + zero_count
        pixel_count = start + value_count
        if zero_count < 0 or value_count < 0 or pixel_count > len(pixels):
            return False
        for pixel_index in range(start, pixel_count):
            zigzag, nibble_index = _read_rvl_number(words, nibble_index)
            if zigzag < 0:
                return False
            difference = (zigzag >> 1) ^ -(zigzag & 1)  # 0, 1, 2, 3 mean 0, -1, 1, -2
            depth = (depth + difference) & UINT16_MASK
            pixels[pixel_index] = depth
    return True


@kernel
def sample_depth(depth: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Return the depth at (h, w, 2) `coordinates`: bilinear on a surface, nearest at an edge."""
    height, width = depth.shape
    samples = np.zeros(coordinates.shape[:2], np.float32)
    for row in range(coordinates.shape[0]):
        for column in range(coordinates.shape[1]):
            x = coordinates[row, column, 0]
            y = coordinates[row, column, 1]
            if not (-0.5 <= x < width - 0.5 and -0.5 <= y < height - 0.5):
                continue
            samples[row, column] = depth[int(y + 0.5), int(x + 0.5)]
            if not (0 <= x < width - 1 and 0 <= y < height - 1):
                continue
            u = int(x)
            v = int(y)
            top_left = depth[v, u]
            top_right = depth[v, u + 1]
            bottom_left = depth[v + 1, u]
            bottom_right = depth[v + 1, u + 1]
            min_depth = min(top_left, top_right, bottom_left, bottom_right)
            max_depth = max(top_left, top_right, bottom_left, bottom_right)
            if max_depth < MAX_SURFACE_DEPTH_RATIO * min_depth:
                top = top_left + (x - u) * (top_right - top_left)
                bottom = bottom_left + (x - u) * (bottom_right - bottom_left)
                samples[row, column] = top + (y - v) * (bottom - top)
    return samples


@kernel
def reproject_depth(
    depth: np.ndarray, projection: np.ndarray, width: int, height: int, cell_size_px: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's (h, w, 2) coordinates in a target camera, and its (h, w) visibility.

    The (3, 4) `projection` takes (u z, v z, z, 1) to the (u z, v z, z) of the target, whose image
    is `width` by `height`. A pixel without depth is invisible. Occlusion is tested in a z-buffer
    with cells of `cell_size_px`, about the size of a depth pixel in the target.
    """
    coordinates = np.empty((*depth.shape, 2), np.float32)
    target_depth = np.empty(depth.shape, np.float32)
    z_buffer_shape = (int(height / cell_size_px) + 3, int(width / cell_size_px) + 3)  # padded
    z_buffer = np.full(z_buffer_shape, np.inf, np.float32)
    P = projection.astype(np.float32)
    cells_per_pixel = np.float32(1 / cell_size_px)
    for v in range(depth.shape[0]):
        row_x = P[0, 1] * np.float32(v) + P[0, 2]
        row_y = P[1, 1] * np.float32(v) + P[1, 2]
        row_z = P[2, 1] * np.float32(v) + P[2, 2]
        # This loop has no branches, so that it is vectorised.
        for u in range(depth.shape[1]):
            z = depth[v, u] if depth[v, u] > 0 else np.float32(FAR_DEPTH_M)
            target_z = (P[2, 0] * np.float32(u) + row_z) * z + P[2, 3]
            x = ((P[0, 0] * np.float32(u) + row_x) * z + P[0, 3]) / target_z
            y = ((P[1, 0] * np.float32(u) + row_y) * z + P[1, 3]) / target_z
            is_in_image = (x >= -0.5) & (x < width - 0.5) & (y >= -0.5) & (y < height - 0.5)
            is_inside = (target_z > 0) & is_in_image
            coordinates[v, u, 0] = x if is_inside else np.float32(OUTSIDE_COORDINATE_PX)
            coordinates[v, u, 1] = y if is_inside else np.float32(OUTSIDE_COORDINATE_PX)
            target_depth[v, u] = target_z if is_inside & (depth[v, u] > 0) else np.float32(0)
        for u in range(depth.shape[1]):
            if target_depth[v, u] > 0:
                row = int(coordinates[v, u, 1] * cells_per_pixel + 1)
                column = int(coordinates[v, u, 0] * cells_per_pixel + 1)
                z_buffer[row, column] = min(z_buffer[row, column], target_depth[v, u])

    visibility = np.zeros(depth.shape, np.uint8)
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            if target_depth[v, u] > 0:
                # Test the four nearest cells, since a nearer surface may have gaps of one cell.
                row = int(coordinates[v, u, 1] * cells_per_pixel + 0.5)
                column = int(coordinates[v, u, 0] * cells_per_pixel + 0.5)
                nearest_z = min(
                    z_buffer[row, column],
                    z_buffer[row, column + 1],
                    z_buffer[row + 1, column],
                    z_buffer[row + 1, column + 1],
                )
                is_visible = target_depth[v, u] < MAX_SURFACE_DEPTH_RATIO * nearest_z
                visibility[v, u] = VISIBLE if is_visible else 0
    return coordinates, visibility


@kernel
def compare_depth_pairs(
    points: np.ndarray,
    projections: np.ndarray,
    inverse_depths: np.ndarray,
    targets: np.ndarray,
    relative_tolerance: float,
) -> np.ndarray:
    """Compare the (p, 3, n) `points` of p pairs of views with the depth of each pair's target.

    The (p, 3, 4) `projections` take a point to the (u z, v z, z) of its target, which is an index
    into the (k, h, w) `inverse_depths`. A missing value is NaN. The (3, p) result holds the count
    of common points, the count within the tolerance, and the sum of errors clipped to 1.
    """
    _, height, width = inverse_depths.shape
    sums = np.zeros((3, len(points)))
    for pair in range(len(points)):
        P = projections[pair]
        image = inverse_depths[targets[pair]]
        for index in range(points.shape[2]):
            X, Y, Z = points[pair, 0, index], points[pair, 1, index], points[pair, 2, index]
            z = P[2, 0] * X + P[2, 1] * Y + P[2, 2] * Z + P[2, 3]
            x = (P[0, 0] * X + P[0, 1] * Y + P[0, 2] * Z + P[0, 3]) / z
            y = (P[1, 0] * X + P[1, 1] * Y + P[1, 2] * Z + P[1, 3]) / z
            if not (z > 0 and 0 <= x < width - 1 and 0 <= y < height - 1):
                continue
            u = int(x)
            v = int(y)
            # Bilinear interpolation of inverse depth is exact on planes.
            top = image[v, u] + (x - u) * (image[v, u + 1] - image[v, u])
            bottom = image[v + 1, u] + (x - u) * (image[v + 1, u + 1] - image[v + 1, u])
            inverse_depth = top + (y - v) * (bottom - top)
            error = abs(1 / (z * inverse_depth) - 1) / relative_tolerance
            if error < np.inf:
                sums[0, pair] += 1
                sums[1, pair] += error < 1
                sums[2, pair] += min(error, 1.0)
    return sums
