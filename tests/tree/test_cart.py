"""CART trees, compared with scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from sklearn.exceptions import NotFittedError

import hedgerow as h
from tests import oracle


def make_table(criterion, n_outputs=1, seed=0):
    """Return features that are exact in float32, a target for `criterion`, and weights that make ties unlikely."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 4)).astype(np.float32).astype(float)
    signal = np.exp(X[:, :n_outputs] * X[:, 3:] / 3 + X[:, 2:3] / 2 + rng.normal(size=(1500, n_outputs)) / 2).squeeze()
    y = np.digitize(signal, [0.7, 1.4]) if criterion in ("gini", "entropy") else signal
    return X, y, rng.uniform(0.5, 2, 1500)


def make_tree_pair(criterion, **params):
    name = "DecisionTreeClassifier" if criterion in ("gini", "entropy") else "DecisionTreeRegressor"
    return [getattr(module, name)(criterion=criterion, **params) for module in (h, sklearn.tree)]


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "absolute_error", "poisson"])
@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 0.04, "min_samples_split": 150},
        {"min_weight_fraction_leaf": 0.05},
        {"min_impurity_decrease": 0.004, "min_samples_leaf": 30},
        {"ccp_alpha": 0.005, "min_samples_leaf": 30},
    ],
    ids=str,
)
def test_tree_matches_scikit_learn(criterion, n_outputs, params):
    X, y, weights = make_table(criterion, n_outputs)
    actual, expected = (model.fit(X, y, weights) for model in make_tree_pair(criterion, **params))
    for name in ("children_left", "children_right", "feature", "n_node_samples", "n_classes", "max_depth", "n_leaves"):
        np.testing.assert_array_equal(getattr(actual.tree_, name), getattr(expected.tree_, name))
    for name in ("threshold", "impurity", "value", "weighted_n_node_samples"):
        np.testing.assert_allclose(getattr(actual.tree_, name), getattr(expected.tree_, name), atol=1e-9)
    np.testing.assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=1e-9)
    X_test = make_table(criterion, seed=1)[0]
    np.testing.assert_allclose(actual.predict(X_test), expected.predict(X_test))
    np.testing.assert_allclose(
        actual.tree_.predict(X_test), expected.tree_.predict(X_test.astype(np.float32)), atol=1e-9
    )
    assert (actual.decision_path(X_test) != expected.decision_path(X_test)).nnz == 0


@pytest.mark.parametrize(
    ("criterion", "params"),
    [
        ("gini", {"max_leaf_nodes": 17}),
        ("squared_error", {"max_leaf_nodes": 17, "max_depth": 5}),
        ("gini", {"class_weight": {0: 3, 2: 0.5}, "max_depth": 4}),
        ("squared_error", {"monotonic_cst": [1, 0, 1, -1], "max_depth": 6}),
    ],
)
def test_predictions_match_scikit_learn(criterion, params):
    X, y, weights = make_table(criterion)
    actual, expected = (model.fit(X, y, weights) for model in make_tree_pair(criterion, min_samples_leaf=20, **params))
    assert actual.get_n_leaves() == expected.get_n_leaves()
    method = "predict_proba" if criterion == "gini" else "predict"
    np.testing.assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), atol=1e-12)


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_missing_value_routing_matches_scikit_learn(criterion):
    X, y, weights = make_table(criterion)
    X[(np.random.default_rng(0).random(X.shape) < 0.2) & (X > -0.5)] = np.nan
    actual, expected = (
        model.fit(X, y, weights) for model in make_tree_pair(criterion, max_depth=4, min_samples_leaf=20)
    )
    np.testing.assert_array_equal(actual.apply(X), expected.apply(X))


def test_missing_value_unseen_in_training_goes_to_the_heavier_child():
    X = [[0], [1], [2]]
    y = [0, 1, 1]
    assert h.DecisionTreeClassifier().fit(X, y).predict([[np.nan]]) == 1
    assert h.DecisionTreeClassifier().fit(X, y, [5, 1, 1]).predict([[np.nan]]) == 0


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_pruning_path_matches_scikit_learn_and_its_alphas_reproduce_it(criterion):
    X, y, weights = make_table(criterion)
    actual, expected = (
        model.cost_complexity_pruning_path(X, y, weights) for model in make_tree_pair(criterion, min_samples_leaf=25)
    )
    np.testing.assert_allclose(actual.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    np.testing.assert_allclose(actual.impurities, expected.impurities)
    for alpha, impurity in zip(actual.ccp_alphas, actual.impurities, strict=True):
        view = make_tree_pair(criterion, min_samples_leaf=25, ccp_alpha=alpha)[0].fit(X, y, weights).tree_
        costs = (view.impurity * view.weighted_n_node_samples)[view.children_left < 0]
        assert costs.sum() / weights.sum() == pytest.approx(impurity)
    assert view.node_count == 1


def test_ccp_alpha_preserves_categorical_splits_and_pure_leaves():
    rng = np.random.default_rng(0)
    X = oracle.make_mixed_frame(rng, 300)
    y = rng.integers(3, size=300)
    model = h.DecisionTreeClassifier(ccp_alpha=0.003).fit(X, y)
    assert 5 < model.get_n_leaves() < h.DecisionTreeClassifier().fit(X, y).get_n_leaves()
    expected = pd.get_dummies(y).groupby(model.apply(X)).transform("mean")
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-12)


def test_xor_is_learned_although_the_first_split_has_zero_gain():
    X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    y = [0, 1, 1, 0]
    assert h.DecisionTreeClassifier().fit(X, y).score(X, y) == 1
    assert h.DecisionTreeClassifier(min_impurity_decrease=1e-6).fit(X, y).get_n_leaves() == 1


def test_tree_of_depth_2999():
    X = np.arange(3000.0)[:, None]
    y = np.arange(3000) % 2
    model = h.DecisionTreeClassifier().fit(X, y)
    assert model.get_depth() == 2999
    assert model.score(X, y) == 1
    assert len(model.cost_complexity_pruning_path(X, y).ccp_alphas) > 1


def test_left_levels_lists_the_levels_of_a_split():
    X = pd.DataFrame({"pet": ["ant", "bee", "cat", "dog"] * 2})
    view = h.DecisionTreeRegressor().fit(X, [1, 9, 1, 9] * 2).tree_
    assert view.left_levels(0) == ["ant", "cat"]
    assert np.isnan(view.threshold[0])
    with pytest.raises(ValueError, match="read-only"):
        view.value[0] = 0


@pytest.mark.parametrize(
    "name", [name for name in h.__all__ if hasattr(sklearn.tree, name) or hasattr(sklearn.ensemble, name)]
)
def test_defaults_and_public_names_include_those_of_scikit_learn(name):
    actual = getattr(h, name)()
    expected = getattr(sklearn.tree if hasattr(sklearn.tree, name) else sklearn.ensemble, name)()
    if name.startswith("GradientBoosting"):
        actual.set_params(n_estimators=100)
    defaults = {key: value for key, value in expected.get_params().items() if value != "deprecated"}
    settings = actual.fit([[0], [1]], [0, 1]).settings_ if name.startswith("GradientBoosting") else {}
    assert defaults.items() <= (actual.get_params() | settings).items()
    for model in (actual, expected):
        model.set_params(random_state=0).fit([[0], [1]] * 10, [0, 1] * 10)
    public_names = {name for name in dir(expected) if name[0] != "_" and hasattr(expected, name)}
    base_class_attributes = {"alpha", "class_weight", "criterion", "estimator", "estimator_params"}
    assert not [name for name in public_names - base_class_attributes if not hasattr(actual, name)]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_depth": 0}, "'max_depth'.*at least 1"),
        ({"max_depth": 2.5}, "'max_depth'"),
        ({"criterion": "gain"}, "'criterion'.*'poisson'"),
        ({"min_samples_leaf": 1.0}, "'min_samples_leaf'"),
        ({"ccp_alpha": np.nan}, "'ccp_alpha'"),
        ({"monotonic_cst": [1]}, "shape"),
        ({"monotonic_cst": [2, 0]}, "only -1, 0 and 1"),
        ({"monotonic_cst": {"pet": 1}}, "'pet' is a category with no order"),
        ({"monotonic_cst": pd.Series({"pet": 1, "age": 0})}, "'pet' is a category with no order"),
        ({"categorical_features": ["nope"]}, "'nope'"),
        ({"criterion": "poisson"}, "negative, first in row 1"),
    ],
)
def test_invalid_parameter_is_named_and_keeps_the_previous_fit(params, message):
    X = pd.DataFrame({"age": [1, 2], "pet": ["cat", "dog"]})
    y = [1, -1]
    unfitted = h.DecisionTreeRegressor(**params)
    with pytest.raises(ValueError, match=message):
        unfitted.fit(X, y)
    with pytest.raises(NotFittedError):
        unfitted.predict(X)
    fitted = h.DecisionTreeRegressor().fit(X, [5, 6]).set_params(**params)
    with pytest.raises(ValueError, match=message):
        fitted.fit(X, y)
    assert fitted.predict(X).tolist() == [5, 6]
