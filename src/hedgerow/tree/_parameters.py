"""The growth parameters that trees, forests and boosters share, and their resolution for one dataset."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hedgerow._features.stage import FeatureOptions
from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.domains import check_tweedie_target
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import Schema
from hedgerow._table.targets import Labels, get_outputs
from hedgerow._utils.param_validation import (
    COLUMNS,
    LIST,
    NONE,
    RANDOM_STATE,
    is_integer,
    require_fraction,
    require_instance,
    require_integer,
    require_number,
    require_one_of,
)
from hedgerow.tree._exact.training_context import BuilderParams

GROWTH_CONSTRAINTS = {
    "max_depth": require_integer(1) | NONE,
    "min_samples_split": require_integer(2) | require_fraction("(0, 1]"),
    "min_samples_leaf": require_integer(1) | require_fraction("(0, 1)"),
    "min_weight_fraction_leaf": require_number("[0, 0.5]"),
    "max_features": require_integer(1) | require_fraction("(0, 1]") | require_one_of("sqrt", "log2") | NONE,
    "max_leaf_nodes": require_integer(2) | NONE,
    "min_impurity_decrease": require_number("[0, inf)"),
    "ccp_alpha": require_number("[0, inf)"),
    "monotonic_cst": LIST | require_instance(dict, "a dict") | NONE,
    "categorical_features": COLUMNS,
    "random_state": RANDOM_STATE,
}
CLASSIFIER_CRITERIA = require_one_of("gini", "entropy", "log_loss")
REGRESSOR_CRITERIA = require_one_of("squared_error", "absolute_error", "poisson")


class CartParamsMixin:
    """The parameters that a CART tree and a forest have in common."""

    criterion: str
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_features: float | str | None
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    ccp_alpha: float
    monotonic_cst: Any

    def _resolve_builder_params(
        self,
        dataset: Dataset,
        splitter: str,
        breaks_ties_randomly: bool,
        uses_surrogates: bool = False,
        max_surrogates: int = 0,
    ) -> BuilderParams:
        """Return the builder's parameters for `dataset`. The estimator's must have passed their constraints."""
        n_rows = dataset.row_count
        n_columns = dataset.schema.n_columns
        if self.criterion == "poisson":
            check_tweedie_target(dataset.targets, dataset.weights, 1.0, "poisson")
        max_features = resolve_max_features(self.max_features, n_columns)
        is_random = splitter == "random"
        return BuilderParams(
            criterion=self.criterion,
            max_features=max_features,
            shuffles_columns=breaks_ties_randomly or is_random or max_features < n_columns,
            uses_random_splits=is_random,
            max_depth=int(min(self.max_depth or n_rows, n_rows)),
            max_leaf_nodes=int(min(self.max_leaf_nodes or 0, n_rows)),
            min_samples_split=max(2, resolve_row_count(self.min_samples_split, n_rows)),
            min_samples_leaf=resolve_row_count(self.min_samples_leaf, n_rows),
            min_weight_fraction=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            monotonic_cst=resolve_monotonic_cst(self.monotonic_cst, dataset.schema, dataset.target),
            uses_surrogates=uses_surrogates,
            max_surrogates=min(max_surrogates, n_columns - 1),
        )


def resolve_row_count(count_or_fraction: float, n_rows: int) -> int:
    """Return the number of rows that `count_or_fraction` stands for. A float is a fraction of `n_rows`."""
    if is_integer(count_or_fraction):
        return int(min(count_or_fraction, n_rows + 1))
    return math.ceil(count_or_fraction * n_rows)


def resolve_max_features(max_features: float | str | None, n_columns: int) -> int:
    """Return the number of columns to sample, from 1 to `n_columns`."""
    if max_features is None:
        return n_columns
    if isinstance(max_features, str):
        function = math.sqrt if max_features == "sqrt" else math.log2
        return max(1, int(function(n_columns)))
    if is_integer(max_features):
        return int(min(max_features, n_columns))
    return max(1, int(max_features * n_columns))


def make_tree_feature_options(params: Mapping[str, Any], dataset: Dataset, kinds: frozenset[str]) -> FeatureOptions:
    """Return the options for deriving features of `kinds` from `dataset`, under a tree model's `params`."""
    signs = resolve_monotonic_cst(params.get("monotonic_cst"), dataset.schema, dataset.target)
    return FeatureOptions(
        kinds=kinds,
        is_for_trees=True,
        monotonic_columns=frozenset(np.flatnonzero(signs).tolist()),
        allows_interactions=params.get("interaction_cst") is None,
        categorical_features=params["categorical_features"],
    )


def resolve_monotonic_cst(monotonic_cst: Any, schema: Schema, target: Labels | Floats) -> Array:
    """Return -1, 0 or 1 for each column of `schema`. `monotonic_cst` is a sequence, a mapping by column, or None."""
    if monotonic_cst is None:
        return np.zeros(schema.n_columns, np.int8)
    if schema.derived_features:  # none of them reads a constrained column
        return np.pad(resolve_monotonic_cst(monotonic_cst, schema.inputs, target), (0, len(schema.derived_features)))
    # A pandas Series is a mapping if its index holds column names.
    if isinstance(monotonic_cst, dict) or (hasattr(monotonic_cst, "keys") and isinstance(monotonic_cst.keys()[0], str)):
        sign_by_column = {schema.find_index(name, "monotonic_cst"): sign for name, sign in monotonic_cst.items()}
        monotonic_cst = [sign_by_column.get(column, 0) for column in range(schema.n_columns)]
    signs = np.asarray(monotonic_cst)
    if signs.shape != (schema.n_columns,):
        raise ValueError(f"monotonic_cst has shape {signs.shape}, but X has {schema.n_columns} features.")
    if not np.isin(signs, (-1, 0, 1)).all():
        raise ValueError(f"monotonic_cst must hold only -1, 0 and 1, but it holds {np.unique(signs)}.")
    if len(get_outputs(target)) > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
    if isinstance(target, Labels) and len(target.classes[0]) > 2:
        raise ValueError("Monotonicity constraints are not supported with multiclass classification.")
    for column in schema.categorical_indices:
        if signs[column]:
            raise ValueError(
                f"{schema.format_column_title(column)} is a category with no order, so monotonic_cst cannot apply to "
                "it. Make it an ordered categorical."
            )
    return signs.astype(np.int8)
