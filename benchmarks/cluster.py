"""Boosting on a Dask cluster against xgboost.dask, lightgbm.dask and local threads, with memory and traffic."""

import contextlib
import logging
import warnings
from functools import partial

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, futures_of, wait
from sklearn.metrics import log_loss

import hedgerow
import hedgerow.dask
from benchmarks.boosting import DEFAULT_SHAPE, make_booster
from benchmarks.datasets import BenchmarkDataset, generate_dataset
from benchmarks.measurement import (
    HEDGEROW,
    LIGHTGBM,
    XGBOOST,
    measure_peak_memory,
    poll_in_background,
    run_in_new_process,
    time_call,
    time_interleaved,
)
from benchmarks.reporting import Report
from hedgerow.dask._communicator import DaskCommunicator

WORKER_COUNT = 2
PARTITION_COUNT = 20
DEFAULT_ROW_COUNT = 10_000_000
COLUMN_COUNT = 28
BINARY_TASK = BenchmarkDataset("", None, np.arange(2))  # `make_booster` reads only the task from its dataset


@contextlib.contextmanager
def start_cluster():
    """Yield the client of a cluster of single-threaded workers that listens only on the loopback interface."""
    with (
        warnings.catch_warnings(action="ignore"),
        dask.config.set({"xgboost.scheduler_address": "127.0.0.1"}),
        LocalCluster(
            n_workers=WORKER_COUNT,
            threads_per_worker=1,
            silence_logs=logging.CRITICAL,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def make_classifier(library=HEDGEROW, thread_count=1):
    return make_booster(library, BINARY_TASK, DEFAULT_SHAPE, thread_count)


def generate_partition(seed, n_rows, dtype):
    dataset = generate_dataset(n_rows, COLUMN_COUNT, seed=seed)
    return np.ascontiguousarray(dataset.X_raw.to_numpy(dtype)), dataset.y


def distribute_partitions(client, partition_loaders):
    """Return persisted Dask arrays X and y. Each of `partition_loaders` returns one pair, on workers in round robin."""
    X_partitions = []
    y_partitions = []
    workers = list(client.nthreads())
    for index, load_partition in enumerate(partition_loaders):
        submit = partial(client.submit, workers=[workers[index % len(workers)]], pure=False)
        pair_future = submit(load_partition)
        for item_index, partitions in enumerate((X_partitions, y_partitions)):
            array_future = submit(lambda pair, item_index: pair[item_index], pair_future, item_index)
            shape, dtype = submit(lambda array: (array.shape, array.dtype), array_future).result()
            partitions.append(da.from_delayed(array_future, shape, dtype))
    arrays = [da.concatenate(partitions).persist() for partitions in (X_partitions, y_partitions)]
    wait(futures_of(arrays))
    return arrays


def generate_on_cluster(client, n_rows, dtype=np.float32):
    loaders = [partial(generate_partition, seed, n_rows // PARTITION_COUNT, dtype) for seed in range(PARTITION_COUNT)]
    return distribute_partitions(client, loaders)


def fit_on_cluster(library, X, y):
    import lightgbm
    import xgboost.dask

    model = make_classifier(library)
    if library == HEDGEROW:
        return hedgerow.dask.fit(model, X, y)
    estimator_class = lightgbm.DaskLGBMClassifier if library == LIGHTGBM else xgboost.dask.DaskXGBClassifier
    return estimator_class(**model.get_params()).fit(X, y)


def benchmark_fit(datasets, options):
    """Compare fit time on flights, if it is among `datasets`, and then on a large generated dataset."""
    report = Report("Boosting on two workers, 100 trees of 31 leaves")
    for dataset in [*(dataset for dataset in datasets if dataset.name == "flights"), None]:
        with start_cluster() as client:
            if dataset:
                pairs = zip(np.array_split(dataset.X_ordinal, 8), np.array_split(dataset.y, 8), strict=True)
                X, y = distribute_partitions(client, [partial(tuple, pair) for pair in pairs])
            else:
                X, y = generate_on_cluster(client, options.rows or DEFAULT_ROW_COUNT)
            calls = {name: partial(fit_on_cluster, name, X, y) for name in (HEDGEROW, LIGHTGBM, XGBOOST)}
            stride = max(1, X.shape[0] // 2000)
            for library in calls:
                fit_on_cluster(library, X[::stride], y[::stride])  # warm-up
            timings = time_interleaved(calls, options.rounds)
            X, y = dask.compute(X, y)
        make_classifier(thread_count=WORKER_COUNT).fit(X[:2000], y[:2000])  # warm-up
        local_seconds = time_call(partial(make_classifier(thread_count=WORKER_COUNT).fit, X, y), options.rounds)
        with warnings.catch_warnings(action="ignore"):
            loss = log_loss(y[::50], timings.results[HEDGEROW].predict_proba(X[::50]))
            lightgbm_loss = log_loss(y[::50], timings.results[LIGHTGBM].to_local().predict_proba(X[::50]))
        lightgbm_speedup = timings.compute_speedup(LIGHTGBM)
        xgboost_speedup = timings.compute_speedup(XGBOOST)
        report.add_row(
            dataset=dataset.name if dataset else f"generated {len(y):,} x {COLUMN_COUNT}",
            seconds=timings.get_median_seconds(),
            lightgbm_speedup=lightgbm_speedup,
            xgboost_speedup=xgboost_speedup,
            speedup=min(lightgbm_speedup, xgboost_speedup),
            local_time_ratio=timings.get_median_seconds() / local_seconds,
            lightgbm_loss_ratio=loss / lightgbm_loss,
        )
    report.check_target("speedup", at_least=1.5)
    report.check_target("speedup", at_least=1.5, statistic="min")
    report.check_target("local_time_ratio", at_most=1.5, statistic="last")
    yield report


def measure_cluster_memory(family, n_rows, dtype):
    """Return the size of a worker's shard, a worker's peak above its idle size, and the client's peak, in MB."""
    model = make_classifier().set_params(n_estimators=10) if family == "boosting" else hedgerow.LogisticRegression()
    with start_cluster() as client:
        hedgerow.dask.fit(model, *generate_on_cluster(client, 20_000, dtype))  # warm-up
        workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
        idle_bytes = {worker: worker.memory_info().rss for worker in workers}
        X, y = generate_on_cluster(client, n_rows, dtype)
        worker_peak_bytes = 0

        def sample_workers():
            nonlocal worker_peak_bytes
            for worker in workers:
                worker_peak_bytes = max(worker_peak_bytes, worker.memory_info().rss - idle_bytes[worker])

        with poll_in_background(sample_workers, 0.005):
            client_peak_mb = measure_peak_memory(partial(hedgerow.dask.fit, model, X, y))
    return (X.nbytes + y.nbytes) / WORKER_COUNT / 1e6, worker_peak_bytes / 1e6, client_peak_mb


def benchmark_memory(_datasets, options):
    report = Report("Peak memory on two workers")
    max_rows = options.rows or DEFAULT_ROW_COUNT
    cases = [
        ("boosting", max_rows // 5, "float64"),
        ("boosting", max_rows, "float64"),
        ("boosting", max_rows, "float32"),
        ("logistic", max_rows, "float64"),
    ]
    for family, n_rows, dtype in cases:
        shard_mb, worker_peak_mb, client_peak_mb = run_in_new_process(measure_cluster_memory, family, n_rows, dtype)
        report.add_row(
            model=family,
            row_count=n_rows,
            dtype=dtype,
            shard_mb=shard_mb,
            peak_to_shard_ratio=worker_peak_mb / shard_mb,
            client_peak_mb=client_peak_mb,
        )
    report.check_target("peak_to_shard_ratio", at_most=2, statistic="max")
    yield report


def install_traffic_counter(dask_worker):
    """Make `DaskCommunicator` record the size of every message that it sends from `dask_worker`."""
    write_and_read = DaskCommunicator._write_and_read
    dask_worker.message_sizes = []

    def record_and_send(communicator, peer_rank, message):
        dask_worker.message_sizes.append(len(message))
        return write_and_read(communicator, peer_rank, message)

    DaskCommunicator._write_and_read = record_and_send


def pop_traffic_counts(dask_worker):
    """Return the number of messages and of bytes that `dask_worker` has sent since the previous call."""
    counts = np.array([len(dask_worker.message_sizes), sum(dask_worker.message_sizes)])
    dask_worker.message_sizes.clear()
    return counts


def benchmark_traffic(_datasets, options):
    """Count a worker's traffic per tree, as the difference between two fits, which excludes the binning."""
    report = Report("Traffic from one worker for each tree")
    tree_params = {
        "31 leaves": {"max_leaf_nodes": 31},
        "255 leaves": {"max_leaf_nodes": 255},
        "depth 6": {"max_depth": 6, "max_leaf_nodes": None},
    }
    with start_cluster() as client:
        X, y = generate_on_cluster(client, (options.rows or DEFAULT_ROW_COUNT) // 10)
        client.run(install_traffic_counter)
        for name, params in tree_params.items():
            counts = {}
            for tree_count in (5, 45):
                hedgerow.dask.fit(make_classifier().set_params(n_estimators=tree_count, **params), X, y)
                counts[tree_count] = next(iter(client.run(pop_traffic_counts).values()))
            round_trip_count, byte_count = (counts[45] - counts[5]) / 40
            report.add_row(tree=name, round_trip_count=round_trip_count, sent_mb=byte_count / 1e6)
    yield report


SUITES = {"fit": benchmark_fit, "memory": benchmark_memory, "traffic": benchmark_traffic}
