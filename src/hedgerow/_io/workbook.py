"""Reads a sheet of a workbook. A column that is not all numeric cells becomes strings, which are parsed as CSV is."""

import datetime as dt
import io
import itertools
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from hedgerow._io.errors import DataFileError, Option
from hedgerow._io.formats import WHOLE_FILE, ColumnFormat, TrainingFormat
from hedgerow._io.layout import SAMPLE_ROW_COUNT, infer_layout
from hedgerow._io.number_parser import find_decimal_marks, sample_columns
from hedgerow._io.options import ReadOptions
from hedgerow._io.sheet_range import check_workbook_size
from hedgerow._table.containers import MAX_EXACT_INTEGER

_MAX_SAMPLE_CELL_COUNT = 1000


class WorkbookReader:
    """Reads an Excel or OpenDocument workbook as `DelimitedReader` reads text. The whole sheet is loaded at once."""

    delimiter = ""

    def __init__(self, data: bytes, file_name: str, options: ReadOptions, training: TrainingFormat) -> None:
        try:
            check_workbook_size(data, file_name)
            workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
            sheet = _select_sheet(workbook, file_name, options)
        except (calamine.CalamineError, zipfile.BadZipFile, zlib.error) as error:
            raise DataFileError(
                t"{file_name} cannot be read as a workbook ({error}). If it is text, use {Option('format', 'csv')}."
            ) from error
        rows = sheet.to_python(empty_as_none=True)
        rows = rows[max(0, (options.skip_rows or 0) - (sheet.start or (0, 0))[0]) :]
        non_empty_indices = (index for index in reversed(range(len(rows))) if rows[index].count(None) < sheet.width)
        last_index = next(itertools.islice(non_empty_indices, options.skip_footer or 0, None), -1)
        rows = rows[: last_index + 1]
        sample_rows = rows[: min(SAMPLE_ROW_COUNT, _MAX_SAMPLE_CELL_COUNT // max(1, sheet.width) + 12)]
        cells = [[_format_cell(value, ".").strip() for value in row] for row in sample_rows]
        if not any(map(any, cells)):
            raise DataFileError(f"Sheet {sheet.name!r} of {file_name} is empty.")
        self.layout = infer_layout(cells, file_name, options, training)
        sample_rows = sample_rows[self.layout.data_start :]
        self.sample = [[value.strip() if isinstance(value, str) else "" for value in row] for row in sample_rows]
        sheet_marks = find_decimal_marks(sample_columns(self.sample))
        default_format = training.formats.get(WHOLE_FILE, ColumnFormat())
        keeps_numbers = not (options.na or options.date_format)
        self._columns = []
        for name, values in zip(self.layout.header, zip(*rows[self.layout.data_start :], strict=True), strict=False):
            if not name and values.count(None) == len(values):  # a stray cell may leave thousands of these
                self._columns.append(pa.nulls(len(values)))
                continue
            decimal = options.decimal_mark or training.formats.get(name, default_format).decimal
            self._columns.append(_convert_cells(values, decimal, sheet_marks, keeps_numbers))

    def read_blocks(self) -> Iterator[pa.Table]:
        if self._columns:
            yield pa.table(self._columns, self.layout.header)


def _select_sheet(workbook: calamine.CalamineWorkbook, file_name: str, options: ReadOptions) -> calamine.CalamineSheet:
    """Return the sheet that `options` select, or else the first visible one that has cells and is not only notes."""
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    load_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    listed_names = ", ".join(repr(sheet.name) for sheet in worksheets)
    if options.sheet is not None or not worksheets:
        for sheet in worksheets:
            if sheet.name.strip().casefold() == str(options.sheet).strip().casefold():
                return load_sheet(sheet.name)
        raise DataFileError(f"{file_name} has no sheet {options.sheet or 'with cells'!r}. It has {listed_names}.")
    visible_names = [sheet.name for sheet in worksheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    sheets = list(itertools.islice((sheet for sheet in map(load_sheet, visible_names) if sheet.width), 2))
    if len(sheets) < 2:
        return sheets[0] if sheets else load_sheet(worksheets[0].name)
    is_notes = sheets[0].width == 1 < sheets[1].width and all(isinstance(row[0], str) for row in sheets[0].to_python())
    selected = sheets[is_notes]
    options.emit_note(
        t"Reading sheet {selected.name!r} of {file_name}. For another of {listed_names}, use {Option('sheet')}."
    )
    return selected


def _convert_cells(values: Sequence[Any], decimal: str, sheet_marks: set[str], keeps_numbers: bool) -> pa.Array:
    """Return `values` as numbers if `keeps_numbers` and all are numeric cells, or else as strings.

    A numeric cell is formatted with the mark that its column will be parsed with, so that 1.234 never becomes 1234.
    That is `decimal`, or else the mark of the column's text cells, or else that of `sheet_marks`.
    """
    types = set(map(type, values)) - {type(None)}
    if keeps_numbers and types and types <= {int, float}:
        numbers = pa.array(values, pa.float64())
        floats = numbers.to_numpy(zero_copy_only=False)
        is_inexact = (np.floor(floats) < floats) | (np.abs(floats) > MAX_EXACT_INTEGER)
        return numbers if is_inexact.any() else numbers.cast(pa.int64())
    if types not in ({str}, {bool}, {dt.date}):  # Arrow formats those
        marks = find_decimal_marks([[value.strip() for value in values if isinstance(value, str) and float in types]])
        marks = marks or sheet_marks
        decimal = decimal or ("," if marks == {","} else ".")
        values = [_format_cell(value, decimal) for value in values]
    return pa.array(values).cast(pa.string()).fill_null("")


def _format_cell(value: Any, decimal: str) -> str:
    """Return the cell `value` as text. A number gets the mark `decimal`."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, dt.timedelta):  # the days distinguish it from a time of day
        return f"{value.days} days {value - dt.timedelta(value.days)}"
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
