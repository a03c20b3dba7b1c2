"""The rays that the MLPs train on: keyframe pixels, and the pixels that show labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.keyframes.pixels import (
    DEPTH_STEPS,
    HAS_COLOR,
    PIXEL_DTYPE,
    SURFACE_REMOVED,
    TILE_SIZE,
    count_tile_columns,
)
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore

MAX_RENDERINGS_PER_POINT = 6  # a keyframe without depth costs one, to find where its ray ends


class Rays(NamedTuple):
    """In metres from the map's origin."""

    origins: Array  # (rays, 3)
    directions: Array  # (rays, 3), with z = 1 in the camera, so that a ray's parameter is depth
    depth: Array  # (rays,), 0 where there is none
    color: Array  # (rays, 4) from 0 to 1; the last is 0 where there is none
    labels: Array  # (rays,)


def create_empty_rays(count: int = 0) -> Rays:
    """Return `count` rays of zeros."""
    origins, directions = np.zeros((2, count, 3))
    return Rays(origins, directions, np.zeros(count), np.zeros((count, 4)), np.zeros(count, int))


def create_view_rays(
    camera: Camera, pose: np.ndarray, pixels: np.ndarray, origin: np.ndarray
) -> Rays:
    """Return the rays through (n, 2) `pixels`, with no measurements."""
    origins = np.tile(pose[:3, 3] - origin, (len(pixels), 1))
    directions = camera.rays(pixels) @ pose[:3, :3].T
    return create_empty_rays(len(pixels))._replace(origins=origins, directions=directions)


def read_keyframe_rays(keyframe_store: KeyframeStore, keyframe_id: int, pixels: np.ndarray) -> Rays:
    """Return the rays through (n, 2) `pixels` of a keyframe, with what it measured."""
    keyframe = keyframe_store.keyframes[keyframe_id]
    device = keyframe_store.device
    grid_frame = keyframe_store.grid_frame
    u, v = np.floor(pixels + 0.5).astype(int).T
    first_tile = keyframe_store.allocations[keyframe_id].first_tile
    tiles = first_tile + v // TILE_SIZE * count_tile_columns(keyframe.camera.width) + u // TILE_SIZE
    offsets = v % TILE_SIZE * TILE_SIZE + u % TILE_SIZE
    packed = device.get(keyframe_store.arrays.pixels[device.put(tiles), device.put(offsets)])
    packed = np.where(packed & SURFACE_REMOVED, 0, packed)
    records = packed.view(PIXEL_DTYPE)
    return create_view_rays(keyframe.camera, keyframe.pose, pixels, grid_frame.origin)._replace(
        depth=records["depth"] * (grid_frame.max_depth / DEPTH_STEPS),
        color=np.c_[records["color"][:, :3] / 255, (packed & HAS_COLOR) != 0],
        labels=records["label"].astype(int),
    )


def concatenate_rays(parts: list[Rays]) -> Rays:
    return Rays(*map(np.concatenate, zip(*parts)))


def select_rays(rays: Rays, index: slice | Array) -> Rays:
    return Rays(*(column[index] for column in rays))


def find_nearest_rays(
    keyframe_store: KeyframeStore, points: np.ndarray, render_depth: Callable[[Rays], np.ndarray]
) -> tuple[Rays, np.ndarray]:
    """Return, for each world point, the keyframe ray that ends nearest to it, and the error."""
    best_rays = create_empty_rays(len(points))
    best_errors_m = np.full(len(points), np.inf)
    rendering_counts = np.zeros(len(points), int)
    # Shuffled, so that the few keyframes that are rendered show different views.
    for keyframe_id in np.random.default_rng(0).permutation(list(keyframe_store.keyframes)):
        keyframe = keyframe_store.keyframes[keyframe_id]
        has_depth = bool(keyframe_store.allocations[keyframe_id].stream_mask & DEPTH_STREAM)
        camera_points = transform_points(invert_pose(keyframe.pose), points)
        pixels = keyframe.camera.project(camera_points)
        is_affordable = has_depth | (rendering_counts < MAX_RENDERINGS_PER_POINT)
        indices = np.flatnonzero(keyframe.camera.contains(pixels) & is_affordable)
        if not len(indices):
            continue
        rays = read_keyframe_rays(keyframe_store, keyframe_id, pixels[indices])
        depth = rays.depth
        if not has_depth:
            depth = render_depth(rays)
            rendering_counts[indices] += 1
        errors_m = np.where(depth > 0, np.abs(depth - camera_points[indices, 2]), np.inf)
        is_better = errors_m < best_errors_m[indices]
        for best_values, values in zip((*best_rays, best_errors_m), (*rays, errors_m)):
            best_values[indices[is_better]] = values[is_better]
    return best_rays, best_errors_m
