"""Portable SIMD for kernels, on vectors of eight lanes.

A `Vector` value supports arithmetic, comparisons and bitwise operators, with another of its type or with a
scalar. It is an LLVM vector, so it becomes AVX-512, AVX2 or NEON code as the machine allows. Loads and
stores always move all eight items, so arrays that they touch need `VECTOR_WIDTH` items of padding at the end.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from hedgerow._jit.decorators import inline
from hedgerow._jit.intrinsics import count_trailing_zeros
from hedgerow._jit.pipeline import cgutils, register_call_typing
from hedgerow._jit.types import emit_item_address

VECTOR_WIDTH = 8
BYTE_VECTOR_WIDTH = 128  # lanes loaded from an int8 array
Vector = Any  # for annotations

# The floats around 1.5 * 2^52 are one apart. So adding it rounds a number below 2^51 into the low bits, and adding
# an integer to its bits adds as much to its value.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = 0x4338000000000000


class _VectorType(types.Type):
    def __init__(self, dtype: Any, width: int = VECTOR_WIDTH) -> None:
        self.dtype = dtype
        self.width = BYTE_VECTOR_WIDTH if dtype == types.int8 else width
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype}, {self.width})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(
            manager, vector_type, ir.VectorType(manager.lookup(vector_type.dtype).get_value_type(), vector_type.width)
        )


def shift_right_logical(lanes: Vector, distance: int) -> Vector:
    """Shift each lane right by `distance`, filling with zeros. AVX2 has only this kind of shift for int64."""


def _emit_shuffle(builder: Any, first: Any, second: Any, lane_indices: list[int]) -> Any:
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lane_indices)), lane_indices)
    )


@lower_cast(types.Number, _VectorType)
def _cast_scalar_to_vector(context: Any, builder: Any, scalar: Any, vector_type: _VectorType, value: Any) -> Any:
    zeros = ir.Constant(context.get_value_type(vector_type), None)
    one = builder.insert_element(zeros, context.cast(builder, value, scalar, vector_type.dtype), cgutils.int32_t(0))
    return _emit_shuffle(builder, one, zeros, [0] * vector_type.width)


def _cast_to_vectors(context: Any, builder: Any, argument_types: Any, values: Any) -> tuple[_VectorType, list[Any]]:
    vector_type = _find_vector_type(argument_types)
    return vector_type, [
        context.cast(builder, v, value_type, vector_type) for value_type, v in zip(argument_types, values, strict=True)
    ]


def _find_vector_type(argument_types: Any) -> Any:
    return next((value_type for value_type in argument_types if isinstance(value_type, _VectorType)), None)


def _define_operators(functions: list[Any], emit: Callable[..., Any], returns_mask: bool = False) -> None:
    """Define the binary `functions` on vectors, by ``emit(builder, is_float, left, right)``."""

    def infer_signature(*argument_types: Any) -> Any:
        vector_type = _find_vector_type(argument_types)
        if vector_type is None:
            return None
        result_type = _VectorType(types.boolean, vector_type.width) if returns_mask else vector_type
        return result_type(*map(types.unliteral, argument_types))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type, operands = _cast_to_vectors(context, builder, signature.args, args)
        return emit(builder, vector_type.is_float, *operands)

    for function in functions:
        register_call_typing(function, infer_signature)
        for argument_types in [(_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)]:
            lower_builtin(function, *argument_types)(lower)


def _make_instruction_emitter(on_integers: str, on_floats: str = "") -> Callable[..., Any]:
    return lambda builder, is_float, a, b: getattr(builder, on_floats if is_float else on_integers)(a, b)


def _make_comparison_emitter(symbol: str) -> Callable[..., Any]:
    return lambda builder, is_float, a, b: (builder.fcmp_ordered if is_float else builder.icmp_signed)(symbol, a, b)


def _make_extremum_emitter(symbol: str) -> Callable[..., Any]:
    """Return an emitter of min or max. It takes the second operand only if it wins, so a NaN there is ignored."""
    return lambda builder, is_float, a, b: builder.select(
        _make_comparison_emitter(symbol)(builder, is_float, b, a), b, a
    )


_define_operators([operator.add, operator.iadd], _make_instruction_emitter("add", "fadd"))
_define_operators([operator.sub, operator.isub], _make_instruction_emitter("sub", "fsub"))
_define_operators([operator.mul, operator.imul], _make_instruction_emitter("mul", "fmul"))
_define_operators([operator.truediv], _make_instruction_emitter("", "fdiv"))
_define_operators([operator.and_, operator.iand], _make_instruction_emitter("and_"))
_define_operators([operator.or_, operator.ior], _make_instruction_emitter("or_"))
_define_operators([operator.lshift], _make_instruction_emitter("shl"))
_define_operators([operator.rshift], _make_instruction_emitter("ashr"))
_define_operators([shift_right_logical], _make_instruction_emitter("lshr"))
_define_operators([min], _make_extremum_emitter("<"))
_define_operators([max], _make_extremum_emitter(">"))
for _name, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
    _define_operators([getattr(operator, _name)], _make_comparison_emitter(_symbol), returns_mask=True)


def _emit_vector_address(context: Any, builder: Any, signature: Any, args: Any, vector_type: _VectorType) -> Any:
    first = emit_item_address(context, builder, signature.args[0], args[0], args[1], span=vector_type.width)
    return builder.bitcast(first, context.get_value_type(vector_type).as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Load the eight items of `array` from `start` on, in the array's dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_vector_address(context, builder, signature, args, signature.return_type), align=1)

    return _VectorType(array.dtype)(array, types.int64), emit


@intrinsic
def load_masked(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Load only the first `count` of eight floats of `array` from `start` on. The other lanes are zero."""
    vector_type = _VectorType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = emit_item_address(context, builder, array, args[0], args[1], span=0)
        value_type = context.get_value_type(vector_type)
        counts = context.cast(builder, args[2], types.int64, _VectorType(types.int64))
        mask = builder.icmp_signed("<", ir.Constant(counts.type, list(range(VECTOR_WIDTH))), counts)
        operands = [first, cgutils.int32_t(1), mask, ir.Constant(value_type, None)]
        name = f"llvm.masked.load.v{VECTOR_WIDTH}f{array.dtype.bitwidth}.p0"
        function_type = ir.FunctionType(value_type, [operand.type for operand in operands])
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)

    return vector_type(array, types.int64, types.int64), emit


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    """Store `value`, a vector of the dtype of `array` or a scalar for every lane, from `start` on."""
    vector_type = _VectorType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_vector_address(context, builder, signature, args, vector_type), align=1)

    return types.none(array, types.int64, vector_type), emit


@intrinsic
def gather(_: Any, array: Any, indices: Any, start: Any) -> Any:
    """Load ``array[indices[start + i]]`` for each lane i, for floats, int32 or narrower unsigned integers.

    These are eight scalar loads: on many processors the gather instruction is slower.
    """
    is_float = isinstance(array.dtype, types.Float)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        get_index = context.get_function(operator.getitem, types.int64(indices, types.int64))
        get_item = context.get_function(operator.getitem, array.item_type(array, types.int64))
        lanes = ir.Constant(context.get_value_type(signature.return_type), None)
        for lane in range(VECTOR_WIDTH):
            index = get_index(builder, (args[1], builder.add(args[2], args[2].type(lane))))
            item = get_item(builder, (args[0], index))
            item = item if is_float else builder.trunc(item, cgutils.int32_t)
            lanes = builder.insert_element(lanes, item, cgutils.int32_t(lane))
        return lanes

    return _VectorType(array.dtype if is_float else types.int32)(array, indices, types.int64), emit


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    vector_type = _VectorType(types.unliteral(scalar))
    return vector_type(vector_type), lambda context, builder, signature, args: args[0]


@intrinsic
def make_lane_indices(_: Any) -> Any:
    """Return the int32 vector 0, 1, ... 7."""
    numbers = ir.Constant(ir.VectorType(cgutils.int32_t, VECTOR_WIDTH), list(range(VECTOR_WIDTH)))
    return _VectorType(types.int32)(), lambda *_: numbers


@intrinsic
def where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Take each lane from `if_true` or `if_false`, by `mask`."""
    vector_type = _find_vector_type([if_true, if_false])
    return vector_type(mask, vector_type, vector_type), lambda context, builder, signature, args: builder.select(*args)


def _define_conversion(instruction: str, dtype: Any) -> Any:
    def typer(_: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(args[0], context.get_value_type(signature.return_type))

        return _VectorType(dtype)(lanes), emit

    return intrinsic(typer)


bitcast_to_int = _define_conversion("bitcast", types.int64)
bitcast_to_float = _define_conversion("bitcast", types.float64)
widen = _define_conversion("fpext", types.float64)  # from either type of float


@inline
def to_float(integers: Vector) -> Vector:
    """Convert int64 lanes below 2^51 in magnitude. AVX2 has no instruction for it."""
    return bitcast_to_float(integers + ROUNDER_BITS) - ROUNDER


@inline
def absolute(floats: Vector) -> Vector:
    """Return the magnitude of each float64 lane."""
    return bitcast_to_float(bitcast_to_int(floats) & (2**63 - 1))


def _define_reduction(combine: Callable[..., Any]) -> Any:
    def typer(_: Any, lanes: Any) -> Any:
        result = lanes.dtype if lanes.is_float else types.int64

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            for distance in (4, 2, 1):
                swapped = _emit_shuffle(builder, value, value, [lane ^ distance for lane in range(VECTOR_WIDTH)])
                value = combine(builder, lanes.is_float, value, swapped)
            return context.cast(builder, builder.extract_element(value, cgutils.int32_t(0)), lanes.dtype, result)

        return result(lanes), emit

    return intrinsic(typer)


reduce_min = _define_reduction(_make_extremum_emitter("<"))
reduce_max = _define_reduction(_make_extremum_emitter(">"))
reduce_sum = _define_reduction(_make_instruction_emitter("add", "fadd"))


@intrinsic
def to_bitmask(_: Any, mask: Any) -> Any:
    """Return an integer whose bit i is lane i of `mask`, the result of a comparison."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(VECTOR_WIDTH)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def match_byte_range(_: Any, array: Any, start: Any, first: Any, last: Any) -> Any:
    """Return an integer whose bit i, of 64, is whether the uint8 ``array[start + i]`` is from `first` to `last`."""
    vector_type = _VectorType(types.uint8, 64)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.load(_emit_vector_address(context, builder, signature, args, vector_type), align=1)
        firsts = context.cast(builder, args[2], types.int64, vector_type)
        spans = context.cast(builder, builder.sub(args[3], args[2]), types.int64, vector_type)
        # A value below `first` wraps around, so one unsigned comparison tests both bounds.
        return builder.bitcast(builder.icmp_unsigned("<=", builder.sub(lanes, firsts), spans), ir.IntType(64))

    return types.int64(array, types.int64, types.int64, types.int64), emit


@intrinsic
def add_pair(_: Any, array: Any, start: Any, first: Any, second: Any) -> Any:
    """Add `first` to ``array[start]`` and `second` to the next int64, with one load and one store."""
    vector_type = _VectorType(types.int64, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pair = ir.Constant(context.get_value_type(vector_type), None)
        for lane in range(2):
            pair = builder.insert_element(pair, args[2 + lane], cgutils.int32_t(lane))
        address = _emit_vector_address(context, builder, signature, args, vector_type)
        builder.store(builder.add(builder.load(address, align=1), pair), address, align=1)

    return types.none(array, types.int64, types.int64, types.int64), emit


@intrinsic
def prefix_sum(_: Any, lanes: Any) -> Any:
    """Return an integer vector whose lane i is the sum of lanes 0 to i."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        zeros = ir.Constant(args[0].type, None)
        for half in (1, 2, 4):  # in each group of 2 * half lanes, the upper half gains the lower's total
            lane_indices = [lane // half * half - 1 if lane & half else VECTOR_WIDTH for lane in range(VECTOR_WIDTH)]
            value = builder.add(value, _emit_shuffle(builder, value, zeros, lane_indices))
        return value

    return lanes(lanes), emit


@intrinsic
def extract_lane(_: Any, lanes: Any, index: Any) -> Any:
    """Return the lane at `index`."""
    return lanes.dtype(lanes, types.int64), lambda _context, builder, _sig, args: builder.extract_element(*args)


@intrinsic
def insert_lane(_: Any, lanes: Any, index: Any, value: Any) -> Any:
    """Return a copy of the vector with `value` in the lane at `index`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.insert_element(args[0], args[2], args[1])

    return lanes(lanes, types.int64, lanes.dtype), emit


@intrinsic
def extract_last_lane(_: Any, lanes: Any) -> Any:
    index = cgutils.int32_t(VECTOR_WIDTH - 1)
    return lanes.dtype(lanes), lambda context, builder, signature, args: builder.extract_element(*args, index)


@inline
def find_first_at_least(values: Any, start: int, lower_bound: float) -> int:
    """Return the first index from `start` on at which `values` is at least `lower_bound`. There must be one."""
    block_start = start - VECTOR_WIDTH
    matches = 0
    while not matches:
        block_start += VECTOR_WIDTH
        matches = to_bitmask(load(values, block_start) >= lower_bound)
    return block_start + count_trailing_zeros(matches)
