"""The operations that differ between devices: feature vectors, and additions to shared arrays.

Numba does not vectorise short loops of fixed length, so a feature vector is an LLVM vector of 16
floats: one register and one cache line. The Python functions define each operation, and are what
the CUDA simulator runs. Compiled code runs the intrinsics that `compile_as` assigns to them.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

VECTOR_WIDTH = 16
QUAD_WIDTH = 4

_FLOAT_ALIGNMENT_BYTES = 4
_FASTMATH_FLAGS = ("contract", "reassoc")
_JIT_OPTIONS = {"forceinline": True, "_nrt": False}
_INT32 = ir.IntType(32)
_simulator_lock = threading.Lock()

Vector = Any


def zero_vector() -> Vector:
    return np.zeros(VECTOR_WIDTH, np.float32)


def load_row(array: Any, row: int) -> Vector:
    """Load a row of an (n, VECTOR_WIDTH) float32 array."""
    return np.array(array[row])


def load_quad(array: Any, row: int) -> Vector:
    """Load a row of an (n, QUAD_WIDTH) float32 array."""
    return np.array(array[row])


def get_lane(vector: Vector, index: int) -> np.float32:
    return vector[index]


def store_row(array: Any, row: int, vector: Vector) -> None:
    array[row] = vector


def dot(a: Vector, b: Vector) -> np.float32:
    return np.float32(a @ b)


def add_to(array: Any, index: Any, value: Any) -> Any:
    """Add `value` to `array[index]` and return the sum.

    It is atomic on a GPU. On the CPU, only one thread may write to `array[index]`.
    """
    with _simulator_lock:
        array[index] += value
        return array[index]


def add_to_row(array: Any, row: int, vector: Vector) -> None:
    """Add `vector` to a row, under the rules of `add_to`."""
    add_to(array, row, vector)


class VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Vector{width}")


class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(ir.FloatType(), numba_type.width))


register_model(VectorType)(VectorModel)


def _emit_shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, mask)


def _emit_row_pointer(
    context: Any, builder: Any, signature: Any, values: Any, row_type: Any
) -> Any:
    """`values` begins with the array and the row index."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, row_type.as_pointer()), [values[1]])


def emit_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    row_type = context.get_value_type(signature.return_type)
    pointer = _emit_row_pointer(context, builder, signature, values, row_type)
    return builder.load(pointer, align=_FLOAT_ALIGNMENT_BYTES)


@intrinsic
def _create_zero(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return VectorType(VECTOR_WIDTH)(), emit


@intrinsic
def _load_row(_: Any, array: Any, row: Any) -> Any:
    return VectorType(VECTOR_WIDTH)(array, types.int64), emit_load


@intrinsic
def _load_quad(_: Any, array: Any, row: Any) -> Any:
    return VectorType(QUAD_WIDTH)(array, types.int64), emit_load


@intrinsic
def _store_row(_: Any, array: Any, row: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _emit_row_pointer(context, builder, signature, values, values[2].type)
        builder.store(values[2], pointer, align=_FLOAT_ALIGNMENT_BYTES)
        return context.get_dummy_value()

    return types.none(array, types.int64, vector), emit


@intrinsic
def _add_vectors(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(*values, flags=_FASTMATH_FLAGS)

    return a(a, a), emit


@intrinsic
def _multiply_vectors(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fmul(*values, flags=_FASTMATH_FLAGS)

    return a(a, a), emit


@intrinsic
def _scale_vector(_: Any, factor: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        in_lane_0 = builder.insert_element(values[1].type(ir.Undefined), values[0], _INT32(0))
        in_every_lane = _emit_shuffle(builder, in_lane_0, [0] * vector.width)
        return builder.fmul(in_every_lane, values[1], flags=_FASTMATH_FLAGS)

    return vector(types.float32, vector), emit


@intrinsic
def _sum_lanes(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        partial_sums = values[0]
        while half_width := partial_sums.type.count // 2:
            lower = _emit_shuffle(builder, partial_sums, list(range(half_width)))
            upper = _emit_shuffle(builder, partial_sums, list(range(half_width, 2 * half_width)))
            partial_sums = builder.fadd(lower, upper)
        return builder.extract_element(partial_sums, _INT32(0))

    return types.float32(vector), emit


@intrinsic
def _extract_lane(_: Any, vector: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float32(vector, types.int32), emit


@intrinsic
def fetch_add(_: Any, counter: Any, amount: Any) -> Any:
    """Atomically add `amount` to `counter[0]` on the CPU, and return the previous value."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, values[1], "acq_rel")

    return types.int64(counter, types.int64), emit


def compile_as(
    function: Callable[..., Any], body: Callable[..., Any], target: str = "generic"
) -> None:
    """Make code that is compiled for `target` run `body` where it calls `function`."""
    overload(function, target=target, strict=False, jit_options=_JIT_OPTIONS)(lambda *_: body)


def _add_in_place(array: Any, index: Any, value: Any) -> Any:
    array[index] += value
    return array[index]


def _add_to_row_in_place(array: Any, row: int, vector: Vector) -> None:
    _store_row(array, row, _add_vectors(_load_row(array, row), vector))


compile_as(zero_vector, lambda: _create_zero())
compile_as(get_lane, lambda vector, index: _extract_lane(vector, index))
compile_as(load_quad, lambda array, row: _load_quad(array, row))
compile_as(load_row, lambda array, row: _load_row(array, row))
compile_as(store_row, lambda array, row, vector: _store_row(array, row, vector))
compile_as(dot, lambda a, b: _sum_lanes(_multiply_vectors(a, b)))
compile_as(add_to, _add_in_place, "cpu")
compile_as(add_to_row, _add_to_row_in_place, "cpu")


# Numba requires these two to have the signatures of their implementations, so no annotations.
@overload(operator.add, target="generic", jit_options=_JIT_OPTIONS)
def _overload_addition(a, b):  # type: ignore[no-untyped-def]
    if isinstance(a, VectorType) and a == b:
        return lambda a, b: _add_vectors(a, b)
    return None


@overload(operator.mul, target="generic", jit_options=_JIT_OPTIONS)
def _overload_multiplication(a, b):  # type: ignore[no-untyped-def]
    if isinstance(b, VectorType):
        return lambda a, b: _scale_vector(a, b)
    return None
