"""Reconciles different spellings of a level: within a training column, and between a file and a model."""

import contextlib
import datetime as dt
import re
import unicodedata
from collections import Counter
from decimal import Decimal
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hedgerow._analysis.free_text import is_free_text
from hedgerow._io.date_parser import ISO_DATE_PATTERN
from hedgerow._io.errors import LevelCaseError, Option
from hedgerow._io.number_parser import NUMBER_PATTERN
from hedgerow._io.options import ReadOptions
from hedgerow._io.strings import TEXT_MISSING_MARKERS, Strings, index_by_unique_key, normalize_name, normalize_text

_MAX_CASE_CHECKED_LEVEL_COUNT = 1000  # among more levels, two codes may differ only in case by coincidence


def resolve_level_case(dictionary: Strings, indices: pa.Array, name: str, level_case: str | None) -> Strings:
    """Apply the option `level_case` to the column `name`, whose values are those of `dictionary` at `indices`.

    Return the new dictionary. With "merge", levels that differ only in case take their most frequent spelling.
    """
    levels = pc.unique(dictionary).drop_null()
    if level_case == "keep" or len(pc.unique(pc.utf8_lower(levels))) == len(levels):
        return dictionary
    if level_case is None and len(levels) > _MAX_CASE_CHECKED_LEVEL_COUNT:
        return dictionary
    if level_case is None and 2 * len(levels) > len(indices) and is_free_text(levels.to_pylist()):
        return dictionary
    spelling_by_key: dict[str, str] = {}
    for level, _ in Counter(dictionary.take(indices).drop_null().to_pylist()).most_common():
        spelling = spelling_by_key.setdefault(normalize_name(level), level)
        if spelling != level and level_case is None:
            raise LevelCaseError(
                t"Column {name!r} has the levels {spelling!r} and {level!r}, which differ only in case. "
                t"Use {Option('level_case', 'merge')} if they are one, or {Option('level_case', 'keep')} if they are "
                t"two."
            )
    spellings = [level and spelling_by_key[normalize_name(level)] for level in dictionary.to_pylist()]
    return pa.array(spellings, dictionary.type)


def note_similar_levels(dictionary: Strings, name: str, options: ReadOptions) -> None:
    """Emit a note if two levels in `dictionary` differ only in a final period, or in the width of their characters."""
    levels = set(dictionary.to_pylist() if len(dictionary) <= _MAX_CASE_CHECKED_LEVEL_COUNT else ()) - {None}
    for level in sorted(levels):
        similar_level = unicodedata.normalize("NFKC", level).removesuffix(".")
        if similar_level != level and similar_level in levels and level.count(" ") < 2:
            options.emit_note(t"Column {name!r} has the similar levels {similar_level!r} and {level!r}. Both are kept.")
            return


def match_levels(dictionary: Strings, levels: tuple[str, ...], options: ReadOptions, compares_numbers: bool) -> Strings:
    """Return `dictionary` with each string replaced by the one of a model's `levels` that it stands for, if any.

    ISO dates are compared by value, and with `compares_numbers`, so are numbers.
    """
    level_by_text, level_by_name, level_by_value = _index_levels(levels)
    missing_markers = {None, *TEXT_MISSING_MARKERS, *options.na}

    def match_level(text: str) -> str | None:
        if text in level_by_text or text in missing_markers:  # a level takes precedence over a missing-value marker
            return level_by_text.get(text)
        if options.level_case != "keep" and (level := level_by_name.get(text.casefold())):
            return level
        return level_by_value.get(_parse_value(text, compares_numbers), text) if level_by_value else text

    return pa.array(map(match_level, dictionary.to_pylist()), pa.large_string())


@lru_cache(256)
def _index_levels(levels: tuple[str, ...]) -> tuple[dict[Any, str], ...]:
    """Return `levels` by text, by case-insensitive name and by value. Every batch of a file needs them."""
    level_by_text = {normalize_text(level): level for level in levels} | {level: level for level in levels}
    return level_by_text, index_by_unique_key(levels, normalize_name), index_by_unique_key(levels, _parse_value)


def _parse_value(text: str, parses_numbers: bool = True) -> dt.datetime | Decimal | None:
    """Return the ISO date or, with `parses_numbers`, the number in `text`. Return None if it is neither."""
    with contextlib.suppress(ValueError, ArithmeticError):
        if re.match(ISO_DATE_PATTERN, text):
            return dt.datetime.fromisoformat(text)
        if parses_numbers and re.match(NUMBER_PATTERN, text, re.IGNORECASE):
            return Decimal(text)
    return None
