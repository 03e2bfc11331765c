"""Recovers the columns of a LightGBM model.

The model has a list of levels for each column of a pandas categorical dtype, but not the indices of those columns. An
ordered one is a numeric feature, whose values are the level codes. `feature_infos` describes each feature as "none" if
it is unused, as "[min:max]" if it is numeric, and otherwise by its codes, joined with colons.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgerow._importing.columns import SAMPLE_ADVICE, ColumnSample, make_column_spec, make_schema
from hedgerow._importing.errors import ModelImportError
from hedgerow._jit.typing import Array
from hedgerow._table.schema import Schema


@dataclass(frozen=True)
class LightgbmColumns:
    """A model's `schema`, and LightGBM's code for each level of each categorical feature."""

    schema: Schema
    codes_by_column: dict[int, Array]


def read_columns(
    names: list[str],
    feature_infos: list[str],
    declared_columns: set[int],
    level_lists: list[list[Any]],
    sample: ColumnSample | None,
) -> LightgbmColumns:
    """Return the columns of a model whose `categorical_feature` is `declared_columns`, and that has `level_lists`."""
    has_default_names = all(name == f"Column_{index}" for index, name in enumerate(names))
    schema = make_schema(len(feature_infos), None if has_default_names else names, {}, sample)
    codes_by_column = {
        column: np.array(sorted(code for code in map(int, info.split(":")) if code >= 0), np.int64)
        for column, info in enumerate(feature_infos)
        if info != "none" and not info.startswith("[")
    }
    column_specs = schema.column_specs | {column: make_column_spec(codes) for column, codes in codes_by_column.items()}
    if not level_lists:
        level_columns: Sequence[int] = ()
    elif sample is None or sample.names is None:
        level_columns = _infer_level_columns(feature_infos, declared_columns | codes_by_column.keys(), level_lists)
    else:
        level_columns = _find_sample_level_columns(sample, len(level_lists))
    for column, levels in zip(level_columns, level_lists, strict=True):
        is_ordered = feature_infos[column].startswith("[")
        column_specs[column] = make_column_spec(levels, "ordered" if is_ordered else "category")
        codes_by_column[column] = np.arange(len(levels))
    return LightgbmColumns(replace(schema, column_specs=column_specs), codes_by_column)


def _find_sample_level_columns(sample: ColumnSample, expected_count: int) -> list[int]:
    """Return the indices of the categorical and text columns of `sample`, if there are `expected_count`."""
    columns = [
        index
        for index, data in enumerate(sample.columns)
        if data.kind in ("category", "ordered") or data.get_declared_levels()
    ]
    if len(columns) != expected_count:
        raise ModelImportError(f"it has {expected_count} column(s) of a categorical dtype, but X has {len(columns)}.")
    return columns


def _infer_level_columns(
    feature_infos: list[str], categorical_columns: set[int], level_lists: list[list[Any]]
) -> tuple[int, ...]:
    """Return the column of each of `level_lists`, which are in column order, if only one assignment is consistent.

    With at least as many lists as `categorical_columns`, each of those has a list. With fewer, no other column has one.
    """
    covers_categorical_columns = len(level_lists) >= len(categorical_columns)
    # For each number of lists, up to two of their assignments to the columns so far. Two already show an ambiguity.
    assignments: dict[int, list[tuple[int, ...]]] = {0: [()]}
    for column, info in enumerate(feature_infos):
        is_categorical = column in categorical_columns
        previous_assignments = assignments
        assignments = {} if is_categorical and covers_categorical_columns else dict(previous_assignments)
        if not (is_categorical or covers_categorical_columns):
            continue
        for list_count, prefixes in previous_assignments.items():
            if list_count < len(level_lists) and _has_only_codes(info, len(level_lists[list_count])):
                extended = [(*prefix, column) for prefix in prefixes]
                assignments[list_count + 1] = [*assignments.get(list_count + 1, []), *extended][:2]
    complete_assignments = assignments.get(len(level_lists), [])
    if len(complete_assignments) != 1:
        raise ModelImportError(f"it does not record which columns had a pandas categorical dtype. {SAMPLE_ADVICE}")
    return complete_assignments[0]


def _has_only_codes(feature_info: str, level_count: int) -> bool:
    """Return whether `feature_info` may describe the codes of `level_count` levels. -1 is a category's missing code."""
    if feature_info == "none":
        return True
    min_code = 0 if feature_info.startswith("[") else -1
    values = map(float, feature_info.strip("[]").split(":"))
    return all(value.is_integer() and min_code <= value < level_count for value in values)
