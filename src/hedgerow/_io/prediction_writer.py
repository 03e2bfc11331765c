"""Writes batches of predictions as CSV, Parquet or XLSX."""

import contextlib
import gzip
import io
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow._io.errors import DataFileError, Option
from hedgerow._io.options import infer_format
from hedgerow._utils.atomic_write import open_atomically

# A spreadsheet evaluates text that starts like this as a formula, unless it is a signed number or only a sign.
_FORMULA_PATTERN = r"^(\s*[-+=@]|[\t\r])"
_SIGNED_NUMBER_PATTERN = r"^ *[-+]((\d+([.,]\d*)*|[.,]\d+)([eE][-+]?\d+)?)? *$"
# Semicolons and tabs are always quoted, so that a spreadsheet that splits at them cannot start a formula there.
_NEEDS_QUOTES_PATTERN = '[",;\t\r\n]'
_GZIP_LEVEL = 6
_MAX_EXCEL_INTEGER = 10**15 - 1  # Excel keeps 15 digits


@dataclass(frozen=True)
class CsvBatch:
    """A batch as UTF-8 lines. Only the first batch's `header` is written."""

    header: bytes
    rows: bytes


type SerializedBatch = CsvBatch | pa.Table  # Parquet and XLSX are encoded as they are written


@contextlib.contextmanager
def open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """Open `path` for an atomic write, or standard output if it is None."""
    if path is not None:
        with open_atomically(path) as stream:
            yield stream
    elif isinstance(sys.stdout.buffer, io.RawIOBase):  # under PYTHONUNBUFFERED; a raw write may be partial
        with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
            yield stream
    else:
        yield sys.stdout.buffer


class PredictionWriter:
    """Writes to `path` in the format of its extension, or as CSV to standard output if it is None."""

    def __init__(self, path: Path | None) -> None:
        name = "" if path is None else path.name.lower()
        self._path = path
        self._format = infer_format(Path(name))
        self._is_compressed = name.endswith(".gz")
        self._delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
        if self._format not in ("csv", "parquet") and not name.endswith(".xlsx"):
            raise DataFileError(t"{Option('output', str(path))} must be CSV, Parquet or .xlsx.")

    def serialize_batch(self, table: pa.Table) -> SerializedBatch:
        """Return `table` in the form that `write_batches` takes. This may run on any thread."""
        if self._format == "parquet":
            return table
        for field in table.schema:
            if pa.types.is_nested(field.type) or "binary" in str(field.type):
                raise DataFileError(f"Column {field.name!r} holds {field.type}, which only Parquet can.")
        if self._format == "excel":
            return table
        header = self._format_lines([pa.array([name]) for name in table.column_names])
        return CsvBatch(header, self._format_lines([column.combine_chunks() for column in table.columns]))

    def write_batches(self, batches: Iterator[SerializedBatch]) -> None:
        """Write `batches`, of which there is at least one. An existing file is replaced only if all are written."""
        first_batch = next(batches)  # the output is not opened if the data cannot be read at all
        with contextlib.ExitStack() as stack:
            stream: IO[bytes] | gzip.GzipFile = stack.enter_context(open_output(self._path))
            if self._is_compressed:
                stream = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, stream))
            if isinstance(first_batch, CsvBatch):
                stream.write(first_batch.header + first_batch.rows)
                for batch in batches:
                    stream.write(batch.rows)
            elif self._format == "excel":
                _write_workbook(stream, itertools.chain([first_batch], batches))
            else:
                from pyarrow.parquet import ParquetWriter  # slow to import

                writer = stack.enter_context(ParquetWriter(stream, first_batch.schema))
                writer.write_table(first_batch)
                for table in batches:
                    writer.write_table(table)

    def _format_lines(self, columns: list[pa.Array]) -> bytes:
        """Return one line for each row of `columns`."""
        fields = [_format_fields(column, is_only_column=len(columns) == 1) for column in columns]
        fields[-1] = pc.binary_join_element_wise(fields[-1], "", "\n")
        lines = pc.binary_join_element_wise(*fields, self._delimiter)
        _, offsets, data = lines.buffers()  # the data buffer is the concatenation of the lines
        byte_count = int(np.frombuffer(offsets, np.int32)[len(lines)])
        return data[:byte_count].to_pybytes()


def _format_fields(values: pa.Array, is_only_column: bool) -> pa.StringArray:
    """Return `values` as CSV fields, with formulas escaped. With `is_only_column`, empty text is quoted."""
    strings = values.cast(pa.string()).fill_null("")
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        return strings
    encoded = strings.dictionary_encode()
    fields = encoded.dictionary
    is_formula = pc.and_not(
        pc.match_substring_regex(fields, _FORMULA_PATTERN), pc.match_substring_regex(fields, _SIGNED_NUMBER_PATTERN)
    )
    fields = pc.if_else(is_formula, pc.binary_join_element_wise("'", fields, ""), fields)
    pattern = f"{_NEEDS_QUOTES_PATTERN}|^$" if is_only_column else _NEEDS_QUOTES_PATTERN
    needs_quotes = pc.match_substring_regex(fields, pattern)
    quoted_fields = pc.binary_join_element_wise('"', pc.replace_substring(fields, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted_fields, fields).take(encoded.indices)


def _write_workbook(stream: IO[bytes] | gzip.GzipFile, tables: Iterator[pa.Table]) -> None:
    """Write `tables` as one sheet. Text is never a formula, a link or a number, so it needs no escaping."""
    import xlsxwriter

    workbook_options = {
        "constant_memory": True,
        "nan_inf_to_errors": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    buffer = io.BytesIO()  # XlsxWriter would hide a write error in an exception of its own
    with xlsxwriter.Workbook(buffer, workbook_options) as workbook:
        sheet = workbook.add_worksheet("predictions")
        first_table = next(tables)
        batches = (table.to_pydict().values() for table in itertools.chain([first_table], tables))
        rows = itertools.chain(
            [first_table.column_names], (row for batch in batches for row in zip(*batch, strict=True))
        )
        for row_index, row in enumerate(rows):
            for column_index, value in enumerate(row):
                is_long_integer = isinstance(value, int) and abs(value) > _MAX_EXCEL_INTEGER
                is_text = isinstance(value, str) or is_long_integer or getattr(value, "tzinfo", None)
                write_cell = sheet.write_string if is_text and value != "" else sheet.write
                if write_cell(row_index, column_index, str(value) if is_text else value):
                    raise DataFileError(
                        f"Row {row_index:,} does not fit in a sheet, which holds 1,048,576 rows, 16,384 columns and "
                        "32,767 characters in a cell. Write CSV or Parquet."
                    )
    stream.write(buffer.getbuffer())
