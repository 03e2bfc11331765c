"""SHAP values agree with the definition of Shapley values, and with the shap package."""

from functools import partial
from itertools import combinations
from math import comb

import numpy as np
import pytest
import sklearn.tree
from scipy import sparse
from sklearn.base import clone, is_classifier

import hedgerow
from hedgerow.explain import shap_values
from hedgerow.tree._format import EVERY_BRANCH, NO_BRANCH
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.fractional import FractionalPredictor, compute_node_values
from tests.export.model_fixtures import SHAP_MODELS, fit_model, format_test_id, make_edge_case_rows
from tests.tree.oracle import make_mixed_table


def compute_shapley_values_naively(evaluate_coalition, n_columns):
    """Return the Shapley values of the game `evaluate_coalition`, by enumerating the subsets of `n_columns` columns."""
    values = np.zeros((n_columns, len(evaluate_coalition(set()))))
    for column in range(n_columns):
        for size in range(n_columns):
            for coalition in combinations(set(range(n_columns)) - {column}, size):
                marginal_contribution = evaluate_coalition({*coalition, column}) - evaluate_coalition(set(coalition))
                values[column] += marginal_contribution / n_columns / comb(n_columns - 1, size)
    return values


def compute_branch_fractions(model, row, node):
    """Return the fraction of `row` that each child of `node` receives, by traversing the tree from that node."""
    tree = model._model.trees[0]
    nodes = Nodes(tree)
    predictor = FractionalPredictor(nodes)
    split_indices = predictor._routes.split_indices
    split_indices[0] = split_indices[node]
    assignments = next(predictor.assign_leaves(model._encode_features(row)))
    children = np.flatnonzero(nodes.parent == node)
    fractions = []
    for child in children:
        is_in_subtree = (assignments.nodes >= child) & (assignments.nodes < child + nodes.size[child])
        fractions.append(assignments.fractions[is_in_subtree].sum())
    if tree.splits["missing"][split_indices[node]] == EVERY_BRANCH:
        fractions = np.divide(fractions, sum(fractions))  # the predictor divided by the root's weight, not the node's
    return dict(zip(children, fractions, strict=True))


def compute_conditional_expectation(nodes, node_values, branch_fractions, coalition, node=0):
    """Return the expected value below `node` for a row of which only the columns in `coalition` are known."""
    if not nodes.tree.is_split[node]:
        return node_values[node]
    split = nodes.tree.splits[np.count_nonzero(nodes.tree.is_split[:node])]
    fractions = branch_fractions[node]
    if split["column"] not in coalition:
        fractions = {child: nodes.weight[child] / nodes.weight[node] for child in fractions}
    elif split["missing"] == NO_BRANCH and not any(fractions.values()):
        return node_values[node]
    return sum(
        fraction * compute_conditional_expectation(nodes, node_values, branch_fractions, coalition, child)
        for child, fraction in fractions.items()
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "model",
    [
        hedgerow.DecisionTreeClassifier(max_depth=5),
        hedgerow.DecisionTreeRegressor(max_leaf_nodes=14),
        hedgerow.DecisionTreeClassifier(max_depth=4, missing="surrogate"),
        hedgerow.C45Classifier(min_branch_weight=6, laplace=True),
        hedgerow.ID3Classifier(),
    ],
    ids=format_test_id,
)
def test_tree_shap_matches_subset_enumeration(model, seed):
    X, y = make_mixed_table(seed, 150, 0.1)
    rows, _ = make_mixed_table(9, 5, 0.3)
    if isinstance(model, hedgerow.ID3Classifier):
        X = X.fillna({"c": "0.0", "d": "0.0"})[["c", "d"]]
        rows = rows[["c", "d"]]
    n_columns = X.shape[1]
    model = clone(model).fit(X, y)
    nodes = Nodes(model._model.trees[0])
    node_values = compute_node_values(nodes, model._model.is_smoothed)
    actual = shap_values(model, rows)
    for index in range(len(rows)):
        row = rows[index : index + 1]
        fractions = {node: compute_branch_fractions(model, row, node) for node in np.flatnonzero(nodes.tree.is_split)}
        evaluate_coalition = partial(compute_conditional_expectation, nodes, node_values, fractions)
        expected = compute_shapley_values_naively(evaluate_coalition, n_columns)
        np.testing.assert_allclose(actual.values[index].reshape(n_columns, -1), expected, atol=1e-12)
        np.testing.assert_allclose(actual.base_values[index], evaluate_coalition(set()))


@pytest.mark.parametrize(("model", "n_classes"), SHAP_MODELS, ids=format_test_id)
def test_shap_values_sum_to_the_score(model, n_classes):
    model, X = fit_model(model, n_classes)
    rows = make_edge_case_rows(model, X)
    explanation = shap_values(model, rows)
    if explanation.method == "log(predict)":
        expected = np.log(model.predict(rows))
    else:
        expected = getattr(model, explanation.method)(rows)
    if isinstance(expected, list):
        expected = np.hstack(expected)
    assert explanation.values.shape[:2] == rows.shape
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected, atol=1e-9)


def test_linear_shap_values_of_a_loaded_model_have_zero_training_mean(penguins, tmp_path):
    X, y = penguins
    weights = np.arange(len(y)) % 3
    hedgerow.save(hedgerow.LogisticRegression().fit(X, y, weights), tmp_path / "model")
    values = shap_values(hedgerow.load(tmp_path / "model"), X).values
    np.testing.assert_allclose(np.average(values, axis=0, weights=weights), 0, atol=1e-9)
    assert (values.std(axis=0) > 0).all()


def test_quadrature_is_accurate_on_a_path_with_hundreds_of_columns():
    X = sparse.eye_array(300, format="csr")
    y = 1.2 ** -np.arange(300) + np.arange(300) % 2
    model = hedgerow.DecisionTreeRegressor().fit(X, y)
    explanation = shap_values(model, X)
    assert model.get_depth() > 140
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), model.predict(X), atol=1e-11)
    np.testing.assert_array_equal(shap_values(model, X.toarray()).values, explanation.values)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("class_name", ["DecisionTreeRegressor", "DecisionTreeClassifier"])
def test_shap_package_gives_the_same_values_and_plots_the_explanation(class_name, penguins):
    import shap
    from matplotlib import pyplot

    model = getattr(hedgerow, class_name)(max_depth=5, min_samples_leaf=40)
    reference_model = getattr(sklearn.tree, class_name)(max_depth=5, min_samples_leaf=40)
    X = np.random.default_rng(0).normal(size=(2000, 6)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + np.sin(3 * X[:, 3])
    if is_classifier(model):
        y = np.digitize(y + np.random.default_rng(1).normal(size=2000), [-1, 1])
    expected = shap.TreeExplainer(reference_model.fit(X, y))(X[:50])
    np.testing.assert_allclose(shap_values(model.fit(X, y), X[:50]).values, expected.values, atol=1e-9)

    frame, species = penguins
    explanation = shap_values(model.fit(frame, species.factorize()[0]), frame).explanation()
    if is_classifier(model):
        explanation = explanation[:, :, 0]
    shap.plots.beeswarm(explanation, show=False)
    pyplot.close("all")
    axes = shap.plots.waterfall(explanation[0], show=False).figure.axes[0]
    assert "Torgersen = island" in [label.get_text() for label in axes.get_yticklabels()]
    pyplot.close("all")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (hedgerow.SVC(), "explain.importances"),
        (hedgerow.AdaBoostRegressor(n_estimators=3), "sum or mean"),
        (hedgerow.AdaBoostClassifier(hedgerow.C45Classifier(), n_estimators=3), "divides row"),
        (sklearn.tree.DecisionTreeClassifier(), "hedgerow's models"),
    ],
)
def test_non_additive_models_are_rejected(model, message):
    X, y = make_mixed_table(0, 200, 0.1)
    X = X[["a", "b"]]
    with pytest.raises((TypeError, ValueError), match=message):
        shap_values(model.fit(X, y), X)
