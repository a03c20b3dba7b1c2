"""Encodes an RGB image as two grids of tokens: SigLIP 2 for language, and DINOv2 for appearance."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sem_nerf_ros.features.tokens import (
    APPEARANCE_WIDTH,
    LANGUAGE_WIDTH,
    ImageTokens,
    compute_grid_shape,
)
from sem_nerf_ros.features.transformer import (
    DINO_LAYOUT,
    MLP_RATIO,
    SIGLIP_LAYOUT,
    Affine,
    Backend,
    FloatLinear,
    WeightReader,
    create_linear,
    fold_layer_norm,
    normalize_layer,
    read_affine,
    read_blocks,
)

SIGLIP_TOKEN_COUNT = 196
SIGLIP_PATCH_PIXELS = 16
SIGLIP_TRAINED_GRID_SIDE = 14
DINO_TOKEN_COUNT = 256
DINO_PATCH_PIXELS = 14
DINO_TRAINED_GRID_SIDE = 37
CACHED_GRID_SHAPE_COUNT = 8


class ColorStatistics(NamedTuple):
    """The normalisation that a network expects, for RGB values in [0, 1]."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]


SIGLIP_STATISTICS = ColorStatistics((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
DINO_STATISTICS = ColorStatistics((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class PatchEmbedding:
    """Resizes an image to a grid of patches, projects them, and adds their position embeddings."""

    def __init__(
        self, projection: Affine, positions: Tensor, statistics: ColorStatistics, backend: Backend
    ) -> None:
        """`projection` is (width, 3, pixels, pixels), and `positions` (side * side, width)."""
        self._mean, self._std = (
            255 * torch.tensor(statistics, device=backend.device)[..., None, None]
        )
        self._patch_pixels = projection.weight.shape[-1]
        self._project = FloatLinear(Affine(projection.weight.flatten(1), projection.bias), backend)
        side = math.isqrt(len(positions))
        self._positions = positions.T.reshape(1, -1, side, side).clone()
        self._backend = backend
        self._get_positions = lru_cache(CACHED_GRID_SHAPE_COUNT)(self._interpolate_positions)

    def __call__(self, image: Tensor, grid_shape: tuple[int, int]) -> Tensor:
        """Return (1, rows * columns, width) tokens for a (1, 3, h, w) image in [0, 255]."""
        rows, columns = grid_shape
        side = self._patch_pixels
        size = (rows * side, columns * side)
        resized = functional.interpolate(image, size, mode="bicubic", antialias=True)
        normalized = (resized - self._mean) / self._std
        patches = normalized.reshape(3, rows, side, columns, side).permute(1, 3, 0, 2, 4)
        patches = patches.reshape(1, rows * columns, -1).to(self._backend.activation_dtype)
        return self._project(patches) + self._get_positions(grid_shape)

    def _interpolate_positions(self, grid_shape: tuple[int, int]) -> Tensor:
        positions = functional.interpolate(self._positions, grid_shape, mode="bicubic")
        return self._backend.upload_tensor(positions.flatten(2).transpose(1, 2).contiguous())


class SiglipImageTower:
    """Each token passes alone through the attention-pooling head, into the text embedding space."""

    def __init__(self, read_weight: WeightReader, backend: Backend) -> None:
        width = LANGUAGE_WIDTH

        def read_layer(name: str, *shape: int) -> Affine:
            return read_affine(read_weight, f"vision_model.{name}", *shape)

        side = SIGLIP_PATCH_PIXELS
        positions_key = "vision_model.embeddings.position_embedding.weight"
        self._embed = PatchEmbedding(
            read_layer("embeddings.patch_embedding", width, 3, side, side),
            read_weight(positions_key, (SIGLIP_TRAINED_GRID_SIDE**2, width)),
            SIGLIP_STATISTICS,
            backend,
        )
        self._blocks = read_blocks(
            read_weight, "vision_model.encoder.layers", width, SIGLIP_LAYOUT, backend
        )
        # Attention over one token returns its value, so the head's attention is one linear layer.
        weight = read_weight("vision_model.head.attention.in_proj_weight", (3 * width, width))
        bias = read_weight("vision_model.head.attention.in_proj_bias", (3 * width,))
        value = Affine(weight[-width:], bias[-width:])
        value = fold_layer_norm(read_layer("post_layernorm", width), value)
        output = read_layer("head.attention.out_proj", width, width)
        attention = Affine(output.weight @ value.weight, output.weight @ value.bias + output.bias)
        expansion = read_layer("head.mlp.fc1", MLP_RATIO * width, width)
        expansion = fold_layer_norm(read_layer("head.layernorm", width), expansion)
        contraction = read_layer("head.mlp.fc2", width, MLP_RATIO * width)
        self._head_attention = FloatLinear(attention, backend)
        self._head_expansion = create_linear(expansion, backend)
        self._head_contraction = create_linear(contraction, backend)

    def __call__(self, image: Tensor) -> Tensor:
        """Return (rows, columns, LANGUAGE_WIDTH) tokens for a (1, 3, h, w) image in [0, 255]."""
        grid_shape = compute_grid_shape(image.shape[2], image.shape[3], SIGLIP_TOKEN_COUNT)
        tokens = self._embed(image, grid_shape)
        for block in self._blocks:
            tokens = block(tokens)
        values = self._head_attention(normalize_layer(tokens))
        hidden = functional.gelu(self._head_expansion(normalize_layer(values)))
        return (values + self._head_contraction(hidden)).reshape(*grid_shape, -1)


class DinoImageTower:
    def __init__(self, read_weight: WeightReader, backend: Backend) -> None:
        width = APPEARANCE_WIDTH
        side = DINO_PATCH_PIXELS
        positions_shape = (1, 1 + DINO_TRAINED_GRID_SIDE**2, width)
        positions = read_weight("embeddings.position_embeddings", positions_shape)
        projection_key = "embeddings.patch_embeddings.projection"
        projection = read_affine(read_weight, projection_key, width, 3, side, side)
        self._embed = PatchEmbedding(projection, positions[0, 1:], DINO_STATISTICS, backend)
        class_token = read_weight("embeddings.cls_token", (1, 1, width)) + positions[:, :1]
        self._class_token = backend.upload_tensor(class_token)
        self._blocks = read_blocks(read_weight, "encoder.layer", width, DINO_LAYOUT, backend)
        self._norm = Affine(
            *map(backend.upload_tensor, read_affine(read_weight, "layernorm", width))
        )

    def __call__(self, image: Tensor) -> Tensor:
        """Return (rows, columns, APPEARANCE_WIDTH) tokens for a (1, 3, h, w) image in [0, 255]."""
        grid_shape = compute_grid_shape(image.shape[2], image.shape[3], DINO_TOKEN_COUNT)
        tokens = self._embed(image, grid_shape)
        tokens = torch.cat([self._class_token, tokens], dim=1)
        for block in self._blocks:
            tokens = block(tokens)
        tokens = normalize_layer(tokens[:, 1:]) * self._norm.weight + self._norm.bias
        return tokens.reshape(*grid_shape, -1)


def quantize_directions(tokens: Tensor) -> Tensor:
    """Scale each token to the int8 range. Only its direction is used, so the scale is dropped."""
    tokens = tokens.float()
    magnitudes = tokens.abs().amax(dim=-1, keepdim=True).clamp_min(1e-12)
    return (torch.iinfo(torch.int8).max * tokens / magnitudes).round().to(torch.int8)


class ImageEncoder:
    def __init__(
        self, read_siglip_weight: WeightReader, read_dino_weight: WeightReader, backend: Backend
    ) -> None:
        self._device = backend.device
        self._siglip = SiglipImageTower(read_siglip_weight, backend)
        self._dino = DinoImageTower(read_dino_weight, backend)

    @torch.inference_mode()
    def encode_image(self, color: np.ndarray) -> ImageTokens:
        """Encode a whole (h, w, 3) uint8 RGB image, keeping its aspect ratio."""
        image = torch.tensor(color, device=self._device).permute(2, 0, 1)[None].float()
        language = quantize_directions(self._siglip(image))
        appearance = quantize_directions(self._dino(image))
        return ImageTokens(language.cpu().numpy(), appearance.cpu().numpy())
