"""Rendering views of the field.

A view is rendered coarse to fine: at every eighth pixel, then every fourth, and so on. A pixel
between neighbours that lie on one surface is interpolated. Any other is traced, from the depth at
which its neighbours first came near geometry.
"""

from __future__ import annotations

import math

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.backbones.grid.pixel_rendering import ViewSource, render_pixel
from sem_nerf_ros.backbones.grid.view_pixels import (
    MAX_SPACING_UNITS,
    Neighborhood,
    ViewBuffers,
    compare_pixels,
)
from sem_nerf_ros.compute.device import Array, Device
from sem_nerf_ros.compute.kernel import Kernel
from sem_nerf_ros.compute.primitives import ZERO
from sem_nerf_ros.compute.projection import (
    FX,
    NEAR,
    GridFrame,
)
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import View
from sem_nerf_ros.field.grid import (
    GridArrays,
)
from sem_nerf_ros.labels.classification import (
    ClassifierArrays,
)

STRIDES_PX = (8, 4, 2)
MIN_RAYS_PER_RADIAN = 22  # of the first pass
START_MARGIN_UNITS = f32(2)


def render_view(
    device: Device,
    grid_frame: GridFrame,
    grid: GridArrays,
    classifier: ClassifierArrays,
    camera: Camera,
    pose: np.ndarray,
) -> View:
    packed_camera = device.put(grid_frame.pack_camera(camera, pose))
    pixel_count = camera.width * camera.height
    buffers = ViewBuffers(
        labels=device.empty(pixel_count, np.int16),
        confidence=device.empty(pixel_count),
        depth=device.empty(pixel_count),
        color=device.empty((pixel_count, 3), np.uint8),
        free_depth=device.empty(pixel_count),
    )

    def run_pass(stride: int, is_first_pass: bool) -> None:
        square_count = math.ceil(camera.width / stride) * math.ceil(camera.height / stride)
        device.run(
            _draw,
            square_count,
            grid,
            classifier,
            packed_camera,
            f32(grid_frame.unit_m),
            camera.width,
            stride,
            is_first_pass,
            buffers,
            chunk=64 if is_first_pass else 128,
        )

    strides = [stride for stride in STRIDES_PX if camera.fx >= MIN_RAYS_PER_RADIAN * stride]
    run_pass(max(strides, default=1), is_first_pass=True)
    for stride in strides:
        run_pass(stride, is_first_pass=False)
    return View(
        device.get(buffers.labels).view(np.uint16).reshape(camera.shape),
        device.get(buffers.confidence).reshape(camera.shape),
        device.get(buffers.depth).reshape(camera.shape),
        device.get(buffers.color).reshape(*camera.shape, 3),
    )


@Kernel
def _draw(
    square: int,
    grid: GridArrays,
    classifier: ClassifierArrays,
    packed_camera: Array,
    unit_m: f32,
    width: int,
    stride: int,
    is_first_pass: bool,
    buffers: ViewBuffers,
) -> None:
    """Render one square of `stride` pixels.

    Its points are the top left corner (0), the midpoints of the top (1) and left (2) edges, and
    the centre (3). The first pass renders point 0, and a later pass the other three.
    """
    column_count = np.uint32(width + stride - 1) // np.uint32(stride)
    row = np.int64(np.uint32(square) // column_count)
    left = (square - row * np.int64(column_count)) * stride
    top = row * stride
    angle_rad = f32(stride) / packed_camera[FX]
    has_right = left + stride < width
    has_bottom = (top + stride) * width < len(buffers.depth)
    right_offset = np.uint64(stride if has_right else 0)
    bottom_offset = np.uint64(stride * width if has_bottom else 0)
    origin = np.uint64(top * width + left)
    below = origin + bottom_offset
    corners = origin, origin + right_offset, below, below + right_offset
    source = ViewSource(grid, classifier, packed_camera, unit_m, width)
    unknown = Neighborhood(False, False, False, False, ZERO, ZERO, ZERO)
    if is_first_pass:
        first_point, end_point = 0, 1
        whole_square = unknown
    else:
        first_point, end_point = 1, 4
        whole_square = compare_pixels(unit_m, buffers, corners, angle_rad)
    for point_index in range(first_point, end_point):
        step_u, step_v = point_index & 1, point_index >> 1
        u, v = left + step_u * (stride >> 1), top + step_v * (stride >> 1)
        start_depth = packed_camera[NEAR]
        if u >= width or v * width >= len(buffers.depth):
            continue
        endpoints = origin, origin
        neighborhood = whole_square
        if point_index:
            opposite = (below if step_v else origin) + (right_offset if step_u else np.uint64(0))
            is_on_edge = point_index < 3
            if is_on_edge and not (whole_square.is_one_surface and whole_square.has_same_class):
                edge = origin, opposite, origin, opposite
                neighborhood = compare_pixels(unit_m, buffers, edge, angle_rad)
            free_depth = neighborhood.free_depth_units
            buffers.free_depth[np.uint64(v * width + u)] = free_depth
            has_opposite = (has_right or not step_u) and (has_bottom or not step_v)
            endpoints = origin, opposite
            if not has_opposite:
                neighborhood = unknown
            if has_opposite or stride == STRIDES_PX[-1]:
                free_depth = min(free_depth, MAX_SPACING_UNITS / angle_rad)
                start_depth = max(free_depth - START_MARGIN_UNITS, start_depth)
        render_pixel(source, buffers, u, v, endpoints, neighborhood, start_depth)
