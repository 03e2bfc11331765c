"""Reads delimited text, such as CSV and TSV, as tables of strings and plain numbers."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hedgerow._io.block_reader import join_chunks
from hedgerow._io.dialect import DELIMITERS, infer_dialect
from hedgerow._io.errors import DataFileError, Option
from hedgerow._io.formats import TrainingFormat
from hedgerow._io.layout import SAMPLE_ROW_COUNT, infer_layout
from hedgerow._io.number_parser import cast_plain_numbers
from hedgerow._io.options import MAX_LINE_LENGTH, MAX_VALUE_LENGTH, ReadOptions, check_column_count
from hedgerow._io.strings import ALL_MISSING_MARKERS
from hedgerow._io.text_table import find_blank_rows
from hedgerow._parallel.thread_pool import map_in_order, resolve_thread_count

# Sizes are in bytes. Each column of a block has a fixed cost, so a wide file gets larger blocks.
_MIN_BLOCK_SIZE = 2**20
_BLOCK_SIZE_PER_COLUMN = 2**11
_MAX_SAMPLE_SIZE = 2**17
_MIN_SAMPLE_LINE_COUNT = 6
_MIN_WIDE_COLUMN_COUNT = 1000
_BLANK_CHARACTERS = f"{DELIMITERS} \r\n".encode()
_MARKDOWN_FENCE = "```"


class DelimitedReader:
    """Reads the `layout` from the first of `chunks` with Python's `csv` module, and then the data rows with Arrow."""

    def __init__(self, chunks: Iterator[bytes], file_name: str, options: ReadOptions, training: TrainingFormat) -> None:
        self._file_name = file_name
        self._thread_count = resolve_thread_count(options.n_jobs)
        self._markers = [*ALL_MISSING_MARKERS, *options.na]
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
        chunks = _drop_footer(chunks, options.skip_footer) if options.skip_footer else chunks
        start = options.skip_rows or 0
        lines: list[bytes] = []
        while len(lines) < start + _MIN_SAMPLE_LINE_COUNT and (chunk := next(chunks, None)) is not None:
            lines += chunk.splitlines(keepends=True)
        start = next((index for index in range(start, len(lines)) if lines[index].strip(_BLANK_CHARACTERS)), len(lines))
        delimiter = options.delimiter
        if match := re.fullmatch(rb'(?i)"?sep=([^"\x80-\xff])"?[,;\t]*\s*', b"".join(lines[start : start + 1])):
            delimiter = delimiter or match[1].decode()  # Excel's declaration
            start += 1
        if not any(line.strip(_BLANK_CHARACTERS + b'"') for line in lines[start:]):
            raise DataFileError(f"{file_name} is empty.")
        sample = lines[start : start + SAMPLE_ROW_COUNT]
        if b"\0" in sample[0]:  # UTF-16 or binary data, which may still be valid in the given encoding
            raise UnicodeError
        check_column_count(file_name, max(sample[0].count(mark.encode()) for mark in delimiter or DELIMITERS) + 1)
        sample = sample[: max(_MIN_SAMPLE_LINE_COUNT, _MAX_SAMPLE_SIZE // max(map(len, sample)))]
        if len(sample) > 1 and sample[-1].strip().decode() == _MARKDOWN_FENCE:
            sample.pop()

        self._dialect, self.delimiter = infer_dialect(sample, delimiter)
        rows, line_indices = self._dialect.split_rows(sample)
        layout_rows = rows if self.delimiter else [row[:1] for row in rows]
        self.layout = infer_layout(layout_rows, file_name, options, training, is_quoted=sample[0].startswith(b'"'))
        self.sample = rows[self.layout.data_start :]
        self._line_offset = start + line_indices[self.layout.data_start]  # the number of lines before the data
        self._chunks = itertools.chain([b"".join(lines[self._line_offset :])], chunks)

    def read_blocks(self, number_types: dict[int, pa.DataType], is_whole_file: bool) -> Iterator[pa.Table]:
        """Yield blocks of rows, or one if `is_whole_file`, with a column for each entry of the header.

        The columns are strings, except for those with an index in `number_types`. If a block does not fit those types,
        all its columns are strings. An empty string is "", not null.
        """

        def parse_blocks(blocks: Iterable[tuple[bytes, int]], thread_count: int = 1) -> pa.Table:
            if number_types:
                blocks, typed_blocks = itertools.tee(blocks)
                with contextlib.suppress(pa.ArrowInvalid):
                    tables = map_in_order(partial(self._parse_block, number_types), typed_blocks, thread_count)
                    table = pa.concat_tables(tables)
                    if not find_blank_rows(table).any():  # once parsed, a row of markers looks like a blank row
                        return table
            return pa.concat_tables(map_in_order(partial(self._parse_block, {}), blocks, thread_count))

        all_blocks = self._split_blocks()
        if not is_whole_file:
            yield from map_in_order(lambda block: parse_blocks([block]), all_blocks, self._thread_count)
        elif first_block := next(all_blocks, None):
            yield parse_blocks(itertools.chain([first_block], all_blocks), self._thread_count)

    def _split_blocks(self) -> Iterator[tuple[bytes, int]]:
        """Yield blocks of complete rows with standard quoting, each with the number of lines before it.

        Arrow has no strict mode: after an unclosed quote, it reads the following rows as one field without an error.
        """
        width = len(self.layout.header)
        line_offset = self._line_offset
        blocks = join_chunks(self._chunks, max(_MIN_BLOCK_SIZE, _BLOCK_SIZE_PER_COLUMN * width))
        remainder = b""  # the lines from an unclosed quote on, which the next block may close
        for block, next_block in itertools.pairwise(itertools.chain(filter(None, blocks), [b""])):
            raw_data = remainder + block
            remainder = b""
            data = self._dialect.standardize(raw_data, width, is_last=not next_block)
            if invalid_size := self._dialect.find_invalid_size(data):
                data = data[:-invalid_size]
                is_too_long = not data.strip() and invalid_size > MAX_VALUE_LENGTH
                if is_too_long or not next_block:
                    cause = f"a value longer than the limit of {MAX_VALUE_LENGTH:,} bytes, or " if is_too_long else ""
                    raise DataFileError(
                        f"{self._file_name} has {cause}a quote that is never closed, or closed too soon, on line "
                        f"{line_offset + _count_lines(data) + 1:,}."
                    )
                remainder = b"".join(raw_data.splitlines(keepends=True)[len(data.splitlines()) :])
            if data:
                yield data, line_offset
            line_offset += _count_lines(data)

    def _parse_block(self, number_types: dict[int, pa.DataType], block: tuple[bytes, int]) -> pa.Table:
        """Return the rows of `block`, or raise `ArrowInvalid` if they do not fit `number_types`."""
        data, line_offset = block
        header = self.layout.header
        delimiter = self._dialect.delimiter
        if len(header) >= _MIN_WIDE_COLUMN_COUNT and b'"' not in data:
            # A column costs Arrow's CSV reader as much as a hundred values, so all the fields become one column.
            rows = pc.split_pattern(pa.array(data.splitlines()).view(pa.string()), delimiter)
            if (rows.value_lengths().to_numpy() == len(header)).all():
                return pa.Table.from_arrays(self._transpose_fields(rows.values, number_types), header)
        invalid_rows: list[pyarrow.csv.InvalidRow] = []

        def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.replace(delimiter, "").strip() in ("", _MARKDOWN_FENCE):
                return "skip"
            invalid_rows.append(row)
            return "error"

        # Integers are read as strings first, because Arrow also accepts 007 and 0x7.
        names = list(map(str, range(len(header))))  # the header may have duplicates
        types = dict.fromkeys(names, pa.string())
        types |= {names[index]: arrow_type for index, arrow_type in number_types.items() if arrow_type != pa.int64()}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    ignore_empty_lines=len(names) > 1,  # with one column, an empty line is a missing value
                    newlines_in_values=b'"' in data,
                    invalid_row_handler=handle_invalid_row,
                ),
                pyarrow.csv.ConvertOptions(column_types=types, null_values=self._markers, check_utf8=False),
            )
        except pa.ArrowInvalid as error:
            if not invalid_rows:
                raise
            row = invalid_rows[0]  # Arrow counts rows, so the line is found by searching
            match = re.search(rb"(?<![^\r\n])%s(?![^\r\n])" % re.escape(row.text.encode()), data)
            line_number = line_offset + _count_lines(data[: match.start() if match else 0]) + 1
            raise DataFileError(
                t"Line {line_number:,} of {self._file_name} has {row.actual_columns:,} field(s), but the header has "
                t"{len(header):,}: {row.text[:60]!r}. Check that line, or use {Option('skip_rows')} for a title, "
                t"{Option('skip_footer')} for notes at the end, or {Option('sep')} for the delimiter."
            ) from error
        columns = table.columns
        for index, arrow_type in number_types.items():
            if arrow_type == pa.int64():
                columns[index] = cast_plain_numbers(columns[index].combine_chunks(), arrow_type, self._markers)
        return pa.Table.from_arrays(columns, header)

    def _transpose_fields(self, fields: pa.StringArray, number_types: dict[int, pa.DataType]) -> list[pa.Array]:
        """Return the columns of the row-major `fields`. All those of one type are cast and transposed together."""
        width = len(self.layout.header)
        row_count = len(fields) // width
        type_ids = np.full(width, pa.string().id)
        type_ids[list(number_types)] = [arrow_type.id for arrow_type in number_types.values()]
        columns = [fields] * width
        for arrow_type in (pa.string(), pa.int64(), pa.float64()):
            if not (is_selected := type_ids == arrow_type.id).any():
                continue
            values = fields if is_selected.all() else fields.filter(np.tile(is_selected, row_count))
            values = values if arrow_type == pa.string() else cast_plain_numbers(values, arrow_type, self._markers)
            values = values.take(np.arange(len(values), dtype=np.int32).reshape(row_count, -1).T.ravel())
            for position, index in enumerate(np.flatnonzero(is_selected).tolist()):
                columns[index] = values.slice(position * row_count, row_count)
        return columns


def _count_lines(data: bytes) -> int:
    """Return the number of line endings in `data`: of LF, or if it has none, of CR."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) or data.count(b"\r")


def _drop_footer(chunks: Iterator[bytes], line_count: int) -> Iterator[bytes]:
    """Yield `chunks` without the last `line_count` non-blank lines of the file."""
    lines: list[bytes] = []
    for chunk in chunks:
        lines += chunk.splitlines(keepends=True)
        indices = [index for index, line in enumerate(lines) if line.strip(_BLANK_CHARACTERS)]
        footer_start = indices[-line_count] if line_count <= len(indices) else 0
        yield b"".join(lines[:footer_start])
        del lines[:footer_start]
