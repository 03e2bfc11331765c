"""Fits a kernel SVM to a `Dataset`: one-vs-one classification with optional Platt scaling, or regression."""

from itertools import accumulate, pairwise, starmap

import numpy as np

from hedgerow._jit.typing import Array, Floats, Int32s
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.containers import NotDenseError
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import assign_folds
from hedgerow._table.tables import SparseTable
from hedgerow._utils.blas import limit_blas_threads
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.svm._calibration import fit_sigmoid
from hedgerow.svm._diagnostics import SvmDiagnostics, warn_if_not_converged
from hedgerow.svm._model import KernelModel
from hedgerow.svm._params import KernelSvmParams, resolve_kernel_params
from hedgerow.svm._problem import SvmProblem, SvmSolution
from hedgerow.svm._subproblems import Subproblem, SubproblemSolver

PRECOMPUTED_FORMAT_MESSAGE = "A precomputed kernel must be dense, not sparse, and hold only numbers, with no NaN."
_CALIBRATION_FOLD_COUNT = 5


def fit_kernel_svm(dataset: Dataset, params: KernelSvmParams, estimator_name: str) -> KernelModel:
    """Return the SVM that `params` describes, fitted to `dataset`. `estimator_name` is for the convergence warning."""
    is_precomputed = params.kernel_name == "precomputed"
    pool = ThreadPool(params.n_jobs, 3 * dataset.row_count**2)
    with limit_blas_threads(), pool.keep_alive():
        encoder, matrix = DesignEncoder.fit(dataset.schema, dataset.table, dataset.sample_weight, pool)
        if is_precomputed:
            _check_precomputed_matrix(encoder, matrix)
        kernel_params, is_standardized = resolve_kernel_params(params, encoder, matrix, dataset.sample_weight)
        solver = SubproblemSolver(params, kernel_params, encoder, matrix, params.C * dataset.weights.max(), pool)

        if dataset.classes:
            rows_by_class = _group_rows_by_class(dataset)
            solver.precompute_class_grams(rows_by_class)
            subproblems = _make_pair_subproblems(dataset, rows_by_class, params.C)
        else:
            subproblems = [_make_regression_subproblem(dataset, params.C, params.epsilon)]
        solutions = [result.solution for result in solver.solve_all(subproblems)]

        if params.kernel_name == "linear":
            weights = np.array(list(map(solver.compute_linear_weights, subproblems, solutions, strict=True)))
            intercepts = weights[:, -1]
        else:
            weights = None
            intercepts = np.array([solution.intercept for solution in solutions])
        sigmoids = np.zeros((0, 2))
        if params.calibration_seed is not None:
            sigmoids = _fit_sigmoids(dataset, subproblems, solver, params.calibration_seed)

    warn_if_not_converged(solutions, estimator_name, "Scale the features, lower C, or raise max_iter if it is set.")
    support, n_support, coefficients = _collect_support(dataset, subproblems, solutions)
    vectors = None
    if not is_precomputed:
        rows = matrix.take(support)
        vectors = DesignMatrix(dense=rows.dense, sparse=rows.sparse, terms=rows.terms)  # without the thread pool
    return KernelModel(
        encoder=encoder,
        classes=dataset.classes,
        kernel_params=kernel_params,
        support=support,
        n_support=n_support,
        vectors=vectors,
        coefficients=coefficients,
        intercepts=intercepts,
        weights=weights,
        sigmoids=sigmoids,
        diagnostics=SvmDiagnostics.from_solutions(solutions),
        is_input_sparse=isinstance(dataset.table, SparseTable),
        is_standardized=is_standardized,
        input_shape=(dataset.row_count, dataset.table.shape[1]),
        class_weights=dataset.compute_class_weights() if dataset.classes else np.zeros(0),
        kernel_callable=params.kernel_callable,
    )


def _check_precomputed_matrix(encoder: DesignEncoder, matrix: DesignMatrix) -> None:
    """Raise an error unless `matrix` is dense and square, and `encoder` has added no indicator terms."""
    if matrix.n_dense_columns != encoder.n_terms:
        raise NotDenseError(PRECOMPUTED_FORMAT_MESSAGE)
    n_columns = encoder.schema.n_columns
    if len(matrix) != n_columns:
        raise ValueError(f"Precomputed matrix must be a square matrix. Input is a {len(matrix)}x{n_columns} matrix.")


def _group_rows_by_class(dataset: Dataset) -> list[Array]:
    """Return the indices of each class's rows in `dataset`, without those of weight 0."""
    has_weight = dataset.weights > 0
    return [np.flatnonzero((dataset.y == class_index) & has_weight) for class_index in range(len(dataset.classes[0]))]


def _make_pair_subproblems(dataset: Dataset, rows_by_class: list[Array], C: float) -> list[Subproblem]:
    """Return a subproblem for each pair of classes in `rows_by_class`, with the signs that `KernelModel` defines."""
    n_classes = len(rows_by_class)
    subproblems = []
    for first_class in range(n_classes - 1):
        # The problems of one first class are built together, and then sliced, because there may be very many.
        second_classes = range(first_class + 1, n_classes)
        pair_rows = [rows for second in second_classes for rows in (rows_by_class[first_class], rows_by_class[second])]
        rows = np.concatenate(pair_rows)
        is_positive = (dataset.y[rows] == first_class) == (n_classes > 2)
        problem = SvmProblem.from_labels(is_positive, C * dataset.weights[rows])
        offsets = [0, *accumulate(map(len, pair_rows))][::2]
        for second_class, span in zip(second_classes, starmap(slice, pairwise(offsets)), strict=True):
            subproblems.append(Subproblem(rows[span], problem.take_rows(span), (first_class, second_class)))
    return subproblems


def _make_regression_subproblem(dataset: Dataset, C: float, epsilon: float) -> Subproblem:
    """Return the epsilon-insensitive regression on the rows of `dataset` that have a positive weight."""
    rows = np.flatnonzero(dataset.weights)
    return Subproblem(rows, SvmProblem.from_targets(dataset.y[rows], C * dataset.weights[rows], epsilon))


def _fit_sigmoids(dataset: Dataset, subproblems: list[Subproblem], solver: SubproblemSolver, seed: int) -> Floats:
    """Return Platt's A and B for each of `subproblems`, from out-of-fold decision values. `seed` decides the folds."""
    constraints = dataset.resolve_constraints().constraints
    fold_assignments = []
    fold_subproblems = []
    for subproblem in subproblems:
        y = subproblem.problem.y
        pair_constraints = constraints.take_rows(subproblem.rows)
        folds = assign_folds(y, np.ones(len(y)), 1 / _CALIBRATION_FOLD_COUNT, seed, constraints=pair_constraints)
        fold_assignments.append(folds)
        fold_subproblems += _make_fold_subproblems(subproblem, folds)

    fold_results = iter(solver.solve_all(fold_subproblems))
    sigmoids = []
    for subproblem, folds in zip(subproblems, fold_assignments, strict=True):
        decision_values = np.empty(len(folds))
        for fold in range(_CALIBRATION_FOLD_COUNT):
            decision_values[folds == fold] = next(fold_results).validation_values
        sigmoids.append(fit_sigmoid(decision_values, subproblem.problem.y > 0, dataset.weights[subproblem.rows]))
    return np.array(sigmoids)


def _make_fold_subproblems(subproblem: Subproblem, folds: Array) -> list[Subproblem]:
    """Return the cross-validation subproblems of `subproblem`, whose rows are assigned to `folds`.

    A class whose rows are all in one fold is in every training set.
    """
    y = subproblem.problem.y
    class_fold_counts = np.where(y > 0, len(np.unique(folds[y > 0])), len(np.unique(folds[y < 0])))
    fold_subproblems = []
    for fold in range(_CALIBRATION_FOLD_COUNT):
        is_training = (folds != fold) | (class_fold_counts == 1)
        problem = subproblem.problem.take_rows(is_training)
        validation_rows = subproblem.rows[folds == fold]
        fold_subproblems.append(
            Subproblem(subproblem.rows[is_training], problem, subproblem.class_pair, validation_rows)
        )
    return fold_subproblems


def _collect_support(
    dataset: Dataset, subproblems: list[Subproblem], solutions: list[SvmSolution]
) -> tuple[Int32s, Int32s, Floats]:
    """Return the `support`, `n_support` and `coefficients` of the `KernelModel` that `solutions` make up."""
    n_classes = len(dataset.classes[0]) if dataset.classes else 1
    class_indices = dataset.y if dataset.classes else np.zeros(dataset.row_count, np.intp)
    # These have an item for each nonzero coefficient of each solution.
    nonzeros = [solution.coefficients.nonzero()[0] for solution in solutions]
    values = np.concatenate(
        [solution.coefficients[indices] for solution, indices in zip(solutions, nonzeros, strict=True)]
    )
    rows = np.concatenate([subproblem.rows[indices] for subproblem, indices in zip(subproblems, nonzeros, strict=True)])
    class_pairs = np.array([subproblem.class_pair or (0, 1) for subproblem in subproblems], np.int32)
    first_classes, second_classes = class_pairs.T.repeat(list(map(len, nonzeros)), axis=1)

    is_support = np.zeros(dataset.row_count, np.bool_)
    is_support[rows] = True
    support = np.flatnonzero(is_support)[np.argsort(class_indices[is_support], kind="stable")]
    n_support = np.bincount(class_indices[support], minlength=n_classes)

    vector_index_by_row = np.zeros(dataset.row_count, np.intp)
    vector_index_by_row[support] = np.arange(len(support))
    coefficients = np.zeros((max(1, n_classes - 1), len(support)))
    coefficient_rows = np.where(class_indices[rows] == first_classes, second_classes - 1, first_classes)
    coefficients[coefficient_rows, vector_index_by_row[rows]] = values
    return support.astype(np.int32), n_support.astype(np.int32), coefficients
