"""The demo's drawings, as (h, w, 3) uint8 RGB images made from the node's messages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from nav_msgs.msg import OccupancyGrid
from vision_msgs.msg import Detection3D

from sem_nerf_ros.core import visualization
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, UNKNOWN
from sem_nerf_ros.ros.common.messages import get_coordinates
from sem_nerf_ros.sensors.messages import to_pose_matrix

Color = tuple[int, ...]

COLOR_BIT_MASK = 0b11111100  # six bits per channel look the same, and halve the PNG's size
UNKNOWN_COLOR = (200, 203, 208)
FREE_COLOR = (252, 252, 252)
OBSTACLE_COLOR = (105, 110, 120)
KEEPOUT_COLOR = (255, 205, 220)
GOAL_COLOR = (0, 150, 60)
TEXT_COLOR = (20, 20, 20)
TEXT_SCALE = 0.4
PLAN_MARGIN_M = 0.15
GOAL_ARROW_LENGTH_M = 0.35
MAX_CAPTIONED_HEIGHT_M = 1.0  # of a box's centre, so that names on the plan do not overlap
UNIT_SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) / 2


def mark_points(
    image: np.ndarray, camera: Camera, pose: np.ndarray, points: Sequence[np.ndarray]
) -> np.ndarray:
    """Return a copy of the view from `pose`, with a ring at each (3,) map point in it."""
    marked = image.copy()
    pixels = camera.project(transform_points(invert_pose(pose), np.reshape(points, (-1, 3))))
    for pixel in pixels[camera.contains(pixels)]:
        visualization.draw_marker(marked, pixel.round().astype(int).tolist())
    return marked


def draw_plan(
    shape: tuple[int, int],
    occupancy: OccupancyGrid,
    keepout: OccupancyGrid,
    objects: Sequence[Detection3D],
    goal_pose: np.ndarray,
    class_colors: Mapping[str, Color],
) -> np.ndarray:
    """Draw the grids, the objects' boxes and a goal from above, with x right and y up."""
    rows, columns = np.nonzero(_get_cells(occupancy) != UNKNOWN)
    origin = get_coordinates(occupancy.info.origin.position)[:2]
    known_points = origin + (np.c_[columns, rows] + 0.5) * occupancy.info.resolution
    low, high = known_points.min(axis=0), known_points.max(axis=0)
    size_px = np.array(shape[::-1])
    scale = (size_px / (high - low + 2 * PLAN_MARGIN_M)).min() * np.array([1, -1])  # px/m
    offset_px = size_px / 2 - scale * (low + high) / 2

    def to_pixels(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
        return (transform_points(pose, points)[:, :2] * scale + offset_px).round().astype(np.int32)

    positions = (np.moveaxis(np.indices(shape)[::-1], 0, -1) - offset_px) / scale
    cells = _sample_grid(occupancy, positions)
    image = np.full((*shape, 3), UNKNOWN_COLOR, np.uint8)
    image[cells == FREE] = FREE_COLOR
    image[_sample_grid(keepout, positions) == OCCUPIED] = KEEPOUT_COLOR
    image[cells == OCCUPIED] = OBSTACLE_COLOR

    captions = []
    for item in sorted(objects, key=lambda item: -item.bbox.size.x * item.bbox.size.y):
        class_name = item.results[0].hypothesis.class_id
        pose = to_pose_matrix(item.bbox.center)
        corners = to_pixels(pose, UNIT_SQUARE * get_coordinates(item.bbox.size))
        cv2.polylines(image, [corners], True, class_colors[class_name], 2, cv2.LINE_AA)
        if pose[2, 3] < MAX_CAPTIONED_HEIGHT_M:
            captions.append((class_name, corners.mean(axis=0)))
    _draw_captions(image, captions)
    tail, head = to_pixels(goal_pose, np.array([[0, 0, 0], [GOAL_ARROW_LENGTH_M, 0, 0]])).tolist()
    cv2.circle(image, tail, 6, GOAL_COLOR, cv2.FILLED, cv2.LINE_AA)
    cv2.arrowedLine(image, tail, head, GOAL_COLOR, 2, cv2.LINE_AA, tipLength=0.4)
    return image


def write_png(path: Path, rgb: np.ndarray) -> None:
    bgr = rgb[..., ::-1] & COLOR_BIT_MASK
    _, encoded = cv2.imencode(".png", bgr, [cv2.IMWRITE_PNG_COMPRESSION, 9])
    path.write_bytes(encoded.tobytes())


def _draw_captions(image: np.ndarray, captions: Sequence[tuple[str, np.ndarray]]) -> None:
    """Centre each text on its pixel, unless it would overlap an earlier one."""
    is_covered = np.zeros(image.shape[:2], bool)
    font = cv2.FONT_HERSHEY_SIMPLEX
    for text, center in captions:
        (width, height), _ = cv2.getTextSize(text, font, TEXT_SCALE, 1)
        left, top = np.maximum(center - (width / 2, height / 2), 0).astype(int).tolist()
        window = np.s_[top : top + height + 3, left : left + width + 2]
        if not is_covered[window].any():
            is_covered[window] = True
            image[window] = FREE_COLOR
            origin = (left + 1, top + height - 1)
            cv2.putText(image, text, origin, font, TEXT_SCALE, TEXT_COLOR, lineType=cv2.LINE_AA)


def _get_cells(grid: OccupancyGrid) -> np.ndarray:
    return np.reshape(grid.data, (grid.info.height, grid.info.width))


def _sample_grid(grid: OccupancyGrid, positions: np.ndarray) -> np.ndarray:
    """Return the cells at (..., 2) `positions`, clamped to the grid."""
    origin = get_coordinates(grid.info.origin.position)[:2]
    indices = np.floor((positions - origin) / grid.info.resolution).astype(int)
    indices = indices.clip(0, (grid.info.width - 1, grid.info.height - 1))
    return _get_cells(grid)[indices[..., 1], indices[..., 0]]
