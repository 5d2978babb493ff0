"""Explicit float32 SIMD vectors for Numba kernels.

LLVM auto-vectorises only long, simple loops. The CRF filters work on a few consecutive values at
scattered addresses, so they use explicit vectors, which LLVM lowers to the CPU's instruction set.

- The operators ``+ - * / >`` act lane by lane on two vectors, or on a vector and a scalar. A
  comparison gives 1 or 0 in each lane.
- A `Width` is a tuple whose length is the lane count, because Numba knows the length of a tuple at
  compile time.
- A *run* is a vector of `RUN_LENGTH` consecutive values, which fills one 64-byte cache line.

The intrinsics can be called only from kernels, which omit the first parameter, `typing_context`.
No index is bounds-checked. Apart from `pathseg.utils.jit`, only this module uses Numba's internals.
Numba's cache does not detect changes to this file: delete the callers' `__pycache__` after an edit.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from pathseg.typing import Float32Array
from pathseg.utils.jit import kernel

Width = tuple[int, ...]


def make_width(lane_count: int) -> Width:
    """Encode `lane_count` as a tuple of that length, which is a compile-time constant."""
    return (0,) * lane_count


RUN_LENGTH = 16
RUN_WIDTH = make_width(RUN_LENGTH)

_LLVM_INT32 = ir.IntType(32)
_LLVM_BYTE_RUN = ir.VectorType(ir.IntType(8), RUN_LENGTH)
_ALLOW_FUSED_MULTIPLY_ADD = ("contract",)


def round_up_to_runs(length: int) -> int:
    """Round `length` up to a multiple of `RUN_LENGTH`."""
    return math.ceil(length / RUN_LENGTH) * RUN_LENGTH


def allocate_aligned(shape: tuple[int, ...]) -> Float32Array:
    """Allocate an uninitialised array on a cache line boundary, so that no run straddles two."""
    size = math.prod(shape)
    buffer = np.empty(size + RUN_LENGTH, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % RUN_LENGTH
    return buffer[start : start + size].reshape(shape)


class VectorType(types.Type):
    """The Numba type of `lane_count` float32 values in one register."""

    def __init__(self, lane_count: int) -> None:
        super().__init__(name=f"Vector{lane_count}")
        self.lane_count = lane_count
        self.llvm_type = ir.VectorType(ir.FloatType(), lane_count)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


def _emit_address(context: Any, builder: Any, signature: Any, args: Any, llvm_type: Any) -> Any:
    """Emit a pointer to the `llvm_type` at flat index `args[1]` of the array `args[0]`."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [index]), llvm_type.as_pointer())


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: VectorType
) -> Any:
    """Emit a vector with the scalar `value` in every lane. A vector is returned unchanged."""
    if value_type == vector_type:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    vector = builder.insert_element(vector_type.llvm_type(None), scalar, _LLVM_INT32(0))
    zero_indices = ir.VectorType(_LLVM_INT32, vector_type.lane_count)(None)
    return builder.shuffle_vector(vector, vector, zero_indices)


def _emit_llvm_call(builder: Any, name: str, return_type: Any, vector: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`, such as "sqrt", on `vector`."""
    function_type = ir.FunctionType(return_type, [vector.type])
    symbol = f"llvm.{name}.v{vector.type.count}f32"
    function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
    return builder.call(function, [vector])


@intrinsic
def load(typing_context: Any, array: Any, index: Any, width: Any) -> Any:
    """Load `len(width)` values, starting at flat `index`, from a contiguous float32 `array`."""
    vector_type = VectorType(len(width))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, signature, args, vector_type.llvm_type)
        return builder.load(address, align=4)

    return vector_type(array, index, width), emit


@intrinsic
def store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector`, starting at flat `index`, in a contiguous float32 `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _emit_address(context, builder, signature, args, vector.llvm_type)
        builder.store(args[2], address, align=4)

    return types.void(array, index, vector), emit


@intrinsic
def load_bytes(typing_context: Any, array: Any, index: Any) -> Any:
    """Load the run that starts at flat `index` of a contiguous uint8 `array`, as float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, signature, args, _LLVM_BYTE_RUN)
        return builder.uitofp(builder.load(address, align=1), signature.return_type.llvm_type)

    return VectorType(RUN_LENGTH)(array, index), emit


@intrinsic
def store_bytes(typing_context: Any, array: Any, index: Any, run: Any) -> Any:
    """Store a `run` of values in [0, 256), rounded down, in a contiguous uint8 `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _emit_address(context, builder, signature, args, _LLVM_BYTE_RUN)
        builder.store(builder.fptoui(args[2], _LLVM_BYTE_RUN), address, align=1)

    return types.void(array, index, run), emit


@intrinsic
def load_strided_runs(typing_context: Any, array: Any, index: Any, stride: Any, count: Any) -> Any:
    """Load `len(count)` runs, `stride` values apart, as a tuple, which stays in registers."""
    run_type = VectorType(RUN_LENGTH)
    tuple_type = types.UniTuple(run_type, len(count))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array_value, first_index, stride_value, _ = args
        runs = []
        for run_index in range(len(count)):
            offset = builder.mul(stride_value, stride_value.type(run_index))
            operands = [array_value, builder.add(first_index, offset)]
            address = _emit_address(context, builder, signature, operands, run_type.llvm_type)
            runs.append(builder.load(address, align=4))
        return context.make_tuple(builder, tuple_type, runs)

    return tuple_type(array, types.intp, types.intp, count), emit


@intrinsic
def broadcast(typing_context: Any, value: Any, width: Any) -> Any:
    """Return a vector of `len(width)` lanes that all hold the scalar `value`."""
    vector_type = VectorType(len(width))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_broadcast(context, builder, args[0], value, vector_type)

    return vector_type(value, width), emit


@intrinsic
def sqrt(typing_context: Any, vector: Any) -> Any:
    """Return the square root of each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_llvm_call(builder, "sqrt", vector.llvm_type, args[0])

    return vector(vector), emit


@intrinsic
def log(typing_context: Any, vector: Any) -> Any:
    """Return the natural logarithm of each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_llvm_call(builder, "log", vector.llvm_type, args[0])

    return vector(vector), emit


@intrinsic
def reduce_max(typing_context: Any, vector: Any) -> Any:
    """Return the maximum of the lanes of `vector`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_llvm_call(builder, "vector.reduce.fmax", ir.FloatType(), args[0])

    return types.float32(vector), emit


@intrinsic
def reduce_sum(typing_context: Any, vector: Any) -> Any:
    """Sum a power-of-two number of lanes in a fixed order, so that all CPUs round identically."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        while sums.type.count > 1:
            half = sums.type.count // 2
            indices_type = ir.VectorType(_LLVM_INT32, half)
            lower = builder.shuffle_vector(sums, sums, indices_type(list(range(half))))
            upper = builder.shuffle_vector(sums, sums, indices_type(list(range(half, 2 * half))))
            sums = builder.fadd(lower, upper)
        return builder.extract_element(sums, _LLVM_INT32(0))

    return types.float32(vector), emit


def maximum(left: Any, right: Any) -> Any:
    """Return the larger of `left` and `right` in each lane."""
    raise TypeError("maximum can be called only from a compiled kernel.")


def minimum(left: Any, right: Any) -> Any:
    """Return the smaller of `left` and `right` in each lane."""
    raise TypeError("minimum can be called only from a compiled kernel.")


def _register_lanewise(function: Any, emit_instruction: Callable[[Any, Any, Any], Any]) -> None:
    """Overload the binary `function` for vectors, with `emit_instruction(builder, left, right)`."""

    @intrinsic
    def apply_lanewise(typing_context: Any, left: Any, right: Any) -> Any:
        vector_type = left if isinstance(left, VectorType) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            left_vector = _emit_broadcast(context, builder, args[0], left, vector_type)
            right_vector = _emit_broadcast(context, builder, args[1], right, vector_type)
            return emit_instruction(builder, left_vector, right_vector)

        return vector_type(left, right), emit

    # Numba requires the same signature, annotations included, as that of the lambda.
    @overload(function)
    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: apply_lanewise(left, right)
        return None


def _emit_greater(builder: Any, left: Any, right: Any) -> Any:
    return builder.uitofp(builder.fcmp_ordered(">", left, right), left.type)


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


_register_lanewise(operator.add, partial(ir.IRBuilder.fadd, flags=_ALLOW_FUSED_MULTIPLY_ADD))
_register_lanewise(operator.sub, partial(ir.IRBuilder.fsub, flags=_ALLOW_FUSED_MULTIPLY_ADD))
_register_lanewise(operator.mul, partial(ir.IRBuilder.fmul, flags=_ALLOW_FUSED_MULTIPLY_ADD))
_register_lanewise(operator.truediv, ir.IRBuilder.fdiv)
_register_lanewise(operator.gt, _emit_greater)
_register_lanewise(minimum, _emit_minimum)
_register_lanewise(maximum, _emit_maximum)


@kernel
def approximate_exp(x: Any) -> Any:
    """Return exp(x) within 1e-5 for a vector x <= 0, as the 32nd power of a Taylor polynomial."""
    y = maximum(x, -30.0) * (1 / 32)
    y = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24))))
    for _ in range(5):
        y = y * y
    return y
