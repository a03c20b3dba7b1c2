"""The pre-norm transformer that SigLIP and DINOv2 share, for inference only.

`transformers` computes the same function, and the tests compare with it. This version reads one
layer at a time from the checkpoint and quantises it, so the float32 weights (1.5 GB) are never in
memory. It runs in int8 on x86 CPUs and in float16 on CUDA.
"""

from __future__ import annotations

import platform
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from sem_nerf_ros.features.int8_linear import Int8Linear

LAYER_COUNT = 12
HEAD_WIDTH = 64
MLP_RATIO = 4
LAYER_NORM_EPSILON = 1e-6

# Maps a checkpoint key and the expected shape to a float32 tensor.
WeightReader = Callable[[str, tuple[int, ...]], Tensor]


class Backend(NamedTuple):
    """Where and in which precision a model runs. `torch.int8` applies to the linear layers."""

    device: str
    precision: torch.dtype

    @property
    def activation_dtype(self) -> torch.dtype:
        return torch.float32 if self.precision == torch.int8 else self.precision

    def upload_tensor(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.activation_dtype, copy=True)


def select_backend(device: str) -> Backend:
    """Return the fastest backend for the torch device `device`."""
    if device != "cpu":
        return Backend(device, torch.float16)
    # oneDNN's int8 kernels are for x86.
    return Backend(device, torch.int8 if platform.machine() == "x86_64" else torch.float32)


def create_checkpoint_reader(path: Path) -> WeightReader:
    """Return a reader of the safetensors file `path`. It raises ValueError for a wrong shape."""

    def read_weight(key: str, shape: tuple[int, ...]) -> Tensor:
        # Reopening unmaps the pages of the previous tensors, which bounds the resident memory.
        with safe_open(path, "pt") as checkpoint:
            weight = checkpoint.get_tensor(key)
        if weight.shape != shape:
            raise ValueError(f"{key} in {path} has shape {tuple(weight.shape)}, expected {shape}")
        return weight.float()

    return read_weight


def create_random_reader(seed: int = 0) -> WeightReader:
    """Return a reader of random weights, for timing without a checkpoint."""
    generator = torch.Generator().manual_seed(seed)
    return lambda key, shape: 0.02 * torch.randn(shape, generator=generator)


class Affine(NamedTuple):
    """The parameters of a linear layer, (outputs, inputs) and (outputs,), or of a layer norm."""

    weight: Tensor
    bias: Tensor


def read_affine(read_weight: WeightReader, prefix: str, *shape: int) -> Affine:
    return Affine(read_weight(f"{prefix}.weight", shape), read_weight(f"{prefix}.bias", shape[:1]))


def fold_layer_norm(norm: Affine, linear: Affine) -> Affine:
    """Return the linear layer that applies the gain and bias of `norm`, and then `linear`."""
    return Affine(linear.weight * norm.weight, linear.bias + linear.weight @ norm.bias)


def normalize_layer(tokens: Tensor) -> Tensor:
    """Apply a layer norm without gain and bias to the last axis."""
    return functional.layer_norm(tokens, tokens.shape[-1:], eps=LAYER_NORM_EPSILON)


class FloatLinear:
    def __init__(self, parameters: Affine, backend: Backend) -> None:
        self._weight = backend.upload_tensor(parameters.weight)
        self._bias = backend.upload_tensor(parameters.bias)

    def __call__(self, tokens: Tensor) -> Tensor:
        return functional.linear(tokens, self._weight, self._bias)


def create_linear(parameters: Affine, backend: Backend) -> Callable[[Tensor], Tensor]:
    if backend.precision == torch.int8:
        return Int8Linear(*parameters)
    return FloatLinear(parameters, backend)


@dataclass(frozen=True)
class BlockLayout:
    """The checkpoint keys of a block's parameters, relative to the block."""

    attention_norm: str
    query_key_value: tuple[str, str, str]
    attention_output: str
    mlp_norm: str
    layer_scales: tuple[str, ...] = ()  # of the attention and of the MLP


SIGLIP_LAYOUT = BlockLayout(
    attention_norm="layer_norm1",
    query_key_value=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    attention_output="self_attn.out_proj",
    mlp_norm="layer_norm2",
)
DINO_LAYOUT = BlockLayout(
    attention_norm="norm1",
    query_key_value=(
        "attention.attention.query",
        "attention.attention.key",
        "attention.attention.value",
    ),
    attention_output="attention.output.dense",
    mlp_norm="norm2",
    layer_scales=("layer_scale1.lambda1", "layer_scale2.lambda1"),
)


class TransformerBlock:
    """Self-attention and an MLP. Layer norm gains and layer scales are folded into the weights."""

    def __init__(
        self,
        read_weight: WeightReader,
        prefix: str,
        width: int,
        layout: BlockLayout,
        backend: Backend,
    ) -> None:
        def read_layer(name: str, *shape: int) -> Affine:
            return read_affine(read_weight, f"{prefix}.{name}", *shape)

        projections = [read_layer(name, width, width) for name in layout.query_key_value]
        query_key_value = Affine(*map(torch.cat, zip(*projections)))
        query_key_value = fold_layer_norm(read_layer(layout.attention_norm, width), query_key_value)
        expansion = read_layer("mlp.fc1", MLP_RATIO * width, width)
        expansion = fold_layer_norm(read_layer(layout.mlp_norm, width), expansion)
        outputs = [
            read_layer(layout.attention_output, width, width),
            read_layer("mlp.fc2", width, MLP_RATIO * width),
        ]
        for index, name in enumerate(layout.layer_scales):
            scale = read_weight(f"{prefix}.{name}", (width,))
            weight, bias = outputs[index]
            outputs[index] = Affine(weight * scale[:, None], bias * scale)
        self._query_key_value = create_linear(query_key_value, backend)
        self._attention_output = create_linear(outputs[0], backend)
        self._expansion = create_linear(expansion, backend)
        self._contraction = create_linear(outputs[1], backend)

    def __call__(self, tokens: Tensor, attention_bias: Tensor | None = None) -> Tensor:
        """Transform (batch, length, width) tokens. `attention_bias` is added to the logits."""
        projected = self._query_key_value(normalize_layer(tokens))
        query, key, value = projected.unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, attention_bias)
        tokens = tokens + self._attention_output(attended.transpose(1, 2).flatten(2))
        # SigLIP's tanh approximation is within 0.0005 of this, and slower on a CPU.
        hidden = functional.gelu(self._expansion(normalize_layer(tokens)))
        return tokens + self._contraction(hidden)


def read_blocks(
    read_weight: WeightReader, prefix: str, width: int, layout: BlockLayout, backend: Backend
) -> list[TransformerBlock]:
    """Read all blocks. The first is never quantised, since it is by far the most sensitive."""
    backends = [backend._replace(precision=backend.activation_dtype)]
    backends += [backend] * (LAYER_COUNT - 1)
    return [
        TransformerBlock(read_weight, f"{prefix}.{index}", width, layout, block_backend)
        for index, block_backend in enumerate(backends)
    ]
