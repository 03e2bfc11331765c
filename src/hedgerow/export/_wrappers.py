"""Lowers scikit-learn's wrappers to the IR, from the lowered forms of the estimators in them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from hedgerow._jit.typing import Array, Floats
from hedgerow._wrappers.structure import (
    THRESHOLD_CLASSES,
    get_decision_rule,
    get_inverse_function_name,
    get_voting_weights,
    list_members,
    remove_transparent_wrappers,
)
from hedgerow.ensemble._model import AdaBoostModel, BaggingModel
from hedgerow.export._calibration import build_calibrated_probabilities
from hedgerow.export._ir import Backend, Expression
from hedgerow.export._ir_functions import build_argmax, build_exp, build_log
from hedgerow.export._lowering import LoweredModel, count_one_vs_one_votes, lower_estimator
from hedgerow.svm._model import KernelModel

_INVERSE_FUNCTIONS: dict[str, Callable[[Expression], Expression]] = {
    "identity": lambda value: value,
    "exp": build_exp,
    "expm1": lambda value: build_exp(value) - 1.0,
    "exp2": lambda value: build_exp(value * math.log(2)),
    "exp10": lambda value: build_exp(value * math.log(10)),
    "square": lambda value: value * value,
}


def lower_wrapped_model(model: Any, backend: Backend, input_columns: Array) -> LoweredModel:
    """Emit `model`, which is a wrapper or one of hedgerow's estimators, as `lower_estimator` does."""
    return _lower_by_class(remove_transparent_wrappers(model), backend, input_columns)


@singledispatch
def _lower_by_class(model: Any, backend: Backend, input_columns: Array) -> LoweredModel:
    return lower_estimator(model, backend, input_columns)


@_lower_by_class.register(CalibratedClassifierCV)
def _lower_calibration(wrapper: Any, backend: Backend, input_columns: Array) -> LoweredModel:
    fold_probabilities = []
    for fold in wrapper.calibrated_classifiers_:
        lowered = lower_wrapped_model(fold.estimator, backend, input_columns)
        has_probabilities = hasattr(fold.estimator, "predict_proba")
        if has_probabilities:
            scores = lowered.probabilities[1:] if len(lowered.probabilities) == 2 else lowered.probabilities
        else:
            scores = _build_decision_values(fold.estimator, lowered, input_columns)
        fold_probabilities.append(build_calibrated_probabilities(fold, scores, has_probabilities))
    probabilities = _build_means(fold_probabilities, np.ones(len(fold_probabilities)))
    return LoweredModel([build_argmax(probabilities)], probabilities)


@_lower_by_class.register(FixedThresholdClassifier)
@_lower_by_class.register(TunedThresholdClassifierCV)
def _lower_threshold(wrapper: Any, backend: Backend, input_columns: Array) -> LoweredModel:
    [member] = list_members(wrapper)
    rule = get_decision_rule(wrapper)
    lowered = lower_wrapped_model(member, backend, input_columns)
    if rule.uses_probability:
        score = lowered.probabilities[rule.positive_index]
    else:
        [score] = _build_decision_values(member, lowered, input_columns)
        score = score if rule.positive_index else 0.0 - score
    threshold = float(np.nan_to_num(rule.threshold))  # SQL has no literal for infinity
    class_index = backend.build_case([(score >= threshold, float(rule.positive_index))], 1.0 - rule.positive_index)
    return replace(lowered, predictions=[class_index])


@_lower_by_class.register(TransformedTargetRegressor)
def _lower_target_transformation(wrapper: Any, backend: Backend, input_columns: Array) -> LoweredModel:
    invert = _INVERSE_FUNCTIONS[get_inverse_function_name(wrapper)]
    lowered = lower_wrapped_model(wrapper.regressor_, backend, input_columns)
    return LoweredModel(list(map(invert, backend.materialize_all(lowered.predictions))))


@_lower_by_class.register(VotingRegressor)
def _lower_voting_regressor(wrapper: Any, backend: Backend, input_columns: Array) -> LoweredModel:
    predictions = [lower_wrapped_model(member, backend, input_columns).predictions for member in wrapper.estimators_]
    if any(len(outputs) > 1 for outputs in predictions):
        raise ValueError("Each estimator in a VotingRegressor must predict one value for a row.")
    return LoweredModel(_build_means(predictions, get_voting_weights(wrapper)))


@_lower_by_class.register(VotingClassifier)
def _lower_voting_classifier(wrapper: Any, backend: Backend, input_columns: Array) -> LoweredModel:
    members = wrapper.estimators_
    weights = get_voting_weights(wrapper)
    class_indices = list(range(len(wrapper.classes_)))
    lowered_members = [lower_wrapped_model(member, backend, input_columns) for member in members]
    if wrapper.voting == "soft":
        if any(len(lowered.probabilities) != len(class_indices) for lowered in lowered_members):
            raise ValueError("With voting='soft', each estimator must have a probability for each class.")
        probabilities = _build_means([lowered.probabilities for lowered in lowered_members], weights)
        return LoweredModel([build_argmax(probabilities)], probabilities)

    if any(member.classes_.tolist() != class_indices for member in members):  # a frozen member keeps its own labels
        raise ValueError(f"With voting='hard', the classes of each estimator must be the indices {class_indices}.")
    predictions = backend.materialize_all(lowered.predictions[0] for lowered in lowered_members)
    vote_totals = []
    for class_index in class_indices:
        votes = [
            backend.build_case([(backend.apply_operator("==", prediction, class_index), weight)], 0.0)
            for prediction, weight in zip(predictions, weights.tolist(), strict=True)
        ]
        vote_totals.append(backend.materialize(backend.build_sum(votes)))
    return LoweredModel([build_argmax(vote_totals)])


def _build_means(member_values: list[list[Expression]], weights: Floats) -> list[Expression]:
    """Return the mean over the members of each item of `member_values`, with the operations of `numpy.average`."""
    backend = member_values[0][0].backend
    means = []
    for values in zip(*member_values, strict=True):
        terms = [value * weight for value, weight in zip(values, weights.tolist(), strict=True)]
        means.append(backend.materialize(backend.build_sum(terms) / float(weights.sum())))
    return means


def _build_decision_values(classifier: Any, lowered: LoweredModel, input_columns: Array) -> list[Expression]:
    """Return the columns of the `decision_function` of `classifier`, whose lowered form is `lowered`."""
    classifier = remove_transparent_wrappers(classifier)
    if isinstance(classifier, THRESHOLD_CLASSES):
        return _build_decision_values(list_members(classifier)[0], lowered, input_columns)
    model = classifier._model
    scores = lowered.scores
    class_count = len(classifier.classes_)
    if isinstance(model, BaggingModel):
        return _build_mean_decision_values(model, lowered.predictions[0].backend, input_columns)
    if isinstance(model, AdaBoostModel) and class_count == 2:
        return [(scores[1] - scores[0]) / 2.0]
    if isinstance(model, KernelModel) and class_count > 2 and classifier.decision_function_shape == "ovr":
        if lowered.probabilities:
            return list(map(build_log, lowered.probabilities))
        return count_one_vs_one_votes(scores, class_count, break_ties=True)
    return scores


def _build_mean_decision_values(model: BaggingModel, backend: Backend, input_columns: Array) -> list[Expression]:
    """Return the mean of the decision values of the members of `model`."""
    member_values = []
    for member, columns in zip(model.estimators, model.columns, strict=True):
        lowered = lower_estimator(member, backend, input_columns[columns])
        member_values.append(_build_decision_values(member, lowered, input_columns[columns]))
    return _build_means(member_values, np.ones(len(member_values)))
