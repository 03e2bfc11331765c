"""The CLI with an exposure, an offset, deviances, intervals, quantiles, the ranker and scorecards."""

import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.metrics import mean_tweedie_deviance, ndcg_score

import hedgerow
from hedgerow import explain
from tests.dask.conftest import cluster  # noqa: F401

FIT = "fit policies.csv --target claims --output model"
FEW_ROUNDS = "--set n_estimators=5"
ROW_COUNT = 300


@pytest.fixture(autouse=True)
def policies(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 80, ROW_COUNT), "area": rng.choice(["city", "rural"], ROW_COUNT)})
    frame["years"] = rng.uniform(0.1, 1, ROW_COUNT).round(4)
    frame["claims"] = rng.poisson(frame.years * np.where(frame.area == "city", 120, 60) / frame.age)
    frame.to_csv("policies.csv", index=False)
    frame.assign(claims=frame.claims * 1.5 + 0.25).to_csv("amounts.csv", index=False)
    frame.assign(claims=np.where(frame.claims > 0, "bad", "good")).to_csv("classes.csv", index=False)
    return frame


@pytest.fixture
def run_successfully(run):
    def run_and_get_stdout(command_line):
        exit_code, stdout, stderr = run(command_line)
        assert exit_code == 0, stderr
        return stdout

    return run_and_get_stdout


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))


def test_poisson_model_matches_scikit_learn_in_predict_evaluate_and_sql(run_successfully, policies):
    stdout = run_successfully(f"{FIT} --model poisson --exposure YEARS")
    for expected_text in (
        "2 columns as features",
        "rate_ratio",
        "standard_error",
        "Poisson deviance:",
        "Held-out lift",
    ):
        assert expected_text in stdout
    X = np.column_stack([policies.age, policies.area == "city"])
    reference = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
    expected = reference.fit(X, policies.claims / policies.years, policies.years).predict(X) * policies.years

    predictions = parse_csv(run_successfully("predict model policies.csv")).prediction
    np.testing.assert_allclose(predictions, expected, rtol=1e-3)
    with closing(sqlite3.connect(":memory:")) as connection:
        policies.to_sql("data", connection)
        sql_result = pd.read_sql(run_successfully("export model --as sql"), connection)
    np.testing.assert_allclose(sql_result.prediction, predictions)

    result = json.loads(run_successfully("evaluate model policies.csv --json --by area"))
    constant = policies.years * policies.claims.sum() / policies.years.sum()
    for key, values in (("metrics", predictions), ("constant", constant)):
        assert result[key]["poisson-deviance"] == pytest.approx(mean_tweedie_deviance(policies.claims, values, power=1))
    assert sum(row["exposure"] for row in result["lift"]) == pytest.approx(policies.years.sum())
    totals = policies.groupby("area").sum()
    actual_rates = {row["bin"]: row["actual"] for row in result["actual_vs_expected"]["area"]}
    assert actual_rates == pytest.approx((totals.claims / totals.years).to_dict())
    description = run_successfully("show model")
    assert "exposure (not a feature): years" in description
    assert "factor" in description


@pytest.mark.parametrize(
    ("data", "arguments", "class_name", "expected_params"),
    [
        ("policies", f"--exposure years {FEW_ROUNDS}", "GradientBoostingRegressor", {"loss": "poisson"}),
        ("amounts", f"--exposure years {FEW_ROUNDS}", "GradientBoostingRegressor", {"loss": "tweedie", "power": 1.5}),
        ("policies", f"--power 1.2 {FEW_ROUNDS}", "GradientBoostingRegressor", {"loss": "tweedie", "power": 1.2}),
        ("policies", f"--set loss=poisson {FEW_ROUNDS}", "GradientBoostingRegressor", {"loss": "poisson"}),
        ("amounts", f"--set loss=gamma --exposure years {FEW_ROUNDS}", "GradientBoostingRegressor", {"loss": "gamma"}),
        ("policies", "--model linear --exposure years", "PoissonRegressor", {"alpha": 0, "exposure_column": "years"}),
        ("amounts", "--model gamma --set alpha=0.5", "GammaRegressor", {"alpha": 0.5}),
        ("policies", "--model tweedie", "TweedieRegressor", {"power": 1.5}),
        ("policies", "--model tweedie --set power=1", "TweedieRegressor", {"power": 1}),
        ("classes", "--model logistic --offset years", "LogisticRegression", {"offset_column": "years"}),
    ],
)
def test_options_select_the_estimator_and_its_loss(run_successfully, data, arguments, class_name, expected_params):
    assert "Held-out" in run_successfully(f"fit {data}.csv --target claims --output model {arguments}")
    model = hedgerow.load("model")
    assert type(model).__name__ == class_name
    assert model.get_params().items() >= expected_params.items()


@pytest.mark.parametrize("role", ["exposure", "offset"])
def test_set_is_equivalent_to_the_column_option(run_successfully, role):
    predictions = []
    for arguments in (f"--{role} years", f"--set {role}_column=Years"):
        assert f"{role} (not a feature): years" in run_successfully(f"{FIT} --model poisson {arguments}")
        predictions.append(run_successfully("predict model policies.csv"))
    assert predictions[0] == predictions[1]


@pytest.mark.parametrize("command", ["fit --model linear", "compare --models linear --folds 2"])
def test_offset_is_not_screened_as_an_identifier_or_a_leak(run, policies, command):
    row_numbers = np.arange(ROW_COUNT)
    policies.assign(id=row_numbers, claims=row_numbers + policies.years).to_csv("leak.csv", index=False)
    _, stdout, stderr = run(f"{command} leak.csv --target claims")
    assert "'id'" in stdout + stderr
    exit_code, stdout, stderr = run(f"{command} leak.csv --target claims --offset id")
    assert exit_code == 0
    assert "olumn 'id' " not in (stdout + stderr).replace("offset_column", "")


def test_compare_matches_the_library(run_successfully, policies):
    command = "compare policies.csv --target claims --exposure years --power 1.3 --models linear --folds 2"
    result = json.loads(run_successfully(f"{command} --json --output model"))
    X = policies.drop(columns="claims")
    expected = hedgerow.compare(X, policies.claims, exposure_column="years", power=1.3, models="linear", folds=2)
    assert (result["task"], result["metric"], result["exposure_column"]) == ("regression", expected.metric, "years")
    assert [entry["score"] for entry in result["models"]] == pytest.approx([entry.score for entry in expected.entries])
    assert [row["actual"] for row in result["lift"]] == pytest.approx(expected.lift["actual"])
    np.testing.assert_allclose(hedgerow.load("model").predict(X), expected.best_model.predict(X))


def test_deviance_metric_implies_regression_for_counts(run_successfully):
    stdout = run_successfully(
        "compare policies.csv --target claims --metric poisson-deviance --models linear --folds 2"
    )
    assert "Task: regression, because of --metric poisson-deviance." in stdout


def test_evaluate_scores_any_regressor_by_a_deviance_and_any_column(run_successfully, policies):
    run_successfully("fit amounts.csv --target claims --model cart --task regression --drop area --output model")
    result = json.loads(run_successfully("evaluate model policies.csv --power 1.7 --by area --json"))
    predictions = parse_csv(run_successfully("predict model policies.csv")).prediction
    expected = mean_tweedie_deviance(policies.claims, predictions, power=1.7)
    assert result["metrics"]["tweedie-deviance"] == pytest.approx(expected)
    expected_means = predictions.groupby(policies.area).mean().to_dict()
    assert {row["bin"]: row["expected"] for row in result["actual_vs_expected"]["area"]} == pytest.approx(
        expected_means
    )


def test_evaluate_notes_an_undefined_deviance(run, run_successfully):
    run_successfully("fit amounts.csv --target claims --model gamma --output model")
    exit_code, _, stderr = run("evaluate model policies.csv")
    assert exit_code == 0
    assert "gamma-deviance needs positive predictions and positive targets" in stderr


def test_lift_follows_the_positive_class(run_successfully, policies):
    run_successfully("fit classes.csv --target claims --model logistic --output model")
    rows = json.loads(run_successfully("evaluate model classes.csv --lift --positive bad --json"))["lift"]
    assert sum(row["actual"] * row["support"] for row in rows) == pytest.approx((policies.claims > 0).sum())


@pytest.mark.parametrize("arguments", ["--exposure years --set preset=fast", f"--model forest {FEW_ROUNDS}"])
def test_intervals_match_the_library(run_successfully, policies, arguments):
    run_successfully(f"{FIT} --task regression {arguments}")
    output = parse_csv(run_successfully("predict model policies.csv --interval 0.8"))
    bounds = hedgerow.load("model").predict_interval(policies.drop(columns="claims"), 0.8)
    assert list(output) == ["prediction", "lower", "upper"]
    np.testing.assert_allclose(output[["lower", "upper"]], bounds)
    [row] = json.loads(run_successfully("evaluate model policies.csv --interval 0.8 --json"))["intervals"]
    assert row["coverage"] == pytest.approx(policies.claims.between(*bounds.T).mean())


def test_several_quantiles_have_named_columns_and_a_pinball_loss(run_successfully):
    assert "pinball loss:" in run_successfully(f"{FIT} --set loss=quantile --set alpha=0.05,0.5,0.95 {FEW_ROUNDS}")
    output = parse_csv(run_successfully("predict model policies.csv"))
    assert list(output) == ["quantile_0.05", "quantile_0.5", "quantile_0.95"]
    result = json.loads(run_successfully("evaluate model policies.csv --json"))
    assert [row["nominal"] for row in result["intervals"]] == [0.9]


def test_scoring_is_printed(run_successfully):
    arguments = f"--set scoring=roc_auc --set n_iter_no_change=3 {FEW_ROUNDS}"
    stdout = run_successfully(f"fit classes.csv --target claims --output model {arguments}")
    assert f"roc_auc on the validation rows of the fit: {hedgerow.load('model').validation_score_.max():.6g}" in stdout


def test_ranker_is_scored_by_ndcg_within_its_queries(run_successfully, policies):
    policies.assign(query=np.arange(ROW_COUNT) // 15).to_csv("policies.csv", index=False)
    stdout = run_successfully(f"{FIT} --model ranker --groups query --set ndcg_at=5 {FEW_ROUNDS} --report report.html")
    assert "Held-out (5 folds by group) NDCG@5" in stdout
    assert "NDCG" in Path("report.html").read_text()
    scores = parse_csv(run_successfully("predict model policies.csv")).prediction.to_numpy()
    gains = 2.0 ** policies.claims.to_numpy() - 1
    expected = ndcg_score(gains.reshape(-1, 15), scores.reshape(-1, 15), k=5)
    result = json.loads(run_successfully("evaluate model policies.csv --json"))
    assert result["metrics"] == {"ndcg": pytest.approx(expected)}


def test_scorecard_file_matches_the_library(run_successfully, policies):
    arguments = "--positive bad --scorecard points.csv --scorecard-set max_bins=3 --scorecard-set base_points=500"
    assert "At 500 points" in run_successfully(
        f"fit classes.csv --target claims --model logistic --output model {arguments}"
    )
    X = policies.drop(columns="claims")
    expected = explain.scorecard(hedgerow.load("model"), X, bad_class="bad", max_bins=3, base_points=500)
    actual = pd.read_csv("points.csv")
    assert (list(actual["bin"]), list(actual["points"])) == (list(expected["bin"]), list(expected["points"]))


def test_exposure_on_a_cluster_matches_one_machine(run_successfully, policies, cluster):  # noqa: F811
    Path("parts").mkdir()
    policies[:150].to_csv("parts/0.csv", index=False)
    policies[150:].to_csv("parts/1.csv", index=False)
    scheduler = f"--scheduler {cluster.scheduler_address}"
    run_successfully(f"{FIT} --model linear --exposure years")
    run_successfully(f"fit parts --target claims --model linear --set exposure_column=years --output other {scheduler}")
    actual = parse_csv(run_successfully(f"predict other parts {scheduler}"))
    np.testing.assert_allclose(actual, parse_csv(run_successfully("predict model policies.csv")), rtol=1e-3)


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        (f"{FIT} --exposure years --model forest", "--model forest takes no --exposure"),
        (f"{FIT} --exposure years --weight years", "another option also names"),
        (f"{FIT} --exposure years --offset years", "another option also names"),
        (f"{FIT} --exposure area", "'area'"),
        (f"{FIT} --exposure years --set exposure_column=age", "contradicts --exposure years"),
        (f"{FIT} --exposure years --task classification", "needs a numeric target"),
        (f"{FIT} --model poisson --power 1.5", "not for poisson"),
        (f"{FIT} --set power=high", "must be a number"),
        (f"{FIT} --power nan", "finite number"),
        (f"{FIT} --model ranker", "needs --groups"),
        (f"{FIT} --scorecard points.csv", "--scorecard needs a target of two classes"),
        (f"{FIT} --scorecard-set max_bins=3", "requires --scorecard"),
        (f"{FIT} --scorecard policies.csv", "also an input"),
        ("fit classes.csv --target claims --model logistic --scorecard points.pdf", "must end in one of"),
        ("fit classes.csv --target claims --exposure years", "can have an --offset"),
        ("fit zero.csv --target claims --exposure years", "'years' is 0 in data row 8"),
        ("compare policies.csv --target claims --models gamma", "--metric gamma-deviance"),
        ("predict glm zero.csv", "'years' is 0 in data row 8"),
        ("evaluate glm zero.csv", "'years' is 0 in data row 8"),
        ("predict glm absent.csv", "needs its exposure column 'years'"),
        ("evaluate glm absent.csv", "needs its exposure column 'years'"),
        ("predict glm policies.csv --interval 0.9", "needs a boosting or forest regressor"),
        ("predict booster policies.csv --interval 0.9", "n_estimators=auto"),
        ("predict booster policies.csv --interval 90", "between 0 and 1"),
        ("evaluate glm policies.csv --metric gamma-deviance", "positive targets"),
        ("evaluate glm policies.csv --power 0.5", "at least 1"),
        ("evaluate glm policies.csv --groups area", "queries of a ranker"),
    ],
)
def test_invalid_arguments_get_a_one_line_error(run, policies, command_line, message):
    X = policies.drop(columns="claims")
    models = {
        "glm": hedgerow.PoissonRegressor(exposure_column="years"),
        "booster": hedgerow.GradientBoostingRegressor(n_estimators=1),
    }
    if (name := command_line.split()[1]) in models:
        models[name].fit(X, policies.claims)
        hedgerow.save(models[name], name)
    policies.assign(years=policies.years.mask(policies.index == 7, 0)).to_csv("zero.csv", index=False)
    policies.drop(columns="years").to_csv("absent.csv", index=False)
    exit_code, _, stderr = run(command_line)
    assert exit_code != 0
    assert stderr.count("\n") == 1
    assert message in stderr
