"""Tables that check a model's predictions against the outcomes: lift, actual against expected, and intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.inputs import encode_for_model, make_evaluation_dataset, read_column_values
from hedgerow._analysis.interval_coverage import tabulate_intervals
from hedgerow._analysis.outcome_tables import Outcomes, OutcomeTable
from hedgerow._analysis.positive_class import find_positive_index
from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.dataset import Dataset
from hedgerow._table.summary import Summary
from hedgerow._utils.param_validation import require_integer


def lift(
    model: Estimator, X: Any, y: Any, sample_weight: Any = None, *, bins: int = 10, positive: Any = None
) -> OutcomeTable:
    """Return the actual and expected outcomes of `X` and `y`, in bins of the prediction that have about equal weight.

    Under a log link, a row's exposure is its ``exposure_column`` times the exponential of its ``offset_column``. The
    rows are then sorted by their prediction for one unit of exposure, and the bins have about equal exposure.

    Parameters
    ----------
    model : a regressor that predicts a mean, or a classifier of two classes that has `predict_proba`
    X, y, sample_weight
        The rows to evaluate. Use rows that the model has not seen.
    bins : int
        The maximum number of bins. Rows with equal predictions are never separated.
    positive : one of the model's classes, optional
        The class whose frequency is the outcome. The default is ``classes_[1]``.

    Returns
    -------
    OutcomeTable
        For each ``bin``, in ascending order: its ``support`` or ``exposure``, the ``actual`` and ``expected`` outcomes
        for one unit of that, their ``ratio``, and the ``lift``, which is ``actual`` relative to that of all the rows.
    """
    require_integer(1).check(bins, "bins", "lift")
    dataset = _read_rows(model, X, y, sample_weight, "lift")
    return _compute_outcomes(model, X, dataset, positive).tabulate_lift(bins)


def actual_vs_expected(
    model: Estimator,
    X: Any,
    y: Any,
    column: str | int,
    sample_weight: Any = None,
    *,
    bins: int = 10,
    positive: Any = None,
) -> OutcomeTable:
    """Return the actual and expected outcomes of `X` and `y`, by the levels or quantiles of the model's input `column`.

    The other parameters and the result are those of `lift`, without the ``lift``. Missing values have one more bin.
    If there are more levels than `bins`, those of the least weight share the last.
    """
    require_integer(1).check(bins, "bins", "actual_vs_expected")
    dataset = _read_rows(model, X, y, sample_weight, "actual_vs_expected")
    schema = dataset.schema
    index = schema.find_index(column, "column")
    values = read_column_values(dataset.table, index)
    outcomes = _compute_outcomes(model, X, dataset, positive)
    return outcomes.tabulate_by_column(schema.labels[index], schema.get_column(index), values, bins)


def interval_coverage(
    model: Estimator, X: Any, y: Any, sample_weight: Any = None, *, coverages: Sequence[float] | None = None
) -> Summary:
    """Measure the prediction intervals of `model` on `X` and `y`, which should be rows that it has not seen.

    Parameters
    ----------
    model : a regressor that has `predict_interval`, or a booster of several quantiles
        The intervals of several quantiles are their pairs: the first with the last, and so on.
    X, y, sample_weight
    coverages : list of float, optional
        The arguments for `predict_interval`. The default is those of 0.5, 0.8, 0.9 and 0.95 that the model supports.

    Returns
    -------
    Summary
        For each ``nominal`` coverage: the fraction of the rows within the interval as its ``coverage``, the fractions
        ``below`` and ``above`` it, and its ``mean_width`` and ``median_width``.
    """
    if coverages is not None and (np.ndim(coverages) != 1 or not len(coverages)):
        raise ValueError(f"coverages must be a list of at least one number, but it is {coverages!r}.")
    dataset = _read_rows(model, X, y, sample_weight, "interval_coverage")
    return tabulate_intervals(model, X, dataset.y, dataset.weights, coverages)


def _read_rows(model: Estimator, X: Any, y: Any, sample_weight: Any, caller: str) -> Dataset:
    get_fitted_model(model, caller)
    if get_prediction_spec(model).ndcg_at:
        raise ValueError(f"{caller} needs predictions of y, and a ranker's scores only order the rows of a query.")
    check_index_alignment(X, y=y, sample_weight=sample_weight)
    return make_evaluation_dataset(model, encode_for_model(model, X), y, sample_weight)


def _compute_outcomes(model: Estimator, X: Any, dataset: Dataset, positive: Any) -> Outcomes:
    positive_index = find_positive_index(model.classes_.tolist() if dataset.classes else [], positive, "positive")
    return Outcomes.from_evaluation(Evaluation.from_model(model, X, dataset), positive_index)
