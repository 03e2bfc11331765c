"""Comparisons with the recorded results of Weka and rpart, and with two textbooks."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import hedgerow as h
from hedgerow.explain import entropy, gini, split_scores
from hedgerow.pruning import CostComplexity

NOMINAL = ["car", "contact-lenses", "loan", "tic-tac-toe", "watermelon-2.0", "weather-nominal"]
TINY = ["contact-lenses", "loan", "watermelon-2.0", "watermelon-2.0-alpha", "watermelon-3.0", "weather-nominal"]
MIXED = ["credit-a", "credit-g", "horse-colic", "hypothyroid", "ionosphere", "iris", "kyphosis", "labor", "mushroom"]
CLASSIFICATION_TABLES = sorted({*NOMINAL, *TINY, *MIXED, "penguins", "soybean", "vote", "weather-numeric"})
REGRESSION_TABLES = ["auto-mpg", "cpu", "cu-summary"]


def read_reference_case(directory, name, variant):
    """Return X, y and the recorded result. Each column has the levels that the reference program was given."""
    expected = json.loads((directory / "answers" / f"{name}.{variant}.json").read_text("utf-8"))
    name = expected["table"]
    schema = json.loads((directory / "tables" / f"{name}.schema.json").read_text("utf-8"))
    X = pd.read_csv(directory / "tables" / f"{name}.csv", dtype=str, keep_default_na=False, na_values=[""])
    for label, column in zip(X, expected.get("columns") or [*schema["features"], schema["target"]], strict=True):
        X[label] = pd.Categorical(X[label], column["levels"]) if "levels" in column else X[label].astype(float)
    return X, X.pop(X.columns[-1]), expected


def predict_codes(model, X, y):
    predicted = model.predict(X)
    return pd.Categorical(predicted, dtype=y.dtype).codes if y.dtype == "category" else predicted


def predict_probabilities(model, X, y):
    return pd.DataFrame(model.predict_proba(X), columns=model.classes_).reindex(columns=y.cat.categories).fillna(0)


def predict_out_of_fold(model, X, y):
    fold = np.arange(len(y)) % 10
    predicted = np.zeros(len(y))
    for index in range(10):
        predicted[fold == index] = predict_codes(
            clone(model).fit(X[fold != index], y[fold != index]), X[fold == index], y
        )
    return predicted


def list_preorder(node):
    return [node, *(descendant for child in node.get("children", []) for descendant in list_preorder(child))]


J48_VARIANTS = {
    "j48": {},
    "j48_unpruned": {"pruning": None},
    "j48_no_raising": {"subtree_raising": False},
    "j48_arff": {},
}
J48_CASES = [(name, variant) for name in CLASSIFICATION_TABLES for variant in list(J48_VARIANTS)[:3]]
J48_CASES += [(name, "j48_arff") for name in ("credit-g", "horse-colic", "labor", "soybean", "weather-numeric")]


@pytest.mark.parametrize(("name", "variant"), J48_CASES)
def test_c45_matches_j48(reference, name, variant):
    X, y, expected = read_reference_case(reference, name, variant)
    model = h.C45Classifier(**J48_VARIANTS[variant]).fit(X, y)
    nodes = list_preorder(expected["tree"])
    tree = model.tree_
    assert (model.get_n_leaves(), tree.node_count) == (expected["leaves"], expected["size"])
    assert [X.columns[column] if column >= 0 else None for column in tree.feature] == [
        node.get("feature") for node in nodes
    ]
    np.testing.assert_allclose(tree.weighted_n_node_samples, [sum(node["counts"]) for node in nodes], atol=1e-4)
    np.testing.assert_allclose(tree.split_score, [node.get("gain_ratio", np.nan) for node in nodes], atol=1e-5)
    threshold_nodes = [index for index, node in enumerate(nodes) if "threshold" in node]
    np.testing.assert_allclose(
        tree.threshold[threshold_nodes], [nodes[index]["threshold"] for index in threshold_nodes]
    )
    np.testing.assert_allclose(predict_probabilities(model, X, y), expected["proba"], atol=1e-6)
    assert predict_codes(model, X, y).tolist() == expected["predicted"]
    assert predict_out_of_fold(model, X, y).tolist() == expected["cv10"]["predicted"]


@pytest.mark.parametrize("name", ["weather-numeric", "iris", "vote"])
def test_text_export_matches_j48(reference, name):
    X, y, expected = read_reference_case(reference, name, "j48")
    assert h.export.to_text(h.C45Classifier().fit(X, y)) in re.sub(r"\.0(?=[/)])", "", expected["text"])


@pytest.mark.parametrize("name", NOMINAL)
def test_id3_matches_weka(reference, name):
    X, y, expected = read_reference_case(reference, name, "id3")
    model = h.ID3Classifier().fit(X, y)
    expected_features = [node.get("feature") for node in list_preorder(expected["tree"])]
    assert [X.columns[column] if column >= 0 else None for column in model.tree_.feature] == expected_features
    assert predict_codes(model, X, y).tolist() == expected["predicted"]


def make_rpart_equivalent(y, expected, **overrides):
    control = expected["control"]
    estimator_class = h.DecisionTreeClassifier if y.dtype == "category" else h.DecisionTreeRegressor
    return estimator_class(
        min_samples_split=control["minsplit"],
        min_samples_leaf=control["minbucket"],
        max_depth=30,
        missing="surrogate",
        **{"pruning": CostComplexity(cp=control["cp"])} | overrides,
    )


RPART_CASES = [
    (name, variant) for name in CLASSIFICATION_TABLES + REGRESSION_TABLES for variant in ("rpart", "rpart_cp0")
]


@pytest.mark.parametrize(("name", "variant"), RPART_CASES + [(name, "rpart_full") for name in TINY])
def test_cart_with_surrogates_matches_rpart(reference, name, variant):
    X, y, expected = read_reference_case(reference, name, variant)
    is_kept = ~X.index.isin(expected["dropped_rows"])
    model = make_rpart_equivalent(y, expected).fit(X[is_kept], y[is_kept])
    assert model.get_n_leaves() == expected["leaves"]
    np.testing.assert_allclose(predict_codes(model, X, y), expected["predicted"], rtol=1e-6)
    steps = [(step["nsplit"] + 1, pytest.approx(step["cp"], abs=1e-6)) for step in expected["weakest_link"]]
    path = model.pruning_.path
    assert list(zip(path["n_leaves"][:0:-1], path["cp"][:0:-1], strict=True)) == steps


@pytest.mark.parametrize("name", ["kyphosis", "cpu", "auto-mpg", "iris"])
def test_surrogates_importances_and_cross_validation_match_rpart(reference, name):
    X, y, expected = read_reference_case(reference, name, "rpart")
    model = make_rpart_equivalent(y, expected).fit(X, y)
    actual = model.tree_.surrogates(0)
    recorded_surrogates = expected["frame"][0]["surrogates"]
    assert actual["column"].tolist() == [surrogate["feature"] for surrogate in recorded_surrogates]
    np.testing.assert_allclose(
        [actual["agreement"], actual["adjusted"]],
        [[surrogate[key] for surrogate in recorded_surrogates] for key in ("agree", "adj")],
    )
    importance = pd.Series(expected["importance"]).reindex(X.columns).fillna(0)
    np.testing.assert_allclose(model.feature_importances_, importance / importance.sum(), atol=1e-6)
    pruner = CostComplexity(min_cp=0.01, cv=np.arange(len(y)) % 10)
    path = make_rpart_equivalent(y, expected, pruning=pruner).fit(X, y).pruning_.path
    table = pd.DataFrame(expected["cptable"][::-1])
    for path_column, key in [("training_error", "rel_error"), ("held_out_error", "xerror"), ("standard_error", "xstd")]:
        np.testing.assert_allclose(path[path_column], table[key], atol=1e-6)


def assert_scores(scores, measure, expected):
    actual = dict(zip(scores["column"], scores[measure], strict=True))
    assert {name: actual[name] for name in expected} == pytest.approx(
        {name: score["exact"] for name, score in expected.items()}, abs=1e-8
    )


def test_watermelon_split_scores_match_the_textbook(reference):
    X, y, textbook = read_reference_case(reference, "watermelon-2.0", "textbook")
    model = h.ID3Classifier().fit(X, y)
    assert (entropy(y.value_counts()), gini(y.value_counts())) == pytest.approx(
        (textbook["entropy"]["exact"], textbook["gini"]["exact"])
    )
    keys = {
        "gain": "gain",
        "split_information": "split_info",
        "gain_ratio": "gain_ratio",
        "gini": "gini_index_multiway",
    }
    for measure, key in keys.items():
        assert_scores(split_scores(model, X, y), measure, textbook[key])
    clear_texture_node = model.tree_.children(0)[X["纹理"].cat.categories.get_loc("清晰")]
    assert_scores(split_scores(model, X, y, clear_texture_node), "gain", textbook["gain_within_纹理=清晰"])

    X, y, textbook = read_reference_case(reference, "watermelon-2.0-alpha", "textbook")
    assert_scores(split_scores(h.C45Classifier().fit(X, y), X, y), "gain", textbook["gain"])
    X, y, textbook = read_reference_case(reference, "watermelon-3.0", "textbook")
    for measure in ("gain", "threshold"):
        expected = {name: textbook[name][measure] for name in ("密度", "含糖率")}
        assert_scores(split_scores(h.C45Classifier().fit(X, y), X, y), measure, expected)


def test_watermelon_pruning_matches_the_textbook(reference):
    X, y, textbook = read_reference_case(reference, "watermelon-2.0-pruning", "textbook")
    train = textbook["train_rows"]
    validation = textbook["validation_rows"]
    case = textbook["as_in_book"]
    X = X[case["feature_priority"]]
    y = y.cat.reorder_categories(["是", "否"])
    assert (
        h.ID3Classifier().fit(X.loc[train], y[train]).score(X.loc[validation], y[validation])
        == case["unpruned"]["correct"] / 7
    )
    for key, params in [("pre_pruned", {"min_validation_gain": 0}), ("post_pruned_ties_cut", {"pruning": "rep"})]:
        model = h.ID3Classifier(**params).fit(X.loc[train], y[train], X_val=X.loc[validation], y_val=y[validation])
        assert (model.score(X.loc[validation], y[validation]), model.get_n_leaves()) == (case[key]["correct"] / 7, 3)


def test_loan_split_scores_match_the_textbook(reference):
    X, y, textbook = read_reference_case(reference, "loan", "textbook")
    for measure in ("gain", "gain_ratio"):
        assert_scores(split_scores(h.ID3Classifier().fit(X, y), X, y), measure, textbook[measure])
    min_ginis = {
        name: min(levels.values(), key=lambda item: item["exact"])
        for name, levels in textbook["gini_one_vs_rest"].items()
    }
    assert_scores(split_scores(h.DecisionTreeClassifier().fit(X, y), X, y), "gini", min_ginis)
