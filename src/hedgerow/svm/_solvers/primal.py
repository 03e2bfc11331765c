"""Solves a linear SVM in the primal, by Newton's method.

The squared losses are differentiable, so Newton's method applies directly. The hinge is not, and it is solved by the
proximal point method (Rockafellar, 1976). Each outer iteration maximizes the dual objective minus a quadratic penalty
on the distance from the previous dual coefficients. That is a smooth problem in the weights, and only the rows on the
margin contribute to its Hessian.
"""

from dataclasses import dataclass, replace
from typing import override

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Floats
from hedgerow._loss.empirical_risk import EmpiricalRisk, LossEvaluation
from hedgerow._loss.penalties import Penalty, soft_threshold
from hedgerow._parallel.row_blocks import Span, compute_row_arrays, map_row_blocks
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._solvers.newton import minimize_newton
from hedgerow.linear_model._solvers.newton_step import NewtonStepSolver
from hedgerow.svm._problem import SvmProblem, SvmSolution

_MAX_PROXIMAL_ITERATIONS = 40
_MIN_NEWTON_TOLERANCE = 1e-15


@dataclass(frozen=True, kw_only=True)
class PrimalParams:
    """The loss, the penalty and the stopping criteria of a linear SVM."""

    is_squared_loss: bool = False
    is_l1_penalty: bool = False
    has_free_intercept: bool = False  # whether the intercept is unpenalized
    tolerance: float  # on the duality gap, relative to the objective
    max_violation: float = np.inf  # of the KKT conditions
    max_steps: int


@dataclass(slots=True, kw_only=True)
class SmoothedHinge(CachedType):
    """The hinge or epsilon-insensitive loss with quadratic smoothing. Each array has shape (n_rows,).

    The loss of a raw prediction z is the maximum, over the dual coefficient b within its bounds, of

        b (y - z) - epsilon |b| - (b - proximal_center)^2 / (2 quadratic_hessian)

    An infinite `quadratic_hessian` gives the unsmoothed loss. Infinite bounds with one of 2 C give the squared loss.
    """

    y: Floats
    lower_bounds: Floats
    upper_bounds: Floats
    epsilon: float
    proximal_center: Floats
    quadratic_hessian: Floats  # the second derivative where the loss is quadratic, which is also the proximal step size

    @classmethod
    def from_problem(cls, problem: SvmProblem, is_squared: bool, pool: ThreadPool) -> SmoothedHinge:
        """Return the loss of `problem`: squared if `is_squared` is set, and otherwise unsmoothed."""
        n_rows = len(problem.y)

        def compute_squared_loss_arrays(rows: slice) -> tuple[Floats, Floats, Floats]:
            part = problem.take_rows(rows)
            lower_bounds = np.where(part.lower_bounds < 0, -np.inf, 0)
            upper_bounds = np.where(part.upper_bounds > 0, np.inf, 0)
            return lower_bounds, upper_bounds, np.maximum(2 * part.costs, 1e-300)

        if is_squared:
            lower_bounds, upper_bounds, quadratic_hessian = compute_row_arrays(
                pool, compute_squared_loss_arrays, 3, n_rows
            )
        else:
            lower_bounds = problem.lower_bounds
            upper_bounds = problem.upper_bounds
            quadratic_hessian = np.full(n_rows, np.inf)
        return cls(
            y=problem.y,
            lower_bounds=lower_bounds,
            upper_bounds=upper_bounds,
            epsilon=problem.epsilon,
            proximal_center=np.zeros(n_rows),
            quadratic_hessian=quadratic_hessian,
        )


@dataclass(frozen=True, kw_only=True)
class _HingeRisk(EmpiricalRisk):
    """The sum of `loss` over the rows."""

    loss: SmoothedHinge

    @classmethod
    def from_loss(cls, loss: SmoothedHinge, matrix: DesignMatrix) -> _HingeRisk:
        """Return the risk of `loss`, which is evaluated on the threads of `matrix`."""
        return cls(loss=loss, n_outputs=1, pool=matrix.pool, communicator=matrix.communicator)

    @override
    def _evaluate_rows(self, rows: slice, raw_prediction: Floats, gradient: Floats, hessian: Floats) -> float:
        return _evaluate_smoothed_hinge(self.loss, rows.start, raw_prediction, gradient, hessian)


@kernel
def _evaluate_smoothed_hinge(
    loss: SmoothedHinge, start: int, raw_prediction: Floats, gradient: Floats, hessian: Floats
) -> float:
    """Return the `loss` of the rows from `start` that have `raw_prediction`. Write their `gradient` and `hessian`."""
    y = loss.y[start:]
    lower_bounds = loss.lower_bounds[start:]
    upper_bounds = loss.upper_bounds[start:]
    proximal_center = loss.proximal_center[start:]
    epsilon = loss.epsilon
    quadratic_hessians = loss.quadratic_hessian[start:]
    total_loss = 0.0
    for row in range(len(raw_prediction)):
        residual = y[row] - raw_prediction[row]
        center = proximal_center[row]
        quadratic_hessian = quadratic_hessians[row]
        unclipped = soft_threshold(center + quadratic_hessian * residual, quadratic_hessian * epsilon)
        coefficient = min(max(unclipped, lower_bounds[row]), upper_bounds[row])
        is_quadratic = (coefficient == unclipped) & (coefficient != 0)
        gradient[row] = -coefficient
        hessian[row] = quadratic_hessian * is_quadratic
        proximal_penalty = (coefficient - center) ** 2 / (2 * quadratic_hessian)
        total_loss += coefficient * residual - epsilon * abs(coefficient) - proximal_penalty
    return total_loss


def solve_primal(
    matrix: DesignMatrix, problem: SvmProblem, params: PrimalParams, warm_start: SvmSolution | None = None
) -> SvmSolution:
    """Solve `problem` on the rows of `matrix`. It starts from `warm_start` if that is better than zero weights."""
    is_l2_penalty = not params.is_l1_penalty
    penalty = Penalty.from_strengths(matrix.n_columns, is_l2_penalty, params.is_l1_penalty, params.has_free_intercept)
    loss = SmoothedHinge.from_problem(problem, params.is_squared_loss, matrix.pool)
    weights = np.zeros(matrix.n_columns)
    if warm_start is not None and warm_start.weights is not None:
        zero_objective = problem.compute_losses(np.zeros(len(matrix)), power=2 if params.is_squared_loss else 1).sum()
        if warm_start.primal_objective < zero_objective:
            weights = warm_start.weights
            if not params.is_squared_loss:
                loss = replace(loss, proximal_center=warm_start.coefficients)
    if not params.is_squared_loss:
        return _run_proximal_point_method(matrix, problem, params, loss, penalty, weights)

    step_solver = NewtonStepSolver(matrix, is_smooth=True)
    risk = _HingeRisk.from_loss(loss, matrix)
    result = minimize_newton(matrix, risk, penalty, weights, params.tolerance, params.max_steps, None, step_solver)
    solution = make_linear_solution(
        matrix, result.weights, -result.evaluation.gradient, result.objective, result.suboptimality
    )
    return replace(solution, n_steps=result.n_steps, is_converged=result.is_converged)


def _run_proximal_point_method(
    matrix: DesignMatrix,
    problem: SvmProblem,
    params: PrimalParams,
    loss: SmoothedHinge,
    penalty: Penalty,
    weights: Floats,
) -> SvmSolution:
    """Minimize the unsmoothed `loss` plus `penalty` from the initial `weights`, with less smoothing each iteration."""
    # At first, a coefficient crosses its whole range as its residual changes by the mean absolute deviation of y.
    y_center = np.average(problem.y, weights=problem.costs) if params.has_free_intercept else 0.0
    mean_deviation = float(np.average(np.abs(problem.y - y_center), weights=problem.costs)) or 1.0
    quadratic_hessian = np.maximum(problem.costs / mean_deviation, 1e-300)
    raw_prediction = None
    n_steps = 0
    newton_tolerance = 1e-3
    for _ in range(_MAX_PROXIMAL_ITERATIONS):
        loss = replace(loss, quadratic_hessian=quadratic_hessian)
        max_steps = params.max_steps - n_steps
        risk = _HingeRisk.from_loss(loss, matrix)
        result = minimize_newton(matrix, risk, penalty, weights, newton_tolerance, max_steps, raw_prediction)
        weights = result.weights
        raw_prediction = result.evaluation.raw_prediction
        coefficients = -result.evaluation.gradient
        n_steps += result.n_steps

        violation, total_loss, loss_gap = _measure_iterate(problem, loss, result.evaluation, matrix.pool)
        objective = total_loss + penalty.evaluate(weights)
        duality_gap = max(0.0, loss_gap) + result.suboptimality
        is_converged = duality_gap <= params.tolerance * objective and violation <= params.max_violation
        if is_converged and params.has_free_intercept and newton_tolerance > _MIN_NEWTON_TOLERANCE:
            # `SVC` and `SVR` expose the dual coefficients, so they must reproduce the weights to full precision.
            is_converged = False
            newton_tolerance = _MIN_NEWTON_TOLERANCE
            continue
        if is_converged or n_steps >= params.max_steps:
            break

        loss = replace(loss, proximal_center=coefficients)
        newton_tolerance = max(_MIN_NEWTON_TOLERANCE, min(newton_tolerance, 0.05 * duality_gap / (objective or 1.0)))
        quadratic_hessian = quadratic_hessian * (4 if result.n_steps <= 8 else 1.5)
    solution = make_linear_solution(matrix, weights, coefficients, objective, duality_gap)
    return replace(solution, violation=violation, n_steps=n_steps, is_converged=is_converged)


def _measure_iterate(
    problem: SvmProblem, loss: SmoothedHinge, evaluation: LossEvaluation, pool: ThreadPool
) -> tuple[float, float, float]:
    """Return the KKT violation, the unsmoothed loss, and its part of the duality gap, at the `evaluation` of `loss`."""

    def measure_span(span: Span) -> tuple[float, float, float]:
        rows = slice(*span)
        span_problem = problem.take_rows(rows)
        coefficients = -evaluation.gradient[rows]
        raw_prediction = evaluation.raw_prediction[rows]
        violation = 2 * np.abs((coefficients - loss.proximal_center[rows]) / loss.quadratic_hessian[rows]).max()
        total_loss = span_problem.compute_losses(raw_prediction).sum()
        dual_terms = span_problem.compute_linear_terms(coefficients).sum() - coefficients @ raw_prediction
        return float(violation), float(total_loss), float(total_loss - dual_terms)

    row_count = len(problem.y)
    violations, losses, gaps = zip(*map_row_blocks(pool, measure_span, row_count, 15 * row_count), strict=True)
    return max(violations), sum(losses), sum(gaps)


def make_linear_solution(
    matrix: DesignMatrix, weights: Floats, coefficients: Floats, primal_objective: float, duality_gap: float
) -> SvmSolution:
    """Return the solution with primal `weights` for the columns of `matrix`, and dual `coefficients` for its rows."""
    return SvmSolution(
        coefficients=coefficients,
        intercept=weights[-1] * matrix.intercept_scaling,
        squared_norm=float(weights[:-1] @ weights[:-1]),
        primal_objective=primal_objective,
        dual_objective=primal_objective - duality_gap,
        weights=weights,
    )
