"""Warns of columns that make a model or its scores misleading."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow._analysis.derived_features import list_scored_text_columns
from hedgerow._analysis.identifiers import Uniqueness, find_unique_columns, has_predictive_words
from hedgerow._analysis.leaks import find_leaks
from hedgerow._table.dataset import Dataset
from hedgerow._table.groups import infer_groups
from hedgerow._table.offsets import clear_columns
from hedgerow._table.schema import Schema

_MIN_ROWS = 20
_MAX_LEAK_ROWS = 6000
_LEAK_ADVICE = "If it would not be known at prediction time, drop it."
_UNIQUENESS_MESSAGES = {
    Uniqueness.IDENTIFIER: "looks like a row ID, which does not generalize to new rows. Drop it.",
    Uniqueness.POSSIBLE_IDENTIFIER: "looks like a row ID. Drop it, unless its order matters, as a time step's does.",
    Uniqueness.UNPARSED_TEXT: (
        "has a different level in nearly every row, so a model cannot apply it to new rows. If it holds numbers or "
        "dates, convert it to that type. Otherwise drop it."
    ),
    Uniqueness.FREE_TEXT: (
        "is free text without a text score, so a model cannot apply it to new rows. A score needs derived_features="
        "'auto', and words that predict the target. Otherwise drop it."
    ),
}


def find_identifiers(dataset: Dataset, derives_text: bool = True) -> list[str]:
    """Return the names of the columns of `dataset` that are certainly row identifiers, and so are safe to exclude.

    `derives_text` is whether the model will derive features from the words of text columns.
    """
    if dataset.row_count < _MIN_ROWS:
        return []
    unique_columns = find_unique_columns(dataset, derives_text)
    return [dataset.schema.labels[index] for index, kind in unique_columns.items() if kind is Uniqueness.IDENTIFIER]


def screen_columns(dataset: Dataset, derives_text: bool = True, scored_columns: Collection[int] = ()) -> list[str]:
    """Return a warning for each column of `dataset` that looks like a row identifier or a leak of the target.

    The schema of `dataset` must have been inferred from the same rows. `derives_text` is as in `find_identifiers`.
    `scored_columns` already have a text score, so they are not identifiers.
    """
    if np.count_nonzero(dataset.weights) < _MIN_ROWS:
        return []
    labels = dataset.schema.labels
    unique_columns = {}
    for index, kind in find_unique_columns(dataset, derives_text).items():
        will_be_scored = derives_text and kind is Uniqueness.FREE_TEXT and has_predictive_words(dataset, index)
        if not will_be_scored and index not in scored_columns:
            unique_columns[index] = kind
    messages = [f"Column {labels[index]!r} {_UNIQUENESS_MESSAGES[kind]}" for index, kind in unique_columns.items()]
    for index, evidence in find_leaks(_sample_independent_rows(dataset)).items():
        if unique_columns.get(index) is not Uniqueness.IDENTIFIER:
            messages.append(f"Column {labels[index]!r} {evidence}. {_LEAK_ADVICE}")
    return messages


def screen_evaluation_columns(dataset: Dataset, X: Any, model_schema: Schema) -> list[str]:
    """Return the warnings of `screen_columns` for a `dataset` of the input columns of `model_schema` in `X`.

    That schema reads a new row's identifier as a missing value, so the levels are inferred again from `X`.
    """
    if categorical_columns := dataset.schema.categorical_indices:
        schema, table = Schema.infer(X, categorical_columns)
        dataset = replace(dataset, schema=schema, table=table)
    if model_schema.offset_columns:  # they are meant to predict the target, and are not features
        dataset = replace(dataset, table=clear_columns(dataset.table, model_schema.offset_indices))
    return screen_columns(dataset, derives_text=False, scored_columns=list_scored_text_columns(model_schema))


def _sample_independent_rows(dataset: Dataset) -> Dataset:
    """Return a shuffled sample of `dataset` with at most one row from each group of related rows."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(dataset.weights))[:_MAX_LEAK_ROWS]
    sample = dataset.take_rows(rows)
    groups = infer_groups(sample.table, sample.y, sample.weights)
    if groups is None:
        return sample
    _, first_rows = np.unique(groups, return_index=True)
    return sample.take_rows(np.sort(first_rows))
