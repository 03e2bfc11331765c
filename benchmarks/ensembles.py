"""Bagging, AdaBoost, out-of-bag importances and prediction intervals against scikit-learn."""

from functools import partial

import numpy as np
import sklearn.ensemble
import sklearn.tree
from sklearn.inspection import permutation_importance
from sklearn.metrics import mean_pinball_loss

import hedgerow
from benchmarks.datasets import select_classification, select_dense
from benchmarks.forests import fit_forest
from benchmarks.measurement import HEDGEROW, SKLEARN, time_interleaved
from benchmarks.reporting import Report

INTERVAL_QUANTILES = [0.05, 0.95]


def compare_ensembles(title, datasets, make_ensemble, options):
    """Return a report of fit time, prediction time and test score on the dense `datasets`.

    `make_ensemble` takes a library's ensemble module, its tree module, and "Classifier" or "Regressor".
    """
    report = Report(title)
    for dataset in select_dense(datasets):
        X_train, X_test = dataset.split_rows(dataset.X_imputed)
        y_train = dataset.y_train
        models = {
            HEDGEROW: make_ensemble(hedgerow, hedgerow, dataset.estimator_suffix).set_params(n_jobs=options.threads),
            SKLEARN: make_ensemble(sklearn.ensemble, sklearn.tree, dataset.estimator_suffix),
        }
        models[HEDGEROW].fit(X_train[:500], y_train[:500])  # warm-up
        fit_calls = {name: partial(model.fit, X_train, y_train) for name, model in models.items()}
        fit_timings = time_interleaved(fit_calls, options.rounds)
        predict_timings = time_interleaved({name: partial(model.predict, X_test) for name, model in models.items()}, 5)
        report.add_row(
            dataset=dataset.name,
            seconds=fit_timings.get_median_seconds(),
            fit_speedup=fit_timings.compute_speedup(SKLEARN),
            predict_speedup=predict_timings.compute_speedup(SKLEARN),
            score=dataset.compute_test_score(predict_timings.results[HEDGEROW]),
            sklearn_score=dataset.compute_test_score(predict_timings.results[SKLEARN]),
        )
    return report


def benchmark_adaboost(datasets, options):
    def make_adaboost(max_depth, ensemble_module, tree_module, suffix):
        tree = getattr(tree_module, f"DecisionTree{suffix}")(max_depth=max_depth)
        return getattr(ensemble_module, f"AdaBoost{suffix}")(tree, random_state=0)

    cases = [
        ("AdaBoost, 50 stumps", select_classification(datasets), 1, 20),
        ("AdaBoost, 50 trees of depth 3", datasets, 3, 10),
    ]
    for title, group, max_depth, fit_target in cases:
        report = compare_ensembles(title, group, partial(make_adaboost, max_depth), options)
        report.check_target("fit_speedup", at_least=fit_target)
        report.check_target("predict_speedup", at_least=10)
        yield report


def benchmark_bagging(datasets, options):
    def make_bagging(ensemble_module, _tree_module, suffix):
        return getattr(ensemble_module, f"Bagging{suffix}")(n_estimators=20, n_jobs=options.threads, random_state=0)

    report = compare_ensembles("Bagging, 20 full trees", datasets, make_bagging, options)
    report.check_target("fit_speedup", at_least=5)
    yield report


def benchmark_importances(datasets, options):
    """Compare `oob_importances` with one repeat of scikit-learn's `permutation_importance`."""
    report = Report("Permutation importance, 50 trees")
    for dataset in select_dense(datasets):
        X_train, _ = dataset.split_rows(dataset.X_imputed)
        forest = fit_forest(HEDGEROW, dataset, X_train, options.threads, tree_count=50)
        sklearn_forest = fit_forest(SKLEARN, dataset, X_train, options.threads, tree_count=50)
        calls = {
            HEDGEROW: partial(forest.oob_importances, X_train, dataset.y_train),
            SKLEARN: partial(permutation_importance, sklearn_forest, X_train, dataset.y_train, n_repeats=1),
        }
        calls[HEDGEROW]()  # warm-up
        timings = time_interleaved(calls, options.rounds)
        report.add_row(
            dataset=dataset.name, seconds=timings.get_median_seconds(), speedup=timings.compute_speedup(SKLEARN)
        )
    report.check_target("speedup", at_least=10)
    yield report


def compute_interval_loss(y_true, bounds):
    """Return the pinball loss summed over the two columns of `bounds`, which predict `INTERVAL_QUANTILES`."""
    return sum(
        mean_pinball_loss(y_true, bound, alpha=quantile)
        for bound, quantile in zip(bounds.T, INTERVAL_QUANTILES, strict=True)
    )


def benchmark_intervals(datasets, options):
    """Measure the coverage of a forest's intervals, and their loss relative to the target's unconditional quantiles."""
    report = Report("90% intervals of a default forest")
    for dataset in datasets:
        if not dataset.is_regression:
            continue
        X_train, X_test = dataset.split_rows(dataset.X_raw)
        y_train, y_test = dataset.split_rows(dataset.y)
        forest = hedgerow.RandomForestRegressor(random_state=0).fit(X_train, y_train)
        bounds = forest.predict_quantiles(X_test, INTERVAL_QUANTILES, X_train=X_train, y_train=y_train)
        baseline_bounds = np.tile(np.quantile(y_train, INTERVAL_QUANTILES), (len(y_test), 1))
        report.add_row(
            dataset=dataset.name,
            coverage=np.mean((bounds[:, 0] <= y_test) & (y_test <= bounds[:, 1])),
            pinball_loss_ratio=compute_interval_loss(y_test, bounds) / compute_interval_loss(y_test, baseline_bounds),
        )
    yield report


SUITES = {
    "adaboost": benchmark_adaboost,
    "bagging": benchmark_bagging,
    "importances": benchmark_importances,
    "intervals": benchmark_intervals,
}
