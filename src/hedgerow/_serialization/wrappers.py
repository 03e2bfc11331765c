"""Converts scikit-learn's wrappers to JSON-compatible data and back. The keys are part of the file format.

A loaded wrapper is an instance of scikit-learn's own class, so it predicts with scikit-learn's own code.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.metrics._scorer import _CurveScorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Bunch

from hedgerow._jit.typing import Array
from hedgerow._serialization.calibrators import read_calibrated_fold, write_calibrated_fold
from hedgerow._serialization.estimators import read_estimator, write_estimator
from hedgerow._serialization.searches import read_search_results, write_search_results
from hedgerow._serialization.validation import JsonDict, check_int, require
from hedgerow._serialization.wrapper_parameters import ParameterReader, ParameterWriter
from hedgerow._wrappers.model import WrapperModel
from hedgerow._wrappers.structure import (
    SEARCH_CLASSES,
    get_decision_rule,
    get_inverse_function_name,
    get_positive_label,
    get_voting_weights,
    is_wrapper,
    list_members,
)


def write_wrapper(wrapper: Any) -> JsonDict:
    """Return the fitted `wrapper` as JSON-compatible data."""
    data = _write_fitted(wrapper)
    WrapperModel.from_wrapper(wrapper, "save")  # reject what `read_wrapper` would
    return data


def read_wrapper(data: JsonDict) -> Any:
    """Return the validated wrapper in `data`."""
    wrapper = _read_fitted(data)
    WrapperModel.from_wrapper(wrapper, "load")  # check that all its estimators have the same columns
    return wrapper


def _write_fitted(model: Any) -> JsonDict:
    if not is_wrapper(model):
        return write_estimator(model, is_fitted=True)
    members = list_members(model)
    write_state, _ = _CODECS[type(model)]
    return {
        "estimator": type(model).__name__,
        "members": list(map(_write_fitted, members)),
        "parameters": ParameterWriter(dict(enumerate(members)), _write_fitted).write_parameters(model),
        "state": write_state(model, ParameterWriter({}, _write_fitted)),
    }


def _read_fitted(data: JsonDict) -> Any:
    if "members" not in data:
        return read_estimator(data)
    members = list(map(_read_fitted, data["members"]))
    reader = ParameterReader(dict(enumerate(members)), _read_fitted)
    wrapper = reader.read_instance(data["estimator"], data["parameters"])
    require(is_wrapper(wrapper) and members, "a wrapper")
    require(all(is_classifier(member) == is_classifier(wrapper) for member in members), "a member's task")
    _, read_state = _CODECS[type(wrapper)]
    read_state(wrapper, data["state"], members, reader)
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(members[0], name) and not hasattr(wrapper, name):  # in some wrappers it is a property
            setattr(wrapper, name, getattr(members[0], name))
    return wrapper


def _check_classes(classes: Any) -> Array:
    require(isinstance(classes, np.ndarray) and classes.ndim == 1 and len(classes), "a class")
    return classes


def _write_frozen(wrapper: Any, writer: ParameterWriter) -> JsonDict:
    return {}


def _read_frozen(wrapper: Any, state: JsonDict, members: list[Any], reader: ParameterReader) -> None:
    [wrapper.estimator] = members


def _write_calibration(wrapper: Any, writer: ParameterWriter) -> JsonDict:
    return {"classes": wrapper.classes_, "folds": list(map(write_calibrated_fold, wrapper.calibrated_classifiers_))}


def _read_calibration(wrapper: Any, state: JsonDict, members: list[Any], reader: ParameterReader) -> None:
    wrapper.classes_ = _check_classes(state["classes"])
    wrapper.calibrated_classifiers_ = [
        read_calibrated_fold(fold, member, wrapper.classes_)
        for fold, member in zip(state["folds"], members, strict=True)
    ]


def _write_fixed_threshold(wrapper: Any, writer: ParameterWriter) -> JsonDict:
    get_decision_rule(wrapper)  # its parameters may have changed since the fit
    return {}


def _read_fixed_threshold(wrapper: Any, state: JsonDict, members: list[Any], reader: ParameterReader) -> None:
    [wrapper.estimator_] = members
    require(not np.isnan(get_decision_rule(wrapper).threshold), "a threshold")


def _write_tuned_threshold(wrapper: Any, writer: ParameterWriter) -> JsonDict:
    return _write_fixed_threshold(wrapper, writer) | {
        "threshold": wrapper.best_threshold_,
        "score": wrapper.best_score_,
        "positive_label": get_positive_label(wrapper),
        "cv_results": getattr(wrapper, "cv_results_", None),
    }


def _read_tuned_threshold(wrapper: Any, state: JsonDict, members: list[Any], reader: ParameterReader) -> None:
    wrapper.best_threshold_ = np.float64(state["threshold"])
    wrapper.best_score_ = np.float64(state["score"])
    if state["cv_results"] is not None:
        wrapper.cv_results_ = dict(state["cv_results"])
    # `predict` reads only this scorer's pos_label, and `fit` replaces the scorer. So its metric is never called.
    scorer_arguments = {"pos_label": state["positive_label"]}
    wrapper._curve_scorer = _CurveScorer(accuracy_score, 1, scorer_arguments, wrapper.thresholds, "predict_proba")
    _read_fixed_threshold(wrapper, state, members, reader)


def _write_target_transformation(wrapper: Any, writer: ParameterWriter) -> JsonDict:
    get_inverse_function_name(wrapper)  # `predict` calls this function, so it cannot be omitted
    return {"transformer": writer.write_parameters(wrapper.transformer_), "target_ndim": wrapper._training_dim}


def _read_target_transformation(wrapper: Any, state: JsonDict, members: list[Any], reader: ParameterReader) -> None:
    [wrapper.regressor_] = members
    wrapper.transformer_ = reader.read_instance("FunctionTransformer", state["transformer"])
    wrapper.transformer_.set_output(transform="default")
    wrapper._training_dim = check_int(state["target_ndim"], 1, 2, "the shape of the target")
    get_inverse_function_name(wrapper)


def _write_voting(wrapper: Any, writer: ParameterWriter) -> JsonDict:
    return {"classes": wrapper.classes_} if is_classifier(wrapper) else {}


def _read_voting(wrapper: Any, state: JsonDict, members: list[Any], reader: ParameterReader) -> None:
    wrapper.estimators_ = members
    kept_names = [name for name, member in wrapper.estimators if member != "drop"]
    wrapper.named_estimators_ = Bunch(**{name: "drop" for name, _ in wrapper.estimators})
    wrapper.named_estimators_.update(zip(kept_names, members, strict=True))
    weights = get_voting_weights(wrapper)
    require(weights.shape == (len(members),) and np.isfinite(weights).all(), "a member's weight")
    if is_classifier(wrapper):
        require(wrapper.voting in ("hard", "soft"), "the voting")
        wrapper.classes_ = _check_classes(state["classes"])
        require(all(len(member.classes_) == len(wrapper.classes_) for member in members), "a member's class")
        wrapper.le_ = LabelEncoder()
        wrapper.le_.classes_ = wrapper.classes_


type _StateCodec = tuple[Callable[..., JsonDict], Callable[..., None]]

_SEARCH_CODEC: _StateCodec = (write_search_results, read_search_results)
# For each wrapper class, the functions that write and restore its fitted state, other than its members.
_CODECS: dict[type, _StateCodec] = {
    FrozenEstimator: (_write_frozen, _read_frozen),
    CalibratedClassifierCV: (_write_calibration, _read_calibration),
    FixedThresholdClassifier: (_write_fixed_threshold, _read_fixed_threshold),
    TunedThresholdClassifierCV: (_write_tuned_threshold, _read_tuned_threshold),
    TransformedTargetRegressor: (_write_target_transformation, _read_target_transformation),
    VotingClassifier: (_write_voting, _read_voting),
    VotingRegressor: (_write_voting, _read_voting),
    **dict.fromkeys(SEARCH_CLASSES, _SEARCH_CODEC),
}
