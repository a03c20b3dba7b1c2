"""The losses in plain torch. Each returns one value for each ray."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

MIN_DEPTH_VARIANCE_M2 = 1e-4


def compute_label_loss(logits: Tensor, is_target: Tensor, floor: float = 0.0) -> Tensor:
    """Return -log(p + floor), where p is the softmax's mass on a (rays, classes) mask.

    For a leaf this is cross-entropy. For a class with descendants it equals the sum, along the
    labelled path, of the cross-entropies among siblings. A `floor` weakens the gradient of a label
    that the field contradicts, since it may be noise.
    """
    log_mass = logits.masked_fill(~is_target, -math.inf).logsumexp(1) - logits.logsumexp(1)
    return -torch.logaddexp(log_mass, log_mass.new_tensor(floor).log())


def compute_branch_loss(logits: Tensor, branches: Tensor) -> Tensor:
    """Return iLabel's binary cross-entropy over a tree's levels. A branch of -1 is ignored."""
    losses = binary_cross_entropy_with_logits(logits, (branches > 0).to(logits), reduction="none")
    return torch.where(branches >= 0, losses, 0).sum(1)


def compute_color_loss(color: Tensor, measured: Tensor, power: int) -> Tensor:
    """Return the mean error over channels: squared for NeRF, absolute for iMAP."""
    return ((color - measured).abs() ** power).mean(1)


def compute_depth_loss(depth: Tensor, variance: Tensor, measured: Tensor) -> Tensor:
    """Return iMAP's |depth - measured| / sigma, which discounts edges. Sigma gets no gradient."""
    return (depth - measured).abs() / (variance.detach() + MIN_DEPTH_VARIANCE_M2).sqrt()
