"""Support vector machines against scikit-learn-intelex, LIBSVM and LIBLINEAR."""

import warnings
from functools import partial

import numpy as np
import sklearn.svm
from sklearn.exceptions import ConvergenceWarning

import hedgerow
from benchmarks.datasets import find_longest, select_classification
from benchmarks.measurement import (
    HEDGEROW,
    INTELEX,
    measure_peak_memory,
    run_in_new_process,
    time_call,
    time_interleaved,
)
from benchmarks.reporting import Report

LIBSVM = "LIBSVM"
LIBLINEAR = "LIBLINEAR"
MAX_KERNEL_ROWS = 20_000  # LIBSVM takes minutes on longer datasets


def make_kernel_svms(dataset, C, thread_count):
    """Return each library's unfitted SVM, and each library's features in the dtype that it is fastest with."""
    import sklearnex.svm

    class_name = "SVR" if dataset.is_regression else "SVC"
    models = {
        HEDGEROW: getattr(hedgerow, class_name)(C=C, standardize=False, n_jobs=thread_count),
        LIBSVM: getattr(sklearn.svm, class_name)(C=C, cache_size=4000),
        INTELEX: getattr(sklearnex.svm, class_name)(C=C, cache_size=4000),
    }
    X = dataset.X_standardized
    return models, {HEDGEROW: X, LIBSVM: X, INTELEX: X.astype(np.float32)}


def compare_kernel_svms(dataset, C, options):
    """Return the report row for `dataset`. Prediction is compared at each library's minimum time."""
    models, features = make_kernel_svms(dataset, C, options.threads)
    if dataset.X_standardized.shape[1] > 100 and not dataset.is_sparse:
        del models[LIBSVM]  # it takes over five times as long on wide dense data
    X_train = {name: dataset.split_rows(features[name])[0] for name in models}
    X_test = {name: dataset.split_rows(features[name])[1] for name in models}
    y_train, y_test = dataset.split_rows(dataset.y_standardized)
    X_warm_up = X_train[HEDGEROW][:2000]
    models[HEDGEROW].fit(X_warm_up, y_train[:2000]).predict(X_warm_up)

    fit_calls = {name: partial(model.fit, X_train[name], y_train) for name, model in models.items()}
    fit_timings = time_interleaved(fit_calls, options.rounds)
    predict_calls = {name: partial(model.predict, X_test[name]) for name, model in models.items()}
    predict_timings = time_interleaved(predict_calls, max(2, options.rounds))
    peer = fit_timings.find_fastest_peer()
    peer_predict_seconds = min(predict_timings.get_min_seconds(name) for name in models if name != HEDGEROW)
    return {
        "dataset": dataset.name,
        "seconds": fit_timings.get_median_seconds(),
        "peer": peer,
        "fit_speedup": fit_timings.compute_speedup(peer),
        "predict_milliseconds": 1e3 * predict_timings.get_min_seconds(),
        "predict_speedup": peer_predict_seconds / predict_timings.get_min_seconds(),
        "score": models[HEDGEROW].score(X_test[HEDGEROW], y_test),
        "peer_score": models[peer].score(X_test[peer], y_test),
    }


def benchmark_kernel(datasets, options):
    for C in (1, 10):
        report = Report(f"RBF kernel, C = {C}")
        for dataset in datasets:
            report.add_row(**compare_kernel_svms(dataset.truncate(options.rows or MAX_KERNEL_ROWS), C, options))
        report.check_target("fit_speedup", at_least=3)
        report.check_target("fit_speedup", at_least=1, statistic="min")
        report.check_target("predict_speedup", at_least=3)
        yield report


def measure_kernel_fit(library, dataset, thread_count):
    """Return the seconds and the peak MB of one fit."""
    models, features = make_kernel_svms(dataset, 1, thread_count)
    X_train, _ = dataset.split_rows(features[library])
    y_train, _ = dataset.split_rows(dataset.y_standardized)
    models[library].fit(X_train[:2000], y_train[:2000])  # warm-up
    fit = partial(models[library].fit, X_train, y_train)
    seconds = []
    peak_mb = measure_peak_memory(lambda: seconds.append(time_call(fit, 1)))
    return seconds[0], peak_mb


def benchmark_large(datasets, options):
    """Measure the time and the peak memory of a kernel SVM on the longest dataset."""
    dataset = find_longest(datasets).truncate(options.rows or 250_000)
    report = Report(f"RBF kernel on {len(dataset.y_train):,} rows of {dataset.name}")
    for library in (HEDGEROW, INTELEX):
        seconds, peak_mb = run_in_new_process(measure_kernel_fit, library, dataset, options.threads)
        report.add_row(library=library, seconds=seconds, peak_mb=peak_mb)
    yield report


def compute_linear_objective(model, X, y):
    """Return the primal objective of the fitted linear SVM `model`. As in LIBLINEAR, the intercept is penalized."""
    raw_predictions = X @ np.atleast_2d(model.coef_).T + model.intercept_
    if hasattr(model, "classes_"):
        positive_classes = model.classes_[-raw_predictions.shape[1] :]
        signs = np.where(y[:, None] == positive_classes, 1, -1)
        slack = np.maximum(1 - raw_predictions * signs, 0)
    else:
        slack = np.abs(y[:, None] - raw_predictions)
    weights = np.append(model.coef_, model.intercept_)
    power = 2 if model.loss.startswith("squared") else 1
    penalty = np.abs(weights).sum() if getattr(model, "penalty", "l2") == "l1" else weights @ weights / 2
    return penalty + model.C * np.sum(slack**power)


def benchmark_linear(datasets, options):
    """Compare with LIBLINEAR at its defaults, where it often stops at a higher objective than hedgerow."""
    for loss, penalty in [("squared_hinge", "l2"), ("hinge", "l2"), ("squared_hinge", "l1")]:
        report = Report(f"Linear, {loss}, {penalty}")
        for dataset in datasets if penalty == "l2" else select_classification(datasets):
            X, _ = dataset.split_rows(dataset.X_standardized)
            y, _ = dataset.split_rows(dataset.y_standardized)
            if dataset.is_regression:
                class_name = "LinearSVR"
                params = {"loss": loss.replace("hinge", "epsilon_insensitive")}
            else:
                class_name = "LinearSVC"
                params = {"loss": loss, "penalty": penalty}
            model = getattr(hedgerow, class_name)(n_jobs=options.threads, **params)
            peer_model = getattr(sklearn.svm, class_name)(**params)
            model.fit(X[:2000], y[:2000])  # warm-up
            calls = {HEDGEROW: partial(model.fit, X, y), LIBLINEAR: partial(peer_model.fit, X, y)}
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                timings = time_interleaved(calls, options.rounds)
            report.add_row(
                dataset=dataset.name,
                seconds=timings.get_median_seconds(),
                speedup=timings.compute_speedup(LIBLINEAR),
                peer_suboptimality=compute_linear_objective(peer_model, X, y) / compute_linear_objective(model, X, y)
                - 1,
            )
        report.check_target("speedup", at_least=2)
        yield report


SUITES = {"kernel": benchmark_kernel, "large": benchmark_large, "linear": benchmark_linear}
