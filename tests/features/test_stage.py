"""Features of several columns, the parameter `derived_features`, and its effect on constraints."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from hedgerow import DecisionTreeClassifier, DecisionTreeRegressor, GradientBoostingRegressor, RandomForestRegressor
from tests.features.helpers import compute_features, list_feature_names

ALL_KINDS = ["calendar", "text", "arithmetic", "category_pairs", "linear"]


def make_houses(row_count=800):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "price": rng.uniform(100, 900, row_count),
            "area": rng.uniform(20, 80, row_count),
            "city": rng.choice(list("abcd"), row_count),
            "kind": rng.choice(list("wxyz"), row_count),
            "date": pd.to_datetime(rng.integers(1.6e9, 1.7e9, row_count), unit="s"),
        }
    )


def test_arithmetic_equals_its_name_and_division_by_zero_is_missing():
    X = make_houses()
    y = X["price"] / X["area"] > 12
    tree = DecisionTreeClassifier(max_depth=1, derived_features=["arithmetic"]).fit(X, y)
    assert tree.score(X, y) == 1
    X.loc[0, ["price", "area"]] = 0.0
    X.loc[1, "area"] = np.nan
    features = compute_features(tree, X)
    assert len(list_feature_names(tree)) == 4
    for name in list_feature_names(tree):
        np.testing.assert_array_equal(features[name], X.eval(name).replace(np.inf, np.nan))


def test_a_pair_of_categories_separates_what_neither_does():
    X = make_houses()
    y = (X["city"].map(ord) + X["kind"].map(ord)) % 2
    tree = DecisionTreeClassifier(max_depth=1, derived_features=["category_pairs"]).fit(X, y)
    assert tree.score(X, y) == 1
    [name] = list_feature_names(tree)
    assert compute_features(tree, X.assign(city="unseen"))[name].isna().all()


def test_the_linear_score_follows_an_oblique_trend():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 12))
    y = X @ rng.normal(size=12)
    tree = DecisionTreeRegressor(max_depth=5, derived_features=["linear"]).fit(X[:700], y[:700])
    assert tree.score(X[700:], y[700:]) > 0.97
    assert tree.feature_importances_.shape == (12,)
    assert tree.feature_importances_.sum() == pytest.approx(1)


def test_no_derived_feature_breaks_a_monotonic_constraint():
    X = make_houses()
    y = X["price"] / X["area"] + 5 * np.sin(X["price"] / 40) + X["date"].dt.hour
    signs = {"price": 1, "date": 1}
    for model in (
        GradientBoostingRegressor(monotonic_cst=signs, random_state=0),
        RandomForestRegressor(5, monotonic_cst=signs, derived_features=ALL_KINDS),
    ):
        model.fit(X, y)
        for name in signs:
            predictions = [model.predict(X[:50].assign(**{name: value})) for value in X[name].sort_values()[::40]]
            assert (np.diff(predictions, axis=0) >= -1e-9).all()


@pytest.mark.parametrize("constraint", ["no_interactions", [["price", "city"], ["area", "date"]]])
def test_no_derived_feature_breaks_an_interaction_constraint(constraint):
    X = make_houses()
    y = X["price"] / X["area"] + X["price"] * X["date"].dt.hour / 500
    model = GradientBoostingRegressor(interaction_cst=constraint, random_state=0).fit(X, y)
    assert "hour(date)" in list_feature_names(model)
    effect_of_price = model.predict(X.assign(price=800.0)) - model.predict(X.assign(price=200.0))
    others = X.assign(area=X["area"].to_numpy()[::-1], date=X["date"].to_numpy()[::-1])
    np.testing.assert_allclose(
        model.predict(others.assign(price=800.0)) - model.predict(others.assign(price=200.0)), effect_of_price
    )


def test_batches_rows_pickles_and_column_orders_agree():
    X = make_houses()
    y = X["price"] / X["area"] + (X["city"] == "a") * (X["kind"] == "x") * 9 + X["date"].dt.day_of_week
    model = RandomForestRegressor(3, derived_features=ALL_KINDS).fit(X, y)
    expected = model.predict(X)
    assert [model.predict(X[row : row + 1])[0] for row in range(5)] == expected[:5].tolist()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X.iloc[:, ::-1]), expected)


def test_a_model_of_dense_rows_predicts_sparse_ones_and_a_sparse_fit_derives_nothing():
    X = make_houses()[["price", "area"]].to_numpy()
    tree = DecisionTreeRegressor(derived_features=ALL_KINDS).fit(X, X[:, 0] / X[:, 1])
    np.testing.assert_array_equal(tree.predict(sparse.csr_array(X)), tree.predict(X))
    assert list_feature_names(tree.fit(sparse.csr_array(X), X[:, 0])) == []


@pytest.mark.parametrize("value", ["calendar", ["dates"], True])
def test_an_invalid_value_is_rejected(value):
    with pytest.raises(ValueError, match=r"'derived_features' parameter .* 'auto' or None or a list"):
        RandomForestRegressor(derived_features=value).fit([[0], [1]], [0, 1])


def test_a_warm_start_on_other_targets_trains_on_the_scores_that_it_predicts_with():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 8))
    y = X.sum(axis=1) + 5 * (np.arange(800) >= 400)
    model = GradientBoostingRegressor(n_estimators=20, derived_features=["linear"], warm_start=True)
    model.fit(X[:400], y[:400]).set_params(n_estimators=60).fit(X[400:], y[400:])
    assert model.train_score_[-1] == pytest.approx(np.mean((model.predict(X[400:]) - y[400:]) ** 2))
