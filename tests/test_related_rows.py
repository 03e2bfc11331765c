"""Every estimator with an internal validation set keeps related rows together, and can validate on the latest rows."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneGroupOut, cross_val_score

import hedgerow
from hedgerow import pruning


def make_rows(row_count, seed, column_count=10):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    return X, (1.5 * X[:, 0] + rng.logistic(size=row_count) > 0.5).astype(int)


def compute_log_loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


def compute_error_rate(model, X, y):
    return 1 - model.score(X, y)


def compute_squared_error(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


# Each case has an estimator, its loss function, and the shape of a table on which leakage would make it overfit.
CASES = {
    "boosting": (hedgerow.GradientBoostingClassifier(random_state=0), compute_log_loss, (600, 10)),
    "early stopping": (
        hedgerow.GradientBoostingClassifier(
            n_estimators=500, n_iter_no_change=10, validation_fraction=0.3, random_state=0
        ),
        compute_log_loss,
        (600, 10),
    ),
    "cost-complexity": (hedgerow.DecisionTreeClassifier(pruning="ccp", random_state=0), compute_error_rate, (600, 10)),
    "reduced error": (hedgerow.DecisionTreeRegressor(pruning="rep", random_state=0), compute_squared_error, (600, 10)),
    "logistic": (hedgerow.LogisticRegression(alpha="cv"), compute_log_loss, (150, 70)),
    "lasso": (hedgerow.Lasso(alpha="cv"), compute_squared_error, (150, 100)),
    "svc": (hedgerow.SVC(C=100, probability=True, random_state=0), compute_log_loss, (300, 10)),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("passes_groups", [False, True])
@pytest.mark.slow
def test_a_panel_gives_about_the_loss_of_the_deduplicated_table(case, passes_groups):
    model, compute_loss, (row_count, column_count) = CASES[case]
    X, y = make_rows(row_count, 0, column_count)
    test_rows = make_rows(4000, 1, column_count)
    customers = np.arange(4 * row_count) // 4
    panel = X[customers]
    panel[:, -1] = np.random.default_rng(2).normal(size=len(panel))

    baseline_loss = compute_loss(clone(model).fit(X, y), *test_rows)
    groups = customers if passes_groups else None
    loss = compute_loss(clone(model).fit(panel, y[customers], groups=groups), *test_rows)
    leaked_loss = compute_loss(clone(model).fit(panel, y[customers], groups=np.arange(len(panel))), *test_rows)

    assert loss < 1.1 * baseline_loss < leaked_loss


def test_pruning_a_fitted_tree_takes_groups():
    X, y = make_rows(300, 0)
    customers = np.arange(1200) // 4
    rows = X[customers], y[customers]
    tree = hedgerow.DecisionTreeClassifier(random_state=0).fit(*rows)
    trees = [pruning.CostComplexity().prune(tree, *rows, groups=groups) for groups in (customers, np.arange(1200))]
    assert trees[0].get_n_leaves() < 10 < trees[1].get_n_leaves()


def test_time_validates_a_booster_on_the_latest_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    days = rng.permutation(1000)
    y = X[:, 0] + rng.normal(size=1000)
    model = hedgerow.GradientBoostingRegressor(
        n_estimators=30, n_iter_no_change=30, validation_fraction=0.2, random_state=0
    )
    model.fit(X, y, time=pd.Timestamp("2025-01-01") + pd.to_timedelta(pd.Series(days), "D"))
    assert model.validation_score_.min() == pytest.approx(compute_squared_error(model, X[days >= 800], y[days >= 800]))


def test_time_gives_a_linear_model_expanding_folds():
    X, y = make_rows(300, 0)
    folds = [(np.arange(stop), np.arange(stop, stop + 50)) for stop in range(50, 300, 50)]
    expected = hedgerow.Ridge(alpha="cv", cv=folds).fit(X, y)
    actual = hedgerow.Ridge(alpha="cv", cv=5).fit(X, y, time=np.arange(300))
    np.testing.assert_array_equal(actual.cv_results_["held_out_loss"], expected.cv_results_["held_out_loss"])


@pytest.mark.parametrize("case", CASES)
def test_metadata_routing_passes_groups_with_no_request(case):
    model = CASES[case][0]
    X, y = make_rows(120, 0, 3)
    groups = np.arange(120) // 10
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {}, cv=GroupKFold(2)).fit(X, y, groups=groups)
        # Each of these fits sees one group, which no split of its own could respect.
        scores = cross_val_score(model, X, y, cv=LeaveOneGroupOut(), params={"groups": groups // 6})
    expected = clone(model).fit(X, y, groups=groups)
    method = "predict_proba" if hasattr(expected, "predict_proba") else "predict"
    np.testing.assert_array_equal(getattr(search, method)(X), getattr(expected, method)(X))
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("arguments", [{"groups": np.arange(120) % 2}, {"time": np.arange(120) // 40}])
def test_fewer_groups_or_times_than_folds_are_accepted(case, arguments):
    X, y = make_rows(120, 0, 3)
    predictions = clone(CASES[case][0]).fit(X, y, **arguments).predict(X)
    assert np.corrcoef(predictions, y)[0, 1] > 0.3


def test_a_linear_path_keeps_copies_together():
    X, y = make_rows(60, 0, 40)
    path = hedgerow.Ridge().regularization_path(np.repeat(X, 4, axis=0), np.repeat(y, 4), cv=5)
    assert path.held_out_loss[-1] > 2 * path.held_out_loss.min()
