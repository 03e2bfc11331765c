"""Extracts a table from the rows of a CSV file or a sheet, without unnamed columns, blank rows and repeated headers."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow._io.errors import DataFileError, Option
from hedgerow._io.options import MAX_VALUE_LENGTH, ReadOptions
from hedgerow._io.strings import concatenate_strings, match_pattern
from hedgerow._jit.typing import Bools

_BLANK_BATCH_SIZE = 2**16  # in rows
_TOTAL_LABEL = r"^\s*((grand |sub-?)?totals?( \pL+)?|sum|summe|gesamt|totaal|totale|合计|总计|合計|總計)\s*:?\s*$"
_MIN_NONZERO_TERM_COUNT = 3
_MIN_LONG_COLUMN_LENGTH = 20  # in a shorter column, the last value may equal the sum by coincidence
_MAX_SUMMED_COLUMN_COUNT = 100


def extract_tables(
    blocks: Iterator[pa.Table], header: list[str], file_name: str, options: ReadOptions, keeps_blank_rows: bool
) -> Iterator[pa.Table]:
    """Yield the data in `blocks`, whose columns are `header`. `keeps_blank_rows` keeps those that data follows."""
    named_indices = [index for index, name in enumerate(header) if name]
    unnamed_indices = [index for index, name in enumerate(header) if not name]
    label_index = None  # one unnamed column may have values, as pandas and R write their row labels in one
    pending_table = None  # yielded only after the next is read, as the last row of the last one is checked for totals
    row_count = 0
    blank_count = 0  # the blank rows that no data has followed yet
    has_repeated_header = False
    for block in blocks:
        for index in unnamed_indices:
            is_null = block[index].null_count == len(block)
            if index == label_index or is_null or find_blank_rows(block.select([index])).all():
                continue
            if label_index is not None or (len(named_indices) == 1 and index > named_indices[0]):
                raise DataFileError(
                    t"Some columns of {file_name} have no name. If a title is above the header, use "
                    t"{Option('skip_rows')}."
                )
            label_index = index
            options.emit_note(t"Column {index + 1} of {file_name} has no name, and is skipped.")
        table = block.select(named_indices) if unnamed_indices else block
        if _has_long_value(table):
            name = next(name for name in table.column_names if _has_long_value(table.select([name])))
            raise DataFileError(f"Column {name!r} has a value longer than the limit of {MAX_VALUE_LENGTH:,} bytes.")
        is_blank = find_blank_rows(block if label_index == 0 else table)
        if options.skip_rows != 0 and (is_header := _find_repeated_headers(table)).any():
            if not has_repeated_header:
                options.emit_note(t"{file_name} repeats its header. To keep those rows, use {Option('skip_rows', 0)}.")
            has_repeated_header = True
            table = table.filter(~is_header)
            is_blank = is_blank[~is_header]
        if is_blank.all():
            blank_count += len(table) * keeps_blank_rows
            continue
        row_count += int(np.count_nonzero(~is_blank))
        if pending_table is not None:
            yield pending_table
        for start in range(0, blank_count, _BLANK_BATCH_SIZE):
            column = pa.repeat("", min(_BLANK_BATCH_SIZE, blank_count - start))
            yield pa.table([column] * table.num_columns, table.column_names)
        blank_count = int(is_blank[::-1].argmin()) * keeps_blank_rows
        if is_blank.any():
            table = table[: len(table) - blank_count] if keeps_blank_rows else table.filter(~is_blank)
        pending_table = table
    if pending_table is not None:
        if options.skip_footer is None and row_count > 1 and _has_total_label(pending_table):
            raise make_totals_error(file_name)
        yield pending_table


def _has_long_value(table: pa.Table) -> bool:
    return (pc.max(pc.binary_length(concatenate_strings(table))).as_py() or 0) > MAX_VALUE_LENGTH


def find_blank_rows(table: pa.Table) -> Bools:
    """Return a mask of the rows of `table` that are whitespace or null. The first column usually rules out most."""
    candidate_rows = np.arange(len(table))
    for index in range(table.num_columns):
        if not len(candidate_rows):
            break
        values = table[index].take(candidate_rows) if index else table[index]
        is_string = values.type == pa.string()
        is_blank = pc.or_(pc.equal(values, ""), pc.utf8_is_space(values)) if is_string else values.is_null()
        candidate_rows = candidate_rows[is_blank.to_numpy()]
    return np.bincount(candidate_rows, minlength=len(table)) > 0


def _find_repeated_headers(table: pa.Table) -> Bools:
    """Return a mask of the rows of `table` that equal its header, as in concatenated files.

    They are data if there is only one column, or if a name also occurs in another row of its column.
    """
    masks = (
        pc.equal(pc.utf8_trim(column, " \ufeff"), table.field(index).name).fill_null(False).to_numpy()
        if column.type == pa.string()
        else np.zeros(len(table), bool)
        for index, column in enumerate(table.itercolumns())
    )
    is_header = next(masks)
    is_repeated = table.num_columns > 1 and is_header.any() and all(np.array_equal(mask, is_header) for mask in masks)
    return is_header & is_repeated


def _has_total_label(table: pa.Table) -> bool:
    """Return whether the last row of `table`, and no other, starts with a label such as "Total"."""
    labels = next((column for column in table.itercolumns() if str(column[-1].as_py() or "").strip()), table[0])
    if not match_pattern(labels[-1:].cast(pa.string()), _TOTAL_LABEL)[0].as_py():
        return False
    return pc.sum(match_pattern(labels, _TOTAL_LABEL)).as_py() == 1


def has_sum_row(X: pa.Table, y: pa.ChunkedArray | None) -> bool:
    """Return whether more of the parsed columns of `X` and `y` end with their sum than coincidence would explain."""
    step = X.num_columns // _MAX_SUMMED_COLUMN_COUNT + 1
    columns = [X[index] for index in range(0, X.num_columns, step)] + ([] if y is None else [y])
    min_match_count = 2 if len(X) < _MIN_LONG_COLUMN_LENGTH else 1
    if step > 1:  # each column raises the probability of a false match
        min_match_count = len(columns) // 4
    return sum(map(_ends_with_sum, columns)) >= min_match_count


def _ends_with_sum(column: pa.ChunkedArray) -> bool:
    is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if not is_numeric or not (last_value := column[-1].as_py()):
        return False
    total = pc.sum(column[:-1].cast(pa.float64(), safe=False), min_count=0).as_py()
    if not math.isclose(total, last_value, rel_tol=1e-6):
        return False
    terms = column[:-1].drop_null().to_numpy()
    if np.count_nonzero(terms) < _MIN_NONZERO_TERM_COUNT:
        return False
    return len(terms) >= _MIN_LONG_COLUMN_LENGTH or bool((terms >= 0).all())


def make_totals_error(file_name: str) -> DataFileError:
    return DataFileError(
        t"The last row of {file_name} looks like totals. "
        t"Use {Option('skip_footer', 1)} to skip it, or {Option('skip_footer', 0)} to keep it."
    )
