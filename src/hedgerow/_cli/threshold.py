"""Applies the ``--threshold`` and ``--positive`` options of `predict` and `evaluate`."""

import argparse
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hedgerow._analysis.positive_class import DEFAULT_POSITIVE_INDEX
from hedgerow._base.estimator import Estimator
from hedgerow._cli.labels import format_labels, parse_positive_index
from hedgerow._cli.messages import print_message
from hedgerow._jit.typing import Array, Floats


@dataclass(frozen=True)
class ThresholdRule:
    """Predicts the positive one of two classes where its probability is at least `threshold`."""

    threshold: float
    positive_index: int

    @classmethod
    def from_options(cls, model: Estimator, options: argparse.Namespace) -> Self | None:
        """Return the rule that `options` give for `model`, or None if they have no threshold."""
        if options.threshold is None:
            return None
        check_has_probabilities(model)
        classes = model._model.classes
        if len(classes[0]) != 2 or not 0 <= options.threshold <= 1:
            raise ValueError(
                f"--threshold takes a number from 0 to 1, and a model of two classes. This has {len(classes[0])}."
            )
        positive_index = parse_positive_index(classes, options.positive)
        assert positive_index is not None
        if options.positive is None:
            label = format_labels(classes)[DEFAULT_POSITIVE_INDEX]
            print_message(
                f"the threshold is on the probability of the positive class, {label!r}. For the other, use --positive."
            )
        return cls(options.threshold, positive_index)

    def predict(self, model: Estimator, X: Any) -> tuple[Array, Floats]:
        """Return the labels for `X`, and the probabilities of `model` that gave them."""
        probabilities = model.predict_proba(X)
        is_positive = probabilities[:, self.positive_index] >= self.threshold
        class_indices = np.where(is_positive, self.positive_index, 1 - self.positive_index)
        return model.classes_[class_indices], probabilities


def check_has_probabilities(model: Estimator) -> None:
    """Reject `model` unless it is a classifier of one output with `predict_proba`."""
    if len(model._model.classes) != 1 or not hasattr(model, "predict_proba"):
        advice = " Fit it with --set probability=true." if hasattr(model, "probability") else ""
        raise ValueError(f"This {type(model).__name__} gives no probabilities for one target's classes.{advice}")
