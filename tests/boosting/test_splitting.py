"""The split search in one histogram, against an exhaustive search of the rows."""

import numpy as np
import pytest

from hedgerow._boosting.bin_mapper import FEATURE, MAX_FEATURE_SIZE
from hedgerow._boosting.quantization import QuantizedGradients
from hedgerow._boosting.splitting import SPLIT_INFO, HistogramSplitter, find_best_split
from hedgerow._jit.decorators import kernel
from hedgerow.tree._format import FIRST_BRANCH, LAST_BRANCH, LEVEL_SET, THRESHOLD
from tests import oracle
from tests.boosting.helpers import make_engine_inputs, make_estimator
from tests.boosting.oracle import compute_gain

ROW_COUNT = 60
BIN_COUNT = 7


@kernel
def run_find_best_split(splitter, histogram, channel_size, splits):
    find_best_split(splitter, histogram, channel_size, 0, len(splitter.features), splits[0])


def search_histogram(bins, gradients, hessians, *, kind=THRESHOLD, is_packed=True, monotonic_cst=0, **limits):
    """Return the best SPLIT_INFO for `bins`, of shape (n_features, n_rows), and integer `gradients` and `hessians`."""
    _, params = make_engine_inputs(make_estimator("squared_error", **limits), bins.T, gradients)
    dynamic_range = 1.0 if is_packed else 1e30
    layout = QuantizedGradients.choose_layout(
        ROW_COUNT, 10**6, dynamic_range, 1.0, has_counts=params.min_samples_leaf > 1, has_weight_channel=False
    )
    assert layout.n_channels == (1 if is_packed else 2)
    layout.gradient_scale = 2.0**14
    layout.hessian_scale = 2.0**14
    values = np.zeros((layout.n_channels, len(gradients)), np.int64)
    values[0] += (gradients * 2**14) << layout.gradient_shift
    values[layout.hessian_channel] += ((hessians * 2**14) << layout.count_bits) | min(layout.count_bits, 1)

    features = np.array(
        [
            (column * MAX_FEATURE_SIZE, BIN_COUNT, 0, column, kind, 0, monotonic_cst, 0, 0)
            for column in range(len(bins))
        ],
        FEATURE,
    )
    histogram = np.zeros((layout.n_channels, len(bins) * MAX_FEATURE_SIZE), np.int64)
    for feature, feature_bins in zip(features, bins, strict=True):
        np.add.at(histogram.T, feature["start"] + feature_bins, values.T)
    histogram = np.pad(histogram, [(0, 0), (1, 0)]).cumsum(axis=1)
    splitter = HistogramSplitter.allocate(layout, features, params, False)
    splitter.node_totals[: layout.n_channels] = values.sum(axis=1)
    splitter.n_rows = len(gradients)
    splits = np.zeros(1, SPLIT_INFO)
    run_find_best_split(splitter, histogram.ravel(), histogram.shape[1], splits)
    return splits[0]


def make_rows(seed, has_missing=True):
    """Return random bins for three features, with gradients and hessians."""
    rng = np.random.default_rng(seed)
    bins = rng.integers(0 if has_missing else 1, BIN_COUNT, size=(3, ROW_COUNT))
    return bins, rng.integers(-9, 10, ROW_COUNT), rng.integers(1, 5, ROW_COUNT)


def list_splits(bins, kind):
    """Return a mask of the left child's rows for every split of every feature. Bin 0 holds missing values."""
    columns = np.where(bins == 0, np.nan, bins)
    return [goes_left for values in columns for goes_left in oracle.iterate_splits(values, kind == LEVEL_SET)]


def apply_split(split, bins, kind):
    """Return whether `split` sends each row left."""
    feature_bins = bins[split["feature"]]
    missing_goes_left = split["missing_branch"] == FIRST_BRANCH
    if kind == LEVEL_SET:
        return ((split["cut"] >> feature_bins) & 1) != missing_goes_left
    return np.where(feature_bins == 0, missing_goes_left, feature_bins <= split["cut"])


@pytest.mark.parametrize("is_packed", [True, False])
@pytest.mark.parametrize(
    ("kind", "limits"),
    [
        (LEVEL_SET, {}),  # only without limits is a prefix of the sorted levels sure to be best
        (THRESHOLD, {}),
        (THRESHOLD, {"l2_regularization": 5.0}),
        (THRESHOLD, {"min_samples_leaf": 22}),
        (THRESHOLD, {"min_child_weight": 55.0}),
    ],
    ids=str,
)
def test_best_split_matches_exhaustive_search(kind, limits, is_packed):
    l2_regularization = limits.get("l2_regularization", 0.0)
    for seed in range(10):
        bins, gradients, hessians = make_rows(seed, has_missing=seed % 2)

        split = search_histogram(bins, gradients, hessians, kind=kind, is_packed=is_packed, **limits)

        expected_gain = max(
            compute_gain(gradients, hessians, goes_left, l2_regularization)
            for goes_left in list_splits(bins, kind)
            if min(goes_left.sum(), (~goes_left).sum()) >= limits.get("min_samples_leaf", 1)
            and min(hessians[goes_left].sum(), hessians[~goes_left].sum()) >= limits.get("min_child_weight", 0)
        )
        assert split["gain"] == pytest.approx(expected_gain)
        actual_gain = compute_gain(gradients, hessians, apply_split(split, bins, kind), l2_regularization)
        assert actual_gain == pytest.approx(expected_gain)


@pytest.mark.parametrize("monotonic_cst", [-1, 1])
def test_monotonic_constraint_keeps_only_splits_in_its_direction(monotonic_cst):
    bins, gradients, hessians = make_rows(0, has_missing=False)

    def compute_value(rows):
        return gradients[rows].sum() / hessians[rows].sum()

    expected_gain = max(
        compute_gain(gradients, hessians, goes_left, 0.0)
        for goes_left in list_splits(bins, THRESHOLD)
        if monotonic_cst * (compute_value(~goes_left) - compute_value(goes_left)) >= 0
    )
    split = search_histogram(bins, gradients, hessians, monotonic_cst=monotonic_cst)
    assert split["gain"] == pytest.approx(expected_gain)


def test_tie_goes_to_the_first_feature_and_the_lowest_cut():
    bins = np.tile([1, 1, 5, 5], (2, 1))
    split = search_histogram(bins, np.array([-1, -1, 1, 1]), np.ones(4, int))
    assert (split["feature"], split["cut"]) == (0, 1)


@pytest.mark.parametrize(("hessians", "expected_branch"), [([3, 1], FIRST_BRANCH), ([1, 3], LAST_BRANCH)])
def test_unseen_missing_values_follow_the_larger_hessian(hessians, expected_branch):
    split = search_histogram(np.array([[1, 2]]), np.array([-5, 5]), np.array(hessians))
    assert split["missing_branch"] == expected_branch


def test_constant_gradient_gives_no_split():
    bins, _, hessians = make_rows(0)
    assert search_histogram(bins, 2 * hessians, hessians)["score"] == 0
