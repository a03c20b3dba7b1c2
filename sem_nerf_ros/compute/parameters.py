"""Kernel arguments as the parameter buffer of a CUDA launch, in Numba's calling convention.

numba-cuda's dispatcher types and marshals every array at every launch. With dozens of arrays that
takes longer than the kernel, so named tuples, which outlive many launches, are flattened once.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch

_SCALAR_FORMATS = {bool: "?", int: "q", float: "d"}


class Parameters(NamedTuple):
    signature: Hashable  # equal for arguments of equal Numba types
    format: str  # for `struct`, whose native alignment is also that of a kernel's parameters
    values: list[Any]

    def pack(self) -> bytes:
        return struct.pack(self.format, *self.values)


class ParameterFlattener:
    def __init__(self) -> None:
        # The last instance of each named tuple type. The reference keeps its tensors allocated.
        self._cache: dict[type, tuple[Any, Parameters]] = {}

    def flatten(self, value: Any) -> Parameters:
        if isinstance(value, torch.Tensor):
            return _flatten_tensor(value)
        if isinstance(value, tuple):
            return self._flatten_tuple(value)
        if isinstance(value, np.ndarray):
            raise TypeError("a kernel was given a host array; pass it through Device.put")
        code = _SCALAR_FORMATS.get(type(value)) or value.dtype.char
        return Parameters(code, code, [value])

    def _flatten_tuple(self, items: tuple[Any, ...]) -> Parameters:
        cached = self._cache.get(type(items))
        if cached and cached[0] is items:
            return cached[1]
        signatures: list[Hashable] = [type(items)]
        formats = ""
        values: list[Any] = []
        for item in items:
            part = self.flatten(item)
            signatures.append(part.signature)
            formats += part.format
            values += part.values
        parameters = Parameters(tuple(signatures), formats, values)
        if type(items) is not tuple:
            self._cache[type(items)] = items, parameters
        return parameters


def _flatten_tensor(tensor: torch.Tensor) -> Parameters:
    """Numba's array structure: meminfo, parent, item count, item size, data, shape and strides."""
    if not tensor.is_contiguous():
        raise TypeError("a kernel was given a tensor that is not contiguous")
    shape = tensor.shape
    item_size = tensor.element_size()
    strides = [stride * item_size for stride in tensor.stride()]
    values = [0, 0, tensor.numel(), item_size, tensor.data_ptr(), *shape, *strides]
    return Parameters((tensor.dtype, len(shape)), "q" * len(values), values)
