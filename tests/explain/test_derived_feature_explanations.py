"""Explanations of models with derived features refer to the user's columns."""

import re

import numpy as np
import pandas as pd
import pytest

import hedgerow
from hedgerow import explain, export
from hedgerow._analysis.formatting import format_value
from hedgerow._table.schema import ColumnSpec
from hedgerow.explain._input_credit import _compute_term_fractions
from tests.listings import make_listings

X, Y = make_listings()
X_NEW, _ = make_listings(40, seed=1)
KINDS = ["calendar", "text", "arithmetic", "category_pairs", "linear"]
ARITHMETIC_NAME = r"(price|area) [-+*/] ([\d.]+ \* )?(price|area)"


@pytest.fixture(scope="module")
def tree():
    return hedgerow.DecisionTreeRegressor(max_depth=5, derived_features=["calendar", "text", "arithmetic"]).fit(X, Y)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (hedgerow.DecisionTreeRegressor(max_depth=5), Y),
        (hedgerow.RandomForestClassifier(5, random_state=0), Y > 4),
        (hedgerow.GradientBoostingRegressor(n_estimators=10), Y),
        (hedgerow.AdaBoostClassifier(n_estimators=5), Y > 4),
        (hedgerow.Ridge(), Y),
        (hedgerow.LogisticRegression(standardize=True), pd.qcut(Y, 3, labels=False)),
        (hedgerow.LinearSVC(standardize=True), Y > 4),
    ],
)
def test_shap_values_have_one_item_for_each_input_and_add_up(model, y):
    model.set_params(derived_features=KINDS).fit(X, y)
    result = explain.shap_values(model, X_NEW)
    assert {"calendar", "text", "linear"} <= set(model.derived_features_["kind"])
    assert result.feature_names == list(X)
    assert result.values.shape[:2] == X_NEW.shape
    expected = getattr(model, result.method)(X_NEW)
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), expected, atol=1e-7)


def test_shap_values_of_vector_leaves_add_up():
    model = hedgerow.GradientBoostingClassifier(preset="fast").fit(X, pd.qcut(Y, 5, labels=False))
    result = explain.shap_values(model, X_NEW)
    assert model._model.value_width == 5
    assert result.values.shape == (*X_NEW.shape, 5)
    expected = model.decision_function(X_NEW)
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), expected, atol=1e-9)


def test_two_column_feature_is_divided_equally():
    numbers = X[["price", "area"]]
    stump = hedgerow.DecisionTreeRegressor(max_depth=1, derived_features=["arithmetic"])
    stump.fit(numbers, 1.0 * (X["price"] / X["area"] > 7))
    assert re.match(f"{ARITHMETIC_NAME} <=", export.to_text(stump))
    result = explain.shap_values(stump, numbers)
    expected = (stump.predict(numbers) - result.base_values) / 2
    np.testing.assert_allclose(result.values, np.column_stack([expected, expected]))


def test_linear_score_gives_each_column_its_own_contribution():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-1, 1, (1000, 3)), columns=list("abc"))
    frame["plan"] = np.where(rng.random(1000) < 0.1, "rare", "common")
    expected = np.column_stack([frame["a"], -frame["b"], frame["c"], 2.0 * (frame["plan"] == "rare")])
    expected -= expected.mean(axis=0)
    model = hedgerow.DecisionTreeRegressor(max_depth=5, derived_features=["linear"]).fit(frame, expected.sum(axis=1))
    assert set(model.tree_.feature_names[model.tree_.feature[:2]]) == {"linear_score"}
    values = explain.shap_values(model, frame).values
    does_not_cancel = np.abs(expected.sum(axis=1)) > 0.5
    assert np.abs(values - expected)[does_not_cancel].mean(axis=0).max() < 0.06


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_term_fractions_are_bounded_where_terms_cancel(scale):
    second_terms = np.append(np.linspace(-1.5, -0.5, 101), [-1, 1])
    fractions = _compute_term_fractions(scale * np.array([np.ones(103), second_terms]))
    assert np.abs(fractions).max() <= 4
    np.testing.assert_allclose(fractions[:, -2:], [[0, 0.5], [0, 0.5]])
    assert not _compute_term_fractions(np.zeros((2, 1))).any()


def test_explanation_displays_the_input_values(tree):
    pytest.importorskip("shap")
    explanation = explain.shap_values(tree, X_NEW[X_NEW.columns[::-1]]).explanation()
    assert explanation.data.shape == X_NEW.shape
    assert explanation.display_data[:, 1].tolist() == X_NEW["review"].fillna("missing").tolist()
    assert explanation.display_data[0, 2] == X_NEW["opens"][0].strftime("%H:%M")


def test_rules_and_figures_name_features_and_times(tree):
    rules = "\n".join(explain.rules(tree)["if"])
    for pattern in (r"weekday\(date\) in {Sat, Sun}", "opens <= 13:45", r"text_score\(review\) <=", ARITHMETIC_NAME):
        assert re.search(pattern, rules)
        assert re.search(pattern, export.to_text(tree))
    assert "≤ 13:45" in export.to_dot(tree)
    assert not re.search(r"≤ -?\d\.\d{8}", export.to_dot(tree))


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0, "00:00"), (49_500, "13:45"), (49_530, "13:45:30"), (49_530.25, "13:45:30.25")]
)
def test_time_of_day_is_formatted(seconds, expected):
    assert format_value(ColumnSpec("time"), seconds) == expected


@pytest.mark.parametrize(
    ("time_zone", "expected"),
    [
        ("Asia/Tokyo", "2024-03-02 00:00 UTC+09:00"),
        ("-03:30", "2024-03-01 11:30 UTC-03:30"),
        ("UTC", "2024-03-01 15:00 UTC"),
        ("Unknown/Zone", "2024-03-01 15:00 UTC"),
    ],
)
def test_date_is_formatted_in_its_time_zone(time_zone, expected):
    seconds = pd.Timestamp("2024-03-01 15:00Z").timestamp()
    assert format_value(ColumnSpec("date", time_zone=time_zone), seconds) == expected


def test_reasons_list_feature_conditions_by_input_column(tree):
    table = pd.DataFrame(explain.reasons(tree, X_NEW[:1])).set_index("column")
    assert set(table.index) <= set(X)
    assert table["value"]["review"] == X_NEW["review"][0]
    assert "text_score(review)" in table["condition"]["review"]
    assert "weekday(date)" in table["condition"]["date"]


def test_tree_view_credits_importances_to_inputs(tree):
    np.testing.assert_allclose(tree.tree_.compute_feature_importances(), tree.feature_importances_)
    assert list(tree.tree_.feature_names) == [*X, *tree.derived_features_["name"]]


def test_split_scores_list_the_text_score_instead_of_free_text():
    model = hedgerow.DecisionTreeClassifier(max_depth=1, derived_features="auto").fit(X, Y > 4)
    columns = set(explain.split_scores(model, X, Y > 4)["column"])
    assert columns == {*X, *model.derived_features_["name"]} - {"review"}


def test_text_terms_are_ranked_by_points(tree):
    table = explain.text_terms(tree, top=2)
    assert set(table["feature"]) == {"text_score(review)"}
    assert set(table["term"][:2]) == {"superb", "supe*"}
    assert set(table["term"][2:]) == {"awful", "awfu*"}
    assert np.sign(table["points"]).tolist() == [1, 1, -1, -1]
    assert not len(explain.text_terms(hedgerow.Ridge().fit(X[["area"]], Y))["term"])


def test_coefficients_accept_a_calendar_feature_as_reference():
    features = X[["date", "price"]]
    model = hedgerow.LinearRegression(derived_features=["calendar"]).fit(features, Y)
    table = explain.coefficients(model, features, Y, reference={"weekday(date)": "Sun"})
    terms = pd.DataFrame(table).set_index("term")
    assert table.reference["weekday(date)"] == "Sun"
    assert terms["estimate"]["weekday(date)=Tue"] == pytest.approx(-3, abs=0.8)
    assert terms["p_value"]["weekday(date)=Tue"] < 1e-6


def test_coefficients_of_a_text_score_have_no_standard_errors():
    table = explain.coefficients(hedgerow.LinearRegression(derived_features="auto").fit(X, Y), X, Y)
    assert "standard_error" not in table
    assert "text_score(review) is itself fitted to the target" in table.notes[0]
    assert "review is missing" not in table["term"]
