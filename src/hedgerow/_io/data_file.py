"""Opens a file of any format as batches of rows. Text stays unparsed until the type of its column is known."""

import codecs
import contextlib
import csv
import gzip
import io
import itertools
import os
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from scipy.sparse import csr_array

from hedgerow._io import svmlight
from hedgerow._io.arff import ArffReader
from hedgerow._io.block_reader import read_chunks
from hedgerow._io.delimited import DelimitedReader
from hedgerow._io.errors import DataFileError, EmptyFileError, Option
from hedgerow._io.formats import WHOLE_FILE, ColumnFormat, TrainingFormat
from hedgerow._io.number_parser import NumberParser
from hedgerow._io.options import ReadOptions, check_column_count, infer_format
from hedgerow._io.strings import index_by_unique_key, normalize_name
from hedgerow._io.text_table import extract_tables
from hedgerow._io.type_inference import ColumnParser
from hedgerow._table.schema import ColumnSpec

if TYPE_CHECKING:
    from hedgerow._io.workbook import WorkbookReader

_MAX_LISTED_COLUMN_COUNT = 30
_PARQUET_BATCH_VALUE_COUNT = 2**20
_MIN_PARQUET_BATCH_SIZE = 1024  # in rows
# How a text file starts, if it is in a format whose files often have no extension of their own.
_SIGNATURE_BY_FORMAT = {
    "arff": re.compile(rb"(?i)(?:\s|%.*)*+@relation\s"),
    "svmlight": re.compile(rb"(?:\s|#.*|[-+.\de]+ *(?=[\r\n]))*+[-+.\de]+(?:[ \t]+(?:qid|\d+):[-+.\de]+)++ *[\r\n#]"),
}


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows of a file."""

    table: pa.Table
    matrix: csr_array | None = None  # the features of an svmlight file, whose `table` has only the target
    row_offset: int = 0  # the number of rows in previous batches


@contextlib.contextmanager
def open_data(
    path: str | os.PathLike[str], options: ReadOptions, keeps_blank_rows: bool, training: TrainingFormat
) -> Iterator[DataFile]:
    """Open the file at `path`, or standard input for "-". `keeps_blank_rows` keeps those that data follows.

    What the file leaves ambiguous is read as in the `training` data.
    """
    is_stdin = os.fspath(path) == "-"
    file_name = "standard input" if is_stdin else os.fspath(path)
    with (
        open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as raw_stream,
        gzip.open(raw_stream) if file_name.lower().endswith(".gz") else raw_stream as stream,
    ):
        with _convert_library_errors(file_name, options.encoding):
            file = DataFile(stream, file_name, options, keeps_blank_rows, training)
        yield file


@contextlib.contextmanager
def _convert_library_errors(file_name: str, encoding: str | None) -> Iterator[None]:
    """Raise an error from decompressing, decoding or parsing as a `DataFileError` that names `file_name`."""
    try:
        yield
    except UnicodeError as error:
        raise DataFileError(
            t"{file_name} is not {encoding or 'UTF-8'} text. Use {Option('encoding')}: cp1252, gb18030, "
            t"big5 and utf-16 are common. If it is not a text file, use {Option('format')}."
        ) from error
    except (pa.ArrowException, csv.Error, EOFError, zlib.error, OSError) as error:
        raise DataFileError(f"{file_name} cannot be read: {str(error).rstrip('.')}.") from error


def _read_parquet(stream: Any) -> tuple[list[str], Iterator[pa.Table]]:
    """Return the column names and the batches. The metadata is at the end, so a pipe is first read into memory."""
    from pyarrow.parquet import ParquetFile  # slow to import

    file = ParquetFile(stream if stream.seekable() else io.BytesIO(stream.read()), buffer_size=2**16, pre_buffer=False)
    names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]  # pandas' unnamed index
    batch_size = max(_MIN_PARQUET_BATCH_SIZE, _PARQUET_BATCH_VALUE_COUNT // max(1, len(names)))
    return names, (pa.table(batch.select(names)) for batch in file.iter_batches(batch_size, use_threads=False))


class DataFile:
    """An open data file. Its rows can be read only once, from start to end."""

    def __init__(
        self, stream: Any, name: str, options: ReadOptions, keeps_blank_rows: bool, training: TrainingFormat
    ) -> None:
        self.name = name
        self.options = options
        self._keeps_blank_rows = keeps_blank_rows
        self._format = options.format or infer_format(Path(name))
        chunks = read_chunks(stream, name, options.encoding)
        if self._format not in ("parquet", "excel"):
            head = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
            chunks = itertools.chain([head], chunks)
            is_delimited = options.format or options.sep or re.search(r"(?i)\.[ct]sv(\.gz)?$", name)
            if self._format == "csv" and not is_delimited:
                matches = (key for key, signature in _SIGNATURE_BY_FORMAT.items() if signature.match(head + b"\n"))
                self._format = next(matches, "csv")
        self.is_sparse = self._format == "svmlight"
        self.is_text = self._format in ("csv", "excel")  # the types of the columns must be inferred
        skips_rows = options.skip_rows or options.skip_footer or options.header is not None
        if (skips_rows and not self.is_text) or (options.sheet and self._format != "excel"):
            raise DataFileError(
                t"{name} is read as {self._format}, to which {Option('sheet')}, {Option('header')}, "
                t"{Option('skip_rows')} or {Option('skip_footer')} does not apply."
            )

        self._chunks = chunks
        self._set_column_names(self._read_column_names(stream, training))
        self.generated_names = self.column_names if self.is_text and not self._grid.layout.has_header else []
        delimiter, sample = (self._grid.delimiter, self._grid.sample) if self.is_text else (",", [])
        self._numbers = NumberParser(options, delimiter, sample)
        self._known_formats = {self._match_column(name) or name: value for name, value in training.formats.items()}
        self._parser = ColumnParser(options, self._numbers, self._known_formats)

    def _read_column_names(self, stream: Any, training: TrainingFormat) -> list[str]:
        """Open the reader for the format of `stream`, and return the names of its columns."""
        if self._format == "svmlight":
            return [svmlight.TARGET_NAME]
        if self._format == "parquet":
            names, self._tables = _read_parquet(stream)
            return names
        if self._format == "arff":
            reader = ArffReader(self._chunks, self.name)
            self._tables = reader.read_tables()
            return reader.column_names
        self._grid: DelimitedReader | WorkbookReader
        if self._format == "excel":
            from hedgerow._io import workbook  # slow to import

            self._grid = workbook.WorkbookReader(stream.read(), self.name, self.options, training)
            self._tables = self._grid.read_blocks()
        else:
            self._grid = DelimitedReader(self._chunks, self.name, self.options, training)
        return list(filter(None, self._grid.layout.header))

    def _set_column_names(self, names: list[str]) -> None:
        check_column_count(self.name, len(names))
        for name, count in Counter(names).most_common(1):
            if count > 1:
                advice = t" If that row is a title, use {Option('skip_rows')}." if self.is_text else t""
                raise DataFileError(
                    t"{self.name} has {count} columns named {name!r}. Give each a unique name." + advice
                )
        self.column_names = names
        self._exact_names = set(names)
        self._index_names = cache(lambda: index_by_unique_key(names, normalize_name))  # slow for a wide table

    def _match_column(self, name: str) -> str | None:
        """Return `name` if a column has it, or else the name of the only one that matches after normalization."""
        return name if name in self._exact_names else self._index_names().get(normalize_name(name))

    def get_formats(self) -> dict[str, ColumnFormat]:
        """Return the format of a text file, and of each column so far read that needed a decision."""
        if not self.is_text:
            return {}
        formats = {name: value for name, value in self._parser.formats.items() if value.description}
        file_format = ColumnFormat(self._numbers.file_decimal, description=self._grid.layout.description)
        return formats | {WHOLE_FILE: file_format}

    def list_new_formats(self) -> dict[str, ColumnFormat]:
        """Return the formats of the columns so far read that the training data did not have."""
        return {name: value for name, value in self.get_formats().items() if name and name not in self._known_formats}

    def read_batches(
        self, text_names: Iterable[str | None] | None = None, is_whole: bool = False
    ) -> Iterator[RowBatch]:
        """Yield the rows in batches. Raise `EmptyFileError` if there are none.

        Given `text_names`, other columns may be parsed as numbers already. `is_whole` makes a CSV file one batch.
        """
        if self.is_text:
            header = self._grid.layout.header
            if isinstance(self._grid, DelimitedReader):
                excluded_names = {"", *(self._match_column(name) for name in text_names or () if name)}
                rows = [] if text_names is None else self._grid.sample
                number_types = self._parser.select_number_types(header, rows, excluded_names, is_inferred=is_whole)
                self._tables = self._grid.read_blocks(number_types, is_whole)
            self._tables = extract_tables(self._tables, header, self.name, self.options, self._keeps_blank_rows)
        blocks = (
            svmlight.read_blocks(self._chunks, self.name)
            if self.is_sparse
            else zip(self._tables, itertools.repeat(None))
        )
        row_count = 0
        with _convert_library_errors(self.name, self.options.encoding):
            for table, matrix in blocks:
                yield RowBatch(table, matrix, row_count)
                row_count += len(table)
        if not row_count:
            raise EmptyFileError(f"{self.name} has no rows of data.")

    def read_all(self, text_names: Iterable[str | None] | None = None) -> RowBatch:
        """Return all the rows as one batch. See `read_batches` for `text_names`."""
        batches = list(self.read_batches(text_names, is_whole=True))
        table = batches[0].table if len(batches) == 1 else pa.concat_tables(batch.table for batch in batches)
        if self._format == "csv":
            self._numbers.update_file_marks(table, self._grid.layout.header)
        return RowBatch(table, svmlight.stack_blocks([batch.matrix for batch in batches]) if self.is_sparse else None)

    def respell_columns(self, batch: RowBatch, names: Sequence[str]) -> RowBatch:
        """Rename each column of this file and of `batch` that differs from one of `names` only in case."""
        new_names = {match: name for name in names if (match := self._match_column(name)) != name}
        self._set_column_names([new_names.get(name, name) for name in self.column_names])
        self._parser.formats = {new_names.get(name, name): value for name, value in self._parser.formats.items()}
        return replace(batch, table=batch.table.rename_columns(self.column_names))

    def find_column(self, name: str) -> str:
        """Return the name that the column `name` has in this file, which may differ in case."""
        if (match := self._match_column(name)) is not None:
            return match
        listed_names = [repr(column_name[:60]) for column_name in self.column_names[:_MAX_LISTED_COLUMN_COUNT]]
        if len(self.column_names) > _MAX_LISTED_COLUMN_COUNT:
            listed_names.append("...")
        message = t"{self.name} has no column {name!r}. It has {', '.join(listed_names)}."
        if self.is_text:
            message += (
                t" If those are not its columns, see {Option('skip_rows')}, {Option('header')}, {Option('sep')} and "
                t"{Option('sheet')}."
            )
        raise DataFileError(message)

    def read_columns(self, batch: RowBatch, names: Sequence[str], categorical_names: Set[str]) -> pa.Table:
        """Return the columns `names` of `batch` in the types that the file declares, or else in inferred ones."""
        table = batch.table.select(names)
        return self._parser.infer_table(table, categorical_names) if self.is_text else table

    def read_column(self, batch: RowBatch, name: str, is_categorical: bool = False) -> pa.ChunkedArray:
        return self.read_columns(batch, [name], {name} if is_categorical else set())[0]

    def read_verbatim(self, batch: RowBatch, name: str) -> pa.ChunkedArray:
        """Return the column `name` of `batch` as it was written, which for a text file is as strings."""
        return batch.table[name].cast(pa.string()).fill_null("") if self.is_text else batch.table[name]

    def read_target(self, batch: RowBatch, name: str, is_categorical: bool) -> pa.ChunkedArray:
        """Return the target `name` as `read_column` does, except that times and non-ISO dates stay text, as labels."""
        values = self.read_column(batch, name, is_categorical)
        is_label = pa.types.is_time(values.type) or pa.types.is_duration(values.type)
        if pa.types.is_timestamp(values.type) and self._parser.formats.get(name, ColumnFormat()).description:
            del self._parser.formats[name]
            is_label = True
        return self.read_column(batch, name, is_categorical=True) if is_label else values

    def read_column_as(self, batch: RowBatch, name: str, spec: ColumnSpec) -> pa.ChunkedArray:
        """Return the column `name` of `batch` for a model that expects `spec`, converted from or to text if needed."""
        values = batch.table[name]
        value_type = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        has_strings = value_type in (pa.string(), pa.large_string(), pa.string_view())
        if not (self.is_text or has_strings or spec.content_description == "text"):
            return values
        is_free_text = spec.has_levels and not spec.levels
        if is_free_text and has_strings and not self.is_text:  # `read_column` does not normalize it either
            return values
        if not self.is_text:
            try:
                values = values.cast(value_type).cast(pa.large_string())
            except pa.ArrowException as error:
                raise DataFileError(
                    f"Column {name!r} holds {value_type} values, but the model expects text."
                ) from error
        has_typed_numbers = self._format == "excel" or not has_strings
        values = self._parser.parse_as(values, name, spec, batch.row_offset, has_typed_numbers)
        return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
