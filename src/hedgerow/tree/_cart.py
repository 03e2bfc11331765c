"""CART: one binary tree, for classification or regression."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED

from hedgerow._base.estimator import combine_outputs
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.split_constraints import SPLIT_METADATA_REQUESTS
from hedgerow._utils.param_validation import CLASS_WEIGHT, is_integer, require_integer, require_one_of
from hedgerow.tree._base import SINGLE_TREE_CONSTRAINTS, BaseDecisionTree, BaseTreeClassifier, BaseTreeRegressor
from hedgerow.tree._learner import CartLearner, PruningParams
from hedgerow.tree._model import TreeModel
from hedgerow.tree._parameters import CLASSIFIER_CRITERIA, GROWTH_CONSTRAINTS, REGRESSOR_CRITERIA, CartParamsMixin
from hedgerow.tree._pruning.base import Pruner
from hedgerow.tree._pruning.weakest_link import compute_pruning_path

_CART_CONSTRAINTS = {
    **GROWTH_CONSTRAINTS,
    **SINGLE_TREE_CONSTRAINTS,
    "splitter": require_one_of("best", "random"),
    "missing": require_one_of("best", "surrogate"),
    "max_surrogates": require_integer(0),
}


class BaseCart(CartParamsMixin, BaseDecisionTree):
    """A CART tree. `check_input` is accepted as in scikit-learn, but input is always checked, as kernels rely on it."""

    splitter: str
    missing: str
    max_surrogates: int

    # Without these, scikit-learn would treat `check_input` as metadata to route.
    __metadata_request__fit = {"check_input": UNUSED, **SPLIT_METADATA_REQUESTS}  # noqa: RUF012
    __metadata_request__predict = {"check_input": UNUSED}  # noqa: RUF012

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        check_input: bool = True,
        *,
        X_val: Any = None,
        y_val: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        return super().fit(X, y, sample_weight, X_val, y_val, groups=groups, time=time)

    fit.__doc__ = BaseDecisionTree.fit.__doc__

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Return the ``ccp_alphas`` at which the pruned tree changes, and each such tree's total leaf ``impurities``.

        The tree is grown on `X`, `y` and `sample_weight`. The estimator itself is not modified.
        """
        unpruned = clone(self).set_params(ccp_alpha=0.0, pruning=None).fit(X, y, sample_weight)
        alphas, impurities = compute_pruning_path(unpruned._model.trees[0])
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def predict(self, X: Any, check_input: bool = True) -> Array:
        """Predict the class or value of each row of `X`. A tie between classes goes to the first in ``classes_``."""
        return super().predict(X)

    def apply(self, X: Any, check_input: bool = True) -> Array:
        """Return the index of the leaf that each row of `X` reaches."""
        return super().apply(X)

    def decision_path(self, X: Any, check_input: bool = True) -> sparse.csr_matrix:
        """Return a sparse indicator matrix of the nodes on the path of each row of `X`."""
        return super().decision_path(X)

    @property
    def max_features_(self) -> int:
        return self._model.max_features

    def _make_learner(
        self, dataset: Dataset, empty_model: TreeModel, pruning: PruningParams, breaks_ties_randomly: bool = False
    ) -> CartLearner:
        uses_surrogates = self.missing == "surrogate"
        params = self._resolve_builder_params(
            dataset, self.splitter, breaks_ties_randomly, uses_surrogates, self.max_surrogates
        )
        if uses_surrogates and (self.criterion == "absolute_error" or params.monotonic_cst.any()):
            raise ValueError(
                "missing='surrogate' supports neither criterion='absolute_error' nor monotonic_cst. Use missing='best'."
            )
        # An unsplit node would change the other nodes' random draws, their part of `max_leaf_nodes`, or their alphas.
        has_independent_nodes = (
            self.max_features is None and self.splitter == "best" and self.max_leaf_nodes is None and not self.ccp_alpha
        )
        return CartLearner(
            dataset,
            replace(empty_model, max_features=params.max_features),
            params,
            pruning,
            ccp_alpha=self.ccp_alpha,
            seed=self._resolve_builder_seed() if params.shuffles_columns else 0,
            has_independent_nodes=has_independent_nodes,
        )

    def _resolve_builder_seed(self) -> int:
        """Return an int `random_state` unchanged, as a forest uses it, so that a member's clone grows the same tree."""
        random_state: Any = self.random_state
        return int(random_state) if is_integer(random_state) else self._draw_seed()

    @property
    def _compares_gains_across_nodes(self) -> bool:
        return bool(self.max_leaf_nodes or self.ccp_alpha or self.min_impurity_decrease)

    def _check_prunable(self, n_outputs: int, has_pruner: bool) -> None:
        super()._check_prunable(n_outputs, has_pruner)
        if has_pruner and self.monotonic_cst is not None and is_classifier(self):
            raise ValueError(
                "monotonic_cst clips the class probabilities from which a pruner counts errors. Use ccp_alpha instead."
            )


class DecisionTreeClassifier(BaseTreeClassifier, BaseCart):
    """A CART classification tree, with exact splits in float64.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss"}
        The impurity that the splits minimize. The last two are equivalent.
    splitter : {"best", "random"}
        Evaluate every threshold of a column, or one random threshold.
    max_depth : int, optional
        The maximum depth. The root has depth 0.
    min_samples_split, min_samples_leaf : int or float
        The minimum number of rows to split a node, and on each side of a split. A float is a fraction of all rows.
    min_weight_fraction_leaf : float
        The minimum fraction of the total weight on each side of a split.
    max_features : int, float, {"sqrt", "log2"} or None
        The number of columns to sample at each node. If none of them has a valid split, more are sampled.
    random_state : int or RandomState, optional
        If every threshold of every column is evaluated, it determines only the validation rows: a tie then goes to
        the first column and the lowest threshold.
    max_leaf_nodes : int, optional
        Grow the tree best-first, up to this many leaves.
    min_impurity_decrease : float
        The minimum impurity decrease of a split, weighted by the node's fraction of the total weight.
    class_weight : dict, list of dicts or "balanced", optional
        A factor for each row's weight, by class. "balanced" gives every class the same total weight.
    ccp_alpha : float
        The penalty for each leaf in cost-complexity pruning; see `cost_complexity_pruning_path`.
    monotonic_cst : list or dict of {-1, 0, 1}, optional
        For each column, whether the probability of the second class must decrease (-1) or increase (1) with it.
    categorical_features : "all", list of names or indices, or a boolean mask, optional
        The numeric columns to treat as categorical. Text and categorical columns always are.
    derived_features : "auto" or list of str, optional
        The kinds of features to derive from the columns: any of "calendar", "text", "arithmetic", "category_pairs" and
        "linear". "auto" is the first two, and by default there are none. See :doc:`/derived-features`.
    missing : {"best", "surrogate"}
        Send a node's missing values to the side with the larger gain, or route each such row by surrogate splits on
        other columns, as rpart does. Like rpart, "surrogate" makes no split whose gain is zero.
    max_surrogates : int
        The maximum number of surrogates for each split, with ``missing="surrogate"``.
    pruning : pruner or {"rep", "pep", "ccp", "mep", "cvp", "opp", "ebp"}, optional
        The post-pruning method; see `hedgerow.pruning`.
    min_validation_gain : float, optional
        Make a split only if it alone lowers the validation error rate, or mean squared error, by more than this.
    validation_fraction : float
        The fraction of the rows to hold out, if a validation set is needed and `fit` is given no X_val.

    Attributes
    ----------
    classes_, n_classes_, n_outputs_, n_features_in_, feature_names_in_, max_features_, feature_importances_
        As in scikit-learn.
    tree_ : TreeView
        The nodes, as arrays.
    pruning_ : PruningRecord or None
        Each decision of `pruning`, and the statistics that it was based on.
    """

    _parameter_constraints = _CART_CONSTRAINTS | {"criterion": CLASSIFIER_CRITERIA, "class_weight": CLASS_WEIGHT}
    __metadata_request__predict_proba = {"check_input": UNUSED}  # noqa: RUF012

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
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

    @property
    def n_classes_(self) -> int | Array:
        return combine_outputs([len(classes) for classes in self._model.classes], np.array)

    def predict_proba(self, X: Any, check_input: bool = True) -> Floats | list[Floats]:
        """Return the class frequencies in each row's leaf, ordered as ``classes_``; a list for several outputs."""
        return super().predict_proba(X)


class DecisionTreeRegressor(BaseTreeRegressor, BaseCart):
    """A CART regression tree, with exact splits in float64.

    Parameters
    ----------
    criterion : {"squared_error", "absolute_error", "poisson"}
        The loss that the splits minimize. A leaf predicts its median with "absolute_error", and otherwise its mean.
    monotonic_cst : list or dict of {-1, 0, 1}, optional
        For each column, whether the prediction must decrease (-1) or increase (1) with it.

    The other parameters, and the attributes, are those of `DecisionTreeClassifier`.
    """

    _parameter_constraints = _CART_CONSTRAINTS | {"criterion": REGRESSOR_CRITERIA}

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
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
