"""The bin mapper and the binned rows, against NumPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from hedgerow._boosting.bin_mapper import MAX_SUBSET_LEVEL_COUNT
from hedgerow._boosting.binned_data import bin_row_groups
from hedgerow._boosting.sharding import gather_from_shards, partition_into_shards
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.binning import bin_values
from hedgerow.tree._format import LEVEL_ORDER, LEVEL_SET, THRESHOLD
from tests.boosting.helpers import compute_expected_bins, fit_bins, get_bin_edges


def make_mostly_zero_matrix():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6)) * (rng.random((200, 6)) < [0, 0.1, 0.3, 0.5, 0.9, 1])
    X[:, 1:][rng.random((200, 5)) < 0.05] = np.nan
    return X


def test_few_distinct_values_are_cut_at_their_midpoints():
    X = np.array([[4.0], [1.0], [np.nan], [2.0], [2.0], [100.0]])
    _, bin_mapper = fit_bins(X, [1, 1, 1, 1, 1, 0])
    assert get_bin_edges(bin_mapper, 0).tolist() == [1.5, 3.0]  # the row of weight 0 is ignored


def test_bins_have_about_equal_weight():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(4000, 1))
    weights = rng.uniform(0.5, 1.5, 4000) * np.where(X[:, 0] > 1, 3, 1)
    _, bin_mapper = fit_bins(X, weights, max_bins=10)
    [bins] = compute_expected_bins(X, bin_mapper)
    assert np.bincount(bins, weights)[1:] == pytest.approx(np.full(10, weights.sum() / 10), rel=0.02)


@pytest.mark.parametrize("n_shards", [1, 3])
def test_dense_bins_match_searchsorted(n_shards):
    X = make_mostly_zero_matrix()
    data, bin_mapper = fit_bins(X, max_bins=20)
    partition = partition_into_shards(data, n_shards)
    [binned] = bin_row_groups(data, bin_mapper, [partition], ThreadPool(1, 0))
    is_row = np.concatenate([np.arange(shard_rows.stride) < shard_rows.n_rows for shard_rows in partition])
    actual = binned.columns.reshape(-1, binned.n_rows)[:6, is_row]
    np.testing.assert_array_equal(actual, compute_expected_bins(X, bin_mapper))


def test_search_tree_matches_searchsorted_for_every_edge_count():
    values = np.append(np.arange(-1, 256, 0.5), np.nan)
    for edge_count in range(255):
        edges = np.arange(float(edge_count))
        expected = np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))
        np.testing.assert_array_equal(bin_values(values, edges), expected)


def test_sparse_bins_match_dense_bins():
    X = make_mostly_zero_matrix()
    _, dense_mapper = fit_bins(X, max_bins=20)
    data, bin_mapper = fit_bins(sparse.csr_array(X), max_bins=20)
    [binned] = bin_row_groups(data, bin_mapper, [partition_into_shards(data, 1)], ThreadPool(1, 0))

    assert bin_mapper.features["column"].tolist() == [1, 2, 3, 4, 5]  # a column of zeros cannot be split
    actual = np.repeat(bin_mapper.features["default_bin"][:, None], len(X), axis=1)
    actual[np.repeat(np.arange(5), np.diff(binned.feature_starts)), binned.nonzero_rows] = binned.nonzero_bins
    np.testing.assert_array_equal(actual, compute_expected_bins(X, dense_mapper)[1:])


def test_only_columns_with_many_levels_are_encoded():
    rows = np.arange(500)
    few_levels = (rows % MAX_SUBSET_LEVEL_COUNT).astype(str)
    many_levels = (rows % (MAX_SUBSET_LEVEL_COUNT + 1)).astype(str)
    _, bin_mapper = fit_bins(pd.DataFrame({"number": rows, "few": few_levels, "many": many_levels}))
    features = bin_mapper.features
    assert set(features[["column", "kind"]].tolist()) == {(0, THRESHOLD), (1, LEVEL_SET), (2, LEVEL_ORDER)}
    assert features["n_bins"][1] == MAX_SUBSET_LEVEL_COUNT + 1
    for ordering in bin_mapper.list_orderings():
        assert sorted(ordering) == list(range(MAX_SUBSET_LEVEL_COUNT + 2))


def test_gathering_from_shards_inverts_scattering():
    data, _ = fit_bins(np.zeros((20, 1)))
    values = np.random.default_rng(0).normal(size=(20, 3))
    partition = partition_into_shards(data, 7)
    [actual] = gather_from_shards(partition, [shard_rows.take([values], 3) for shard_rows in partition])
    np.testing.assert_array_equal(actual, values)
