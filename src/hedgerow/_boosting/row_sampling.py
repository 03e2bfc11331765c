"""Draws the rows that a round is fitted to. A draw depends only on the seed, the round and a row's global index."""

from dataclasses import dataclass

import numpy as np

from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.sharding import ShardRows
from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import count_ones
from hedgerow._jit.simd import VECTOR_WIDTH, load, to_bitmask
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._utils.rng import RandomGenerator, draw_integer
from hedgerow._utils.sorting import find_upper_bound

MAX_REPEAT_COUNT = 16  # of one row in a bootstrap sample; about one row in 10^15 would exceed it


@dataclass(slots=True, kw_only=True)
class RowSample:
    """The weights of a shard's rows, and which of them are in the bag of the current round."""

    training_weights: Floats  # 0 for a validation row
    validation_weights: Floats  # empty if this process has no validation rows
    training_rows: Int32s  # empty unless `is_subsampled`
    # A run is a range of `training_rows` that is also consecutive among the training rows of all processes.
    run_starts: Int64s  # where each run starts in `training_rows`, and where the last one stops
    run_ranks: Int64s  # how many training rows of all processes precede each run
    n_training_rows: int  # in all the shards of all processes
    n_draws: int
    bootstrap: bool
    is_subsampled: bool  # whether each round draws a new bag
    is_weighted: bool  # whether an in-bag row can have a weight other than 1

    # These describe the current round.
    weights: Floats  # 0 outside the bag
    out_of_bag_weights: Floats  # of the training rows that were not drawn; empty unless `is_subsampled`
    in_bag_bits: Array  # this shard's bytes of its row group's `in_bag_masks`
    n_in_bag: int = 0

    @classmethod
    def allocate_group(
        cls,
        data: BoostingData,
        partition: list[ShardRows],
        params: BoosterParams,
        in_bag_bits: list[Array],
        pool: ThreadPool,
    ) -> list[RowSample]:
        """Return the sample of each shard in `partition`, with its `in_bag_bits`. Every process must call it."""
        weights = data.training.weights
        communicator = data.training.communicator
        n_training_rows = communicator.count(weights)
        n_draws = max(1, int(params.subsample * n_training_rows))
        is_subsampled = params.bootstrap or n_draws < n_training_rows
        is_weighted = params.bootstrap or communicator.sum(int(np.count_nonzero(weights == 1))) < n_training_rows
        weights_by_dataset = [data.holdout_weights, data.validation.weights if data.validation else None]
        has_validation_rows = any(values is not None and values.any() for values in weights_by_dataset)
        local_rows = np.zeros(0, np.intp)
        run_bounds = np.zeros(1, np.int64)
        run_ranks = np.zeros(0, np.int64)
        if is_subsampled:
            local_rows = np.flatnonzero(weights)
            run_bounds, run_ranks = communicator.find_row_runs(local_rows)

        def allocate_sample(rank: int) -> RowSample:
            shard_rows = partition[rank]
            training_weights = shard_rows.take([weights])
            row_range = shard_rows.ranges[0]
            start, stop = np.searchsorted(local_rows, [row_range.start, row_range.stop])
            bounds = np.clip(run_bounds, start, stop)
            is_in_shard = np.diff(bounds) > 0
            return cls(
                training_weights=training_weights,
                validation_weights=shard_rows.take(weights_by_dataset) if has_validation_rows else np.zeros(0),
                training_rows=(local_rows[start:stop] - row_range.start).astype(np.int32),
                run_starts=np.append(bounds[:-1][is_in_shard], bounds[-1]) - start,
                run_ranks=(run_ranks + (bounds - run_bounds)[:-1])[is_in_shard],
                n_training_rows=n_training_rows,
                n_draws=n_draws,
                bootstrap=params.bootstrap,
                is_subsampled=is_subsampled,
                is_weighted=is_weighted,
                weights=np.zeros(shard_rows.stride) if is_subsampled else training_weights,
                out_of_bag_weights=np.zeros(shard_rows.stride if is_subsampled else 0),
                in_bag_bits=in_bag_bits[rank],
            )

        return pool.map(allocate_sample, range(len(partition)))


@subroutine
def draw_rows(sample: RowSample, rng: RandomGenerator) -> None:
    """Draw a round's bag with `rng`, and write the fields of `sample` that describe the current round."""
    if sample.bootstrap:
        _draw_with_replacement(sample, rng)
    elif sample.is_subsampled:
        _draw_without_replacement(sample, rng)

    weights = sample.weights
    in_bag_bits = sample.in_bag_bits
    n_in_bag = 0
    for index in range(len(in_bag_bits)):
        bits = to_bitmask(load(weights, index * VECTOR_WIDTH) > 0.0)
        in_bag_bits[index] = bits
        n_in_bag += count_ones(bits)
    sample.n_in_bag = n_in_bag

    training_weights = sample.training_weights
    out_of_bag_weights = sample.out_of_bag_weights
    for row in range(len(out_of_bag_weights)):
        out_of_bag_weights[row] = training_weights[row] * (weights[row] == 0)


@inline
def _draw_with_replacement(sample: RowSample, rng: RandomGenerator) -> None:
    """Write `sample.weights`. Every shard makes all the draws, and keeps those of its own rows."""
    rows = sample.training_rows
    weights = sample.weights
    training_weights = sample.training_weights
    run_starts = sample.run_starts
    run_ranks = sample.run_ranks
    n_training_rows = sample.n_training_rows
    for index in range(len(rows)):
        weights[rows[index]] = 0.0
    for _ in range(sample.n_draws):
        rank = draw_integer(rng, n_training_rows)
        run = find_upper_bound(run_ranks, 0, len(run_ranks), rank) - 1
        if run >= 0:
            index = run_starts[run] + rank - run_ranks[run]
            if index < run_starts[run + 1]:
                weights[rows[index]] += 1.0
    for index in range(len(rows)):
        row = rows[index]
        weights[row] = min(weights[row], MAX_REPEAT_COUNT) * training_weights[row]


@inline
def _draw_without_replacement(sample: RowSample, rng: RandomGenerator) -> None:
    """Write `sample.weights`, keeping the rows whose permuted rank is below `n_draws`.

    The map i -> (step * i + offset) mod n is a permutation if step and n are coprime, so exactly that many are kept.
    """
    weights = sample.weights
    training_weights = sample.training_weights
    n_training_rows = sample.n_training_rows
    n_draws = sample.n_draws
    step = _draw_coprime(rng, n_training_rows)
    offset = draw_integer(rng, n_training_rows)
    for run in range(len(sample.run_ranks)):
        permuted_rank = (step * sample.run_ranks[run] + offset) % n_training_rows
        rows = sample.training_rows[sample.run_starts[run] : sample.run_starts[run + 1]]
        for index in range(len(rows)):
            weights[rows[index]] = training_weights[rows[index]] * (permuted_rank < n_draws)
            # Add `step` modulo n, with no division and no branch.
            permuted_rank += step - n_training_rows
            permuted_rank += n_training_rows & (permuted_rank >> 63)


@inline
def _draw_coprime(rng: RandomGenerator, modulus: int) -> int:
    """Return a random integer that is below `modulus` and coprime to it, by rejection with Euclid's algorithm."""
    while True:
        candidate = draw_integer(rng, modulus)
        divisor = modulus
        remainder = candidate
        while remainder:
            divisor, remainder = remainder, divisor % remainder
        if divisor == 1:
            return candidate
