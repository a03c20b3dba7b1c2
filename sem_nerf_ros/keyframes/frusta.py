"""Tests of which parts of space a keyframe's rays can reach."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.keyframes.pixels import DEPTH_BITS, DEPTH_STEPS, TILE_PIXEL_COUNT, TILE_SIZE
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore

_TILE_CENTRE_INDEX = TILE_SIZE // 2 * (TILE_SIZE + 1)
_CORNER_AND_CENTRE = slice(0, TILE_PIXEL_COUNT, _TILE_CENTRE_INDEX)


def intersects_frustum(
    store: KeyframeStore, keyframe: Keyframe, centres: np.ndarray, radius_m: float
) -> np.ndarray:
    """Return whether each sphere, with (n, 3) world `centres`, touches the keyframe's frustum."""
    camera = keyframe.camera
    camera_points = transform_points(invert_pose(keyframe.pose), centres)
    inward_normals = np.array(
        [
            (camera.fx, 0, camera.cx + 0.5),
            (-camera.fx, 0, camera.width - camera.cx),
            (0, camera.fy, camera.cy + 0.5),
            (0, -camera.fy, camera.height - camera.cy),
        ]
    )
    side_distances_m = camera_points @ (inward_normals.T / np.linalg.norm(inward_normals, axis=1))
    is_within_sides = (side_distances_m > -radius_m).all(axis=1)
    if not is_within_sides.any():
        return is_within_sides
    far_plane_m = _estimate_max_depth(store, keyframe.id)
    return is_within_sides & (camera_points[:, 2] < far_plane_m + radius_m)


def _estimate_max_depth(store: KeyframeStore, keyframe_id: int) -> float:
    """Return a keyframe's greatest depth in metres, from two pixels of each tile."""
    allocation = store.allocations[keyframe_id]
    max_depth_m = store.grid_frame.max_depth
    if not allocation.stream_mask & DEPTH_STREAM:
        return max_depth_m
    depth_steps = store.arrays.pixels[allocation.tile_slice, _CORNER_AND_CENTRE] & DEPTH_BITS
    return int(depth_steps.max()) * max_depth_m / DEPTH_STEPS
