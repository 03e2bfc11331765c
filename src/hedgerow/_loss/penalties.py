"""The penalties on the weights of a linear model, and the soft threshold that any L1 term gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow._jit.decorators import inline
from hedgerow._jit.simd import Vector
from hedgerow._jit.typing import Floats, Int64s


@dataclass(frozen=True)
class Penalty:
    """The sum over the weights w of ``l2 * w^2 / 2 + l1 * |w|``, subject to ``w >= lower_bound``.

    Each array has an entry for each weight.
    """

    l2: Floats
    l1: Floats
    lower_bound: Floats  # 0 or -inf

    @classmethod
    def from_strengths(
        cls, n_columns: int, l2: float, l1: float, has_free_intercept: bool, is_positive: bool = False
    ) -> Penalty:
        """Return a penalty with the same `l2` and `l1` for `n_columns` weights, of which the last is the intercept.

        `has_free_intercept` exempts the intercept from both. `is_positive` bounds all the other weights at zero.
        """
        factors = np.ones(n_columns)
        if has_free_intercept:
            factors[-1] = 0
        lower_bound = np.full(n_columns, 0.0 if is_positive else -np.inf)
        lower_bound[-1] = -np.inf
        return cls(l2 * factors, l1 * factors, lower_bound)

    def tile(self, count: int) -> Penalty:
        """Return the penalty on `count` consecutive weight vectors, such as one for each class."""
        return Penalty(np.tile(self.l2, count), np.tile(self.l1, count), np.tile(self.lower_bound, count))

    def take(self, indices: Int64s) -> Penalty:
        """Return the penalty on the weights at `indices`."""
        return Penalty(self.l2[indices], self.l1[indices], self.lower_bound[indices])

    @cached_property
    def is_nonsmooth(self) -> bool:
        """Whether the penalty has an L1 term or a bound, and so is not differentiable at zero."""
        return bool(np.count_nonzero(self.l1) or self.lower_bound[0] == 0)

    def evaluate(self, weights: Floats) -> float:
        """Return the value of the penalty at `weights`."""
        l1_term = self.l1.dot(np.abs(weights)) if self.is_nonsmooth else 0.0
        return float((self.l2 * weights).dot(weights) / 2 + l1_term)

    def compute_l1_change(self, weights: Floats, step: Floats) -> float:
        """Return the increase in the L1 term when `step` is added to `weights`."""
        if not self.is_nonsmooth:
            return 0.0
        return float(self.l1 @ (np.abs(weights + step) - np.abs(weights)))


@inline
def soft_threshold[Value: (float, Vector)](value: Value, threshold: float) -> Value:
    """Return `value` moved toward 0 by `threshold`, or 0 if it is within `threshold` of 0."""
    return value - min(max(value, -threshold), threshold)
