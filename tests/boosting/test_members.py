"""The automatic booster as an average of members, with vector leaves, replayed refits and validation in time order."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from hedgerow import GradientBoostingClassifier, GradientBoostingRegressor
from hedgerow._boosting import auto_training
from hedgerow._boosting.training import BoostingTrainer
from hedgerow._table.blending import choose_blend_weights
from hedgerow._table.time_order import infer_row_times


def make_table(row_count=600, class_count=0):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 3, (row_count, 4)), columns=list("abcd"))
    levels = rng.integers(80, size=row_count)
    X["level"] = [f"{level}" for level in levels]
    y = X["a"] / X["b"] + X["c"] - X["d"] + levels % 2 + rng.normal(0, 0.2, row_count)
    return X, (pd.qcut(y, class_count, labels=False) if class_count else y).to_numpy()


def record_calls(monkeypatch, owner, name):
    """Return a list that collects the positional arguments of every call of `owner.name`."""
    calls = []
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or function(*args, **kwargs))
    return calls


@pytest.mark.parametrize("class_count", [2, 3, 5])
def test_the_model_is_the_weighted_mean_of_its_members(monkeypatch, class_count):
    X, y = make_table(class_count=class_count)
    calls = record_calls(monkeypatch, auto_training, "average_models")
    model = GradientBoostingClassifier(random_state=0).fit(X, y)
    [(members, weights)] = calls
    assert len(members) > 1
    raw_predictions = [member.predict_raw(X, member.schema.encode(X)[0], 1) for member in members]
    expected = np.average(raw_predictions, axis=0, weights=weights)
    np.testing.assert_allclose(model.decision_function(X).reshape(expected.shape), expected, atol=1e-10)

    stages = list(model.staged_decision_function(X[:20]))
    assert len(stages) == model.n_estimators_ == model.settings_["n_estimators"] == len(model.train_score_)
    np.testing.assert_allclose(stages[-1], expected[:20], atol=1e-10)
    assert model.estimators_.shape == model.apply(X).shape[1:] == (len(stages), expected.shape[1])
    steps = [tree.predict(X[:20]) * model.settings_["learning_rate"] for tree in model.estimators_[5]]
    np.testing.assert_allclose(stages[5] - stages[4], np.transpose(steps), atol=1e-10)


def test_members_lower_the_loss_and_do_not_depend_on_the_thread_count():
    X, y = make_table(1500)
    models = [
        GradientBoostingRegressor(preset=preset, n_jobs=n_jobs, random_state=0).fit(X[:500], y[:500])
        for preset, n_jobs in [("fast", 1), ("balanced", 1), ("balanced", 3)]
    ]
    fast, serial, parallel = (model.predict(X[500:]) for model in models)
    np.testing.assert_array_equal(serial, parallel)
    assert np.std(serial - y[500:]) < 0.98 * np.std(fast - y[500:])
    assert not len(models[0].derived_features_["name"])


def test_every_member_of_the_best_preset_keeps_the_users_parameters():
    X, y = make_table(300)
    model = GradientBoostingRegressor(preset="best", max_depth=2, min_samples_leaf=20, subsample=1.0, random_state=0)
    trees = model.fit(X.drop(columns="level"), y).estimators_[::25, 0]
    assert max(tree.get_depth() for tree in trees) == 2
    assert min(tree.tree_.n_node_samples.min() for tree in trees) >= 20


def test_the_validation_history_is_that_of_the_average():
    X, y = make_table(900, 2)
    model = GradientBoostingClassifier(random_state=0).fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
    stages = list(model.staged_predict_proba(X[600:]))
    for index in (0, len(stages) // 2, len(stages) - 1):
        assert model.validation_score_[index] == pytest.approx(log_loss(y[600:], stages[index]))


def test_a_given_learning_rate_is_that_of_one_booster(monkeypatch):
    calls = record_calls(monkeypatch, auto_training, "average_models")
    GradientBoostingRegressor(learning_rate=0.2, random_state=0).fit(*make_table(300))
    assert len(calls[0][0]) == 1


def test_blend_weights_drop_a_useless_member_and_stay_equal_on_noise():
    rng = np.random.default_rng(0)
    predictions = [rng.normal(0, deviation, 5000) for deviation in (1, 1, 20)]
    assert choose_blend_weights(predictions, np.square, np.ones(5000))[2] == 0
    assert choose_blend_weights([predictions[0]] * 2, np.square, np.ones(5000)).tolist() == [0.5, 0.5]


def test_a_vector_leaf_holds_the_newton_step_of_each_class():
    X, y = make_table(150, 5)
    X = X.drop(columns="level")
    model = GradientBoostingClassifier(subsample=1.0, l2_regularization=2.0, random_state=0).fit(X, y)
    before, after = list(model.staged_decision_function(X))[2:4]
    leaves = model.apply(X)[:, 3, 0]
    probabilities = softmax(before, axis=1)
    gradients = pd.DataFrame(np.eye(5)[y] - probabilities).groupby(leaves).transform("sum")
    hessians = pd.DataFrame(probabilities * (1 - probabilities)).groupby(leaves).transform("sum")
    np.testing.assert_allclose(after - before, model.settings_["learning_rate"] * 0.8 * gradients / (hessians + 2))


def test_several_regression_outputs_share_their_trees():
    X, y = make_table(900)
    Y = np.column_stack([y, 10 + X["c"] * X["d"]])
    for model in (GradientBoostingRegressor(n_estimators=150), GradientBoostingRegressor(random_state=0)):
        predictions = model.fit(X[:600], Y[:600]).predict(X[600:])
        assert (np.std(predictions - Y[600:], axis=0) < 0.55 * np.std(Y, axis=0)).all()
        assert len(model._model.trees) == model.n_estimators_
    model = GradientBoostingRegressor(n_estimators=5).fit(X[["a", "c"]], Y)
    assert model.train_score_[-1] == pytest.approx(np.mean((model.predict(X[["a", "c"]]) - Y) ** 2))
    with pytest.raises(ValueError, match="2 columns"):
        GradientBoostingRegressor(loss="quantile").fit(X, Y)
    with pytest.raises(ValueError, match="1 output"):
        model.fit(X, Y, X_val=X, y_val=y)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("has_random_thresholds", [False, True])
def test_a_replay_on_the_same_rows_gives_the_same_trees(monkeypatch, n_jobs, has_random_thresholds):
    X, y = make_table(12_000, 3)
    X = X.assign(a=X["a"].where(X["c"] > 1.2), level=X["level"].str[0])
    calls = record_calls(monkeypatch, BoostingTrainer, "make_booster")
    GradientBoostingClassifier(n_estimators=1, subsample=0.7, max_depth=5, n_jobs=n_jobs).fit(X, y)
    trainer = replace(calls[0][0], has_random_thresholds=has_random_thresholds)
    original = trainer.make_booster()
    original.start_recording()
    original.run_until(15)
    replayed = trainer.make_booster(recording=original.get_recording(12))
    replayed.run_until(15)
    for expected, tree in zip(original.trees, replayed.trees, strict=True):
        assert tree.splits.tolist() == expected.splits.tolist()
        np.testing.assert_array_equal(tree.values, expected.values)
    assert original.round_losses["training"][-1] < 0.8 * original.round_losses["training"][0]


def test_row_times_are_inferred_only_if_the_rows_are_ordered_and_dependent():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"date": np.tile(pd.date_range("2020-01-01", periods=200), 3), "x": rng.normal(size=600)})
    random_walk = rng.normal(size=600).cumsum()
    shuffled = rng.permutation(600)

    def infer_times(X, y):
        return infer_row_times(GradientBoostingRegressor(n_estimators=1)._read_dataset(X, y))

    np.testing.assert_array_equal(infer_times(X, random_walk), X["date"].dt.as_unit("s").astype("int64"))
    assert infer_times(X[::-1], random_walk[::-1]) is not None
    assert infer_times(X, rng.normal(size=600)) is None
    assert infer_times(X.iloc[shuffled], random_walk[shuffled]) is None


def make_series():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=1000), "x": rng.normal(size=1000)})
    return X, np.arange(1000), 0.3 * rng.normal(size=1000)


def test_a_series_that_can_be_forecast_is_validated_on_its_latest_rows():
    X, days, noise = make_series()
    y = X["x"] + 3 * np.sin(days * 2 * np.pi / 7) + noise
    model = GradientBoostingRegressor(preset="fast", random_state=0)
    np.testing.assert_array_equal(model.fit(X, y).predict(X), model.fit(X, y, time=X["date"]).predict(X))


def test_a_recent_change_is_learned():
    X, days, noise = make_series()
    model = GradientBoostingRegressor(preset="fast", random_state=0)
    y = X["x"] + 10 * (days >= 850) + noise
    assert model.fit(X, y).score(X[850:], y[850:]) > 0.8
    X["batch"] = (days // 10).astype(str)
    y = X["x"] + 3 * np.random.default_rng(1).normal(size=100)[days // 10] + noise
    is_tested = days % 5 == 2
    assert model.fit(X[~is_tested], y[~is_tested]).score(X[is_tested], y[is_tested]) > 0.93


@pytest.mark.parametrize("gives_time", [False, True])
def test_a_class_of_only_the_latest_rows_is_learned(gives_time):
    X, days, noise = make_series()
    y = np.where((days > 850) & (X["x"] > 0.5), "new", np.where(X["x"] + noise > 0, "high", "low"))
    model = GradientBoostingClassifier(preset="fast", random_state=0).fit(X, y, time=days if gives_time else None)
    assert model.score(X[y == "new"], y[y == "new"]) > 0.9


@pytest.mark.parametrize("gives_time", [False, True])
def test_a_trend_does_not_shift_a_quantile(gives_time):
    X, days, noise = make_series()
    y = X["x"] + days / 50 + noise
    model = GradientBoostingRegressor(loss="quantile", alpha=0.5, preset="fast", random_state=0)
    assert 0.35 < np.mean(y <= model.fit(X, y, time=days if gives_time else None).predict(X)) < 0.65


def test_a_date_is_used_only_if_it_helps():
    X, y = make_table()
    X["date"] = pd.to_datetime(np.random.default_rng(1).integers(1.5e9, 1.7e9, len(X)), unit="s")
    model = GradientBoostingRegressor(random_state=0)
    assert model.fit(X, y).feature_importances_[-1] == 0
    assert model.set_params(preset="fast").fit(X, y + (X["date"].dt.hour > 11)).feature_importances_[-1] > 0.1
