"""Fixed-point arithmetic. Sums of scaled integers are exact, so they do not depend on the order of their terms."""

from hedgerow._jit.decorators import inline
from hedgerow._jit.intrinsics import float_from_bits, float_to_bits
from hedgerow._jit.simd import ROUNDER, ROUNDER_BITS, Vector, bitcast_to_int
from hedgerow._jit.simd_math import multiply_add

LOW_LIMB_SCALE = 2.0**30  # the number of units of the low limb in one unit of the high limb
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023


@inline
def round_to_integer(value: float) -> int:
    """Return the integer nearest to `value`, whose magnitude must be below 2^51."""
    return float_to_bits(value + ROUNDER) - ROUNDER_BITS


@inline
def round_to_integers(values: Vector) -> Vector:
    """Apply `round_to_integer` to each lane of `values`."""
    return bitcast_to_int(values + ROUNDER) - ROUNDER_BITS


@inline
def round_products(values: Vector, scale: float) -> Vector:
    """Apply `round_to_integers` to `values` times `scale`. That is a power of two, so fusing it changes no bit."""
    return bitcast_to_int(multiply_add(values, scale, ROUNDER)) - ROUNDER_BITS


@inline
def extract_low_limbs(values: Vector) -> Vector:
    """Return the scaled rounding error of `values`, a number or a vector, so that tiny terms count beside huge ones."""
    return (values - ((values + ROUNDER) - ROUNDER)) * LOW_LIMB_SCALE


@inline
def compute_fixed_point_scale(total: float, bits: int) -> float:
    """Return the power of two that scales `total` into [2^(bits - 1), 2^bits), clipped to the normal floats."""
    exponent = (float_to_bits(total) >> _MANTISSA_BITS) - _EXPONENT_BIAS
    biased_exponent = _EXPONENT_BIAS + bits - 1 - exponent
    return float_from_bits(max(1, min(biased_exponent, 2 * _EXPONENT_BIAS)) << _MANTISSA_BITS)
