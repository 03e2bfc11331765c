"""Adds a node's rows to the local histogram of one shard, which covers its row group and its feature group.

A local histogram has the channels of one bin next to each other. The bundles' joint bins follow the features' bins.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from hedgerow._boosting.bin_mapper import MAX_FEATURE_SIZE, BinMapper
from hedgerow._boosting.binned_data import BinnedRows
from hedgerow._boosting.bundling import bundle_features
from hedgerow._boosting.quantization import MAX_CHANNEL_COUNT
from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import prefetch
from hedgerow._jit.simd import add_pair
from hedgerow._jit.typing import Array, Int32s, Int64s
from hedgerow._parallel.thread_pool import split_range

_MAX_PASS_WIDTH = 4  # the columns in one pass over the rows; the addresses of more would not fit in registers
_CHUNK_SIZE = 8192  # rows whose indices and values stay in the L2 cache for all the passes
_ROW_BLOCK_WIDTH = 64  # row-major columns whose histograms stay in the L2 cache together
_PREFETCH_DISTANCE = 16  # in rows
# Once the bins outgrow the CPU cache, a node with few of the rows would read a cache line for each value. So the bins
# are then stored by row too.
_MAX_CACHED_BIN_COUNT = 2**25
_MIN_ROWS_PER_NODE_ROW = 5  # for a node to use that copy
_TRANSPOSED_BLOCK_SIZE = 2**18


@dataclass(slots=True, kw_only=True)
class BinColumns:
    """Columns of bins or codes. Row r of column c is ``bins[bin_offsets[c] + r]``, unless they are stored by row."""

    bins: Array
    is_row_major: bool = False
    bin_offsets: Int64s
    histogram_offsets: Int64s  # of each column's bin 0
    # Each joint bin in `marginal_sources` is added to the feature's bin in `marginal_targets`.
    marginal_sources: Int64s = field(default_factory=lambda: np.zeros(0, np.int64))
    marginal_targets: Int64s = field(default_factory=lambda: np.zeros(0, np.int64))


@dataclass(slots=True, kw_only=True)
class RowAccumulator:
    """The bins of one shard's features, in the layouts that suit nodes of each size."""

    bin_count: int  # of its local histogram
    # The features that have no default bin.
    plain_columns: BinColumns
    bundled_columns: BinColumns
    min_bundled_row_count: int  # a smaller node would save fewer additions than the marginals take
    row_major_columns: BinColumns
    max_row_major_row_count: int
    # The other features' non-default bins, in CSR order. Both are empty if there are no such features.
    row_starts: Int64s
    histogram_indices: Int32s

    @classmethod
    def build(cls, binned: BinnedRows, bin_mapper: BinMapper, feature_range: range, row_group_count: int) -> Self:
        """Return the accumulator of `feature_range` in `binned`, which is one of `row_group_count`."""
        features = bin_mapper.features[feature_range.start : feature_range.stop]
        first_bin = bin_mapper.get_histogram_offset(feature_range.start)
        feature_bin_count = bin_mapper.get_histogram_offset(feature_range.stop) - first_bin
        histogram_offsets = bin_mapper.features["start"].astype(np.int64) - first_bin
        dense_features = feature_range.start + np.flatnonzero(features["default_bin"] == 0)
        plain = BinColumns(
            bins=binned.columns,
            bin_offsets=dense_features * binned.n_rows,
            histogram_offsets=histogram_offsets[dense_features],
        )
        first_free_column = len(bin_mapper.features) + feature_range.start // 2
        bundled, bin_count = _bundle_columns(
            binned, bin_mapper, dense_features, first_free_column, histogram_offsets, feature_bin_count
        )
        saved_column_count = len(plain.bin_offsets) - len(bundled.bin_offsets)
        is_cached = binned.n_rows * row_group_count * len(bin_mapper.features) <= _MAX_CACHED_BIN_COUNT
        row_starts, histogram_indices = _list_non_default_bins(binned, bin_mapper, feature_range, histogram_offsets)
        return cls(
            bin_count=bin_count,
            plain_columns=plain,
            bundled_columns=bundled,
            min_bundled_row_count=3 * len(bundled.marginal_sources) // (2 * max(1, saved_column_count)),
            row_major_columns=bundled if is_cached else _store_by_row(bundled, binned.n_rows),
            max_row_major_row_count=0 if is_cached else binned.n_rows // _MIN_ROWS_PER_NODE_ROW,
            row_starts=row_starts,
            histogram_indices=histogram_indices,
        )


def _bundle_columns(
    binned: BinnedRows,
    bin_mapper: BinMapper,
    features: Int64s,
    first_free_column: int,
    histogram_offsets: Int64s,
    bin_count: int,
) -> tuple[BinColumns, int]:
    """Return the bundles of `features`, and the size of a histogram with their joint bins after `bin_count` others."""
    bin_counts = dict(zip(features.tolist(), bin_mapper.features["n_bins"][features].tolist(), strict=True))
    bundles = bundle_features(binned.columns.reshape(-1, binned.n_rows), bin_counts, first_free_column)
    bundle_offsets = []
    sources = [np.zeros(0, np.int64)]
    targets = [np.zeros(0, np.int64)]
    for bundle in bundles:
        if len(bundle.features) == 1:
            bundle_offsets.append(histogram_offsets[bundle.column])
            continue
        bundle_offsets.append(bin_count)
        code_count = len(bundle.bins_by_code)
        sources.append(np.repeat(bin_count + np.arange(code_count), len(bundle.features)))
        targets.append(np.ravel(histogram_offsets[bundle.features] + bundle.bins_by_code))
        bin_count += MAX_FEATURE_SIZE if code_count > MAX_FEATURE_SIZE // 2 else code_count
    columns = BinColumns(
        bins=binned.columns,
        bin_offsets=np.array([bundle.column * binned.n_rows for bundle in bundles], np.int64),
        histogram_offsets=np.array(bundle_offsets, np.int64),
        marginal_sources=np.concatenate(sources),
        marginal_targets=np.concatenate(targets),
    )
    return columns, bin_count


def _store_by_row(columns: BinColumns, row_count: int) -> BinColumns:
    """Return a copy of `columns`, of `row_count` each, in which a row's bins are next to each other."""
    column_count = len(columns.bin_offsets)
    by_column = columns.bins.reshape(-1, row_count)
    by_row = np.empty((row_count, column_count), np.uint8)
    for start, stop in split_range(row_count, 1 + _TRANSPOSED_BLOCK_SIZE // (column_count + 1)):
        by_row[start:stop] = by_column[columns.bin_offsets // row_count, start:stop].T
    return replace(columns, bins=by_row.ravel(), is_row_major=True)


def _list_non_default_bins(
    binned: BinnedRows, bin_mapper: BinMapper, feature_range: range, histogram_offsets: Int64s
) -> tuple[Int64s, Int32s]:
    """Return the `row_starts` and `histogram_indices` of the features in `feature_range` that have a default bin."""
    default_bins = bin_mapper.features["default_bin"]
    features = feature_range.start + np.flatnonzero(default_bins[feature_range.start : feature_range.stop])
    if not len(features):
        return np.zeros(0, np.int64), np.zeros(0, np.int32)
    if binned.is_sparse:
        starts = binned.feature_starts[feature_range.start : feature_range.stop + 1]
        rows = binned.nonzero_rows[starts[0] : starts[-1]]
        bins = binned.nonzero_bins[starts[0] : starts[-1]]
        counts = np.diff(starts)
    else:
        columns = binned.columns.reshape(-1, binned.n_rows)
        rows_by_feature = [np.flatnonzero(columns[feature] != default_bins[feature]) for feature in features]
        counts = np.array(list(map(len, rows_by_feature)))
        rows = np.concatenate(rows_by_feature)
        bins = columns[np.repeat(features, counts), rows]
    indices = np.repeat(histogram_offsets[features].astype(np.int32), counts) + bins
    matrix = sparse.csc_array((indices, rows, np.append(0, np.cumsum(counts))), (binned.n_rows, len(features))).tocsr()
    return matrix.indptr.astype(np.int64), matrix.data


@subroutine
def accumulate_rows(
    accumulator: RowAccumulator, rows: Int32s, values: Int64s, n_channels: int, histogram: Int64s
) -> None:
    """Write to `histogram` the sums of the `values` of `rows`, which has all the rows of each channel in turn.

    A default bin gets only the values that a sparse table stores.
    """
    for index in range(accumulator.bin_count * n_channels):
        histogram[index] = 0
    columns = accumulator.bundled_columns
    if len(rows) < accumulator.min_bundled_row_count and not accumulator.max_row_major_row_count:
        columns = accumulator.plain_columns
    elif len(rows) < accumulator.max_row_major_row_count:
        columns = accumulator.row_major_columns
    # Inlining with a constant unrolls the loops over the channels.
    if n_channels == 1:
        _accumulate_channels(accumulator, columns, rows, values, 1, histogram)
    elif n_channels == 2:
        _accumulate_channels(accumulator, columns, rows, values, 2, histogram)
    else:
        _accumulate_channels(accumulator, columns, rows, values, MAX_CHANNEL_COUNT, histogram)


@inline
def _accumulate_channels(
    accumulator: RowAccumulator, columns: BinColumns, rows: Int32s, values: Int64s, n_channels: int, histogram: Int64s
) -> None:
    """Add the `values` of `rows` to `histogram`, with the features that have no default bin taken from `columns`."""
    if columns.is_row_major:
        _add_row_major_bins(columns, rows, values, n_channels, histogram)
    else:
        for start in range(0, len(rows), _CHUNK_SIZE):
            _add_column_major_bins(columns, rows[start : start + _CHUNK_SIZE], values, n_channels, histogram)

    row_starts = accumulator.row_starts
    histogram_indices = accumulator.histogram_indices
    channel_stride = len(values) // n_channels
    for index in range(len(rows) if len(row_starts) else 0):
        row = rows[index]
        row_values = _load_values(values, row, channel_stride, n_channels)
        for nonzero in range(row_starts[row], row_starts[row + 1]):
            _add_values(histogram, histogram_indices[nonzero], row_values, n_channels)

    sources = columns.marginal_sources
    targets = columns.marginal_targets
    for index in range(len(sources)):
        joint_sums = _load_values(histogram, sources[index] * n_channels, 1, n_channels)
        _add_values(histogram, targets[index], joint_sums, n_channels)


@inline
def _add_row_major_bins(columns: BinColumns, rows: Int32s, values: Int64s, n_channels: int, histogram: Int64s) -> None:
    """Add the `values` of `rows` to `histogram`, a row at a time."""
    bins = columns.bins
    column_count = len(columns.histogram_offsets)
    channel_stride = len(values) // n_channels
    for first_column in range(0, column_count, _ROW_BLOCK_WIDTH):
        offsets = columns.histogram_offsets[first_column : first_column + _ROW_BLOCK_WIDTH]
        for index in range(len(rows)):
            upcoming_row = rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)]
            prefetch(bins, upcoming_row * column_count + first_column)
            prefetch(bins, upcoming_row * column_count + first_column + len(offsets) - 1)
            for channel in range(n_channels):
                prefetch(values, channel * channel_stride + upcoming_row)
            row_values = _load_values(values, rows[index], channel_stride, n_channels)
            row_bins = bins[rows[index] * column_count + first_column :]
            for column in range(len(offsets)):
                _add_values(histogram, offsets[column] + row_bins[column], row_values, n_channels)


@inline
def _add_column_major_bins(
    columns: BinColumns, rows: Int32s, values: Int64s, n_channels: int, histogram: Int64s
) -> None:
    """Add the `values` of `rows` to `histogram`, in passes of about equal width. Each width is a constant."""
    column_count = len(columns.bin_offsets)
    first_column = 0
    for remaining_passes in range((column_count + _MAX_PASS_WIDTH - 1) // _MAX_PASS_WIDTH, 0, -1):
        width = (column_count - first_column) // remaining_passes
        if width == _MAX_PASS_WIDTH:
            _add_columns(columns, first_column, _MAX_PASS_WIDTH, rows, values, n_channels, histogram)
        elif width == 3:
            _add_columns(columns, first_column, 3, rows, values, n_channels, histogram)
        elif width == 2:
            _add_columns(columns, first_column, 2, rows, values, n_channels, histogram)
        else:
            _add_columns(columns, first_column, 1, rows, values, n_channels, histogram)
        first_column += width


@inline
def _add_columns(
    columns: BinColumns, first_column: int, width: int, rows: Int32s, values: Int64s, n_channels: int, histogram: Int64s
) -> None:
    """Add the `values` of `rows` to `histogram`, in `width` of `columns` from `first_column` on."""
    bins_0, sums_0 = _get_column(columns, first_column, n_channels, histogram)
    bins_1, sums_1 = _get_column(columns, first_column + min(1, width - 1), n_channels, histogram)
    bins_2, sums_2 = _get_column(columns, first_column + min(2, width - 1), n_channels, histogram)
    bins_3, sums_3 = _get_column(columns, first_column + min(3, width - 1), n_channels, histogram)
    channel_stride = len(values) // n_channels
    for index in range(len(rows)):
        row = rows[index]
        row_values = _load_values(values, row, channel_stride, n_channels)
        _add_values(sums_0, bins_0[row], row_values, n_channels)
        if width > 1:
            _add_values(sums_1, bins_1[row], row_values, n_channels)
        if width > 2:
            _add_values(sums_2, bins_2[row], row_values, n_channels)
        if width > 3:
            _add_values(sums_3, bins_3[row], row_values, n_channels)


@inline
def _get_column(columns: BinColumns, column: int, n_channels: int, histogram: Int64s) -> tuple[Array, Int64s]:
    """Return the bins of `column`, and its part of `histogram`."""
    return columns.bins[columns.bin_offsets[column] :], histogram[columns.histogram_offsets[column] * n_channels :]


@inline
def _load_values(items: Int64s, start: int, stride: int, n_channels: int) -> tuple[int, int, int]:
    """Return the `n_channels` `items` that are `stride` apart from `start` on, with the last one repeated."""
    return items[start], items[start + stride * min(1, n_channels - 1)], items[start + stride * (n_channels - 1)]


@inline
def _add_values(histogram: Int64s, bin_index: int, values: tuple[int, int, int], n_channels: int) -> None:
    """Add the first `n_channels` of `values` to the bin `bin_index` of `histogram`."""
    first, second, third = values
    if n_channels == 1:
        histogram[bin_index] += first
    else:
        add_pair(histogram, bin_index * n_channels, first, second)
    if n_channels == MAX_CHANNEL_COUNT:
        histogram[bin_index * n_channels + 2] += third
