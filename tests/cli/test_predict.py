"""`predict` and `evaluate`."""

import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import hedgerow


@pytest.fixture
def model(run, penguins):
    """Fit a forest with the CLI, and return the same one from the library."""
    X, y = penguins
    frame = X.assign(id=[f" 00{row}" for row in range(344)], big=y == "Gentoo", w=np.arange(344) % 3)
    frame.to_csv("data.csv", index=False)
    options = "--drop id --weight w --model forest --set max_depth=1 --seed 3 --jobs 1"
    assert run(f"fit data.csv --target big {options} --output model")[0] == 0
    return hedgerow.RandomForestClassifier(max_depth=1, random_state=3).fit(X, y == "Gentoo", np.arange(344) % 3)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet", "out.xlsx"])
def test_batches_are_written_in_order_with_ids_unchanged(run, model, penguins, monkeypatch, name):
    for constant in ("delimited._MIN_BLOCK_SIZE", "delimited._BLOCK_SIZE_PER_COLUMN", "block_reader._CHUNK_SIZE"):
        monkeypatch.setattr(f"hedgerow._io.{constant}", 90)
    options = "--keep ID --probabilities --threshold 0.8 --positive true"
    assert run(f"predict model data.csv {options} --output", name) == (0, "", "")
    if "parquet" in name:
        actual = pd.read_parquet(name)
    elif "xlsx" in name:
        actual = pd.read_excel(name, engine="openpyxl", dtype={"id": str})
    else:
        actual = pd.read_csv(name, sep="\t" if "tsv" in name else ",", dtype={"id": str})
    assert list(actual) == ["id", "prediction", "probability_False", "probability_True"]
    assert actual["id"].tolist() == [f" 00{row}" for row in range(344)]
    expected_probabilities = model.predict_proba(penguins[0])[:, 1]
    np.testing.assert_allclose(actual["probability_True"], expected_probabilities)
    np.testing.assert_array_equal(actual["prediction"], expected_probabilities >= 0.8)


def test_blank_rows_and_error_line_numbers_span_batches(run, monkeypatch):
    for constant in ("delimited._MIN_BLOCK_SIZE", "delimited._BLOCK_SIZE_PER_COLUMN", "block_reader._CHUNK_SIZE"):
        monkeypatch.setattr(f"hedgerow._io.{constant}", 8)
    hedgerow.save(
        hedgerow.DecisionTreeClassifier().fit(pd.DataFrame({"x": [1, 9, np.nan], "k": ["u"] * 3}), list("abc")), "model"
    )
    Path("new.csv").write_text("x,k\n1,u\n" + ",\n" * 50 + "9,v\n" * 20 + ",\n" * 50)
    _, stdout, stderr = run("predict model new.csv")
    assert "".join(stdout.split()[1:]) == "a" + "c" * 50 + "b" * 20
    assert "20 row(s) have a level of 'k'" in stderr
    Path("out.csv").write_text("previous")
    message_by_last_line = {
        "soon,u": "data row 61 is 'soon'",
        "1,u,u": "Line 62",
        '1,"u': "line 62",
        "Total,": "totals",
    }
    for last_line, message in message_by_last_line.items():
        Path("new.csv").write_text("x,k\n" + "1,u\n" * 60 + last_line + "\n")
        assert message in run("predict model new.csv --output out.csv")[2]
        assert Path("out.csv").read_text() == "previous"


def test_formulas_in_kept_values_and_names_are_escaped(run):
    hedgerow.save(hedgerow.LinearRegression().fit(pd.DataFrame({"x": [0, 1]}), [0, -1]), "model")
    values = ["=1+1", " @x", "\tq", "-2+3", "+cmd", "-", "+", "-1.5e3", "-1,5", "a;=1", 'say "x"']
    pd.DataFrame({"=name": values, "x": 1}).to_csv("new.csv", index=False)
    stdout = run("predict model new.csv --keep =name")[1]
    actual = pd.read_csv(io.StringIO(stdout))
    assert actual["'=name"].tolist() == ["'" + value for value in values[:5]] + values[5:]
    assert '"a;=1"' in stdout
    np.testing.assert_allclose(actual["prediction"], -1)


@pytest.mark.parametrize(
    "labels",
    [["2024-01-01", "2024-02-01"], ["2024-01-01T10:00+02:00", "2024-02-01T10:00Z"], ["01", "1"], [1.5, 2], [1.0, 2.0]],
)
def test_every_label_type_round_trips(run, labels):
    pd.DataFrame({"x": range(10), "y": np.repeat(labels, 5)}).to_csv("data.csv", index=False)
    run("fit data.csv --target y --task classification --model cart --output model")
    assert json.loads(run("evaluate model data.csv --json")[1])["metrics"]["accuracy"] == 1
    assert len(set(run("predict model data.csv --probabilities")[1].split())) == 3


def test_file_without_header_fits_model_without_names(run):
    hedgerow.save(hedgerow.DecisionTreeClassifier().fit([[0, 1], [9, 1]], ["a", "b"]), "model")
    Path("new.csv").write_text("1.5,2\n8,4\n")
    assert run("predict model new.csv")[1].split() == ["prediction", "a", "b"]


def test_text_stays_text_in_workbook(run):
    hedgerow.save(hedgerow.DecisionTreeClassifier().fit(pd.DataFrame({"x": [0, 1]}), ["=a", "=b"]), "model")
    values = ["=1+1", "{=1}", "007", "#N/A", "http://example.com", "<r><t>a</t></r>", " a & b "]
    pd.DataFrame({"=name": values, "x": 1}).to_csv("new.csv", index=False)
    assert run("predict model new.csv --keep =name --output out.xlsx")[0] == 0
    rows = list(openpyxl.load_workbook("out.xlsx").active)
    assert [[cell.value for cell in row] for row in rows] == [
        ["=name", "prediction"],
        *([text, "=b"] for text in values),
    ]
    assert {cell.data_type for row in rows for cell in row} == {"s"}
    Path("new.csv").write_text(f"name,x\n{'a' * 40_000},1\n")
    assert "does not fit in a sheet" in run("predict model new.csv --keep name --output long.xlsx")[2]
    assert not Path("long.xlsx").exists()


def test_evaluate_prints_metrics_and_finds_target(run, model, penguins):
    X = penguins[0]
    y = penguins[1] == "Gentoo"
    weights = np.arange(344) % 3
    actual = json.loads(run("evaluate model data.csv --weight w --json")[1])
    assert actual["basis"] == "on the rows given"
    assert actual["metrics"]["accuracy"] == pytest.approx(model.score(X, y, weights))
    thresholded = json.loads(run("evaluate model data.csv --json --threshold 0")[1])
    assert thresholded["metrics"]["accuracy"] == pytest.approx(y.mean())
    assert "actual \\ predicted" in run("evaluate model data.csv --report report.html")[1]
    assert "Predicting big" in Path("report.html").read_text("utf-8")
    hedgerow.save(hedgerow.Ridge().fit(X.drop(columns="year"), X["year"]), "ridge")
    X.to_parquet("features.parquet")
    assert "root mean squared error" in run("evaluate ridge features.parquet")[1]
    assert "--target" in run("evaluate ridge data.csv")[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--threshold 2", "from 0 to 1"),
        ("--threshold .5 --positive x", "'False' or 'True'"),
        ("--keep z", "no column 'z'"),
        ("--output a.xls", "CSV, Parquet or .xlsx"),
    ],
)
def test_invalid_predict_options_are_rejected(run, model, options, message):
    assert message in run(f"predict model data.csv {options}")[2]
