"""The public behavior of the boosting classifier and regressor."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, recall_score, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV

import hedgerow
from hedgerow._table.folds import make_validation_masks
from hedgerow.tree._nodes import Nodes
from tests import oracle

Classifier = hedgerow.GradientBoostingClassifier
Regressor = hedgerow.GradientBoostingRegressor
X, TARGETS = make_friedman1(1500, noise=1.0, random_state=0)
LABELS = np.array(["low", "middle", "high"])[np.digitize(TARGETS, [12, 17])]


def test_auto_params_are_reported_and_beat_the_fixed_defaults():
    model = Regressor(preset="fast", random_state=0).fit(X[:1000], TARGETS[:1000])
    fixed_model = Regressor(n_estimators=100).fit(X[:1000], TARGETS[:1000])
    assert model.score(X[1000:], TARGETS[1000:]) > fixed_model.score(X[1000:], TARGETS[1000:])
    assert {"n_estimators", "learning_rate", "max_leaf_nodes", "subsample"} <= set(model.settings_)
    assert model.n_estimators_ >= model.validation_score_.argmin()
    refitted_model = Regressor(random_state=0, **model.settings_ | {"n_iter_no_change": None}).fit(
        X[:1000], TARGETS[:1000]
    )
    assert oracle.have_same_trees(model, refitted_model)


def test_explicit_params_are_not_overridden():
    model = Regressor(max_depth=2, learning_rate=0.3, random_state=0).fit(X, TARGETS)
    assert not {"max_depth", "learning_rate"} & set(model.settings_)
    assert max(tree.get_depth() for tree in model.estimators_.flat) == 2


@pytest.mark.parametrize("n_rows", [2, 3, 14])
def test_the_defaults_work_on_tiny_tables(n_rows):
    frame = pd.DataFrame({"outlook": ["sun", "rain"] * 7})[:n_rows]
    y = np.array([1, 0] * 7)[:n_rows]
    assert np.isfinite(Regressor(random_state=0).fit(frame, y).predict(frame)).all()
    assert Classifier(random_state=0).fit(frame, y).score(frame, y) >= (1 if n_rows == 14 else 0.5)


def test_the_defaults_do_not_depend_on_the_scale_of_the_weights():
    weights = np.random.default_rng(0).integers(1, 4, size=1500)
    expected = Classifier(random_state=0).fit(X, LABELS, weights)
    actual = Classifier(random_state=0).fit(X, LABELS, weights * 2.0**-20)
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-9)


def test_validation_rows_stop_the_fit_and_are_not_trained_on():
    validation = {"X_val": X[1000:], "y_val": LABELS[1000:]}
    model = Classifier(preset="fast", random_state=0).fit(X[:1000], LABELS[:1000], **validation)
    assert model.n_estimators_ == model.validation_score_.argmin() + 1 < len(model.validation_score_)
    assert model.validation_score_.min() == pytest.approx(log_loss(LABELS[1000:], model.predict_proba(X[1000:])))
    unvalidated_model = Classifier(random_state=0, **model.settings_ | {"n_iter_no_change": None})
    unvalidated_model.fit(X[:1000], LABELS[:1000])
    np.testing.assert_allclose(model.predict_proba(X), unvalidated_model.predict_proba(X), atol=1e-9)


def test_a_fixed_number_of_rounds_holds_rows_out_only_when_asked():
    assert Classifier(n_estimators=5).fit(X, LABELS).estimators_[0, 0].tree_.n_node_samples[0] == 1500
    model = Classifier(n_estimators=5000, n_iter_no_change=3, random_state=0).fit(X, LABELS)
    assert model.estimators_[0, 0].tree_.n_node_samples[0] == 1350
    assert 10 < model.n_estimators_ == len(model.validation_score_) - 3 < 500


@pytest.mark.parametrize("model", [Classifier(), Regressor(loss="poisson")], ids=repr)
def test_staged_predictions_estimators_and_apply_agree_with_predict(model):
    y = LABELS if isinstance(model, Classifier) else TARGETS.clip(0)
    model = clone(model).set_params(n_estimators=8).fit(X, y)
    stages = list(model.staged_predict(X))
    assert len(stages) == 8
    np.testing.assert_array_equal(stages[-1], model.predict(X))
    np.testing.assert_array_equal(stages[2], clone(model).set_params(n_estimators=3).fit(X, y).predict(X))
    tree_predictions = np.array([[tree.predict(X) for tree in trees] for trees in model.estimators_])
    expected_raw_predictions = model._model.baseline_prediction + 0.1 * tree_predictions.sum(axis=0).T
    np.testing.assert_allclose(model._predict_raw(X), expected_raw_predictions)
    np.testing.assert_array_equal(model.apply(X).reshape(1500, -1)[:, -1], model.estimators_[-1, -1].apply(X))
    assert model.feature_importances_[:5].sum() > 0.95


def test_squared_error_never_increases_without_sampling():
    assert (np.diff(Regressor(n_estimators=200, learning_rate=1).fit(X, TARGETS).train_score_) <= 1e-12).all()


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.9])
def test_quantile_fit_has_that_fraction_of_the_targets_below_it(alpha):
    model = Regressor(loss="quantile", alpha=alpha, n_estimators=80).fit(X, TARGETS)
    assert np.mean(model.predict(X) >= TARGETS) == pytest.approx(alpha, abs=0.03)


def test_robust_losses_are_less_affected_by_outliers():
    corrupted_targets = TARGETS + 300 * (np.arange(1500) % 40 == 0)
    scores = {
        loss: Regressor(loss=loss, n_estimators=100).fit(X, corrupted_targets).score(X, TARGETS)
        for loss in ("squared_error", "absolute_error", "huber")
    }
    assert min(scores["absolute_error"], scores["huber"]) > 0.6 > 0 > scores["squared_error"]


@pytest.mark.parametrize("bootstrap", [False, True])
def test_each_round_draws_its_rows(bootstrap):
    model = Regressor(n_estimators=40, subsample=0.4, bootstrap=bootstrap, random_state=0).fit(X, TARGETS)
    roots = [tree.tree_ for tree in model.estimators_.flat]
    assert {root.weighted_n_node_samples[0] for root in roots} == {600}
    assert np.mean([root.n_node_samples[0] for root in roots]) == pytest.approx(495 if bootstrap else 600, abs=5)
    assert model.oob_improvement_[:10].min() > 0
    assert model.oob_score_ == pytest.approx(np.mean((model.predict(X) - TARGETS) ** 2), rel=0.15)


def test_columns_are_drawn_at_each_node():
    model = Regressor(n_estimators=200, max_features=1, max_depth=1, random_state=0).fit(X, TARGETS)
    assert np.bincount([tree.tree_.feature[0] for tree in model.estimators_.flat]) == pytest.approx(20, abs=14)


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "absolute_error", "huber", "poisson", "log_loss"])
@pytest.mark.parametrize("direction", [1, -1])
def test_monotonic_constraint_holds_with_missing_values_and_categories(loss, direction):
    rng = np.random.default_rng(0)
    frame = oracle.make_mixed_frame(rng, 800)
    y = np.exp(direction * frame["fine"].fillna(0) / 2 + rng.normal(size=800) / 2)
    model = Regressor(loss=loss)
    if loss == "log_loss":
        model = Classifier()
        y = y > 1
    model.set_params(n_estimators=40, max_depth=5, monotonic_cst={"fine": direction, "grade": -1}).fit(frame, y)

    by_value = np.array([model._predict_raw(frame.assign(fine=value)) for value in np.linspace(-3, 3, 30)])
    assert (direction * np.diff(by_value, axis=0)).min() >= -1e-12
    assert (direction * (by_value[-1] - by_value[0])).mean() > 0.5
    by_level = np.array([model._predict_raw(frame.assign(grade=level)) for level in ("low", "mid", "high")])
    assert np.diff(by_level, axis=0).max() <= 1e-12


@pytest.mark.parametrize(
    ("constraint", "is_allowed"),
    [
        ("no_interactions", lambda columns: len(columns) == 1),
        ("pairwise", lambda columns: len(columns) <= 2),
        ([{0, 1}, [1, 3]], lambda columns: columns <= {0, 1} or columns <= {1, 3} or not columns & {0, 1, 3}),
    ],
)
def test_interaction_constraints_hold_on_every_path(constraint, is_allowed):
    model = Regressor(n_estimators=60, max_depth=4, interaction_cst=constraint).fit(X, TARGETS)
    paths = {
        frozenset(tree.tree_.feature[path.indices[:-1]])
        for tree in model.estimators_.flat
        for path in tree.decision_path(X[:40])
    }
    assert all(map(is_allowed, paths))
    assert max(map(len, paths)) >= (1 if constraint == "no_interactions" else 2)
    assert model.score(X, TARGETS) > 0.8


@pytest.mark.parametrize("params", [{}, {"n_estimators": 200}, {"n_estimators": 60, "learning_rate": 1.0}], ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_class_of_ten_rows_never_makes_the_loss_diverge(params, n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 3))
    y = rng.integers(n_classes - 1, size=50_000)
    y[:10] = n_classes - 1
    model = Classifier(random_state=0, **params).fit(X, y)
    assert model.train_score_.max() < model.train_score_[0] + 0.1
    assert max(np.abs(tree.values).max() for tree in model._model.trees) <= 5 + 1e-9


def make_high_cardinality_frame(n_rows, seed):
    rng = np.random.default_rng(seed)
    codes = rng.zipf(1.2, n_rows) % 600
    effects = np.random.default_rng(9).normal(size=600)
    frame = pd.DataFrame({"x": rng.normal(size=n_rows), "shop": codes.astype(str)})
    return frame, frame["x"] + effects[codes] + rng.normal(size=n_rows) > 0


def test_high_cardinality_column_is_learned_and_stored_as_splits_of_that_column():
    frame, y = make_high_cardinality_frame(6000, 0)
    X_test, y_test = make_high_cardinality_frame(6000, 1)
    model = Classifier(random_state=0).fit(frame, y)
    baseline_model = Classifier(random_state=0).fit(frame[["x"]], y)
    baseline_loss = log_loss(y_test, baseline_model.predict_proba(X_test))
    assert log_loss(y_test, model.predict_proba(X_test)) < 0.87 * baseline_loss
    np.testing.assert_array_equal(
        model.predict_proba(X_test.assign(shop="new")), model.predict_proba(X_test.assign(shop=None))
    )
    for tree in model._model.trees[::20]:
        rows_by_node = oracle.find_node_rows(tree, oracle.encode_table(model, frame))
        assert Nodes(tree).weight.tolist() == Nodes(tree).n_rows.tolist() == list(map(len, rows_by_node))


@pytest.mark.parametrize("n_ids", [500, 10**9])
@pytest.mark.slow
def test_noise_identifiers_do_not_raise_the_test_error(n_ids):
    rng = np.random.default_rng(0)
    X, y = make_friedman1(8000, noise=2.0, random_state=0)
    frame = pd.DataFrame(X).add_prefix("x")

    def compute_test_error(table):
        return 1 - Regressor(random_state=0).fit(table[:4000], y[:4000]).score(table[4000:], y[4000:])

    frame_with_ids = frame.assign(id=rng.integers(n_ids, size=8000).astype(str))
    assert compute_test_error(frame_with_ids) < 1.02 * compute_test_error(frame)


def test_a_warm_start_equals_one_fit_also_after_saving(tmp_path):
    cold_model = Classifier(n_estimators=12, subsample=0.7, warm_start=True, random_state=0).fit(X, LABELS)
    hedgerow.save(clone(cold_model).set_params(n_estimators=5).fit(X, LABELS), tmp_path / "model")
    warm_model = hedgerow.load(tmp_path / "model").set_params(n_estimators=12).fit(X, LABELS)
    assert oracle.have_same_trees(warm_model, cold_model)
    np.testing.assert_allclose(warm_model.train_score_, cold_model.train_score_)
    assert oracle.have_same_trees(warm_model.fit(X, LABELS), cold_model)


def test_warm_start_keeps_the_previous_level_orderings():
    frame, y = make_high_cardinality_frame(3000, 0)
    model = Classifier(n_estimators=10, warm_start=True, random_state=0).fit(frame, y)
    first_predictions = model.predict_proba(frame)
    model.set_params(n_estimators=20).fit(*make_high_cardinality_frame(3000, 1))
    np.testing.assert_array_equal(list(model.staged_predict_proba(frame))[9], first_predictions)


def test_boosting_can_start_from_another_model(tmp_path):
    model = Regressor(n_estimators=5, init=LinearRegression()).fit(X, TARGETS)
    init_predictions = model.init_.predict(X)
    residual_model = Regressor(n_estimators=5, init="zero").fit(X, TARGETS - init_predictions)
    np.testing.assert_allclose(model.predict(X), init_predictions + residual_model.predict(X))
    with pytest.raises(TypeError, match="pickle"):
        hedgerow.save(model, tmp_path / "model")
    expected = Classifier(n_estimators=3).fit(X, LABELS)
    actual = clone(expected).set_params(init=expected.init_).fit(X, LABELS)
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X))


def test_a_monitor_sees_each_round_and_can_stop_the_fit(capsys):
    round_counts = []

    def monitor(round_index, estimator, _):
        round_counts.append(len(estimator.train_score_))
        return round_index == 3

    model = Regressor(n_estimators=50, verbose=1).fit(X, TARGETS, monitor=monitor)
    assert round_counts == [1, 2, 3, 4]
    assert model.n_estimators_ == 4
    assert "4/50" in capsys.readouterr().err


def test_class_weights_multiply_the_rows_weights():
    weighted_model = Classifier(n_estimators=5, class_weight={"low": 4}).fit(X, LABELS)
    assert oracle.have_same_trees(
        weighted_model, Classifier(n_estimators=5).fit(X, LABELS, np.where(LABELS == "low", 4, 1))
    )


def test_decision_thresholds_and_searches(penguins):
    frame = penguins[0][["island", "sex", "body_mass_g"]]
    y = penguins[1] == "Chinstrap"
    model = Classifier(random_state=0)
    default_recall = recall_score(y, clone(model).fit(frame, y).predict(frame))
    low_threshold_model = FixedThresholdClassifier(model, threshold=0.1).fit(frame, y)
    assert recall_score(y, low_threshold_model.predict(frame)) > default_recall
    assert TunedThresholdClassifierCV(model, scoring="balanced_accuracy", cv=3).fit(frame, y).best_threshold_ < 0.5
    assert GridSearchCV(model, {"max_depth": [1, 3]}, cv=2).fit(frame, y).best_estimator_.validation_score_.size


@pytest.mark.parametrize(
    ("model", "y", "fit_params", "message"),
    [
        (Regressor(loss="poisson"), [1, -1, 1, 1], {}, "negative, first in row 1"),
        (Regressor(monotonic_cst={"pet": 1}), [1, 2, 3, 4], {}, "'pet' is a category with no order"),
        (Regressor(interaction_cst=["age"]), [1, 2, 3, 4], {}, "lists or sets"),
        (Regressor(max_bins=256), [1, 2, 3, 4], {}, "'max_bins'"),
        (Regressor(warm_start=True), [1, 2, 3, 4], {}, "an integer n_estimators"),
        (Regressor(n_estimators=900, learning_rate=9), [1, 2, 3, 4], {}, "Lower learning_rate"),
        (Regressor(n_estimators=5, n_iter_no_change=2, validation_fraction=0.95), [1, 2, 3, 4], {}, "Pass X_val"),
        (Regressor(), [1, 2, 3, 4], {"y_val": [1]}, "together"),
        (Regressor(loss="huber"), np.ones((4, 2)), {}, "2 columns"),
        (Classifier(loss="exponential"), [1, 2, 3, 3], {}, "needs two classes"),
        (Classifier(), [1, 1, 1, 1], {}, "only 1 class"),
        (Classifier(), [1, 2, 1, 2], {"X_val": pd.DataFrame({"age": [1], "pet": ["cat"]}), "y_val": [7]}, "class 7"),
    ],
)
def test_invalid_arguments_raise_an_error_that_names_them(model, y, fit_params, message):
    with pytest.raises(ValueError, match=message):
        model.fit(pd.DataFrame({"age": [1, 2, 3, 4], "pet": ["cat", "dog"] * 2}), y, **fit_params)
    assert not hasattr(model, "n_estimators_")


@pytest.mark.parametrize(
    "table",
    [
        np.zeros((30, 2)),
        np.full((30, 1), np.nan),
        sparse.csr_array((30, 5)),
        pd.DataFrame({"id": list(map(str, range(100)))}),
    ],
)
def test_a_table_with_nothing_to_split_gives_the_mean(table):
    y = np.arange(table.shape[0])
    assert Regressor(n_estimators=3).fit(table, y).predict(table) == pytest.approx(y.mean())


def test_class_weights_do_not_leak_through_a_noise_identifier():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=8000), "id": rng.integers(1000, size=8000).astype(str)})
    y = frame["x"] + rng.logistic(size=8000) > 2.5
    model = Classifier(class_weight="balanced", random_state=0)

    def compute_test_auc(table):
        return roc_auc_score(y[4000:], model.fit(table[:4000], y[:4000]).decision_function(table[4000:]))

    assert compute_test_auc(frame) > compute_test_auc(frame[["x"]]) - 0.02


@pytest.mark.slow
def test_weak_effect_of_a_high_cardinality_column_is_learned():
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=8000)
    strong = rng.integers(10, size=8000)
    frame = pd.DataFrame({"strong": strong, "shop": codes.astype(str)})
    y = 30 * strong + rng.normal(size=100)[codes]
    assert np.std(Regressor(random_state=0).fit(frame[:4000], y[:4000]).predict(frame[4000:]) - y[4000:]) < 0.4


@pytest.mark.parametrize("loss", ["absolute_error", "quantile", "huber"])
@pytest.mark.parametrize("sign", [1, -1])
def test_mostly_zero_target_is_learned(loss, sign):
    y = sign * np.where(X[:, 0] > 0.93, 10 + X[:, 1], 0)
    assert Regressor(loss=loss, n_estimators=100).fit(X, y).score(X, y) > 0.9


def test_auto_params_work_with_extreme_explicit_limits():
    assert Regressor(min_samples_leaf=0.35, random_state=0).fit(X, TARGETS).score(X, TARGETS) > 0.5
    assert Regressor(validation_fraction=1e-4, random_state=0).fit(X, TARGETS).n_estimators_ > 0


def test_warm_start_keeps_the_resolved_params_and_each_rounds_learning_rate():
    model = Regressor(random_state=0).fit(X, TARGETS)
    first_predictions = model.estimators_[0, 0].predict(X)
    subsample = model.settings_["subsample"]
    model.set_params(warm_start=True, n_estimators=model.n_estimators_ + 2, learning_rate=0.5).fit(X, TARGETS)
    assert model.settings_["subsample"] == subsample
    np.testing.assert_array_equal(model.estimators_[0, 0].predict(X), first_predictions)


@pytest.mark.parametrize("n_levels", [70, 400])
def test_pure_interaction_with_a_high_cardinality_column_is_learned(n_levels):
    rng = np.random.default_rng(0)
    codes = rng.integers(n_levels, size=10_000)
    x = rng.normal(size=(10_000, 3))
    frame = pd.DataFrame(x).add_prefix("x").assign(shop=codes.astype(str))
    y = x[:, 1] * rng.choice([-1, 1], n_levels)[codes] + 0.1 * rng.normal(size=10_000)
    model = Regressor(n_estimators=100, random_state=0).fit(frame[:8000], y[:8000])
    assert model.score(frame[8000:], y[8000:]) > 0.95


def test_extreme_outlier_is_never_held_out():
    y = np.append(TARGETS, 1e6)
    masks = [
        mask for size in range(1000, 1005) for mask in make_validation_masks(y[-size:], np.ones(size), False, 0.2, 5, 0)
    ]
    assert len(masks) == 25
    assert not any(mask[-1] for mask in masks)


@pytest.mark.parametrize("estimator_class", [Regressor, Classifier])
def test_skipping_the_default_bin_of_indicator_columns_gives_the_same_trees(estimator_class, monkeypatch):
    rng = np.random.default_rng(0)
    indicators = np.where(rng.random((1500, 30)) < 0.05, rng.choice([-1, 3, np.nan], (1500, 30)), 1.0)
    table = np.hstack([indicators[:, :20], X, indicators[:, 20:]])
    y = TARGETS + 4 * np.nansum(indicators, axis=1)
    if estimator_class is Classifier:
        y = y > np.median(y)
    model = estimator_class(n_estimators=20, max_depth=5, min_samples_leaf=3, subsample=0.8, random_state=0)
    default_bin_model = clone(model).fit(table, y)
    monkeypatch.setattr("hedgerow._boosting.bin_mapper._MIN_DEFAULT_BIN_FEATURE_COUNT", 100)
    assert oracle.have_same_trees(default_bin_model, model.fit(table, y))
    assert model.feature_importances_[:20].sum() > 0.1


def test_last_stage_equals_the_decision_function():
    model = Classifier(n_estimators=4).fit(X, LABELS)
    stages = list(model.staged_decision_function(X))
    assert len(stages) == 4
    np.testing.assert_allclose(stages[-1], model.decision_function(X))


def test_warm_start_rejects_a_new_categorical_column():
    model = Regressor(n_estimators=2, warm_start=True).fit(X, TARGETS)
    with pytest.raises(ValueError, match="cannot become a category"):
        model.set_params(n_estimators=3, categorical_features=[0]).fit(X, TARGETS)


@pytest.mark.parametrize("max_features", [None, 0.5])
def test_each_tree_draws_its_own_columns(max_features):
    X = np.random.default_rng(0).normal(size=(400, 8))
    model = hedgerow.GradientBoostingRegressor(n_estimators=12, max_depth=5, random_state=0)
    model.set_params(max_features_per_tree=0.5, max_features=max_features).fit(X, X.sum(axis=1))
    column_sets = [frozenset(tree.splits["column"].tolist()) for tree in model._model.trees]
    assert set(map(len, column_sets)) == {4}
    assert len(set(column_sets)) > 6
    assert model.max_features_ == (2 if max_features else 4)
