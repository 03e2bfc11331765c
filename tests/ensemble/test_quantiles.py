"""The quantiles and prediction intervals of regression forests."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

import hedgerow as h

FRIEDMAN = make_friedman1(1500, noise=1, random_state=0)


def test_intervals_cover_the_noise_among_identical_rows():
    rng = np.random.default_rng(0)
    group = rng.integers(20, size=(4000, 1))
    y = 10 * group[:, 0] + rng.normal(size=4000)
    lower, upper = h.RandomForestRegressor(random_state=0).fit(group[:2000], y[:2000]).predict_interval(group[2000:]).T
    assert 0.87 < np.mean((lower <= y[2000:]) & (y[2000:] <= upper)) < 0.93


@pytest.mark.parametrize("min_samples_leaf", [1, 5])
def test_quantiles_match_the_weighted_targets_in_the_leaves(min_samples_leaf):
    rows, y = FRIEDMAN
    X_test, y_test = make_friedman1(1000, noise=1, random_state=1)
    model = h.RandomForestRegressor(51, min_samples_leaf=min_samples_leaf, random_state=0).fit(rows, y)
    training = {"X_train": rows, "y_train": y} if min_samples_leaf > 1 else {}
    lower, upper = model.predict_interval(X_test, 0.9, **training).T
    assert 0.87 < np.mean((lower <= y_test) & (y_test <= upper)) < 0.98
    draw_counts = np.column_stack([np.bincount(sample, minlength=1500) for sample in model.estimators_samples_])
    leaves = model.apply(rows)
    for row_leaves, actual in zip(
        model.apply(X_test[:20]), model.predict_quantiles(X_test[:20], [0, 0.3001, 1], **training), strict=True
    ):
        weights = (draw_counts * (leaves == row_leaves) / (draw_counts * (leaves == row_leaves)).sum(axis=0)).sum(
            axis=1
        )
        np.testing.assert_allclose(
            actual, np.quantile(y[weights > 0], [0, 0.3001, 1], weights=weights[weights > 0], method="inverted_cdf")
        )
