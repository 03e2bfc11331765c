"""Converts one column of any container to NumPy, and detects its kind.

Throughout, `name` is how error messages refer to the column.
"""

import datetime as dt
import decimal
import itertools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._table.arrow_columns import (
    factorize_chunked_array,
    get_chunked_array,
    normalize_arrow_type,
    split_dictionary,
    to_chunked_array,
)
from hedgerow._table.containers import MAX_EXACT_INTEGER, RawColumn, Series

ColumnKind = Literal["number", "category", "ordered", "boolean", "date", "duration", "time"]
TEMPORAL_KINDS = ("date", "duration", "time")  # their values are seconds

WIDE_INTEGER_DTYPES = (nw.Int128, nw.UInt128)  # NumPy has no equivalent
_MAX_LIST_LENGTH = 64  # a series of text up to this long is read fastest as a Python list
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
# In order of precedence, as a bool and a timedelta64 are also numbers.
_KIND_BY_TYPES: dict[tuple[type, ...], ColumnKind] = {
    (str,): "category",
    (bool, np.bool_): "boolean",
    (dt.date, np.datetime64): "date",
    (dt.timedelta, np.timedelta64): "duration",
    (dt.time,): "time",
    (numbers.Real, decimal.Decimal): "number",
}


@dataclass(frozen=True)
class ColumnData:
    """The values of one column.

    If there are `levels`, `values` are indices into them and -1 is missing. Otherwise they are numbers and NaN is
    missing. Dates are seconds since 1970, in UTC if they have a time zone. Durations are seconds, and times
    of day are seconds since midnight.
    """

    kind: ColumnKind
    values: Array
    levels: Sequence[Any] | None = None
    time_zone: str | None = None
    get_declared_levels: Callable[[], list[Any]] = list  # of a categorical dtype, in its order, unused ones included

    def is_missing(self) -> Bools:
        """Return a mask of the missing values."""
        return np.isnan(self.values) if self.levels is None else self.values < 0

    def map_levels(self, level_values: ArrayLike, dtype: type[np.floating] = np.float64) -> Array:
        """Return the entry of `level_values` for each row's level, or NaN where it is missing."""
        return np.append(np.asarray(level_values, dtype), dtype(np.nan)).take(self.values, mode="wrap")

    def to_numbers(self) -> Array:
        """Return the values as numbers, with NaN where they are missing. Any `levels` must be numeric."""
        return self.values if self.levels is None else self.map_levels(self.levels)

    def sort_levels(self) -> ColumnData:
        """Return the same column with its levels in ascending order."""
        levels = self.levels or ()
        sorted_levels = tuple(sorted(levels))
        if sorted_levels == tuple(levels):
            return replace(self, levels=sorted_levels)
        code_by_level = dict(zip(sorted_levels, range(len(levels)), strict=True))
        new_codes = np.fromiter(itertools.chain(map(code_by_level.get, levels), [-1]), np.int32)  # -1 maps to itself
        return replace(self, values=new_codes.take(self.values, mode="wrap"), levels=sorted_levels)


def read_column(column: RawColumn, name: str) -> ColumnData:
    """Read `column`, which is a 1D array or a narwhals series."""
    if isinstance(column, np.ndarray):
        return _read_array(column, name)
    dtype = column.dtype
    if dtype == nw.String:
        return _read_objects(column, name)
    if dtype in (nw.Categorical, nw.Enum):
        return replace(_read_categorical(column, name), get_declared_levels=lambda: read_declared_levels(column))
    return _read_series(normalize_arrow_type(column), name)


def has_numeric_dtype(column: RawColumn) -> bool:
    """Return whether the dtype of `column` is numeric. Booleans and objects are not."""
    return column.dtype.kind in "iuf" if isinstance(column, np.ndarray) else column.dtype.is_numeric()


def _read_array(array: Array, name: str) -> ColumnData:
    match array.dtype.kind:
        case "i" | "u" | "f":
            return ColumnData("number", array)
        case "b":
            return ColumnData("boolean", array)
        case "M":
            return ColumnData("date", _to_seconds(array))
        case "m":
            return ColumnData("duration", _to_seconds(array))
        case "c":
            raise ValueError(f"Complex data not supported: {name} must contain real numbers.")
    return _read_objects(array, name)


def _read_series(series: Series, name: str) -> ColumnData:
    """Read a `series` that is not categorical."""
    dtype = series.dtype
    if dtype in WIDE_INTEGER_DTYPES or (dtype.is_integer() and series.null_count() and _exceeds_float_range(series)):
        return _read_objects(series, name)
    if isinstance(dtype, nw.Decimal):
        return _read_decimals(series, dtype.scale, name)
    if dtype.is_numeric() or dtype == nw.Boolean:
        values = series.to_numpy() if dtype.is_float() or not series.null_count() else None
        if values is None or values.dtype == object:
            values = series.cast(nw.Float64).to_numpy()
        return ColumnData("boolean" if dtype == nw.Boolean else "number", values)
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        time_zone = getattr(dtype, "time_zone", None)
        if time_zone is not None:
            if series.implementation.is_pandas_like():
                time_zone = _format_fixed_offset(getattr(series.to_native().dtype, "tz", None)) or time_zone
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        times = _read_array(series.to_numpy(), name)
        return ColumnData(times.kind, times.values, time_zone=time_zone)
    if dtype.is_nested():
        raise TypeError(f"{name} contains {dtype} values. Expand the nested values into separate columns.")
    return _read_objects(series, name)


def _format_fixed_offset(zone: dt.tzinfo | None) -> str | None:
    """Return a `zone` of a constant, nonzero offset as "+02:00", or else None. Its own name may be any text."""
    offset = None if zone is None else zone.utcoffset(None)
    return format(dt.time(tzinfo=dt.timezone(offset)), "%:z") if offset else None


def _exceeds_float_range(integers: Series) -> bool:
    """Return whether any of `integers` is beyond the range in which float64 is exact."""
    non_null = integers.drop_nulls()
    return len(non_null) > 0 and max(-int(non_null.min()), int(non_null.max())) > MAX_EXACT_INTEGER


def _read_decimals(series: Series, scale: int, name: str) -> ColumnData:
    """Convert decimals with `scale` fractional digits to the nearest floats.

    Arrow's cast is often off by one unit in the last place, so 0.35 would differ from the 0.35 of a CSV file.
    """
    values = series.cast(nw.Float64).to_numpy()
    max_unscaled_value = np.fmax.reduce(np.abs(values), initial=0) * 10.0**scale
    if max_unscaled_value < 2**50 and scale <= 22:  # both the unscaled values and the power of ten are exact
        return ColumnData("number", values.round(scale))
    if scale == 0:  # long identifiers from a database
        return _read_objects(series, name)
    return ColumnData("number", values)


def _to_seconds(times: Array) -> Floats:
    """Convert `times` to seconds. The fraction is converted separately, so that every unit gives the same float."""
    unit = np.datetime_data(times.dtype)[0]
    if unit not in _TICKS_PER_SECOND:
        unit = "ms"
    ticks = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    seconds, remainders = np.divmod(ticks, _TICKS_PER_SECOND[unit])
    return np.where(np.isnat(times), np.nan, seconds + remainders / _TICKS_PER_SECOND[unit])


def _read_categorical(series: Series, name: str) -> ColumnData:
    """Read a `series` with a categorical dtype. An ordered one keeps all its declared levels, in their order."""
    codes, uniques = factorize(series, name)
    arrow_array = get_chunked_array(series)
    is_ordered = series.dtype == nw.Enum if arrow_array is None else arrow_array.type.ordered
    if is_ordered and (levels := read_declared_levels(series)):
        code_by_level = {level: code for code, level in enumerate(levels)}
        new_codes = [code_by_level.get(normalize_level(level), -1) for level in uniques]
        return ColumnData("ordered", np.array([*new_codes, -1])[codes], levels)
    if not _has_only_strings(uniques):
        uniques = list(map(normalize_level, uniques))
        _infer_common_kind(codes, uniques, name)  # rejects mixed types
    return ColumnData("category", codes, uniques)


def read_declared_levels(series: Series) -> list[Any]:
    """Return the distinct levels that the dtype of `series` declares.

    A polars Categorical declares none, because it shares its categories with other columns.
    """
    if series.dtype != nw.Enum and (series.dtype != nw.Categorical or series.implementation.is_polars()):
        return []
    if (arrow_array := get_chunked_array(series)) is None:
        levels = series.cat.get_categories().to_list()
    else:
        levels = arrow_array.combine_chunks().dictionary.to_pylist()
    if not _has_only_strings(levels):
        levels = [normalize_level(level) for level in levels if not _is_missing(level)]
    return list(dict.fromkeys(levels))


def _read_objects(column: RawColumn, name: str) -> ColumnData:
    """Read `column` through its distinct values as Python objects, which must all be of one kind."""
    codes, uniques = factorize(column, name)
    # A column of only missing values is a category too, as that can ignore whatever it contains at prediction.
    if _has_only_strings(uniques):
        return ColumnData("category", codes, uniques)
    kind = _infer_common_kind(codes, uniques, name)
    # Large integers stay exact, in case `categorical_features` selects the column.
    if kind == "category" or (kind == "number" and any(map(_is_large_integer, uniques))):
        return ColumnData(kind, codes, list(map(normalize_level, uniques)))
    time_zone = None
    level_values: ArrayLike = uniques
    if kind == "date":
        naive_dates, time_zone = _remove_time_zones(uniques, name)
        level_values = _to_seconds(np.array(naive_dates, "M8[us]"))
    elif kind == "duration":
        level_values = _to_seconds(np.array(uniques, "m8[us]"))
    elif kind == "time":
        level_values = list(map(count_seconds_since_midnight, uniques))
    return ColumnData(kind, ColumnData(kind, codes, uniques).map_levels(level_values), time_zone=time_zone)


def count_seconds_since_midnight(time: dt.time) -> float:
    """Return the number that encodes the time of day `time`."""
    return 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6


def _remove_time_zones(dates: list[Any], name: str) -> tuple[list[Any], str | None]:
    """Return `dates` as naive times, and their time zone, if any. It is "UTC" unless they all share one."""
    has_time_zone = [getattr(date, "tzinfo", None) is not None for date in dates]
    if not any(has_time_zone):
        return dates, None
    if not all(has_time_zone):
        raise TypeError(f"{name} mixes times with and without a time zone. Give all of them a time zone.")
    zone_names = {getattr(date.tzinfo, "key", None) or _format_fixed_offset(date.tzinfo) or "UTC" for date in dates}
    time_zone = zone_names.pop() if len(zone_names) == 1 else "UTC"
    return [date.astimezone(dt.UTC).replace(tzinfo=None) for date in dates], time_zone


def factorize(column: RawColumn, name: str) -> tuple[Array, list[Any]]:
    """Return each row's index into a list of the distinct values of `column`, or -1 if it is missing, and that list."""
    try:
        if isinstance(column, np.ndarray):
            return _factorize_list(column.tolist())
        dtype = column.dtype
        is_polars = column.implementation.is_polars()
        is_categorical = dtype in (nw.Categorical, nw.Enum)
        is_text = dtype == nw.String or (is_polars and is_categorical)
        if (is_polars and dtype == nw.Object) or (is_text and len(column) <= _MAX_LIST_LENGTH):
            return _factorize_list(column.to_list())
        is_arrow = get_chunked_array(column) is not None
        if is_categorical and not is_arrow:
            return _remove_unused_categories(*split_dictionary(column))
        if column.implementation.is_pandas_like() and not is_arrow:
            codes, index = column.to_native().factorize()
            return codes, index.tolist()
    except TypeError as error:
        items = list(column)
        unhashable_row = next((row for row, item in enumerate(items) if type(item).__hash__ is None), 0)
        raise _make_unsupported_type_error(name, unhashable_row, items[unhashable_row]) from error
    if (arrow_array := get_chunked_array(normalize_arrow_type(column))) is not None:
        return factorize_chunked_array(arrow_array, name)
    if is_text:
        return factorize_chunked_array(to_chunked_array(column), name)
    uniques = column.drop_nulls().unique().to_list()
    if not uniques:
        return np.full(len(column), -1), uniques
    return column.replace_strict(uniques, range(len(uniques)), default=-1, return_dtype=nw.Int32).to_numpy(), uniques


def _remove_unused_categories(codes: Array, categories: Any) -> tuple[Array, list[Any]]:
    """Return the result of `factorize` for `codes`, which are -1 or indices into `categories`."""
    is_used = np.zeros(len(categories), np.bool_)
    _mark_used_codes(codes.ravel(), is_used)
    if is_used.all():
        return codes, categories.tolist()
    new_codes = np.append(np.cumsum(is_used) - 1, -1)
    return new_codes.take(codes, mode="wrap"), categories.take(np.flatnonzero(is_used)).tolist()


@kernel
def _mark_used_codes(codes: Array, is_used: Bools) -> None:
    """Set the item of `is_used` for each of `codes` that is in its range."""
    for row in range(len(codes)):
        if 0 <= codes[row] < len(is_used):
            is_used[codes[row]] = True


def compact_indices(indices: Array) -> tuple[Array, Array]:
    """Return ``np.unique(indices, return_inverse=True)`` for small non-negative `indices`, without sorting them."""
    is_used = np.bincount(indices) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1).take(indices)


def _factorize_list(items: list[Any]) -> tuple[Array, list[Any]]:
    uniques = [item for item in dict.fromkeys(items) if not _is_missing(item)]
    code_by_item = {item: code for code, item in enumerate(uniques)}
    return np.array([code_by_item.get(item, -1) for item in items], np.intp), uniques


def normalize_level(level: Any) -> bool | int | float | str:
    """Return `level` as a built-in boolean, number or string. Other types, such as intervals, become strings."""
    kind = _get_type_kind(level.__class__)
    if kind == "boolean":
        return bool(level)
    if kind == "number":
        return int(level) if _has_integer_type(level) else float(level)
    return str(level)


def _is_missing(item: object) -> bool:
    return item is None or type(item).__name__ == "NAType" or bool(item != item)


def _has_only_strings(items: list[Any]) -> bool:
    return set(map(type, items)) <= {str}


def _has_integer_type(number: object) -> bool:
    """Return whether `number` is an integer or a decimal with no fractional digits. The float 1.0 is neither."""
    if isinstance(number, decimal.Decimal):
        return number.as_tuple().exponent == 0
    return isinstance(number, numbers.Integral)


def _is_large_integer(number: Any) -> bool:
    return _has_integer_type(number) and abs(int(number)) > MAX_EXACT_INTEGER


@cache
def _get_type_kind(python_type: type) -> ColumnKind | None:
    """Return the kind of a column of `python_type` objects, or None if the type is not supported."""
    return next((kind for types, kind in _KIND_BY_TYPES.items() if issubclass(python_type, types)), None)


def _infer_common_kind(codes: Array, uniques: list[Any], name: str) -> ColumnKind:
    """Return the kind of all `uniques`, or raise a TypeError that names the first row in `codes` of another kind."""
    distinct_kinds = set(map(_get_type_kind, set(map(type, uniques))))
    if len(distinct_kinds) == 1 and (common_kind := distinct_kinds.pop()) is not None:
        return common_kind
    kinds = [_get_type_kind(item.__class__) for item in uniques]
    if None in kinds:
        code = kinds.index(None)
        raise _make_unsupported_type_error(name, int(np.argmax(codes == code)), uniques[code])
    code = next(code for code, kind in enumerate(kinds) if kind != kinds[0])
    raise TypeError(
        f"{name} mixes types: row {np.argmax(codes == 0)} contains {uniques[0]!r} and row {np.argmax(codes == code)} "
        f"contains {uniques[code]!r}. Convert the column to one type, and write missing values as None or NaN."
    )


def _make_unsupported_type_error(name: str, row: int, item: object) -> TypeError:
    return TypeError(
        f"{name} contains a {type(item).__name__} in row {row}, but every argument must be a string, a number, "
        "a boolean or a date. Convert the column or drop it."
    )
