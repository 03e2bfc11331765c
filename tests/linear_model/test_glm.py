"""Poisson, gamma and Tweedie regression, against scikit-learn and the definition of the deviance."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance
from sklearn.model_selection import KFold

import hedgerow as h
from hedgerow._loss.links import IDENTITY, LOG
from hedgerow.linear_model._family import TweedieFamily
from tests.linear_model.glm_data import EXPOSURE, FEATURES, MEANS, OFFSET, ONE_HOT, ROW_COUNT, WEIGHTS, draw_target

POWERS = [-1, 0, 0.5, 1, 1.5, 2, 3]


@pytest.mark.parametrize("power", [-1, 0.5, 1, 1.0001, 1.5, 2, 3])
@pytest.mark.parametrize("link", [LOG, IDENTITY], ids=["log", "identity"])
def test_derivatives_match_finite_differences(power, link):
    y = draw_target(power)
    risk = TweedieFamily(power, link)._make_risk(y, WEIGHTS.astype(float), OFFSET)
    raw_prediction = link.apply(MEANS)
    direction = np.random.default_rng(0).normal(size=ROW_COUNT)
    evaluation = risk.evaluate_expected(raw_prediction)
    upper = risk.evaluate(raw_prediction + 1e-4 * direction)
    lower = risk.evaluate(raw_prediction - 1e-4 * direction)

    assert (upper.value - lower.value) / 2e-4 == pytest.approx(evaluation.gradient @ direction, rel=1e-5)
    actual = risk.compute_observed_hessian(evaluation) * direction
    np.testing.assert_allclose(actual, (upper.gradient - lower.gradient) / 2e-4, rtol=1e-4, atol=1e-7)
    if power != 0.5:  # scikit-learn's metric rejects it
        means = link.apply_inverse((raw_prediction + OFFSET)[:, None])[:, 0]
        expected = mean_tweedie_deviance(y, means, sample_weight=WEIGHTS, power=power) * WEIGHTS.sum() / 2
        assert evaluation.value == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", ["PoissonRegressor", "GammaRegressor", "TweedieRegressor"])
def test_parameters_have_the_defaults_of_scikit_learn(name):
    assert getattr(sklearn.linear_model, name)().get_params().items() <= getattr(h, name)().get_params().items()


@pytest.mark.parametrize("power", POWERS)
@pytest.mark.parametrize("link", ["log", "identity"])
@pytest.mark.parametrize("l1_ratio", [0, 0.7])
def test_fit_matches_scikit_learn(power, link, l1_ratio):
    y = draw_target(power, MEANS + 5)
    X = ONE_HOT / ONE_HOT.std(axis=0)
    params = {"power": power, "link": link, "alpha": 0.02, "l1_ratio": l1_ratio, "tol": 1e-11, "max_iter": 1000}
    actual = h.TweedieRegressor(**params).fit(X, y, WEIGHTS)
    with warnings.catch_warnings(action="ignore"):
        expected = sklearn.linear_model.TweedieRegressor(**params).fit(X, y, WEIGHTS)

    np.testing.assert_allclose(actual.predict(X), expected.predict(X), rtol=2e-5)
    np.testing.assert_array_equal(actual.coef_ == 0, expected.coef_ == 0)
    assert actual.score(X, y, WEIGHTS) == pytest.approx(expected.score(X, y, WEIGHTS), abs=1e-6)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_problem_satisfies_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    row_count, column_count = [(12, 3), (200, 6), (15, 350), (200, 1200)][seed % 4]
    X = rng.normal(size=(row_count, column_count))
    if column_count > 1000:
        X = sparse.csr_array(X * (rng.random(X.shape) < 0.01))
    power = rng.choice([0, 1, 1.3, 1.9, 2, 2.5])
    unit = 10.0 ** rng.integers(-6, 7)
    y = unit * draw_target(power, np.exp(1 + X @ rng.normal(size=column_count) / column_count**0.5))
    weights = rng.lognormal(size=row_count)
    alpha = 0.03 * unit ** (2 - power)
    l1_ratio = rng.choice([0, 0.5, 1])
    model = h.TweedieRegressor(power=power, link="log", alpha=alpha, l1_ratio=l1_ratio, tol=1e-10, max_iter=1000)

    means = model.fit(X, y, weights).predict(X)

    row_gradients = weights * (means - y) * means ** (1 - power) / weights.sum()
    gradient = X.T @ row_gradients / alpha + (1 - l1_ratio) * model.coef_
    violations = np.where(model.coef_, np.abs(gradient + l1_ratio * np.sign(model.coef_)), np.abs(gradient) - l1_ratio)
    assert violations.max() < 2e-3
    assert abs(row_gradients.sum()) < 2e-3 * alpha


@pytest.mark.parametrize("power", [1, 1.5, 2])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_an_exact_relation_is_recovered_in_any_units(power, unit):
    X = ONE_HOT[:, :2]
    y = unit * np.exp(X @ [0.1, 2.0])
    model = h.TweedieRegressor(power=power, alpha=0).fit(X, y)
    np.testing.assert_allclose(model.coef_, [0.1, 2.0], rtol=1e-7)
    assert model.score(X, y) == pytest.approx(1)


def test_large_counts_converge_despite_cancellation_in_the_deviance():
    y = draw_target(1, 1e11 * MEANS)
    np.testing.assert_allclose(h.PoissonRegressor(alpha=0).fit(FEATURES, y).predict(FEATURES), 1e11 * MEANS, rtol=2e-6)


@pytest.mark.parametrize("model", [h.PoissonRegressor(alpha=0), h.GammaRegressor(alpha=0)], ids=repr)
def test_levels_whose_means_differ_by_orders_of_magnitude_are_fitted(model):
    X = pd.DataFrame({"level": [*"a" * 500, *"bcd"]})
    y = np.append(np.ones(500), [1e-4, 1e3, 1e6])
    np.testing.assert_allclose(model.set_params(tol=1e-12).fit(X, y).predict(X), y, rtol=1e-2)


@pytest.mark.parametrize("link", ["log", "identity"])
def test_a_fit_without_an_intercept_minimizes_the_objective(link):
    y = 1000 * draw_target(2)
    X = ONE_HOT[:, 1:]
    model = h.TweedieRegressor(power=2, link=link, alpha=0, fit_intercept=False, tol=1e-10).fit(X, y)
    means = model.predict(X)
    assert model.intercept_ == 0
    np.testing.assert_allclose(X.T @ ((1 - y / means) / (1 if link == "log" else means / 1000)), 0, atol=1e-3)


@pytest.mark.parametrize("power", [-1, 1])
@pytest.mark.parametrize("seed", range(2))
def test_the_identity_link_reaches_an_optimum_at_a_mean_of_zero(power, seed):
    X = np.random.default_rng(seed).random((200, 3))
    y = draw_target(power, 8 * X.mean(axis=1) ** 5 + 8 * X[:, 0] ** 3)
    design = np.column_stack([X, np.ones(200)])

    def compute_deviance(weights):
        return mean_tweedie_deviance(y, np.maximum(design @ weights, 1e-12), power=power)

    model = h.TweedieRegressor(power=power, link="identity", alpha=0).fit(X, y)

    constraint = optimize.LinearConstraint(design, lb=1e-12)
    expected = optimize.minimize(compute_deviance, np.ones(4), constraints=constraint, tol=1e-10)
    assert 0 < model.predict(X).min() < 1e-4
    assert compute_deviance(np.append(model.coef_, model.intercept_)) <= expected.fun * (1 + 1e-5)
    assert "No interior maximum" in repr(h.explain.coefficients(model, X, y))


def test_the_identity_link_without_a_positive_start_is_rejected():
    with pytest.raises(ValueError, match="fit_intercept=True or link='log'"):
        h.TweedieRegressor(power=1, link="identity", fit_intercept=False).fit([[-1.0], [2.0]], [1, 2])


@pytest.mark.parametrize("power", [0.5, 1, 1.5])
def test_a_level_without_a_positive_target_is_named(power):
    y = draw_target(power) * (FEATURES["area"] != "c")
    with pytest.warns(ConvergenceWarning, match="never positive in the rows that are separated by 'area=c', so"):
        model = h.TweedieRegressor(power=power, alpha=0).fit(FEATURES, y)
    table = h.explain.coefficients(model, FEATURES, y)
    assert table.separating == ["area=c"]
    assert np.isnan(table["standard_error"]).tolist() == [False, False, False, False, True]


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_a_path_starts_at_the_first_nonzero_coefficient_and_matches_single_fits(power):
    X = FEATURES.assign(years=EXPOSURE)
    y = draw_target(power, MEANS * EXPOSURE)
    model = h.TweedieRegressor(power=power, l1_ratio=1, exposure_column="years", standardize=True, tol=1e-10)
    path = model.regularization_path(X, y, values=5, cv=KFold(3))

    assert path.names.tolist() == ["age", "value", "area=a", "area=b", "area=c"]
    assert np.abs(path.coefs[0]).max() < 1e-9
    assert model.set_params(alpha=0.999 * path.values[0]).fit(X, y).coef_.any()
    np.testing.assert_allclose(model.set_params(alpha=path.values[2]).fit(X, y).coef_, path.coefs[2, 0], atol=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_cross_validation_reports_the_mean_deviance_and_ignores_the_units(unit):
    X = FEATURES.assign(years=EXPOSURE)
    y = draw_target(1, MEANS * EXPOSURE)
    model = h.PoissonRegressor(alpha="cv", cv=KFold(4), exposure_column="years").fit(X, unit * y)
    predictions = np.empty(ROW_COUNT)
    for training, validation in KFold(4).split(X):
        fold_model = h.PoissonRegressor(alpha=model.alpha_ / unit, exposure_column="years")
        predictions[validation] = fold_model.fit(X.iloc[training], y[training]).predict(X.iloc[validation])

    losses = model.cv_results_["held_out_loss"]
    assert losses.min() / unit == pytest.approx(mean_tweedie_deviance(y, predictions, power=1), rel=1e-4)
    assert losses.min() < 0.8 * losses[0]


def test_a_warm_start_needs_one_step_and_survives_other_data():
    y = draw_target(1)
    model = h.PoissonRegressor(alpha=0.01, warm_start=True).fit(ONE_HOT, y)
    assert model.fit(ONE_HOT, y).n_iter_ == 1
    expected = h.PoissonRegressor(alpha=0.01).fit(1e4 * ONE_HOT, y)
    np.testing.assert_allclose(model.fit(1e4 * ONE_HOT, y).predict(1e4 * ONE_HOT), expected.predict(1e4 * ONE_HOT))


def test_score_is_d2_under_the_fitted_power():
    y = draw_target(1.5)
    model = h.TweedieRegressor(power=1.5).fit(FEATURES, y).set_params(power=0)
    assert model.score(FEATURES, y) == pytest.approx(d2_tweedie_score(y, model.predict(FEATURES), power=1.5))
    assert model.score(FEATURES, np.zeros(ROW_COUNT)) == 0
    with pytest.raises(ValueError, match="negative, first in row 0"):
        model.score(FEATURES, y - 100)


def test_assigned_coefficients_use_the_link():
    model = h.GammaRegressor()
    model.coef_ = np.array([1.0, 2.0])
    model.intercept_ = 0.5
    np.testing.assert_allclose(model.predict([[1, -1]]), np.exp(-0.5))


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (h.PoissonRegressor(), [1, -1, 2], "negative, first in row 1, which 'poisson' forbids"),
        (h.PoissonRegressor(), [0, 0, 0], "mean of y is 0"),
        (h.GammaRegressor(), [1, 2, 0], "zero or negative, first in row 2.*power below 2 allows zeros"),
        (h.TweedieRegressor(power=0.5), [-1, 1, 2], "negative, first in row 0"),
        (h.TweedieRegressor(link="log"), [-5, 1, 1], "mean of y is -1"),
        (h.TweedieRegressor(power=60), [1e3, 1, 1], "out of range with power=60"),
        (h.GammaRegressor(), [[1, 1], [2, 2], [3, 3]], "1d array"),
    ],
)
def test_an_invalid_target_is_named_and_leaves_the_estimator_unchanged(model, y, message):
    X = [[0.0], [1.0], [2.0]]
    expected = model.fit(X, [1.0, 1.01, 1.02]).predict(X)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    np.testing.assert_array_equal(model.predict(X), expected)
