"""Data-parallel fits on random partitions of the rows, against the same fits in one process."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier

import hedgerow
from hedgerow._boosting import booster, data_parallel, histograms
from hedgerow._boosting.thread_layout import ThreadLayout
from hedgerow._table import folds
from hedgerow._table.schema import Schema
from hedgerow.dask._schema_inference import DatasetMetadata
from hedgerow.linear_model import _chunked_array
from tests import oracle
from tests.boosting.helpers import LOSS_NAMES, make_estimator, make_target, serialize_model
from tests.derived_tables import ALL_KINDS, get_derived_kinds, make_derived_table, make_labels
from tests.linear_model.glm_data import EXPOSURE, FEATURES, MEANS, OFFSET, ROW_COUNT, WEIGHTS, draw_target
from tests.thread_communicator import run_on_workers


def fit_on_simulated_processes(model, X, y, weights, rng):
    """Return a clone of `model` from each of several simulated processes, among which `rng` divides the rows."""
    metadata = DatasetMetadata(Schema.infer(X)[0], [np.unique(y)] if is_classifier(model) else [], [], y.ndim == 1)

    def fit_process(communicator, partitions):
        estimator = clone(model)
        estimator._communicator = communicator
        local_X = metadata.encode_features([X[rows] for rows in partitions])
        local_y = metadata.encode_targets([y[rows] for rows in partitions])
        local_weights = None if weights is None else np.concatenate([weights[rows] for rows in partitions])
        return estimator.fit(local_X, local_y, local_weights)

    return run_on_workers(fit_process, len(y), rng)


def make_weighted_rows(rng, loss, n_rows=1500):
    """Return X, y and weights for `loss`. The first third of the rows have weight 0."""
    X = oracle.make_mixed_frame(rng, n_rows, n_levels=70)
    signal = X["fine"].fillna(1).to_numpy() * (1 - 3 * X["text"].str.endswith("7", na=False).to_numpy(float))
    weights = rng.integers(4, size=n_rows) * rng.uniform(1, 2, n_rows)
    weights[: n_rows // 3 + 1] = 0
    return X, make_target(rng, loss, np.clip(signal, -4, 4)), weights


TREE_PARAMS = [
    {"max_depth": 4},
    {"max_depth": None, "min_samples_leaf": 4},
    {"max_leaf_nodes": 2},
    {"max_leaf_nodes": 45, "max_depth": None, "min_samples_split": 30},
    {"max_leaf_nodes": 12, "max_depth": 5, "ccp_alpha": 1e-3, "min_weight_fraction_leaf": 0.02},
    {"max_leaf_nodes": 20, "max_depth": None, "interaction_cst": "pairwise", "min_child_weight": 1.0},
]
SAMPLING_PARAMS = [{}, {"subsample": 0.6, "max_features": 0.5}, {"bootstrap": True}, {"n_iter_no_change": 1}]


@pytest.mark.parametrize("loss", LOSS_NAMES)
@settings(max_examples=6)
@given(seed=st.integers(0, 10**6))
def test_booster_is_identical_on_any_partitioning(loss, seed):
    rng = np.random.default_rng([seed, LOSS_NAMES.index(loss)])
    X, y, weights = make_weighted_rows(rng, loss)
    model = make_estimator(
        loss, n_estimators=3, random_state=seed, **rng.choice(TREE_PARAMS), **rng.choice(SAMPLING_PARAMS)
    )
    if rng.random() >= 0.6:
        weights = None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folds, "SAMPLE_ROW_COUNT", rng.choice([700, 10**5]).item())  # with and without a row sample
        expected = serialize_model(clone(model).fit(X, y, weights))
        shapes = iter(rng.choice([(1, 1), (2, 1), (1, 2), (2, 2)], 100, p=[0.4, 0.25, 0.25, 0.1]).tolist())
        patch.setattr(booster, "choose_thread_layout", lambda cost, _: ThreadLayout.from_shape(cost, *next(shapes)))
        for module, limit_name in (
            (histograms, "_MAX_POOL_BYTES"),
            (data_parallel, "_MAX_MESSAGE_BYTES"),
            (data_parallel, "_VALUES_PER_ROUND_TRIP"),
        ):
            if rng.random() >= 0.75:
                patch.setattr(module, limit_name, 0)
        assert {serialize_model(actual) for actual in fit_on_simulated_processes(model, X, y, weights, rng)} == {
            expected
        }


def test_ties_between_leaves_are_broken_as_in_one_process():
    X = np.array(np.unravel_index(np.arange(1024), [2] * 10)).T.astype(float)
    y = X @ 2.0 ** -np.arange(10)
    model = hedgerow.GradientBoostingRegressor(n_estimators=2, max_leaf_nodes=23, max_depth=None)
    assert serialize_model(
        fit_on_simulated_processes(model, X, y, None, np.random.default_rng(0))[0]
    ) == serialize_model(model.fit(X, y))


def test_one_row_group_does_not_overwrite_the_root_sums_in_the_message(monkeypatch):
    """The root's histogram takes less time than a thread switch, and with one row group its build has no barrier."""
    rng = np.random.default_rng(0)
    X = rng.random((300, 8))
    y = X[:, 0] + X[:, 7]
    model = hedgerow.GradientBoostingRegressor(n_estimators=30, max_depth=2, random_state=0)
    expected = serialize_model(clone(model).fit(X, y))
    monkeypatch.setattr(booster, "choose_thread_layout", lambda cost, _: ThreadLayout.from_shape(cost, 1, 2))
    assert {serialize_model(actual) for actual in fit_on_simulated_processes(model, X, y, None, rng)} == {expected}


def test_round_trips_grow_with_the_depth_and_not_with_the_leaves():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 8))

    def count_round_trips(**params):
        [model, *_] = fit_on_simulated_processes(
            hedgerow.GradientBoostingRegressor(**params), X, X.sum(axis=1), None, rng
        )
        return model._communicator.n_calls

    def count_round_trips_per_tree(**params):
        return (count_round_trips(n_estimators=6, **params) - count_round_trips(n_estimators=1, **params)) / 5

    assert count_round_trips_per_tree(max_depth=7) < 7 + 10
    assert count_round_trips_per_tree(max_depth=None, max_leaf_nodes=128) < 35


@pytest.mark.parametrize(
    "model",
    [
        hedgerow.LinearRegression(),
        hedgerow.LinearRegression(positive=True, fit_intercept=False),
        hedgerow.Ridge("cv", standardize=True),
        hedgerow.Lasso(0.01),
        hedgerow.ElasticNet("cv", cv=3),
        hedgerow.Ridge(solver="gd", standardize=True, alpha=300),
        hedgerow.LogisticRegression(class_weight="balanced"),
        hedgerow.LogisticRegression(l1_ratio=1, C=0.3),
        hedgerow.LogisticRegression(C="cv", cv=2, multi_class="ovr"),
    ],
    ids=lambda model: " ".join(str(model).split()),
)
def test_a_linear_model_is_the_same_within_its_tolerance(model, monkeypatch):
    monkeypatch.setattr(_chunked_array, "_MIN_CHUNK_ROW_COUNT", 37)
    monkeypatch.setattr(_chunked_array, "_CHUNK_SIZE", 1)
    rng = np.random.default_rng(0)
    model = clone(model).set_params(tol=1e-8)
    X, y, weights = make_weighted_rows(rng, "softmax" if is_classifier(model) else "squared_error", 500)
    X["text"] = X["text"].str[-1]
    expected = clone(model).fit(X, y, weights)
    actual = fit_on_simulated_processes(model, X, y, weights, rng)
    method = "predict_proba" if is_classifier(model) else "predict"
    np.testing.assert_allclose(getattr(actual[0], method)(X), getattr(expected, method)(X), atol=2e-4)
    if not (is_classifier(model) and model.l1_ratio):  # under L1, softmax may have many optima
        np.testing.assert_allclose(actual[0].coef_, expected.coef_, atol=2e-4)
    np.testing.assert_array_equal(actual[0].coef_, actual[1].coef_)


@pytest.mark.parametrize(
    "model",
    [
        hedgerow.PoissonRegressor(alpha=0, exposure_column="years"),
        hedgerow.TweedieRegressor(
            power=1.5, alpha="cv", cv=2, l1_ratio=1, exposure_column="years", offset_column="shift"
        ),
        hedgerow.TweedieRegressor(power=1, alpha=0.01, link="identity", offset_column="shift"),
        hedgerow.LogisticRegression(offset_column="shift"),
        hedgerow.Ridge(offset_column="shift"),
    ],
    ids=["poisson", "cross-validated", "identity", "logistic", "ridge"],
)
def test_a_linear_model_with_offsets_is_the_same_within_its_tolerance(model):
    X = FEATURES.assign(years=EXPOSURE, shift=OFFSET)
    y = draw_target(1, 0.05 * (MEANS * EXPOSURE) ** 2)
    y = y > 1 if is_classifier(model) else y
    weights = WEIGHTS * (np.arange(ROW_COUNT) > 150)
    expected = clone(model).fit(X, y, weights)
    actual = fit_on_simulated_processes(model, X, y, weights, np.random.default_rng(0))
    np.testing.assert_allclose(actual[0].coef_, expected.coef_, atol=1e-5)
    np.testing.assert_allclose(actual[0].intercept_, expected.intercept_, atol=1e-5)
    np.testing.assert_array_equal(actual[0].coef_, actual[1].coef_)


def test_wide_and_collinear_least_squares_match_one_process():
    rng = np.random.default_rng(0)
    powers = np.vander(rng.uniform(1, 2, 300), 8)
    for X in (rng.normal(size=(20, 50)), np.repeat(rng.normal(size=(300, 3)), 2, axis=1), powers):
        y = rng.normal(size=(len(X), 2))
        expected = hedgerow.LinearRegression().fit(X, y)
        actual = fit_on_simulated_processes(hedgerow.LinearRegression(), X, y, None, rng)[0]
        np.testing.assert_allclose(actual.coef_, expected.coef_, rtol=1e-4, atol=1e-8)
        assert actual.rank_ == expected.rank_


@pytest.mark.parametrize("n_classes", [2, 3])
def test_thousands_of_levels_use_conjugate_gradients_and_reject_l1(n_classes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": (np.arange(9000) % 4200).astype(str), "x": rng.normal(size=9000)})
    y = np.digitize(X["x"] + rng.normal(size=9000), [0, 1][: n_classes - 1])
    model = hedgerow.LogisticRegression(tol=1e-8)
    np.testing.assert_allclose(
        fit_on_simulated_processes(model, X, y, None, rng)[0].coef_, model.fit(X, y).coef_, atol=1e-4
    )
    with pytest.raises(ValueError, match="limited to 4,000 coefficients"):
        fit_on_simulated_processes(model.set_params(l1_ratio=1), X, y, None, rng)


@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        (hedgerow.GradientBoostingRegressor(n_estimators=5, derived_features=ALL_KINDS), 0),
        (hedgerow.GradientBoostingRegressor(max_depth=2), 0),
        (hedgerow.GradientBoostingClassifier(max_depth=2, learning_rate=0.8, preset="fast"), 5),
    ],
    ids=["every kind", "averaged members", "vector leaves"],
)
def test_booster_derives_the_local_features(model, class_count, monkeypatch):
    monkeypatch.setattr("hedgerow._features.sample.MAX_SAMPLE_ROW_COUNT", 300)
    X, targets = make_derived_table()
    y = make_labels(targets, class_count)
    expected = clone(model).set_params(random_state=0).fit(X, y)
    assert "text" in get_derived_kinds(expected)
    for actual in fit_on_simulated_processes(expected, X, y, None, np.random.default_rng(0)):
        assert actual._model.schema == expected._model.schema
        assert serialize_model(actual) == serialize_model(expected)


def test_linear_model_derives_the_local_features():
    X, y = make_derived_table()
    weights = np.arange(len(y)) % 5 * 1.5
    expected = hedgerow.Ridge(derived_features=ALL_KINDS).fit(X, y, weights)
    for actual in fit_on_simulated_processes(expected, X, y, weights, np.random.default_rng(0)):
        assert actual._model.schema == expected._model.schema
        np.testing.assert_allclose(actual.predict(X), expected.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    "params",
    [
        {"loss": "tweedie", "exposure_column": "years", "scoring": "neg_mean_absolute_error"},
        {"loss": "quantile", "alpha": [0.2, 0.8], "offset_column": "years"},
        {"loss": lambda y, raw: (raw - y, np.ones(len(y)))},
    ],
    ids=["exposure and scoring", "quantiles", "function"],
)
def test_automatic_booster_with_other_objectives_is_identical_on_any_partitioning(params):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=300), "years": rng.uniform(0.1, 2, 300)})
    y = rng.gamma(2, X["years"] * np.exp(X["a"]))
    model = hedgerow.GradientBoostingRegressor(preset="fast", validation_fraction=0.51, random_state=0, **params)
    model.set_params(max_depth=2, learning_rate=0.7, n_iter_no_change=2)
    actual = fit_on_simulated_processes(model, X, y, None, rng)[0]
    assert serialize_model(actual) == serialize_model(model.fit(X, y))
    np.testing.assert_array_equal(actual.predict(X), model.predict(X))
    if "exposure_column" in params:
        np.testing.assert_array_equal(actual.predict_interval(X), model.predict_interval(X))
