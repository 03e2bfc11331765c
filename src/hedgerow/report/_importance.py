"""The report's permutation feature importances."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgerow import explain, plot
from hedgerow._analysis.evaluation import OUT_OF_BAG_BASIS, Evaluation
from hedgerow._analysis.holdout import FoldFit
from hedgerow._analysis.overview import has_coefficients
from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._registry import METRICS
from hedgerow._table.containers import take_container_rows
from hedgerow._table.dataset import Dataset
from hedgerow._table.summary import Summary
from hedgerow.report._budget import choose_row_count
from hedgerow.report._rendering import SvgFigure, render_figure

_MAX_PERMUTED_COLUMNS = 60
_MAX_PERMUTED_ROWS = 5000
_MAX_SHAP_VALUE_COUNT = 2**22
_MAX_BAR_COUNT = 15
_TOP_COLUMN_COUNT = 3


@dataclass(frozen=True)
class ImportanceSection:
    """The feature importances of a model, and how they were measured."""

    method: str
    figure: SvgFigure
    ranked_columns: list[str]  # the most important first
    top_columns: list[str]  # the first few of those that have a positive importance


def summarize_importances(
    model: Estimator, X: Any, y: Any, dataset: Dataset, basis: str, fold_fit: FoldFit | None
) -> ImportanceSection:
    """Measure the importances of `model` on the same `basis` as its scores, with `fold_fit` if that is held-out."""
    if basis == OUT_OF_BAG_BASIS and len(model) > 1:
        table = model.oob_importances(X, y, dataset.weights)
        loss_name = "error rate" if dataset.classes else "mean squared error"
        method = f"The increase in each member's {loss_name} when one column is permuted, on its out-of-bag rows."
    elif fold_fit:
        table, method = _compute_permutation_importances(fold_fit.model, X, dataset, fold_fit.test_rows, "held-out")
    else:
        all_rows = np.arange(dataset.row_count)
        table, method = _compute_permutation_importances(model, X, dataset, all_rows, "of the given")
        method += " If the model was fitted on them, noise that it memorized also counts."

    order = np.argsort(-table["importance"], kind="stable")
    top_columns = [table["column"][index] for index in order[:_TOP_COLUMN_COUNT] if table["importance"][index] > 0]
    figure = render_figure(
        lambda ax: plot.importances(table, top=_MAX_BAR_COUNT, ax=ax),
        "The error bars show one standard error. Correlated columns divide their importance between them.",
        size=(5.6, 0.9 + 0.24 * min(_MAX_BAR_COUNT, len(order))),
    )
    return ImportanceSection(method, figure, list(table["column"][order]), top_columns)


def _compute_permutation_importances(
    model: Estimator, X: Any, dataset: Dataset, rows: Array, row_description: str
) -> tuple[Summary, str]:
    """Return the importances of `model` on a sample of `rows`, and a description that calls them `row_description`."""
    columns = np.delete(np.arange(dataset.schema.n_columns), model._model.schema.offset_indices)
    selection_note = ""
    if len(columns) > _MAX_PERMUTED_COLUMNS and (estimates := _estimate_importances(model, X, dataset)) is not None:
        columns = columns[np.argsort(-estimates[columns], kind="stable")[:_MAX_PERMUTED_COLUMNS]]
        selection_note = f" Only the {_MAX_PERMUTED_COLUMNS} columns that the model uses most were permuted."
    spec = get_prediction_spec(model)
    max_row_count = choose_row_count(model._model, 3 * max(1, len(columns)), _MAX_PERMUTED_ROWS)
    rows = _sample_rows(dataset, rows, max_row_count, keeps_queries=bool(spec.ndcg_at))
    X = take_container_rows(X, rows)

    def compute_negative_brier_score(model: Estimator, X_permuted: Any, _: None) -> float:
        is_true_class = np.array(model.classes_, object) == dataset.classes[0][dataset.y[rows], None].astype(object)
        squared_errors = ((model.predict_proba(X_permuted) - is_true_class) ** 2).sum(axis=1)
        return -float(np.average(squared_errors, weights=dataset.weights[rows]))

    def compute_accuracy(model: Estimator, X_permuted: Any, _: None) -> float:
        return Evaluation.from_model(model, X_permuted, dataset, rows).compute_metrics()["accuracy"]

    scorer: Callable[..., float]
    if not dataset.classes:
        scorer, loss_name = _make_regression_scorer(Evaluation.from_model(model, X, dataset, rows))
    elif hasattr(model, "predict_proba"):
        scorer = compute_negative_brier_score
        loss_name = "Brier score (the squared error of the probabilities)"
    else:
        scorer = compute_accuracy
        loss_name = "error rate"
    repeat_count = 3 if len(rows) > 500 else 8
    groups = dataset.constraints.take_rows(rows).groups if spec.ndcg_at else None
    table = explain.importances(
        model, X, None, groups=groups, scoring=scorer, n_repeats=repeat_count, columns=columns.tolist()
    )
    method = f"The increase in the {loss_name} when one column is permuted, on {len(rows):,} {row_description} rows."
    return table, method + selection_note


def _sample_rows(dataset: Dataset, rows: Array, max_count: int, keeps_queries: bool) -> Array:
    """Return about `max_count` of the weighted `rows` of `dataset`: with `keeps_queries`, whole groups of them."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(rows[dataset.weights[rows] > 0])
    if not keeps_queries or len(rows) <= max_count:
        return rows[:max_count]
    assert dataset.constraints.groups is not None
    queries = dataset.constraints.groups[rows]
    is_relevant = np.bincount(queries, dataset.y[rows]) > 0  # NDCG is undefined for the other queries
    ranks = rng.permutation(len(is_relevant))[queries] + len(is_relevant) * ~is_relevant[queries]
    return rows[ranks <= np.sort(ranks)[max_count - 1]]


def _make_regression_scorer(evaluation: Evaluation) -> tuple[Callable[..., float], str]:
    """Return a scorer for the rows of `evaluation`, and the name of the loss that it negates.

    That is the model's own loss if it has a metric, and otherwise the root mean squared error.
    """
    metric = next(name for name in evaluation.compute_metrics() if name != "r2")
    sign = 1 if METRICS[metric].greater_is_better else -1

    def compute_score(model: Estimator, X_permuted: Any, _: None, groups: Any = None) -> float:
        y_pred = model.predict(X_permuted).reshape(evaluation.y_pred.shape)
        return sign * replace(evaluation, y_pred=y_pred).compute_metrics().get(metric, np.nan)

    return compute_score, "loss 1 - NDCG" if metric == "ndcg" else METRICS[metric].display_name


def _estimate_importances(model: Estimator, X: Any, dataset: Dataset) -> Floats | None:
    """Return a cheap estimate of each column's importance to `model`, or None if there is none."""
    if not has_coefficients(model._model):
        return getattr(model, "feature_importances_", None)
    values_per_row = model._model.schema.n_columns * len(model._model.weights)
    rows = np.random.default_rng(0).permutation(dataset.row_count)[: _MAX_SHAP_VALUE_COUNT // values_per_row + 20]
    shap_values = explain.shap_values(model, take_container_rows(X, rows)).values
    return shap_values.reshape(*shap_values.shape[:2], -1).std(axis=0).sum(axis=1)
