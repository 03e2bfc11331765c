"""SHAP values against LightGBM, XGBoost and the shap package, and the time of the HTML report and the demo."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import hedgerow
from benchmarks.boosting import get_booster_class
from benchmarks.datasets import find_longest, select_dense
from benchmarks.forests import fit_forest
from benchmarks.measurement import HEDGEROW, LIGHTGBM, SKLEARN, XGBOOST, time_call, time_interleaved
from benchmarks.reporting import Report
from hedgerow.explain._shapley import _TREE_SHAP_CACHE


def compute_uncached_shap_values(model, X):
    """Clear the cache of explainers first, because the peers' times include their setup too."""
    _TREE_SHAP_CACHE.clear()
    return hedgerow.explain.shap_values(model, X)


def compare_explainers(dataset, model, peer_explainers, row_count, options):
    """Return the report row for explaining `row_count` test rows. Each of `peer_explainers` takes those rows."""
    rows = dataset.split_rows(dataset.X_imputed)[1][:row_count]
    compute_uncached_shap_values(model, rows[:8])  # warm-up
    calls = {HEDGEROW: partial(compute_uncached_shap_values, model, rows)}
    calls |= {name: partial(explain, rows) for name, explain in peer_explainers.items()}
    timings = time_interleaved(calls, options.rounds)
    peer = timings.find_fastest_peer()
    return {
        "dataset": dataset.name,
        "seconds": timings.get_median_seconds(),
        "peer": peer,
        "speedup": timings.compute_speedup(peer),
    }


def benchmark_boosters(datasets, options):
    """Compare with LightGBM's and XGBoost's own implementations, which the shap package also calls."""
    import lightgbm
    import xgboost

    def explain_with_xgboost(model, X):
        return model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)

    report = Report("SHAP values of 2,000 rows, 100 rounds of 31 leaves")
    params = {"n_estimators": 100, "learning_rate": 0.1, "n_jobs": options.threads}
    for dataset in select_dense(datasets):
        X_train, _ = dataset.split_rows(dataset.X_imputed)
        suffix = dataset.estimator_suffix
        models = {
            HEDGEROW: get_booster_class(dataset)(max_depth=None, max_leaf_nodes=31, min_samples_leaf=20, **params),
            LIGHTGBM: getattr(lightgbm, f"LGBM{suffix}")(verbose=-1, **params),
            XGBOOST: getattr(xgboost, f"XGB{suffix}")(max_depth=0, max_leaves=31, grow_policy="lossguide", **params),
        }
        for model in models.values():
            model.fit(X_train, dataset.y_train)
        peer_explainers = {
            LIGHTGBM: partial(models[LIGHTGBM].predict, pred_contrib=True),
            XGBOOST: partial(explain_with_xgboost, models[XGBOOST]),
        }
        report.add_row(**compare_explainers(dataset, models[HEDGEROW], peer_explainers, 2000, options))
    report.check_target("speedup", at_least=2)
    yield report


def benchmark_interactions(datasets, options):
    """Compare the interaction values of one XGBoost model, by XGBoost and after its import."""
    import xgboost

    def explain_with_hedgerow(model, X):
        _TREE_SHAP_CACHE.clear()
        return hedgerow.explain.shap_interaction_values(model, X).values

    def explain_with_xgboost(source, X):
        return source.get_booster().predict(xgboost.DMatrix(X), pred_interactions=True)[..., :-1, :-1]

    report = Report("SHAP interaction values of 200 rows, 100 rounds of depth 6")
    for dataset in select_dense(datasets):
        if dataset.X_raw.shape[1] > 200:  # the result has the square of this many values for each row and class
            continue
        X_train, X_test = dataset.split_rows(dataset.X_ordinal)
        source = getattr(xgboost, f"XGB{dataset.estimator_suffix}")(n_jobs=options.threads).fit(
            X_train, dataset.y_train
        )
        model = hedgerow.import_model(source).set_params(n_jobs=options.threads)
        rows = X_test[:200]
        explain_with_hedgerow(model, rows[:8])  # warm-up
        calls = {
            HEDGEROW: partial(explain_with_hedgerow, model, rows),
            XGBOOST: partial(explain_with_xgboost, source, rows),
        }
        timings = time_interleaved(calls, options.rounds)
        expected = timings.results[XGBOOST]
        if expected.ndim == 4:
            expected = np.moveaxis(expected, 1, -1)
        report.add_row(
            dataset=dataset.name,
            seconds=timings.get_median_seconds(),
            speedup=timings.compute_speedup(XGBOOST),
            relative_error=np.abs(timings.results[HEDGEROW] - expected).max() / np.abs(expected).max(),
        )
    report.check_target("speedup", at_least=2)
    report.check_target("relative_error", at_most=1e-4, statistic="max")
    yield report


def benchmark_forests(datasets, options):
    """Compare with the shap package on scikit-learn's forest."""
    import shap

    def explain_with_shap(model, X):
        return shap.TreeExplainer(model).shap_values(X, check_additivity=False)

    report = Report("SHAP values of 200 rows, 20 full trees")
    for dataset in select_dense(datasets):
        X_train, _ = dataset.split_rows(dataset.X_imputed)
        forest = fit_forest(HEDGEROW, dataset, X_train, options.threads, tree_count=20)
        sklearn_forest = fit_forest(SKLEARN, dataset, X_train, options.threads, tree_count=20)
        peer_explainers = {"shap": partial(explain_with_shap, sklearn_forest)}
        report.add_row(**compare_explainers(dataset, forest, peer_explainers, 200, options))
    report.check_target("speedup", at_least=2)
    yield report


def benchmark_pages(datasets, options):
    """Time the HTML report on the longest dataset, excluding the fit, and `hedgerow demo` as a whole process."""
    dataset = find_longest(datasets)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "page.html")
        report = Report("HTML report")
        for family in ("GradientBoosting", "RandomForest"):
            model = getattr(hedgerow, family + dataset.estimator_suffix)().fit(dataset.X_raw, dataset.y_raw)
            write_page = partial(hedgerow.report.write, model, dataset.X_raw, dataset.y_raw, path)
            write_page()  # warm-up
            report.add_row(
                model=family,
                dataset=dataset.name,
                seconds=time_call(write_page, options.rounds),
                file_mb=path.stat().st_size / 1e6,
            )
        report.check_target("seconds", at_most=20, statistic="max")
        report.check_target("file_mb", at_most=3, statistic="max")
        yield report

        report = Report("The demo, as a whole process")
        command = [sys.executable, "-m", "hedgerow", "demo", "--output", path]
        run_demo = partial(subprocess.run, command, check=True, capture_output=True)
        run_demo()  # warm-up
        report.add_row(seconds=time_call(run_demo, options.rounds))
        report.check_target("seconds", at_most=15, statistic="max")
        yield report


SUITES = {
    "boosters": benchmark_boosters,
    "interactions": benchmark_interactions,
    "forests": benchmark_forests,
    "pages": benchmark_pages,
}
