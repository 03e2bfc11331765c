"""Rounding errors, offsets and large scales in the columns must not change a linear model."""

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model
from scipy import sparse
from sklearn.base import clone

import hedgerow as h

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = X @ [1, 2, -1] + RNG.normal(size=120)
X_WIDE = RNG.normal(size=(20, 50))
X_WITH_SUM = np.column_stack([X, X[:, 0] + X[:, 1]])


@pytest.mark.parametrize(("model", "y"), [(h.LinearRegression(), Y), (h.LogisticRegression(C=np.inf), Y > 0)])
@pytest.mark.parametrize(
    "add_rounding_error",
    [np.float32, lambda features: pd.DataFrame(np.float32(features)), lambda features: features + 1.7e9],
    ids=["float32", "float32-frame", "offset"],
)
def test_a_rounded_sum_of_columns_is_collinear(model, y, add_rounding_error):
    expected = clone(model).fit(X_WITH_SUM, y).coef_
    features = add_rounding_error(X_WITH_SUM)
    np.testing.assert_allclose(model.fit(features, y).coef_, expected, atol=1e-4)
    assert len(h.explain.coefficients(model, features, y).aliased) == 1


@pytest.mark.parametrize("model", [h.Lasso(0.1), h.ElasticNet(0.1, standardize=True), h.Ridge()], ids=repr)
def test_a_sparse_timestamp_is_fitted_like_a_dense_one(model):
    features = X * [1, 100, 1] + [0, 1.7e9, 0]
    expected = clone(model).fit(features, Y).predict(features)
    actual = model.fit(sparse.csr_array(features), Y).predict(features)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_wide_fit_has_minimum_norm_at_any_offset():
    expected = sklearn.linear_model.LinearRegression().fit(X_WIDE, Y[:20]).coef_
    np.testing.assert_allclose(h.LinearRegression().fit(X_WIDE + 1e6, Y[:20]).coef_, expected, atol=1e-8)


def test_a_column_of_nanoseconds_does_not_affect_the_other_coefficients_of_a_wide_fit():
    def rescale_first_column(scale):
        return X_WIDE * np.append(scale, np.ones(49)) + np.append(1700 * scale, np.zeros(49))

    expected = sklearn.linear_model.Ridge(solver="svd").fit(rescale_first_column(1e3), Y[:20]).coef_
    actual = h.Ridge().fit(rescale_first_column(1e15), Y[:20]).coef_
    np.testing.assert_allclose(actual[1:], expected[1:], atol=1e-4)


def test_the_l1_path_extends_past_a_column_of_large_scale():
    features = np.column_stack([X, np.random.default_rng(1).normal(5e4, 2e4, 120)])
    assert h.Lasso("cv").fit(features, Y).score(features, Y) > 0.8
    assert h.LogisticRegression(C="cv", l1_ratio=1).fit(features, Y > 0).score(features, Y > 0) > 0.85


def test_a_class_of_one_row_does_not_determine_the_penalty():
    binary_model = h.LogisticRegression(C="cv").fit(X, (Y > 0).astype(int))
    rare_class_model = h.LogisticRegression(C="cv").fit(X, np.append(2, Y[1:] > 0))
    assert rare_class_model.C_ > binary_model.C_ / 10
