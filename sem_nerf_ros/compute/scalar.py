"""Floor and exp for kernels.

On the CPU, Numba calls the C library for both, and each call spills every vector register.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import float32 as f32

from sem_nerf_ros.compute.vector import compile_as

_FLOAT32_EXPONENT_BIAS = 127
_FLOAT32_MANTISSA_BITS = 23
_MIN_EXP_ARGUMENT = f32(-80)  # the result is 0 below it


def floor(x: f32) -> int:
    return int(math.floor(x))


def exp(x: f32) -> f32:
    """Return e**x, for x up to 80."""
    return f32(math.exp(x))


@intrinsic
def _compute_power_of_two(_: Any, exponent: Any) -> Any:
    """Return 2**exponent as float32, by writing the exponent field of the IEEE 754 format."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        int32 = values[0].type
        biased_exponent = builder.add(values[0], int32(_FLOAT32_EXPONENT_BIAS))
        bits = builder.shl(biased_exponent, int32(_FLOAT32_MANTISSA_BITS))
        return builder.bitcast(bits, context.get_value_type(types.float32))

    return types.float32(types.int32), emit


def _approximate_exp(x: f32) -> f32:
    """Return e**x = 2**n * e**r, where |r| <= ln(2) / 2, with a relative error below 4e-6.

    e**r is its Taylor polynomial of degree 5, in Horner form.
    """
    base_2_exponent = max(x, _MIN_EXP_ARGUMENT) * f32(math.log2(math.e))
    n = np.rint(base_2_exponent)
    r = (base_2_exponent - n) * f32(math.log(2))
    polynomial = f32(1 / 24) + r * f32(1 / 120)
    polynomial = f32(1 / 6) + r * polynomial
    polynomial = f32(1 / 2) + r * polynomial
    polynomial = f32(1) + r * polynomial
    polynomial = f32(1) + r * polynomial
    return f32(0) if x < _MIN_EXP_ARGUMENT else polynomial * _compute_power_of_two(np.int32(n))


compile_as(floor, lambda x: int(np.floor(x)), "cpu")
compile_as(exp, _approximate_exp, "cpu")
