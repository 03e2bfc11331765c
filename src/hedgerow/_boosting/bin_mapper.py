"""Chooses the features that have histograms, and their bin edges.

A column is one feature, except that a categorical column with many levels has one for each of its encodings. Bin 0 of
a feature is for missing values. A histogram holds the bins of all features in one flat array, in their order.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from hedgerow._boosting.interaction_encoding import InteractionDetector
from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.target_encoding import LevelEncoding, fit_level_encodings, to_level_indices
from hedgerow._jit.simd import VECTOR_WIDTH
from hedgerow._jit.typing import Array, Floats, Int64s, Records
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.binning import bin_values, compute_bin_edges, compute_sorted_bin_edges
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import assign_cross_fitting_folds, sample_rows
from hedgerow._table.schema import Schema
from hedgerow._table.tables import DenseTable, SparseTable, map_column_blocks
from hedgerow.tree._format import LEVEL_ORDER, LEVEL_SET, THRESHOLD, RaggedArray

MAX_SUBSET_LEVEL_COUNT = 62  # so that a subset of the bins fits in an int64
# The most histogram items of a feature. It is an odd number of cache lines, so equal bins of consecutive features do
# not compete for one cache set.
MAX_FEATURE_SIZE = 264
_MAX_DENSE_FEATURE_COUNT = (2**31 - 1) // MAX_FEATURE_SIZE
# Skipping a dense feature's default bin pays if it has this fraction of the rows, in at least this many features.
_MIN_DEFAULT_BIN_FRACTION = 0.85
_MIN_DEFAULT_BIN_FEATURE_COUNT = 16
_ENCODING_COST = 100  # nanoseconds for each row of an encoded column, outside the GIL

FEATURE = np.dtype(
    [
        ("start", "i4"),  # the index of its bin 0 in a histogram
        ("n_bins", "i4"),
        ("default_bin", "i4"),  # the bin that is skipped and then found by subtraction, or 0 for none
        ("column", "i4"),
        ("kind", "i4"),  # of its splits: THRESHOLD, LEVEL_SET or LEVEL_ORDER
        ("ordering", "i4"),  # for LEVEL_ORDER, the index of its ordering in the model
        ("monotonic_cst", "i4"),
        ("level_count", "i4"),  # for LEVEL_ORDER, with one for missing values
        ("level_bins_start", "i8"),  # for LEVEL_ORDER, its index in `BinMapper.level_bins`
    ],
    align=True,
)


@dataclass(frozen=True)
class BinMapper:
    """The features of a table. `edges` and `thresholds` are indexed like a histogram, by the bin that a cut follows."""

    features: Records  # FEATURE
    edges: Floats  # in the units of the values that are binned
    thresholds: Floats  # in the units of the fitted tree, which for an encoding are ranks
    encodings: dict[int, LevelEncoding] = field(default_factory=dict)  # by feature index
    folds: Array = field(default_factory=lambda: np.empty(0, np.intp))  # each training row's, for the encodings
    # The bin of each item of each encoding's `fold_values`.
    level_bins: Array = field(default_factory=lambda: np.empty(0, np.uint8))

    @property
    def histogram_size(self) -> int:
        """The number of items in one channel of a histogram, padding included."""
        return len(self.edges)

    def get_histogram_offset(self, feature_index: int) -> int:
        """Return the index in a histogram of the feature `feature_index`, which may be the number of features."""
        return int(self.features["start"][feature_index]) if feature_index < len(self.features) else self.histogram_size

    def list_orderings(self) -> list[Array]:
        """Return the ordering of the levels under each encoding."""
        return [encoding.compute_level_ranks() for encoding in self.encodings.values()]


@dataclass(frozen=True)
class _FeatureBinning:
    column: int
    kind: int
    edges: Floats
    encoding: LevelEncoding | None = None
    default_bin: int = 0
    level_bins: Array | None = None  # the bin of each of the `fold_values` of `encoding`


@dataclass(frozen=True)
class BinCache:
    """The bins and encodings of each column, for the runs that train on the same rows."""

    seed: int  # of the encodings' folds
    binnings_by_column: dict[Hashable, list[_FeatureBinning]] = field(default_factory=dict)


def fit_bin_mapper(
    dataset: Dataset,
    params: BoosterParams,
    n_jobs: int | None,
    previous_orderings: RaggedArray,
    cache: BinCache | None = None,
) -> BinMapper:
    """Fit the bins to the rows of `dataset` that have weight. New orderings are indexed after `previous_orderings`."""
    table = dataset.table
    if isinstance(table, SparseTable):
        bin_mapper = _fit_sparse_bin_mapper(table, dataset.weights, params.max_bins, params.min_samples_leaf)
    else:
        bin_mapper = _DenseBinFitter(table, dataset, params, cache or BinCache(params.seed), n_jobs).fit()
    features = bin_mapper.features
    features["ordering"] += len(previous_orderings)
    features["monotonic_cst"] = params.monotonic_cst[features["column"]]
    return bin_mapper


def count_encoded_columns(schema: Schema) -> int:
    """Return the number of categorical columns in `schema` that have so many levels that they are target-encoded."""
    return sum(int(schema.n_levels[column] > MAX_SUBSET_LEVEL_COUNT) for column in schema.categorical_indices)


def check_dense_feature_count(n_features: int) -> None:
    """Reject a dense table of `n_features` if its histogram could not be indexed by an int32."""
    if n_features > _MAX_DENSE_FEATURE_COUNT:
        raise ValueError(
            f"X has {n_features:,} features, and gradient boosting takes at most {_MAX_DENSE_FEATURE_COUNT:,} "
            "in a dense table. Pass a sparse matrix, or fewer columns."
        )


class _DenseBinFitter:
    """Finds the features of each column of a dense table, from a sample of its training rows."""

    def __init__(
        self, table: DenseTable, dataset: Dataset, params: BoosterParams, cache: BinCache, n_jobs: int | None
    ) -> None:
        self._cache = cache
        self._n_jobs = n_jobs
        self._table = table
        self._dataset = dataset
        self._max_bins = params.max_bins
        self._categorical_columns = set(dataset.schema.categorical_indices)
        self._sampled_rows = sample_rows(dataset.weights, dataset.communicator)
        is_subset = len(self._sampled_rows) < dataset.row_count
        self._row_selector = self._sampled_rows if is_subset else slice(None)  # a slice avoids a copy
        weights = dataset.communicator.gather(dataset.weights[self._sampled_rows], self._sampled_rows)
        self._sample_weights = None if (weights == weights[0]).all() else weights
        self._folds = np.empty(0, np.intp)
        self._detector = None
        if count_encoded_columns(dataset.schema):
            self._folds = assign_cross_fitting_folds(
                dataset.weights, cache.seed, dataset.communicator, dataset.constraints
            )
            self._targets = list(dataset.list_numeric_targets().values())
        # A derived category is an interaction already, so only the input columns are searched for more.
        n_searched_columns = count_encoded_columns(dataset.schema.inputs)
        if n_searched_columns and not cache.binnings_by_column:
            self._detector = InteractionDetector(table, dataset, self._sampled_rows, n_searched_columns, n_jobs)

    def fit(self) -> BinMapper:
        """Bin the columns, on several threads."""
        dataset = self._dataset
        if not dataset.communicator.is_local:  # all processes must take the columns in the same order
            blocks = list(map(self._fit_columns, split_range(self._table.shape[1], 8)))
        elif encoded_count := count_encoded_columns(dataset.schema):  # each takes far longer than another column
            pool = ThreadPool(self._n_jobs, _ENCODING_COST * dataset.row_count * encoded_count)
            blocks = pool.map(self._fit_columns, split_range(self._table.shape[1], 1))
        else:
            blocks = map_column_blocks(self._fit_columns, self._table, self._n_jobs)
        binnings = [binning for block in blocks for binning in block]
        check_dense_feature_count(len(binnings))
        return _make_dense_bin_mapper(binnings, self._folds)

    def _fit_columns(self, span: tuple[int, int]) -> list[_FeatureBinning]:
        """Return the features of the columns from the start of `span` to its stop."""
        schema = self._dataset.schema
        cached_binnings = self._cache.binnings_by_column
        input_count = schema.inputs.n_columns
        # Members have a derived feature at different indices, and they share the object.
        keys = [
            column if column < input_count else ("derived", id(schema.derived_features[column - input_count]))
            for column in range(*span)
        ]
        if not all(key in cached_binnings for key in keys):
            block = self._table.read_columns(*span, self._row_selector)
            for column, key, values in zip(range(*span), keys, block, strict=True):
                if key not in cached_binnings:
                    cached_binnings[key] = self._fit_column(column, values)
        return [
            binning if binning.column == column else replace(binning, column=column)
            for column, key in zip(range(*span), keys, strict=True)
            for binning in cached_binnings[key]
        ]

    def _fit_column(self, column: int, values: Floats) -> list[_FeatureBinning]:
        """Return the features of `column`, which has `values` in the sampled rows."""
        schema = self._dataset.schema
        if column in schema.offset_indices and len(schema.offset_columns) < schema.n_columns:
            return []
        if column not in self._categorical_columns:
            values = self._dataset.communicator.gather(values, self._sampled_rows)
            edges = compute_bin_edges(values, self._sample_weights, self._max_bins)
            default_bin = _find_default_bin(values[:: len(values) // 256 + 1], edges)
            return [_FeatureBinning(column, THRESHOLD, edges, default_bin=default_bin)]
        n_levels = int(schema.n_levels[column])
        if n_levels <= MAX_SUBSET_LEVEL_COUNT:
            return [_FeatureBinning(column, LEVEL_SET, np.arange(0.5, n_levels - 1, dtype=np.float64))]
        return self._fit_encoded_column(column, n_levels, values)

    def _fit_encoded_column(self, column: int, n_levels: int, sample_codes: Floats) -> list[_FeatureBinning]:
        """Return a feature for each encoding of `column`, whose values in the sampled rows are `sample_codes`."""
        communicator = self._dataset.communicator
        [codes] = self._table.read_columns(column, column + 1)
        targets = list(self._targets)
        if self._detector and column < self._dataset.schema.inputs.n_columns:
            targets += self._detector.generate_targets(column, codes, targets[0])
        # An encoding has one value in each cell, a fold and a level. So its edges come from the cells' sampled weights.
        local_cells = self._folds[self._row_selector] * (n_levels + 1) + to_level_indices(sample_codes)
        cell_weights = np.bincount(communicator.gather(local_cells, self._sampled_rows), self._sample_weights)
        cells = np.flatnonzero(cell_weights)
        binnings = []
        for encoding in fit_level_encodings(codes, n_levels, targets, self._dataset.weights, self._folds, communicator):
            values = encoding.fold_values.ravel()
            edges = compute_bin_edges(values[cells], cell_weights[cells].astype(np.float64), self._max_bins)
            binnings.append(_FeatureBinning(column, LEVEL_ORDER, edges, encoding, level_bins=bin_values(values, edges)))
        return binnings


def _find_default_bin(values: Floats, edges: Floats) -> int:
    """Return the bin of a value that nearly all `values` equal, as in an indicator column, or else 0."""
    median = np.sort(values)[len(values) // 2]
    if np.count_nonzero(values == median) < _MIN_DEFAULT_BIN_FRACTION * len(values):
        return 0
    return 1 + int(np.searchsorted(edges, median))


def _make_dense_bin_mapper(binnings: list[_FeatureBinning], folds: Array) -> BinMapper:
    """Lay out the histogram of `binnings`. A feature with no default bin is padded to whole vectors."""
    features = np.zeros(len(binnings), FEATURE)
    features["n_bins"] = [len(binning.edges) + 2 for binning in binnings]
    features["column"] = [binning.column for binning in binnings]
    features["kind"] = [binning.kind for binning in binnings]
    default_bins = [binning.default_bin for binning in binnings]
    if np.count_nonzero(default_bins) >= _MIN_DEFAULT_BIN_FEATURE_COUNT:
        features["default_bin"] = default_bins
    sizes = -(-features["n_bins"] // VECTOR_WIDTH) * VECTOR_WIDTH
    sizes[sizes == MAX_FEATURE_SIZE - VECTOR_WIDTH] = MAX_FEATURE_SIZE
    sizes = np.where(features["default_bin"], features["n_bins"], sizes)
    features["start"] = np.cumsum(sizes) - sizes
    edges, thresholds = np.full((2, sizes.sum()), np.inf)
    level_bins = [np.empty(0, np.uint8)]
    level_bin_count = 0
    encodings: dict[int, LevelEncoding] = {}
    for feature_index, (binning, start) in enumerate(zip(binnings, features["start"].tolist(), strict=True)):
        cuts = slice(start + 1, start + 1 + len(binning.edges))
        edges[cuts] = binning.edges
        if binning.encoding is None or binning.level_bins is None:
            thresholds[cuts] = binning.edges
        else:
            thresholds[cuts] = binning.encoding.compute_rank_thresholds(binning.edges)
            features["ordering"][feature_index] = len(encodings)
            features["level_count"][feature_index] = binning.encoding.fold_values.shape[1]
            features["level_bins_start"][feature_index] = level_bin_count
            encodings[feature_index] = binning.encoding
            level_bins.append(binning.level_bins)
            level_bin_count += len(binning.level_bins)
    return BinMapper(features, edges, thresholds, encodings, folds, np.concatenate(level_bins))


def _fit_sparse_bin_mapper(table: SparseTable, weights: Floats, max_bins: int, min_samples_leaf: int) -> BinMapper:
    """Bin the columns of `table`, except those with under `min_samples_leaf` nonzeros, which cannot be split."""
    n_nonzeros, edge_starts, column_edges = _compute_sparse_bin_edges(table, weights, max_bins)
    is_kept = n_nonzeros >= max(1, min_samples_leaf)
    n_edges = np.diff(edge_starts)
    kept_edges = column_edges[np.repeat(is_kept, n_edges)]
    n_edges = n_edges[is_kept]
    feature_by_edge = np.repeat(np.arange(len(n_edges)), n_edges)

    features = np.zeros(len(n_edges), FEATURE)
    features["column"] = np.flatnonzero(is_kept)
    features["n_bins"] = n_edges + 2
    features["start"] = np.cumsum(features["n_bins"]) - features["n_bins"]
    features["default_bin"] = 1 + np.bincount(feature_by_edge[kept_edges < 0], minlength=len(features))
    edges = np.full(features["n_bins"].sum(), np.inf)
    edges[np.arange(len(kept_edges)) + 2 * feature_by_edge + 1] = kept_edges
    return BinMapper(features, edges, edges)


def _compute_sparse_bin_edges(table: SparseTable, weights: Floats, max_bins: int) -> tuple[Array, Int64s, Floats]:
    """Return each column's number of nonzeros in rows that have `weights`, where its edges start, and the edges."""
    matrix = table.matrix
    n_columns = table.shape[1]
    value_weights = np.repeat(weights, np.diff(matrix.indptr))
    is_used = value_weights > 0
    columns = matrix.indices[is_used]
    values = matrix.data[is_used]
    value_weights = value_weights[is_used]
    n_nonzeros = np.bincount(columns, minlength=n_columns)

    # The implicit zeros of each column enter as one more value.
    columns_with_zeros = np.flatnonzero(n_nonzeros < np.count_nonzero(weights))
    nonzero_weights = np.bincount(columns, value_weights, n_columns)[columns_with_zeros]
    value_weights = np.append(value_weights, np.maximum(weights.sum() - nonzero_weights, 0))
    columns = np.append(columns, columns_with_zeros)
    values = np.append(values, np.zeros(len(columns_with_zeros)))

    # Converting to CSC groups the values by column, and keeps them in ascending order.
    order = np.argsort(values)
    by_column = sparse.csr_array((order, columns[order], np.arange(len(order) + 1)), (len(order), n_columns)).tocsc()
    edge_starts, edges = compute_sorted_bin_edges(
        by_column.indptr.astype(np.int64), values[by_column.data], value_weights[by_column.data], max_bins
    )
    return n_nonzeros, edge_starts, edges
