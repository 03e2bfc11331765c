"""Held-out scores respect groups and time. The targets are noise, so any accuracy above 0.5 is memorization."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgerow
from tests.report.html_text import read_page_text


@pytest.fixture
def panel(run):
    """Write five monthly rows for each of 150 customers, which differ only in `balance`."""
    rng = np.random.default_rng(0)
    customer = np.arange(750) // 5
    frame = pd.DataFrame(rng.normal(size=(150, 6))[customer]).add_prefix("x")
    frame["balance"] = rng.normal(size=750)
    frame["y"] = rng.integers(2, size=150)[customer]
    frame.to_csv("panel.csv", index=False)
    frame.assign(customer=customer).to_csv("groups.csv", index=False)
    frame.assign(signup=customer // 25).to_csv("time.csv", index=False)
    return frame


@pytest.mark.parametrize("family", ["forest", "cart"])
@pytest.mark.parametrize(
    ("source", "basis"),
    [("panel.csv", "by group"), ("groups.csv --groups customer", "by group"), ("time.csv --time signup", "by time")],
)
def test_fit_does_not_overestimate_accuracy_on_noise(run, panel, family, source, basis):
    exit_code, stdout, stderr = run(f"fit {source} --target y --model {family} --output model")
    assert (exit_code, stderr) == (0, "")
    assert float(re.search(rf"Held-out \(5 folds {basis}\) accuracy: (\S+)", stdout)[1]) < 0.65
    assert ("Found groups" in stdout) == (source == "panel.csv")
    assert hedgerow.load("model").n_features_in_ == 7


def test_compare_infers_groups(run, panel):
    _, stdout, stderr = run("compare panel.csv --target y --models forest,linear-svm --json --report page.html")
    comparison = json.loads(stdout)
    assert (comparison["groups_inferred"], comparison["warnings"]) == (True, [])
    assert max(model["metrics"]["accuracy"] for model in comparison["models"]) < 0.65
    assert "Found groups" in stderr
    assert "Found groups" in read_page_text(Path("page.html")).partition("Scores are held-out (5 folds by group)")[0]


def test_report_does_not_score_groups_out_of_bag(run, panel):
    X = panel.drop(columns="y")
    forest = hedgerow.RandomForestClassifier(20, random_state=0).fit(X, panel["y"])
    hedgerow.report.write(forest, X, panel["y"], "page.html")
    text = read_page_text(Path("page.html"))
    assert "Scores are held-out (5 folds by group)" in text
    assert float(re.search(r"Accuracy([\d.]+)%", text)[1]) < 65


def test_evaluate_warns_that_groups_may_have_been_split(run, panel):
    panel[::2].to_csv("train.csv", index=False)
    panel[1::2].to_csv("test.csv", index=False)
    run("fit train.csv --target y --model cart --output model")
    assert "other rows of these groups" in run("evaluate model test.csv")[2]


@pytest.mark.parametrize("command", ["fit", "compare --models boosting --folds 5"])
@pytest.mark.parametrize(("name", "column"), [("groups", "customer"), ("time", "signup")])
def test_every_fit_gets_the_groups_or_time_of_its_rows(run, panel, monkeypatch, command, name, column):
    calls = []
    original_fit = hedgerow.GradientBoostingClassifier.fit

    def record_fit(self, X, y, sample_weight=None, *, groups=None, time=None):
        calls.append((len(y), {"groups": groups, "time": time}[name]))
        return original_fit(self.set_params(n_estimators=2), X, y, sample_weight, groups=groups, time=time)

    monkeypatch.setattr(hedgerow.GradientBoostingClassifier, "fit", record_fit)
    assert run(f"{command} {name}.csv --target y --{name} {column} --output model")[0] == 0
    assert len(calls) == 6
    assert all(len(values) == row_count for row_count, values in calls if row_count > 125)  # 125 rows have one time
    np.testing.assert_array_equal(dict(calls)[750], pd.read_csv(f"{name}.csv")[column])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--groups customer --time balance", "not both"),
        ("--groups site", "2 distinct values for the groups"),
        ("--groups customer --scheduler unused", "not supported with --scheduler"),
    ],
)
def test_invalid_options_are_rejected(run, panel, options, message):
    pd.read_csv("groups.csv").assign(site=1).to_csv("groups.csv", index=False)
    assert message in run(f"fit groups.csv --target y {options}")[2]
