"""One interface to the features before they are encoded, so that a schema need not know their container."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array
from hedgerow._table.containers import RawColumn, are_numpy_numeric_dtypes, list_frame_columns, open_features
from hedgerow._table.sparse_validation import to_canonical_csr
from hedgerow._table.tables import MAX_SERIAL_ROW_COUNT, MatrixTable, SparseTable, map_row_blocks

_MAX_COPIED_FRAME_SIZE = 2**20  # in values
_MAX_PYTHON_SUM_SIZE = 100
_POLARS_NUMERIC_DTYPES = {"Float64", "Float32", "Int64", "Int32", "Int16", "Int8", "UInt32", "UInt16", "UInt8"}


@dataclass(slots=True)
class RawFeatures:
    """The user's X, with a valid shape. Its values have not been checked."""

    container: Any  # a result of `open_features`, or a list of 1D arrays and narwhals series
    shape: tuple[int, int]
    names: Sequence[Hashable] | None  # of a frame's columns
    is_sparse: bool

    @classmethod
    def from_input(cls, X: Any) -> RawFeatures:
        """Open `X`, which may be any supported container."""
        container, names = open_features(X)
        return cls(container, container.shape, names, type(container) is not np.ndarray and sparse.issparse(container))

    def select_columns(self, indices: list[int]) -> RawFeatures:
        """Return the columns at `indices` of these features, which must have names."""
        assert self.names is not None
        if self.is_sparse:
            container = self.container.tocsc()[:, indices]
        elif isinstance(self.container, np.ndarray):
            container = self.container[:, indices]
        elif self._is_pandas_frame:
            container = self.container.iloc[:, indices]
        elif isinstance(self.container, nw.DataFrame):
            columns = list_frame_columns(self.container)
            container = [columns[index] for index in indices]
        else:
            series = self.container.get_columns()  # polars interprets some names as patterns, even in a selection
            container = [_open_polars_series(series[index]) for index in indices]
        names = [self.names[index] for index in indices]
        return RawFeatures(container, (self.shape[0], len(indices)), names, self.is_sparse)

    def to_numeric_table(self, n_jobs: int | None) -> tuple[MatrixTable | SparseTable | None, bool]:
        """Return all the columns as one numeric matrix and whether it contains infinity, using `n_jobs` threads.

        The matrix is None if the columns must be read one by one.
        """
        if self.is_sparse:
            csr_matrix = to_canonical_csr(self.container, n_jobs)
            is_complete, has_infinity = _scan_values(csr_matrix.data, n_jobs)
            return SparseTable(csr_matrix, is_complete), has_infinity
        matrix = self.container if isinstance(self.container, np.ndarray) else self._copy_numeric_frame()
        if matrix is None or matrix.dtype.kind not in "iuf":
            return None, False
        is_complete, has_infinity = _scan_values(matrix, n_jobs)
        return MatrixTable(matrix, is_complete), has_infinity

    def get_columns(self) -> Iterable[RawColumn]:
        """Return each column as a 1D array or a narwhals series."""
        if self.is_sparse:
            raise TypeError("A sparse matrix cannot contain categories or dates. Pass an array or a data frame.")
        if isinstance(self.container, list):
            return self.container
        if isinstance(self.container, np.ndarray):
            return self.container.T
        if isinstance(self.container, nw.DataFrame):
            return list_frame_columns(self.container)
        if self._is_pandas_frame:
            return [_open_pandas_series(series) for _, series in self.container.items()]
        return list(map(_open_polars_series, self.container.get_columns()))

    @property
    def _is_pandas_frame(self) -> bool:
        return hasattr(self.container, "iloc")

    def _copy_numeric_frame(self) -> Array | None:
        """Return a small, numeric frame as one array, which is faster than getting its columns one by one."""
        frame = self.container
        if isinstance(frame, list | nw.DataFrame) or math.prod(self.shape) > _MAX_COPIED_FRAME_SIZE:
            return None
        if self._is_pandas_frame:
            is_numeric = are_numpy_numeric_dtypes(frame.dtypes.tolist())
        else:
            is_numeric = {dtype.__name__ for dtype in set(map(type, frame.dtypes))} <= _POLARS_NUMERIC_DTYPES
        return frame.to_numpy() if is_numeric else None


def _open_pandas_series(series: Any) -> RawColumn:
    """Return the pandas `series` as an array if NumPy stores its values natively, and otherwise in narwhals."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iufbMm":
        return series.to_numpy()
    return nw.from_native(series, series_only=True)


def _open_polars_series(series: Any) -> RawColumn:
    """Return the polars `series` as an array if that is fast and exact, and otherwise in narwhals."""
    dtype_name = type(series.dtype).__name__
    is_plain = dtype_name in _POLARS_NUMERIC_DTYPES or dtype_name == "Boolean"
    is_short = len(series) <= MAX_SERIAL_ROW_COUNT  # a long series may need a copy, which is left to the thread pool
    if is_plain and is_short and (dtype_name.startswith("Float") or not series.has_nulls()):
        return series.to_numpy()
    return nw.from_native(series.alias("values"), series_only=True)  # polars interprets some names as patterns


def _scan_values(values: Array, n_jobs: int | None) -> tuple[bool, bool]:
    """Return whether all `values` are known to be finite, and whether any is infinite, using `n_jobs` threads."""
    if values.dtype.kind != "f" or not values.size:
        return True, False
    if is_small_and_finite(values):
        return True, False
    rows = values.T if values.flags.fnc else values
    results = map_row_blocks(lambda block: _scan_block(rows[block]), len(rows), n_jobs, rows.size / len(rows), 0.3)
    are_finite, have_infinity = zip(*results, strict=True)
    return all(are_finite), any(have_infinity)


def is_small_and_finite(values: Array) -> bool:
    """Return whether `values` are so few floats that Python adds them faster than NumPy, and their sum is finite."""
    return (
        values.size <= _MAX_PYTHON_SUM_SIZE
        and values.dtype.char in "df"
        and math.isfinite(sum(values.ravel().tolist()))
    )


def _scan_block(values: Array) -> tuple[bool, bool]:
    """Implement `_scan_values`. A finite sum rules out NaN and infinity in one pass, and `einsum` never warns."""
    if math.isfinite(np.einsum(values, range(values.ndim), ())):
        return True, False
    return False, bool(np.isinf(values).any())
