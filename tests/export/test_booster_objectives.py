"""Exports of boosters with log links, offsets, several quantiles, users' losses and ranking agree with `predict`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import FixedThresholdClassifier

import hedgerow
from tests.export.engines import ENGINES, SQL_ENGINES, check_export, run_export
from tests.export.random_models import compute_squared_error_derivatives

ROW_COUNT = 150


def make_regressor(**parameters):
    return hedgerow.GradientBoostingRegressor(n_estimators=4, learning_rate=0.5, random_state=0, **parameters)


def make_classifier(**parameters):
    return hedgerow.GradientBoostingClassifier(n_estimators=4, learning_rate=0.5, random_state=0, **parameters)


POISSON = make_regressor(loss="poisson", exposure_column="years")
OFFSET_CLASSIFIER = make_classifier(offset_column="prior")
EXPOSURE_MODELS = {
    "poisson": POISSON,
    "gamma": make_regressor(loss="gamma", exposure_column="years"),
    "tweedie with both columns": make_regressor(loss="tweedie", exposure_column="years", offset_column="prior"),
    "init": make_regressor(loss="poisson", init=POISSON),
    "blend": hedgerow.BlendRegressor([("counts", POISSON), ("ridge", hedgerow.Ridge())], weights=[1, 1]),
    "median of members": hedgerow.AdaBoostRegressor(POISSON, n_estimators=3, random_state=0),
    "transformed target": TransformedTargetRegressor(POISSON, func=np.log1p, inverse_func=np.expm1),
}
OFFSET_REGRESSORS = {
    "squared error": make_regressor(offset_column="prior"),
    "quantiles": make_regressor(loss="quantile", alpha=[0.1, 0.5, 0.9], offset_column="prior"),
    "ranker": hedgerow.GradientBoostingRanker(n_estimators=4, offset_column="prior", random_state=0),
}
OFFSET_CLASSIFIERS = {
    "log loss": OFFSET_CLASSIFIER,
    "calibrated": CalibratedClassifierCV(OFFSET_CLASSIFIER, cv=2),
    "threshold": FixedThresholdClassifier(OFFSET_CLASSIFIER, threshold=0.3),
    "hard voting": VotingClassifier([("booster", OFFSET_CLASSIFIER)]),
}
MODELS = {
    **EXPOSURE_MODELS,
    **OFFSET_REGRESSORS,
    **OFFSET_CLASSIFIERS,
    "two quantiles": make_regressor(loss="quantile", alpha=[0.49, 0.5]),
    "six close quantiles": make_regressor(loss="quantile", alpha=[0.4, 0.44, 0.48, 0.52, 0.56, 0.6], subsample=0.5),
    "quantiles with init": make_regressor(loss="quantile", alpha=[0.2, 0.8], init=hedgerow.Ridge()),
    "user's regression loss": make_regressor(loss=compute_squared_error_derivatives),
    "user's classification loss": make_classifier(loss=compute_squared_error_derivatives),
}


def make_policies(seed):
    """Return a frame with an exposure and an offset, and positive amounts."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.normal(size=ROW_COUNT)),
            "region": rng.choice(["north", "south", "east"], ROW_COUNT),
            "years": rng.uniform(0.1, 3, ROW_COUNT),
            "prior": rng.normal(size=ROW_COUNT) / 3,
        }
    )
    log_rate = X["age"].fillna(1) / 2 + (X["region"] == "east") + X["prior"] + rng.normal(size=ROW_COUNT) / 2
    return X, X["years"] * np.exp(log_rate)


@cache
def fit_model(name):
    X, y = make_policies(0)
    model = clone(MODELS[name])
    if name == "ranker":
        return model.fit(X, y.clip(upper=4).round(), groups=np.arange(ROW_COUNT) // 10)
    return model.fit(X, (y > y.median()).astype(int) if is_classifier(model) else y)


def check_missing_results(engine, model, column, invalid_values):
    """Assert that the results are missing for exactly those rows that have one of `invalid_values` in `column`."""
    X = make_policies(1)[0][:8].copy()
    invalid_count = len(invalid_values)
    X.loc[: invalid_count - 1, column] = invalid_values
    for row in range(invalid_count):
        with pytest.raises(ValueError, match="Every row needs"):
            model.predict(X[row : row + 1])

    predictions, probabilities = run_export(engine, model, X)

    results = np.hstack([predictions, probabilities]) if is_classifier(model) else predictions
    assert pd.isna(results[:invalid_count]).all()
    np.testing.assert_allclose(predictions[invalid_count:].astype(float).squeeze(), model.predict(X[invalid_count:]))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", MODELS)
def test_export_matches_predict(name, engine):
    check_export(engine, fit_model(name), make_policies(1)[0])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", EXPOSURE_MODELS)
def test_a_missing_zero_or_negative_exposure_gives_a_missing_prediction(name, engine):
    check_missing_results(engine, fit_model(name), "years", [np.nan, 0.0, -0.0, -2.0])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", OFFSET_REGRESSORS)
def test_a_missing_offset_gives_a_missing_prediction(name, engine):
    check_missing_results(engine, fit_model(name), "prior", [np.nan])


@pytest.mark.parametrize("engine", SQL_ENGINES)
@pytest.mark.parametrize("name", OFFSET_CLASSIFIERS)
def test_a_missing_offset_gives_no_label_in_sql(name, engine):
    check_missing_results(engine, fit_model(name), "prior", [np.nan])


@pytest.mark.parametrize("name", OFFSET_CLASSIFIERS)
def test_a_missing_offset_fails_an_onnx_classifier(name):
    with pytest.raises(Exception, match="every row needs an offset"):  # onnxruntime's errors have no other base class
        run_export("onnx", fit_model(name), make_policies(1)[0].assign(prior=np.nan))
