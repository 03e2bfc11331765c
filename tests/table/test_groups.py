"""Inference of groups of related rows."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import hedgerow._table.groups
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.folds import make_validation_masks
from hedgerow._table.linkage import NO_LINK, encode_rows, find_links
from hedgerow._table.schema import Schema
from hedgerow._table.split_constraints import SplitConstraints


def infer_groups(X, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    return hedgerow._table.groups.infer_groups(Schema.infer(X)[1], y, weights)


def make_copies(rng, entity_count=600, copy_count=4, column_count=10):
    X = rng.normal(size=(entity_count, column_count))
    y = (X[:, 0] + rng.normal(size=entity_count) > 0.5).astype(int)
    entities = rng.permutation(np.repeat(np.arange(entity_count), copy_count))
    return X[entities], y[entities], entities


def compute_intact_fraction(groups, entities):
    """Return the fraction of `entities` whose rows are all in one group."""
    return (pd.Series(groups).groupby(entities).nunique() == 1).mean()


def redraw_columns(X, rng, column_count):
    X[:, -column_count:] = rng.normal(size=(len(X), column_count))
    return X


DISTORTIONS = {
    "copies": lambda X, rng: X,
    "one varying column": lambda X, rng: redraw_columns(X, rng, 1),
    "mostly varying columns": lambda X, rng: redraw_columns(X, rng, 7),
    "discrete values": lambda X, rng: redraw_columns(X, rng, 1).round(),
    "missing values": lambda X, rng: np.where(rng.random(X.shape) < 0.1, np.nan, X),
    "noise": lambda X, rng: X + rng.normal(0, 0.005, X.shape),
    "sparse": lambda X, rng: sparse.csr_array(np.tile(X.clip(0, None), 20)),
    "wide": lambda X, rng: np.hstack([np.tile(X, 20), rng.normal(size=(len(X), 100))]),
    "text": lambda X, rng: pd.DataFrame(redraw_columns(X, rng, 1).round(1)).astype(str),
}


@pytest.mark.parametrize("distortion", DISTORTIONS)
@pytest.mark.parametrize("entity_count", [150, 3000])
def test_related_rows_are_grouped(distortion, entity_count):
    rng = np.random.default_rng(entity_count)
    X, y, entities = make_copies(rng, entity_count)
    groups = infer_groups(DISTORTIONS[distortion](X, rng), y)
    assert compute_intact_fraction(groups, entities) > 0.9
    assert len(np.unique(groups)) > 0.8 * entity_count


@pytest.mark.parametrize("entity_count", [200, 3000])
def test_an_identifier_alone_groups_rows_that_share_their_target(entity_count):
    rng = np.random.default_rng(0)
    X, y, entities = make_copies(rng, entity_count)
    X = pd.DataFrame(rng.normal(size=X.shape)).assign(customer=entities.astype(str))
    groups = infer_groups(X, y)
    assert compute_intact_fraction(groups, entities) == 1
    assert len(np.unique(groups)) == entity_count


def test_a_rounded_measurement_that_determines_the_class_is_not_an_identifier():
    X = np.random.default_rng(0).normal(size=(3000, 2)).round(2)
    assert infer_groups(X, X[:, 0] > 0) is None


@pytest.mark.parametrize("is_balanced", [False, True])
def test_a_split_by_time_keeps_inferred_groups_together(is_balanced):
    X, y, entities = make_copies(np.random.default_rng(0))
    times = pd.Series(entities).groupby(entities).cumcount() + (0 if is_balanced else entities)
    weights = np.ones(len(y))
    constraints = SplitConstraints.from_arguments(None, times, len(y)).resolve(Schema.infer(X)[1], y, weights)
    [mask] = make_validation_masks(y, weights, True, 0.2, 5, 0, constraints=constraints)
    assert mask.mean() == 0.2
    assert set(entities[mask]).isdisjoint(entities[~mask])
    assert is_balanced or entities[mask].min() == 480


def test_oversampled_rows_are_grouped():
    rng = np.random.default_rng(0)
    X, y, _ = make_copies(rng, 6000, 1)
    entities = np.r_[np.arange(6000), rng.choice(np.flatnonzero(y)[:30], 3000)]
    groups = infer_groups(X[entities], y[entities])
    assert compute_intact_fraction(groups, entities) == 1
    assert len(np.unique(groups)) == 6000


def test_a_long_table_is_grouped_by_its_key(monkeypatch):
    monkeypatch.setattr(hedgerow._table.groups, "MAX_LINKED_ROW_COUNT", 5000)
    rng = np.random.default_rng(0)
    X, y, entities = make_copies(rng, 4000)
    groups = infer_groups(redraw_columns(X, rng, 3), y)
    assert compute_intact_fraction(groups, entities) == 1
    assert len(np.unique(groups)) > 3900


@pytest.mark.parametrize(("flip_probability", "is_grouped"), [(0.05, True), (0.35, False)])
def test_rows_with_different_targets_are_separate_observations(flip_probability, is_grouped):
    rng = np.random.default_rng(0)
    X, y, _ = make_copies(rng)
    y ^= rng.random(len(y)) < flip_probability
    assert (infer_groups(redraw_columns(X, rng, 2), y) is not None) == is_grouped


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_independent_rows_are_not_grouped(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([50, 500, 6000]), rng.choice([1, 2, 4, 8, 30])
    X = rng.normal(size=shape) + rng.choice([0, 1]) * rng.normal(size=(shape[0], 1))
    X = (X * rng.choice([0.5, 2, 10, 1e6])).round()
    assert infer_groups(X, X[:, 0] / X[:, 0].std() + rng.normal(size=len(X)) > 0) is None


@pytest.mark.parametrize("column_count", [2, 4, 6, 8])
def test_coincidental_duplicates_are_not_groups_even_if_they_share_the_target(column_count):
    X = np.random.default_rng(0).integers(4, size=(5000, column_count))
    assert infer_groups(X, X.sum(axis=1) % 3) is None


def test_rows_with_zero_weight_are_ignored():
    X, y, entities = make_copies(np.random.default_rng(0))
    weights = np.where(pd.Series(entities).duplicated(), 0.0, 1.0)
    assert infer_groups(X, y, weights) is None


@pytest.mark.parametrize("seed", range(5))
def test_link_evidence_matches_the_definition(seed):
    rng = np.random.default_rng(seed)
    X = np.repeat(rng.integers(30, size=(20, 6)), 3, axis=0).astype(float)
    X[rng.random(X.shape) < 0.1] = -1
    columns = np.ascontiguousarray(X.T)
    links = find_links(encode_rows(columns, np.argsort(columns, axis=1), 1), 8.0, ThreadPool(1, 0))

    def compute_evidence(row, other_row):
        is_shared = X[row] == X[other_row]
        counts = np.count_nonzero(X[row] == X, axis=0)[is_shared]
        return np.log2(59 / (counts - 1)).sum() - math.log2(math.comb(6, is_shared.sum()))

    linked_rows = np.flatnonzero(links.parents != NO_LINK)
    expected = [compute_evidence(row, links.parents[row]) for row in linked_rows]
    np.testing.assert_allclose(links.evidence[linked_rows], expected, rtol=1e-6)
    linkable_rows = {row for other, row in itertools.combinations(range(60), 2) if compute_evidence(row, other) > 8}
    assert set(linked_rows) <= linkable_rows
    assert len(linked_rows) >= 0.9 * len(linkable_rows)


def test_groups_do_not_depend_on_the_thread_count():
    rng = np.random.default_rng(0)
    X, y, _ = make_copies(rng, 5000)
    table = Schema.infer(X + rng.normal(0, 0.005, X.shape))[1]
    expected = hedgerow._table.groups.infer_groups(table, y, np.ones(len(y)), n_jobs=1)
    assert len(np.unique(expected)) < len(y) / 2
    np.testing.assert_array_equal(hedgerow._table.groups.infer_groups(table, y, np.ones(len(y)), n_jobs=3), expected)
