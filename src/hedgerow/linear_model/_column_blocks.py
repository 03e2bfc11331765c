"""Reads the columns of a dense table in blocks of rows that stay in cache."""

from collections.abc import Iterator

from hedgerow._jit.typing import Floats
from hedgerow._parallel.row_blocks import Span
from hedgerow._table.tables import ConcatenatedTable, DenseTable, slice_rows

_BLOCK_VALUE_COUNT = 2**16
_MIN_BLOCK_ROW_COUNT = 1024  # this amortizes the Python for each column


def iterate_column_blocks(table: DenseTable, span: Span) -> Iterator[tuple[slice, Floats]]:
    """Yield the rows of each block of `table` within `span`, and their values as (n_columns, n_rows)."""
    column_count = table.shape[1]
    block_row_count = max(_MIN_BLOCK_ROW_COUNT, _BLOCK_VALUE_COUNT // column_count)
    for start in range(*span, block_row_count):
        rows = slice(start, min(start + block_row_count, span[1]))
        if isinstance(table, ConcatenatedTable):  # it cannot read a slice of its rows
            yield rows, slice_rows(table, rows.start, rows.stop).read_columns(0, column_count)  # type: ignore[union-attr]
        else:
            yield rows, table.read_columns(0, column_count, rows)
