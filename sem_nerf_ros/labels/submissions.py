"""The content submitted for a label, which distinguishes a retry from a reuse of its id."""

from __future__ import annotations

import hashlib
from typing import TypedDict

import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points

POINT_TOLERANCE_M = 0.001
PIXEL_TOLERANCE_PX = 0.5


class Submission(TypedDict):
    name: str  # the class name as it was sent
    digest: str  # of the geometry as it was sent, before any loop closure
    point_count: int  # including the points that lay on no surface


def compute_digest(fingerprint: str | None, *geometry: np.ndarray) -> str:
    """Hash the sender's `fingerprint`, or the float64 arrays in `geometry` if it is None."""
    if fingerprint is None:
        content = b"".join(array.tobytes() for array in geometry)
    elif isinstance(fingerprint, str):
        content = fingerprint.encode(errors="replace")
    else:
        raise InputError(f"fingerprint must be text, not {type(fingerprint).__name__}")
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def matches_points(stored_points: np.ndarray, points: np.ndarray) -> bool:
    """Return whether each of the (n, 3) `stored_points` is among the (m, 3) `points`."""
    return bool(cKDTree(points).query(stored_points)[0].max() <= POINT_TOLERANCE_M)


def matches_pixels(
    stored_points: np.ndarray, camera: Camera, pose: np.ndarray, pixels: np.ndarray
) -> bool:
    """Return whether each of the (n, 3) `stored_points` projects to one of the (m, 2) `pixels`."""
    projected = camera.project(transform_points(invert_pose(pose), stored_points))
    if not np.isfinite(projected).all():
        return False
    return bool(cKDTree(pixels).query(projected)[0].max() <= PIXEL_TOLERANCE_PX)
