"""Containers for encoded features: finite numbers, level codes, and NaN for missing values.

Every dense table returns a range of its rows or of its columns as a C-contiguous float64 array.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array, Floats, Int32s, Int64s
from hedgerow._parallel.thread_pool import ThreadPool, split_range

_BLOCK_SIZE = 2**19  # in values
MAX_SERIAL_ROW_COUNT = 4000  # on columns this short, the calls are so brief that threads only contend for the GIL
_VECTOR_BLOCK_SIZE = 2**17  # in values; the temporary arrays of such a block stay in the cache
_FIRST_ROW_COUNT = 8  # these rows show that most columns are not empty
_ALL_ROWS = slice(None)


@dataclass(frozen=True, slots=True)
class MatrixTable:
    """A 2D numeric array. It is usually the user's, with its own dtype and layout."""

    matrix: Array
    is_complete: bool = False  # whether it is known to have no missing values

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def read_rows(self, start: int, stop: int) -> Floats:
        """Return the rows from `start` to `stop`."""
        return np.ascontiguousarray(self.matrix[start:stop], np.float64)

    def read_columns(self, start: int, stop: int, rows: Array | slice = _ALL_ROWS) -> Floats:
        """Return `rows` of the columns from `start` to `stop`, transposed."""
        return np.ascontiguousarray(self.matrix[rows, start:stop].T, np.float64)


@dataclass(frozen=True, slots=True)
class ColumnTable:
    """One array for each column. The arrays of a frame's numeric columns are not copies."""

    arrays: list[Array]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.arrays[0]), len(self.arrays)

    def read_rows(self, start: int, stop: int) -> Floats:
        """Return the rows from `start` to `stop`."""
        return np.ascontiguousarray(np.array([array[start:stop] for array in self.arrays], np.float64).T)

    def read_columns(self, start: int, stop: int, rows: Array | slice = _ALL_ROWS) -> Floats:
        """Return `rows` of the columns from `start` to `stop`, transposed."""
        return np.array([array[rows] for array in self.arrays[start:stop]], np.float64)


@dataclass(frozen=True, slots=True)
class SparseTable:
    """A float64 CSR array whose column indices are in range, sorted and distinct."""

    matrix: sparse.csr_array
    is_complete: bool = False  # whether it is known to have no missing values

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def read_rows(self, start: int, stop: int) -> tuple[Int64s, Int32s, Floats]:
        """Return the CSR arrays indptr, indices and data of the rows from `start` to `stop`."""
        indptr = self.matrix.indptr[start : stop + 1].astype(np.int64)
        entries = slice(indptr[0], indptr[-1])
        indices = np.ascontiguousarray(self.matrix.indices[entries], np.int32)
        return indptr - indptr[0], indices, np.ascontiguousarray(self.matrix.data[entries])


@dataclass(frozen=True)
class ConcatenatedTable:
    """The rows of several dense tables, such as a worker's partitions, without a copy."""

    parts: list[DenseTable]
    n_columns: int

    @cached_property
    def starts(self) -> list[int]:
        """The index of each part's first row, followed by the number of rows."""
        return [0, *accumulate(part.shape[0] for part in self.parts)]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.starts[-1], self.n_columns

    def read_rows(self, start: int, stop: int) -> Floats:
        """Return the rows from `start` to `stop`."""
        blocks = list(map(to_dense, self.slice_parts(start, stop)))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def read_columns(self, start: int, stop: int, rows: Array | slice = _ALL_ROWS) -> Floats:
        """Return `rows` of the columns from `start` to `stop`, transposed. `rows` are ascending indices, or all."""
        if isinstance(rows, slice):
            return np.hstack([part.read_columns(start, stop) for part in self.parts])
        rows_by_part = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        blocks = [
            part.read_columns(start, stop, part_rows - offset)
            for part, offset, part_rows in zip(self.parts, self.starts, rows_by_part, strict=False)
        ]
        return np.hstack(blocks)

    def slice_parts(self, start: int, stop: int) -> list[Any]:
        """Return the slices of the parts that make up the rows from `start` to `stop`."""
        first_part = bisect_right(self.starts, start) - 1
        stop_part = min(bisect_left(self.starts, stop), len(self.parts))
        return [
            slice_rows(self.parts[index], max(0, start - self.starts[index]), stop - self.starts[index])
            for index in range(first_part, stop_part)
        ]


DenseTable = MatrixTable | ColumnTable | ConcatenatedTable
Table = DenseTable | SparseTable


def slice_rows(table: Table, start: int, stop: int) -> Table:
    """Return the rows of `table` from `start` to `stop`. A dense table is not copied."""
    if isinstance(table, ConcatenatedTable):
        return ConcatenatedTable(table.slice_parts(start, stop), table.n_columns)
    if isinstance(table, ColumnTable):
        return ColumnTable([array[start:stop] for array in table.arrays])
    return type(table)(table.matrix[start:stop])


def take_rows(table: Table, rows: Array) -> Table:
    """Return a copy of the `rows` of `table`. For a ConcatenatedTable they must be ascending."""
    if isinstance(table, ColumnTable):
        return ColumnTable([array.take(rows) for array in table.arrays])
    if isinstance(table, ConcatenatedTable):
        return ColumnTable(list(table.read_columns(0, table.n_columns, rows)))
    return type(table)(table.matrix[rows])


def select_columns(table: Table, columns: Sequence[int]) -> DenseTable:
    """Return the `columns` of the dense `table`, without a copy."""
    if isinstance(table, ConcatenatedTable):
        return ConcatenatedTable([select_columns(part, columns) for part in table.parts], len(columns))
    arrays = _list_arrays(table)
    return ColumnTable([arrays[column] for column in columns])


def assign_columns(table: Table, arrays_by_column: Mapping[int, Array]) -> DenseTable:
    """Return the dense `table` with `arrays_by_column` in place of some of its columns, or after the last of them."""
    column_count = max(table.shape[1], max(arrays_by_column) + 1)
    if isinstance(table, ConcatenatedTable):
        parts = [
            assign_columns(part, {column: array[start:stop] for column, array in arrays_by_column.items()})
            for part, (start, stop) in zip(table.parts, pairwise(table.starts), strict=True)
        ]
        return ConcatenatedTable(parts, column_count)
    all_arrays = {**dict(enumerate(_list_arrays(table))), **arrays_by_column}
    return ColumnTable([all_arrays[column] for column in range(column_count)])


def append_columns(table: DenseTable, columns: Floats) -> DenseTable:
    """Return `table` followed by `columns`, of shape (n_columns, n_rows). Only a small matrix is copied."""
    if isinstance(table, MatrixTable) and table.matrix.size <= _BLOCK_SIZE:
        return MatrixTable(np.hstack([table.matrix, columns.T]))
    return assign_columns(table, dict(enumerate(columns, table.shape[1])))


def _list_arrays(table: Table) -> list[Array]:
    if isinstance(table, ColumnTable):
        return table.arrays
    assert isinstance(table, MatrixTable)
    return list(table.matrix.T)


def to_dense(table: Table) -> Floats:
    """Return all of `table` as a dense array. Use it on a sparse table only if the caller's result is as large."""
    return table.matrix.toarray() if isinstance(table, SparseTable) else table.read_rows(0, table.shape[0])


def read_strided_rows(table: DenseTable, start: int, stop: int, allows_float32: bool = False) -> tuple[Array, int, int]:
    """Return the rows of `table` from `start` to `stop` as a flat array, and its row and column strides, in items.

    The array is row-major or column-major, whichever needs no transposition. It is float64, unless the table is
    float32 and `allows_float32` is set.
    """
    column_count = table.shape[1]
    if isinstance(table, MatrixTable) and table.matrix.flags.forc and table.matrix.flags.aligned:
        matrix = table.matrix
        if matrix.dtype == np.float64 or (allows_float32 and matrix.dtype == np.float32):
            row_stride, column_stride = (column_count, 1) if matrix.flags.c_contiguous else (1, len(matrix))
            return matrix.ravel("K")[start * row_stride :], row_stride, column_stride
    if isinstance(table, ColumnTable) or (isinstance(table, MatrixTable) and table.matrix.flags.fnc):
        columns = table.read_columns(0, column_count, slice(start, stop))
        return columns.ravel(), 1, columns.shape[1]
    return table.read_rows(start, stop).ravel(), column_count, 1


def make_column_reader(table: Table, rows: Array) -> Callable[[int], Floats]:
    """Return a function that maps a column index to that column's values in the `rows` of `table`."""
    if isinstance(table, SparseTable):
        csc_matrix = table.matrix[rows].tocsc()
        return lambda column: csc_matrix[:, [column]].toarray().ravel()
    return lambda column: table.read_columns(column, column + 1, rows)[0]


def map_column_blocks[Result](
    task: Callable[[tuple[int, int]], Result], table: DenseTable, n_jobs: int | None
) -> list[Result]:
    """Return ``task((start, stop))`` for each block of the columns of `table`, in order, using `n_jobs` threads."""
    row_count, column_count = table.shape
    pool = ThreadPool(n_jobs if row_count > MAX_SERIAL_ROW_COUNT else 1, work=10 * row_count * column_count)
    block_width = max(1, min(_BLOCK_SIZE // row_count, column_count // (2 * pool.size)))
    return pool.map(task, split_range(column_count, block_width))


def map_row_blocks[Result](
    task: Callable[[slice], Result], row_count: int, n_jobs: int | None, row_size: float = 1, work_per_value: float = 1
) -> list[Result]:
    """Return ``task(rows)`` for each block of `row_count` rows, in order, using up to `n_jobs` threads.

    A row has `row_size` values, each of which takes about `work_per_value` nanoseconds.
    """
    block_row_count = max(1, int(_VECTOR_BLOCK_SIZE / max(1, row_size * min(1, work_per_value))))
    if row_count <= block_row_count:
        return [task(slice(0, row_count))]
    pool = ThreadPool(n_jobs, row_count * row_size * work_per_value)
    return pool.map(task, [slice(*span) for span in split_range(row_count, block_row_count)])


def is_known_complete(table: Table) -> bool:
    """Return whether `table` is known to have no missing values, without reading it."""
    return isinstance(table, MatrixTable | SparseTable) and table.is_complete


def may_have_missing_values(table: Table) -> bool:
    """Return whether `table` has missing values. A ConcatenatedTable is assumed to have some."""
    if isinstance(table, ConcatenatedTable):
        return True
    if is_known_complete(table):
        return False
    if isinstance(table, ColumnTable):
        return any(np.isnan(array.min()) for array in table.arrays)
    values = table.matrix.data if isinstance(table, SparseTable) else table.matrix
    return bool(np.isnan(values.min(initial=0)))


def find_empty_columns(table: Table) -> tuple[int, ...]:
    """Return the indices of the columns of `table` in which every value is missing."""
    row_count = table.shape[0]
    if is_known_complete(table):
        return ()
    if isinstance(table, SparseTable):
        columns, counts = np.unique(table.matrix.indices[np.isnan(table.matrix.data)], return_counts=True)
        return tuple(columns[counts == row_count].tolist())
    columns = np.flatnonzero(np.isnan(table.read_rows(0, _FIRST_ROW_COUNT)).all(axis=0))
    if isinstance(table, ColumnTable):
        return tuple(index for index in columns.tolist() if np.isnan(table.arrays[index]).all())
    assert isinstance(table, MatrixTable)
    start = _FIRST_ROW_COUNT
    while len(columns) and start < row_count:  # the blocks double in size, as a few rows rule out most columns
        stop = start + max(1, min(start, _BLOCK_SIZE // len(columns)))
        columns = columns[np.isnan(table.matrix[start:stop, columns]).all(axis=0)]
        start = stop
    return tuple(columns.tolist())
