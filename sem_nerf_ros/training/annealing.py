"""The schedule of training without depth: large steps after new keyframes, then smaller ones.

During the warm-up, rare classes have a larger weight, since their outlines are the best cue for
depth. Kept up, that weight would dilate them, and would fit small blobs to label noise.
"""

from __future__ import annotations

from numpy import float32 as f32

from sem_nerf_ros.training.batch import TrainingParameters

WARMUP_RAYS_PER_KEYFRAME = 250_000
# The remaining warm-up is limited to WARMUP_RAY_COUNT + WARMUP_RAYS_PER_PIXEL * stored pixels.
WARMUP_RAY_COUNT = 6_000_000
WARMUP_RAYS_PER_PIXEL = 0.05
ANNEALING_RAY_COUNT = 6_000_000
INITIAL_BALANCE_EXPONENT = 0.3
FINAL_BALANCE_EXPONENT = 0.08
FINAL_ACCUMULATOR_GAIN = 100  # raises the upper limit of Adagrad's accumulators, so steps shrink


def compute_class_balance_exponent(annealing_progress: float) -> float:
    change = FINAL_BALANCE_EXPONENT - INITIAL_BALANCE_EXPONENT
    return INITIAL_BALANCE_EXPONENT + annealing_progress * change


class Annealing:
    def __init__(self) -> None:
        self._remaining_warmup_rays = 0.0  # negative after the warm-up

    def record_keyframe(self, stored_pixel_count: int) -> None:
        ray_count = max(self._remaining_warmup_rays, 0) + WARMUP_RAYS_PER_KEYFRAME
        max_ray_count = WARMUP_RAY_COUNT + WARMUP_RAYS_PER_PIXEL * stored_pixel_count
        self._remaining_warmup_rays = min(ray_count, max_ray_count)

    def advance(self, parameters: TrainingParameters, ray_count: int) -> TrainingParameters:
        """Return `parameters` as they are after `ray_count` more rays."""
        self._remaining_warmup_rays -= ray_count
        progress = min(max(-self._remaining_warmup_rays / ANNEALING_RAY_COUNT, 0), 1)

        def scale_upper_limit(limits: tuple[f32, f32]) -> tuple[f32, f32]:
            return limits[0], f32(limits[1] * FINAL_ACCUMULATOR_GAIN**progress)

        initial_steps = TrainingParameters().depthless_steps
        steps = parameters.depthless_steps._replace(
            feature_limits=scale_upper_limit(initial_steps.feature_limits),
            geometry_limits=scale_upper_limit(initial_steps.geometry_limits),
        )
        return parameters._replace(annealing_progress=f32(progress), depthless_steps=steps)
