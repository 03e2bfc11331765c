"""Encodes dict input value by value, which for a few rows is far faster than reading it column by column.

Only valid values of JSON's own types are handled. Anything else is left to `column_reader.py`, which therefore defines
the results and raises all the errors.
"""

import datetime as dt
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._table.column_reader import ColumnData, count_seconds_since_midnight, read_column
from hedgerow._table.containers import to_object_array
from hedgerow._table.iso_8601 import ISO_PARSERS

type ValueEncoder = Callable[[Any], float]

_NAIVE_EPOCH = dt.datetime(1970, 1, 1)
_UTC_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


class JsonEncoder:
    """Applies one of `value_encoders` to each of the columns `names`."""

    def __init__(self, names: Sequence[str], value_encoders: Sequence[ValueEncoder], text_columns: set[int]) -> None:
        """`text_columns` are the indices of the columns whose strings the derived features read."""
        self._names = names
        self._value_encoders = value_encoders
        self._text_columns = text_columns

    def encode(self, X: Any) -> tuple[Floats, dict[int, ColumnData]] | None:
        """Return the encoded matrix and the text columns of the dict input `X`, or None if it has other values."""
        values: list[float] = []
        try:
            rows = self._list_rows(X)
            for row in rows:
                values += map(operator.call, self._value_encoders, row, strict=True)
        except LookupError, TypeError, ValueError, OverflowError:
            return None
        if not values:
            return None
        texts = {
            column: read_column(to_object_array([row[column] for row in rows]), "X") for column in self._text_columns
        }
        return np.array(values, np.float64).reshape(len(rows), -1), texts

    def _list_rows(self, X: Any) -> Sequence[Sequence[Any]]:
        """Return the values of each row of `X`, in the order of the columns."""
        if type(X) is not dict:
            return list(map(self._list_values, X))
        values = self._list_values(X)
        if type(values[0]) is list and set(map(type, values)) == {list}:
            return list(zip(*values, strict=True))
        return [values]

    def _list_values(self, mapping: Any) -> list[Any]:
        if type(mapping) is not dict:  # a defaultdict would add the keys that it lacks
            raise TypeError
        return [mapping[name] for name in self._names]


def _encode_missing_value(value: Any) -> float:
    if value is None or (type(value) is float and value != value):
        return math.nan
    raise TypeError


def encode_number(value: Any) -> float:
    """Encode a `value` of a numeric column."""
    if (type(value) is float and math.isfinite(value)) or type(value) is int or type(value) is bool:
        return float(value)
    return _encode_missing_value(value)


def encode_unused_value(value: Any) -> float:
    """Encode a `value` of a numeric column that was empty in training. Only a finite number is kept."""
    is_number = isinstance(value, float | int | np.floating | np.integer) and not isinstance(value, bool)
    return float(value) if is_number and abs(value) < 1e308 else math.nan


def make_level_encoder(code_by_level: Mapping[Any, int], is_text: bool) -> ValueEncoder:
    """Return the encoder of a column whose levels are strings if `is_text`, and otherwise numbers or booleans."""

    def encode_text(value: Any) -> float:
        return code_by_level.get(value, math.nan) if type(value) is str else _encode_missing_value(value)

    def encode_numeric_level(value: Any) -> float:
        encode_number(value)  # only to check the type, as a float would round a large integer
        return code_by_level.get(value, math.nan)

    return encode_text if is_text else encode_numeric_level


def make_temporal_encoder(kind: str, has_time_zone: bool) -> ValueEncoder:
    """Return the encoder of the ISO 8601 strings in a column of the temporal `kind`."""
    parse = ISO_PARSERS[kind]
    count_seconds: Callable[[Any], float] = count_seconds_since_midnight if kind == "time" else _count_seconds
    if kind == "date":
        count_seconds = partial(_count_seconds_since, _UTC_EPOCH if has_time_zone else _NAIVE_EPOCH)

    def encode_string(value: Any) -> float:
        return count_seconds(parse(value)) if type(value) is str else _encode_missing_value(value)

    return encode_string


def _count_seconds_since(epoch: dt.datetime, date: dt.datetime) -> float:
    """Return the seconds from `epoch` to `date`. Python raises a TypeError if only one of them has a time zone."""
    return _count_seconds(date - epoch)


def _count_seconds(duration: dt.timedelta) -> float:
    """Return the seconds in `duration`, rounded as a column's are. `total_seconds` can differ in the last bit."""
    return duration.days * 86_400 + duration.seconds + duration.microseconds / 10**6
