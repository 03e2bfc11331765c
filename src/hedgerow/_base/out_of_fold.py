"""Recovers the values that a model's cross-fitted features had in training.

A model stores only the fit to all the rows, whose scores for those rows reflect their own targets. Deriving features is
deterministic, so on the training rows a second derivation gives the same features, with their out-of-fold values.
"""

from dataclasses import replace
from functools import partial

from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.reductions import compute_exact_sum
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import Schema
from hedgerow._table.tables import SparseTable, assign_columns

CROSS_FITTED_KINDS = frozenset({"text", "linear"})


def find_cross_fitted_kinds(schema: Schema) -> frozenset[str]:
    """Return the kinds of the derived features of `schema` that were fitted to the target."""
    return CROSS_FITTED_KINDS.intersection(feature.kind for feature in schema.derived_features)


def copy_out_of_fold_values(rederived: Dataset, dataset: Dataset) -> Dataset | None:
    """Return `dataset` with the values in `rederived` of the scores that were fitted to its rows.

    Those are the scores that equal the rederived ones, or that predict these rows better than those do out of fold. A
    score of other rows, which may follow another relation, keeps the values that `predict` gives it. Return None if a
    score has no counterpart of its name in `rederived`.
    """
    input_count = dataset.schema.inputs.n_columns
    source_features = rederived.schema.derived_features
    source_index_by_name = {feature.name: index for index, feature in enumerate(source_features)}
    values_by_column = {}
    for column, feature in enumerate(dataset.schema.derived_features, input_count):
        if feature.kind not in CROSS_FITTED_KINDS:
            continue
        if feature.name not in source_index_by_name:
            return None
        source_index = source_index_by_name[feature.name]
        values = _read_column(rederived, input_count + source_index)
        if source_features[source_index] == feature or _predicts_better(_read_column(dataset, column), values, dataset):
            values_by_column[column] = values
    if not values_by_column:
        return dataset
    return replace(dataset, table=assign_columns(dataset.table, values_by_column), constraints=rederived.constraints)


def _read_column(dataset: Dataset, column: int) -> Floats:
    assert not isinstance(dataset.table, SparseTable)
    return dataset.table.read_columns(column, column + 1)[0]


def _predicts_better(scores: Floats, reference_scores: Floats, dataset: Dataset) -> bool:
    """Return whether `scores` have less squared error than `reference_scores`, for the target that those predict."""

    dataset = dataset.absorb_offsets()

    def compute_error(values: Floats, target: Array) -> float:
        return compute_exact_sum((values - target) ** 2, dataset.communicator, dataset.weights)

    target = min(dataset.list_numeric_targets().values(), key=partial(compute_error, reference_scores))
    return compute_error(scores, target) < compute_error(reference_scores, target)
