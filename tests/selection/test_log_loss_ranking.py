"""`compare` ranks classifiers by log loss, and every family gives probabilities."""

import json
import sqlite3

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import hedgerow
from hedgerow._selection.calibration import fit_softmax


def make_imbalanced_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"rate": rng.uniform(0.05, 0.3, row_count), "income": rng.lognormal(11, 0.5, row_count)})
    return X, rng.random(row_count) < 2.5 * X["rate"].to_numpy() ** 2


def test_models_beat_the_constant_on_a_rare_class():
    comparison = hedgerow.compare(*make_imbalanced_data(3000), models=["logistic", "cart", "linear-svm", "svm"])
    assert (comparison.metric, comparison.skipped) == ("log-loss", {})
    table = pd.DataFrame(comparison.table).set_index("model")
    assert (table.loc[["logistic", "cart", "linear-svm"], "log-loss"] < 0.95 * table.loc["constant", "log-loss"]).all()
    assert table.loc["svm", "log-loss"] < 1.02 * table.loc["constant", "log-loss"]
    for model in json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["models"]:
        for name in ("log-loss", "auc", "accuracy"):
            assert model["metrics"][name] == table.loc[model["model"], name]


def test_secondary_metrics_equal_those_of_their_own_ranking():
    X, y = make_imbalanced_data(500)
    table = pd.DataFrame(hedgerow.compare(X, y, models="logistic").table).set_index("model")
    for metric in ("auc", "accuracy"):
        assert table.loc["logistic", metric] == hedgerow.compare(X, y, models="logistic", metric=metric).winner.score


def test_notes_distinguish_overconfident_from_uninformative_models():
    X, y = make_imbalanced_data(3000)
    text = repr(hedgerow.compare(X, y, models="bagging", refit=False))
    assert "got probability 0" in text
    assert "bagging ranked the rows better than chance" in text
    assert "No model beats" in repr(hedgerow.compare(X[["income"]], y, models="bagging", refit=False))


@pytest.mark.parametrize("family", ["svm", "linear-svm"])
@pytest.mark.parametrize("class_count", [2, 12])
def test_best_svm_is_calibrated_and_saves_and_exports(family, class_count, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2600, 3)), columns=list("abc"))
    logits = X.to_numpy() @ rng.normal(size=(3, class_count))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    hedgerow.save(hedgerow.compare(X[:600], y[:600], models=family, folds=2).best_model, tmp_path / "model")
    model = hedgerow.load(tmp_path / "model")
    optimal_loss = log_loss(y[600:], special.softmax(logits[600:], axis=1))
    assert log_loss(y[600:], model.predict_proba(X[600:])) < 1.2 * optimal_loss
    if family == "svm":
        assert hedgerow.export.to_onnx(model)
    else:
        database = sqlite3.connect(":memory:")
        X[:50].to_sql("t", database)
        actual = pd.read_sql(hedgerow.export.to_sql(model, "t"), database).filter(like="probability")
        database.close()
        np.testing.assert_allclose(actual, model.predict_proba(X[:50]), atol=1e-9)


def test_linear_svm_is_calibrated_out_of_fold():
    """The SVM separates these training rows, so calibration on its own scores would be overconfident."""
    rng = np.random.default_rng(0)
    comparison = hedgerow.compare(rng.normal(size=(150, 200)), np.arange(150) % 2, models="linear-svm", refit=False)
    assert comparison.winner.score < 0.8


def test_linear_svm_takes_a_class_of_one_row():
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = np.append(2, X[1:, 0] > 0)
    assert hedgerow.compare(X, y, models="linear-svm").best_model.predict_proba(X).shape == (60, 3)


def test_two_class_softmax_is_logistic_regression_on_the_score():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=5000)
    y = (scores + rng.logistic(size=5000) > 1).astype(int)
    weights = rng.random(5000)
    scale, offsets = fit_softmax(np.column_stack([-scores, scores]), y, weights)
    expected = LogisticRegression(C=1e9).fit(scores[:, None], y, weights)
    assert [2 * scale, offsets[1] - offsets[0]] == pytest.approx([*expected.coef_[0], *expected.intercept_], abs=0.01)
