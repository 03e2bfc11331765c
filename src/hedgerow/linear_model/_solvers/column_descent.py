"""Coordinate descent on a quadratic model whose Hessian is implicit, by reading the columns of the design matrix."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import load_acquire
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Floats, Int32s, Int64s
from hedgerow._loss.penalties import Penalty
from hedgerow._utils.rng import RandomGenerator, draw_integer
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._matrix_kernels import add_sparse_row, dot_sparse_row
from hedgerow.linear_model._solvers.coordinate_descent import compute_violation, minimize_coordinate, select_working_set

_MAX_SWEEP_COUNT = 2000
# The limit for a Newton step that is not the last. Solving further leads to where the quadratic model is inaccurate.
_MAX_INEXACT_SWEEP_COUNT = 60


@dataclass(slots=True)
class CscMatrix(CachedType):
    """A design matrix in compressed sparse column format, centered and with its intercept column."""

    n_rows: int
    indptr: Int64s
    indices: Int32s
    data: Floats
    cancel_flag: Int64s

    @classmethod
    def from_design_matrix(cls, matrix: DesignMatrix) -> Self:
        """Return a copy of `matrix`."""
        blocks = [
            matrix.dense - matrix.dense_center,
            matrix.sparse,
            np.full((len(matrix), 1), matrix.intercept_scaling),
        ]
        csc = sparse.hstack([sparse.csc_array(block) for block in blocks if block is not None], "csc")
        indptr = csc.indptr.astype(np.int64)
        return cls(len(matrix), indptr, csc.indices.astype(np.int32), csc.data, matrix.pool.cancel_flag)

    def matvec(self, weights: Floats) -> Floats:
        """Return the raw predictions of the flat `weights` of one or more outputs, skipping the zeros among those."""
        result = np.zeros(len(weights) // (len(self.indptr) - 1) * self.n_rows)
        _add_columns(self, weights, result)
        return result


@kernel
def _add_columns(matrix: CscMatrix, weights: Floats, result: Floats) -> None:
    """Add each column of `matrix`, times its item of each output's `weights`, to that output's `result`."""
    indptr = matrix.indptr
    for weight_index in range(len(weights)):
        if weights[weight_index]:
            output, column = divmod(weight_index, len(indptr) - 1)
            sums = result[output * matrix.n_rows :]
            add_sparse_row(matrix.indices, matrix.data, indptr[column], indptr[column + 1], weights[weight_index], sums)


@dataclass(slots=True, kw_only=True)
class _CoordinateDescentState:
    """The quadratic model that `_sweep_columns` minimizes, and its current solution."""

    # These have shape (n_outputs * n_rows,).
    row_hessian: Floats
    weighted_change: Floats  # `row_hessian` times the change in the raw prediction so far
    probabilities: Floats  # empty except under softmax
    # This has shape (n_rows,). Under softmax it is the probability-weighted mean change in the row's raw predictions.
    mean_change: Floats
    # These have an entry for each weight.
    initial_gradient: Floats
    l2: Floats
    l1: Floats
    lower_bound: Floats
    initial_weights: Floats
    weights: Floats
    hessian_diagonal: Floats


class ColumnStep(NamedTuple):
    """The result of `descend_on_columns`."""

    step: Floats
    working_set: Int32s  # in no particular order
    sweep_count: int


def descend_on_columns(
    matrix: CscMatrix,
    row_hessian: Floats,
    probabilities: Floats,
    initial_gradient: Floats,
    initial_weights: Floats,
    penalty: Penalty,
    tolerance: float,
) -> ColumnStep:
    """Return the step from `initial_weights` that approximately minimizes the quadratic model plus the L1 `penalty`.

    `probabilities` is empty except under softmax. A decrease below `tolerance` would end the fit. Only the working set
    is updated; the next Newton step examines the other weights again.
    """
    state = _CoordinateDescentState(
        row_hessian=row_hessian,
        weighted_change=np.zeros(len(row_hessian)),
        probabilities=probabilities,
        mean_change=np.zeros(matrix.n_rows),
        initial_gradient=initial_gradient,
        l2=penalty.l2,
        l1=penalty.l1,
        lower_bound=penalty.lower_bound,
        initial_weights=initial_weights,
        weights=initial_weights.copy(),
        hessian_diagonal=np.empty(len(initial_weights)),
    )
    indices = np.empty(len(initial_weights), np.int32)
    size, sweep_count = _sweep_columns(matrix, state, indices, tolerance, RandomGenerator(0))
    return ColumnStep(state.weights - initial_weights, indices[:size], sweep_count)


@kernel
def _sweep_columns(
    matrix: CscMatrix, state: _CoordinateDescentState, indices: Int32s, tolerance: float, rng: RandomGenerator
) -> tuple[int, int]:
    """Sweep a working set until the decrease is small, updating `state`. Return its size and the number of sweeps.

    The set is written to the start of `indices`, which has an item for each weight.
    """
    keys = state.hessian_diagonal  # it is not yet in use
    for index in range(len(keys)):
        keys[index] = -compute_violation(
            state.initial_gradient[index], state.l1[index], state.lower_bound[index], np.inf
        )
    size = select_working_set(state.weights, keys, indices)
    working_set = indices[:size]
    for index in range(len(working_set)):
        state.hessian_diagonal[working_set[index]] = _compute_hessian_diagonal(matrix, state, working_set[index])
    decrease = 0.0
    for sweep_count in range(1, _MAX_SWEEP_COUNT):
        sweep_decrease = 0.0
        for index in range(len(working_set)):  # a new random order in each sweep converges much faster
            other_index = index + draw_integer(rng, len(working_set) - index)
            working_set[index], working_set[other_index] = working_set[other_index], working_set[index]
            sweep_decrease += _update_weight(matrix, state, working_set[index])
        decrease += sweep_decrease
        if decrease <= tolerance:  # this step would end the fit, so it must be accurate
            is_converged = sweep_count * sweep_decrease <= 0.01 * tolerance
        else:
            is_converged = sweep_count >= _MAX_INEXACT_SWEEP_COUNT or sweep_count * sweep_decrease <= 0.1 * decrease
        if (sweep_count > 1 and is_converged) or load_acquire(matrix.cancel_flag, 0):
            return size, sweep_count
    return size, _MAX_SWEEP_COUNT


@inline
def _get_column(matrix: CscMatrix, state: _CoordinateDescentState, weight_index: int) -> tuple[Int32s, Floats, int]:
    """Return the rows and values of the column of `weight_index`, and its output's offset in the per-row arrays."""
    output, column = divmod(weight_index, len(matrix.indptr) - 1)
    start = matrix.indptr[column]
    stop = matrix.indptr[column + 1]
    return matrix.indices[start:stop], matrix.data[start:], output * len(state.mean_change)


@inline
def _compute_hessian_diagonal(matrix: CscMatrix, state: _CoordinateDescentState, weight_index: int) -> float:
    """Return the second derivative of the model with respect to the weight at `weight_index`."""
    rows, values, offset = _get_column(matrix, state, weight_index)
    result = state.l2[weight_index]
    for entry in range(len(rows)):
        complement = 1 - state.probabilities[offset + rows[entry]] if len(state.probabilities) else 1.0
        result += state.row_hessian[offset + rows[entry]] * complement * values[entry] ** 2
    return result


@inline
def _update_weight(matrix: CscMatrix, state: _CoordinateDescentState, weight_index: int) -> float:
    """Minimize the model over the weight at `weight_index`, and return a lower bound on twice the decrease.

    It writes `weights`, `weighted_change` and `mean_change` of `state`.
    """
    rows, values, offset = _get_column(matrix, state, weight_index)
    weight = state.weights[weight_index]
    mean_change = state.mean_change
    row_hessian = state.row_hessian[offset:]
    weighted_change = state.weighted_change[offset:]
    is_softmax = len(state.probabilities) > 0
    total_change = weight - state.initial_weights[weight_index]
    gradient = state.initial_gradient[weight_index] + state.l2[weight_index] * total_change
    gradient += dot_sparse_row(rows, values, 0, len(rows), weighted_change)
    if is_softmax:
        for entry in range(len(rows)):
            gradient -= values[entry] * row_hessian[rows[entry]] * mean_change[rows[entry]]
    hessian_diagonal = state.hessian_diagonal[weight_index]
    state.weights[weight_index] = minimize_coordinate(
        weight, gradient, hessian_diagonal, state.l1[weight_index], state.lower_bound[weight_index]
    )
    change = state.weights[weight_index] - weight
    if change:
        for entry in range(len(rows)):
            row = rows[entry]
            weighted_change[row] += change * values[entry] * row_hessian[row]
            if is_softmax:
                mean_change[row] += change * values[entry] * state.probabilities[offset + row]
    return hessian_diagonal * change**2
