"""Maps rows to bins. They are stored by feature for each row group, whose shards all read them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from hedgerow._boosting.bin_mapper import BinMapper
from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.sharding import ShardRows
from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Record, Records
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.binning import SEARCH_TREE_SIZE, find_bin, find_bins
from hedgerow._table.folds import CROSS_FITTING_FOLD_COUNT
from hedgerow._table.tables import DenseTable, SparseTable, slice_rows
from hedgerow.tree._format import LEVEL_ORDER

_BLOCK_VALUE_COUNT = 2**17  # dense values that are converted to float64 at once
_MIN_BLOCK_ROW_COUNT = 64


@dataclass(slots=True, kw_only=True)
class BinnedRows:
    """The uint8 bins of a row group: the padded rows of its shards, one shard after another."""

    n_rows: int
    # Of a dense table: `n_rows` for each feature, and then room for bundles of features. Of a sparse one: scratch.
    columns: Array
    # Of a sparse table: the nonzeros in CSC order.
    feature_starts: Int64s = field(default_factory=lambda: np.zeros(0, np.int64))
    nonzero_rows: Int32s = field(default_factory=lambda: np.zeros(0, np.int32))
    nonzero_bins: Array = field(default_factory=lambda: np.zeros(0, np.uint8))

    @property
    def is_sparse(self) -> bool:
        return len(self.feature_starts) > 0

    def share(self) -> BinnedRows:
        """Return the same bins for one shard, with scratch of its own."""
        return replace(self, columns=np.empty(self.n_rows, np.uint8)) if self.is_sparse else self


def bin_row_groups(
    data: BoostingData, bin_mapper: BinMapper, row_groups: list[list[ShardRows]], pool: ThreadPool
) -> list[BinnedRows]:
    """Return the bins of each of `row_groups`, which list their shards of `data`."""
    tables: list[Any] = [dataset.table for dataset in data.datasets]  # all sparse, or all dense
    if isinstance(tables[0], SparseTable):
        return pool.map(lambda shards: _bin_sparse_rows(tables, bin_mapper, shards), row_groups)
    column_count = len(bin_mapper.features) * 3 // 2  # a bundle has at least two features
    binned_groups = []
    tasks = []
    for shards in row_groups:
        bounds = np.cumsum([0, *(shard_rows.stride for shard_rows in shards)]).tolist()
        binned = BinnedRows(n_rows=bounds[-1], columns=np.zeros(bounds[-1] * column_count, np.uint8))
        binned_groups.append(binned)
        tasks += [(shard_rows, binned, first_row) for shard_rows, first_row in zip(shards, bounds, strict=False)]
    pool.map(lambda task: _bin_dense_rows(tables, bin_mapper, *task), tasks)
    return binned_groups


def _bin_dense_rows(
    tables: list[DenseTable], bin_mapper: BinMapper, shard_rows: ShardRows, binned: BinnedRows, first_row: int
) -> None:
    """Write the bins of the `shard_rows` of `tables` to `binned`, from `first_row` on. The first is trained on."""
    n_columns = tables[0].shape[1]
    block_size = max(_MIN_BLOCK_ROW_COUNT, _BLOCK_VALUE_COUNT // n_columns)
    search_tree = np.empty(SEARCH_TREE_SIZE)
    for table_index, (table, rows) in enumerate(zip(tables, shard_rows.ranges, strict=True)):
        folds = bin_mapper.folds if table_index == 0 else bin_mapper.folds[:0]
        for start, stop in split_range(len(rows), block_size):
            block_rows = rows[start:stop]
            block_table: Any = slice_rows(table, block_rows.start, block_rows.stop)
            _bin_dense_block(
                block_table.read_columns(0, n_columns).ravel(),
                len(block_rows),
                folds[block_rows.start : block_rows.stop],
                bin_mapper.features,
                bin_mapper.edges,
                bin_mapper.level_bins,
                search_tree,
                binned.columns[first_row:],
                binned.n_rows,
            )
            first_row += len(block_rows)


@kernel
def _bin_dense_block(
    block: Floats,
    n_rows: int,
    folds: Int64s,
    features: Records,
    edges: Floats,
    level_bins: Array,
    search_tree: Floats,
    columns: Array,
    column_stride: int,
) -> None:
    """Write to `columns` the bins of `block`, which has `n_rows` of each column in turn.

    A row that is not trained on has a negative item of `folds`, or `folds` is empty. It takes all folds' encoding.
    """
    for feature_index in range(len(features)):
        feature = features[feature_index]
        values = block[feature.column * n_rows : (feature.column + 1) * n_rows]
        bins = columns[feature_index * column_stride :]
        if feature.kind != LEVEL_ORDER:
            find_bins(values, edges[feature.start + 1 : feature.start + feature.n_bins - 1], search_tree, bins)
            continue
        feature_level_bins = level_bins[feature.level_bins_start :]
        level_count = feature.level_count
        for row in range(n_rows):
            fold = folds[row] if len(folds) and folds[row] >= 0 else CROSS_FITTING_FOLD_COUNT
            level = int(values[row]) + 1 if values[row] >= 0 else 0
            bins[row] = feature_level_bins[fold * level_count + level]


def _bin_sparse_rows(tables: list[SparseTable], bin_mapper: BinMapper, shards: list[ShardRows]) -> BinnedRows:
    """Bin the nonzeros that `shards` have in `tables`."""
    features = bin_mapper.features
    blocks = []
    for shard_rows in shards:
        blocks += [table.matrix[rows.start : rows.stop] for table, rows in zip(tables, shard_rows.ranges, strict=True)]
        blocks.append(sparse.csr_array((shard_rows.stride - shard_rows.n_rows, tables[0].shape[1])))
    matrix = sparse.vstack(blocks, "csr")
    del blocks  # they are copies, and the next line makes another
    matrix = matrix.tocsc()[:, features["column"]]
    feature_starts = matrix.indptr.astype(np.int64)
    bins = np.empty(matrix.nnz, np.uint8)
    _bin_nonzeros(np.ascontiguousarray(matrix.data), feature_starts, features, bin_mapper.edges, bins)
    return BinnedRows(
        n_rows=matrix.shape[0],
        columns=np.empty(0, np.uint8),
        feature_starts=feature_starts,
        nonzero_rows=matrix.indices.astype(np.int32),
        nonzero_bins=bins,
    )


@kernel
def _bin_nonzeros(values: Floats, feature_starts: Int64s, features: Records, edges: Floats, bins: Array) -> None:
    """Write to `bins` the bin of each of `values`, in which each feature begins at its item of `feature_starts`."""
    for feature_index in range(len(features)):
        feature = features[feature_index]
        for index in range(feature_starts[feature_index], feature_starts[feature_index + 1]):
            bins[index] = find_bin(values[index], edges[feature.start + 1 :], feature.n_bins - 2)


@inline
def get_feature_bins(binned: BinnedRows, feature_index: int, feature: Record) -> Array:
    """Return every row's bin in `feature`, which has `feature_index`. They last until the next call."""
    columns = binned.columns
    if not len(binned.feature_starts):
        return columns[feature_index * binned.n_rows :]
    default_bin = feature.default_bin
    for row in range(len(columns)):
        columns[row] = default_bin
    for index in range(binned.feature_starts[feature_index], binned.feature_starts[feature_index + 1]):
        columns[binned.nonzero_rows[index]] = binned.nonzero_bins[index]
    return columns
