"""Fusing a keyframe with depth into the grid, so that the map is usable before any training.

A voxel projects to a pixel. With d its signed distance from that pixel's tangent plane, its
geometry is the running weighted mean of

    LOGIT_PER_UNIT * max(FRONT_TRUNCATION_UNITS - d, 0)

and its colour is that of the pixels' colours. Class embeddings are fused into the middle level,
and into the surface level only where classes meet.
"""

from __future__ import annotations

import math

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.compute.primitives import HALF, ONE, ZERO
from sem_nerf_ros.compute.projection import CX, CY, FX, FY, transform_to_camera
from sem_nerf_ros.compute.vector import get_lane, load_row
from sem_nerf_ros.compute.voxel_formats import (
    COLOR_WEIGHT_CHANNEL,
    add_to_features,
    add_to_scalar,
    load_color,
    load_features,
    load_scalar,
    store_color,
    store_scalar,
)
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.field.block_selection import (
    MIXED_LABEL,
    find_corner_blocks,
    select_surface_blocks,
)
from sem_nerf_ros.field.blocks import (
    COARSE,
    CORNER_COUNT,
    GEOMETRY_LAYER,
    LEVEL_SHIFTS,
    MIDDLE,
    SEMANTIC_LAYER,
    SURFACE,
    SURFACE_BLOCK_UNITS,
    SURFACE_VOXEL_UNITS,
    VOXELS_PER_BLOCK,
    get_block_origin,
    get_slot,
)
from sem_nerf_ros.field.decoder import DecoderArrays
from sem_nerf_ros.field.grid import (
    EMPTY_LOGIT,
    LOGIT_PER_UNIT,
    GridArrays,
    SparseGrid,
    compute_cell,
    find_nodes,
    get_corner,
    sample_features,
)
from sem_nerf_ros.field.plane_fitting import PLANE_OFFSET, fit_planes
from sem_nerf_ros.keyframes.pixels import (
    DEPTH_NOISE,
    HAS_COLOR,
    HEIGHT,
    WIDTH,
    KeyframeArrays,
    get_color,
    get_label,
    get_pixel,
)
from sem_nerf_ros.keyframes.store import KeyframeStore

FRONT_TRUNCATION_UNITS = -EMPTY_LOGIT / LOGIT_PER_UNIT  # farther from the surface, space is empty
BACK_TRUNCATION_UNITS = f32(4.5)  # nothing is assumed deeper behind the surface
COLOR_BAND_UNITS = f32(3.5)  # the diagonal of a cell, so it covers all corners of a surface cell
LABEL_BAND_UNITS = f32(3)
FUSED_FEATURE_NORM = f32(9)
MIN_INCIDENCE_COSINE = f32(0.08)
WEIGHT_PER_COSINE = f32(2)  # full weight up to 60 degrees from the normal
MIN_OCCLUDED_WEIGHT = 0.03  # the fraction of its weight that a voxel far behind the surface has
# The full weight reaches behind the surface by the depth noise, or noise would bias the mean.
NOISE_BAND_SIGMAS = f32(4)
MAX_NOISE_BAND_UNITS = f32(3)
IMAGE_MARGIN_PX = f32(3)  # a voxel this close to the image uses the nearest border pixel
PLANE_FOCAL_LENGTH_PX = 280  # planes are fitted at about this resolution; more adds no accuracy
TILE_STRIDES = 4  # the side of a tile of `select_surface_blocks`, in strided pixels


def fuse_keyframe(
    grid: SparseGrid,
    decoder: DecoderArrays,
    keyframe_store: KeyframeStore,
    keyframe_id: int,
    images: Images,
    everywhere: bool = False,
) -> np.ndarray:
    """Fuse a keyframe, `everywhere` or where the field lacks it. Return the changed nodes."""
    assert images.depth is not None
    camera = keyframe_store.keyframes[keyframe_id].camera
    stride = max(round(camera.fx / PLANE_FOCAL_LENGTH_PX), 1)
    block_indices, block_labels = select_surface_blocks(
        grid, keyframe_store, keyframe_id, images, TILE_STRIDES * stride, everywhere
    )
    if not len(block_indices):
        return np.zeros(0, np.int32)
    nodes = grid.allocate(block_indices, GEOMETRY_LAYER, measured=True)
    if images.labels is not None:
        fuse_block_labels(grid, decoder, block_indices, nodes, block_labels)
    nodes = nodes[nodes > 0]
    grid.device.run(
        _fuse_block,
        len(nodes),
        grid.arrays,
        decoder,
        keyframe_store.arrays,
        keyframe_store.allocations[keyframe_id].row,
        fit_planes(keyframe_store, keyframe_id, images.depth, stride),
        stride,
        grid.device.put(nodes),
        chunk=64,
    )
    return nodes


def fuse_block_labels(
    grid: SparseGrid,
    decoder: DecoderArrays,
    block_indices: np.ndarray,
    nodes: np.ndarray,
    block_labels: np.ndarray,
) -> None:
    """Fuse the (n,) `block_labels` of surface blocks: each a class id, 0 or MIXED_LABEL."""
    device = grid.device
    middle = find_corner_blocks(block_indices, LEVEL_SHIFTS[MIDDLE] - LEVEL_SHIFTS[SURFACE], MIDDLE)
    coarse = find_corner_blocks(middle, LEVEL_SHIFTS[COARSE] - LEVEL_SHIFTS[MIDDLE], COARSE)
    grid.allocate(np.vstack([coarse, middle]), SEMANTIC_LAYER)
    grid.allocate(block_indices[block_labels == MIXED_LABEL], SEMANTIC_LAYER)
    is_uniform = (block_labels > 0) & (nodes > 0)
    uniform_nodes = device.put(nodes[is_uniform])
    uniform_labels = device.put(block_labels[is_uniform])
    # Blocks share voxels, but never as the same corner, so a launch for each corner has no race.
    corners_per_launch = CORNER_COUNT if device.preserves_item_order else 1
    for first_corner in range(0, CORNER_COUNT, corners_per_launch):
        device.run(
            _fuse_middle_features,
            len(uniform_nodes),
            grid.arrays,
            decoder,
            uniform_nodes,
            uniform_labels,
            first_corner,
            first_corner + corners_per_launch,
            chunk=1 << 40,  # one thread on the CPU
        )


@Kernel
def _fuse_middle_features(
    item: int,
    grid: GridArrays,
    decoder: DecoderArrays,
    nodes: Array,
    labels: Array,
    first_corner: int,
    end_corner: int,
) -> None:
    """A surface block is one cell of the middle level: fuse its label into that cell's corners."""
    tree = grid.tree
    x, y, z = get_block_origin(tree.block_index, nodes[item], SURFACE_BLOCK_UNITS)
    origin = f32(x), f32(y), f32(z)
    middle_node = find_nodes(tree, origin)[MIDDLE]
    class_row = decoder.class_rows[labels[item]]
    target = FUSED_FEATURE_NORM * load_row(decoder.class_embeddings, class_row)
    cell = compute_cell(MIDDLE, origin)
    for corner in range(first_corner, end_corner):
        voxel, _ = get_corner(tree, middle_node, SEMANTIC_LAYER, cell, corner)
        if voxel >= VOXELS_PER_BLOCK:
            fraction = ONE / add_to_scalar(grid.feature_weight, voxel, ONE)
            residual = target + f32(-1) * load_features(grid.features, voxel)
            add_to_features(grid.features, voxel, fraction * residual)


@jitable
def _accumulate_weight(weights: Array, index: int | tuple[int, int], weight: f32) -> f32:
    """Add `weight` to a voxel that only this thread writes. Return its fraction of the sum."""
    total = load_scalar(weights, index) + weight
    store_scalar(weights, index, total)
    return weight / total


@Kernel
def _fuse_block(
    item: int,
    grid: GridArrays,
    decoder: DecoderArrays,
    frames: KeyframeArrays,
    frame: int,
    planes: Array,
    stride: int,
    nodes: Array,
) -> None:
    """Fuse one surface block. Conditions use & and |, which compile without branches."""
    tree = grid.tree
    camera = frames.packed_cameras[frame]
    node = nodes[item]
    block_x, block_y, block_z = get_block_origin(tree.block_index, node, SURFACE_BLOCK_UNITS)
    origin = f32(block_x), f32(block_y), f32(block_z)
    ancestors = find_nodes(tree, origin)
    coarser_nodes = ancestors[COARSE], ancestors[MIDDLE], np.int32(0), np.int32(0)
    first_geometry_voxel = get_slot(tree, node, GEOMETRY_LAYER) * VOXELS_PER_BLOCK
    first_semantic_voxel = get_slot(tree, node, SEMANTIC_LAYER) * VOXELS_PER_BLOCK
    width, height = f32(frames.layout[frame, WIDTH]), f32(frames.layout[frame, HEIGHT])
    x0, y0, z0 = transform_to_camera(camera, origin)
    inverse_stride = ONE / f32(stride)
    inverse_range = ONE / f32(math.sqrt(x0 * x0 + y0 * y0 + z0 * z0))
    noise_band = NOISE_BAND_SIGMAS * frames.noise[frame, DEPTH_NOISE] * z0 * z0
    full_weight_band = ONE + min(noise_band, MAX_NOISE_BAND_UNITS)
    # The grid's axes in the camera's frame.
    axis_x = camera[0], camera[1], camera[2]
    axis_y = camera[4], camera[5], camera[6]
    axis_z = camera[8], camera[9], camera[10]
    last_column = (frames.layout[frame, WIDTH] - 1) // stride
    fx, fy, cx, cy = camera[FX], camera[FY], camera[CX], camera[CY]
    for index in range(VOXELS_PER_BLOCK):
        dx = f32(SURFACE_VOXEL_UNITS * (index & 3))
        dy = f32(SURFACE_VOXEL_UNITS * (index >> 2 & 3))
        dz = f32(SURFACE_VOXEL_UNITS * (index >> 4 & 3))
        x = x0 + axis_x[0] * dx + axis_y[0] * dy + axis_z[0] * dz
        y = y0 + axis_x[1] * dx + axis_y[1] * dy + axis_z[1] * dz
        z = z0 + axis_x[2] * dx + axis_y[2] * dy + axis_z[2] * dz
        u, v = x / z * fx + cx, y / z * fy + cy
        is_in_view = (z > 0) & (u > -IMAGE_MARGIN_PX) & (u < width + (IMAGE_MARGIN_PX - ONE))
        is_in_view = is_in_view & (v > -IMAGE_MARGIN_PX) & (v < height + (IMAGE_MARGIN_PX - ONE))
        if not is_in_view:
            continue

        column = np.uint32(min(max(int(u * inverse_stride + HALF), 0), last_column))
        row = np.uint32(min(max(int(v * inverse_stride + HALF), 0), planes.shape[0] - 1))
        offset = planes[row, column, PLANE_OFFSET]
        distance = planes[row, column, 0] * x + planes[row, column, 1] * y
        distance = distance + planes[row, column, 2] * z + offset
        cosine = (offset - distance) * inverse_range
        is_unobserved = (offset == 0) | (distance < -BACK_TRUNCATION_UNITS)
        is_deep_along_ray = -distance * MIN_INCIDENCE_COSINE > BACK_TRUNCATION_UNITS * cosine
        if is_unobserved | is_deep_along_ray:
            continue

        # Space behind a surface was not observed, so any view that sees it has a larger weight.
        view_weight = min(max(cosine, MIN_INCIDENCE_COSINE) * WEIGHT_PER_COSINE, ONE)
        falloff = ONE + (distance + full_weight_band) * HALF
        weight = view_weight * min(ONE, max(falloff, f32(MIN_OCCLUDED_WEIGHT)))
        voxel = np.uint32(first_geometry_voxel + index)
        fraction = _accumulate_weight(grid.geometry_weight, voxel, weight)
        target = LOGIT_PER_UNIT * max(FRONT_TRUNCATION_UNITS - distance, ZERO)
        mean = load_scalar(grid.geometry, voxel)
        store_scalar(grid.geometry, voxel, mean + (target - mean) * fraction)
        if abs(distance) > COLOR_BAND_UNITS:
            continue

        weight = view_weight / (ONE + distance * distance * HALF)
        pixel_u = int(min(max(u + HALF, ZERO), width - ONE))
        pixel_v = int(min(max(v + HALF, ZERO), height - ONE))
        pixel = get_pixel(frames, frame, pixel_u, pixel_v)
        if pixel & HAS_COLOR:
            # The load comes first: it spans the weight's byte, and would stall after that store.
            mean_color = load_color(grid.color, voxel)
            fraction = _accumulate_weight(grid.color, (voxel, COLOR_WEIGHT_CHANNEL), weight)
            color = get_color(pixel)
            old_part = (ONE - fraction) * mean_color
            red = get_lane(old_part, 0) + fraction * color[0]
            green = get_lane(old_part, 1) + fraction * color[1]
            blue = get_lane(old_part, 2) + fraction * color[2]
            store_color(grid.color, voxel, (red, green, blue))
        if first_semantic_voxel and get_label(pixel) and abs(distance) < LABEL_BAND_UNITS:
            voxel = np.uint32(first_semantic_voxel + index)
            point = origin[0] + dx, origin[1] + dy, origin[2] + dz
            fraction = _accumulate_weight(grid.feature_weight, voxel, weight)
            class_row = decoder.class_rows[get_label(pixel)]
            residual = FUSED_FEATURE_NORM * load_row(decoder.class_embeddings, class_row)
            residual = residual + f32(-1) * sample_features(grid, coarser_nodes, point)
            residual = residual + f32(-1) * load_features(grid.features, voxel)
            add_to_features(grid.features, voxel, fraction * residual)
