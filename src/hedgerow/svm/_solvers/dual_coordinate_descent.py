"""Dual coordinate descent (Hsieh and others, 2008) for a linear SVM on wide, sparse rows."""

from dataclasses import dataclass, replace

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import prefetch
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Floats, Int32s
from hedgerow._loss.penalties import soft_threshold
from hedgerow._utils.rng import RandomGenerator, draw_integer
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._matrix_kernels import DesignMatrixView, add_row, compute_squared_norm, dot_row
from hedgerow.svm._problem import SvmProblem, SvmSolution
from hedgerow.svm._solvers.primal import PrimalParams, SmoothedHinge, make_linear_solution

_NONZEROS_PER_CALL = 5e7  # the work between two checks for cancellation


@dataclass(slots=True, kw_only=True)
class _DualDescentState(CachedType):
    """The primal and dual variables. `weights` always equals the transposed design matrix times `coefficients`."""

    loss: SmoothedHinge
    weights: Floats  # (n_columns,)
    coefficients: Floats  # (n_rows,)
    squared_norms: Floats  # (n_rows,), negative until they are computed
    active_rows: Int32s  # (n_rows,), of which a prefix is in use
    rng: RandomGenerator

    @classmethod
    def from_solution(cls, loss: SmoothedHinge, weights: Floats, coefficients: Floats) -> _DualDescentState:
        """Return the state that has `weights` and `coefficients`."""
        return cls(
            loss=loss,
            weights=weights,
            coefficients=coefficients,
            squared_norms=np.full(len(coefficients), -1.0),
            active_rows=np.empty(len(coefficients), np.int32),
            rng=RandomGenerator(0),
        )


def measure_dual_solution(matrix: DesignMatrix, loss: SmoothedHinge, coefficients: Floats) -> SvmSolution:
    """Return the solution that the dual `coefficients` give for `loss` on `matrix`, with its objective values."""
    weights = matrix.rmatvec(coefficients)
    _, total_loss, duality_gap = _select_active_rows(
        matrix.view, _DualDescentState.from_solution(loss, weights, coefficients)
    )
    return make_linear_solution(matrix, weights, coefficients, total_loss + float(weights @ weights) / 2, duality_gap)


def solve_by_coordinate_descent(
    matrix: DesignMatrix, problem: SvmProblem, params: PrimalParams, max_epochs: float
) -> SvmSolution:
    """Solve `problem` on the rows of `matrix`, visiting each about `max_epochs` times at most, on average.

    Each outer iteration computes the duality gap on all the rows, and then runs epochs over those that might move.
    """
    n_rows = len(matrix)
    loss = SmoothedHinge.from_problem(problem, params.is_squared_loss, matrix.pool)
    state = _DualDescentState.from_solution(loss, np.zeros(matrix.n_columns), np.zeros(n_rows))
    epochs_per_call = min(max(2, _NONZEROS_PER_CALL / matrix.nonzero_count), 10)
    visits_per_call = int(n_rows * epochs_per_call)
    n_iterations = 0
    n_visits = 0
    while True:
        matrix.pool.raise_if_cancelled()
        n_active, total_loss, duality_gap = _select_active_rows(matrix.view, state)
        objective = total_loss + float(state.weights @ state.weights) / 2
        is_converged = duality_gap <= params.tolerance * objective
        if is_converged or n_iterations >= params.max_steps or n_visits > max_epochs * n_rows:
            solution = make_linear_solution(matrix, state.weights, state.coefficients, objective, duality_gap)
            return replace(solution, n_steps=n_iterations, is_converged=is_converged)
        state.rng = RandomGenerator(n_iterations << 40)
        gap_reduction = 30 if n_iterations else 300
        target_gap = max(0.3 * params.tolerance * objective, duality_gap / gap_reduction)
        n_visits += n_rows + _run_epochs(matrix.view, state, n_active, target_gap, visits_per_call)
        n_iterations += 1


@inline
def _compute_loss_and_gap(loss: SmoothedHinge, row: int, residual: float, coefficient: float) -> tuple[float, float]:
    """Return the loss of `row` at `residual`, and its term of the duality gap at the dual `coefficient`."""
    slack = soft_threshold(residual, loss.epsilon)
    smoothing = 0.5 / loss.quadratic_hessian[row]
    best_coefficient = 0.0
    if slack != 0:
        best_coefficient = min(max(slack * loss.quadratic_hessian[row], loss.lower_bounds[row]), loss.upper_bounds[row])
    row_loss = best_coefficient * (slack - smoothing * best_coefficient)
    row_gap = row_loss - coefficient * (residual - smoothing * coefficient) + loss.epsilon * abs(coefficient)
    return row_loss, row_gap


@inline
def _compute_min_derivative(loss: SmoothedHinge, row: int, residual: float, coefficient: float) -> float:
    """Return the smallest derivative of the negated dual objective along a feasible change of `coefficient`.

    It is negative if the coefficient should move. Otherwise, `residual` must change by that much before it should.
    """
    up_derivative = (loss.epsilon if coefficient >= 0 else -loss.epsilon) - residual
    down_derivative = residual + (-loss.epsilon if coefficient > 0 else loss.epsilon)
    if coefficient == loss.upper_bounds[row]:
        up_derivative = np.inf
    if coefficient == loss.lower_bounds[row]:
        down_derivative = np.inf
    smoothing_derivative = coefficient / loss.quadratic_hessian[row]
    return min(up_derivative + smoothing_derivative, down_derivative - smoothing_derivative)


@kernel
def _select_active_rows(matrix: DesignMatrixView, state: _DualDescentState) -> tuple[int, float, float]:
    """Write the rows that might move to `state.active_rows`. Return their number, the total loss and the duality gap.

    The first call also writes `state.squared_norms`.
    """
    loss = state.loss
    n_active = 0
    total_loss = 0.0
    duality_gap = 0.0
    for row in range(len(state.active_rows)):
        residual = loss.y[row] - dot_row(matrix, row, state.weights)
        coefficient = state.coefficients[row]
        row_loss, row_gap = _compute_loss_and_gap(loss, row, residual, coefficient)
        total_loss += row_loss
        duality_gap += row_gap
        state.active_rows[n_active] = row
        n_active += _compute_min_derivative(loss, row, residual, coefficient) <= 0.02 * abs(loss.y[row])
        if state.squared_norms[row] < 0:
            state.squared_norms[row] = compute_squared_norm(matrix, row)
    return n_active, total_loss, max(duality_gap, 0.0)


@kernel
def _run_epochs(
    matrix: DesignMatrixView, state: _DualDescentState, n_active: int, target_gap: float, max_visits: int
) -> int:
    """Update the first `n_active` of `state.active_rows` in random orders, and return the number of rows visited.

    It stops after an epoch whose duality gap terms sum to at most `target_gap`, or that reaches `max_visits`. It writes
    `state.coefficients` and `state.weights`, and shrinks `state.active_rows`.
    """
    loss = state.loss
    active_rows = state.active_rows
    weights = state.weights
    n_visits = 0
    epoch_gap = np.inf
    shrinking_threshold = np.inf
    while epoch_gap > target_gap and n_visits < max_visits:
        for index in range(n_active):
            other_index = draw_integer(state.rng, index + 1)
            active_rows[index], active_rows[other_index] = active_rows[other_index], active_rows[index]
        n_kept = 0
        epoch_gap = 0.0
        max_violation = 0.0
        for index in range(n_active):
            row = active_rows[index]
            far_row = active_rows[min(index + 8, n_active - 1)]
            near_row = active_rows[min(index + 4, n_active - 1)]
            _prefetch_rows(matrix, state, far_row, near_row)
            residual = loss.y[row] - dot_row(matrix, row, weights)
            coefficient = state.coefficients[row]
            derivative = _compute_min_derivative(loss, row, residual, coefficient)
            active_rows[n_kept] = row
            n_kept += derivative <= shrinking_threshold
            max_violation = max(max_violation, -derivative)
            if derivative < 0:
                epoch_gap += _compute_loss_and_gap(loss, row, residual, coefficient)[1]
                numerator = soft_threshold(residual + state.squared_norms[row] * coefficient, loss.epsilon)
                unclipped = numerator / max(state.squared_norms[row] + 1 / loss.quadratic_hessian[row], 1e-150)
                new_coefficient = min(max(unclipped, loss.lower_bounds[row]), loss.upper_bounds[row])
                state.coefficients[row] = new_coefficient
                add_row(matrix, row, new_coefficient - coefficient, weights)
        n_visits += n_active
        n_active = n_kept
        shrinking_threshold = max_violation / 2
    return n_visits


@inline
def _prefetch_rows(matrix: DesignMatrixView, state: _DualDescentState, far_row: int, near_row: int) -> None:
    """Prefetch the scalars of `far_row` and the nonzeros of `near_row`, as the hardware cannot predict their order."""
    loss = state.loss
    prefetch(state.coefficients, far_row)
    prefetch(state.squared_norms, far_row)
    prefetch(loss.y, far_row)
    prefetch(loss.lower_bounds, far_row)
    prefetch(loss.upper_bounds, far_row)
    prefetch(loss.quadratic_hessian, far_row)
    if len(matrix.indptr):
        prefetch(matrix.indptr, far_row)
        for nonzero in range(matrix.indptr[near_row], matrix.indptr[near_row] + 24, 8):
            prefetch(matrix.data, nonzero)
            prefetch(matrix.indices, nonzero)
