"""Fits a linear SVM to a `Dataset`. It solves LIBLINEAR's problem, in which the intercept is penalized too."""

from dataclasses import dataclass, replace

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._parallel.row_blocks import compute_row_arrays, map_with_subpools
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.dataset import Dataset
from hedgerow._utils.blas import limit_blas_threads
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.linear_model._model import LinearModel
from hedgerow.linear_model._preprocessor import Preprocessor
from hedgerow.linear_model._solvers.newton_step import is_newton_feasible
from hedgerow.svm._diagnostics import SvmDiagnostics, warn_if_not_converged
from hedgerow.svm._problem import SvmProblem, SvmSolution
from hedgerow.svm._solvers.dual_coordinate_descent import solve_by_coordinate_descent
from hedgerow.svm._solvers.dual_gram import has_few_rows, solve_on_row_gram
from hedgerow.svm._solvers.primal import PrimalParams, solve_primal

_MAX_EPOCHS = 300  # of coordinate descent. A problem that needs more is finished by Newton's method


@dataclass(frozen=True, kw_only=True)
class LinearSvmParams:
    """The validated parameters of `LinearSVC` or `LinearSVR`. A field without a comment is the parameter so named."""

    solver_params: PrimalParams  # the loss, the penalty and the stopping criteria
    C: float
    epsilon: float
    intercept_scaling: float  # 0 for no intercept
    standardize: bool
    n_jobs: int | None
    verbose: int


def fit_linear_svm(dataset: Dataset, params: LinearSvmParams, estimator_name: str) -> LinearModel:
    """Return the SVM that `params` describes, fitted to `dataset`. `estimator_name` is for the convergence warning.

    With more than two classes, the one-vs-rest problems are solved concurrently.
    """
    n_classes = len(dataset.classes[0]) if dataset.classes else 0
    n_svms = n_classes if n_classes > 2 else 1
    pool = ThreadPool(params.n_jobs, 20 * n_svms * dataset.row_count * dataset.table.shape[1])
    with limit_blas_threads(), pool.keep_alive():
        encoder, matrix = DesignEncoder.fit(dataset.schema, dataset.table, dataset.sample_weight, pool)
        preprocessor = Preprocessor.from_matrix(
            encoder,
            matrix,
            dataset.sample_weight,
            params.intercept_scaling,
            False,  # the intercept is not free
            params.standardize,
            is_penalized=True,
        )

        def solve_at(svm_index: int, task_pool: ThreadPool) -> SvmSolution:
            task_matrix = preprocessor.matrix.with_pool(task_pool)
            solution = _solve(task_matrix, _make_problem(dataset, params, svm_index, task_pool), params.solver_params)
            return replace(solution, coefficients=np.zeros(0))  # free the dual coefficients, which are not stored

        solutions = map_with_subpools(pool, solve_at, range(n_svms), progress="classes" if params.verbose else None)
    warn_if_not_converged(solutions, estimator_name, "Raise max_iter, lower C, or set standardize=True.")
    weights = preprocessor.to_original_units(np.array([solution.weights for solution in solutions]))
    diagnostics = SvmDiagnostics.from_solutions(solutions)
    return LinearModel(encoder=encoder, classes=dataset.classes, weights=weights, diagnostics=diagnostics)


def _make_problem(dataset: Dataset, params: LinearSvmParams, svm_index: int, pool: ThreadPool) -> SvmProblem:
    """Return the regression or binary problem of `dataset` or, with more classes, one-vs-rest for `svm_index`."""

    def compute_arrays(rows: slice) -> tuple[Floats, Floats, Floats]:
        y = dataset.y[rows]
        weights = dataset.weights[rows]
        if not dataset.classes:
            problem = SvmProblem.from_targets(y, params.C * weights, params.epsilon)
        elif len(dataset.classes[0]) == 2:
            problem = SvmProblem.from_labels(y == 1, params.C * weights)
        else:  # as in LIBLINEAR, a class's weight applies only in the problem where that class is positive
            weights = np.where(y == svm_index, weights, dataset.sample_weight[rows])
            problem = SvmProblem.from_labels(y == svm_index, params.C * weights)
        return problem.y, problem.lower_bounds, problem.upper_bounds

    y, lower_bounds, upper_bounds = compute_row_arrays(pool, compute_arrays, 3, dataset.row_count)
    return SvmProblem(y, lower_bounds, upper_bounds, 0.0 if dataset.classes else float(params.epsilon))


def _solve(matrix: DesignMatrix, problem: SvmProblem, params: PrimalParams) -> SvmSolution:
    """Solve `problem` by the primal or the dual method that suits the shape of `matrix`."""
    solution = solve_on_row_gram(matrix, problem, params) if has_few_rows(matrix, params) else None
    if solution is not None:
        return solution
    # The hinge takes about fifty Newton steps, and many epochs over wide, sparse rows cost less than one such step.
    is_wide_and_sparse = not matrix.n_dense_columns and matrix.n_columns**3 > 1000 * matrix.nonzero_count
    prefers_coordinate_descent = is_wide_and_sparse and not params.is_squared_loss
    if params.is_l1_penalty or (is_newton_feasible(matrix) and not prefers_coordinate_descent):
        return solve_primal(matrix, problem, params)
    solution = solve_by_coordinate_descent(matrix, problem, params, _MAX_EPOCHS)
    if solution.is_converged or solution.n_steps >= params.max_steps:
        return solution
    remaining_params = replace(params, max_steps=params.max_steps - solution.n_steps)
    refined = solve_primal(matrix, problem, remaining_params, warm_start=solution)
    return replace(refined, n_steps=solution.n_steps + refined.n_steps)
