"""Work grows linearly with the member count, and input past a limit is rejected before its memory is allocated."""

import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification

import hedgerow as h
from hedgerow.ensemble._medians import compute_staged_medians, compute_weighted_medians
from hedgerow.ensemble._model import EnsembleModel
from hedgerow.ensemble._sampling import Sampling

X, Y = make_classification(200, 6, flip_y=0.2, random_state=0)


def count_calls(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@pytest.fixture
def get_peak_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("estimator_class", [h.BaggingClassifier, h.AdaBoostClassifier])
def test_each_member_is_built_once_and_on_demand(estimator_class):
    model = estimator_class(n_estimators=20, random_state=0).fit(X, Y)
    with count_calls(EnsembleModel, "_make_estimator") as build:
        assert model[-1] is model[19]
        assert build.call_count == 1
        assert [model[index] for index in range(20)] == list(model) == model.estimators_ == model[:]
        assert build.call_count == 20
    model.estimators_.clear()
    assert len(model.estimators_) == 20
    with pytest.raises(IndexError):
        model[20]


@pytest.mark.parametrize("member_count", [1, 2, 16, 37])
def test_staged_medians_equal_the_median_of_each_prefix(member_count):
    rng = np.random.default_rng(0)
    predictions = rng.integers(9, size=(50, member_count)) * 1.0
    vote_weights = rng.integers(1, 4, member_count) * 0.1
    expected = [
        compute_weighted_medians(predictions[:, :stop], vote_weights[:stop]) for stop in range(1, member_count + 1)
    ]
    np.testing.assert_array_equal(compute_staged_medians(predictions, vote_weights).T, expected)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize(
    "model",
    [
        h.RandomForestClassifier(),
        h.RandomForestClassifier(max_depth=3),
        h.BaggingClassifier(),
        h.BaggingClassifier(h.DecisionTreeClassifier(max_depth=3)),
    ],
    ids=repr,
)
def test_a_warm_start_evaluates_only_the_new_members(model, voting):
    model = clone(model).set_params(oob_score=True, warm_start=True, voting=voting, random_state=0)
    with count_calls(Sampling, "draw_count_matrix") as draw:
        for member_count in range(1, 21):
            model.set_params(n_estimators=member_count).fit(X, Y, 1 + Y)
    assert draw.call_count == 2 * 20
    assert len(model._model.samplings) == 1
    np.testing.assert_array_equal(model.oob_decision_function_, clone(model).fit(X, Y, 1 + Y).oob_decision_function_)


@pytest.mark.parametrize(
    "name", [name for name in h.__all__ if name.startswith(("Random", "ExtraTrees", "Bag", "Ada"))]
)
def test_too_many_members_are_rejected(name):
    with pytest.raises(ValueError, match=r"'n_estimators'.* 1000000"):
        getattr(h, name)(n_estimators=2**31).fit(X, Y)


@pytest.mark.parametrize(
    "estimator_class", [h.RandomForestClassifier, h.BaggingClassifier, h.DecisionTreeClassifier, h.ID3Classifier]
)
def test_too_many_classes_times_levels_are_rejected(estimator_class):
    labels = np.arange(50_000)
    with pytest.raises(ValueError, match=r"50,000 classes.*'code' has 50,000 levels"):
        estimator_class().fit(pd.DataFrame({"code": pd.Categorical(labels)}), labels)


def test_the_node_limit_is_reached_in_little_memory(get_peak_bytes):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: pd.Categorical(rng.permutation(40_000) // 2) for name in "abc"})
    with pytest.raises(ValueError, match="over 50,000,000 nodes"):
        h.ID3Classifier().fit(frame, rng.integers(2, size=40_000))
    assert get_peak_bytes() < 200e6


def test_adaboost_predicts_many_classes_in_little_memory(get_peak_bytes):
    labels = np.arange(6000) // 2
    model = h.AdaBoostClassifier(n_estimators=3, random_state=0).fit(labels[:, None], labels)
    np.testing.assert_array_equal(model.predict([[0], [5]]), list(model.staged_predict([[0], [5]]))[-1])
    assert get_peak_bytes() < 100e6
