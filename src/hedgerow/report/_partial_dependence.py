"""The report's partial dependence plots."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hedgerow._analysis.derived_features import list_free_text_columns
from hedgerow._analysis.grids import GridAxis, make_grid_axis
from hedgerow._analysis.inputs import read_column_values
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import EncodedTable
from hedgerow.explain._partial_dependence import PartialDependence, compute_partial_dependence
from hedgerow.plot._partial_dependence import draw_curves
from hedgerow.report._budget import choose_row_count
from hedgerow.report._performance import select_plotted_classes
from hedgerow.report._rendering import SvgFigure, render_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_COLUMN_COUNT = 6
_MAX_LEVEL_COUNT = 12
_MAX_QUANTILE_COUNT = 24
_MAX_ROW_COUNT = 400


@dataclass(frozen=True)
class PartialDependenceSection:
    """A figure for each of the most important columns, averaged over `row_count` rows."""

    figures: list[SvgFigure]
    row_count: int
    max_level_count: int = _MAX_LEVEL_COUNT


def summarize_partial_dependence(
    model: Estimator, X: Any, dataset: Dataset, ranked_columns: list[str], positive_index: int | None
) -> PartialDependenceSection | None:
    """Plot the partial dependence of `model` on the first `ranked_columns` that are not free text.

    Return None if those are all constant.
    """
    free_text_names = set(dataset.schema.labels[list_free_text_columns(model._model.schema)])
    column_names = [name for name in ranked_columns if name not in free_text_names]
    grid_axes = _make_grid_axes(dataset, column_names[:_MAX_COLUMN_COUNT])
    if not grid_axes:
        return None
    row_count = choose_row_count(model._model, _MAX_QUANTILE_COUNT * len(grid_axes), _MAX_ROW_COUNT)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(dataset.weights))[:row_count]
    if dataset.classes:
        outputs = select_plotted_classes(len(model.classes_), dataset.y, positive_index)
    else:
        outputs = np.zeros(1, np.intp)
    features = EncodedTable(dataset.schema, dataset.table, X)
    results = [compute_partial_dependence(model, features, [axis], rows, dataset.weights[rows]) for axis in grid_axes]
    y_limits = _compute_shared_limits(results, outputs)
    figures = [render_figure(partial(_draw_figure, result, outputs, y_limits), size=(3.7, 2.8)) for result in results]
    return PartialDependenceSection(figures, len(rows))


def _make_grid_axes(dataset: Dataset, column_names: list[str]) -> list[GridAxis]:
    """Return an axis for each of `column_names` that has more than one value in `dataset`."""
    index_by_name = {name: index for index, name in enumerate(dataset.schema.labels)}
    grid_axes = []
    for name in column_names:
        index = index_by_name[name]
        column = dataset.schema.get_column(index)
        max_size = _MAX_LEVEL_COUNT if column.has_levels else _MAX_QUANTILE_COUNT
        axis = make_grid_axis(index, column, read_column_values(dataset.table, index), max_size)
        if len(axis.values) > 1:
            grid_axes.append(axis)
    return grid_axes


def _compute_shared_limits(results: list[PartialDependence], outputs: Array) -> tuple[float, float]:
    means = np.concatenate([result._means[:, outputs] for result in results])
    padding = 0.06 * (np.ptp(means) or abs(means.min()) or 1)
    return means.min() - padding, means.max() + padding


def _draw_figure(result: PartialDependence, outputs: Array, y_limits: tuple[float, float], ax: Axes) -> None:
    draw_curves(ax, result, outputs)
    ax.set_ylim(y_limits)
