"""Collective operations among the processes that fit one model together, each on its own rows.

All processes run the same code. Where it needs a statistic of the global table, they all make the same call on their
`Communicator` and get the same result. A fit in one process uses `LOCAL`, whose all-reduce returns its argument.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgerow._jit.typing import Array, Floats, Int64s


@dataclass(frozen=True)
class RowPartitioning:
    """The global table is a sequence of partitions. A process has some of them, concatenated in the same order."""

    global_offsets: Int64s  # for every partition, the global index of its first row
    local_partitions: Int64s  # the indices of this process's partitions
    local_offsets: Int64s  # for each of those, the local index of its first row


class Communicator:
    """A group of `size` processes. A subclass overrides `allreduce`, on which all other operations are built."""

    is_local = True

    def __init__(self, partitioning: RowPartitioning, size: int) -> None:
        self._partitioning = partitioning
        self.size = size

    def allreduce[Value](self, value: Value, merge: Callable[[Value, Value], Value]) -> Value:
        """Reduce every process's `value` with `merge`, which must be associative and not modify its arguments."""
        return value

    def sum[Value](self, value: Value) -> Value:
        """Return the elementwise sum of every process's `value`."""
        return self.allreduce(value, operator.add)

    def max(self, value: Any) -> Any:
        """Return the elementwise maximum of every process's `value`."""
        return self.allreduce(value, np.maximum)

    def min(self, value: Any) -> Any:
        """Return the elementwise minimum of every process's `value`."""
        return self.allreduce(value, np.minimum)

    def any(self, flags: ArrayLike) -> bool:
        """Return whether any process has a nonzero among its `flags`."""
        return self.allreduce(bool(np.any(flags)), operator.or_)

    def count(self, flags: ArrayLike) -> int:
        """Return the number of nonzero `flags` in all processes."""
        return self.sum(int(np.count_nonzero(flags)))

    def broadcast[Value](self, value: Value) -> Value:
        """Return one process's `value`, for a result that different processors may round differently."""
        return self.allreduce(value, _select_first)

    def gather(self, values: Array, rows: Array) -> Array:
        """Concatenate every process's `values` in global row order. Their last axis matches the ascending `rows`."""
        if self.is_local:
            return values
        partitions = self._partitioning.local_partitions.tolist()
        local_values = np.split(values, self._find_partition_bounds(rows)[1:-1], axis=-1)
        values_by_partition = self.allreduce(dict(zip(partitions, local_values, strict=True)), operator.or_)
        return np.concatenate([values_by_partition[partition] for partition in sorted(values_by_partition)], axis=-1)

    def find_row_runs(self, rows: Array) -> tuple[Int64s, Int64s]:
        """Split the ascending `rows` into one run for each local partition.

        Return the bounds of the runs within `rows`, and how many of all processes' `rows` precede each run.
        """
        partitions = self._partitioning.local_partitions
        bounds = self._find_partition_bounds(rows)
        counts = np.zeros(len(self._partitioning.global_offsets), np.int64)
        counts[partitions] = np.diff(bounds)
        counts = self.sum(counts)
        preceding_counts = np.cumsum(counts) - counts
        return bounds, preceding_counts[partitions]

    def compute_global_ranks(self, rows: Array) -> Int64s:
        """Return the rank of each of the ascending `rows` among all processes' `rows`, in global row order."""
        bounds, preceding_counts = self.find_row_runs(rows)
        return np.arange(len(rows)) + np.repeat(preceding_counts - bounds[:-1], np.diff(bounds))

    def to_global_rows(self, rows: Array) -> Int64s:
        """Convert the ascending local indices `rows` to indices in the global table."""
        if self.is_local:
            return rows
        partitioning = self._partitioning
        shifts = partitioning.global_offsets[partitioning.local_partitions] - partitioning.local_offsets
        return rows + np.repeat(shifts, np.diff(self._find_partition_bounds(rows)))

    def draw_row_uniforms(self, row_count: int, seed: int) -> Floats:
        """Return a uniform for each of the `row_count` local rows. It depends only on `seed` and the global index."""
        partitioning = self._partitioning
        uniforms = np.empty(row_count)
        global_offsets = partitioning.global_offsets[partitioning.local_partitions].tolist()
        views = np.split(uniforms, partitioning.local_offsets[1:])
        for global_offset, view in zip(global_offsets, views, strict=True):
            np.random.Generator(np.random.PCG64(seed).advance(global_offset)).random(out=view)
        return uniforms

    def _find_partition_bounds(self, rows: Array) -> Int64s:
        """Return the index in the ascending `rows` at which each local partition starts, followed by their length."""
        return np.append(np.searchsorted(rows, self._partitioning.local_offsets), len(rows))


def _select_first[Value](first: Value, _second: Value) -> Value:
    return first


LOCAL = Communicator(RowPartitioning(*np.zeros((3, 1), np.int64)), size=1)
