"""The ground plane of a cloud, and a level frame for a map whose z axis does not point up."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from sem_nerf_ros.core.results import Cloud

Z_AXIS = np.array([0.0, 0.0, 1.0])
MAX_SAMPLE_COUNT = 20_000
CANDIDATE_COUNT = 200
NORMAL_CONE_COS = math.cos(math.radians(12))  # normals this close belong to parallel planes
LEVEL_COS = math.cos(math.radians(2))  # a smaller tilt of the ground counts as level
MIN_UPWARD_COS = 0.7  # between up and the normal of a point that can be ground
MIN_CAMERA_UP_COS = 0.25  # between up and the cameras' own up: a pitch of up to 75 degrees
MIN_WALL_CAMERA_UP_COS = 0.75  # the same, for a plane that would be a wall if z were up
MIN_TILTED_AREA_M2 = 0.3
MIN_Z_SUPPORT_FRACTION = 0.25  # of the area that faces the competing up direction
CONSTANCY_TOLERANCE = 0.02
CAMERA_UP_REGULARIZATION = 0.01
MEAN_SHIFT_ITERATION_COUNT = 5
GROUND_PERCENTILE = 5
GROUND_BAND_M = 0.15  # above and below the ground plane
PLANE_FIT_BANDS_M = (0.15, 0.05, 0.03)
MAX_BELOW_GROUND_FRACTION = 0.1  # with more surface below it, a plane is furniture


@dataclass(frozen=True)
class Ground:
    up: np.ndarray  # (3,) unit normal in the map frame
    point: np.ndarray  # (3,) on the plane, in metres

    def compute_heights(self, points: np.ndarray) -> np.ndarray:
        """Return the (n,) signed distances in metres of (n, 3) `points` from the plane."""
        return (points - self.point) @ self.up


def find_ground(cloud: Cloud, camera_rotations: np.ndarray | None = None) -> Ground | None:
    """Return the lowest large plane that faces up, or None if no ground has been measured.

    `camera_rotations` are the keyframes' (k, 3, 3) camera-to-map rotations. Without them, z is up.
    """
    measured = np.flatnonzero(cloud.measured)
    if not len(measured):
        return None
    sample_count = min(len(measured), MAX_SAMPLE_COUNT)
    sample = np.random.default_rng(0).choice(measured, sample_count, replace=False)
    points = cloud.points[sample]
    normals = cloud.normals[sample].astype(np.float64)
    up = Z_AXIS
    if camera_rotations is not None and len(camera_rotations):
        sample_area_m2 = cloud.spacing**2 * len(measured) / sample_count
        up = _estimate_up(normals, camera_rotations, sample_area_m2)
    upward_points = points[normals @ up >= MIN_UPWARD_COS]
    if not len(upward_points):
        return None
    ground = _fit_lowest_plane(upward_points, up)
    is_below = ground.compute_heights(points) < -GROUND_BAND_M
    return ground if is_below.mean() <= MAX_BELOW_GROUND_FRACTION else None


def compute_level_pose(ground: Ground | None, previous: np.ndarray | None = None) -> np.ndarray:
    """Return T_map_level (4, 4), whose z axis is the ground's normal; the identity if z is up.

    `previous` is returned while it is still level, so that the frame does not follow noise.
    """
    if ground is not None and ground.up[2] >= LEVEL_COS:
        return np.eye(4)
    if previous is not None and (ground is None or previous[:3, 2] @ ground.up >= LEVEL_COS):
        return previous
    T_map_level = np.eye(4)
    if ground is not None:
        T_map_level[:3, :3] = Rotation.align_vectors([ground.up], [Z_AXIS])[0].as_matrix()
        T_map_level[:3, 3] = ground.up * (ground.point @ ground.up)
    return T_map_level


def level_cloud(cloud: Cloud, T_map_level: np.ndarray) -> Cloud:
    """Return `cloud` in the level frame."""
    if np.array_equal(T_map_level, np.eye(4)):
        return cloud
    rotation = T_map_level[:3, :3]
    points = (cloud.points - T_map_level[:3, 3]) @ rotation
    return replace(cloud, points=points, normals=cloud.normals @ rotation.astype(np.float32))


def _estimate_up(normals: np.ndarray, rotations: np.ndarray, sample_area_m2: float) -> np.ndarray:
    """Return the mode of the (n, 3) `normals` near the cameras' up, unless z fits as well."""
    camera_up = _estimate_camera_up(rotations)
    candidates = normals[normals @ camera_up >= MIN_CAMERA_UP_COS][:CANDIDATE_COUNT]
    if not len(candidates):
        return Z_AXIS
    support = np.count_nonzero(normals @ candidates.T >= NORMAL_CONE_COS, axis=0)
    best = candidates[np.argmax(support * (candidates @ camera_up) ** 2)]
    up, up_count = _find_normal_mode(normals, best)
    if up_count * sample_area_m2 < MIN_TILTED_AREA_M2:
        return Z_AXIS
    if abs(up[2]) < math.sqrt(1 - LEVEL_COS**2) and up @ camera_up < MIN_WALL_CAMERA_UP_COS:
        return Z_AXIS

    # A camera that is mounted on its side has a misleading up, but the true vertical is still the
    # direction that changes least in its frame.
    z_mode, z_count = _find_normal_mode(normals, Z_AXIS)
    has_level_plane = z_mode[2] >= LEVEL_COS and z_count >= MIN_Z_SUPPORT_FRACTION * up_count
    mean_rotation = rotations.mean(axis=0)
    z_constancy = np.linalg.norm(Z_AXIS @ mean_rotation)
    up_constancy = np.linalg.norm(up @ mean_rotation)
    return Z_AXIS if has_level_plane and z_constancy >= up_constancy - CONSTANCY_TOLERANCE else up


def _estimate_camera_up(rotations: np.ndarray) -> np.ndarray:
    """Return the cameras' mean -y axis, without its components along their x axes."""
    x_axes = rotations[:, :, 0]
    regularised = x_axes.T @ x_axes / len(x_axes) + CAMERA_UP_REGULARIZATION * np.eye(3)
    up = np.linalg.solve(regularised, -rotations[:, :, 1].mean(axis=0))
    return up / (np.linalg.norm(up) + 1e-12)


def _find_normal_mode(normals: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, int]:
    """Run mean shift from `direction`. Return the mode and the number of normals around it."""
    for _ in range(MEAN_SHIFT_ITERATION_COUNT):
        inliers = normals[normals @ direction >= NORMAL_CONE_COS]
        if not len(inliers):
            break
        total = inliers.sum(axis=0)
        direction = total / np.linalg.norm(total)
    return direction, len(inliers)


def _fit_lowest_plane(points: np.ndarray, up: np.ndarray) -> Ground:
    """Fit a plane to the lowest level that holds many of the (n, 3) upward-facing `points`."""
    lowest = np.argsort(points @ up)[len(points) * GROUND_PERCENTILE // 100]
    ground = Ground(up, points[lowest])
    for band_m in PLANE_FIT_BANDS_M:
        inliers = points[np.abs(ground.compute_heights(points)) <= band_m]
        if len(inliers) < 3:
            break
        center = inliers.mean(axis=0)
        normal = np.linalg.eigh(np.cov(inliers - center, rowvar=False))[1][:, 0]
        normal = normal if normal @ up >= 0 else -normal
        ground = Ground(normal if normal @ up >= NORMAL_CONE_COS else up, center)
    return ground
