"""Calibrates the decision values of a linear SVM into probabilities.

The one-vs-rest scores s_k are calibrated together, as P(k) = softmax(a s_k + b_k). With two classes that is
Platt's sigmoid. It is a logistic model with the SVM's coefficients times a, so the result is a `LogisticRegression`,
which can be saved and exported. `SVC(kernel="linear", probability=True)` would take time quadratic in the classes.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import optimize, special
from sklearn.base import BaseEstimator, clone

from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.holdout import fit_on_rows
from hedgerow._analysis.inputs import encode_for_model, make_evaluation_dataset
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.containers import take_container_rows
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import make_folds
from hedgerow._table.split_constraints import SplitConstraints
from hedgerow._utils.blas import limit_blas_threads
from hedgerow.linear_model._logistic import LogisticRegression

_FOLD_COUNT = 3


class SoftmaxCalibrator(BaseEstimator):
    """Calibrates `estimator`, a `LinearSVC`, on its out-of-fold scores.

    After `fit`, ``model_`` is the calibrated model.
    """

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        """Fit the SVM and its calibration on `X` and `y`. The calibration's folds follow `groups` or `time`."""
        svm = clone(self.estimator).fit(X, y, sample_weight)
        dataset = make_evaluation_dataset(svm, encode_for_model(svm, X), y, sample_weight)
        dataset = replace(dataset, constraints=SplitConstraints.from_arguments(groups, time, dataset.row_count))
        scores, rows = _compute_out_of_fold_scores(svm, X, y, dataset)
        scale, offsets = fit_softmax(scores[rows], dataset.y[rows], dataset.weights[rows])
        if len(offsets) == 2:  # the scores are -s and s, and the model holds their difference
            scale *= 2
            offsets = np.diff(offsets)
        model = LogisticRegression(
            categorical_features=svm.categorical_features,
            derived_features=svm.derived_features,
            n_jobs=svm.n_jobs,
            standardize=True,
        )
        model.fit(X, y, sample_weight)  # for the schema, the terms and the classes
        model.coef_ = scale * svm.coef_
        model.intercept_ = scale * svm.intercept_ + offsets
        self.model_ = model
        return self


def _compute_out_of_fold_scores(svm: Estimator, X: Any, y: Any, dataset: Dataset) -> tuple[Floats, Array]:
    """Return a score for each row and class, and the rows that were held out, which omit the earliest in time.

    Where a fold's training rows lack a class, the fitted `svm` gives that class's score.
    """
    scores = Evaluation.from_model(svm, X, dataset).scores
    assert scores is not None
    folds = make_folds(_FOLD_COUNT, dataset.y, dataset.weights, svm.random_state, constraints=dataset.constraints)
    for training_rows, test_rows in folds:
        training_rows = training_rows[dataset.weights[training_rows] > 0]
        classes = np.unique(dataset.y[training_rows])
        if len(classes) > 1:
            fold_svm = fit_on_rows(svm, X, y, dataset, training_rows)
            X_test = take_container_rows(X, test_rows)
            fold_scores = Evaluation.from_model(fold_svm, X_test, dataset, test_rows).scores
            assert fold_scores is not None
            scores[np.ix_(test_rows, classes)] = fold_scores[:, classes]
    return scores, np.concatenate([test_rows for _, test_rows in folds])


def fit_softmax(scores: Floats, y: Array, weights: Floats) -> tuple[float, Floats]:
    """Return the a and b_k that minimize the weighted log loss of softmax(a `scores` + b) on the class indices `y`.

    As in Platt's method, the targets are smoothed, by one row's worth in all, so separable scores give a finite a.
    """
    row_count, class_count = scores.shape
    fractions = weights / weights.sum()
    smoothing = 1 / (row_count + 1)
    targets = np.full(scores.shape, smoothing / class_count)
    targets[np.arange(row_count), y] += 1 - smoothing

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        log_probabilities = special.log_softmax(parameters[0] * scores + parameters[1:], axis=1)
        residuals = (np.exp(log_probabilities) - targets) * fractions[:, None]
        loss = -fractions @ (targets * log_probabilities).sum(axis=1)
        return loss, np.append(np.vdot(residuals, scores), residuals.sum(axis=0))

    initial_parameters = np.append(1.0, np.zeros(class_count))
    with limit_blas_threads():
        solution = optimize.minimize(compute_loss_and_gradient, initial_parameters, jac=True, method="L-BFGS-B").x
    return float(solution[0]), solution[1:]
