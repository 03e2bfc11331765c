"""Formats values and conditions with the user's column names, levels, dates and units."""

import datetime as dt
from dataclasses import replace

import numpy as np

from hedgerow._analysis.conditions import Condition
from hedgerow._features.time_zones import open_time_zone
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.column_reader import TEMPORAL_KINDS
from hedgerow._table.schema import ColumnSpec, Schema
from hedgerow._utils.text import escape_unprintable
from hedgerow.tree._model import TreeModel

OR_MISSING = " or missing"  # the suffix of a condition that a missing value satisfies

_MICROSECONDS_PER_UNIT = {
    "days": 86_400 * 10**6,
    "hours": 3600 * 10**6,
    "min": 60 * 10**6,
    "s": 10**6,
    "ms": 1000,
    "µs": 1,
}
_MAX_SECONDS = 9e12  # a larger time overflows an int64 of microseconds
_INPUT_THRESHOLD_DIGITS = 14
_DERIVED_THRESHOLD_DIGITS = 6


def format_weight(weight: float) -> str:
    """Return `weight` with at most two decimals, or with two significant digits if that would round to 0."""
    return f"{weight:.2f}".rstrip("0").rstrip(".") if weight >= 0.005 else f"{weight:.2g}"


def format_level(level: object) -> str:
    """Return `level` as text, quoted only if it would be ambiguous in a condition."""
    text = str(level)
    has_delimiter = bool(set(text) & set(",{}:'\"")) or text.endswith(OR_MISSING)
    needs_quotes = not text or text != text.strip() or not text.isprintable() or has_delimiter
    return repr(text) if needs_quotes else text


def format_value(column: ColumnSpec, value: float) -> str:
    """Return the number, date, duration or time of day that `value` encodes in `column`.

    A number gets the shortest text that parses to the same float. A time is rounded down to the microsecond, so that
    `<=` holds for the same times as with the exact `value`.
    """
    if column.kind not in TEMPORAL_KINDS or not abs(value) < _MAX_SECONDS:
        return repr(float(value)).removesuffix(".0")
    seconds = int(value // 1)
    subsecond_microseconds = round(value % 1 * 1e6)
    microseconds = seconds * 10**6 + subsecond_microseconds
    if seconds + subsecond_microseconds / 1e6 > value:
        microseconds -= 1
    if column.kind == "date":
        return _format_date(microseconds, column.time_zone)
    if column.kind == "time" and 0 <= microseconds < _MICROSECONDS_PER_UNIT["days"]:
        return _format_time_of_day(microseconds)
    unit, size = next((unit, size) for unit, size in _MICROSECONDS_PER_UNIT.items() if microseconds % size == 0)
    return f"{microseconds // size} {unit}"


def _format_date(microseconds: int, time_zone: str | None) -> str:
    """Return the date `microseconds` after 1970. With a `time_zone`, it is local time, followed by its UTC offset."""
    offset = _get_utc_offset(microseconds, time_zone) if time_zone else dt.timedelta()
    text = np.datetime_as_string(np.datetime64(microseconds, "us") + np.timedelta64(offset), "auto").replace("T", " ")
    if not time_zone:
        return text
    if len(text) == len("YYYY-MM-DD"):
        text += " 00:00"
    return f"{text} {dt.timezone(offset).tzname(None)}"


def _get_utc_offset(microseconds: int, time_zone: str) -> dt.timedelta:
    """Return the offset of `time_zone` at `microseconds` after 1970, or 0 if the zone or the year is unsupported."""
    try:
        date = dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(microseconds=microseconds)
        return date.astimezone(open_time_zone(time_zone)).utcoffset() or dt.timedelta()
    except ValueError, OverflowError:
        return dt.timedelta()


def _format_time_of_day(microseconds: int) -> str:
    """Return the time that is `microseconds` after midnight as 13:45, followed by any seconds."""
    time = (dt.datetime.min + dt.timedelta(microseconds=microseconds)).time()
    if time.microsecond:
        return time.isoformat().rstrip("0")
    return time.isoformat("seconds" if time.second else "minutes")


def format_encoded_values(column: ColumnSpec, values: Floats) -> list[str]:
    """Return the text of each of the encoded `values` of `column`."""

    def format_item(value: float) -> str:
        if value != value:
            return "missing"
        return format_level(column.levels[int(value)]) if column.has_levels else format_value(column, value)

    return [format_item(value) for value in values.tolist()]


def shorten_thresholds(model: TreeModel) -> TreeModel:
    """Return the single tree `model` with its numeric thresholds rounded for display.

    So 2.5999999999999996 becomes 2.6. A derived feature's get fewer digits, as its values are not short decimals.
    """
    splits = model.trees[0].splits.copy()
    displayed = _round_if_distinct(splits["threshold"], _INPUT_THRESHOLD_DIGITS)
    is_derived = splits["column"] >= model.schema.inputs.n_columns
    displayed[is_derived] = _round_if_distinct(displayed[is_derived], _DERIVED_THRESHOLD_DIGITS)
    is_numeric = ~np.isin(splits["column"], list(model.schema.column_specs))
    is_replaced = is_numeric & (np.abs(splits["threshold"]) < 1e12)
    splits["threshold"][is_replaced] = displayed[is_replaced]
    return replace(model, trees=[replace(model.trees[0], splits=splits)])


def _round_if_distinct(values: Floats, digit_count: int) -> Floats:
    """Return `values` with `digit_count` significant digits, except for those that would become equal to another."""
    exact, exact_indices = np.unique(values, return_inverse=True)
    rounded = np.array([float(f"{value:.{digit_count}g}") for value in exact.tolist()])
    _, rounded_indices, counts = np.unique(rounded, return_inverse=True, return_counts=True)
    return np.where(counts[rounded_indices] > 1, exact, rounded)[exact_indices]


def format_condition(schema: Schema, condition: Condition, max_levels: int | None = None) -> str:
    """Return `condition` as text that lists at most `max_levels` levels.

    A missing value is mentioned only if such a row passes entirely.
    """
    name = escape_unprintable(schema.labels[condition.column])
    column = schema.get_column(condition.column)
    takes_missing = condition.missing_fraction == 1
    level_mask = condition.level_mask
    if level_mask is not None and level_mask.any():
        is_negated = takes_missing and column.kind == "category" and 0.5 <= float(level_mask.mean()) < 1
        codes = np.flatnonzero(level_mask ^ is_negated)
        text = format_level_set(schema, condition.column, codes, is_negated, max_levels)
    elif level_mask is not None or condition.lower_bound >= condition.upper_bound:
        return f"{name} is missing"
    else:
        text = _format_interval(name, column, condition.lower_bound, condition.upper_bound)
    return text + OR_MISSING if takes_missing else text


def format_conjunction(clauses: list[str]) -> str:
    """Return the formatted conditions `clauses` joined by "and", with parentheses around any that has an "or"."""
    if len(clauses) > 1:
        clauses = [f"({clause})" if clause.endswith(OR_MISSING) else clause for clause in clauses]
    return " and ".join(clauses)


def _format_interval(name: str, column: ColumnSpec, lower_bound: float, upper_bound: float) -> str:
    has_lower_bound = np.isfinite(lower_bound)
    if np.isinf(upper_bound):
        return f"{name} > {format_value(column, lower_bound)}" if has_lower_bound else f"{name} is known"
    text = f"{name} <= {format_value(column, upper_bound)}"
    return f"{format_value(column, lower_bound)} < {text}" if has_lower_bound else text


def format_level_set(
    schema: Schema, column_index: int, codes: Array, is_negated: bool = False, max_levels: int | None = None
) -> str:
    """Return the condition that the column's level is one of `codes` or, if `is_negated`, none of them."""
    name = escape_unprintable(schema.labels[column_index])
    levels = schema.get_column(column_index).levels
    texts = [format_level(levels[code]) for code in codes[:max_levels]]
    if max_levels and len(codes) > max_levels:
        texts[-1] = f"and {len(codes) - max_levels + 1:,} more"
    if len(texts) == 1:
        return f"{name} {'!=' if is_negated else '='} {texts[0]}"
    return f"{name} {'not in' if is_negated else 'in'} {{{', '.join(texts)}}}"
