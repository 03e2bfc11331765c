"""The shape functions of a model without interactions, as a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hedgerow._analysis.feature_shapes import FeatureShape, decompose_model, format_input_names
from hedgerow._analysis.inputs import read_weighted_features
from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary


class ShapeFunctions(Summary):
    """A table of what each bin of each feature adds to a model's raw prediction.

    Attributes
    ----------
    intercept : float, or array of shape (n_outputs,)
        The mean raw prediction on the training rows, without any offsets.
    method : str
        What the intercept, the contributions and any offsets sum to: "decision_function", "predict" or "log(predict)".
    """

    intercept: float | Floats
    method: str


def shape_functions(model: Estimator, X: Any = None, sample_weight: Any = None) -> ShapeFunctions:
    """Return the exact function of each feature in a model whose raw prediction is their sum.

    Parameters
    ----------
    model : a linear model, or a gradient booster with ``interaction_cst="no_interactions"``
    X, sample_weight : optional
        The rows to count in each bin.

    Returns
    -------
    ShapeFunctions
        A row for each bin of each ``feature`` that the model uses, and for its missing values. A feature is the input
        ``column``, or is derived from it. ``bin`` is the condition, which for a number is ``lower < number <= upper``.
        The ``contribution`` has a mean of 0 on the training rows. A linear model adds ``slope * (number - center)`` to
        it. With `X`, ``support`` is the weight of its rows in the bin. Several classes, targets or quantiles are named
        in ``output``. Dates and durations are in seconds, except in ``bin``.
    """
    schema = get_fitted_model(model, "shape_functions").schema
    decomposition = decompose_model(model._model)
    shapes = decomposition.shapes
    output_names = list_output_names(model, len(decomposition.intercepts))
    if X is None and sample_weight is not None:
        raise ValueError("sample_weight needs X.")
    blocks = [_tabulate_shape(schema, shape, output_names) for shape in shapes]
    if X is not None:
        read_column, weights = read_weighted_features(model, X, sample_weight)
        for shape, block in zip(shapes, blocks, strict=True):
            block["support"] = np.tile(shape.bins.sum_rows(read_column(shape.column), weights), len(output_names))

    names = ["output"] if len(output_names) > 1 else []
    names += ["column", "feature", "bin", "lower", "upper", "contribution"]
    if any(shape.slopes is not None for shape in shapes):
        names += ["slope", "center"]
    if X is not None:
        names.append("support")
    table = ShapeFunctions({name: np.concatenate([block[name] for block in blocks] or [np.zeros(0)]) for name in names})
    table.intercept = decomposition.intercepts if len(output_names) > 1 else float(decomposition.intercepts[0])
    table.method = get_raw_method_name(model)
    table.notes = list(_generate_notes(model, table))
    return table


def get_raw_method_name(model: Estimator) -> str:
    """Return the name of the result of `model` that is its raw prediction."""
    if model._model.classes:
        return "decision_function"
    return "log(predict)" if get_prediction_spec(model).has_log_link else "predict"


def list_output_names(model: Estimator, output_count: int) -> list[Any]:
    """Return the class, quantile or target index of each of the `output_count` raw predictions of `model`."""
    if classes := model._model.classes:
        return classes[0].tolist()[-output_count:]  # a single output is for the second of two classes
    return list(get_prediction_spec(model).quantiles or range(output_count))


def _tabulate_shape(schema: Schema, shape: FeatureShape, output_names: list[Any]) -> dict[str, Array]:
    """Return the table's rows for `shape`: all its bins for each of `output_names` in turn."""
    bin_count, output_count = shape.values.shape
    bounds = np.full((2, bin_count), np.nan)
    if shape.bins.level_bins is None:
        bounds[:, :-1] = np.append(-np.inf, shape.bins.thresholds), np.append(shape.bins.thresholds, np.inf)
    slopes = np.full((output_count, bin_count), np.nan)
    if shape.slopes is not None:
        slopes[:, 0] = shape.slopes
    return {
        "output": np.array(output_names, object).repeat(bin_count),
        "column": np.full(shape.values.size, format_input_names(schema, shape.column), object),
        "feature": np.full(shape.values.size, schema.labels[shape.column], object),
        "bin": np.array(shape.bins.format_conditions(schema) * output_count, object),
        "lower": np.tile(bounds[0], output_count),
        "upper": np.tile(bounds[1], output_count),
        "contribution": shape.values.T.ravel(),
        "slope": slopes.ravel(),
        "center": np.where(np.isnan(slopes), np.nan, shape.center).ravel(),
    }


def _generate_notes(model: Estimator, table: ShapeFunctions) -> Iterator[str]:
    schema = model._model.schema
    intercept = ", ".join(f"{value:.6g}" for value in np.ravel(table.intercept))
    yield f"A row's {table.method} is the intercept, {intercept}, plus the contribution of its bin of each feature."
    if "slope" in table:
        yield "Where there is a slope, slope * (number - center) is added."
    for column in schema.offset_columns:
        term = "The logarithm of the exposure" if column.is_exposure else "The offset"
        yield f"{term} {schema.labels[column.index]!r} is added too."
    if len(get_prediction_spec(model).quantiles) > 1:
        yield "predict sorts the sums of a row, so that its quantiles do not cross."
