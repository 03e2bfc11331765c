"""Lazy prediction on Dask collections, one partition at a time."""

from __future__ import annotations  # Dask inspects the signatures of its tasks, and pandas is imported lazily

import copy
import datetime as dt
import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
from numpy.typing import DTypeLike

from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._jit.typing import Array
from hedgerow._table.schema import ColumnSpec, Schema
from hedgerow.dask._partitions import check_features, is_dask_array, prefix_errors

if TYPE_CHECKING:
    import pandas as pd


def predict(model: Estimator, X: Any) -> Any:
    """Return `model.predict(X)` lazily: a Dask array for an array `X`, and a series with the same index for a frame.

    A model with several outputs gives a column for each.
    """
    return _predict_lazily(model, X, "predict")


def predict_proba(model: Estimator, X: Any) -> Any:
    """Return `model.predict_proba(X)` lazily: a Dask array or frame, like `X`, with a column for each class."""
    return _predict_lazily(model, X, "predict_proba")


def _predict_lazily(estimator: Estimator, X: Any, method_name: str) -> Any:
    """Return the Dask collection that applies the method `method_name` of `estimator` to each partition of `X`."""
    schema = get_fitted_model(estimator, f"hedgerow.dask.{method_name}").schema
    X = check_features(X, "X")
    estimator = copy.copy(estimator)
    estimator.n_jobs = 1  # Dask already runs a task on each thread
    with warnings.catch_warnings(action="ignore"):  # any warning would be about the dummy row, not the user's data
        dummy_prediction = getattr(estimator, method_name)(_make_dummy_row(schema.inputs))
    if isinstance(dummy_prediction, list):
        raise ValueError("A model with several outputs has a table of probabilities for each. Use X.map_partitions.")
    empty_prediction = dummy_prediction[:0]
    delayed_estimator = dask.delayed(estimator, traverse=False, pure=False)  # so that the graph holds one copy
    arguments = (delayed_estimator, method_name, empty_prediction)

    if is_dask_array(X):
        is_flat = empty_prediction.ndim == 1
        layout = {"drop_axis": 1} if is_flat else {"chunks": (X.chunks[0], empty_prediction.shape[1:])}
        return X.map_blocks(_predict_block, *arguments, meta=empty_prediction, dtype=empty_prediction.dtype, **layout)
    columns = estimator.classes_ if method_name == "predict_proba" else None
    # Dask cannot write a column of objects to Parquet unless it knows their type.
    has_string_labels = all(isinstance(value, str) for value in dummy_prediction.flat)
    dtype = "string" if has_string_labels else empty_prediction.dtype
    to_pandas = functools.partial(_to_pandas, columns=columns, dtype=dtype)
    meta = to_pandas(empty_prediction, X._meta.index)
    return X.map_partitions(_predict_partition, *arguments, to_pandas, meta=meta, enforce_metadata=False)


def _make_dummy_row(schema: Schema) -> Array | pd.DataFrame:
    """Return a row that is valid under `schema`. Its prediction shows the shape and the dtype of all predictions."""
    values = [_make_dummy_value(schema.get_column(index)) for index in range(schema.n_columns)]
    if schema.names is None:
        return np.array([values], object if schema.column_specs else float)
    import pandas as pd

    return pd.DataFrame({name: [value] for name, value in zip(schema.names, values, strict=True)})


def _make_dummy_value(column: ColumnSpec) -> object:
    """Return a value that is valid in `column`."""
    if column.kind == "date":
        return dt.datetime(2000, 1, 1, tzinfo=dt.UTC if column.time_zone else None)
    if column.kind == "duration":
        return dt.timedelta()
    if column.kind == "time":
        return dt.time()
    return next(iter(column.levels), None) if column.has_levels else 0.0


def _predict_block(
    X: Any, estimator: Estimator, method_name: str, empty_prediction: Array, block_id: tuple[int, ...] = (0,)
) -> Array:
    """Return the predictions for one partition `X`, or `empty_prediction` if it has no rows. Dask passes `block_id`."""
    if not X.shape[0]:
        return empty_prediction
    with prefix_errors(f"partition {block_id[0]}"):
        return getattr(estimator, method_name)(X)


def _predict_partition(
    X: pd.DataFrame,
    estimator: Estimator,
    method_name: str,
    empty_prediction: Array,
    to_pandas: Callable[[Array, pd.Index], pd.Series | pd.DataFrame],
    partition_info: dict[str, Any] | None = None,
) -> pd.Series | pd.DataFrame:
    """Return the predictions for the frame `X`, with its index. Dask passes `partition_info`."""
    assert partition_info is not None
    predictions = _predict_block(X, estimator, method_name, empty_prediction, (partition_info["number"],))
    return to_pandas(predictions, X.index)


def _to_pandas(
    predictions: Array, index: pd.Index, columns: Array | None, dtype: DTypeLike
) -> pd.Series | pd.DataFrame:
    """Return `predictions` as a series or, if they have two dimensions, as a frame with these `columns`."""
    import pandas as pd

    if predictions.ndim == 1:
        return pd.Series(predictions, index, dtype, "prediction")
    return pd.DataFrame(predictions, index, columns, dtype)
