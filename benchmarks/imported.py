"""Batch prediction by an imported model, against the library that fitted it."""

from functools import partial

import numpy as np
from sklearn import ensemble
from threadpoolctl import threadpool_limits

import hedgerow
from benchmarks.datasets import select_dense
from benchmarks.measurement import HEDGEROW, time_interleaved
from benchmarks.reporting import Report

MAX_TRAINING_ROW_COUNT = 10_000
MAX_COLUMN_COUNT = 200  # with more, the peers' fits take most of the run
BATCH_ROW_COUNT = 20_000


def make_lightgbm_source(dataset, thread_count):
    import lightgbm

    return getattr(lightgbm, f"LGBM{dataset.estimator_suffix}")(n_jobs=thread_count, verbose=-1)


def make_xgboost_source(dataset, thread_count):
    import xgboost

    return getattr(xgboost, f"XGB{dataset.estimator_suffix}")(n_jobs=thread_count, enable_categorical=True)


def make_histogram_source(dataset, thread_count):
    return getattr(ensemble, f"HistGradientBoosting{dataset.estimator_suffix}")(early_stopping=False, random_state=0)


def make_forest_source(dataset, thread_count):
    forest_class = getattr(ensemble, f"RandomForest{dataset.estimator_suffix}")
    return forest_class(max_features="sqrt", n_jobs=thread_count, random_state=0)


def get_array(dataset):
    """Return float32 features, which no peer has to convert."""
    return dataset.X_ordinal


def make_categorical_frame(dataset):
    """Return a frame whose text columns have a categorical dtype, or None if there are none."""
    if not dataset.text_columns:
        return None
    frame = dataset.X_raw.astype(dict.fromkeys(dataset.text_columns, "str"))
    frame = frame.astype(dict.fromkeys(dataset.text_columns, "category"))
    return frame.set_axis([f"x{index}" for index in range(frame.shape[1])], axis=1)  # the peers reject some names


def benchmark_source(title, make_source, make_features, datasets, options):
    """Fit the estimator of `make_source` to the features of `make_features`, import it, and time both predictions."""
    report = Report(f"{title}: predicting {BATCH_ROW_COUNT:,} rows")
    for dataset in select_dense(datasets):
        if dataset.X_raw.shape[1] > MAX_COLUMN_COUNT or (X := make_features(dataset)) is None:
            continue
        X_train, X_test = dataset.split_rows(X)
        y_train = np.unique(dataset.y_train[:MAX_TRAINING_ROW_COUNT], return_inverse=True)[1]
        if dataset.is_regression:
            y_train = dataset.y_train[:MAX_TRAINING_ROW_COUNT]
        rows = X_test.take(np.arange(BATCH_ROW_COUNT) % len(X_test), axis=0)
        method = "predict" if dataset.is_regression else "predict_proba"
        with threadpool_limits(options.threads):
            source = make_source(dataset, options.threads).fit(X_train[:MAX_TRAINING_ROW_COUNT], y_train)
            model = hedgerow.import_model(source).set_params(n_jobs=options.threads)
            getattr(model, method)(rows)  # warm-up
            calls = {HEDGEROW: partial(getattr(model, method), rows), "source": partial(getattr(source, method), rows)}
            timings = time_interleaved(calls, options.rounds)
        expected = timings.results["source"]
        report.add_row(
            dataset=dataset.name,
            seconds=timings.get_median_seconds(),
            speedup=timings.compute_speedup("source"),
            relative_error=np.abs(timings.results[HEDGEROW] - expected).max() / np.abs(expected).max(),
        )
    report.check_target("speedup", at_least=3)
    report.check_target("relative_error", at_most=1e-5, statistic="max")
    yield report


SUITES = {
    "lightgbm": partial(benchmark_source, "LightGBM", make_lightgbm_source, get_array),
    "lightgbm_categories": partial(
        benchmark_source, "LightGBM, categories", make_lightgbm_source, make_categorical_frame
    ),
    "xgboost": partial(benchmark_source, "XGBoost", make_xgboost_source, get_array),
    "xgboost_categories": partial(benchmark_source, "XGBoost, categories", make_xgboost_source, make_categorical_frame),
    "histogram": partial(benchmark_source, "scikit-learn's histogram booster", make_histogram_source, get_array),
    "forest": partial(benchmark_source, "scikit-learn's random forest", make_forest_source, get_array),
}
