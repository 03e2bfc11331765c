"""Row identifiers and leaks, in the commands and the report."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgerow
from hedgerow._analysis.inputs import infer_encoding, make_dataset
from hedgerow._analysis.screening import find_identifiers, screen_columns
from hedgerow._selection.task import infer_task
from tests.report.html_text import read_page_text

ROW_COUNT = 400
ROWS = np.arange(ROW_COUNT)
NOISE = np.random.default_rng(1).random(ROW_COUNT)
LARGE_INTEGERS = np.random.default_rng(2).choice(900_000, ROW_COUNT, replace=False) + 100_000
Y = np.random.default_rng(3).random(ROW_COUNT) < 0.35
DATES = pd.date_range("2020-01-01", periods=ROW_COUNT)


def screen_table(X, y):
    """Return the identifiers in `X`, and the warnings on its columns."""
    task, _ = infer_task(y, "y", None)
    dataset = make_dataset(infer_encoding(X), y, is_classification=task == "classification")
    return find_identifiers(dataset), screen_columns(dataset)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("PassengerId", ROWS + 1),
        ("Unnamed: 0", ROWS),
        ("record", np.random.default_rng(0).permutation(ROWS)),
        ("customer_id", LARGE_INTEGERS),
        ("account_no", LARGE_INTEGERS),
        ("id", np.argsort(np.argsort(Y))),
        ("Name", [f"Smith{row}, Mr. John" for row in ROWS]),
        ("policy", [f"{row:06}" for row in LARGE_INTEGERS // 10]),
        ("taxpayer", [f"123-45-{row:04}" for row in ROWS]),
    ],
)
def test_identifier_is_found(name, values):
    assert screen_table(pd.DataFrame({name: values}), Y)[0] == [name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", NOISE),
        ("revenue", LARGE_INTEGERS),
        ("$", LARGE_INTEGERS),
        ("index", LARGE_INTEGERS // 200),
        ("odometer", np.sort(LARGE_INTEGERS)),
        ("price_index", LARGE_INTEGERS),
        ("amount_paid", LARGE_INTEGERS),
        ("year", 1600 + ROWS),
        ("opened", DATES),
        ("opened", DATES.strftime("%Y%m%d").astype(int)),
        ("store_id", ROWS % 40),
    ],
)
def test_feature_gives_no_warning(name, values):
    assert screen_table(pd.DataFrame({name: values}), Y) == ([], [])


@pytest.mark.parametrize(
    "values",
    [
        DATES.strftime("%d/%m/%Y"),
        DATES.strftime("%b %d, %Y"),
        [f"${value:,}.50" for value in LARGE_INTEGERS],
        np.argsort(np.argsort(Y + 2 * NOISE)),
    ],
)
def test_unparsed_or_predictive_column_gives_only_a_warning(values):
    identifiers, warnings = screen_table(pd.DataFrame({"x": values}), Y)
    assert (identifiers, len(warnings)) == ([], 1)


@pytest.mark.parametrize(
    ("values", "y", "expected"),
    [
        (Y ^ (NOISE < 0.015), Y, "alone predicts"),
        (Y * NOISE * (NOISE < 0.3), Y, "is non-zero only where the target is True"),
        (np.where(~Y & (NOISE < 0.3), NOISE, np.nan), Y, "is present only where the target is False"),
        (np.where(Y & (NOISE < 0.3), np.nan, NOISE), Y, "is missing only where the target is True"),
        (np.where(Y & (NOISE < 0.3), "moved", "none"), Y, "is other than none only"),
        (Y * 1, Y * NOISE, "only where the target is non-zero"),
    ],
)
def test_leak_is_found(values, y, expected):
    identifiers, (warning,) = screen_table(pd.DataFrame({"x": values}), y)
    assert identifiers == []
    assert expected in warning


@pytest.mark.parametrize("name", ["adult", "caravan", "covertype_15k", "house_sales", "seoul_bike", "car_claim_cost"])
def test_real_table_gives_no_warning(datasets, name):
    assert screen_table(*hedgerow.read_table(datasets / f"{name}.parquet", "target")) == ([], [])


@pytest.fixture
def passengers(run):
    frame = pd.DataFrame({"Name": [f"<b>Smith{row}" for row in ROWS], "fare": NOISE + Y / 3})
    frame["boat"] = np.where(Y & (ROWS % 2 == 0), 1 + ROWS % 7, 0)
    frame.assign(survived=Y).to_csv("data.csv", index=False)
    return frame


@pytest.mark.parametrize("command", ["fit data.csv --model cart", "compare data.csv --models cart"])
def test_command_excludes_identifier_and_warns_of_leak(run, passengers, command):
    exit_code, stdout, stderr = run(f"{command} --target survived --output model --report page.html")
    assert exit_code == 0
    assert "Excluded column 'Name'" in stdout
    assert "Column 'boat' is non-zero only" in stderr
    assert list(hedgerow.load("model").feature_names_in_) == ["fare", "boat"]
    lead_text = read_page_text(Path("page.html")).partition("Scores are")[0]
    assert "Excluded column 'Name'" in lead_text
    assert "Column 'boat'" in lead_text
    assert len(run("predict model data.csv --keep Name")[1].splitlines()) == 1 + ROW_COUNT
    assert json.loads(run("evaluate model data.csv --json")[1])["n_rows"] == ROW_COUNT


@pytest.mark.parametrize("option", ["--keep name", "--categorical Name", "--set categorical_features=[2]"])
def test_identifier_can_be_kept(run, passengers, option):
    stderr = run(f"fit data.csv --target survived --model cart --output model {option}")[2]
    assert "Column 'Name' looks like a row ID" in stderr
    assert hedgerow.load("model").n_features_in_ == 3


def test_keep_conflicts_with_drop(run, passengers):
    assert "another option excludes" in run("fit data.csv --target survived --keep Name --drop Name")[2]


def test_report_from_python_screens_new_rows(passengers):
    model = hedgerow.DecisionTreeClassifier(max_depth=2).fit(passengers[:200], Y[:200])
    hedgerow.report.write(model, passengers[200:], Y[200:], "page.html")
    lead_text = read_page_text(Path("page.html")).partition("Scores are")[0]
    assert "Column 'Name' looks like a row ID" in lead_text
    assert "Column 'boat'" in lead_text
