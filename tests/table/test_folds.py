"""Folds and validation sets respect groups and time."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold

from hedgerow._table.folds import assign_folds, make_folds, make_validation_masks
from hedgerow._table.split_constraints import SplitConstraints


@given(st.integers(0, 10**6))
@settings(max_examples=30)
def test_no_split_separates_a_group(seed):
    rng = np.random.default_rng(seed)
    groups = np.r_[0, 1, rng.integers(rng.choice([2, 4, 60]), size=298)]
    y = rng.integers(3, size=300).astype(float)
    weights = np.r_[1.0, 1.0, rng.integers(3, size=298)]
    constraints = SplitConstraints.from_arguments(groups, None, 300)
    masks = make_validation_masks(y, weights, seed % 2, 0.2, 5, seed, constraints=constraints)
    splits = [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]
    folds = make_folds(5, y, weights, seed, constraints=constraints)
    assert sorted(np.concatenate([validation for _, validation in folds])) == list(np.flatnonzero(weights))
    for training, validation in splits + folds:
        assert len(validation)
        assert set(groups[training[weights[training] > 0]]).isdisjoint(groups[validation])


def test_groups_are_stratified_and_a_class_with_one_group_stays_in_training():
    groups = np.repeat(np.arange(101), 4)
    y = np.repeat(np.r_[np.zeros(90), np.ones(10), 2], 4)
    constraints = SplitConstraints.from_arguments(groups, None, 404)
    masks = make_validation_masks(y, np.ones(404), True, 0.2, 5, 0, constraints=constraints)
    assert [np.bincount(y[mask].astype(int)).tolist() for mask in masks] == [[72, 8]] * 5


def test_a_group_splitter_is_passed_the_groups():
    groups = np.arange(60) % 6
    constraints = SplitConstraints.from_arguments(groups, None, 60)
    folds = make_folds(GroupKFold(3), np.zeros(60), np.ones(60), 0, constraints=constraints)
    assert [len(set(groups[validation])) for _, validation in folds] == [2, 2, 2]


@given(st.integers(0, 10**6))
@settings(max_examples=30)
def test_validation_rows_are_later_than_training_rows(seed):
    rng = np.random.default_rng(seed)
    times = np.r_[0, 1, rng.integers(rng.choice([2, 5, 1000]), size=298)]
    y = rng.normal(size=300)
    constraints = SplitConstraints.from_arguments(None, times.astype("M8[D]"), 300)
    [mask] = make_validation_masks(y, np.ones(300), False, 0.2, 5, seed, constraints=constraints)
    assert times[mask].min() > times[~mask].max()
    assert times.max() < 100 or abs(mask.mean() - 0.2) < 0.02
    folds = make_folds(4, y, np.ones(300), seed, constraints=constraints)
    assert len(folds) == min(4, len(set(times)) - 1)
    assert all(times[training].max() < times[validation].min() for training, validation in folds)


def test_the_container_of_the_labels_does_not_change_the_folds():
    labels = [f"customer {index * 7 % 20}" for index in range(100)]
    containers = [labels, np.array(labels)[:, None], pd.Series(labels, dtype="category"), pl.Series(labels)]
    constraints = [SplitConstraints.from_arguments(container, None, 100) for container in containers]
    folds = {tuple(assign_folds(np.zeros(100), np.ones(100), 0.2, 0, constraints=item)) for item in constraints}
    assert len(folds) == 1


@pytest.mark.parametrize(
    ("groups", "time", "message"),
    [
        ([1, 2, 3], [1, 2, 3], "not both"),
        ([1, 2], None, "one value for each of the 3 rows"),
        (["a", None, "b"], None, "row 2 has no value for groups"),
        ("customer", None, "not a column name"),
        (None, [1, np.nan, 2], "row 2 has no value for time"),
        (None, ["May", "June", "July"], "numbers or dates"),
        (None, [5, 5, 5], "only 1 distinct value"),
    ],
)
def test_invalid_constraints_are_rejected(groups, time, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SplitConstraints.from_arguments(groups, time, 3)


def test_periods_and_categorical_dates_are_times():
    months = pd.Series(pd.PeriodIndex(["2024-10", "2024-02", "2023-12"], freq="M"))
    for time in (months, months.dt.to_timestamp().astype("category")):
        assert np.argsort(SplitConstraints.from_arguments(None, time, 3).times).tolist() == [2, 1, 0]
