"""Sums, quantiles and folds that must not depend on how the rows are divided among processes."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hedgerow._parallel.communicator import LOCAL
from hedgerow._parallel.reductions import compute_group_sums, compute_weighted_quantile
from hedgerow._table import folds
from tests.thread_communicator import run_on_workers


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6))
def test_group_sums_are_nearly_exact_and_independent_of_the_partitioning(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(4, size=200)
    values = rng.lognormal(0, 5, 200) * np.array([1e-200, -1, 1e90, 0])[groups]
    expected = compute_group_sums(values, groups, 5, LOCAL)
    np.testing.assert_allclose(expected, [math.fsum(values[groups == group]) for group in range(5)], rtol=1e-15)

    def sum_partitions(communicator, partitions):
        rows = np.r_[*partitions]
        return compute_group_sums(values[rows], groups[rows], 5, communicator)

    for actual in run_on_workers(sum_partitions, 200, rng):
        assert actual.tobytes() == expected.tobytes()


@settings(max_examples=30)
@given(seed=st.integers(0, 10**6), quantile=st.sampled_from([0.01, 0.25, 0.5, 0.9]))
def test_weighted_quantile_matches_numpy(seed, quantile):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=40).round(rng.integers(3))
    weights = rng.integers(4, size=40).astype(float)
    expected = np.quantile(values, quantile, weights=weights, method="inverted_cdf")
    assert compute_weighted_quantile(values, weights, quantile, LOCAL) == expected


def test_folds_of_a_large_periodic_table_are_balanced_within_each_class(monkeypatch):
    monkeypatch.setattr(folds, "SAMPLE_ROW_COUNT", 100)
    y = np.append(np.arange(5000) % 5, [5, 5]).astype(float)
    fold_indices = folds.assign_folds(y, np.ones(len(y)), 0.2, 0)
    counts = np.bincount(5 * y.astype(int) + fold_indices, minlength=30).reshape(6, 5)
    assert counts[:5] == pytest.approx(np.full((5, 5), 200), abs=4)
    assert counts[5].max() == 1
