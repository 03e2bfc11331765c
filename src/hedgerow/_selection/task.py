"""Infers from the target whether the task is classification or regression."""

from typing import Any

import numpy as np

from hedgerow._io.options import MAX_CLASS_COUNT
from hedgerow._table.column_reader import ColumnData, read_column
from hedgerow._table.containers import as_column

_MAX_INTEGER_CLASS_COUNT = 20
_OVERRIDE_ADVICE = "Override this with --task."


def check_target(y: Any, name: str) -> ColumnData:
    """Return the values of the target `y`, called `name`, which must be one column without missing values."""
    column = as_column(y)
    if len(column.shape) != 1:
        raise ValueError(f"The target must be one column, but its shape is {column.shape}.")
    target = read_column(column, f"The target {name!r}")
    is_missing = target.is_missing()
    if is_missing.any():
        raise ValueError(
            f"The target {name!r} is missing in {is_missing.sum():,} row(s), first in data row "
            f"{is_missing.argmax() + 1}. Delete those rows or fill in the missing values."
        )
    return target


def infer_task(y: Any, name: str, requested_task: str | None, row_count: int | None = None) -> tuple[str, str]:
    """Validate the target `y`, called `name`, and return the task and the reason for it, as the end of a sentence.

    A `requested_task` is returned unchanged. If `row_count` is given, `y` may hold only the distinct values.
    """
    target = check_target(y, name)
    row_count = row_count or len(target.values)
    distinct_count = len(np.unique(target.values))
    is_numeric = target.kind == "number"
    must_be_classification = requested_task == "classification" if requested_task else not is_numeric
    if must_be_classification and distinct_count > MAX_CLASS_COUNT:
        raise ValueError(f"The target {name!r} has {distinct_count:,} classes, and the limit is {MAX_CLASS_COUNT:,}.")
    if requested_task:
        return requested_task, "as requested."
    if not is_numeric:
        if distinct_count > max(_MAX_INTEGER_CLASS_COUNT, row_count / 2):
            raise ValueError(
                f"The target {name!r} is not numeric, and has {distinct_count:,} distinct values in {row_count:,} "
                "rows. If those are classes, set the task to classification."
            )
        return "classification", f"as {name!r} has {distinct_count:,} labels."
    max_class_count = max(2, min(_MAX_INTEGER_CLASS_COUNT, row_count / 2))
    if distinct_count <= max_class_count and not (target.values % 1).any():
        return "classification", f"as {name!r} has only {distinct_count} distinct integers. {_OVERRIDE_ADVICE}"
    qualifier = " or more" if len(target.values) < row_count else ""
    return "regression", f"as {name!r} has {distinct_count:,} distinct numbers{qualifier}. {_OVERRIDE_ADVICE}"
