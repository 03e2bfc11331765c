"""The dual solver: SMO on large working sets, with shrinking, first in float32 if the rounding error allows.

Each iteration solves for the free rows and for those that most violate the KKT conditions, and then updates the whole
gradient with one matrix product. Shrinking fixes the rows that are unlikely to move, and solves the remaining active
set recursively. `smo.py` defines the one-sided derivatives and the KKT conditions.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hedgerow._jit.typing import Array, Bools, Floats, Int64s
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow.svm._cache import KernelCache, UncachedKernel, WithinClassGram, add_scaled_rows
from hedgerow.svm._kernels import ComputedKernel, KernelMatrix, Points
from hedgerow.svm._problem import SvmProblem, SvmSolution
from hedgerow.svm._solvers.smo import (
    SMO_SCRATCH_ROW_COUNT,
    DualState,
    run_smo,
    select_top_rows,
    solve_free_coefficients,
)

_MIN_WORKING_SET_SIZE = 384
_MAX_WORKING_SET_SIZE = 4000
MAX_EXACT_ROW_COUNT = 100  # a problem this small is solved far below the tolerance,
EXACT_TOLERANCE_FACTOR = 1e-8  # which is multiplied by this
_MAX_STALL_COUNT = 300  # iterations near the rounding error without a new smallest violation
# These two are fractions of the current violation.
_SHRINKING_MARGIN = 0.15  # a row stays active if one of its derivatives is this near the midpoint, or beyond it
_INNER_TOLERANCE = 0.1  # a working set or an active set is solved down to this


class NotSeparableError(ValueError):
    """C is infinite, and no hyperplane in the kernel's feature space meets the constraints of a hard margin."""


@dataclass(frozen=True, kw_only=True)
class DualParams:
    """The stopping criteria and the resources of one call of `solve_dual`."""

    tolerance: float  # on the violation of the KKT conditions
    max_steps: int  # of SMO
    shrinking: bool
    cache_bytes: float
    pool: ThreadPool
    on_working_set: Callable[[], None]  # called after each working set, to report progress


def solve_dual(
    problem: SvmProblem,
    rows: Array,
    float64_kernel: KernelMatrix,
    float32_kernel: ComputedKernel | None,
    params: DualParams,
    within_class_gram: WithinClassGram | None = None,
) -> SvmSolution:
    """Solve `problem`, whose rows have the indices `rows` in the two kernel matrices.

    Given `float32_kernel`, the solver converges with that first, reusing the float32 values in `within_class_gram`.
    The KKT conditions are always verified with `float64_kernel`, and the solver continues with it if they fail.
    """
    solver = _DualSolver(problem, rows, float64_kernel, params)
    if len(rows) <= MAX_EXACT_ROW_COUNT and solver.try_exact_solve():
        return solver.make_solution()
    if float32_kernel is not None:
        solver.minimize_in_float32(float32_kernel, within_class_gram)
    solver.minimize_in_float64()
    return solver.make_solution()


class _DualSolver:
    """The state of one call of `solve_dual`, which documents the arguments."""

    def __init__(self, problem: SvmProblem, rows: Array, float64_kernel: KernelMatrix, params: DualParams) -> None:
        self._problem = problem
        self._rows = rows
        self._float64_kernel = float64_kernel
        self._params = params
        self._is_hard_margin = bool(np.isinf(problem.costs).any())
        self._tolerance = min(params.tolerance, 1e-8) if self._is_hard_margin else params.tolerance
        self._n_steps = 0
        self._max_steps = params.max_steps
        self._unconverged_smo_work = 0.0  # of the SMO runs that reached their step limit since the last Newton solve
        self._squared_radius = 0.0  # of the points in feature space, for a hard margin only
        self._state = DualState.from_problem(problem)
        # After a float32 solve, these say which entries of the gradient are still from it, and bound their errors.
        self._is_gradient_approximate = np.zeros(len(rows), np.bool_)
        self._gradient_error_bounds: Floats | None = None

    def try_exact_solve(self) -> bool:
        """Try to converge far below the tolerance in a few steps, and return whether that succeeded.

        On a tiny problem this costs almost nothing, and it reproduces the exact values of a textbook example.
        """
        self._max_steps = min(self._params.max_steps, 300 * len(self._rows))
        tolerance = EXACT_TOLERANCE_FACTOR * self._params.tolerance
        is_converged = self._minimize(self._make_float64_cache(), self._state, tolerance)
        self._max_steps = self._params.max_steps
        return is_converged

    def minimize_in_float32(self, float32_kernel: ComputedKernel, within_class_gram: WithinClassGram | None) -> None:
        """Converge with `float32_kernel`, and record a bound on the resulting error of the gradient."""
        points = float32_kernel.all_points.take(self._rows)
        cache = self._make_cache(float32_kernel, points, within_class_gram)
        self._minimize(cache, self._state, 0.8 * self._params.tolerance)
        coefficient_norm = np.abs(self._state.coefficients).sum()
        self._gradient_error_bounds = float32_kernel.compute_error_bounds(points) * coefficient_norm
        self._is_gradient_approximate[:] = True

    def minimize_in_float64(self) -> None:
        """Continue until the KKT conditions hold in float64, or the step limit or the rounding error prevents that."""
        can_continue = True
        while True:
            self._correct_gradient()
            if not can_continue:
                return
            right_derivatives, left_derivatives = self._state.compute_derivatives()
            if left_derivatives.max() - right_derivatives.min() < self._tolerance:
                return
            can_continue = self._minimize(self._make_float64_cache(), self._state, self._tolerance)

    def _correct_gradient(self) -> None:
        """Recompute in float64 each entry of the gradient whose float32 error could affect the KKT conditions."""
        error_bounds = self._gradient_error_bounds
        if error_bounds is None:
            return
        state = self._state
        kernel_matrix = self._float64_kernel
        while True:
            right_derivatives, left_derivatives = state.compute_derivatives()
            low, high = sorted([right_derivatives.min(), left_derivatives.max()])
            may_violate = (right_derivatives - error_bounds <= high) | (left_derivatives + error_bounds >= low)
            suspect_rows = np.flatnonzero(self._is_gradient_approximate & may_violate)
            if not len(suspect_rows):
                return
            support = np.flatnonzero(state.coefficients)
            vectors = kernel_matrix.take_points(self._rows[support])
            points = kernel_matrix.take_points(self._rows[suspect_rows])
            gradient = -self._problem.y[suspect_rows]
            kernel_matrix.add_products(vectors, state.coefficients[support], points, gradient, self._params.pool)
            state.gradient[suspect_rows] = gradient
            self._is_gradient_approximate[suspect_rows] = False

    def _make_float64_cache(self) -> UncachedKernel:
        return self._make_cache(self._float64_kernel, self._float64_kernel.take_points(self._rows))

    def _make_cache(
        self, kernel_matrix: KernelMatrix, points: Points, within_class_gram: WithinClassGram | None = None
    ) -> UncachedKernel:
        """Return access to `kernel_matrix` among `points`, with an LRU cache only if that would save time."""
        pool = self._params.pool
        if kernel_matrix.is_worth_caching and len(points) > KernelCache.max_full_gram_size:
            cache = KernelCache(kernel_matrix, points, pool, self._params.cache_bytes, within_class_gram)
            if cache.n_slots >= _MIN_WORKING_SET_SIZE:
                return cache
        return UncachedKernel(kernel_matrix, points, pool)

    def _minimize(self, cache: UncachedKernel, state: DualState, tolerance: float) -> bool:
        """Update `state`, whose rows are the points of `cache`, until its KKT violation is below `tolerance`.

        Return False if the step limit or the rounding error stopped it first.
        """
        n_rows = len(state.gradient)
        dtype = cache.kernel_matrix.dtype
        if self._is_hard_margin:
            self._squared_radius = _estimate_squared_radius(cache)
        error_bounds = cache.kernel_matrix.compute_error_bounds(cache.points)
        if not np.isfinite(error_bounds).all():
            raise ValueError("The kernel values overflow. Scale the features, or lower gamma or degree.")
        min_noise = 40 * np.finfo(dtype).eps * state.epsilon
        is_shrinking = (
            self._params.shrinking
            and not self._is_hard_margin
            and not cache.caches_most_rows
            and n_rows > cache.max_full_gram_size
        )
        min_violation = np.inf
        stall_count = 0
        full_gram = None
        working_set = np.zeros(0, np.intp)
        while True:
            self._params.pool.raise_if_cancelled()
            right_derivatives, left_derivatives = state.compute_derivatives()
            low = float(right_derivatives.min())
            high = float(left_derivatives.max())
            violation = high - low
            midpoint = (low + high) / 2
            if violation < tolerance:
                return True

            noise = 0.1 * (float(np.linalg.norm(state.coefficients * error_bounds)) + min_noise)
            if violation < min_violation:
                min_violation = violation
                stall_count = 0
            elif violation < 1000 * noise:
                stall_count += 1
            if violation < noise or stall_count > _MAX_STALL_COUNT or self._n_steps >= self._max_steps:
                return False

            if is_shrinking and state.coefficients.any():
                margin = _SHRINKING_MARGIN * violation
                is_active = (right_derivatives <= midpoint + margin) | (left_derivatives >= midpoint - margin)
                if np.count_nonzero(is_active) <= n_rows / 2:
                    full_gram = None
                    active_tolerance = max(tolerance, violation * _INNER_TOLERANCE)
                    is_shrinking = self._minimize_active_set(cache, state, is_active, active_tolerance)
                    if dtype == np.float32 and not is_shrinking:
                        return False
                    continue

            n_free = 0 if cache.caches_most_rows else int(np.count_nonzero(right_derivatives == left_derivatives))
            size = self._choose_working_set_size(n_free, dtype)
            if full_gram is None and n_rows <= max(cache.max_full_gram_size, 1.3 * size):
                full_gram = cache.compute_gram(np.arange(n_rows))
            if full_gram is None:
                working_set = _select_working_set(right_derivatives, left_derivatives, size, working_set)
            else:
                working_set = np.arange(n_rows)
            inner_tolerance = max(tolerance / 2, noise / 2)
            if full_gram is None or is_shrinking:
                inner_tolerance = max(inner_tolerance, violation * _INNER_TOLERANCE)
            if not self._update_working_set(cache, state, working_set, full_gram, midpoint, inner_tolerance):
                # The next iteration returns, after it has checked for convergence.
                min_violation = -np.inf
                stall_count = _MAX_STALL_COUNT + 1
            self._params.on_working_set()

    def _choose_working_set_size(self, n_free: int, dtype: np.dtype) -> int:
        """Return a size that holds all `n_free` free rows if the cache budget allows, as they are strongly coupled."""
        max_size = min(_MAX_WORKING_SET_SIZE, int((self._params.cache_bytes / 2.5 / dtype.itemsize) ** 0.5 / 1.3))
        return max(_MIN_WORKING_SET_SIZE, min(2 * n_free, max_size))

    def _update_working_set(
        self,
        cache: UncachedKernel,
        state: DualState,
        rows: Array,
        full_gram: Array | None,
        midpoint: float,
        tolerance: float,
    ) -> bool:
        """Solve for `rows` to `tolerance`, and update the whole gradient. Return whether this precision can progress.

        If `full_gram` is given, `rows` are all those of `state`. `midpoint` is halfway between the extreme derivatives.
        """
        gram = cache.compute_gram(rows) if full_gram is None else full_gram
        working_state = state.take_rows(rows)
        has_enough_precision = self._solve_working_set(working_state, gram, midpoint, tolerance)
        changes = working_state.coefficients - state.coefficients[rows]
        changed = np.flatnonzero(changes)
        state.coefficients[rows] = working_state.coefficients
        if full_gram is not None:
            add_scaled_rows(gram.ravel(), gram.shape[1], changed, changes[changed], 0, len(rows), state.gradient)
        elif len(changed):
            cache.add_products(rows[changed], changes[changed], state.gradient)
        if self._is_hard_margin:
            self._rescale_coefficients(state)
        return len(changed) > 0 and has_enough_precision

    def _minimize_active_set(self, cache: UncachedKernel, state: DualState, is_active: Bools, tolerance: float) -> bool:
        """Call `_minimize` on the rows of `state` that `is_active` marks, and then update the other rows' gradient."""
        active_rows = np.flatnonzero(is_active)
        inactive_rows = np.flatnonzero(~is_active)
        kernel_matrix = cache.kernel_matrix
        active_state = state.take_rows(active_rows)
        active_points = cache.points.take(active_rows)
        cache.clear()
        is_converged = self._minimize(self._make_cache(kernel_matrix, active_points), active_state, tolerance)

        changes = active_state.coefficients - state.coefficients[active_rows]
        changed = np.flatnonzero(changes)
        inactive_gradient = state.gradient[inactive_rows]
        inactive_points = cache.points.take(inactive_rows)
        kernel_matrix.add_products(
            active_points.take(changed), changes[changed], inactive_points, inactive_gradient, self._params.pool
        )
        state.coefficients[active_rows] = active_state.coefficients
        state.gradient[active_rows] = active_state.gradient
        state.gradient[inactive_rows] = inactive_gradient
        return is_converged

    def _solve_working_set(self, state: DualState, gram: Array, midpoint: float, tolerance: float) -> bool:
        """Run SMO on `state`, and Newton's method if SMO is slow. Return False if that needs `gram` in float64."""
        max_steps = min(30 * len(gram) + 1000, self._max_steps - self._n_steps)
        scratch = np.empty(SMO_SCRATCH_ROW_COUNT * gram.shape[1], gram.dtype)
        machine_epsilon = float(np.finfo(gram.dtype).eps)
        n_steps = run_smo(state, gram.ravel(), scratch, midpoint, float(tolerance), int(max_steps), machine_epsilon)
        self._n_steps += n_steps
        if n_steps == max_steps:
            self._unconverged_smo_work += len(gram) * n_steps
        if self._n_steps >= self._max_steps or not (self._unconverged_smo_work or self._is_hard_margin):
            return True

        # Newton's method on the free coefficients runs once SMO has spent as long as that would take.
        right_derivatives, left_derivatives = state.compute_derivatives()
        n_free = np.count_nonzero(right_derivatives == left_derivatives)
        is_newton_cheaper = self._unconverged_smo_work > n_free**3 or (self._is_hard_margin and n_free < 300)
        if n_free and is_newton_cheaper:
            if gram.dtype == np.float32:
                return False
            solve_free_coefficients(state, gram)
            self._unconverged_smo_work = 0.0
        return True

    def _rescale_coefficients(self, state: DualState) -> None:
        """Multiply the coefficients of a hard-margin `state` by their optimal factor, which has a closed form.

        The normalized coefficients give the difference between a point in each class's convex hull. If that is about 0,
        the hulls intersect, and this raises a `NotSeparableError`.
        """
        y = self._problem.y
        coefficients = state.coefficients
        coefficient_norm = np.abs(coefficients).sum()
        squared_norm = coefficients @ (state.gradient + y)
        if not squared_norm > 1e-12 * self._squared_radius * (coefficient_norm / 2) ** 2:
            is_regression = bool(np.any((state.lower_bounds < 0) & (state.upper_bounds > 0)))
            cause = "The targets are not all within epsilon" if is_regression else "The classes are not separable"
            raise NotSeparableError(f"{cause} with this kernel, so there is no hard margin. Give C a finite value.")
        factor = self._problem.compute_linear_terms(coefficients).sum() / squared_norm
        coefficients *= factor
        state.gradient[:] = (state.gradient + y) * factor - y

    def make_solution(self) -> SvmSolution:
        """Return the current coefficients, with their intercept and objective values."""
        offsets = np.array([0, len(self._rows)])
        return make_solutions(self._problem, self._state, offsets, np.array([self._n_steps]), self._params.tolerance)[0]


def make_solutions(
    problem: SvmProblem, state: DualState, offsets: Int64s, step_counts: Int64s, tolerance: float
) -> list[SvmSolution]:
    """Return the solutions of the problems whose rows are concatenated in `problem` and `state`.

    `offsets` has the first row of each, followed by the number of rows. One whose KKT violation is below `tolerance`
    has converged.
    """
    starts = offsets[:-1]
    right_derivatives, left_derivatives = state.compute_derivatives()
    lows = np.minimum.reduceat(right_derivatives, starts)
    highs = np.maximum.reduceat(left_derivatives, starts)
    violations = np.maximum(highs - lows, 0)
    is_free = right_derivatives == left_derivatives
    free_counts = np.add.reduceat(is_free, starts, dtype=np.int64)
    free_sums = np.add.reduceat(np.where(is_free, right_derivatives, 0), starts)
    intercepts = -np.divide(free_sums, free_counts, out=(lows + highs) / 2, where=free_counts > 0)
    kernel_products = state.gradient + problem.y
    squared_norms = np.add.reduceat(state.coefficients * kernel_products, starts)
    losses = problem.compute_losses(kernel_products + intercepts.repeat(offsets[1:] - starts))
    primal_objectives = squared_norms / 2 + np.add.reduceat(losses, starts)
    dual_objectives = np.add.reduceat(problem.compute_linear_terms(state.coefficients), starts) - squared_norms / 2
    return [
        SvmSolution(
            coefficients=state.coefficients[offsets[index] : offsets[index + 1]],
            intercept=float(intercepts[index]),
            squared_norm=float(squared_norms[index]),
            primal_objective=float(primal_objectives[index]),
            dual_objective=float(dual_objectives[index]),
            violation=float(violations[index]),
            n_steps=int(step_counts[index]),
            is_converged=bool(violations[index] < tolerance),
        )
        for index in range(len(starts))
    ]


def _select_working_set(right_derivatives: Floats, left_derivatives: Floats, size: int, previous_rows: Array) -> Array:
    """Return at most `size` rows in ascending order: the free rows, and the worst violators of the KKT conditions.

    If there are too many free rows, it takes a random subset of those among `previous_rows`, the last working set.
    """
    is_selected = right_derivatives == left_derivatives
    if np.count_nonzero(is_selected) > 0.7 * size:
        candidates = previous_rows[is_selected[previous_rows]]
        retained_rows = np.random.default_rng(len(candidates)).permutation(candidates)[: size // 2]
        is_selected = np.zeros(len(right_derivatives), np.bool_)
        is_selected[retained_rows] = True
    n_per_direction = (size - np.count_nonzero(is_selected)) // 2
    heap_rows = np.empty(n_per_direction, np.int32)
    heap_keys = np.empty(n_per_direction)
    select_top_rows(right_derivatives, -1.0, heap_rows, heap_keys, is_selected)
    select_top_rows(left_derivatives, 1.0, heap_rows, heap_keys, is_selected)
    return np.flatnonzero(is_selected)


def _estimate_squared_radius(cache: UncachedKernel) -> float:
    """Return the largest squared distance from the centroid in feature space, in a sample of the points of `cache`."""
    n_points = len(cache.points)
    gram = cache.compute_gram(np.arange(0, n_points, n_points // 500 + 1))
    gram = gram[:, : len(gram)]
    max_squared_distance = (gram.diagonal() - 2 * gram.mean(axis=1)).max() + gram.mean()
    return float(max(max_squared_distance, 1e-3 * np.abs(gram).max()))
