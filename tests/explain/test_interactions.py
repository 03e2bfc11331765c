"""SHAP interaction values agree with their definition, and sum to the SHAP values."""

from functools import cache, partial
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import hedgerow
from hedgerow.explain import shap_interaction_values, shap_values
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.fractional import compute_node_values
from tests.explain.test_shapley import compute_branch_fractions, compute_conditional_expectation
from tests.export.model_fixtures import format_test_id
from tests.listings import make_listings
from tests.tree.oracle import make_mixed_table

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
Y = 3 * X[:, 0] * X[:, 2] + X[:, 1]
LABELS = np.digitize(Y, [-1, 1])


def compute_interaction_naively(evaluate_coalition, column_count, first, second):
    """Return half of the Shapley interaction index of the columns `first` and `second`, by enumerating subsets."""
    total = 0
    for size in range(column_count - 1):
        for coalition in map(frozenset, combinations(set(range(column_count)) - {first, second}, size)):
            difference = evaluate_coalition(coalition | {first, second}) - evaluate_coalition(coalition | {first})
            difference -= evaluate_coalition(coalition | {second}) - evaluate_coalition(coalition)
            total += difference / (2 * (column_count - 1) * comb(column_count - 2, size))
    return total


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "model",
    [
        hedgerow.DecisionTreeRegressor(max_leaf_nodes=25),
        hedgerow.DecisionTreeClassifier(max_depth=4, missing="surrogate"),
        hedgerow.C45Classifier(min_branch_weight=6, laplace=True),
    ],
    ids=format_test_id,
)
def test_interactions_match_subset_enumeration(model, seed):
    frame, y = make_mixed_table(seed, 150, 0.1)
    rows, _ = make_mixed_table(9, 10, 0.3)
    model = clone(model).fit(frame, y)
    nodes = Nodes(model._model.trees[0])
    node_values = compute_node_values(nodes, model._model.is_smoothed)
    actual = shap_interaction_values(model, rows).values
    for index in (1, 9):  # in different vectors of rows
        row = rows[index : index + 1]
        fractions = {node: compute_branch_fractions(model, row, node) for node in np.flatnonzero(nodes.tree.is_split)}
        evaluate_coalition = cache(partial(compute_conditional_expectation, nodes, node_values, fractions))
        for first, second in combinations(range(frame.shape[1]), 2):
            expected = compute_interaction_naively(evaluate_coalition, frame.shape[1], first, second)
            np.testing.assert_allclose(actual[index, first, second], np.squeeze(expected), atol=1e-12)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (hedgerow.RandomForestClassifier(5, random_state=0), LABELS),
        (hedgerow.AdaBoostClassifier(hedgerow.DecisionTreeClassifier(max_depth=3), n_estimators=5), Y > 0),
        (hedgerow.GradientBoostingClassifier(n_estimators=20), LABELS),
        (hedgerow.GradientBoostingRegressor(n_estimators=20, loss="quantile", alpha=[0.45, 0.5, 0.55]), Y),
        (hedgerow.GradientBoostingRegressor(n_estimators=20, offset_column=1), Y),
    ],
    ids=format_test_id,
)
def test_matrices_are_symmetric_and_sum_to_the_shap_values(model, y):
    result = shap_interaction_values(model.fit(X, y), X[:60])
    expected = shap_values(model, X[:60])
    np.testing.assert_allclose(result.values.sum(axis=2), expected.values, atol=1e-12)
    np.testing.assert_allclose(result.base_values, expected.base_values, atol=1e-12)
    np.testing.assert_array_equal(result.values, result.values.swapaxes(1, 2))
    ranking = result.rank_pairs(top=2)
    assert (ranking["first"][0], ranking["second"][0]) == ("x0", "x2")


def test_interactions_follow_the_sorted_quantiles():
    quantiles = [0.48, 0.5, 0.52]
    model = hedgerow.GradientBoostingRegressor(n_estimators=10, loss="quantile", alpha=quantiles).fit(X[:, ::2], Y)
    raw_predictions = model._predict_raw(X[:, ::2])
    assert (np.diff(raw_predictions) < 0).any()
    interactions = []
    for output in range(3):
        trees = model.estimators_[:, output]
        interactions.append(0.1 * sum(shap_interaction_values(tree, X[:, ::2]).values[:, 0, 1] for tree in trees))
    expected = np.take_along_axis(np.column_stack(interactions), np.argsort(raw_predictions), axis=1)
    np.testing.assert_allclose(shap_interaction_values(model, X[:, ::2]).values[:, 0, 1], expected, atol=1e-12)


def test_blend_is_the_weighted_sum_of_its_members():
    members = [("tree", hedgerow.DecisionTreeRegressor(max_depth=4)), ("ridge", hedgerow.Ridge())]
    blend = hedgerow.BlendRegressor(members, weights=[0.25, 0.75]).fit(X, Y)
    tree_values, ridge_values = (shap_interaction_values(member, X[:9]).values for member in blend._model.members)
    assert not (ridge_values * (1 - np.eye(4))).any()
    expected = 0.25 * tree_values + 0.75 * ridge_values
    np.testing.assert_allclose(shap_interaction_values(blend, X[:9]).values, expected, atol=1e-12)


@pytest.mark.parametrize("model", [hedgerow.DecisionTreeRegressor(max_depth=5), hedgerow.Ridge()], ids=format_test_id)
def test_derived_features_are_credited_to_their_columns(model):
    frame, y = make_listings()
    model.set_params(derived_features=["calendar", "arithmetic", "linear"]).fit(frame, y)
    result = shap_interaction_values(model, frame[:9])
    assert len(model.derived_features_["name"])
    assert result.feature_names == list(frame.columns)
    np.testing.assert_allclose(result.values, result.values.swapaxes(1, 2), atol=1e-12)
    np.testing.assert_allclose(result.values.sum(axis=2), shap_values(model, frame[:9]).values, atol=1e-12)


def test_sparse_rows_and_threads_give_the_same_values():
    model = hedgerow.RandomForestRegressor(10, random_state=0, n_jobs=1).fit(X, Y)
    expected = shap_interaction_values(model, X).values
    actual = shap_interaction_values(model.set_params(n_jobs=2), sparse.csr_array(X)).values
    np.testing.assert_array_equal(actual, expected)


def test_unsupported_input_is_rejected():
    wide = pd.DataFrame(RNG.normal(size=(300, 1024)))
    with pytest.raises(ValueError, match="Pass at most 256 rows at a time"):
        shap_interaction_values(hedgerow.DecisionTreeRegressor(max_depth=1).fit(wide, Y), wide)
    with pytest.raises(TypeError, match="AdaBoostRegressor is neither"):
        shap_interaction_values(hedgerow.AdaBoostRegressor(n_estimators=2).fit(X, Y), X)


def test_dict_input_gives_the_values_of_the_equivalent_frame():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = hedgerow.DecisionTreeRegressor(max_depth=4).fit(frame, Y)
    rows = frame.head(3).to_dict("records")
    expected = shap_interaction_values(model, frame.head(3))
    for dict_input, row_count in [(rows[0], 1), (rows, 3), (frame.head(3).to_dict("list"), 3)]:
        actual = shap_interaction_values(model, dict_input)
        np.testing.assert_array_equal(actual.values, expected.values[:row_count])
        np.testing.assert_array_equal(actual.base_values, expected.base_values[:row_count])
