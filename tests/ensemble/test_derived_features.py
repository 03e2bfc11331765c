"""Derived features in bagging, AdaBoost, warm starts and the tools that read the training set again."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import hedgerow
from hedgerow.pruning import CostComplexity
from tests import oracle
from tests.derived_tables import ALL_KINDS, get_derived_kinds, make_derived_table, make_labels

X, TARGETS = make_derived_table()
LABELS = make_labels(TARGETS, 3)
X_NEW, NEW_TARGETS = make_derived_table(1, 100)
META_ENSEMBLE_CLASSES = [hedgerow.BaggingRegressor, hedgerow.AdaBoostRegressor]


@pytest.mark.parametrize("ensemble_class", META_ENSEMBLE_CLASSES)
def test_parameter_of_ensemble_equals_parameter_of_tree(ensemble_class):
    def fit_ensemble(tree_kinds, ensemble_kinds):
        tree = hedgerow.DecisionTreeRegressor(max_depth=4, derived_features=tree_kinds)
        return ensemble_class(tree, n_estimators=5, derived_features=ensemble_kinds, random_state=0).fit(X, TARGETS)

    model = fit_ensemble(None, "auto")
    plain_model = fit_ensemble(None, None)

    assert get_derived_kinds(model) == {"calendar", "text"}
    assert not get_derived_kinds(plain_model)
    assert not get_derived_kinds(fit_ensemble("auto", []))
    np.testing.assert_array_equal(model.predict(X_NEW), fit_ensemble("auto", None).predict(X_NEW))
    assert model.score(X_NEW, NEW_TARGETS) > plain_model.score(X_NEW, NEW_TARGETS) + 0.3


@pytest.mark.parametrize("ensemble_class", META_ENSEMBLE_CLASSES)
def test_parameter_of_ensemble_is_rejected_for_other_members(ensemble_class):
    with pytest.raises(ValueError, match=r"derived_features of .* Set it on the estimator itself"):
        ensemble_class(hedgerow.Ridge(), derived_features="auto").fit(X, TARGETS)


@pytest.mark.parametrize("max_features", [4, 7])
def test_bagged_trees_take_their_own_input_columns(max_features):
    model = hedgerow.BaggingRegressor(max_features=max_features, derived_features=ALL_KINDS, random_state=0)
    model.fit(X, TARGETS)
    predictions = []
    for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        assert len(columns) == member.n_features_in_ == len(member.feature_importances_) == max_features
        assert ("text_score(review)" in member.derived_features_["name"]) == ("review" in X.columns[columns])
        predictions.append(member.predict(X_NEW.iloc[:, columns]))
    np.testing.assert_allclose(np.mean(predictions, axis=0), model.predict(X_NEW))


def test_adaboost_attributes_refer_to_input_columns():
    model = hedgerow.AdaBoostClassifier(n_estimators=10, derived_features="auto").fit(X, LABELS)
    assert X.columns[model.feature_importances_.argmax()] == "review"
    np.testing.assert_array_equal(model.estimators_[0].predict(X_NEW), next(model.staged_predict(X_NEW)))
    assert model.row_weights(X, LABELS, 10).sum() == pytest.approx(1)


def test_forest_is_the_mean_of_its_estimators():
    forest = hedgerow.RandomForestRegressor(4, random_state=0).fit(X, TARGETS)
    predictions = [tree.predict(X_NEW) for tree in forest.estimators_]
    np.testing.assert_allclose(np.mean(predictions, axis=0), forest.predict(X_NEW))
    del forest.estimators_[1:]
    np.testing.assert_array_equal(forest.predict(X_NEW), predictions[0])


@pytest.mark.parametrize(
    "model",
    [
        hedgerow.RandomForestClassifier(class_weight="balanced_subsample"),
        hedgerow.BaggingClassifier(max_features=6),
        hedgerow.GradientBoostingClassifier(subsample=0.8),
    ],
    ids=lambda model: type(model).__name__,
)
def test_warm_start_equals_one_longer_fit(model):
    weights = np.arange(len(X)) % 4
    model = clone(model).set_params(derived_features=ALL_KINDS, random_state=0)
    expected = clone(model).set_params(n_estimators=6).fit(X, LABELS, weights)

    model.set_params(n_estimators=2, warm_start=True).fit(X, LABELS, weights)
    model.set_params(n_estimators=6).fit(X.iloc[:, ::-1].assign(unused=1), LABELS, weights)

    assert get_derived_kinds(model) >= {"text", "linear"}
    np.testing.assert_allclose(model.predict_proba(X_NEW), expected.predict_proba(X_NEW), rtol=1e-12)


def test_warm_start_on_other_rows_keeps_the_features():
    forest = hedgerow.RandomForestRegressor(2, warm_start=True, random_state=0).fit(X, TARGETS)
    schema = forest._model.schema
    forest.set_params(n_estimators=4).fit(X_NEW, NEW_TARGETS)
    assert len(forest) == 4
    assert forest._model.schema == schema


def test_linear_warm_start_derives_anew():
    model = hedgerow.Lasso(0.01, derived_features="auto", warm_start=True).fit(X_NEW, NEW_TARGETS)
    assert model.fit(X, TARGETS)._model.schema == clone(model).fit(X, TARGETS)._model.schema


@pytest.mark.parametrize("model_class", [hedgerow.RandomForestRegressor, hedgerow.BaggingRegressor])
def test_oob_curve_ends_at_the_error_of_the_fit(model_class):
    model = model_class(n_estimators=25, oob_score=True, derived_features=ALL_KINDS, random_state=0).fit(X, TARGETS)
    assert model.oob_curve(X, TARGETS)["error"][-1] == pytest.approx(np.mean((model.oob_prediction_ - TARGETS) ** 2))


def test_oob_tools_need_the_targets_of_the_text_scores():
    weights = 1 + np.arange(len(X)) % 3
    forest = hedgerow.RandomForestClassifier(3, class_weight="balanced", random_state=0).fit(X, LABELS, weights)
    assert len(forest.oob_curve(X, LABELS, weights)["error"]) == 3
    with pytest.raises(ValueError, match="must be the training rows"):
        forest.oob_curve(X, np.random.default_rng(0).permutation(LABELS), weights)
    with pytest.raises(ValueError, match="scores that the members were fitted to cannot be reproduced"):
        forest.oob_curve(X, LABELS, weights * (np.arange(len(X)) < 8))


@pytest.mark.parametrize("missing", ["best", "surrogate"])
def test_oob_importances_credit_input_columns(missing):
    frame = X.assign(noise=np.random.default_rng(0).normal(size=len(X)))
    tree = hedgerow.DecisionTreeRegressor(missing=missing, min_samples_leaf=5, derived_features=ALL_KINDS)
    summary = hedgerow.BaggingRegressor(tree, 10, random_state=0).fit(frame, TARGETS).oob_importances(frame, TARGETS)
    importances = pd.Series(summary["importance"], summary["column"])

    assert importances.index.tolist() == frame.columns.tolist()
    assert importances[["review", "sold", "area"]].min() > 0.5
    assert abs(importances["noise"]) < 0.15


def test_quantiles_from_training_set_equal_quantiles_from_leaves():
    forest = hedgerow.RandomForestRegressor(5, random_state=0).fit(X, TARGETS)
    actual = forest.predict_quantiles(X_NEW, [0.1, 0.9], X_train=X, y_train=TARGETS)
    np.testing.assert_allclose(actual, forest.predict_quantiles(X_NEW, [0.1, 0.9]))


@pytest.mark.parametrize("has_validation_set", [False, True])
def test_pruning_after_fit_equals_pruning_in_fit(has_validation_set):
    validation = {"X_val": X_NEW, "y_val": make_labels(NEW_TARGETS, 3)} if has_validation_set else {}
    tree = hedgerow.DecisionTreeClassifier(derived_features="auto", class_weight={0: 2}, random_state=0)
    expected = clone(tree).set_params(pruning=CostComplexity()).fit(X, LABELS, **validation)

    pruned = CostComplexity().prune(tree.fit(X, LABELS), X, LABELS, **validation)

    assert 1 < pruned.get_n_leaves() < tree.get_n_leaves()
    assert oracle.have_same_trees(pruned, expected)
