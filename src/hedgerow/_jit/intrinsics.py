"""Scalar machine instructions that Python cannot express."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hedgerow._jit.pipeline import cgutils
from hedgerow._jit.types import emit_item_address


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    """Return the number of set bits in `word`."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit in `word`, or 64 if it is zero."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def shift_right_unsigned(_: Any, word: Any, distance: Any) -> Any:
    """Shift `word` right by `distance` bits, and fill its top with zeros."""
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.lshr(*args)


@intrinsic
def wrapping_add(_: Any, first: Any, second: Any) -> Any:
    """Add modulo 2^64. With `+`, Numba lets LLVM assume that the sum does not overflow."""
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.add(*args)


@intrinsic
def wrapping_subtract(_: Any, first: Any, second: Any) -> Any:
    """Subtract modulo 2^64."""
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.sub(*args)


@intrinsic
def wrapping_multiply(_: Any, first: Any, second: Any) -> Any:
    """Multiply modulo 2^64."""
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.mul(*args)


@intrinsic
def float_to_bits(_: Any, number: Any) -> Any:
    """Reinterpret the float64 `number` as an int64."""
    return types.int64(types.float64), lambda context, builder, signature, args: builder.bitcast(*args, ir.IntType(64))


@intrinsic
def float_from_bits(_: Any, bits: Any) -> Any:
    """Reinterpret the int64 `bits` as a float64."""
    return types.float64(types.int64), lambda context, builder, signature, args: builder.bitcast(*args, ir.DoubleType())


@intrinsic
def select(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` or `if_false` by a conditional move, for a `condition` that the processor cannot predict."""
    result_type = types.float64 if isinstance(if_true, types.Float) else types.int64

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        selected = builder.select(*args)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    return result_type(types.boolean, result_type, result_type), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to load ``array[index]`` into the processor's cache. The index may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(
            emit_item_address(context, builder, array, args[0], args[1], span=0), cgutils.voidptr_t
        )
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])  # read, high locality, data cache

    return types.none(array, types.int64), emit


@intrinsic
def call_function_at(_: Any, function_address: Any) -> Any:
    """Call a C function of no arguments that returns an int."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], ir.FunctionType(cgutils.int32_t, []).as_pointer()), [])

    return types.none(types.int64), emit


@intrinsic
def call_with_addresses(_: Any, function_address: Any, arrays: Any) -> Any:
    """Call a C function that returns nothing, with the address of each array in a tuple."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = [builder.extract_value(array, 0) for array in cgutils.unpack_tuple(builder, args[1])]
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(builder.inttoptr(args[0], function_type.as_pointer()), pointers)

    return types.none(types.int64, arrays), emit


@intrinsic
def store_release(_: Any, words: Any, index: Any, value: Any) -> Any:
    """Write ``words[index]``, so that a thread that reads it with `load_acquire` sees this thread's earlier writes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], emit_item_address(context, builder, words, args[0], args[1]), "release", 8)

    return types.none(words, types.int64, types.int64), emit


@intrinsic
def load_acquire(_: Any, words: Any, index: Any) -> Any:
    """Read ``words[index]``, which another thread writes. An ordinary read could be hoisted out of its loop."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(emit_item_address(context, builder, words, *args), "acquire", 8)

    return types.int64(words, types.int64), emit
