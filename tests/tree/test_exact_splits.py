"""Compares every split of the exact builder with an exhaustive search."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from hedgerow import DecisionTreeClassifier, DecisionTreeRegressor
from hedgerow.tree._exact import accumulators
from tests import oracle

CRITERIA = ["gini", "entropy", "squared_error", "absolute_error", "poisson"]


def make_tree(criterion, **params):
    estimator_class = DecisionTreeClassifier if criterion in ("gini", "entropy") else DecisionTreeRegressor
    return estimator_class(criterion=criterion, **params)


def make_random_weights(rng, weighting, n_rows):
    weights = {"none": np.ones(n_rows), "integer": rng.integers(4, size=n_rows), "real": rng.lognormal(size=n_rows)}
    return np.where(np.arange(n_rows) == 0, 1.0, weights[weighting])  # at least one row must have weight


def check_every_node(model, X, y, weights):
    """Assert that each node of `model` has the expected statistics and the best valid split, or none if a leaf."""
    has_weight = weights > 0
    X = oracle.encode_table(model, X)[has_weight]
    y = y[has_weight]
    weights = weights[has_weight]
    view = model.tree_
    categories = model._model.schema.categorical_indices
    criterion = model.criterion
    min_weight = model.min_weight_fraction_leaf * weights.sum()
    node_rows = oracle.find_node_rows(model._model.trees[0], X)

    def compute_cost(rows):
        return oracle.compute_cost(criterion, y[rows], weights[rows])

    def is_valid_leaf(rows):
        return len(rows) >= model.min_samples_leaf and weights[rows].sum() >= min_weight * (1 - 1e-9)

    for node, rows in enumerate(node_rows):
        assert view.n_node_samples[node] == len(rows)
        assert view.weighted_n_node_samples[node] == pytest.approx(weights[rows].sum())
        assert view.impurity[node] * weights[rows].sum() == pytest.approx(compute_cost(rows), abs=1e-8)
        if view.compute_node_depths()[node] > (model.max_depth or np.inf):
            continue
        expected_cost = min(
            (
                compute_cost(rows[is_left]) + compute_cost(rows[~is_left])
                for column in range(X.shape[1])
                for is_left in oracle.iterate_splits(X[rows, column], column in categories)
                if is_valid_leaf(rows[is_left]) and is_valid_leaf(rows[~is_left])
            ),
            default=np.inf,
        )
        if view.children_left[node] < 0:
            assert expected_cost == np.inf or (y[rows] == y[rows[0]]).all()
        else:
            child_rows = node_rows[view.children_left[node]], node_rows[view.children_right[node]]
            assert all(map(is_valid_leaf, child_rows))
            assert sum(map(compute_cost, child_rows)) == pytest.approx(expected_cost, abs=1e-8)


@pytest.mark.parametrize("criterion", CRITERIA)
@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    n_rows=st.integers(2, 40),
    weighting=st.sampled_from(["none", "integer", "real"]),
    n_outputs=st.sampled_from([1, 1, 2]),
    n_classes=st.integers(2, 4),
)
def test_splits_with_missing_values_categories_and_weights(criterion, seed, n_rows, weighting, n_outputs, n_classes):
    rng = np.random.default_rng(seed)
    X = oracle.make_mixed_frame(rng, n_rows)
    weights = make_random_weights(rng, weighting, n_rows)
    y = oracle.make_random_target(rng, criterion, n_rows, n_outputs, n_classes)
    if criterion == "poisson":
        y = y + 0.5  # a child of zeros is invalid, which could exclude the best prefix of the levels
    check_every_node(make_tree(criterion).fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("criterion", CRITERIA)
@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), min_samples_leaf=st.integers(1, 6), min_weight_fraction=st.sampled_from([0.0, 0.1]))
def test_splits_with_minimum_leaf_size_and_weight(criterion, seed, min_samples_leaf, min_weight_fraction):
    rng = np.random.default_rng(seed)
    X = oracle.make_mixed_frame(rng, 40)
    y = oracle.make_random_target(rng, criterion, 40)
    if criterion in ("squared_error", "poisson"):
        X = X.drop(columns="text")  # only prefixes in order of mean are scored
    weights = make_random_weights(rng, "real", 40)
    model = make_tree(criterion, min_samples_leaf=min_samples_leaf, min_weight_fraction_leaf=min_weight_fraction)
    check_every_node(model.fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_splits_of_few_rows_among_many_distinct_values(criterion):
    """Rows of zero weight make the keys so sparse that the bitmap takes several passes to compress them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 2))
    y = oracle.make_random_target(rng, criterion, 200_000)
    weights = (np.arange(200_000) < 300).astype(float)
    check_every_node(make_tree(criterion, max_depth=4).fit(X, y, weights), X, y, weights)


def test_best_subset_of_twelve_levels_is_found_for_three_classes():
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"text": rng.choice(list("abcdefghijkl"), 200)})
    y = rng.integers(3, size=200)
    check_every_node(make_tree("gini", max_depth=1).fit(X, y), X, y, np.ones(200))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_one_split_separates_thousands_of_levels(criterion):
    rng = np.random.default_rng(2)
    codes = rng.integers(3000, size=12_000)
    level_targets = rng.integers(2, size=3000)
    X = pd.DataFrame({"code": codes.astype(str)})
    y = level_targets[codes] + 1
    model = make_tree(criterion).fit(X, y)
    assert model.get_n_leaves() == 2
    assert (model.predict(X) == y).all()


def test_many_classes_and_many_levels_are_split_with_one_sort_order_per_class():
    codes = np.arange(400) % 40
    X = pd.DataFrame({"code": codes.astype(str)})
    y = codes * 7 % 4
    model = make_tree("gini").fit(X, y)
    assert model.get_n_leaves() == 4
    assert model.score(X, y) == 1


def test_tree_is_regrown_when_level_sets_exceed_capacity():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": np.arange(4000).astype(str)})
    y = rng.normal(size=4000)
    model = make_tree("squared_error").fit(X, y)
    assert len(model._model.trees[0].level_sets.items) > 4 * 4000
    assert (model.predict(X) == y).all()


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_windowed_scan_gives_the_same_tree(criterion, monkeypatch):
    rng = np.random.default_rng(3)
    X = oracle.make_mixed_frame(rng, 500, n_levels=11)
    y = rng.integers(30, size=500)
    expected = make_tree(criterion, min_samples_leaf=2).fit(X, y)
    monkeypatch.setattr(accumulators, "_BASE_TABLE_SIZE", 1)
    actual = make_tree(criterion, min_samples_leaf=2).fit(X, y)
    assert oracle.have_same_trees(actual, expected)


@pytest.mark.parametrize("criterion", CRITERIA)
@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    density=st.sampled_from([0.02, 0.2, 0.95]),
    n_outputs=st.sampled_from([1, 2]),
    params=st.fixed_dictionaries(
        {
            "splitter": st.sampled_from(["best", "random"]),
            "max_features": st.sampled_from([None, 3]),
            "min_samples_leaf": st.sampled_from([1, 3]),
            "max_leaf_nodes": st.sampled_from([None, 12]),
        }
    ),
)
def test_sparse_input_gives_the_dense_tree(criterion, seed, density, n_outputs, params):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 25)).round(1) * (rng.random((120, 25)) < density)
    X[rng.random(X.shape) < 0.01 * (seed % 2)] = np.nan
    y = oracle.make_random_target(rng, criterion, 120, n_outputs)
    weights = make_random_weights(rng, "integer", 120)
    dense_model = make_tree(criterion, random_state=seed, **params).fit(X, y, weights)
    sparse_model = make_tree(criterion, random_state=seed, **params).fit(sparse.csc_array(X), y, weights)
    assert oracle.have_same_trees(sparse_model, dense_model)
    np.testing.assert_array_equal(sparse_model.apply(sparse.csr_array(X)), dense_model.apply(X))


@pytest.mark.parametrize("criterion", CRITERIA)
@given(seed=st.integers(0, 10**6))
@settings(max_examples=15)
def test_random_splits_record_the_rows_that_they_route(criterion, seed):
    rng = np.random.default_rng(seed)
    X = oracle.make_mixed_frame(rng, 60)
    y = oracle.make_random_target(rng, criterion, 60)
    model = make_tree(criterion, splitter="random", random_state=seed).fit(X, y)
    node_rows = oracle.find_node_rows(model._model.trees[0], oracle.encode_table(model, X))
    assert model.tree_.n_node_samples.tolist() == list(map(len, node_rows))
    assert min(map(len, node_rows)) > 0
