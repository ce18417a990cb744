"""A SIMD vector type of sixteen float32 lanes, for use in kernels.

LLVM's auto-vectoriser is inefficient on the loops of a few dozen elements that the leapfrog integrator and
the coarse projector have.
LLVM lowers this type to one AVX-512 register, two AVX2 registers or four NEON registers. Vectors support + -
* /, and a scalar operand is broadcast to all lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from idealobs.engine.array_types import Float32Array
from idealobs.engine.jit import kernel

LANE_COUNT = 16

_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INTEGER_VECTOR = ir.VectorType(ir.IntType(32), LANE_COUNT)
_FASTMATH_FLAGS = ("fast",)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes_type = _LanesType()
register_model(_LanesType)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _VECTOR))


@kernel
def allocate_aligned_zeros(size: int) -> Float32Array:
    """Return `size` float32 zeros aligned to a cache line; a vector load across two lines costs double."""
    buffer = np.zeros(size + LANE_COUNT, np.float32)
    start = LANE_COUNT - np.int64(buffer.ctypes.data) // 4 % LANE_COUNT
    return buffer[start : start + size]


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.bitcast(builder.gep(array.data, [values[1]]), _VECTOR.as_pointer())


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    first_lane = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, _INTEGER_VECTOR(None))


def _emit_vector_arguments(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        value
        if value_type == _lanes_type
        else _emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))
        for value, value_type in zip(values, signature.args, strict=True)
    ]


def _emit_llvm_call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    value_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, value_type, f"llvm.{name}.v{LANE_COUNT}f32")
    return builder.call(function, arguments, fastmath=_FASTMATH_FLAGS)


def _define_unary_intrinsic(result_type: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(
        lambda _, x: (
            result_type(x),
            lambda *codegen_args: emit(codegen_args[1], *_emit_vector_arguments(*codegen_args)),
        )
    )


def _define_binary_intrinsic(emit: Callable[..., Any]) -> Any:
    return intrinsic(
        lambda _, x, y: (
            _lanes_type(x, y),
            lambda *codegen_args: emit(codegen_args[1], *_emit_vector_arguments(*codegen_args)),
        )
    )


def _overload_operators(operators: tuple[Any, Any], instruction: str) -> None:
    apply = _define_binary_intrinsic(
        lambda builder, x, y: getattr(builder, instruction)(x, y, flags=_FASTMATH_FLAGS)
    )
    for python_operator in operators:
        overload(python_operator)(lambda x, y: (lambda x, y: apply(x, y)) if _lanes_type in (x, y) else None)


def _emit_load(*codegen_args: Any) -> Any:
    return codegen_args[1].load(_emit_address(*codegen_args), align=4)


def _emit_load_broadcast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return _emit_broadcast(builder, builder.load(builder.gep(array.data, [values[1]])))


def _emit_store(*codegen_args: Any) -> None:
    codegen_args[1].store(codegen_args[3][2], _emit_address(*codegen_args), align=4)


def _emit_exp2(builder: Any, x: Any) -> Any:
    """Emit 2^x = 2^n 2^f for n = round(x): a Taylor series for 2^f, with n added to the exponent bits."""
    integer_part = _emit_llvm_call(builder, "rint", _VECTOR, x)
    fraction, series = builder.fsub(x, integer_part), _VECTOR(math.log(2) ** 6 / 720)
    for power in reversed(range(6)):
        term = _VECTOR(math.log(2) ** power / math.factorial(power))
        series = _emit_llvm_call(builder, "fmuladd", _VECTOR, series, fraction, term)
    exponent = builder.shl(builder.fptosi(integer_part, _INTEGER_VECTOR), _INTEGER_VECTOR(23))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTEGER_VECTOR), exponent), _VECTOR)


_overload_operators((operator.add, operator.iadd), "fadd")
_overload_operators((operator.sub, operator.isub), "fsub")
_overload_operators((operator.mul, operator.imul), "fmul")
_overload_operators((operator.truediv, operator.itruediv), "fdiv")

load_vector: Any = intrinsic(lambda _, array, start: (_lanes_type(array, types.intp), _emit_load))
"""load_vector(array, start): read at a flat index of a contiguous float32 array, with no bounds check."""
load_broadcast: Any = intrinsic(
    lambda _, array, index: (_lanes_type(array, types.intp), _emit_load_broadcast)
)
"""load_broadcast(array, index): read one element at a flat index into every lane, with no bounds check."""
store_vector: Any = intrinsic(
    lambda _, array, start, x: (types.void(array, types.intp, _lanes_type), _emit_store)
)
"""store_vector(array, start, vector): write at a flat index, with no bounds check."""
broadcast_scalar = _define_unary_intrinsic(_lanes_type, lambda builder, x: x)
"""broadcast_scalar(x): return a vector with `x` in every lane."""
select_maximum = _define_binary_intrinsic(
    lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y)
)
"""select_maximum(x, y): return the lane-wise maximum."""
compute_exp2 = _define_unary_intrinsic(_lanes_type, _emit_exp2)
"""compute_exp2(x): return 2^x in each lane, for -120 < x < 120."""
sum_lanes = _define_unary_intrinsic(
    types.float32, lambda b, x: _emit_llvm_call(b, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(0), x)
)
"""sum_lanes(x): return the sum of the lanes."""
