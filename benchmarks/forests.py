"""CART and random forests against scikit-learn, scikit-learn-intelex and YDF."""

import importlib
import importlib.util
import pickle
import tempfile
from functools import partial
from pathlib import Path

from sklearn.metrics import roc_auc_score

import hedgerow
from benchmarks.datasets import (
    convert_to_ydf_columns,
    find_longest,
    generate_dataset,
    group_by_layout,
    slice_single_rows,
)
from benchmarks.measurement import (
    HEDGEROW,
    INTELEX,
    SKLEARN,
    compute_memory_ratio,
    measure_peak_memory,
    predict_each_row,
    run_in_new_process,
    time_interleaved,
)
from benchmarks.reporting import Report

TREE_COUNT = 50
FOREST_MODULES = {HEDGEROW: "hedgerow", SKLEARN: "sklearn.ensemble", INTELEX: "sklearnex.ensemble"}
TREE_MODULES = {HEDGEROW: "hedgerow", SKLEARN: "sklearn.tree"}


def select_libraries(dataset):
    """Return the libraries to compare. intelex is built only for x86, and delegates sparse input to scikit-learn."""
    if importlib.util.find_spec("sklearnex") and not dataset.is_sparse:
        return [HEDGEROW, SKLEARN, INTELEX]
    return [HEDGEROW, SKLEARN]


def fit_forest(library, dataset, X, thread_count, tree_count=TREE_COUNT):
    """Fit the forest of `library` to `X`, which contains the first rows of `dataset`."""
    forest_class = getattr(importlib.import_module(FOREST_MODULES[library]), f"RandomForest{dataset.estimator_suffix}")
    forest = forest_class(tree_count, n_jobs=thread_count, random_state=0)
    forest.fit(X, dataset.y[: X.shape[0]])
    assert library != INTELEX or hasattr(forest, "_onedal_estimator"), "intelex fell back to scikit-learn"
    return forest


def time_forest_fits(libraries, dataset, options, tree_count=TREE_COUNT):
    X_train, _ = dataset.split_rows(dataset.X_imputed)
    for library in libraries:
        fit_forest(library, dataset, X_train[:500], options.threads, tree_count=2)  # warm-up
    calls = {name: partial(fit_forest, name, dataset, X_train, options.threads, tree_count) for name in libraries}
    return time_interleaved(calls, options.rounds)


def compute_scores(dataset, models):
    """Return the report columns for the test scores of hedgerow's and scikit-learn's `models`."""
    _, X_test = dataset.split_rows(dataset.X_imputed)
    return {
        "score": dataset.compute_test_score(models[HEDGEROW].predict(X_test)),
        "sklearn_score": dataset.compute_test_score(models[SKLEARN].predict(X_test)),
    }


def benchmark_fit(datasets, options):
    """Compare the fit time and the test score of random forests."""
    for layout, group in group_by_layout(datasets).items():
        report = Report(f"Forest fit, {TREE_COUNT} trees, {layout}")
        for dataset in group:
            timings = time_forest_fits(select_libraries(dataset), dataset, options)
            report.add_row(
                dataset=dataset.name,
                seconds=timings.get_median_seconds(),
                intelex_speedup=timings.compute_speedup(INTELEX) if INTELEX in timings.seconds else None,
                sklearn_speedup=timings.compute_speedup(SKLEARN),
                **compute_scores(dataset, timings.results),
            )
        for column, target in [("intelex_speedup", 3), ("sklearn_speedup", 5)]:
            report.check_target(column, at_least=target)
            report.check_target(column, at_least=1, statistic="min")
        yield report


def benchmark_cart(datasets, options):
    """Compare the fit time and the test score of one unpruned tree."""
    for layout, group in group_by_layout(datasets).items():
        report = Report(f"One full CART tree, {layout}")
        for dataset in group:
            if dataset.is_sparse:
                dataset = dataset.truncate(20_000)
            X_train, _ = dataset.split_rows(dataset.X_imputed)
            calls = {}
            for library, module in TREE_MODULES.items():
                tree = getattr(importlib.import_module(module), f"DecisionTree{dataset.estimator_suffix}")()
                tree.fit(X_train[:500], dataset.y_train[:500])  # warm-up
                calls[library] = partial(tree.fit, X_train, dataset.y_train)
            timings = time_interleaved(calls, options.rounds)
            report.add_row(
                dataset=dataset.name,
                seconds=timings.get_median_seconds(),
                sklearn_speedup=timings.compute_speedup(SKLEARN),
                **compute_scores(dataset, timings.results),
            )
        report.check_target("sklearn_speedup", at_least=3)
        yield report


def make_ydf_predictor(dataset, thread_count):
    """Return a call that predicts the test rows with an equivalent YDF forest: full depth, averaged probabilities."""
    import ydf

    X_train, X_test = map(convert_to_ydf_columns, dataset.split_rows(dataset.X_imputed))
    model = ydf.RandomForestLearner(
        "y",
        task=ydf.Task.REGRESSION if dataset.is_regression else ydf.Task.CLASSIFICATION,
        num_trees=TREE_COUNT,
        max_depth=-1,
        min_examples=1,
        num_candidate_attributes=-1 if dataset.is_regression else 0,
        winner_take_all=False,
        compute_oob_performances=False,
        num_threads=thread_count,
    ).train(X_train | {"y": dataset.y_train}, verbose=0)
    return partial(model.predict, X_test, num_threads=thread_count)


def benchmark_predict(datasets, options):
    """Compare batch prediction with the fastest peer, and single-row prediction with scikit-learn."""
    for layout, group in group_by_layout(datasets).items():
        report = Report(f"Forest predict, {TREE_COUNT} trees, {layout}")
        for dataset in group:
            X_train, X_test = dataset.split_rows(dataset.X_imputed)
            forests = {name: fit_forest(name, dataset, X_train, options.threads) for name in select_libraries(dataset)}
            calls = {name: partial(forest.predict, X_test) for name, forest in forests.items()}
            if not dataset.is_sparse and importlib.util.find_spec("ydf"):
                calls["YDF"] = make_ydf_predictor(dataset, options.threads)
            time_interleaved(calls, 1)  # warm-up
            batch_timings = time_interleaved(calls, 3 * options.rounds)

            forests[SKLEARN].set_params(n_jobs=1)  # threads make it slower on one row
            rows = slice_single_rows(X_test, 100)
            calls = {name: partial(predict_each_row, forests[name].predict, rows) for name in (HEDGEROW, SKLEARN)}
            row_timings = time_interleaved(calls, options.rounds)
            peer = batch_timings.find_fastest_peer()
            report.add_row(
                dataset=dataset.name,
                batch_milliseconds=1e3 * batch_timings.get_median_seconds(),
                peer=peer,
                batch_speedup=batch_timings.compute_speedup(peer),
                row_microseconds=1e6 * row_timings.get_median_seconds() / len(rows),
                row_speedup=row_timings.compute_speedup(SKLEARN),
            )
        report.check_target("batch_speedup", at_least=2)
        report.check_target("row_speedup", at_least=30)
        yield report


def benchmark_text(datasets, options):
    """Compare hedgerow on raw frames with scikit-learn on integer codes. Neither input is imputed."""
    report = Report("Raw text columns and missing values, 100 trees")
    for dataset in datasets:
        if not dataset.text_columns:
            continue
        X_train = {}
        X_test = {}
        for library, X in {HEDGEROW: dataset.X_raw, SKLEARN: dataset.X_ordinal}.items():
            X_train[library], X_test[library] = dataset.split_rows(X)
        fit_forest(HEDGEROW, dataset, X_train[HEDGEROW][:500], options.threads, tree_count=2)  # warm-up
        calls = {name: partial(fit_forest, name, dataset, X, options.threads, 100) for name, X in X_train.items()}
        timings = time_interleaved(calls, options.rounds)
        scores = {}
        for library, forest in timings.results.items():
            if dataset.is_binary:
                metric = "AUC"
                scores[library] = roc_auc_score(dataset.y_test, forest.predict_proba(X_test[library])[:, 1])
            else:
                metric = "R²" if dataset.is_regression else "accuracy"
                scores[library] = dataset.compute_test_score(forest.predict(X_test[library]))
        report.add_row(
            dataset=dataset.name,
            metric=metric,
            score=scores[HEDGEROW],
            sklearn_score=scores[SKLEARN],
            score_ratio=scores[HEDGEROW] / scores[SKLEARN],
            seconds=timings.get_median_seconds(),
            sklearn_speedup=timings.compute_speedup(SKLEARN),
        )
    report.check_target("score_ratio", at_least=1, statistic="min")
    yield report


def _measure_footprint_in_process(library, dataset, thread_count, tree_count):
    X_train, _ = dataset.split_rows(dataset.X_imputed)
    fit_forest(library, dataset, X_train[:500], thread_count, tree_count=2)  # warm-up
    forests = []
    peak_mb = measure_peak_memory(
        lambda: forests.append(fit_forest(library, dataset, X_train, thread_count, tree_count))
    )
    if library != HEDGEROW:
        return peak_mb, len(pickle.dumps(forests[0])) / 1e6
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        hedgerow.save(forests[0], path)
        return peak_mb, path.stat().st_size / 1e6


def measure_footprint(library, dataset, thread_count, tree_count):
    """Return the peak memory of a fit in a new process, and the size of the saved model, both in MB."""
    _ = dataset.X_imputed, dataset.y  # cached here, so that the new process has no freed temporaries to reuse
    return run_in_new_process(_measure_footprint_in_process, library, dataset, thread_count, tree_count)


def benchmark_memory(datasets, options):
    """Compare peak memory with scikit-learn's, and the model file with its pickle."""
    report = Report("Memory and file size, 100 trees")
    for dataset in datasets:
        peak_mb, file_mb = measure_footprint(HEDGEROW, dataset, options.threads, 100)
        sklearn_peak_mb, pickle_mb = measure_footprint(SKLEARN, dataset, options.threads, 100)
        report.add_row(
            dataset=dataset.name,
            peak_mb=peak_mb,
            peak_ratio=compute_memory_ratio(peak_mb, sklearn_peak_mb),
            file_mb=file_mb,
            file_ratio=file_mb / pickle_mb,
        )
    report.check_target("peak_ratio", at_most=0.5)
    report.check_target("file_ratio", at_most=0.5)
    yield report


def benchmark_scaling(datasets, options):
    """Measure how time and memory grow from the longest dataset's row count to ten times that."""
    row_count = find_longest(datasets).row_count
    report = Report("Ten times the rows, 10 trees")
    for dataset in (generate_dataset(row_count), generate_dataset(10 * row_count)):
        libraries = [name for name in select_libraries(dataset) if name != SKLEARN]
        timings = time_forest_fits(libraries, dataset, options, tree_count=10)
        seconds = timings.get_median_seconds()
        peak_mb, _ = measure_footprint(HEDGEROW, dataset, options.threads, 10)
        baseline = report.rows[0] if report.rows else None
        report.add_row(
            dataset=dataset.name,
            seconds=seconds,
            intelex_speedup=timings.compute_speedup(INTELEX) if INTELEX in libraries else None,
            peak_mb=peak_mb,
            time_growth=seconds / baseline["seconds"] if baseline else None,
            memory_growth=compute_memory_ratio(peak_mb, baseline["peak_mb"]) if baseline else None,
        )
    report.check_target("time_growth", at_most=15, statistic="max")
    report.check_target("memory_growth", at_most=11, statistic="max")
    yield report


SUITES = {
    "fit": benchmark_fit,
    "cart": benchmark_cart,
    "predict": benchmark_predict,
    "text": benchmark_text,
    "memory": benchmark_memory,
    "scaling": benchmark_scaling,
}
