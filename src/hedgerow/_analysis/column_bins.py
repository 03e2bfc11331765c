"""A partition of one column's values into bins, followed by a bin for missing values."""

import itertools
import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hedgerow._analysis.conditions import Condition
from hedgerow._analysis.formatting import format_condition, format_level_set
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.schema import ColumnSpec, Schema
from hedgerow._utils.text import escape_unprintable

_MAX_MOVED_ROW_FRACTION = 0.002  # of the rows, that shortening a threshold may move to the adjacent bin
_SECONDS_PER_UNIT = {"date": 86_400, "duration": 86_400, "time": 3600}
_MAX_DIGIT_COUNT = 17


@dataclass(frozen=True, eq=False)
class ColumnBins:
    """A number is in bin i if ``thresholds[i - 1] < number <= thresholds[i]``, and a level is in its `level_bins`."""

    column: int  # an index in the schema, which may be that of a derived feature
    thresholds: Floats = field(default_factory=lambda: np.zeros(0))
    level_bins: Array | None = None  # None for a column that has no levels

    @classmethod
    def from_levels(cls, schema: Schema, column: int) -> Self:
        """Return a bin for each level of `column`."""
        return cls(column, level_bins=np.arange(schema.n_levels[column]))

    @property
    def missing_bin(self) -> int:
        """The index of the bin for missing values and unseen levels, which is also the number of other bins."""
        return len(self.thresholds) + 1 if self.level_bins is None else int(self.level_bins.max(initial=-1)) + 1

    def find_bins(self, values: Floats) -> Array:
        """Return the bin of each of the encoded `values`."""
        is_missing = np.isnan(values)
        if self.level_bins is None:
            return np.where(is_missing, self.missing_bin, np.searchsorted(self.thresholds, values))
        return np.append(self.level_bins, self.missing_bin)[np.where(is_missing, -1, values).astype(np.intp)]

    def sum_rows(self, values: Floats, amounts: Floats) -> Floats:
        """Return the sum of `amounts` in each bin, for rows whose encoded `values` are given."""
        return np.bincount(self.find_bins(values), amounts, self.missing_bin + 1).astype(np.float64)

    def list_example_values(self) -> Floats:
        """Return a value for each level or, for numbers, in each bin. The last item is NaN."""
        if self.level_bins is not None:
            return np.append(np.arange(len(self.level_bins)), np.nan)
        above_last = np.nextafter(self.thresholds[-1], np.inf) if len(self.thresholds) else 0.0
        return np.append(self.thresholds, [above_last, np.nan])

    def merge_bins(self, new_bins: Array) -> Self:
        """Return the partition in which bin i has become ``new_bins[i]``. For numbers, `new_bins` must be sorted."""
        if self.level_bins is None:
            return replace(self, thresholds=self.thresholds[np.diff(new_bins) > 0])
        return replace(self, level_bins=new_bins[self.level_bins])

    def format_conditions(self, schema: Schema) -> list[str]:
        """Return the exact condition of each bin, such as ``25 < age <= 40``."""
        missing_text = f"{escape_unprintable(schema.labels[self.column])} is missing"
        if self.level_bins is None:
            bounds = itertools.pairwise([-np.inf, *self.thresholds.tolist(), np.inf])
            return [*(format_condition(schema, Condition(self.column, *pair)) for pair in bounds), missing_text]
        stops = np.cumsum(np.bincount(self.level_bins))
        codes_by_bin = np.split(np.argsort(self.level_bins, kind="stable"), stops)[:-1]
        if schema.get_column(self.column).kind != "boolean":
            missing_text += " or unseen"
        return [*(format_level_set(schema, self.column, codes) for codes in codes_by_bin), missing_text]


def compute_quantile_thresholds(values: Floats, weights: Floats, bin_count: int) -> Floats:
    """Return up to `bin_count` - 1 of `values` that divide them into bins of about equal `weights`."""
    is_present = ~np.isnan(values) & (weights > 0)
    if not is_present.any():
        return np.zeros(0)
    present_values = values[is_present]
    distinct_values = np.unique(present_values)
    if len(distinct_values) <= bin_count:
        return distinct_values[:-1]
    fractions = np.arange(1, bin_count) / bin_count
    thresholds = np.unique(np.quantile(present_values, fractions, weights=weights[is_present], method="inverted_cdf"))
    return np.unique(np.minimum(thresholds, distinct_values[-2]))  # so that the last bin is not empty


def shorten_bin_thresholds(column: ColumnSpec, thresholds: Floats, values: Floats) -> Floats:
    """Return each of `thresholds` with as few digits as divide `values` in nearly the same way.

    A threshold that has all of `values` on one side is omitted. Dates and durations are rounded in days.
    """
    sorted_values = np.sort(values[~np.isnan(values)])
    row_count = len(sorted_values)
    tolerance = int(_MAX_MOVED_ROW_FRACTION * row_count)
    unit = _SECONDS_PER_UNIT.get(column.kind, 1)
    shortened = []
    for threshold, rank in zip(thresholds.tolist(), np.searchsorted(sorted_values, thresholds, "right"), strict=True):
        if 0 < rank < row_count:
            lower_bound = sorted_values[rank - 1 - min(tolerance, rank // 2)]
            upper_bound = sorted_values[rank + min(tolerance, (row_count - rank) // 2)]
            shortened.append(_find_shortest_decimal(threshold, lower_bound, upper_bound, unit))
    return np.unique(np.array(shortened, np.float64))


def _find_shortest_decimal(value: float, lower_bound: float, upper_bound: float, unit: int) -> float:
    """Return the number near `value` in [`lower_bound`, `upper_bound`) that has the fewest digits in `unit`."""
    if lower_bound <= 0 < upper_bound:
        return 0.0
    first_digit = -math.floor(math.log10(max(abs(lower_bound), abs(upper_bound))) - math.log10(unit))
    for decimals in range(first_digit, first_digit + _MAX_DIGIT_COUNT):
        for source in (value, lower_bound, upper_bound):
            candidate = round(float(source) / unit, decimals) * unit
            if lower_bound <= candidate < upper_bound:
                return candidate
    return value
