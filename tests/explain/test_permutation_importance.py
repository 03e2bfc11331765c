"""`explain.importances` agrees with scikit-learn, for every input format and any estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.inspection import permutation_importance
from sklearn.neighbors import KNeighborsRegressor

import hedgerow
from hedgerow.explain import importances


def to_arrow_table(X):
    return pa.table(list(X.T), list("abc"))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, pd.DataFrame, pl.DataFrame, to_arrow_table])
def test_importances_match_scikit_learn(convert):
    X = np.random.default_rng(0).normal(size=(600, 3))
    y = 2 * X[:, 0] + X[:, 1]
    expected = permutation_importance(hedgerow.Ridge().fit(X, y), X, y, n_repeats=20, random_state=0).importances_mean
    actual = importances(hedgerow.Ridge().fit(convert(X), y), convert(X), y, n_repeats=20)
    assert (np.abs(actual["importance"] - expected) < 5 * actual["standard_error"] + 1e-6).all()


def test_importances_accept_any_estimator_and_do_not_modify_the_frame():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), index=np.arange(200)[::-1] // 2)
    original = X.copy()
    summary = importances(KNeighborsRegressor().fit(X, X[1]), X, X[1], scoring="neg_mean_absolute_error")
    assert summary["importance"][1] > 10 * abs(summary["importance"][0])
    pd.testing.assert_frame_equal(X, original)
