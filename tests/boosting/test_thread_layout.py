"""The choice of a grid of threads."""

import numpy as np
import pytest

from hedgerow._boosting.bin_mapper import FEATURE
from hedgerow._boosting.thread_layout import TreeCost, choose_thread_layout


def estimate_cost(row_count, feature_count, max_leaves=31):
    features = np.zeros(feature_count, FEATURE)
    features["n_bins"] = 256
    return TreeCost.estimate(features, row_count, 0.0, 1, max_leaves, True)


def compute_time(cost, layout):
    return cost.compute_times(layout.row_group_count, np.array([float(layout.feature_group_count)]))[0]


@pytest.mark.parametrize("feature_count", [0, 1, 7, 800])
@pytest.mark.parametrize("row_count", [50, 30_000, 10**7])
def test_every_feature_is_searched_once_and_more_threads_never_take_longer(row_count, feature_count):
    cost = estimate_cost(row_count, feature_count)
    times = []
    for max_thread_count in (1, 2, 3, 8, 16, 64):
        layout = choose_thread_layout(cost, max_thread_count)
        ranks = range(layout.thread_count)
        assert layout.thread_count <= max_thread_count
        assert sorted(index for rank in ranks for index in layout.get_searched_features(rank)) == [
            *range(feature_count)
        ]
        assert all(set(layout.get_searched_features(rank)) <= set(layout.get_summed_features(rank)) for rank in ranks)
        times.append(compute_time(cost, layout))
    assert times == sorted(times, reverse=True)


def test_layout_follows_the_shape_of_the_table():
    assert choose_thread_layout(estimate_cost(100, 5, 8), 16).thread_count == 1
    assert choose_thread_layout(estimate_cost(10**7, 5), 16).feature_group_count == 1
    assert choose_thread_layout(estimate_cost(5000, 800), 16).row_group_count == 1
