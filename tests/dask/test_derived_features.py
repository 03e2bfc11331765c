"""Derived features on a cluster. `test_any_partitioning.py` has the cases that need no worker processes."""

import numpy as np
import pytest
from sklearn.base import clone

import hedgerow as h
from hedgerow.dask import _task_parallel
from tests.boosting.helpers import serialize_model
from tests.derived_tables import ALL_KINDS, get_derived_kinds, make_derived_table

BOUNDARIES = [1, 150, 150]
X, TARGETS = make_derived_table()
X_NEW, NEW_TARGETS = make_derived_table(1, 100)


@pytest.fixture
def distribute_rows(distribute_table):
    """Return a function that distributes a frame `X` and an array `y`."""

    def distribute_rows(X, y, boundaries=BOUNDARIES):
        frame = distribute_table(X.assign(target=y), boundaries)
        return frame.drop(columns="target"), frame["target"]

    return distribute_rows


def test_booster_with_warm_start_and_unseen_validation_texts_equals_local_model(distribute_rows):
    model = h.GradientBoostingRegressor(n_estimators=2, derived_features=ALL_KINDS, warm_start=True, random_state=0)
    expected = clone(model)
    X_val, y_val = distribute_rows(X_NEW, NEW_TARGETS, [])
    for round_count in (2, 4):
        expected.set_params(n_estimators=round_count).fit(X, TARGETS, X_val=X_NEW, y_val=NEW_TARGETS)
        h.dask.fit(model.set_params(n_estimators=round_count), *distribute_rows(X, TARGETS), X_val=X_val, y_val=y_val)
        assert serialize_model(model) == serialize_model(expected)
        np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)


def test_forest_and_its_lazy_predictions_equal_local_ones(distribute_rows):
    model = h.RandomForestRegressor(3, derived_features=ALL_KINDS, random_state=0)
    expected = clone(model).fit(X, TARGETS).predict(X_NEW)
    h.dask.fit(model, *distribute_rows(X, TARGETS))
    X_lazy, _ = distribute_rows(X_NEW, NEW_TARGETS, [30])
    np.testing.assert_array_equal(h.dask.predict(model, X_lazy).compute(), expected)


@pytest.mark.parametrize("model_class", [h.RandomForestRegressor, h.BaggingRegressor])
def test_members_of_separate_samples_share_features(model_class, distribute_rows, monkeypatch):
    monkeypatch.setattr(_task_parallel, "compute_row_limits", lambda *_: (300, 250))
    model = model_class(n_estimators=3, max_samples=250, derived_features=ALL_KINDS, random_state=0)
    with pytest.warns(UserWarning, match=r"kinds \['linear', 'text'\] were left out"):
        h.dask.fit(model, *distribute_rows(X, TARGETS))
    assert get_derived_kinds(model) == {"calendar", "arithmetic", "category_pairs"}
    assert model.score(X, TARGETS) > 0.5
