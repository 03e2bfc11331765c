"""Coordinate descent on a quadratic model with an explicit Hessian, at each strength of a regularization path.

    minimize   g' (w - origin) + (w - origin)' H (w - origin) / 2 + strength * penalty(w)
    subject to lower_bound <= w <= upper_bound

In each round, sweeps over a working set identify the support. They converge slowly on an ill-conditioned problem, so an
exact solve on the support follows them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hedgerow._jit.decorators import inline, kernel, subroutine
from hedgerow._jit.typing import Bools, Floats, Int32s, Int64s
from hedgerow._loss.penalties import Penalty
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._utils.blas import add_scaled_vector
from hedgerow._utils.sorting import copy_items
from hedgerow.linear_model._solvers.cholesky import (
    ScaledCholesky,
    factorize_submatrix,
    remove_variable,
    solve_scaled_system,
)
from hedgerow.linear_model._solvers.coordinate_descent import (
    compute_violation,
    minimize_coordinate,
    select_working_set,
    write_path_start,
)

DEFAULT_MAX_ROUND_COUNT = 200
_DECREASE_TOLERANCE = 1e-14  # on a further decrease of the model, relative to the total decrease so far
_NOISE_FRACTION = 1e-8  # of the sum of diagonal * weight^2; times the tolerance, it exceeds a sweep's rounding error
# These two count multiplications. They bound the delay of Ctrl-C.
_MAX_WORK_PER_CALL = 2e8
_MAX_REMOVAL_WORK = 1e9  # in one exact solve


@dataclass(slots=True, kw_only=True)
class QuadraticModel:
    """The terms of the objective. Each array but `hessian` has an item for each weight."""

    hessian: Floats  # flat
    origin: Floats
    origin_gradient: Floats
    # The penalty of strength 1.
    l2: Floats
    l1: Floats
    lower_bound: Floats  # at most 0
    upper_bound: Floats  # at least 0


class DescentPath(NamedTuple):
    """The solution at each strength."""

    weights: Floats  # (n_strengths, n_weights)
    round_counts: Int64s
    is_converged: Bools


@dataclass(slots=True, kw_only=True)
class _PathState:
    """The progress along a path, which persists between calls of `_descend`."""

    strengths: Floats
    max_round_count: int
    # These three are the flat fields of `DescentPath`.
    weights: Floats
    round_counts: Int64s
    is_converged: Bools
    decrease: Floats  # one item: twice the decrease of the sweeps so far, at the current strength
    # These have an item for each weight.
    gradient: Floats  # of the smooth terms, at the current weights
    keys: Floats  # as `select_working_set` writes them
    indices: Int32s  # of the working set


@dataclass(slots=True, kw_only=True)
class _WorkingSet:
    """A copy of the model for the first `size` of `_PathState.indices`. It is small enough to stay in cache."""

    size: int
    tolerance: float  # on twice the decrease of a sweep, as the last sweep determined it
    hessian: Floats  # flat, including the L2 term
    weights: Floats
    gradient: Floats
    l1: Floats
    lower_bound: Floats
    upper_bound: Floats
    # The rest is the scratch of `_solve_on_support`, with an item for each weight of the support.
    cholesky: ScaledCholesky
    support: Int32s
    support_weights: Floats
    rhs: Floats
    direction: Floats


def descend_on_hessian(hessian: Floats, gradient: Floats, weights: Floats, penalty: Penalty) -> Floats:
    """Return the step that minimizes the model with `hessian` and `gradient` at `weights`, plus the L1 `penalty`.

    `hessian` and `gradient` already include its L2 term.
    """
    model = QuadraticModel(
        hessian=hessian.ravel(),
        origin=weights,
        origin_gradient=gradient,
        l2=np.zeros(len(weights)),
        l1=penalty.l1,
        lower_bound=penalty.lower_bound,
        upper_bound=np.full(len(weights), np.inf),
    )
    path = descend_along_path(model, np.ones(1), weights, DEFAULT_MAX_ROUND_COUNT, ThreadPool(1, 0))
    return path.weights[0] - weights


def descend_along_path(
    model: QuadraticModel, strengths: Floats, initial_weights: Floats, max_round_count: int, pool: ThreadPool
) -> DescentPath:
    """Minimize `model` at each of the decreasing `strengths`, in at most `max_round_count` rounds each.

    The first solve starts from `initial_weights`. It runs on the caller's thread, and stops if `pool` is cancelled.
    """
    size = len(initial_weights)
    path = DescentPath(
        np.empty((len(strengths), size)), np.zeros(len(strengths), np.int64), np.zeros(len(strengths), np.bool_)
    )
    path.weights[0] = initial_weights
    state = _PathState(
        strengths=strengths,
        max_round_count=max_round_count,
        weights=path.weights.ravel(),
        round_counts=path.round_counts,
        is_converged=path.is_converged,
        decrease=np.zeros(1),
        gradient=np.empty(size),
        keys=np.empty(size),
        indices=np.empty(size, np.int32),
    )
    working_set = _WorkingSet(
        size=0,
        tolerance=0.0,
        hessian=np.empty(size * size),  # the operating system commits this memory only as it is written
        weights=np.empty(size),
        gradient=np.empty(size),
        l1=np.empty(size),
        lower_bound=np.empty(size),
        upper_bound=np.empty(size),
        cholesky=ScaledCholesky.allocate(size),
        support=np.empty(size, np.int32),
        support_weights=np.empty(size),
        rhs=np.empty(size),
        direction=np.empty(size),
    )
    strength_index = 0
    while strength_index < len(strengths):
        pool.raise_if_cancelled()
        strength_index = _descend(model, state, working_set, strength_index)
    return path


@kernel
def _descend(model: QuadraticModel, state: _PathState, working_set: _WorkingSet, strength_index: int) -> int:
    """Run rounds from `strength_index` on, for a limited time. Return the index of the first unfinished strength."""
    size = len(model.origin)
    work = 0.0
    while strength_index < len(state.strengths) and work < _MAX_WORK_PER_CALL:
        strength = state.strengths[strength_index]
        weights = state.weights[strength_index * size : (strength_index + 1) * size]
        if not state.round_counts[strength_index]:
            _initialize_solve(model, state, strength_index, weights)
        state.round_counts[strength_index] += 1

        _load_working_set(model, state, strength, weights, working_set)
        is_converged = _sweep_working_set(working_set, state.decrease)
        if not is_converged:
            _solve_on_support(working_set)
        for index in range(working_set.size):
            weights[state.indices[index]] = working_set.weights[index]
        _compute_gradient(model, strength, weights, state.gradient)
        work += working_set.size * (size + working_set.size * (10 + working_set.size))

        is_converged = is_converged and not _has_outside_violation(model, state, strength, working_set.tolerance)
        state.is_converged[strength_index] = is_converged
        if is_converged or state.round_counts[strength_index] >= state.max_round_count:
            strength_index += 1
    return strength_index


@inline
def _initialize_solve(model: QuadraticModel, state: _PathState, strength_index: int, weights: Floats) -> None:
    """Write the initial `weights` at `strength_index`, unless it is the first, and their gradient and decrease."""
    size = len(weights)
    if strength_index:
        last_weights = state.weights[(strength_index - 1) * size : strength_index * size]
        copy_items(last_weights, weights)
        if strength_index > 1:
            second_last_weights = state.weights[(strength_index - 2) * size :]
            write_path_start(state.strengths[strength_index - 2 :], last_weights, second_last_weights, weights)
    _compute_gradient(model, state.strengths[strength_index], weights, state.gradient)
    decrease = 0.0  # a start that is already optimal decreases only by rounding error, which this must exceed
    for index in range(size):
        decrease += _NOISE_FRACTION * model.hessian[index * (size + 1)] * weights[index] * weights[index]
    state.decrease[0] = decrease


@subroutine
def _compute_gradient(model: QuadraticModel, strength: float, weights: Floats, gradient: Floats) -> None:
    """Write the `gradient` of the smooth terms of `model` at `weights` and `strength`."""
    size = len(weights)
    for index in range(size):
        gradient[index] = model.origin_gradient[index] + strength * model.l2[index] * weights[index]
    for index in range(size):
        change = weights[index] - model.origin[index]
        if change:
            add_scaled_vector(model.hessian[index * size : (index + 1) * size], change, gradient)


@inline
def _load_working_set(
    model: QuadraticModel, state: _PathState, strength: float, weights: Floats, working_set: _WorkingSet
) -> None:
    """Select a working set at `weights`, and copy its part of `model` at `strength` to `working_set`."""
    indices = state.indices
    for index in range(len(weights)):
        state.keys[index] = -_compute_model_violation(model, state, strength, index)
    size = select_working_set(weights, state.keys, indices)
    working_set.size = size
    for row in range(size):
        index = indices[row]
        source = model.hessian[index * len(weights) :]
        destination = working_set.hessian[row * size :]
        for column in range(size):
            destination[column] = source[indices[column]]
        destination[row] += strength * model.l2[index]
        working_set.weights[row] = weights[index]
        working_set.gradient[row] = state.gradient[index]
        working_set.l1[row] = strength * model.l1[index]
        working_set.lower_bound[row] = model.lower_bound[index]
        working_set.upper_bound[row] = model.upper_bound[index]


@inline
def _compute_model_violation(model: QuadraticModel, state: _PathState, strength: float, index: int) -> float:
    """Call `compute_violation` for the weight at `index`."""
    l1 = strength * model.l1[index]
    return compute_violation(state.gradient[index], l1, model.lower_bound[index], model.upper_bound[index])


@inline
def _has_outside_violation(model: QuadraticModel, state: _PathState, strength: float, tolerance: float) -> bool:
    """Return whether a weight outside the working set should leave zero, for a decrease above `tolerance`.

    The gradient of a duplicate of a column in the support equals its penalty only up to rounding error.
    """
    size = len(model.origin)
    for index in range(size):
        violation = _compute_model_violation(model, state, strength, index)
        diagonal = model.hessian[index * (size + 1)] + strength * model.l2[index]
        if state.keys[index] > -np.inf and violation > 0 and violation * violation > tolerance * diagonal:
            return True
    return False


@subroutine
def _move_weight(working_set: _WorkingSet, index: int, weight: float) -> None:
    """Set the weight at `index` of `working_set` to `weight`, and update its gradient."""
    size = working_set.size
    change = weight - working_set.weights[index]
    working_set.weights[index] = weight
    if change:
        add_scaled_vector(working_set.hessian[index * size : (index + 1) * size], change, working_set.gradient)


@inline
def _sweep_working_set(working_set: _WorkingSet, decrease: Floats) -> bool:
    """Run cyclic sweeps for about as long as an exact solve takes, and return whether they converged.

    Twice their decrease is added to ``decrease[0]``. If the L1 term is far below that, as when a weak lasso nearly
    interpolates, then sweeps are slow long before that term is minimal. So the tolerance is then relative to it.
    """
    size = working_set.size
    weights = working_set.weights
    nonzero_count = 0
    for index in range(size):
        nonzero_count += weights[index] != 0
    for _ in range(6 + nonzero_count // 16):
        sweep_decrease = 0.0
        l1_term = 0.0
        noise = 0.0
        for index in range(size):
            diagonal = working_set.hessian[index * (size + 1)]
            weight = minimize_coordinate(
                weights[index],
                working_set.gradient[index],
                diagonal,
                working_set.l1[index],
                working_set.lower_bound[index],
            )
            weight = min(weight, working_set.upper_bound[index])
            change = weight - weights[index]
            sweep_decrease += diagonal * change * change
            l1_term += working_set.l1[index] * abs(weight)
            noise += _NOISE_FRACTION * diagonal * weight * weight
            _move_weight(working_set, index, weight)
        decrease[0] += sweep_decrease
        magnitude = min(decrease[0], max(l1_term, noise)) if l1_term else decrease[0]
        working_set.tolerance = _DECREASE_TOLERANCE * magnitude
        if sweep_decrease <= working_set.tolerance:
            return True
    return False


@inline
def _get_smooth_interval(working_set: _WorkingSet, index: int) -> tuple[float, float]:
    """Return the bounds within which the objective is smooth in the weight at `index`. It may equal one or both."""
    weight = working_set.weights[index]
    has_l1 = working_set.l1[index] > 0
    lower_bound = 0.0 if has_l1 and weight >= 0 else working_set.lower_bound[index]
    upper_bound = 0.0 if has_l1 and weight <= 0 else working_set.upper_bound[index]
    return lower_bound, upper_bound


@subroutine
def _solve_on_support(working_set: _WorkingSet) -> None:
    """Minimize over the support of `working_set`: the weights that are strictly inside their smooth intervals.

    This is an active-set method. A Newton step stops where the first weight reaches the end of its interval. That
    weight is removed from the factorization, and the step is solved again. If the support is linearly dependent, the
    jitter makes each step follow the null space, so this also reduces the support to the rank.
    """
    weights = working_set.weights
    support = working_set.support
    size = 0
    for index in range(working_set.size):
        support[size] = index
        lower_bound, upper_bound = _get_smooth_interval(working_set, index)
        size += lower_bound < weights[index] < upper_bound
    if not size:
        return
    factorize_submatrix(working_set.cholesky, working_set.hessian, working_set.size, support[:size])
    factor = working_set.cholesky.factor
    scale = working_set.cholesky.scale
    new_weights = working_set.support_weights
    rhs = working_set.rhs[:size]
    direction = working_set.direction[:size]
    for member in range(size):
        index = support[member]
        l1_gradient = working_set.l1[index] if weights[index] > 0 else -working_set.l1[index]
        rhs[member] = -scale[member] * (working_set.gradient[index] + l1_gradient)
        new_weights[member] = weights[index]

    for _ in range(1 + int(min(size, _MAX_REMOVAL_WORK / (size * size)))):
        copy_items(rhs, direction)
        solve_scaled_system(factor, direction)
        length = 1.0
        blocking_member = -1
        blocking_limit = 0.0
        for member in range(size):
            direction[member] *= scale[member]
            if direction[member]:
                lower_bound, upper_bound = _get_smooth_interval(working_set, support[member])
                limit = upper_bound if direction[member] > 0 else lower_bound
                max_length = max(0.0, (limit - new_weights[member]) / direction[member])
                if max_length <= length:
                    length = max_length
                    blocking_member = member
                    blocking_limit = limit
        for member in range(size):
            new_weights[member] += length * direction[member]
            rhs[member] *= 1 - length
        if blocking_member < 0:
            break
        new_weights[blocking_member] = blocking_limit
        rhs[blocking_member] = 0.0
        remove_variable(factor, size, blocking_member)
    for member in range(size):
        _move_weight(working_set, support[member], new_weights[member])
