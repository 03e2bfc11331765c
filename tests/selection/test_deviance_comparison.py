"""`compare` with deviances, exposures and offsets."""

import numpy as np
import pytest
from scipy import optimize, special
from sklearn import metrics
from sklearn.base import clone

import hedgerow
from hedgerow._analysis.regression_losses import compute_deviances
from tests.selection.claim_data import make_policies


@pytest.mark.parametrize("power", [-1, 0, 1, 1.3, 2, 3])
def test_deviance_matches_scikit_learn(power):
    y_true, y_pred = np.random.default_rng(0).gamma(2, size=(2, 50))
    y_true[:5] *= power >= 2
    expected = metrics.mean_tweedie_deviance(y_true, y_pred, power=power)
    assert compute_deviances(y_true, y_pred, power).mean() == pytest.approx(expected)


def test_exposure_selects_poisson_models_and_baseline():
    X, counts, _ = make_policies()
    is_later = np.arange(len(X)) % 2
    comparison = hedgerow.compare(X, counts, exposure_column="years", folds=2, groups=is_later, blend=True)
    entries = {entry.name: entry for entry in comparison.entries}
    assert (comparison.task, comparison.metric) == ("regression", "poisson-deviance")
    assert set(entries) == {"linear", "boosting", "blend", "constant"}
    assert entries["boosting"].estimator.loss == "poisson"
    assert "The exposure_column 'years' is not a feature" in repr(comparison)

    constant_predictions = np.zeros(len(X))
    glm_predictions = np.zeros(len(X))
    for is_test in (is_later == 0, is_later == 1):
        constant_predictions[is_test] = X["years"][is_test] * counts[~is_test].sum() / X["years"][~is_test].sum()
        glm = clone(entries["linear"].estimator).fit(X[~is_test], counts[~is_test], groups=is_later[~is_test])
        glm_predictions[is_test] = glm.predict(X[is_test])
    assert entries["constant"].score == pytest.approx(metrics.mean_poisson_deviance(counts, constant_predictions))
    assert entries["linear"].score == pytest.approx(metrics.mean_poisson_deviance(counts, glm_predictions))

    model = comparison.best_model
    np.testing.assert_allclose(model.predict(X.assign(years=2 * X["years"])), 2 * model.predict(X))
    assert comparison.lift["exposure"] @ comparison.lift["actual"] == pytest.approx(counts.sum())


@pytest.mark.parametrize(
    ("arguments", "expected_metric", "expected_class"),
    [
        ({"exposure_column": "years"}, "tweedie-deviance", hedgerow.TweedieRegressor),
        ({"power": 1.2}, "tweedie-deviance", hedgerow.TweedieRegressor),
        ({"metric": "gamma-deviance"}, "gamma-deviance", hedgerow.GammaRegressor),
        ({"metric": "mae", "exposure_column": "years"}, "mae", hedgerow.PoissonRegressor),
        ({"offset_column": "years"}, "rmse", hedgerow.LinearRegression),
    ],
)
def test_linear_candidate_matches_the_metric(arguments, expected_metric, expected_class):
    X, _, costs = make_policies(200)
    comparison = hedgerow.compare(X, costs + 1, models=["linear"], folds=2, **arguments)
    model = comparison.best_model
    assert (comparison.metric, type(model)) == (expected_metric, expected_class)
    assert {name: getattr(model, name) for name in arguments if name != "metric"}.items() <= arguments.items()
    assert getattr(model, "power", None) == comparison.power


def test_family_without_exposure_is_skipped():
    X, counts, _ = make_policies(200)
    comparison = hedgerow.compare(X, counts, exposure_column="years", models=["forest", "linear"], folds=2)
    assert "cannot take an exposure_column" in comparison.skipped["forest"]


def test_family_with_zero_predictions_has_no_deviance():
    X, counts, _ = make_policies(200)
    comparison = hedgerow.compare(
        X, (X["age"] > 50) * counts, metric="poisson-deviance", models=["forest", "linear"], folds=2
    )
    assert "not positive" in comparison.skipped["forest"]


def test_classification_baseline_has_the_offset():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) * [1, 3]
    y = rng.logistic(size=300) < X[:, 1] + 1
    halves = np.arange(300) % 2

    def compute_loss(intercept, is_selected):
        return metrics.log_loss(y[is_selected], special.expit(intercept + X[is_selected, 1]))

    intercepts = [optimize.minimize_scalar(compute_loss, args=(halves != half,)).x for half in (0, 1)]
    expected = np.mean([compute_loss(intercepts[half], halves == half) for half in (0, 1)])
    comparison = hedgerow.compare(X, y, offset_column=1, models=["logistic", "linear-svm"], folds=2, groups=halves)
    scores = {entry.name: entry.score for entry in comparison.entries}
    assert scores["constant"] == pytest.approx(expected)
    assert list(comparison.skipped) == ["linear-svm"]


def test_exposure_index_refers_to_the_given_columns():
    X, counts, _ = make_policies(200)
    comparison = hedgerow.compare(X, counts, exposure_column=1, groups="age", models=["linear"], folds=2)
    assert comparison.to_dict()["exposure_column"] == comparison.best_model.exposure_column == "years"


def test_intervals_are_measured_on_the_last_fold():
    X, _, costs = make_policies(300)
    comparison = hedgerow.compare(X, costs, models=["forest"], folds=2, refit=False)
    fit = comparison.best_fold_fit
    expected = hedgerow.explain.interval_coverage(fit.model, X.iloc[fit.test_rows], costs[fit.test_rows])
    np.testing.assert_allclose(comparison.intervals["coverage"], expected["coverage"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "gamma-deviance"}, "zero or negative"),
        ({"metric": "rmse", "power": 1.5}, "power is for the metric tweedie-deviance"),
        ({"power": 2}, "'power' parameter"),
        ({"metric": "ndcg"}, "'metric' parameter"),
        ({"exposure_column": "power"}, "Every row needs a positive exposure"),
        ({"exposure_column": "months"}, "exposure_column names 'months'"),
        ({"exposure_column": "years", "task": "classification"}, "use offset_column"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    X, counts, _ = make_policies(100)
    with pytest.raises(ValueError, match=message):
        hedgerow.compare(X, counts, **arguments)
