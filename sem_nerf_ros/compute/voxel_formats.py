"""Reading and writing voxel values as float32, whichever format their array has.

A GPU stores float32, which it can add to atomically. The CPU stores integers in less than half
the memory, and the type of an array selects its format at compile time:

    int16           a logit or a feature v, as 64 v
    uint8 (n,)      a weight w, as 16 w^(1/4); a positive weight is at least 1
    uint8 (n, 6)    red, green and blue as 256 v in 13 bits each, then a weight in the last byte

Values saturate at the limits of their format. Rounding is stochastic, so that many updates below
the resolution still add up. The random number is a hash of the value, so runs are reproducible.

As in `vector`, the Python functions define each operation for float32 arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload
from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.scalar import floor
from sem_nerf_ros.compute.vector import (
    QUAD_WIDTH,
    VECTOR_WIDTH,
    Vector,
    VectorType,
    add_to,
    add_to_row,
    get_lane,
    load_quad,
    load_row,
    store_row,
)

SCALAR_SCALE = f32(64)
COLOR_SCALE = f32(256)
WEIGHT_ROOT_SCALE = f32(16)
PACKED_COLOR_BYTES = 6
COLOR_WEIGHT_CHANNEL = -1  # the last column of a colour array, in both formats

_CHANNEL_BITS = 13
_MAX_CHANNEL_CODE = (1 << _CHANNEL_BITS - 1) - 1
_CHANNEL_MASK = (1 << _CHANNEL_BITS) - 1
_MAX_SCALAR_CODE = 32000
_MAX_WEIGHT_CODE = 254
_HASH_MULTIPLIER = 2654435761
_DITHER_BITS = 8
_INT16, _INT32 = ir.IntType(16), ir.IntType(32)

Color = tuple[f32, f32, f32]


def load_scalar(array: Any, index: Any) -> f32:
    """Load a scalar, a weight or one feature. A colour's weight is in COLOR_WEIGHT_CHANNEL."""
    return array[index]


def store_scalar(array: Any, index: Any, value: f32) -> None:
    array[index] = value


def add_to_scalar(array: Any, index: Any, value: f32) -> f32:
    """Add `value` under the rules of `vector.add_to`, and return the sum before rounding."""
    return add_to(array, index, value)


def load_color(array: Any, voxel: int) -> Vector:
    """Return a vector whose first three lanes are red, green and blue."""
    return load_quad(array, voxel)


def store_color(array: Any, voxel: int, color: Color) -> None:
    array[voxel, 0], array[voxel, 1], array[voxel, 2] = color


def add_to_color(array: Any, voxel: int, step: Color) -> None:
    add_to(array, (voxel, 0), step[0])
    add_to(array, (voxel, 1), step[1])
    add_to(array, (voxel, 2), step[2])


def load_features(array: Any, voxel: int) -> Vector:
    return load_row(array, voxel)


def store_features(array: Any, voxel: int, features: Vector) -> None:
    store_row(array, voxel, features)


def add_to_features(array: Any, voxel: int, step: Vector) -> None:
    add_to_row(array, voxel, step)


def decode_voxels(rows: np.ndarray) -> np.ndarray:
    """Return rows of a voxel array in the float32 format."""
    if rows.dtype == np.float32:
        return rows
    if rows.dtype != np.uint8:
        return rows / SCALAR_SCALE
    if rows.ndim == 1:
        return (rows / WEIGHT_ROOT_SCALE) ** 4
    words = np.pad(rows, ((0, 0), (0, 8 - PACKED_COLOR_BYTES))).view("<i8")
    codes = words << (64 - _CHANNEL_BITS * np.arange(1, 4)) >> (64 - _CHANNEL_BITS)
    return np.c_[codes.astype(f32) / COLOR_SCALE, decode_voxels(rows[:, COLOR_WEIGHT_CHANNEL])]


def encode_voxels(values: np.ndarray, dtype: type) -> np.ndarray:
    """Return float32 rows in the format of `dtype`, rounded to the nearest value."""
    if dtype == np.float32:
        return values.astype(np.float32)
    if dtype != np.uint8:
        return (
            np.rint(values * SCALAR_SCALE).clip(-_MAX_SCALAR_CODE, _MAX_SCALAR_CODE).astype(dtype)
        )
    if values.ndim == 1:
        codes = np.rint(WEIGHT_ROOT_SCALE * values**0.25)
        return codes.clip(values > 0, _MAX_WEIGHT_CODE).astype(dtype)
    codes = np.rint(values[:, :3] * COLOR_SCALE).clip(-_MAX_CHANNEL_CODE, _MAX_CHANNEL_CODE)
    fields = (codes.astype("<i8") & _CHANNEL_MASK) << (_CHANNEL_BITS * np.arange(3))
    rows = fields.sum(axis=1, keepdims=True).view(np.uint8)[:, :PACKED_COLOR_BYTES]
    rows[:, COLOR_WEIGHT_CHANNEL] = encode_voxels(values[:, COLOR_WEIGHT_CHANNEL], dtype)
    return rows


@intrinsic
def _compute_dither(_: Any, value: Any) -> Any:
    """Return a hash of a float32's bits, strictly between 0 and 1."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.mul(builder.bitcast(values[0], _INT32), _INT32(_HASH_MULTIPLIER))
        odd_number = builder.or_(builder.lshr(product, _INT32(32 - _DITHER_BITS)), _INT32(1))
        float_type = values[0].type
        return builder.fmul(builder.sitofp(odd_number, float_type), float_type(2.0**-_DITHER_BITS))

    return types.float32(types.float32), emit


def _create_constant(element_type: Any, lanes: list[Any]) -> Any:
    return ir.Constant(ir.VectorType(element_type, len(lanes)), lanes)


def _emit_voxel_pointer(
    context: Any, builder: Any, signature: Any, values: Any, row_length: int, offset: int = 0
) -> Any:
    """`values` begins with the array and the voxel's row."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    start = builder.mul(values[1], values[1].type(row_length))
    return builder.gep(data, [builder.add(start, start.type(offset))])


def _emit_decode(builder: Any, codes: Any, scale: f32) -> Any:
    factors = _create_constant(ir.FloatType(), [float(1 / scale)] * codes.type.count)
    return builder.fmul(builder.sitofp(codes, factors.type), factors, flags=("reassoc", "contract"))


def _emit_encode(builder: Any, vector: Any, dither: Any) -> Any:
    """Return floor(SCALAR_SCALE * `vector` + `dither`) as saturated int16 lanes."""

    def repeat(number: float) -> Any:
        return _create_constant(ir.FloatType(), [float(number)] * VECTOR_WIDTH)

    # With the limit added, no lane is negative, so truncation rounds down.
    offset = builder.fadd(dither, dither.type(_MAX_SCALAR_CODE))
    offsets = builder.insert_element(vector.type(ir.Undefined), offset, _INT32(0))
    offsets = builder.shuffle_vector(offsets, offsets, _create_constant(_INT32, [0] * VECTOR_WIDTH))
    codes = builder.fadd(builder.fmul(vector, repeat(SCALAR_SCALE)), offsets)
    for comparison, bound in ((">", repeat(0)), ("<", repeat(2 * _MAX_SCALAR_CODE))):
        codes = builder.select(builder.fcmp_ordered(comparison, codes, bound), codes, bound)
    limits = _create_constant(_INT32, [_MAX_SCALAR_CODE] * VECTOR_WIDTH)
    codes = builder.sub(builder.fptosi(codes, limits.type), limits)
    return builder.trunc(codes, ir.VectorType(_INT16, VECTOR_WIDTH))


@intrinsic
def _load_fixed_features(_: Any, array: Any, voxel: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _emit_voxel_pointer(context, builder, signature, values, VECTOR_WIDTH)
        pointer = builder.bitcast(pointer, ir.VectorType(_INT16, VECTOR_WIDTH).as_pointer())
        return _emit_decode(builder, builder.load(pointer, align=1), SCALAR_SCALE)

    return VectorType(VECTOR_WIDTH)(array, types.int64), emit


@intrinsic
def _store_dithered_features(_: Any, array: Any, voxel: Any, vector: Any, dither: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        codes = _emit_encode(builder, values[2], values[3])
        pointer = _emit_voxel_pointer(context, builder, signature, values, VECTOR_WIDTH)
        builder.store(codes, builder.bitcast(pointer, codes.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(array, types.int64, vector, types.float32), emit


@intrinsic
def _load_fixed_color(_: Any, array: Any, voxel: Any) -> Any:
    """Red and green are in the 32 bits from byte 0, and blue is in those from byte 2."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = ir.VectorType(_INT32, QUAD_WIDTH)(ir.Undefined)
        for lane, offset in enumerate((0, 2)):
            arguments = context, builder, signature, values, PACKED_COLOR_BYTES, offset
            pointer = builder.bitcast(_emit_voxel_pointer(*arguments), _INT32.as_pointer())
            words = builder.insert_element(words, builder.load(pointer, align=1), _INT32(lane))
        words = builder.shuffle_vector(words, words, _create_constant(_INT32, [0, 0, 1, 1]))
        blue_end = 3 * _CHANNEL_BITS - 16
        end_bits = _CHANNEL_BITS, 2 * _CHANNEL_BITS, blue_end, blue_end
        words = builder.shl(words, _create_constant(_INT32, [32 - end for end in end_bits]))
        codes = builder.ashr(words, _create_constant(_INT32, [32 - _CHANNEL_BITS] * QUAD_WIDTH))
        return _emit_decode(builder, codes, COLOR_SCALE)

    return VectorType(QUAD_WIDTH)(array, types.int64), emit


@jitable
def _round_code(code: f32, dither: f32, limit: int) -> int:
    return floor(min(max(code + dither, f32(-limit)), f32(limit)))


def _load_fixed_scalar(array: Any, index: Any) -> f32:
    return f32(array[index]) * (f32(1) / SCALAR_SCALE)


def _store_fixed_scalar(array: Any, index: Any, value: f32) -> None:
    array[index] = _round_code(value * SCALAR_SCALE, _compute_dither(value), _MAX_SCALAR_CODE)


@jitable
def _decode_weight(code: f32) -> f32:
    fourth_root = code * (f32(1) / WEIGHT_ROOT_SCALE)
    square_root = fourth_root * fourth_root
    return square_root * square_root


def _load_weight(array: Any, index: Any) -> f32:
    return _decode_weight(f32(array[index]))


def _store_weight(array: Any, index: Any, value: f32) -> None:
    fourth_root = f32(math.sqrt(f32(math.sqrt(value))))
    code = int(fourth_root * WEIGHT_ROOT_SCALE + _compute_dither(value))
    array[index] = min(max(code, int(value > 0)), _MAX_WEIGHT_CODE)


def _add_to_fixed_scalar(array: Any, index: Any, value: f32) -> f32:
    total = load_scalar(array, index) + value
    store_scalar(array, index, total)
    return total


def _add_to_weight(array: Any, index: Any, value: f32) -> f32:
    """`value` is not negative. Most additions leave the code unchanged, and need no root."""
    total = load_scalar(array, index) + value
    if total > _decode_weight(f32(array[index]) + (f32(1) - _compute_dither(total))):
        store_scalar(array, index, total)
    return total


def _store_fixed_color(array: Any, voxel: int, color: Color) -> None:
    dither = _compute_dither(color[0] + color[1] + color[2])
    bits = 0
    for channel in range(3):
        code = _round_code(color[channel] * COLOR_SCALE, dither, _MAX_CHANNEL_CODE)
        bits |= (code & _CHANNEL_MASK) << (_CHANNEL_BITS * channel)
    for column in range(PACKED_COLOR_BYTES - 1):
        array[voxel, column] = bits >> (8 * column) & 0xFF


def _add_to_fixed_color(array: Any, voxel: int, step: Color) -> None:
    color = load_color(array, voxel)
    total = get_lane(color, 0) + step[0], get_lane(color, 1) + step[1], get_lane(color, 2) + step[2]
    store_color(array, voxel, total)


def _store_fixed_features(array: Any, voxel: int, features: Vector) -> None:
    _store_dithered_features(array, voxel, features, _compute_dither(get_lane(features, 0)))


def _add_to_fixed_features(array: Any, voxel: int, step: Vector) -> None:
    store_features(array, voxel, load_features(array, voxel) + step)


def _compile_by_format(function: Callable[..., Any], **bodies: Callable[..., Any]) -> None:
    """Make compiled code run the body that is named after the dtype of the first argument."""
    bodies["float32"] = function
    options = {
        "forceinline": True,
        "_nrt": False,
        "error_model": "numpy",
        "fastmath": {"afn", "contract"},
    }
    register = overload(function, target="generic", strict=False, jit_options=options)
    register(lambda *arguments: bodies[arguments[0].dtype.name])


_compile_by_format(load_scalar, int16=_load_fixed_scalar, uint8=_load_weight)
_compile_by_format(store_scalar, int16=_store_fixed_scalar, uint8=_store_weight)
_compile_by_format(add_to_scalar, int16=_add_to_fixed_scalar, uint8=_add_to_weight)
_compile_by_format(load_color, uint8=lambda array, voxel: _load_fixed_color(array, voxel))
_compile_by_format(store_color, uint8=_store_fixed_color)
_compile_by_format(add_to_color, uint8=_add_to_fixed_color)
_compile_by_format(load_features, int16=lambda array, voxel: _load_fixed_features(array, voxel))
_compile_by_format(store_features, int16=_store_fixed_features)
_compile_by_format(add_to_features, int16=_add_to_fixed_features)
