"""The two MLPs. Each ends in features, which a head of `heads.py` turns into logits.

Maps store the parameters under their attribute paths, so those must not be renamed.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

POSITION_FREQUENCY_COUNT = 10
DIRECTION_FREQUENCY_COUNT = 4
FOURIER_FEATURE_COUNT = 93
FOURIER_SIGMA = 25.0


class NetworkOutputs(NamedTuple):
    density: Tensor  # (...,) before its activation
    color: Tensor  # (..., 3)
    features: Tensor  # (..., `feature_count`)


def encode_positions(vectors: Tensor, frequency_count: int) -> Tensor:
    """Return x, sin(2^k pi x) and cos(2^k pi x) for each k below `frequency_count`."""
    frequencies = torch.pi * 2.0 ** torch.arange(frequency_count, device=vectors.device)
    angles = (vectors[..., None] * frequencies).flatten(-2)
    return torch.cat([vectors, angles.sin(), angles.cos()], -1)


class Trunk(nn.ModuleList):
    """ReLU layers. The layer at `skip_index` gets the input again."""

    def __init__(self, input_size: int, width: int, layer_count: int, skip_index: int) -> None:
        input_sizes = [input_size] + [width] * (layer_count - 1)
        input_sizes[skip_index] += input_size
        super().__init__(nn.Linear(size, width) for size in input_sizes)
        self._skip_index = skip_index

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = inputs
        for index, layer in enumerate(self):
            if index == self._skip_index:
                hidden = torch.cat([inputs, hidden], -1)
            hidden = layer(hidden).relu_()
        return hidden


class NerfNetwork(nn.Module):
    """Figure 1 of "Semantic Is Enough". Only Semantic-NeRF's colour head uses the direction."""

    def __init__(self, width: int, has_color: bool) -> None:
        super().__init__()
        self.feature_count = width // 2
        self.trunk = Trunk(3 + 6 * POSITION_FREQUENCY_COUNT, width, layer_count=8, skip_index=5)
        self.density = nn.Linear(width, 1)
        self.semantic = nn.Linear(width, width // 2)
        if has_color:
            self.appearance = nn.Linear(width, width)
            self.color = nn.Sequential(
                nn.Linear(width + 3 + 6 * DIRECTION_FREQUENCY_COUNT, width // 2),
                nn.ReLU(),
                nn.Linear(width // 2, 3),
                nn.Sigmoid(),
            )

    def forward(self, points: Tensor, directions: Tensor | None) -> NetworkOutputs:
        hidden = self.trunk(encode_positions(points, POSITION_FREQUENCY_COUNT))
        color = torch.zeros_like(points)
        if directions is not None:
            encoding = encode_positions(directions, DIRECTION_FREQUENCY_COUNT)
            encoding = encoding.expand(*points.shape[:-1], -1)
            color = self.color(torch.cat([self.appearance(hidden), encoding], -1))
        return NetworkOutputs(self.density(hidden)[..., 0], color, relu(self.semantic(hidden)))


class ILabelNetwork(nn.Module):
    """iMAP's network: sin(B x) with a trained Gaussian B, then four layers, and no direction."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.feature_count = width
        self.frequencies = nn.Parameter(FOURIER_SIGMA * torch.randn(3, FOURIER_FEATURE_COUNT))
        self.trunk = Trunk(FOURIER_FEATURE_COUNT, width, layer_count=4, skip_index=2)
        self.density = nn.Linear(width, 1)
        self.color = nn.Linear(width, 3)

    def forward(self, points: Tensor, directions: Tensor | None) -> NetworkOutputs:
        hidden = self.trunk((points @ self.frequencies).sin())
        return NetworkOutputs(self.density(hidden)[..., 0], self.color(hidden).sigmoid(), hidden)
