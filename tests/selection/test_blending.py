"""The blend that `compare` ranks, and the derived features of its candidates."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgerow
from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.holdout import evaluate_given_rows
from hedgerow._analysis.inputs import encode_for_model, infer_encoding, make_dataset, make_evaluation_dataset
from hedgerow._selection import comparison as comparison_module
from hedgerow._selection.blending import BlendValidator, select_members
from hedgerow._selection.cross_validation import CrossValidator
from hedgerow._selection.results import Comparison, ModelScore
from hedgerow._selection.splits import make_splits
from hedgerow._table.blending import choose_sparse_blend_weights
from hedgerow._table.split_constraints import NO_CONSTRAINTS
from tests.selection.review_data import make_reviews

FAMILIES = ["linear", "cart"]


def make_complementary_data(row_count=400):
    """Return a target with a linear part and a step part, so that a linear model and a tree make unrelated errors."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 7)), columns=list("abcdefg"))
    return X, X[list("abcdef")].sum(axis=1) + 5 * (X["g"].abs() > 0.7)


def make_validator(X, y, time=None):
    dataset = make_dataset(infer_encoding(X), y, is_classification=False, time=time)
    folds, _ = make_splits(dataset, 4, seed=0)
    shared_params = {"random_state": 0, "n_jobs": 1}
    return CrossValidator(X=X, y=y, dataset=dataset, folds=folds, metric="rmse", seed=0, shared_params=shared_params)


def score_families(validator, families):
    return [validator.score_family(family, np.inf, np.inf) for family in families]


@pytest.mark.parametrize(("time", "expected_changed_folds"), [(None, [0, 2, 3]), (np.arange(400), [2, 3])])
def test_targets_of_a_fold_affect_neither_its_weights_nor_those_of_earlier_time_folds(time, expected_changed_folds):
    validator = make_validator(*make_complementary_data(), time)
    members = score_families(validator, FAMILIES)
    original = BlendValidator(validator, members).score_blend()
    linear_predictions = members[0].evaluations[1].y_pred
    tree_predictions = members[1].evaluations[1].y_pred
    for member in members:  # these targets strongly favor the tree
        member.evaluations[1] = replace(member.evaluations[1], y_true=10 * tree_predictions - 9 * linear_predictions)
    modified = BlendValidator(validator, members).score_blend()
    changed_folds = [
        index
        for index in range(4)
        if not np.array_equal(original.evaluations[index].y_pred, modified.evaluations[index].y_pred)
    ]
    assert changed_folds == expected_changed_folds


def test_last_fold_model_reproduces_the_scored_predictions():
    X, y = make_complementary_data()
    validator = make_validator(X, y)
    result = BlendValidator(validator, score_families(validator, FAMILIES)).score_blend()
    predictions = result.last_fold_fit.model.predict(X.iloc[result.last_fold_fit.test_rows])
    np.testing.assert_allclose(predictions, result.evaluations[-1].y_pred)


def test_single_fold_gives_no_blend(monkeypatch):
    def make_single_split(dataset, fold_count, seed):
        return make_splits(dataset, fold_count, seed)[0][:1], "1 fold"

    monkeypatch.setattr(comparison_module, "make_splits", make_single_split)
    comparison = hedgerow.compare(*make_complementary_data(), models=FAMILIES, blend=True, refit=False)
    assert comparison.blend is None
    assert "No blend was ranked: with only one fold" in repr(comparison)


def test_kernel_svm_and_sampled_families_are_members_only_if_best_or_allowed():
    validator = make_validator(*make_complementary_data(100))
    linear, tree, svm = score_families(validator, [*FAMILIES, "svm"])
    sampled_tree = replace(tree, entry=replace(tree.entry, sample_size=10))

    def list_names(best_family, allows_kernel_svm):
        members = select_members([linear, sampled_tree, svm], best_family, allows_kernel_svm)
        return [member.entry.name for member in members]

    assert list_names("linear", False) == ["linear"]
    assert list_names("linear", True) == list_names("svm", False) == ["linear", "svm"]
    assert list_names("cart", False) == ["linear", "cart"]


def test_classifiers_without_probabilities_are_not_members(penguins):
    comparison = hedgerow.compare(*penguins, metric="accuracy", models=["logistic", "linear-svm"], refit=False)
    assert comparison.blend is None
    assert "fewer than two of the families can be members" in repr(comparison)


def test_weights_exclude_poor_members_and_average_equal_ones():
    rng = np.random.default_rng(0)
    residuals = [scale * rng.normal(size=2000) for scale in (1, 1, 6, 30, 1e6)]
    weights = choose_sparse_blend_weights(residuals, np.square, np.ones(2000))
    np.testing.assert_allclose(weights[:2], 0.5, atol=0.1)
    assert weights[2:].tolist() == [0, 0, 0]


def make_entry(name, fold_scores, estimator):
    return ModelScore(
        name=name,
        estimator=estimator,
        score=np.mean(fold_scores),
        fold_scores=np.array(fold_scores),
        metrics={},
        fold_aucs=np.zeros(0),
        zero_probability_count=0,
    )


@pytest.mark.parametrize(
    ("blend_scores", "options", "expected"),
    [
        ([0.90, 1.91, 2.89], {}, "blend"),
        ([0.5, 2.3, 2.9], {}, "linear"),  # within two standard errors
        ([0.999, 1.999, 2.999], {}, "linear"),  # consistent but negligible
        ([0.90, 1.91, 2.89], {"has_named_families": True}, "linear"),
        ([0.5, 2.3, 2.9], {"blend_mode": True, "has_named_families": True}, "blend"),
        ([1.1, 2.1, 3.1], {"blend_mode": True}, "linear"),
    ],
)
def test_blend_is_selected_only_if_clearly_better_or_requested(blend_scores, options, expected):
    comparison = Comparison("regression", "rmse", "3 folds", [], NO_CONSTRAINTS, **{"blend_mode": "auto"} | options)
    members = [("linear", hedgerow.LinearRegression()), ("cart", hedgerow.DecisionTreeRegressor())]
    comparison.add(make_entry("linear", [1.0, 2.0, 3.0], members[0][1]))
    comparison.add(make_entry("blend", blend_scores, hedgerow.BlendRegressor(members, weights=[0.5, 0.5])))
    assert comparison.best == expected
    assert ("Selected linear" in repr(comparison)) == (expected == "linear")


def test_named_families_rank_the_blend_but_select_a_family():
    X, y = make_complementary_data()
    comparison = hedgerow.compare(X, y, models=FAMILIES)
    assert comparison.table["model"][0] == "blend"
    assert comparison.best in FAMILIES
    assert not isinstance(comparison.best_model, hedgerow.BlendRegressor)
    assert list(comparison.blend.fit(X, y).named_estimators_) == FAMILIES
    assert "blend" not in hedgerow.compare(X, y, models=FAMILIES, blend=False, refit=False).table["model"]
    with pytest.raises(ValueError, match="'blend' parameter"):
        hedgerow.compare(X, y, blend="yes")


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_commands_save_report_and_apply_the_blend(run, task):
    X, y = make_complementary_data()
    is_regression = task == "regression"
    X.assign(y=y if is_regression else y > y.median()).to_csv("data.csv", index=False)
    families = "linear,cart" if is_regression else "logistic,cart"
    command_line = f"compare data.csv --target y --models {families} --folds 3 --json"
    exit_code, stdout, _ = run(f"{command_line} --blend --output model --report report.html")
    result = json.loads(stdout)
    model = hedgerow.load("model")
    assert (exit_code, result["best"]) == (0, "blend")
    assert result["blend_weights"] == pytest.approx(dict(zip(model.named_estimators_, model.weights_, strict=True)))
    assert "The blend is the weighted mean" in Path("report.html").read_text("utf-8")
    assert f"2 members: {families.split(',')[0]} (weight" in run("show model")[1]
    assert run("predict model data.csv --output predictions.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("predictions.csv")["prediction"], model.predict(X))
    assert json.loads(run("evaluate model data.csv --json")[1])["n_rows"] == len(X)
    assert run("export model --as sql")[1].startswith("WITH")
    assert json.loads(run(f"{command_line} --no-blend")[1])["blend_weights"] == {}


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_linear_models_and_svms_use_calendar_and_text_features(task):
    X, y = make_reviews(300, seed=0)
    is_regression = task == "regression"
    for family in ["linear" if is_regression else "logistic", "linear-svm", "svm"]:
        comparison = hedgerow.compare(X, y if is_regression else y > 4.5, models=family, folds=2)
        assert set(comparison.best_model.derived_features_["kind"]) == {"calendar", "text"}
        assert comparison.winner.metrics["r2" if is_regression else "auc"] > 0.8
        assert comparison.warnings == []


def test_command_keeps_free_text_and_excludes_an_identifier(run):
    X, y = make_reviews(300, seed=0, word_count=4)
    chinese_reviews = X["review"].map(lambda text: "".join(chr(0x4E00 + ord(letter)) for letter in text))
    X.assign(评论=chinese_reviews, ticket=[f"T{index}" for index in range(300)], y=y).to_csv("data.csv", index=False)
    result = json.loads(run("compare data.csv --target y --models linear --folds 2 --json")[1])
    assert result["excluded_columns"] == ["ticket"]
    assert result["warnings"] == []


def test_training_rows_are_not_scored_out_of_bag_with_in_sample_text_scores():
    rng = np.random.default_rng(0)
    word_indices = rng.integers(600, size=(1600, 12))
    X = pd.DataFrame({"text": [" ".join(f"w{index}" for index in row) for row in word_indices]})
    y = rng.normal(size=600)[word_indices].sum(axis=1) + 3 * rng.normal(size=1600)
    forest = hedgerow.RandomForestRegressor(30, min_samples_leaf=20, random_state=0).fit(X[:800], y[:800])
    assert list(forest.derived_features_["kind"]) == ["text"]
    dataset = make_evaluation_dataset(forest, encode_for_model(forest, X[:800]), y[:800])
    evaluation, _, _ = evaluate_given_rows(forest, X[:800], y[:800], dataset)
    test_r2 = forest.score(X[800:], y[800:])
    assert Evaluation.from_model(forest, X[:800], dataset).compute_metrics()["r2"] > test_r2 + 0.2
    assert evaluation.basis == "on the rows given" or evaluation.compute_metrics()["r2"] < test_r2 + 0.05
