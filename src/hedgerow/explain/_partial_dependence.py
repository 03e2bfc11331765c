"""Partial dependence: the mean prediction when one or two columns are set to each value of a grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hedgerow._analysis.grids import GridAxis, decode_grid_axis, make_grid_axis, make_mixed_rows
from hedgerow._analysis.inputs import encode_for_model, read_column_values
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.thread_pool import split_range
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.schema import EncodedTable, Schema
from hedgerow._table.targets import read_weights
from hedgerow._utils.param_validation import BOOLEAN, require_integer
from hedgerow._wrappers.adapter import to_estimator

_MAX_BATCH_VALUE_COUNT = 2**22  # of the synthetic table in one call of `predict`
_MAX_INDIVIDUAL_VALUE_COUNT = 2**28
_NO_ROWS = np.zeros(0, np.intp)


@dataclass(frozen=True, eq=False, repr=False)
class PartialDependence:
    """The predictions of a model on a grid of the values of one or two columns.

    Attributes
    ----------
    columns : list of str
    grid_values : list of arrays
        Each column's values in the grid, as levels, numbers, dates, durations or times.
    average : array
        The mean prediction. It has an axis for each column and then, with `output_names`, one for the outputs.
    individual : array or None
        The individual conditional expectation (ICE) of each of `rows`, which has the shape of `average`.
    rows : array
        The indices in X of the rows of `individual`.
    method : str
        "predict_proba" or "predict". A classifier's "predict" counts as 1 for the predicted class, and otherwise 0.
    output_names : list of str or None
        The class labels or the indices of the targets. None for a regressor with one output.
    """

    grid_values: list[Array]
    rows: Array
    method: str
    output_names: list[str] | None
    _means: Floats  # (*grid_shape, n_outputs)
    _curves: Floats  # (len(rows), *grid_shape, n_outputs)
    _axes: Sequence[GridAxis]
    _schema: Schema  # of the input columns
    _classes: list[Array]

    @property
    def columns(self) -> list[str]:
        return [self._schema.labels[axis.column_index] for axis in self._axes]

    @property
    def average(self) -> Floats:
        return self._means if self.output_names else self._means[..., 0]

    @property
    def individual(self) -> Floats | None:
        if not len(self.rows):
            return None
        return self._curves if self.output_names else self._curves[..., 0]

    def __repr__(self) -> str:
        return f"<PartialDependence of {self.method} on {self.columns}, with an average of shape {self.average.shape}>"


def partial_dependence(
    model: Any,
    X: Any,
    column: Any,
    *,
    individual: bool | int = False,
    grid_resolution: int = 24,
    sample_weight: Any = None,
) -> PartialDependence:
    """Compute the mean prediction for the rows of `X`, with `column` set to each value of a grid in turn.

    Parameters
    ----------
    model : fitted model
        One of hedgerow's models, alone or inside scikit-learn's wrappers, such as `CalibratedClassifierCV`.
    column : str, int, or a pair of those
        The name or the index of one or two of the model's input columns, of any type.
    individual : bool or int
        Whether to keep each row's own predictions too, or the number of randomly chosen rows for which to keep them.
    grid_resolution : int
        The maximum number of values of a column. They are values that it has in `X`, other than missing ones: its most
        frequent levels, or its quantiles from 1% to 99%.
    sample_weight : array of shape (n_rows,), optional
        The weight of each row in the mean.
    """
    model = to_estimator(model, "partial_dependence")
    (BOOLEAN | require_integer(0)).check(individual, "individual", "partial_dependence")
    require_integer(2).check(grid_resolution, "grid_resolution", "partial_dependence")
    check_index_alignment(X, sample_weight=sample_weight)
    features = encode_for_model(model, X)
    axes = _make_axes(features, column, grid_resolution)
    row_count = features.table.shape[0]
    weights = read_weights(sample_weight, row_count)
    curve_count = row_count * individual if isinstance(individual, bool | np.bool_) else individual
    curve_rows = np.sort(np.random.default_rng(0).permutation(row_count)[:curve_count])
    return compute_partial_dependence(model, features, axes, np.arange(row_count), weights, curve_rows)


def _make_axes(features: EncodedTable, column: Any, grid_resolution: int) -> list[GridAxis]:
    """Return an axis of up to `grid_resolution` values for each column of `features` that `column` selects."""
    schema = features.schema
    indices = [schema.find_index(item, "column") for item in (column if np.ndim(column) else [column])]
    if len(indices) not in (1, 2) or len(set(indices)) < len(indices):
        raise ValueError(f"column must be one column or two different columns, but it is {column!r}.")
    axes = []
    for index in indices:
        values = read_column_values(features.table, index)
        if np.isnan(values).all():
            raise ValueError(f"{schema.format_column_title(index)} has only missing values and unseen levels in X.")
        axes.append(make_grid_axis(index, schema.get_column(index), values, grid_resolution))
    return axes


def compute_partial_dependence(
    model: Estimator,
    features: EncodedTable,
    axes: Sequence[GridAxis],
    rows: Array,
    weights: Floats,
    curve_indices: Array = _NO_ROWS,
) -> PartialDependence:
    """Return the dependence of `model` on `axes`, over the `rows` of `features`, which have `weights`.

    The individual predictions are kept for ``rows[curve_indices]``.
    """
    grid_shape = [len(axis.values) for axis in axes]
    point_count = math.prod(grid_shape)
    X = features.source
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    output_count = _predict_outputs(model, method, make_mixed_rows(X, rows[:1], {})).shape[1]
    if len(curve_indices) * point_count * output_count > _MAX_INDIVIDUAL_VALUE_COUNT:
        max_curve_count = _MAX_INDIVIDUAL_VALUE_COUNT // (point_count * output_count)
        raise ValueError(
            f"The individual predictions would exceed {_MAX_INDIVIDUAL_VALUE_COUNT:,} values. Lower grid_resolution, "
            f"or set individual to at most {max_curve_count:,}."
        )

    means = np.empty((point_count, output_count))
    curves = np.empty((len(curve_indices), point_count, output_count))
    values_per_row = X.nnz // X.shape[0] + 1 if sparse.issparse(X) else features.schema.n_columns
    points_per_batch = max(1, _MAX_BATCH_VALUE_COUNT // (len(rows) * (values_per_row + output_count)))
    for start, stop in split_range(point_count, points_per_batch):
        source_rows_by_column = {}
        for axis, value_indices in zip(axes, np.unravel_index(np.arange(start, stop), grid_shape), strict=True):
            assert axis.source_rows is not None
            source_rows_by_column[axis.column_index] = axis.source_rows[value_indices].repeat(len(rows))
        batch = make_mixed_rows(X, np.tile(rows, stop - start), source_rows_by_column)
        predictions = _predict_outputs(model, method, batch).reshape(stop - start, len(rows), output_count)
        means[start:stop] = np.average(predictions, axis=1, weights=weights)
        curves[:, start:stop] = predictions[:, curve_indices].swapaxes(0, 1)
    classes = model._model.classes
    return PartialDependence(
        grid_values=[decode_grid_axis(features, axis) for axis in axes],
        rows=rows[curve_indices],
        method=method,
        output_names=_list_output_names(classes, output_count),
        _means=means.reshape(*grid_shape, output_count),
        _curves=curves.reshape(len(curve_indices), *grid_shape, output_count),
        _axes=axes,
        _schema=features.schema,
        _classes=classes,
    )


def _predict_outputs(model: Estimator, method: str, X: Any) -> Floats:
    """Return the result of `method` for `X`, with a column for each class of each output, or for each target."""
    predictions = getattr(model, method)(X)
    if isinstance(predictions, list):
        return np.hstack(predictions)
    predictions = predictions.reshape(len(predictions), -1)
    if method == "predict" and model._model.classes:
        predictions = predictions == model.classes_
    return predictions


def _list_output_names(classes: list[Array], output_count: int) -> list[str] | None:
    if len(classes) > 1:
        return [f"{output}: {label}" for output, labels in enumerate(classes) for label in labels]
    if classes:
        return list(map(str, classes[0]))
    return list(map(str, range(output_count))) if output_count > 1 else None
