"""Task-parallel training of a forest or a bagging ensemble. Members are fitted in ordinary tasks, which Dask can rerun.

If the table fits in every worker's memory, each worker gets all of it and fits some of the members. Otherwise each
member is fitted to its own sample, drawn from all the partitions.
"""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Future
from sklearn.utils import check_random_state

from hedgerow._base.fitted_model import FittedModel
from hedgerow._base.out_of_fold import CROSS_FITTED_KINDS, find_cross_fitted_kinds
from hedgerow._table.containers import take_container_rows
from hedgerow._table.schema import EncodedTable, Schema
from hedgerow._utils.param_validation import is_integer
from hedgerow.dask._cancellation import TaskSubmitter, make_cancellation_check, open_task_submitter
from hedgerow.dask._partitions import Partition, concatenate_containers, concatenate_weights
from hedgerow.dask._schema_inference import DatasetMetadata, PartitionedDataset, get_warm_start_schema
from hedgerow.dask._worker import WorkerFitResult, capture_fit_result, copy_for_worker
from hedgerow.ensemble._bagging import BaseBagging
from hedgerow.ensemble._forest import BaseForest
from hedgerow.ensemble._orderings import make_orderings
from hedgerow.ensemble._resampling import FitPlan

type EnsembleEstimator = BaseForest | BaseBagging

_USABLE_MEMORY_FRACTION = 0.5
_TABLE_COPY_COUNT = 3  # the partitions, their concatenation, and the encoded and ranked table
_BUILDER_BYTES_PER_ROW = 150  # for each thread that builds trees
_BOOTSTRAP_DISTINCT_FRACTION = 1 - math.exp(-1)


class _SharedSetup(NamedTuple):
    """What must be equal for all the members that are fitted to samples."""

    schema: Schema  # with the derived features
    omitted_kinds: frozenset[str]  # of derived features
    fit_params: dict[str, Any]  # for `_prepare_fit`: a forest's level orderings


def fit_task_parallel(client: Client, estimator: EnsembleEstimator, dataset: PartitionedDataset) -> WorkerFitResult:
    """Fit the members of `estimator` to `dataset` on the workers of `client`."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    n_rows = dataset.metadata.n_rows
    bytes_by_key = client.nbytes([partition.X.key for partition in dataset.partitions], summary=False)
    max_table_rows, max_sample_rows = compute_row_limits(list(workers.values()), sum(bytes_by_key.values()) / n_rows)
    n_previous_members = len(estimator) if estimator.warm_start and estimator._fitted else 0
    n_new_members = estimator.n_estimators - n_previous_members
    with open_task_submitter(client) as submitter:
        if n_rows > max_table_rows:
            return _submit_sample_tasks(submitter, estimator, dataset, n_new_members, max_sample_rows).result()
        return _submit_table_tasks(submitter, estimator, dataset.partitions, n_new_members, list(workers)).result()


def compute_row_limits(workers: list[dict[str, Any]], bytes_per_row: float) -> tuple[float, float]:
    """Return how many rows of `bytes_per_row` fit in the memory of each of `workers`, as the scheduler describes them.

    The first limit applies if a worker's threads share one table, and the second if each has its own sample.
    """
    data_bytes_per_row = _TABLE_COPY_COUNT * bytes_per_row
    max_table_rows = math.inf
    max_sample_rows = math.inf
    for worker in workers:
        capacity = _USABLE_MEMORY_FRACTION * (worker["memory_limit"] or math.inf)
        n_threads = worker["nthreads"]
        table_bytes_per_row = data_bytes_per_row + n_threads * _BUILDER_BYTES_PER_ROW
        sample_bytes_per_row = 2 * n_threads * (data_bytes_per_row + _BUILDER_BYTES_PER_ROW)
        max_table_rows = min(max_table_rows, capacity / table_bytes_per_row)
        max_sample_rows = min(max_sample_rows, capacity / sample_bytes_per_row)
    return max_table_rows, max_sample_rows


def _submit_table_tasks(
    submitter: TaskSubmitter,
    estimator: EnsembleEstimator,
    partitions: list[Partition],
    n_members: int,
    addresses: list[str],
) -> Future:
    """Divide `n_members` among the workers at `addresses`, and return the future of the `WorkerFitResult`."""
    index_batches = np.array_split(np.arange(max(0, n_members)), len(addresses))
    member_batches = [
        submitter.submit(
            _fit_on_table, estimator, partitions, indices.tolist(), workers=[address], allow_other_workers=True
        )
        for indices, address in zip(index_batches, addresses, strict=True)
        if len(indices)
    ]
    return submitter.submit(_assemble_on_table, estimator, partitions, member_batches)


def _prepare_table_fit(estimator: EnsembleEstimator, partitions: list[Partition]) -> FitPlan:
    """Return the plan for fitting `estimator` to all the rows of `partitions`."""
    X = concatenate_containers([partition.X for partition in partitions])
    y = concatenate_containers([partition.y for partition in partitions])
    return copy_for_worker(estimator)._prepare_fit(X, y, concatenate_weights(partitions))


def _fit_on_table(estimator: EnsembleEstimator, partitions: list[Partition], member_indices: list[int]) -> list[Any]:
    """Return the members with `member_indices`, fitted to the whole table."""
    return _prepare_table_fit(estimator, partitions).fit_members(member_indices, make_cancellation_check())


def _assemble_on_table(
    estimator: EnsembleEstimator, partitions: list[Partition], member_batches: list[list[Any]]
) -> WorkerFitResult:
    """Return the ensemble of `member_batches`, which are the results of `_fit_on_table`."""
    members = [member for batch in member_batches for member in batch]
    return capture_fit_result(lambda: _prepare_table_fit(estimator, partitions).finish(members))


def _submit_sample_tasks(
    submitter: TaskSubmitter,
    estimator: EnsembleEstimator,
    dataset: PartitionedDataset,
    n_members: int,
    max_sample_rows: float,
) -> Future:
    """Submit a task for each of `n_members`, and return the future of the `WorkerFitResult`.

    Each member draws the same fraction of every partition, without replacement, and at most `max_sample_rows` rows.
    """
    if estimator.oob_score:
        raise ValueError(
            "oob_score needs the whole table in one worker's memory, and it does not fit. Set it to False."
        )
    metadata, partitions = dataset
    n_rows = metadata.n_rows
    max_samples = estimator.max_samples or 1.0
    requested_size = max_samples if is_integer(max_samples) else max_samples * n_rows
    max_distinct_rows = n_rows * _BOOTSTRAP_DISTINCT_FRACTION if estimator.bootstrap else n_rows
    sample_size = int(min(requested_size, max_sample_rows, max_distinct_rows))
    if sample_size < int(requested_size):
        warnings.warn(
            f"The table does not fit in one worker's memory, so each member is fitted to a sample of {sample_size:,} "
            f"of its {n_rows:,} rows. Set max_samples={sample_size}, or less, for a model that does not depend on the "
            "memory limit.",
            stacklevel=6,
        )
    seed = np.random.RandomState(check_random_state(estimator.random_state).get_state()[1]).randint(2**31)

    def submit_sample(member_index: int) -> list[Future]:
        seeds = [(seed, member_index, partition_index) for partition_index in range(len(partitions))]
        fraction = sample_size / n_rows
        return submitter.map(_sample_partition, partitions, seeds, fraction=fraction, priority=-member_index)

    first_sample = submit_sample(0)
    setup = submitter.submit(_compute_shared_setup, estimator, metadata, first_sample, seed)
    members = []
    for index in range(n_members):
        # The priorities make Dask fit a member before it draws the samples of later ones, which bounds the memory.
        sample = submit_sample(index) if index else first_sample
        members.append(submitter.submit(_fit_on_sample, estimator, metadata, sample, setup, index, priority=1 - index))
    return submitter.submit(_assemble_on_sample, estimator, metadata, first_sample, setup, members)


def _sample_partition(partition: Partition, seed: tuple[int, ...], fraction: float) -> Partition:
    """Return `fraction` of the rows of `partition`, drawn without replacement. The count is rounded at random."""
    rng = np.random.default_rng(seed)
    n_rows = len(partition.y)
    sample_size = min(n_rows, int(fraction * n_rows + rng.random()))
    rows = np.sort(rng.choice(n_rows, sample_size, replace=False))
    weights = None if partition.weights is None else take_container_rows(partition.weights, rows)
    X = take_container_rows(partition.X, rows)
    y = take_container_rows(partition.y, rows)
    return Partition(partition.name, X, y, weights)


def _drop_empty_partitions(sample: list[Partition]) -> list[Partition]:
    """Return the partitions of `sample` that have rows, or raise a ValueError if none has."""
    partitions = [partition for partition in sample if len(partition.y)]
    if not partitions:
        raise ValueError("A member's sample has no rows. Raise max_samples.")
    return partitions


def _encode_sample_features(schema: Schema, partitions: list[Partition]) -> EncodedTable:
    """Concatenate the features of `partitions`, and encode them with the whole table's `schema`."""
    X = concatenate_containers([partition.X for partition in partitions])
    return EncodedTable(schema, schema.encode(X)[0], X)


def _compute_shared_setup(
    estimator: EnsembleEstimator, metadata: DatasetMetadata, sample: list[Partition], seed: int
) -> _SharedSetup:
    """Choose the derived features and the level orderings of all the members, on the first one's `sample`.

    Cross-fitted features are omitted. The other samples overlap this one, so their scores would leak their targets.
    """
    partitions = _drop_empty_partitions(sample)
    schema = get_warm_start_schema(estimator)
    omitted_kinds = frozenset[str]()
    if schema is None:
        X = _encode_sample_features(metadata.schema, partitions)
        y = metadata.encode_targets([partition.y for partition in partitions])
        derived_schema = estimator._read_dataset(X, y, concatenate_weights(partitions)).schema
        omitted_kinds = find_cross_fitted_kinds(derived_schema)
        features = [feature for feature in derived_schema.derived_features if feature.kind not in CROSS_FITTED_KINDS]
        schema = metadata.schema.with_derived_features(features)
    fit_params = {}
    if isinstance(estimator, BaseForest):
        table = _encode_sample_features(schema, partitions).table
        fit_params["orderings"] = make_orderings(table, schema, np.ones(table.shape[0]), seed)
    return _SharedSetup(schema, omitted_kinds, fit_params)


def _prepare_sample_fit(
    estimator: EnsembleEstimator, metadata: DatasetMetadata, sample: list[Partition], setup: _SharedSetup
) -> FitPlan:
    """Return the plan for fitting `estimator` to `sample` on one thread."""
    estimator = copy_for_worker(estimator, n_threads=1)
    estimator.max_samples = None
    partitions = _drop_empty_partitions(sample)
    X = _encode_sample_features(setup.schema, partitions)
    y = metadata.encode_targets([partition.y for partition in partitions])
    return estimator._prepare_fit(X, y, concatenate_weights(partitions), is_subsample=True, **setup.fit_params)


def _fit_on_sample(
    estimator: EnsembleEstimator,
    metadata: DatasetMetadata,
    sample: list[Partition],
    setup: _SharedSetup,
    member_index: int,
) -> Any:
    """Return the member with `member_index`, fitted to its `sample`."""
    plan = _prepare_sample_fit(estimator, metadata, sample, setup)
    return plan.fit_members([member_index], make_cancellation_check())[0]


def _assemble_on_sample(
    estimator: EnsembleEstimator,
    metadata: DatasetMetadata,
    sample: list[Partition],
    setup: _SharedSetup,
    members: list[Any],
) -> WorkerFitResult:
    """Return the ensemble of `members`, which are the results of `_fit_on_sample`."""

    def assemble_model() -> FittedModel:
        if setup.omitted_kinds:
            warnings.warn(
                f"The derived features of the kinds {sorted(setup.omitted_kinds)} were left out, because they need the "
                "whole table in one worker's memory. Gradient boosting and linear models derive them on any cluster.",
                stacklevel=1,
            )
        model = _prepare_sample_fit(estimator, metadata, sample, setup).finish(members)
        return replace(model, samplings=[])  # the plan's row indices refer to `sample`, and not to the table

    return capture_fit_result(assemble_model)
