"""The inputs of an exported ONNX model."""

from itertools import count
from typing import Any

import numpy as np

from hedgerow._base.estimator import get_fitted_model
from hedgerow._jit.typing import Array
from hedgerow._table.schema import ColumnSpec, Schema
from hedgerow._table.tables import to_dense
from hedgerow._wrappers.adapter import to_estimator
from hedgerow.export._ir import has_large_integer_levels

MATRIX_INPUT = "X"


def onnx_inputs(model: Any, X: Any) -> dict[str, Array]:
    """Convert `X`, any table that `predict` accepts, to the inputs of the ONNX form of `model`, keyed by name."""
    estimator = to_estimator(model, "onnx_inputs")
    schema = get_fitted_model(estimator, "onnx_inputs").schema.inputs
    matrix = np.ascontiguousarray(to_dense(estimator._encode_features(X))[:, : schema.n_columns])
    if has_matrix_input(schema):
        return {MATRIX_INPUT: matrix}
    inputs = list(matrix.T.copy())
    texts = schema.read_texts(X)  # a text feature, of the model or of a member, also reads unseen texts
    for index, column in schema.column_specs.items():
        if not column.has_levels:
            continue
        if index in texts:
            levels = tuple(texts[index].levels or ())
            codes = texts[index].values
        else:
            levels = column.levels
            codes = np.nan_to_num(inputs[index], nan=-1).astype(np.intp)
        dtype = get_input_dtype(column)
        missing_marker = _choose_missing_marker({*column.levels, *levels}, dtype)
        inputs[index] = np.array([*levels, missing_marker], dtype)[codes]
    return dict(zip(schema.labels.tolist(), inputs, strict=True))


def has_matrix_input(schema: Schema) -> bool:
    """Return whether a model with `schema` has the single input MATRIX_INPUT, instead of one for each column."""
    return schema.names is None and not schema.column_specs


def get_input_dtype(column: ColumnSpec) -> type:
    """Return the dtype of the input for `column`. `object` stands for ONNX's string type."""
    if column.content_description == "text":
        return object
    if not has_large_integer_levels(column):
        return np.float64
    largest_level = max(column.levels, key=abs)
    if abs(largest_level) >= 2**63:
        raise ValueError(
            f"The level {largest_level} is too large for ONNX's int64. Convert its column to text and refit."
        )
    return np.int64


def _choose_missing_marker(levels: set[Any], dtype: type) -> float | int | str:
    """Return a value of `dtype` that is not among `levels`, so that the model treats it as missing."""
    if dtype is np.float64:
        return np.nan
    if dtype is object:
        return next("?" * length for length in count() if "?" * length not in levels)
    return next(marker for marker in count(-1, -1) if marker not in levels)
