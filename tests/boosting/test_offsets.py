"""`exposure_column` and `offset_column`, and the domains of the losses with a log link."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import hedgerow
from hedgerow import GradientBoostingClassifier, GradientBoostingRegressor
from hedgerow.explain import shap_values

RNG = np.random.default_rng(0)
FEATURES = pd.DataFrame({"a": RNG.integers(9, size=600), "b": RNG.choice(list("uvw"), 600)})
YEARS = RNG.uniform(0.1, 3, 600)
X = FEATURES.assign(years=YEARS)
AMOUNTS = RNG.gamma(2, YEARS * np.exp(FEATURES["a"] / 6 + (FEATURES["b"] == "u")))


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.3), ("gamma", 2)])
def test_exposure_equals_a_weighted_fit_to_the_rate(loss, power):
    params = {"loss": loss, "power": power, "n_estimators": 6, "l2_regularization": 1.0}
    model = GradientBoostingRegressor(exposure_column="years", **params).fit(X, AMOUNTS)
    rate_model = GradientBoostingRegressor(**params).fit(FEATURES, AMOUNTS / YEARS, YEARS ** (2 - power))
    np.testing.assert_allclose(model.predict(X), YEARS * rate_model.predict(FEATURES), rtol=1e-9)
    np.testing.assert_allclose(list(model.staged_predict(X))[-1], model.predict(X))


@pytest.mark.parametrize(("power", "loss"), [(1, "poisson"), (2, "gamma")])
def test_tweedie_has_the_poisson_and_gamma_losses_as_its_limits(power, loss):
    expected = GradientBoostingRegressor(loss=loss, n_estimators=4).fit(X, AMOUNTS).predict(X)
    for nearby_power in (power, np.clip(power, 1 + 1e-7, 2 - 1e-7)):
        model = GradientBoostingRegressor(loss="tweedie", power=nearby_power, n_estimators=4).fit(X, AMOUNTS)
        np.testing.assert_allclose(model.predict(X), expected, rtol=1e-5)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_offset_equals_a_fit_to_the_difference(loss, container):
    matrix = X[["years", "a"]].to_numpy()
    model = GradientBoostingRegressor(loss=loss, n_estimators=4, offset_column=0).fit(container(matrix), AMOUNTS)
    expected = GradientBoostingRegressor(loss=loss, n_estimators=4).fit(matrix[:, 1:], AMOUNTS - YEARS)
    np.testing.assert_allclose(model.predict(container(matrix)), YEARS + expected.predict(matrix[:, 1:]), rtol=1e-9)
    np.testing.assert_array_equal(matrix[:, 0], YEARS)


def test_classifier_starts_from_the_best_constant_given_the_offsets():
    labels = AMOUNTS > 12
    model = GradientBoostingClassifier(n_estimators=1, learning_rate=0, offset_column="years").fit(X, labels)
    assert np.ptp(model.decision_function(X) - YEARS) < 1e-12
    assert special.expit(model.decision_function(X)).mean() == pytest.approx(labels.mean(), rel=1e-5)


def test_automatic_fit_is_proportional_to_the_exposure_and_keeps_the_total(tmp_path):
    model = GradientBoostingRegressor(loss="tweedie", exposure_column="years", random_state=0).fit(X, AMOUNTS)
    hedgerow.save(model, tmp_path / "model.hedgerow")
    loaded = hedgerow.load(tmp_path / "model.hedgerow")
    predictions = model.predict(X)
    np.testing.assert_allclose(loaded.predict(X.assign(years=7 * YEARS)), 7 * predictions)
    assert predictions.sum() == pytest.approx(AMOUNTS.sum(), rel=0.005)
    assert model.feature_importances_[2] == 0
    explanation = shap_values(loaded, X)
    np.testing.assert_allclose(explanation.values[:, 2], np.log(YEARS))
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), np.log(predictions))


def test_count_that_a_large_exposure_explains_is_not_clipped():
    years = np.where(np.arange(600) == 0, 1e5, YEARS)
    counts = np.random.default_rng(0).poisson(years * 5)
    model = GradientBoostingRegressor(loss="poisson", exposure_column="years", preset="fast", random_state=0)
    rates = model.fit(X.assign(years=years), counts).predict(X.assign(years=1.0))
    np.testing.assert_allclose(rates, 5, rtol=0.05)


def test_largest_claims_stay_in_the_predicted_total():
    amounts = np.where(np.arange(600) < 2, 3000, AMOUNTS)
    model = GradientBoostingRegressor(loss="tweedie", preset="fast", random_state=0).fit(X, amounts)
    assert model.predict(X).sum() == pytest.approx(amounts.sum())


def test_init_applies_the_exposure_once():
    params = {"loss": "poisson", "exposure_column": "years", "n_estimators": 2}
    model = GradientBoostingRegressor(init=hedgerow.PoissonRegressor(exposure_column="years"), **params).fit(X, AMOUNTS)
    np.testing.assert_allclose(model.predict(X.assign(years=3 * YEARS)), 3 * model.predict(X))
    with pytest.raises(ValueError, match="init would use the exposure_column as a feature"):
        GradientBoostingRegressor(init=hedgerow.PoissonRegressor(), **params).fit(X, AMOUNTS)


def test_offset_that_is_not_a_logarithm_is_rejected_under_a_log_link():
    with pytest.raises(ValueError, match="must hold logarithms"):
        GradientBoostingRegressor(loss="poisson", offset_column="years").fit(X.assign(years=365 * YEARS), AMOUNTS)


def test_exposure_passes_through_a_pipeline_a_search_and_a_warm_start():
    model = GradientBoostingRegressor(loss="gamma", exposure_column="years", n_estimators=3, warm_start=True)
    search = GridSearchCV(make_pipeline(model), {"gradientboostingregressor__max_depth": [2]}, cv=2).fit(X, AMOUNTS)
    continued = search.best_estimator_[-1].set_params(n_estimators=6).fit(X, AMOUNTS)
    expected = model.set_params(n_estimators=6, max_depth=2).fit(X, AMOUNTS)
    np.testing.assert_allclose(continued.predict(X), expected.predict(X))
    with pytest.raises(ValueError, match="warm_start cannot change exposure_column"):
        continued.set_params(exposure_column=None).fit(X, AMOUNTS)


@pytest.mark.parametrize(("value", "text"), [(0, "0"), (-2, "-2"), (np.nan, "missing")])
def test_invalid_exposure_is_named_and_leaves_the_estimator_unchanged(value, text):
    model = GradientBoostingRegressor(loss="poisson", exposure_column="years", n_estimators=2).fit(X, AMOUNTS)
    expected = model.predict(X)
    invalid = X.assign(years=np.where(np.arange(600) == 5, value, YEARS))
    message = f"exposure_column 'years' is {text} in row 5"
    with pytest.raises(ValueError, match=message):
        model.fit(invalid, AMOUNTS)
    with pytest.raises(ValueError, match=f"In X_val: The {message}"):
        model.fit(X, AMOUNTS, X_val=invalid, y_val=AMOUNTS)
    with pytest.raises(ValueError, match=message):
        model.predict(invalid)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({"exposure_column": "years"}, AMOUNTS, "needs a log link"),
        ({"offset_column": "month"}, AMOUNTS, "offset_column names 'month'"),
        ({"offset_column": "b"}, AMOUNTS, "must be a numeric column"),
        ({"loss": "gamma", "offset_column": 2, "exposure_column": "years"}, AMOUNTS, "different columns"),
        ({"offset_column": "years"}, np.column_stack([AMOUNTS, AMOUNTS]), "needs a y of one column"),
        ({"loss": "gamma"}, np.where(np.arange(600) == 3, 0, AMOUNTS), "zero or negative, first in row 3"),
        ({"loss": "tweedie"}, np.where(np.arange(600) == 4, -1, AMOUNTS), "are negative, first in row 4"),
        ({"loss": "tweedie"}, np.zeros(600), "Sum of y is not positive"),
        ({"loss": "tweedie", "power": 2.5}, AMOUNTS, "'power' parameter"),
    ],
)
def test_invalid_arguments_are_named(params, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GradientBoostingRegressor(**params).fit(X, y)


def test_offset_is_rejected_with_three_classes():
    with pytest.raises(ValueError, match="two classes"):
        GradientBoostingClassifier(offset_column="years").fit(X, FEATURES["b"])
