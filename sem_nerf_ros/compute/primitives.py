"""Scalar constants, points and rays, as kernels represent them."""

from __future__ import annotations

from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import jitable

# In a kernel, a Python float literal would promote a float32 expression to float64.
ZERO = f32(0)
HALF = f32(0.5)
ONE = f32(1)

_ZERO_SUBSTITUTE = f32(1e-9)

Point = tuple[f32, f32, f32]  # in grid units
Ray = tuple[Point, Point, Point]  # origin, unit direction, reciprocal of the direction


@jitable
def _compute_finite_reciprocal(value: f32) -> f32:
    return ONE / (value if value else _ZERO_SUBSTITUTE)


@jitable
def create_ray(origin: Point, x: f32, y: f32, z: f32) -> Ray:
    """Return the ray from `origin` along the unit vector (x, y, z)."""
    reciprocal = (
        _compute_finite_reciprocal(x),
        _compute_finite_reciprocal(y),
        _compute_finite_reciprocal(z),
    )
    return origin, (x, y, z), reciprocal
