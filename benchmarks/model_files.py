"""`save` and `load`, against pickle. The files are in the page cache, and the kernels are loaded."""

import pickle
import tempfile
import timeit
from functools import partial
from pathlib import Path

from sklearn import ensemble

import hedgerow
from benchmarks.datasets import discretize_target
from benchmarks.input_formats import generate_arrays
from benchmarks.measurement import HEDGEROW, SKLEARN, time_interleaved
from benchmarks.reporting import Report

FOREST_FILE_BYTES = 10**8
FITTED_TREE_COUNT = 4
OWN_PICKLE = "hedgerow's pickle"
MEMORY_MAP = "memory map"
SMALL_MODELS = {
    "logistic regression": hedgerow.LogisticRegression(),
    "ridge": hedgerow.Ridge(),
    "linear SVM": hedgerow.LinearSVC(),
    "kernel SVM": hedgerow.SVC(),
    "CART": hedgerow.DecisionTreeClassifier(),
    "C4.5": hedgerow.C45Classifier(),
    "boosting, 100 trees": hedgerow.GradientBoostingClassifier(n_estimators=100, max_depth=3),
    "forest, 10 trees": hedgerow.RandomForestClassifier(10),
    "bagging, 10 trees": hedgerow.BaggingClassifier(n_estimators=10),
    "AdaBoost, 50 stumps": hedgerow.AdaBoostClassifier(n_estimators=50),
}


def write_pickle(model, path):
    with path.open("wb") as file:
        pickle.dump(model, file, 5)


def read_pickle(path):
    with path.open("rb") as file:
        return pickle.load(file)


def measure_min_milliseconds(call, round_count):
    return 1e3 * min(timeit.repeat(call, number=1, repeat=50 * round_count))


def benchmark_small(_datasets, options):
    report = Report("Models of 1,000 rows and 20 columns")
    X, y = generate_arrays(1000, 20)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.hedgerow")
        pickle_path = Path(directory, "model.pickle")
        for name, model in SMALL_MODELS.items():
            model.fit(X, discretize_target(y, 2))
            hedgerow.save(model, path)
            write_pickle(model, pickle_path)
            report.add_row(
                model=name,
                file_kb=path.stat().st_size / 1e3,
                save_ms=measure_min_milliseconds(partial(hedgerow.save, model, path), options.rounds),
                load_ms=measure_min_milliseconds(partial(hedgerow.load, path), options.rounds),
                pickle_load_ms=measure_min_milliseconds(partial(read_pickle, pickle_path), options.rounds),
            )
    report.check_target("load_ms", at_most=1, statistic="max")
    yield report


def fit_large_forests(class_name, X, y, thread_count, path):
    """Return hedgerow's and scikit-learn's forest, with the tree count at which hedgerow's file has 100 MB."""
    params = {"n_estimators": FITTED_TREE_COUNT, "max_features": "sqrt", "n_jobs": thread_count, "random_state": 0}
    forest = getattr(hedgerow, class_name)(**params).fit(X, y)
    hedgerow.save(forest, path)
    params["n_estimators"] = round(FITTED_TREE_COUNT * FOREST_FILE_BYTES / path.stat().st_size)
    return forest.set_params(**params).fit(X, y), getattr(ensemble, class_name)(**params).fit(X, y)


def load_and_predict(load, row):
    return load().predict(row)


def benchmark_large(_datasets, options):
    """Time the loading of forests. hedgerow packs the trees on first use, so one prediction is also timed."""
    report = Report("Forests whose model file has 100 MB")
    X, y = generate_arrays(options.rows or 50_000, 4)
    with tempfile.TemporaryDirectory() as directory:
        path, own_pickle_path, peer_path = (Path(directory, name) for name in (HEDGEROW, "pickle", SKLEARN))
        for class_name, target in {
            "RandomForestRegressor": y,
            "RandomForestClassifier": discretize_target(y, 5),
        }.items():
            forest, peer = fit_large_forests(class_name, X, target, options.threads, path)
            save_calls = {
                HEDGEROW: partial(hedgerow.save, forest, path),
                SKLEARN: partial(write_pickle, peer, peer_path),
            }
            save_timings = time_interleaved(save_calls, options.rounds)
            write_pickle(forest, own_pickle_path)
            calls = {
                HEDGEROW: partial(hedgerow.load, path),
                MEMORY_MAP: partial(hedgerow.load, path, memory_map=True),
                SKLEARN: partial(read_pickle, peer_path),
                OWN_PICKLE: partial(read_pickle, own_pickle_path),
            }
            predict_calls = {name: partial(load_and_predict, calls[name], X[:1]) for name in (HEDGEROW, SKLEARN)}
            predict_calls[HEDGEROW]()  # warm-up
            timings = time_interleaved(calls, options.rounds)
            report.add_row(
                estimator=class_name,
                file_mb=path.stat().st_size / 1e6,
                sklearn_mb=peer_path.stat().st_size / 1e6,
                load_ms=1e3 * timings.get_median_seconds(),
                mapped_ms=1e3 * timings.get_median_seconds(MEMORY_MAP),
                speedup=timings.compute_speedup(SKLEARN),
                over_own_pickle=timings.compute_speedup(OWN_PICKLE),
                mapped_over_own_pickle=timings.compute_speedup(OWN_PICKLE, MEMORY_MAP),
                with_first_row=time_interleaved(predict_calls, options.rounds).compute_speedup(SKLEARN),
                save_speedup=save_timings.compute_speedup(SKLEARN),
            )
    report.check_target("speedup", at_least=2, statistic="min")
    yield report


SUITES = {"small": benchmark_small, "large": benchmark_large}
