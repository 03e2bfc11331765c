"""Exports of scikit-learn's wrappers give the wrapper's own results."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hedgerow
from hedgerow.export import to_onnx, to_sql
from tests import wrapped_models
from tests.derived_tables import ALL_KINDS, make_derived_table, make_labels
from tests.export.engines import ENGINES, check_export
from tests.wrapped_models import LOGISTIC, RIDGE, TREE, WRAPPER_NAMES, fit_to_table, fit_wrapper, make_test_rows

X = np.random.default_rng(0).normal(size=(40, 2))
Y = np.arange(40) % 2


class CustomThresholdClassifier(FixedThresholdClassifier):
    pass


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", WRAPPER_NAMES)
def test_export_matches_the_wrapper(name, engine):
    model = fit_wrapper(name)
    assert len(set(model.predict(make_test_rows()))) > 1
    check_export(engine, model, make_test_rows())


@pytest.mark.parametrize("engine", ENGINES)
def test_each_fold_derives_its_own_features(engine):
    X, y = make_derived_table()
    model = CalibratedClassifierCV(hedgerow.LogisticRegression(alpha=0.01, derived_features=ALL_KINDS), cv=2)
    check_export(engine, model.fit(X, make_labels(y, 2)), make_derived_table(1, 30)[0])


@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("class_count", [3, 4])
def test_a_fold_may_lack_a_class(class_count, engine):
    y = np.arange(40) % class_count
    folds = [(np.flatnonzero(y != 1), np.arange(40))]
    check_export(engine, CalibratedClassifierCV(LOGISTIC, cv=folds).fit(X, y), X)


@pytest.mark.parametrize("engine", ENGINES)
def test_calibrated_values_that_are_all_zero_become_uniform(engine):
    model = CalibratedClassifierCV(TREE, method="isotonic", cv=2).fit(X, np.arange(40) % 3)
    for calibrator in model.calibrated_classifiers_[0].calibrators:
        calibrator.fit([0.0, 1.0], [0.0, 0.0])
    check_export(engine, model, X)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_transformed_target_may_have_several_columns(engine):
    check_export(engine, wrapped_models.make_log_regressor(RIDGE).fit(X, np.exp(X)), X)


def test_a_calibrated_kernel_svm_matches_in_onnx():
    check_export("onnx", fit_to_table(CalibratedClassifierCV(hedgerow.SVC(), cv=2), 3), make_test_rows())


@pytest.mark.parametrize("export", [to_onnx, lambda model: to_sql(model, "t")], ids=["onnx", "sql"])
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (VotingClassifier([("a", TREE), ("b", GaussianNB())]), "not a GaussianNB from sklearn"),
        (GridSearchCV(make_pipeline(StandardScaler(), TREE), {}, cv=2), "not a Pipeline"),
        (CustomThresholdClassifier(TREE), "not a CustomThresholdClassifier"),
        (GridSearchCV(TREE, {}, refit=False, cv=2), "refit=False"),
        (TransformedTargetRegressor(RIDGE, transformer=StandardScaler()), "inverse_func.*StandardScaler"),
        (TransformedTargetRegressor(RIDGE, func=np.negative, inverse_func=np.negative), "inverse_func is numpy.exp"),
    ],
)
def test_an_unsupported_wrapper_is_rejected_with_the_reason(export, model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        export(model.fit(X, Y))


@pytest.mark.parametrize(
    "model", [CalibratedClassifierCV(TREE), FixedThresholdClassifier(TREE), GridSearchCV(TREE, {})]
)
def test_an_unfitted_wrapper_is_rejected(model):
    with pytest.raises(NotFittedError):
        to_sql(model, "t")


def test_frozen_members_must_have_the_same_columns():
    table, y = wrapped_models.make_table(0)
    reordered = FrozenEstimator(hedgerow.Ridge().fit(table[table.columns[::-1]], y))
    with pytest.raises(ValueError, match="same columns, in the same order"):
        to_sql(VotingRegressor([("a", RIDGE), ("b", reordered)]).fit(table, y), "t")
