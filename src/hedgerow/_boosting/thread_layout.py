"""Chooses how many threads grow a tree, and how they divide its rows and features.

The threads form a grid. Each has a shard of the rows, whose derivatives it computes. The shards in one row of the grid
form a row group, and each of their threads partitions all of that group's rows. Each column of the grid is a feature
group. A thread sums the histogram of its row group in its feature group, and searches a part of that feature group.

So with one row group no histograms are merged, and a split takes one barrier, but every thread repeats the partition.
With one feature group nothing is repeated, but every thread clears and merges a whole histogram for each split.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.typing import Floats, Records

# Measured costs, in nanoseconds.
_ROW_PASS_COST = 8.0  # of a row's derivatives, quantization and leaf sums, for one output
_ROW_LISTING_COST = 1.6  # of listing and gathering one row of a node
_WORD_PARTITION_COST = 2.5  # of 64 rows in one split
_ROW_SHARING_COST = 1.0  # of reading a row's value that another core wrote
_ADDITION_COST = 0.6  # of one value of a row to a histogram
_BIN_SEARCH_COST = 2.0  # of one bin in both children of a split
_BIN_MERGE_COST = 1.2
_FEATURE_OVERHEAD = 16  # the fixed cost of searching a feature, in bins
_BARRIER_COST = 400.0
_BARRIER_COST_PER_THREAD = 60.0
_THREAD_COST = 10_000.0  # a tree's share of starting a thread and allocating its shard
_BARRIERS_PER_TREE = 8  # apart from those of its splits
_MIN_GAIN_PER_THREAD = 0.01  # as a fraction of the time
_TYPICAL_LEAF_SIZE = 20  # in a tree that only the data limit


@dataclass(frozen=True)
class TreeCost:
    """A model of the time that one tree takes."""

    row_count: int
    value_width: int
    split_count: float
    visits_per_row: float  # the histograms that a row is added to
    column_shares: Floats  # each feature's additions for one row
    search_sizes: Floats  # each feature's cost in a search, in bins
    search_count: float  # of the splits whose children are searched

    @classmethod
    def estimate(
        cls, features: Records, row_count: int, density: float, value_width: int, max_leaves: int, is_best_first: bool
    ) -> Self:
        """Return the cost of a tree of up to `max_leaves`. `density` is the fraction of rows outside a default bin."""
        leaf_count = max(2, min(max_leaves, row_count // _TYPICAL_LEAF_SIZE))
        searched_leaf_count = leaf_count if is_best_first else leaf_count / 2
        bundled_shares = np.clip(np.log2(features["n_bins"]) / 7, 0, 1)
        return cls(
            row_count=row_count,
            value_width=value_width,
            split_count=leaf_count - 1,
            visits_per_row=1 + 0.35 * math.log2(searched_leaf_count),
            column_shares=np.where(features["default_bin"], 2 * density, bundled_shares),
            search_sizes=features["n_bins"] + float(_FEATURE_OVERHEAD),
            search_count=searched_leaf_count,
        )

    def compute_feature_costs(self, row_group_count: int) -> Floats:
        """Return the nanoseconds that each feature takes on a thread, if there are `row_group_count` row groups."""
        addition_cost = _ADDITION_COST * self.visits_per_row * self.row_count * self.column_shares
        costs = (addition_cost + _BIN_SEARCH_COST * self.search_count * self.search_sizes) / row_group_count
        return costs + (row_group_count > 1) * _BIN_MERGE_COST * self.search_count * self.search_sizes

    def compute_times(self, row_group_count: int, feature_group_counts: Floats) -> Floats:
        """Return the nanoseconds of a tree on `row_group_count` row groups, for each of `feature_group_counts`."""
        thread_counts = row_group_count * feature_group_counts
        feature_costs = self.compute_feature_costs(row_group_count)
        # Features are indivisible, so the slowest group has about half of one more than the mean.
        imbalance = (1 - 1 / feature_group_counts) * feature_costs.max(initial=0) / 2
        feature_time = np.maximum(feature_costs.sum() / feature_group_counts + imbalance, feature_costs.max(initial=0))
        partition_cost = (
            _ROW_LISTING_COST * self.visits_per_row + _WORD_PARTITION_COST * min(self.split_count, 256) / 64
        )
        shard_cost = _ROW_PASS_COST * self.value_width / feature_group_counts
        row_cost = partition_cost + shard_cost + _ROW_SHARING_COST * (feature_group_counts > 1)
        barrier_time = self.count_barriers(row_group_count) * (_BARRIER_COST + _BARRIER_COST_PER_THREAD * thread_counts)
        overhead = (thread_counts > 1) * (barrier_time + _THREAD_COST * np.sqrt(thread_counts))
        return feature_time + row_cost * self.row_count / row_group_count + overhead

    def count_barriers(self, row_group_count: int) -> float:
        """Return the number of barriers in a tree on `row_group_count` row groups."""
        return _BARRIERS_PER_TREE + self.search_count * (3 if row_group_count > 1 else 1)


@dataclass(frozen=True)
class ThreadLayout:
    """A grid of threads. The one of rank k has row group k // `feature_group_count`, and the remainder's features."""

    row_group_count: int
    feature_group_count: int
    feature_bounds: list[int]  # of the searched features: for each feature group, each of its threads in turn

    @classmethod
    def from_shape(cls, cost: TreeCost, row_group_count: int, feature_group_count: int) -> Self:
        """Return the grid of the given shape whose threads have about equal work under `cost`."""
        group_bounds = _divide_evenly(cost.compute_feature_costs(row_group_count), feature_group_count)
        feature_bounds = [0]
        for start, stop in itertools.pairwise(group_bounds):
            feature_bounds += [
                start + bound for bound in _divide_evenly(cost.search_sizes[start:stop], row_group_count)[1:]
            ]
        return cls(row_group_count, feature_group_count, feature_bounds)

    @property
    def thread_count(self) -> int:
        return self.row_group_count * self.feature_group_count

    def get_summed_features(self, rank: int) -> range:
        """Return the feature group of the thread `rank`."""
        first_index = rank % self.feature_group_count * self.row_group_count
        return range(self.feature_bounds[first_index], self.feature_bounds[first_index + self.row_group_count])

    def get_searched_features(self, rank: int) -> range:
        """Return the part of its feature group that the thread `rank` searches."""
        row_group, feature_group = divmod(rank, self.feature_group_count)
        index = feature_group * self.row_group_count + row_group
        return range(self.feature_bounds[index], self.feature_bounds[index + 1])


def choose_thread_layout(cost: TreeCost, max_thread_count: int) -> ThreadLayout:
    """Return the fastest layout under `cost` of up to `max_thread_count`, in which every thread gains enough."""
    candidates = []
    for row_group_count in range(1, max_thread_count + 1):
        feature_group_counts = np.arange(1.0, max_thread_count // row_group_count + 1)
        times = cost.compute_times(row_group_count, feature_group_counts)
        times *= 1 + _MIN_GAIN_PER_THREAD * row_group_count * feature_group_counts
        candidates.append((times.min(), row_group_count, int(times.argmin()) + 1))
        if row_group_count > 2 * min(candidates)[1]:  # the merges already cost more than further row groups save
            break
    _, row_group_count, feature_group_count = min(candidates)
    return ThreadLayout.from_shape(cost, row_group_count, feature_group_count)


def _divide_evenly(costs: Floats, part_count: int) -> list[int]:
    """Return the `part_count` + 1 bounds that divide `costs` into ranges of about equal total."""
    if part_count == 1:
        return [0, len(costs)]
    midpoints = np.cumsum(costs) - costs / 2
    return [0, *np.searchsorted(midpoints, costs.sum() * np.arange(1, part_count) / part_count).tolist(), len(costs)]
