"""Reads the features of a fitted model from a file, and counts the values that the model has not seen."""

from collections import Counter
from collections.abc import Hashable, Set

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from hedgerow._analysis.derived_features import list_scored_text_columns
from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._io.data_file import DataFile, RowBatch
from hedgerow._io.errors import DataFileError, Option
from hedgerow._io.svmlight import slice_columns
from hedgerow._table.column_reader import normalize_level
from hedgerow._table.containers import index_column_names
from hedgerow._table.schema import ColumnSpec, Schema

# The number of rows in a batch that have an unknown level, by the column's name and one example of such a level.
# For svmlight, the name is empty and the example is an unknown feature's index.
type UnknownCategories = dict[tuple[str, Hashable], int]


class FeatureReader:
    """Converts batches of a file to the columns and types of a model. It is thread-safe."""

    def __init__(self, file: DataFile, model: Estimator, non_features: Set[str | None]) -> None:
        """Match the columns of `file` to `model`. If that has no names, it gets all of them except `non_features`."""
        self._file = file
        schema = get_fitted_model(model, "like").schema
        self._schema = schema.inputs
        self._scored_columns = list_scored_text_columns(schema)  # their scores apply to new texts too
        if file.is_sparse:
            if self._schema.names or self._schema.column_specs:
                raise DataFileError("This model was fitted on named columns, which an svmlight file does not have.")
            self._first_index = _get_first_index(file, model)
        else:
            self._column_names = _match_column_names(file, self._schema, non_features)

    def list_text_names(self) -> list[str]:
        """Return the names of the file's columns that the model does not read as numbers."""
        names = [] if self._file.is_sparse else enumerate(self._column_names)
        number_names = {name for index, name in names if self._schema.get_column(index).kind == "number"}
        return [name for name in self._file.column_names if name not in number_names]

    def read_features(self, batch: RowBatch) -> tuple[pa.Table | csr_array, UnknownCategories]:
        """Return the features in `batch`, and the counts of the levels that the model has not seen."""
        if self._file.is_sparse:
            return self._read_sparse_features(batch.matrix)
        columns = []
        unknown_categories: UnknownCategories = {}
        for index, name in enumerate(self._column_names):
            if index in self._schema.empty_columns:
                columns.append(pa.nulls(len(batch.table)))
                continue
            spec = self._schema.get_column(index)
            values = self._file.read_column_as(batch, name, spec)
            columns.append(values)
            is_matched_to_levels = spec.has_levels and index not in self._scored_columns
            if is_matched_to_levels and (count_by_level := _count_unknown_levels(values, spec)):
                example = next(iter(count_by_level))
                unknown_categories[name, example] = sum(count_by_level.values())
        return pa.table(columns, list(self._schema.labels)), unknown_categories

    def _read_sparse_features(self, matrix: csr_array) -> tuple[csr_array, UnknownCategories]:
        if self._first_index and 0 in matrix.indices:
            raise DataFileError(
                t"{self._file.name} uses the index 0, but the model's features count from 1. "
                t"See {Option('first_index')}."
            )
        X = slice_columns(matrix, self._first_index, self._first_index + self._schema.n_columns)
        truncated_row_count = int(np.count_nonzero(np.diff(X.indptr) < np.diff(matrix.indptr)))
        return X, {("", matrix.shape[1] - 1): truncated_row_count} if truncated_row_count else {}


def _get_first_index(file: DataFile, model: Estimator) -> int:
    """Return the index that the first feature of `model` has in the svmlight `file`."""
    first_index = file.options.first_index
    if first_index is None:
        first_index = model._origin.get("first_index")
    if first_index is None:
        raise DataFileError(
            t"The index of the model's first feature in {file.name} is unknown. "
            t"Use {Option('first_index', 0)} or {Option('first_index', 1)}."
        )
    return first_index


def _match_column_names(file: DataFile, schema: Schema, non_features: Set[str | None]) -> list[str]:
    """Return the name in `file` of each column of `schema`. Without names, those except `non_features` are used."""
    if schema.names is not None:
        index_by_name = index_column_names(file.column_names)
        return [
            file.column_names[index_by_name[name]] if name in index_by_name else file.find_column(name)
            for name in schema.names
        ]
    names = [name for name in file.column_names if name not in non_features]
    if len(names) != schema.n_columns:
        raise DataFileError(
            f"The model was fitted without column names, so {file.name} needs exactly its {schema.n_columns} "
            f"columns, in order. It has {len(names)}."
        )
    return names


def _count_unknown_levels(values: pa.ChunkedArray, spec: ColumnSpec) -> dict[Hashable, int]:
    """Return the row count of each of the `values` that is neither missing nor a level of `spec`."""
    levels, counts = values.drop_null().value_counts().flatten()
    known_levels = spec.code_by_level
    return {
        level: count
        for level, count in zip(levels.to_pylist(), counts.to_pylist(), strict=True)
        if level not in known_levels
        and level == level  # NaN is a missing value
        and normalize_level(level) not in known_levels
    }


class UnknownCategoryCounter:
    """Accumulates the `UnknownCategories` of a file's batches."""

    def __init__(self) -> None:
        self._count_by_name = Counter[str]()
        self._example_by_name: dict[str, Hashable] = {}

    def add(self, unknown_categories: UnknownCategories) -> None:
        for (name, example), count in unknown_categories.items():
            self._count_by_name[name] += count
            self._example_by_name.setdefault(name, example)

    def format_messages(self) -> list[str]:
        """Return one message for each column that has unknown levels."""
        messages = []
        for name, count in self._count_by_name.items():
            example = self._example_by_name[name]
            if name:
                messages.append(
                    f"{count:,} row(s) have a level of {name!r} that the model has not seen, such as {example!r}. "
                    "It is treated as a missing value."
                )
            else:
                messages.append(
                    f"{count:,} row(s) have a feature that the model has not seen, such as {example}. It is ignored."
                )
        return messages
