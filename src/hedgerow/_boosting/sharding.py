"""Divides a process's rows into shards, one for each thread.

A shard has a contiguous range of the training table, followed by one of the validation table. Its per-row arrays are
padded with zeros to a `stride` that is a multiple of ROWS_PER_WORD, and hold one output after another.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.row_sets import ROWS_PER_WORD
from hedgerow._jit.typing import Array, Floats


@dataclass(frozen=True)
class ShardRows:
    """The rows of one shard."""

    ranges: list[range]  # one for each dataset
    n_rows: int

    @property
    def stride(self) -> int:
        return (self.n_rows // ROWS_PER_WORD + 1) * ROWS_PER_WORD

    def take(self, arrays: Sequence[Array | None], n_outputs: int = 1) -> Floats:
        """Return this shard's part of `arrays` in a new padded array. The arguments are as in `scatter`."""
        shard_array = np.zeros(n_outputs * self.stride)
        self.scatter(arrays, shard_array)
        return shard_array

    def scatter(self, arrays: Sequence[Array | None], shard_array: Floats) -> None:
        """Copy this shard's part of `arrays` into `shard_array`, and leave the padding unchanged.

        `arrays` has an item for each dataset, of shape (n_rows,) or (n_rows, n_outputs). An item of one row is
        broadcast, and one that is None or absent is skipped.
        """
        by_output = shard_array.reshape(-1, self.stride)
        offset = 0
        for rows, array in zip(self.ranges, arrays, strict=False):
            if array is not None:
                values = array if len(array) == 1 else array[rows.start : rows.stop]
                by_output[:, offset : offset + len(rows)] = values.T
            offset += len(rows)


def compute_shard_bounds(n_rows: int, n_shards: int) -> list[int]:
    """Return the `n_shards` + 1 bounds that divide `n_rows` evenly."""
    return [n_rows * shard_index // n_shards for shard_index in range(n_shards + 1)]


def partition_into_shards(data: BoostingData, n_shards: int) -> list[ShardRows]:
    """Return the rows of `data` that each of `n_shards` has."""
    bounds_by_dataset = [compute_shard_bounds(dataset.row_count, n_shards) for dataset in data.datasets]
    partition = []
    for shard_index in range(n_shards):
        ranges = [range(bounds[shard_index], bounds[shard_index + 1]) for bounds in bounds_by_dataset]
        partition.append(ShardRows(ranges, sum(map(len, ranges))))
    return partition


def gather_from_shards(partition: list[ShardRows], shard_arrays: list[Floats]) -> list[Floats]:
    """Return an array of shape (n_rows, n_outputs) for each dataset, from the `shard_arrays` of `partition`."""
    blocks_by_dataset: list[list[Floats]] = [[] for _ in partition[0].ranges]
    for shard_rows, shard_array in zip(partition, shard_arrays, strict=True):
        by_row = shard_array.reshape(-1, shard_rows.stride).T
        offset = 0
        for blocks, rows in zip(blocks_by_dataset, shard_rows.ranges, strict=True):
            blocks.append(by_row[offset : offset + len(rows)])
            offset += len(rows)
    return [np.concatenate(blocks) for blocks in blocks_by_dataset]
