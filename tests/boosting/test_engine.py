"""Whole fits: against the oracle, on any shards, and at the limits of the integer sums."""

import json

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

from hedgerow import DecisionTreeRegressor, GradientBoostingClassifier, GradientBoostingRegressor
from hedgerow._boosting import accumulation, booster, bundling, histograms, quantization, shard_group, sharding
from tests import oracle
from tests.boosting.helpers import LOSS_NAMES, force_thread_layout, make_estimator, make_target, serialize_model
from tests.boosting.oracle import compute_row_losses, fit_raw_predictions


@pytest.mark.parametrize("loss", LOSS_NAMES)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 10**6),
    limits=st.sampled_from([{}, {"min_samples_leaf": 6}, {"min_child_weight": 1.5}, {"min_weight_fraction_leaf": 0.1}]),
    max_leaf_nodes=st.sampled_from([None, 5]),
    l1=st.sampled_from([0.0, 0.7]),
    l2=st.sampled_from([0.0, 1.5]),
)
def test_raw_predictions_match_the_oracle(loss, seed, limits, max_leaf_nodes, l1, l2):
    rng = np.random.default_rng(seed)
    X = oracle.make_mixed_frame(rng, 70)
    weights = rng.uniform(0.5, 2, 70)
    if limits or l1 or l2:  # a prefix of the sorted levels may then not be the best subset
        X = X.drop(columns="text")
    y = make_target(rng, loss, X["fine"].fillna(1).to_numpy())
    params = {"min_samples_leaf": 1, "min_child_weight": 0.0, "max_leaf_nodes": max_leaf_nodes, "l2_regularization": l2}
    params["l1_regularization"] = l1
    model = make_estimator(loss, n_estimators=3, learning_rate=0.5, max_depth=3, **params | limits).fit(X, y, weights)

    expected = fit_raw_predictions(
        model, oracle.encode_table(model, X), model._model.schema.categorical_indices, y, weights
    )
    np.testing.assert_allclose(model._predict_raw(X), expected, atol=1e-9)
    if loss != "huber":
        mean_loss = np.average(compute_row_losses(model.loss, y, expected), weights=weights)
        assert model.train_score_[-1] == pytest.approx(mean_loss * (2 if loss == "squared_error" else 1))


def test_textbook_boosting_tree_is_reproduced(reference):
    expected_rounds = json.loads((reference / "answers" / "boosting-tree-10.textbook.json").read_text())["rounds"]
    table = pd.read_csv(reference / "tables" / "boosting-tree-10.csv").to_numpy()
    model = GradientBoostingRegressor(n_estimators=6, max_depth=1, learning_rate=1, init="zero")
    model.fit(table[:, :1], table[:, 1])
    for tree, loss, expected in zip(model.estimators_[:, 0], model.train_score_, expected_rounds, strict=True):
        assert tree.tree_.threshold[0] == expected["threshold"]
        assert tree.tree_.value[1:, 0, 0] == pytest.approx(expected["values"]["exact"])
        assert 10 * loss == pytest.approx(expected["squared_error"]["exact"])


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "quantile"])
@pytest.mark.parametrize(
    "params", [{}, {"ccp_alpha": 0.002}, {"min_impurity_decrease": 0.002, "min_samples_split": 90}], ids=str
)
def test_regression_matches_scikit_learn_if_each_value_has_its_own_bin(loss, params):
    rng = np.random.default_rng(0)
    X = rng.integers(100, size=(400, 3))
    weights = rng.uniform(0.5, 2, 400)
    y = make_target(rng, loss, X[:, 0] * X[:, 1] / 2000)
    params = {"loss": loss, "n_estimators": 4, "min_samples_leaf": 12, **params}
    actual = GradientBoostingRegressor(**params).fit(X, y, weights)
    expected = sklearn.ensemble.GradientBoostingRegressor(**params).fit(X, y, weights)
    np.testing.assert_allclose(actual.predict(X), expected.predict(X), atol=1e-9)
    np.testing.assert_allclose(actual.train_score_, expected.train_score_)


def test_one_round_at_learning_rate_one_is_a_regression_tree():
    rng = np.random.default_rng(0)
    X = oracle.make_mixed_frame(rng, 200)
    y = rng.normal(size=200)
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1, max_depth=None).fit(X, y)
    np.testing.assert_allclose(model.predict(X), DecisionTreeRegressor().fit(X, y).predict(X), atol=1e-12)


def patch_shard_bounds(monkeypatch, fractions, feature_group_count):
    """Make every booster cut its rows into shards at `fractions` of their number, in `feature_group_count`."""

    def compute_shard_bounds(n_rows, n_shards):
        return [0, *(int(n_rows * fraction) for fraction in fractions[: n_shards - 1]), n_rows]

    force_thread_layout(monkeypatch, (len(fractions) + 1) // feature_group_count, feature_group_count)
    monkeypatch.setattr(sharding, "compute_shard_bounds", compute_shard_bounds)


@pytest.mark.parametrize("loss", LOSS_NAMES)
@pytest.mark.parametrize("sampling", [{}, {"subsample": 0.6, "max_features": 0.5}, {"bootstrap": True}], ids=str)
def test_model_is_identical_on_any_shards(loss, sampling, monkeypatch):
    rng = np.random.default_rng(0)
    X = oracle.make_mixed_frame(rng, 4500, n_levels=90)
    weights = rng.integers(4, size=4500) * rng.uniform(1, 2, 4500)
    y = make_target(rng, loss, X["fine"].fillna(1).to_numpy() + X["text"].str.endswith("7").to_numpy(bool))
    model = make_estimator(
        loss, n_estimators=4, max_depth=4, min_samples_leaf=3, n_iter_no_change=9, random_state=0, **sampling
    )
    results = set()
    uneven_fractions = [0, 0.001, 0.1, 0.1, 0.99]  # some of these shards are empty
    for fractions, feature_group_count in ([], 1), ([0.5], 1), ([0.5], 2), (uneven_fractions, 1), (uneven_fractions, 3):
        patch_shard_bounds(monkeypatch, fractions, feature_group_count)
        results.add(serialize_model(clone(model).fit(X, y, weights)))
    assert len(results) == 1


def test_oversubscribed_thread_group_shrinks_without_changing_the_model(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y = rng.integers(3, size=300)
    model = GradientBoostingClassifier(n_estimators=120)
    validation = {"X_val": X[:50], "y_val": y[:50]}
    expected = serialize_model(model.fit(X, y, **validation))
    group_sizes = []

    def make_shard_group(data, bin_mapper, params, layout):
        group_sizes.append(layout.thread_count)
        return shard_group.ShardGroup(data, bin_mapper, params, layout)

    monkeypatch.setattr(booster, "ShardGroup", make_shard_group)
    force_thread_layout(monkeypatch, 2, 2)
    monkeypatch.setattr(shard_group.time, "thread_time", lambda: 0.0)
    monkeypatch.setattr(booster, "_MAX_IDLE_SECONDS", 0)
    assert serialize_model(model.fit(X, y, **validation)) == expected
    assert group_sizes == [4, 2, 1]


@pytest.mark.parametrize("max_leaf_nodes", [None, 40])
def test_minimal_histogram_pool_gives_the_same_model(max_leaf_nodes, monkeypatch):
    rng = np.random.default_rng(0)
    X = oracle.make_mixed_frame(rng, 500)
    y = rng.normal(size=500)
    model = GradientBoostingRegressor(n_estimators=3, max_depth=9, max_leaf_nodes=max_leaf_nodes)
    expected = serialize_model(model.fit(X, y))
    monkeypatch.setattr(histograms, "_MAX_POOL_BYTES", 0)
    assert serialize_model(model.fit(X, y)) == expected


@pytest.mark.parametrize("limits", [{}, {"min_samples_leaf": 9, "min_weight_fraction_leaf": 0.001}], ids=str)
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 2)], ids=str)
def test_storage_of_the_bins_does_not_change_the_model(limits, shape, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.integers([2, 300, 3, 5, 9, 300, 12, 2, 40], size=(10_000, 9)).astype(float)
    X[rng.random(X.shape) < 0.01] = np.nan
    y = make_target(rng, "log_loss", np.nansum(X / np.nanmax(X, axis=0), axis=1))
    model = GradientBoostingClassifier(n_estimators=3, max_leaf_nodes=40, subsample=0.9, random_state=0, **limits)
    with monkeypatch.context() as patch:
        patch.setattr(bundling, "_MAX_BUNDLED_BIN_COUNT", 0)
        expected = serialize_model(model.fit(X, y))
    force_thread_layout(monkeypatch, *shape)
    assert serialize_model(model.fit(X, y)) == expected
    monkeypatch.setattr(accumulation, "_MAX_CACHED_BIN_COUNT", 0)
    assert serialize_model(model.fit(X, y)) == expected


@pytest.mark.parametrize("shape", [(3, 1), (1, 3), (2, 2)], ids=str)
def test_sparse_model_is_identical_on_any_thread_layout(shape, monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.random_array((700, 60), density=0.1, rng=rng, format="csr")
    y = make_target(rng, "squared_error", X @ rng.normal(size=60))
    model = GradientBoostingRegressor(n_estimators=4, max_depth=5, n_iter_no_change=9, random_state=0)
    expected = serialize_model(model.fit(X, y))
    force_thread_layout(monkeypatch, *shape)
    assert serialize_model(model.fit(X, y)) == expected


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "softmax"])
@pytest.mark.parametrize("min_samples_leaf", [1, 15])
def test_packed_gradients_fit_as_well_as_unpacked_ones(loss, min_samples_leaf, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 8))
    y = make_target(rng, loss, X[:, 0] * X[:, 1])
    model = make_estimator(loss, n_estimators=10, max_depth=4, min_samples_leaf=min_samples_leaf)
    packed_model = clone(model).fit(X, y)
    assert min(tree.leaves["n_rows"].min() for tree in packed_model._model.trees) >= min_samples_leaf
    monkeypatch.setattr(quantization, "_MIN_PACKED_TABLE_SIZE", np.inf)
    np.testing.assert_allclose(packed_model.train_score_, model.fit(X, y).train_score_, rtol=2e-3)


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "softmax"])
@pytest.mark.parametrize("min_samples_leaf", [1, 8])
def test_sparse_input_gives_the_dense_model(loss, min_samples_leaf):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 30)) * (rng.random((600, 30)) < np.linspace(0, 1, 30) ** 2)
    y = make_target(rng, loss, X[:, 10:].sum(axis=1))
    weights = rng.integers(3, size=600)
    X[rng.random(X.shape) < 0.01] = np.nan
    model = make_estimator(
        loss, n_estimators=5, min_samples_leaf=min_samples_leaf, max_bins=40, subsample=0.8, random_state=0
    )
    dense_model = clone(model).fit(X, y, weights)
    sparse_model = clone(model).fit(sparse.csr_array(X), y, weights)
    assert oracle.have_same_trees(dense_model, sparse_model)
    np.testing.assert_allclose(sparse_model._predict_raw(sparse.csr_array(X)), dense_model._predict_raw(X))


def test_features_beyond_the_first_block_are_split():
    X = np.random.default_rng(0).integers(9, size=(400, 150))
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1, max_depth=3)
    y = 4 * (X[:, 63] > 4) + 2 * (X[:, 64] > 2) + (X[:, 149] > 5)
    np.testing.assert_allclose(model.fit(X, y).predict(X), y, atol=1e-12)


def test_rows_with_a_billionth_of_the_weight_are_fitted():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(2, size=40_000), rng.normal(size=40_000)])
    y = X[:, 0] * (1 + np.sign(X[:, 1]) / 2)
    has_low_weight = X[:, 0] == 1
    model = GradientBoostingRegressor(n_estimators=30, learning_rate=0.5).fit(X, y, np.where(has_low_weight, 1e-9, 1))
    assert np.abs(model.predict(X) - y)[has_low_weight].mean() < 0.02


def test_huge_outlier_does_not_quantize_the_other_gradients_to_zero():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.eye(40_000, 1), rng.integers(20, size=40_000)])
    y = X[:, 1] + 1e12 * X[:, 0]
    model = GradientBoostingRegressor(n_estimators=12, learning_rate=1, max_depth=6).fit(X, y)
    assert np.abs(model.predict(X) - y).max() < 1e-2


@pytest.mark.parametrize("n_rows", [10**3, 10**5, 10**6, 5 * 10**7, 2**30 - 1])
@pytest.mark.parametrize("has_counts", [False, True])
def test_no_bit_layout_can_overflow(n_rows, has_counts):
    layout = quantization.QuantizedGradients.choose_layout(
        n_rows, 100, 1.0, 1.0, has_counts=has_counts, has_weight_channel=False
    )
    assert layout.gradient_bits + layout.gradient_shift <= 62
    assert layout.hessian_bits + layout.count_bits <= (62 if layout.hessian_channel else layout.gradient_shift)
    assert not has_counts or n_rows < 2**layout.count_bits
    assert n_rows * 2**layout.row_bits < 2**62
    assert 4 * n_rows <= 2 ** min(layout.gradient_bits, layout.hessian_bits)  # the margin for rounding assumes this


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_integer_weights_equal_repeated_rows_even_in_binning(loss):
    rng = np.random.default_rng(0)
    X = oracle.make_mixed_frame(rng, 300)
    weights = rng.integers(4, size=300)
    y = make_target(rng, loss, X["fine"].fillna(1).to_numpy())
    repeated_rows = np.repeat(np.arange(300), weights)
    model = make_estimator(loss, n_estimators=4, max_bins=16, l2_regularization=1.0)
    weighted_model = clone(model).fit(X, y, weights)
    repeated_model = clone(model).fit(X.iloc[repeated_rows], y[repeated_rows])
    assert oracle.have_same_trees(weighted_model, repeated_model)
