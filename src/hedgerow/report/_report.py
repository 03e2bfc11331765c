"""Assembles the report on one model from its sections."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from hedgerow import __version__
from hedgerow._analysis.derived_features import list_free_text_columns
from hedgerow._analysis.evaluation import GIVEN_ROWS_BASIS, OUT_OF_BAG_BASIS, Evaluation
from hedgerow._analysis.formatting import format_level
from hedgerow._analysis.holdout import FoldFit, evaluate_given_rows
from hedgerow._analysis.inputs import encode_for_model, make_evaluation_dataset
from hedgerow._analysis.interval_coverage import sample_intervals
from hedgerow._analysis.overview import format_size
from hedgerow._analysis.positive_class import find_positive_index
from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._analysis.screening import screen_evaluation_columns
from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.dataset import Dataset
from hedgerow._table.summary import Summary
from hedgerow._wrappers.adapter import to_estimator
from hedgerow.explain._scorecard_table import Scorecard
from hedgerow.report import _wrappers  # noqa: F401  # registers the sections of a wrapper
from hedgerow.report._additive import render_shape_functions, summarize_scorecard
from hedgerow.report._data_summary import summarize_data
from hedgerow.report._derived_features import DerivedFeatureSection
from hedgerow.report._importance import summarize_importances
from hedgerow.report._outcomes import summarize_outcomes
from hedgerow.report._partial_dependence import summarize_partial_dependence
from hedgerow.report._performance import summarize_performance
from hedgerow.report._rendering import HtmlTable, check_report_dependencies, write_page
from hedgerow.report._structure import summarize_structure, tabulate_parameters

_MAX_COMPARISON_ROWS = 20


def write(
    model: Any,
    X: Any,
    y: Any,
    path: str | os.PathLike[str],
    *,
    sample_weight: Any = None,
    title: str | None = None,
    positive: Any = None,
    groups: Any = None,
    scorecard: Any = None,
) -> None:
    """Write a self-contained HTML file to `path`: the scores of `model` on `X` and `y`, its importances and structure.

    Pass rows that the model has not seen. A forest or a bagging ensemble may be given its training rows, which it
    scores out of bag, or by cross-validation if they hold groups of related rows. The page names levels and shows
    ranges of the data, so it is as confidential as those.

    With two classes, the curves are for the class `positive`, which by default is ``model.classes_[1]``. Columns that
    look like a row ID or a leak of the target are named at the top of the page.

    A ranker needs `groups`, the query of each row. `scorecard` is a result of `explain.scorecard` for `model`, which
    replaces the one that a model without interactions gets by default.
    """
    model = to_estimator(model, "report.write")
    fitted_model = get_fitted_model(model, "report.write")
    if groups is not None and not get_prediction_spec(model).ndcg_at:
        raise ValueError(f"groups are the queries of a ranker, but model is a {type(model).__name__}.")
    if scorecard is not None and not (
        isinstance(scorecard, Scorecard) and scorecard._rule.model._model is fitted_model
    ):
        raise ValueError("scorecard must be a result of explain.scorecard for this fit of model.")
    check_report_dependencies()
    check_index_alignment(X, y=y, sample_weight=sample_weight, groups=groups)
    features = encode_for_model(model, X)
    X = features.source
    dataset = make_evaluation_dataset(model, features, y, sample_weight, groups)
    labels = model.classes_.tolist() if dataset.classes else []
    positive_index = find_positive_index(labels, positive, "positive")
    evaluation, fold_fit, group_warnings = evaluate_given_rows(model, X, y, dataset)
    series_name = getattr(y, "name", None)
    report = ModelReport(
        model=model,
        X=X,
        y=y,
        dataset=dataset,
        target_name="y" if series_name in (None, "") else str(series_name),
        positive_index=positive_index,
        evaluation=evaluation,
        fold_fit=fold_fit,
        warnings=[*screen_evaluation_columns(dataset, X, model._model.schema), *group_warnings],
        scorecard=scorecard,
    )
    report.write(path, title)


@dataclass(frozen=True)
class ComparisonSection:
    """The ranking from which the report's model was selected."""

    table: HtmlTable
    best_family: str

    @classmethod
    def from_summary(cls, ranking: Summary, best_family: str) -> Self:
        return cls(HtmlTable.from_summary(ranking, _MAX_COMPARISON_ROWS), best_family)


@dataclass(frozen=True, kw_only=True)
class ModelReport:
    """A fitted model with the rows and the evaluation that its report shows."""

    model: Estimator
    X: Any  # in the caller's container, with the model's column order
    y: Any
    dataset: Dataset  # `X` and `y`, as `encode_for_model` gives them: without derived features
    target_name: str
    positive_index: int | None
    evaluation: Evaluation
    fold_fit: FoldFit | None  # set if `evaluation` is from cross-validation
    warnings: Sequence[str]  # for the top of the page
    threshold: float | None = None  # the probability threshold that gave the labels of `evaluation`
    comparison: ComparisonSection | None = None
    scorecard: Scorecard | None = None  # by default, a model that can have one gets one

    def write(self, path: str | os.PathLike[str], title: str | None = None) -> None:
        """Compute every section, and write the page to `path`."""
        model = self.model
        dataset = self.dataset
        importance = summarize_importances(model, self.X, self.y, dataset, self.evaluation.basis, self.fold_fit)
        partial_dependence = None
        if len(self.evaluation.spec.quantiles) < 2:
            partial_dependence = summarize_partial_dependence(
                model, self.X, dataset, importance.ranked_columns, self.positive_index
            )
        schema = model._model.schema
        free_text_columns = list_free_text_columns(schema)
        free_text_names = set(schema.labels[free_text_columns])
        charted_columns = [name for name in importance.ranked_columns if name not in free_text_names]
        shape_figures = render_shape_functions(model, self.X, dataset)
        scorecard = None
        if shape_figures or self.scorecard is not None:
            scorecard = summarize_scorecard(model, self.X, self.y, dataset, self.positive_index, self.scorecard)
        positive_class = None if self.positive_index is None else format_level(model.classes_[self.positive_index])
        write_page(
            path,
            "report.html.jinja",
            GIVEN_ROWS_BASIS=GIVEN_ROWS_BASIS,
            OUT_OF_BAG_BASIS=OUT_OF_BAG_BASIS,
            title=str(title or f"Predicting {self.target_name}"),
            version=__version__,
            warnings=self.warnings,
            estimator_name=type(model).__name__,
            model_size=format_size(model._model),
            row_count=dataset.row_count,
            column_count=dataset.schema.n_columns - len(schema.offset_columns),
            offset_columns=[(schema.labels[item.index], item.is_exposure) for item in schema.offset_columns],
            evaluation=self.evaluation,
            positive_class=positive_class,
            threshold=self.threshold,
            comparison=self.comparison,
            performance=summarize_performance(self.evaluation, self.positive_index),
            outcomes=summarize_outcomes(self.evaluation, dataset, charted_columns),
            intervals=self._tabulate_intervals(),
            shape_figures=shape_figures,
            scorecard=scorecard,
            importance=importance,
            partial_dependence=partial_dependence,
            structure=summarize_structure(model, self.X, self.y, dataset.weights),
            derived_features=DerivedFeatureSection.from_model(model._model),
            parameters=tabulate_parameters(model),
            data_summary=summarize_data(dataset, self.target_name, free_text_columns, model._origin),
        )

    def _tabulate_intervals(self) -> HtmlTable | None:
        """Return the coverage of the model's intervals, unless it has none or these are its training rows."""
        if self.evaluation.basis == OUT_OF_BAG_BASIS:
            return None
        fit = self.fold_fit or FoldFit(self.model, self.evaluation.rows)
        table = sample_intervals(fit.model, self.X, self.dataset, fit.test_rows)
        return None if table is None else HtmlTable.from_summary(table, len(table["nominal"]))
