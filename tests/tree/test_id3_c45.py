"""ID3, C4.5, surrogate splits, and their text export."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hedgerow as h
from hedgerow._table.summary import Summary
from hedgerow.explain import entropy, gini, split_scores
from hedgerow.export import to_text
from tests.oracle import encode_table
from tests.tree import oracle

SEEDS = st.integers(0, 10**6)
MISSING_FRACTIONS = st.sampled_from([0, 0.2])


@settings(max_examples=40)
@given(SEEDS, MISSING_FRACTIONS)
def test_c45_matches_the_recursive_implementation(seed, missing_fraction):
    X, y = oracle.make_mixed_table(seed, 60, missing_fraction)
    model = h.C45Classifier(pruning=None, collapse=False).fit(X, y)
    y = np.searchsorted(model.classes_, y)
    columns, weights = zip(
        *oracle.grow_c45(encode_table(model, X), model._model.schema.n_levels, y, np.ones(60)), strict=True
    )
    assert model.tree_.feature.tolist() == list(columns)
    np.testing.assert_allclose(model.tree_.weighted_n_node_samples, weights)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@given(SEEDS, MISSING_FRACTIONS, st.booleans())
def test_split_and_surrogates_match_exhaustive_search(seed, missing_fraction, is_binary):
    X, y = oracle.make_mixed_table(seed, 40, missing_fraction)
    y = (y > 0).astype(int) if is_binary else y
    weights = np.random.default_rng(seed).choice([1, 2 if seed % 2 else 0.3], 40)
    model = h.DecisionTreeClassifier(missing="surrogate", max_depth=1).fit(X, y, weights)
    values = encode_table(model, X)
    tree = model._model.trees[0]
    candidates = [
        (column_index, side, ~np.isnan(x))
        for column_index, x in enumerate(values.T)
        for side in oracle.list_binary_splits(x, column_index > 1)
    ]
    best = max(oracle.compute_gini_improvement(y, weights, side, is_observed) for _, side, is_observed in candidates)
    assert model.tree_.split_score[0] == pytest.approx(best)
    is_left = model.apply(X) == 1
    has_primary = ~np.isnan(values[:, model.tree_.feature[0]])
    assert is_left.tolist() == [oracle.find_branch(tree, 0, row) == 0 for row in values]
    assert model.tree_.weighted_n_node_samples[1] == pytest.approx(weights[is_left].sum())

    normalized_weights = weights * has_primary / weights[has_primary].sum()
    surrogates = model.tree_.surrogates(0)
    majority = max(normalized_weights @ is_left, normalized_weights @ ~is_left)
    agreements = dict(zip(surrogates["column"], surrogates["agreement"], strict=True))
    for column in {0, 1, 2, 3} - {model.tree_.feature[0]}:
        scored = [
            (
                normalized_weights @ (is_observed & (side == is_left)),
                min(np.sum(has_primary & is_observed & child_mask) for child_mask in (side, ~side)),
            )
            for column_index, side, is_observed in candidates
            if column_index == column
        ]
        agreement = max([majority, *(fraction for fraction, n_rows in scored if n_rows >= 2)])
        if column < 2 or all(n_rows >= 2 for fraction, n_rows in scored if fraction > agreement - 1e-9):
            assert agreements.get(X.columns[column], majority) == pytest.approx(agreement)


@pytest.mark.parametrize("estimator_class", [h.DecisionTreeClassifier, h.DecisionTreeRegressor])
@pytest.mark.parametrize("params", [{}, {"max_leaf_nodes": 20}, {"min_samples_leaf": 3, "max_features": 2}])
def test_surrogates_route_training_rows_as_in_the_fit(estimator_class, params):
    X, y = oracle.make_mixed_table(0, 500, 0.25)
    model = estimator_class(missing="surrogate", random_state=0, **params).fit(X, y)
    np.testing.assert_array_equal(np.ravel(model.decision_path(X).sum(axis=0)), model.tree_.n_node_samples)


def test_missing_values_lower_a_split_score_and_a_duplicate_column_is_a_surrogate():
    X = pd.DataFrame({"x": [1, 2, 3, None, 4, 5, 6, None]})
    y = [0, 0, 0, 0, 1, 1, 1, 1]
    assert h.DecisionTreeClassifier(missing="surrogate").fit(X, y).tree_.split_score[0] == 3
    X = pd.DataFrame({"x": np.arange(8.0), "copy": -np.arange(8.0)})
    model = h.DecisionTreeClassifier(missing="surrogate").fit(X, y)
    assert model.feature_importances_.tolist() == [0.5, 0.5]
    assert model.predict(X.assign(x=np.nan)).tolist() == y
    assert to_text(model).splitlines() == [
        "x <= 3.5 [if unknown: copy > -3.5; then here]: 0 (4)",
        "x > 3.5 [if unknown: copy <= -3.5]: 1 (4)",
    ]


SKY = pd.DataFrame({"sky": [*["sun"] * 5, *["cloud"] * 4, *["rain"] * 5]})
PLAY = np.array([1, 1, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 0, 0], bool)


def test_split_scores_of_quinlans_example():
    scores = split_scores(h.ID3Classifier().fit(SKY, PLAY), SKY.assign(extra=1), PLAY)
    actual = [entropy([9, 5]), *(scores[name][0] for name in ("gain", "split_information", "gain_ratio"))]
    np.testing.assert_allclose(actual, [0.9403, 0.2467, 1.5774, 0.1564], atol=1e-4)
    np.testing.assert_allclose(gini([[1, 1], [0, 3], [0, 0]]), [0.5, 0, 0])
    with pytest.raises(ValueError, match="not the labels"):
        entropy(["a", "b"])


def test_unseen_level_stops_in_id3_and_takes_every_branch_in_c45():
    X_test = pd.DataFrame({"sky": ["snow", None]})
    for model in (h.ID3Classifier().fit(SKY, PLAY), h.C45Classifier(pruning=None).fit(SKY, PLAY)):
        np.testing.assert_allclose(model.predict_proba(X_test), [[5 / 14, 9 / 14]] * 2)
        assert model.predict(X_test).tolist() == [True, True]
        assert model.apply(X_test).tolist() == ([0, 0] if isinstance(model, h.ID3Classifier) else [2, 2])
    smoothed = h.C45Classifier(pruning=None, laplace=True).fit(SKY, PLAY)
    np.testing.assert_allclose(smoothed.predict_proba(SKY[5:6]), [[1 / 6, 5 / 6]])


def test_declared_levels_get_branches_and_declared_classes_break_ties():
    levels = ["sun", "snow", "rain", "cloud"]
    declared = SKY.astype(pd.CategoricalDtype(levels))
    for X in (declared, pa.table(declared), pl.DataFrame(SKY.to_dict("list"), {"sky": pl.Enum(levels)})):
        lines = to_text(h.ID3Classifier().fit(X, PLAY)).splitlines()
        assert lines == [
            "sky = sun: False (5/2)",
            "sky = snow: True (0)",
            "sky = rain: True (5/2)",
            "sky = cloud: True (4)",
        ]
    y = pd.Categorical(["a", "b"], ["z", "b", "a"])
    for labels in (y, pd.Series(y)):
        model = h.C45Classifier().fit([[0], [0]], labels)
        assert (model.classes_.tolist(), model.predict([[0]]).tolist()) == (["a", "b"], ["b"])


def test_id3_splits_on_an_identifier_but_c45_does_not():
    X = pd.DataFrame({"id": [*"abcdefgh"], "x": [*"pppppqqq"]})
    y = [0, 0, 0, 0, 1, 1, 1, 1]
    id3 = h.ID3Classifier().fit(X, y)
    c45 = h.C45Classifier().fit(X.assign(z=0), y)
    assert (id3.tree_.feature[0], c45.get_n_leaves()) == (0, 2)
    np.testing.assert_allclose(split_scores(id3, X, y)["gain_ratio"], [0.333, 0.575], atol=1e-3)


@pytest.mark.parametrize("values", [(20180131, 20180132), (0, 5e-8), (1e15, 1e15 + 0.125), (1e15 + 0.125, 1e15 + 0.25)])
def test_c45_separates_close_values(values):
    X = np.repeat(values, 4)[:, None]
    y = np.repeat([0, 1], 4)
    model = h.C45Classifier().fit(X, y)
    assert (model.score(X, y), model.tree_.threshold[0]) == (1, values[0])


def test_c45_interprets_weights_as_counts():
    X, y = oracle.make_mixed_table(0, 200, 0.1)
    weights = np.random.default_rng(0).integers(4, size=200)
    X = X.astype({"c": "category", "d": "category"})
    repeated = h.C45Classifier().fit(X.loc[X.index.repeat(weights)], y.repeat(weights))
    assert to_text(h.C45Classifier().fit(X, y, weights)) == to_text(repeated)
    with pytest.raises(ValueError, match="counts of rows"):
        h.C45Classifier().fit(X, y, weights / weights.sum())


@pytest.mark.parametrize("estimator_class", [h.ID3Classifier, h.C45Classifier])
def test_growth_limits_are_respected(estimator_class):
    X, y = oracle.make_mixed_table(0, 400, 0)
    X = X.assign(a=X["a"] > 0, b=X["b"] > 0)
    tree = (
        estimator_class(max_depth=3, min_samples_split=30, min_samples_leaf=2, min_gain=0.02, pruning=None)
        .fit(X, y)
        .tree_
    )
    rows = tree.n_node_samples
    assert 1 < tree.max_depth <= 3
    assert rows[tree.feature >= 0].min() >= 30
    assert rows[rows > 0].min() >= 2


def test_c45_grows_5000_levels_deep():
    X = np.arange(5001.0)[:, None]
    y = np.arange(5001) % 2
    model = h.C45Classifier(mdl_correction=False).fit(X, y, np.full(5001, 30))
    assert (model.get_depth(), model.score(X, y)) == (5000, 1)


def test_fractional_rows_beyond_the_initial_capacity():
    X = np.arange(300.0)[:, None]
    y = np.arange(300) % 2
    X[::3] = np.nan
    model = h.C45Classifier(mdl_correction=False).fit(X, y, np.full(300, 1000))
    assert model.get_depth() > 60
    np.testing.assert_allclose(model.predict_proba(X[::3]), 0.5)


def test_tree_with_too_many_empty_leaves_is_rejected(monkeypatch):
    monkeypatch.setattr("hedgerow.tree._exact.multiway.MAX_NODE_COUNT", 1000)
    X = pd.DataFrame({"pair": np.arange(400) // 2, "id": np.arange(400) % 100}).astype(str)
    with pytest.raises(ValueError, match="'pair' has 200 levels"):
        h.ID3Classifier().fit(X, np.random.default_rng(0).integers(2, size=400))


@pytest.mark.parametrize(
    ("X", "message"), [([[1.5], [2]], "C45Classifier.* or"), ([["a"], [None]], "row 1.*C45Classifier")]
)
def test_id3_suggests_c45_for_unsupported_input(X, message):
    with pytest.raises(ValueError, match=message):
        h.ID3Classifier().fit(X, [0, 1])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, np.nextafter(1, 2)], ["x <= 1 or missing", "x > 1"]),
        ([1, None], ["x is known", "x is missing"]),
        (["a\nb", "c"], ["x != c or missing", "x = c"]),
        (["a", "b, c"], ["x != 'b, c' or missing", "x = 'b, c'"]),
        ([False, True], ["x = False or missing", "x = True"]),
        (pd.to_datetime(["2024-01-01", "2024-01-03"]), ["x <= 2024-01-02 or missing", "x > 2024-01-02"]),
        (pd.to_timedelta([1, 2], "D"), ["x <= 36 hours or missing", "x > 36 hours"]),
    ],
)
def test_text_export_uses_the_original_values(values, expected):
    text = to_text(h.DecisionTreeClassifier().fit(pd.DataFrame({"x": values}), ["no", "yes"]))
    assert text.splitlines() == [f"{expected[0]}: no (1)", f"{expected[1]}: yes (1)"]


def test_text_export_supports_max_depth_and_node_numbers():
    model = h.DecisionTreeRegressor().fit([[0], [1], [2]], [0, 4, 5])
    assert to_text(model, max_depth=0) == "3 (3) ...\n"
    assert (
        to_text(model, max_depth=1, node_numbers=True) == "x0 <= 0.5: 0 (1)  #1\nx0 > 0.5 or missing: 4.5 (2) ...  #2\n"
    )
    with pytest.raises(TypeError, match="estimators_"):
        to_text(h.RandomForestRegressor())


def test_summary_aligns_columns_and_escapes_text():
    summary = Summary(name=np.array(["色泽", "<b>\x1b"], object), gain=np.array([0.5, np.nan]))
    assert repr(summary).splitlines() == ["name     gain", "色泽      0.5", "<b>\\x1b"]
    assert "<b>" not in summary._repr_html_()
    assert pd.DataFrame(summary).shape == (2, 2)


def test_binary_split_scores_are_one_versus_rest():
    model = h.C45Classifier(binary_splits=True, pruning=None, collapse=False).fit(SKY, PLAY)
    scores = split_scores(model, SKY, PLAY)
    assert (scores["split"][0], scores["gain_ratio"][0]) == ("sky = cloud", pytest.approx(model.tree_.split_score[0]))


@pytest.mark.parametrize(
    "model", [h.C45Classifier(), h.C45Classifier(pruning=None), h.DecisionTreeClassifier(missing="surrogate")], ids=repr
)
@pytest.mark.parametrize("n_classes", [3, 20])
def test_long_complete_table_predicts_as_its_batches_do(model, n_classes):
    """A long table and a short one take different prediction paths."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=900), "b": rng.normal(size=900), "c": rng.choice(list("pqrs"), 900)})
    y = (3 * X["a"] + rng.normal(size=900) + 2 * (X["c"] == "q")).round().astype(int) % n_classes
    for rows in (X, X[["a", "b"]]):
        model.fit(rows.mask(rng.random(rows.shape) < 0.1), y)
        batch_probabilities = np.vstack([model.predict_proba(rows[start : start + 300]) for start in (0, 300, 600)])
        np.testing.assert_array_equal(model.predict_proba(rows), batch_probabilities)
        assert model.predict(rows).tolist() == model._model.to_predictions(batch_probabilities).tolist()
