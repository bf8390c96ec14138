"""Explicit SIMD vectors for kernels.

A *SIMD vector* is a fixed number of values in vector registers, on which each operator acts elementwise. Its
elements are float64, int64, or the booleans that a comparison gives, which count as 0 and 1 in arithmetic. A
scalar operand is broadcast.

LLVM vectorises a loop over flat indices automatically, but not a loop over arms that carries a maximum or a
sum for each lane (one run; see `engine.policy_state`). Such a loop is written with `load_vector`,
`store_vector` and `where`. These also accept scalars, so the same source compiles for a vector of lanes and
for a single lane; see `vectorize_over_lanes`.

The first parameter of an `intrinsic` is Numba's typing context, which callers do not pass.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel.manager import DataModelManager
from numba.core.typing import Signature
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.cpython.unsafe.tuple import tuple_setitem as tuple_setitem  # For kernels outside this package.
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from regretless.core.types import FloatArray, IntArray
from regretless.jit.decorators import jit_inline
from regretless.jit.loop_hints import LoweredCall, disable_unrolling

SimdVector = Any  # For annotations: a SIMD vector or a scalar, depending on the call.

VECTOR_WIDTH = 16  # Elements in a vector. LLVM splits it over as many registers as the CPU needs.
HAS_AVX512 = bool(get_host_cpu_features().get("avx512f"))


class SimdVectorType(types.Type):
    """The Numba type of a vector of `width` values of the type `element`."""

    def __init__(self, width: int, element: types.Type = types.float64) -> None:
        self.width, self.element = width, element
        super().__init__(f"SimdVector{width}[{element}]")


@register_model(SimdVectorType)
class _VectorDataModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector_type: SimdVectorType) -> None:
        super().__init__(
            manager,
            vector_type,
            ir.VectorType(manager[vector_type.element].get_value_type(), vector_type.width),
        )


def _match_width(like: types.Type, element: types.Type = types.float64) -> Any:
    """Return the type of a vector of `element` as wide as `like`, or `element` itself if `like` is a scalar."""
    return SimdVectorType(like.width, element) if isinstance(like, SimdVectorType) else element


def _unify_types(left: types.Type, right: types.Type) -> Any:
    """Return the vector type to which two operands are promoted, or None if both are scalars."""
    is_float = any(isinstance(getattr(operand, "element", operand), types.Float) for operand in (left, right))
    vector_types = [operand for operand in (left, right) if isinstance(operand, SimdVectorType)]
    return (
        SimdVectorType(vector_types[0].width, types.float64 if is_float else types.int64)
        if vector_types
        else None
    )


def _convert_value(
    context: BaseContext,
    builder: ir.IRBuilder,
    value: ir.Value,
    value_type: types.Type,
    target_type: types.Type,
) -> Any:
    """Emit the conversion of `value` to `target_type`, broadcasting a scalar to a vector."""
    if value_type == target_type or not isinstance(target_type, SimdVectorType):
        return context.cast(builder, value, value_type, target_type)
    llvm_type, int32 = context.get_value_type(target_type), ir.IntType(32)
    if value_type == SimdVectorType(target_type.width, types.boolean):
        return (builder.uitofp if target_type.element == types.float64 else builder.zext)(value, llvm_type)
    undefined = llvm_type(ir.Undefined)
    single_element = builder.insert_element(
        undefined, context.cast(builder, value, value_type, target_type.element), int32(0)
    )
    return builder.shuffle_vector(single_element, undefined, ir.VectorType(int32, target_type.width)(None))


@intrinsic(prefer_literal=True)
def create_zero_vector(_: object, width: types.IntegerLiteral) -> LoweredCall:
    """Return a float64 vector of `width` zeros. `width` is a compile-time constant."""
    vector_type = SimdVectorType(width.literal_value)
    return vector_type(width), lambda context, *_: context.get_value_type(vector_type)(None)


@intrinsic
def load_vector(_: object, pointer: types.CPointer, start_index: types.Type, like: types.Type) -> LoweredCall:
    """Load a vector as wide as `like` from `pointer[start_index:]`, or one element if `like` is a scalar."""
    result_type = _match_width(like, pointer.dtype)

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, llvm_args: Sequence[ir.Value]
    ) -> ir.Value:
        address = builder.gep(llvm_args[0], [llvm_args[1]])
        return builder.load(
            builder.bitcast(address, context.get_value_type(result_type).as_pointer()), align=8
        )

    return result_type(pointer, types.int64, like), codegen


@intrinsic
def store_vector(
    _: object, pointer: types.CPointer, start_index: types.Type, value: types.Type
) -> LoweredCall:
    """Store the vector or scalar `value` at `pointer[start_index:]`."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, llvm_args: Sequence[ir.Value]
    ) -> ir.Value:
        stored = _convert_value(context, builder, llvm_args[2], value, _match_width(value, pointer.dtype))
        address = builder.gep(llvm_args[0], [llvm_args[1]])
        builder.store(stored, builder.bitcast(address, stored.type.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.none(pointer, types.int64, value), codegen


@intrinsic
def get_lane_offsets(_: object, like: types.Type) -> LoweredCall:
    """Return the int64 vector (0, 1, 2, …) as wide as `like`, or 0 if `like` is a scalar."""
    result_type = _match_width(like, types.int64)
    offsets = list(range(result_type.width)) if isinstance(result_type, SimdVectorType) else 0
    return result_type(like), lambda context, *_: context.get_value_type(result_type)(offsets)


@intrinsic
def where(_: object, condition: types.Type, if_true: types.Type, if_false: types.Type) -> LoweredCall:
    """Select elementwise, without branching. The result is float64, and both alternatives are evaluated."""
    result_type = _match_width(condition)

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, llvm_args: Sequence[ir.Value]
    ) -> ir.Value:
        branches = [
            _convert_value(context, builder, llvm_args[i], signature.args[i], result_type) for i in (1, 2)
        ]
        return builder.select(llvm_args[0], *branches)

    return result_type(condition, if_true, if_false), codegen


@intrinsic
def _get_sign_mask(_: object, vector: SimdVectorType) -> LoweredCall:
    """Return an integer whose bit i is set if element i of the int64 `vector` is negative."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, llvm_args: Sequence[ir.Value]
    ) -> ir.Value:
        negative = builder.icmp_signed("<", llvm_args[0], llvm_args[0].type(None))
        return builder.zext(builder.bitcast(negative, ir.IntType(vector.width)), ir.IntType(64))

    return types.int64(vector), codegen


@intrinsic
def sum_vector(_: object, vector: SimdVectorType) -> LoweredCall:
    """Return the sum of the elements of `vector`, by pairwise summation."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, llvm_args: Sequence[ir.Value]
    ) -> ir.Value:
        value, width, int32 = llvm_args[0], vector.width, ir.IntType(32)
        while width > 1:
            width //= 2
            halves = (ir.VectorType(int32, width)(list(range(start, start + width))) for start in (0, width))
            value = builder.fadd(*(builder.shuffle_vector(value, value, half) for half in halves))
        return builder.extract_element(value, int32(0))

    return types.float64(vector), codegen


def _define_operator(operation: Callable[..., object], instruction: str) -> None:
    """Define `operation` on vectors as the LLVM `instruction` or comparison predicate.

    It is lowered directly, which compiles much faster than an `overload`.
    """
    is_comparison = not instruction.isalpha()

    @type_callable(operation)
    def create_typer(_: object) -> Any:
        def infer_result_type(left: types.Type, right: types.Type) -> Any:
            operand_type = _unify_types(left, right)
            return (
                SimdVectorType(operand_type.width, types.boolean)
                if operand_type and is_comparison
                else operand_type
            )

        return infer_result_type

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, llvm_args: Sequence[ir.Value]
    ) -> ir.Value:
        operand_type = _unify_types(*signature.args)
        operands = [
            _convert_value(context, builder, llvm_args[i], signature.args[i], operand_type) for i in (0, 1)
        ]
        is_float = operand_type.element == types.float64
        if is_comparison:
            return (builder.fcmp_ordered if is_float else builder.icmp_signed)(instruction, *operands)
        return getattr(builder, "f" * is_float + instruction)(*operands)

    for operand_types in (
        (SimdVectorType, SimdVectorType),
        (SimdVectorType, types.Number),
        (types.Number, SimdVectorType),
    ):
        lower_builtin(operation, *operand_types)(codegen)


_define_operator(operator.add, "add")
_define_operator(operator.iadd, "add")
_define_operator(operator.sub, "sub")
_define_operator(operator.mul, "mul")
_define_operator(operator.imul, "mul")
_define_operator(operator.truediv, "div")
_define_operator(operator.rshift, "lshr")
_define_operator(operator.gt, ">")
_define_operator(operator.ge, ">=")


@jit_inline
def find_negative_indices(values: IntArray, count: int, indices: IntArray) -> int:
    """Write the indices of the negative elements of `values[:count]` to `indices`, and return their number.

    Collects 64 sign bits at a time and visits only the set bits, so it is fastest if few values are negative.
    `indices` needs the capacity for `count` elements.
    """
    found_count, vectorized_count = 0, count // VECTOR_WIDTH * VECTOR_WIDTH
    for start in range(0, vectorized_count, 64):
        sign_mask = 0
        for offset in range(0, min(64, vectorized_count - start), VECTOR_WIDTH):
            sign_mask |= (
                _get_sign_mask(load_vector(values, start + offset, create_zero_vector(VECTOR_WIDTH)))
                << offset
            )
        while sign_mask:
            indices[found_count] = start + trailing_zeros(sign_mask)
            found_count, sign_mask = found_count + 1, sign_mask & (sign_mask - 1)
    for index in range(vectorized_count, count):
        indices[found_count] = index
        found_count += values[index] < 0
    return found_count


@jit_inline
def find_max_over_arms(values: FloatArray, state: Any, lane: int, zero: SimdVector) -> SimdVector:
    """Return the maximum over arms of `values` [arm, lane], for `lane` or a vector of lanes. NaN is ignored."""
    maximum = zero - math.inf
    for arm in range(state.arm_count):
        disable_unrolling()
        value = load_vector(values, arm * state.lane_count + lane, zero)
        maximum = where(value > maximum, value, maximum)
    return maximum


def vectorize_over_lanes(body: Callable[[Any, int, SimdVector], None]) -> Callable[[Any], None]:
    """Turn `body(state, lane, zero)` into a function of `state` that processes all `state.lane_count` lanes.

    `body` is compiled twice, and the type of `zero` sets its width. It is called with a zero vector for each
    group of `VECTOR_WIDTH` lanes, which starts at `lane`, and then with the scalar 0.0 for each remaining lane.
    """
    inlined_body = jit_inline(body)

    @jit_inline
    def run_all_lanes(state: Any) -> None:
        vectorized_count = state.lane_count // VECTOR_WIDTH * VECTOR_WIDTH
        for start in range(0, vectorized_count, VECTOR_WIDTH):
            inlined_body(state, start, create_zero_vector(VECTOR_WIDTH))
        for lane in range(vectorized_count, state.lane_count):
            inlined_body(state, lane, 0.0)

    return run_all_lanes


@intrinsic
def multiply_add(
    _: object, like: types.Type, total: SimdVectorType, left: types.Type, right: types.Type
) -> LoweredCall:
    """Return `total + left × right`, which may be fused. `left` is a vector or a scalar.

    The vectors' bytes are reinterpreted as the element type of the pointer `like`, so with a float32 pointer
    each holds twice as many elements.
    """

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, llvm_args: Sequence[ir.Value]
    ) -> ir.Value:
        width, int32 = total.width * 64 // like.dtype.bitwidth, ir.IntType(32)
        llvm_type = ir.VectorType(context.get_value_type(like.dtype), width)
        left_factor = llvm_args[2]
        if isinstance(left, types.Float):
            single_element = builder.insert_element(llvm_type(ir.Undefined), left_factor, int32(0))
            left_factor = builder.shuffle_vector(
                single_element, single_element, ir.VectorType(int32, width)(None)
            )
        addend, left_factor, right_factor = (
            builder.bitcast(operand, llvm_type) for operand in (llvm_args[1], left_factor, llvm_args[3])
        )
        product = builder.fmul(left_factor, right_factor, flags=["contract"])
        return builder.bitcast(builder.fadd(addend, product, flags=["contract"]), llvm_args[1].type)

    return total(like, total, left, right), codegen
