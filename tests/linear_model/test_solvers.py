"""Tests the solvers' fast paths against optimality conditions, outside references and other thread counts."""

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model
from scipy import optimize, sparse
from sklearn.base import clone

import hedgerow as h
from hedgerow._parallel.row_blocks import split_row_blocks
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._utils.blas import limit_blas_threads
from hedgerow.linear_model._preprocessor import Preprocessor
from hedgerow.linear_model._solvers.hessian_descent import QuadraticModel, descend_along_path


@pytest.mark.parametrize("seed", range(20))
def test_row_blocks_cover_the_rows_once(seed):
    rng = np.random.default_rng(seed)
    row_count = int(10 ** rng.uniform(0, 7)) - 1
    starts, stops = zip(*split_row_blocks(row_count, 10 ** rng.uniform(3, 11)), strict=True)
    assert (*starts, row_count) == (0, *stops)


@pytest.mark.parametrize("seed", range(20))
def test_each_point_of_a_path_meets_the_kkt_conditions(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([1, 7, 40, 260])
    X = rng.normal(size=(rng.choice([20, 300]), size)) + 3 * rng.normal(size=size)
    X[:, -1] = X[:, 0]
    y = X[:, 0] + rng.normal(size=len(X))
    model = QuadraticModel(
        hessian=(X.T @ X).ravel(),
        origin=np.zeros(size),
        origin_gradient=-y @ X,
        l2=np.full(size, rng.choice([0, 0.1])),
        l1=rng.choice([0.5, 1], size),
        lower_bound=rng.choice([0, -0.2, -np.inf], size),
        upper_bound=rng.choice([0.3, np.inf], size),
    )
    strengths = np.geomspace(100, 0.01, 8)
    with limit_blas_threads():
        path = descend_along_path(model, strengths, np.zeros(size), 200, ThreadPool(1, 0))
    assert path.is_converged.all()
    for strength, weights in zip(strengths, path.weights, strict=True):
        moved = weights - ((X @ weights - y) @ X + strength * model.l2 * weights)
        thresholded = np.sign(moved) * np.maximum(np.abs(moved) - strength * model.l1, 0)
        np.testing.assert_allclose(weights, np.clip(thresholded, model.lower_bound, model.upper_bound), atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("row_count", "column_count", "density"), [(40, 200, 0.2), (60, 900, 0.04)])
def test_a_weak_lasso_on_wide_sparse_rows_approaches_basis_pursuit(row_count, column_count, density):
    rng = np.random.default_rng(0)
    X = sparse.random(row_count, column_count, density, "csr", random_state=rng)
    y = rng.normal(size=row_count)
    expected_norm = optimize.linprog(np.ones(2 * column_count), A_eq=sparse.hstack([X, -X]), b_eq=y).fun
    model = h.Lasso(alpha=1e-7, fit_intercept=False).fit(X, y)
    assert np.abs(model.coef_).sum() == pytest.approx(expected_norm, rel=1e-3)
    assert np.count_nonzero(model.coef_) <= row_count


def test_a_constant_target_gives_coefficients_of_exactly_zero():
    model = h.LinearRegression().fit(np.random.default_rng(0).normal(size=(77, 3)), np.full(77, 0.1))
    assert not model.coef_.any()
    assert model.intercept_ == 0.1


def draw_one_hot_array(row_count, rng):
    indicators = [np.eye(level_count)[rng.integers(level_count, size=row_count)] for level_count in (30, 25)]
    X = np.hstack([indicators[0], 5 + rng.normal(size=(row_count, 3)), indicators[1]])
    return X, X @ rng.normal(size=X.shape[1]) + rng.normal(size=row_count)


def test_collinear_indicators_get_the_minimum_norm_solution():
    X, y = draw_one_hot_array(500, np.random.default_rng(0))
    model = h.LinearRegression().fit(X, y)
    expected, _, rank, _ = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-10)
    assert model.rank_ == rank


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_sparsifying_dense_indicators_does_not_change_the_model(l1_ratio, standardize, monkeypatch):
    X, signal = draw_one_hot_array(3000, np.random.default_rng(0))
    y = signal > np.median(signal)
    model = h.LogisticRegression(l1_ratio=l1_ratio, standardize=standardize, tol=1e-8)
    actual = model.fit(X, y).decision_function(X)
    monkeypatch.setattr(Preprocessor, "sparsify_columns", lambda preprocessor: preprocessor)
    np.testing.assert_allclose(actual, model.fit(X, y).decision_function(X), atol=1e-6)
    if not (l1_ratio or standardize):
        reference = sklearn.linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
        np.testing.assert_allclose(actual, reference.decision_function(X), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        (h.LinearRegression(), 0),
        (h.Lasso(alpha="cv", cv=2), 0),
        (h.PoissonRegressor(), 0),
        (h.LogisticRegression(l1_ratio=1), 2),
        (h.LogisticRegression(), 3),
        (h.LogisticRegression(multi_class="ovr"), 3),
        (h.LinearSVC(), 3),
    ],
)
def test_the_coefficients_have_the_same_bits_on_any_thread_count(model, class_count):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60_000, 10))
    y = np.exp((values[:, 0] + rng.normal(size=len(values))) / 3)
    if class_count:
        y = np.digitize(y, [0.8, 1.2][: class_count - 1])
    X = pd.DataFrame(values).add_prefix("x").assign(kind=pd.Categorical(rng.integers(5, size=len(y))))
    X.loc[::7, "x1"] = np.nan
    expected = clone(model).set_params(n_jobs=1).fit(X, y).coef_
    np.testing.assert_array_equal(clone(model).set_params(n_jobs=7).fit(X, y).coef_, expected)
