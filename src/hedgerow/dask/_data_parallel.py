"""Data-parallel training: each worker runs the estimator's own `fit` on its partitions, with a communicator."""

import contextlib
import time
import uuid
from collections import Counter
from typing import Any

import numpy as np
from distributed import Client, Future, secede, wait

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Floats
from hedgerow._parallel.communicator import RowPartitioning
from hedgerow._table.schema import EncodedTable
from hedgerow._table.targets import Labels
from hedgerow.dask._cancellation import open_task_submitter
from hedgerow.dask._communicator import DaskCommunicator, WorkerLostError, register_address_handler
from hedgerow.dask._partitions import Partition, concatenate_containers, concatenate_weights
from hedgerow.dask._schema_inference import PartitionedDataset
from hedgerow.dask._worker import WorkerFitResult, capture_fit_result, copy_for_worker

_TASK_POLL_SECONDS = 0.25
_ROOT_CAUSE_TIMEOUT_SECONDS = 2.0


def fit_data_parallel(
    client: Client, estimator: Estimator, training: PartitionedDataset, validation: PartitionedDataset | None
) -> WorkerFitResult:
    """Fit `estimator` with one task on each worker that has `training` rows. It raises `WorkerLostError` if one dies.

    The `validation` partitions, if there are any, are assigned to the same workers.
    """
    training_owners = _assign_partitions(client, training)
    addresses = sorted(set(training_owners))
    validation_owners = _assign_partitions(client, validation, addresses) if validation else []
    replies = client.run(register_address_handler, workers=addresses, on_error="return")
    if any(isinstance(reply, Exception) for reply in replies.values()):
        raise WorkerLostError("A worker could not be reached.")

    group_id = f"hedgerow-fit-{uuid.uuid4().hex}"
    row_counts = training.metadata.partition_row_counts
    global_starts = np.cumsum([0, *row_counts[:-1]])
    futures = []
    with open_task_submitter(client) as submitter:
        for rank, address in enumerate(addresses):
            indices = np.flatnonzero(np.array(training_owners) == address)
            local_starts = np.cumsum([0, *np.take(row_counts, indices[:-1])])
            partitioning = RowPartitioning(global_starts, indices, local_starts)
            local_training = _select_partitions(training, training_owners, address)
            local_validation = _select_partitions(validation, validation_owners, address) if validation else None
            arguments = (estimator, local_training, local_validation, partitioning, group_id, addresses, rank)
            futures.append(submitter.submit(_fit_local_partitions, *arguments, workers=[address]))
        _wait_for_tasks(client, futures, addresses)
        return futures[0].result()


def _assign_partitions(
    client: Client, dataset: PartitionedDataset, allowed_addresses: list[str] | None = None
) -> list[str]:
    """Return a worker's address for each partition of `dataset`, from `allowed_addresses` if they are given.

    It is the least loaded of the workers that already hold the partition or, failing that, of all that are allowed.
    """
    holders_by_key = client.who_has([partition.X for partition in dataset.partitions])
    assigned_row_counts = Counter[str]()
    owners = []
    for partition, n_rows in zip(dataset.partitions, dataset.metadata.partition_row_counts, strict=True):
        candidates = holders_by_key[partition.X.key]
        if allowed_addresses is not None:
            candidates = [address for address in candidates if address in allowed_addresses] or allowed_addresses
        if not candidates:
            raise WorkerLostError(f"The worker that held {partition.name} has left the cluster.")
        owner = min(candidates, key=assigned_row_counts.__getitem__)
        assigned_row_counts[owner] += n_rows
        owners.append(owner)
    return owners


def _select_partitions(dataset: PartitionedDataset, owners: list[str], address: str) -> PartitionedDataset:
    """Return the partitions of `dataset` whose entry of `owners` is `address`, with the whole dataset's metadata."""
    partitions = [partition for partition, owner in zip(dataset.partitions, owners, strict=True) if owner == address]
    return PartitionedDataset(dataset.metadata, partitions)


def _wait_for_tasks(client: Client, futures: list[Future], addresses: list[str]) -> None:
    """Wait for `futures`, which run on the workers at `addresses`, and raise the root cause of any failure.

    One task's error breaks the other tasks' connections, and their errors may reach the client first. So after a
    connection error, this waits a short time for another kind.
    """
    deadline = np.inf
    while True:
        with contextlib.suppress(TimeoutError):
            wait(futures, _TASK_POLL_SECONDS)
        are_all_done = all(future.done() for future in futures)
        for future in futures:
            if future.done() and future.status != "finished":
                try:
                    future.result()
                except WorkerLostError, InterruptedError:
                    timeout = 0.0 if are_all_done else _ROOT_CAUSE_TIMEOUT_SECONDS
                    deadline = min(deadline, time.monotonic() + timeout)
        if are_all_done and deadline == np.inf:
            return
        if lost_addresses := set(addresses) - set(client.nthreads()):
            raise WorkerLostError(f"The worker at {lost_addresses.pop()} has left the cluster.")
        if time.monotonic() >= deadline:
            raise WorkerLostError("The connections between the workers failed.")


def _fit_local_partitions(
    estimator: Estimator,
    training: PartitionedDataset,
    validation: PartitionedDataset | None,
    partitioning: RowPartitioning,
    group_id: str,
    addresses: list[str],
    rank: int,
) -> WorkerFitResult | None:
    """Run one rank's task on its `training` and `validation` partitions. Only rank 0 returns the result.

    The last four arguments are those of `DaskCommunicator`.
    """
    secede()  # otherwise two fits could each occupy one worker's only thread, and deadlock
    estimator = copy_for_worker(estimator, shows_progress=rank == 0)
    with contextlib.closing(DaskCommunicator(partitioning, group_id, addresses, rank)) as communicator:
        estimator._communicator = communicator
        fit_params = _concatenate_split_constraints(training.partitions)
        if validation:
            X_val, y_val, sample_weight_val = _encode_partitions(validation)
            fit_params |= {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        result = capture_fit_result(lambda: estimator.fit(*_encode_partitions(training), **fit_params)._model)
        communicator.broadcast(None)  # a barrier, so that no rank closes its connections while another needs them
    return result if rank == 0 else None


def _encode_partitions(dataset: PartitionedDataset) -> tuple[EncodedTable, Labels | Floats, Floats | None]:
    """Return the `X`, `y` and `sample_weight` arguments of `fit` for the partitions of `dataset`."""
    X = dataset.metadata.encode_features([partition.X for partition in dataset.partitions])
    y = dataset.metadata.encode_targets([partition.y for partition in dataset.partitions])
    return X, y, concatenate_weights(dataset.partitions)


def _concatenate_split_constraints(partitions: list[Partition]) -> dict[str, Any]:
    """Return the `groups` or `time` argument of `fit` for the rows of `partitions`, if one was given."""
    names = [name for name in ("groups", "time") if getattr(partitions[0], name) is not None]
    return {name: concatenate_containers([getattr(partition, name) for partition in partitions]) for name in names}
