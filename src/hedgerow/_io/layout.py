"""Finds the header and the first data row of a table, from the first rows of a file."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from hedgerow._io.date_parser import is_temporal
from hedgerow._io.errors import DataFileError, Option
from hedgerow._io.formats import TrainingFormat
from hedgerow._io.number_parser import is_known_unit, split_amounts
from hedgerow._io.options import ReadOptions
from hedgerow._io.strings import ALL_MISSING_MARKERS, normalize_name, normalize_text

type Row = list[str]  # stripped cells

SAMPLE_ROW_COUNT = 200
_DIGIT = re.compile(r"\d")
_MAX_TYPED_COLUMN_COUNT = 40  # half from each end of a wide table
_MAX_TYPED_ROW_COUNT = 11
_MAX_METADATA_ROW_COUNT = 20


@dataclass(frozen=True)
class Layout:
    """Where a table's data starts, and what its columns are called."""

    header: list[str]  # one name for each field of a row; "" if the column has none
    data_start: int  # the index of the first row after the header
    has_header: bool
    description: str  # of the decisions, for the user


def find_values(cells: list[str]) -> list[bool]:
    """Return whether each of `cells` is a number, an amount, a date or a time."""
    texts = list(set(filter(_DIGIT.search, cells)))
    values = {text for text, amount in zip(texts, split_amounts(texts), strict=True) if amount or is_temporal(text)}
    return [cell in values for cell in cells]


def infer_field_count(rows: list[Row]) -> int:
    """Return the most common length of the later half of the non-blank `rows`. The first row breaks a tie."""
    counts = Counter(map(len, rows[len(rows) // 2 :]))
    return max(counts, key=lambda length: (counts[length] * (length > 1 or len(counts) == 1), length == len(rows[0])))


def infer_layout(
    rows: list[Row], file_name: str, options: ReadOptions, training: TrainingFormat, is_quoted: bool = False
) -> Layout:
    """Return the layout of the table in `rows`, some of which are not blank, given the `training` data's.

    `is_quoted` means that the file quotes its first field, as R does.
    """
    indices = [index for index, row in enumerate(rows) if any(row)]
    sample = _TableSample([rows[index] for index in indices], options, is_quoted)
    expected_names = set(map(normalize_name, training.feature_names))
    candidates = indices if options.skip_rows is None else indices[:1]
    matches = (
        index for index in candidates if expected_names and expected_names <= {*map(normalize_name, rows[index])}
    )
    start = next(matches, None) if options.header is not False else None
    has_header = start is not None
    if start is None:
        start = sample.find_first_row(rows, candidates)
        later_rows = [row for row in rows[start + 1 :] if len(row) == len(rows[start]) and row != rows[start]]
        has_header = sample.is_header(rows[start], later_rows, bool(training.names_by_column_count))
        has_header = has_header if options.header is None else options.header
    if has_header:
        header = list(map(normalize_text, sample.align_header(rows[start])))
        has_units = options.skip_rows is None and any(map(sample.is_unit_row, rows[start + 1 : start + 2]))
    else:
        start = next((index for index in candidates if sample.has_value(rows[index]) and index < start), start)
        header = _generate_names(len(rows[start]), file_name, training)
        has_units = False
    if not any(header):
        raise DataFileError(
            t"The first row of {file_name} has no column names. If the header is below it, use {Option('skip_rows')}."
        )

    decisions = []  # each gets a note, unless an option or the training data made it
    if skipped_count := indices.index(start) + has_units:
        decisions.append(f"{skipped_count} row(s) of titles, metadata or units skipped")
        options.emit_note(t"{file_name} has {decisions[-1]}. To overrule that, use {Option('skip_rows')}.")
    if not has_header:
        decisions.append(f"no header, so its columns are named {header[0]} to {header[-1]}")
        if options.header is None and not training.names_by_column_count:
            advice = t"If the first row is a header, use {Option('header', True)}."
            options.emit_note(t"{file_name} has {decisions[-1]}. " + advice)
    elif options.header is None and sample.may_be_data(header):
        decisions.append("a header of numbers")
        if next(filter(None, header)) != "0" and not training.feature_names:  # 0, 1, 2 is pandas' default header
            options.emit_note(t"{file_name} has {decisions[-1]}. To read that row as data, see {Option('header')}.")
    return Layout(header, start + has_header + has_units, has_header, "; ".join(decisions))


def _generate_names(column_count: int, file_name: str, training: TrainingFormat) -> list[str]:
    """Return the names of a file without a header. They are those of the `training` data, if it had none either."""
    names = training.names_by_column_count.get(column_count)
    if training.names_by_column_count and not names:
        counts = " or ".join(map(str, sorted(training.names_by_column_count)))
        raise DataFileError(
            t"{file_name} has no header and {column_count} columns, but the model needs {counts}. If its first row "
            t"is a header, use {Option('header', True)}."
        )
    return names or [f"column_{number}" for number in range(1, column_count + 1)]


class _TableSample:
    """Describes a table by the later half of its first non-blank `rows`, which is assumed to be data."""

    def __init__(self, rows: list[Row], options: ReadOptions, is_quoted: bool) -> None:
        self._is_quoted = is_quoted
        self._markers = {*ALL_MISSING_MARKERS, *options.na}
        self._width = infer_field_count(rows)
        self._body = [row for row in rows[len(rows) // 2 :] if len(row) == self._width]
        self._used_count = sum(map(any, zip(*self._body, strict=True)))  # columns that are not empty
        end_count = _MAX_TYPED_COLUMN_COUNT // 2
        self._columns = sorted({*range(self._width)[:end_count], *range(self._width)[-end_count:]})
        self._typed_columns = []  # those of `_columns` that hold mostly values
        for column in self._columns:
            cells = [row[column] for row in self._body if row[column] not in self._markers][:_MAX_TYPED_ROW_COUNT]
            if 2 * sum(find_values(cells)) > len(cells):
                self._typed_columns.append(column)

    def find_first_row(self, rows: list[Row], indices: list[int]) -> int:
        """Return the first of `indices` whose row is not a title, a comment, metadata or a group of column names."""
        for position, index in enumerate(indices):
            row = rows[index]
            cells = list(filter(None, row))
            if len(cells) < self._used_count - 1 or (len(cells) == 1 < self._used_count and row[0]):
                continue
            is_doubtful = len(set(cells)) < self._used_count or len(row) != self._width
            is_doubtful |= cells[0].startswith("#") or cells[0].endswith(":")
            later_indices = indices[position + 1 :] if is_doubtful or len(cells) <= 2 else []
            headers = (i for i in later_indices if is_doubtful or not any(rows[i - 1]) or self._ends_metadata(rows, i))
            if not any(self._has_all_names(rows[i]) and rows[i] != row for i in headers):
                return index
        return indices[0]

    def _ends_metadata(self, rows: list[Row], index: int) -> bool:
        """Return whether the `rows` before `index` are pairs of a key and a value, and not the start of the table."""
        if index > _MAX_METADATA_ROW_COUNT or self._width != 2 or len(rows[index]) != 2:
            return False
        keys = [row[0] for row in rows[: index + 1] if row]
        columns = list(zip(*(row for row in rows[index + 1 :] if len(row) == 2), strict=True))
        if not columns or any(find_values(keys)) or set(keys) & set(columns[0]) or rows[index][1] in columns[1]:
            return False
        # A new word proves nothing in a column of distinct words, so another row must then lack a value too.
        has_distinct_words = any(i not in self._typed_columns and len({*c}) == len(c) for i, c in enumerate(columns))
        return not has_distinct_words or not all(map(self.has_value, rows[1:index]))

    def may_be_data(self, header: Row) -> bool:
        """Return whether `header` is all numbers, or has a value in the only column of values."""
        has_only_numbers = all(name[0].isdigit() for name in header if name)
        return has_only_numbers or (len(self._typed_columns) == 1 and self.has_value(header))

    def has_value(self, row: Row) -> bool:
        """Return whether `row` has the table's length, and a value in a column of values."""
        return len(row) == self._width and any(find_values(self._get_typed_cells(row)))

    def is_header(self, row: Row, later_rows: list[Row], expects_none: bool) -> bool:
        """Return whether `row` names the columns of `later_rows`. `expects_none` decides a doubtful case."""
        if len(row) != self._width:
            return True
        cells = {column: row[column] for column in self._columns if row[column] not in self._markers}
        is_value = dict(zip(cells, find_values(list(cells.values())), strict=True))
        words = [column for column in cells if not is_value[column]]
        recurring = [column for column in cells if any(other[column] == cells[column] for other in later_rows)]
        if any(column in self._typed_columns and column not in recurring for column in words):
            return True
        if expects_none:
            return False
        if not any(column in self._typed_columns for column in cells):
            return 2 * len(recurring) <= max(len(cells), 2)
        if set(words) & set(recurring):
            return False
        level_counts = [len({other[column] for other in later_rows}) for column in words]
        if len(later_rows) >= 20 and any(count <= min(10, len(later_rows) / 4) for count in level_counts):
            return True  # a column with few levels would repeat the first row's
        return _are_numeric_names(row, later_rows, [column for column in cells if is_value[column]])

    def align_header(self, row: Row) -> Row:
        """Return the header `row` with a name for each field, if it has a trailing delimiter or lacks a first name."""
        if row[0] == "#" and len(row) == self._width + 1 and row[-1]:  # as `numpy.savetxt` writes it
            return row[1:]
        if not any(row[self._width :]) and len(row) >= self._width:
            return row[: self._width]
        if not any(cell for other in self._body for cell in other[len(row) :]):
            return row + [""] * (self._width - len(row))
        # R omits the name of its column of row names, which are distinct words or increasing integers.
        labels = [other[0] for other in self._body]
        are_counts = all(map(str.isdecimal, labels)) and labels == sorted(labels, key=int)
        are_row_names = len(set(labels)) == len(labels) and (
            are_counts or self._is_quoted or not any(find_values(labels))
        )
        return ["", *row] if len(row) == self._width - 1 and are_row_names else row

    def is_unit_row(self, row: Row) -> bool:
        """Return whether `row` gives the units of the numeric columns, and is empty elsewhere, or is a rule."""
        if any(row) and all(re.fullmatch(r"(:?[-=]{3,}:?)?", cell) for cell in row):
            return True
        if len(row) != self._width or any(row[column] for column in self._columns if column not in self._typed_columns):
            return False
        cells = self._get_typed_cells(row)
        return not self.has_value(row) and any(is_known_unit(cell) or cell[0] in "([" for cell in cells)

    def _get_typed_cells(self, row: Row) -> list[str]:
        return [row[column] for column in self._typed_columns if row[column] not in self._markers]

    def _has_all_names(self, row: Row) -> bool:
        """Return whether `row` has a distinct cell for each used column, and only words in the columns of values."""
        if len(row) != self._width or len(set(row) - self._markers) < self._used_count or not self._typed_columns:
            return False
        return not self.has_value(row) and not self.is_unit_row(row)


def _are_numeric_names(row: Row, later_rows: list[Row], columns: list[int]) -> bool:
    """Return whether the values of `row` in `columns` are names: a series such as years, or unlike `later_rows`."""
    if columns and all(row[column].isdecimal() for column in columns):
        numbers = [int(row[column]) for column in columns]
        steps = {second - first for first, second in itertools.pairwise(numbers)}
        is_year = all(1900 <= number <= 2100 for number in numbers)
        is_index = numbers[0] == 0 or (numbers[0] == 1 and len(numbers) > 2)
        # Three or four evenly spaced numbers that fill a row, such as 10, 20, 30, are often data.
        is_long = len(numbers) > (4 if len(numbers) == len(row) else 2)
        if len(steps) == 1 and 0 not in steps and (is_long or is_year or (is_index and steps == {1})):
            return True
    if len(columns) == 1 and not re.search(r"^(19|20)\d\d$|\d[-/]|[^\W\d]", row[columns[0]]):
        return False  # one outlier is common in data, unless it is a year or a date
    outlier_count = sum(
        _is_outlier([other[column] for other in (row, *later_rows[:_MAX_TYPED_ROW_COUNT])]) for column in columns
    )
    return 2 * outlier_count > len(columns)


def _is_outlier(cells: list[str]) -> bool:
    """Return whether the others of `cells` are numbers, and the first is a date or far from all of them."""
    # Only the integer part matters, so the decimal mark may be wrong where both fit.
    first, *others = (
        amount and float(re.sub(r"\D", "", amount[0].split(amount[2][0])[0]) or 0) for amount in split_amounts(cells)
    )
    numbers = [number for number in others if number is not None]
    if first is None or not numbers:
        return bool(numbers)
    is_year = cells[0].isdecimal() and 1900 <= first <= 2100
    margin = 3 * (max(numbers) - min(numbers)) + (100 if is_year else 1)
    return (is_year or len(numbers) > 4) and not min(numbers) - margin <= first <= max(numbers) + margin
