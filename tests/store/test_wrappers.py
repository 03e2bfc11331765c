"""scikit-learn's wrappers are saved without a pickle, and load with the same results."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

import hedgerow
from hedgerow._serialization.archive import read_archive, write_archive
from tests.wrapped_models import RIDGE, TREE, WRAPPER_NAMES, fit_to_table, fit_wrapper, make_table, make_test_rows

FROZEN_DIRECTORY = Path(__file__).parent / "saved_wrappers"
X = np.random.default_rng(0).normal(size=(40, 2))
Y = np.arange(40) % 2


def save_and_load(model, directory):
    hedgerow.save(model, directory / "model.hedgerow")
    return hedgerow.load(directory / "model.hedgerow")


def list_fitted_attributes(model):
    return {name for name in vars(model) if name.endswith("_") and not name.startswith("_")}


@pytest.mark.parametrize("name", WRAPPER_NAMES)
def test_a_loaded_wrapper_has_the_same_results(name, tmp_path):
    model = fit_wrapper(name)
    loaded = save_and_load(save_and_load(model, tmp_path), tmp_path)
    assert type(loaded) is type(model)
    assert list_fitted_attributes(loaded) >= list_fitted_attributes(model)
    for method in ("predict", "predict_proba", "decision_function"):
        assert hasattr(loaded, method) == hasattr(model, method)
        if hasattr(model, method):
            np.testing.assert_array_equal(*(getattr(item, method)(make_test_rows()) for item in (loaded, model)))
    assert repr(loaded) == repr(model) or "<not saved>" in repr(loaded)


@pytest.mark.parametrize("name", ["calibration without an ensemble", "frozen calibration", "soft voting"])
def test_a_loaded_wrapper_refits_as_the_original(name, tmp_path):
    model = fit_wrapper(name)
    refits = [fit_to_table(item, len(model.classes_), seed=3) for item in (model, save_and_load(model, tmp_path))]
    np.testing.assert_array_equal(*(item.predict_proba(make_test_rows()) for item in refits))


def test_a_frozen_estimator_is_stored_once(tmp_path):
    loaded = save_and_load(fit_wrapper("frozen calibration"), tmp_path)
    assert loaded.estimator is loaded.calibrated_classifiers_[0].estimator


def test_a_loaded_search_has_its_results_and_scorers(tmp_path):
    grid = [{"max_depth": [1, None]}, {"criterion": ["entropy"]}]
    search = GridSearchCV(TREE, grid, scoring=["accuracy", "roc_auc"], refit="roc_auc", cv=2).fit(X, Y)
    loaded = save_and_load(search, tmp_path)
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.cv_results_), pd.DataFrame(search.cv_results_), check_like=True)
    assert (loaded.best_params_, loaded.best_score_) == (search.best_params_, search.best_score_)
    assert loaded.score(X, Y) == search.score(X, Y)


@pytest.mark.parametrize("parameters", [{"scoring": lambda model, X, y: 0.0}, {"refit": lambda results: 0}])
def test_an_omitted_function_is_never_silently_replaced(parameters, tmp_path):
    loaded = save_and_load(GridSearchCV(TREE, {"max_depth": [1, 2]}, cv=2, **parameters).fit(X, Y), tmp_path)
    with pytest.raises(ValueError, match=f"'{next(iter(parameters))}' parameter.*<not saved>"):
        clone(loaded).fit(X, Y)
    if "scoring" in parameters:
        with pytest.raises(ValueError, match="scoring was a function"):
            loaded.score(X, Y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (VotingClassifier([("a", TREE), ("b", GaussianNB())]), "this GaussianNB is not one"),
        (TransformedTargetRegressor(RIDGE, func=lambda y: y, inverse_func=lambda y: y), "inverse_func is numpy.exp"),
        (GridSearchCV(TREE, {}, refit=False, cv=2), "refit=False"),
    ],
)
def test_an_unsupported_wrapper_is_rejected_and_writes_no_file(model, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        hedgerow.save(model.fit(X, Y), tmp_path / "model.hedgerow")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "keys", "value"),
    [
        ("log target", ["estimator"], "Pipeline"),
        ("log target", ["estimator"], "KFold"),
        ("log target", ["members"], []),
        ("log target", ["state", "transformer", "inverse_func", "name"], "eval"),
        ("log target", ["state", "transformer", "inverse_func", "name"], "log"),
        ("grid search", ["state", "attributes", "predict"], 1),
        ("soft voting", ["parameters", "weights"], {"type": "constant", "value": [1, 1, np.nan]}),
        ("soft voting", ["state", "classes"], np.arange(2)),
        ("tuned threshold", ["state", "threshold"], np.nan),
        ("tuned threshold", ["state", "positive_label"], "unknown"),
        ("sigmoid SVC 3", ["state", "folds", 0, "calibrators"], [np.ones(2)]),
        ("isotonic LinearSVC 2", ["state", "folds", 0, "calibrators"], [np.array([[1.0, 0], [0, 1]])]),
    ],
)
def test_a_damaged_wrapper_is_rejected(name, keys, value, tmp_path):
    path = tmp_path / "model.hedgerow"
    hedgerow.save(fit_wrapper(name), path)
    with path.open("rb") as file:
        document = read_archive(file)
    container = document
    for key in keys[:-1]:
        container = container[key]
    container[keys[-1]] = value
    with path.open("wb") as file:
        write_archive(file, document)
    with pytest.raises(hedgerow.ModelFileError):
        hedgerow.load(path)


def test_frozen_files_keep_their_results():
    """A release of scikit-learn that reads a calibrator's coefficients differently fails here. Never rewrite a file."""
    with np.load(FROZEN_DIRECTORY / "results.npz") as results:
        assert set(results) == {"X"} | {path.stem for path in FROZEN_DIRECTORY.glob("*.hedgerow")}
        for name in set(results) - {"X"}:
            model = hedgerow.load(FROZEN_DIRECTORY / f"{name}.hedgerow")
            actual = np.column_stack(
                [
                    getattr(model, method)(results["X"])
                    for method in ("predict", "predict_proba")
                    if hasattr(model, method)
                ]
            )
            np.testing.assert_allclose(actual, results[name], rtol=1e-10)


def test_the_commands_read_a_wrapper(run):
    table = make_table(0)[0][["size", "weight", "shop"]]
    y = np.where(table["weight"] + table["size"].fillna(0) > 0, "yes", "no")
    model = clone(fit_wrapper("nested")).fit(table, y)
    hedgerow.save(model, "model.hedgerow")
    table.assign(label=y).to_csv("table.csv", index=False)

    predictions = pd.read_csv(io.StringIO(run("predict model.hedgerow table.csv --probabilities")[1]))

    np.testing.assert_array_equal(predictions["prediction"], model.predict(table))
    np.testing.assert_allclose(predictions["probability_yes"], model.predict_proba(table)[:, 1])
    assert "accuracy" in run("evaluate model.hedgerow table.csv")[1]
    assert "with 4 estimators" in run("show model.hedgerow")[1]
    assert run("export model.hedgerow --as sql")[1] == hedgerow.export.to_sql(model, "data") + "\n"
