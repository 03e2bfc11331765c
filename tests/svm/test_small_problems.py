"""Tests the solvers of small SVM problems against the general solvers and scikit-learn."""

import numpy as np
import pytest
import sklearn.svm
from scipy import sparse

import hedgerow as h
from hedgerow.svm import _linear_learner
from hedgerow.svm._subproblems import SubproblemSolver


@pytest.mark.parametrize("seed", range(4))
def test_batches_of_class_pairs_match_separate_solves(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(9), rng.choice([3, 40, 90, 220], 9)))
    X = rng.normal(size=(len(y), 4)) + y[:, None] / 3
    weights = rng.choice([0.5, 1, 2], len(y))
    params = {"kernel": ["rbf", "poly"][seed % 2], "gamma": 0.1, "tol": 1e-7, "decision_function_shape": "ovo"}
    model = h.SVC(**params).fit(X, y, weights)
    actual = model.decision_function(X)
    np.testing.assert_allclose(actual, sklearn.svm.SVC(**params).fit(X, y, weights).decision_function(X), atol=1e-3)
    monkeypatch.setattr(SubproblemSolver, "_list_batches", lambda *_: [])
    np.testing.assert_allclose(actual, model.fit(X, y, weights).decision_function(X), atol=1e-4)


def test_a_mirrored_gram_matrix_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(331, 400))
    y = X[:, 0] + rng.normal(size=len(X))
    expected = sklearn.svm.SVR(tol=1e-6).fit(X, y).predict(X)
    np.testing.assert_allclose(h.SVR(tol=1e-6).fit(X, y).predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(16))
def test_the_dual_on_few_rows_matches_the_other_solvers(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(10, 150), rng.choice([2, 20, 200])))
    X[0] = 0
    X[1] = X[2]
    y = X[:, 0] + rng.normal(size=len(X))
    weights = rng.integers(3, size=len(X))
    params = {"C": 10 ** rng.uniform(-2, 1), "fit_intercept": bool(rng.integers(2)), "tol": 1e-7, "max_iter": 10**5}
    if seed % 2:
        model = h.LinearSVC(loss=["hinge", "squared_hinge"][seed // 2 % 2], **params)
        y = y > np.median(y)
    else:
        loss = ["epsilon_insensitive", "squared_epsilon_insensitive"][seed // 2 % 2]
        model = h.LinearSVR(loss=loss, epsilon=rng.choice([0, 0.3]), **params)
    X = sparse.csr_array(X) if seed >= 8 else X
    with monkeypatch.context() as patch:
        patch.setattr(_linear_learner, "has_few_rows", lambda *_: False)
        expected = model.fit(X, y, weights).coef_
    monkeypatch.delattr(_linear_learner, "solve_primal")
    monkeypatch.delattr(_linear_learner, "solve_by_coordinate_descent")
    np.testing.assert_allclose(model.fit(X, y, weights).coef_, expected, atol=1e-3)
