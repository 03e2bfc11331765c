"""Defers the singular values of a design matrix, which few users read, and which can take a quarter of a fit's time."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hedgerow._jit.typing import Floats
from hedgerow._utils.blas import limit_blas_threads


class LazySingularValues:
    """The singular values of the centered matrix with `row_count` rows and `gram`, whose last column is the intercept.

    `np.asarray` computes them once, and releases `gram`. Those below about 1e-8 of the largest are inaccurate.
    """

    def __init__(self, gram: Floats, row_count: int) -> None:
        self._gram_or_values = gram  # one attribute, so that concurrent readers see a consistent state
        self._row_count = row_count

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        array = self._gram_or_values
        if array.ndim == 2:
            array = _compute_singular_values(array)[: self._row_count]
            self._gram_or_values = array
        return np.array(array, dtype, copy=copy)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle as an array, which is far smaller than the Gram matrix."""
        return np.asarray(self).__reduce__()


def _compute_singular_values(gram: Floats) -> Floats:
    """Return the square roots of the eigenvalues of `gram` after its last column is eliminated, in descending order."""
    centered_gram = gram[:-1, :-1]
    intercept_row = gram[-1]
    if intercept_row[-1]:
        centered_gram = centered_gram - intercept_row[:-1, None] * (intercept_row[:-1] / intercept_row[-1])
    with limit_blas_threads():  # the bits must not depend on the thread count
        eigenvalues = np.linalg.eigvalsh(centered_gram)
    return np.sqrt(np.maximum(eigenvalues[::-1], 0))
