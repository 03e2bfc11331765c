"""Lowers the calibrators of one fold of scikit-learn's `CalibratedClassifierCV` to the IR."""

from typing import Any

import numpy as np

from hedgerow.export._ir import Expression
from hedgerow.export._ir_functions import build_log, build_sigmoid, build_softmax

_EPSILON = float(np.finfo(np.float64).eps)  # scikit-learn clips probabilities by this before it takes logarithms


def build_calibrated_probabilities(fold: Any, scores: list[Expression], are_probabilities: bool) -> list[Expression]:
    """Return the probability of each class of `fold`, from the `scores` of its estimator.

    `scores` are probabilities if `are_probabilities`, and otherwise decision values. With two classes there is one,
    which is for the second class.
    """
    backend = scores[0].backend
    scores = backend.materialize_all(scores)
    if are_probabilities and fold.method != "isotonic":
        scores = backend.materialize_all(map(_clip_probability, scores))
    if fold.method == "temperature":
        return _scale_temperature(scores, are_probabilities, fold)

    if fold.method == "sigmoid" and are_probabilities:
        scores = backend.materialize_all(build_log(score / (1.0 - score)) for score in scores)
    calibrate = _apply_sigmoid if fold.method == "sigmoid" else _interpolate_isotonic
    # As in scikit-learn, any one-vs-one scores beyond the number of classes are unused.
    values = backend.materialize_all(map(calibrate, fold.calibrators, scores, strict=False))
    class_count = len(fold.classes)
    if class_count == 2:
        return [1.0 - values[0], values[0]]

    # The fold's training rows may have lacked a class, whose value is then 0. If all are 0, they become uniform.
    total = backend.materialize(backend.apply_operator("missing_if_zero", backend.build_sum(values)))
    class_indices = np.searchsorted(fold.classes, fold.estimator.classes_).tolist()
    value_by_class = dict(zip(class_indices, values, strict=False))
    return [
        backend.apply_operator("fill", value_by_class.get(index, 0.0) / total, 1 / class_count)
        for index in range(class_count)
    ]


def _clip_probability(probability: Expression) -> Expression:
    backend = probability.backend
    lower_bounded = backend.build_maximum([probability, _EPSILON])
    return backend.build_case([(probability > 1 - _EPSILON, 1 - _EPSILON)], lower_bounded)


def _scale_temperature(scores: list[Expression], are_probabilities: bool, fold: Any) -> list[Expression]:
    """Return softmax(beta * logits). scikit-learn centers the logarithms of probabilities, which softmax ignores."""
    backend = scores[0].backend
    if len(scores) == 1:
        scores = [(1.0 if are_probabilities else 0.0) - scores[0], scores[0]]
    if len(scores) != len(fold.classes):
        raise ValueError(
            f"method='temperature' needs a score for each of the {len(fold.classes)} classes, but an estimator in "
            f"this CalibratedClassifierCV has {len(scores)}."
        )
    logits = list(map(build_log, scores)) if are_probabilities else scores
    beta = float(fold.calibrators[0].beta_)
    return build_softmax(backend.materialize_all(logit * beta for logit in logits))


def _apply_sigmoid(calibrator: Any, score: Expression) -> Expression:
    return build_sigmoid(score * -float(calibrator.a_) - float(calibrator.b_))


def _interpolate_isotonic(calibrator: Any, score: Expression) -> Expression:
    """Return the piecewise linear function of `score` through the knots of `calibrator`, constant beyond them."""
    knots = calibrator.X_thresholds_
    values = calibrator.y_thresholds_

    def look_up_segment(segment_values: list[float]) -> Expression:
        return score.backend.build_step_function(score, knots.tolist(), segment_values)

    # Segment 0 is below the first knot, and segment i starts at knot i - 1.
    slope = look_up_segment([0.0, *(np.diff(values) / np.diff(knots)), 0.0])
    start = look_up_segment([knots[0], *knots])
    start_value = look_up_segment([values[0], *values])
    return slope * (score - start) + start_value
