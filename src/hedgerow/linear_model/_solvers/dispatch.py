"""Chooses the solver for one empirical risk on one matrix, and runs it at any penalty strength."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.empirical_risk import LossEvaluation, PointwiseRisk
from hedgerow._loss.losses import LOG_LOSS, SOFTMAX, SQUARED_ERROR
from hedgerow._loss.penalties import Penalty
from hedgerow._loss.tweedie_risk import TweedieRisk
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._solvers.barrier import minimize_with_barrier
from hedgerow.linear_model._solvers.coordinate_descent import extrapolate_path
from hedgerow.linear_model._solvers.gradient_descent import estimate_largest_eigenvalue, minimize_gradient_descent
from hedgerow.linear_model._solvers.hessian_descent import DEFAULT_MAX_ROUND_COUNT, QuadraticModel, descend_along_path
from hedgerow.linear_model._solvers.intercept import fit_intercepts
from hedgerow.linear_model._solvers.least_squares import NormalEquations, solve_wide_least_squares
from hedgerow.linear_model._solvers.multinomial import make_design_operator
from hedgerow.linear_model._solvers.newton import SolverResult, minimize_newton
from hedgerow.linear_model._solvers.newton_step import NewtonStepSolver, should_factorize

EMPTY_EVALUATION = LossEvaluation(np.zeros(0), 0.0, np.zeros(0), np.zeros(0))
_MAX_ROW_HESSIAN = {
    SQUARED_ERROR: 1.0,
    LOG_LOSS: 0.25,
    SOFTMAX: 0.5,
}  # a bound on its eigenvalues, for a row of weight 1


@dataclass(frozen=True, kw_only=True)
class SolverParams:
    """The form of the penalty, and the solver's settings.

    The objective is the weighted sum of the losses plus ``strength * (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2)``.
    """

    l1_ratio: float = 0.0
    is_positive: bool = False
    has_free_intercept: bool = True  # whether the intercept is exempt from the penalty
    uses_gradient_descent: bool = False
    learning_rate: float | None = None  # on the objective divided by the total weight; None is the largest safe one
    tolerance: float  # on the suboptimality, relative to the objective
    max_steps: int
    step_callback: Callable[[], None] = lambda: None


class GramCache:
    """The normal equations of `matrix` and `row_weights`, computed on demand and shared by the targets of one fit."""

    def __init__(self, matrix: DesignMatrix, row_weights: Floats) -> None:
        self.matrix = matrix
        self._row_weights = row_weights
        self._equations: NormalEquations | None = None

    @property
    def equations(self) -> NormalEquations:
        if self._equations is None:
            gram = self.matrix.compute_gram(self._row_weights)
            self._equations = NormalEquations(self.matrix, self._row_weights, gram)
        return self._equations

    def compute_target_products(self, y: Floats, y_center: float, needs_gram: bool) -> tuple[Floats, float]:
        """Return X' W r and r' W r for ``r = y - y_center``. If `needs_gram`, the same pass computes `equations`."""
        matrix = self.matrix
        if needs_gram and self._equations is None:
            gram, rhs, squares = matrix.compute_normal_equations(self._row_weights, y, y_center)
            self._equations = NormalEquations(matrix, self._row_weights, gram)
            return rhs, squares
        gradient, squares = matrix.compute_error_products(self._row_weights, np.zeros(matrix.n_columns), y, y_center)
        return -gradient, squares


class PenalizedSolver:
    """Minimizes `risk` on the matrix of `gram_cache`, plus the penalty that `params` describes."""

    def __init__(self, gram_cache: GramCache, risk: PointwiseRisk, params: SolverParams) -> None:
        self.gram_cache = gram_cache
        self.risk = risk
        self._params = params
        self._matrix = gram_cache.matrix
        self.operator = make_design_operator(self._matrix, risk.n_outputs)
        is_quadratic = risk.loss_id == SQUARED_ERROR
        keeps_hessian = isinstance(risk, TweedieRisk) and risk.has_exact_hessian
        self.step_solver = NewtonStepSolver(self.operator, is_quadratic, not is_quadratic, keeps_hessian)
        self.has_l1 = params.l1_ratio > 0
        self._may_solve_directly = is_quadratic and not params.uses_gradient_descent
        self.uses_normal_equations = self._may_solve_directly and should_factorize(self._matrix, cost_ratio=10)

    @property
    def is_linear_in_y(self) -> bool:
        """Whether it solves least squares without evaluating the loss, so that y may have any magnitude."""
        if self.has_l1:
            return False
        is_wide = self._may_solve_directly and self._matrix.is_wide_and_dense
        return self.uses_normal_equations or (is_wide and not self._params.is_positive)

    @cached_property
    def null_evaluation(self) -> LossEvaluation:
        """The empirical risk at the default starting point."""
        return self._evaluate_weights(self._default_weights)

    def make_penalty(self, strength: float) -> Penalty:
        """Return the penalty of the given `strength`."""
        unit_penalty = self._unit_penalty
        return Penalty(strength * unit_penalty.l2, strength * unit_penalty.l1, unit_penalty.lower_bound)

    def compute_max_l1_strength(self) -> float:
        """Return the smallest L1 strength at which every weight but the intercept is zero."""
        gradient = self.operator.rmatvec(self.null_evaluation.gradient).reshape(self.risk.n_outputs, -1)[:, :-1]
        descent_rates = -gradient if self._params.is_positive else np.abs(gradient)
        return float(descent_rates.max(initial=0))

    def solve(self, strength: float, initial_weights: Floats | None = None) -> SolverResult:
        """Minimize the objective at the penalty `strength`. An iterative method starts from `initial_weights`."""
        penalty = self.make_penalty(strength)
        if self._params.uses_gradient_descent:
            return self._solve_by_gradient_descent(penalty, initial_weights)
        if initial_weights is None or not self._is_valid_start(initial_weights):
            initial_weights = self._default_weights
        else:
            initial_weights = np.maximum(initial_weights, penalty.lower_bound)
        if self._may_solve_directly and not penalty.is_nonsmooth and self._matrix.is_wide_and_dense:
            weights = solve_wide_least_squares(self._matrix, self.risk.y, self.risk.row_weights, strength)
            return _make_exact_result(weights)
        if self.uses_normal_equations and penalty.is_nonsmooth:
            return self._descend_on_gram(np.array([strength], np.float64), initial_weights)[0]
        if self.uses_normal_equations:
            rhs, _ = self._target_products
            weights = self.gram_cache.equations.solve(self.risk.y, self._y_center, rhs, penalty.l2)
            return _make_exact_result(weights + self._intercept_only_weights)
        return self._solve_by_newton(penalty, initial_weights, is_unpenalized=not (strength or penalty.is_nonsmooth))

    def solve_path(self, strengths: Floats) -> list[SolverResult]:
        """Return the result at each of the decreasing `strengths`, with each solve starting from the previous ones."""
        strengths = np.ascontiguousarray(strengths, np.float64)
        results: list[SolverResult] = []
        if self.uses_normal_equations and self.has_l1 and strengths[0]:
            results = self._descend_on_gram(strengths[strengths > 0], self._default_weights)
        for index in range(len(results), len(strengths)):
            initial_weights = results[-1].weights if results else None
            if index >= 2 and self.has_l1:
                initial_weights = np.empty(self.operator.n_columns)
                extrapolate_path(strengths[index - 2 :], results[-1].weights, results[-2].weights, initial_weights)
            result = self.solve(float(strengths[index]), initial_weights)
            result.evaluation = EMPTY_EVALUATION  # this frees the per-row arrays
            results.append(result)
        return results

    def compute_duality_gap(self, weights: Floats, penalty: Penalty) -> tuple[float, float]:
        """Return the duality gap and the objective of the squared loss plus `penalty`, at `weights`.

        The dual point is the residual vector, scaled down until it is feasible.
        """
        risk = self.risk
        rhs, total_squares = self._target_products
        weights = weights - self._intercept_only_weights
        if self.uses_normal_equations:
            negative_gradient = rhs - self.gram_cache.equations.gram @ weights
            residual_squares = total_squares - float(weights @ (rhs + negative_gradient))
        else:
            gradient, residual_squares = self._matrix.compute_error_products(
                risk.row_weights, weights, risk.y, self._y_center
            )
            negative_gradient = -gradient
        penalty_value = penalty.evaluate(weights)
        l2_squares = 2 * penalty_value - 2 * penalty.l1 @ np.abs(weights)
        descent_rates = (negative_gradient - penalty.l2 * weights)[:-1]
        if not self._params.is_positive:
            descent_rates = np.abs(descent_rates)
        dual_norm = descent_rates.max(initial=0)
        l1 = penalty.l1[0]
        dual_scale = min(1.0, l1 / dual_norm) if dual_norm and l1 else 1.0
        primal = residual_squares / 2 + penalty_value
        dual = dual_scale * (total_squares - weights @ rhs) - dual_scale**2 * (residual_squares + l2_squares) / 2
        return max(0.0, float(primal - dual)), float(primal)

    @cached_property
    def _unit_penalty(self) -> Penalty:
        """The penalty of strength 1."""
        params = self._params
        penalty = Penalty.from_strengths(
            self._matrix.n_columns, 1 - params.l1_ratio, params.l1_ratio, params.has_free_intercept, params.is_positive
        )
        return penalty if self.risk.n_outputs == 1 else penalty.tile(self.risk.n_outputs)

    @cached_property
    def _intercept_only_weights(self) -> Floats:
        """The weights of the best model that has only a free intercept. They are all zero if there is none."""
        risk = self.risk
        weights = np.zeros((risk.n_outputs, self._matrix.n_columns))
        if self._matrix.intercept_scaling and self._params.has_free_intercept:
            weights[:, -1] = fit_intercepts(risk) / self._matrix.intercept_scaling
        return weights.ravel()

    @cached_property
    def _default_weights(self) -> Floats:
        """The default starting point, at which the risk is finite.

        With the identity link and no intercept, a deviance is infinite at zero. So that fit starts from the weights
        whose predictions are nearest to the mean of y, by least squares.
        """
        risk = self.risk
        if not isinstance(risk, TweedieRisk) or risk.link.is_logarithmic or self._matrix.intercept_scaling:
            return self._intercept_only_weights
        constant = np.full(len(risk.y), fit_intercepts(risk)[0])
        squared_error = PointwiseRisk(
            loss_id=SQUARED_ERROR,
            y=constant,
            row_weights=risk.row_weights,
            n_outputs=1,
            pool=risk.pool,
            communicator=risk.communicator,
        )
        params = SolverParams(tolerance=1e-6, max_steps=10)
        weights = PenalizedSolver(self.gram_cache, squared_error, params).solve(0.0).weights
        if self._evaluate_weights(weights).value == np.inf:
            raise ValueError(
                f"link='identity' with power={risk.power:g} needs a positive prediction for every row, and no such "
                "starting point was found without an intercept. Set fit_intercept=True or link='log'."
            )
        return weights

    def _is_valid_start(self, weights: Floats) -> bool:
        """Return whether to start from `weights`. A deviance may be infinite there, or too steep for Newton steps."""
        if not isinstance(self.risk, TweedieRisk):
            return True
        return self._evaluate_weights(weights).value <= 2 * self.null_evaluation.value

    def _predict_intercepts(self) -> Floats:
        """Return the raw predictions of `_intercept_only_weights`, without reading the matrix."""
        intercepts = self._intercept_only_weights.reshape(self.risk.n_outputs, -1)[:, -1]
        return np.full(
            (len(intercepts), len(self._matrix)), intercepts[:, None] * self._matrix.intercept_scaling
        ).ravel()

    def _evaluate_weights(self, weights: Floats) -> LossEvaluation:
        return self.risk.evaluate(self.operator.matvec(weights))

    @property
    def _y_center(self) -> float:
        """The prediction of the intercept-only model, under the squared error."""
        return float(self._intercept_only_weights[-1] * self._matrix.intercept_scaling)

    @cached_property
    def _target_products(self) -> tuple[Floats, float]:
        """X' W r and r' W r, for the residuals r of the intercept-only model."""
        return self.gram_cache.compute_target_products(self.risk.y, self._y_center, self.uses_normal_equations)

    def _solve_by_gradient_descent(self, penalty: Penalty, initial_weights: Floats | None) -> SolverResult:
        """Run gradient descent from `initial_weights` or zero. The default step is 1 / the Lipschitz constant."""
        params = self._params
        risk = self.risk
        if params.learning_rate is None:
            eigenvalue = estimate_largest_eigenvalue(self._matrix, risk.row_weights)
            inverse_step_size = eigenvalue * _MAX_ROW_HESSIAN[risk.loss_id] + penalty.l2.max()
        else:
            inverse_step_size = risk.communicator.sum(risk.row_weights.sum()) / params.learning_rate
        if initial_weights is None:
            initial_weights = 0 * self._intercept_only_weights
        return minimize_gradient_descent(
            self.operator,
            risk,
            penalty,
            initial_weights,
            params.tolerance,
            params.max_steps,
            step_size=1 / (inverse_step_size or 1),
            step_callback=params.step_callback,
        )

    def _solve_by_newton(self, penalty: Penalty, initial_weights: Floats, is_unpenalized: bool) -> SolverResult:
        """Run Newton's method. If `is_unpenalized`, collinear columns get the minimum-norm solution where feasible."""
        params = self._params
        factorization = None
        if is_unpenalized and should_factorize(self._matrix):
            factorization = self.gram_cache.equations.unpenalized_factorization
        self.step_solver.damping = None if factorization is None else factorization.compute_noise_damping()

        def minimize(risk: PointwiseRisk, weights: Floats) -> SolverResult:
            return minimize_newton(
                self.operator,
                risk,
                penalty,
                weights,
                params.tolerance,
                params.max_steps,
                raw_prediction=self._predict_intercepts() if weights is self._intercept_only_weights else None,
                step_solver=self.step_solver,
                step_callback=params.step_callback,
            )

        risk = self.risk
        result = minimize(risk, initial_weights)
        if isinstance(risk, TweedieRisk) and risk.is_on_boundary(result.evaluation.raw_prediction):
            result = minimize_with_barrier(risk, minimize, self._default_weights, result.objective, params.tolerance)
        if factorization is not None:
            output_weights = result.weights.reshape(self.risk.n_outputs, -1)
            result.weights = np.concatenate([factorization.minimize_norm(weights) for weights in output_weights])
        return result

    def _descend_on_gram(self, strengths: Floats, initial_weights: Floats) -> list[SolverResult]:
        """Solve least squares with a nonsmooth penalty at each of `strengths`, starting from `initial_weights`."""
        rhs, _ = self._target_products
        penalty = self._unit_penalty
        model = QuadraticModel(
            hessian=self.gram_cache.equations.gram.ravel(),
            origin=np.zeros(len(rhs)),
            origin_gradient=-rhs,
            l2=penalty.l2,
            l1=penalty.l1,
            lower_bound=penalty.lower_bound,
            upper_bound=np.full(len(rhs), np.inf),
        )
        shift = self._intercept_only_weights
        max_round_count = max(DEFAULT_MAX_ROUND_COUNT, self._params.max_steps)
        path = descend_along_path(model, strengths, initial_weights - shift, max_round_count, self._matrix.pool)
        results = list(map(_make_exact_result, path.weights + shift, path.round_counts.tolist(), strict=True))
        for index in (~path.is_converged).nonzero()[0]:
            result = results[index]
            gap, objective = self.compute_duality_gap(result.weights, self.make_penalty(strengths[index]))
            result.suboptimality = gap
            result.objective = objective
            result.is_converged = gap <= self._params.tolerance * objective
        return results


def _make_exact_result(weights: Floats, n_steps: int = 1) -> SolverResult:
    """Return the result of a direct solve, which does not evaluate the objective."""
    return SolverResult(weights, EMPTY_EVALUATION, np.nan, suboptimality=0.0, n_steps=n_steps, is_converged=True)
