"""Volume rendering in plain torch. Shapes are (rays, samples), in order along each ray."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad


def compute_weights(optical_depths: Tensor) -> Tensor:
    """Return w_i = exp(-sum of t_j for j < i) (1 - exp(-t_i)), where t is density times length."""
    preceding_depths = pad(optical_depths[:, :-1].cumsum(1), (1, 0))
    return torch.exp(-preceding_depths) * -torch.expm1(-optical_depths)


def composite_samples(weights: Tensor, values: Tensor) -> Tensor:
    """The sum of w_i v_i: (rays, samples, channels) to (rays, channels)."""
    return (weights[..., None] * values).sum(1)


def sample_stratified(
    ray_count: int, count: int, template: Tensor, generator: torch.Generator | None
) -> Tensor:
    """Return a number in each of `count` equal bins of [0, 1]; its middle without a generator."""
    offsets = template.new_full((ray_count, count), 0.5)
    if generator:
        offsets.uniform_(generator=generator)
    return (torch.arange(count, device=template.device) + offsets) / count


def sample_by_importance(edges: Tensor, weights: Tensor, quantiles: Tensor) -> Tensor:
    """Sample, by inverse transform, the bins between (rays, samples + 1) `edges` by `weights`."""
    cumulative = pad((weights + 1e-5).cumsum(1), (1, 0))
    cumulative = cumulative / cumulative[:, -1:]
    upper = torch.searchsorted(cumulative, quantiles).clamp(1, weights.shape[1])
    lower = upper - 1
    bin_starts = cumulative.gather(1, lower)
    bin_masses = (cumulative.gather(1, upper) - bin_starts).clamp(min=1e-12)
    fractions = (quantiles - bin_starts) / bin_masses
    return torch.lerp(edges.gather(1, lower), edges.gather(1, upper), fractions)
