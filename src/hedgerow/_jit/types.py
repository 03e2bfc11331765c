"""The types of kernel arguments: an array is a bare buffer, and a dataclass is a pointer to a struct.

Numba's own arrays carry a reference count, strides and a test for negative indices, and its tuples are
copied at every call. A tree has tens of thousands of tiny nodes, where that costs more than the arithmetic,
and it doubles the time to compile. So inside a kernel:

- An array is one-dimensional and contiguous. It offers ``len(a)``, ``a[i]`` and ``a[start:stop]``, with no
  negative indices. Integers of any width are read as int64. Set ``NUMBA_BOUNDSCHECK=1`` to check bounds.
- A dataclass is shared by reference, and its fields can be assigned. Python does not see those assignments.
"""

import dataclasses
import functools
import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from hedgerow._jit.pipeline import cgutils, register_attribute_typing, register_call_typing

_SCALAR_TYPES = {bool: types.boolean, int: types.int64, float: types.float64}
# In NumPy's stable C interface, these follow an array's object header: its data, rank and shape.
_ARRAY_HEADER = ir.LiteralStructType([cgutils.voidptr_t, cgutils.int32_t, cgutils.intp_t.as_pointer()])


class Buffer(types.Type):
    """The type of a flat, contiguous array inside a kernel: a pointer and a length."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Buffer({dtype})")

    @property
    def item_type(self) -> Any:
        """The type that indexing returns."""
        return types.int64 if isinstance(self.dtype, types.Integer) else self.dtype


class Struct(types.Type):
    """The type of an instance of the dataclass `python_class` inside a kernel: a pointer to its `fields`."""

    def __init__(self, python_class: type, fields: dict[str, Any]) -> None:
        self.python_class = python_class
        self.fields = fields
        super().__init__(f"{python_class.__module__}.{python_class.__name__}{fields}")

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return self.python_class.__name__, (self._code,)  # the full name would make very long symbols


class CachedType:
    """A base for a large dataclass whose fields keep their types, so that its Numba type is computed only once.

    Under ``NUMBA_BOUNDSCHECK=1`` the type is computed at every call, and a change is an error.
    """

    __slots__ = ("_numba_type",)
    _numba_type: Any


def describe_argument(value: Any) -> Any:
    """Return a cheap, hashable description of everything about `value` that compiled code depends on."""
    value_class: Any = type(value)
    if isinstance(value, np.ndarray):
        if value.ndim != 1 or not value.flags.c_contiguous:
            raise TypeError("A kernel takes only flat, contiguous arrays.")
        return value.dtype
    if value_class in _SCALAR_TYPES:
        return value_class
    if isinstance(value, np.generic):
        return type(value.item())
    if isinstance(value, CachedType):
        if not hasattr(value, "_numba_type"):
            value._numba_type = to_numba_type(_describe_fields(value))
        elif numba.config.BOUNDSCHECK and to_numba_type(_describe_fields(value)) != value._numba_type:
            raise TypeError(f"A field of this {type(value).__name__} has changed its type since its first kernel call.")
        return value._numba_type
    return _describe_fields(value)


def _describe_fields(value: Any) -> tuple[Any, ...]:
    value_class: Any = type(value)
    return value_class, *[describe_argument(getattr(value, name)) for name in _list_compound_fields(value_class)]


@functools.cache
def _list_compound_fields(value_class: type) -> list[str]:
    """Return the names of the fields of `value_class` whose types depend on their values: arrays and dataclasses."""
    return [field.name for field in dataclasses.fields(value_class) if field.type not in _SCALAR_TYPES]


@functools.cache
def to_numba_type(description: Any) -> Any:
    """Convert what `describe_argument` returned into a Numba type. Scalar fields take the type of their annotation."""
    if isinstance(description, Struct):
        return description
    if isinstance(description, np.dtype):
        return Buffer(numba.from_dtype(description))
    if not isinstance(description, tuple):
        return _SCALAR_TYPES[description]
    value_class, *field_descriptions = description
    descriptions = dict(zip(_list_compound_fields(value_class), field_descriptions, strict=True))
    return Struct(
        value_class, {f.name: to_numba_type(descriptions.get(f.name, f.type)) for f in dataclasses.fields(value_class)}
    )


@register_model(Buffer)
class _BufferModel(models.StructModel):
    def __init__(self, manager: Any, buffer: Buffer) -> None:
        super().__init__(manager, buffer, [("data", types.voidptr), ("size", types.int64)])


register_model(Struct)(models.OpaqueModel)


def emit_item_address(context: Any, builder: Any, buffer: Buffer, value: Any, index: Any, span: int = 1) -> Any:
    """Emit the address of `span` items that begin at `index`."""
    if span and context.enable_boundscheck:
        for bound in (index, builder.add(index, index.type(span - 1))):
            cgutils.do_boundscheck(context, builder, bound, builder.extract_value(value, 1))
    item = context.get_data_type(buffer.dtype)
    return builder.gep(builder.bitcast(builder.extract_value(value, 0), item.as_pointer()), [index])


def _make_buffer(context: Any, builder: Any, buffer: Buffer, data: Any, size: Any) -> Any:
    result = context.make_helper(builder, buffer)
    result.data = builder.bitcast(data, cgutils.voidptr_t)
    result.size = size
    return result._getvalue()


@unbox(Buffer)
def _unbox_buffer(buffer: Buffer, array: Any, c: Any) -> Any:
    # The caller holds the array for the whole call, so its memory outlives the buffer.
    header = c.builder.load(cgutils.pointer_add(c.builder, array, object.__basicsize__, _ARRAY_HEADER.as_pointer()))
    data, _, shape = cgutils.unpack_tuple(c.builder, header, 3)
    return NativeValue(_make_buffer(c.context, c.builder, buffer, data, c.builder.load(shape)))


def _get_attribute(c: Any, instance: Any, name: str) -> Any:
    """Emit ``getattr(instance, name)``. The string is created once, as that would take most of a call's time."""
    address = cgutils.add_global_variable(c.builder.module, c.pyapi.pyobj, f"name_{name}")
    address.linkage = "internal"
    address.initializer = c.pyapi.get_null_object()
    with cgutils.if_unlikely(c.builder, cgutils.is_null(c.builder, c.builder.load(address))):
        c.builder.store(c.pyapi.string_from_string(c.context.insert_const_string(c.builder.module, name)), address)
    return c.pyapi.object_getattr(instance, c.builder.load(address))


def _emit_field_address(context: Any, builder: Any, struct: Struct, pointer: Any, name: str) -> Any:
    typed_pointer = builder.bitcast(pointer, _get_struct_layout(context, struct).as_pointer())
    return cgutils.gep_inbounds(builder, typed_pointer, 0, list(struct.fields).index(name))


def _get_struct_layout(context: Any, struct: Struct) -> Any:
    return ir.LiteralStructType([context.get_data_type(field) for field in struct.fields.values()])


@unbox(Struct)
def _unbox_struct(struct: Struct, instance: Any, c: Any) -> Any:
    pointer = c.builder.bitcast(
        cgutils.alloca_once(c.builder, _get_struct_layout(c.context, struct)), cgutils.voidptr_t
    )
    for name, field in struct.fields.items():
        attribute = _get_attribute(c, instance, name)
        address = _emit_field_address(c.context, c.builder, struct, pointer, name)
        c.context.pack_value(c.builder, field, c.unbox(field, attribute).value, address)
        c.pyapi.decref(attribute)
    return NativeValue(pointer, is_error=c.pyapi.c_api_error())


register_attribute_typing(Struct, lambda struct, name: struct.fields.get(name))


@lower_getattr_generic(Struct)
def _get_field(context: Any, builder: Any, struct: Struct, pointer: Any, name: str) -> Any:
    address = _emit_field_address(context, builder, struct, pointer, name)
    return context.unpack_value(builder, struct.fields[name], address)


@lower_setattr_generic(Struct)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    struct = signature.args[0]
    field = signature.args[0].fields[name]
    value = context.cast(builder, args[1], signature.args[1], field)
    context.pack_value(builder, field, value, _emit_field_address(context, builder, struct, args[0], name))


def _infer_buffer_signature(*argument_types: Any) -> Any:
    """Return the signature of `len`, a slice, an item's read or its write, by the types of the arguments."""
    match argument_types:
        case [Buffer() as buffer]:
            return types.int64(buffer)
        case [Buffer() as buffer, types.SliceType()]:
            return buffer(buffer, types.slice2_type)
        case [Buffer() as buffer, types.Integer()]:
            return buffer.item_type(buffer, types.int64)
        case [Buffer() as buffer, types.Integer(), _]:
            return types.none(buffer, types.int64, buffer.item_type)
    return None


for _function in (len, operator.getitem, operator.setitem):
    register_call_typing(_function, _infer_buffer_signature)


@lower_builtin(len, Buffer)
def _get_length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)


@lower_builtin(operator.getitem, Buffer, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    buffer = signature.args[0]
    value = context.unpack_value(builder, buffer.dtype, emit_item_address(context, builder, buffer, *args))
    return context.cast(builder, value, buffer.dtype, buffer.item_type)


@lower_builtin(operator.setitem, Buffer, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    buffer = signature.args[0]
    value = context.cast(builder, args[2], buffer.item_type, buffer.dtype)
    context.pack_value(builder, buffer.dtype, value, emit_item_address(context, builder, buffer, args[0], args[1]))
    return context.get_dummy_value()


@intrinsic
def extend_into_padding(_: Any, buffer: Buffer, n_items: Any) -> Any:
    """Return `buffer` lengthened by `n_items`, which the array that it was sliced from must have."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.insert_value(args[0], builder.add(builder.extract_value(args[0], 1), args[1]), 1)

    return buffer(buffer, types.int64), emit


@lower_builtin(operator.getitem, Buffer, types.SliceType)
def _get_slice(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    buffer = signature.args[0]
    bounds = context.make_helper(builder, signature.args[1], args[1])
    size = builder.extract_value(args[0], 1)
    stop = builder.select(builder.icmp_signed("<", bounds.stop, size), bounds.stop, size)
    data = emit_item_address(context, builder, buffer, args[0], bounds.start, span=0)
    return _make_buffer(context, builder, buffer, data, builder.sub(stop, bounds.start))
