"""The report's sections on a model without interactions: its shape functions and its scorecard."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hedgerow import explain
from hedgerow._analysis.feature_shapes import NotAdditiveError
from hedgerow._base.estimator import Estimator
from hedgerow._table.dataset import Dataset
from hedgerow._table.summary import Summary
from hedgerow.explain._scorecard import explain_scorecard_rejection
from hedgerow.explain._scorecard_table import Scorecard
from hedgerow.plot._shape_functions import ShapePanels
from hedgerow.report._rendering import HtmlTable, SvgFigure, render_figure

_MAX_PANEL_COUNT = 6
_MAX_COLUMN_COUNT = 1000
_MAX_SCORECARD_COLUMN_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class ScorecardSection:
    """A scorecard with its approximation errors and, if the rows have both classes, its validation on them."""

    is_given: bool  # otherwise it was built on the report's rows
    points: HtmlTable
    approximation: HtmlTable
    features: HtmlTable | None
    comparison: HtmlTable | None
    bands: HtmlTable | None


def render_shape_functions(model: Estimator, X: Any, dataset: Dataset) -> list[SvgFigure]:
    """Return a figure for each of the largest shape functions of `model`. There are none unless it is additive."""
    if dataset.schema.n_columns > _MAX_COLUMN_COUNT:
        return []
    try:
        panels = ShapePanels.from_model(model, X, dataset.weights, None, _MAX_PANEL_COUNT)
    except NotAdditiveError:
        return []
    return [render_figure(partial(panels.draw_panel, index), size=(3.7, 2.8)) for index in range(len(panels.curves))]


def summarize_scorecard(
    model: Estimator, X: Any, y: Any, dataset: Dataset, positive_index: int | None, card: Scorecard | None
) -> ScorecardSection | None:
    """Return the section for `card` or else for the default scorecard of the additive `model`, if it has one."""
    is_given = card is not None
    if not is_given and (explain_scorecard_rejection(model) or dataset.schema.n_columns > _MAX_SCORECARD_COLUMN_COUNT):
        return None
    weights = dataset.weights
    has_outcomes = len(dataset.classes[0]) == len(np.unique(dataset.y[weights > 0])) == 2
    if card is None:
        bad_class = model.classes_.tolist()[positive_index]
        card = explain.scorecard(model, X, y if has_outcomes else None, weights, bad_class=bad_class)
    points = Summary({name: values for name, values in card.items() if name not in ("column", "feature")})
    points.notes = card.notes
    return ScorecardSection(
        is_given=is_given,
        points=replace(_convert_table(points), exact_headings=("bin", "points")),
        approximation=_convert_table(card.approximation),
        features=_convert_table(card.features) if card.features else None,
        comparison=_convert_table(card.compare_with_model(X, y, weights)) if has_outcomes else None,
        bands=_convert_table(card.tabulate_bands(X, y, weights)) if has_outcomes else None,
    )


def _convert_table(table: Summary) -> HtmlTable:
    """Return all the rows of `table`, as a part of a scorecard would give wrong scores."""
    return HtmlTable.from_summary(table, len(next(iter(table.values()))))
