"""Direct solvers for least squares and ridge regression.

The normal equations are fast, but square the condition number. So they are scaled to a unit diagonal, and if they are
still ill-conditioned, the solution is improved by iterative refinement. If even that would fail, the triangular factor
comes from a QR decomposition of the rows.
"""

from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._parallel.thread_pool import split_range
from hedgerow.linear_model._design_matrix import DesignMatrix

# Thresholds on an eigenvalue of the scaled Gram matrix, relative to the largest.
_NO_REFINEMENT_THRESHOLD = 1e-4
_SINGLE_REFINEMENT_THRESHOLD = 1e-8
_INPUT_NOISE_THRESHOLD = 1e-7  # below this, a direction may be only the rounding error of the input
_GRAM_NULL_THRESHOLD = 1e-11  # below this, the Gram matrix cannot distinguish an eigenvalue from zero
_QR_NULL_THRESHOLD = 1e-25  # below this, neither can a QR decomposition


class NormalEquations:
    """The `gram` matrix X' W X of `matrix` and `row_weights`, which serves any targets and L2 penalties."""

    def __init__(self, matrix: DesignMatrix, row_weights: Floats, gram: Floats) -> None:
        self._matrix = matrix
        self._row_weights = row_weights
        self.gram = gram
        if not gram.diagonal().max() < np.inf:  # the diagonal bounds the other entries
            raise ValueError("The values in X are too large: their sums of squares overflow. Rescale X.")

    @cached_property
    def unpenalized_factorization(self) -> GramFactorization:
        return GramFactorization(self._matrix, self._row_weights, self.gram, np.zeros(len(self.gram)))

    def solve(self, y: Floats, y_center: float, rhs: Floats, l2: Floats) -> Floats:
        """Return the weights that fit ``y - y_center`` under the penalty `l2`. `rhs` is X' W times that difference.

        If the solution is not unique, the one of minimum norm is returned.
        """
        if np.count_nonzero(l2):
            factorization = GramFactorization(self._matrix, self._row_weights, self.gram, l2)
        else:
            factorization = self.unpenalized_factorization
        weights = factorization.solve(rhs)
        for _ in range(factorization.refinement_count):
            gradient, _ = self._matrix.compute_error_products(self._row_weights, weights, y, y_center)
            weights -= factorization.solve(gradient + l2 * weights)
        return factorization.minimize_norm(weights)


class GramFactorization:
    """A factorization of ``gram + diag(l2)``, where `gram` is the Gram matrix of `matrix` and `row_weights`.

    It is a Cholesky factorization if that is well-conditioned, perhaps once exactly collinear columns are dropped.
    Otherwise it is a truncated eigendecomposition.
    """

    def __init__(self, matrix: DesignMatrix, row_weights: Floats, gram: Floats, l2: Floats) -> None:
        self._matrix = matrix
        self._row_weights = row_weights
        self._l2 = l2
        diagonal = gram.diagonal() + l2
        self._is_zero_column = diagonal <= 0
        self._scale = 1 / np.sqrt(np.where(self._is_zero_column, np.inf, diagonal))
        scaled_gram = gram * self._scale
        scaled_gram *= self._scale[:, None]
        scaled_gram.ravel()[:: len(gram) + 1] = 1
        self._cholesky_factor, error_code = lapack.dpotrf(scaled_gram.T, clean=False)
        self._factored_columns: Array | slice = slice(None)
        reciprocal_condition = 0.0 if error_code else _estimate_reciprocal_condition(scaled_gram, self._cholesky_factor)

        self._inverse_root: Floats | None = None  # only the eigendecomposition sets it
        # The noise basis is the part of the null basis that rounding of the input explains.
        self._null_basis = self._noise_basis = np.zeros((len(gram), 0))
        if reciprocal_condition < (_GRAM_NULL_THRESHOLD if np.count_nonzero(l2) else _INPUT_NOISE_THRESHOLD):
            reciprocal_condition = self._drop_collinear_columns(scaled_gram) or self._factorize_by_eigenvalues(
                scaled_gram
            )
        self.refinement_count = _choose_refinement_count(reciprocal_condition)
        self.rank = len(gram) - self._null_basis.shape[1] - int(np.count_nonzero(self._is_zero_column))

    def solve(self, rhs: Floats) -> Floats:
        """Return the product of the inverse, or of a generalized inverse, and `rhs`."""
        scaled_rhs = self._scale * rhs
        if self._inverse_root is None:
            solution = np.zeros(len(rhs))
            solution[self._factored_columns] = lapack.dpotrs(self._cholesky_factor, scaled_rhs[self._factored_columns])[
                0
            ]
            return self._scale * solution
        return self._scale * (self._inverse_root @ (self._inverse_root.T @ scaled_rhs))

    def minimize_norm(self, weights: Floats) -> Floats:
        """Return the weights of minimum norm with the predictions of `weights`. The norm excludes the intercept."""
        weights = weights * ~self._is_zero_column
        if not self._null_basis.size:
            return weights
        is_collinear = np.abs(self._null_basis).max(axis=1) > 1e-9
        directions = self._null_basis * is_collinear[:, None] * self._scale[:, None]
        projection = linalg.lstsq(directions[:-1], weights[:-1], 1e-14, check_finite=False, lapack_driver="gelsy")[0]
        return weights - directions @ projection

    def compute_noise_damping(self) -> Floats | None:
        """Return a Hessian term that keeps Newton steps out of directions that are only rounding error, or None."""
        if not self._noise_basis.size:
            return None
        directions = self._noise_basis / np.where(self._is_zero_column, np.inf, self._scale)[:, None]
        return directions @ directions.T

    def _drop_collinear_columns(self, scaled_gram: Floats) -> float | None:
        """Factorize the independent columns, set the null basis, and return the reciprocal condition number.

        Pivoting finds those columns in a small fraction of an eigendecomposition's time. Return None and change nothing
        unless they are well-conditioned and determine the others exactly, as with the levels of a categorical column.
        """
        factor, pivots, rank, _ = lapack.dpstrf(scaled_gram, tol=_GRAM_NULL_THRESHOLD)
        size = len(scaled_gram)
        if rank == size:
            return None
        columns = pivots[:rank] - 1
        triangle = np.asfortranarray(factor[:rank, :rank])
        reciprocal_condition = _estimate_reciprocal_condition(scaled_gram, triangle)
        if reciprocal_condition < _INPUT_NOISE_THRESHOLD:
            return None
        null_basis = np.zeros((size, size - rank))
        null_basis[columns] = -lapack.dtrtrs(triangle, factor[:rank, rank:])[0]
        null_basis[pivots[rank:] - 1, np.arange(size - rank)] = 1
        null_basis /= np.sqrt((null_basis * null_basis).sum(axis=0))
        if self._changes_objective(null_basis):
            return None
        self._cholesky_factor = triangle
        self._factored_columns = columns
        self._null_basis = null_basis
        return reciprocal_condition

    def _factorize_by_eigenvalues(self, scaled_gram: Floats) -> float:
        """Set the inverse root and the two bases, and return the reciprocal condition number outside the null space."""
        eigenvalues, eigenvectors = np.linalg.eigh(scaled_gram)
        is_null = eigenvalues < _GRAM_NULL_THRESHOLD * eigenvalues[-1]
        if self._changes_objective(eigenvectors[:, is_null]):
            eigenvalues, eigenvectors = self._decompose_by_qr()
            is_null = eigenvalues < _QR_NULL_THRESHOLD * eigenvalues.max()
        may_be_noise = ~is_null & (eigenvalues < _INPUT_NOISE_THRESHOLD * eigenvalues.max())
        if may_be_noise.any():
            column_noise = _bound_rounding_errors(self._matrix, self._row_weights) * self._scale**2
            is_noise = may_be_noise & (eigenvalues < column_noise @ eigenvectors**2)
            self._noise_basis = eigenvectors[:, is_noise]
            is_null = is_null | is_noise
        self._inverse_root = eigenvectors[:, ~is_null] / np.sqrt(eigenvalues[~is_null])
        self._null_basis = eigenvectors[:, is_null]
        return eigenvalues[~is_null].min() / eigenvalues.max()

    def _changes_objective(self, basis: Floats) -> bool:
        """Return whether a column of `basis` changes the predictions or the penalty.

        If a random combination of the columns does not, then none of them does.
        """
        size = basis.shape[1]
        if not size:
            return False
        direction = basis @ _draw_combination(size) * self._scale
        data_term = self._matrix.compute_quadratic_form(self._row_weights, direction)
        return data_term + float(self._l2 @ direction**2) > 1e-22

    def _decompose_by_qr(self) -> tuple[Floats, Floats]:
        """Return the eigenvalues and eigenvectors of the scaled Gram matrix, from a QR decomposition of the rows."""
        matrix = self._matrix
        size = len(self._l2)
        triangle = np.zeros((size, size))
        for start, stop in split_range(len(matrix), max(4096, 4 * size)):
            matrix.pool.raise_if_cancelled()
            rows = matrix.take(slice(start, stop)).to_centered_array()
            triangle = _update_qr(triangle, rows * self._scale * np.sqrt(self._row_weights[start:stop, None]))
        triangle = matrix.communicator.allreduce(triangle, _update_qr)
        triangle = _update_qr(triangle, np.diag(np.sqrt(self._l2) * self._scale + self._is_zero_column))
        _, singular_values, right_vectors = np.linalg.svd(triangle)
        return singular_values**2, right_vectors.T


@lru_cache(maxsize=16)  # seeding a generator takes as long as solving a small system
def _draw_combination(size: int) -> Floats:
    """Return `size` fixed, pseudorandom coefficients whose norm is about 1."""
    return np.random.default_rng(0).normal(size=size) / np.sqrt(size)


def _estimate_reciprocal_condition(system: Floats, cholesky_factor: Floats) -> float:
    """Estimate the reciprocal of the 1-norm condition number of `system`, from its `cholesky_factor`."""
    return lapack.dpocon(cholesky_factor, np.abs(system).sum(axis=0).max())[0]


def _choose_refinement_count(reciprocal_condition: float) -> int:
    """Return the number of steps of iterative refinement that a system with `reciprocal_condition` needs."""
    if reciprocal_condition > _NO_REFINEMENT_THRESHOLD:
        return 0
    return 1 if reciprocal_condition > _SINGLE_REFINEMENT_THRESHOLD else 3


def _update_qr(triangle: Floats, rows: Floats) -> Floats:
    """Return the triangular QR factor of a matrix whose factor is `triangle`, after `rows` are appended to it."""
    return linalg.qr(np.vstack([triangle, rows]), mode="r")[0][: len(triangle)]


def _bound_rounding_errors(matrix: DesignMatrix, row_weights: Floats) -> Floats:
    """Return, for each column of `matrix`, a bound on the weighted sum of its squared representation errors.

    Non-integer values that all fit a float32 are assumed to have been rounded to one, whatever their current dtype.
    """
    sample = matrix.take(np.arange(0, len(matrix), 1 + len(matrix) // 1000))
    values = sample.dense if sample.n_dense_columns or sample.sparse is None else sample.sparse.toarray()
    with np.errstate(over="ignore"):
        fits_float32 = (values.astype(np.float32) == values).all(axis=0)
        has_fractions = (values != np.round(values)).any(axis=0)
    is_float32: Bools = matrix.communicator.min(fits_float32) & matrix.communicator.max(has_fractions)
    epsilons = np.full(matrix.n_columns, np.finfo(np.float64).eps)
    epsilons[np.flatnonzero(is_float32)] = np.finfo(np.float32).eps
    uncentered = replace(matrix, center=np.zeros(0))
    return epsilons**2 * uncentered.compute_gram_diagonal(row_weights)


def solve_wide_least_squares(matrix: DesignMatrix, y: Floats, row_weights: Floats, l2: float) -> Floats:
    """Return the weights that fit `y` under the penalty `l2`, for a dense `matrix` with fewer rows than columns.

    It solves the dual system, in X X'.
    """
    has_intercept = bool(matrix.intercept_scaling)
    sqrt_weights = np.sqrt(row_weights)
    y_mean = np.average(y, weights=row_weights) if has_intercept else 0.0
    rhs = (y - y_mean) * sqrt_weights
    rows = matrix.dense - matrix.dense_center
    shift = row_weights @ rows / row_weights.sum() * has_intercept  # a fold's means differ from the table's
    rows -= shift
    if (row_weights != 1).any():
        rows *= sqrt_weights[:, None]
    products = rows @ rows.T
    # Neither the centered rows nor `rhs` have a component along `sqrt_weights`. So a term in that direction makes the
    # system nonsingular without changing its solution.
    null_eigenvalue = products.trace() / len(rows) if has_intercept else 0.0
    system = np.outer(sqrt_weights, sqrt_weights * (null_eigenvalue / (sqrt_weights @ sqrt_weights)))
    system += products
    system.ravel()[:: len(rows) + 1] += l2
    factor, error_code = lapack.dpotrf(system.T, clean=False)
    if not error_code and (l2 > 1e-8 * products.trace() or _estimate_reciprocal_condition(system, factor) > 1e-6):
        weights = lapack.dpotrs(factor, rhs)[0] @ rows
    else:
        # Relative to its norm before centering, every column has the same rounding error. So the rank that is found
        # does not depend on the units.
        norms = np.linalg.norm(matrix.dense * sqrt_weights[:, None], axis=0)
        left_vectors, singular_values, _ = np.linalg.svd(rows / np.where(norms > 0, norms, 1), full_matrices=False)
        basis = left_vectors[:, singular_values > 1e-14 * np.sqrt(matrix.n_dense_columns)]
        equations = np.hstack([basis.T @ rows, np.sqrt(l2) * np.eye(basis.shape[1])])
        weights = _solve_minimum_norm(equations, rhs @ basis)[: matrix.n_dense_columns]
    return np.append(weights, y_mean - shift @ weights)


def compute_wide_singular_values(matrix: DesignMatrix, row_weights: Floats) -> Floats:
    """Return the singular values of a centered dense `matrix` with fewer rows than columns.

    The eigenvalues of X X' are accurate enough if none is small, apart from the one that centering makes zero.
    """
    rows = (matrix.dense - matrix.dense_center) * np.sqrt(row_weights)[:, None]
    zero_count = 1 if matrix.intercept_scaling else 0
    eigenvalues = np.linalg.eigvalsh(rows @ rows.T)
    if len(eigenvalues) == zero_count or eigenvalues[zero_count] <= 1e-6 * eigenvalues[-1]:
        return np.linalg.svdvals(rows)
    eigenvalues[:zero_count] = 0
    return np.sqrt(eigenvalues[::-1])


def _solve_minimum_norm(equations: Floats, rhs: Floats) -> Floats:
    """Return the minimum-norm solution of ``equations @ x = rhs``, whose rows must be linearly independent.

    With sorting and pivoting, QR is accurate in each unknown's own units (Cox and Higham).
    """
    order = np.argsort(-np.abs(equations).max(axis=0, initial=0))
    solution = np.zeros(equations.shape[1])
    if len(rhs):
        basis, triangle, pivots = linalg.qr(equations.T[order], mode="economic", pivoting=True)
        solution[order] = basis @ linalg.solve_triangular(triangle, rhs[pivots], trans="T")
    return solution
