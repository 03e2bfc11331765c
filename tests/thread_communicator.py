"""A communicator whose workers are threads, so that many partitionings of a table can be tested quickly."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np

from hedgerow._parallel.communicator import Communicator, RowPartitioning


class ThreadCommunicator(Communicator):
    """Exchanges values through `exchange_buffer`, a shared list with one entry for each rank."""

    is_local = False

    def __init__(self, partitioning, rank, exchange_buffer, barrier):
        super().__init__(partitioning, len(exchange_buffer))
        self.rank = rank
        self.exchange_buffer = exchange_buffer
        self.barrier = barrier
        self.n_calls = 0

    def allreduce(self, value, merge):
        self.exchange_buffer[self.rank] = (merge, copy.deepcopy(value))
        self.n_calls += 1
        self.barrier.wait()
        merges, values = zip(*self.exchange_buffer, strict=True)
        assert all(other_merge is merge for other_merge in merges)
        result = copy.deepcopy(reduce(merge, values))
        self.barrier.wait()
        return result


def run_on_workers(task, row_count, rng, worker_count=3, partition_count=7):
    """Partition `row_count` rows at random, and assign the partitions to `worker_count` threads.

    Return each thread's ``task(communicator, slices)``, where `slices` select the rows of its partitions.
    """
    inner_bounds = rng.choice(np.arange(1, row_count), partition_count - 1, replace=False)
    bounds = np.array([0, *np.sort(inner_bounds), row_count])
    partition_ranks = rng.permutation(partition_count) % worker_count
    exchange_buffer = [None] * worker_count
    barrier = threading.Barrier(worker_count)

    def run_worker(rank):
        partitions = np.flatnonzero(partition_ranks == rank)
        local_offsets = np.cumsum([0, *np.diff(bounds)[partitions[:-1]]])
        partitioning = RowPartitioning(bounds[:-1], partitions, local_offsets)
        slices = [slice(bounds[partition], bounds[partition + 1]) for partition in partitions]
        try:
            return task(ThreadCommunicator(partitioning, rank, exchange_buffer, barrier), slices)
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(worker_count) as pool:
        futures = [pool.submit(run_worker, rank) for rank in range(worker_count)]
    for future in futures:  # report the original error, not the BrokenBarrierError that it causes in other threads
        error = future.exception()
        if error is not None and not isinstance(error, threading.BrokenBarrierError):
            raise error
    return [future.result() for future in futures]
