"""AdaBoost: its update rules, fast paths and weighted medians."""

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris, make_classification, make_friedman1

import hedgerow as h
from hedgerow.ensemble._adaboost_training import AdaBoostTrainer
from hedgerow.ensemble._medians import compute_weighted_medians
from hedgerow.ensemble._row_blocks import RowBlocks, count_weighted_draws
from tests.tree.oracle import make_mixed_table

X, Y = make_classification(600, 6, n_informative=4, n_classes=3, flip_y=0.1, random_state=0)
FRIEDMAN = make_friedman1(1500, noise=1, random_state=0)


def test_ten_point_textbook_example():
    x = np.arange(10)[:, None]
    y = [1, 1, 1, -1, -1, -1, 1, 1, 1, -1]
    model = h.AdaBoostClassifier(n_estimators=3).fit(x, y)
    np.testing.assert_allclose(
        [model.estimator_errors_, model.estimator_weights_ / 2],
        [[0.3, 0.2143, 0.1818], [0.4236, 0.6496, 0.752]],
        atol=1e-4,
    )
    np.testing.assert_allclose(model.row_weights(x, y, 1), np.array([3] * 6 + [7] * 3 + [3]) / 42)
    assert list(model.staged_score(x, y)) == [0.7, 0.7, 1]


@pytest.mark.parametrize(("n_classes", "depth", "learning_rate"), [(2, 1, 1), (3, 1, 0.5), (3, 2, 1)])
def test_errors_and_vote_weights_match_scikit_learn(n_classes, depth, learning_rate):
    rows = X.astype(np.float32)
    y = Y % n_classes
    weights = np.random.default_rng(0).random(600)
    params = {"n_estimators": 15, "learning_rate": learning_rate, "random_state": 0}
    tree = sklearn.tree.DecisionTreeClassifier(max_depth=depth)
    names = ["estimator_errors_", "estimator_weights_"]
    if depth == 1:  # below the root, two columns can give the same partition, and a tie then decides the importances
        names.append("feature_importances_")
    expected = sklearn.ensemble.AdaBoostClassifier(tree, **params).fit(rows, y, weights)
    for member in (tree, h.DecisionTreeClassifier(max_depth=depth)):
        actual = h.AdaBoostClassifier(member, **params).fit(rows, y, weights)
        for name in names:
            np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-9)
        np.testing.assert_array_equal(actual.predict(rows), expected.predict(rows))
        np.testing.assert_allclose(list(actual.staged_predict_proba(rows))[-1], actual.predict_proba(rows))
        assert (1 - np.array(list(actual.staged_score(rows, y, weights))) <= actual.error_bound_).all()


@pytest.mark.parametrize(("depth", "container"), [(1, None), (3, None), (2, sparse.csr_array)])
def test_thread_count_does_not_change_the_trees(monkeypatch, depth, container):
    monkeypatch.setattr("hedgerow.ensemble._adaboost_training._MIN_VALUES_PER_THREAD", 1)
    frame, y = make_mixed_table(0, 3000, 0.1)
    frame = frame.assign(copy=frame["b"], constant=1, other=frame["a"] ** 2)
    rows = container(frame.assign(c=y % 2 * frame["a"], d=0).to_numpy(float)) if container else frame
    model = h.AdaBoostClassifier(n_estimators=20).set_params(estimator__max_depth=depth)
    serial, parallel = (clone(model).set_params(n_jobs=n_jobs).fit(rows, y) for n_jobs in (1, 2))
    assert list(map(h.export.to_text, serial.estimators_)) == list(map(h.export.to_text, parallel.estimators_))


@pytest.mark.parametrize("seed", range(12))
def test_stump_fast_path_matches_the_general_builder(monkeypatch, seed):
    frame, y = make_mixed_table(seed, [40, 700, 3000][seed % 3], 0.4 * (seed % 2))
    rng = np.random.default_rng(seed)
    frame = frame.assign(rare=rng.random(len(y)) < 0.05 * y, constant=1, mostly=(y + frame["b"]).clip(1, None))
    weights = rng.integers(3, size=len(y)) if seed % 4 else None
    y = y % (2 + seed // 6)
    stump = h.DecisionTreeClassifier(max_depth=1, criterion="gini" if seed % 5 else "entropy")
    fast_path = h.AdaBoostClassifier(stump, n_estimators=70, learning_rate=0.8).fit(frame, y, weights)
    monkeypatch.setattr(AdaBoostTrainer, "_get_stump_learner", lambda self: None)
    general_path = clone(fast_path).fit(frame, y, weights)
    np.testing.assert_allclose(fast_path.estimator_errors_, general_path.estimator_errors_, rtol=1e-9)
    np.testing.assert_allclose(fast_path.predict_proba(frame), general_path.predict_proba(frame), atol=1e-9)
    for actual, expected in zip(fast_path, general_path, strict=True):
        for name in ("threshold", "impurity", "value", "n_node_samples", "weighted_n_node_samples"):
            np.testing.assert_allclose(getattr(actual.tree_, name), getattr(expected.tree_, name), atol=1e-9)


def test_weighted_median_matches_the_median_of_repeated_values():
    rng = np.random.default_rng(0)
    predictions = rng.integers(9, size=(50, 7)) * 1.0
    vote_weights = rng.integers(1, 5, 7)
    expected = np.quantile(predictions.repeat(vote_weights, axis=1), 0.5, axis=1, method="inverted_cdf")
    np.testing.assert_array_equal(compute_weighted_medians(predictions, 1.0 * vote_weights), expected)


def test_balanced_class_weight_is_computed_once():
    y = (Y == 0) & (X[:, 0] > 0)
    balanced, explicit = (
        h.AdaBoostClassifier(h.DecisionTreeClassifier(max_depth=1, class_weight=class_weight))
        .fit(X, y)
        .estimator_errors_
        for class_weight in ("balanced", {False: y.mean(), True: 1 - y.mean()})
    )
    np.testing.assert_allclose(balanced, explicit)


def test_binary_adaboost_identities():
    y = Y == 0
    model = h.AdaBoostClassifier(n_estimators=8).fit(X, y)
    for n_rounds, (member, scores) in enumerate(zip(model, model.staged_decision_function(X), strict=True), 1):
        assert model.row_weights(X, y, n_rounds) @ (member.predict(X) != y) == pytest.approx(0.5)
        assert np.exp(-(2 * y - 1) * scores).mean() == pytest.approx(model.exponential_loss_[n_rounds - 1])
    errors = model.estimator_errors_
    np.testing.assert_allclose(model.error_bound_, np.cumprod(2 * np.sqrt(errors * (1 - errors))))
    with pytest.raises(ValueError, match="fitted to"):
        model.row_weights(X, ~y, 2)


@pytest.mark.parametrize(
    "params", [{"learning_rate": 3}, {"learning_rate": 50}, {"estimator": h.DecisionTreeClassifier(max_depth=8)}]
)
@pytest.mark.filterwarnings("ignore:AdaBoostClassifier did not run all its rounds")
def test_extreme_parameters_give_finite_results_and_a_stop_reason(params):
    rows, y = load_iris(return_X_y=True)
    model = h.AdaBoostClassifier(n_estimators=500, **params).fit(rows, y)
    assert np.isfinite([*model.predict_proba(rows).ravel(), *model.estimator_weights_, *model.exponential_loss_]).all()
    assert model.stop_reason_.startswith("It stopped") == (len(model) < 500)


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_regressor_matches_the_adaboost_r2_update(loss):
    rows, y = FRIEDMAN
    model = h.AdaBoostRegressor(n_estimators=12, loss=loss, learning_rate=0.7, random_state=0).fit(rows, y)
    weights = np.full(1500, 1 / 1500)
    predictions = np.column_stack([member.predict(rows) for member in model])
    for member_predictions, vote_weight in zip(predictions.T, model.estimator_weights_, strict=True):
        residuals = np.abs(member_predictions - y) / np.abs(member_predictions - y).max()
        losses = {"linear": residuals, "square": residuals**2, "exponential": 1 - np.exp(-residuals)}[loss]
        beta = weights @ losses / (1 - weights @ losses)
        assert vote_weight == pytest.approx(0.7 * np.log(1 / beta))
        weights = weights * beta ** (0.7 * (1 - losses)) / (weights @ beta ** (0.7 * (1 - losses)))
    vote_weights = np.broadcast_to(model.estimator_weights_, predictions.shape)
    np.testing.assert_array_equal(
        model.predict(rows), np.quantile(predictions, 0.5, 1, weights=vote_weights, method="inverted_cdf")
    )
    np.testing.assert_array_equal(list(model.staged_predict(rows))[-1], model.predict(rows))


def test_weighted_draws_match_a_binary_search():
    rng = np.random.default_rng(0)
    weights = np.tile([0.0, 1, 3], 40_000) * (np.arange(120_000) // 2**15 != 1)  # one block has no weight
    uniforms = np.sort(rng.random(50_000))
    expected = np.bincount(np.searchsorted(np.cumsum(weights) / weights.sum(), uniforms, "right"), minlength=120_000)
    np.testing.assert_array_equal(count_weighted_draws(weights, uniforms, RowBlocks(120_000, 2)), expected)


def test_rounds_on_several_blocks_do_not_depend_on_the_thread_count():
    rows, y = make_friedman1(70_000, 5, noise=1, random_state=0)
    serial, threaded = (h.AdaBoostRegressor(n_estimators=3, random_state=0, n_jobs=n).fit(rows, y) for n in (1, 3))
    np.testing.assert_array_equal(threaded.estimator_errors_, serial.estimator_errors_)
    residuals = np.abs(serial.estimators_[0].predict(rows) - y)
    assert serial.estimator_errors_[0] == pytest.approx(residuals.mean() / residuals.max())


@pytest.mark.parametrize("depth", [2, 7, None])
def test_bisected_medians_match_sorted_medians(depth):
    rows, y = make_friedman1(3000, noise=1, random_state=0)
    model = h.AdaBoostRegressor(h.DecisionTreeRegressor(max_depth=depth), n_estimators=9, random_state=0).fit(rows, y)
    np.testing.assert_array_equal(model.predict(rows + 0.1), list(model.staged_predict(rows + 0.1))[-1])
