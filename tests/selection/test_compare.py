"""`hedgerow.compare` and the `compare` subcommand."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import cross_val_score

import hedgerow
from hedgerow._analysis.inputs import infer_encoding, make_dataset
from hedgerow._registry import MODELS
from hedgerow._selection.splits import make_splits


def compare_without_warnings(*arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return hedgerow.compare(*arguments, **options)


def test_every_family_is_scored_or_skipped(penguins):
    X, y = penguins
    reported_families = []
    comparison = hedgerow.compare(pl.from_pandas(X), y, callback=lambda _, name: reported_families.append(name))
    assert reported_families == [name for name in MODELS if name != "linear"]
    assert {*comparison.table["model"], *comparison.skipped} == {*reported_families, "blend", "constant"}
    assert list(comparison.skipped) == ["id3"]
    assert (np.diff(comparison.table["log-loss"]) >= 0).all()
    assert comparison.best in comparison.table["model"][: 2 if comparison.table["model"][0] == "blend" else 1]
    assert comparison.best_model.score(X, y) > 0.97
    assert comparison.warnings == []


@pytest.mark.parametrize(
    ("metric", "scoring"), [("accuracy", "accuracy"), ("log-loss", "neg_log_loss"), ("auc", "roc_auc_ovr")]
)
def test_fold_scores_match_scikit_learn(penguins, metric, scoring):
    X = penguins[0][["sex", "bill_depth_mm"]]
    y = penguins[1]
    comparison = hedgerow.compare(X, y, metric=metric, models=["logistic", "forest"], blend=False, refit=False)
    folds, _ = make_splits(make_dataset(infer_encoding(X), y, is_classification=True), 5, seed=0)
    for entry in comparison.entries:
        estimator = DummyClassifier() if entry.estimator is None else entry.estimator
        expected = np.abs(cross_val_score(estimator, X, y, cv=folds, scoring=scoring))
        np.testing.assert_allclose(entry.fold_scores, expected)


def test_regression_with_large_targets_and_sparse_input():
    X = np.random.default_rng(0).normal(size=(300, 3))
    comparison = hedgerow.compare(
        sparse.csr_array(X), 1e6 * (X @ [1, 1, 1]), metric="r2", models=["linear", "svm", "linear-svm", "c45"]
    )
    assert (comparison.table["r2"][:3] > 0.9).all()
    assert comparison.skipped == {"c45": "it does not support regression."}


def test_groups_prevent_scoring_by_memorization():
    rng = np.random.default_rng(0)
    person = np.arange(600) // 6
    X = pd.DataFrame({"person": person, "height": rng.random(100)[person], "age": rng.random(100)[person]})
    y = rng.integers(2, size=100)[person]
    scores = [
        entry.metrics["accuracy"]
        for groups in (None, person)
        for entry in compare_without_warnings(X[["height", "age"]], y, models="forest", groups=groups).entries
        if entry.estimator is not None
    ]
    assert max(scores) < 0.65
    assert compare_without_warnings(X, y, models="cart", groups="person").best_model.n_features_in_ == 2


def test_fold_that_lacks_class_does_not_inflate_score():
    X = np.random.default_rng(0).random((300, 1))
    y = np.arange(300) < 3
    comparison = hedgerow.compare(X, y, metric="balanced-accuracy", models="logistic")
    assert comparison.table["balanced-accuracy"].tolist() == [0.5, 0.5]
    assert "only 3 have" in repr(hedgerow.compare(X, y, metric="auc", models="logistic"))


@given(st.lists(st.integers(0, 9), min_size=4, max_size=60).filter(lambda times: len(set(times)) > 3))
def test_time_folds_train_only_on_earlier_rows(times):
    times = np.array(times)
    dataset = make_dataset(infer_encoding(times[:, None]), 1.0 * times, is_classification=False, time=times)
    folds, _ = make_splits(dataset, 3, seed=0)
    assert all(times[training_rows].max() < times[test_rows].min() for training_rows, test_rows in folds)
    assert sorted(np.concatenate([folds[0][0], *(test_rows for _, test_rows in folds)])) == list(range(len(times)))


def test_identifiers_and_leaks_give_warnings(penguins):
    X, y = penguins
    X = X.assign(
        row=np.random.default_rng(0).permutation(344),
        tag=[f"p{n}" for n in range(344)],
        code=y.str[:2],
        late=np.where(y == "Gentoo", np.nan, y.str.len()),
    )
    with pytest.warns(UserWarning, match="Column") as recorded_warnings:
        comparison = hedgerow.compare(X, y, models="cart")
    assert [text.split("'")[1] for text in comparison.warnings] == ["row", "tag", "code", "late"]
    assert len(recorded_warnings) == 4


def test_time_budget_reports_sampled_and_skipped_families():
    X = np.random.default_rng(0).normal(size=(6000, 3))
    comparison = hedgerow.compare(X, X.sum(axis=1) > 0, models=["logistic", "forest"], time_budget=1e-6)
    assert "logistic was fitted on samples of 2,000 rows, to fit the time budget." in repr(comparison)
    assert comparison.skipped == {"forest": "the time budget was exceeded."}


def test_compare_subcommand_writes_json_model_and_report(run, penguins):
    X, y = penguins
    X.assign(kind=y, w=np.arange(344) % 3).to_csv("data.csv", index=False)
    command_line = "compare data.csv --target kind --models cart,logistic --time year --folds 2 --weight w"
    exit_code, stdout, stderr = run(f"{command_line} --json --output model --report report.html")
    comparison = json.loads(stdout)
    assert (exit_code, comparison["best"], [len(model["fold_scores"]) for model in comparison["models"]]) == (
        0,
        "logistic",
        [2, 2, 2, 2],
    )
    assert "cart        log-loss" in stderr
    expected = hedgerow.LogisticRegression(standardize=True).fit(X.drop(columns="year"), y, np.arange(344) % 3)
    np.testing.assert_allclose(hedgerow.load("model").coef_, expected.coef_)
    assert "Model comparison" in Path("report.html").read_text("utf-8")
    assert "standard_error" in run(command_line)[1]
    message_by_options = {
        "--metric rmse": "not defined for classification",
        "--models oak": "'oak'",
        "--groups sex": "row 4 has no value",
    }
    for options, message in message_by_options.items():
        assert message in run(f"compare data.csv --target kind {options}")[2]
