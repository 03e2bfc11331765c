"""Normalization and pattern matching for strings and Arrow string arrays."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from string.templatelib import Template

import pyarrow as pa
import pyarrow.compute as pc

type Strings = pa.StringArray | pa.LargeStringArray | pa.ChunkedArray

_SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"]
_LOCALIZED_ERRORS = ["#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#N/D", "#¡DIV/0!", "#¡VALOR!", "#VALOR!"]
TEXT_MISSING_MARKERS = ["", "?", "n/a", "N/A", *_SPREADSHEET_ERRORS]
# A text column keeps these, with a note: "NA" may be Namibia. It keeps "None", a common level, without a note.
AMBIGUOUS_MARKERS = ["NA", "na", "NaN", "nan", "NAN", "NULL", "null", "Null", "<NA>", "NaT", "\\N"]
ALL_MISSING_MARKERS = [*TEXT_MISSING_MARKERS, *AMBIGUOUS_MARKERS, "None", "none", "n.a.", "N.A.", "-", "--", "."]
ALL_MISSING_MARKERS += [*_LOCALIZED_ERRORS, "\N{EN DASH}", "\N{EM DASH}", "-nan", "0000-00-00", "0000-00-00 00:00:00"]


class ConversionError(Exception):
    """The string at `index` cannot be converted. `ColumnParser` reports its column and row, followed by `advice`."""

    def __init__(self, index: int, advice: Template) -> None:
        super().__init__(index, advice)
        self.index = index
        self.advice = advice


def normalize_text(text: str) -> str:
    """Return `text` stripped and in Unicode NFC, with no-break spaces replaced by spaces."""
    return unicodedata.normalize("NFC", text.strip()).replace("\N{NO-BREAK SPACE}", " ")


def normalize_name(text: str) -> str:
    """Return the key by which the column name or level `text` is matched case-insensitively."""
    return normalize_text(text).casefold()


def index_by_unique_key[Key](texts: Sequence[str], compute_key: Callable[[str], Key]) -> dict[Key, str]:
    """Return `texts` by the result of `compute_key`, omitting keys that are None or that several of them have."""
    keys = list(map(compute_key, texts))
    key_counts = Counter(keys)
    return {key: text for key, text in zip(keys, texts, strict=True) if key is not None and key_counts[key] == 1}


def normalize_strings(strings: Strings) -> Strings:
    """Apply `normalize_text` to `strings`."""
    strings = pc.utf8_trim_whitespace(strings)
    if pc.all(pc.string_is_ascii(strings)).as_py():
        return strings
    return pc.replace_substring(pc.utf8_normalize(strings, "NFC"), "\N{NO-BREAK SPACE}", " ")


def concatenate_strings(table: pa.Table) -> pa.ChunkedArray:
    """Return the string columns of `table` as one, without a copy, so that a wide table needs only one Arrow call."""
    string_type = pa.string()
    columns = (table[index] for index, arrow_type in enumerate(table.schema.types) if arrow_type == string_type)
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], string_type)


def match_pattern(strings: Strings, pattern: str) -> pa.BooleanArray:
    """Return a mask of the `strings` that contain the RE2 `pattern`, ignoring case. Nulls stay null."""
    return pc.match_substring_regex(strings, pattern, ignore_case=True)


def matches_all(strings: Strings, pattern: str) -> bool:
    """Return whether there are non-null `strings`, and all of them match `pattern`."""
    return bool(pc.all(match_pattern(strings, pattern)).as_py())


def check_values(strings: Strings, is_valid: pa.BooleanArray, advice: Template) -> None:
    """Raise a `ConversionError` with `advice` for the first of the non-null `strings` where `is_valid` is not true."""
    index = pc.index(pc.and_not(strings.is_valid(), is_valid.fill_null(False)), True).as_py()
    if index >= 0:
        raise ConversionError(index, advice)
