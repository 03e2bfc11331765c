"""Solves linear systems in a positive semi-definite Hessian."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from hedgerow._jit.decorators import kernel, subroutine
from hedgerow._jit.typing import Floats, Int32s
from hedgerow._utils.blas import Blas, add_scaled_vector, compute_dot_product, factorize_cholesky

# Applies an exact or approximate inverse of a matrix to a right-hand side.
type InverseOperator = Callable[[Floats], Floats]

_JITTERS = 1e-13, 1e-11, 1e-8, 1e-4, 1.0  # added to the unit diagonal in turn, until the factorization succeeds


@dataclass(slots=True)
class ScaledCholesky:
    """An upper triangular U such that U' U is a Hessian scaled to a unit diagonal, plus a jitter on that diagonal.

    The scaling makes the units of the columns irrelevant. The arrays may be longer than the factorization needs.
    """

    blas: Blas
    factor: Floats  # flat, in row-major order
    scale: Floats  # the reciprocal square root of each diagonal entry, or 0 if that is not positive

    @classmethod
    def allocate(cls, max_size: int) -> Self:
        """Return the memory for factorizing up to `max_size` rows."""
        return cls(Blas.from_dtype(np.float64), np.empty(max_size * max_size), np.empty(max_size))


def factorize_hessian(hessian: Floats) -> InverseOperator:
    """Return a function that solves ``hessian @ x = rhs`` by Cholesky factorization, for a vector or a matrix `rhs`."""
    size = len(hessian)
    cholesky = ScaledCholesky.allocate(size)
    _factorize_whole(cholesky, hessian.ravel(), np.arange(size, dtype=np.int32))
    factor = cholesky.factor.reshape(size, size).T
    scale = cholesky.scale

    def solve(rhs: Floats) -> Floats:
        scaled_solution, _ = lapack.dpotrs(factor, (scale * rhs.T).T, lower=True)
        return (scale * scaled_solution.T).T

    return solve


@kernel
def _factorize_whole(cholesky: ScaledCholesky, hessian: Floats, indices: Int32s) -> None:
    """Call `factorize_submatrix` from Python, with all the `indices` of `hessian`."""
    factorize_submatrix(cholesky, hessian, len(indices), indices)


@subroutine
def factorize_submatrix(cholesky: ScaledCholesky, hessian: Floats, stride: int, indices: Int32s) -> None:
    """Write to `cholesky` the factorization of the rows and columns at `indices` of the flat `hessian`."""
    size = len(indices)
    scale = cholesky.scale
    for row in range(size):
        diagonal = hessian[indices[row] * (stride + 1)]
        scale[row] = 1 / math.sqrt(diagonal) if diagonal > 0 else 0.0
    for attempt in range(len(_JITTERS)):
        for row in range(size):
            hessian_row = hessian[indices[row] * stride :]
            factor_row = cholesky.factor[row * size :]
            row_scale = scale[row]
            factor_row[row] = 1 + _JITTERS[attempt]
            for column in range(row + 1, size):
                factor_row[column] = hessian_row[indices[column]] * row_scale * scale[column]
        if factorize_cholesky(cholesky.blas, cholesky.factor, size):
            return


@subroutine
def solve_scaled_system(factor: Floats, vector: Floats) -> None:
    """Overwrite `vector` with the solution x of ``U' U x = vector``, where U is the flat `factor`."""
    size = len(vector)
    for row in range(size):
        vector[row] /= factor[row * size + row]
        add_scaled_vector(factor[row * size + row + 1 : (row + 1) * size], -vector[row], vector[row + 1 :])
    for row in range(size - 1, -1, -1):
        known_terms = compute_dot_product(vector[row + 1 :], factor[row * size + row + 1 :])
        vector[row] = (vector[row] - known_terms) / factor[row * size + row]


@subroutine
def remove_variable(factor: Floats, size: int, index: int) -> None:
    """Update the flat `factor` of `size` rows, so that its matrix has the identity's row and column at `index`.

    The rest of the removed row is a rank-one term of the trailing block, which Givens rotations merge into its factor.
    """
    removed_row = factor[index * size :]
    for row in range(index):
        factor[row * size + index] = 0.0
    removed_row[index] = 1.0
    for row in range(index + 1, size):
        factor_row = factor[row * size :]
        radius = math.sqrt(factor_row[row] ** 2 + removed_row[row] ** 2)
        cosine = factor_row[row] / radius
        sine = removed_row[row] / radius
        for column in range(row, size):
            value = factor_row[column]
            factor_row[column] = cosine * value + sine * removed_row[column]
            removed_row[column] = cosine * removed_row[column] - sine * value
        removed_row[row] = 0.0
