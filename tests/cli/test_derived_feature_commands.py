"""The commands, on files with dates, times of day and free text."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hedgerow
from hedgerow._io.directories import InferredType, merge_inferred_types
from hedgerow._io.options import ReadOptions
from tests.listings import make_listings

X, Y = make_listings()
X_NEW, Y_NEW = make_listings(100, seed=1)


@pytest.fixture(autouse=True)
def _write_files(run):
    for name, frame in {"data": X.assign(y=Y), "new": X_NEW.assign(y=Y_NEW)}.items():
        frame.to_csv(f"{name}.csv", index=False)
        frame.to_parquet(f"{name}.parquet")


def read_csv_column(*values, **options):
    """Return the column that `read_table` infers from a CSV file of `values`."""
    Path("column.csv").write_text("\n".join(["x,n", *(f"{value},1" for value in values)]), "utf-8")
    return hedgerow.read_table("column.csv", **options)["x"]


@pytest.mark.parametrize("training_format", ["csv", "parquet"])
@pytest.mark.parametrize("family", ["linear", "boosting --set n_estimators=40"])
def test_commands_match_the_model_in_python(run, family, training_format):
    exit_code, stdout, stderr = run(f"fit data.{training_format} --target y --model {family} --output model")
    assert (exit_code, stderr) == (0, "")
    assert "time: opens" in stdout
    assert "weekday(date)" in stdout
    model = hedgerow.load("model")
    assert list(model.feature_names_in_) == list(X)
    assert model._model.schema.get_column(0).time_zone == {"csv": "+09:00", "parquet": "Asia/Tokyo"}[training_format]
    for file_name in ("new.csv", "new.parquet"):
        assert run(f"predict model {file_name} --output result.parquet") == (0, "", "")
        np.testing.assert_allclose(pd.read_parquet("result.parquet")["prediction"], model.predict(X_NEW))
    _, stdout, stderr = run("evaluate model new.csv --json")
    assert stderr == ""
    assert json.loads(stdout)["metrics"]["r2"] > 0.7
    stdout = run("show model")[1]
    assert "free text: review" in stdout
    assert "superb" in stdout.partition("Terms of the text scores")[2]


@pytest.mark.parametrize(
    ("value", "expected_kinds"),
    [("None", set()), ("auto", {"calendar", "text"}), ("text", {"text"}), ("[text,linear]", {"text", "linear"})],
)
def test_derived_features_can_be_set(run, value, expected_kinds):
    run(f"fit data.csv --target y --model cart --set max_depth=2 --set derived_features={value} --output model")
    assert set(hedgerow.load("model").derived_features_["kind"]) == expected_kinds


def test_unknown_kind_is_rejected(run):
    exit_code, _, stderr = run("fit data.csv --target y --set derived_features=calendar,words")
    assert exit_code != 0
    assert "derived_features" in stderr


@pytest.mark.parametrize("options", ["--target y", "--target area --set derived_features=auto --drop y"])
def test_free_text_without_a_score_is_kept_with_a_warning(run, options):
    _, stdout, stderr = run(f"fit data.csv --model cart --set max_depth=2 {options}")
    assert "Excluded" not in stdout
    assert "Column 'review' is free text" in stderr


@pytest.mark.parametrize(("family", "is_excluded"), [("linear", False), ("cart", True)])
def test_names_are_kept_if_their_words_can_predict(run, family, is_excluded):
    names = [f"Sato{row}, {'Dr' if value > 4 else 'Mr'}. Ken" for row, value in enumerate(Y)]
    pd.DataFrame({"name": names, "area": X["area"], "y": Y}).to_csv("names.csv", index=False)
    exit_code, stdout, _ = run(f"fit names.csv --target y --model {family}")
    assert exit_code == 0
    assert ("Excluded column 'name'" in stdout) == is_excluded


def test_chinese_free_text_is_not_an_identifier(run):
    texts = [f"房间很干净，服务也不错{row}" for row in range(len(Y))]  # noqa: RUF001
    pd.DataFrame({"评论": texts, "area": X["area"], "y": Y}).to_csv("chinese.csv", index=False)
    run("fit chinese.csv --target y --model cart --set max_depth=1 --output model")
    assert list(hedgerow.load("model").feature_names_in_) == ["评论", "area"]


def test_free_text_in_parquet_is_not_normalized(run):
    model = hedgerow.Ridge(derived_features=["text"]).fit(X[["review"]], Y)
    texts = ["the\N{NO-BREAK SPACE}superb view ", "?"]
    pq.write_table(pa.table({"review": texts}), "texts.parquet")
    assert hedgerow.read_table("texts.parquet", like=model)["review"].to_pylist() == texts


def test_free_text_may_differ_only_in_case():
    texts = ["A very good bed", "a very good bed", "the view was poor"]
    assert read_csv_column(*texts).to_pylist() == texts


def test_times_of_day_are_inferred():
    expected = [dt.time(9, 5), None, dt.time(23, 59, 30, 500_000)]
    assert read_csv_column("9:05", "", "23:59:30.5").to_pylist() == expected
    assert read_csv_column("09:05", "24:30").to_pylist() == ["09:05", "24:30"]
    assert read_csv_column("09:05", categorical="x").to_pylist() == ["09:05"]
    assert hedgerow.read_table("column.csv", "x")[1].to_pylist() == ["09:05"]


def test_invalid_time_of_day_is_rejected_at_prediction():
    model = hedgerow.Ridge().fit(X[["opens"]].rename(columns={"opens": "x"}), Y)
    with pytest.raises(ValueError, match="holds times of day, but data row 2 is 'noon'"):
        read_csv_column("09:05", "noon", like=model)


@pytest.mark.parametrize(
    ("offsets", "expected"),
    [
        (["+05:30", "+0530"], "+05:30"),
        (["-08", "-08:00"], "-08:00"),
        (["+01:00", "+02:00"], "UTC"),
        (["Z", "+01"], "UTC"),
    ],
)
def test_common_utc_offset_is_the_time_zone(offsets, expected):
    assert read_csv_column("", *(f"2024-03-01T10:00{offset}" for offset in offsets)).type.tz == expected


def test_files_with_different_offsets_are_read_in_utc():
    inferred_types = []
    for text in ("2024-03-01T10:00+01:00", "2024-04-01T10:00+02:00"):
        inferred_types.append(InferredType.from_column(pa.chunked_array([[text]]), read_csv_column(text)))
    assert merge_inferred_types(inferred_types, "x", False, ReadOptions()).time_zone == "UTC"
