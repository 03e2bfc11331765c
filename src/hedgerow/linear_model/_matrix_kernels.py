"""The kernels that multiply some rows of a design matrix by a vector.

Dense rows are processed four at a time, so that they share the loads of the center and the vector, and their additions
overlap. A kernel's `sums` has an item for each column, and `VECTOR_WIDTH` items of padding.
"""

from dataclasses import dataclass

from hedgerow._jit.decorators import inline, kernel, subroutine
from hedgerow._jit.intrinsics import prefetch, select
from hedgerow._jit.simd import (
    VECTOR_WIDTH,
    Vector,
    load,
    load_masked,
    make_lane_indices,
    reduce_sum,
    splat,
    store,
    where,
    widen,
)
from hedgerow._jit.simd_math import multiply_add
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s

MAX_TILE_ROW_COUNT = 256
_TILE_VALUE_COUNT = 4096  # dense values that stay in cache between two passes
_PREFETCH_DISTANCE = 256  # in dense values


@dataclass(slots=True, kw_only=True)
class DesignMatrixView(CachedType):
    """The form in which kernels receive a `DesignMatrix`."""

    dense: Array  # flat, in row-major order
    n_dense_columns: int
    center: Floats  # padded with VECTOR_WIDTH zeros
    # The three CSR arrays of the sparse block. They are empty if there is none.
    indptr: Int64s
    indices: Int32s
    data: Floats
    intercept_scaling: float  # the value in the intercept column
    intercept_column: int


@inline
def _load_centered(values: Array, start: int, center: Vector) -> Vector:
    """Return the vector of `values` from `start` in float64, minus `center`."""
    return widen(load(values, start)) - center


@inline
def dot_sparse_row(indices: Int32s, data: Floats, start: int, stop: int, vector: Floats) -> float:
    """Return the dot product of `vector` and the nonzeros of `indices` and `data` from `start` to `stop`."""
    result = 0.0
    pairs_stop = stop - ((stop - start) & 1)
    for entry in range(start, pairs_stop, 2):  # pairs halve the chain of dependent additions
        result += data[entry] * vector[indices[entry]] + data[entry + 1] * vector[indices[entry + 1]]
    if start < stop:  # whether the count is odd is unpredictable, so the last term is computed either way
        result += select(pairs_stop < stop, data[stop - 1] * vector[indices[stop - 1]], 0.0)
    return result


@inline
def add_sparse_row(indices: Int32s, data: Floats, start: int, stop: int, factor: float, sums: Floats) -> None:
    """Add `factor` times the nonzeros of `indices` and `data` from `start` to `stop` to `sums`."""
    for entry in range(start, stop):
        sums[indices[entry]] += factor * data[entry]


@inline
def _dot_dense_row(view: DesignMatrixView, row: int, vector: Floats) -> float:
    """Return the dot product of `vector` and `row` of the dense block."""
    width = view.n_dense_columns
    dense_row = view.dense[row * width :]
    center = view.center
    result = 0.0
    vector_stop = width - width % VECTOR_WIDTH
    if vector_stop:
        sums = splat(0.0)
        for column in range(0, vector_stop, VECTOR_WIDTH):
            sums = multiply_add(_load_centered(dense_row, column, load(center, column)), load(vector, column), sums)
        result = reduce_sum(sums)
    for column in range(vector_stop, width):
        result += (dense_row[column] - center[column]) * vector[column]
    return result


@inline
def dot_row(view: DesignMatrixView, row: int, vector: Floats) -> float:
    """Return the dot product of `row` of the matrix and `vector`."""
    result = view.intercept_scaling * vector[view.intercept_column] + _dot_dense_row(view, row, vector)
    if len(view.indptr):
        sparse_vector = vector[view.n_dense_columns :]
        result += dot_sparse_row(view.indices, view.data, view.indptr[row], view.indptr[row + 1], sparse_vector)
    return result


@inline
def _add_dense_row(view: DesignMatrixView, row: int, factor: float, sums: Floats) -> None:
    """Add `factor` times `row` of the dense block to `sums`."""
    width = view.n_dense_columns
    dense_row = view.dense[row * width :]
    center = view.center
    vector_stop = width - width % VECTOR_WIDTH
    for column in range(0, vector_stop, VECTOR_WIDTH):
        centered = _load_centered(dense_row, column, load(center, column))
        store(sums, column, multiply_add(centered, factor, load(sums, column)))
    for column in range(vector_stop, width):
        sums[column] += factor * (dense_row[column] - center[column])


@inline
def add_row(view: DesignMatrixView, row: int, factor: float, sums: Floats) -> None:
    """Add `factor` times `row` of the matrix to `sums`."""
    sums[view.intercept_column] += factor * view.intercept_scaling
    _add_dense_row(view, row, factor, sums)
    if len(view.indptr):
        sparse_sums = sums[view.n_dense_columns :]
        add_sparse_row(view.indices, view.data, view.indptr[row], view.indptr[row + 1], factor, sparse_sums)


@inline
def compute_squared_norm(view: DesignMatrixView, row: int) -> float:
    """Return the squared Euclidean norm of `row` of the matrix."""
    width = view.n_dense_columns
    result = view.intercept_scaling**2
    for column in range(width):
        result += (view.dense[row * width + column] - view.center[column]) ** 2
    if len(view.indptr):
        for entry in range(view.indptr[row], view.indptr[row + 1]):
            result += view.data[entry] ** 2
    return result


@inline
def _find_group_stop(view: DesignMatrixView, start: int, stop: int) -> int:
    """Return where the groups of four rows from `start` end, so that they do not pass `stop`.

    The last vector of a row extends into the following rows, so the groups also leave that many values of the array.
    """
    width = view.n_dense_columns
    readable_stop = min(stop, (len(view.dense) - VECTOR_WIDTH) // width)
    return start + max(0, readable_stop - start) // 4 * 4


@subroutine
def _multiply_dense_rows(view: DesignMatrixView, start: int, stop: int, vector: Floats, result: Floats) -> None:
    """Write the products of `vector` with the rows from `start` to `stop` to the start of `result`.

    They include the intercept column but not the sparse block. The dense block must hold no NaN.
    """
    width = view.n_dense_columns
    dense = view.dense
    centers = view.center
    intercept = view.intercept_scaling * vector[view.intercept_column]
    if not width:
        for index in range(stop - start):
            result[index] = intercept
        return
    last_column = (width - 1) // VECTOR_WIDTH * VECTOR_WIDTH  # where the last vector of a row starts
    last_factors = load_masked(vector, last_column, width - last_column)
    last_center = load(centers, last_column)
    group_stop = _find_group_stop(view, start, stop)
    for row in range(start, group_stop, 4):
        row0 = dense[row * width :]
        row1 = row0[width:]
        row2 = row1[width:]
        row3 = row2[width:]
        sums0 = _load_centered(row0, last_column, last_center) * last_factors
        sums1 = _load_centered(row1, last_column, last_center) * last_factors
        sums2 = _load_centered(row2, last_column, last_center) * last_factors
        sums3 = _load_centered(row3, last_column, last_center) * last_factors
        for column in range(0, last_column, VECTOR_WIDTH):
            center = load(centers, column)
            factors = load(vector, column)
            sums0 = multiply_add(_load_centered(row0, column, center), factors, sums0)
            sums1 = multiply_add(_load_centered(row1, column, center), factors, sums1)
            sums2 = multiply_add(_load_centered(row2, column, center), factors, sums2)
            sums3 = multiply_add(_load_centered(row3, column, center), factors, sums3)
            _prefetch_group(row0, width, column)
        result[row - start] = intercept + reduce_sum(sums0)
        result[row - start + 1] = intercept + reduce_sum(sums1)
        result[row - start + 2] = intercept + reduce_sum(sums2)
        result[row - start + 3] = intercept + reduce_sum(sums3)
    for row in range(group_stop, stop):
        result[row - start] = intercept + _dot_dense_row(view, row, vector)


@inline
def _prefetch_group(group: Array, width: int, column: int) -> None:
    """Prefetch part of the rows that follow `group`, in ascending order as `column` advances.

    The processor's own prefetcher does not follow four interleaved rows within a page of memory.
    """
    start = 4 * (width + column) + _PREFETCH_DISTANCE
    for index in range(4):
        prefetch(group, start + index * VECTOR_WIDTH)


@inline
def _combine_rows(
    rows: tuple[Array, Array, Array, Array], factors: tuple[float, float, float, float], column: int, center: Vector
) -> Vector:
    """Return the sum of the four `rows` times their `factors`, in the vector from `column`, which has `center`."""
    total = _load_centered(rows[0], column, center) * factors[0]
    total = multiply_add(_load_centered(rows[1], column, center), factors[1], total)
    total = multiply_add(_load_centered(rows[2], column, center), factors[2], total)
    return multiply_add(_load_centered(rows[3], column, center), factors[3], total)


@subroutine
def _add_dense_rows(view: DesignMatrixView, start: int, factors: Floats, scale: float, sums: Floats) -> None:
    """Add the rows from `start`, times `factors` and `scale`, to `sums`.

    They include the intercept column but not the sparse block. A row whose factor is zero is not read, so it may hold
    NaN: another row of its group takes its place.
    """
    width = view.n_dense_columns
    dense = view.dense[start * width :]
    centers = view.center
    group_stop = _find_group_stop(view, start, start + len(factors)) - start if width else 0
    last_column = max(0, width - 1) // VECTOR_WIDTH * VECTOR_WIDTH
    last_center = load(centers, last_column)
    last_sums = splat(0.0)
    factor_sum = 0.0
    for row in range(0, group_stop, 4):
        group = scale * factors[row], scale * factors[row + 1], scale * factors[row + 2], scale * factors[row + 3]
        factor_sum += (group[0] + group[1]) + (group[2] + group[3])
        row0 = row
        row1 = row + 1
        row2 = row + 2
        row3 = row + 3
        if (group[0] == 0) | (group[1] == 0) | (group[2] == 0) | (group[3] == 0):
            row0 = select(group[0] != 0, row0, select(group[1] != 0, row1, select(group[2] != 0, row2, row3)))
            if not scale * factors[row0]:
                continue
            row1 = select(group[1] != 0, row1, row0)
            row2 = select(group[2] != 0, row2, row0)
            row3 = select(group[3] != 0, row3, row0)
        rows = dense[row0 * width :], dense[row1 * width :], dense[row2 * width :], dense[row3 * width :]
        for column in range(0, last_column, VECTOR_WIDTH):
            store(sums, column, load(sums, column) + _combine_rows(rows, group, column, load(centers, column)))
            _prefetch_group(dense[row * width :], width, column)
        last_sums += _combine_rows(rows, group, last_column, last_center)
    last_sums = where(make_lane_indices() < width - last_column, last_sums, 0.0)
    store(sums, last_column, load(sums, last_column) + last_sums)
    for row in range(group_stop, len(factors)):
        factor = scale * factors[row]
        factor_sum += factor
        if width and factor:
            _add_dense_row(view, start + row, factor, sums)
    sums[view.intercept_column] += factor_sum * view.intercept_scaling


@kernel
def multiply_rows(view: DesignMatrixView, start: int, stop: int, vector: Floats, result: Floats) -> None:
    """Write the rows from `start` to `stop` of ``X @ vector`` to the start of `result`."""
    _multiply_dense_rows(view, start, stop, vector, result)
    indptr = view.indptr
    indices = view.indices
    data = view.data
    sparse_vector = vector[view.n_dense_columns :]
    if len(indptr):
        for row in range(start, stop):
            result[row - start] += dot_sparse_row(indices, data, indptr[row], indptr[row + 1], sparse_vector)


@kernel
def add_rows(view: DesignMatrixView, start: int, stop: int, factors: Floats, scale: float, sums: Floats) -> None:
    """Add each row from `start` to `stop`, times its item of `factors` and `scale`, to `sums`.

    A row whose factor is zero is skipped, so it may hold NaN.
    """
    _add_dense_rows(view, start, factors[start:stop], scale, sums)
    indptr = view.indptr
    indices = view.indices
    data = view.data
    sparse_sums = sums[view.n_dense_columns :]
    if len(indptr):
        for row in range(start, stop):
            if factors[row]:
                add_sparse_row(indices, data, indptr[row], indptr[row + 1], scale * factors[row], sparse_sums)


@kernel
def add_squared_rows(view: DesignMatrixView, start: int, stop: int, row_weights: Floats, sums: Floats) -> None:
    """Add the weighted squares of each column, over the rows from `start` to `stop`, to `sums`."""
    width = view.n_dense_columns
    center = view.center
    indptr = view.indptr
    indices = view.indices
    data = view.data
    sparse_sums = sums[width:]
    weight_sum = 0.0
    for row in range(start, stop):
        weight = row_weights[row]
        if not weight:
            continue
        weight_sum += weight
        dense_row = view.dense[row * width :]
        for column in range(width):
            sums[column] += weight * (dense_row[column] - center[column]) ** 2
        if len(indptr):
            for entry in range(indptr[row], indptr[row + 1]):
                sparse_sums[indices[entry]] += weight * data[entry] ** 2
    sums[view.intercept_column] += weight_sum * view.intercept_scaling**2


@kernel
def add_error_products(
    view: DesignMatrixView,
    start: int,
    stop: int,
    row_weights: Floats,
    y: Floats,
    y_center: float,
    vector: Floats,
    scratch: Floats,
    sums: Floats,
) -> None:
    """Add X' W e to `sums`, and e' W e to the item after those, over the rows from `start` to `stop`.

    The errors e are ``X @ vector - (y - y_center)``, or ``X @ vector`` if `y` is empty, and W is ``diag(row_weights)``.
    `scratch` has `MAX_TILE_ROW_COUNT` items.
    """
    width = view.n_dense_columns
    indptr = view.indptr
    indices = view.indices
    data = view.data
    sparse_vector = vector[width:]
    sparse_sums = sums[width:]
    tile_row_count = min(MAX_TILE_ROW_COUNT, 4 + _TILE_VALUE_COUNT // (width + 1) // 4 * 4)
    squares = 0.0
    for tile_start in range(start, stop, tile_row_count):
        tile_stop = min(tile_start + tile_row_count, stop)
        _multiply_dense_rows(view, tile_start, tile_stop, vector, scratch)
        for row in range(tile_start, tile_stop):
            weight = row_weights[row]
            error = scratch[row - tile_start]
            if len(y):
                error -= y[row] - y_center
            if len(indptr) and weight:
                error += dot_sparse_row(indices, data, indptr[row], indptr[row + 1], sparse_vector)
                add_sparse_row(indices, data, indptr[row], indptr[row + 1], weight * error, sparse_sums)
            scratch[row - tile_start] = weight * error
            squares += weight * error * error
        _add_dense_rows(view, tile_start, scratch[: tile_stop - tile_start], 1.0, sums)
    sums[view.intercept_column + 1] += squares
