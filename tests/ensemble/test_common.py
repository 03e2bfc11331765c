"""Behavior that several kinds of ensemble share."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsClassifier

import hedgerow as h

X, Y = make_classification(600, 6, n_informative=4, n_classes=3, flip_y=0.1, random_state=0)


MEMBERS = [
    h.DecisionTreeClassifier(max_depth=4, pruning="rep"),
    h.C45Classifier(),
    h.DecisionTreeClassifier(missing="surrogate"),
    h.LogisticRegression(),
]


@pytest.mark.parametrize("member", MEMBERS, ids=repr)
def test_ensembles_of_builtin_models_fit_a_raw_frame_and_round_trip(member, penguins, tmp_path):
    frame, y = penguins
    for model in (
        h.BaggingClassifier(member, 15, max_features=0.8, random_state=0),
        h.AdaBoostClassifier(member, n_estimators=5, random_state=0),
    ):
        h.save(model.fit(frame, y), tmp_path / "model")
        assert model.score(frame, y) > 0.93
        np.testing.assert_allclose(
            h.load(tmp_path / "model").predict_proba(frame.iloc[:, ::-1]), model.predict_proba(frame)
        )


def test_bagging_lowers_variance_and_boosting_bias():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "bias_and_variance.py"))
    results = {name: example["estimate_bias_and_variance"](model, 6) for name, model in example["MODELS"].items()}
    assert results["bagged deep trees"][1] < results["deep tree"][1] / 3
    assert results["boosted stumps"][0] < results["stump"][0] / 3 < results["bagged stumps"][0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda path: h.AdaBoostClassifier().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]),
            "no better than chance",
        ),
        (lambda path: h.BaggingClassifier(bootstrap=False, oob_score=True).fit(X, Y), "leave out"),
        (lambda path: h.ExtraTreesClassifier(3).fit(X, Y).oob_importances(X, Y), "bootstrap=True"),
        (lambda path: h.RandomForestClassifier(3).fit(X, Y).oob_curve(X[::-1], Y[::-1]), "same order"),
        (lambda path: h.RandomForestRegressor(3, max_depth=3).fit(X, Y).predict_interval(X), "X_train"),
        (lambda path: h.RandomForestClassifier(3).fit(X, Y).oob_curve(X[::-1], Y), "same order"),
        (lambda path: h.RandomForestRegressor(3, bootstrap=False).fit(X, Y).predict_interval(X), "trees are identical"),
        (lambda path: h.BaggingClassifier(sklearn.tree.DecisionTreeRegressor()).fit(X, Y), "cannot use"),
        (
            lambda path: h.save(h.AdaBoostClassifier(KNeighborsClassifier(), n_estimators=2).fit(X, Y), path),
            "Use pickle",
        ),
    ],
)
def test_error_messages_name_the_cause(call, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        call(tmp_path / "model")
