"""The proximal Newton method for a loss of the raw predictions X w, plus a penalty on w.

Each step minimizes a quadratic model of the loss plus the exact penalty. The decrease that the model predicts estimates
the suboptimality whatever the units of the columns, so it is the stopping criterion.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.empirical_risk import EmpiricalRisk, LossEvaluation
from hedgerow._loss.penalties import Penalty
from hedgerow._loss.tweedie_risk import TweedieRisk
from hedgerow.linear_model._solvers.multinomial import DesignOperator
from hedgerow.linear_model._solvers.newton_step import NewtonStepSolver

_MAX_LINE_SEARCH_TRIAL_COUNT = 60


@dataclass
class SolverResult:
    """The current iterate of a solver, and finally its result."""

    weights: Floats
    evaluation: LossEvaluation  # of the empirical risk at `weights`
    objective: float
    suboptimality: float = np.inf  # an estimate of the objective minus its minimum
    n_steps: int = 0
    is_converged: bool = False
    objective_history: list[float] = field(default_factory=list)  # after each step


def predict_decrease(penalty: Penalty, weights: Floats, gradient: Floats, step: Floats) -> float:
    """Return the first-order decrease of the objective along `step`. `gradient` includes the L2 term of `penalty`."""
    decrease = -(float(gradient.dot(step)) + penalty.compute_l1_change(weights, step))
    if not math.isfinite(decrease):
        raise ValueError("The values in X or y are too large: their sums of squares overflow. Rescale them.")
    return decrease


def minimize_newton(
    operator: DesignOperator,
    risk: EmpiricalRisk,
    penalty: Penalty,
    initial_weights: Floats,
    tolerance: float,
    max_steps: int,
    raw_prediction: Floats | None = None,
    step_solver: NewtonStepSolver | None = None,
    step_callback: Callable[[], None] = lambda: None,
) -> SolverResult:
    """Minimize `risk` of ``operator.matvec(w)`` plus `penalty` over w, starting from `initial_weights`.

    It stops when the estimated suboptimality is at most `tolerance` times the objective, or after `max_steps`.
    `raw_prediction` is that of `initial_weights`, if it is known. A `step_solver` can carry its caches between calls.
    `step_callback` is called after each step.
    """
    step_solver = step_solver or NewtonStepSolver(operator)
    if raw_prediction is None:
        raw_prediction = step_solver.matvec(initial_weights) if initial_weights.any() else np.zeros(len(operator))
    evaluation = risk.evaluate(raw_prediction)
    result = SolverResult(initial_weights, evaluation, evaluation.value + penalty.evaluate(initial_weights))
    min_tolerance = 1e-16 * abs(result.objective)  # in case the minimum is zero
    while not result.is_converged and result.n_steps < max_steps:
        operator.pool.raise_if_cancelled()
        weights = result.weights
        previous_objective = result.objective
        gradient = operator.rmatvec(result.evaluation.gradient) + penalty.l2 * weights
        absolute_tolerance = max(tolerance * abs(previous_objective), min_tolerance)
        step = _compute_step(result, operator, step_solver, penalty, gradient, absolute_tolerance)
        decrease = predict_decrease(penalty, weights, gradient, step)
        result.suboptimality = max(0.0, decrease)
        result.n_steps += 1
        result.is_converged = decrease <= absolute_tolerance or step_solver.has_reached_minimum
        if decrease > 0:
            _run_line_search(result, risk, penalty, step, step_solver.matvec(step), decrease)
        result.objective_history.append(result.objective)
        step_callback()
        rounding_error = evaluation.rounding_error
        if previous_objective - result.objective <= 4e-16 * abs(previous_objective) + rounding_error:
            # Rounding error hides any further decrease.
            loose_tolerance = max(absolute_tolerance, 1e-9 * abs(previous_objective), 1e3 * min_tolerance)
            result.is_converged = decrease <= loose_tolerance + 10 * rounding_error
            break
    return result


def _compute_step(
    result: SolverResult,
    operator: DesignOperator,
    step_solver: NewtonStepSolver,
    penalty: Penalty,
    gradient: Floats,
    tolerance: float,
) -> Floats:
    """Return the next step from `result`, which is the same in every process.

    A short step hardly changes the Hessian. So after one, the previous Hessian serves for a final step whose decrease
    is far below the absolute `tolerance`.
    """
    broadcast = operator.communicator.broadcast
    weights = result.weights
    if result.suboptimality <= 100 * tolerance:
        step = step_solver.compute_chord_step(weights, gradient)
        if step is not None:
            step = broadcast(step)
            if predict_decrease(penalty, weights, gradient, step) <= tolerance / 100:
                return step
    row_hessian = result.evaluation.hessian
    return broadcast(step_solver.compute_step(penalty, weights, gradient, row_hessian, tolerance, result.objective))


def _run_line_search(
    result: SolverResult, risk: EmpiricalRisk, penalty: Penalty, step: Floats, prediction_step: Floats, decrease: float
) -> None:
    """Move `result` along `step`, whose predicted decrease is `decrease`, to where the derivative is nearly zero.

    `prediction_step` is its change in the raw predictions. The length is found by Newton's method within a bracket. A
    nonsmooth penalty needs a full step to reach its exact zeros, so in that case the length is only halved until it
    satisfies the Armijo condition.
    """
    initial_weights = result.weights
    initial_prediction = result.evaluation.raw_prediction
    initial_objective = result.objective
    rounding_error = 1e-15 * abs(initial_objective) + result.evaluation.rounding_error
    length = 1.0
    lower_bound = 0.0
    upper_bound = np.inf
    for _ in range(_MAX_LINE_SEARCH_TRIAL_COUNT):
        weights = initial_weights + length * step
        evaluation = risk.evaluate(initial_prediction, prediction_step, length)
        objective = evaluation.value + penalty.evaluate(weights)
        satisfies_armijo = objective <= initial_objective - 1e-4 * length * decrease + rounding_error
        if satisfies_armijo and (objective <= result.objective or result.weights is initial_weights):
            result.weights = weights
            result.evaluation = evaluation
            result.objective = objective
        if penalty.is_nonsmooth:
            if satisfies_armijo:
                return
            length /= 2
            continue
        if isinstance(risk, TweedieRisk) and objective > 2 * initial_objective + rounding_error:
            # The deviance is growing exponentially or is infinite, so Newton's method would hardly shorten the step.
            upper_bound = length
            length = lower_bound + (length - lower_bound) / 4
            continue

        derivative = evaluation.derivative + float((penalty.l2 * weights).dot(step))
        if satisfies_armijo and (abs(derivative) <= 0.1 * decrease or result.is_converged):
            return
        if derivative < 0 and satisfies_armijo:
            lower_bound = length
        else:
            upper_bound = length
        second_derivative = evaluation.second_derivative + float((penalty.l2 * step).dot(step))
        newton_length = length - derivative / second_derivative if second_derivative > 1e-200 else np.inf
        if lower_bound < newton_length < min(upper_bound, 4 * length):
            length = newton_length
        else:
            length = min((lower_bound + upper_bound) / 2, 4 * length)
        if upper_bound - lower_bound <= 1e-3 * lower_bound:
            return
