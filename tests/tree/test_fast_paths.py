"""Score bounds, merged keys and batches of trees do not change the trees.

Halving integer weights changes no split, but a node with fractional weights is never packed. So on a dense table it
takes the general path, which `test_exact_splits` compares with exhaustive search.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import hedgerow as h


def generate_problem(seed, class_count, column_count, density):
    """Return columns with few and with many values, a noisy target, and integer weights of which one is odd."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, column_count))
    X[:, ::2] = np.round(X[:, ::2])
    X *= rng.random(X.shape) < density
    y = X @ rng.normal(size=column_count) + rng.normal(size=len(X))
    if class_count:
        y = np.digitize(y, np.quantile(y, np.linspace(0, 1, class_count + 1)[1:-1]))
    return X, y, np.append(1.0, rng.integers(4, size=len(X) - 1))


def make_tree(seed, class_count):
    tree_class = h.DecisionTreeClassifier if class_count else h.DecisionTreeRegressor
    return tree_class(
        max_features=[None, 0.5][seed % 2], min_weight_fraction_leaf=0.004 * (seed > 3), random_state=seed
    )


def assert_same_splits(actual, expected):
    for name in ("feature", "threshold", "missing_go_to_left", "n_node_samples"):
        np.testing.assert_array_equal(getattr(actual.tree_, name), getattr(expected.tree_, name))
    np.testing.assert_allclose(actual.tree_.value, expected.tree_.value, atol=1e-12)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("class_count", [0, 2, 5])
def test_packed_nodes_split_as_unpacked_nodes_do(seed, class_count):
    X, y, weights = generate_problem(seed, class_count, 8, density=1)
    X[::5, 2:4] = np.nan
    X[:, 0] = np.abs(X[:, 0])
    tree = make_tree(seed, class_count).set_params(categorical_features=[0] if class_count < 3 else None)
    assert_same_splits(clone(tree).fit(X, y, weights), tree.fit(X, y, weights / 2))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("class_count", [0, 2, 5])
@pytest.mark.parametrize("weight_scale", [1, 0.5])
def test_sparse_score_bounds_exclude_no_best_column(seed, class_count, weight_scale):
    X, y, weights = generate_problem(seed, class_count, 150, density=np.geomspace(0.005, 1, 150))
    tree = make_tree(seed, class_count)
    assert_same_splits(clone(tree).fit(sparse.csr_array(X), y, weights * weight_scale), tree.fit(X, y, weights / 2))


@pytest.mark.parametrize(
    "params",
    [{}, {"max_samples": 4}, {"max_depth": 3}, {"class_weight": "balanced_subsample"}, {"monotonic_cst": {"x": 1}}],
    ids=str,
)
def test_a_batch_grows_the_same_trees_as_one_call_for_each(params):
    X, y, _ = generate_problem(0, 2, 3, density=1)
    frame = pd.DataFrame({"x": X[:, 1], "few": pd.Categorical(X[:, 0]), "many": pd.Categorical(np.round(X[:, 1] * 15))})
    forest = h.RandomForestClassifier(20, random_state=0, derived_features=None, **params)
    expected = clone(forest).set_params(warm_start=True)
    for tree_count in range(1, 21):
        expected.set_params(n_estimators=tree_count).fit(frame, y)

    forest.fit(frame, y)

    np.testing.assert_array_equal(forest.apply(frame), expected.apply(frame))
    np.testing.assert_array_equal(forest.predict_proba(frame), expected.predict_proba(frame))
