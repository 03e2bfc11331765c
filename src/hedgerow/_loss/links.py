"""Link functions, which map a predicted mean or class probabilities to a model's raw prediction."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Floats


@dataclass(frozen=True, kw_only=True)
class LinkFunction:
    """Says whether a raw prediction is a value, its logarithm, or the log odds of classes."""

    is_logarithmic: bool = False
    is_for_classes: bool = False
    is_multiclass: bool = False  # whether each class has its own raw prediction
    scale: float = 1.0  # with two classes, the log odds are this times the raw prediction
    is_sorted: bool = False  # whether the outputs are ascending quantiles, which are sorted so that none cross
    lower_bound: float = 0.0  # a prediction is clipped to this before its logarithm is taken

    def apply(self, predictions: Floats) -> Floats:
        """Return the raw predictions for `predictions`, which has one column, or one for each class."""
        if not self.is_logarithmic:
            return predictions
        logarithms = np.log(np.maximum(predictions, self.lower_bound))
        if self.is_multiclass or not self.is_for_classes:
            return logarithms
        return (logarithms[:, 1:] - logarithms[:, :1]) / self.scale

    def apply_inverse(self, raw_prediction: Floats) -> Floats:
        """Return a column of values, or the probability of each class, for each row of `raw_prediction`."""
        if self.is_sorted and raw_prediction.shape[1] > 1:
            return np.sort(raw_prediction, axis=1)
        if not self.is_for_classes:
            return np.exp(raw_prediction) if self.is_logarithmic else raw_prediction
        if self.is_multiclass:
            # SciPy's softmax is slow on one row.
            exponentials = np.exp(raw_prediction - np.maximum.reduce(raw_prediction, 1, keepdims=True))
            return exponentials / np.add.reduce(exponentials, 1, keepdims=True)
        probabilities = np.empty((len(raw_prediction), 2))
        flat_raw_prediction = np.ascontiguousarray(raw_prediction, np.float64).ravel()
        _compute_binary_probabilities(flat_raw_prediction, self.scale, probabilities.ravel())
        return probabilities


IDENTITY = LinkFunction()
SORTED_IDENTITY = LinkFunction(is_sorted=True)
LOG = LinkFunction(is_logarithmic=True, lower_bound=1e-300)
LOGIT = LinkFunction(is_logarithmic=True, is_for_classes=True, lower_bound=1e-15)
HALF_LOGIT = replace(LOGIT, scale=2.0)
MULTINOMIAL_LOGIT = replace(LOGIT, is_multiclass=True)


@kernel
def _compute_binary_probabilities(raw_prediction: Floats, scale: float, probabilities: Floats) -> None:
    """Write each row's two `probabilities`. One exponential gives both, and the smaller keeps its full precision."""
    for row in range(len(raw_prediction)):
        odds = math.exp(-abs(scale * raw_prediction[row]))
        predicted_class = int(raw_prediction[row] > 0)
        probabilities[2 * row + predicted_class] = 1 / (1 + odds)
        probabilities[2 * row + 1 - predicted_class] = odds / (1 + odds)
