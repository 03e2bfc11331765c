"""Predictions, out-of-bag attributes and saved copies agree after a parameter of a fitted ensemble changes."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification

import hedgerow as h

X, Y = make_classification(300, 6, n_informative=4, n_classes=3, random_state=0)


def assert_same_results(actual, expected):
    np.testing.assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))
    np.testing.assert_array_equal(actual.oob_decision_function_, expected.oob_decision_function_)
    assert actual.oob_score_ == expected.oob_score_
    assert actual._model.is_hard_voting == (expected.voting == "hard")


@pytest.mark.parametrize(("first", "second"), [("soft", "hard"), ("hard", "soft")])
@pytest.mark.parametrize(
    "model",
    [
        h.RandomForestClassifier(30),
        h.RandomForestClassifier(30, max_depth=3),
        h.BaggingClassifier(n_estimators=30),
        h.BaggingClassifier(h.C45Classifier(), 30),
        h.BaggingClassifier(h.LogisticRegression(), 30),
    ],
    ids=repr,
)
def test_a_change_of_voting_equals_a_fit_with_that_voting(model, first, second, tmp_path):
    model = clone(model).set_params(oob_score=True, random_state=0, voting=first).fit(X, Y)
    expected = clone(model).set_params(voting=second).fit(X, Y)
    h.save(model, tmp_path / "before")
    h.save(model.set_params(voting=second), tmp_path / "after")
    assert_same_results(model, expected)
    assert_same_results(h.load(tmp_path / "after"), expected)
    assert_same_results(h.load(tmp_path / "before").set_params(voting=second), expected)
    assert_same_results(model.set_params(voting=first), h.load(tmp_path / "before"))


@pytest.mark.parametrize("name", ["forest", "bagging"])
def test_a_file_with_one_estimate_does_not_report_it_for_the_other_voting(name):
    model = h.load(Path(__file__).parent / "saved" / f"version1-weighted-{name}.hedgerow")
    with pytest.raises(AttributeError, match="voting='hard'"):
        _ = model.set_params(voting="hard").oob_score_
    assert 0 < model.set_params(voting="soft").oob_score_ < 1


@pytest.mark.parametrize("estimator_class", [h.RandomForestClassifier, h.BaggingClassifier])
def test_an_invalid_voting_is_rejected_after_the_fit(estimator_class):
    model = estimator_class(n_estimators=2, random_state=0).fit(X, Y)
    with pytest.raises(ValueError, match="'voting'"):
        model.set_params(voting="majority").predict(X)


def test_quantiles_use_the_fitted_parameters():
    groups = Y[:, None]
    y = 1000 * Y + X[:, 0]
    model = h.RandomForestRegressor(5, random_state=0).fit(groups, y)
    expected = model.predict_interval(groups)
    np.testing.assert_array_equal(model.set_params(criterion="poisson").predict_interval(groups), expected)
    expected = model.set_params(criterion="squared_error").fit(X, y).predict_interval(X)
    np.testing.assert_array_equal(model.set_params(bootstrap=False).predict_interval(X), expected)


@pytest.mark.parametrize("estimator_class", [h.RandomForestClassifier, h.BaggingClassifier])
def test_predicting_after_a_change_of_voting_does_not_modify_the_estimator(estimator_class):
    model = estimator_class(n_estimators=3, random_state=0).fit(X, Y).set_params(voting="hard")
    attributes = dict(vars(model))
    model.predict(X)
    assert vars(model) == attributes
    assert model._model is model._model


def test_restoring_an_edited_member_list_restores_the_out_of_bag_score():
    forest = h.RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, Y)
    expected = forest.oob_score_
    last_tree = forest.estimators_.pop()
    assert not hasattr(forest, "oob_score_")
    assert forest._model is forest._model
    forest.estimators_.append(last_tree)
    assert forest.oob_score_ == expected
