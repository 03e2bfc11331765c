"""Finds columns that leak the target, in all the rows or in a part of them."""

from collections.abc import Iterator

import numpy as np

from hedgerow._analysis.formatting import format_level
from hedgerow._jit.typing import Bools, Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import ColumnSpec
from hedgerow._table.tables import SparseTable, make_column_reader
from hedgerow.tree._cart import DecisionTreeClassifier, DecisionTreeRegressor

_MAX_COLUMNS = 300
_WIDE_TABLE_CANDIDATES = 10
_MAX_CATEGORY_LEVELS = 200
# Errors are fractions of a constant's. A column with one value for each class may be a copy with some labels revised.
_MAX_RELATIVE_ERROR = 0.02
_MAX_COPY_RELATIVE_ERROR = 0.1
# A partial leak marks rows of which `_MIN_PURITY` are in one class, and which are `_MIN_RECALL` of that class.
_MIN_PURITY = 0.995
_MIN_RECALL = 0.05
_MAX_P_VALUE = 1e-7


def find_leaks(dataset: Dataset) -> dict[int, str]:
    """Return the evidence against each suspect column of `dataset`, by index, as the predicate of a sentence.

    The rows must be in random order and independent: any column predicts a row's target from a copy of that row.
    """
    table = dataset.table
    all_columns = range(table.shape[1])
    read_column = make_column_reader(table, np.arange(dataset.row_count))
    is_wide = table.shape[1] > _MAX_COLUMNS
    # Among the thousands of words in a sparse table, some are specific to one topic without being leaks.
    checks_partial_leaks = not (is_wide and isinstance(table, SparseTable))
    leaks = {}
    candidates = _select_candidates(dataset) if is_wide else all_columns
    for index in all_columns if checks_partial_leaks else candidates:
        column = dataset.schema.get_column(index)
        values = read_column(index)
        if index in candidates and _predicts_target(column, values, dataset):
            leaks[index] = "alone predicts the target almost without error"
        elif checks_partial_leaks and (evidence := _find_partial_leak(column, values, dataset)):
            leaks[index] = evidence
    return leaks


def _create_tree(dataset: Dataset, **parameters: object) -> DecisionTreeClassifier | DecisionTreeRegressor:
    """Return an unfitted tree for the task of `dataset`, with `parameters`."""
    tree = DecisionTreeClassifier() if dataset.classes else DecisionTreeRegressor()
    return tree.set_params(min_samples_leaf=2, random_state=0, **parameters)


def _select_candidates(dataset: Dataset) -> list[int]:
    """Return the most important columns of a tree that is fitted on `dataset`, as a leak would be among them."""
    table = dataset.table
    X = table.matrix if isinstance(table, SparseTable) else table.read_rows(0, table.shape[0])
    importances = _create_tree(dataset, max_depth=8).fit(X, dataset.y).feature_importances_
    return np.argsort(-importances, kind="stable")[:_WIDE_TABLE_CANDIDATES].tolist()


def _predicts_target(column: ColumnSpec, values: Floats, dataset: Dataset) -> bool:
    """Predict each half of the rows with a tree that is fitted on `values` in the other half."""
    y = dataset.y
    if not np.ptp(y):
        return False
    is_category = column.kind == "category" and len(column.levels) <= _MAX_CATEGORY_LEVELS
    tree = _create_tree(dataset, categorical_features=[0] if is_category else None)
    X = values[:, None]
    is_even = np.arange(len(y)) % 2 == 0
    predictions = np.empty_like(y)
    for is_test in (is_even, ~is_even):
        predictions[is_test] = tree.fit(X[~is_test], y[~is_test]).predict(X[is_test])
    if not dataset.classes:
        return bool(np.mean((predictions - y) ** 2) <= _MAX_RELATIVE_ERROR * y.var())
    max_error = _MAX_COPY_RELATIVE_ERROR if len(np.unique(values)) <= len(dataset.classes[0]) else _MAX_RELATIVE_ERROR
    return bool(np.count_nonzero(predictions != y) <= max_error * (len(y) - np.bincount(y).max()))


def _find_partial_leak(column: ColumnSpec, values: Floats, dataset: Dataset) -> str | None:
    """Look for a state of `values` that occurs in one class only.

    A regression target that is mostly zero, such as a claim's cost, has its non-zero rows as that class.
    """
    codes = dataset.y if dataset.classes else (dataset.y != 0).astype(np.intp)
    class_counts = np.bincount(codes, minlength=2)
    if not dataset.classes and 2 * class_counts[0] < len(codes):
        return None
    for state, is_marked in _generate_states(column, values):
        marked_counts = np.bincount(codes[is_marked], minlength=len(class_counts))
        code = marked_counts.argmax() if dataset.classes else 1
        count = marked_counts[code]
        # If the state were independent of the target, this bounds the probability of so many rows in one class.
        p_value = (class_counts[code] / len(codes)) ** count
        if count >= max(_MIN_PURITY * marked_counts.sum(), _MIN_RECALL * class_counts[code]) and p_value < _MAX_P_VALUE:
            target = format_level(dataset.classes[0][code]) if dataset.classes else "non-zero"
            adverb = "only" if count == marked_counts.sum() else "almost only"
            return f"is {state} {adverb} where the target is {target}, in {count / class_counts[code]:.0%} of such rows"
    return None


def _generate_states(column: ColumnSpec, values: Floats) -> Iterator[tuple[str, Bools]]:
    """Yield the name and the row mask of each way in which `values` can record that an event has happened."""
    is_missing = np.isnan(values)
    if is_missing.all():
        return
    if is_missing.any():
        yield "present", ~is_missing
        yield "missing", is_missing
    distinct_values, counts = np.unique(values[~is_missing], return_counts=True)
    mode = distinct_values[counts.argmax()]
    if column.kind in ("number", "boolean", "duration"):
        yield "true" if column.kind == "boolean" else "non-zero", ~is_missing & (values != 0)
    # A value that most rows have may be a placeholder, such as -1 or "none".
    if 2 * counts.max() > counts.sum() and (column.has_levels or column.kind == "number"):
        placeholder = format_level(column.levels[int(mode)]) if column.has_levels else f"{mode:g}"
        yield f"other than {placeholder}", ~is_missing & (values != mode)
