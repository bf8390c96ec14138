"""Intrinsics that control how LLVM vectorises and unrolls a loop.

By default LLVM checks at run time that a loop's pointers do not alias, and does not vectorise if there are many
pointers or indirect indices. It also unrolls short loops until their setup costs more than their iterations.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

# What an `intrinsic` returns: its Numba signature, and the function that emits its LLVM IR.
LoweredCall = tuple[Signature, Callable[..., ir.Value]]


class _DistinctMetadata(ir.MDValue):
    """An LLVM `distinct` metadata node, which is never merged with an equal one. llvmlite has no such class."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, module: ir.Module) -> None:
        super().__init__(module, (), str(len(module.metadata)))

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)


@intrinsic(prefer_literal=True)
def run_simd_loop(
    typing_context: Any, count: types.Type, width: types.IntegerLiteral, body: Any, *arguments: Any
) -> LoweredCall:
    """Call the `jit_inline` function `body(*arguments, i)` for each i in `range(count)`, `width` at a time.

    As with OpenMP's `simd` directive, the caller guarantees that no iteration writes memory that another reads
    or writes. `width` is a compile-time constant. Above 8 it interleaves several vectors, which hides the
    latency of a long dependency chain such as a hash or a polynomial.
    """
    arguments = tuple(map(types.unliteral, arguments))
    body_signature = typing_context.resolve_function_type(body, (*arguments, types.int64), {})
    vector_width = min(width.literal_value, 8)
    loop_options = {
        "llvm.loop.vectorize.width": vector_width,
        "llvm.loop.interleave.count": width.literal_value // vector_width,
    }

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, llvm_args: Sequence[ir.Value]
    ) -> ir.Value:
        module, body_args = builder.module, cgutils.unpack_tuple(builder, llvm_args[3])
        access_group, loop_metadata = _DistinctMetadata(module), _DistinctMetadata(module)
        loop_metadata.operands = (
            loop_metadata,
            module.add_metadata(["llvm.loop.parallel_accesses", access_group]),
            *(module.add_metadata([name, ir.IntType(32)(value)]) for name, value in loop_options.items()),
        )
        with cgutils.for_range(builder, llvm_args[0]) as loop:
            entry_block = builder.block
            context.get_function(body, body_signature)(builder, [*body_args, loop.index])
            latch_block = builder.block
        for instruction in entry_block.instructions:
            if isinstance(instruction, ir.CallInstr):  # Inlining copies this to each load and store.
                instruction.set_metadata("llvm.access.group", access_group)
        latch_block.terminator.set_metadata("llvm.loop", loop_metadata)
        return context.get_dummy_value()

    return types.none(types.int64, width, body, types.StarArgTuple(arguments)), codegen


@intrinsic
def disable_unrolling(_: object) -> LoweredCall:
    """Prevent the enclosing loop from being unrolled or auto-vectorised. This emits no machine instruction."""

    def codegen(context: BaseContext, builder: ir.IRBuilder, *_: object) -> ir.Value:
        empty_asm = builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        empty_asm.attributes.add("convergent")
        return context.get_dummy_value()

    return types.none(), codegen
