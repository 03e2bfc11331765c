"""The type and levels of each column, which `fit` infers and `predict` applies."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hedgerow._jit.typing import Array, Bools, Floats, Int32s
from hedgerow._parallel.communicator import LOCAL, Communicator
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.absent_entries import densify_with_missing_values
from hedgerow._table.column_reader import TEMPORAL_KINDS, ColumnData, read_column
from hedgerow._table.column_spec import NUMERIC_SPEC
from hedgerow._table.column_spec import ColumnSpec as ColumnSpec
from hedgerow._table.containers import RawColumn, check_has_columns, index_column_names, is_dict_input
from hedgerow._table.derivation import FeatureProgram
from hedgerow._table.dict_input import DictReader
from hedgerow._table.expressions import DerivedFeature
from hedgerow._table.offsets import OffsetColumn
from hedgerow._table.ordinal_encoder import NumericOrdinalEncoder
from hedgerow._table.raw_features import RawFeatures, is_small_and_finite
from hedgerow._table.tables import (
    MAX_SERIAL_ROW_COUNT,
    ColumnTable,
    ConcatenatedTable,
    MatrixTable,
    SparseTable,
    Table,
    append_columns,
    assign_columns,
    find_empty_columns,
    to_dense,
)
from hedgerow._utils.pickling import PickleFieldsMixin

_MAX_ORDINAL_ENCODER_SIZE = 2**23  # in values, as the encoder may copy the table
# The time to convert one value, in nanoseconds.
_ARRAY_VALUE_WORK = 1
_SERIES_VALUE_WORK = 10


@dataclass(frozen=True)
class Schema(PickleFieldsMixin):
    """The columns of the training data: the user's `inputs`, followed by any `derived_features`.

    `infer` and `encode` produce a table by the first of three paths that applies:

    1. `_read_numeric_table` wraps a numeric matrix, usually without a copy.
    2. `_encode_numeric_levels` copies a numeric matrix, and encodes its categorical columns in one kernel.
    3. `_infer_columns` or `_encode_column` handles each column of any other input.

    `encode` first tries `_encode_json_values` on dict input.
    """

    n_columns: int  # derived features included
    names: tuple[str, ...] | None = None  # of a frame's columns, converted to strings
    has_string_names: bool = False  # whether they were all strings already
    column_specs: dict[int, ColumnSpec] = field(default_factory=dict)  # by index; an absent column is numeric
    empty_columns: tuple[int, ...] = ()  # those with only missing values in training, which accept any type
    derived_features: tuple[DerivedFeature, ...] = ()
    offset_columns: tuple[OffsetColumn, ...] = ()  # the input columns that are not features
    file_origin: dict[str, Any] = field(default_factory=dict, compare=False)  # how the training file was read
    absent_is_missing: bool = False  # whether an entry that a sparse matrix does not store is missing, as in XGBoost

    @classmethod
    def infer(
        cls, X: Any, categorical_features: Any = None, keeps_declared_levels: bool = False, n_jobs: int | None = 1
    ) -> tuple[Schema, Table]:
        """Return the schema of `X`, and `X` encoded by it.

        `categorical_features` selects columns to treat as categories. With `keeps_declared_levels`, a column with a
        categorical dtype gets the levels that the dtype declares, in their order, unused ones included. Up to
        `n_jobs` threads convert `X`.
        """
        if isinstance(X, EncodedTable):
            return X.schema, X.table
        features = RawFeatures.from_input(X)
        schema = cls._from_header(features)
        categorical_indices = schema.find_indices(categorical_features, "categorical_features")
        table = None if categorical_indices else schema._read_numeric_table(features, n_jobs)
        if table is None:
            schema, table = schema._infer_columns(features, categorical_indices, keeps_declared_levels, n_jobs)
        empty_columns = find_empty_columns(table)
        return replace(schema, empty_columns=empty_columns) if empty_columns else schema, table

    def encode(self, X: Any, model_name: str = "the model", n_jobs: int | None = 1) -> tuple[Table, bool]:
        """Return `X` encoded by this schema, and whether its column names are strings.

        `model_name` is for errors. Up to `n_jobs` threads convert `X` and compute the derived features.
        """
        if type(X) is np.ndarray and X.shape == self._numeric_row_shape and is_small_and_finite(X):
            return MatrixTable(X, True), False  # the general path would take longer than this row's prediction
        if isinstance(X, EncodedTable):
            if X.source_partitions is not None and X.schema != self:
                tables: list[Any] = [self.encode(partition, model_name)[0] for partition in X.source_partitions]
                return ConcatenatedTable(tables, self.n_columns), self.has_string_names
            if not self.derived_features or X.schema.derived_features:
                return X.table, self.has_string_names
            texts = {column: X.decode_column(column) for column in self._program.text_columns}
            return self._append_derived_features(X.table, texts, n_jobs), self.has_string_names
        if not is_dict_input(X):
            features = RawFeatures.from_input(X)
        elif table := self._encode_json_values(X, n_jobs):
            return table, True
        else:
            features = self._dict_reader.open_features(X)
        has_string_names = features.names is not None and isinstance(features.names[0], str)
        inputs = self.inputs
        features = inputs._align_columns(features, model_name)
        table = inputs._encode_inputs(features, n_jobs)
        if self.derived_features:
            texts = self._read_texts(features, self._program.text_columns)
            table = self._append_derived_features(table, texts, n_jobs)
        return table, has_string_names

    def read_texts(self, X: Any) -> dict[int, ColumnData]:
        """Return the text columns of `X`, by index. Their levels are those in `X`, seen or not."""
        inputs = self.inputs
        indices = {index for index, spec in inputs.column_specs.items() if spec.content_description == "text"}
        features = self._dict_reader.open_features(X) if is_dict_input(X) else RawFeatures.from_input(X)
        features = inputs._align_columns(features, "the model")
        return self._read_texts(features, indices.difference(self.empty_columns))

    def convert_dict_input(self, X: Any) -> Any:
        """Return `X`, which `encode` has accepted, as an Arrow table if it is dict input, and otherwise unchanged."""
        return self._dict_reader.to_arrow_table(X) if is_dict_input(X) else X

    @property
    def inputs(self) -> Schema:
        """The schema of the user's columns alone."""
        return self._input_schema if self.derived_features else self

    @cached_property
    def _input_schema(self) -> Schema:
        input_count = self.n_columns - len(self.derived_features)
        column_specs = {index: spec for index, spec in self.column_specs.items() if index < input_count}
        return replace(self, n_columns=input_count, column_specs=column_specs, derived_features=())

    def with_derived_features(self, features: Sequence[DerivedFeature]) -> Schema:
        """Return a schema of the same input columns, followed by `features`."""
        inputs = self.inputs
        column_specs = dict(inputs.column_specs)
        for index, feature in enumerate(features, inputs.n_columns):
            if feature.levels:
                column_specs[index] = ColumnSpec("ordered" if feature.is_ordered else "category", feature.levels)
        n_columns = inputs.n_columns + len(features)
        return replace(inputs, n_columns=n_columns, column_specs=column_specs, derived_features=tuple(features))

    def with_offset_columns(self, exposure_column: object, offset_column: object) -> Schema:
        """Return this schema with the columns that the parameters of these names select. Each may be None."""
        columns = []
        for selection, is_exposure in ((exposure_column, True), (offset_column, False)):
            if selection is not None:
                parameter = OffsetColumn(0, is_exposure).parameter
                index = self.find_index(selection, parameter)
                if index in self.column_specs:
                    raise TypeError(f"{parameter}={selection!r} must be a numeric column that is not categorical.")
                columns.append(OffsetColumn(index, is_exposure))
        if len({column.index for column in columns}) < len(columns):
            raise ValueError("exposure_column and offset_column must be different columns.")
        return self if tuple(columns) == self.offset_columns else replace(self, offset_columns=tuple(columns))

    @property
    def offset_indices(self) -> list[int]:
        return [column.index for column in self.offset_columns]

    def compute_offset_terms(self, table: Table, communicator: Communicator = LOCAL) -> list[Floats]:
        """Return what each of `offset_columns` adds to the raw prediction of each row of `table`."""
        return [column.compute_terms(table, self.labels[column.index], communicator) for column in self.offset_columns]

    def compute_offsets(self, table: Table, communicator: Communicator = LOCAL) -> Floats | None:
        """Return the sum of `compute_offset_terms`, or None if there are no `offset_columns`."""
        return np.sum(self.compute_offset_terms(table, communicator), axis=0) if self.offset_columns else None

    def credit_inputs(self, values: Floats, axis: int = 0) -> Floats:
        """Return `values`, which has an item on `axis` for each column, summed by input column."""
        if not self.derived_features:
            return values
        input_count = self.inputs.n_columns
        values = np.moveaxis(values, axis, 0)
        totals = values[:input_count].copy()
        for feature, feature_values in zip(self.derived_features, values[input_count:], strict=True):
            for column, share in feature.shares:
                totals[column] += share * feature_values
        return np.ascontiguousarray(np.moveaxis(totals, 0, axis))

    def get_column(self, index: int) -> ColumnSpec:
        """Return the type of the column at `index`."""
        return self.column_specs.get(index, NUMERIC_SPEC)

    def format_column_title(self, index: int) -> str:
        """Return how a message refers to the column at `index`, such as "Column 'age'"."""
        if index >= self.inputs.n_columns:
            return f"The derived feature {self.labels[index]!r}"
        return f"Column {index if self.names is None else self.names[index]!r}"

    @cached_property
    def labels(self) -> Array:
        """The column names for display: `names`, or else x0, x1 and so on, and then the derived features'."""
        input_labels = self.names or [f"x{index}" for index in range(self.inputs.n_columns)]
        return np.array([*input_labels, *(feature.name for feature in self.derived_features)], object)

    @cached_property
    def n_levels(self) -> Int32s:
        """The number of levels of each column, which is 0 for numbers, dates and durations."""
        counts = np.zeros(self.n_columns, np.int32)
        counts[list(self.column_specs)] = [len(spec.levels) for spec in self.column_specs.values()]
        return counts

    @property
    def categorical_indices(self) -> list[int]:
        """The indices of the columns whose levels are unordered."""
        return sorted(index for index, spec in self.column_specs.items() if spec.kind == "category")

    @property
    def categorical_mask(self) -> Bools | None:
        """A mask of the `categorical_indices`, or None if there are none."""
        return np.isin(np.arange(self.n_columns), self.categorical_indices) if self.categorical_indices else None

    @property
    def describes_numeric_matrix(self) -> bool:
        """Whether the columns have no names, some have numeric levels, and any finite number is valid in all."""
        has_only_features = not (self.derived_features or self.offset_columns or self.empty_columns)
        return self.names is None and has_only_features and self._ordinal_encoder is not None

    def find_indices(self, selection: Any, parameter: str) -> set[int]:
        """Return the column indices in `selection`, which is the value of `parameter`.

        It may be a list of names or indices, a boolean mask, one name, "all", "from_dtype" or None.
        """
        if selection is None:
            return set()
        if self.derived_features:
            return self.inputs.find_indices(selection, parameter)
        if isinstance(selection, str):
            if selection == "from_dtype":
                return set()
            if selection == "all" and selection not in (self.names or ()):
                return set(range(self.n_columns))
            return {self.find_index(selection, parameter)}
        items = list(selection)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            if len(items) != self.n_columns:
                raise ValueError(f"{parameter} has {len(items)} entries for {self.n_columns} columns.")
            return set(np.flatnonzero(items).tolist())
        return {self.find_index(item, parameter) for item in items}

    def find_index(self, column: object, parameter: str) -> int:
        """Return the index of `column`, which is a name or an index from the value of `parameter`."""
        if self.derived_features:
            return self.inputs.find_index(column, parameter)
        if isinstance(column, numbers.Integral) and 0 <= int(column) < self.n_columns:
            return int(column)
        if isinstance(column, str) and self.names is not None and column in self.names:
            return self.names.index(column)
        raise ValueError(f"{parameter} names {column!r}, which is not one of X's {self.n_columns} columns.")

    def check_categorical_features(self, categorical_features: Any) -> None:
        """Raise a ValueError if `categorical_features` would change this schema, which a warm start must keep."""
        for index in self.find_indices(categorical_features, "categorical_features"):
            if not self.get_column(index).has_levels:
                raise ValueError(f"{self.format_column_title(index)} cannot become a category in a warm start.")

    @classmethod
    def _from_header(cls, features: RawFeatures) -> Self:
        """Return a schema with the column names of `features`, in which every column is numeric."""
        if features.names is None:
            return cls(features.shape[1])
        names = tuple(map(str, features.names))
        if len(set(names)) < len(names):
            raise ValueError("Two column names differ only in type. Make them distinct strings.")
        return cls(len(names), names, all(isinstance(name, str) for name in features.names))

    def _infer_columns(
        self, features: RawFeatures, categorical_indices: set[int], keeps_declared_levels: bool, n_jobs: int | None
    ) -> tuple[Self, Table]:
        """Return this schema with the type of each column of `features`, and their encoded table."""

        def infer_column(index: int, column: RawColumn) -> tuple[ColumnSpec, ColumnData]:
            title = self.format_column_title(index)
            data = self._reject_infinity(read_column(column, title), index)
            if index in categorical_indices and data.kind in TEMPORAL_KINDS:
                raise TypeError(f"{title} contains times. Format them as text to use them as levels.")
            if data.kind == "category":  # its codes then are already the schema's, so no level needs a lookup
                data = data.sort_levels()
            return ColumnSpec.infer(data, index in categorical_indices, keeps_declared_levels), data

        def encode_column(index: int, data: ColumnData) -> Array:
            return specs[index].encode(data, self.format_column_title(index))

        raw_columns = list(features.get_columns())
        pool = _make_column_pool(raw_columns, n_jobs)
        with pool.keep_alive():
            specs, columns = zip(*_map_columns(infer_column, raw_columns, pool), strict=True)
            schema = replace(
                self, column_specs={index: spec for index, spec in enumerate(specs) if spec != NUMERIC_SPEC}
            )
            table = schema._encode_numeric_levels(features, n_jobs)
            return schema, table or ColumnTable(_map_columns(encode_column, columns, pool))

    def _encode_json_values(self, X: Any, n_jobs: int | None) -> Table | None:
        """Return the dict input `X` encoded, or None if it must be read column by column."""
        encoded = self._dict_reader.json_encoder.encode(X)
        if encoded is None:
            return None
        matrix, texts = encoded
        if not self.derived_features:
            return MatrixTable(matrix)
        if len(matrix) == 1:
            return MatrixTable(self._program.evaluate_row(matrix[0], texts)[None])
        return self._append_derived_features(MatrixTable(matrix), texts, n_jobs)

    @cached_property
    def _dict_reader(self) -> DictReader:
        if self.names is None:  # the order of a JSON object's keys is arbitrary, so it cannot stand in for names
            raise TypeError(
                "X is a dict or a list of dicts, but the model was fitted without column names, so its keys cannot be "
                "matched. Pass a list of rows that are lists, or fit the model to a data frame."
            )
        specs = list(map(self.get_column, range(len(self.names))))
        text_columns = self._program.text_columns if self.derived_features else set()
        return DictReader(self.names, specs, set(self.empty_columns), text_columns)

    def _align_columns(self, features: RawFeatures, model_name: str) -> RawFeatures:
        """Return this schema's columns of `features`: by name if both have names, and otherwise by position."""
        if features.names is None or self.names is None:
            if features.shape[1] != self.n_columns:
                raise ValueError(
                    f"X has {features.shape[1]} features, but {model_name} is expecting {self.n_columns} features "
                    "as input."
                )
            return features
        names = tuple(map(str, features.names))
        if names == self.names:
            return features
        index_by_name = index_column_names(names)
        check_has_columns(index_by_name, self.names)
        return features.select_columns([index_by_name[name] for name in self.names])

    def _encode_inputs(self, features: RawFeatures, n_jobs: int | None) -> Table:
        """Encode the aligned `features`. This schema has no derived features."""
        if features.is_sparse and self.absent_is_missing and features.names is None:  # a sparse frame holds zeros
            features = replace(features, container=densify_with_missing_values(features.container), is_sparse=False)
        is_numeric = not self.column_specs or (
            features.is_sparse and all(spec.kind == "boolean" for spec in self.column_specs.values())
        )
        read_matrix = self._read_numeric_table if is_numeric else self._encode_numeric_levels
        if table := read_matrix(features, n_jobs):
            return table
        columns = list(features.get_columns())
        return ColumnTable(_map_columns(self._encode_column, columns, _make_column_pool(columns, n_jobs)))

    @cached_property
    def _program(self) -> FeatureProgram:
        return FeatureProgram(self.derived_features)

    def _read_texts(self, features: RawFeatures, indices: set[int]) -> dict[int, ColumnData]:
        """Return the text columns at `indices` of the aligned `features`."""
        if not indices:
            return {}
        columns = list(features.get_columns())
        texts = {}
        for index in indices:
            title = self.format_column_title(index)
            data = read_column(columns[index], title)
            is_text = self.get_column(index).check_type(data, title)
            texts[index] = data if is_text else ColumnData("category", np.full(len(data.values), -1), ())
        return texts

    def _append_derived_features(self, table: Table, texts: dict[int, ColumnData], n_jobs: int | None) -> Table:
        """Return the encoded inputs `table`, whose text columns contain `texts`, with the derived features."""
        if isinstance(table, SparseTable):
            table = MatrixTable(to_dense(table))
        derived_columns = self._program.evaluate(table, texts, n_jobs)
        # An EncodedTable may have codes for free text whose levels the fit discarded.
        if discarded_columns := [column for column in texts if not self.get_column(column).levels]:
            table = assign_columns(table, dict.fromkeys(discarded_columns, np.full(table.shape[0], np.nan)))
        return append_columns(table, derived_columns)

    def _read_numeric_table(self, features: RawFeatures, n_jobs: int | None) -> Table | None:
        """Return `features` as one matrix without infinity, or None if they must be read column by column."""
        table, has_infinity = features.to_numeric_table(n_jobs)
        if table is None or not has_infinity:
            return table
        if isinstance(table, SparseTable):
            return self._remove_sparse_infinity(table)
        if self.empty_columns:  # infinity is valid in those
            return None
        row, column = np.argwhere(np.isinf(table.matrix))[0]
        raise self._make_infinity_error(row, column)

    def _remove_sparse_infinity(self, table: SparseTable) -> SparseTable:
        """Return a copy of `table` with NaN for infinity in the empty columns. Raise if another column has any."""
        matrix = table.matrix
        is_infinite = np.isinf(matrix.data)
        is_invalid = is_infinite & ~np.isin(matrix.indices, self.empty_columns)
        if is_invalid.any():
            entry = is_invalid.argmax()
            raise self._make_infinity_error(np.searchsorted(matrix.indptr, entry, "right") - 1, matrix.indices[entry])
        matrix = matrix.copy()
        matrix.data[is_infinite] = np.nan
        return SparseTable(matrix)

    def _encode_numeric_levels(self, features: RawFeatures, n_jobs: int | None) -> Table | None:
        """Encode `features` if they are a dense numeric matrix that is small enough to copy, or else return None."""
        if features.is_sparse or math.prod(features.shape) > _MAX_ORDINAL_ENCODER_SIZE or self._ordinal_encoder is None:
            return None
        table = self._read_numeric_table(features, n_jobs)
        return self._ordinal_encoder.encode(table) if isinstance(table, MatrixTable) else None

    @cached_property
    def _ordinal_encoder(self) -> NumericOrdinalEncoder | None:
        """The encoder for all of `column_specs`, if each has numeric levels and is not an empty column."""
        if not self.column_specs or not all(spec.levels for spec in self.column_specs.values()):
            return None
        if not self.column_specs.keys().isdisjoint(self.empty_columns):
            return None
        levels_by_column = {index: spec.levels for index, spec in self.column_specs.items()}
        return NumericOrdinalEncoder.from_levels(levels_by_column)

    @cached_property
    def _numeric_row_shape(self) -> tuple[int, int] | None:
        """The shape of one row, if a row of finite numbers is its own encoding."""
        return None if self.column_specs or self.derived_features else (1, self.n_columns)

    @cached_property
    def _empty_column_set(self) -> frozenset[int]:
        return frozenset(self.empty_columns)

    def _encode_column(self, index: int, column: RawColumn) -> Array:
        """Return the encoded values of `column`, which is the input column at `index`."""
        spec = self.get_column(index)
        title = self.format_column_title(index)
        data = spec.read_unused(column) if index in self._empty_column_set else spec.read(column, title)
        return spec.encode(self._reject_infinity(data, index), title)

    def _reject_infinity(self, data: ColumnData, index: int) -> ColumnData:
        """Return `data`, which is the column at `index`, or raise a ValueError if it contains infinity."""
        if data.values.dtype.kind == "f" and np.count_nonzero(np.isinf(data.values)):
            raise self._make_infinity_error(np.isinf(data.values).argmax(), index)
        return data

    def _make_infinity_error(self, row: int | np.integer, column: int | np.integer) -> ValueError:
        return ValueError(
            f"{self.format_column_title(int(column))} contains infinity in row {row}. Replace it with a finite number, "
            "or with NaN to mark a missing value."
        )


@dataclass(frozen=True)
class EncodedTable:
    """Rows that are already encoded, such as a partition by the global schema. `fit` accepts it as X."""

    schema: Schema
    table: Table
    source: Any = None  # the same rows in the user's container
    source_partitions: list[Any] | None = None  # or in several, from which another schema encodes them again

    def decode_column(self, index: int) -> ColumnData:
        """Return the categorical column at `index`, with the schema's levels."""
        assert not isinstance(self.table, SparseTable)  # it has no categorical columns
        [codes] = self.table.read_columns(index, index + 1) if self.table.shape[0] else np.zeros((1, 0))
        return ColumnData("category", np.fmax(codes, -1).astype(np.intp), self.schema.get_column(index).levels)


def _make_column_pool(columns: list[RawColumn], n_jobs: int | None) -> ThreadPool:
    """Return a pool of up to `n_jobs` threads for converting `columns`."""
    row_count = len(columns[0])
    row_work = sum(_ARRAY_VALUE_WORK if isinstance(column, np.ndarray) else _SERIES_VALUE_WORK for column in columns)
    return ThreadPool(n_jobs if row_count > MAX_SERIAL_ROW_COUNT else 1, row_count * row_work)


def _map_columns[Column, Result](
    task: Callable[[int, Column], Result], columns: Sequence[Column], pool: ThreadPool
) -> list[Result]:
    """Return ``task(index, column)`` for each of `columns`, computed on `pool`."""
    return pool.map(lambda index: task(index, columns[index]), range(len(columns)))
