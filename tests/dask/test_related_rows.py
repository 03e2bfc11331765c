"""Groups, time and the booster's corrections give the same model on any partitioning."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import hedgerow
from hedgerow._table import groups
from tests.boosting.helpers import serialize_model
from tests.dask.test_any_partitioning import fit_on_simulated_processes


def make_panel(rng, customer_count):
    """Return X, y and each row's customer, with four rows for each of `customer_count`."""
    customers = rng.permutation(4 * customer_count) // 4
    X = pd.DataFrame(rng.normal(size=(customer_count, 5))[customers]).add_prefix("x")
    X["city"] = rng.integers(80, size=customer_count).astype(str)[customers]
    X["balance"] = rng.normal(size=len(X))
    return X, np.exp(X["x0"].to_numpy() / 2) * rng.uniform(1, 2, customer_count)[customers], customers


@pytest.mark.parametrize(
    ("loss", "max_linked_row_count"), [("squared_error", 10**5), ("poisson", 100), ("quantile", 10**5)]
)
def test_inferred_groups_give_the_same_booster(loss, max_linked_row_count, monkeypatch):
    monkeypatch.setattr(groups, "_MIN_SAMPLE_SIZE", 10)
    monkeypatch.setattr(groups, "MAX_LINKED_ROW_COUNT", max_linked_row_count)
    rng = np.random.default_rng(0)
    X, y, customers = make_panel(rng, 1100)
    y[customers < 2] *= 1000
    model = hedgerow.GradientBoostingRegressor(
        loss=loss, max_depth=2, learning_rate=0.5, n_iter_no_change=3, random_state=0
    )
    expected = clone(model).fit(X, y)
    for actual in fit_on_simulated_processes(model, X, y, None, rng):
        assert serialize_model(actual) == serialize_model(expected)
        np.testing.assert_array_equal(actual.predict(X), expected.predict(X))


@pytest.mark.parametrize("argument_name", ["groups", "time"])
def test_given_groups_and_time_reach_the_workers(argument_name, client, distribute_table):
    X, y, customers = make_panel(np.random.default_rng(0), 150)
    labels = pd.Series(customers // 3).astype(str if argument_name == "groups" else "M8[s]")
    X_lazy, y_lazy, lazy_labels = (distribute_table(table, [100, 250, 400]) for table in (X, pd.Series(y), labels))
    booster = hedgerow.GradientBoostingRegressor(n_estimators=20, n_iter_no_change=3, random_state=0)
    ridge = hedgerow.Ridge(alpha="cv")

    actual = [
        hedgerow.dask.fit(clone(model), X_lazy, y_lazy, **{argument_name: lazy_labels}) for model in (booster, ridge)
    ]

    assert serialize_model(actual[0]) == serialize_model(booster.fit(X, y, **{argument_name: labels}))
    expected_losses = ridge.fit(X, y, **{argument_name: labels}).cv_results_["held_out_loss"]
    np.testing.assert_allclose(actual[1].cv_results_["held_out_loss"], expected_losses, rtol=1e-6)
    with pytest.raises(TypeError, match="no groups or time"):
        hedgerow.dask.fit(hedgerow.RandomForestRegressor(), X_lazy, y_lazy, **{argument_name: lazy_labels})
