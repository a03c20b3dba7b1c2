"""Finds the keyframe that shows a point best."""

from __future__ import annotations

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel, jitable
from sem_nerf_ros.compute.primitives import ONE, ZERO
from sem_nerf_ros.compute.projection import FX
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.keyframes.pixels import (
    HAS_DEPTH,
    HEIGHT,
    WIDTH,
    KeyframeArrays,
    get_clamped_pixel,
    get_depth,
    get_pixel,
    project_to_image,
)
from sem_nerf_ros.keyframes.store import KeyframeStore

# A point at depth z is visible if the measured depth is within tolerance + relative tolerance * z.
DEPTH_TOLERANCE_UNITS = f32(2.5)
RELATIVE_DEPTH_TOLERANCE = f32(0.01)

NEIGHBOUR_OFFSET_PX = 3
NEIGHBOUR_RELATIVE_TOLERANCE = f32(0.04)
MIN_CONTINUITY = f32(0.1)
MIN_AGREEMENT = f32(0.1)
MAX_BORDER_DISTANCE = f32(0.25)  # as a fraction of the image; farther inside is no better
MIN_CENTRALITY = f32(0.02)
DEPTH_OFFSET_UNITS = f32(125)  # about 1 m; a view from nearer than that is little better
MIN_SCORE = 1e-9


def find_best_keyframes(
    store: KeyframeStore,
    points: np.ndarray,
    excluded_id: int = -1,
    candidate_ids: list[int] | None = None,
) -> np.ndarray:
    """Return, for (n, 3) world `points`, the id of the keyframe that shows each best, or -1."""
    candidate_ids = list(store.allocations) if candidate_ids is None else candidate_ids
    keyframe_ids = [keyframe_id for keyframe_id in candidate_ids if keyframe_id != excluded_id]
    scores = compute_visibility_scores(store, points, keyframe_ids)
    # The added column wins where no keyframe shows the point.
    padded_scores = np.column_stack([scores, np.full(len(points), MIN_SCORE)])
    return np.array([*keyframe_ids, -1])[padded_scores.argmax(axis=1)]


def compute_visibility_scores(
    store: KeyframeStore, points: np.ndarray, keyframe_ids: list[int]
) -> np.ndarray:
    """Return (n, k) scores for (n, 3) world `points`: 0 where a keyframe does not show a point."""
    device = store.device
    rows = np.array([store.allocations[keyframe_id].row for keyframe_id in keyframe_ids], np.int32)
    grid_points = store.grid_frame.to_grid_units(points)
    scores = device.empty((len(points), len(rows)))
    arguments = (store.arrays, device.put(rows), device.put(grid_points), scores)
    device.run(_score_visibility, len(points) * len(rows), *arguments, chunk=4096)
    return device.get(scores)


def find_best_pixel(
    store: KeyframeStore, point: np.ndarray, excluded_id: int = -1
) -> tuple[int, tuple[int, int]] | None:
    """Return the id of the keyframe that shows a (3,) world point best, and its (u, v) there."""
    keyframe = store.keyframes.get(find_best_keyframes(store, point[None], excluded_id)[0])
    if keyframe is None:
        return None
    camera = keyframe.camera
    pixel = camera.project(transform_points(invert_pose(keyframe.pose), point))
    u, v = np.clip(np.rint(pixel), 0, (camera.width - 1, camera.height - 1))
    return keyframe.id, (int(u), int(v))


@Kernel
def _score_visibility(
    i: int, keyframes: KeyframeArrays, rows: Array, points: Array, scores: Array
) -> None:
    """Write one element of the (len(points), len(rows)) `scores`.

    A score is agreement * continuity * centrality * fx / (depth + offset), or 0 if the point is not
    visible. The agreement falls with the depth error, so that under drift a label is anchored to
    the keyframe that measured its surface.
    """
    point_index = i // len(rows)
    column = i % len(rows)
    row = rows[column]
    point = points[point_index, 0], points[point_index, 1], points[point_index, 2]
    scores[point_index, column] = 0
    u, v, z, is_in_image = project_to_image(keyframes, row, point)
    if not is_in_image:
        return
    packed_camera = keyframes.packed_cameras[row]
    continuity = MIN_CONTINUITY
    agreement = ONE
    if keyframes.layout[row, HAS_DEPTH]:
        depth = get_depth(get_pixel(keyframes, row, int(u), int(v)), packed_camera)
        error = abs(depth - z) / (DEPTH_TOLERANCE_UNITS + RELATIVE_DEPTH_TOLERANCE * z)
        if error > ONE:
            return
        agreement = max(ONE - error * error, MIN_AGREEMENT)
        continuity = _compute_continuity(keyframes, row, int(u), int(v), z)
    x = u / f32(keyframes.layout[row, WIDTH])
    y = v / f32(keyframes.layout[row, HEIGHT])
    centrality = min(x, ONE - x, y, ONE - y, MAX_BORDER_DISTANCE) + MIN_CENTRALITY
    score = continuity * centrality * packed_camera[FX] / (z + DEPTH_OFFSET_UNITS)
    scores[point_index, column] = agreement * score


@jitable
def _compute_continuity(keyframes: KeyframeArrays, row: int, u: int, v: int, z: f32) -> f32:
    """Return MIN_CONTINUITY plus the number of the four diagonal neighbours that have depth `z`."""
    continuity = MIN_CONTINUITY
    for corner in range(4):
        neighbour_u = u + (2 * (corner % 2) - 1) * NEIGHBOUR_OFFSET_PX
        neighbour_v = v + (2 * (corner // 2) - 1) * NEIGHBOUR_OFFSET_PX
        pixel = get_clamped_pixel(keyframes, row, neighbour_u, neighbour_v)
        depth = get_depth(pixel, keyframes.packed_cameras[row])
        continuity += ONE if abs(depth - z) < NEIGHBOUR_RELATIVE_TOLERANCE * z else ZERO
    return continuity
