"""Histograms, against sums in NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

from hedgerow._boosting.accumulation import RowAccumulator
from hedgerow._boosting.binned_data import bin_row_groups
from hedgerow._boosting.histograms import NO_SLOT, HistogramPool, build_histogram, free_all_slots
from hedgerow._boosting.sharding import partition_into_shards
from hedgerow._boosting.thread_layout import ThreadLayout, TreeCost
from hedgerow._jit.decorators import kernel
from hedgerow._parallel.thread_collective import ThreadContext, wait_at_barrier
from hedgerow._parallel.thread_pool import ThreadPool
from tests.boosting.helpers import compute_expected_bins, fit_bins

ROW_COUNT = 2500


@kernel
def build_child_histograms(pool, context, rows, n_rows, n_left_rows, values):
    """Build the histogram of the first `n_left_rows` of `rows` in slot 1, and that of the others in slot 0."""
    free_all_slots(pool)
    slot = NO_SLOT
    for stop in (n_rows, n_left_rows):
        slot = build_histogram(pool, context, rows[:stop], values, slot)
        wait_at_barrier(context)


def compute_expected_histogram(bin_mapper, bins, values):
    """Return the sums of `values`, of shape (n_channels, n_rows), in the `bins` that are not default bins."""
    histogram = np.zeros((len(values), bin_mapper.histogram_size), np.int64)
    for feature, feature_bins in zip(bin_mapper.features, bins, strict=True):
        is_summed = (feature_bins != feature["default_bin"]) | (not feature["default_bin"])
        np.add.at(histogram.T, feature["start"] + feature_bins[is_summed], values.T[is_summed])
    return histogram


@pytest.mark.parametrize(
    ("row_group_count", "feature_group_count", "channel_count"), [(1, 1, 1), (4, 1, 2), (1, 3, 3), (2, 2, 1)]
)
@pytest.mark.parametrize("layout", ["dense", "default bins", "sparse"])
def test_built_and_subtracted_histograms_match_numpy(layout, row_group_count, feature_group_count, channel_count):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, size=(ROW_COUNT, 70)).astype(float)
    if layout != "dense":
        X[:, 40:] *= rng.random((ROW_COUNT, 30)) < 0.05
    X[rng.random(X.shape) < 0.02] = np.nan
    data, bin_mapper = fit_bins(sparse.csr_array(X) if layout == "sparse" else X)
    assert bin_mapper.features["default_bin"].any() == (layout != "dense")
    values = rng.integers(-(2**40), 2**40, size=(channel_count, ROW_COUNT))
    goes_left = rng.random(ROW_COUNT) < 0.3
    cost = TreeCost.estimate(bin_mapper.features, ROW_COUNT, 0.05, 1, 8, True)
    grid = ThreadLayout.from_shape(cost, row_group_count, feature_group_count)
    ranks = range(grid.thread_count)
    partition = partition_into_shards(data, row_group_count)
    binned_groups = bin_row_groups(data, bin_mapper, [[shard_rows] for shard_rows in partition], ThreadPool(1, 0))
    accumulators = [
        RowAccumulator.build(binned_groups[rank // feature_group_count], bin_mapper, grid.get_summed_features(rank), 1)
        for rank in ranks
    ]
    assert any(len(accumulator.bundled_columns.marginal_sources) for accumulator in accumulators) == (
        layout != "sparse" and row_group_count < 4
    )
    pools = HistogramPool.allocate_group(bin_mapper, grid, accumulators, channel_count, 3)
    contexts = ThreadContext.make_group(grid.thread_count, np.zeros(1, np.int64))

    def run_shard(rank):
        [rows] = partition[rank // feature_group_count].ranges
        left_first = np.argsort(~goes_left[rows], kind="stable").astype(np.int32)
        group_values = values[:, rows].ravel()
        build_child_histograms(pools[rank], contexts[rank], left_first, len(rows), goes_left[rows].sum(), group_values)

    with ThreadPoolExecutor(grid.thread_count) as executor:
        list(executor.map(run_shard, ranks))

    actual = np.zeros((2, channel_count, bin_mapper.histogram_size), np.int64)
    for pool in pools:
        cumulative_sums = pool.stored_histograms.reshape(-1, channel_count, pool.channel_size)[:2, :, : pool.n_bins + 1]
        actual[:, :, pool.first_bin : pool.first_bin + pool.n_bins] = np.diff(cumulative_sums)
    default_features = bin_mapper.features[bin_mapper.features["default_bin"] > 0]
    actual[:, :, default_features["start"] + default_features["default_bin"]] = 0  # the splitter completes these
    bins = compute_expected_bins(X, bin_mapper)
    for slot, mask in enumerate([~goes_left, goes_left]):
        expected = compute_expected_histogram(bin_mapper, bins[:, mask], values[:, mask])
        np.testing.assert_array_equal(actual[slot], expected)
