"""The base classes of the estimators that are made of trees: any mean of trees, and a single tree."""

import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state

from hedgerow._base.estimator import Estimator, combine_outputs, warn_if_column_vector
from hedgerow._features.stage import DERIVED_FEATURES, FeatureOptions
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.dataset import UNKNOWN_CLASS, Dataset
from hedgerow._table.split_constraints import SPLIT_METADATA_REQUESTS, SplitConstraints
from hedgerow._table.tables import Table
from hedgerow._table.targets import Labels, apply_class_weights, check_magnitude
from hedgerow._utils.param_validation import NONE, require_instance, require_number
from hedgerow.tree._learner import PruningParams, TreeLearner
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._parameters import make_tree_feature_options
from hedgerow.tree._predict.fractional import FractionalPredictor
from hedgerow.tree._pruning.base import Pruner
from hedgerow.tree._pruning.context import PruningContext
from hedgerow.tree._pruning.record import PruningRecord
from hedgerow.tree._pruning.registry import PRUNER_NAME, PRUNERS
from hedgerow.tree._view import TreeView

SINGLE_TREE_CONSTRAINTS = {
    "pruning": PRUNER_NAME | require_instance(Pruner, "a pruner from hedgerow.pruning") | NONE,
    "min_validation_gain": require_number("[0, inf)") | NONE,
    "validation_fraction": require_number("(0, 1)"),
    "derived_features": DERIVED_FEATURES,
}


class BaseTreeEstimator(MultiOutputMixin, Estimator[TreeModel]):
    """An estimator that predicts the mean of the leaf values of one or more trees."""

    _model_class: ClassVar[type] = TreeModel

    @property
    def n_outputs_(self) -> int:
        return len(self._model.classes) or self._model.value_width

    @property
    def is_categorical_(self) -> Bools | None:
        """A mask of the unordered categorical columns, or None if there are none."""
        return self._model.schema.inputs.categorical_mask

    @property
    def feature_importances_(self) -> Floats:
        """Each column's fraction of the total impurity decrease. It is biased towards high-cardinality columns."""
        return self._model.compute_importances()

    def _make_feature_options(self, dataset: Dataset, kinds: frozenset[str]) -> FeatureOptions:
        return make_tree_feature_options(self.get_params(deep=False), dataset, kinds)

    def predict(self, X: Any) -> Array:
        """Predict the class or value of each row of `X`. A tie between classes goes to the first in ``classes_``."""
        model, table = self._encode_used_columns(X)
        return model.predict(table, getattr(self, "n_jobs", None))

    def _predict_values(self, X: Any) -> Floats:
        """Return the mean leaf value for each row of `X`, with the class probabilities of all outputs side by side."""
        model, table = self._encode_used_columns(X)
        return model.predict_values(table, getattr(self, "n_jobs", None))

    def _encode_used_columns(self, X: Any) -> tuple[TreeModel, Table]:
        """Return the fitted model, or its restriction to the columns that it reads, and `X` encoded for that."""
        if self._model.restriction:
            columns, model = self._model.restriction
            if table := columns.encode(X, type(self).__name__, getattr(self, "n_jobs", None)):
                return model, table
        return self._model, self._encode_features(X)


class BaseTreeClassifier(ClassifierMixin, BaseTreeEstimator):
    """The methods of a classifier that is made of trees."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output
        return tags

    @property
    def classes_(self) -> Array | list[Array]:
        return combine_outputs(self._model.classes)

    @property
    def n_classes_(self) -> int | list[int] | Array:
        return combine_outputs([len(classes) for classes in self._model.classes])

    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """Return each row's probability of each class in ``classes_``, or a list of such arrays for several outputs."""
        return combine_outputs(self._model.split_outputs(self._predict_values(X)))

    def predict_log_proba(self, X: Any) -> Floats | list[Floats]:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return combine_outputs(self._model.split_outputs(np.log(self._predict_values(X))))


class BaseTreeRegressor(RegressorMixin, BaseTreeEstimator):
    """A regressor that is made of trees."""


class BaseDecisionTree(BaseTreeEstimator):
    """A single tree: ID3, C4.5 or CART. A subclass resolves its parameters into a learner, in `_make_learner`."""

    pruning: str | Pruner | None
    min_validation_gain: float | None
    validation_fraction: float
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    class_weight: Any  # only in classifiers
    random_state: int | np.random.RandomState | None

    _keeps_declared_levels: ClassVar[bool] = False
    _supports_multi_output: ClassVar[bool] = True
    __metadata_request__fit = SPLIT_METADATA_REQUESTS

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if not self._supports_multi_output or self.pruning is not None or self.min_validation_gain is not None:
            tags.target_tags.multi_output = False
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters as in scikit-learn. Setting ``pruning__...`` replaces a pruner's name by the pruner."""
        if any(name.startswith("pruning__") for name in params):
            self.pruning = params.pop("pruning", self.pruning)
            if self.pruning is None or (isinstance(self.pruning, str) and self.pruning not in PRUNERS):
                raise ValueError(f"To set a pruner's parameters, also set pruning to one of: {', '.join(PRUNERS)}.")
            self._set_pruner(self._resolve_pruner())
        return super().set_params(**params)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Grow the tree, and prune it.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            Numbers, text, categories, booleans and dates. Any value may be missing.
        y : array-like of shape (n_samples,) or, for CART, (n_samples, n_outputs)
            The class labels or target values.
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight 0 is excluded.
        X_val, y_val : optional
            A validation set for `min_validation_gain` or the pruner, in place of rows held out from `X`.
        groups : array-like of shape (n_samples,), optional
            A group label for each row, such as its customer. A validation split or fold never divides a group. By
            default, duplicate and near-duplicate rows form the groups.
        time : array-like of shape (n_samples,), optional
            A date or number for each row, in place of `groups`. The validation rows are then the latest ones.
        """
        self._check_parameters()
        pruning = self._resolve_pruning_params()
        if X_val is not None and not pruning.accepts_validation_set:
            raise ValueError(
                "X_val would be unused. Set min_validation_gain, or a pruning method that uses a validation set, such "
                "as 'rep'."
            )
        training = self._read_dataset(X, y, sample_weight, groups, time)
        empty_model = self._make_empty_model(training, y)
        if not training.classes and (pruning.is_enabled or self._compares_gains_across_nodes):
            check_magnitude(training.targets, "y")  # the squared errors that are compared would underflow
        self._check_pruning_params(pruning, training)
        if pruning.is_enabled and self._supports_multi_output:  # otherwise `_make_empty_model` has warned
            warn_if_column_vector(y)
        splits_training_set = X_val is None and pruning.requires_validation_set
        may_make_folds = pruning.pruner is not None and pruning.pruner._accepts_validation_set
        seed = self._draw_seed() if splits_training_set or may_make_folds else 0
        validation = self._read_validation_set(empty_model, X_val, y_val, training)
        if splits_training_set:
            training, validation = pruning.split_dataset(training, seed)
        learner = self._make_learner(training, empty_model, pruning)
        # A long fit runs on another thread, so that this one can handle Ctrl-C.
        pool = ThreadPool(1, 200 * training.row_count * training.table.shape[1])
        [self._fitted] = pool.map(lambda _: learner.fit(training, validation, seed, pool.cancel_flag), [None])
        return self

    def apply(self, X: Any) -> Array:
        """Return the index of the node at which each row of `X` ends.

        A row that C4.5 splits into fractions follows the branch of largest weight.
        """
        return self._model.predictor.find_leaves(self._encode_features(X), None)[:, 0].astype(np.intp)

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """Return a sparse indicator matrix of the nodes on each row's path to the node that `apply` returns."""
        return self.tree_.paths_to(self.apply(X))

    def get_depth(self) -> int:
        """Return the number of splits on the longest path."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves, including any that no training row reached."""
        return len(self._model.trees[0].leaves)

    @property
    def tree_(self) -> TreeView:
        return self._model.view

    @property
    def pruning_(self) -> PruningRecord | None:
        """The pruner's decisions and their statistics, or None if there was no pruner."""
        return self._model.pruning

    # Resolving the parameters.

    def _get_schema_options(self) -> tuple[Any, bool]:
        return self.categorical_features, self._keeps_declared_levels

    def _make_empty_model(self, dataset: Dataset, y: Any) -> TreeModel:
        """Return the model for `dataset` without its tree. `y` is the target in the user's container."""
        schema = dataset.schema
        return TreeModel(schema=schema, classes=dataset.classes, trees=[], max_features=schema.n_columns)

    def _make_learner(
        self, dataset: Dataset, empty_model: TreeModel, pruning: PruningParams, breaks_ties_randomly: bool = False
    ) -> TreeLearner:
        """Return the learner for `dataset`, or raise a ValueError if the algorithm cannot use that data.

        `breaks_ties_randomly` asks CART to try the columns in random order, even if it tries them all.
        """
        raise NotImplementedError

    def _make_member_learner(self, dataset: Dataset, y: Any, breaks_ties_randomly: bool) -> TreeLearner:
        """Validate the parameters, and return the learner with which an ensemble fits copies of this estimator."""
        self._check_parameters()
        pruning = self._resolve_pruning_params()
        self._check_pruning_params(pruning, dataset)
        return self._make_learner(dataset, self._make_empty_model(dataset, y), pruning, breaks_ties_randomly)

    @property
    def _compares_gains_across_nodes(self) -> bool:
        """Whether a parameter other than `pruning` and `min_validation_gain` depends on the scale of the gains."""
        return False

    def _resolve_pruner(self) -> Pruner | None:
        return PRUNERS[self.pruning]() if isinstance(self.pruning, str) else self.pruning

    def _set_pruner(self, pruner: Pruner | None) -> None:
        self.pruning = pruner

    def _resolve_pruning_params(self) -> PruningParams:
        return PruningParams(self._resolve_pruner(), self.min_validation_gain, self.validation_fraction)

    def _check_pruning_params(self, pruning: PruningParams, dataset: Dataset) -> None:
        """Raise a ValueError if `pruning` cannot be applied to a tree of `dataset`."""
        if pruning.pruner:
            pruning.pruner._check_parameters(is_classification=bool(dataset.classes))
        if pruning.is_enabled:
            self._check_prunable(dataset.output_count, has_pruner=pruning.pruner is not None)

    def _check_prunable(self, n_outputs: int, has_pruner: bool) -> None:
        """Raise a ValueError if the tree cannot have a pruner or, if `has_pruner` is false, early stopping."""
        if n_outputs > 1:
            raise ValueError(
                f"pruning and min_validation_gain need one output, but y has {n_outputs}. Use ccp_alpha instead."
            )

    def _draw_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    # Reading rows for a model whose schema and classes are known.

    def _read_new_rows(self, model: TreeModel, X: Any, y: Any, sample_weight: Any = None) -> Dataset:
        """Encode `X` and `y` for `model`, without class weights. An unseen label becomes UNKNOWN_CLASS."""
        dataset = Dataset.from_new_rows(
            model.schema, model.classes, X, y, sample_weight, estimator_name=type(self).__name__
        )
        if model.classes and (dataset.y == UNKNOWN_CLASS).all():
            raise ValueError(
                f"y holds none of the classes that the tree was fitted on, such as {model.classes[0].tolist()[0]!r}."
            )
        return dataset

    def _apply_class_weight(self, model: TreeModel, dataset: Dataset) -> Dataset:
        """Return `dataset` with `class_weight` applied. A row of a class that `model` lacks gets weight 1."""
        if not model.classes or self.class_weight is None:
            return dataset
        labels = Labels(model.classes, np.maximum(dataset.targets, 0))
        weights = apply_class_weights(self.class_weight, labels, dataset.weights)
        return dataset.with_weights(np.where(dataset.y == UNKNOWN_CLASS, 1, weights))

    def _read_validation_set(
        self, model: TreeModel, X_val: Any, y_val: Any, training: Dataset | None
    ) -> Dataset | None:
        """Return the validation set, if there is one, with the class weights of `training` where that is given."""
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_val is None:
            return None
        try:
            validation = self._read_new_rows(model, X_val, y_val)
        except (ValueError, TypeError) as error:
            raise type(error)(f"In X_val or y_val: {error}") from error
        if training is None:
            return self._apply_class_weight(model, validation)
        return validation.with_class_weights_of(training)

    # The interface that `Pruner.prune` uses.

    def _make_pruning_context(
        self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any, groups: Any, time: Any
    ) -> PruningContext:
        """Validate the arguments of `Pruner.prune`, and return the context of the fitted tree."""
        model = self._model
        if X is None:
            if any(argument is not None for argument in (y, sample_weight, groups, time)):
                raise ValueError("y, sample_weight, groups and time describe the training rows, so they need X.")
            return PruningContext(
                model=model,
                criterion=getattr(self, "criterion", "entropy"),
                validation=self._read_validation_set(model, X_val, y_val, None),
                seed=self._draw_seed(),
            )
        check_index_alignment(X, groups=groups, time=time)
        training = self._apply_class_weight(model, self._read_new_rows(model, X, y, sample_weight))
        training = replace(training, constraints=SplitConstraints.from_arguments(groups, time, training.row_count))
        if not (model.classes and (training.y == UNKNOWN_CLASS).any()):
            training = self._restore_out_of_fold_values(training, X) or training
        _check_training_set(model, training)
        pruning = PruningParams(None, self.min_validation_gain, self.validation_fraction)
        learner = self._make_learner(training, model, pruning)
        validation = self._read_validation_set(model, X_val, y_val, training)
        return learner.make_pruning_context(model, training, validation, self._draw_seed())

    def _copy_with_pruned_model(self, model: TreeModel, pruner: Pruner) -> Self:
        """Return a copy of the estimator that holds `model`, with `pruner` as its `pruning` parameter."""
        estimator = copy.copy(self)
        estimator._set_pruner(pruner)
        estimator._fitted = model
        return estimator


def get_single_tree_model(estimator: Any, caller: str) -> TreeModel:
    """Return the model of the single tree `estimator`. An ensemble's member gets the ensemble's class labels.

    `caller` names the public function in the TypeError that any other object raises.
    """
    if not isinstance(estimator, BaseDecisionTree):
        hint = ""
        if isinstance(estimator, np.ndarray):
            hint = " A booster's estimators_ are indexed by round and class, like [0, 0]."
        elif hasattr(type(estimator), "estimators_"):
            hint = " Pass one of its estimators_."
        raise TypeError(f"{caller} takes one of hedgerow's single trees, not a {type(estimator).__name__}.{hint}")
    model = estimator._model
    return replace(model, classes=model.ensemble_classes or model.classes)


def _check_training_set(model: TreeModel, dataset: Dataset) -> None:
    """Raise a ValueError unless `dataset` reproduces each leaf's weight and its mean target or class index."""
    tree = model.trees[0]
    nodes = Nodes(tree)
    actual_fractions = np.zeros(len(nodes))
    actual_sums = np.zeros(len(nodes))
    for assignments in FractionalPredictor(nodes).assign_leaves(dataset.table, dataset.weights > 0):
        row_fractions = assignments.fractions * dataset.weights[assignments.rows] / nodes.weight[0]
        actual_fractions += np.bincount(assignments.nodes, row_fractions, len(nodes))
        actual_sums += np.bincount(assignments.nodes, row_fractions * dataset.y[assignments.rows], len(nodes))
    expected_fractions = np.where(tree.is_split, 0.0, nodes.weight / nodes.weight[0])
    is_match = np.allclose(actual_fractions, expected_fractions, atol=1e-9)
    if is_match and not len(tree.split_values):  # otherwise a leaf holds a median or a constrained value, not a mean
        means = nodes.value @ np.arange(model.value_width) if model.classes else nodes.value[:, 0]
        is_match = np.allclose(actual_sums, expected_fractions * means, atol=1e-9 * np.abs(means).max())
    if not is_match:
        raise ValueError(
            "X, y and sample_weight must be the rows that the tree was grown on, with none held out. Pass a "
            "validation set as X_val= and y_val=."
        )
