"""Rigid transforms as float64 4x4 matrices. `T_a_b` takes points in frame b to frame a."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sem_nerf_ros.core.errors import InputError

ROTATION_TOLERANCE = 0.02  # text files round their matrices, and odometry drifts from orthonormal
LAST_ROW_TOLERANCE = 1e-6
QUATERNION_NORM_TOLERANCE = 0.1


class PoseThreshold(NamedTuple):
    """A limit on the translation and the rotation between two poses."""

    distance_m: float
    angle_rad: float

    def is_exceeded(self, T_world_a: np.ndarray, T_world_b: np.ndarray) -> bool:
        distance_m, angle_rad = compute_pose_distance(T_world_a, T_world_b)
        return bool(distance_m > self.distance_m or angle_rad > self.angle_rad)


def validate_pose(pose: ArrayLike) -> np.ndarray:
    """Return a copy of the (4, 4) `pose` with an orthonormal rotation, or raise `InputError`."""
    try:
        matrix = np.array(pose, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError("a pose must be a 4x4 matrix of numbers") from None
    if matrix.shape != (4, 4):
        raise InputError(f"a pose must be a 4x4 matrix, not of shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InputError("the pose holds NaN or infinity")
    u, singular_values, vt = np.linalg.svd(matrix[:3, :3])
    matrix[:3, :3] = u @ vt
    scale_error = np.abs(singular_values - 1).max()
    if scale_error > ROTATION_TOLERANCE or np.linalg.det(matrix[:3, :3]) < 0:
        raise InputError("the pose's upper left 3x3 is not a rotation: it scales or mirrors")
    if np.abs(matrix[3] - (0, 0, 0, 1)).max() > LAST_ROW_TOLERANCE:
        raise InputError(
            f"the pose's last row is {matrix[3].tolist()}, not 0 0 0 1; is it transposed?"
        )
    return matrix


def from_quaternion(translation: ArrayLike, xyzw: ArrayLike) -> np.ndarray:
    if not abs(np.linalg.norm(np.asarray(xyzw)) - 1) < QUATERNION_NORM_TOLERANCE:
        raise InputError(f"the quaternion {np.asarray(xyzw).tolist()} is not of unit length")
    pose = _create_pose(Rotation.from_quat(xyzw).as_matrix(), translation)
    if not np.isfinite(pose).all():
        raise InputError("the pose holds NaN or infinity")
    return pose


def to_quaternion(pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3,) translation and the (4,) quaternion as xyzw."""
    return pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat()


def invert_pose(T_a_b: np.ndarray) -> np.ndarray:
    return _create_pose(T_a_b[:3, :3].T, -T_a_b[:3, :3].T @ T_a_b[:3, 3])


def transform_points(T_a_b: np.ndarray, points_b: np.ndarray) -> np.ndarray:
    """Return the (..., 3) points in frame a."""
    return points_b @ T_a_b[:3, :3].T + T_a_b[:3, 3]


def interpolate_pose(
    T_world_start: np.ndarray, T_world_end: np.ndarray, fraction: float
) -> np.ndarray:
    """Interpolate linearly in translation and spherically in rotation, as tf2 does."""
    R_world_start = T_world_start[:3, :3]
    rotation_vector = Rotation.from_matrix(R_world_start.T @ T_world_end[:3, :3]).as_rotvec()
    rotation = R_world_start @ Rotation.from_rotvec(fraction * rotation_vector).as_matrix()
    translation = T_world_start[:3, 3] + fraction * (T_world_end[:3, 3] - T_world_start[:3, 3])
    return _create_pose(rotation, translation)


def compute_pose_distance(
    T_world_a: np.ndarray, T_world_b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances in metres and the angles in radians between (..., 4, 4) poses.

    cos(angle) = (trace(R_a^T R_b) - 1) / 2
    """
    trace = (T_world_a[..., :3, :3] * T_world_b[..., :3, :3]).sum(axis=(-1, -2))
    angle_rad = np.arccos(np.clip((trace - 1) / 2, -1, 1))
    distance_m = np.linalg.norm(T_world_a[..., :3, 3] - T_world_b[..., :3, 3], axis=-1)
    return distance_m, angle_rad


def look_at(position: ArrayLike, target: ArrayLike, up: ArrayLike = (0, 0, 1)) -> np.ndarray:
    """Return T_world_camera, in optical axes, of an upright camera that faces `target`."""
    forward = np.subtract(target, position, dtype=np.float64)
    right = np.cross(forward, np.asarray(up))
    down = np.cross(forward, right)
    axes = np.stack([right, down, forward], axis=1)
    return _create_pose(axes / np.linalg.norm(axes, axis=0), position)


def _create_pose(rotation: np.ndarray, translation: ArrayLike) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3] = rotation
    pose[:3, 3] = translation
    return pose
