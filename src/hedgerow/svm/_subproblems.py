"""Solves the subproblems of one kernel SVM fit: its pairs of classes, and their calibration folds.

Small subproblems are solved in batches, and a large one runs on all the threads. The others run concurrently, on one
thread each.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.row_blocks import map_blocks
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._utils.progress import open_progress_bar
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.linear_model._preprocessor import Preprocessor
from hedgerow.linear_model._solvers.newton_step import is_newton_feasible
from hedgerow.svm._cache import KernelCache, WithinClassGram
from hedgerow.svm._kernels import (
    ComputedKernel,
    KernelMatrix,
    KernelParams,
    PrecomputedKernel,
    evaluate_kernel_callable,
)
from hedgerow.svm._params import KernelSvmParams
from hedgerow.svm._problem import SvmProblem, SvmSolution
from hedgerow.svm._solvers.dual import DualParams, solve_dual
from hedgerow.svm._solvers.primal import PrimalParams, solve_primal
from hedgerow.svm._solvers.small_problems import solve_small_problems

_DEFAULT_MAX_STEPS = 50_000_000  # of SMO, if max_iter is -1
_MIN_FLOAT32_ROW_COUNT = 300  # with fewer rows, float32 saves no time
_MAX_SERIAL_ROW_COUNT = 200  # such problems spend most of their time in Python, where threads would wait for the GIL
_MAX_BATCH_GROUP_ROW_COUNT = 400  # in a group of classes; the Gram matrix of two such groups stays in cache


@dataclass(frozen=True)
class Subproblem:
    """An `SvmProblem` on some of the training rows."""

    rows: Array  # indices into the training set
    problem: SvmProblem
    class_pair: tuple[int, int] | None = None  # in classification; `rows` has the first's rows, then the second's
    validation_rows: Array | None = None  # the training rows whose decision values are needed


class SubproblemResult(NamedTuple):
    """A subproblem's solution, and its decision values on the subproblem's `validation_rows`."""

    solution: SvmSolution
    validation_values: Floats


class SubproblemSolver:
    """Holds what the subproblems of one fit share: the kernel matrix, the cache budget and the threads.

    `matrix` is the training set as `encoder` has transformed it. `max_cost` is C times the largest row weight.
    """

    def __init__(
        self,
        params: KernelSvmParams,
        kernel_params: KernelParams,
        encoder: DesignEncoder,
        matrix: DesignMatrix,
        max_cost: float,
        pool: ThreadPool,
    ) -> None:
        self._params = params
        self._kernel_params = kernel_params
        self._encoder = encoder
        self._matrix = matrix
        self._pool = pool
        self._cache_bytes = params.cache_size * 2.0**20
        self._gram_by_class: dict[int, Array] = {}
        self._float64_kernel = self._make_float64_kernel()
        self._float32_kernel = self._make_float32_kernel(max_cost)

    def _make_float64_kernel(self) -> KernelMatrix:
        matrix = self._matrix
        kernel_callable = self._params.kernel_callable
        if kernel_callable is not None:
            as_sparse = not matrix.n_dense_columns
            return PrecomputedKernel(
                evaluate_kernel_callable(kernel_callable, self._kernel_params, matrix, matrix, as_sparse)
            )
        if self._kernel_params.name != "precomputed":
            return ComputedKernel(self._kernel_params, matrix, np.float64)
        if matrix.sparse is not None:
            return PrecomputedKernel(matrix.to_array(False))
        return PrecomputedKernel(matrix.dense.astype(np.float64, copy=False))

    def _make_float32_kernel(self, max_cost: float) -> ComputedKernel | None:
        """Return the kernel matrix in float32, or None if it would be no faster or too inexact for `max_cost`."""
        row_count = len(self._matrix)
        if not self._kernel_params.allows_float32 or row_count < _MIN_FLOAT32_ROW_COUNT:
            return None
        # With more columns than rows, most rows are free, and the check of those in float64 costs a whole Gram matrix.
        if self._matrix.is_wide_and_dense and row_count <= KernelCache.max_full_gram_size:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            kernel_matrix = ComputedKernel(self._kernel_params, self._matrix, np.float32)
            error_bounds = kernel_matrix.compute_error_bounds(kernel_matrix.all_points)
            is_accurate = error_bounds.mean() * max_cost < 1e-3 and error_bounds.max() < 1e-2
        return kernel_matrix if is_accurate else None

    def precompute_class_grams(self, rows_by_class: list[Array]) -> None:
        """Compute the Gram matrix of each of `rows_by_class` once for all its pairs, if kernel values are expensive.

        The smallest classes come first, and together they take at most two thirds of the cache budget.
        """
        kernel_matrix = self._float32_kernel
        if kernel_matrix is None or len(rows_by_class) < 3 or not kernel_matrix.is_worth_caching:
            return
        class_sizes = [len(rows) for rows in rows_by_class]
        if 2 * max(class_sizes) <= KernelCache.max_full_gram_size:  # no pair will use a cache
            return
        reserved_bytes = self._params.cache_size * 2.0**20 / 3
        for class_index in np.argsort(class_sizes, kind="stable").tolist():
            gram_bytes = 4.0 * class_sizes[class_index] ** 2
            if gram_bytes > self._cache_bytes - reserved_bytes:
                break
            points = kernel_matrix.all_points.take(rows_by_class[class_index])
            self._gram_by_class[class_index] = kernel_matrix.compute_block(points, points, self._pool)
            self._cache_bytes -= gram_bytes

    def solve_all(self, subproblems: list[Subproblem]) -> list[SubproblemResult]:
        """Return the result of each of `subproblems`."""
        is_single = len(subproblems) == 1
        unit = "working sets" if is_single else "problems"
        total = None if is_single else len(subproblems)
        results: dict[int, SubproblemResult] = {}
        with open_progress_bar(unit if self._params.verbose else None, total) as advance_progress:

            def solve_batch(indices: list[int]) -> None:
                batch_results = self._solve_batch([subproblems[index] for index in indices])
                for index, result in zip(indices, batch_results, strict=True):
                    if result is not None:
                        results[index] = result
                        advance_progress()

            def solve_at(index: int, pool: ThreadPool, cache_fraction: float) -> None:
                on_working_set = advance_progress if is_single else lambda: None
                dual_params = self._make_dual_params(len(subproblems[index].rows), pool, cache_fraction, on_working_set)
                results[index] = self._solve(subproblems[index], dual_params)
                advance_progress()

            map_blocks(self._pool, solve_batch, self._list_batches(subproblems))
            sizes = {
                index: len(subproblem.rows) for index, subproblem in enumerate(subproblems) if index not in results
            }
            if sizes:
                self._run_by_size(solve_at, sizes)
        return [results[index] for index in range(len(subproblems))]

    def _run_by_size(self, solve_at: Callable[[int, ThreadPool, float], None], sizes: dict[int, int]) -> None:
        """Call ``solve_at(index, pool, cache_fraction)`` for each index in `sizes`, in descending order of size."""
        pool = self._pool.make_serial_pool() if max(sizes.values()) <= _MAX_SERIAL_ROW_COUNT else self._pool
        order = sorted(sizes, key=lambda index: -sizes[index])
        # A subproblem that would keep one thread busy long after the others have finished gets all the threads.
        min_large_work = 0.6 * sum(size**2 for size in sizes.values()) / pool.size
        n_large = sum(size**2 > min_large_work for size in sizes.values())
        for index in order[:n_large]:
            solve_at(index, pool, 1.0)
        pool.set_expected_work(0)
        pool.map(lambda index: solve_at(index, pool.make_serial_pool(), 1 / pool.size), order[n_large:])

    def _list_batches(self, subproblems: list[Subproblem]) -> list[list[int]]:
        """Return the indices of the `subproblems` that `solve_small_problems` takes, in batches that share rows.

        Consecutive classes form groups, and a batch has the pairs of classes from one pair of groups.
        """
        if not np.isfinite(self._params.C) or self._prefers_primal:
            return []
        indices = [
            index
            for index, subproblem in enumerate(subproblems)
            if len(subproblem.rows) < _MIN_FLOAT32_ROW_COUNT and subproblem.problem.has_both_signs
        ]
        max_size = max((len(subproblems[index].rows) for index in indices), default=1)
        group_size = max(1, 2 * _MAX_BATCH_GROUP_ROW_COUNT // max_size)
        batches = defaultdict(list)
        for index in indices:
            first_class, second_class = subproblems[index].class_pair or (0, 0)
            batches[first_class // group_size, second_class // group_size].append(index)
        return list(batches.values())

    def _solve_batch(self, subproblems: list[Subproblem]) -> list[SubproblemResult | None]:
        """Return the result of each of the small `subproblems`, or None where it needs `_solve`."""
        pool = self._pool.make_serial_pool()
        problems = [subproblem.problem for subproblem in subproblems]
        rows = [subproblem.rows for subproblem in subproblems]
        dual_params = self._make_dual_params(0, pool, 0.0, lambda: None)
        solutions = solve_small_problems(problems, rows, self._float64_kernel, dual_params)
        return [
            None if solution is None else self._make_dual_result(subproblem, solution, pool)
            for subproblem, solution in zip(subproblems, solutions, strict=True)
        ]

    @property
    def _prefers_primal(self) -> bool:
        """Whether the kernel is linear, and Newton's method suits the parameters and the shape of the matrix."""
        is_linear_soft_margin = self._kernel_params.name == "linear" and np.isfinite(self._params.C)
        return is_linear_soft_margin and self._params.max_iter < 0 and is_newton_feasible(self._matrix)

    def _make_dual_params(
        self, row_count: int, pool: ThreadPool, cache_fraction: float, on_working_set: Callable[[], None]
    ) -> DualParams:
        """Return the parameters for a subproblem of `row_count` rows, which gets `cache_fraction` of the cache."""
        params = self._params
        return DualParams(
            tolerance=params.tol,
            max_steps=max(_DEFAULT_MAX_STEPS, 500 * row_count) if params.max_iter < 0 else params.max_iter,
            shrinking=bool(params.shrinking),
            cache_bytes=self._cache_bytes * cache_fraction,
            pool=pool,
            on_working_set=on_working_set,
        )

    def _solve(self, subproblem: Subproblem, dual_params: DualParams) -> SubproblemResult:
        """Solve `subproblem` in the primal if the kernel is linear and that converges, and otherwise in the dual."""
        if not subproblem.problem.has_both_signs:
            return _solve_single_class(subproblem)
        result = self._solve_in_primal(subproblem, dual_params.pool) if self._prefers_primal else None
        return result or self._solve_in_dual(subproblem, dual_params)

    def _solve_in_primal(self, subproblem: Subproblem, pool: ThreadPool) -> SubproblemResult | None:
        """Solve `subproblem`, whose kernel is linear, by Newton's method. Return None if that does not converge."""
        primal_params = PrimalParams(
            has_free_intercept=True, tolerance=1e-6, max_violation=self._params.tol / 2, max_steps=2000
        )
        matrix = self._preprocess_rows(subproblem.rows, pool).matrix
        solution = solve_primal(matrix, subproblem.problem, primal_params)
        if not solution.is_converged:
            return None
        if subproblem.validation_rows is None:
            return SubproblemResult(solution, np.zeros(0))
        assert solution.weights is not None
        validation_matrix = self._preprocess_rows(subproblem.validation_rows, pool).matrix
        return SubproblemResult(solution, validation_matrix.matvec(solution.weights))

    def _solve_in_dual(self, subproblem: Subproblem, dual_params: DualParams) -> SubproblemResult:
        """Solve `subproblem` by SMO."""
        kernel_matrix = self._float64_kernel
        rows = subproblem.rows
        float32_kernel = self._float32_kernel if len(rows) >= _MIN_FLOAT32_ROW_COUNT else None
        within_class_gram = None
        has_whole_classes = subproblem.validation_rows is None
        if has_whole_classes and subproblem.class_pair and set(subproblem.class_pair) <= self._gram_by_class.keys():
            first_class, second_class = subproblem.class_pair
            within_class_gram = WithinClassGram(self._gram_by_class[first_class], self._gram_by_class[second_class])
        solution = solve_dual(subproblem.problem, rows, kernel_matrix, float32_kernel, dual_params, within_class_gram)
        return self._make_dual_result(subproblem, solution, dual_params.pool)

    def _make_dual_result(self, subproblem: Subproblem, solution: SvmSolution, pool: ThreadPool) -> SubproblemResult:
        """Return the dual `solution` of `subproblem`, with its decision values on any validation rows."""
        if subproblem.validation_rows is None:
            return SubproblemResult(solution, np.zeros(0))
        kernel_matrix = self._float64_kernel
        sums = np.zeros(len(subproblem.validation_rows))
        support = np.flatnonzero(solution.coefficients)
        if len(support):
            vectors = kernel_matrix.take_points(subproblem.rows[support])
            points = kernel_matrix.take_points(subproblem.validation_rows)
            kernel_matrix.add_products(vectors, solution.coefficients[support], points, sums, pool)
        return SubproblemResult(solution, sums + solution.intercept)

    def _preprocess_rows(self, rows: Array, pool: ThreadPool) -> Preprocessor:
        """Return the training `rows` as the linear kernel sees them, except that only dense columns are centered."""
        matrix = replace(self._matrix.take(rows), intercept_scaling=1.0, pool=pool)
        scale = self._kernel_params.scale
        dense_terms = matrix.terms[: matrix.n_dense_columns]
        center = np.zeros(len(matrix.terms))
        center[dense_terms] = self._kernel_params.center[dense_terms]
        return Preprocessor(self._encoder, matrix.standardize(center, scale), center, scale)

    def compute_linear_weights(self, subproblem: Subproblem, solution: SvmSolution) -> Floats:
        """Return the primal weights of a linear kernel's `solution` in the original units, with the intercept last."""
        support = np.flatnonzero(solution.coefficients)
        preprocessor = self._preprocess_rows(subproblem.rows[support], self._pool)
        weights = solution.weights
        if weights is None:
            weights = preprocessor.matrix.rmatvec(solution.coefficients[support])
            # The dual solver also centered the sparse columns that it made dense, which changed its intercept.
            assert isinstance(self._float64_kernel, ComputedKernel)
            dense_terms = self._float64_kernel.dense_terms
            shift = np.zeros(len(preprocessor.center))
            shift[dense_terms] = (self._kernel_params.center - preprocessor.center)[dense_terms]
            weights[-1] = solution.intercept - weights[:-1] @ (shift / preprocessor.scale)[preprocessor.matrix.terms]
        return preprocessor.to_original_units(weights[None])[0]


def _solve_single_class(subproblem: Subproblem) -> SubproblemResult:
    """Return the constant decision function for a `subproblem` in which one of the two classes has no rows."""
    problem = subproblem.problem
    sign = 1.0 if problem.upper_bounds.any() else -1.0
    solution = SvmSolution(
        coefficients=0 * problem.y, intercept=sign, squared_norm=0, primal_objective=0, dual_objective=0
    )
    n_validation_rows = 0 if subproblem.validation_rows is None else len(subproblem.validation_rows)
    return SubproblemResult(solution, np.full(n_validation_rows, sign))
