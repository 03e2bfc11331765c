"""The memory in which a `SumCriterion` sums a node's entries. `sum_criterion` describes the layout."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.simd import VECTOR_WIDTH
from hedgerow._jit.typing import Int32s, Int64s

_BASE_TABLE_SIZE = 2**18  # the number of sums that a table may hold however few the rows are


@dataclass(slots=True, kw_only=True)
class AccumulatorTable:
    """The sums of the current column. Accumulator a holds bucket b at index ``a * stride + b``.

    The channels' accumulators come first. The classes of a single output add up to the weight, so they need no
    accumulator for it. A column with more than `stride` buckets is scored one window of buckets at a time.
    """

    has_weight_accumulator: bool
    weight_accumulator: int
    count_accumulator: int
    stride: int
    sums: Int64s  # all zero between uses
    level_sums: Int64s  # the same layout, for the levels of a categorical column
    carry: Int64s  # for each accumulator, the sum of the buckets scanned so far

    @classmethod
    def allocate(
        cls, n_rows: int, n_channels: int, has_weight_accumulator: bool, max_buckets: int, max_levels: int
    ) -> Self:
        n_accumulators = n_channels + 2
        affordable_window = max(_BASE_TABLE_SIZE, 4 * n_rows) // (n_accumulators - 1)
        window = max(min(max_buckets, affordable_window), max_levels + 1)
        # An odd number of cache lines keeps the accumulators in different cache sets.
        stride = ((window // VECTOR_WIDTH + 1) | 1) * VECTOR_WIDTH
        if n_accumulators * stride >= 2**31:
            raise ValueError(
                f"y has {n_channels:,} classes or outputs and a column has {max_levels:,} levels, which are too many "
                "to search. Drop the column, or merge rare levels or classes."
            )
        return cls(
            has_weight_accumulator=has_weight_accumulator,
            weight_accumulator=n_channels,
            count_accumulator=n_channels + 1,
            stride=stride,
            sums=np.zeros(n_accumulators * stride, np.int64),
            level_sums=np.zeros(n_accumulators * stride if max_levels else 0, np.int64),
            carry=np.zeros(n_accumulators, np.int64),
        )


@dataclass(slots=True, kw_only=True)
class NodeTotals:
    """The accumulators that the current node uses, and their sums over its rows."""

    accumulators: Int32s  # first the channels, then the weight and the row count
    n_channels: int = 0
    n_accumulators: int = 0
    n_terms: int = 0  # for each entry
    weight_bits: int = 0  # 0 unless the node is packed
    sums: Int64s  # indexed by accumulator
    value_origin: float = 0.0  # a side's value is value_origin + value_unit * S / W, for the last channel
    value_unit: float = 1.0

    @classmethod
    def allocate(cls, n_accumulators: int) -> Self:
        return cls(accumulators=np.zeros(n_accumulators, np.int32), sums=np.zeros(n_accumulators, np.int64))


@dataclass(slots=True, kw_only=True)
class SavedTotals:
    """The statistics of the whole node, while its missing values are excluded."""

    sums: Int64s
    scaled_weight: float = 0.0
    n_rows: int = 0


@dataclass(slots=True)
class EntryTerms:
    """The contributions of the entries to the accumulators. Term t of entry i is at index ``t * n_entries + i``."""

    offsets: Int32s  # accumulator * stride; not read if the node is packed
    amounts: Int64s

    @classmethod
    def allocate(cls, size: int) -> Self:
        return cls(np.empty(size, np.int32), np.empty(size, np.int64))
