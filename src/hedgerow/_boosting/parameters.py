"""The constraints on the boosting estimators' parameters, and their resolved values for one dataset."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow._boosting.auto_params import FIXED_ROUND_DEFAULTS
from hedgerow._features.stage import DERIVED_FEATURES
from hedgerow._jit.typing import Array
from hedgerow._loss.losses import LossSpec
from hedgerow._loss.objective import Objective
from hedgerow._table.binning import MAX_BIN_COUNT
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import Schema
from hedgerow._utils.param_validation import (
    BOOLEAN,
    CALLABLE,
    COLUMN,
    LIST,
    N_JOBS,
    NONE,
    VERBOSE,
    Constraint,
    require_instance,
    require_integer,
    require_number,
    require_one_of,
)
from hedgerow.tree._format import RaggedArray
from hedgerow.tree._parameters import GROWTH_CONSTRAINTS, resolve_max_features, resolve_monotonic_cst, resolve_row_count

AUTO = "auto"
OMITTED_FUNCTION = "<function>"  # what a loaded estimator has for a parameter that was a function

EXPLICIT_VALUE_CONSTRAINTS = GROWTH_CONSTRAINTS | {
    "n_estimators": require_integer(1),
    "learning_rate": require_number("[0, inf)"),
    "subsample": require_number("(0, 1]"),
    "bootstrap": BOOLEAN,
    "max_features_per_tree": GROWTH_CONSTRAINTS["max_features"],
    "scoring": require_instance(str, "the name of a scorer") | CALLABLE | NONE,
    "offset_column": COLUMN,
    "l1_regularization": require_number("[0, inf)"),
    "l2_regularization": require_number("[0, inf)"),
    "min_child_weight": require_number("[0, inf)"),
    "max_bins": require_integer(2, MAX_BIN_COUNT),
    "interaction_cst": require_one_of("pairwise", "no_interactions") | LIST | NONE,
    "validation_fraction": require_number("(0, 1)"),
    "n_iter_no_change": require_integer(1) | NONE,
    "tol": require_number("[0, inf)"),
    "warm_start": BOOLEAN,
    "n_jobs": N_JOBS,
    "verbose": VERBOSE,
    "derived_features": DERIVED_FEATURES,
    "preset": require_one_of("fast", "balanced", "best"),
}
BOOSTING_CONSTRAINTS = EXPLICIT_VALUE_CONSTRAINTS | {
    name: EXPLICIT_VALUE_CONSTRAINTS[name] | require_one_of(AUTO) for name in [*FIXED_ROUND_DEFAULTS, "n_estimators"]
}
# The parameters that the trees in `estimators_` show.
TREE_PARAMETER_NAMES = [
    name for name in GROWTH_CONSTRAINTS if name not in ("monotonic_cst", "categorical_features", "random_state")
]
_MAX_PATH_COLUMNS = {None: 0, "no_interactions": 1, "pairwise": 2}


@dataclass(frozen=True, kw_only=True)
class BoosterParams:
    """The parameters of one boosting run. None is "auto", and fractions of rows or columns have become counts."""

    loss: LossSpec
    objective: Objective | None = None  # it gives the derivatives, unless the loss is built in
    quantiles: tuple[float, ...]  # the regressor's `alpha`
    n_outputs: int
    learning_rate: float
    max_depth: int
    max_leaf_nodes: int  # 0 for no limit
    max_bins: int
    l1_regularization: float
    l2_regularization: float
    min_child_weight: float  # a sum of hessians
    min_samples_leaf: int
    min_samples_split: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    ccp_alpha: float
    subsample: float
    bootstrap: bool
    max_features_per_tree: int
    max_features: int  # of those, for each node
    monotonic_cst: Array  # -1, 0 or 1 for each column
    interaction_groups: RaggedArray  # if there are any, the columns on a path must all be in one of them
    max_path_columns: int  # distinct columns on a path, or 0 for no limit
    seed: int  # below 2^31
    has_random_thresholds: bool = False  # whether a node tries only one random cut of each numeric feature
    has_vector_leaves: bool = False  # whether a round grows one tree for all the outputs

    @property
    def trees_per_round(self) -> int:
        return 1 if self.has_vector_leaves else self.n_outputs

    def count_max_leaves(self, row_count: int) -> int:
        """Return the most leaves that a tree of `row_count` rows can have."""
        return min(row_count, self.max_leaf_nodes or row_count, 2 ** min(self.max_depth, 30))

    @property
    def value_width(self) -> int:
        """The number of values in a leaf."""
        return self.n_outputs // self.trees_per_round


def require_init_estimator(method: str) -> Constraint:
    """Return the constraint on `init`, where an estimator must have `fit` and `method`."""

    def is_estimator(value: object) -> bool:
        return hasattr(value, "fit") and hasattr(value, method)

    return require_one_of("zero") | Constraint(is_estimator, f"an estimator with 'fit' and {method!r}") | NONE


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == AUTO


def is_additive(params: Mapping[str, Any]) -> bool:
    """Return whether an estimator's `params` ask for a sum of functions of one column each."""
    return isinstance(params["interaction_cst"], str) and params["interaction_cst"] == "no_interactions"


def get_quantiles(params: Mapping[str, Any]) -> tuple[float, ...]:
    """Return the `alpha` in an estimator's `params`. A classifier has none, and its losses ignore the result."""
    return tuple(np.atleast_1d(np.asarray(params.get("alpha", 0.5), np.float64)).tolist())


def count_raw_outputs(dataset: Dataset, loss: LossSpec, quantiles: tuple[float, ...]) -> int:
    """Return the number of raw predictions that a row of `dataset` has under `loss` with `quantiles`."""
    return loss.count_outputs(len(dataset.classes[0])) if dataset.classes else dataset.output_count * len(quantiles)


def resolve_booster_params(
    params: Mapping[str, Any], dataset: Dataset, n_rows: int, loss: LossSpec, seed: int
) -> BoosterParams:
    """Resolve an estimator's `params`, none of which is "auto", for `dataset`. `n_rows` counts all processes' rows."""
    schema = dataset.schema
    interaction_groups, max_path_columns = _resolve_interaction_cst(params["interaction_cst"], schema)
    if not 0 <= params["l2_regularization"] < np.inf:
        raise ValueError("The hessians of the loss are out of range. Rescale y or sample_weight.")
    quantiles = get_quantiles(params)
    max_features_per_tree = resolve_max_features(params["max_features_per_tree"], schema.n_columns)
    return BoosterParams(
        loss=loss,
        quantiles=quantiles,
        n_outputs=count_raw_outputs(dataset, loss, quantiles),
        learning_rate=float(params["learning_rate"]),
        max_depth=int(min(params["max_depth"] or n_rows, n_rows)),
        max_leaf_nodes=int(min(params["max_leaf_nodes"] or 0, n_rows)),
        max_bins=int(params["max_bins"]),
        l1_regularization=float(params["l1_regularization"]),
        l2_regularization=float(params["l2_regularization"]),
        min_child_weight=float(params["min_child_weight"]),
        min_samples_leaf=resolve_row_count(params["min_samples_leaf"], n_rows),
        min_samples_split=resolve_row_count(params["min_samples_split"], n_rows),
        min_weight_fraction_leaf=float(params["min_weight_fraction_leaf"]),
        min_impurity_decrease=float(params["min_impurity_decrease"]),
        ccp_alpha=float(params["ccp_alpha"]),
        subsample=float(params["subsample"]),
        bootstrap=bool(params["bootstrap"]),
        max_features_per_tree=max_features_per_tree,
        max_features=resolve_max_features(params["max_features"], max_features_per_tree),
        monotonic_cst=resolve_monotonic_cst(params["monotonic_cst"], schema, dataset.target),
        interaction_groups=interaction_groups,
        max_path_columns=max_path_columns,
        seed=seed,
    )


def _resolve_interaction_cst(interaction_cst: str | Iterable[Any] | None, schema: Schema) -> tuple[RaggedArray, int]:
    """Return the `interaction_groups` and `max_path_columns` that `interaction_cst` means for `schema`."""
    if interaction_cst is None or isinstance(interaction_cst, str):
        return RaggedArray(), _MAX_PATH_COLUMNS[interaction_cst]
    for group in interaction_cst:
        if not LIST.accepts(group):
            raise ValueError(f"interaction_cst must contain lists or sets of columns, but it contains {group!r}.")
    groups = [schema.find_indices(group, "interaction_cst") for group in interaction_cst]
    unlisted_columns = set(range(schema.inputs.n_columns)).difference(*groups)  # these may interact with one another
    groups.append(unlisted_columns)
    for column, feature in enumerate(schema.derived_features, schema.inputs.n_columns):
        for group in groups:
            if group.issuperset(feature.source_columns):
                group.add(column)
    return RaggedArray.from_lists([np.array(sorted(group), np.int32) for group in groups]), 0
