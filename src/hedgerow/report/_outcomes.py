"""The report's section on actual and expected outcomes, for models of counts and amounts."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hedgerow import plot
from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.inputs import read_column_values
from hedgerow._analysis.outcome_tables import Outcomes, OutcomeTable
from hedgerow._analysis.palette import MUTED, get_class_colors
from hedgerow._jit.typing import Floats
from hedgerow._table.dataset import Dataset
from hedgerow.plot._axes import finish_axes
from hedgerow.report._rendering import HtmlTable, SvgFigure, render_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BIN_COUNT = 10
_MAX_COLUMN_COUNT = 6
_CURVE_POINT_COUNT = 300


@dataclass(frozen=True)
class OutcomeSection:
    """The lift chart and the Lorenz curve, and a chart for each of the most important columns."""

    lift_figures: list[SvgFigure]
    lift_table: HtmlTable
    column_figures: list[SvgFigure]


def summarize_outcomes(evaluation: Evaluation, dataset: Dataset, column_names: list[str]) -> OutcomeSection | None:
    """Return the section for `evaluation`, which is of rows of `dataset`, or None unless it has a deviance.

    It has a chart for each of the first `column_names`.
    """
    if evaluation.spec.power is None:
        return None
    outcomes = Outcomes.from_evaluation(evaluation, None)
    lift_table = outcomes.tabulate_lift(_BIN_COUNT)
    caption = "Lift: a steeper line separates the rows better, and the two lines of a calibrated model agree."
    lift_figures = [render_figure(lambda ax: plot.lift(lift_table, ax=ax), caption)]
    if (outcomes.actual >= 0).all() and outcomes.actual.any():
        x, y = outcomes.compute_lorenz_curve()
        gini = 1 - 2 * np.trapezoid(y, x)
        caption = f"Lorenz curve. Its Gini index is {gini:z.3f}, and a random order follows the diagonal and has 0."
        lift_figures.append(render_figure(partial(_draw_lorenz_curve, x, y, outcomes.support_name), caption))

    column_figures = []
    for name in column_names[:_MAX_COLUMN_COUNT]:
        index = dataset.schema.labels.tolist().index(name)
        values = read_column_values(dataset.table, index)[evaluation.rows]
        table = outcomes.tabulate_by_column(name, dataset.schema.get_column(index), values, _BIN_COUNT)
        column_figures.append(render_figure(partial(_draw_column_outcomes, table)))
    return OutcomeSection(lift_figures, HtmlTable.from_summary(lift_table, _BIN_COUNT), column_figures)


def _draw_column_outcomes(table: OutcomeTable, ax: Axes) -> None:
    plot.actual_vs_expected(table, ax=ax)


def _draw_lorenz_curve(x: Floats, y: Floats, support_name: str, ax: Axes) -> None:
    grid = np.linspace(0, 1, _CURVE_POINT_COUNT)
    ax.plot(grid, np.interp(grid, x, y), color=get_class_colors(1)[0])
    ax.plot([0, 1], [0, 1], color=MUTED, ls=":", lw=1)
    ax.set(xlabel=f"fraction of the {support_name}, lowest first", ylabel="fraction of the actual total")
    finish_axes(ax)
