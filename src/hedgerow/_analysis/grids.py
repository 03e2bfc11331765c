"""Builds synthetic rows, in the caller's container type, for partial dependence and decision boundaries."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array, Floats
from hedgerow._table.containers import as_array, open_frame, permute_column, take_container_rows
from hedgerow._table.schema import ColumnSpec, EncodedTable
from hedgerow._table.tables import make_column_reader


@dataclass(frozen=True)
class GridAxis:
    """The encoded values that one column takes in a grid, in ascending order."""

    column_index: int
    values: Floats
    source_rows: Array | None = None  # a row of the table that has each value; None for arbitrary numbers


def make_grid_axis(column_index: int, column: ColumnSpec, values: Floats, max_size: int) -> GridAxis:
    """Select up to `max_size` of a column's `values`: the most frequent levels, or evenly spaced quantiles."""
    present_rows = np.flatnonzero(~np.isnan(values))
    distinct_values, first_indices, counts = np.unique(values[present_rows], return_index=True, return_counts=True)
    if len(distinct_values) <= max_size:
        selected = np.arange(len(distinct_values))
    elif column.kind == "category":
        selected = np.sort(np.argsort(-counts, kind="stable")[:max_size])
    else:
        ranks = np.linspace(0.01, 0.99, max_size) * len(present_rows)
        selected = np.unique(np.searchsorted(np.cumsum(counts), ranks))
    return GridAxis(column_index, distinct_values[selected], present_rows[first_indices[selected]])


def decode_grid_axis(features: EncodedTable, axis: GridAxis) -> Array:
    """Return the values of `axis`, which come from rows of `features`, as the user's levels, numbers or times."""
    column = features.schema.get_column(axis.column_index)
    if column.has_levels:
        return np.array(column.levels, object)[axis.values.astype(np.intp)]
    if column.kind == "number":
        return axis.values
    assert axis.source_rows is not None
    rows = take_container_rows(features.source, axis.source_rows)
    frame = open_frame(rows)
    return as_array(rows)[:, axis.column_index] if frame is None else frame[:, axis.column_index].to_numpy()


def make_mixed_rows(X: Any, rows: Array, source_rows_by_column: dict[int, Array]) -> Any:
    """Return `rows` of `X`, in which each column of `source_rows_by_column` has the values of those rows instead.

    Copying values between rows preserves any container's dtypes. The source rows are appended, each column is permuted,
    and they are removed again.
    """
    row_count = len(rows)
    all_source_rows = np.concatenate([np.zeros(0, np.intp), *source_rows_by_column.values()])
    appended_rows, offsets = np.unique(all_source_rows, return_inverse=True)
    offsets_by_column = offsets.reshape(len(source_rows_by_column), row_count)
    mixed = take_container_rows(X, np.append(rows, appended_rows))
    for column_index, column_offsets in zip(source_rows_by_column, offsets_by_column, strict=True):
        order = row_count + np.append(column_offsets, np.arange(len(appended_rows)))
        mixed = permute_column(mixed, column_index, order)
    return take_container_rows(mixed, np.arange(row_count))


def make_plane_grid(features: EncodedTable, x_axis: GridAxis, y_axis: GridAxis) -> Any:
    """Return a row for each pair of values of `x_axis`, which varies fastest, and `y_axis`.

    The other columns of `features` are held at their median or their most frequent level.
    """
    point_count = len(x_axis.values) * len(y_axis.values)
    y_indices, x_indices = np.divmod(np.arange(point_count), len(x_axis.values))
    axes_and_indices = [(x_axis, x_indices), (y_axis, y_indices)]

    read_column = make_column_reader(features.table, np.arange(features.table.shape[0]))
    source_rows_by_column = {}
    for column_index in range(features.schema.n_columns):
        if column_index not in (x_axis.column_index, y_axis.column_index):
            typical_row = _find_typical_row(features.schema.get_column(column_index), read_column(column_index))
            source_rows_by_column[column_index] = np.full(point_count, typical_row)
    for axis, indices in axes_and_indices:
        if axis.source_rows is not None:
            source_rows_by_column[axis.column_index] = axis.source_rows[indices]

    grid = make_mixed_rows(features.source, np.zeros(point_count, np.intp), source_rows_by_column)
    for axis, indices in axes_and_indices:
        if axis.source_rows is None:
            grid = _replace_column(grid, axis.column_index, axis.values[indices])
    return grid


def _find_typical_row(column: ColumnSpec, values: Floats) -> int:
    """Return a row that has the most frequent level or the median of `values`."""
    present_rows = np.flatnonzero(~np.isnan(values))
    if not len(present_rows):
        return 0
    if column.has_levels:
        mode = np.bincount(values[present_rows].astype(np.intp)).argmax()
        return int(np.argmax(values == mode))
    return int(present_rows[np.argsort(values[present_rows])[len(present_rows) // 2]])


def _replace_column(X: Any, column_index: int, values: Floats) -> Any:
    """Return a copy of `X` with the numbers `values` in one column."""
    if sparse.issparse(X):
        blocks = [X[:, :column_index], sparse.csr_array(values[:, None]), X[:, column_index + 1 :]]
        return sparse.hstack(blocks, "csr")
    if (frame := open_frame(X)) is None:
        array = as_array(X)
        array = array.astype(np.result_type(array, np.float64))
        array[:, column_index] = values
        return array
    frame = nw.maybe_reset_index(frame)
    series = nw.new_series(frame.columns[column_index], values, backend=frame.implementation)
    return frame.with_columns(series).to_native()
