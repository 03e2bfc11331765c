"""How fits use many cores: measured on the cores that there are, and projected to 16."""

import contextlib
import os
import threading
import time
from functools import partial
from unittest import mock

import numpy as np

import hedgerow
from benchmarks import forests
from benchmarks.boosting import DEFAULT_SHAPE, TreeShape, fit_booster, make_booster
from benchmarks.datasets import generate_dataset, select_dense
from benchmarks.measurement import HEDGEROW, HESSBOOST, INTELEX, LIGHTGBM, XGBOOST, time_call, time_interleaved
from benchmarks.reporting import Report
from hedgerow._boosting import booster
from hedgerow._parallel.thread_pool import ThreadPool

PROJECTED_THREAD_COUNT = 16
MIN_ROW_COUNT = 100_000
MAX_KERNEL_ROW_COUNT = 20_000  # for SVC, whose time is quadratic


def select_long_datasets(datasets, options):
    """Return the dense classification datasets that have MIN_ROW_COUNT training rows, and a generated one."""
    long_datasets = [dataset for dataset in select_dense(datasets) if len(dataset.y_train) >= MIN_ROW_COUNT]
    return [*(dataset for dataset in long_datasets if dataset.is_binary), generate_dataset(options.rows or 250_000)]


def make_families(dataset):
    """Return an unfitted model of each family, by its name."""
    return {
        "boosting": make_booster(HEDGEROW, dataset, DEFAULT_SHAPE, None),
        "default boosting": hedgerow.GradientBoostingClassifier(preset="fast"),
        "forest": hedgerow.RandomForestClassifier(32),
        "bagging": hedgerow.BaggingClassifier(),
        "AdaBoost": hedgerow.AdaBoostClassifier(),
        "tree": hedgerow.DecisionTreeClassifier(),
        "logistic": hedgerow.LogisticRegression(),
        "least squares": hedgerow.LinearRegression(),
        "linear SVM": hedgerow.LinearSVC(),
        "kernel SVM": hedgerow.SVC(),
    }


def limit_threads(thread_count):
    """Return a context in which hedgerow's default is `thread_count`. Some estimators have no `n_jobs`."""
    return mock.patch.dict(os.environ, OMP_NUM_THREADS=str(thread_count))


def measure_serial_seconds(call):
    """Return the seconds that `call` spends while no thread pool has more than one thread at work."""
    parallel_seconds = []
    run_workers = ThreadPool._run_workers
    lock = threading.Lock()  # a nested pool is not counted again

    def time_workers(pool, run_worker, thread_count):
        if thread_count < 2 or not lock.acquire(blocking=False):
            return run_workers(pool, run_worker, thread_count)
        start = time.perf_counter()
        try:
            return run_workers(pool, run_worker, thread_count)
        finally:
            parallel_seconds.append(time.perf_counter() - start)
            lock.release()

    with mock.patch.object(ThreadPool, "_run_workers", time_workers):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start - sum(parallel_seconds)


def benchmark_serial(datasets, options):
    """Measure each family's time outside parallel sections, as a fraction of its time on one thread."""
    for dataset in select_long_datasets(datasets, options):
        report = Report(f"Time outside parallel sections, {dataset.name}")
        for family, model in make_families(dataset).items():
            row_count = MAX_KERNEL_ROW_COUNT if family == "kernel SVM" else len(dataset.y_train)
            fit = partial(model.fit, dataset.X_raw[:row_count], dataset.y[:row_count])
            with limit_threads(max(2, options.threads)):
                serial_seconds = min(measure_serial_seconds(fit) for _ in range(2))  # the first may compile
            with limit_threads(1):
                seconds = time_call(fit, 1)
            fraction = min(1, serial_seconds / seconds)
            report.add_row(
                family=family,
                one_thread_seconds=seconds,
                serial_fraction=fraction,
                max_speedup_on_16=1 / (fraction + (1 - fraction) / PROJECTED_THREAD_COUNT),
            )
        report.check_target("serial_fraction", at_most=0.02, statistic="max")
        yield report


@contextlib.contextmanager
def record_boosters(max_thread_count):
    """Make boosters act as if there were `max_thread_count` idle cores, and yield a list that collects them."""
    boosters = []
    with (
        mock.patch.object(booster, "choose_thread_group_size", return_value=max_thread_count),
        mock.patch.object(booster.Booster, "_shrink_if_oversubscribed", lambda self: boosters.append(self)),
    ):
        yield boosters


def benchmark_projection(datasets, options):
    """Count the barriers of boosting on 16 threads, and report each thread's work under the layout's cost model."""
    report = Report(f"Boosting on {PROJECTED_THREAD_COUNT} threads, projected")
    for dataset in select_dense(datasets):
        X_train, _ = dataset.split_rows(dataset.X_ordinal)
        for shape in (DEFAULT_SHAPE, TreeShape(depth=6)):
            with record_boosters(PROJECTED_THREAD_COUNT) as boosters:
                model = make_booster(HEDGEROW, dataset, shape, PROJECTED_THREAD_COUNT)
                model.set_params(n_estimators=10).fit(X_train, dataset.y_train)
            run = boosters[-1]
            layout = run._group.layout
            cost = run._tree_cost
            [serial_time] = cost.compute_times(1, np.ones(1))
            [thread_time] = cost.compute_times(layout.row_group_count, np.array([layout.feature_group_count]))
            report.add_row(
                dataset=dataset.name,
                trees=str(shape),
                row_groups=layout.row_group_count,
                feature_groups=layout.feature_group_count,
                barriers_per_tree=run._group.shards[0].grower.context.barrier_counts[0] / len(run.trees),
                modelled_thread_fraction=thread_time / serial_time,
            )
    yield report


def benchmark_scaling(datasets, options):
    """Time boosting and forests beside their peers on 1, 2, 4... threads, up to `options.threads`."""
    thread_counts = sorted({2**power for power in range(options.threads.bit_length())} | {options.threads})
    report = Report(f"Thread scaling, up to {options.threads} threads")
    for dataset in select_long_datasets(datasets, options):
        X_train, _ = dataset.split_rows(dataset.X_imputed)

        def fit_forest(library, thread_count, dataset=dataset, X=X_train):
            return forests.fit_forest(library, dataset, X, thread_count)

        def fit_trees(library, thread_count, dataset=dataset, X=X_train):
            return fit_booster(library, dataset, X, DEFAULT_SHAPE, thread_count)

        families = {"boosting": (fit_trees, [LIGHTGBM, XGBOOST, HESSBOOST]), "forest": (fit_forest, [INTELEX])}
        for family, (fit, peers) in families.items():
            fit(HEDGEROW, options.threads)  # so that compilation is not timed
            calls = {name: partial(fit, name, options.threads) for name in (HEDGEROW, *peers)}
            fewer_thread_calls = {count: partial(fit, HEDGEROW, count) for count in thread_counts[:-1] or [1]}
            timings = time_interleaved(calls | fewer_thread_calls, options.rounds)
            report.add_row(
                dataset=dataset.name,
                family=family,
                seconds=timings.get_median_seconds(),
                one_thread_speedup=timings.compute_speedup(1),
                fewer_threads_speedup=min(map(timings.compute_speedup, fewer_thread_calls)),
                peer_speedup=min(map(timings.compute_speedup, peers)),
            )
    report.check_target("fewer_threads_speedup", at_least=1, statistic="min")
    report.check_target("peer_speedup", at_least=2)
    yield report


SUITES = {"serial": benchmark_serial, "projection": benchmark_projection, "scaling": benchmark_scaling}
