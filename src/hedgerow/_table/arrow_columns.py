"""Operations on columns that Arrow stores. pyarrow is imported only when such a column needs it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._table.containers import Series
from hedgerow._table.string_codes import factorize_strings

if TYPE_CHECKING:
    import pyarrow as pa

_STRING_TYPES = ("string", "large_string")
_MIN_KERNEL_ROW_COUNT = 10_000  # a shorter column would not repay the compilation of `factorize_strings`


def get_chunked_array(series: Series) -> pa.ChunkedArray | None:
    """Return the storage of `series` if it is an Arrow series, or a pandas series that Arrow stores."""
    native_series = series.to_native()
    if getattr(getattr(native_series, "dtype", None), "storage", None) == "pyarrow":
        return native_series.array.__arrow_array__()
    return native_series if series.implementation.is_pyarrow() else None


def to_chunked_array(series: Series) -> pa.ChunkedArray:
    """Convert `series` to Arrow."""
    import pyarrow as pa

    return pa.chunked_array([series.to_arrow()])


def normalize_arrow_type(series: Series) -> Series:
    """Cast an Arrow dictionary, string view or narrow decimal to a type that Arrow's compute functions support.

    Any other `series` is returned unchanged.
    """
    array = get_chunked_array(series)
    if array is None or str(array.type) in _STRING_TYPES or series.dtype not in (nw.Categorical, nw.String, nw.Unknown):
        return series
    import pyarrow as pa

    is_dictionary = pa.types.is_dictionary(array.type)
    value_type = array.type.value_type if is_dictionary else array.type
    if pa.types.is_string_view(value_type) or (is_dictionary and pa.types.is_string(value_type)):
        value_type = pa.large_string()  # the decoded strings may exceed 2 GB
    elif pa.types.is_decimal32(value_type) or pa.types.is_decimal64(value_type):
        value_type = pa.decimal128(value_type.precision, value_type.scale)
    if is_dictionary:
        array = array.cast(pa.dictionary(array.type.index_type, value_type))
    return nw.from_native(array.cast(value_type), series_only=True)


def factorize_chunked_array(array: pa.ChunkedArray, name: str) -> tuple[Array, list[Any]]:
    """Return each row's index into a list of the distinct values of `array`, or -1 for a null, and that list."""
    if array.null_count == len(array):
        return np.full(len(array), -1), []
    if len(array) >= _MIN_KERNEL_ROW_COUNT and str(array.type) in _STRING_TYPES:
        return _factorize_long_strings(array.cast("large_string"))
    try:
        encoded = array.dictionary_encode().combine_chunks()
    except NotImplementedError as error:
        raise TypeError(f"{name} contains {array.type} values. Convert it to text, numbers or dates.") from error
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()


def _factorize_long_strings(array: pa.ChunkedArray) -> tuple[Array, list[Any]]:
    """Implement `factorize_chunked_array` for an `array` of large strings."""
    all_strings = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    strings = all_strings.drop_null()
    codes, first_rows = factorize_strings(strings)
    levels = strings.take(first_rows).to_pylist()
    if not array.null_count:
        return codes, levels
    all_codes = np.full(len(array), -1, np.int32)
    all_codes[np.asarray(all_strings.is_valid())] = codes
    return all_codes, levels


def split_dictionary(series: Series) -> tuple[Array, Any]:
    """Return the codes of a categorical pandas or polars `series`, with -1 for nulls, and its categories.

    The categories are a pandas index or an Arrow array, and may include unused ones.
    """
    native_series = series.to_native()
    if series.implementation.is_pandas_like():
        return native_series.array.codes, native_series.array.categories
    array = native_series.to_arrow()
    return array.indices.cast("int32").fill_null(-1).to_numpy(), array.dictionary


def to_string_array(levels: Sequence[Any]) -> pa.LargeStringArray | None:
    """Return `levels` as an Arrow array, or None if they are not strings or contain lone surrogates."""
    import pyarrow as pa

    try:
        return pa.array(levels, pa.large_string())
    except pa.ArrowException, UnicodeError:
        return None


def find_level_codes(series: Series, levels: pa.LargeStringArray) -> Array | None:
    """Return the index in `levels` of each value of `series`, or -1, without creating Python strings.

    Return None if `series` does not contain strings.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    dtype = series.dtype
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        return None
    is_dictionary = dtype != nw.String and get_chunked_array(series) is None
    try:
        if is_dictionary:
            codes, categories = split_dictionary(series)
            strings = pa.array(categories)
        else:
            strings = normalize_arrow_type(series).to_arrow()
    except pa.ArrowException, UnicodeError:  # objects of mixed types, which `read_column` reports
        return None
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.combine_chunks()
    if strings.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return None
    strings = strings.cast(levels.type)
    if is_dictionary and strings.equals(levels):  # as in a slice of the training frame
        return codes
    level_codes = pc.index_in(strings, levels).fill_null(-1).to_numpy()
    return np.append(level_codes, np.int32(-1)).take(codes) if is_dictionary else level_codes
