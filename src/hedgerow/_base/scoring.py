"""Accuracy and R2, for every form of target that `fit` accepts."""

from typing import Any

import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array, Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.targets import match_classes, read_labels, read_numbers, read_weights


def score_classifier(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Return the accuracy of ``predict(X)``. With several outputs, a row is correct only if all of them are.

    `y` and `sample_weight` take the same forms as in `fit`. A class that the model has not seen counts as an error.
    """
    check_index_alignment(X, y=y, sample_weight=sample_weight)
    return compute_accuracy(y, self.predict(X), sample_weight)


def score_regressor(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Return the coefficient of determination, R2, of ``predict(X)``, averaged over the outputs.

    `y` and `sample_weight` take the same forms as in `fit`.
    """
    check_index_alignment(X, y=y, sample_weight=sample_weight)
    return compute_r2(y, self.predict(X), sample_weight)


def compute_accuracy(y_true: Any, y_pred: Array, sample_weight: Any = None) -> float:
    """Return the fraction of the rows, weighted by `sample_weight`, in which `y_pred` equals `y_true`."""
    row_count = len(y_pred)
    expected = read_labels(y_true.toarray() if sparse.issparse(y_true) else y_true, row_count)
    predicted = read_labels(y_pred, row_count)
    _check_output_count(len(expected.classes), len(predicted.classes))
    is_correct = np.ones(row_count, np.bool_)
    for output, classes in enumerate(expected.classes):
        codes = match_classes(classes, predicted.classes[output])
        is_correct &= codes[expected.codes[output]] == predicted.codes[output]
    return float(np.average(is_correct, weights=read_weights(sample_weight, row_count)))


def compute_r2(y_true: Any, y_pred: Floats, sample_weight: Any = None) -> float:
    """Return the R2 of `y_pred` against `y_true`, weighted by `sample_weight`, whatever their magnitudes."""
    from sklearn.metrics import r2_score

    row_count = len(y_pred)
    expected = read_numbers(y_true, row_count).T
    predicted = np.reshape(y_pred, (row_count, -1))
    _check_output_count(expected.shape[1], predicted.shape[1])
    weights = read_weights(sample_weight, row_count)
    # R2 does not depend on the units, and a power of two changes them exactly. Otherwise the squares could underflow.
    magnitudes = np.maximum(np.abs(expected), np.abs(predicted)).max(axis=0)
    exponents = -np.frexp(magnitudes)[1]
    weights = np.ldexp(weights, -np.frexp(weights.max())[1])
    return float(r2_score(np.ldexp(expected, exponents), np.ldexp(predicted, exponents), sample_weight=weights))


def convert_labels(y: Any, row_count: int) -> Array:
    """Return the `row_count` labels of `y` in the dtype that `predict` gives them, for scikit-learn's metrics."""
    labels = read_labels(y.toarray() if sparse.issparse(y) else y, row_count)
    outputs = [classes[codes] for classes, codes in zip(labels.classes, labels.codes, strict=True)]
    if len(outputs) == 1:
        return outputs[0]
    has_one_dtype = len({output.dtype for output in outputs}) == 1
    return np.array(outputs, None if has_one_dtype else object).T


def _check_output_count(expected_count: int, predicted_count: int) -> None:
    if expected_count != predicted_count:
        raise ValueError(f"y has {expected_count} column(s), but the model predicts {predicted_count} output(s).")
