"""Plots the shape functions of a model without interactions, with one panel for each feature."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hedgerow._analysis.feature_shapes import FeatureShape, decompose_model
from hedgerow._analysis.inputs import ColumnReader, read_weighted_features
from hedgerow._analysis.palette import MUTED, get_class_colors
from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.schema import Schema
from hedgerow._utils.optional_imports import import_optional
from hedgerow._utils.param_validation import require_integer
from hedgerow.explain._shape_functions import get_raw_method_name, list_output_names
from hedgerow.plot._axes import add_legend, draw_support_bars, escape_mathtext, finish_axes, label_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEVEL_COUNT = 15
_MAX_OUTPUT_COUNT = 8
_HISTOGRAM_BIN_COUNT = 30
_TAIL_FRACTION = 0.005  # of the rows, on each side, that an axis excludes
_PANELS_PER_ROW = 3
_PANEL_SIZE = 3.7, 2.8
_Y_LABELS = {"predict": "contribution", "log(predict)": "contribution to the logarithm"}


def shape_functions(
    model: Any,
    X: Any = None,
    sample_weight: Any = None,
    *,
    columns: Iterable[str | int] | None = None,
    top: int = 9,
    ax: Any = None,
) -> Any:
    """Plot the `top` shape functions of `explain.shape_functions`, largest first, and return an array of their axes.

    `columns` selects input columns, each with the features that are derived from it, or derived features by name. With
    `X`, gray bars show the distribution of its rows, and the outermost 1% of a number's values are excluded. A linear
    model needs `X`. A dashed line is the contribution of a missing value: with `X`, only if the feature has one there.
    `ax` is one axes, or a sequence with one for each panel. The panels have the same vertical scale.
    """
    get_fitted_model(model, "shape_functions")
    require_integer(1).check(top, "top", "shape_functions")
    panels = ShapePanels.from_model(model, X, sample_weight, columns, top)
    panel_count = len(panels.curves)
    if not panel_count:
        raise ValueError("The model uses none of these columns, so there is no shape function to plot.")
    axes = _make_axes(panel_count) if ax is None else np.ravel(ax)
    if len(axes) < panel_count:
        raise ValueError(f"ax has {len(axes)} axes, but there are {panel_count} panels. Pass more, or a lower top.")
    for index in range(panel_count):
        panels.draw_panel(index, axes[index])
    return axes[:panel_count]


def _make_axes(panel_count: int) -> Array:
    column_count = min(panel_count, _PANELS_PER_ROW)
    row_count = math.ceil(panel_count / column_count)
    size = _PANEL_SIZE[0] * column_count, _PANEL_SIZE[1] * row_count
    figure = import_optional("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    return np.array([figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)])


@dataclass(frozen=True, kw_only=True)
class _ShapeCurve:
    """The visible part of the shape function of the feature at `column`."""

    column: int
    x: Floats  # level codes, or the numbers at the vertices of the line
    y: Floats  # (len(x), n_outputs)
    missing_y: Floats | None
    supports: Floats | None  # the weight of the rows at each level, or in each of equal bins from x[0] to x[-1]
    omitted_level_count: int = 0


@dataclass(frozen=True)
class ShapePanels:
    """The contents of the panels, which share their vertical scale."""

    schema: Schema
    curves: list[_ShapeCurve]
    output_names: list[Any]
    y_label: str

    @classmethod
    def from_model(
        cls, model: Estimator, X: Any, sample_weight: Any, columns: Iterable[str | int] | None, top: int
    ) -> Self:
        """Return the panels for the arguments of `shape_functions`."""
        schema = model._model.schema
        decomposition = decompose_model(model._model)
        shapes = decomposition.shapes if columns is None else _select_shapes(schema, decomposition.shapes, columns)
        if X is None and any(shape.slopes is not None for shape in shapes):
            raise ValueError("A linear model does not store the ranges of its columns. Pass X.")
        rows = None if X is None else read_weighted_features(model, X, sample_weight)
        shapes = sorted(shapes, key=lambda shape: -_measure_magnitude(shape, rows))[:top]
        output_names = list_output_names(model, len(decomposition.intercepts))
        y_label = _Y_LABELS.get(get_raw_method_name(model), "contribution")
        if model._model.classes and len(output_names) == 1:
            y_label += f" to {escape_mathtext(output_names[0], 18)}"
        curves = [_make_curve(schema, shape, rows) for shape in shapes]
        return cls(schema, curves, output_names[:_MAX_OUTPUT_COUNT], y_label)

    def draw_panel(self, index: int, ax: Axes) -> Axes:
        """Draw the panel at `index` on `ax`."""
        curve = self.curves[index]
        spec = self.schema.get_column(curve.column)
        name = self.schema.labels[curve.column]
        style: dict[str, Any] = {}
        if spec.has_levels:
            if curve.omitted_level_count:
                name += f" ({len(curve.x)} of {len(curve.x) + curve.omitted_level_count:,} levels)"
            label_axis(ax.xaxis, name, spec, curve.x, curve.x)
            coordinates = np.arange(float(len(curve.x)))
            limits = -0.5, len(curve.x) - 0.5
            style = {"ls": "none", "marker": "o", "markersize": 5}
        else:
            coordinates = curve.x / label_axis(ax.xaxis, name, spec, curve.x)
            limits = coordinates[0], coordinates[-1]
            if spec.kind != "date":
                ax.locator_params("x", nbins=5)
        if curve.supports is not None:
            draw_support_bars(ax, np.linspace(*limits, len(curve.supports) + 1), curve.supports)
        ax.axhline(0, color=MUTED, lw=0.6)

        handles = []
        for output, color in enumerate(get_class_colors(len(self.output_names))):
            handles += ax.plot(coordinates, curve.y[:, output], color=color, **style)
            if curve.missing_y is not None:
                missing_line = ax.axhline(curve.missing_y[output], color=color, ls="--", lw=1)
        legend = list(zip(handles, self.output_names, strict=True)) if len(handles) > 1 else []
        if curve.missing_y is not None:
            legend.append((missing_line, "missing"))
        if legend:
            add_legend(ax, [handle for handle, _ in legend], [label for _, label in legend])
        ax.set(xlim=limits, ylim=self._compute_y_limits(), ylabel=self.y_label)
        return finish_axes(ax)

    def _compute_y_limits(self) -> tuple[float, float]:
        lines = [curve.y for curve in self.curves]
        lines += [curve.missing_y for curve in self.curves if curve.missing_y is not None]
        values = np.vstack(lines)[:, : len(self.output_names)]
        padding = 0.08 * (np.ptp(values) or 1)
        return values.min() - padding, values.max() + padding


def _select_shapes(schema: Schema, shapes: list[FeatureShape], columns: Iterable[str | int]) -> list[FeatureShape]:
    """Return those `shapes` whose features are named in `columns`, or are derived from a column that is."""
    names = [columns] if isinstance(columns, str) else list(columns)
    derived_names = {feature.name for feature in schema.derived_features}
    selected = schema.find_indices([name for name in names if name not in derived_names], "columns")
    for index, feature in enumerate(schema.derived_features, schema.inputs.n_columns):
        if feature.name in names or selected.intersection(feature.source_columns):
            selected.add(index)
    return [shape for shape in shapes if shape.column in selected]


def _measure_magnitude(shape: FeatureShape, rows: tuple[ColumnReader, Floats] | None) -> float:
    """Return the mean absolute contribution of `shape` on `rows` or, without any, over its bins."""
    if rows is None:
        return float(np.abs(shape.values).mean())
    read_column, weights = rows
    return float(np.average(np.abs(_evaluate_outputs(shape, read_column(shape.column))).mean(axis=1), weights=weights))


def _evaluate_outputs(shape: FeatureShape, values: Floats) -> Floats:
    return np.column_stack([shape.evaluate(values, output) for output in range(shape.values.shape[1])])


def _make_curve(schema: Schema, shape: FeatureShape, rows: tuple[ColumnReader, Floats] | None) -> _ShapeCurve:
    values = weights = np.zeros(0)
    missing_y: Floats | None = shape.values[-1]
    if rows is not None:
        read_column, all_weights = rows
        all_values = read_column(shape.column)
        is_present = ~np.isnan(all_values) & (all_weights > 0)
        values = all_values[is_present]
        weights = all_weights[is_present]
        if len(values) == np.count_nonzero(all_weights):
            missing_y = None
    if shape.bins.level_bins is None:
        return _make_numeric_curve(shape, values, weights, missing_y)

    level_count = shape.bins.missing_bin
    supports = shape.bins.sum_rows(values, weights)[:-1]
    codes = np.arange(level_count)
    if schema.get_column(shape.column).kind == "category":
        priorities = supports if len(values) else np.abs(shape.values[:-1]).max(axis=1)
        codes = np.sort(np.argsort(-priorities, kind="stable")[:_MAX_LEVEL_COUNT])
        if shape.column < schema.inputs.n_columns:  # the hours, weekdays and months of a date keep their order
            codes = codes[np.argsort(shape.values[codes, 0], kind="stable")]
        elif schema.derived_features[shape.column - schema.inputs.n_columns].kind == "calendar":
            codes = np.arange(level_count)
    return _ShapeCurve(
        column=shape.column,
        x=codes.astype(np.float64),
        y=shape.values[codes],
        missing_y=missing_y,
        supports=supports[codes] if len(values) else None,
        omitted_level_count=level_count - len(codes),
    )


def _make_numeric_curve(shape: FeatureShape, values: Floats, weights: Floats, missing_y: Floats | None) -> _ShapeCurve:
    """Return the curve of `shape` over the range of `values` or, if there are none, of its thresholds."""
    thresholds = shape.bins.thresholds
    extent = values if len(values) else thresholds if len(thresholds) else np.zeros(1)
    lower_bound, upper_bound = extent.min(), extent.max()
    if len(values):
        quantiles = np.quantile(values, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], weights=weights, method="inverted_cdf")
        if quantiles[0] < quantiles[1]:
            lower_bound, upper_bound = quantiles
    padding = 0.03 * (upper_bound - lower_bound) or max(0.5, 1e-6 * abs(upper_bound))
    lower_bound -= padding
    upper_bound += padding
    steps = thresholds[(lower_bound < thresholds) & (thresholds < upper_bound)]
    x = np.sort(np.concatenate([[lower_bound, upper_bound], steps, np.nextafter(steps, np.inf)]))
    supports = None
    if len(values):
        supports, _ = np.histogram(values, _HISTOGRAM_BIN_COUNT, (lower_bound, upper_bound), weights=weights)
    return _ShapeCurve(column=shape.column, x=x, y=_evaluate_outputs(shape, x), missing_y=missing_y, supports=supports)
