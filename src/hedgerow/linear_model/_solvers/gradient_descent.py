"""Proximal gradient descent with a fixed step size. An L1 penalty or a lower bound is applied after each step."""

from collections.abc import Callable

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.empirical_risk import EmpiricalRisk
from hedgerow._loss.penalties import Penalty
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._solvers.multinomial import DesignOperator
from hedgerow.linear_model._solvers.newton import SolverResult, predict_decrease
from hedgerow.linear_model._solvers.newton_step import NewtonStepSolver

_MAX_POWER_ITERATION_COUNT = 100


def estimate_largest_eigenvalue(matrix: DesignMatrix, row_weights: Floats) -> float:
    """Estimate the largest eigenvalue of ``X' diag(row_weights) X`` by power iteration.

    The iteration converges from below, so a small margin is added.
    """
    vector = np.random.default_rng(0).random(matrix.n_columns)
    eigenvalue = 0.0
    for _ in range(_MAX_POWER_ITERATION_COUNT):
        vector = matrix.gram_matvec(row_weights, vector / np.linalg.norm(vector))
        previous_eigenvalue = eigenvalue
        eigenvalue = float(np.linalg.norm(vector))
        if eigenvalue - previous_eigenvalue <= 1e-6 * eigenvalue:
            break
    return eigenvalue * (1 + 1e-4)


def minimize_gradient_descent(
    operator: DesignOperator,
    risk: EmpiricalRisk,
    penalty: Penalty,
    initial_weights: Floats,
    tolerance: float,
    max_steps: int,
    step_size: float,
    step_callback: Callable[[], None],
) -> SolverResult:
    """Minimize `risk` plus `penalty` with steps of `step_size` times the gradient.

    The other parameters are those of `minimize_newton`. A small gradient does not imply a small suboptimality, so a
    Newton step estimates that at growing intervals.
    """
    evaluation = risk.evaluate(operator.matvec(initial_weights))
    initial_objective = evaluation.value + penalty.evaluate(initial_weights)
    result = SolverResult(initial_weights, evaluation, initial_objective)
    step_solver = NewtonStepSolver(operator)
    next_check = 0
    while True:
        operator.pool.raise_if_cancelled()
        weights = result.weights
        gradient = operator.rmatvec(result.evaluation.gradient) + penalty.l2 * weights
        if result.n_steps in (next_check, max_steps):
            next_check = result.n_steps * 11 // 10 + 5
            absolute_tolerance = max(tolerance * result.objective, 1e-16 * initial_objective)
            newton_step = step_solver.compute_step(
                penalty, weights, gradient, result.evaluation.hessian, absolute_tolerance
            )
            result.suboptimality = max(0.0, predict_decrease(penalty, weights, gradient, newton_step))
            result.is_converged = result.suboptimality <= absolute_tolerance
            if result.is_converged or result.n_steps == max_steps:
                return result
        weights = weights - step_size * gradient
        weights = weights - np.clip(weights, -step_size * penalty.l1, step_size * penalty.l1)
        result.weights = np.maximum(weights, penalty.lower_bound)
        result.evaluation = risk.evaluate(operator.matvec(result.weights))
        result.objective = result.evaluation.value + penalty.evaluate(result.weights)
        result.n_steps += 1
        result.objective_history.append(result.objective)
        step_callback()
        if not result.objective < 1e12 * (initial_objective + 1e-300):
            raise ValueError("Gradient descent diverged. Decrease learning_rate, or set it to 'auto'.")
