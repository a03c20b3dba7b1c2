"""The kernels' coordinate frame, and pinhole projection in it.

The world is in float64 metres. Kernels compute in float32 grid units around the map's origin.

A packed camera is one float32 row. Its first 12 values are the row-major (3, 4) camera-to-world
matrix [R | t], with t in grid units. The intrinsics in pixels and the depth range in grid units
follow, at the indices below.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import ONE, Point, Ray, create_ray
from sem_nerf_ros.core.geometry.camera import Camera

_TX, _TY, _TZ = 3, 7, 11
FX, FY, CX, CY, NEAR, FAR, PACKED_CAMERA_SIZE = range(12, 19)


@dataclass
class GridFrame:
    unit_m: float  # the length of one grid unit
    min_depth: float  # metres
    max_depth: float  # metres
    origin: np.ndarray  # (3,) float64, in the world frame

    def to_grid_units(self, points: np.ndarray) -> np.ndarray:
        units = np.empty(points.shape, np.float32)
        for axis in range(3):  # broadcasting over a last axis of 3 is several times slower
            offsets_m = np.subtract(points[..., axis], self.origin[axis], dtype=np.float64)
            units[..., axis] = offsets_m / self.unit_m
        return units

    def to_world(self, points: np.ndarray) -> np.ndarray:
        world = np.multiply(points, self.unit_m, dtype=np.float64)
        for axis in range(3):
            world[..., axis] += self.origin[axis]
        return world

    def pack_camera(self, camera: Camera, pose: np.ndarray) -> np.ndarray:
        """Return the packed camera for a (4, 4) camera-to-world `pose` in metres."""
        packed_camera = np.empty(PACKED_CAMERA_SIZE, np.float32)
        packed_camera[:FX] = pose[:3].ravel()
        packed_camera[[_TX, _TY, _TZ]] = self.to_grid_units(pose[:3, 3])
        packed_camera[FX:NEAR] = camera.fx, camera.fy, camera.cx, camera.cy
        packed_camera[NEAR] = self.min_depth / self.unit_m
        packed_camera[FAR] = self.max_depth / self.unit_m
        return packed_camera


@jitable
def rotate_to_world(packed_camera: Array, x: f32, y: f32, z: f32) -> Point:
    """Return R (x, y, z): a direction in the camera frame, expressed in the grid frame."""
    return (
        packed_camera[0] * x + packed_camera[1] * y + packed_camera[2] * z,
        packed_camera[4] * x + packed_camera[5] * y + packed_camera[6] * z,
        packed_camera[8] * x + packed_camera[9] * y + packed_camera[10] * z,
    )


@jitable
def unproject_pixel(packed_camera: Array, u: int, v: int, depth: f32) -> Point:
    """Return the point that pixel (u, v) shows at `depth` grid units along the optical axis."""
    camera_x = (f32(u) - packed_camera[CX]) / packed_camera[FX] * depth
    camera_y = (f32(v) - packed_camera[CY]) / packed_camera[FY] * depth
    x, y, z = rotate_to_world(packed_camera, camera_x, camera_y, depth)
    return x + packed_camera[_TX], y + packed_camera[_TY], z + packed_camera[_TZ]


@jitable
def transform_to_camera(packed_camera: Array, point: Point) -> Point:
    """Return R^T (point - t)."""
    x = point[0] - packed_camera[_TX]
    y = point[1] - packed_camera[_TY]
    z = point[2] - packed_camera[_TZ]
    return (
        packed_camera[0] * x + packed_camera[4] * y + packed_camera[8] * z,
        packed_camera[1] * x + packed_camera[5] * y + packed_camera[9] * z,
        packed_camera[2] * x + packed_camera[6] * y + packed_camera[10] * z,
    )


@jitable
def compute_pixel_ray(packed_camera: Array, u: int, v: int) -> tuple[Ray, f32]:
    """Return the ray of pixel (u, v), and the distance along it for each unit of depth."""
    x = (f32(u) - packed_camera[CX]) / packed_camera[FX]
    y = (f32(v) - packed_camera[CY]) / packed_camera[FY]
    norm = f32(math.sqrt(x * x + y * y + ONE))
    x, y, z = rotate_to_world(packed_camera, x / norm, y / norm, ONE / norm)
    origin = packed_camera[_TX], packed_camera[_TY], packed_camera[_TZ]
    return create_ray(origin, x, y, z), norm
