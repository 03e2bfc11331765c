"""A finished scorecard: its table, and the methods that apply and validate it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hedgerow._analysis.column_bins import ColumnBins, compute_quantile_thresholds
from hedgerow._analysis.credit_statistics import compute_discrimination, compute_log_ratios, divide_or_nan
from hedgerow._analysis.inputs import ColumnReader, find_class_indices, read_weighted_features
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.dataset import UNKNOWN_CLASS
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow._table.targets import read_labels
from hedgerow._utils.param_validation import require_integer
from hedgerow.explain._characteristics import Characteristic

_SCORE_SCHEMA = Schema(1, ("score",))
_STABILITY_BAND_COUNT = 10


@dataclass(frozen=True, kw_only=True)
class ScoreScale:
    """A score is `even_odds_score` plus `points_per_log_odds` times the log odds of good to bad."""

    even_odds_score: float
    points_per_log_odds: float
    bad_index: int  # in ``classes_``
    log_odds_per_raw_unit: float  # of ``classes_[1]``, for a unit of `decision_function`

    @property
    def points_per_raw_unit(self) -> float:
        return self.points_per_log_odds * self.log_odds_per_raw_unit * (-1 if self.bad_index else 1)

    def convert_to_scores(self, raw_prediction: Floats) -> Floats:
        """Return the exact score for each item of `raw_prediction`."""
        return self.even_odds_score + self.points_per_raw_unit * raw_prediction

    def convert_to_bad_log_odds(self, scores: Array) -> Floats:
        """Return the log odds of the bad class that each of `scores` stands for."""
        return (self.even_odds_score - scores) / self.points_per_log_odds


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoringRule:
    """A row's score is `base_score` plus its points in each of `characteristics`."""

    model: Estimator  # it encodes the rows
    scale: ScoreScale
    base_score: float
    characteristics: list[Characteristic]
    decimals: int | None

    @property
    def schema(self) -> Schema:
        return self.model._model.schema

    @property
    def feature_names(self) -> Array:
        return self.schema.labels[[item.bins.column for item in self.characteristics]]

    def sum_points(self, read_column: ColumnReader, row_count: int) -> Array:
        """Return the score of each of the `row_count` rows that `read_column` reads."""
        scores = np.full(row_count, self.base_score)
        for item in self.characteristics:
            scores += item.look_up_points(read_column(item.bins.column))
        return scores.round(self.decimals) if self.decimals else scores  # so that equal totals compare as equal

    def read_bad_mask(self, X: Any, y: Any, weights: Floats) -> Bools:
        """Return whether each label in `y`, which is for the rows of `X` with `weights`, is the bad class."""
        check_index_alignment(X, y=y)
        labels = read_labels(y, len(weights))
        class_indices = find_class_indices(labels.classes[0], self.model.classes_)
        if len(labels.classes) > 1 or (class_indices == UNKNOWN_CLASS).any():
            raise ValueError(f"y must be one column of the model's classes, {self.model.classes_.tolist()}.")
        is_bad = class_indices[labels.codes[0]] == self.scale.bad_index
        if len(np.unique(is_bad[weights > 0])) < 2:
            raise ValueError("y must have both classes, in rows of positive weight.")
        return is_bad


class Scorecard(Summary):
    """A points table, as `scorecard` returns it. A row's score is the sum of the points of the lines that it matches.

    Its methods use only this table's points. The model only encodes the rows and computes any derived features.

    Attributes
    ----------
    base_score : int or float
        The points in the first line, which every row gets.
    bad_class : one of the model's classes
        The class that a higher score makes less probable.
    features : Summary
        For each ``feature`` that the model uses: its number of ``bins``, its ``min_points`` and ``max_points``, the
        ``rms_error`` and ``max_error`` of its points and, with `y`, its ``information_value``.
    approximation : Summary
        The ``rms_error`` and ``max_error`` of the development rows' scores, in points, by their ``source``: binning,
        rounding and the total. Binning includes merging and monotonic constraints.
    """

    base_score: float
    bad_class: Any
    features: Summary
    approximation: Summary
    _rule: ScoringRule
    _development_supports: list[Floats]  # the weight in each bin of each characteristic, and then of `_score_bands`
    _score_bands: ColumnBins
    _mean_row_weight: float

    def compute_scores(self, X: Any) -> Array:
        """Return the score of each row of `X`: ``base_score`` plus the row's sum in `compute_points`."""
        read_column, weights = read_weighted_features(self._rule.model, X)
        return self._rule.sum_points(read_column, len(weights))

    def compute_points(self, X: Any) -> Summary:
        """Return the points of each row of `X`, with a column for each feature in the table."""
        rule = self._rule
        read_column, _ = read_weighted_features(rule.model, X)
        points = [item.look_up_points(read_column(item.bins.column)) for item in rule.characteristics]
        return Summary(zip(rule.feature_names, points, strict=True))

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each of the model's ``classes_`` that the score of each row of `X` stands for."""
        scale = self._rule.scale
        signs = np.where(np.arange(2) == scale.bad_index, 1, -1)
        return special.expit(scale.convert_to_bad_log_odds(self.compute_scores(X))[:, None] * signs)

    def list_reasons(self, X: Any, *, top: int = 4) -> Summary:
        """Return the reason codes of each row of `X`: the `top` features in which it is furthest below the best bin.

        Each line has the index of the ``row``, the reason's ``rank`` from 1, the ``feature``, the row's ``bin`` and its
        ``points_lost``. The best bin is the one with the most points among those that have development rows.
        """
        require_integer(1).check(top, "top", "list_reasons")
        rule = self._rule
        read_column, weights = read_weighted_features(rule.model, X)
        shape = len(weights), len(rule.characteristics)
        losses = np.zeros(shape, self["points"].dtype)
        lines = np.zeros(shape, np.intp)
        first_line = 1
        for index, item in enumerate(rule.characteristics):
            bins = item.bins.find_bins(read_column(item.bins.column))
            losses[:, index] = item.points[self._development_supports[index] > 0].max() - item.points[bins]
            lines[:, index] = first_line + bins
            first_line += len(item.points)
        order = np.argsort(-losses, axis=1, kind="stable")[:, :top]
        rows, ranks = np.nonzero(np.take_along_axis(losses, order, axis=1) > 0)
        reasons = rows, order[rows, ranks]
        return Summary(
            row=rows,
            rank=ranks + 1,
            feature=self["feature"][lines[reasons]],
            bin=self["bin"][lines[reasons]],
            points_lost=losses[reasons],
        )

    def compare_with_model(self, X: Any, y: Any, sample_weight: Any = None) -> Summary:
        """Return the ``auc``, ``gini``, ``ks`` and ``log_loss`` of the model and of this table, on `X` and `y`.

        ``rms_error`` and ``max_error`` are the distances, in points, from the model's exact scores.
        """
        rule = self._rule
        read_column, weights = read_weighted_features(rule.model, X, sample_weight)
        is_bad = rule.read_bad_mask(X, y, weights)
        exact_scores = rule.scale.convert_to_scores(rule.model.decision_function(X))
        rows = [
            compute_discrimination(is_bad, rule.scale.convert_to_bad_log_odds(scores), weights)
            | measure_errors(scores - exact_scores, weights)
            for scores in (exact_scores, rule.sum_points(read_column, len(weights)))
        ]
        return Summary(scores=np.array(["model", "scorecard"], object), **stack_rows(rows))

    def tabulate_bands(self, X: Any, y: Any, sample_weight: Any = None, *, bands: int = 10) -> Summary:
        """Return the outcomes of `X` and `y` in up to `bands` ranges of the score, of about equal weight, best first.

        Each ``band`` has its ``support``, its ``bad_rate`` and the ``expected_bad_rate`` of its scores. A cutoff that
        accepts this band and those above it has the ``acceptance_rate`` and the ``accepted_bad_rate``.
        """
        require_integer(1).check(bands, "bands", "tabulate_bands")
        rule = self._rule
        read_column, weights = read_weighted_features(rule.model, X, sample_weight)
        is_bad = rule.read_bad_mask(X, y, weights)
        scores = rule.sum_points(read_column, len(weights)).astype(np.float64)
        score_bands = ColumnBins(0, compute_quantile_thresholds(scores, weights, bands))
        probabilities = special.expit(rule.scale.convert_to_bad_log_odds(scores))
        best_first = slice(-2, None, -1)  # no score is in the missing bin
        supports, bad_supports, expected_supports = (
            score_bands.sum_rows(scores, weights * factors)[best_first] for factors in (1, is_bad, probabilities)
        )
        return Summary(
            band=np.array(score_bands.format_conditions(_SCORE_SCHEMA), object)[best_first],
            support=supports,
            bad_rate=divide_or_nan(bad_supports, supports),
            expected_bad_rate=divide_or_nan(expected_supports, supports),
            acceptance_rate=supports.cumsum() / supports.sum(),
            accepted_bad_rate=bad_supports.cumsum() / supports.cumsum(),
        )

    def compute_stability(self, X: Any, sample_weight: Any = None) -> Summary:
        """Return the population stability index, ``psi``, of `X` against the development rows.

        The first line is for the score, in its development deciles. The others are for the bins of each ``feature``.
        """
        read_column, weights = read_weighted_features(self._rule.model, X, sample_weight)
        scores = self._rule.sum_points(read_column, len(weights))
        supports = self._count_rows(read_column, scores, weights * self._mean_row_weight / weights[weights > 0].mean())
        indices = [
            compute_log_ratios(actual, expected, self._mean_row_weight)[1]
            for actual, expected in zip(supports, self._development_supports, strict=True)
        ]
        return Summary(feature=np.array(["(score)", *self._rule.feature_names], object), psi=np.roll(indices, 1))

    def _record_development_rows(self, read_column: ColumnReader, scores: Array, weights: Floats) -> None:
        """Store the distribution of the rows that `read_column` reads, which have `scores` and `weights`."""
        thresholds = compute_quantile_thresholds(scores.astype(np.float64), weights, _STABILITY_BAND_COUNT)
        self._score_bands = ColumnBins(0, thresholds)
        self._mean_row_weight = float(weights[weights > 0].mean())
        self._development_supports = self._count_rows(read_column, scores, weights)

    def _count_rows(self, read_column: ColumnReader, scores: Array, weights: Floats) -> list[Floats]:
        supports = [item.bins.sum_rows(read_column(item.bins.column), weights) for item in self._rule.characteristics]
        return [*supports, self._score_bands.sum_rows(scores.astype(np.float64), weights)]


def measure_errors(errors: Floats, weights: Floats) -> dict[str, float]:
    """Return the root mean square and the largest magnitude of `errors`, for rows that have `weights`."""
    return {
        "rms_error": math.sqrt(np.average(errors**2, weights=weights)),
        "max_error": float(np.abs(errors[weights > 0]).max()),
    }


def stack_rows(rows: list[dict[str, Any]]) -> dict[str, Array]:
    """Return the columns of `rows`, which all have the same keys."""
    columns = {name: [row[name] for row in rows] for name in rows[0]} if rows else {}
    return {name: np.array(items, object if isinstance(items[0], str) else None) for name, items in columns.items()}
