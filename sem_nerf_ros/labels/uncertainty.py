"""iLabel's choice of questions: the most uncertain pixel of the most uncertain keyframe."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import Keyframe, View

UNKNOWN_CLASS_COUNT = 4  # they share "none of these", so that unlabelled surface is uncertain
MAX_KEYFRAME_COUNT = 48
VIEW_WIDTH_PX = 24
MAX_RELATIVE_LAPLACIAN = 0.25  # of depth; a pixel with more lies on an outline
MIN_REPEAT_DISTANCE_M = 0.15  # from an earlier question or label
MIN_BATCH_DISTANCE_M = 3 * MIN_REPEAT_DISTANCE_M  # between the points of one ranking
MIN_TIE_BREAK_FACTOR = 0.98


def compute_uncertainty(strategy: str, probabilities: np.ndarray) -> np.ndarray:
    """Return (n,) uncertainties of (n, k) `probabilities`, whose rows sum to at most 1."""
    remainder = np.maximum(1 - probabilities.sum(axis=1, keepdims=True), 0)
    unknown = np.repeat(remainder / UNKNOWN_CLASS_COUNT, UNKNOWN_CLASS_COUNT, axis=1)
    ascending = np.sort(np.c_[probabilities, unknown], axis=1)
    if strategy == "least_confidence":
        return 1 - ascending[:, -1]
    if strategy == "margin":
        return 1 - (ascending[:, -1] - ascending[:, -2])
    return -(ascending * np.log(ascending + 1e-12)).sum(axis=1)


def sample_visible_points(
    render: Callable[[Camera, np.ndarray], View],
    keyframes: list[Keyframe],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 3) world points away from outlines, and their (n,) indices into `keyframes`."""
    points = [np.zeros((0, 3))]
    view_indices = [np.zeros(0, int)]
    for index in rng.permutation(len(keyframes))[:MAX_KEYFRAME_COUNT]:
        pose = keyframes[index].pose
        camera = keyframes[index].camera.resized(VIEW_WIDTH_PX)
        depth = render(camera, pose).depth
        padded = np.pad(depth, 1, mode="edge")
        neighbor_sum = padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]
        is_smooth = np.abs(neighbor_sum - 4 * depth) < MAX_RELATIVE_LAPLACIAN * depth
        points.append(transform_points(pose, camera.unproject(depth)[is_smooth]))
        view_indices.append(np.full(len(points[-1]), index))
    return np.vstack(points), np.concatenate(view_indices)


def rank_uncertain_points(
    points: np.ndarray,
    view_indices: np.ndarray,
    uncertainties: np.ndarray,
    asked_points: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield points with their uncertainties, away from each other and from `asked_points`."""
    distances, _ = cKDTree(asked_points).query(points, distance_upper_bound=MIN_REPEAT_DISTANCE_M)
    weights = np.where(distances > MIN_REPEAT_DISTANCE_M, uncertainties, 0)
    while weights.any():
        best_view = np.bincount(view_indices, weights).argmax()
        jittered = weights * rng.uniform(MIN_TIE_BREAK_FACTOR, 1, len(weights))
        best = np.argmax(np.where(view_indices == best_view, jittered, 0))
        yield points[best], float(uncertainties[best])
        weights[np.linalg.norm(points - points[best], axis=1) < MIN_BATCH_DISTANCE_M] = 0
