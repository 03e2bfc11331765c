"""Columns that are all missing, constant up to rounding, or tiny give the local model on a cluster."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import hedgerow as h
import hedgerow.dask


@pytest.mark.parametrize("model", [h.Ridge(standardize=True), h.LinearRegression()], ids=repr)
def test_degenerate_columns_are_detected_on_whole_table(model, distribute_table):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"late": rng.normal(size=90), "tiny": 1e-170 * rng.normal(size=90), "empty": np.nan})
    X["total"] = rng.dirichlet(np.ones(7), 90).sum(axis=1)
    X["step"] = np.arange(90) // 30 / 10  # constant within each partition
    y = X["late"] + 1e170 * X["tiny"] + X["step"] + rng.normal(size=90)
    X.loc[:29, "late"] = np.nan
    expected = clone(model).fit(X, y)
    actual = hedgerow.dask.fit(clone(model), distribute_table(X, [30, 60]), distribute_table(y, [30, 60]))
    np.testing.assert_allclose(actual.coef_, expected.coef_, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(actual.predict(X.assign(empty="text", total=1.001)), expected.predict(X), atol=1e-6)
