"""iLabel: iMAP's single MLP with a semantic head, trained on depth, colour and clicks.

Unlike in the paper, the poses are taken as given.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from sem_nerf_ros.backbones.mlp.losses import compute_color_loss, compute_depth_loss
from sem_nerf_ros.backbones.mlp.mlp_backbone import MlpBackbone, Recipe, RenderedRays, Samples
from sem_nerf_ros.backbones.mlp.networks import ILabelNetwork
from sem_nerf_ros.backbones.mlp.rays import Rays
from sem_nerf_ros.keyframes.store import COLOR_STREAM, DEPTH_STREAM, LABEL_STREAM

COLOR_WEIGHT = 5.0  # relative to the depth loss
LABEL_WEIGHT = 8.0
DENSITY_GAIN = 10.0
FAR_DEPTH_FACTOR = 1.2  # rays end at this multiple of the greatest measured depth


class ILabelBackbone(MlpBackbone):
    recipe = Recipe(
        width=256,
        keyframe_count=5,
        rays_per_keyframe=200,
        coarse_sample_count=32,
        fine_sample_count=12,
        learning_rate=1e-3,
    )

    @property
    def _streams(self) -> int:
        return DEPTH_STREAM | COLOR_STREAM | LABEL_STREAM

    def _create_networks(self) -> list[nn.Module]:
        return [ILabelNetwork(self.recipe.width)]

    def _activate_density(self, raw: Tensor, generator: torch.Generator | None) -> Tensor:
        return softplus(DENSITY_GAIN * raw)

    def _sample_keyframes(self, keyframe_ids: list[int], rng: np.random.Generator) -> list[int]:
        """Sample in proportion to the last loss. A keyframe with none has the highest."""
        losses = self._keyframe_losses
        max_loss = max(losses.values(), default=1.0)
        weights = np.array([losses.get(key, max_loss) for key in keyframe_ids]) + 1e-6
        return rng.choice(
            keyframe_ids, self.recipe.keyframe_count, p=weights / weights.sum()
        ).tolist()

    def _trace_rays(self, rays: Rays, generator: torch.Generator | None) -> list[RenderedRays]:
        near_m = self._grid_frame.min_depth
        far_m = self._grid_frame.max_depth
        if self._max_measured_depth_m > near_m:
            far_m = FAR_DEPTH_FACTOR * self._max_measured_depth_m
        depths = self._sample_coarse_depths(rays, far_m, generator)
        coarse = self._evaluate_network(0, rays, depths)
        weights = self._composite(rays, coarse, far_m, generator).weights
        # A surface begins somewhere before the first sample that is inside it.
        edges = pad(depths, (1, 0), value=near_m)
        fine = self._evaluate_network(0, rays, self._sample_fine_depths(edges, weights, generator))

        merged = Samples(*(torch.cat(pair, 1) for pair in zip(coarse, fine)))
        order = merged.depth.argsort(1)
        samples = Samples(*(column.take_along_dim(order, 1) for column in merged))
        return [self._composite(rays, samples, far_m, generator)]

    def _compute_losses(self, rays: Rays, rendered: RenderedRays, label_losses: Tensor) -> Tensor:
        depth_losses = compute_depth_loss(rendered.depth, rendered.depth_variance, rays.depth)
        depth_losses = torch.where(rays.depth > 0, depth_losses, 0)
        color_losses = compute_color_loss(rendered.color, rays.color[:, :3], power=1)
        color_losses = torch.where(rays.color[:, 3] > 0, color_losses, 0)
        return depth_losses + COLOR_WEIGHT * color_losses + LABEL_WEIGHT * label_losses
