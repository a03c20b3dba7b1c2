"""Dense bundle adjustment: Gauss-Newton on many poses, so that overlapping views share a surface.

The given poses are weak priors. They keep the map in place on average, and constrain the directions
that the views leave free.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csc_matrix
from scipy.sparse.linalg import spsolve

from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.slam.alignment import (
    AlignmentResult,
    Stage,
    compute_adjoint,
    evaluate_alignment,
    pose_to_twist,
    twist_to_pose,
)
from sem_nerf_ros.slam.image_pyramid import ImagePyramid

STAGES = (
    Stage(2, 0.2, 3),
    Stage(2, 0.08, 3),
    Stage(1, 0.03, 3),
    Stage(1, 0.01, 2),
    Stage(0, 0.0, 2),
)
PRIOR_SIGMA_M = 0.02
PRIOR_SIGMA_RAD = 0.015
PRIOR_INFORMATION = np.diag([PRIOR_SIGMA_M**-2] * 3 + [PRIOR_SIGMA_RAD**-2] * 3)
PIXEL_INDEPENDENCE = 0.1  # neighbouring pixels have correlated errors
# A sensor with more noise in inverse depth is also distorted: it would bend the map at full weight.
REFERENCE_NOISE_PER_M = 2e-4
PAIRS_PER_SLICE = 32

KeyframePair = tuple[int, int]  # the ids of a source and a target


class _NormalEquations:
    """For one twist of each keyframe that has a prior, applied on the right of its pose."""

    def __init__(self, poses: dict[int, np.ndarray], priors: dict[int, np.ndarray]) -> None:
        self._indices = {keyframe_id: index for index, keyframe_id in enumerate(priors)}
        self._hessian = np.zeros((len(priors), 6, len(priors), 6))
        self._gradient = np.zeros((len(priors), 6))
        for keyframe_id, index in self._indices.items():
            deviation = pose_to_twist(invert_pose(priors[keyframe_id]) @ poses[keyframe_id])
            self._hessian[index, :, index] = PRIOR_INFORMATION
            self._gradient[index] = PRIOR_INFORMATION @ deviation

    def add_pair(
        self, result: AlignmentResult, weight: float, jacobians: dict[int, np.ndarray]
    ) -> None:
        """`jacobians` maps each keyframe's twist to the twist that `result` is linearised in."""
        free_blocks = [
            (self._indices[keyframe_id], jacobian)
            for keyframe_id, jacobian in jacobians.items()
            if keyframe_id in self._indices
        ]
        for row, left in free_blocks:
            weighted = weight * left.T
            self._gradient[row] += weighted @ result.gradient
            for column, right in free_blocks:
                self._hessian[row, :, column] += weighted @ result.hessian @ right

    def solve(self) -> dict[int, np.ndarray]:
        """Return each free keyframe's twist."""
        hessian = csc_matrix(self._hessian.reshape(self._gradient.size, -1))
        return dict(zip(self._indices, spsolve(hessian, -self._gradient.ravel()).reshape(-1, 6)))


def adjust_poses(
    pyramids: dict[int, ImagePyramid],
    poses: dict[int, np.ndarray],
    priors: dict[int, np.ndarray],
    pairs: list[KeyframePair],
) -> Iterator[None]:
    """Update, in place, those of `poses` that have a prior. It yields between slices of work."""
    for stage in STAGES:
        for _ in range(stage.iteration_count):
            equations = _NormalEquations(poses, priors)
            for index, (source_id, target_id) in enumerate(pairs):
                source = pyramids[source_id].get_level(stage.level)
                target = pyramids[target_id].get_level(stage.level)
                T_target_source = invert_pose(poses[target_id]) @ poses[source_id]
                result = evaluate_alignment(source, target, T_target_source, stage.tolerance_m)
                weight = _compute_pair_weight(result, max(source.noise, target.noise))
                jacobians = {source_id: compute_adjoint(T_target_source), target_id: -np.eye(6)}
                equations.add_pair(result, weight, jacobians)
                if index % PAIRS_PER_SLICE == 0:
                    yield
            for keyframe_id, twist in equations.solve().items():
                poses[keyframe_id] = poses[keyframe_id] @ twist_to_pose(twist)


def _compute_pair_weight(result: AlignmentResult, noise: float) -> float:
    """A pair with few inliers may be matched wrongly, so it weighs less."""
    reliability = result.inlier_fraction * REFERENCE_NOISE_PER_M / max(noise, REFERENCE_NOISE_PER_M)
    return PIXEL_INDEPENDENCE * reliability**2
