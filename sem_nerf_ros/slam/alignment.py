"""Aligns two small RGB-D views by Gauss-Newton on point-to-plane and intensity residuals.

A motion is a twist of six numbers, a translation and then a rotation vector. It is applied on the
left, in the target's frame.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.slam.image_pyramid import (
    DEPTH_CHANNEL,
    INTENSITY,
    INTENSITY_GRADIENT_U,
    INTENSITY_GRADIENT_V,
    NORMAL,
    ImagePyramid,
)

# At depth z, an inlier is within PLANE_TOLERANCE_M + 3 noise z^2 + the stage's tolerance of the
# target's plane, and within MAX_DEPTH_GAP times as much of the target's depth.
PLANE_TOLERANCE_M = f32(0.012)
NOISE_SIGMAS = f32(3)
MIN_NOISE_PER_M = 0.0005
MAX_DEPTH_GAP = f32(4)
# A plane residual has the deviation DEPTH_SIGMA_PER_M max(z, MIN_SIGMA_DEPTH_M)^2, plus a fraction
# of the stage's tolerance.
DEPTH_SIGMA_PER_M = f32(0.003)
MIN_SIGMA_DEPTH_M = f32(0.7)
TOLERANCE_SIGMA_FRACTION = f32(0.3)
MIN_NORMAL_COSINE = f32(0.6)
INTENSITY_WEIGHT = f32(0.3)
INTENSITY_SIGMA = f32(0.1)
MIN_INTENSITY_VARIANCE = 1e-4  # below it, a view has no texture to correlate
DAMPING = 100.0 * np.eye(6)  # the information of a pose that is known to 0.1 m and 0.1 rad
# A stage ends when no entry of the update exceeds a fraction of its tolerance plus a minimum.
CONVERGENCE_FRACTION = 0.02
MIN_UPDATE = 1e-4
ROW_SIZE = 7  # a row of the Jacobian, and its residual


class Stage(NamedTuple):
    level: int  # of the pyramids; each halves the width
    tolerance_m: float  # the pose error that may remain when the stage begins
    iteration_count: int


COARSE_STAGES = (Stage(2, 0.25, 8), Stage(2, 0.08, 6), Stage(1, 0.03, 5))


class AlignmentResult(NamedTuple):
    """How well a source lies on a target, and the normal equations that would improve it."""

    hessian: np.ndarray  # (6, 6)
    gradient: np.ndarray  # (6,)
    overlap: float  # the fraction of the source's points that projects onto the target's surface
    inlier_fraction: float  # of the overlap
    behind_fraction: float  # of the overlap: outliers that lie behind the target's surface
    cost: float  # the overlap's mean robust loss, from 0 to 1
    correlation: float  # of the intensities; NaN without colour or texture


def align_pyramids(
    source: ImagePyramid, target: ImagePyramid, T_target_source: np.ndarray, stages: Iterable[Stage]
) -> np.ndarray:
    """Return the (4, 4) `T_target_source`, refined from the given estimate."""
    for stage in stages:
        source_level = source.get_level(stage.level)
        target_level = target.get_level(stage.level)
        for _ in range(stage.iteration_count):
            result = evaluate_alignment(
                source_level, target_level, T_target_source, stage.tolerance_m
            )
            twist = np.linalg.solve(result.hessian + DAMPING, -result.gradient)
            T_target_source = twist_to_pose(twist) @ T_target_source
            if np.abs(twist).max() < CONVERGENCE_FRACTION * stage.tolerance_m + MIN_UPDATE:
                break
    return T_target_source


def evaluate_alignment(
    source: ImagePyramid, target: ImagePyramid, T_target_source: np.ndarray, tolerance_m: float
) -> AlignmentResult:
    products, statistics = _linearize(
        source.pixels,
        source.intrinsics,
        target.pixels,
        target.intrinsics,
        T_target_source.astype(np.float32),
        f32(tolerance_m),
        f32(max(source.noise, target.noise, MIN_NOISE_PER_M)),
    )
    return AlignmentResult(products[:6, :6], products[:6, 6], *statistics)


def twist_to_pose(twist: np.ndarray) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3] = cv2.Rodrigues(twist[3:])[0]
    pose[:3, 3] = twist[:3]
    return pose


def pose_to_twist(pose: np.ndarray) -> np.ndarray:
    return np.concatenate([pose[:3, 3], cv2.Rodrigues(pose[:3, :3])[0].ravel()])


def compute_adjoint(T_a_b: np.ndarray) -> np.ndarray:
    """Return the (..., 6, 6) matrices that map a twist in frame b to frame a."""
    rotation = T_a_b[..., :3, :3]
    adjoint = np.zeros((*T_a_b.shape[:-2], 6, 6))
    adjoint[..., :3, :3] = adjoint[..., 3:, 3:] = rotation
    adjoint[..., :3, 3:] = np.cross(T_a_b[..., :3, 3:], rotation, axis=-2)
    return adjoint


@jitable
def _append_row(
    rows: np.ndarray, count: int, point: tuple, gradient: tuple, residual: f32, weight: f32
) -> int:
    """Store weight * [g, point x g, residual], where g = d residual / d point, and count it."""
    rows[0, count] = weight * gradient[0]
    rows[1, count] = weight * gradient[1]
    rows[2, count] = weight * gradient[2]
    rows[3, count] = weight * (point[1] * gradient[2] - point[2] * gradient[1])
    rows[4, count] = weight * (point[2] * gradient[0] - point[0] * gradient[2])
    rows[5, count] = weight * (point[0] * gradient[1] - point[1] * gradient[0])
    rows[6, count] = weight * residual
    return count + 1


@jitable
def _accumulate_products(rows: np.ndarray, count: int, products: np.ndarray) -> None:
    """products += A A^T, where A is rows[:, :count]."""
    for i in range(ROW_SIZE):
        for j in range(i + 1):
            total = f32(0)
            for k in range(np.uint64(count)):
                total += rows[i, k] * rows[j, k]
            products[i, j] = products[j, i] = products[i, j] + total


@HostFunction
def _linearize(
    source: np.ndarray,
    source_intrinsics: np.ndarray,
    target: np.ndarray,
    target_intrinsics: np.ndarray,
    T: np.ndarray,
    tolerance_m: f32,
    noise: f32,
) -> tuple[np.ndarray, tuple]:
    """Return the (7, 7) products of [Jacobian, residual], and `AlignmentResult`'s statistics.

    `source` and `target` are `ImagePyramid.pixels`, and `T` is T_target_source.
    """
    source_fx, source_fy, source_cx, source_cy = source_intrinsics
    fx, fy, cx, cy = target_intrinsics
    inverse_source_fx = f32(1) / source_fx
    inverse_source_fy = f32(1) / source_fy
    inverse_fx = f32(1) / fx
    inverse_fy = f32(1) / fy
    max_u = target.shape[1] - 1
    max_v = target.shape[0] - 1

    rows = np.empty((ROW_SIZE, 2 * source.shape[1]), np.float32)  # for one row of the image
    products = np.zeros((ROW_SIZE, ROW_SIZE))
    point_count = overlap_count = inlier_count = behind_count = intensity_count = 0
    cost = cross_sum = source_square_sum = target_square_sum = f32(0)
    for source_v in range(source.shape[0]):
        row_count = 0
        for source_u in range(source.shape[1]):
            # Project the source's point into the target.
            depth = source[source_v, source_u, DEPTH_CHANNEL]
            if depth == 0:
                continue
            point_count += 1
            source_x = (f32(source_u) - source_cx) * inverse_source_fx * depth
            source_y = (f32(source_v) - source_cy) * inverse_source_fy * depth
            x = T[0, 0] * source_x + T[0, 1] * source_y + T[0, 2] * depth + T[0, 3]
            y = T[1, 0] * source_x + T[1, 1] * source_y + T[1, 2] * depth + T[1, 3]
            z = T[2, 0] * source_x + T[2, 1] * source_y + T[2, 2] * depth + T[2, 3]
            inverse_z = f32(1) / z
            exact_u = x * inverse_z * fx + cx
            exact_v = y * inverse_z * fy + cy
            if not (z > 0 and 0 < exact_u < max_u and 0 < exact_v < max_v):
                continue
            u = np.uint32(exact_u + f32(0.5))
            v = np.uint32(exact_v + f32(0.5))
            normal = target[v, u, NORMAL], target[v, u, NORMAL + 1], target[v, u, NORMAL + 2]
            if normal[2] == 0:
                continue
            overlap_count += 1

            # The point-to-plane residual, with Tukey's biweight.
            target_z = target[v, u, DEPTH_CHANNEL]
            target_x = (f32(u) - cx) * inverse_fx * target_z
            target_y = (f32(v) - cy) * inverse_fy * target_z
            distance = normal[0] * (x - target_x) + normal[1] * (y - target_y)
            distance += normal[2] * (z - target_z)
            squared_depth = max(z, depth, MIN_SIGMA_DEPTH_M) ** 2
            max_distance = PLANE_TOLERANCE_M + NOISE_SIGMAS * noise * squared_depth + tolerance_m
            if abs(distance) > max_distance or abs(z - target_z) > MAX_DEPTH_GAP * max_distance:
                if z > target_z:
                    behind_count += 1
                cost += f32(1)
                continue
            robust_weight = f32(1) - (distance / max_distance) ** 2
            inlier_count += 1
            cost = cost + f32(1) - robust_weight * robust_weight * robust_weight

            cosine = f32(0)
            for axis in range(3):
                rotated = T[0, axis] * normal[0] + T[1, axis] * normal[1] + T[2, axis] * normal[2]
                cosine += rotated * source[source_v, source_u, NORMAL + axis]
            if cosine < MIN_NORMAL_COSINE:  # two surfaces that intersect
                continue
            sigma = DEPTH_SIGMA_PER_M * squared_depth + TOLERANCE_SIGMA_FRACTION * tolerance_m
            point = x, y, z
            row_count = _append_row(rows, row_count, point, normal, distance, robust_weight / sigma)

            # The intensity residual, with a Cauchy weight.
            gradient_u = target[v, u, INTENSITY_GRADIENT_U]
            gradient_v = target[v, u, INTENSITY_GRADIENT_V]
            source_intensity = source[source_v, source_u, INTENSITY]
            intensity = target[v, u, INTENSITY] + gradient_u * (exact_u - f32(u))
            intensity += gradient_v * (exact_v - f32(v))
            residual = intensity - source_intensity
            if math.isnan(residual):
                continue
            intensity_count += 1
            cross_sum += intensity * source_intensity
            source_square_sum += source_intensity * source_intensity
            target_square_sum += intensity * intensity
            gradient_x = gradient_u * fx * inverse_z
            gradient_y = gradient_v * fy * inverse_z
            gradient = gradient_x, gradient_y, -(gradient_x * x + gradient_y * y) * inverse_z
            weight = robust_weight * INTENSITY_WEIGHT / math.sqrt(INTENSITY_SIGMA**2 + residual**2)
            row_count = _append_row(rows, row_count, point, gradient, residual, weight)
        _accumulate_products(rows, row_count, products)

    correlation = np.nan
    if min(source_square_sum, target_square_sum) > MIN_INTENSITY_VARIANCE * intensity_count:
        correlation = cross_sum / math.sqrt(source_square_sum * target_square_sum)
    divisor = max(overlap_count, 1)
    statistics = (
        overlap_count / max(point_count, 1),
        inlier_count / divisor,
        behind_count / divisor,
        float(cost) / divisor,
        float(correlation),
    )
    return products, statistics
