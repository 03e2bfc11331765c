"""Checks `SVC` and `SVR` against LIBSVM, a general-purpose solver, and the KKT conditions computed in float64."""

import math
import signal
import threading

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits, load_wine, make_blobs, make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Perceptron
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import euclidean_distances, pairwise_kernels, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

import hedgerow as h
from hedgerow.svm._calibration import couple_pairwise_probabilities
from hedgerow.svm._solvers import dual

X_BINARY, Y_BINARY = make_classification(400, 6, n_informative=4, flip_y=0.1, random_state=0)
X_BINARY[-20:] = X_BINARY[:20]  # duplicate rows, some with conflicting labels


def compute_kernel_matrix(model, A, B):
    params = {"gamma": model._gamma, "degree": model.degree, "coef0": model.coef0}
    return pairwise_kernels(A, B, model.kernel, filter_params=True, **params)


def get_dual_coefficients(model):
    return sparse.csr_array(model.dual_coef_).toarray()[0]


def encode_targets(model, y):
    """Return `y` as -1 and 1 for a classifier, and unchanged for a regressor."""
    return 2.0 * y - 1 if is_classifier(model) else y


def compute_negated_dual_objective(model, X, y):
    coefficients = get_dual_coefficients(model)
    epsilon = getattr(model, "epsilon", 0)
    targets = encode_targets(model, y)[model.support_]
    gram = compute_kernel_matrix(model, X[model.support_], X[model.support_])
    return coefficients @ gram @ coefficients / 2 - targets @ coefficients + epsilon * np.abs(coefficients).sum()


def assert_kkt_conditions(model, X, y, weights=1.0, tolerance=1.001e-3):
    coefficients = np.zeros(len(y))
    coefficients[model.support_] = get_dual_coefficients(model)
    kernel_matrix = compute_kernel_matrix(model, X, X[model.support_])
    expected_values = kernel_matrix @ coefficients[model.support_] + model.intercept_
    actual_values = model.decision_function(X) if is_classifier(model) else model.predict(X)
    np.testing.assert_allclose(actual_values, expected_values, atol=1e-8 * (1 + model.C))

    costs = model.C * weights * np.ones(len(y))
    lower_bounds = -costs * (y == 0) if is_classifier(model) else -costs
    upper_bounds = costs * (y == 1) if is_classifier(model) else costs
    assert ((lower_bounds <= coefficients) & (coefficients <= upper_bounds)).all()
    assert abs(coefficients.sum()) <= 1e-9 * np.abs(coefficients).sum()

    epsilon = getattr(model, "epsilon", 0)
    residuals = encode_targets(model, y) - expected_values
    right_derivatives = np.where(coefficients >= 0, epsilon, -epsilon) - residuals
    left_derivatives = np.where(coefficients > 0, epsilon, -epsilon) - residuals
    assert right_derivatives[coefficients < upper_bounds].min() >= -tolerance
    assert left_derivatives[coefficients > lower_bounds].max() <= tolerance


@pytest.mark.parametrize("C", [1e-3, 1, 100, 1e5])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "sigmoid"])
def test_svc_reaches_libsvm_objective(kernel, C):
    params = {"kernel": kernel, "C": C, "coef0": 0.5}
    model = h.SVC(**params).fit(X_BINARY, Y_BINARY)
    assert_kkt_conditions(model, X_BINARY, Y_BINARY)
    actual = compute_negated_dual_objective(model, X_BINARY, Y_BINARY)
    assert model.dual_objective_ == pytest.approx(-actual, rel=1e-5)
    if kernel == "rbf" or (kernel != "sigmoid" and C <= 100):  # LIBSVM takes minutes on the other cases
        reference = sklearn.svm.SVC(**params).fit(X_BINARY, Y_BINARY)
        expected = compute_negated_dual_objective(reference, X_BINARY, Y_BINARY)
        assert actual <= expected + 1e-4 * abs(expected)


@pytest.mark.parametrize("C", [1e-3, 1, 1e3])
@pytest.mark.parametrize(("kernel", "epsilon"), [("rbf", 0.1), ("rbf", 0), ("poly", 1), ("linear", 0.5)])
def test_svr_reaches_libsvm_objective(kernel, epsilon, C):
    X, y = make_friedman1(320, noise=1, random_state=0)
    params = {"kernel": kernel, "C": C, "epsilon": epsilon, "degree": 2}
    model = h.SVR(**params).fit(X, y)
    assert_kkt_conditions(model, X, y)
    expected = compute_negated_dual_objective(sklearn.svm.SVR(**params).fit(X, y), X, y)
    assert compute_negated_dual_objective(model, X, y) <= expected + 1e-4 * abs(expected)
    rows_inside_tube = np.flatnonzero(np.abs(model.margins(X, y)["residual"]) < epsilon - 1e-3)
    assert not np.isin(rows_inside_tube, model.support_).any()


@pytest.mark.parametrize(
    "params", [{}, {"shrinking": False}, {"cache_size": 5}, {"C": 3000}, {"n_jobs": 1, "tol": 1e-7}]
)
@pytest.mark.parametrize("layout", ["narrow", "wide", "sparse"])
def test_working_sets_shrinking_and_cache_reach_optimum(layout, params):
    X, y = make_classification(2500, 8 if layout == "narrow" else 70, n_informative=5, random_state=0)
    if layout == "sparse":
        X = sparse.csr_array(X * (np.abs(X) > np.linspace(0, 3, 70)))
    weights = np.random.default_rng(0).integers(3, size=len(y))
    model = h.SVC(**params).fit(X, y, weights)
    assert_kkt_conditions(model, X, y, weights, 1.001 * model.tol)


def test_linear_kernel_reaches_optimum_on_wide_sparse_data():
    constant_column = sparse.eye(1, 2000).tocsr()[[0] * 1200]
    X = sparse.random(1200, 2000, 0.01, "csr", random_state=0) + constant_column
    y = (X @ np.random.default_rng(0).normal(size=2000) > 1.7).astype(int)
    assert_kkt_conditions(h.SVC(kernel="linear").fit(X, y), X, y)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(["rbf", "linear", "poly"]), st.sampled_from([0.1, 10]))
def test_small_problems_match_scipy_minimize(seed, kernel, C):
    X = np.random.default_rng(seed).normal(size=(12, 2))
    y = np.arange(12) % 2
    model = h.SVC(kernel=kernel, C=C, tol=1e-9).fit(X, y)
    signs = 2.0 * y - 1
    hessian = compute_kernel_matrix(model, X, X) * np.outer(signs, signs)
    result = optimize.minimize(
        lambda alpha: (alpha @ hessian @ alpha / 2 - alpha.sum(), hessian @ alpha - 1),
        np.zeros(12),
        jac=True,
        bounds=[(0, C)] * 12,
        constraints={"type": "eq", "fun": lambda alpha: alpha @ signs, "jac": lambda _: signs},
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    assert model.primal_objective_[0] == pytest.approx(-result.fun, rel=1e-5)
    assert model.dual_objective_[0] == pytest.approx(-result.fun, rel=1e-5)


@pytest.mark.parametrize("n_columns", [5, 60])
def test_multiclass_attributes_match_scikit_learn(n_columns):
    X, y = make_classification(1800, n_columns, n_informative=5, n_redundant=0, n_classes=4, random_state=0)
    params = {"tol": 1e-7, "class_weight": {1: 2.0}, "decision_function_shape": "ovo"}
    actual = h.SVC(**params).fit(X, y)
    expected = sklearn.svm.SVC(**params).fit(X, y)
    for name in ("support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_", "class_weight_"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-3)
    X_test = X + 0.3
    for new_params in ({}, {"decision_function_shape": "ovr"}, {"break_ties": True}):
        actual.set_params(**new_params)
        expected.set_params(**new_params)
        np.testing.assert_allclose(actual.decision_function(X_test), expected.decision_function(X_test), atol=1e-4)
        np.testing.assert_array_equal(actual.predict(X_test), expected.predict(X_test))
    assert np.isnan(actual.margins(X, y, machine=0)["slack"]).tolist() == (y > 1).tolist()


def test_predict_is_exact_near_decision_boundary():
    model = h.SVC().fit(X_BINARY, Y_BINARY)
    negatives = X_BINARY[model.predict(X_BINARY) == 0][:150]
    positives = X_BINARY[model.predict(X_BINARY) == 1][:150]
    for _ in range(30):  # bisect to below the precision of float32
        midpoints = (negatives + positives) / 2
        is_positive = model.decision_function(midpoints)[:, None] > 0
        negatives = np.where(is_positive, negatives, midpoints)
        positives = np.where(is_positive, midpoints, positives)
    assert model.predict(np.vstack([negatives, positives] * 3)).tolist() == ([0] * 150 + [1] * 150) * 3


def test_precomputed_callable_and_sparse_inputs_give_same_model():
    X, y = make_blobs(900, 3, cluster_std=4, random_state=0)
    X_test = X[:50] + 1
    dense_model = h.SVC(gamma=1 / 3, tol=1e-7).fit(X, y)
    precomputed_model = h.SVC(kernel="precomputed", tol=1e-7).fit(rbf_kernel(X), y)
    actual = [
        precomputed_model.decision_function(rbf_kernel(X_test, X)),
        h.SVC(kernel=rbf_kernel, tol=1e-7).fit(X, y).decision_function(X_test),
        clone(dense_model).fit(sparse.csr_array(X), y).decision_function(X_test),
        dense_model.decision_function(sparse.csr_array(X_test)),
    ]
    np.testing.assert_allclose(actual, [dense_model.decision_function(X_test)] * 4, atol=1e-5)
    assert cross_val_score(precomputed_model, rbf_kernel(X), y).mean() > 0.7


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_frame_matches_one_hot_encoded_and_imputed_array(penguins, kernel, tmp_path):
    X = penguins[0].assign(tag=(np.arange(344) % 90).astype(str))
    y = penguins[1]
    params = {"kernel": kernel, "tol": 1e-7, "decision_function_shape": "ovo"}
    model = h.SVC(standardize=True, **params).fit(X, y)
    numeric = X.select_dtypes("number")
    blocks = [
        scale(numeric.fillna(numeric.mean())),
        pd.get_dummies(X.drop(columns=numeric.columns)),
        X.isna().loc[:, X.isna().any()],
    ]
    X_encoded = np.hstack(blocks).astype(float)
    expected = sklearn.svm.SVC(**params).fit(X_encoded, y).decision_function(X_encoded)
    h.save(model, tmp_path / "model")
    np.testing.assert_allclose(h.load(tmp_path / "model").decision_function(X), expected, atol=1e-4)
    assert {"island=Dream", "sex is missing"} < set(model.term_names_)
    np.testing.assert_array_equal(model.predict(X.assign(sex="new")), model.predict(X.assign(sex=None)))


def test_hard_margin_matches_three_point_textbook_example():
    X = [[3, 3], [4, 3], [1, 1]]
    y = [1, 1, -1]
    model = h.SVC(kernel="linear", C=math.inf).fit(X, y)
    assert model.support_.tolist() == [2, 0]
    np.testing.assert_allclose([*model.dual_coef_[0], *model.coef_[0], *model.intercept_], [-0.25, 0.25, 0.5, 0.5, -2])
    np.testing.assert_allclose(model.margins(X, y)["geometric"], np.array([1, 1.5, 1]) * 2**0.5)
    np.testing.assert_allclose([model.margin_width_, model.duality_gap_], [[8**0.5], [0]], atol=1e-12)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([20, 60, 1500]), st.sampled_from([0.0, 0.3]))
def test_hard_margin_exists_if_and_only_if_linear_program_is_feasible(seed, n_rows, noise):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3)) * [1, 30, 1] + 100
    y = (X[:, 0] - X[:, 2] + noise * rng.normal(size=n_rows) > 0).astype(int)
    constraint_matrix = (1 - 2 * y[:, None]) * np.column_stack([X, np.ones(n_rows)])
    if not optimize.linprog(np.zeros(4), constraint_matrix, -np.ones(n_rows), bounds=(None, None)).success:
        with pytest.raises(ValueError, match="not separable"):
            h.SVC(kernel="linear", C=math.inf).fit(X, y)
        return
    model = h.SVC(kernel="linear", C=math.inf).fit(X, y)
    margins = model.margins(X, y)
    np.testing.assert_allclose([margins["functional"].min(), *margins["functional"][model.support_]], 1, atol=1e-5)
    # The weighted means of the two classes project to one point of the hyperplane.
    mean_difference = model.dual_coef_[0] @ model.support_vectors_
    np.testing.assert_allclose(mean_difference, model.coef_[0], rtol=1e-4, atol=1e-4)
    perceptron = Perceptron().fit(X - 100, y)
    perceptron_margin = ((2 * y - 1) * perceptron.decision_function(X - 100)).min() / np.linalg.norm(perceptron.coef_)
    assert perceptron_margin <= margins["geometric"].min()


def test_hard_margin_needs_nonlinear_kernel_for_xor_and_rejects_conflicting_rows():
    X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    y = [0, 1, 1, 0]
    for params in ({"kernel": "rbf"}, {"kernel": "poly", "degree": 2, "coef0": 1}):
        assert h.SVC(C=math.inf, **params).fit(X, y).score(X, y) == 1
    with pytest.raises(ValueError, match="not separable"):
        h.SVC(kernel="linear", C=math.inf).fit(X, y)
    with pytest.raises(ValueError, match="not separable"):
        h.SVC(C=math.inf).fit(X_BINARY, Y_BINARY)


def test_margin_width_and_slack_decrease_with_c():
    models = [h.SVC(C=C, gamma=0.2, tol=1e-7).fit(X_BINARY, Y_BINARY) for C in (0.1, 1, 10, 100)]
    assert np.diff([model.margin_width_[0] for model in models]).max() < 0
    assert np.diff([model.margins(X_BINARY, Y_BINARY)["slack"].sum() for model in models]).max() < 0


def test_objective_is_penalty_plus_slack_and_depends_only_on_support_vectors():
    model = h.SVC(C=1, gamma=0.2, tol=1e-7).fit(X_BINARY, Y_BINARY)
    total_slack = model.margins(X_BINARY, Y_BINARY)["slack"].sum()
    assert model.primal_objective_ == pytest.approx(2 / model.margin_width_**2 + total_slack)
    refitted = clone(model).fit(X_BINARY[model.support_], Y_BINARY[model.support_])
    np.testing.assert_allclose(refitted.decision_function(X_BINARY), model.decision_function(X_BINARY), atol=1e-5)


def test_large_gamma_fits_arbitrary_labels():
    X = X_BINARY[:380]
    y = np.arange(380) % 2
    gamma = np.log(4 * 380) / np.min(euclidean_distances(X) + np.eye(380)) ** 2
    assert h.SVC(C=10, gamma=gamma).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("n_rows", [9, 40, 600])
def test_predict_proba_agrees_with_predict(n_classes, n_rows):
    X, y = make_blobs(n_rows + 500, centers=n_classes, cluster_std=3, random_state=0)
    X_train = X[:n_rows]
    y_train = y[:n_rows]
    model = h.SVC(probability=True, random_state=0).fit(X_train, y_train)
    probabilities = model.predict_proba(X)
    scores = model.decision_function(X)
    assert (model.classes_[probabilities.argmax(1)] == model.predict(X)).all()
    assert (probabilities.argmax(1) == (scores > 0 if scores.ndim == 1 else scores.argmax(1))).all()
    np.testing.assert_allclose(probabilities.sum(1), 1)
    uncalibrated = h.SVC().fit(X_train, y_train)
    np.testing.assert_allclose(model.raw_decision_function(X), uncalibrated.raw_decision_function(X))
    if n_rows == 600:
        with pytest.warns(FutureWarning):
            expected = sklearn.svm.SVC(probability=True, random_state=0).fit(X_train, y_train).predict_proba(X)
        assert log_loss(y, probabilities) < 1.01 * log_loss(y, expected)


def test_pairwise_coupling_recovers_consistent_probabilities():
    expected = np.random.default_rng(0).dirichlet(np.ones(5), 20)
    first_classes, second_classes = np.triu_indices(5, 1)
    log_odds = np.log(expected[:, first_classes] / expected[:, second_classes])
    np.testing.assert_allclose(couple_pairwise_probabilities(log_odds, 5), expected)


@pytest.mark.parametrize(
    "model", [h.SVC(class_weight="balanced", tol=1e-9), h.SVR(tol=1e-9), h.LinearSVC(tol=1e-10)], ids=repr
)
def test_sample_weights_equal_repeated_rows(model):
    X = X_BINARY * [1, 1, 1, 1, 1, 100]
    X[::9, 0] = np.nan
    weights = np.random.default_rng(0).integers(4, size=400)
    actual = clone(model).fit(X, Y_BINARY, weights)
    expected = clone(model).fit(X.repeat(weights, 0), Y_BINARY.repeat(weights))
    np.testing.assert_allclose(actual.margins(X, Y_BINARY)["score"], expected.margins(X, Y_BINARY)["score"], atol=1e-6)


def test_auto_standardization_scales_disparate_columns_but_not_pixels():
    X, y = load_wine(return_X_y=True)
    expected = h.SVC().fit(scale(X), y).decision_function(scale(X))
    np.testing.assert_allclose(h.SVC().fit(X, y).decision_function(X), expected, atol=2e-3)
    assert h.SVC(gamma=0.1).fit(X, y).scale_ is None
    assert h.SVC().fit(*load_digits(return_X_y=True)).scale_ is None
    X = np.random.default_rng(0).uniform([18, 1.6e9], [80, 1.7e9], (400, 2))
    y = X[:, 0] > 40
    assert h.SVC().fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize("n_years", [1, 5])
def test_auto_standardization_handles_column_of_years(n_years):
    X = np.column_stack([np.random.default_rng(0).normal(size=(120, 3)), 2020 + np.arange(120) % n_years])
    y = X[:, 0] > 0
    assert h.SVC().fit(X, y).score(X, y) > 0.95


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("gamma", ["scale", 4178.386])
def test_solver_terminates_when_rounding_error_dominates(gamma):
    X = [[6.52644, 1e5 + 0.37], [6.52644, 1e5 + 0.37 + 1e-9]]
    assert h.SVC(kernel="poly", degree=2, gamma=gamma, C=0.66).fit(X, [0, 1]).n_iter_[0] < 10**6


def test_convergence_warning_reports_duality_gap():
    with pytest.warns(ConvergenceWarning, match="duality gap is") as records:
        model = h.SVC(max_iter=10).fit(X_BINARY, Y_BINARY)
    assert records[0].filename == __file__
    assert model.fit_status_ == 1
    assert model.n_iter_.tolist() == [10]
    assert model.duality_gap_ > 1


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_epsilon_above_target_range_gives_no_support_vectors(kernel, tmp_path):
    h.save(h.SVR(kernel=kernel, epsilon=5).fit(X_BINARY, Y_BINARY), tmp_path / "model")
    model = h.load(tmp_path / "model")
    assert len(model.support_) == 0
    assert np.abs(model.predict(X_BINARY) - Y_BINARY).max() <= 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: h.SVC().fit(X, y * 0), "one class"),
        (lambda X, y: h.LinearSVC().fit(X, y, sample_weight=y), "one class"),
        (lambda X, y: h.SVC(kernel="precomputed").fit(X, y), "square"),
        (lambda X, y: h.SVC(kernel="precomputed").fit(X @ X.T, y).predict(X), "each training row"),
        (lambda X, y: h.SVC(kernel=lambda A, B: A).fit(X, y), "each pair of rows"),
        (lambda X, y: h.SVC(kernel="poly", gamma=1e100, degree=9).fit(X, y), "overflow"),
        (lambda X, y: h.SVC().fit(X * 1e200, y), "too large"),
        (lambda X, y: h.LinearSVC(multi_class="crammer_singer").fit(X, y), "Use 'ovr'"),
    ],
)
def test_error_messages_name_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(X_BINARY, Y_BINARY)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_keyboard_interrupt_stops_fit(n_classes, monkeypatch):
    rng = np.random.default_rng(0)
    model = h.SVC(C=100, verbose=True)
    select_working_set = dual._select_working_set
    calls = []
    first_call_lock = threading.Lock()

    def interrupt_first_call(*arguments):
        calls.append(None)
        if first_call_lock.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        return select_working_set(*arguments)

    monkeypatch.setattr(dual, "_select_working_set", interrupt_first_call)
    with pytest.raises(KeyboardInterrupt):
        model.fit(rng.normal(size=(60_000, 5)), rng.integers(n_classes, size=60_000))
    assert not hasattr(model, "support_")
    assert len(calls) < 500
