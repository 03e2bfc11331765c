"""Infers the type of a string column, and converts it. An ambiguous column is rejected."""

import contextlib
import itertools
import re
import threading
from collections import Counter
from collections.abc import Mapping, Set

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow._io.date_parser import compile_date_format, infer_temporal_type, parse_dates, parse_times
from hedgerow._io.errors import DataFileError, Option
from hedgerow._io.formats import WHOLE_FILE, ColumnFormat
from hedgerow._io.levels import match_levels, note_similar_levels, resolve_level_case
from hedgerow._io.number_parser import (
    NUMBER_PATTERN,
    NumberParser,
    cast_plain_numbers,
    has_multiplier,
    infer_plain_types,
    looks_numeric,
)
from hedgerow._io.options import ReadOptions
from hedgerow._io.strings import (
    ALL_MISSING_MARKERS,
    AMBIGUOUS_MARKERS,
    TEXT_MISSING_MARKERS,
    ConversionError,
    Strings,
    check_values,
    concatenate_strings,
    match_pattern,
    matches_all,
    normalize_strings,
)
from hedgerow._parallel.thread_pool import map_in_order, resolve_thread_count
from hedgerow._table.schema import ColumnSpec

_SAMPLE_SIZE = 200  # in distinct values
_PLAIN_SAMPLE_SIZE = 16  # in rows
_POOLED_COLUMN_COUNT = 100
_WORD_PATTERN = r"^[[:alpha:]]([[:alpha:] _-]*[[:alpha:]])?(_\d+)?$|^[[:alpha:]]\d+$"
_RESERVED_WORDS = pa.array(["true", "false", "inf", "infinity", *map(str.lower, ALL_MISSING_MARKERS)])
_UNDECIDED = ColumnFormat()
_NUMBER_TYPE_IDS = {pa.int64().id, pa.float64().id}


class ColumnParser:
    """Converts string columns to numbers, booleans, dates, times of day, durations or levels.

    Except on the fast path for plain numbers, a column is dictionary-encoded. Its type is decided on a sample of the
    distinct strings, and then each of them is parsed once. The names of the content types are those of
    `ColumnSpec.content_description`.

    `formats` starts as the `known_formats` of the training data, and records each decision, so no batch of a column
    can contradict an earlier one.
    """

    def __init__(self, options: ReadOptions, numbers: NumberParser, known_formats: Mapping[str, ColumnFormat]) -> None:
        self._options = options
        self._numbers = numbers
        self._date_patterns = list(map(compile_date_format, options.date_format))
        self._markers = [*ALL_MISSING_MARKERS, *options.na]
        self._has_numeric_markers = any(marker[-1:].isdigit() for marker in options.na)
        self.formats = dict(known_formats)
        self._formats_lock = threading.Lock()
        file_format = self.formats.pop(WHOLE_FILE, None)
        self._default_format = file_format and ColumnFormat(file_format.decimal)

    def select_number_types(
        self, header: list[str], rows: list[list[str]], text_names: Set[str | None], is_inferred: bool
    ) -> dict[int, pa.DataType]:
        """Return by index the types of the columns whose first `rows` have no other reading than as plain numbers.

        The columns `text_names` are omitted. Unless types are `is_inferred`, a model expects float64 in the others.
        """
        if self._has_numeric_markers or (is_inferred and self._date_patterns):
            return {}
        types = infer_plain_types([row for row in rows if len(row) == len(header)], self._markers)
        types = {i: types[i] for i in types if header[i] not in text_names and header[i] not in self.formats}
        allows_points = self._numbers.resolve_separator(".", (self._default_format or _UNDECIDED).decimal) == "."
        if not allows_points or (is_inferred and self._numbers.is_undecided):
            return {index: arrow_type for index, arrow_type in types.items() if arrow_type == pa.int64()}
        return types if is_inferred else dict.fromkeys(types, pa.float64())

    def infer_table(self, table: pa.Table, categorical_names: Set[str]) -> pa.Table:
        """Convert each column of `table` to the type that its values suggest.

        Those in `categorical_names` stay text unless they are all booleans or all canonical integers. Any other column
        that already holds numbers is unchanged.
        """
        string_type = pa.string()
        fields = zip(table.column_names, table.schema.types, strict=True)
        names = [name for name, arrow_type in fields if name in categorical_names or arrow_type == string_type]
        if not names:
            return table
        thread_count = resolve_thread_count(self._options.n_jobs)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        if len(names) >= _POOLED_COLUMN_COUNT and len(table):
            groups = map(table.select, itertools.batched(names, _POOLED_COLUMN_COUNT, strict=False))
            for word_columns in map_in_order(self._convert_word_columns, groups, thread_count):
                columns |= word_columns
            names = [name for name in names if columns[name].type != pa.large_string()]

        def cast_or_encode(name: str) -> pa.Array | tuple[Strings, pa.Int32Array]:
            numbers = None if name in categorical_names or self._date_patterns else self._try_cast(columns[name], name)
            return _encode_dictionary(columns[name]) if numbers is None else numbers

        for name, result in zip(names, map_in_order(cast_or_encode, names, thread_count), strict=True):
            if isinstance(result, tuple):
                columns[name] = self._infer_column(result[0], result[1], name, name in categorical_names)
            else:
                columns[name] = result
        return pa.table(columns)

    def _convert_word_columns(self, table: pa.Table) -> dict[str, pa.Array]:
        """Return as levels the columns of `table` that need no decision. Pooling them avoids a cost per column."""
        first_cells = enumerate(table[:1].to_pylist()[0].values())
        table = table.select([i for i, cell in first_cells if isinstance(cell, str) and not re.match(r"-?\d", cell)])
        strings = concatenate_strings(table).cast(pa.large_string()).combine_chunks()
        distinct_strings = pc.unique(strings)
        words = self._mask_missing(distinct_strings, TEXT_MISSING_MARKERS)
        keys = pc.utf8_lower(distinct_strings).dictionary_encode().indices.to_numpy()
        is_plain = pc.and_not(match_pattern(words, _WORD_PATTERN), pc.is_in(pc.utf8_lower(words), _RESERVED_WORDS))
        is_plain = np.array(is_plain.fill_null(True)) & (np.bincount(keys)[keys] == 1)  # no variant in another case
        is_excluded = np.zeros(table.num_columns, bool)
        if not is_plain.all():
            is_excluded = np.reshape(pc.is_in(strings, words.filter(~is_plain)), (-1, len(table))).any(axis=1)
        strings = self._mask_missing(strings, TEXT_MISSING_MARKERS) if words.null_count else strings
        names = enumerate(table.column_names)
        return {name: strings.slice(index * len(table), len(table)) for index, name in names if not is_excluded[index]}

    def parse_as(
        self, strings: pa.ChunkedArray, name: str, spec: ColumnSpec, row_offset: int, has_typed_numbers: bool
    ) -> pa.Array:
        """Convert the `strings` of the column `name`, which follow `row_offset` other rows, to the type `spec`.

        `has_typed_numbers` means that the file stores numbers by value, so that 1 may match the level "1.0".
        """
        is_parsed = spec.content_description == "numbers" and strings.type.id in _NUMBER_TYPE_IDS
        if is_parsed or spec.kind == "number":
            numbers = strings if is_parsed else self._try_cast(strings, name, is_float=True)
            if numbers is not None:
                self.formats.setdefault(name, self._default_format or _UNDECIDED)
                return numbers
        dictionary, indices = _encode_dictionary(strings)
        if spec.content_description == "text":
            return match_levels(dictionary, spec.levels, self._options, has_typed_numbers).take(indices)
        values = self._convert(dictionary, indices, name, spec.content_description, row_offset)
        if spec.time_zone and (values.type.tz or values.null_count == len(values)):
            return values.cast(pa.timestamp(values.type.unit, spec.time_zone))
        return values

    def _get_format(self, name: str) -> ColumnFormat | None:
        return self.formats.get(name, self._default_format)

    def _try_cast(self, strings: pa.ChunkedArray, name: str, is_float: bool = False) -> pa.Array | None:
        """Return the `strings` of the column `name` as plain numbers if that is their only reading, or else None."""
        known = self._get_format(name) or _UNDECIDED
        if strings.type != pa.string() or not len(strings) or self._has_numeric_markers or has_multiplier(known.unit):
            return None
        allows_points = self._numbers.resolve_separator(".", known.decimal) == "."
        rows = [[text] for text in strings[:_PLAIN_SAMPLE_SIZE].to_pylist()]
        arrow_type = pa.float64() if is_float and allows_points else infer_plain_types(rows, self._markers).get(0)
        if arrow_type is not None and (allows_points or arrow_type == pa.int64()):
            with contextlib.suppress(pa.ArrowInvalid):
                return cast_plain_numbers(pa.concat_arrays(strings.chunks), arrow_type, self._markers)
        return None

    def _infer_column(self, dictionary: Strings, indices: pa.Array, name: str, is_categorical: bool) -> pa.Array:
        """Convert the values of `dictionary` at `indices`, which are the column `name`, to their inferred type."""
        content_type = self._infer_content_type(dictionary, indices, name, is_categorical)
        if content_type == "text":
            dictionary = self._mask_missing(dictionary, TEXT_MISSING_MARKERS)
            if markers := dictionary.filter(pc.is_in(dictionary, pa.array(AMBIGUOUS_MARKERS))).to_pylist():
                self._options.emit_note(
                    t"In column {name!r}, {markers[0]!r} is kept as a level. If it is a missing value, use "
                    t"{Option('na', markers[0])}."
                )
            note_similar_levels(dictionary, name, self._options)
            return resolve_level_case(dictionary, indices, name, self._options.level_case).take(indices)
        try:
            return self._convert(dictionary, indices, name, content_type, row_offset=0)
        except ValueError as error:
            raise DataFileError(t"{error} If its values are levels, use {Option('categorical', name)}.") from error

    def _infer_content_type(self, dictionary: Strings, indices: pa.Array, name: str, is_categorical: bool) -> str:
        """Return the content type of the column `name`, whose values are those of `dictionary` at `indices`.

        A column that only resembles numbers or dates gets that type, so that its conversion reports the bad value.
        """
        strings = self._mask_missing(dictionary, ALL_MISSING_MARKERS)
        positions = np.flatnonzero(strings.is_valid())
        positions = positions[:: len(positions) // _SAMPLE_SIZE + 1]
        texts = strings.take(positions).to_pylist()
        if not texts:
            return "text"
        if all(text.lower() in ("true", "false") for text in texts):
            return "booleans"
        if is_categorical:  # 250.10 and 250.1 are different codes
            return "numbers" if matches_all(strings, r"^(0|-?[1-9]\d{0,17})$") else "text"
        if not any(re.search(r"(?i)\d|^[-+]?inf(inity)?$", text) for text in texts):
            return "text"
        if all(re.match(NUMBER_PATTERN, text, re.IGNORECASE) for text in texts):
            has_one_length = len(set(map(len, texts))) == 1
            if has_one_length and any(all(map(pattern.match, texts)) for pattern in self._date_patterns):
                return "dates"  # as with %Y%m%d
            return "text" if _are_codes(strings) else "numbers"
        row_counts = Counter[str]()
        for text, count in zip(texts, np.bincount(indices.to_numpy())[positions].tolist(), strict=True):
            row_counts[text] += count
        if temporal_type := infer_temporal_type(row_counts, self._options.date_format):
            return temporal_type
        return "numbers" if self.formats.get(name, _UNDECIDED).unit or looks_numeric(row_counts) else "text"

    def _convert(
        self, dictionary: Strings, indices: pa.Array, name: str, content_type: str, row_offset: int
    ) -> pa.Array:
        """Convert the values of `dictionary` at `indices` to `content_type`. An error names the first invalid row."""
        strings = self._mask_missing(dictionary, ALL_MISSING_MARKERS)
        try:
            if content_type == "booleans":
                check_values(strings, match_pattern(strings, r"^(true|false|0|1)$"), t"Write true or false.")
                values = strings.cast(pa.bool_())
            elif content_type in ("times of day", "durations"):
                values = parse_times(strings, is_duration=content_type == "durations")
            else:
                values = self._parse_and_record_format(strings, name, content_type)
        except ConversionError as error:
            row_number = row_offset + pc.index(indices, error.index).as_py() + 1
            text = dictionary[error.index].as_py()[:60]
            raise DataFileError(
                t"Column {name!r} holds {content_type}, but data row {row_number} is {text!r}. " + error.advice
            ) from None
        return values.take(indices)

    def _parse_and_record_format(self, strings: Strings, name: str, content_type: str) -> pa.Array:
        """Parse `strings` as numbers or dates, by `content_type`, in agreement with the format of the column `name`.

        Batches are parsed on several threads. If another records a format meanwhile, this one is checked against that.
        """
        while True:
            recorded = self.formats.get(name)
            if content_type == "numbers":
                values, column_format = self._numbers.parse(strings, recorded or self._default_format)
            else:
                values, column_format = parse_dates(strings, self._options.date_format, recorded or _UNDECIDED)
            with self._formats_lock:
                if self.formats.get(name) == recorded:
                    self.formats[name] = column_format
                    return values

    def _mask_missing(self, strings: Strings, markers: list[str]) -> Strings:
        """Return `strings` with null for each one that is in `markers` or in the `na` option."""
        is_missing = pc.is_in(strings, pa.array([*markers, *self._options.na], strings.type))
        return pc.if_else(is_missing, None, strings) if is_missing.true_count else strings


def _are_codes(strings: Strings) -> bool:
    """Return whether the distinct `strings` are integers with a leading zero, or with more digits than float64 has."""
    if not matches_all(strings, r"^-?\d+$"):
        return False
    if match_pattern(strings, r"^0\d").true_count:
        return matches_all(strings, r"^\d+$")
    lengths = pc.binary_length(strings)
    has_collisions = pc.max(lengths).as_py() > 15 and len(pc.unique(strings.cast(pa.float64()))) < len(
        pc.unique(strings)
    )
    return has_collisions or pc.mean(lengths).as_py() > 18


def _encode_dictionary(values: pa.ChunkedArray) -> tuple[Strings, pa.Int32Array]:
    """Return the distinct `values` as normalized strings, and each row's index into them."""
    encoded = values.cast(pa.large_string()).dictionary_encode(null_encoding="encode").combine_chunks()
    return normalize_strings(encoded.dictionary), encoded.indices
