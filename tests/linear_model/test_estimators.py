"""Compares logistic and linear regression with tightly converged scikit-learn, and tests their properties."""

import math

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model
import sklearn.svm
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine, make_classification, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale

import hedgerow as h

WEIGHTS = np.random.default_rng(0).integers(3, size=300).astype(float)


def make_classification_data(n_classes=2, layout="dense"):
    X, y = make_classification(300, 8, n_informative=5, n_redundant=0, n_classes=n_classes, flip_y=0.2, random_state=0)
    return add_noise_columns(X, layout), y


def make_regression_data(layout="dense", n_targets=1):
    X, y = make_regression(300, 8, n_informative=4, n_targets=n_targets, noise=20, bias=5, random_state=0)
    return add_noise_columns(X, layout), y / 50


def add_noise_columns(X, layout):
    """Return `X` with more columns than rows, unless `layout` is "dense"."""
    if layout == "sparse":
        return sparse.hstack([X, sparse.random(300, 1500, 0.01, random_state=0)], "csr")
    if layout == "wide":
        return np.hstack([X, 0.3 * np.random.default_rng(0).normal(size=(300, 900))])
    return X


def assert_same_coefficients(actual, expected, atol=1e-6):
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=atol, strict=True)
    np.testing.assert_allclose(actual.intercept_, expected.intercept_, atol=atol)


def compute_logistic_objective(model, X, y, weights):
    probabilities = model.predict_proba(X)[np.arange(len(y)), y]
    loss = -weights @ np.log(probabilities)
    l1_term = model.l1_ratio * np.abs(model.coef_).sum()
    l2_term = (1 - model.l1_ratio) * np.sum(model.coef_**2) / 2
    return model.C_ * loss + l1_term + l2_term


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_logistic_coefficients_match_scikit_learn(n_classes, l1_ratio):
    X, y = make_classification_data(n_classes)
    params = {"C": 0.1, "l1_ratio": l1_ratio, "class_weight": {1: 2.0}, "tol": 1e-10}
    expected = sklearn.linear_model.LogisticRegression(solver="saga", max_iter=50_000, random_state=0, **params).fit(
        X, y, WEIGHTS
    )
    actual = h.LogisticRegression(**params).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    np.testing.assert_allclose(actual.predict_log_proba(X), expected.predict_log_proba(X), atol=1e-5)
    if l1_ratio < 1 or n_classes == 2:  # under L1, an even number of classes leaves a common shift free
        assert_same_coefficients(actual, expected, 1e-5)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("layout", ["sparse", "wide"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_wide_logistic_fits_satisfy_the_optimality_conditions(n_classes, layout, l1_ratio):
    X, y = make_classification_data(n_classes, layout)
    model = h.LogisticRegression(l1_ratio=l1_ratio, tol=1e-11).fit(X, y, WEIGHTS)
    residuals = ((model.predict_proba(X) - np.eye(n_classes)[y]) * WEIGHTS[:, None])[:, -len(model.coef_) :]
    gradient = (X.T @ residuals).T + (1 - l1_ratio) * model.coef_
    assert np.abs(np.where(model.coef_, gradient + l1_ratio * np.sign(model.coef_), 0)).max() < 1e-4
    assert np.abs(gradient).max() < l1_ratio + 1e-4
    default_model = h.LogisticRegression(l1_ratio=l1_ratio).fit(X, y, WEIGHTS)
    min_objective = compute_logistic_objective(model, X, y, WEIGHTS)
    assert compute_logistic_objective(default_model, X, y, WEIGHTS) <= min_objective * (1 + 1e-6)


def test_the_liblinear_objective_matches_scikit_learn():
    X, y = make_classification_data()
    params = {"solver": "liblinear", "intercept_scaling": 0.1, "C": 0.5, "tol": 1e-10}
    assert_same_coefficients(
        h.LogisticRegression(**params).fit(X, y), sklearn.linear_model.LogisticRegression(**params).fit(X, y)
    )


def test_one_vs_rest_and_multilabel_fits_match_scikit_learn():
    X, y = make_classification_data(3)
    expected = OneVsRestClassifier(sklearn.linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10))
    np.testing.assert_allclose(
        h.LogisticRegression(multi_class="ovr").fit(X, y).predict_proba(X),
        expected.fit(X, y).predict_proba(X),
        atol=1e-6,
    )
    labels = np.column_stack([y == 0, y < 2, y >= 0]).astype(int)
    model = h.LogisticRegression().fit(X, labels)
    np.testing.assert_allclose(
        model.predict_proba(X)[:, :2], expected.fit(X, labels[:, :2]).predict_proba(X), atol=1e-6
    )
    assert (model.predict_proba(X)[:, 2] == 1).all()
    assert model.predict(X).shape == labels.shape


@pytest.mark.parametrize("convert", [np.float32, np.bool_, pd.DataFrame, sparse.csr_array, np.ndarray.tolist])
def test_a_multilabel_target_may_have_any_dtype_or_container(convert):
    X, y = make_classification_data(3)
    labels = np.column_stack([y == 0, y < 2, y >= 0, y < 0]).astype(int)
    assert_same_coefficients(h.LogisticRegression().fit(X, convert(labels)), h.LogisticRegression().fit(X, labels), 0)


def test_invalid_classification_targets_are_rejected():
    X, y = make_classification_data(3)
    with pytest.raises(ValueError, match="only 0 and 1"):
        h.LogisticRegression().fit(X, np.column_stack([y, y]))
    with pytest.raises(ValueError, match="1d array with class_weight"):
        h.LogisticRegression(class_weight="balanced").fit(X, np.eye(3)[y])
    with pytest.raises(ValueError, match="only one class: 7"):
        h.LogisticRegression().fit(X, np.full(300, 7))


@pytest.mark.parametrize("layout", ["dense", "sparse", "wide"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("LinearRegression", {}),
        ("Ridge", {"alpha": 3.0}),
        ("Lasso", {"alpha": 0.02}),
        ("ElasticNet", {"alpha": 0.02, "positive": True}),
    ],
    ids=str,
)
def test_regression_coefficients_match_scikit_learn(name, params, fit_intercept, layout):
    X, y = make_regression_data(layout, 2)
    params = params | {"fit_intercept": fit_intercept, "tol": 1e-12}
    sklearn_params = {"max_iter": 10**5} if name in ("Lasso", "ElasticNet") else {}
    expected = getattr(sklearn.linear_model, name)(**params, **sklearn_params)
    expected.fit(X.toarray() if layout == "sparse" else X, y, WEIGHTS)
    actual = getattr(h, name)(**params).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(actual.predict(X)[WEIGHTS > 0], expected.predict(X)[WEIGHTS > 0], atol=1e-5)
    assert_same_coefficients(actual, expected, 1e-4 if layout == "sparse" else 1e-5)
    assert np.all(getattr(actual, "dual_gap_", 0) < 1e-6)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_positive_coefficients_match_scikit_learn(name):
    X, y = make_regression_data()
    X = X * [1, -1, 1, -1, 1, -1, 1, -1]
    actual = getattr(h, name)(positive=True, tol=1e-12).fit(X, y)
    expected = getattr(sklearn.linear_model, name)(positive=True, tol=1e-12).fit(X, y)
    assert_same_coefficients(actual, expected, 1e-5)


@pytest.mark.parametrize(
    "name",
    ["LogisticRegression", "LinearRegression", "Ridge", "Lasso", "ElasticNet", "SVC", "SVR", "LinearSVC", "LinearSVR"],
)
def test_parameters_attributes_and_shapes_include_those_of_scikit_learn(name):
    X, y = make_classification_data()
    sklearn_class = getattr(sklearn.svm if "SV" in name else sklearn.linear_model, name)
    expected = sklearn_class(max_iter=10**6) if name == "LinearSVR" else sklearn_class()
    actual = getattr(h, name)()
    defaults = {key: value for key, value in sklearn_class().get_params().items() if value != "deprecated"}
    assert defaults.items() <= actual.get_params().items()
    targets = [y, y[:, None]] if name in ("LinearRegression", "Ridge", "Lasso") else [y]
    for target in targets:
        actual.fit(X, target)
        expected.fit(X, target)
        assert actual.predict(X).shape == expected.predict(X).shape
        for attribute in ("coef_", "intercept_", "dual_gap_", "singular_", "rank_"):
            if hasattr(expected, attribute):
                assert np.shape(getattr(actual, attribute)) == np.shape(getattr(expected, attribute))
    fitted_attributes = {attribute for attribute in dir(expected) if attribute.endswith("_") and attribute[0] != "_"}
    assert fitted_attributes <= set(dir(actual))


def test_the_longley_fit_matches_the_certified_values():
    data = sm.datasets.longley.load_pandas()
    model = h.LinearRegression().fit(data.exog, data.endog)
    certified = [-3482258.63459582, 15.0618722713733, -0.0358191792925910, -2.02022980381683, -1.03322686717359]
    certified += [-0.0511041056535807, 1829.15146461355]  # from NIST's Statistical Reference Datasets
    np.testing.assert_allclose([model.intercept_, *model.coef_], certified, rtol=1e-10)
    errors = h.explain.coefficients(model, data.exog, data.endog)["standard_error"]
    np.testing.assert_allclose(errors[[0, 1, 6]], [890420.383607373, 84.9149257747669, 455.478499142212], rtol=1e-8)


@pytest.mark.parametrize(("degree", "rtol"), [(5, 1e-8), (10, 1e-5)])
def test_a_polynomial_is_recovered_from_nearly_dependent_powers(degree, rtol):
    X = np.linspace(0, 2, 200)[:, None] ** np.arange(1, degree + 1)
    np.testing.assert_allclose(h.LinearRegression().fit(X, X.sum(axis=1) + 1).coef_, 1, rtol=rtol)


def test_columns_of_very_different_scale_are_both_recovered():
    X = np.random.default_rng(0).uniform([0, 0], [7e5, 0.3], (200, 2))
    np.testing.assert_allclose(h.LinearRegression().fit(X, X @ [1e-6, 10]).coef_, [1e-6, 10], rtol=1e-10)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([5, 12, 40]))
def test_collinear_columns_get_the_minimum_norm_solution(seed, n_rows):
    rng = np.random.default_rng(seed)
    X = rng.integers(-3, 4, (n_rows, 4)) @ rng.integers(-2, 3, (4, 7)) + np.append(0.1, np.zeros(6))
    y = rng.normal(size=n_rows)
    X[:, 6] = 0.3
    model = h.LinearRegression().fit(X, y)
    np.testing.assert_allclose(model.coef_, np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ y, atol=1e-8)
    assert model.rank_ == np.linalg.matrix_rank(X - X.mean(axis=0), 1e-8)


@pytest.mark.parametrize("n_levels", [4, 2000])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_raw_frame_with_a_timestamp_reaches_the_optimum(n_levels, n_classes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(18, 80, 3000), "when": rng.uniform(1.6e9, 1.7e9, 3000)})
    X["shop"] = rng.integers(n_levels, size=3000).astype(str)
    y = np.digitize(X["age"] + (X["when"] - 1.65e9) / 3e6 + 9 * rng.normal(size=3000), [40, 60][: n_classes - 1])
    default_model = h.LogisticRegression(tol=1e-4).fit(X, y)
    converged_model = h.LogisticRegression(tol=1e-11).fit(X, y)
    min_objective = compute_logistic_objective(converged_model, X, y, np.ones(3000))
    assert compute_logistic_objective(default_model, X, y, np.ones(3000)) <= min_objective * (1 + 1e-6)
    residuals = (converged_model.predict_proba(X) - np.eye(n_classes)[y])[:, -len(converged_model.coef_) :]
    np.testing.assert_allclose(
        pd.get_dummies(X["shop"], dtype=float).T @ residuals, -converged_model.coef_[:, 2:].T, atol=1e-4
    )
    np.testing.assert_allclose((X["when"] - 1.65e9) / 3e7 @ residuals, 0, atol=1e-3)
    assert converged_model.term_names_[2] == "shop=0"


def test_l1_zeroes_every_coefficient_from_the_maximum_alpha():
    X, y = make_regression_data()
    max_alpha = np.abs(X.T @ (y - y.mean())).max() / len(y)
    assert [np.count_nonzero(h.Lasso(max_alpha * fraction).fit(X, y).coef_) for fraction in (1 + 1e-9, 0.999)] == [0, 1]
    assert h.Ridge(1000).fit(X, y).coef_.all()
    assert h.Lasso().regularization_path(X, y).values[0] == pytest.approx(max_alpha)


@pytest.mark.parametrize(
    "model",
    [
        h.LogisticRegression(),
        h.LogisticRegression(l1_ratio=0.5, C=0.1),
        h.LinearRegression(),
        h.Ridge(positive=True),
        h.Lasso(0.05),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_gradient_descent_decreases_monotonically_to_the_same_optimum(model, n_classes):
    X, y = make_classification_data(n_classes)
    descent_model = clone(model).set_params(solver="gd", max_iter=50_000, tol=1e-10).fit(X, y, WEIGHTS)
    assert_same_coefficients(descent_model, clone(model).set_params(tol=1e-10).fit(X, y, WEIGHTS), 1e-4)
    assert np.diff(descent_model.loss_history_).max() <= 1e-15


def test_one_step_of_gradient_descent_matches_the_formula():
    X, y = make_classification_data()
    with pytest.warns(ConvergenceWarning, match=r"relative suboptimality of its objective is 0\.\d+"):
        model = h.LogisticRegression(penalty=None, solver="gd", learning_rate=0.3, max_iter=1).fit(X, y)
    np.testing.assert_allclose(model.coef_[0], 0.3 * X.T @ (y - 0.5) / len(y))


def test_diverging_gradient_descent_raises():
    X, y = make_classification_data()
    with pytest.raises(ValueError, match="diverged"):
        h.LinearRegression(solver="gd", learning_rate=10).fit(X, y)


def test_softmax_of_two_classes_matches_binary_logistic_regression():
    X, y = make_classification_data()
    for l1_ratio, factor in ((0, 2), (1, 1)):
        softmax_model = h.LogisticRegression(C=0.05, l1_ratio=l1_ratio, multi_class="multinomial", tol=1e-10).fit(X, y)
        assert_same_coefficients(
            softmax_model, h.LogisticRegression(C=0.05 * factor, l1_ratio=l1_ratio, tol=1e-10).fit(X, y)
        )


def test_unpenalized_softmax_satisfies_the_maximum_entropy_constraints():
    X, y = make_classification_data(4)
    model = h.LogisticRegression(C=math.inf, tol=1e-10).fit(X, y, WEIGHTS)
    np.testing.assert_allclose((X.T * WEIGHTS) @ model.predict_proba(X), (X.T * WEIGHTS) @ np.eye(4)[y], atol=1e-6)
    np.testing.assert_allclose(model.coef_.sum(axis=0), 0, atol=1e-12)


def test_separating_terms_are_reported():
    with pytest.warns(ConvergenceWarning, match="No finite estimate.*by 'x',"):
        h.LogisticRegression(C=math.inf).fit(pd.DataFrame({"x": range(4), "noise": [0, 1, 1, 0]}), [0, 0, 1, 1])
    for n_classes in (2, 3):
        X, y = make_classification_data(n_classes)
        X = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(np.arange(300) % 2, "a", "b"))
        X.loc[np.flatnonzero(y == 1)[:3], "kind"] = "rare"
        with pytest.warns(ConvergenceWarning, match="by 'kind=rare',"):
            model = h.LogisticRegression(C=math.inf).fit(X, y)
        table = h.explain.coefficients(model, X, y)
        assert table.separating == ["kind=rare"]
        assert np.isnan(table["p_value"]).tolist() == (table["term"] == "kind=rare").tolist()


def test_standardize_matches_scaled_input_and_supports_a_warm_start():
    X, y = load_wine(return_X_y=True)
    model = h.LogisticRegression(standardize=True, warm_start=True).fit(X, y)
    np.testing.assert_allclose(
        model.predict_proba(X), h.LogisticRegression().fit(scale(X), y).predict_proba(scale(X)), atol=1e-6
    )
    assert model.n_iter_ > 1
    assert model.fit(X, y).n_iter_ == 1


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("model", [h.Lasso(), h.Ridge(), h.LogisticRegression(l1_ratio=1)], ids=repr)
def test_a_path_and_its_cross_validation_equal_separate_fits(model, layout):
    is_logistic = hasattr(model, "C")
    model = clone(model).set_params(tol=1e-9)
    X, y = make_classification_data(3, layout) if is_logistic else make_regression_data(layout)
    path = model.regularization_path(X, y, values=5, cv=KFold(3))
    for value, coefs in zip(path.values, path.coefs, strict=True):
        model.set_params(**{path.parameter: value}).fit(X, y)
        np.testing.assert_allclose(coefs, np.atleast_2d(model.coef_), atol=1e-3)
    scoring = "neg_log_loss" if is_logistic else "neg_mean_squared_error"
    cv_results = GridSearchCV(model, {path.parameter: path.values}, scoring=scoring, cv=KFold(3)).fit(X, y).cv_results_
    np.testing.assert_allclose(
        [path.held_out_loss, path.standard_error],
        [-cv_results["mean_test_score"], cv_results["std_test_score"] / 2**0.5],
        rtol=1e-3,
    )


def test_the_penalty_is_chosen_by_cross_validation():
    X, y = make_regression_data()
    min_model = h.Lasso("cv", cv=KFold(5), cv_rule="min").fit(X, y)
    one_se_model = h.Lasso("cv", cv=KFold(5), cv_rule="1se").fit(X, y)
    assert one_se_model.alpha_ > min_model.alpha_
    assert min_model.alpha_ == pytest.approx(sklearn.linear_model.LassoCV(cv=KFold(5), tol=1e-10).fit(X, y).alpha_)


def test_cross_validation_results_are_saved(tmp_path):
    model = h.LogisticRegression(C="cv").fit(*make_classification_data(3))
    h.save(model, tmp_path / "model")
    assert repr(h.load(tmp_path / "model").cv_results_) == repr(model.cv_results_)


def test_the_static_path_method_matches_scikit_learn():
    X, y = make_regression_data()
    for actual, expected in zip(
        h.Lasso.path(X, y, alphas=8), sklearn.linear_model.Lasso.path(X, y, alphas=8, tol=1e-12), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_a_wide_ridge_validation_loss_matches_a_fit_to_the_training_fold():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 30))
    y = rng.normal(size=12)
    folds = [(np.arange(8), np.arange(8, 12))] * 2
    path = h.Ridge().regularization_path(X, y, values=[0.5], cv=folds)
    errors = h.Ridge(0.5).fit(X[:8], y[:8]).predict(X[8:]) - y[8:]
    assert path.held_out_loss[0] == pytest.approx(np.mean(errors**2))


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_a_wide_elastic_net_with_a_large_support_matches_scikit_learn(l1_ratio, positive):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 600)) + rng.normal(size=(150, 1))
    y = X @ rng.normal(0.1, size=600) / 25
    actual = h.ElasticNet(0.003, l1_ratio=l1_ratio, positive=positive).fit(X, y)
    expected = sklearn.linear_model.ElasticNet(
        0.003, l1_ratio=l1_ratio, positive=positive, tol=1e-12, max_iter=10**6
    ).fit(X, y)
    assert np.count_nonzero(expected.coef_) > 40
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (0.2, 0), (8, 0.5), (8, 1)])
def test_alpha_matches_scikit_learn_and_is_the_inverse_of_C(alpha, l1_ratio):
    X, y = make_classification_data()
    expected = sklearn.linear_model.LogisticRegression(alpha=alpha, l1_ratio=l1_ratio, tol=1e-10, max_iter=1000).fit(
        X, y
    )
    actual = h.LogisticRegression(**expected.get_params()).fit(X, y)
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-5)
    assert actual.alpha_ == alpha
    assert actual.solver_ == "newton"
    C_model = clone(actual).set_params(alpha=1, C=actual.C_)
    np.testing.assert_array_equal(C_model.fit(X, y).coef_, actual.coef_)
    with pytest.raises(ValueError, match="not both"):
        C_model.set_params(alpha=alpha).fit(X, y)


def test_alpha_and_C_cross_validate_to_the_same_penalty():
    X, y = make_classification_data()
    alpha_model = h.LogisticRegression(alpha="cv").fit(X, y)
    C_model = h.LogisticRegression(C="cv").fit(X, y)
    assert alpha_model.alpha_ == 1 / C_model.C_
    assert alpha_model.alpha_ != 1


def test_a_lasso_on_hundreds_of_duplicate_columns_converges_in_a_few_rounds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 150))
    y = X @ rng.normal(size=150)
    duplicated = np.hstack([X, X, -X])
    model = h.Lasso(0.01).fit(duplicated, y)
    assert model.n_iter_ < 10
    np.testing.assert_allclose(model.predict(duplicated), h.Lasso(0.01).fit(X, y).predict(X), atol=1e-6)
