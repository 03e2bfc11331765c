"""Plots the decision regions of a classifier in the plane of two columns."""

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from hedgerow._analysis.grids import GridAxis, make_grid_axis, make_plane_grid
from hedgerow._analysis.inputs import encode_for_model, infer_encoding
from hedgerow._analysis.palette import INK, MUTED, get_class_colors, tint_color
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Bools, Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.targets import read_labels
from hedgerow._utils.param_validation import require_integer
from hedgerow.plot._axes import add_legend, ensure_axes, finish_axes
from hedgerow.plot._scatter import (
    MAX_LEGEND_ENTRIES,
    MAX_POINT_COUNT,
    PlottedColumn,
    draw_points,
    label_axes,
    select_columns,
)
from hedgerow.svm._diagnostics import DiagnosticsMixin
from hedgerow.svm._model import KernelModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARGIN_TOLERANCE = 1e-3


def decision_boundary(
    model: Any, X: Any, y: Any = None, columns: Any = None, *, resolution: int = 200, ax: Any = None
) -> Any:
    """Color the plane of two columns by the class that any fitted classifier predicts there.

    Parameters
    ----------
    model : classifier
        hedgerow's SVMs also show their margins, dashed, and their support vectors, circled.
    X, y
        `X` sets the extent of the plane. With `y`, the rows are drawn too.
    columns : two names or indices, optional
        By default the first two. Any others are held at their median or most frequent level, so the regions are a
        slice.
    resolution : int
        The number of grid points along each axis.
    """
    check_index_alignment(X, y=y)
    classes = getattr(model, "classes_", None)
    if not isinstance(classes, np.ndarray):
        raise TypeError(
            f"decision_boundary takes a fitted classifier with one output, not this {type(model).__name__}."
        )
    require_integer(2, 2000).check(resolution, "resolution", "decision_boundary")
    features = encode_for_model(model, X) if isinstance(model, Estimator) else infer_encoding(X)
    plotted_columns = select_columns(features, columns, (2,), default_count=2)
    ax = ensure_axes(ax)
    divisors = label_axes(ax, plotted_columns)

    x_axis, y_axis = (_make_plane_axis(column, resolution) for column in plotted_columns)
    grid = make_plane_grid(features, x_axis, y_axis)
    x_centers = x_axis.values / divisors[0]
    y_centers = y_axis.values / divisors[1]
    x_edges = _compute_mesh_edges(x_centers)
    y_edges = _compute_mesh_edges(y_centers)
    grid_shape = (len(y_centers), len(x_centers))
    class_order = np.argsort(classes)
    predicted_indices = class_order[np.searchsorted(classes[class_order], np.ravel(model.predict(grid)))]
    hex_colors = [tint_color(color, 0.25) for color in get_class_colors(len(classes))]
    rgb_colors = np.array([list(bytes.fromhex(color.removeprefix("#"))) for color in hex_colors], np.uint8)
    ax.pcolormesh(x_edges, y_edges, rgb_colors[predicted_indices.reshape(grid_shape)], rasterized=True)

    if isinstance(model, DiagnosticsMixin):
        if min(grid_shape) > 1:
            _draw_margins(ax, model, grid, x_centers, y_centers)
        vectors = _find_support_vectors(model, features.source, y, plotted_columns) / np.array(divisors)[:, None]
        ax.scatter(*vectors[:, :MAX_POINT_COUNT], s=70, facecolors="none", edgecolors=INK, linewidths=0.6, zorder=3)
    if y is None:
        patches = [ax.fill([], [], color=color)[0] for color in hex_colors[:MAX_LEGEND_ENTRIES]]
        add_legend(ax, patches, classes[:MAX_LEGEND_ENTRIES])
    else:
        labels = read_labels(y, features.table.shape[0]).recode([classes])
        draw_points(ax, plotted_columns, divisors, classes, labels.codes[0])
    ax.set(xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]])
    if features.schema.n_columns > 2:
        ax.set_title("other columns at typical values", loc="right", fontsize="small", color=MUTED)
    return finish_axes(ax)


def _make_plane_axis(column: PlottedColumn, resolution: int) -> GridAxis:
    """Return up to `resolution` values for `column`: evenly spaced ones if it is numeric, or else observed ones."""
    if column.spec.kind != "number":
        return make_grid_axis(column.index, column.spec, column.values, resolution)
    minimum = np.nanmin(column.values)
    maximum = np.nanmax(column.values)
    padding = 0.06 * (maximum - minimum) or 0.5
    return GridAxis(column.index, np.linspace(minimum - padding, maximum + padding, resolution))


def _compute_mesh_edges(centers: Floats) -> Floats:
    """Return the midpoints between `centers`, and an edge at each end."""
    if len(centers) == 1:
        return centers + np.array([-0.5, 0.5])
    padded = np.concatenate([2 * centers[:1] - centers[1], centers, 2 * centers[-1:] - centers[-2]])
    return padded[:-1] / 2 + padded[1:] / 2


def _draw_margins(ax: Axes, model: DiagnosticsMixin, grid: Any, x_centers: Floats, y_centers: Floats) -> None:
    """Draw the contours at which each decision function of the SVM `model` is -1, 0 and 1 on the rows of `grid`."""
    decision_values = model._predict_decision_values(grid).T.reshape(-1, len(y_centers), len(x_centers))
    class_count = len(model.classes_)
    is_one_vs_one = isinstance(model._model, KernelModel) and class_count > 2
    for index, values in enumerate(decision_values):
        if is_one_vs_one:
            values = np.ma.masked_where(_find_dominated_points(decision_values, index, class_count), values)
        for level in (-1, 0, 1):
            if np.ma.count(values) and values.min() < level < values.max():
                width, style = (1, "-") if level == 0 else (0.7, "--")
                ax.contour(x_centers, y_centers, values, [level], colors=INK, linewidths=width, linestyles=style)


def _find_dominated_points(decision_values: Floats, pair_index: int, class_count: int) -> Bools:
    """Return where a third class beats a class of the pair at `pair_index`, given each pair's `decision_values`."""
    pairs = list(combinations(range(class_count), 2))
    pair = pairs[pair_index]
    is_dominated = np.zeros(decision_values.shape[1:], np.bool_)
    for (first_class, second_class), values in zip(pairs, decision_values, strict=True):
        if (first_class in pair) != (second_class in pair):
            is_dominated |= (values > 0) != (first_class in pair)
    return is_dominated


def _find_support_vectors(model: DiagnosticsMixin, X: Any, y: Any, columns: list[PlottedColumn]) -> Floats:
    """Return the (2, n_vectors) encoded values of the support vectors of `model` in `columns`.

    A linear SVM stores none, so they are the rows of `X` and `y` that lie on or inside a margin.
    """
    fitted_model = model._model
    if isinstance(fitted_model, KernelModel):
        return _decode_support_vectors(fitted_model, columns)
    if y is None:
        return np.zeros((2, 0))
    margins = [model.margins(X, y, index)["functional"] for index in range(len(fitted_model.weights))]
    is_support_vector = np.min(margins, axis=0) <= 1 + _MARGIN_TOLERANCE
    return np.array([column.values[is_support_vector] for column in columns])


def _decode_support_vectors(model: KernelModel, columns: list[PlottedColumn]) -> Floats:
    """Return the values of the stored support vectors of `model` in `columns`, undoing any one-hot encoding."""
    assert model.vectors is not None
    vectors = model.vectors.to_array(True)
    first_term = model.encoder.term_offsets
    decoded_columns = []
    for column in columns:
        terms = vectors[:, first_term[column.index] : first_term[column.index + 1]]
        if column.index in model.encoder.categorical_columns:
            codes_from_one = terms @ np.arange(1.0, terms.shape[1] + 1)
            decoded_columns.append(np.where(codes_from_one > 0, codes_from_one - 1, np.nan))
        else:
            decoded_columns.append(terms.toarray().ravel())
    return np.array(decoded_columns)
