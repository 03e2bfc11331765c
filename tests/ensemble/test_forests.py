"""Random forests and extra trees."""

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score

import hedgerow as h
from tests import oracle

X, LABELS = make_classification(600, 8, n_informative=5, n_classes=3, random_state=0)
TARGETS = X[:, 0] * X[:, 1] + X[:, 2]


@pytest.mark.parametrize("name", [name for name in h.__all__ if name.startswith(("Random", "ExtraTrees"))])
def test_score_and_importances_are_close_to_scikit_learn(name):
    X, y = make_friedman1(3000, noise=1.0, random_state=0)
    y = y > np.median(y) if "Classifier" in name else y
    actual, expected = (
        getattr(module, name)(60, random_state=0).fit(X[:1500], y[:1500]) for module in (h, sklearn.ensemble)
    )
    assert actual.score(X[1500:], y[1500:]) == pytest.approx(expected.score(X[1500:], y[1500:]), abs=0.02)
    np.testing.assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=0.025)


def test_a_member_is_the_cart_tree_of_its_sample():
    weights = np.random.default_rng(0).uniform(size=600) * (np.arange(600) % 7 > 0)
    forest = h.RandomForestRegressor(4, min_samples_leaf=15, random_state=0).fit(X, TARGETS, weights)
    for member, sample in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        assert len(sample) == np.count_nonzero(weights)
        assert weights[sample].all()
        expected = h.DecisionTreeRegressor(min_samples_leaf=15).fit(X, TARGETS, np.bincount(sample, minlength=600))
        assert oracle.have_same_trees(member, expected)


@pytest.mark.parametrize(("max_samples", "n_draws"), [(None, 600), (0.5, 300), (1.5, 900), (40, 40)])
def test_max_samples_sets_the_sample_size(max_samples, n_draws):
    forest = h.RandomForestClassifier(30, max_samples=max_samples, random_state=0).fit(X, LABELS)
    assert {tree.tree_.weighted_n_node_samples[0] for tree in forest} == {n_draws}
    n_distinct = np.mean([len(set(sample)) for sample in forest.estimators_samples_])
    assert n_distinct == pytest.approx(600 * (1 - np.exp(-n_draws / 600)), rel=0.03)


def test_columns_are_sampled_uniformly_and_independently_at_every_node():
    forest = h.RandomForestClassifier(400, max_features=1, max_depth=3, random_state=0).fit(X, LABELS)
    features = np.array([tree.tree_.feature[:2] for tree in forest])
    assert np.bincount(features[:, 0]) == pytest.approx(50, abs=25)
    assert np.mean(features[:, 0] == features[:, 1]) == pytest.approx(1 / 8, abs=0.06)


def test_column_sampling_continues_until_a_split_is_found():
    padded = np.column_stack([np.zeros((600, 50)), X[:, 0]])
    assert h.RandomForestClassifier(3, max_features=1, bootstrap=False).fit(padded, LABELS).score(padded, LABELS) == 1


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_predictions_and_out_of_bag_estimates_combine_the_members(voting):
    forest = h.RandomForestClassifier(40, max_depth=3, oob_score=True, voting=voting, random_state=0).fit(X, LABELS)
    probabilities = np.array([tree.predict_proba(X) for tree in forest])
    votes = probabilities if voting == "soft" else np.eye(3)[probabilities.argmax(axis=2)]
    np.testing.assert_allclose(forest.predict_proba(X), votes.mean(axis=0))
    is_out_of_bag = np.array([np.bincount(sample, minlength=600) == 0 for sample in forest.estimators_samples_])
    estimates = (votes * is_out_of_bag[:, :, None]).sum(axis=0) / is_out_of_bag.sum(axis=0)[:, None]
    np.testing.assert_allclose(forest.oob_decision_function_, estimates)
    assert forest.oob_score_ == pytest.approx(np.mean(estimates.argmax(axis=1) == LABELS))
    forest.set_params(oob_score=balanced_accuracy_score).fit(X, LABELS)
    assert forest.oob_score_ == pytest.approx(balanced_accuracy_score(LABELS, estimates.argmax(axis=1)))


def test_rows_that_every_tree_drew_are_excluded_from_the_oob_score():
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        forest = h.RandomForestRegressor(2, oob_score=True, random_state=0).fit(X, TARGETS)
    has_estimate = ~np.isnan(forest.oob_prediction_)
    assert set(np.flatnonzero(~has_estimate)) == set.intersection(*map(set, forest.estimators_samples_))
    assert forest.oob_score_ == pytest.approx(r2_score(TARGETS[has_estimate], forest.oob_prediction_[has_estimate]))


def test_multi_output_with_different_label_types():
    y = pd.DataFrame({"kind": np.array(["a", "b", "c"])[LABELS], "is_big": TARGETS > 0})
    forest = h.RandomForestClassifier(40, oob_score=True, voting="hard", random_state=0).fit(X, y)
    assert (forest.predict(X) == y.to_numpy()).mean() > 0.99
    assert [output.shape for output in forest.predict_proba(X)] == [(600, 3), (600, 2)]
    assert forest.oob_decision_function_.shape == (600, 3, 2)
    assert 0.5 < forest.oob_score_ < 0.9


def test_balanced_subsample_balances_each_sample():
    forest = h.RandomForestClassifier(5, class_weight="balanced_subsample").fit(X, TARGETS > 3)
    np.testing.assert_allclose([tree.tree_.value[0, 0] for tree in forest], 0.5)


def test_a_warm_start_equals_one_fit():
    frame = oracle.make_mixed_frame(np.random.default_rng(0), 600, n_levels=80)
    cold = h.RandomForestClassifier(40, oob_score=True, random_state=3).fit(frame, LABELS)
    warm = h.RandomForestClassifier(7, warm_start=True, random_state=3).fit(frame, LABELS)
    warm.set_params(n_estimators=40, oob_score=True).fit(frame, LABELS)
    assert oracle.have_same_trees(warm, cold)
    assert warm.oob_score_ == cold.oob_score_
    with pytest.warns(UserWarning, match="does not fit new trees"):
        assert oracle.have_same_trees(warm.fit(frame, LABELS), cold)


def test_a_warm_start_on_other_rows_keeps_the_classes_and_rejects_invalid_changes():
    forest = h.RandomForestClassifier(5, warm_start=True).fit(X, LABELS)
    forest.set_params(n_estimators=10).fit(X[LABELS > 0], LABELS[LABELS > 0])
    assert forest.classes_.tolist() == [0, 1, 2]
    assert set(forest[-1].predict(X)) == {1, 2}
    for params, y, message in [
        ({"n_estimators": 4}, LABELS, "must be larger"),
        ({"n_estimators": 20}, LABELS + 1, "class 3"),
        ({"oob_score": True}, LABELS, "these same rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            forest.set_params(**params).fit(X, y)
    assert len(forest) == 10


@pytest.mark.parametrize("params", [{"oob_score": True}, {"max_samples": 0.5}])
def test_options_that_need_bootstrap_are_rejected_without_it(params):
    with pytest.raises(ValueError, match="bootstrap=True"):
        h.ExtraTreesClassifier(**params).fit(X, LABELS)


def test_editing_the_list_of_members_changes_the_forest():
    forest, other = (h.RandomForestRegressor(4, random_state=seed).fit(X, TARGETS) for seed in (0, 1))
    del forest.estimators_[1:]
    np.testing.assert_array_equal(forest.predict(X), forest[0].predict(X))
    forest.estimators_ += other.estimators_
    np.testing.assert_allclose(forest.predict(X), (forest[0].predict(X) + 4 * other.predict(X)) / 5)
    forest.estimators_.append(h.DecisionTreeRegressor().fit(np.tile(X, 2), TARGETS))
    with pytest.raises(ValueError, match="other columns"):
        forest.predict(X)


def test_apply_and_decision_path_agree_with_the_members():
    forest = h.ExtraTreesClassifier(3, ccp_alpha=0.01, random_state=0).fit(X, LABELS)
    indicators, starts = forest.decision_path(X)
    for index, tree in enumerate(forest):
        assert tree.get_n_leaves() < 30
        np.testing.assert_array_equal(forest.apply(X)[:, index], tree.apply(X))
        assert (indicators[:, starts[index] : starts[index + 1]] != tree.decision_path(X)).nnz == 0


@pytest.mark.parametrize("model", [h.RandomForestClassifier(60), h.ExtraTreesClassifier(60, bootstrap=True)], ids=repr)
def test_a_high_cardinality_column_biases_neither_importances_nor_the_oob_score(model):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(6000, 3)), columns=["a", "b", "c"])
    y = frame.sum(axis=1) + rng.normal(size=6000) > 0
    model = clone(model).set_params(oob_score=True, random_state=0)
    baseline_score = model.fit(frame[:4000], y[:4000]).score(frame[4000:], y[4000:])
    frame["noise"] = rng.integers(2000, size=6000).astype(str)
    test_score = model.fit(frame[:4000], y[:4000]).score(frame[4000:], y[4000:])
    assert test_score > baseline_score - 0.01
    assert model.oob_score_ == pytest.approx(test_score, abs=0.025)
    assert model.feature_importances_.argmin() == 3
    node_rows = oracle.find_node_rows(
        model._model.trees[0], oracle.encode_table(model, frame)[model.estimators_samples_[0]]
    )
    assert model[0].tree_.weighted_n_node_samples.tolist() == list(map(len, node_rows))


def test_raw_identifiers_score_better_than_their_codes_do_in_scikit_learn(datasets):
    frame = pd.read_parquet(datasets / "amazon_access.parquet")
    y = frame.pop("target")
    codes = frame.apply(lambda column: column.astype("category").cat.codes)
    actual, expected = (
        roc_auc_score(
            y[25_000:],
            module.RandomForestClassifier(40, random_state=0)
            .fit(X[:25_000], y[:25_000])
            .predict_proba(X[25_000:])[:, 1],
        )
        for module, X in [(h, frame), (sklearn.ensemble, codes)]
    )
    assert actual > expected


def test_verbose_shows_a_progress_bar(capsys):
    h.RandomForestClassifier(7).fit(X, LABELS)
    assert capsys.readouterr().err == ""
    h.RandomForestClassifier(7, verbose=1).fit(X, LABELS)
    assert "7/7" in capsys.readouterr().err


def test_a_warm_start_after_dropping_trees_grows_new_ones():
    forest = h.RandomForestClassifier(5, warm_start=True, random_state=0).fit(X, LABELS)
    for _ in range(3):
        forest.estimators_ = forest.estimators_[2:]
        assert len({tree.splits.tobytes() for tree in forest.fit(X, LABELS)._model.trees}) == 5


def test_voting_can_be_changed_after_the_fit():
    soft, hard = (
        h.RandomForestClassifier(5, max_depth=2, voting=voting, random_state=0).fit(X, LABELS)
        for voting in ("soft", "hard")
    )
    np.testing.assert_array_equal(soft.set_params(voting="hard").predict_proba(X), hard.predict_proba(X))


def test_each_tree_reports_the_parameters_of_its_own_fit(tmp_path):
    forest = h.RandomForestClassifier(2, max_depth=2, warm_start=True).fit(X, LABELS)
    h.save(forest.set_params(n_estimators=3, max_depth=5).fit(X, LABELS), tmp_path / "model")
    for model in (forest, h.load(tmp_path / "model")):
        assert [(tree.max_depth, tree.get_depth()) for tree in model.estimators_] == [(2, 2), (2, 2), (5, 5)]
    forest.estimators_ = forest.estimators_[:0:-1]
    forest.set_params(max_depth=3).fit(X, LABELS)
    assert [tree.max_depth for tree in forest.estimators_] == [5, 2, 3]


@pytest.mark.parametrize("decimals", [0, 2, 9])
def test_random_thresholds_reproduce_the_training_partition(decimals):
    rounded = X.round(decimals)
    for tree in h.ExtraTreesRegressor(20, random_state=0).fit(rounded, TARGETS).estimators_:
        np.testing.assert_array_equal(tree.decision_path(rounded).toarray().sum(axis=0), tree.tree_.n_node_samples)


@pytest.mark.parametrize("estimator_class", [h.DecisionTreeRegressor, h.RandomForestRegressor])
def test_is_categorical_marks_the_categorical_columns(estimator_class):
    frame = pd.DataFrame({"size": X[:, 0], "code": LABELS, "name": LABELS.astype(str)})
    assert estimator_class(categorical_features=["code"]).fit(frame, TARGETS).is_categorical_.tolist() == [
        False,
        True,
        True,
    ]
    assert estimator_class().fit(X, TARGETS).is_categorical_ is None
