"""The base classes of bagging and AdaBoost, which fit copies of the `estimator` that the user gives."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier, is_regressor
from sklearn.utils import Tags, get_tags

from hedgerow._base.estimator import Estimator, check_single_output
from hedgerow._features.stage import DERIVED_FEATURES, FeatureOptions
from hedgerow._jit.typing import Array
from hedgerow._table.dataset import Dataset
from hedgerow._table.tables import Table
from hedgerow._utils.param_validation import COLUMNS, N_JOBS, NONE, RANDOM_STATE, Constraint
from hedgerow.ensemble._members import N_ESTIMATORS_CONSTRAINT, MemberInput, is_builtin_tree
from hedgerow.ensemble._model import EnsembleModel
from hedgerow.tree._base import BaseDecisionTree
from hedgerow.tree._cart import DecisionTreeClassifier, DecisionTreeRegressor

META_ENSEMBLE_CONSTRAINTS = {
    "estimator": Constraint(lambda value: hasattr(value, "fit") and hasattr(value, "predict"), "an estimator") | NONE,
    "n_estimators": N_ESTIMATORS_CONSTRAINT,
    "random_state": RANDOM_STATE,
    "n_jobs": N_JOBS,
    "categorical_features": COLUMNS,
    "derived_features": DERIVED_FEATURES,
}
_TREE_PARAMETERS = ("categorical_features", "derived_features")  # unless None, they replace those of `estimator`


class BaseMetaEnsemble[Model: EnsembleModel](Estimator[Model]):
    """An ensemble of copies of `estimator`, which is a CART tree by default. It is a sequence of its members."""

    estimator: BaseEstimator | None
    n_estimators: int
    random_state: int | np.random.RandomState | None
    n_jobs: int | None

    _default_max_depth: ClassVar[int | None] = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            member_tags = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan = member_tags.allow_nan
            tags.input_tags.sparse = member_tags.sparse
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters as in scikit-learn. ``estimator__max_depth`` and the like also apply to the default tree."""
        if params.get("estimator", self.estimator) is None and any(name.startswith("estimator__") for name in params):
            params["estimator"] = self._make_default_estimator()
        return super().set_params(**params)

    @property
    def estimator_(self) -> BaseEstimator:
        """An unfitted copy of the base estimator."""
        return clone(self._model.base_estimator)

    @property
    def estimators_(self) -> list[BaseEstimator]:
        """The fitted members. Editing the list does not change the ensemble."""
        return list(self._model.estimators)

    def __len__(self) -> int:
        return len(self._model.members)

    def __getitem__(self, index: int | slice) -> BaseEstimator | list[BaseEstimator]:
        model = self._model
        indices = range(len(model.members))[index]
        if isinstance(indices, range):
            return list(map(model.get_estimator, indices))
        return model.get_estimator(indices)

    def __iter__(self) -> Iterator[BaseEstimator]:
        return map(self._model.get_estimator, range(len(self)))

    def __bool__(self) -> bool:
        """Return True even before a fit, when `__len__` raises."""
        return True

    def _make_default_estimator(self) -> BaseEstimator:
        tree_class = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        return tree_class(max_depth=self._default_max_depth)

    def _make_base_estimator(self) -> BaseEstimator:
        """Return a validated copy of `estimator`, or the default tree, with the ensemble's `_TREE_PARAMETERS`."""
        base_estimator = self._make_default_estimator() if self.estimator is None else clone(self.estimator)
        has_other_task = is_regressor if is_classifier(self) else is_classifier
        if hasattr(base_estimator, "__sklearn_tags__") and has_other_task(base_estimator):
            raise ValueError(f"{type(self).__name__} cannot use a {type(base_estimator).__name__} as its estimator.")
        for name in _TREE_PARAMETERS:
            if getattr(self, name) is None:
                continue
            if not isinstance(base_estimator, BaseDecisionTree):
                raise ValueError(
                    f"{name} of {type(self).__name__} applies only to hedgerow's trees. Set it on the estimator itself."
                )
            setattr(base_estimator, name, getattr(self, name))
        return base_estimator

    def _get_schema_options(self) -> tuple[Any, bool]:
        base_estimator = self._make_base_estimator()
        if not isinstance(base_estimator, BaseDecisionTree):
            return None, False
        return base_estimator._get_schema_options()

    def _derive_features(self, dataset: Dataset) -> Dataset:
        """Derive the features that hedgerow's trees share. Any other member derives its own."""
        base_estimator = self._make_base_estimator()
        if not is_builtin_tree(base_estimator):
            return dataset
        base_estimator._check_parameters()
        return base_estimator._derive_features(dataset)

    def _make_feature_options(self, dataset: Dataset, kinds: frozenset[str]) -> FeatureOptions:
        """Return the options with which the fitted trees derived their features."""
        return self._model.base_estimator._make_feature_options(dataset, kinds)

    def _check_output_count(self, dataset: Dataset, y: Any) -> None:
        """Unless the ensemble supports several outputs, reject them in `dataset` and warn of a column vector `y`."""
        if not get_tags(self).target_tags.multi_output:
            check_single_output(self, y, dataset.output_count)

    def _read_member_input(self, X: Any, table: Table | None = None) -> MemberInput:
        """Return `X` in the form that the fitted members take. `table` is `X` encoded, if that has been done."""
        model = self._model
        return MemberInput.from_input(X, table or self._encode_features(X), model.schema, model.base_estimator)


class MetaEnsembleClassifierMixin(ClassifierMixin):
    """The class attributes of a meta-ensemble, which has one output in classification."""

    @property
    def classes_(self) -> Array:
        return self._model.classes[0]

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)
