"""Results that the booster must get right with no tuning."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss

from hedgerow import GradientBoostingClassifier, GradientBoostingRegressor
from hedgerow._boosting.outliers import find_isolated_outliers
from hedgerow._parallel.communicator import LOCAL


def make_binary_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 8))
    return X, (X[:, 0] - X[:, 1] / 2 + rng.logistic(size=row_count) > 1).astype(int)


@pytest.mark.parametrize("reaches_round_limit", [False, True])
def test_early_stopping_keeps_the_best_round(reaches_round_limit):
    X, y = make_binary_rows(1000, 0)
    X_val, y_val = make_binary_rows(1000, 1)
    model = GradientBoostingClassifier(
        n_estimators=60 if reaches_round_limit else 1000, max_depth=6, n_iter_no_change=80
    )
    model.fit(X, y, X_val=X_val, y_val=y_val)
    assert model.n_estimators_ == np.argmin(model.validation_score_) + 1 < 50
    assert log_loss(y_val, model.predict_proba(X_val)) == pytest.approx(model.validation_score_.min())


def test_balanced_class_weights_of_the_training_rows_apply_to_the_validation_rows():
    X, y = make_binary_rows(1000, 0)
    rows = np.r_[np.flatnonzero(y)[:50], np.flatnonzero(1 - y)[:50]]
    model = GradientBoostingClassifier(n_estimators=5, class_weight="balanced").fit(X, y, X_val=X[rows], y_val=y[rows])
    expected = log_loss(y[rows], model.predict_proba(X[rows]), sample_weight=1 / np.bincount(y)[y[rows]])
    assert model.validation_score_[-1] == pytest.approx(expected)


@pytest.mark.parametrize(("parameters", "leaf_count"), [({}, 40), ({"max_depth": 2}, 4)])
def test_max_leaf_nodes_removes_only_the_default_depth_limit(parameters, leaf_count):
    model = GradientBoostingClassifier(n_estimators=1, max_leaf_nodes=40, **parameters).fit(*make_binary_rows(2000, 0))
    assert model.estimators_[0, 0].get_n_leaves() == leaf_count


@pytest.mark.parametrize("n_estimators", ["auto", 50])
@pytest.mark.parametrize("frequency", [0.005, 0.1, 30])
def test_poisson_predictions_sum_to_the_observed_total(frequency, n_estimators):
    rng = np.random.default_rng(0)
    X = rng.random((8000, 3))
    exposure = rng.uniform(0.001, 1, 8000)
    counts = rng.poisson(2 * frequency * exposure * X[:, 0])
    model = GradientBoostingRegressor(loss="poisson", n_estimators=n_estimators, random_state=0)
    model.fit(X, counts / exposure, exposure)
    assert model.predict(X) @ exposure == pytest.approx(counts.sum(), rel=1e-6)


@pytest.mark.parametrize("has_validation_set", [False, True])
@pytest.mark.parametrize("alpha", [0.05, 0.9])
def test_a_quantile_has_its_coverage_on_new_rows(alpha, has_validation_set):
    X, y = make_friedman1(12_000, noise=2, random_state=0)
    validation = {"X_val": X[1000:2000], "y_val": y[1000:2000]} if has_validation_set else {}
    model = GradientBoostingRegressor(loss="quantile", alpha=alpha, random_state=0)
    model.fit(X[:1000], y[:1000], **validation)
    assert np.mean(y[2000:] < model.predict(X[2000:])) == pytest.approx(alpha, abs=0.025)


@pytest.mark.parametrize(
    ("loss", "factors"),
    [("squared_error", [100]), ("squared_error", [-1e6, 1000, 30]), ("poisson", [100]), ("squared_error", [100] * 4)],
)
@pytest.mark.slow
def test_mistyped_targets_do_not_raise_the_test_error(loss, factors):
    X, y = make_friedman1(5000, noise=1, random_state=0)
    y = np.abs(y)
    mistyped_y = y[:2000].copy()
    mistyped_y[: len(factors)] *= factors

    def compute_test_rmse(y_train):
        model = GradientBoostingRegressor(loss=loss, random_state=0).fit(X[:2000], y_train)
        return np.sqrt(np.mean((model.predict(X[2000:]) - y[2000:]) ** 2))

    assert compute_test_rmse(mistyped_y) < 1.1 * compute_test_rmse(y[:2000])


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_recurring_large_targets_count_in_the_total(loss):
    rng = np.random.default_rng(0)
    X = rng.random((1000, 3))
    y = np.r_[rng.uniform(5000, 9000, 6), rng.gamma(4, 25, 994)]
    predictions = GradientBoostingRegressor(loss=loss, random_state=0).fit(X, y).predict(X)
    assert predictions.sum() == pytest.approx(y.sum(), rel=0.02)
    assert predictions.max() < 2 * y.mean()


def test_a_mistyped_target_is_detected_beside_a_cluster_of_large_ones():
    y = np.r_[15_000, np.random.default_rng(0).normal(15, 5, 999) + 500 * (np.arange(999) < 30)]
    assert np.flatnonzero(find_isolated_outliers(y, np.ones(1000), LOCAL)).tolist() == [0]


def test_a_mistyped_validation_target_does_not_end_the_fit():
    X, y = make_friedman1(2000, noise=1, random_state=0)
    y[-1] *= 1000
    model = GradientBoostingRegressor(random_state=0).fit(X[:1000], y[:1000], X_val=X[1000:], y_val=y[1000:])
    assert model.score(X[1000:-1], y[1000:-1]) > 0.88


def test_extreme_targets_that_the_features_predict_are_learned():
    X, y = make_friedman1(3000, noise=1, random_state=0)
    X[:, -1] = np.arange(3000) < 10
    y += 5000 * X[:, -1]
    assert GradientBoostingRegressor(random_state=0).fit(X, y).predict(X[:10]).min() > 4000


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "pareto", "mostly zero"])
def test_a_heavy_tail_is_rarely_flagged_as_outliers(distribution):
    rng = np.random.default_rng(0)
    draw_target = {
        "normal": lambda: rng.normal(size=2000),
        "lognormal": lambda: rng.lognormal(0, 2, 2000),
        "pareto": lambda: rng.pareto(1.2, 2000),
        "mostly zero": lambda: rng.lognormal(7, 1.5, 2000) * (rng.random(2000) < 0.03),
    }[distribution]
    assert sum(find_isolated_outliers(draw_target(), np.ones(2000), LOCAL).any() for _ in range(200)) <= 4


def test_an_identifier_of_repeated_customers_is_not_learned():
    """With a fixed number of rounds nothing is held out, so only the target-encoding folds could leak."""
    X, y = make_binary_rows(500, 0)
    panel = pd.DataFrame(X).add_prefix("x").assign(customer=np.arange(500).astype(str)).loc[np.arange(2500) // 5]
    model = GradientBoostingClassifier(n_estimators=20, random_state=0).fit(panel, np.repeat(y, 5))
    assert model.feature_importances_[-1] < 0.02


def test_too_many_rounds_are_rejected_unless_the_fit_can_stop_early():
    X, y = make_binary_rows(200, 0)
    with pytest.raises(ValueError, match="limit of 1,000,000 rounds"):
        GradientBoostingClassifier(n_estimators=2**31).fit(X, y)
    assert GradientBoostingClassifier(n_estimators=2**31, n_iter_no_change=5).fit(X, y).n_estimators_ < 200
