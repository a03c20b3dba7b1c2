"""A linear layer in 8-bit integers, for x86 CPUs.

Weights are quantised per output channel, and activations per token. A few channels have far larger
activations than the rest, and would dominate a token's scale. So the channels are mixed by a
randomised Hadamard transform, which the weights undo (QuaRot, Ashkboos et al. 2024).
"""

from __future__ import annotations

import numpy as np
import torch
from scipy.linalg import hadamard
from torch import Tensor

from sem_nerf_ros.compute.kernel import HostFunction, jitable
from sem_nerf_ros.compute.vector import VECTOR_WIDTH, load_row, store_row, zero_vector

ZERO_POINT = 128
MAX_TOKEN_CODE = 127
MAX_WEIGHT_CODE = 63  # without VNNI, sums of two products must fit in 16 bits
MIN_SCALE = 1e-12
_LANE_MATRIX = hadamard(VECTOR_WIDTH).astype(np.float32)
_MAGNITUDE_MASK = 0x7FFFFFFF


@jitable
def _mix_channels(vectors: np.ndarray, lane_matrix: np.ndarray) -> None:
    """Apply a Hadamard matrix in place to each group of one token's (n, VECTOR_WIDTH) channels.

    The size of a group is the largest power of two that divides the channel count.
    """
    vector_count = len(vectors)
    for row in range(vector_count):
        mixed = zero_vector()
        for lane in range(VECTOR_WIDTH):
            mixed = mixed + vectors[row, lane] * load_row(lane_matrix, lane)
        store_row(vectors, row, mixed)
    stride = 1
    while vector_count % (2 * stride) == 0:
        for start in range(0, vector_count, 2 * stride):
            for row in range(start, start + stride):
                first = load_row(vectors, row)
                second = load_row(vectors, row + stride)
                store_row(vectors, row, first + second)
                store_row(vectors, row + stride, first + np.float32(-1) * second)
        stride *= 2


@HostFunction
def _quantize_rows(
    rows: np.ndarray, signs: np.ndarray, lane_matrix: np.ndarray, max_code: int
) -> tuple[np.ndarray, np.ndarray]:
    """Mix the (n, width) `rows`, and return uint8 codes about ZERO_POINT and (n,) scales."""
    row_count, width = rows.shape
    codes = np.empty((row_count, width), np.uint8)
    scales = np.empty(row_count, np.float32)
    mixed = np.empty(width, np.float32)
    vectors = mixed.reshape(-1, VECTOR_WIDTH)
    # The bits of non-negative floats order as integers do, and an integer maximum is vectorised.
    mixed_bits = mixed.view(np.int32)
    for row in range(row_count):
        for column in range(width):
            mixed[column] = signs[column] * rows[row, column]
        _mix_channels(vectors, lane_matrix)
        max_bits = np.int32(0)
        for column in range(width):
            max_bits = max(max_bits, np.int32(mixed_bits[column] & _MAGNITUDE_MASK))
        scales[row] = max(float(np.int32(max_bits).view(np.float32)) / max_code, MIN_SCALE)
        factor = np.float32(1) / scales[row]
        offset = np.float32(ZERO_POINT + 0.5)  # the conversion truncates
        for column in range(width):
            codes[row, column] = np.int32(factor * mixed[column] + offset)
    return codes, scales


class Int8Linear:
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        """`weight` is (outputs, inputs), and the input count is a multiple of VECTOR_WIDTH."""
        output_count, input_count = weight.shape
        # Without random signs, the mean of a group would be concentrated in its first channel.
        self._signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), input_count)
        codes, scales = self._quantize_tensor(weight, MAX_WEIGHT_CODE)
        signed_codes = (codes.short() - ZERO_POINT).to(torch.int8)
        self._packed_weight = torch.ops.onednn.qlinear_prepack(signed_codes, None)
        group_size = input_count & -input_count  # H @ H.T is this multiple of the identity
        self._weight_scales = scales / group_size
        self._weight_zero_points = torch.zeros(output_count, dtype=torch.long)
        self._bias = bias.clone()

    def __call__(self, tokens: Tensor) -> Tensor:
        codes, scales = self._quantize_tensor(tokens.flatten(end_dim=-2), MAX_TOKEN_CODE)
        outputs = torch.ops.onednn.qlinear_pointwise(
            *(codes, 1.0, ZERO_POINT),
            *(self._packed_weight, self._weight_scales, self._weight_zero_points),
            *(None, 1.0, 0, torch.float32, "none", [], ""),  # no bias, requantisation or activation
        )
        torch.addcmul(self._bias, outputs, scales[:, None], out=outputs)
        return outputs.unflatten(0, tokens.shape[:-1])

    def _quantize_tensor(self, rows: Tensor, max_code: int) -> tuple[Tensor, Tensor]:
        codes, scales = _quantize_rows(
            rows.contiguous().numpy(), self._signs, _LANE_MATRIX, max_code
        )
        return torch.from_numpy(codes), torch.from_numpy(scales)
