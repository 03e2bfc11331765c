import itertools
import time
import warnings

import dask
import dask.dataframe as dd
import pytest
from distributed import Client, LocalCluster

WORKER_COUNT = 3  # not a power of two, so that the all-reduce has an unpaired rank


@pytest.fixture(scope="package")
def cluster():
    """Yield a cluster of worker processes. Every socket is on loopback."""
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with warnings.catch_warnings(action="ignore"):
        local_cluster = LocalCluster(
            n_workers=WORKER_COUNT, threads_per_worker=1, memory_limit="4GB", silence_logs=50, **addresses
        )
    with local_cluster:
        yield local_cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(WORKER_COUNT)
        yield client


@pytest.fixture
def distribute_table(client):
    """Return a function that splits a pandas `table` at the rows `boundaries`, and assigns the parts round-robin."""

    def distribute_table(table, boundaries):
        addresses = itertools.cycle(sorted(client.nthreads()))
        futures = [
            client.submit(
                lambda partition: partition, table.iloc[start:stop], workers=[next(addresses)], allow_other_workers=True
            )
            for start, stop in itertools.pairwise([0, *boundaries, len(table)])
        ]
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_delayed(futures, meta=table.iloc[:0], verify_meta=False)

    return distribute_table


@pytest.fixture
def wait_until():
    """Return a function that polls until `condition()` is true, and fails after a timeout of 60 seconds."""

    def poll_condition(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return poll_condition
