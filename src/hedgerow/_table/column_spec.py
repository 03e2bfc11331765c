"""The type and levels of one column, and the encoding of its values."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._table.arrow_columns import find_level_codes, to_string_array
from hedgerow._table.column_reader import TEMPORAL_KINDS, ColumnData, ColumnKind, has_numeric_dtype, read_column
from hedgerow._table.containers import RawColumn
from hedgerow._table.json_encoder import (
    ValueEncoder,
    encode_number,
    encode_unused_value,
    make_level_encoder,
    make_temporal_encoder,
)
from hedgerow._utils.pickling import PickleFieldsMixin

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_LEVELS_FOR_DICT_LOOKUP = 1000
_MAX_ROWS_FOR_HASHING = 200  # up to this size, a dict finds distinct values faster than `np.unique`
_DESCRIPTION_BY_KIND = {
    "number": "numbers",
    "boolean": "booleans",
    "date": "dates",
    "duration": "durations",
    "time": "times of day",
}


@dataclass(frozen=True)
class ColumnSpec(PickleFieldsMixin):
    """The type of one column. A value is encoded as its index in `levels` if there are any, or else as a number."""

    kind: ColumnKind
    levels: tuple[Any, ...] = ()
    time_zone: str | None = None

    @classmethod
    def infer(cls, data: ColumnData, is_categorical: bool, keeps_declared_levels: bool) -> Self:
        """Return the type of the training column `data`. `is_categorical` makes it an unordered category."""
        if keeps_declared_levels and (declared_levels := data.get_declared_levels()):
            return cls(data.kind, tuple(declared_levels))
        if data.kind == "boolean":
            return cls("boolean", (False, True))
        if data.levels is not None and (is_categorical or data.kind != "number"):
            if data.kind == "ordered" and not is_categorical:
                return cls("ordered", tuple(data.levels))
            return cls("category", tuple(sorted(data.levels)))
        if is_categorical:
            values = data.values if len(data.values) <= _MAX_ROWS_FOR_HASHING else np.unique(data.values)
            levels = sorted(level for level in dict.fromkeys(values.tolist()) if level == level)
            return cls("category", tuple(int(level) if level % 1 == 0 else level for level in levels))
        return cls(data.kind, time_zone=data.time_zone)

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "ordered", "boolean")

    @property
    def content_description(self) -> str:
        """The type of the values, as a plural noun such as "text" or "numbers"."""
        return _describe_content(self.kind, self.levels, self.time_zone)

    @cached_property
    def code_by_level(self) -> dict[Any, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _arrow_levels(self) -> pa.LargeStringArray | None:
        return to_string_array(self.levels)

    def read(self, column: RawColumn, name: str) -> ColumnData:
        """Read `column`, which errors call `name`. Arrow matches a long series to many levels ten times as fast."""
        uses_arrow = _MAX_LEVELS_FOR_DICT_LOOKUP < len(self.levels) < 10 * len(column)
        if uses_arrow and not isinstance(column, np.ndarray) and self._arrow_levels is not None:
            codes = find_level_codes(column, self._arrow_levels)
            if codes is not None:
                return ColumnData(self.kind, codes, self.levels)
        return read_column(column, name)

    def read_unused(self, column: RawColumn) -> ColumnData:
        """Read a `column` of any type as missing. Finite numbers in a numeric column are kept, for a warm start."""
        if self != NUMERIC_SPEC or not has_numeric_dtype(column):
            return ColumnData("number", np.full(len(column), np.nan))
        values = self.encode(read_column(column, "X"), "X")
        return ColumnData("number", np.where(np.isinf(values), np.nan, values))

    def encode(self, data: ColumnData, name: str) -> Array:
        """Return `data` as numbers or level codes, with NaN for missing values and unknown levels.

        Raise a TypeError, which calls the column `name`, if `data` has another type.
        """
        if (self.has_levels and not self.levels) or not self.check_type(data, name):
            return np.full(len(data.values), np.nan)
        if not self.has_levels or self.kind == data.kind == "boolean":
            try:
                return data.to_numbers()
            except OverflowError:
                raise ValueError(f"{name} contains an integer that is too large for a float64.") from None
        return self._encode_levels(data)

    def make_value_encoder(self, is_unused: bool) -> ValueEncoder:
        """Return the function that encodes one JSON value like `encode` or, if `is_unused`, like `read_unused`."""
        if is_unused:
            return encode_unused_value if self == NUMERIC_SPEC else lambda _: math.nan
        if self.has_levels:
            return make_level_encoder(self.code_by_level, self.content_description == "text")
        if self.kind in TEMPORAL_KINDS:
            return make_temporal_encoder(self.kind, self.time_zone is not None)
        return encode_number

    def check_type(self, data: ColumnData, name: str) -> bool:
        """Return whether `data` has this type. If not, and it has any value, raise a TypeError that calls it `name`."""
        actual = _describe_content(data.kind, data.levels or (), data.time_zone)
        expected = self.content_description
        if actual == expected or {actual, expected} == {"numbers", "booleans"}:
            return True
        is_missing = data.is_missing()
        if is_missing.all():  # the type of such a column is arbitrary
            return False
        raise TypeError(
            f"{name} contains {actual} (from row {is_missing.argmin()}), but it contained {expected} when the "
            "model was fitted. Convert it to that type."
        )

    def _encode_levels(self, data: ColumnData) -> Array:
        levels = data.levels
        if levels is None:
            uniques, indices = np.unique(data.values, return_inverse=True)
            levels = uniques.tolist()
            data = ColumnData("category", indices, levels)
        dtype = np.float32 if len(self.levels) < 2**24 else np.float64
        if levels is self.levels or tuple(levels) == self.levels:
            if data.values.min(initial=0) == 0:  # no value is missing
                return data.values.astype(dtype)
            codes = np.arange(len(self.levels), dtype=dtype)
        else:
            codes = np.fromiter(map(self.code_by_level.get, levels, itertools.repeat(np.nan)), dtype)
        return data.map_levels(codes, dtype)


NUMERIC_SPEC = ColumnSpec("number")


def _describe_content(kind: ColumnKind, levels: Sequence[Any], time_zone: str | None) -> str:
    if kind in _DESCRIPTION_BY_KIND:
        return _DESCRIPTION_BY_KIND[kind] + (" with a time zone" if time_zone else "")
    if not levels or isinstance(levels[0], str):
        return "text"
    return "booleans" if isinstance(levels[0], bool) else "numbers"
