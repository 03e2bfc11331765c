"""Opens and indexes the user's containers: arrays, lists, sparse matrices, and pandas, polars and Arrow objects."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array

MAX_ROWS = 2**30 - 1  # the node indices of a fully grown tree must fit in int32
MAX_COLUMNS = 2**28
MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this

type Frame = nw.DataFrame[Any]
type Series = nw.Series[Any]
type RawColumn = Array | Series


class NotDenseError(TypeError, ValueError):
    """A sparse matrix was passed where dense data is required. scikit-learn's estimators raise either base class."""


def open_features(X: Any) -> tuple[Any, Sequence[Hashable] | None]:
    """Return `X` as a 2D array, a sparse matrix or a frame, and its column names if it has any.

    A pandas or polars frame is not wrapped in narwhals, which takes longer than the prediction of one row.
    """
    names: Sequence[Hashable] | None = None
    if type(X) is np.ndarray or sparse.issparse(X):
        container: Any = X
    elif nw.dependencies.is_pandas_like_dataframe(X):
        names = X.columns.tolist()
        _check_unique_names(names)
        container = _open_pandas_frame(X)
    elif nw.dependencies.is_polars_dataframe(X):
        names = X.columns
        container = X
    elif (container := open_frame(X)) is not None:
        names = container.columns
    else:
        _reject_dict_input(X)
        container = as_array(X)
    check_shape(container.shape)
    return container, names


def is_dict_input(X: Any) -> bool:
    """Return whether `X` is a dict of one row, a list of such dicts, or a dict of columns."""
    if type(X) is dict:
        return True
    if isinstance(X, list | tuple):
        return len(X) > 0 and isinstance(X[0], Mapping)
    return type(X) is not np.ndarray and isinstance(X, Mapping) and not sparse.issparse(X)  # a DOK matrix is a dict


def _reject_dict_input(X: Any) -> None:
    if is_dict_input(X):
        raise TypeError(
            "X can be a dict or a list of dicts only in prediction. Convert it to a data frame, for example with "
            "pandas.DataFrame(X), and parse its dates."
        )


def _open_pandas_frame(frame: Any) -> Any:
    """Return a pandas `frame` in the cheapest form that holds its values.

    That is an array if it has one numeric dtype, a sparse matrix if all its columns are sparse with a fill value of 0,
    and otherwise a dense frame.
    """
    dtypes = set(frame.dtypes.tolist())
    if len(dtypes) == 1 and are_numpy_numeric_dtypes(dtypes):
        return frame.to_numpy()
    is_sparse = bool(dtypes) and all(hasattr(dtype, "fill_value") for dtype in dtypes)
    if not is_sparse:
        return frame
    if all(dtype.fill_value == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    return frame.sparse.to_dense()


def are_numpy_numeric_dtypes(dtypes: Iterable[object]) -> bool:
    """Return whether all `dtypes` are NumPy's integer or floating-point types."""
    return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes)


def _check_unique_names(names: Sequence[Hashable]) -> None:
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise ValueError(f"More than one column is named {name!r}. Column names must be unique.")


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise a ValueError unless `shape` is that of a non-empty table within the limits."""
    if len(shape) == 2 and 0 < shape[0] <= MAX_ROWS and 0 < shape[1] <= MAX_COLUMNS:
        return
    if shape == (0,):
        raise ValueError("X is empty: it has 0 sample(s) while a minimum of 1 is required.")
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array instead. Reshape your data with X.reshape(-1, 1) "
            "if it is one column, or X.reshape(1, -1) if it is one row."
        )
    for size, noun, max_size in zip(shape, ("sample", "feature"), (MAX_ROWS, MAX_COLUMNS), strict=True):
        if size == 0:
            raise ValueError(f"X has 0 {noun}(s) (shape={shape}) while a minimum of 1 is required.")
        if size > max_size:
            raise ValueError(f"X has {size:,} {noun}s, and the limit is {max_size:,}.")


def open_frame(data: Any) -> Frame | None:
    """Return `data` as a narwhals frame, or None if it is not a data frame."""
    if isinstance(data, np.ndarray):
        return None
    if nw.dependencies.is_pyarrow_table(data):
        _check_unique_names(data.column_names)
    elif nw.dependencies.is_pandas_like_dataframe(data):
        _check_unique_names(list(data.columns))
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow is not None and isinstance(data, pyarrow.RecordBatch):  # NumPy would give its columns one dtype
        return open_frame(pyarrow.table(data))
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"A {type(data).__name__} is evaluated lazily. Collect it into a data frame first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def open_series(data: Any) -> Series | None:
    """Return `data` as a narwhals series, or None if it is not a series."""
    if isinstance(data, np.ndarray):
        return None
    series = nw.from_native(data, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def list_frame_columns(frame: Frame) -> list[Series]:
    """Return the columns of `frame`.

    Polars interprets some column names as patterns, even in the methods of a series, so its columns are renamed.
    """
    columns = cast("list[Series]", list(frame.iter_columns()))  # narwhals annotates them with its unstable class
    if frame.implementation.is_polars():
        return [series.alias("values") for series in columns]
    return columns


def as_column(data: Any) -> RawColumn:
    """Return `data` as a narwhals series if it is a series, and otherwise as an array."""
    series = open_series(data)
    return as_array(data) if series is None else series


def as_array(data: Any) -> Array:
    """Convert `data` like `np.asarray`, but make masked values missing, and neither round nor stringify numbers."""
    if isinstance(data, np.ma.MaskedArray):
        return _fill_masked(data)
    array = np.asarray(data)
    if array.dtype == np.float64 and isinstance(data, Sequence):
        is_large = np.abs(array) >= MAX_EXACT_INTEGER
        if is_large.any():
            objects = np.asarray(data, object)
            has_large_integer = any(isinstance(item, int | np.integer) for item in objects[is_large])
            return objects if has_large_integer else array
    if array.dtype.kind == "U" and isinstance(data, list | tuple):
        objects = np.asarray(data, object)
        has_only_strings = all(isinstance(item, str) for item in objects.flat)
        return array if has_only_strings else objects
    return array


def to_object_array(values: Sequence[Any]) -> Array:
    """Return a 1D array of the objects in `values`, even if they are sequences."""
    return np.fromiter(values, object, len(values))


def _fill_masked(data: np.ma.MaskedArray) -> Array:
    """Return `data` with NaN, NaT or None for its masked values. Integers that a float would round become objects."""
    if not np.ma.is_masked(data):
        return np.asarray(data)
    kind = data.dtype.kind
    fits_float = kind == "f"
    if kind in "iu":
        unmasked = data.compressed()
        fits_float = max(-int(unmasked.min(initial=0)), int(unmasked.max(initial=0))) <= MAX_EXACT_INTEGER
    time_dtype = data.dtype if kind in "Mm" else None  # which converts None to NaT
    missing_value = np.array(np.nan if fits_float else None, time_dtype)
    return np.where(np.ma.getmaskarray(data), missing_value, data.data)


def to_single_row(row: Any) -> Any:
    """Return `row` as input of one row. It may be such a table, a 1D array, a pandas series or a dict by name."""
    if nw.dependencies.is_pandas_like_series(row):
        row = row.to_dict()
    if is_dict_input(row):
        rows = [row] if isinstance(row, Mapping) else list(row)  # in a list, a dict is never one of columns
        row_count = len(rows)
        row = rows
    else:
        if not sparse.issparse(row) and open_frame(row) is None:
            row = np.atleast_2d(as_array(row))
        row_count = open_features(row)[0].shape[0]
    if row_count != 1:
        raise ValueError(f"Expected one row, but got {row_count:,}.")
    return row


def take_container_rows(data: Any, rows: Array) -> Any:
    """Return the `rows` of `data`, which is a table or a target, in the same type of container."""
    if sparse.issparse(data):
        return data.tocsr()[rows]
    container = nw.from_native(_cast_string_views(data), pass_through=True, allow_series=True)
    if isinstance(container, nw.DataFrame | nw.Series):
        return container[rows].to_native()
    return as_array(data)[rows]


def _cast_string_views(data: Any) -> Any:
    """Cast the Arrow string views in `data` to strings. Polars exports views, and Arrow's `take` rejects them."""
    if nw.dependencies.is_pyarrow_table(data):
        return data.from_arrays(list(map(_cast_string_views, data.columns)), data.column_names)
    if nw.dependencies.is_pyarrow_chunked_array(data) and str(data.type) == "string_view":
        return data.cast("large_string")
    return data


def index_column_names(names: Sequence[str]) -> dict[str, int]:
    """Return the index of each of `names`, and of its form with underscores for spaces, which LightGBM records."""
    index_by_name = {name: index for index, name in enumerate(names)}
    return {name.replace(" ", "_"): index for name, index in index_by_name.items()} | index_by_name


def check_has_columns(available_names: Container[str], names: Sequence[str]) -> None:
    """Raise a ValueError unless every one of the fitted `names` is among `available_names`."""
    missing_names = [name for name in names if name not in available_names]
    if missing_names:
        examples = ", ".join(map(repr, missing_names[:5])) + (", ..." if len(missing_names) > 5 else "")
        raise ValueError(f"The data lacks {len(missing_names)} column(s) that the model was fitted on: {examples}.")


def reorder_columns(X: Any, names: Sequence[str] | None) -> Any:
    """Return the columns `names` of `X`, which must have them all. If either has no names, return `X` unchanged."""
    _reject_dict_input(X)
    if names is None or (frame := open_frame(X)) is None:
        return X
    index_by_name = index_column_names(list(map(str, frame.columns)))
    frame = frame[:, [index_by_name[name] for name in names]]
    aliases = {column: name for column, name in zip(frame.columns, names, strict=True) if str(column) != name}
    return (frame.rename(aliases) if aliases else frame).to_native()


def permute_column(X: Any, column: int, source_rows: Array) -> Any:
    """Return a copy of `X` in which row i has the value of row ``source_rows[i]`` in `column`."""
    if sparse.issparse(X):
        X = X.tocsr()
        return sparse.hstack([X[:, :column], X[:, [column]][source_rows], X[:, column + 1 :]], "csr")
    if (frame := open_frame(X)) is None:
        X = as_array(X).copy()
        X[:, column] = X[source_rows, column]
        return X
    if frame.implementation.is_pandas_like():
        X = X.copy(deep=False)
        X.isetitem(column, X.iloc[source_rows, column].set_axis(X.index))
        return X
    native_series = list_frame_columns(frame)[column].to_native()
    permuted = nw.from_native(take_container_rows(native_series, source_rows), series_only=True)
    return frame.with_columns(permuted.alias(frame.columns[column])).to_native()
