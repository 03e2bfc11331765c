"""Bagging, with built-in and third-party members."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.neighbors import KNeighborsClassifier

import hedgerow as h

X, Y = make_classification(600, 6, n_informative=4, n_classes=3, flip_y=0.1, random_state=0)
FRIEDMAN = make_friedman1(1500, noise=1, random_state=0)


@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"]])
def test_member_class_weight_is_keyed_by_label(labels):
    y = np.array(labels)[Y % 2]
    member = h.LogisticRegression(class_weight={labels[0]: 3})
    bagging = h.BaggingClassifier(member, 1, bootstrap=False).fit(X, y)
    np.testing.assert_allclose(bagging.predict_proba(X), member.fit(X, y).predict_proba(X), atol=1e-6)


def test_weights_set_the_sample_of_a_member_without_sample_weight():
    bagging = h.BaggingClassifier(KNeighborsClassifier(), 3, random_state=0)
    unweighted = bagging.fit(X, Y).predict_proba(X)
    for weight in (0.3, 100):
        np.testing.assert_array_equal(bagging.fit(X, Y, np.full(600, weight)).predict_proba(X), unweighted)
    assert bagging.fit(X, Y, 1 + 9 * (Y == 0)).predict_proba(X)[:, 0].mean() > 0.5
    assert {member.n_samples_fit_ for member in bagging} == {600}


def test_member_categorical_features_follow_its_columns():
    bagging = h.BaggingClassifier(h.LogisticRegression(categorical_features=[3]), 8, max_features=2, random_state=0)
    for member, columns in zip(bagging.fit(X.round(), Y), bagging.estimators_features_, strict=True):
        assert {name[:2] for name in member.term_names_ if "=" in name} == {
            f"x{n}" for n in np.flatnonzero(columns == 3)
        }


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize(
    "member", [h.DecisionTreeClassifier(max_depth=2), h.C45Classifier(), KNeighborsClassifier()], ids=repr
)
@pytest.mark.parametrize("bootstrap", [True, False])
def test_bagging_matches_separately_fitted_members(member, voting, bootstrap):
    y = np.where(np.arange(600) == 0, 3, Y)  # most samples lack this class
    params = {"max_samples": 0.4, "max_features": 4, "bootstrap": bootstrap, "bootstrap_features": bootstrap}
    model = h.BaggingClassifier(member, 25, voting=voting, oob_score=True, random_state=0, **params).fit(X, y)
    values = np.zeros((25, 600, 4))
    is_out_of_bag = np.ones((25, 600, 1))
    for index, (rows, columns) in enumerate(zip(model.estimators_samples_, model.estimators_features_, strict=True)):
        assert (len(rows), len(set(rows)) < 240) == (240, bootstrap)
        estimator = model.estimators_[index]
        if not isinstance(member, h.C45Classifier):  # it counts the classes and columns of the whole table
            np.testing.assert_array_equal(
                estimator.predict(X[:, columns]), clone(member).fit(X[rows][:, columns], y[rows]).predict(X[:, columns])
            )
        values[index][:, estimator.classes_] = estimator.predict_proba(X[:, columns])
        is_out_of_bag[index, rows] = 0
    values = values if voting == "soft" else np.eye(4)[values.argmax(axis=2)]
    np.testing.assert_allclose(model.predict_proba(X), values.mean(axis=0), atol=1e-12)
    np.testing.assert_allclose(
        model.oob_decision_function_, (values * is_out_of_bag).sum(axis=0) / is_out_of_bag.sum(axis=0), atol=1e-12
    )
    assert model.oob_curve(X, y)["error"][-1] == pytest.approx(1 - model.oob_score_)


def test_warm_start_matches_one_fit_for_any_thread_count():
    cold = h.BaggingRegressor(n_estimators=8, max_features=0.5, warm_start=True, random_state=0, n_jobs=1).fit(
        *FRIEDMAN
    )
    warm = clone(cold).set_params(n_estimators=3, n_jobs=3).fit(*FRIEDMAN).set_params(n_estimators=8).fit(*FRIEDMAN)
    np.testing.assert_array_equal(warm.predict(FRIEDMAN[0]), cold.predict(FRIEDMAN[0]))


def test_bagged_trees_divide_importance_between_duplicate_columns():
    model = h.BaggingClassifier(n_estimators=20, random_state=0).fit(X[:, [0, 0]], Y)
    assert np.mean([member.feature_importances_[1] for member in model]) == pytest.approx(0.5, abs=0.1)
