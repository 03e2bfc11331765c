"""Plots partial dependence: as curves for one column, and as a heat map for two."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hedgerow import explain
from hedgerow._analysis.palette import get_class_colors
from hedgerow._analysis.positive_class import DEFAULT_POSITIVE_INDEX
from hedgerow._jit.typing import Array, Floats
from hedgerow.explain._partial_dependence import PartialDependence
from hedgerow.plot._axes import add_legend, ensure_axes, escape_mathtext, finish_axes, label_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CURVE_COUNT = 200  # of individual rows
_MAX_OUTPUT_COUNT = 12


def partial_dependence(
    source: Any,
    X: Any = None,
    column: Any = None,
    *,
    individual: bool | int = False,
    centered: bool = False,
    output: Any = None,
    ax: Any = None,
) -> Any:
    """Plot the partial dependence on one column as a curve for each output, or on two columns as a heat map.

    Parameters
    ----------
    source : PartialDependence or model
        The result of `explain.partial_dependence`, or a model to pass to it with `X`, `column` and `individual`.
    individual : bool or int
        Whether to draw thin individual conditional expectation (ICE) curves, or their number. At most 200 are drawn.
        A `source` that has such curves always shows them.
    centered : bool
        Whether to subtract from each curve its first value, so that curves differ only by interactions.
    output : optional
        The class label or the index of the target to plot. The default is the second of two classes, and otherwise all.
    """
    if isinstance(source, PartialDependence):
        if X is not None or column is not None or (individual and source.individual is None):
            raise ValueError("With a PartialDependence, pass X, column and individual to explain.partial_dependence.")
        result = source
    elif X is None or column is None:
        raise TypeError("partial_dependence takes the result of explain.partial_dependence, or a model, X and column.")
    else:
        curve_count = _MAX_CURVE_COUNT if individual is True else individual
        result = explain.partial_dependence(source, X, column, individual=curve_count)
    if len(result.columns) == 1:
        outputs = _select_outputs(result, output, _MAX_OUTPUT_COUNT)
        return draw_curves(ensure_axes(ax), result, outputs, centered)
    if individual or centered:
        raise ValueError("individual and centered apply to one column, and there are two.")
    outputs = _select_outputs(result, output, 1)
    return _draw_heat_map(ensure_axes(ax), result, outputs)


def _select_outputs(result: PartialDependence, output: Any, max_count: int) -> Array:
    """Return the indices of the outputs of `result` to plot. There may be `max_count`."""
    names = result.output_names or ["0"]
    listed_names = ", ".join(map(repr, names[:_MAX_OUTPUT_COUNT])) + (", ..." if len(names) > _MAX_OUTPUT_COUNT else "")
    if output is not None:
        labels = result._classes[0].tolist() if len(result._classes) == 1 else []
        if output not in labels and str(output) not in names:
            raise ValueError(f"output must be one of {listed_names}, but it is {output!r}.")
        return np.array([labels.index(output) if output in labels else names.index(str(output))])
    if len(result._classes) == 1 and len(names) == 2:
        return np.array([DEFAULT_POSITIVE_INDEX])
    if len(names) > max_count:
        raise ValueError(f"This plot cannot show {len(names)} outputs. Set output to one of {listed_names}.")
    return np.arange(len(names))


def draw_curves(ax: Axes, result: PartialDependence, outputs: Array, is_centered: bool = False) -> Axes:
    """Draw the `outputs` of the one-column `result` on `ax`. Unordered levels are sorted by the first one's mean."""
    column = result._schema.get_column(result._axes[0].column_index)
    coordinates, order = _label_grid_axis(ax.xaxis, result, 0, result._means[:, outputs[0]])
    means = result._means[order][:, outputs]
    curves = result._curves[:: max(1, -(-len(result.rows) // _MAX_CURVE_COUNT))][:, order][:, :, outputs]
    if is_centered:
        means = means - means[:1]
        curves = curves - curves[:, :1]
    style: dict[str, Any] = {"marker": "."}
    if column.has_levels:
        style = {"ls": "none", "marker": "o"}
        ax.set_xlim(-0.5, len(order) - 0.5)
    if len(curves):
        style |= {"lw": 2.5, "markersize": 10, "markeredgecolor": "white"}
    handles = []
    for index, color in enumerate(get_class_colors(len(outputs))):
        if len(curves):
            ax.plot(coordinates, curves[:, :, index].T, color=color, lw=0.6, alpha=0.18)
        handles += ax.plot(coordinates, means[:, index], color=color, zorder=3, **style)
    if len(outputs) > 1:
        assert result.output_names is not None
        add_legend(ax, handles, [result.output_names[output] for output in outputs])
    ax.set_ylabel(("change in " if is_centered else "") + _format_value_label(result, outputs))
    ax.grid(axis="y", color="#e4e7eb")
    return finish_axes(ax)


def _draw_heat_map(ax: Axes, result: PartialDependence, outputs: Array) -> Axes:
    """Draw the single one of `outputs` of the two-column `result` on `ax`, with the first column on the x axis."""
    means = result._means[:, :, outputs[0]]
    x_coordinates, x_order = _label_grid_axis(ax.xaxis, result, 0, means.mean(axis=1))
    y_coordinates, y_order = _label_grid_axis(ax.yaxis, result, 1, means.mean(axis=0))
    mesh = ax.pcolormesh(_compute_edges(x_coordinates), _compute_edges(y_coordinates), means[x_order][:, y_order].T)
    colorbar = ax.figure.colorbar(mesh, ax=ax, label=_format_value_label(result, outputs))
    finish_axes(colorbar.ax)
    return finish_axes(ax)


def _compute_edges(coordinates: Floats) -> Floats:
    """Return the boundaries of the cells around the ascending `coordinates`."""
    if len(coordinates) == 1:
        return coordinates + np.array([-0.5, 0.5])
    padded = np.pad(coordinates, 1, "reflect", reflect_type="odd")
    return (padded[:-1] + padded[1:]) / 2


def _label_grid_axis(axis: Any, result: PartialDependence, index: int, sort_keys: Floats) -> tuple[Floats, Array]:
    """Label `axis` for column `index` of `result`. Return the coordinates, and the index of the value at each one.

    Unordered levels are sorted by `sort_keys`.
    """
    grid_axis = result._axes[index]
    values = grid_axis.values
    name = result.columns[index]
    column = result._schema.get_column(grid_axis.column_index)
    order = np.argsort(sort_keys, kind="stable") if column.kind == "category" else np.arange(len(values))
    if column.has_levels:
        label_axis(axis, name, column, values, values[order])
        return np.arange(float(len(values))), order
    divisor = label_axis(axis, name, column, values)
    if column.kind != "date":
        axis.get_major_locator().set_params(nbins=5)
    if column.kind == "number" and (values % 1 == 0).all():
        axis.get_major_locator().set_params(integer=True)
    return values / divisor, order


def _format_value_label(result: PartialDependence, outputs: Array) -> str:
    label = "prediction"
    if result._classes:
        label = "probability" if result.method == "predict_proba" else "fraction predicted"
    if result.output_names is None or len(outputs) > 1:
        return label
    return f"{label}: {escape_mathtext(result.output_names[outputs[0]], 18)}"
