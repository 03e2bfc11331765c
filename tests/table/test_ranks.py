"""Dense ranks agree with `np.unique`."""

import numpy as np
import pytest

from hedgerow._table.ranks import NO_MISSING_RANK, rank_table
from hedgerow._table.schema import Schema


@pytest.mark.parametrize("row_count", [1, 300, 70_001])
@pytest.mark.parametrize("missing_fraction", [0, 0.1, 1])
def test_ranks_are_dense_at_every_width(row_count, missing_fraction):
    rng = np.random.default_rng(0)
    columns = [rng.integers(value_count, size=row_count) for value_count in (1, 255, 256, 257, 5000)]
    X = np.column_stack([*columns, rng.normal(size=row_count), rng.choice([-0.0, 0.0, -np.nan, 1e-320], row_count)])
    X[rng.random(X.shape) < missing_fraction] = np.nan
    schema, table = Schema.infer(X)

    ranks = rank_table(table, schema, 2)

    view_by_width = {1: ranks.ranks8, 2: ranks.ranks16, 4: ranks.ranks32}
    for values, column in zip(X.T, ranks.columns, strict=True):
        actual = view_by_width[column["width"]][column["start"] :][:row_count]
        _, expected = np.unique(np.where(np.isnan(values), -np.inf, values), return_inverse=True)
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(ranks.values[column["first_value"] :][actual], values)
        assert column["missing_rank"] == (0 if np.isnan(values).any() else NO_MISSING_RANK)


@pytest.mark.parametrize("row_count", [2, 500, 40_000])
def test_values_that_differ_only_in_their_last_bits_get_distinct_ranks(row_count):
    rng = np.random.default_rng(0)
    X = np.array([-1e15, 1.0, 1e15]) * (1 + rng.integers(2 * row_count, size=(row_count, 3)) * 2.0**-52)
    X[1::7] = rng.choice([-1.7e308, 1.7e308, 0.0, np.nan], X[1::7].shape)  # so that the sort keys drop the last bits
    schema, table = Schema.infer(X)

    ranks = rank_table(table, schema, 1)

    view_by_width = {1: ranks.ranks8, 2: ranks.ranks16, 4: ranks.ranks32}
    for values, column in zip(X.T, ranks.columns, strict=True):
        _, expected = np.unique(np.where(np.isnan(values), -np.inf, values), return_inverse=True)
        np.testing.assert_array_equal(view_by_width[column["width"]][column["start"] :][:row_count], expected)
