"""The report, the plots and the explanations for each kind of booster: right, or rejected with a clear error."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

import hedgerow
from hedgerow import explain, plot, report
from hedgerow._utils.text import format_rounded
from tests.explain.credit_data import fit_credit_model, make_defaults
from tests.report.html_text import read_page_text
from tests.selection.claim_data import make_policies

X, COUNTS, COSTS = make_policies()
X_NEW, NEW_COUNTS, NEW_COSTS = make_policies(400, seed=1)
QUERIES = np.arange(600) // 10
QUANTILES = [0.1, 0.5, 0.9]
PARAMS_BY_KIND = {
    "exposure": {"loss": "poisson", "exposure_column": "years", "n_estimators": "auto", "preset": "fast"},
    "quantiles": {"loss": "quantile", "alpha": QUANTILES},
    "custom": {"loss": lambda y_true, raw_prediction: (raw_prediction - y_true, np.ones(len(y_true)))},
    "scoring": {"scoring": "r2", "n_iter_no_change": 5},
}


@cache
def fit_booster(kind):
    if kind == "ranker":
        model = hedgerow.GradientBoostingRanker(n_estimators=20, n_iter_no_change=5, ndcg_at=5, random_state=0)
        return model.fit(X, np.minimum(COUNTS, 3), groups=QUERIES)
    params = {"n_estimators": 20, "random_state": 0} | PARAMS_BY_KIND[kind]
    return hedgerow.GradientBoostingRegressor(**params).fit(X, COUNTS)


@pytest.fixture
def write_report(tmp_path):
    def write_and_read(model, X, y, **arguments):
        report.write(model, X, y, tmp_path / "report.html", **arguments)
        return read_page_text(tmp_path / "report.html")

    return write_and_read


def test_report_on_exposure_has_deviance_lift_and_intervals(write_report):
    model = fit_booster("exposure")
    text = write_report(model, X_NEW, NEW_COUNTS)
    constant = X_NEW["years"] * NEW_COUNTS.sum() / X_NEW["years"].sum()
    deviances = [format_rounded(metrics.mean_poisson_deviance(NEW_COUNTS, y)) for y in (model.predict(X_NEW), constant)]
    assert "Poisson deviance{}a constant gets {}".format(*deviances) in text
    for expected in ("uses 3 columns", "increase in the Poisson deviance", "Lorenz", "$east$", "Prediction intervals"):
        assert expected in text
    assert "years" not in text.partition("Actual against expected")[2].partition("Follow the branches")[0]


def test_report_on_glm_has_deviance_and_shape_functions(write_report):
    model = hedgerow.TweedieRegressor(power=1.3, alpha=0.01, exposure_column="years").fit(X[["years", "region"]], COSTS)
    text = write_report(model, X_NEW, NEW_COSTS)
    deviance = metrics.mean_tweedie_deviance(NEW_COSTS, model.predict(X_NEW), power=1.3)
    assert f"Tweedie deviance, power 1.3{format_rounded(deviance)}" in text
    assert "contribution to the logarithm" in text


def test_report_on_quantiles_has_pinball_loss(write_report):
    model = fit_booster("quantiles")
    text = write_report(model, X_NEW, NEW_COUNTS)
    losses = [
        metrics.mean_pinball_loss(NEW_COUNTS, y_pred, alpha=quantile)
        for quantile, y_pred in zip(QUANTILES, model.predict(X_NEW).T, strict=True)
    ]
    assert f"Pinball loss{format_rounded(np.mean(losses))}" in text
    assert "Prediction intervals" in text
    assert "R²" not in text


def test_report_on_ranker_has_ndcg_and_no_regression_metric(write_report):
    model = fit_booster("ranker")
    y = np.minimum(NEW_COUNTS, 3)
    text = write_report(model, X_NEW, y, groups=QUERIES[:400])
    assert f"NDCG@5{model.score(X_NEW, y, groups=QUERIES[:400]):.3f}" in text
    assert not any(word in text for word in ("R²", "R2", "squared error", "esidual"))
    with pytest.raises(ValueError, match="as groups"):
        write_report(model, X_NEW, y)
    with pytest.raises(ValueError, match="queries of a ranker"):
        write_report(fit_booster("custom"), X_NEW, y, groups=QUERIES[:400])


def test_report_has_every_line_of_the_given_scorecard(write_report):
    model = fit_credit_model("booster")
    card = explain.scorecard(model, *make_defaults(), base_points=12_345, decimals=2)
    text = " ".join(write_report(model, *make_defaults(300, seed=1), scorecard=card).split())
    assert "Shape functions" in text
    assert all(f"{condition} {points}" in text for condition, points in zip(card["bin"], card["points"], strict=True))
    assert card.notes[1] in text
    with pytest.raises(ValueError, match="for this fit"):
        write_report(fit_credit_model("logistic"), *make_defaults(), scorecard=card)


def test_lift_and_actual_vs_expected_match_grouped_sums():
    model = fit_booster("exposure")
    weights = np.arange(400) % 3
    amounts = pd.DataFrame({"exposure": X_NEW["years"], "actual": NEW_COUNTS, "expected": model.predict(X_NEW)})
    amounts = amounts.mul(weights, axis=0)
    table = explain.actual_vs_expected(model, X_NEW, NEW_COUNTS, "region", weights)
    sums = amounts.groupby(X_NEW["region"]).sum()
    assert table["bin"].tolist() == sums.index.tolist()
    np.testing.assert_allclose(table["actual"], sums["actual"] / sums["exposure"])
    np.testing.assert_allclose(table["ratio"], sums["actual"] / sums["expected"])
    assert explain.actual_vs_expected(model, X_NEW, NEW_COUNTS, "power")["bin"][-1] == "missing"
    assert "(the others)" in explain.actual_vs_expected(model, X_NEW, NEW_COUNTS, "region", bins=2)["bin"]

    table = explain.lift(model, X_NEW, NEW_COUNTS, weights, bins=4)
    cumulative_sums = amounts.groupby(model.predict(X_NEW.assign(years=1))).sum().cumsum()
    for exposure, actual in zip(
        table["exposure"].cumsum(), (table["exposure"] * table["actual"]).cumsum(), strict=True
    ):
        assert np.isclose(cumulative_sums[["exposure", "actual"]], [exposure, actual]).all(axis=1).any()
    np.testing.assert_allclose(table["exposure"], amounts["exposure"].sum() / 4, rtol=0.15)
    ax = plot.lift(table, ax=Figure().add_subplot())
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], [table["actual"], table["expected"]])


def test_lift_of_classifier_is_for_the_positive_class():
    X, y = make_defaults()
    table = explain.lift(fit_credit_model("booster"), X, y, positive="current")
    assert table["support"] @ table["actual"] == pytest.approx(np.sum(y == "current"))
    assert table["lift"][-1] > 1 > table["lift"][0]


def test_interval_coverage_matches_the_bounds():
    bounds_by_kind = {
        "exposure": fit_booster("exposure").predict_interval(X_NEW, 0.8),
        "quantiles": fit_booster("quantiles").predict(X_NEW)[:, [0, 2]],
    }
    for kind, bounds in bounds_by_kind.items():
        table = pd.DataFrame(explain.interval_coverage(fit_booster(kind), X_NEW, NEW_COUNTS)).set_index("nominal")
        assert table["coverage"][0.8] == pytest.approx(pd.Series(NEW_COUNTS).between(*bounds.T).mean())
        assert table["mean_width"][0.8] == pytest.approx(np.diff(bounds).mean())
    with pytest.raises(ValueError, match="no intervals"):
        explain.interval_coverage(fit_booster("custom"), X_NEW, NEW_COUNTS)


@pytest.mark.parametrize("kind", ["quantiles", "ranker"])
def test_lift_and_blend_need_a_mean(kind):
    model = fit_booster(kind)
    with pytest.raises(ValueError, match="rank"):
        explain.lift(model, X, COUNTS)
    with pytest.raises(ValueError, match=r"several quantiles|different task"):
        hedgerow.BlendRegressor([("member", model)]).fit(X, COUNTS)


def test_importances_exclude_the_exposure():
    model = fit_booster("exposure")
    reversed_X = X_NEW[X_NEW.columns[::-1]]
    assert explain.importances(model, reversed_X, NEW_COUNTS)["column"].tolist() == ["power", "region", "age"]
    labels = plot.importances(model, ax=Figure().add_subplot()).get_yticklabels()
    assert {label.get_text() for label in labels} == {"power", "region", "age"}
    with pytest.raises(ValueError, match="not a feature"):
        explain.importances(model, reversed_X, NEW_COUNTS, columns=["years"])


def test_importances_of_ranker_need_groups():
    model = fit_booster("ranker")
    y = np.minimum(COUNTS, 3)
    table = explain.importances(model, X, y, groups=QUERIES)
    assert table["column"][table["importance"].argmax()] == "years"
    for arguments in ({}, {"groups": QUERIES, "scoring": "r2"}):
        with pytest.raises(ValueError, match="within each query"):
            explain.importances(model, X, y, **arguments)


def test_reasons_name_the_exposure_and_the_quantile():
    table = explain.reasons(fit_booster("exposure"), X[:1])
    assert dict(zip(table["column"], table["contribution"], strict=True))["years"] == np.log(X["years"][0])
    assert "'years' is the exposure" in table.notes[1]

    model = fit_booster("quantiles")
    base_value = explain.shap_values(model, X[:1]).base_values[0, 2]
    contributions = explain.reasons(model, X[:1], quantile=0.9)["contribution"]
    assert base_value + contributions.sum() == pytest.approx(model.predict(X[:1])[0, 2])
    with pytest.raises(ValueError, match=r"one of the model's, \[0.1, 0.5, 0.9\]"):
        explain.reasons(model, X[:1])
    assert explain.reasons(fit_booster("ranker"), X[:1]).notes[0].startswith("The ranking score")


@pytest.mark.parametrize("kind", [*PARAMS_BY_KIND, "ranker"])
def test_rules_are_for_one_tree_of_a_booster(kind):
    model = fit_booster(kind)
    with pytest.raises(TypeError, match="Pass one of its estimators_"):
        explain.rules(model)
    tree = model.estimators_[0, -1]
    assert len(explain.rules(tree)["if"]) == tree.get_n_leaves()


@pytest.mark.parametrize(("kind", "expected_label"), [("scoring", "validation r2"), ("ranker", "validation ndcg@5")])
def test_training_curve_has_an_axis_for_the_score(kind, expected_label):
    model = fit_booster(kind)
    loss_ax, score_ax = plot.training_curve(model, ax=Figure().add_subplot()).figure.axes
    assert score_ax.get_ylabel() == expected_label
    np.testing.assert_array_equal(score_ax.lines[0].get_ydata(), model.validation_score_)
    np.testing.assert_array_equal(loss_ax.lines[0].get_ydata(), model.train_score_)


def test_training_curve_of_custom_loss_is_a_change():
    ax = plot.training_curve(fit_booster("custom"), ax=Figure().add_subplot())
    assert ax.get_ylabel().startswith("change in the loss")
    expected = (np.mean((fit_booster("custom").predict(X) - COUNTS) ** 2) - COUNTS.var()) / 2
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(expected, rel=1e-4)
