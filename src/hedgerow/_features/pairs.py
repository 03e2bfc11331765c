"""Features of two columns: sums, differences, products and ratios of numbers, and pairs of levels."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._features.sample import FeatureSample
from hedgerow._jit.typing import Int64s
from hedgerow._table.expressions import ColumnValue, DerivedFeature, FeatureExpression, LevelLookup, share_equally

_MAX_NUMERIC_COLUMN_COUNT = 6
_MIN_DISTINCT_VALUE_COUNT = 6
_MAX_CATEGORICAL_COLUMN_COUNT = 5
_MAX_CANDIDATE_RANK = 12  # a column that is ranked lower is in no pair
_MAX_DISTINCT_PAIR_FRACTION = 0.6  # of the rows; beyond it, most pairs in new rows would be unseen


def make_arithmetic_features(sample: FeatureSample, ranked_columns: list[int]) -> list[DerivedFeature]:
    """Return the arithmetic on each pair of the first numeric columns in `ranked_columns`."""
    columns = [
        column
        for column in ranked_columns[:_MAX_CANDIDATE_RANK]
        if sample.schema.get_column(column).kind == "number"
        and sample.has_moderate_numbers(column)
        and len(np.unique(sample.read_column(column))) >= _MIN_DISTINCT_VALUE_COUNT
    ]
    pairs = itertools.combinations(columns[:_MAX_NUMERIC_COLUMN_COUNT], 2)
    return [
        DerivedFeature(name, "arithmetic", expression, share_equally(first, second))
        for first, second in pairs
        for name, expression in _combine_numbers(sample, first, second)
    ]


def _combine_numbers(sample: FeatureSample, first: int, second: int) -> Iterator[tuple[str, FeatureExpression]]:
    """Yield the name and the expression of each operation on the columns `first` and `second`."""
    left = ColumnValue(first)
    right = ColumnValue(second)
    left_name, right_name = sample.schema.labels[[first, second]]
    # Columns of a similar spread probably share a unit. Otherwise the wider one would decide their sum alone.
    factor = float(f"{_compute_spread(sample, first) / _compute_spread(sample, second):.2g}")
    is_scaled = not 0.5 <= factor <= 2
    scaled = right * factor if is_scaled else right
    scaled_name = f"{factor:g} * {right_name}" if is_scaled else right_name
    yield f"{left_name} + {scaled_name}", left + scaled
    yield f"{left_name} - {scaled_name}", left - scaled
    yield f"{left_name} / {right_name}", left / right
    yield f"{left_name} * {right_name}", left * right


def _compute_spread(sample: FeatureSample, column: int) -> float:
    """Return the range of the central 90% of `column` or, if that is 0, its whole range."""
    minimum, low, high, maximum = np.nanquantile(sample.read_column(column), [0, 0.05, 0.95, 1]).tolist()
    return high - low or maximum - minimum


def make_category_pairs(sample: FeatureSample, ranked_columns: list[int]) -> list[DerivedFeature]:
    """Return a category for each pair of the first categorical columns in `ranked_columns`."""
    schema = sample.schema
    columns = [
        column
        for column in ranked_columns[:_MAX_CANDIDATE_RANK]
        if schema.get_column(column).kind in ("category", "boolean") and schema.n_levels[column] > 1
    ]
    factors = [_PairFactor.from_sample(sample, column) for column in columns[:_MAX_CATEGORICAL_COLUMN_COUNT]]
    features = []
    for first, second in itertools.combinations(factors, 2):
        width = len(second.names)
        row_keys = first.row_indices * width + second.row_indices
        keys = np.unique(row_keys).tolist()
        if max(len(first.names), width) < len(keys) <= _MAX_DISTINCT_PAIR_FRACTION * len(row_keys):
            feature = DerivedFeature(
                name=f"{schema.labels[first.column]} & {schema.labels[second.column]}",
                kind="category_pairs",
                expression=first.expression * width + second.expression,
                shares=share_equally(first.column, second.column),
                keys=tuple(keys),
                levels=tuple(f"{first.names[key // width]} & {second.names[key % width]}" for key in keys),
            )
            features.append(feature)
    return features


@dataclass(frozen=True)
class _PairFactor:
    """A categorical column as an index into `names`. Index 0 is for a missing value and for an unseen level.

    A level that the sample has only once gets index 0 too. Those rows stand for the new rows whose level is unseen.
    """

    column: int
    names: list[str]
    expression: FeatureExpression
    row_indices: Int64s  # of the sample

    @classmethod
    def from_sample(cls, sample: FeatureSample, column: int) -> Self:
        levels = sample.schema.get_column(column).levels
        codes = np.fmax(sample.read_column(column), -1).astype(np.intp)
        is_repeated = np.bincount(codes[codes >= 0], minlength=len(levels)) > 1
        level_indices = np.cumsum(is_repeated, dtype=np.int64) * is_repeated
        return cls(
            column=column,
            names=["other", *map(str, itertools.compress(levels, is_repeated))],
            expression=LevelLookup(column, tuple(map(float, level_indices))).fill_missing(0),
            row_indices=np.append(level_indices, 0)[codes],
        )
