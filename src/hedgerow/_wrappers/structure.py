"""The supported meta-estimators of scikit-learn, called wrappers, and the fitted state that their predictions read.

Importing this module imports much of scikit-learn, so it is imported only for a model that is not an `Estimator`.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)

# The public import path needs sklearn.experimental, which would change the user's namespace.
from sklearn.model_selection._search_successive_halving import HalvingGridSearchCV, HalvingRandomSearchCV
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Floats

SEARCH_CLASSES = (GridSearchCV, RandomizedSearchCV, HalvingGridSearchCV, HalvingRandomSearchCV)
THRESHOLD_CLASSES = (FixedThresholdClassifier, TunedThresholdClassifierCV)
VOTING_CLASSES = (VotingClassifier, VotingRegressor)
WRAPPER_CLASSES = (
    CalibratedClassifierCV,
    FrozenEstimator,
    TransformedTargetRegressor,
    *SEARCH_CLASSES,
    *THRESHOLD_CLASSES,
    *VOTING_CLASSES,
)
# The supported values of a TransformedTargetRegressor's `inverse_func`, by name. None is the identity.
INVERSE_FUNCTIONS: dict[str, Any] = {
    "identity": None,
    "exp": np.exp,
    "expm1": np.expm1,
    "exp2": np.exp2,
    "exp10": special.exp10,
    "square": np.square,
}


class DecisionRule(NamedTuple):
    """A threshold classifier predicts the class `positive_index` if its score is at least `threshold`."""

    uses_probability: bool  # whether the score is that class's probability, or else its decision value
    threshold: float
    positive_index: int


def is_wrapper(model: object) -> bool:
    """Return whether `model` is a supported wrapper. A subclass is not, because it may override `predict`."""
    return type(model) in WRAPPER_CLASSES


def list_members(wrapper: Any) -> list[Any]:
    """Return the fitted estimators whose results the fitted `wrapper` combines. They may be wrappers too."""
    if isinstance(wrapper, FrozenEstimator):
        return [wrapper.estimator]
    if isinstance(wrapper, FixedThresholdClassifier):  # it needs no fit if its `estimator` is fitted
        return [getattr(wrapper, "estimator_", wrapper.estimator)]
    check_is_fitted(wrapper)
    if isinstance(wrapper, CalibratedClassifierCV):
        return [fold.estimator for fold in wrapper.calibrated_classifiers_]
    if isinstance(wrapper, TunedThresholdClassifierCV):
        return [wrapper.estimator_]
    if isinstance(wrapper, TransformedTargetRegressor):
        return [wrapper.regressor_]
    if isinstance(wrapper, VOTING_CLASSES):
        return list(wrapper.estimators_)
    if not hasattr(wrapper, "best_estimator_"):
        raise ValueError(f"This {type(wrapper).__name__} has refit=False, so it has no model. Fit it with refit=True.")
    return [wrapper.best_estimator_]


def list_base_estimators(model: object, caller: str) -> list[Estimator]:
    """Return hedgerow's estimators in `model`, at any depth. For any other, raise a TypeError that names `caller`."""
    if isinstance(model, Estimator):
        return [model]
    if not is_wrapper(model):
        advice = " Pass its best_estimator_." if hasattr(model, "best_estimator_") else ""
        raise TypeError(
            f"{caller} takes one of hedgerow's models, alone or inside scikit-learn's calibration, threshold, target "
            f"transformation, voting or search estimators, not a {type(model).__name__} from "
            f"{type(model).__module__.partition('.')[0]}.{advice}"
        )
    return [estimator for member in list_members(model) for estimator in list_base_estimators(member, caller)]


def remove_transparent_wrappers(model: Any) -> Any:
    """Return `model` without the searches and `FrozenEstimator`s around it, which change none of its results."""
    while type(model) in (FrozenEstimator, *SEARCH_CLASSES):
        [model] = list_members(model)
    return model


def get_positive_label(wrapper: Any) -> Any:
    """Return the `pos_label` of a threshold classifier. That of a tuned one is an argument of its scorer."""
    return (
        wrapper.pos_label if isinstance(wrapper, FixedThresholdClassifier) else wrapper._curve_scorer._get_pos_label()
    )


def get_decision_rule(wrapper: Any) -> DecisionRule:
    """Return the rule by which the threshold classifier `wrapper` predicts."""
    [member] = list_members(wrapper)
    labels = member.classes_.tolist()
    if len(labels) != 2:
        raise ValueError(f"A {type(wrapper).__name__} needs 2 classes, but its estimator has {len(labels)}.")
    method = wrapper.response_method
    if method == "auto":
        method = "predict_proba" if hasattr(member, "predict_proba") else "decision_function"
    if method not in ("predict_proba", "decision_function") or not hasattr(member, method):
        raise ValueError(f"response_method={wrapper.response_method!r} is not available for a {type(member).__name__}.")
    positive_label = get_positive_label(wrapper)
    if positive_label is not None and positive_label not in labels:
        raise ValueError(f"pos_label={positive_label!r} is not one of the classes {labels}.")
    uses_probability = method == "predict_proba"
    threshold = wrapper.threshold if isinstance(wrapper, FixedThresholdClassifier) else wrapper.best_threshold_
    if threshold == "auto":
        threshold = 0.5 if uses_probability else 0.0
    positive_index = 1 if positive_label is None else labels.index(positive_label)
    return DecisionRule(uses_probability, float(threshold), positive_index)


def get_voting_weights(wrapper: Any) -> Floats:
    """Return the weight of each of the `estimators_` of the voting ensemble `wrapper`, which omit dropped members."""
    if wrapper.weights is None:
        return np.ones(len(wrapper.estimators_))
    is_kept = [member != "drop" for _, member in wrapper.estimators]
    return np.asarray(wrapper.weights, np.float64)[is_kept]


def get_inverse_function_name(wrapper: TransformedTargetRegressor) -> str:
    """Return the key in INVERSE_FUNCTIONS of the function that `wrapper` applies to its regressor's predictions."""
    transformer = wrapper.transformer_
    if type(transformer) is FunctionTransformer and not transformer.inv_kw_args:
        for name, function in INVERSE_FUNCTIONS.items():
            if transformer.inverse_func is function:
                return name
    raise TypeError(
        "A TransformedTargetRegressor can be saved or exported only if its inverse_func is numpy.exp, expm1, exp2 or "
        f"square, or scipy.special.exp10, but its transformer is {transformer!r}."
    )
