"""Vector arithmetic in float32 or float64 that uses fused multiply-add, so its last bit varies between processors."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from hedgerow._jit.decorators import inline
from hedgerow._jit.pipeline import cgutils
from hedgerow._jit.simd import ROUNDER, VECTOR_WIDTH, Vector, bitcast_to_float, bitcast_to_int, splat, to_float

_BITS_OF_SQRT_HALF = 0x3FE6A09E667F3BCD
_LOG_TERMS = tuple(2 / odd for odd in range(1, 21, 2))
_EXP_TERMS = tuple(1 / math.factorial(power) for power in range(14))


def _emit_fma(builder: Any, *operands: Any) -> Any:
    vector_type = operands[0].type
    name = f"llvm.fmuladd.v{VECTOR_WIDTH}{vector_type.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector_type, [vector_type] * 3), name)
    return builder.call(function, operands)


@intrinsic
def multiply_add(_: Any, vector: Any, factor: Any, addend: Any) -> Any:
    """Return ``vector * factor + addend``."""
    return vector(vector, vector, vector), lambda context, builder, signature, args: _emit_fma(builder, *args)


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """Return 2^x for x up to 127, to a relative 3e-7 or 1e-14. x is clamped below, so that products stay normal.

    With k the nearest integer, 2^x = 2^k 2^(x - k). Adding 1.5 * 2^mantissa leaves k in a float's low bits.
    """
    n_bits = vector.dtype.bitwidth
    mantissa_bits, min_exponent, n_terms = (23, -60.0, 7) if n_bits == 32 else (52, -500.0, 12)
    terms = [math.log(2) ** power / math.factorial(power) for power in range(n_terms)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = args[0].type
        integer_type = ir.VectorType(ir.IntType(n_bits), VECTOR_WIDTH)
        lower_bound, rounder, *series = (
            ir.Constant(vector_type, [value] * VECTOR_WIDTH) for value in (min_exponent, 1.5 * 2**mantissa_bits, *terms)
        )
        x = builder.select(builder.fcmp_ordered(">", args[0], lower_bound), args[0], lower_bound)
        shifted = builder.fadd(x, rounder)
        remainder = builder.fsub(x, builder.fsub(shifted, rounder))
        while len(series) > 1:  # Estrin's scheme
            pairs = zip(series[::2], series[1::2], strict=False)
            series = [_emit_fma(builder, high, remainder, low) for low, high in pairs] + series[len(series) // 2 * 2 :]
            remainder = builder.fmul(remainder, remainder)
        [value] = series
        exponent = builder.shl(
            builder.bitcast(shifted, integer_type), ir.Constant(integer_type, [mantissa_bits] * VECTOR_WIDTH)
        )
        return builder.bitcast(builder.add(builder.bitcast(value, integer_type), exponent), vector_type)

    return vector(vector), emit


@inline
def _evaluate_polynomial(x: Vector, terms: tuple[float, ...], first: int) -> Vector:
    """Return the sum of ``terms[first + i] * x**i``, which has an even number of terms.

    The even and the odd powers are two independent chains of Horner's rule, which halves the latency.
    """
    square = x * x
    even_sum = splat(terms[len(terms) - 2])
    odd_sum = splat(terms[len(terms) - 1])
    for index in range(len(terms) - 4, first - 1, -2):
        even_sum = multiply_add(even_sum, square, terms[index])
        odd_sum = multiply_add(odd_sum, square, terms[index + 1])
    return multiply_add(odd_sum, x, even_sum)


@inline
def log(x: Vector) -> Vector:
    """Return the natural logarithm of positive, normal float64 lanes, to within a few ulps.

    With x = 2^e m and m in [sqrt(1/2), sqrt(2)), ln x = e ln 2 + 2 atanh(s), where s = (m - 1) / (m + 1).
    As |s| < 0.172, ten terms of atanh(s) = s + s^3/3 + s^5/5 + ... reach full precision.
    """
    exponent = (bitcast_to_int(x) - _BITS_OF_SQRT_HALF) >> 52
    mantissa = bitcast_to_float(bitcast_to_int(x) - (exponent << 52))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return multiply_add(s, _evaluate_polynomial(s * s, _LOG_TERMS, 0), to_float(exponent) * 0.6931471805599453)


@inline
def exp(x: Vector) -> Vector:
    """Return the exponential of float64 lanes from -700 to 700, to within a few ulps.

    With x = k ln 2 + r and |r| <= (ln 2) / 2, exp(x) = 2^k exp(r), and 14 terms of the series reach full precision.
    """
    shifted = multiply_add(x, 1.4426950408889634, ROUNDER)  # which leaves k in the low bits
    k = shifted - ROUNDER
    # ln 2 is in two parts, the first with trailing zero bits.
    r = multiply_add(k, -1.9082149292705877e-10, multiply_add(k, -0.6931471803691238, x))
    series = 1.0 + multiply_add(r * r, _evaluate_polynomial(r, _EXP_TERMS, 2), r)
    return bitcast_to_float(bitcast_to_int(series) + (bitcast_to_int(shifted) << 52))
