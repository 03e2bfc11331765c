"""Weights set the draw of a forest's or bagging ensemble's rows, and every row keeps out-of-bag estimates."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier

import hedgerow as h
from hedgerow.ensemble._weighted_sampling import (
    compute_expected_counts,
    compute_inclusion_probabilities,
    draw_with_replacement,
    draw_without_replacement,
)

RNG = np.random.default_rng(0)
ALL_X = RNG.random((3000, 3))
ALL_Y = (RNG.random(3000) < 0.15 + 0.6 * (ALL_X[:, 0] > 0.8)).astype(int)
X, X_TEST = np.split(ALL_X, [1000])
Y, Y_TEST = np.split(ALL_Y, [1000])
WEIGHTS = 1.0 + 9 * Y


def count_draws(model, row_count=1000):
    return np.array([np.bincount(sample, minlength=row_count) for sample in model.estimators_samples_])


def compute_weighted_loss(model):
    return np.average((model.predict_proba(X_TEST)[:, 1] - Y_TEST) ** 2, weights=1 + 9 * Y_TEST)


@pytest.mark.parametrize(
    "model",
    [
        h.RandomForestClassifier(40),
        h.RandomForestClassifier(40, max_samples=0.1),
        h.ExtraTreesClassifier(40, bootstrap=True),
        h.BaggingClassifier(n_estimators=40),
        h.BaggingClassifier(n_estimators=60, bootstrap=False, max_samples=0.4),
        h.BaggingClassifier(sklearn.tree.DecisionTreeClassifier(), 40),
        h.BaggingClassifier(KNeighborsClassifier(1), 40),
        h.RandomForestRegressor(40),
        h.BaggingRegressor(n_estimators=40),
    ],
    ids=repr,
)
def test_a_heavy_class_is_predicted_more_often_and_stays_out_of_bag(model):
    model = clone(model).set_params(oob_score=True, random_state=0)
    unweighted_count = (model.fit(X, Y).predict(X_TEST) > 0.5).sum()
    assert (model.fit(X, Y, WEIGHTS).predict(X_TEST) > 0.5).sum() > 1.3 * unweighted_count
    assert (count_draws(model)[:, Y == 1] == 0).mean() > (0.35 if model.bootstrap else 0.2)


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {0: 1, 1: 10}], ids=str)
def test_class_weight_raises_the_count_of_the_heavy_class(class_weight):
    unweighted_count = h.RandomForestClassifier(40, random_state=0).fit(X, Y).predict(X_TEST).sum()
    model = h.RandomForestClassifier(40, class_weight=class_weight, random_state=0).fit(X, Y)
    reference_weight = "balanced" if class_weight == "balanced_subsample" else class_weight
    reference = sklearn.ensemble.RandomForestClassifier(40, class_weight=reference_weight, random_state=0).fit(X, Y)
    assert model.predict(X_TEST).sum() > unweighted_count
    assert model.predict(X_TEST).sum() == pytest.approx(reference.predict(X_TEST).sum(), rel=0.15)


def test_class_weight_of_a_bagged_tree_is_applied_once():
    actual = h.BaggingClassifier(h.DecisionTreeClassifier(class_weight={0: 1, 1: 10}), random_state=0).fit(X, Y)
    expected = h.BaggingClassifier(random_state=0).fit(X, Y, WEIGHTS)
    np.testing.assert_array_equal(count_draws(actual), count_draws(expected))
    np.testing.assert_allclose(actual[0].tree_.value[0], expected[0].tree_.value[0])
    assert expected[0].tree_.weighted_n_node_samples[0] == pytest.approx(WEIGHTS.sum())


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("name", ["RandomForestClassifier", "ExtraTreesClassifier"])
def test_the_weighted_loss_matches_scikit_learn(name, bootstrap):
    actual = getattr(h, name)(40, bootstrap=bootstrap, random_state=0).fit(X, Y, WEIGHTS)
    expected = getattr(sklearn.ensemble, name)(40, bootstrap=bootstrap, random_state=0).fit(X, Y, WEIGHTS)
    assert compute_weighted_loss(actual) == pytest.approx(compute_weighted_loss(expected), rel=0.08)


@pytest.mark.parametrize("draw_count", [20, 200, 500])
def test_draws_with_replacement_follow_the_weights(draw_count):
    weights = np.tile([1.0, 1, 1, 2, 8], 40)
    expected_counts = compute_expected_counts(weights, draw_count, with_replacement=True)
    counts = np.array([draw_with_replacement(expected_counts, draw_count, seed) for seed in range(1500)])
    assert (counts.sum(axis=1) == draw_count).all()
    np.testing.assert_allclose(counts.reshape(-1, 5).mean(axis=0), draw_count * weights[:5] / weights.sum(), rtol=0.06)
    probabilities = compute_inclusion_probabilities(expected_counts, draw_count)
    np.testing.assert_allclose((counts > 0).reshape(-1, 5).mean(axis=0), probabilities[:5], atol=0.015)


def test_draws_without_replacement_cap_the_heavy_rows():
    probabilities = compute_expected_counts(np.tile([1.0, 1, 2, 50], 50), 100, with_replacement=False)
    upper_bound = 1 - 0.5 / np.e
    np.testing.assert_allclose(probabilities[:4], [*np.array([1, 1, 2]) * (2 - upper_bound) / 4, upper_bound])
    counts = np.array([draw_without_replacement(probabilities, 100, seed) for seed in range(500)])
    assert (counts.sum(axis=1) == 100).all()
    np.testing.assert_allclose(counts.reshape(-1, 4).mean(axis=0), probabilities[:4], atol=0.015)


@pytest.mark.parametrize("model", [h.RandomForestClassifier(5), h.BaggingClassifier(n_estimators=5)], ids=repr)
def test_constant_weights_keep_the_uniform_draw(model):
    model = clone(model).set_params(random_state=0)
    expected = count_draws(model.fit(X, Y))
    np.testing.assert_array_equal(count_draws(model.fit(X, Y, np.full(1000, 0.3))), expected)


@pytest.mark.parametrize(
    "model", [h.RandomForestRegressor(5), h.BaggingRegressor(bootstrap=False, max_samples=0.7)], ids=repr
)
@pytest.mark.parametrize("weights", [[1e-300, 1e100, 0, 1], [1, 1 + 2e-16, 1, 1], [0, 0, 1, 2]], ids=str)
def test_extreme_weights_give_a_valid_model(model, weights, tmp_path):
    model = clone(model).set_params(random_state=0).fit(X[:4], X[:4, 0], weights)
    h.save(model, tmp_path / "model")
    assert np.isfinite(h.load(tmp_path / "model").predict(X)).all()
    assert not count_draws(model, 4)[:, np.equal(weights, 0)].any()


def test_a_member_with_a_weighted_loss_gets_a_uniform_sample():
    model = h.BaggingClassifier(h.LogisticRegression(), 2, random_state=0)
    expected_counts = count_draws(model.fit(X, Y))
    np.testing.assert_array_equal(count_draws(model.fit(X, Y, WEIGHTS)), expected_counts)
    expected = h.LogisticRegression().fit(X, Y, expected_counts[0] * WEIGHTS)
    np.testing.assert_allclose(model[0].coef_, expected.coef_)


@pytest.mark.parametrize("estimator_class", [h.RandomForestClassifier, h.BaggingClassifier])
def test_a_saved_warm_started_model_replays_its_samples(estimator_class, tmp_path):
    model = estimator_class(n_estimators=30, oob_score=True, warm_start=True, random_state=0).fit(X, Y, WEIGHTS)
    h.save(model.set_params(n_estimators=40).fit(X, Y, WEIGHTS[::-1]), tmp_path / "model")
    model = h.load(tmp_path / "model")
    counts = count_draws(model)
    np.testing.assert_allclose([member.tree_.value[0, 0, 1] for member in model], counts @ Y / 1000)
    probabilities = np.array([member.predict_proba(X)[:, 1] for member in model])
    expected = np.average(probabilities, axis=0, weights=counts == 0)
    np.testing.assert_allclose(model.oob_decision_function_[:, 1], expected)
    assert model.oob_curve(X, Y, WEIGHTS[::-1])["error"][-1] == pytest.approx(1 - model.oob_score_)


def test_quantiles_count_each_weight_once():
    y = X[:, 0] + Y
    model = h.RandomForestRegressor(1, min_samples_leaf=1000, random_state=0).fit(X, y, WEIGHTS)
    actual = model.predict_quantiles(X[:1], 0.3001, X_train=X, y_train=y, sample_weight=WEIGHTS)
    assert actual[0] == np.quantile(y[model.estimators_samples_[0]], 0.3001, method="inverted_cdf")


def test_importances_correct_the_weights_of_out_of_bag_rows():
    labels = X[:, :1] > 0.8
    weights = 1.0 + 3 * labels[:, 0]
    model = h.RandomForestClassifier(100, random_state=0).fit(labels * 1.0, labels[:, 0], weights)
    oob_positive_fraction = (count_draws(model) == 0)[:, labels[:, 0]].sum() / (count_draws(model) == 0).sum()
    expected = np.average(np.where(labels[:, 0], 1 - oob_positive_fraction, oob_positive_fraction), weights=weights)
    actual = model.oob_importances(labels * 1.0, labels[:, 0], weights)["importance"][0]
    assert actual == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("estimator_class", [h.RandomForestClassifier, h.BaggingClassifier])
def test_a_subsample_is_resampled_only_for_unequal_weights(estimator_class):
    model = estimator_class(random_state=0)
    assert model._prepare_fit(X, Y, None, is_subsample=True).run().samplings[0].n_draws == 0
    assert model._prepare_fit(X, Y, WEIGHTS, is_subsample=True).run().samplings[0].expected_counts is not None


@pytest.mark.parametrize("name", ["forest", "bagging"])
def test_a_file_without_expected_counts_replays_the_uniform_draw(name):
    model = h.load(Path(__file__).parent / "saved" / f"version1-weighted-{name}.hedgerow")
    rows = np.arange(60)
    member_weights = count_draws(model, 60) * (1 + rows % 4)
    np.testing.assert_allclose(
        [member.tree_.weighted_n_node_samples[0] for member in model], member_weights.sum(axis=1)
    )
    positive_fractions = member_weights @ (rows % 3 // 2) / member_weights.sum(axis=1)
    np.testing.assert_allclose([member.tree_.value[0, 0, 1] for member in model], positive_fractions)


@pytest.mark.parametrize("expected_counts", [np.ones(999), np.zeros(1000), np.full(1000, np.nan)])
def test_invalid_expected_counts_are_rejected_on_load(expected_counts, tmp_path):
    model = h.RandomForestClassifier(2, random_state=0).fit(X, Y, WEIGHTS)
    sampling = replace(model._model.samplings[0], expected_counts=expected_counts)
    model._fitted = replace(model._model, samplings=[sampling])
    h.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="expected count"):
        h.load(tmp_path / "model")
