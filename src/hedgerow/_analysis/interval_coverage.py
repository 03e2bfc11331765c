"""Measures the coverage and the width of a regressor's prediction intervals."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.containers import take_container_rows
from hedgerow._table.dataset import Dataset
from hedgerow._table.summary import Summary

DEFAULT_COVERAGES = (0.5, 0.8, 0.9, 0.95)
_MAX_SAMPLE_SIZE = 5000
_COLUMN_NAMES = ("nominal", "coverage", "below", "above", "mean_width", "median_width")


def tabulate_intervals(
    model: Estimator, X: Any, y_true: Floats, weights: Floats, coverages: Sequence[float] | None = None
) -> Summary:
    """Return a line for each interval of `model` on the rows `X`, or raise a ValueError if it has none.

    The intervals of several quantiles are their pairs, from the innermost. By default, others have those of
    DEFAULT_COVERAGES that the model supports.
    """
    quantiles = get_prediction_spec(model).quantiles
    if len(quantiles) > 1:
        if coverages is not None:
            raise ValueError("The intervals of this model are the pairs of its quantiles, so it takes no coverages.")
        predictions = model.predict(X)
        intervals = [
            (round(quantiles[-1 - index] - quantiles[index], 12), predictions[:, [index, -1 - index]])
            for index in reversed(range(len(quantiles) // 2))
        ]
    elif not hasattr(model, "predict_interval"):
        raise ValueError(f"A {type(model).__name__} has no prediction intervals.")
    elif coverages is not None:
        intervals = [(coverage, model.predict_interval(X, coverage)) for coverage in coverages]
    else:
        intervals = [(DEFAULT_COVERAGES[0], model.predict_interval(X, DEFAULT_COVERAGES[0]))]
        for coverage in DEFAULT_COVERAGES[1:]:
            with contextlib.suppress(ValueError):  # a booster with few held-out rows has no wide intervals
                intervals.append((coverage, model.predict_interval(X, coverage)))
    rows = [(nominal, *_measure_bounds(bounds, y_true, weights)) for nominal, bounds in intervals]
    table = Summary(zip(_COLUMN_NAMES, np.array(rows).T, strict=True))
    table.notes = [f"Measured on {np.count_nonzero(weights):,} rows. A target that equals a bound is covered."]
    return table


def sample_intervals(model: Estimator, X: Any, dataset: Dataset, rows: Array) -> Summary | None:
    """Return `tabulate_intervals` for a sample of the `rows` of `X` and `dataset`, or None if `model` has none."""
    if dataset.classes:
        return None
    rows = np.random.default_rng(0).permutation(rows[dataset.weights[rows] > 0])[:_MAX_SAMPLE_SIZE]
    try:
        return tabulate_intervals(model, take_container_rows(X, rows), dataset.y[rows], dataset.weights[rows])
    except ValueError:
        return None


def _measure_bounds(bounds: Floats, y_true: Floats, weights: Floats) -> list[float]:
    """Return the fractions of `y_true` within, below and above `bounds`, and the mean and median width."""
    is_below = y_true < bounds[:, 0]
    is_above = y_true > bounds[:, 1]
    widths = bounds[:, 1] - bounds[:, 0]
    row_statistics = np.array([~(is_below | is_above), is_below, is_above, widths], np.float64)
    means = np.average(row_statistics, axis=1, weights=weights)
    return [*means, float(np.quantile(widths, 0.5, weights=weights, method="inverted_cdf"))]
