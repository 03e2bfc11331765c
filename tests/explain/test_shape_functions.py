"""Shape functions: their table must reproduce the model's raw prediction."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hedgerow
from hedgerow import explain, plot
from hedgerow._table.tables import to_dense
from tests.explain.credit_data import fit_credit_model, make_additive_booster, make_applications, make_defaults


def sum_table(shapes, model, X, output=None):
    """Return the raw predictions for `X` without the intercept, from only the columns of the table `shapes`."""
    schema = model._model.schema
    features = pd.DataFrame(to_dense(model._encode_features(X)), columns=schema.labels)
    table = pd.DataFrame(shapes)
    if output is not None:
        table = table[table["output"] == output]
    totals = np.zeros(len(features))
    for name, lines in table.groupby("feature"):
        values = features[name].to_numpy()
        *present_lines, missing_line = lines.itertuples()
        totals[np.isnan(values)] += missing_line.contribution
        for code, line in enumerate(present_lines):
            is_match = values == code if np.isnan(line.lower) else (line.lower < values) & (values <= line.upper)
            totals[is_match] += line.contribution
            if not np.isnan(getattr(line, "slope", np.nan)):
                totals[is_match] += line.slope * (values[is_match] - line.center)
    return totals


def make_new_rows():
    """Return applications with unseen levels, and with missing values in columns that had none."""
    X = make_applications(200, seed=1)[0].astype({"is_owner": "boolean"})
    X.loc[:9, "job"] = "astronaut"
    for index, name in enumerate(X):
        X.loc[10 + index, name] = None
    return X


@pytest.mark.parametrize("kind", ["booster", "logistic"])
def test_table_sums_to_decision_function(kind):
    model = fit_credit_model(kind)
    X = make_new_rows()
    shapes = explain.shape_functions(model, X)
    np.testing.assert_allclose(shapes.intercept + sum_table(shapes, model, X), model.decision_function(X), atol=1e-9)
    assert shapes.intercept == pytest.approx(explain.shap_values(model, X).base_values[0])
    table = pd.DataFrame(shapes)
    assert set(table.groupby("feature")["support"].sum()) == {200}
    assert {("date", "weekday(date)"), ("note", "text_score(note)")} <= set(
        zip(table.column, table.feature, strict=True)
    )
    assert {"income is missing", "weekday(date) = Sat", "job = farmer"} <= set(table["bin"])


def test_thresholds_are_inclusive_upper_bounds():
    X = np.random.default_rng(0).normal(size=(300, 1))
    model = make_additive_booster(hedgerow.GradientBoostingRegressor).fit(X, np.sin(3 * X[:, 0]))
    shapes = explain.shape_functions(model)
    thresholds = shapes["upper"][:-2]
    np.testing.assert_allclose(model.predict(thresholds[:, None]), shapes.intercept + shapes["contribution"][:-2])
    above = np.nextafter(thresholds, np.inf)[:, None]
    np.testing.assert_allclose(model.predict(above), shapes.intercept + shapes["contribution"][1:-1])


@pytest.mark.parametrize(
    "model",
    [
        make_additive_booster(),
        hedgerow.GradientBoostingClassifier(interaction_cst="no_interactions", preset="fast", random_state=0),
        hedgerow.LogisticRegression(),
    ],
    ids=["trees_by_class", "vector_leaves", "softmax"],
)
def test_each_class_has_its_own_functions(model):
    X, log_odds = make_applications(300)
    X = X[["age", "income", "job"]]
    model.fit(X, pd.qcut(log_odds, 5, labels=False))
    shapes = explain.shape_functions(model)
    actual = np.column_stack([sum_table(shapes, model, X, label) for label in model.classes_]) + shapes.intercept
    np.testing.assert_allclose(actual, model.decision_function(X), atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        make_additive_booster(hedgerow.GradientBoostingRegressor, loss="poisson", exposure_column="years"),
        hedgerow.PoissonRegressor(alpha=0.01, standardize=True, exposure_column="years"),
    ],
    ids=["booster", "glm"],
)
def test_exposure_has_no_function(model):
    X, log_rates = make_applications(300)
    X = X[["age", "income", "job"]].assign(years=np.linspace(0.1, 3, 300))
    model.fit(X, np.random.default_rng(0).poisson(X["years"] * np.exp(log_rates)))
    shapes = explain.shape_functions(model)
    assert shapes.method == "log(predict)"
    assert "years" not in shapes["column"]
    np.testing.assert_allclose(X["years"] * np.exp(shapes.intercept + sum_table(shapes, model, X)), model.predict(X))


def test_empty_column_has_no_function():
    X, y = make_defaults(300)
    X = X[["age", "job"]].assign(empty=pd.Categorical([None] * 300, []))
    model = hedgerow.LogisticRegression(fit_intercept=False).fit(X, y)
    shapes = explain.shape_functions(model)
    assert set(shapes["column"]) == set(explain.scorecard(model, X).features["feature"]) == {"age", "job"}
    np.testing.assert_allclose(shapes.intercept + sum_table(shapes, model, X), model.decision_function(X), atol=1e-9)


def test_sparse_input_and_constant_model():
    X = sparse.random_array((200, 6), density=0.3, rng=0).tocsr()
    model = make_additive_booster(hedgerow.GradientBoostingRegressor).fit(X, X @ np.arange(6.0))
    shapes = explain.shape_functions(model, X)
    np.testing.assert_allclose(shapes.intercept + sum_table(shapes, model, X), model.predict(X), atol=1e-12)

    shapes = explain.shape_functions(model.fit(X, np.full(200, 3.0)))
    assert (len(shapes["bin"]), shapes.intercept) == (0, 3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (hedgerow.GradientBoostingClassifier(n_estimators=5), "splits on both"),
        (make_additive_booster(init=hedgerow.DecisionTreeClassifier(max_depth=2)), "init estimator"),
        (hedgerow.DecisionTreeClassifier(max_depth=2), "Only a linear model"),
    ],
)
def test_model_with_interactions_is_rejected(model, message):
    X, y = make_defaults(300)
    model.fit(X[["age", "income"]], y)
    with pytest.raises(ValueError, match=message):
        explain.shape_functions(model)
    with pytest.raises(ValueError, match=message):
        explain.scorecard(model, X)


def test_plot_draws_the_functions_of_selected_columns():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    model = fit_credit_model("booster")
    X, _ = make_defaults()
    [ax] = plot.shape_functions(model, X, columns=["income"], ax=figure.add_subplot())
    _, curve, missing_line = ax.lines
    rows = X.iloc[np.zeros(len(curve.get_xdata()) + 1, int)].assign(income=[*curve.get_xdata(), np.nan])
    expected = explain.shap_values(model, rows).values[:, 1]
    np.testing.assert_allclose([*curve.get_ydata(), missing_line.get_ydata()[0]], expected, atol=1e-9)

    axes = plot.shape_functions(model, columns=["date"], ax=figure.subplots(2, 3))
    assert "weekday(date)" in [ax.get_xlabel() for ax in axes]
    with pytest.raises(ValueError, match="Pass X"):
        plot.shape_functions(fit_credit_model("logistic"))
    with pytest.raises(ValueError, match="ax has 1 axes"):
        plot.shape_functions(model, ax=ax)
