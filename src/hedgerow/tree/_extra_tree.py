"""A single extremely randomized tree: CART with other defaults."""

from typing import Any

import numpy as np

from hedgerow.tree._cart import DecisionTreeClassifier, DecisionTreeRegressor
from hedgerow.tree._pruning.base import Pruner


class ExtraTreeClassifier(DecisionTreeClassifier):
    """A `DecisionTreeClassifier` that by default tries one random threshold for each of a sample of the columns.

    It is meant to be the member of an ensemble, such as `BaggingClassifier`. The parameters and the attributes are
    those of `DecisionTreeClassifier`.
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "random",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        derived_features: Any = None,
        missing: str = "best",
        max_surrogates: int = 5,
        pruning: str | Pruner | None = None,
        min_validation_gain: float | None = None,
        validation_fraction: float = 1 / 3,
    ) -> None:
        self._store_parameters(locals())


class ExtraTreeRegressor(DecisionTreeRegressor):
    """A `DecisionTreeRegressor` that by default tries one random threshold for each column.

    It is meant to be the member of an ensemble, such as `BaggingRegressor`. The parameters and the attributes are those
    of `DecisionTreeRegressor`.
    """

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "random",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        random_state: int | np.random.RandomState | None = None,
        min_impurity_decrease: float = 0.0,
        max_leaf_nodes: int | None = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        derived_features: Any = None,
        missing: str = "best",
        max_surrogates: int = 5,
        pruning: str | Pruner | None = None,
        min_validation_gain: float | None = None,
        validation_fraction: float = 1 / 3,
    ) -> None:
        self._store_parameters(locals())
