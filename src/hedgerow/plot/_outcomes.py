"""Plots actual against expected outcomes: by the prediction, which is a lift chart, or by a column."""

from typing import Any

import numpy as np

from hedgerow import explain
from hedgerow._analysis.outcome_tables import OutcomeTable
from hedgerow._analysis.palette import get_class_colors
from hedgerow.plot._axes import add_legend, draw_support_bars, ensure_axes, escape_mathtext, finish_axes, set_text_ticks


def lift(source: Any, X: Any = None, y: Any = None, *, ax: Any = None) -> Any:
    """Plot the actual and expected outcomes in ascending bins of the prediction. Gray bars show the bins' weights.

    `source` is a table from `explain.lift`, or a model to pass to it with `X` and `y`.
    """
    table = source if X is None else explain.lift(source, X, y)
    _check_table(table, "lift", "X and y")
    labels = [str(number) for number in range(1, len(table["bin"]) + 1)]
    return _draw_outcomes(table, labels, "bin of the prediction, from the lowest", ax)


def actual_vs_expected(source: Any, X: Any = None, y: Any = None, column: Any = None, *, ax: Any = None) -> Any:
    """Plot the actual and expected outcomes by the levels or quantiles of a column. Gray bars show their weights.

    `source` is a table from `explain.actual_vs_expected`, or a model to pass to it with `X`, `y` and `column`.
    """
    table = source if X is None else explain.actual_vs_expected(source, X, y, column)
    _check_table(table, "actual_vs_expected", "X, y and column")
    return _draw_outcomes(table, [escape_mathtext(text, 24) for text in table["bin"]], table.grouping, ax)


def _check_table(table: object, name: str, arguments: str) -> None:
    if not isinstance(table, OutcomeTable):
        raise TypeError(f"{name} takes a table from explain.{name}, or a model with {arguments}.")


def _draw_outcomes(table: OutcomeTable, labels: list[str], x_label: str, ax: Any) -> Any:
    """Draw `table` on `ax`, with `labels` for its bins."""
    ax = ensure_axes(ax)
    coordinates = np.arange(len(labels))
    draw_support_bars(
        ax,
        np.linspace(-0.5, len(labels) - 0.5, len(labels) + 1),
        table["exposure" if "exposure" in table else "support"],
    )
    handles = []
    for name, color, marker in zip(("actual", "expected"), get_class_colors(2), "os", strict=True):
        handles += ax.plot(coordinates, table[name], color=color, marker=marker, markersize=4, lw=1)
    set_text_ticks(ax.xaxis, coordinates, labels)
    ax.set(xlabel=escape_mathtext(x_label, 48), ylabel=escape_mathtext(table.unit), xlim=(-0.5, len(labels) - 0.5))
    add_legend(ax, handles, ["actual", "expected"])
    return finish_axes(ax)
