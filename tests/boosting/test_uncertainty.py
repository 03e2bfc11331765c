"""Several quantiles in one model, and conformal intervals."""

import numpy as np
import pytest

import hedgerow
from hedgerow import GradientBoostingRegressor
from hedgerow.explain import shap_values

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, size=(12_000, 3))
SCALES = np.where(X[:, 1] > 0, 2.0, 0.4)
Y = 3 * X[:, 0] + SCALES * RNG.normal(size=len(X))
TRAIN = slice(3000)
TEST = slice(3000, None)


def test_quantiles_are_the_sorted_predictions_of_separate_models(tmp_path):
    quantiles = [0.4, 0.5, 0.6]
    params = {"loss": "quantile", "n_estimators": 20, "learning_rate": 0.5}
    model = GradientBoostingRegressor(alpha=quantiles, **params).fit(X[:200], Y[:200])
    separate_models = [GradientBoostingRegressor(alpha=alpha, **params).fit(X[:200], Y[:200]) for alpha in quantiles]
    expected = np.column_stack([separate.predict(X[:500]) for separate in separate_models])
    assert (np.diff(expected) < 0).any()
    hedgerow.save(model, tmp_path / "model.hedgerow")
    loaded = hedgerow.load(tmp_path / "model.hedgerow")
    np.testing.assert_allclose(loaded.predict(X[:500]), np.sort(expected), rtol=1e-12)
    np.testing.assert_allclose(list(loaded.staged_predict(X[:500]))[-1], np.sort(expected))
    explanation = shap_values(loaded, X[:500])
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), np.sort(expected), atol=1e-9)
    assert loaded.apply(X[:7]).shape == (7, 20, 3)
    assert 0.5 < loaded.score(X[TEST], Y[TEST]) < 1


def test_automatic_quantiles_are_calibrated():
    model = GradientBoostingRegressor(loss="quantile", alpha=[0.05, 0.5, 0.95], preset="fast", random_state=0)
    predictions = model.fit(X[TRAIN], Y[TRAIN]).predict(X[TEST])
    np.testing.assert_allclose((Y[TEST, None] < predictions).mean(axis=0), [0.05, 0.5, 0.95], atol=0.025)


@pytest.mark.parametrize(
    "params", [{"loss": "quantile", "alpha": [0.9, 0.1]}, {"loss": "quantile", "alpha": []}, {"alpha": [0.1, 0.9]}]
)
def test_invalid_quantiles_are_rejected(params):
    with pytest.raises(ValueError, match="alpha"):
        GradientBoostingRegressor(**params).fit(X, Y)


@pytest.fixture(scope="module")
def default_model():
    return GradientBoostingRegressor(random_state=0).fit(X[TRAIN], Y[TRAIN])


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_new_rows_and_follow_the_noise(default_model, coverage):
    lower, upper = default_model.predict_interval(X[TEST], coverage).T
    is_covered = (lower <= Y[TEST]) & (Y[TEST] <= upper)
    is_noisy = SCALES[TEST] > 1
    assert is_covered.mean() == pytest.approx(coverage, abs=0.03)
    assert is_covered[is_noisy].mean() == pytest.approx(coverage, abs=0.08)
    assert (upper - lower)[is_noisy].mean() > 3 * (upper - lower)[~is_noisy].mean()


def test_intervals_are_saved(default_model, tmp_path):
    hedgerow.save(default_model, tmp_path / "model.hedgerow")
    actual = hedgerow.load(tmp_path / "model.hedgerow").predict_interval(X[:50])
    np.testing.assert_array_equal(actual, default_model.predict_interval(X[:50]))


def test_intervals_of_amounts_are_positive_and_follow_the_exposure():
    rng = np.random.default_rng(1)
    features = np.column_stack([X[:, 0], rng.uniform(0.1, 10, len(X))])
    amounts = rng.gamma(2, features[:, 1] * np.exp(X[:, 0]))
    model = GradientBoostingRegressor(loss="gamma", exposure_column=1, preset="fast", random_state=0)
    lower, upper = model.fit(features[TRAIN], amounts[TRAIN]).predict_interval(features[TEST] * [1, 100]).T
    assert lower.min() > 0
    assert np.mean((lower <= 100 * amounts[TEST]) & (100 * amounts[TEST] <= upper)) == pytest.approx(0.9, abs=0.03)


def test_intervals_after_a_drift_contain_the_prediction():
    times = np.arange(750)
    features = np.column_stack([X[:750, 0], times])
    model = GradientBoostingRegressor(preset="fast", random_state=0)
    model.fit(features, X[:750, 0] + times / 100 + X[:750, 2] / 4, time=times)
    np.testing.assert_allclose(model.predict_interval(features).mean(axis=1), model.predict(features), atol=0.05)


def test_intervals_that_the_model_cannot_give_are_refused(default_model):
    with pytest.raises(ValueError, match="held-out errors can support"):
        default_model.predict_interval(X[:1], 0.99999)
    with pytest.raises(ValueError, match="'coverage' parameter"):
        default_model.predict_interval(X[:1], 90)
    with pytest.raises(ValueError, match="n_estimators='auto'"):
        GradientBoostingRegressor(n_estimators=2).fit(X[:50], Y[:50]).predict_interval(X[:1])
