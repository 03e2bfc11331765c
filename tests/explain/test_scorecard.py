"""Scorecards: the table's text gives the scores, and every approximation is reported."""

import itertools
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.base import clone

import hedgerow
from hedgerow import explain
from hedgerow._analysis.bin_merging import merge_adjacent_bins
from tests.explain.credit_data import fit_credit_model, make_additive_booster, make_defaults

SIMPLE_COLUMNS = ["age", "income", "job", "grade", "is_owner"]


def match_condition(text, name, column):
    """Return which values of the pandas `column`, called `name`, satisfy the condition `text`."""
    if text.startswith(f"{name} is missing"):
        return column.isna()
    if levels := re.fullmatch(rf"{name} (?:= (.*)|in \{{(.*)\}})", text):
        return column.astype(str).isin((levels[1] or levels[2]).split(", ")) & column.notna()
    return column.notna() if text.endswith("is known") else column.to_frame().eval(text, engine="python")


def compute_exact_scores(model, X):
    bad_probabilities = model.predict_proba(X)[:, 1]
    return 600 + 20 * np.log2((1 - bad_probabilities) / bad_probabilities / 50)


def select_lines(card, feature):
    """Return the lines of `feature` in `card`, without that for missing values."""
    return pd.DataFrame(card).query("feature == @feature")[:-1]


@pytest.mark.parametrize(
    "model", [make_additive_booster(), hedgerow.LogisticRegression(standardize=True)], ids=["booster", "logistic"]
)
def test_printed_conditions_give_the_scores(model):
    X, y = make_defaults()
    card = explain.scorecard(model.fit(X[SIMPLE_COLUMNS], y), X, y, max_bins=4, min_bin_fraction=0.1)
    X_new, _ = make_defaults(500, seed=1)
    expected = np.full(500, card.base_score)
    match_counts = np.zeros(500)
    for line in pd.DataFrame(card)[1:].itertuples():
        is_match = match_condition(line.bin, line.feature, X_new[line.feature]).to_numpy()
        expected += line.points * is_match
        match_counts += is_match
        assert line.support == match_condition(line.bin, line.feature, X[line.feature]).sum()
        assert line.fraction >= 0.1 or "missing" in line.bin
    assert set(match_counts) == {len(SIMPLE_COLUMNS)}
    assert card.features["bins"].max() == 4
    np.testing.assert_array_equal(card.compute_scores(X_new), expected, strict=True)
    np.testing.assert_array_equal(card.base_score + sum(card.compute_points(X_new).values()), expected)


@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_unmerged_unrounded_card_is_exact(loss):
    X, y = make_defaults()
    model = make_additive_booster(loss=loss).fit(X, y)
    card = explain.scorecard(model, X[:300], max_bins=None, decimals=None)
    X_new, _ = make_defaults(300, seed=1)
    np.testing.assert_allclose(card.compute_scores(X_new), compute_exact_scores(model, X_new), atol=1e-8)
    np.testing.assert_allclose(card.predict_proba(X_new), model.predict_proba(X_new), atol=1e-10)
    assert card.approximation["max_error"].max() < 1e-8


def test_scale_and_bad_class():
    model = fit_credit_model("booster")
    X, _ = make_defaults()
    scale = {"base_points": 500, "base_odds": 4, "points_to_double_odds": 35}
    card = explain.scorecard(model, X, **scale, bad_class="current", max_bins=None, decimals=None)
    probabilities = model.predict_proba(X)
    expected = 500 + 35 * np.log2(probabilities[:, 1] / probabilities[:, 0] / 4)
    np.testing.assert_allclose(card.compute_scores(X), expected)
    np.testing.assert_allclose(card.predict_proba(X), probabilities)


@pytest.mark.parametrize("kind", ["booster", "logistic"])
def test_reported_statistics_match_their_definitions(kind):
    model = fit_credit_model(kind)
    X, y = make_defaults()
    is_bad = y == "default"
    card = explain.scorecard(model, X, y)
    scores = card.compute_scores(X)
    errors = scores - compute_exact_scores(model, X)
    assert card.approximation["rms_error"][-1] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert card.approximation["max_error"][-1] == pytest.approx(np.abs(errors).max())
    assert f"by at most {np.abs(errors).max():.3g}" in repr(card)

    comparison = pd.DataFrame(card.compare_with_model(X, y)).set_index("scores")
    assert comparison.auc["model"] == pytest.approx(metrics.roc_auc_score(is_bad, model.decision_function(X)))
    assert comparison.gini["scorecard"] == pytest.approx(2 * metrics.roc_auc_score(is_bad, -scores) - 1)
    assert comparison.ks["scorecard"] == pytest.approx(stats.ks_2samp(scores[is_bad], scores[~is_bad]).statistic)
    assert comparison.log_loss["scorecard"] == pytest.approx(metrics.log_loss(y, card.predict_proba(X)))

    fractions = pd.crosstab(X["grade"], y, normalize="columns")
    expected_woe = np.log(fractions["current"] / fractions["default"])
    np.testing.assert_allclose(select_lines(card, "grade")["woe"], expected_woe)
    [information_value] = card.features["information_value"][card.features["feature"] == "grade"]
    assert information_value == pytest.approx((fractions["current"] - fractions["default"]) @ expected_woe)

    bands = card.tabulate_bands(X, y, bands=4)
    is_accepted = scores > float(bands["band"][1].split()[0])
    assert bands["acceptance_rate"][1] == pytest.approx(is_accepted.mean())
    assert bands["accepted_bad_rate"][1] == pytest.approx(is_bad[is_accepted].mean())


def test_monotonic_constraints():
    model = fit_credit_model("booster")
    X, _ = make_defaults()
    free_card = explain.scorecard(model, X)
    assert set(np.sign(np.diff(select_lines(free_card, "age")["points"]))) == {-1, 1}
    for constraint in ("auto", {"age": -1, "weekday(date)": 1}):
        card = explain.scorecard(model, X, monotonic_cst=constraint)
        assert set(np.sign(np.diff(select_lines(card, "age")["points"]))) == {1}
        assert card.approximation["rms_error"][0] > free_card.approximation["rms_error"][0]
    assert set(np.sign(np.diff(select_lines(card, "weekday(date)")["points"]))) == {-1}

    card = explain.scorecard(model, X, monotonic_cst={"grade": 1})  # the opposite of the model's direction
    assert select_lines(card, "grade")["points"].nunique() <= 1


def test_given_edges_are_kept():
    card = explain.scorecard(fit_credit_model("logistic"), make_defaults()[0], bin_edges={"age": [10, 19, 40.5]})
    lines = select_lines(card, "age")
    assert lines["bin"].tolist() == ["age <= 10", "10 < age <= 19", "19 < age <= 40.5", "age > 40.5"]
    assert lines["points"].is_monotonic_increasing


def test_special_codes_do_not_set_the_points_of_other_rows():
    X = np.random.default_rng(0).integers(0, 4, (1000, 2)).astype(float)
    X[:3] = 98  # its two terms cancel
    model = hedgerow.LogisticRegression().fit(X, np.arange(1000) % 2)
    model.coef_ = np.array([[0.5, -0.5]])
    card = explain.scorecard(model, X)
    np.testing.assert_allclose(card.compute_scores(X), compute_exact_scores(model, X), atol=1.5)
    assert card.features["max_error"].min() > 1000


def test_weights_count_as_repeated_rows():
    model = fit_credit_model("booster")
    X, y = make_defaults(400)
    counts = np.arange(400) % 3
    rows = np.arange(400).repeat(counts)
    arguments = {"bin_edges": {"age": [30, 50], "income": [20_000]}}
    tables = [
        pd.DataFrame(card).query("feature in ['age', 'income', 'job', 'grade']")
        for card in (
            explain.scorecard(model, X, y, counts, **arguments),
            explain.scorecard(model, X.iloc[rows], y[rows], **arguments),
        )
    ]
    pd.testing.assert_frame_equal(*tables)


def test_reasons_are_the_largest_losses_of_points():
    X, y = make_defaults()
    card = explain.scorecard(fit_credit_model("booster"), X, y)
    best_points = pd.DataFrame(card).query("support > 0").groupby("feature")["points"].max()
    points = pd.DataFrame(card.compute_points(X[:20]))
    losses = best_points[points.columns] - points
    reasons = pd.DataFrame(card.list_reasons(X[:20], top=2))
    for row, lines in reasons.groupby("row"):
        assert lines["points_lost"].tolist() == losses.loc[row].nlargest(2).tolist()
        assert lines["points_lost"].tolist() == losses.loc[row, lines["feature"]].tolist()
    assert reasons["row"].nunique() == 20


def test_stability_finds_the_shifted_column():
    X, _ = make_defaults()
    card = explain.scorecard(fit_credit_model("booster"), X)
    shifted = X.assign(is_owner=np.arange(len(X)) % 10 > 0)
    indices = dict(zip(*card.compute_stability(shifted).values(), strict=True))
    before = X["is_owner"].mean()
    expected = (0.9 - before) * (np.log(0.9 / before) - np.log(0.1 / (1 - before)))
    assert indices.pop("is_owner") == pytest.approx(expected)
    assert indices.pop("(score)") > 0
    assert set(indices.values()) == {0}


def test_card_is_independent_of_later_fits():
    X, y = make_defaults(300)
    model = make_additive_booster().fit(X[SIMPLE_COLUMNS], y)
    card = explain.scorecard(model, X)
    expected = card.compute_scores(X)
    model.fit(X[["job", "age"]], y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(card)).compute_scores(X), expected)


@pytest.mark.parametrize("seed", range(15))
def test_merging_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    values, weights, sizes = rng.normal(size=8), rng.uniform(0.1, 1, 8), rng.integers(0, 5, 8).astype(float)
    max_count, min_size = rng.integers(2, 6), rng.integers(0, 9)

    def compute_error(bins):
        if bins[-1] >= max_count or (bins[-1] and np.bincount(bins, sizes).min() < min_size):
            return np.inf
        means = np.bincount(bins, weights * values) / np.bincount(bins, weights)
        return weights @ (values - means[bins]) ** 2

    expected = min(compute_error(np.cumsum([0, *starts])) for starts in itertools.product([0, 1], repeat=7))
    assert compute_error(merge_adjacent_bins(values, weights, sizes, max_count, min_size)) == pytest.approx(expected)


def test_merging_many_bins_finds_the_steps():
    values = np.repeat([0.0, 1, 5], [1234, 7, 3759])
    bins = merge_adjacent_bins(values, np.ones(5000), np.ones(5000), 3, 0)
    assert np.bincount(bins).tolist() == [1234, 7, 3759]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"base_odds": 0}, "'base_odds' parameter"),
        ({"bad_class": "late"}, "bad_class must be 'current' or 'default'"),
        ({"monotonic_cst": {"job": 1}}, "category with no order"),
        ({"monotonic_cst": {"age": 2}}, "holds 2 for 'age'"),
        ({"monotonic_cst": {"height": 1}}, "monotonic_cst names 'height'"),
        ({"bin_edges": {"age": [3, 2]}}, "increasing list"),
        ({"bin_edges": {"job": [1]}}, "does not contain numbers"),
        ({"y": ["late"] * 1200}, "the model's classes"),
        ({"y": ["default"] * 1200}, "both classes"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        explain.scorecard(fit_credit_model("booster"), make_defaults()[0], **arguments)


@pytest.mark.parametrize(
    ("model", "class_count", "message"),
    [
        (hedgerow.LogisticRegression(), 3, "two classes"),
        (hedgerow.LinearRegression(), 2, "two classes"),
        (make_additive_booster(offset_column=0), 2, "offset_column"),
    ],
)
def test_model_without_log_odds_table_is_rejected(model, class_count, message):
    X = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.raises(ValueError, match=message):
        explain.scorecard(clone(model).fit(X, np.arange(60) % class_count), X)


def test_rare_flag_keeps_its_points():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"income": rng.normal(size=800), "is_bankrupt": np.arange(800) < 8})
    y = X["is_bankrupt"] | (X["income"] + rng.normal(size=800) < -1.5)
    card = explain.scorecard(hedgerow.LogisticRegression().fit(X, y), X, y)
    assert (
        card.compute_scores(X.assign(is_bankrupt=True)) < card.compute_scores(X.assign(is_bankrupt=False)) - 20
    ).all()
