"""Sums and quantiles over rows that have the same bits for any order of the rows and any division among processes."""

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.intrinsics import select
from hedgerow._jit.simd import VECTOR_WIDTH, absolute, add_pair, load, reduce_max, reduce_sum, splat
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._parallel.communicator import Communicator
from hedgerow._utils.fixed_point import (
    LOW_LIMB_SCALE,
    compute_fixed_point_scale,
    extract_low_limbs,
    round_to_integer,
    round_to_integers,
)

_HIGH_LIMB_BITS = 31  # so that the sum of 2^31 rows cannot overflow
_MAX_SCALE = 2.0**1000
_SIGN_BIT = 2**63
# A kernel takes an empty array in place of None.
_SINGLE_GROUP = np.zeros(0, np.int64)
_NO_LIMBS = np.zeros(0, np.int64)
_UNIT_WEIGHTS = np.zeros(0)


def compute_group_sums(
    values: Array, groups: Array, n_groups: int, communicator: Communicator, weights: Floats = _UNIT_WEIGHTS
) -> Floats:
    """Return the sum of `values` times `weights` in each of `n_groups`, as `np.bincount` does with `groups`.

    Each term is rounded to 61 bits of the largest term in its group, and the terms are added as integers.
    """
    values = np.ascontiguousarray(values, np.float64)
    weights = np.ascontiguousarray(weights, np.float64)
    groups = np.ascontiguousarray(groups, np.int64)
    max_terms = np.zeros(n_groups)
    _reduce_terms(values, weights, groups, max_terms, _NO_LIMBS)
    scales = communicator.max(max_terms)
    limbs = np.zeros(2 * n_groups, np.int64)
    _reduce_terms(values, weights, groups, scales, limbs)
    limbs = communicator.sum(limbs)
    return (limbs[::2] + limbs[1::2] / LOW_LIMB_SCALE) / scales


def compute_exact_sum(values: Array, communicator: Communicator, weights: Floats = _UNIT_WEIGHTS) -> float:
    """Return the sum of `values` times `weights` over the rows of every process."""
    return float(compute_group_sums(values, _SINGLE_GROUP, 1, communicator, weights)[0])


def compute_exact_mean(values: Array, weights: Floats, communicator: Communicator) -> float:
    """Return the mean of `values` under `weights` over the rows of every process."""
    return compute_exact_sum(values, communicator, weights) / compute_exact_sum(weights, communicator)


def compute_weighted_quantile(values: Floats, weights: Floats, quantile: float, communicator: Communicator) -> float:
    """Return the least of `values` at which the cumulative `weights` reach the fraction `quantile` of their total.

    This is a radix select: it finds the result a byte at a time, so processes exchange only 256 sums for each byte.
    """
    is_used = weights > 0
    bits = (values[is_used] + 0.0).view(np.int64)  # adding zero turns -0.0 into 0.0
    keys = (bits ^ ((bits >> 63) | -_SIGN_BIT)).view(np.uint64)  # in the same order as the values
    weights = weights[is_used]
    remaining_weight = quantile * compute_exact_sum(weights, communicator) * (1 - 1e-12)
    prefix = 0
    for shift in range(56, -1, -8):
        digits = (keys >> shift).astype(np.uint8)
        digit_weights = compute_group_sums(weights, digits, 256, communicator)
        cumulative_weights = np.cumsum(digit_weights)
        is_reached = cumulative_weights >= min(remaining_weight, cumulative_weights[-1])
        digit = int(np.argmax((digit_weights > 0) & is_reached))
        if digit:
            remaining_weight -= cumulative_weights[digit - 1]
        prefix = (prefix << 8) | digit
        has_digit = digits == digit
        keys = keys[has_digit]
        weights = weights[has_digit]
    flipped_bits = _SIGN_BIT if prefix & _SIGN_BIT else 2**64 - 1
    return float(np.uint64(prefix ^ flipped_bits).view(np.float64))


@kernel
def _reduce_terms(values: Floats, weights: Floats, groups: Int64s, scales: Floats, limbs: Int64s) -> None:
    """Replace each group's largest term in `scales` by its scale, and add each row's scaled term to its `limbs`.

    If `limbs` is empty, write the largest magnitude of each group's terms to `scales` instead. One kernel does both,
    so that only one is compiled.
    """
    for group in range(len(limbs) // 2):
        scales[group] = min(compute_fixed_point_scale(scales[group], _HIGH_LIMB_BITS), _MAX_SCALE)
    max_terms = splat(0.0)
    high_sums = splat(0)
    low_sums = splat(0)
    # With one group, whole vectors are reduced in registers.
    first_scalar_row = 0 if len(groups) else len(values) - len(values) % VECTOR_WIDTH
    for row in range(0, first_scalar_row, VECTOR_WIDTH):
        terms = load(values, row) * load(weights, row) if len(weights) else load(values, row)
        max_terms = max(max_terms, absolute(terms))
        high_sums += round_to_integers(terms * scales[0])
        low_sums += round_to_integers(extract_low_limbs(terms * scales[0]))
    if first_scalar_row and len(limbs):
        add_pair(limbs, 0, reduce_sum(high_sums), reduce_sum(low_sums))
    elif first_scalar_row:
        scales[0] = reduce_max(max_terms)

    for row in range(first_scalar_row, len(values)):
        term = values[row] * (weights[row] if len(weights) else 1.0)
        group = groups[row] if len(groups) else 0
        if len(limbs):
            term *= scales[group]
            add_pair(limbs, 2 * group, round_to_integer(term), round_to_integer(extract_low_limbs(term)))
        else:
            scales[group] = select(abs(term) > scales[group], abs(term), scales[group])
