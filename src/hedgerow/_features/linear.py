"""The linear feature: a ridge regression's score, which gives trees the oblique trend that they only approximate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hedgerow._features.sample import FeatureSample
from hedgerow._features.scores import CrossFittedFeature, fit_scores
from hedgerow._jit.typing import Floats
from hedgerow._table.expressions import ColumnValue, DerivedFeature, FeatureExpression, LevelLookup, apply_operator

_MAX_COLUMN_COUNT = 40
_MAX_LEVEL_COUNT = 200
_MAX_FITTED_VALUE_COUNT = 1_500_000  # rows times columns times targets
_PENALTY = 10.0
_CLIPPED_FRACTION = 0.005  # in each tail of a numeric column
_INDICATOR_SCALE = 1.5  # against a numeric column's standard deviation of 1


@dataclass(frozen=True)
class _NumericTerm:
    """A column that is clipped, and standardized. A missing value stands for the mean."""

    column: int
    lower_bound: float
    upper_bound: float
    mean: float
    scale: float
    width = 1

    def make_block(self, values: Floats) -> sparse.coo_array:
        standardized = (np.clip(values, self.lower_bound, self.upper_bound) - self.mean) / self.scale
        return sparse.coo_array(np.nan_to_num(standardized)[:, None])

    @cached_property
    def _deviation(self) -> FeatureExpression:
        """The part of the expression that the scores of all the targets share."""
        return (ColumnValue(self.column).clip(self.lower_bound, self.upper_bound) - self.mean).fill_missing(0)

    def make_expression(self, coefficients: Floats) -> FeatureExpression:
        return self._deviation * (float(coefficients[0]) / self.scale)


@dataclass(frozen=True)
class _CategoricalTerm:
    """An indicator for each level of a column. Its expression is centered, as SHAP values require."""

    column: int
    frequencies: Floats  # of the levels in the sample

    @property
    def width(self) -> int:
        return len(self.frequencies)

    def make_block(self, codes: Floats) -> sparse.coo_array:
        rows = np.flatnonzero(codes >= 0)
        indices = (rows, codes[rows].astype(np.intp))
        return sparse.coo_array((np.full(len(rows), _INDICATOR_SCALE), indices), (len(codes), self.width))

    def make_expression(self, coefficients: Floats) -> FeatureExpression:
        mean = self.compute_mean(coefficients)
        return LevelLookup(self.column, tuple((coefficients * _INDICATOR_SCALE - mean).tolist())).fill_missing(-mean)

    def compute_mean(self, coefficients: Floats) -> float:
        return float((coefficients * self.frequencies).sum()) * _INDICATOR_SCALE


def fit_linear_features(sample: FeatureSample, ranked_columns: list[int]) -> list[CrossFittedFeature]:
    """Return a score for each target of `sample`, from the first of `ranked_columns`."""
    candidates = [_make_term(sample, column) for column in ranked_columns[:_MAX_COLUMN_COUNT]]
    terms = [term for term in candidates if term]
    if len(terms) < 2:
        return []
    row_step = -(-len(terms) * sample.target_names_and_values[1].size // _MAX_FITTED_VALUE_COUNT)
    rows = slice(None, None, row_step)
    blocks = [term.make_block(sample.read_column(term.column)[rows]).tocsr() for term in terms]
    matrix = sparse.hstack(blocks, "csr")
    offsets = np.cumsum([term.width for term in terms])[:-1]
    column_variances = np.maximum((matrix**2).mean(axis=0) - matrix.mean(axis=0) ** 2, 0)

    def make_feature(suffix: str, coefficients: Floats, intercept: float) -> DerivedFeature:
        pairs = list(zip(terms, np.split(coefficients, offsets), strict=True))
        parts = [term.make_expression(items) for term, items in pairs]
        intercept += sum(term.compute_mean(items) for term, items in pairs if isinstance(term, _CategoricalTerm))
        relative_coefficients = coefficients / (np.abs(coefficients).max() or 1.0)
        variances = np.add.reduceat(relative_coefficients**2 * column_variances, [0, *offsets]) + 1e-300
        shares = tuple(zip([term.column for term in terms], (variances / variances.sum()).tolist(), strict=True))
        name = f"linear_score({suffix.removeprefix(', ')})" if suffix else "linear_score"
        return DerivedFeature(name, "linear", apply_operator("+", *parts, intercept), shares)

    return fit_scores(sample, matrix, _PENALTY, make_feature, rows)


def _make_term(sample: FeatureSample, column: int) -> _NumericTerm | _CategoricalTerm | None:
    """Return the term for `column`, or None if it is constant or has too many levels."""
    spec = sample.schema.get_column(column)
    if spec.has_levels:
        if not 1 < len(spec.levels) <= _MAX_LEVEL_COUNT:
            return None
        codes = sample.read_column(column)
        level_counts = np.bincount(codes[codes >= 0].astype(np.intp), minlength=len(spec.levels))
        return _CategoricalTerm(column, level_counts / len(codes))
    if not sample.has_moderate_numbers(column):
        return None
    values = sample.read_column(column)
    values = values[~np.isnan(values)]
    lower_bound, upper_bound = np.quantile(values, [_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION]).tolist()
    values = np.clip(values, lower_bound, upper_bound)
    if lower_bound == upper_bound:
        return None
    return _NumericTerm(column, lower_bound, upper_bound, float(values.mean()), float(values.std()))
