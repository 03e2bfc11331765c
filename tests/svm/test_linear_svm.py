"""Checks `LinearSVC` and `LinearSVR` against LIBLINEAR."""

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

import hedgerow as h

CASES = [
    ("LinearSVC", {}),
    ("LinearSVC", {"loss": "hinge", "intercept_scaling": 5}),
    ("LinearSVC", {"penalty": "l1"}),
    ("LinearSVR", {"epsilon": 0.2}),
    ("LinearSVR", {"fit_intercept": False}),
    ("LinearSVR", {"loss": "squared_epsilon_insensitive", "epsilon": 0.1}),
]
LIBLINEAR_PARAMS = {"tol": 1e-7, "max_iter": 5000, "random_state": 0}


def make_dataset(layout="dense", n_classes=2):
    X, y = make_classification(600, 12, n_informative=6, n_classes=n_classes, flip_y=0.1, random_state=0)
    if layout == "sparse":
        X = sparse.hstack([0.2 * X * (X > 1), sparse.random(600, 1500, 0.005, random_state=0)], "csr")
    return X, y


def compute_objective(model, X, y, sample_weight):
    raw_prediction = X @ np.ravel(model.coef_) + model.intercept_
    slack = 1 - (2 * y - 1) * raw_prediction if is_classifier(model) else np.abs(y - raw_prediction) - model.epsilon
    power = 2 if model.loss.startswith("squared") else 1
    weights = np.append(model.coef_, model.intercept_ / model.intercept_scaling)
    penalty = np.abs(weights).sum() if getattr(model, "penalty", "l2") == "l1" else weights @ weights / 2
    return penalty + model.C * sample_weight @ np.maximum(slack, 0) ** power


@pytest.mark.filterwarnings("ignore:Liblinear failed")
@pytest.mark.parametrize("C", [0.05, 1, 50])
@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize(("class_name", "params"), CASES, ids=str)
def test_objective_is_at_most_liblinear_objective(class_name, params, layout, C):
    X, y = make_dataset(layout)
    weights = np.random.default_rng(0).integers(3, size=600)
    actual = getattr(h, class_name)(C=C, **params).fit(X, y, weights)
    expected = getattr(sklearn.svm, class_name)(C=C, **LIBLINEAR_PARAMS, **params).fit(X, y, weights)
    objective = compute_objective(actual, X, y, weights)
    assert objective <= compute_objective(expected, X, y, weights) * (1 + 2e-6)
    assert actual.primal_objective_ == pytest.approx(objective)
    assert 0 <= actual.duality_gap_ <= 1e-6 * actual.primal_objective_
    assert actual.coef_.shape == expected.coef_.shape
    assert np.shape(actual.intercept_) == (1,)


@pytest.mark.filterwarnings("ignore:Liblinear failed")
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_numeric_and_high_cardinality_columns_reach_liblinear_objective(loss):
    X, y = make_dataset()
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=[f"shop {row % 500:03}" for row in range(600)])
    X_encoded = pd.get_dummies(frame).to_numpy(float)
    weights = np.ones(600)
    actual = h.LinearSVC(loss=loss).fit(frame, y)
    expected = sklearn.svm.LinearSVC(loss=loss, **LIBLINEAR_PARAMS).fit(X_encoded, y)
    expected_objective = compute_objective(expected, X_encoded, y, weights)
    assert compute_objective(actual, X_encoded, y, weights) <= expected_objective * (1 + 2e-6)


def test_multiclass_with_class_weights_matches_liblinear():
    X, y = make_dataset(n_classes=4)
    params = {"class_weight": {0: 3}, "tol": 1e-9}
    actual = h.LinearSVC(**params).fit(X, y)
    expected = sklearn.svm.LinearSVC(**params).fit(X, y)
    np.testing.assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=1e-5)
    expected_margins = np.where(y == 2, 1, -1) * actual.decision_function(X)[:, 2]
    np.testing.assert_allclose(actual.margins(X, y, 2)["functional"], expected_margins)


def test_only_l1_penalty_gives_exact_zeros():
    X, y = make_dataset()
    assert (h.LinearSVC("l1", C=0.01).fit(X, y).coef_ == 0).any()
    assert h.LinearSVC(C=0.01).fit(X, y).coef_.all()


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("n_levels", [5, 1500])
def test_fit_is_accurate_with_unscaled_and_high_cardinality_columns(loss, n_levels):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(18, 80, 3000), "timestamp": rng.uniform(1.6e9, 1.7e9, 3000)})
    X["shop"] = rng.integers(n_levels, size=3000).astype(str)
    y = X["age"] + 5 * rng.normal(size=3000) > 40
    assert h.LinearSVC(loss=loss).fit(X, y).score(X, y) > 0.92
    assert h.SVC(kernel="linear").fit(X, y).score(X, y) > 0.92


def test_standardized_coefficients_are_in_original_units():
    X, y = make_dataset()
    X = X * np.logspace(-3, 3, 12) + 50
    for model in (h.LinearSVC(tol=1e-9), h.SVC(kernel="linear", tol=1e-7)):
        expected = model.fit(scale(X), y).decision_function(scale(X))
        model.set_params(standardize=True).fit(X, y)
        np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, expected, atol=1e-5)


def test_sparse_and_dense_inputs_take_same_steps():
    X, y = make_dataset()
    dense_model = h.SVC(kernel="linear").fit(X, y)
    sparse_model = h.SVC(kernel="linear").fit(sparse.csr_array(X), y)
    np.testing.assert_allclose(dense_model.coef_, sparse_model.coef_.toarray(), atol=1e-6)
    assert dense_model.n_iter_ == sparse_model.n_iter_


def test_coefficients_can_be_assigned_and_sparsified():
    X, y = make_dataset()
    model = h.LinearSVC().fit(X, y).sparsify()
    assert sparse.issparse(model.coef_)
    model.coef_ = np.eye(1, 12)
    model.intercept_ = 0
    np.testing.assert_array_equal(model.densify().decision_function(X), X[:, 0])


def test_convergence_warning_reports_duality_gap():
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        h.LinearSVC(loss="hinge", max_iter=2).fit(*make_dataset())
