"""Reads an X that is a dict of one row, a list of such dicts, or a dict of columns, as a frame would be read."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.column_reader import TEMPORAL_KINDS
from hedgerow._table.column_spec import ColumnSpec
from hedgerow._table.containers import (
    RawColumn,
    as_column,
    check_has_columns,
    check_shape,
    index_column_names,
    open_series,
    to_object_array,
)
from hedgerow._table.iso_8601 import parse_iso_strings
from hedgerow._table.json_encoder import JsonEncoder
from hedgerow._table.raw_features import RawFeatures

type DictColumn = list[Any] | RawColumn


class DictReader:
    """Reads dict input for a model whose input columns have `names` and `specs`."""

    def __init__(
        self, names: Sequence[str], specs: Sequence[ColumnSpec], empty_columns: set[int], text_columns: set[int]
    ) -> None:
        """`empty_columns` had only missing values in training, and the derived features read `text_columns`."""
        self._names = names
        self._specs = specs
        self._empty_columns = empty_columns
        self._value_encoders = [spec.make_value_encoder(index in empty_columns) for index, spec in enumerate(specs)]
        self.json_encoder = JsonEncoder(names, self._value_encoders, text_columns)

    def open_features(self, X: Any) -> RawFeatures:
        """Return the columns of `X` as arrays or series. The items of a list keep their types."""
        columns = [
            to_object_array(column) if isinstance(column, list) else column for column in self._read_columns(X).values()
        ]
        return RawFeatures(columns, (len(columns[0]), len(columns)), self._names, is_sparse=False)

    def to_arrow_table(self, X: Any) -> Any:
        """Return `X`, each of whose columns holds values of one type, as an Arrow table."""
        import pyarrow as pa

        arrays = {}
        for name, column in self._read_columns(X).items():
            if isinstance(column, list) and any(type(value) is int and abs(value) >= 2**63 for value in column):
                # Arrow converts a Python integer to int64, but gives a decimal as many digits as it needs.
                column = [None if value is None else Decimal(value) for value in column]
            if isinstance(column, list | np.ndarray):
                arrays[name] = pa.array(column, from_pandas=True)
            else:
                arrays[name] = column.to_arrow()
        return pa.table(arrays)

    def _read_columns(self, X: Any) -> dict[str, DictColumn]:
        """Return the input columns of `X`, in order, with their ISO 8601 strings parsed."""
        columns = _split_into_columns(X, self._names)
        check_has_columns(columns, self._names)
        for index, (name, column) in enumerate(columns.items()):
            kind = self._specs[index].kind
            if isinstance(column, list) and index in self._empty_columns:
                columns[name] = np.array(list(map(self._value_encoders[index], column)))
            elif isinstance(column, list) and kind in TEMPORAL_KINDS:
                columns[name] = parse_iso_strings(column, kind, f"Column {name!r}")
        return columns


def _split_into_columns(X: Any, names: Sequence[str]) -> dict[str, DictColumn]:
    """Return those of the columns `names` that the dict input `X` has."""
    columns = _split_mapping(X, names) if isinstance(X, Mapping) else _transpose_rows(X, names)
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        shortest = min(lengths, key=lengths.__getitem__)
        longest = max(lengths, key=lengths.__getitem__)
        raise ValueError(
            f"The columns of X differ in length: {shortest!r} has {lengths[shortest]:,} value(s), and {longest!r} has "
            f"{lengths[longest]:,}."
        )
    if columns:
        check_shape((max(lengths.values()), len(columns)))
    return columns


def _select_items(mapping: Mapping[Any, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the items of `mapping` whose keys match `names` as a frame's column names do."""
    items = {str(key): value for key, value in mapping.items()}
    if all(name in items for name in names):
        return {name: items[name] for name in names}
    values = list(items.values())
    index_by_name = index_column_names(list(items))
    return {name: values[index_by_name[name]] for name in names if name in index_by_name}


def _split_mapping(mapping: Mapping[Any, Any], names: Sequence[str]) -> dict[str, DictColumn]:
    """Return the columns of `mapping`, whose values are either all scalars or all sequences."""
    items = _select_items(mapping, names)
    sequence_names = [name for name, value in items.items() if _is_sequence(value)]
    if not sequence_names:
        return {name: [value] for name, value in items.items()}
    if len(sequence_names) < len(items):
        scalar_name = next(name for name in items if name not in sequence_names)
        raise TypeError(
            f"X has a list for {sequence_names[0]!r}, but a single value for {scalar_name!r}. Pass a single value for "
            "every column, or a list for every column."
        )
    check_index_alignment(**{f"X[{name!r}]": value for name, value in items.items()})
    return {name: list(value) if isinstance(value, list | tuple) else as_column(value) for name, value in items.items()}


def _is_sequence(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1
    return isinstance(value, list | tuple) or open_series(value) is not None


def _transpose_rows(rows: Sequence[Any], names: Sequence[str]) -> dict[str, DictColumn]:
    """Return the columns of `rows`. A key that only some rows have is an error, as it may be misspelled in the rest."""
    columns: dict[str, Any] = {}
    selected_rows = []
    for row_index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"X is a list of dicts, but its row {row_index} is a {type(row).__name__}.")
        selected_rows.append(_select_items(row, names))
        columns |= selected_rows[-1]
    for row_index, row in enumerate(selected_rows):
        if len(row) < len(columns):
            name = next(name for name in columns if name not in row)
            raise ValueError(f"Row {row_index} of X lacks the key {name!r}. Write a missing value as None.")
    return {name: [row[name] for row in selected_rows] for name in columns}
