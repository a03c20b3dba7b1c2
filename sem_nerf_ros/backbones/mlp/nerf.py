"""The method of "Semantic Is Enough", or Semantic-NeRF with `color_head` and colour frames.

Depth is not used.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from sem_nerf_ros.backbones.mlp.losses import compute_color_loss
from sem_nerf_ros.backbones.mlp.mlp_backbone import MlpBackbone, Recipe, RenderedRays
from sem_nerf_ros.backbones.mlp.networks import NerfNetwork
from sem_nerf_ros.backbones.mlp.rays import Rays
from sem_nerf_ros.keyframes.store import COLOR_STREAM, LABEL_STREAM

LABEL_WEIGHT = 0.04  # relative to the colour loss
DECAY_STEPS = 250_000  # in which the learning rate falls to a tenth
FAR_DEPTH_M = 1e10  # so that the last sample absorbs all remaining light
COARSE, FINE = range(2)


class NerfBackbone(MlpBackbone):
    recipe = Recipe(
        width=256,
        keyframe_count=1,
        rays_per_keyframe=1024,
        coarse_sample_count=64,
        fine_sample_count=128,
        learning_rate=5e-4,
    )

    def train_step(self) -> None:
        self._sync_labels()  # first, since it may add parameter groups
        for group in self._optimizer.param_groups:
            group["lr"] = self.recipe.learning_rate * 0.1 ** (self.step_count / DECAY_STEPS)
        super().train_step()

    @property
    def _streams(self) -> int:
        return LABEL_STREAM | COLOR_STREAM if self._config.color_head else LABEL_STREAM

    def _create_networks(self) -> list[nn.Module]:
        return [NerfNetwork(self.recipe.width, self._config.color_head) for _ in (COARSE, FINE)]

    def _activate_density(self, raw: Tensor, generator: torch.Generator | None) -> Tensor:
        if generator:  # NeRF's noise keeps a gradient where the density has fallen to zero
            raw = raw + torch.empty_like(raw).normal_(generator=generator)
        return raw.relu()

    def _sample_keyframes(self, keyframe_ids: list[int], rng: np.random.Generator) -> list[int]:
        return rng.choice(keyframe_ids, self.recipe.keyframe_count).tolist()

    def _trace_rays(self, rays: Rays, generator: torch.Generator | None) -> list[RenderedRays]:
        depths = self._sample_coarse_depths(rays, self._grid_frame.max_depth, generator)
        samples = self._evaluate_network(COARSE, rays, depths)
        coarse = self._composite(rays, samples, FAR_DEPTH_M, generator)

        midpoints = (depths[:, 1:] + depths[:, :-1]) / 2
        fine_depths = self._sample_fine_depths(midpoints, coarse.weights[:, 1:-1], generator)
        depths = torch.cat([depths, fine_depths], 1).sort(1).values
        samples = self._evaluate_network(FINE, rays, depths)
        return [coarse, self._composite(rays, samples, FAR_DEPTH_M, generator)]

    def _compute_losses(self, rays: Rays, rendered: RenderedRays, label_losses: Tensor) -> Tensor:
        # Scaled so that unlabelled rays do not count in the mean.
        labelled_count = rays.labels.count_nonzero().clamp(min=1)
        label_losses = label_losses * len(label_losses) / labelled_count
        if not self._learns_color():
            return label_losses
        color_losses = compute_color_loss(rendered.color, rays.color[:, :3], power=2)
        return torch.where(rays.color[:, 3] > 0, color_losses, 0) + LABEL_WEIGHT * label_losses
