"""The CLI's `fit` and `predict` on a directory of files, with --scheduler."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgerow
from tests.boosting.helpers import serialize_model


@pytest.fixture
def frame():
    """Return a table whose columns would get different types if each file's were inferred separately."""
    rng = np.random.default_rng(0)
    n_rows = 600
    frame = pd.DataFrame({"x": rng.normal(size=n_rows), "w": rng.integers(3, size=n_rows)})
    frame["integer at first"] = np.where(frame.index < 300, 2, 2.5)
    frame["code"] = [f"{code:03}" for code in np.sort(rng.integers(90, 105, n_rows))]  # a leading zero in some files
    frame["missing at first"] = np.where(frame.index < 200, np.nan, frame["x"] ** 2)
    frame["text"] = np.where(frame.index < 550, rng.choice(["a", "b"], n_rows), "c")
    return frame.assign(y=np.where(frame.index > 590, 2, frame["x"] + rng.normal(size=n_rows) > 0))


def write_files(frame, extension):
    """Write `frame` as one file, and as a directory of files. One of those is empty, and one has reversed columns."""
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    frames_by_stem = {f"parts/part-{index}": frame[50 * index : 50 * (index + 1)] for index in range(13)}
    frames_by_stem["parts/part-3"] = frames_by_stem["parts/part-3"][frame.columns[::-1]]
    frames_by_stem["table"] = frame
    for stem, contents in frames_by_stem.items():
        getattr(contents, f"to_{extension}")(f"{stem}.{extension}", index=False)


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_directory_gives_same_model_and_predictions_as_single_file(extension, frame, run, cluster):
    write_files(frame, extension)
    scheduler = ("--scheduler", cluster.scheduler_address)
    options = "--target y --weight w --set n_estimators=5 --output"
    exit_code, stdout, stderr = run(f"fit parts {options} distributed", *scheduler)
    assert exit_code == 0, stderr
    assert stdout.splitlines()[0] == "Read 600 rows from 12 file(s) in parts."
    assert run(f"fit table.{extension} {options} local")[0] == 0
    assert serialize_model(hedgerow.load("distributed")) == serialize_model(hedgerow.load("local"))
    assert hedgerow.load("distributed")._model.schema == hedgerow.load("local")._model.schema
    expected = run(f"predict local table.{extension} --probabilities --keep code")
    assert run("predict distributed parts --probabilities --keep code", *scheduler) == expected

    assert run("fit parts --target y --model forest --set n_estimators=3 --output forest", *scheduler)[0] == 0
    assert run("predict forest parts --output predictions.parquet", *scheduler)[0] == 0
    assert np.mean(pd.read_parquet("predictions.parquet")["prediction"] == frame["y"]) > 0.8


def test_strings_may_be_dictionary_encoded_in_some_files(frame, run, cluster):
    write_files(frame, "parquet")
    frame[100:150].astype({"text": "category"}).to_parquet("parts/part-2.parquet", index=False)
    options = "--target y --model forest --set n_estimators=3 --output"
    assert run(f"fit parts {options} distributed", "--scheduler", cluster.scheduler_address)[0] == 0
    assert run(f"fit table.parquet {options} local")[0] == 0
    assert (
        hedgerow.load("distributed").predict_proba(frame).tolist()
        == hedgerow.load("local").predict_proba(frame).tolist()
    )


def test_errors_name_file_and_column(frame, run, cluster):
    write_files(frame, "csv")
    scheduler = ("--scheduler", cluster.scheduler_address)

    def run_expecting_error(command="fit parts --target y --model logistic", arguments=scheduler):
        exit_code, _, stderr = run(command, *arguments)
        assert exit_code
        return stderr

    assert "give --scheduler" in run_expecting_error(arguments=())
    assert "Use GradientBoostingClassifier" in run_expecting_error("fit parts --target y --model svm")
    assert "--report needs" in run_expecting_error("fit parts --target y --report page.html")
    part = frame[100:150]
    for invalid_part, message in [
        (part.assign(x="unknown"), "'x' holds numbers in part-0.csv, but text as levels in part-2.csv"),
        (part.assign(y=part["y"].where(part.index != 103)), "In part-2.csv: The target 'y' is missing"),
        (part.drop(columns="x"), "part-2.csv are not those of part-0.csv: only one has 'x'"),
        (part.assign(x=["unknown", *part["x"][1:]]), "or --na. If its values are levels, use --categorical x."),
        (part.assign(text=part["text"].str.upper()), "differ only in case. Use --level-case merge"),
    ]:
        invalid_part.to_csv("parts/part-2.csv", index=False)
        assert message in run_expecting_error()
    assert run("fit parts --target y --model logistic --level-case merge --output model", *scheduler)[0] == 0
    assert len(hedgerow.load("model")._model.schema.get_column(5).levels) == 3
    assert "in the input directory" in run_expecting_error("predict model parts --output parts/predictions.csv")
    Path("parts/year=2024").mkdir()
    assert "has the subdirectory 'year=2024'" in run_expecting_error()


def test_notes_and_prediction_errors_from_workers_name_flags(frame, run, cluster):
    write_files(frame.replace({"text": {"c": "NA"}}), "csv")
    Path("parts/notes.txt").touch()
    scheduler = ("--scheduler", cluster.scheduler_address)
    stderr = run("fit parts --target y --model logistic --output model", *scheduler)[2]
    assert "To read it, use --format." in stderr
    assert "use --na NA." in stderr
    Path("parts/part-0.csv").write_text("Title\nx,y\n")
    assert "see --skip-rows" in run("predict model parts", *scheduler)[2]


def test_files_of_directory_share_number_and_date_formats(run, cluster):
    Path("parts").mkdir()
    Path("parts/1.csv").write_text("day;rent;y\n" + "01/02/2024;1.096;a\n02/02/2024;822;b\n" * 5)
    Path("parts/2.csv").write_text("Day;RENT;y\n" + "25/02/2024;1.200,5;a\n26/02/2024;700;b\n" * 5)
    command = "fit parts --target y --model forest --set n_estimators=3 --output model"
    exit_code, stdout, stderr = run(command, "--scheduler", cluster.scheduler_address)
    assert exit_code == 0, stderr
    assert "column 'day' is read as dates with the day first." in stdout.lower()
    day, rent = hedgerow.read_table("parts/1.csv", like=hedgerow.load("model")).to_pylist()[0].values()
    assert (day.month, rent) == (2, 1096)
    Path("parts/3.csv").write_text("day;rent;y\n02/25/2024;900;a\n")
    assert "Dates with the day first are expected" in run(command, "--scheduler", cluster.scheduler_address)[2]
