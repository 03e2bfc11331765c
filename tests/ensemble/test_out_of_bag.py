"""The out-of-bag permutation importances and error curve."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.ensemble
import sklearn.tree
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_friedman1

import hedgerow as h
from hedgerow.tree._format import Tree
from tests.tree.oracle import make_mixed_table

FRIEDMAN = make_friedman1(1500, noise=1, random_state=0)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame, pl.DataFrame])
def test_permutation_importance_of_noise_is_near_zero(container):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=1000), rng.integers(2, size=1000), rng.normal(size=1000)])
    y = (rows[:, 1] > 0) ^ (rng.random(1000) < 0.2)
    third_party = h.BaggingClassifier(sklearn.tree.DecisionTreeClassifier(), 20, random_state=0)
    for model in (
        h.RandomForestClassifier(40, random_state=0),
        h.BaggingClassifier(h.C45Classifier(), 20, random_state=0),
        third_party,
    ):
        importances = model.fit(container(rows), y).oob_importances(container(rows), y)
        assert importances["importance"][1] > 0.1 > 0.03 > np.abs(importances["importance"][[0, 2]]).max()
        assert 0 < importances["standard_error"][1] < 0.02


@pytest.mark.parametrize("estimator_class", [h.RandomForestClassifier, h.RandomForestRegressor])
def test_permutation_fast_path_matches_repeated_prediction(estimator_class, monkeypatch):
    frame, y = make_mixed_table(0, 4000, 0.1)
    weights = np.arange(4000) % 3
    model = estimator_class(5, random_state=0).fit(frame, y, weights)
    fast_path = model.oob_importances(frame, y, weights)
    monkeypatch.setattr(Tree, "has_direct_routing", False)
    np.testing.assert_allclose(fast_path["importance"], model.oob_importances(frame, y, weights)["importance"])


def test_oob_curve_ends_at_the_oob_score():
    model = h.RandomForestRegressor(30, oob_score=True, random_state=0).fit(*FRIEDMAN)
    errors = model.oob_curve(*FRIEDMAN)["error"]
    assert errors[0] > errors[-1] == pytest.approx((1 - model.oob_score_) * FRIEDMAN[1].var())


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize(
    "model",
    [h.RandomForestClassifier(35, max_depth=3), h.BaggingClassifier(h.DecisionTreeClassifier(max_depth=3), 12)],
    ids=repr,
)
def test_out_of_bag_estimates_do_not_depend_on_the_thread_count(model):
    rng = np.random.default_rng(0)
    rows = rng.integers(20, size=(20_000, 3)) * 1.0
    labels = rows.sum(axis=1) > rng.normal(30, 5, len(rows))
    serial, threaded = (
        clone(model).set_params(oob_score=True, random_state=0, n_jobs=n_jobs).fit(rows, labels) for n_jobs in (1, 3)
    )
    np.testing.assert_array_equal(threaded.oob_decision_function_, serial.oob_decision_function_)
