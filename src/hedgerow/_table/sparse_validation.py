"""Validates SciPy sparse matrices for kernels, which check no bounds."""

import numpy as np
from scipy import sparse

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array
from hedgerow._table.tables import map_row_blocks

_INDEX_DTYPES = (np.dtype(np.int32), np.dtype(np.int64))


def to_canonical_csr(matrix: sparse.sparray | sparse.spmatrix, n_jobs: int | None = 1) -> sparse.csr_array:
    """Return `matrix` as a float64 CSR array whose column indices are in range, sorted and distinct.

    The result may share memory with `matrix`, which is not modified. Up to `n_jobs` threads check it.
    """
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"Complex data not supported: a sparse X must contain real numbers, not {matrix.dtype}.")
    if matrix.format not in ("csr", "csc"):
        matrix = matrix.tocsr()
    if matrix.format == "csr" and _is_canonical(matrix, n_jobs):
        # SciPy's constructor would check the arrays again, which takes longer than the prediction of one row.
        csr_matrix = sparse.csr_array.__new__(sparse.csr_array)
        vars(csr_matrix).update(vars(matrix))
        csr_matrix.data = matrix.data.astype(np.float64, copy=False)
        csr_matrix.has_canonical_format = True
        return csr_matrix
    # `matrix.astype` would sort the user's indices in place.
    arrays = matrix.data.astype(np.float64, copy=False), matrix.indices, matrix.indptr
    array_class = sparse.csr_array if matrix.format == "csr" else sparse.csc_array
    compressed = array_class(arrays, matrix.shape)
    compressed.check_format(full_check=True)
    csr_matrix = compressed.tocsr()
    if not csr_matrix.has_canonical_format:
        csr_matrix = csr_matrix.copy()
        csr_matrix.sum_duplicates()
    return csr_matrix


def has_consistent_arrays(matrix: sparse.csr_array | sparse.csr_matrix) -> bool:
    """Return whether the three arrays of `matrix` have matching lengths, and index dtypes that kernels accept."""
    indptr = matrix.indptr
    indices = matrix.indices
    if indptr.shape != (matrix.shape[0] + 1,) or not matrix.data.shape == indices.shape == (indptr[-1],):
        return False
    return indptr[0] == 0 and indptr.dtype == indices.dtype and indices.dtype in _INDEX_DTYPES


def _is_canonical(matrix: sparse.csr_array | sparse.csr_matrix, n_jobs: int | None) -> bool:
    """Return whether the arrays of `matrix` are consistent, and each row's indices are in range and ascending."""
    if not has_consistent_arrays(matrix):
        return False
    row_count, column_count = matrix.shape
    indptr = matrix.indptr.ravel()
    indices = matrix.indices.ravel()

    def check_block(rows: slice) -> bool:
        return _are_rows_canonical(indptr[rows.start : rows.stop + 1], indices, column_count)

    return all(map_row_blocks(check_block, row_count, n_jobs, 1 + len(indices) / max(1, row_count), 0.5))


@kernel
def _are_rows_canonical(indptr: Array, indices: Array, column_count: int) -> bool:
    """Return whether the `indices` of each row in `indptr` are strictly ascending and in range(column_count).

    SciPy's own checks take longer than a linear model's prediction.
    """
    first_entry = indptr[0]
    stop_entry = indptr[len(indptr) - 1]
    if not 0 <= first_entry <= stop_entry <= len(indices):
        return False
    out_of_range_count = 0
    for entry in range(first_entry, stop_entry):
        out_of_range_count += (indices[entry] < 0) | (indices[entry] >= column_count)
    # Count the indices that do not exceed the previous one, then subtract those that start a row.
    descent_count = 0
    for entry in range(first_entry + 1, stop_entry):
        descent_count += indices[entry] <= indices[entry - 1]
    for row in range(len(indptr) - 1):
        start = indptr[row]
        stop = indptr[row + 1]
        if not start <= stop <= stop_entry:
            return False
        if first_entry < start < stop:
            descent_count -= indices[start] <= indices[start - 1]
    return descent_count == 0 and out_of_range_count == 0
