"""The tangent plane at each pixel of a depth image.

On a plane, inverse depth q is linear in the pixel coordinates. With its gradient (q_u, q_v),

    m = (q_u fx, q_v fy, q - q_u (u - cx) - q_v (v - cy))

satisfies m . p = 1 for each point p of the plane, in the camera's frame. The normal towards the
camera is -m / |m|, and the camera's distance from the plane is 1 / |m|.
"""

from __future__ import annotations

import math

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction, Kernel, jitable
from sem_nerf_ros.compute.primitives import HALF, ONE, ZERO
from sem_nerf_ros.keyframes.store import KeyframeStore

PLANE_OFFSET = 3  # the column after the normal
PLANE_COLUMN_COUNT = 4
# A second difference of q is an edge beyond NOISE_SIGMAS * noise + RELATIVE * q.
EDGE_NOISE_SIGMAS = f32(8)
EDGE_RELATIVE_TOLERANCE = f32(0.002)
INVALID_INVERSE_DEPTH = f32(-1)


def fit_planes(
    keyframe_store: KeyframeStore, keyframe_id: int, depth: np.ndarray, stride: int
) -> Array:
    """Return (rows, columns, 4) normals and offsets in units, at every `stride`th pixel of `depth`.

    There are padding columns on the right. A pixel without depth has all zeros.
    """
    device = keyframe_store.device
    grid_frame = keyframe_store.grid_frame
    camera = keyframe_store.keyframes[keyframe_id].camera.strided(stride)
    radius = 1 if stride == 1 else 2
    near_m, far_m = f32(grid_frame.min_depth), f32(grid_frame.max_depth)
    inverse_depth = _invert_depth(depth, stride, radius, f32(grid_frame.unit_m), near_m, far_m)
    width = inverse_depth.shape[1]
    planes = device.empty((camera.height, width, PLANE_COLUMN_COUNT))
    device.run(
        _fit_plane,
        camera.height * width,
        device.put(inverse_depth.ravel()),
        width,
        radius,
        (f32(camera.fx), f32(camera.fy), f32(camera.cx), f32(camera.cy)),
        f32(keyframe_store.allocations[keyframe_id].depth_noise * grid_frame.unit_m),
        planes.reshape(-1),
        chunk=1 << 17,
    )
    return planes


@HostFunction
def _invert_depth(
    depth: Array, stride: int, border: int, unit_m: f32, near_m: f32, far_m: f32
) -> Array:
    """Return 1 / depth in units at every `stride`th pixel, padded above, below and on the right."""
    height = (depth.shape[0] + stride - 1) // stride
    width = (depth.shape[1] + stride - 1) // stride
    inverse = np.full((height + 2 * border, width + border), INVALID_INVERSE_DEPTH, np.float32)
    for v in range(height):
        for u in range(width):
            depth_m = depth[np.uint64(v * stride), np.uint64(u * stride)]
            is_valid = (depth_m >= near_m) & (depth_m <= far_m)
            value = unit_m / depth_m if is_valid else INVALID_INVERSE_DEPTH
            inverse[np.uint64(v + border), np.uint64(u)] = value
    return inverse


@jitable
def _compute_difference(before: f32, center: f32, after: f32, edge_threshold: f32) -> f32:
    """Return the central difference, or at an edge the smaller one-sided difference."""
    backward, forward = center - before, after - center
    one_sided = backward if abs(backward) < abs(forward) else forward
    one_sided = one_sided if abs(one_sided) < HALF * center else ZERO
    return HALF * (backward + forward) if abs(backward - forward) < edge_threshold else one_sided


@Kernel
def _fit_plane(
    pixel: int,
    inverse_depth: Array,
    width: int,
    radius: int,
    intrinsics: tuple[f32, f32, f32, f32],
    noise: f32,
    planes: Array,
) -> None:
    """The arrays are flat and the row comes from a float division, so that the loop vectorises."""
    fx, fy, cx, cy = intrinsics
    center = pixel + radius * width
    row_offset = radius * width
    row = np.float64(np.int32((np.float64(pixel) + 0.5) / width))
    q = inverse_depth[np.uint64(center)]
    threshold = EDGE_NOISE_SIGMAS * noise + EDGE_RELATIVE_TOLERANCE * q
    left = inverse_depth[np.uint64(center - radius)]
    right = inverse_depth[np.uint64(center + radius)]
    q_u = _compute_difference(left, q, right, threshold) / f32(radius)
    above = inverse_depth[np.uint64(center - row_offset)]
    below = inverse_depth[np.uint64(center + row_offset)]
    q_v = _compute_difference(above, q, below, threshold) / f32(radius)
    x = q_u * fx
    y = q_v * fy
    z = q - q_u * (f32(pixel - row * width) - cx) - q_v * (f32(row) - cy)
    offset = ONE / f32(math.sqrt(x * x + y * y + z * z)) if q > 0 else ZERO
    start = PLANE_COLUMN_COUNT * pixel
    planes[np.uint64(start)] = -x * offset
    planes[np.uint64(start + 1)] = -y * offset
    planes[np.uint64(start + 2)] = -z * offset
    planes[np.uint64(start + PLANE_OFFSET)] = offset
