"""Rounding error in a constant column is ignored, and extreme magnitudes give the correct model or an error."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import hedgerow as h

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2))
Y = X @ [1, -2] + RNG.normal(size=200)
FRACTIONS = RNG.dirichlet(np.ones(7), 200)
TOTAL = FRACTIONS.sum(axis=1)
ROUNDED_CONSTANTS = {
    "total": (TOTAL, 1.0),
    "negative": (TOTAL * -0.3, -0.3),
    "float32": (np.float32(FRACTIONS).sum(axis=1), 1.0),
    "zero": (TOTAL - 1, 0.0),
}
SCALE_INVARIANT_MODELS = [
    h.LinearRegression(),
    h.LogisticRegression(alpha=0),
    h.Ridge(standardize=True),
    h.SVC(standardize=True),
    h.Lasso(0.01, standardize=True),
    h.LinearSVC(standardize=True),
    h.SVC(kernel="linear", standardize=True),
]
PENALIZED_MODELS = [h.Ridge(), h.Lasso("cv"), h.LogisticRegression(), h.LinearSVC(), h.SVC(), h.SVR()]


def fit_model(model, features, **fit_params):
    return clone(model).fit(features, Y > 0 if is_classifier(model) else Y, **fit_params)


def predict_raw(model, features):
    return model.decision_function(features) if is_classifier(model) else model.predict(features)


@pytest.mark.parametrize("model", [*SCALE_INVARIANT_MODELS, h.SVC(), h.Ridge("cv")], ids=repr)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ROUNDED_CONSTANTS)
def test_a_rounded_constant_gives_the_model_of_the_exact_one(model, convert, kind):
    column, constant = ROUNDED_CONSTANTS[kind]
    assert np.ptp(column) > 0
    exact_model = fit_model(model, convert(np.c_[X, np.full(200, constant)]))
    rounded_model = fit_model(model, convert(np.c_[X, column]))
    test_features = convert(np.c_[X, np.full(200, constant + 1e-4)])
    np.testing.assert_allclose(
        predict_raw(rounded_model, test_features), predict_raw(exact_model, test_features), atol=5e-3
    )


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
def test_missing_values_and_unweighted_rows_do_not_hide_a_constant(convert):
    column = np.append([50, np.nan, np.nan], ROUNDED_CONSTANTS["float32"][0][3:])
    model = fit_model(h.Ridge(standardize=True), convert(np.c_[X, column]), sample_weight=np.arange(200) > 0)
    assert abs(model.coef_[2]) < 1e-9


def test_the_coefficient_table_lists_a_rounded_constant_as_aliased():
    features = np.c_[X, TOTAL]
    assert h.explain.coefficients(fit_model(h.LinearRegression(), features), features, Y).aliased == ["x2"]


@pytest.mark.parametrize("model", [h.LinearRegression(), h.Ridge(standardize=True), h.SVR(standardize=True)], ids=repr)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("offset", "step"), [(1.7e9, 1e-3), (1.7e18, 1e6), (1e15, 1), (0, 1e-16)])
def test_a_varying_column_with_a_large_offset_is_kept(model, convert, offset, step):
    steps = np.round(2 * X)
    expected = fit_model(model, steps).score(steps, Y)
    features = convert(steps * [1, step] + [0, offset])
    assert fit_model(model, features).score(features, Y) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("model", SCALE_INVARIANT_MODELS, ids=repr)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scales", [(1e-170, 1e-170), (1, 1e-170)])
def test_tiny_columns_give_the_same_model_where_units_do_not_matter(model, convert, scales):
    expected = predict_raw(fit_model(model, convert(X)), X)
    np.testing.assert_allclose(predict_raw(fit_model(model, convert(X * scales)), X * scales), expected, atol=0.02)


def test_standard_errors_are_in_the_units_of_a_tiny_column():
    features = X * [1, 1e-170]
    expected = h.explain.coefficients(fit_model(h.LinearRegression(), X), X, Y)
    actual = h.explain.coefficients(fit_model(h.LinearRegression(), features), features, Y)
    np.testing.assert_allclose(actual["t"], expected["t"])


@pytest.mark.parametrize("model", PENALIZED_MODELS, ids=repr)
def test_a_penalized_model_rejects_only_a_table_with_no_usable_column(model):
    frame = pd.DataFrame(X, columns=["a", "b"])
    for scale in (1e-170, 1e170):
        with pytest.raises(ValueError, match=r"Column '[ab]'.*Rescale"):
            fit_model(model, frame * scale)
    features = np.c_[X, 1e-170 * X[::-1, 0]]
    assert fit_model(model, features).score(features, Y > 0 if is_classifier(model) else Y) > 0.7


def test_a_huge_column_of_mean_zero_and_an_overflowing_coefficient_are_reported():
    with pytest.raises(ValueError, match=r"Column 1.*too large.*Rescale"):
        h.Ridge().fit(np.c_[X[:4, 0], [1e170, -1e170] * 2], Y[:4])
    with pytest.raises(ValueError, match=r"Column 1.*overflows.*Rescale"):
        h.LinearRegression().fit(X * [1, 1e-300], Y * 1e50)


@pytest.mark.parametrize("model", [h.Ridge("cv"), h.Lasso(), h.LinearRegression(solver="gd"), h.SVR()], ids=repr)
def test_a_tiny_target_is_rejected_where_its_squares_are_needed(model):
    with pytest.raises(ValueError, match=r"y is at most.*Rescale"):
        clone(model).fit(X, Y * 1e-200)


@pytest.mark.parametrize("model", [h.Ridge(), h.LogisticRegression(), h.LinearSVC(), h.SVC()], ids=repr)
def test_tiny_weights_are_rejected_where_the_penalty_would_outweigh_them(model):
    with pytest.raises(ValueError, match=r"sample_weight.*Rescale"):
        fit_model(model, X, sample_weight=1e-200)


@pytest.mark.parametrize("scale", [1e-120, 1e90])
def test_cross_validation_chooses_the_same_penalty_in_any_units_of_y(scale):
    model = h.Ridge("cv", cv_rule="1se")
    assert clone(model).fit(X, Y * scale).alpha_ == clone(model).fit(X, Y).alpha_
