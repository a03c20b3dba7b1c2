"""Smooth surface patches, from which the synthetic room is built. Lengths are in metres."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.core.geometry.poses import transform_points

VERTEX_SPACING_M = 0.07  # lighting is baked at the vertices, so flat faces need vertices too
ROUNDING_FRACTIONS = np.array([0, 0.45, 0.75])  # of the radius: the vertex rows of a rounded edge


@dataclass(frozen=True)
class Patch:
    """A grid of vertices."""

    points: np.ndarray  # (rows, columns, 3)
    normals: np.ndarray  # (rows, columns, 3)

    @property
    def vertex_count(self) -> int:
        return self.points.size // 3

    def apply_pose(self, pose: np.ndarray) -> Patch:
        return Patch(transform_points(pose, self.points), self.normals @ pose[:3, :3].T)

    def triangulate(self) -> np.ndarray:
        """Return (n, 3) indices into the flattened vertices, two triangles for each grid cell."""
        indices = np.arange(self.vertex_count).reshape(self.points.shape[:2])
        corners = indices[:-1, :-1], indices[1:, :-1], indices[1:, 1:], indices[:-1, 1:]
        return np.stack(corners, axis=-1)[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def create_box(low: ArrayLike, high: ArrayLike, radius: float = 0.0) -> Iterator[Patch]:
    """Yield the faces -x, +x, -y, +y, -z, +z of a box whose edges are rounded by `radius`."""
    low_corner = np.asarray(low, float)
    high_corner = np.asarray(high, float)
    ticks = [_compute_ticks(start, end, radius) for start, end in zip(low_corner, high_corner)]
    for axis in range(3):
        for sign, corner in ((-1, low_corner), (1, high_corner)):
            face_ticks = list(ticks)
            face_ticks[axis] = corner[[axis]]
            points = np.stack(np.meshgrid(*face_ticks, indexing="ij"), axis=-1).squeeze(axis)
            inner_points = np.clip(points, low_corner + radius, high_corner - radius)
            if radius:
                normals = _normalize_vectors(points - inner_points)
            else:
                normals = np.broadcast_to(sign * np.eye(3)[axis], points.shape)
            yield Patch(inner_points + radius * normals, normals)


def revolve_profile(base: ArrayLike, profile: ArrayLike, side_count: int = 20) -> Patch:
    """Return a surface of revolution about z.

    `profile` is (n, 2) rows of radius and height, from the bottom up. A repeated row makes a sharp
    edge.
    """
    radii, heights = np.asarray(profile, float).T
    angles = np.linspace(0, 2 * np.pi, side_count + 1)
    ring = np.stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)], axis=-1)
    up = np.array([0, 0, 1])
    points = radii[:, None, None] * ring + heights[:, None, None] * up + np.asarray(base)
    normals = np.gradient(heights)[:, None, None] * ring - np.gradient(radii)[:, None, None] * up
    return Patch(points, _normalize_vectors(normals))


def create_cone(
    base: ArrayLike, height: float, bottom_radius: float, top_radius: float, side_count: int = 20
) -> Iterator[Patch]:
    """Yield a truncated cone that is closed at both ends."""
    bottom = [(0, 0), (bottom_radius, 0)]
    side = np.linspace((bottom_radius, 0), (top_radius, height), _count_vertices(height))
    top = np.linspace((top_radius, height), (0, height), _count_vertices(top_radius))
    yield revolve_profile(base, [*bottom, *side, *top], side_count)


def create_ellipsoid(center: ArrayLike, radii: ArrayLike) -> Patch:
    angles = np.linspace(0, np.pi, 9)
    sphere = revolve_profile((0, 0, 0), np.c_[np.sin(angles), -np.cos(angles)], 12).points
    points = sphere * np.asarray(radii) + np.asarray(center)
    return Patch(points, _normalize_vectors(sphere / np.asarray(radii)))


def _compute_ticks(start: float, end: float, radius: float) -> np.ndarray:
    """Return the vertex coordinates along one axis of a box."""
    rounding = radius * ROUNDING_FRACTIONS if radius else np.zeros(0)
    flat_part = np.linspace(start + radius, end - radius, _count_vertices(end - start))
    return np.r_[start + rounding, flat_part, end - rounding[::-1]]


def _count_vertices(length: float) -> int:
    return 2 + int(length / VERTEX_SPACING_M)


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
