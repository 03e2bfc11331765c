"""Reads the X and y that a model is evaluated or plotted on."""

import datetime as dt
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow._analysis.derived_features import list_scored_text_columns
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.containers import reorder_columns
from hedgerow._table.dataset import UNKNOWN_CLASS, Dataset
from hedgerow._table.schema import EncodedTable, Schema
from hedgerow._table.tables import Table, assign_columns, make_column_reader, select_columns
from hedgerow._table.targets import read_weights

type ColumnReader = Callable[[int], Floats]  # it maps the index of a column to every row's encoded value


def infer_encoding(X: Any, categorical_features: Any = None) -> EncodedTable:
    """Encode `X` with a schema that is inferred from it. The result's `source` is `X`."""
    schema, table = Schema.infer(X, categorical_features)
    return EncodedTable(schema, table, X)


def encode_for_model(model: Estimator, X: Any) -> EncodedTable:
    """Return the `select_inputs` of `X` for `model`. Its `source` is `X`, with its columns in the model's order."""
    table = model._encode_features(X)
    schema = model._model.schema
    return replace(select_inputs(schema, table, X), source=reorder_columns(X, schema.names))


def select_inputs(schema: Schema, table: Table, X: Any) -> EncodedTable:
    """Return the input columns of `table`, which a fitted `schema` has encoded from `X`, for display and analysis.

    A text score reads texts that are not levels of `schema`. Those in `X` are appended to their column's levels, so
    that they are not missing values. The result is therefore not valid input for the model.
    """
    if not schema.derived_features:
        return EncodedTable(schema, table)
    table = select_columns(table, range(schema.inputs.n_columns))
    column_specs = dict(schema.inputs.column_specs)
    scored_columns = list_scored_text_columns(schema)
    texts = schema.read_texts(X) if scored_columns else {}
    for column in scored_columns:
        data = texts[column]
        levels = tuple(dict.fromkeys([*column_specs[column].levels, *(data.levels or ())]))
        column_specs[column] = replace(column_specs[column], levels=levels)
        table = assign_columns(table, {column: column_specs[column].encode(data, schema.format_column_title(column))})
    return EncodedTable(replace(schema.inputs, column_specs=column_specs), table)


def read_column_values(table: Table, column_index: int) -> Floats:
    """Return every row's encoded value in one column of `table`."""
    return make_column_reader(table, np.arange(table.shape[0]))(column_index)


def read_weighted_features(model: Estimator, X: Any, sample_weight: Any = None) -> tuple[ColumnReader, Floats]:
    """Return a reader of the input columns and derived features of `model` in `X`, and each row's weight."""
    check_index_alignment(X, sample_weight=sample_weight)
    table = model._encode_features(X)
    row_count = table.shape[0]
    return make_column_reader(table, np.arange(row_count)), read_weights(sample_weight, row_count)


def make_dataset(
    features: EncodedTable,
    y: Any,
    sample_weight: Any = None,
    *,
    is_classification: bool,
    groups: Any = None,
    time: Any = None,
) -> Dataset:
    """Return the dataset of `features` and `y`, which must have one output."""
    dataset = Dataset.from_table(
        features.schema, features.table, y, sample_weight, is_classification=is_classification, groups=groups, time=time
    )
    if dataset.output_count > 1:
        raise ValueError(f"Evaluation requires one output, but y has {dataset.output_count}.")
    return dataset


def make_evaluation_dataset(
    model: Estimator, features: EncodedTable, y: Any, sample_weight: Any = None, groups: Any = None
) -> Dataset:
    """Return the dataset of `features` and `y` on which to evaluate the fitted `model`. A ranker needs `groups`.

    Its classes are those of `model`, followed by any others in `y`. Those stay distinct, so that a confusion matrix can
    name them.
    """
    output_classes = model._model.classes
    dataset = make_dataset(features, y, sample_weight, is_classification=bool(output_classes), groups=groups)
    if not output_classes:
        return dataset
    if len(output_classes) > 1:
        raise ValueError(f"Evaluation requires one output, but the model has {len(output_classes)}.")
    labels = dataset.classes[0]
    classes = model.classes_
    is_unknown = find_class_indices(labels, classes) == UNKNOWN_CLASS
    if is_unknown.all():
        raise ValueError(f"y holds classes like {str(labels[0])!r}, and none that the model was fitted on.")
    if is_unknown.any():
        classes = np.array([*classes, *labels[is_unknown]], object)
    return replace(dataset, classes=[classes], targets=find_class_indices(labels, classes)[dataset.targets])


def find_class_indices(labels: Array, classes: Array) -> Array:
    """Return the index in `classes` of each of `labels`, or UNKNOWN_CLASS."""
    index_by_label = {_normalize_date(label): index for index, label in enumerate(classes)}
    return np.array([index_by_label.get(_normalize_date(label), UNKNOWN_CLASS) for label in labels], np.int32)


def _normalize_date(label: Any) -> Any:
    """Return a date `label` as a UTC datetime64, so that its type and time zone do not affect equality."""
    if isinstance(label, dt.datetime) and label.tzinfo:
        label = label.astimezone(dt.UTC).replace(tzinfo=None)
    if isinstance(label, dt.date | np.datetime64):
        return np.array(label, "M8[us]")[()]
    return label
