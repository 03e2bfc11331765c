"""The quadratic program that every SVM solves, and its solution.

    minimize   b' K b / 2 - y' b + epsilon |b|_1     subject to   lower <= b <= upper   and   sum b = 0

K is the kernel matrix, and b holds each row's signed dual coefficient. In classification, y is 1 or -1, epsilon is 0,
and one of each row's bounds is 0. In regression, the bounds are -C and C. The decision function is
f(x) = sum b_i k(x_i, x) + intercept.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.typing import Array, Bools, Floats


@dataclass(frozen=True)
class SvmProblem:
    """The targets and the bounds of a binary classification or a regression. Each array has shape (n_rows,)."""

    y: Floats
    lower_bounds: Floats
    upper_bounds: Floats
    epsilon: float = 0.0

    @classmethod
    def from_labels(cls, is_positive: Bools, costs: Floats) -> Self:
        """Return the classification problem in which `costs` is each row's weight times C."""
        y = 2.0 * is_positive - 1
        signed_costs = y * costs
        return cls(y, np.minimum(signed_costs, 0), np.maximum(signed_costs, 0))

    @classmethod
    def from_targets(cls, y: Floats, costs: Floats, epsilon: float) -> Self:
        """Return the regression problem in which `costs` is each row's weight times C."""
        return cls(y, -costs, costs, float(epsilon))

    @classmethod
    def concatenate(cls, problems: list[Self]) -> Self:
        """Return the rows of all the `problems`, which must have the same epsilon."""
        if len(problems) == 1:
            return problems[0]
        return cls(
            np.concatenate([problem.y for problem in problems]),
            np.concatenate([problem.lower_bounds for problem in problems]),
            np.concatenate([problem.upper_bounds for problem in problems]),
            problems[0].epsilon,
        )

    def take_rows(self, rows: Array | slice) -> Self:
        """Return the problem restricted to `rows`, which are indices, a mask or a slice."""
        return type(self)(self.y[rows], self.lower_bounds[rows], self.upper_bounds[rows], self.epsilon)

    @property
    def has_both_signs(self) -> bool:
        """Whether some coefficient may be positive and some may be negative. Otherwise all must be zero."""
        return bool(np.count_nonzero(self.upper_bounds) and np.count_nonzero(self.lower_bounds))

    @property
    def costs(self) -> Floats:
        """Each row's weight times C."""
        return np.maximum(self.upper_bounds, -self.lower_bounds)

    def compute_losses(self, raw_prediction: Floats, power: int = 1) -> Floats:
        """Return each row's cost * slack ** `power` at `raw_prediction`. They are 0 for a hard margin."""
        residuals = self.y - raw_prediction
        # In classification, a residual on the correct side of the margin points to the bound that is 0.
        costs = np.where(residuals > 0, self.upper_bounds, -self.lower_bounds)
        if costs.max(initial=0) == np.inf:
            return np.zeros(len(costs))
        return costs * np.maximum(np.abs(residuals) - self.epsilon, 0) ** power

    def compute_linear_terms(self, coefficients: Floats) -> Floats:
        """Return each row's y b - epsilon |b| for b = `coefficients`. The dual is their sum minus b' K b / 2."""
        return self.y * coefficients - self.epsilon * np.abs(coefficients)


@dataclass(frozen=True, kw_only=True)
class SvmSolution:
    """A solver's result for one `SvmProblem`."""

    coefficients: Floats  # (n_rows,): the signed dual coefficients
    intercept: float
    squared_norm: float  # |w|^2 in the kernel's feature space
    primal_objective: float
    dual_objective: float  # as a maximization, so it is at most the primal objective
    violation: float = 0.0  # the largest violation of the KKT conditions, in units of y
    n_steps: int = 0
    is_converged: bool = True
    weights: Floats | None = None  # from a linear solver only: one for each column of its design matrix
