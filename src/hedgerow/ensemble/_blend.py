"""Blends: weighted means of the predictions of different estimators."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.utils import Bunch, get_tags
from sklearn.utils.validation import has_fit_parameter

from hedgerow._base.estimator import Estimator, check_single_output
from hedgerow._boosting.estimators import GradientBoostingClassifier, GradientBoostingRegressor
from hedgerow._features.stage import DERIVED_FEATURES
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.split_constraints import SPLIT_METADATA_REQUESTS
from hedgerow._utils.param_validation import COLUMNS, LIST, N_JOBS, NONE, RANDOM_STATE, Constraint, require_number
from hedgerow.ensemble._blend_model import BlendModel, replace_n_jobs
from hedgerow.ensemble._forest import ExtraTreesClassifier, ExtraTreesRegressor

type NamedEstimators = list[tuple[str, Estimator]]

# Each of these that is not None replaces that parameter in every member.
_MEMBER_PARAMETERS = ("n_jobs", "random_state", "categorical_features", "derived_features")
_WEIGHT = require_number("[0, inf)")


def _is_named_estimator(item: object) -> bool:
    match item:
        case [str(), Estimator()]:
            return True
    return False


_NAMED_ESTIMATORS = Constraint(
    lambda value: isinstance(value, list | tuple) and len(value) > 0 and all(map(_is_named_estimator, value)),
    "a non-empty list of (name, estimator) pairs, with estimators from hedgerow",
)
_WEIGHTS = Constraint(
    lambda value: LIST.accepts(value) and all(map(_WEIGHT.accepts, value)) and any(value),
    "a list of finite, non-negative numbers that are not all 0",
)
_PARAMETER_CONSTRAINTS = {
    "estimators": _NAMED_ESTIMATORS | NONE,
    "weights": _WEIGHTS | NONE,
    "n_jobs": N_JOBS,
    "random_state": RANDOM_STATE,
    "categorical_features": COLUMNS,
    "derived_features": DERIVED_FEATURES,
}


class BaseBlend(Estimator[BlendModel]):
    """A weighted mean of `estimators`, each of which is fitted on all the rows."""

    _parameter_constraints = _PARAMETER_CONSTRAINTS
    _model_class = BlendModel
    __metadata_request__fit = SPLIT_METADATA_REQUESTS

    estimators: NamedEstimators | None
    weights: Any
    n_jobs: int | None
    random_state: int | np.random.RandomState | None

    def __init__(
        self,
        estimators: NamedEstimators | None = None,
        *,
        weights: Any = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        categorical_features: Any = None,
        derived_features: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. With `deep`, they include each of `estimators` by name, and its parameters."""
        params = super().get_params(deep=False)
        if deep and _NAMED_ESTIMATORS.accepts(self.estimators):
            for name, estimator in self.estimators or ():
                params[name] = estimator
                params |= {f"{name}__{key}": value for key, value in estimator.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters as in scikit-learn. ``forest`` replaces that estimator, and ``forest__max_depth`` edits it."""
        self.estimators = params.pop("estimators", self.estimators)
        if _NAMED_ESTIMATORS.accepts(self.estimators) and any(name in params for name, _ in self.estimators or ()):
            self.estimators = [(name, params.pop(name, estimator)) for name, estimator in self.estimators or ()]
        return super().set_params(**params)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        """Fit a copy of each of `estimators` whose weight is positive. Those that take `groups` and `time` get them."""
        self._check_parameters()
        named_estimators = self.estimators or self._make_default_estimators()
        self._check_estimators(named_estimators)
        weights = self._normalize_weights(len(named_estimators))
        dataset = self._read_dataset(X, y, sample_weight, groups, time)
        check_single_output(self, y, dataset.output_count)
        split_arguments = {"groups": groups, "time": time}
        names = []
        members = []
        for index in np.flatnonzero(weights):
            name, estimator = named_estimators[index]
            names.append(name)
            members.append(self._fit_member(estimator, X, y, sample_weight, split_arguments))
        self._fitted = BlendModel.from_members(names, members, weights[weights > 0])
        return self

    @property
    def estimators_(self) -> list[Estimator]:
        """The fitted members, which are the `estimators` of positive weight."""
        return list(self._model.members)

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members by name."""
        return Bunch(**dict(zip(self._model.names, self._model.members, strict=True)))

    @property
    def weights_(self) -> Floats:
        """The weight of each of ``estimators_``. They sum to 1."""
        return self._model.weights.copy()

    def _derive_features(self, dataset: Dataset) -> Dataset:
        """Return `dataset` unchanged, as each member derives its own features."""
        return dataset

    def _make_default_estimators(self) -> NamedEstimators:
        if is_classifier(self):
            return [("boosting", GradientBoostingClassifier()), ("extra-trees", ExtraTreesClassifier())]
        return [("boosting", GradientBoostingRegressor()), ("extra-trees", ExtraTreesRegressor())]

    def _check_estimators(self, named_estimators: NamedEstimators) -> None:
        """Raise a ValueError unless `named_estimators` have valid names, and predict what this blend averages."""
        names = [name for name, _ in named_estimators]
        for name, estimator in named_estimators:
            if names.count(name) > 1 or "__" in name or name in self._parameter_constraints:
                raise ValueError(
                    f"The name {name!r} in estimators must be unique, must not contain '__', and must not be a "
                    f"parameter of {type(self).__name__}."
                )
            description = f"The estimator {name!r}, a {type(estimator).__name__},"
            if get_tags(estimator).estimator_type != get_tags(self).estimator_type:
                raise ValueError(f"{description} is for a different task than {type(self).__name__}.")
            if is_classifier(self) and not hasattr(estimator, "predict_proba"):
                raise ValueError(f"{description} has no predict_proba. For an SVM, use SVC(probability=True).")
            if getattr(estimator, "loss", None) == "quantile" and np.size(getattr(estimator, "alpha", 0)) > 1:
                raise ValueError(f"{description} predicts several quantiles, and a blend averages one prediction.")

    def _normalize_weights(self, estimator_count: int) -> Floats:
        """Return `weights` divided by their sum, or `estimator_count` equal weights if it is None."""
        weights = np.ones(estimator_count) if self.weights is None else np.array(self.weights, np.float64)
        if len(weights) != estimator_count:
            raise ValueError(f"weights has {len(weights)} item(s), but there are {estimator_count} estimators.")
        weights = np.ldexp(weights, -np.frexp(weights.max())[1])  # an exact scaling, so that the sum is finite
        return weights / weights.sum()

    def _fit_member(
        self, estimator: Estimator, X: Any, y: Any, sample_weight: Any, split_arguments: dict[str, Any]
    ) -> Estimator:
        """Return a fitted copy of `estimator`, with `_MEMBER_PARAMETERS` and those `split_arguments` that it takes."""
        member = clone(estimator)
        for name in _MEMBER_PARAMETERS:
            if getattr(self, name) is not None and hasattr(member, name):
                setattr(member, name, getattr(self, name))
        arguments = {name: values for name, values in split_arguments.items() if has_fit_parameter(member, name)}
        member.fit(X, y, sample_weight, **arguments)
        replace_n_jobs(member, getattr(estimator, "n_jobs", None))  # the blend's n_jobs may change after the fit
        return member


class BlendClassifier(ClassifierMixin, BaseBlend):
    """A weighted mean of the class probabilities of several classifiers. `compare` chooses its members and weights.

    It predicts as scikit-learn's ``VotingClassifier(voting="soft")`` does, and can be saved, exported and reported.

    Parameters
    ----------
    estimators : list of (str, estimator) pairs, optional
        hedgerow's classifiers that have `predict_proba`, with unique names. The default is gradient boosting and extra
        trees.
    weights : list of float, optional
        A non-negative weight for each of `estimators`; by default they are equal. One of weight 0 is not fitted.
    n_jobs, random_state, categorical_features, derived_features : optional
        Each that is not None replaces that parameter in every member. The members are fitted one after another.
    """

    @property
    def classes_(self) -> Array:
        return self._model.classes[0]

    def predict_proba(self, X: Any) -> Floats:
        """Return the weighted mean of the members' probabilities of each class in ``classes_``, for each row of `X`."""
        return self._model.predict_values(X, self.n_jobs)

    def predict(self, X: Any) -> Array:
        """Return the most probable class for each row of `X`."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class BlendRegressor(RegressorMixin, BaseBlend):
    """A weighted mean of the predictions of several regressors. `compare` chooses its members and weights.

    It predicts as scikit-learn's ``VotingRegressor`` does, and can be saved, exported and reported.

    Parameters
    ----------
    estimators : list of (str, estimator) pairs, optional
        hedgerow's regressors, with unique names. The default is gradient boosting and extra trees.
    weights, n_jobs, random_state, categorical_features, derived_features : optional
        As in `BlendClassifier`.
    """

    def predict(self, X: Any) -> Floats:
        """Return the weighted mean of the members' predictions for each row of `X`."""
        return self._model.predict_values(X, self.n_jobs)
