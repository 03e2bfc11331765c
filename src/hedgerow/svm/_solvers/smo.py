"""Solves the dual problem on one working set, whose Gram matrix is in memory.

The gradient of the smooth part of the objective is g = K b - y. The term epsilon |b|_1 and the bounds make the
one-sided partial derivatives differ:

    right derivative   g + epsilon if b >= 0, g - epsilon if b < 0, and +inf at the upper bound
    left derivative    g + epsilon if b > 0, g - epsilon if b <= 0, and -inf at the lower bound

A row is free if the two are equal. The constraint sum b = 0 means that one coefficient must decrease for another to
increase, so the KKT conditions are min(right derivatives) >= max(left derivatives).
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from hedgerow._jit.decorators import inline, kernel, subroutine
from hedgerow._jit.simd import VECTOR_WIDTH, find_first_at_least, load, reduce_max, store
from hedgerow._jit.simd_math import multiply_add
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Bools, Floats, Int32s
from hedgerow.svm._problem import SvmProblem

SMO_SCRATCH_ROW_COUNT = 5
_MAX_NEWTON_SIZE = 1200  # the number of free coefficients that `solve_free_coefficients` moves at once


@dataclass(slots=True, kw_only=True)
class DualState(CachedType):
    """The dual coefficients of some rows, with their gradient and their bounds. Each array has shape (n_rows,)."""

    coefficients: Floats
    gradient: Floats
    lower_bounds: Floats
    upper_bounds: Floats
    epsilon: float

    @classmethod
    def from_problem(cls, problem: SvmProblem) -> DualState:
        """Return the state of `problem` in which all the coefficients are zero."""
        return cls(
            coefficients=np.zeros(len(problem.y)),
            gradient=-problem.y,
            lower_bounds=problem.lower_bounds,
            upper_bounds=problem.upper_bounds,
            epsilon=problem.epsilon,
        )

    def take_rows(self, rows: Array) -> DualState:
        """Return a copy of the state at the indices `rows`."""
        return DualState(
            coefficients=self.coefficients.take(rows),
            gradient=self.gradient.take(rows),
            lower_bounds=self.lower_bounds.take(rows),
            upper_bounds=self.upper_bounds.take(rows),
            epsilon=self.epsilon,
        )

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        """Return the right and the left partial derivatives of the objective."""
        right_derivatives, left_derivatives = np.empty((2, len(self.gradient)))
        _fill_derivatives(self, right_derivatives, left_derivatives)
        return right_derivatives, left_derivatives


@inline
def _get_derivative_offsets(state: DualState, row: int) -> tuple[float, float]:
    """Return what to add to the gradient of `row` for its right derivative, and for its left derivative."""
    coefficient = state.coefficients[row]
    right_offset = state.epsilon if coefficient >= 0 else -state.epsilon
    left_offset = state.epsilon if coefficient > 0 else -state.epsilon
    if coefficient >= state.upper_bounds[row]:
        right_offset = np.inf
    if coefficient <= state.lower_bounds[row]:
        left_offset = -np.inf
    return right_offset, left_offset


@kernel
def _fill_derivatives(state: DualState, right_derivatives: Floats, left_derivatives: Floats) -> None:
    """Write `right_derivatives` and `left_derivatives` for each row of `state`."""
    for row in range(len(right_derivatives)):
        right_offset, left_offset = _get_derivative_offsets(state, row)
        gradient = state.gradient[row]
        right_derivatives[row] = gradient + right_offset
        left_derivatives[row] = gradient + left_offset


@kernel
def select_top_rows(values: Floats, sign: float, heap_rows: Int32s, heap_keys: Floats, is_selected: Bools) -> None:
    """Set `is_selected` for the unselected rows with the largest `sign * values`, at most `len(heap_rows)` of them.

    `heap_rows` and `heap_keys` are scratch for a min-heap.
    """
    heap_size = len(heap_rows)
    for node in range(heap_size):
        heap_keys[node] = -np.inf
        heap_rows[node] = -1
    for row in range(len(values)):
        key = sign * values[row]
        if key > heap_keys[0] and not is_selected[row]:
            # Replace the root, and sift it down.
            node = 0
            child = 1
            while child < heap_size:
                child += child + 1 < heap_size and heap_keys[child + 1] < heap_keys[child]
                if heap_keys[child] >= key:
                    break
                heap_keys[node] = heap_keys[child]
                heap_rows[node] = heap_rows[child]
                node = child
                child = 2 * child + 1
            heap_keys[node] = key
            heap_rows[node] = row
    for node in range(heap_size):
        if heap_rows[node] >= 0:
            is_selected[heap_rows[node]] = True


@kernel
def run_smo(
    state: DualState,
    gram: Array,
    scratch: Array,
    gradient_shift: float,
    tolerance: float,
    max_steps: int,
    machine_epsilon: float,
) -> int:
    """Call `take_smo_steps` from Python."""
    return take_smo_steps(state, gram, scratch, gradient_shift, tolerance, max_steps, machine_epsilon)


@subroutine
def take_smo_steps(
    state: DualState,
    gram: Array,
    scratch: Array,
    gradient_shift: float,
    tolerance: float,
    max_steps: int,
    machine_epsilon: float,
) -> int:
    """Update pairs of coefficients until the KKT violation is below `tolerance`, and return the number of steps.

    The pairs are chosen by the second-order rule of Fan, Chen and Lin (2005). This writes `state.coefficients` and
    `state.gradient`. `gram` is the padded, flattened Gram matrix, whose dtype has precision `machine_epsilon`. The
    gradient is tracked in that dtype, minus `gradient_shift`, so that the entries that matter are near 0. `scratch` has
    the same dtype, and the size of `SMO_SCRATCH_ROW_COUNT` rows of `gram`.
    """
    n_rows = len(state.coefficients)
    stride = len(scratch) // SMO_SCRATCH_ROW_COUNT
    gradient = scratch[:stride]
    right_offsets = scratch[stride:]
    left_offsets = scratch[2 * stride :]
    diagonal = scratch[3 * stride :]
    scores = scratch[4 * stride :]
    min_curvature = 1e-30
    for row in range(stride):
        # A padding row is at both of its bounds, so it is never selected.
        gradient[row] = 0.0
        right_offsets[row] = np.inf
        left_offsets[row] = -np.inf
        diagonal[row] = 0.0
        if row < n_rows:
            gradient[row] = state.gradient[row] - gradient_shift
            diagonal[row] = gram[row * stride + row]
            right_offsets[row], left_offsets[row] = _get_derivative_offsets(state, row)
            min_curvature = max(min_curvature, 4 * machine_epsilon * abs(diagonal[row]))

    first = 0
    second = 0
    step = 0.0
    n_steps = 0
    while True:
        # Apply the previous step to the gradient, and select the row whose increase descends most steeply.
        first_row = gram[first * stride :]
        second_row = gram[second * stride :]
        max_descents = load(diagonal, 0) - np.inf
        for index in range(0, stride, VECTOR_WIDTH):
            updated = multiply_add(load(first_row, index) - load(second_row, index), step, load(gradient, index))
            store(gradient, index, updated)
            descents = 0.0 - (updated + load(right_offsets, index))
            store(scores, index, descents)
            max_descents = max(max_descents, descents)
        max_descent = reduce_max(max_descents)
        if n_steps == max_steps or not max_descent > -np.inf:
            break
        first = find_first_at_least(scores, 0, max_descent)

        # Select the row whose decrease, paired with that increase, lowers the objective most.
        first_row = gram[first * stride :]
        first_diagonal = diagonal[first]
        max_gains = load(diagonal, 0) * 0.0
        max_violations = max_gains
        for index in range(0, stride, VECTOR_WIDTH):
            violations = max(load(gradient, index) + load(left_offsets, index) + max_descent, 0.0)
            curvatures = multiply_add(load(first_row, index), -2.0, load(diagonal, index) + first_diagonal)
            gains = violations * violations / max(curvatures, min_curvature)
            store(scores, index, gains)
            max_gains = max(max_gains, gains)
            max_violations = max(max_violations, violations)
        if not (reduce_max(max_violations) >= tolerance and reduce_max(max_gains) > 0):
            break
        second = find_first_at_least(scores, 0, reduce_max(max_gains))

        violation = gradient[second] + left_offsets[second] + max_descent
        curvature = max(first_diagonal + diagonal[second] - 2.0 * first_row[second], min_curvature)
        step = _update_pair(state, first, second, violation / curvature)
        right_offsets[first], left_offsets[first] = _get_derivative_offsets(state, first)
        right_offsets[second], left_offsets[second] = _get_derivative_offsets(state, second)
        n_steps += 1
    for row in range(n_rows):
        state.gradient[row] = gradient[row] + gradient_shift
    return n_steps


@inline
def _update_pair(state: DualState, first: int, second: int, step: float) -> float:
    """Increase the coefficient `first` and decrease `second` by at most `step`, and return the step that was taken.

    A coefficient that reaches its bound or 0 stops exactly there.
    """
    coefficients = state.coefficients
    upper_limit = 0.0 if coefficients[first] < 0 else state.upper_bounds[first]
    lower_limit = 0.0 if coefficients[second] > 0 else state.lower_bounds[second]
    step = min(step, upper_limit - coefficients[first], coefficients[second] - lower_limit)
    reaches_upper_limit = step >= (upper_limit - coefficients[first]) * (1 - 1e-14)
    coefficients[first] = upper_limit if reaches_upper_limit else coefficients[first] + step
    reaches_lower_limit = step >= (coefficients[second] - lower_limit) * (1 - 1e-14)
    coefficients[second] = lower_limit if reaches_lower_limit else coefficients[second] - step
    return step


def solve_free_coefficients(state: DualState, gram: Floats) -> None:
    """Minimize over all the free coefficients of `state` at once, by an active-set Newton method. It updates `state`.

    SMO converges slowly where `gram` is nearly singular and C is large, whereas a Newton step follows the directions of
    low curvature. Each coefficient that reaches a bound is fixed there, by a rank-one update of the inverse Hessian.
    """
    is_inside_bounds = (state.coefficients > state.lower_bounds) & (state.coefficients < state.upper_bounds)
    rows = np.flatnonzero(is_inside_bounds & (state.coefficients != 0))[:_MAX_NEWTON_SIZE]
    n_rows = len(rows)
    if n_rows < 2:
        return
    hessian = gram[np.ix_(rows, rows)]
    coefficients = state.coefficients[rows]
    lower_limits = np.where(coefficients > 0, 0, state.lower_bounds[rows])
    upper_limits = np.where(coefficients > 0, state.upper_bounds[rows], 0)
    gradient = state.gradient[rows] + state.epsilon * np.sign(coefficients)
    scale = np.abs(hessian.diagonal()).max()
    try:  # adding a constant to every entry has no effect on steps that sum to 0
        factor = linalg.cho_factor(hessian + scale + 1e-11 * scale * np.eye(n_rows), check_finite=False)
    except linalg.LinAlgError:  # the kernel is not positive semi-definite
        return
    inverse = linalg.cho_solve(factor, np.eye(n_rows), check_finite=False)

    is_free = np.ones(n_rows, np.bool_)
    for _ in range(min(n_rows - 1, max(50, 10**8 // n_rows**2))):
        # The Newton direction under the constraint that it sums to 0 is inverse @ (multiplier - gradient).
        gradient -= gradient[is_free].mean()
        inverse_gradient = inverse @ gradient
        inverse_ones = inverse.sum(axis=1)
        multiplier = inverse_gradient.sum() / inverse_ones.sum()
        direction = (inverse_ones * multiplier - inverse_gradient) * is_free
        direction[is_free] -= direction.sum() / is_free.sum()
        descent = -(gradient @ direction)
        if not descent > 0:
            break

        hessian_direction = hessian @ direction
        optimal_step = descent / max(direction @ hessian_direction, 1e-15 * scale * (direction @ direction))
        limits = np.where(direction > 0, upper_limits, lower_limits)
        with np.errstate(divide="ignore", invalid="ignore"):
            max_steps = np.where(direction == 0, np.inf, (limits - coefficients) / direction)
        blocking = max_steps.argmin()
        step = min(optimal_step, max_steps[blocking])
        coefficients = np.clip(coefficients + step * direction, lower_limits, upper_limits)
        gradient = gradient + step * hessian_direction
        if optimal_step < max_steps[blocking]:
            break
        coefficients[blocking] = limits[blocking]
        is_free[blocking] = False
        inverse -= np.outer(inverse[blocking], inverse[blocking] / inverse[blocking, blocking])
    state.gradient += (coefficients - state.coefficients[rows]) @ gram[rows, : len(state.coefficients)]
    state.coefficients[rows] = coefficients
