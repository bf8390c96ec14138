"""Native structs: named scalars and flat arrays in one allocation, which compiled code accesses by one pointer.

Passing a dozen NumPy arrays between kernels costs more than a whole step of a small bandit, whereas a native
struct takes one register. A kernel whose only argument is a struct can also be called through its address
(`call_kernel`) at almost no cost, so each kernel is compiled once, whichever others it is combined with.

Subclass `NativeStruct`, and annotate each field with one of these types:

- `int`, `float`: a 64-bit scalar that both Python and kernels can assign.
- `FixedInt`, `ConstantTuple`: values that only Python can assign, so that kernels may keep them in registers.
- `FloatArray`, `IntArray`, `UIntArray`: an array inside the allocation. In Python it is a NumPy view. In a
  kernel it is a raw pointer, with no length, bounds check or negative index.
- `ExternalArray`: a pointer to a float64 array outside the allocation, which the struct keeps alive.

The memory consists of 8-byte *slots*. A header comes first, with each scalar and each array's byte offset and
length. The arrays follow, each aligned to a cache line.
"""

import ctypes
import functools
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Self

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel.manager import DataModelManager
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)
from numpy.typing import NDArray

from regretless.core.types import Array, FloatArray
from regretless.jit.loop_hints import LoweredCall

MAX_CONSTANTS = 8
FixedInt = Annotated[int, "fixed"]
ConstantTuple = Annotated[tuple[float, ...], "fixed"]  # Padded with zeros to `MAX_CONSTANTS` numbers.
ExternalArray = Annotated[FloatArray, "shared"]
UIntArray = NDArray[np.uint64]

_ALIGNMENT = 8  # In 8-byte slots: one cache line.
_INT64 = ir.IntType(64)


class _StructField:
    """The descriptor of one field: its header slot, its Numba type, and its access from Python."""

    def __init__(self, name: str, annotation: object, slot: int) -> None:
        self.name, self.slot = name, slot
        self.is_external, self.is_constant_tuple = annotation == ExternalArray, annotation == ConstantTuple
        self.is_array = annotation not in (int, float, FixedInt, ConstantTuple)
        self.is_fixed = annotation not in (int, float)
        self.is_integer = annotation in (int, FixedInt)
        self.dtype = np.dtype(np.int64 if self.is_integer else np.float64)
        if self.is_array and not self.is_external:
            self.dtype = np.dtype(*typing.get_args(annotation))
        # An array takes two slots: its byte offset and its length.
        self.slot_count = MAX_CONSTANTS if self.is_constant_tuple else 2 if self.is_array else 1
        element_type = getattr(types, self.dtype.name)
        self.type = types.CPointer(element_type) if self.is_array else element_type
        if self.is_constant_tuple:
            self.type = types.UniTuple(element_type, MAX_CONSTANTS)

    def __get__(self, struct: NativeStruct, _: object = None) -> Any:
        if self.is_external:
            return struct.references[self.name]
        if self.is_array:
            start = struct.int_view[self.slot] // 8
            return struct.memory[start : start + struct.int_view[self.slot + 1]].view(self.dtype)
        if self.is_constant_tuple:
            return tuple(struct.float_view[self.slot : self.slot + MAX_CONSTANTS])
        return struct.int_view[self.slot] if self.is_integer else struct.float_view[self.slot]

    def __set__(self, struct: NativeStruct, value: Any) -> None:
        if self.is_external:
            struct.references[self.name] = np.ascontiguousarray(value, np.float64)
            struct.int_view[self.slot] = struct.references[self.name].ctypes.data
        elif self.is_array:
            self.__get__(struct)[:] = value
        elif self.is_constant_tuple:
            struct.float_view[self.slot : self.slot + MAX_CONSTANTS] = np.array(
                [*value, *[0] * (MAX_CONSTANTS - len(value))], float
            ).data
        elif self.is_integer:
            struct.int_view[self.slot] = int(value)
        else:
            struct.float_view[self.slot] = value


class NativeStructType(types.Type):
    """The Numba type of one `NativeStruct` subclass. In machine code it is a pointer to the header."""

    def __init__(self, name: str) -> None:
        super().__init__(name)


# Keyed by class name, which is all that a `NativeStructType` stores.
_FIELDS_BY_STRUCT: dict[str, dict[str, _StructField]] = {}


class NativeStruct:
    """Zero-initialised memory for the annotated fields of a subclass.

    Args:
        **lengths: The length of each array field, by name. The default is 0.

    Attributes:
        address: The address of the header, which Python passes to a kernel; see `get_entry_point`.
        memory: The entire allocation, as int64 slots.
    """

    numba_type: ClassVar[NativeStructType]

    def __init_subclass__(cls) -> None:
        if cls.__name__ in _FIELDS_BY_STRUCT:
            raise TypeError(
                f"a NativeStruct named {cls.__name__} is already defined; choose a unique class name"
            )
        fields = _FIELDS_BY_STRUCT[cls.__name__] = {}
        slot = 0
        for name, annotation in cls.__annotations__.items():
            fields[name] = _StructField(name, annotation, slot)
            setattr(cls, name, fields[name])
            slot += fields[name].slot_count
        cls.numba_type = NativeStructType(cls.__name__)

    def __init__(self, **lengths: int) -> None:
        fields = _FIELDS_BY_STRUCT[type(self).__name__]
        header = np.zeros(sum(field.slot_count for field in fields.values()), np.int64)
        end = len(header)
        for name, length in lengths.items():
            start = -(-end // _ALIGNMENT) * _ALIGNMENT
            header[fields[name].slot : fields[name].slot + 2] = 8 * start, length
            end = start + length
        self.references: dict[str, Any] = {}  # Python objects that the struct keeps alive.
        self._allocate(end, np.zeros)
        self.memory[: len(header)] = header

    def _allocate(self, slot_count: int, allocator: Callable[..., Any]) -> None:
        buffer = allocator(slot_count + _ALIGNMENT, np.int64)
        address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))  # Several times faster than `.ctypes`.
        padding = -(address // 8) % _ALIGNMENT
        self.memory: Array = buffer[padding : padding + slot_count]
        self.address: int = address + 8 * padding
        # For scalar access, a memoryview is ten times as fast as an array.
        byte_view = self.memory.data.cast("B")
        self.int_view, self.float_view = byte_view.cast("q"), byte_view.cast("d")

    def clone(self) -> Self:
        """Return a copy, which shares only its `references`. Arrays are stored by offset, so nothing is relocated."""
        copy = object.__new__(type(self))
        copy.references = dict(self.references)
        copy._allocate(len(self.memory), np.empty)
        copy.int_view[:] = self.int_view  # Unlike NumPy, this holds the GIL, which is slow to reacquire.
        return copy


@register_model(NativeStructType)
class _StructDataModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, struct_type: NativeStructType) -> None:
        super().__init__(manager, struct_type, _INT64.as_pointer())


@unbox(NativeStructType)
def _unbox_address(_: NativeStructType, address: Any, c: Any) -> NativeValue:
    return NativeValue(c.builder.bitcast(c.pyapi.long_as_voidptr(address), _INT64.as_pointer()))


@infer_getattr
class _StructAttributeTemplate(AttributeTemplate):
    key = NativeStructType

    def generic_resolve(self, struct_type: NativeStructType, name: str) -> Any:
        return getattr(_FIELDS_BY_STRUCT[struct_type.name].get(name), "type", None)


def _get_slot_pointer(builder: ir.IRBuilder, struct: ir.Value, slot: int, value_type: ir.Type) -> Any:
    return builder.bitcast(builder.gep(struct, [_INT64(slot)], inbounds=True), value_type.as_pointer())


@lower_getattr_generic(NativeStructType)
def _lower_getattr(
    context: BaseContext, builder: ir.IRBuilder, struct_type: NativeStructType, struct: ir.Value, name: str
) -> Any:
    field = _FIELDS_BY_STRUCT[struct_type.name][name]
    result_type = context.get_value_type(field.type)

    def load_slot(slot: int, value_type: ir.Type) -> Any:
        value = builder.load(_get_slot_pointer(builder, struct, slot, value_type))
        if field.is_fixed:
            value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if field.is_constant_tuple:
        return cgutils.pack_array(
            builder, [load_slot(field.slot + i, result_type.element) for i in range(MAX_CONSTANTS)]
        )
    if field.is_array and not field.is_external:
        start = builder.bitcast(struct, cgutils.voidptr_t)
        return builder.bitcast(
            builder.gep(start, [load_slot(field.slot, _INT64)], inbounds=True), result_type
        )
    return load_slot(field.slot, result_type)


@lower_setattr_generic(NativeStructType)
def _lower_setattr(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Sequence[ir.Value],
    name: str,
) -> None:
    field = _FIELDS_BY_STRUCT[signature.args[0].name][name]
    if field.is_fixed:
        raise TypeError(f"field {name} cannot be assigned in a kernel; assign it from Python")
    value = context.cast(builder, arguments[1], signature.args[1], field.type)
    builder.store(value, _get_slot_pointer(builder, arguments[0], field.slot, value.type))


@intrinsic
def offset_pointer(_: object, pointer: types.CPointer, offset: types.Type) -> LoweredCall:
    """Return `pointer` advanced by `offset` elements, the equivalent of `array[offset:]`."""
    return pointer(pointer, types.int64), lambda c, builder, s, llvm_args: builder.gep(
        llvm_args[0], [llvm_args[1]]
    )


@intrinsic
def cast_pointer(_: object, pointer: types.CPointer, dtype: types.NumberClass) -> LoweredCall:
    """Reinterpret `pointer` as a pointer to `dtype`."""
    result_type = types.CPointer(dtype.instance_type)
    return result_type(pointer, dtype), lambda c, builder, s, llvm_args: builder.bitcast(
        llvm_args[0], c.get_value_type(result_type)
    )


@intrinsic
def call_kernel(_: object, address: types.Integer, struct: NativeStructType) -> LoweredCall:
    """Call the kernel at `address` (see `get_kernel_address`) with `struct`, and propagate any exception."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, llvm_args: Sequence[ir.Value]
    ) -> ir.Value:
        convention = context.call_conv
        function_pointer = builder.inttoptr(
            llvm_args[0], convention.get_function_type(types.none, [struct]).as_pointer()
        )
        status, _ = convention.call_function(builder, function_pointer, types.none, [struct], [llvm_args[1]])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, struct), codegen


@functools.cache
def _compile_from_annotations(kernel: Any) -> Any:
    """Compile `kernel` for its parameters' annotations, each of which is `int`, `float` or a struct class."""
    scalar_types = {int: types.int64, float: types.float64}
    hints = [hint for name, hint in kernel.py_func.__annotations__.items() if name != "return"]
    signature = tuple(scalar_types.get(hint) or hint.numba_type for hint in hints)
    kernel.compile(signature)
    return kernel.overloads[signature]


@functools.cache
def get_kernel_address(kernel: Callable[[Any], None] | None) -> int:
    """Compile `kernel` and return its address for `call_kernel`, or 0 if `kernel` is None."""
    if kernel is None:
        return 0
    compiled = _compile_from_annotations(kernel)
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@functools.cache
def get_entry_point(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `kernel` and return its Python entry point, which takes each struct's `address` as an integer."""
    return typing.cast(Callable[..., Any], _compile_from_annotations(kernel).entry_point)


def specialize_kernel(kernel: Any, *example_args: Any) -> Callable[..., Any]:
    """Compile `kernel` for the types of `example_args`, and return an entry point that skips type dispatch.

    Dispatch takes ten times as long as one step of an agent. Without it nothing is checked: each array must
    have its example's dtype and layout, though an `int` may replace a `np.uint64`, and a tuple a named tuple.
    """
    return kernel.compile(tuple(map(numba.typeof, example_args)))


def create_struct_cast(struct_class: type[NativeStruct]) -> Any:
    """Return a function for kernels that casts an integer address to a `struct_class`."""

    @intrinsic
    def cast_address(_: object, address: Any) -> LoweredCall:
        def codegen(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, llvm_args: Sequence[ir.Value]
        ) -> ir.Value:
            return builder.inttoptr(llvm_args[0], context.get_value_type(signature.return_type))

        return struct_class.numba_type(types.int64), codegen

    return cast_address
