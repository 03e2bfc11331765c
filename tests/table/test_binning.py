"""Bin edges, and the search for a value's bin."""

import numpy as np
import pytest

from hedgerow._jit.decorators import kernel
from hedgerow._table.binning import compute_bin_edges, find_bin


@kernel
def find_bins(values, edges, bins):
    for row in range(len(values)):
        bins[row] = find_bin(values[row], edges, len(edges))


@pytest.mark.parametrize("edge_count", [0, 1, 2, 7, 254])
def test_find_bin_counts_the_edges_strictly_below_the_value(edge_count):
    edges = np.arange(edge_count) - 1.0
    values = np.r_[np.nan, -0.0, np.arange(-2, edge_count, 0.5)]
    actual = np.empty(len(values), np.int64)
    find_bins(values, edges, actual)
    expected = np.where(np.isnan(values), 0, np.searchsorted(edges, values, "left") + 1)
    np.testing.assert_array_equal(actual, expected)


def test_few_distinct_values_get_one_bin_each():
    assert compute_bin_edges(np.array([4, np.nan, 1, 1, 2]), None, 255).tolist() == [1.5, 3]


def test_a_heavy_value_fills_only_one_bin():
    weights = np.r_[1e3, np.ones(99)]
    edges = compute_bin_edges(np.arange(100.0), weights, 4)
    assert edges[0] == 0.5
    assert len(edges) == 3
