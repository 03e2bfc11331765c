"""The kernels that compute the Gram matrix X' W X of a design matrix, together with X' W y and y' W y.

Each dense row is extended by a 1 for the intercept and by its y, and padded with zeros to whole vectors. The sparse
columns follow those. One pass then sums the lower triangle of the extended rows' Gram matrix, which holds all three.
"""

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.simd import VECTOR_WIDTH, load, load_masked, make_lane_indices, store, where, widen
from hedgerow._jit.simd_math import multiply_add
from hedgerow._jit.typing import Floats
from hedgerow._utils.blas import Blas, add_cross_products
from hedgerow.linear_model._matrix_kernels import DesignMatrixView

_TRANSPOSE_TILE_SIZE = 32


@inline
def compute_extended_width(n_dense_columns: int) -> int:
    """Return the length of an extended dense row."""
    return (n_dense_columns + 2 + VECTOR_WIDTH - 1) // VECTOR_WIDTH * VECTOR_WIDTH


@kernel
def add_extended_gram(
    view: DesignMatrixView,
    start: int,
    stop: int,
    row_weights: Floats,
    y: Floats,
    y_center: float,
    blas: Blas,
    scratch: Floats,
    sums: Floats,
) -> None:
    """Add the Gram matrix of the extended rows from `start` to `stop` to the lower triangle of the flat `sums`.

    `y_center` is subtracted from `y`, which may be empty. The extended dense rows, times the square roots of their
    `row_weights`, are gathered in `scratch`, which must start as zeros.
    """
    width = view.n_dense_columns
    stride = compute_extended_width(width)
    size = stride + view.intercept_column - width
    dense = view.dense
    center = view.center
    vector_stop = width - width % VECTOR_WIDTH
    is_last_column = make_lane_indices() < width - vector_stop
    last_center = load(center, vector_stop)
    row = start
    while row < stop:
        tile_start = row
        offset = 0
        while row < stop and offset < len(scratch):
            if row_weights[row]:
                sqrt_weight = np.sqrt(row_weights[row])
                dense_row = dense[row * width :]
                for column in range(0, vector_stop, VECTOR_WIDTH):
                    centered = widen(load(dense_row, column)) - load(center, column)
                    store(scratch, offset + column, centered * sqrt_weight)
                if vector_stop + VECTOR_WIDTH <= len(dense_row):  # a masked load is slower
                    values = load(dense_row, vector_stop)
                else:
                    values = load_masked(dense_row, vector_stop, width - vector_stop)
                centered = where(is_last_column, widen(values) - last_center, 0.0)
                store(scratch, offset + vector_stop, centered * sqrt_weight)
                scratch[offset + width] = sqrt_weight
                if len(y):
                    scratch[offset + width + 1] = sqrt_weight * (y[row] - y_center)
                offset += stride
            row += 1
        if offset:
            add_cross_products(blas, scratch, offset // stride, width + 2, stride, sums, size)
        if len(view.indptr):
            _add_sparse_products(view, tile_start, row, row_weights, scratch, sums)


@inline
def _add_sparse_products(
    view: DesignMatrixView, start: int, stop: int, row_weights: Floats, scaled_rows: Floats, sums: Floats
) -> None:
    """Add the products that involve the sparse entries of the rows from `start` to `stop` to `sums`.

    `scaled_rows` is the scratch of `add_extended_gram` for those rows. The sparse indices must be ascending.
    """
    width = view.n_dense_columns
    stride = compute_extended_width(width)
    size = stride + view.intercept_column - width
    indptr = view.indptr
    indices = view.indices
    data = view.data
    offset = 0
    for row in range(start, stop):
        weight = row_weights[row]
        if not weight:
            continue
        sqrt_weight = scaled_rows[offset + width]
        first_entry = indptr[row]
        for entry in range(first_entry, indptr[row + 1]):
            row_sums = sums[(stride + indices[entry]) * size :]
            scaled_value = sqrt_weight * data[entry]
            for column in range(0, stride, VECTOR_WIDTH):
                scaled_row = load(scaled_rows, offset + column)
                store(row_sums, column, multiply_add(scaled_row, scaled_value, load(row_sums, column)))
            weighted_value = weight * data[entry]
            for other_entry in range(first_entry, entry + 1):
                row_sums[stride + indices[other_entry]] += weighted_value * data[other_entry]
        offset += stride


@kernel
def unpack_extended_gram(
    sums: Floats, n_dense_columns: int, intercept_scaling: float, gram: Floats, target_products: Floats
) -> None:
    """Convert the `sums` of `add_extended_gram` to the flat, symmetric `gram`, and to `target_products`.

    That is X' W y, followed by y' W y.
    """
    n_columns = len(target_products) - 1
    intercept_column = n_columns - 1
    width = n_dense_columns
    sparse_shift = compute_extended_width(width) - width
    size = sparse_shift + intercept_column
    for tile_start in range(0, intercept_column, _TRANSPOSE_TILE_SIZE):
        for row in range(tile_start, intercept_column):
            row_sums = sums[(row if row < width else row + sparse_shift) * size :]
            for column in range(tile_start, min(tile_start + _TRANSPOSE_TILE_SIZE, row + 1)):
                value = row_sums[column if column < width else column + sparse_shift]
                gram[row * n_columns + column] = value
                gram[column * n_columns + row] = value
    for column in range(intercept_column):
        # A dense column precedes the intercept and y in an extended row, and a sparse column follows them.
        index = width * size + column if column < width else (column + sparse_shift) * size + width
        gram[intercept_column * n_columns + column] = intercept_scaling * sums[index]
        gram[column * n_columns + intercept_column] = intercept_scaling * sums[index]
        target_products[column] = sums[index + (size if column < width else 1)]
    corner = width * size + width
    gram[n_columns * n_columns - 1] = intercept_scaling * intercept_scaling * sums[corner]
    target_products[intercept_column] = intercept_scaling * sums[corner + size]
    target_products[n_columns] = sums[corner + size + 1]
