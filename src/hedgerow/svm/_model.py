"""The fitted model of a kernel SVM, and its predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.schema import Schema
from hedgerow._utils.blas import limit_blas_threads
from hedgerow._utils.pickling import PickleFieldsMixin
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.linear_model._model import compute_raw_predictions
from hedgerow.svm._diagnostics import SvmDiagnostics
from hedgerow.svm._kernels import ComputedKernel, KernelParams, evaluate_kernel_callable
from hedgerow.svm._tiles import PointSet

_BATCH_VALUE_COUNT = 2**20  # the unit in which the number of values held at once is limited
_MIN_FLOAT32_VALUE_COUNT = 100_000  # with fewer kernel values, float32 saves no time


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelModel(PickleFieldsMixin):
    """A regression SVM, or a binary SVM for each pair of classes, in LIBSVM's layout with scikit-learn's signs.

    With two classes, a positive decision value means the second class. With more, the SVM of the pair (i, j), i < j, is
    positive for class i. Its coefficients are in row j - 1 of `coefficients` for the support vectors of class i, and in
    row i for those of class j.
    """

    encoder: DesignEncoder
    classes: list[Array]  # one array, or none in regression
    kernel_params: KernelParams
    support: Int32s  # (n_vectors,): the support vectors' indices in the training set, grouped by class
    n_support: Int32s  # the number of support vectors of each class
    vectors: DesignMatrix | None  # None for a precomputed kernel
    coefficients: Floats  # (max(1, n_classes - 1), n_vectors)
    intercepts: Floats  # (n_svms,)
    weights: Floats | None  # (n_svms, n_terms + 1) as in `LinearModel`, for the linear kernel only
    sigmoids: Floats  # (n_svms, 2): Platt's A and B, or (0, 2) without calibration
    diagnostics: SvmDiagnostics
    is_input_sparse: bool  # whether the training X was sparse
    is_standardized: bool
    input_shape: tuple[int, int]  # of the training X
    class_weights: Floats  # empty in regression
    # The user's kernel. Without `vectors`, it is bound to the training objects, and maps X to a precomputed kernel.
    kernel_callable: Callable[..., Any] | None = None

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    @cached_property
    def _float64_kernel(self) -> ComputedKernel:
        assert self.vectors is not None
        return ComputedKernel(self.kernel_params, self.vectors, np.float64)

    @cached_property
    def _float32_kernel(self) -> ComputedKernel:
        assert self.vectors is not None
        return ComputedKernel(self.kernel_params, self.vectors, np.float32)

    @cached_property
    def _max_coefficient_norm(self) -> float:
        """The largest L1 norm of one SVM's coefficients."""
        ones = np.ones((len(self.support), 1))
        return float(self._sum_kernel_values(ones, np.abs(self.coefficients), 0.0 * self.intercepts).max())

    def predict_raw(self, matrix: DesignMatrix, n_jobs: int | None) -> Floats:
        """Return the decision values of the rows of `matrix`, with shape (n_rows, n_svms)."""
        if self.weights is not None:
            return compute_raw_predictions(matrix, self.weights, n_jobs)
        if not len(self.support):
            return np.tile(self.intercepts, (len(matrix), 1))
        if self.kernel_params.name in ("precomputed", "callable"):
            spans = split_range(len(matrix), 8 * _BATCH_VALUE_COUNT // len(self.support) + 1)
            return np.vstack([self._predict_with_user_kernel(matrix.take(slice(*span))) for span in spans])
        return np.vstack(self._map_batches(self._predict_in_float64, matrix, n_jobs))

    def predict_class_indices(self, matrix: DesignMatrix, n_jobs: int | None) -> Int64s:
        """Return the class with the most votes for each row of `matrix`.

        Large inputs are evaluated in float32, and again in float64 only where the rounding error could alter the class.
        """
        n_classes = len(self.n_support)
        if not self.kernel_params.allows_float32 or len(matrix) * len(self.support) < _MIN_FLOAT32_VALUE_COUNT:
            return _find_vote_winners(self.predict_raw(matrix, n_jobs), n_classes)
        with np.errstate(over="ignore", invalid="ignore"):
            float32_kernel = self._float32_kernel
            max_half_squared_norm = float(float32_kernel.all_points.half_squared_norms.max())
            coefficient_norm = self._max_coefficient_norm

        def predict_batch(batch: DesignMatrix, pool: ThreadPool) -> Int64s:
            with np.errstate(over="ignore", invalid="ignore"):
                points = float32_kernel.transform_rows(batch)
                decision_values = self._predict_points(float32_kernel, points, pool)
                error_bounds = coefficient_norm * float32_kernel.compute_error_bounds(points, max_half_squared_norm)
                winners = _find_vote_winners(decision_values, n_classes, error_bounds)
            ambiguous_rows = np.flatnonzero(winners < 0)
            if len(ambiguous_rows):
                decision_values = self._predict_in_float64(batch.take(ambiguous_rows), pool)
                winners[ambiguous_rows] = _find_vote_winners(decision_values, n_classes)
            return winners

        return np.concatenate(self._map_batches(predict_batch, matrix, n_jobs))

    def expand_dual_coefficients(self) -> Floats:
        """Return each support vector's coefficient in each SVM, with shape (n_vectors, n_svms)."""
        identity = sparse.eye_array(len(self.support), format="csr")
        return self._sum_kernel_values(identity, self.coefficients, 0.0 * self.intercepts)

    def _map_batches(
        self, predict: Callable[[DesignMatrix, ThreadPool], Array], matrix: DesignMatrix, n_jobs: int | None
    ) -> list[Array]:
        """Return the results of `predict` on consecutive batches of the rows of `matrix`, on up to `n_jobs` threads."""
        n_rows = len(matrix)
        work_per_row = len(self.support) * (1 + len(matrix.terms) ** 0.5 / 3)
        pool = ThreadPool(n_jobs, n_rows * work_per_row)
        time_limited_size = max(256, 5e7 / work_per_row)
        memory_limited_size = max(64, 4 * _BATCH_VALUE_COUNT / len(self.intercepts))
        max_batch_size = int(min(time_limited_size, memory_limited_size))
        if pool.size == 1 and n_rows <= min(max_batch_size, 16):
            return [predict(matrix, pool)]
        n_batches = pool.size * -(-n_rows // (pool.size * max_batch_size))
        spans = split_range(n_rows, -(-n_rows // n_batches))
        with limit_blas_threads():
            return pool.map(lambda span: predict(matrix.take(slice(*span)), pool.make_serial_pool()), spans)

    def _predict_in_float64(self, matrix: DesignMatrix, pool: ThreadPool) -> Floats:
        """Return the decision values of the rows of `matrix` under a built-in kernel function."""
        kernel_matrix = self._float64_kernel
        return self._predict_points(kernel_matrix, kernel_matrix.transform_rows(matrix), pool)

    def _predict_points(self, kernel_matrix: ComputedKernel, points: PointSet, pool: ThreadPool) -> Floats:
        """Return the decision values of `points`, which `kernel_matrix` has transformed."""
        vectors = kernel_matrix.all_points
        if len(self.intercepts) == 1:
            decision_values = np.full(len(points), self.intercepts[0])
            kernel_matrix.add_products(vectors, self.coefficients[0], points, decision_values, pool)
            return decision_values[:, None]
        coefficients = self.coefficients.astype(kernel_matrix.dtype)
        batch_size = max(248, _BATCH_VALUE_COUNT // len(vectors) // 8 * 8)
        results = []
        for start, stop in split_range(len(points), batch_size):
            block = kernel_matrix.compute_block(vectors, points.take(np.arange(start, stop)), pool)
            results.append(self._sum_kernel_values(block[:, : stop - start], coefficients, self.intercepts))
        return np.vstack(results)

    def _predict_with_user_kernel(self, matrix: DesignMatrix) -> Floats:
        """Return the decision values of the rows of `matrix` under a precomputed or callable kernel."""
        if self.vectors is None:
            block = matrix.to_array(False)[:, self.support]
        else:
            assert self.kernel_callable is not None
            block = evaluate_kernel_callable(
                self.kernel_callable, self.kernel_params, matrix, self.vectors, self.is_input_sparse
            )
        return self._sum_kernel_values(block.T, self.coefficients, self.intercepts)

    def _sum_kernel_values(self, block: Array, coefficients: Array, intercepts: Floats) -> Floats:
        """Return each SVM's sum of `coefficients` times kernel values, plus `intercepts`, with shape (n_rows, n_svms).

        `block` has shape (n_vectors, n_rows). A support vector's values serve all the pairs that its class is in.
        """
        if len(intercepts) == 1:
            return (coefficients @ block).T + intercepts
        class_bounds = np.append(0, np.cumsum(self.n_support))
        sums = np.array([coefficients[:, start:stop] @ block[start:stop] for start, stop in pairwise(class_bounds)])
        first_classes, second_classes = np.triu_indices(len(self.n_support), 1)
        pair_sums = sums[first_classes, second_classes - 1] + sums[second_classes, first_classes]
        return np.add(pair_sums.T, intercepts, order="C")


def _find_vote_winners(decision_values: Floats, n_classes: int, error_bounds: Floats | None = None) -> Int64s:
    """Return each row's class with the most one-vs-one votes in `decision_values`. A tie goes to the first class.

    The result is -1 for a row whose winner could change if its values were off by its entry of `error_bounds`.
    """
    winners = np.empty(len(decision_values), np.int64)
    if error_bounds is None:
        error_bounds = np.full(len(decision_values), -1.0)
    _count_votes(decision_values.ravel(), error_bounds, np.empty(2 * n_classes, np.int64), winners)
    return winners


@kernel
def _count_votes(decision_values: Floats, error_bounds: Floats, votes: Int64s, winners: Int64s) -> None:
    """Write `winners` as `_find_vote_winners` defines them. A negative error bound marks exact `decision_values`.

    `votes` is scratch, with two entries for each class.
    """
    n_classes = len(votes) // 2
    certain_votes = votes[:n_classes]
    ambiguous_votes = votes[n_classes:]
    value_index = 0
    for row in range(len(winners)):
        for index in range(2 * n_classes):
            votes[index] = 0
        for first in range(n_classes):
            for second in range(first + 1, n_classes):
                value = decision_values[value_index]
                value_index += 1
                is_certain = error_bounds[row] < 0 or error_bounds[row] < abs(value) < np.inf
                first_wins = (value > 0) != (n_classes == 2)
                certain_votes[first] += is_certain & first_wins
                certain_votes[second] += is_certain & ~first_wins
                ambiguous_votes[first] += ~is_certain
                ambiguous_votes[second] += ~is_certain
        winner = 0
        for rival in range(n_classes):
            winner = rival if certain_votes[rival] > certain_votes[winner] else winner
        winners[row] = winner
        for rival in range(n_classes):
            wins_ties = rival < winner
            if rival != winner and certain_votes[rival] + ambiguous_votes[rival] + wins_ties > certain_votes[winner]:
                winners[row] = -1
