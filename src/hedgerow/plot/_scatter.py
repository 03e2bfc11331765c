"""Plots rows as points, colored by class."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hedgerow._analysis.inputs import infer_encoding, read_column_values
from hedgerow._analysis.palette import get_class_colors
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.schema import ColumnSpec, EncodedTable
from hedgerow._table.targets import read_labels
from hedgerow.plot._axes import add_legend, ensure_axes, finish_axes, label_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINT_COUNT = 20_000
MAX_LEGEND_ENTRIES = 20
_MAX_LARGE_MARKER_COUNT = 1000
_MARKERS = "os^DvP*X"


@dataclass(frozen=True)
class PlottedColumn:
    """The column of a table that one axis shows."""

    index: int
    name: str
    spec: ColumnSpec
    values: Floats  # encoded, for every row


def scatter(X: Any, y: Any, columns: Any = None, *, ax: Any = None) -> Any:
    """Plot two or three `columns` of `X`, by default the first two, with a color and a marker for each class of `y`.

    A row with a missing value in one of them is omitted. Beyond 20,000 rows, a uniform sample is drawn.
    """
    check_index_alignment(X, y=y)
    features = infer_encoding(X)
    defaults_to_3d = features.schema.n_columns == 3 or getattr(ax, "name", "") == "3d"
    plotted_columns = select_columns(features, columns, (2, 3), default_count=3 if defaults_to_3d else 2)
    is_3d = len(plotted_columns) == 3
    ax = ensure_axes(ax, projection="3d" if is_3d else None)
    if (ax.name == "3d") != is_3d:
        raise ValueError("Three columns need axes made with projection='3d', and two need 2D axes.")
    labels = read_labels(y, features.table.shape[0])
    divisors = label_axes(ax, plotted_columns)
    draw_points(ax, plotted_columns, divisors, labels.classes[0], labels.codes[0])
    if is_3d:
        ax.set_box_aspect(None, zoom=0.88)  # otherwise the last axis's label is clipped
        ax.tick_params(labelsize="small", pad=0)
    return finish_axes(ax)


def select_columns(
    features: EncodedTable, columns: Any, valid_counts: tuple[int, ...], default_count: int
) -> list[PlottedColumn]:
    """Return the `columns` of `features`, by default the first `default_count`. Their number is in `valid_counts`."""
    schema = features.schema
    if columns is None:
        columns = range(min(default_count, schema.n_columns))
    elif isinstance(columns, str):
        columns = [columns]
    indices = [schema.find_index(name, "columns") for name in columns]
    distinct_count = len(set(indices))
    if len(indices) not in valid_counts or distinct_count < len(indices):
        expected = " or ".join(map(str, valid_counts))
        raise ValueError(f"This plot needs {expected} different columns, but has {distinct_count}.")
    plotted_columns = []
    for index in indices:
        values = read_column_values(features.table, index)
        if np.isnan(values).all():
            raise ValueError(f"{schema.format_column_title(index)} has only missing values, so it cannot be plotted.")
        plotted_columns.append(PlottedColumn(index, schema.labels[index], schema.get_column(index), values))
    return plotted_columns


def label_axes(ax: Axes, columns: list[PlottedColumn]) -> list[float]:
    """Label an axis of `ax` for each of `columns`, and return the divisors from their values to coordinates."""
    return [
        label_axis(getattr(ax, f"{axis_name}axis"), column.name, column.spec, column.values)
        for axis_name, column in zip("xyz", columns, strict=False)
    ]


def draw_points(
    ax: Axes, columns: list[PlottedColumn], divisors: list[float], classes: Array, class_indices: Array
) -> None:
    """Draw a sample of the rows of `columns` on `ax`. `class_indices` holds each row's index in `classes`."""
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(len(class_indices))[:MAX_POINT_COUNT])
    points = np.array([column.values[rows] / divisor for column, divisor in zip(columns, divisors, strict=True)])
    for coordinates, column in zip(points, columns, strict=True):
        jitter = rng.uniform(-0.2, 0.2, len(rows))
        if column.spec.has_levels:  # otherwise the rows of a level hide each other
            coordinates += jitter
    is_complete = ~np.isnan(points).any(axis=0)

    has_large_markers = len(rows) <= _MAX_LARGE_MARKER_COUNT
    style: dict[str, Any]
    if has_large_markers:
        style = {"s": 22, "edgecolors": "white", "linewidths": 0.4}
    else:
        style = {"s": 6, "linewidths": 0, "alpha": 0.5, "rasterized": True}
    handles = []
    for class_index, color in enumerate(get_class_colors(len(classes))):
        class_points = points[:, (class_indices[rows] == class_index) & is_complete]
        handles.append(ax.scatter(*class_points, color=color, marker=_MARKERS[class_index % len(_MARKERS)], **style))
    if len(classes) <= MAX_LEGEND_ENTRIES:
        add_legend(ax, handles, classes, ncols=1 + len(classes) // 9, markerscale=1 if has_large_markers else 2)
