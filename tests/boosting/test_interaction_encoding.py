"""The search for interactions of a column's levels, against pandas."""

import numpy as np
import pandas as pd
import pytest

from hedgerow._boosting.interaction_encoding import _find_strong_factors


def center_in_groups(values, groups, weights):
    totals = pd.DataFrame({"value": values * weights, "weight": weights}).groupby(groups).transform("sum")
    return values - (totals["value"] / totals["weight"]).to_numpy()


def test_strength_is_that_of_the_standardized_table():
    rng = np.random.default_rng(0)
    levels = rng.integers(70, size=6000)
    bins = rng.integers(12, size=(2, 6000), dtype=np.uint8)
    weights = rng.uniform(0.2, 1, 6000)
    target = (rng.normal(size=70)[levels] * (bins[1] - 5.5) + bins[1] + rng.normal(size=6000)) / 30

    [factor] = _find_strong_factors(range(2), bins, levels, target, weights)

    terms = weights * center_in_groups(center_in_groups(target, bins[1], weights), levels, weights)
    sums = pd.crosstab(levels, bins[1], terms, aggfunc="sum").fillna(0).to_numpy()
    squares = pd.crosstab(levels, bins[1], terms**2, aggfunc="sum").fillna(0).to_numpy()
    table = sums / np.sqrt(np.outer(squares.sum(axis=1), squares.sum(axis=0) / squares.sum()))
    assert factor.column == 1
    assert factor.strength == pytest.approx(np.linalg.norm(table, 2) ** 2 / (70**0.5 + 12**0.5) ** 2)
    assert abs(np.corrcoef(factor.bin_values, np.arange(12))[0, 1]) > 0.9


def test_target_that_the_bins_determine_has_no_factor():
    rng = np.random.default_rng(0)
    bins = rng.integers(12, size=(1, 6000), dtype=np.uint8)
    assert not _find_strong_factors(range(1), bins, rng.integers(70, size=6000), bins[0] / 11, np.ones(6000))
