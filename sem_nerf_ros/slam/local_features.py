"""The relative pose of two RGB-D views, from SIFT matches with depth."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Images

IMAGE_PIXEL_COUNT = 280 * 210  # images are resized to about this, but enlarged by at most:
MAX_ENLARGEMENT = 1.5
MAX_FEATURE_COUNT = 500
CONTRAST_THRESHOLD = 0.01  # a quarter of OpenCV's default, since interiors have little texture
DESCRIPTOR_SIZE = 128
MAX_DISTANCE_RATIO = 0.9  # between the best and the second best match

RANSAC_SAMPLE_COUNT = 3000
MAX_HYPOTHESIS_COUNT = 100
MIN_SAMPLE_SIDE_M = 0.1
# A match at depth z is an inlier within INLIER_DISTANCE_M + INLIER_DISTANCE_PER_M z.
INLIER_DISTANCE_M = 0.02
INLIER_DISTANCE_PER_M = 0.02
MIN_INLIER_COUNT = 6


class LocalFeatures(NamedTuple):
    points: np.ndarray  # (n, 3) in the camera frame, in metres
    descriptors: np.ndarray  # (n, DESCRIPTOR_SIZE) RootSIFT, of unit length


class FeatureMatch(NamedTuple):
    T_target_source: np.ndarray
    inlier_count: int


def extract_features(camera: Camera, images: Images) -> LocalFeatures:
    """Return the keypoints that have depth. There are none without colour."""
    assert images.depth is not None
    features = LocalFeatures(np.zeros((0, 3)), np.zeros((0, DESCRIPTOR_SIZE), np.float32))
    if images.color is None:
        return features
    scale = min((IMAGE_PIXEL_COUNT / images.depth.size) ** 0.5, MAX_ENLARGEMENT)
    resized = camera.resized(max(round(camera.width * scale), 1))
    size = resized.width, resized.height
    gray = cv2.cvtColor(np.ascontiguousarray(images.color[..., :3]), cv2.COLOR_RGB2GRAY)
    gray = cv2.resize(gray, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    depth = cv2.resize(images.depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    detector = cv2.SIFT.create(MAX_FEATURE_COUNT, contrastThreshold=CONTRAST_THRESHOLD)
    keypoints, descriptors = detector.detectAndCompute(gray, (depth > 0).view(np.uint8))
    if not keypoints:
        return features
    pixels = np.array([keypoint.pt for keypoint in keypoints])
    columns, rows = np.rint(pixels).astype(int).T
    points = resized.rays(pixels) * depth[rows, columns, None]
    return LocalFeatures(points, np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-6)))


def match_features(source: LocalFeatures, target: LocalFeatures) -> FeatureMatch | None:
    """Return the rigid transform that most matches support, by RANSAC, or None."""
    if min(len(source.points), len(target.points)) < MIN_INLIER_COUNT:
        return None
    source_indices, target_indices = _match_descriptors(source.descriptors, target.descriptors)
    if len(source_indices) < MIN_INLIER_COUNT:
        return None
    source_points = source.points[source_indices]
    target_points = target.points[target_indices]
    depths = np.maximum(source_points[:, 2], target_points[:, 2])
    tolerances_m = INLIER_DISTANCE_M + INLIER_DISTANCE_PER_M * depths

    samples = _draw_congruent_samples(source_points, target_points, tolerances_m)
    if not len(samples):
        return None
    transforms = _fit_transforms(source_points[samples], target_points[samples])
    moved = source_points @ transforms[:, :3, :3].transpose(0, 2, 1) + transforms[:, None, :3, 3]
    is_inlier = np.linalg.norm(moved - target_points, axis=-1) < tolerances_m
    inliers = np.flatnonzero(is_inlier[is_inlier.sum(axis=1).argmax()])
    if len(inliers) < MIN_INLIER_COUNT:
        return None
    transform = _fit_transforms(source_points[None, inliers], target_points[None, inliers])[0]
    return FeatureMatch(transform, len(inliers))


def _match_descriptors(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the mutual nearest neighbours that pass Lowe's ratio test."""
    squared_distances = 2 - 2 * source @ target.T
    rows = np.arange(len(source))
    nearest = squared_distances.argmin(axis=1)
    is_mutual = squared_distances.argmin(axis=0)[nearest] == rows
    best = squared_distances[rows, nearest]
    squared_distances[rows, nearest] = np.inf
    is_match = is_mutual & (best < MAX_DISTANCE_RATIO**2 * squared_distances.min(axis=1))
    return rows[is_match], nearest[is_match]


def _draw_congruent_samples(
    source: np.ndarray, target: np.ndarray, tolerances_m: np.ndarray
) -> np.ndarray:
    """Return (k, 3) indices of matches whose triangles have the same sides in both views."""
    samples = np.random.default_rng(0).integers(len(source), size=(RANSAC_SAMPLE_COUNT, 3))
    source_sides_m = cdist(source, source)
    is_rigid = np.abs(source_sides_m - cdist(target, target)) < tolerances_m
    is_rigid &= source_sides_m > MIN_SAMPLE_SIDE_M
    return samples[is_rigid[samples, np.roll(samples, 1, axis=1)].all(axis=1)][
        :MAX_HYPOTHESIS_COUNT
    ]


def _fit_transforms(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return (k, 4, 4) least-squares T_target_source for (k, n, 3) points (Kabsch)."""
    source_mean = source.mean(axis=1, keepdims=True)
    target_mean = target.mean(axis=1, keepdims=True)
    u, _, vt = np.linalg.svd((target - target_mean).transpose(0, 2, 1) @ (source - source_mean))
    u[:, :, 2] *= np.linalg.det(u @ vt)[:, None]
    transforms = np.tile(np.eye(4), (len(source), 1, 1))
    transforms[:, :3, :3] = rotations = u @ vt
    transforms[:, :3, 3] = (target_mean - source_mean @ rotations.transpose(0, 2, 1))[:, 0]
    return transforms
