"""The surface of a field whose geometry was inferred: the points that its keyframes' views show."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sem_nerf_ros.backbones.backbone import Surface
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import Keyframe, View

MAX_VIEW_COUNT = 24
MAX_VIEW_WIDTH_PX = 96
SPACING_GROWTH_FACTOR = 1.5
CELL_KEY_STRIDES = (1, 2.0**17, 2.0**34)  # combine a cell's three indices into one exact float


def render_surface(
    render: Callable[[Camera, np.ndarray], View],
    keyframes: list[Keyframe],
    spacing_m: float,
    max_points: int,
) -> Surface:
    """Return points about `spacing_m` apart, or farther if there would be over `max_points`."""
    max_width = min(MAX_VIEW_WIDTH_PX, int(np.sqrt(max_points)) + 2)
    view_rows = [np.zeros((0, 9))]  # the columns are position, normal and colour
    for keyframe in keyframes[:: len(keyframes) // MAX_VIEW_COUNT + 1]:
        camera = keyframe.camera.resized(min(keyframe.camera.width, max_width))
        view = render(camera, keyframe.pose)
        points = transform_points(keyframe.pose, camera.unproject(view.depth))
        normals = np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1))
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-12
        view_rows.append(np.concatenate([points, normals, view.color], axis=-1)[view.depth > 0])

    points, normals, color = np.hsplit(np.vstack(view_rows), 3)
    while len(indices := _select_one_point_per_cell(points, spacing_m)) > max_points:
        spacing_m *= SPACING_GROWTH_FACTOR
    return Surface(
        points[indices],
        normals[indices].astype(np.float32),
        color[indices].astype(np.uint8),
        is_measured=False,
        spacing_m=spacing_m,
    )


def _select_one_point_per_cell(points: np.ndarray, cell_size_m: float) -> np.ndarray:
    cell_keys = np.floor(points / cell_size_m) @ CELL_KEY_STRIDES
    return np.unique(cell_keys, return_index=True)[1]
