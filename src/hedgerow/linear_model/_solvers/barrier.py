"""An interior-point method for a deviance under the identity link, whose optimum may have a mean of zero.

Newton's method stalls at that boundary. So a barrier is added, which is infinite there, and its strength is reduced
until it changes the objective by less than the tolerance.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import override

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.tweedie_risk import TweedieRisk
from hedgerow.linear_model._solvers.newton import SolverResult

_MIN_RELATIVE_STRENGTH = 1e-10
_STRENGTH_RATIO = 0.1  # between consecutive solves


@dataclass(frozen=True, kw_only=True)
class _BarrierRisk(TweedieRisk):
    """Adds ``strength * (r - 1 - ln r)`` to each row's loss, where r is its mean over the mean of y."""

    strength: float
    reference_mean: float  # the mean of y

    @override
    def _evaluate_rows(self, rows: slice, raw_prediction: Floats, gradient: Floats, hessian: Floats) -> float:
        value = super()._evaluate_rows(rows, raw_prediction, gradient, hessian)
        if value == np.inf:
            return value
        means = self.compute_identity_means(raw_prediction, rows)
        ratios = means / self.reference_mean
        row_strengths = self.strength * self.row_weights[rows]
        gradient += row_strengths * (ratios - 1) / means
        hessian += row_strengths / means**2
        return value + float(row_strengths @ (ratios - 1 - np.log(ratios)))


def minimize_with_barrier(
    risk: TweedieRisk,
    minimize: Callable[[TweedieRisk, Floats], SolverResult],
    initial_weights: Floats,
    objective: float,
    tolerance: float,
) -> SolverResult:
    """Return the minimum over positive means, to a relative `tolerance`, given an estimate of its `objective`.

    ``minimize(risk, weights)`` runs Newton's method. Every mean must be positive at `initial_weights`.
    """
    total_weight = risk.communicator.sum(risk.row_weights.sum())
    risk_fields = {field.name: getattr(risk, field.name) for field in fields(risk)}
    weights = initial_weights
    objective_history: list[float] = []
    relative_strength = 1.0
    while True:
        relative_strength *= _STRENGTH_RATIO
        strength = relative_strength * objective / total_weight
        result = minimize(_BarrierRisk(**risk_fields, strength=strength, reference_mean=risk.mean_target), weights)
        weights = result.weights
        objective_history += result.objective_history
        # The suboptimality is at most the barrier's strength times the total weight.
        if relative_strength <= max(tolerance, _MIN_RELATIVE_STRENGTH):
            return replace(result, n_steps=len(objective_history), objective_history=objective_history)
