"""`fit`, and the error handling that all the subcommands share."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgerow


@pytest.fixture(autouse=True)
def _write_penguin_files(run, penguins):
    frame = penguins[0].assign(species=penguins[1])
    frame.to_csv("penguins.csv", index=False)
    frame.sample(frac=1, random_state=0).to_parquet("penguins.parquet")


def test_fit_prints_score_and_saves_model_of_all_rows(run, penguins):
    exit_code, stdout, stderr = run("fit penguins.csv --target species --model forest --output model")
    assert (exit_code, stderr) == (0, "")
    for expected_text in ("344 rows", "island (3 levels)", "body_mass_g (2 missing)", "Task: classification"):
        assert expected_text in stdout
    expected = hedgerow.RandomForestClassifier(oob_score=True, random_state=0).fit(*penguins)
    assert f"Out-of-bag accuracy: {expected.oob_score_:.4f}" in stdout
    np.testing.assert_array_equal(
        hedgerow.load("model").predict_proba(penguins[0]), expected.predict_proba(penguins[0])
    )
    assert run("predict model penguins.csv")[1].split() == ["prediction", *expected.predict(penguins[0])]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_model_from_parquet_predicts_csv_into_file(run, name, penguins):
    assert "7 columns" in run("fit penguins.parquet --target species --model cart --output model")[1]
    assert run("predict model penguins.csv --output", name) == (0, "", "")
    read_frame = pd.read_csv if "csv" in name else pd.read_parquet
    assert read_frame(name)["prediction"].tolist() == penguins[1].tolist()


@pytest.mark.parametrize(
    "model", ["cart", "extra-trees", "forest", "boosting", "svm", "linear-svm", "bagging", "adaboost"]
)
def test_accuracy_on_noise_is_one_half(run, model):
    rng = np.random.default_rng(0)
    pd.DataFrame({"x": rng.normal(size=600), "y": rng.integers(2, size=600)}).to_csv("noise.csv", index=False)
    stdout = run("fit noise.csv --target y --model", model)[1]
    assert float(re.search(r"accuracy: (\S+)", stdout)[1]) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("target", "option", "task"),
    [
        ("year", "", "classification"),
        ("year", "--task regression", "regression"),
        ("body_mass_g", "", "regression"),
        ("bill_depth_mm", "", "regression"),
        ("bill_depth_mm", "--task classification", "classification"),
    ],
)
def test_task_is_inferred_from_target_unless_given(run, target, option, task):
    pd.read_csv("penguins.csv").dropna().to_csv("complete.csv", index=False)
    assert f"Task: {task}" in run(f"fit complete.csv --model cart --target {target} {option} --output model")[1]
    assert hasattr(hedgerow.load("model"), "classes_") == (task == "classification")


def test_default_model_is_booster_and_prints_settings(run, penguins):
    assert "Settings: n_estimators=" in run("fit penguins.csv --target species --output model")[1]
    assert isinstance(hedgerow.load("model"), hedgerow.GradientBoostingClassifier)
    assert np.mean(run("predict model penguins.csv")[1].split()[1:] == penguins[1]) > 0.98


def test_options_set_model_parameters(run):
    options = "--set max_depth=2 --set criterion=entropy --set bootstrap=false --drop sex --categorical year"
    assert "Held-out" in run(f"fit penguins.csv --model forest --target SPECIES {options} --output model")[1]
    model = hedgerow.load("model")
    assert (model.max_depth, model.criterion, model.bootstrap) == (2, "entropy", False)
    assert model._model.schema.get_column(5).levels == (2007, 2008, 2009)


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("fit absent.csv --target species", "absent.csv: No such file"),
        ("fit penguins.csv --target kind", "no column 'kind'. It has 'island'"),
        ("fit penguins.csv --target sex", "missing in 11 row"),
        ("fit penguins.csv --target species --set max_depth=-1", "'max_depth'"),
        ("fit penguins.csv --target species --set depth=1", "one of: bootstrap"),
        ("fit penguins.csv --target species --task regression", "data row 1 is 'Adelie'"),
        ("fit penguins.csv --target species --model oak", "invalid choice"),
        ("fit penguins.csv", "--target"),
        ("predict absent penguins.csv", "absent: No such file"),
        ("predict penguins.csv penguins.csv", "not a hedgerow model"),
    ],
)
def test_error_is_one_line_and_preserves_existing_output(run, command_line, message):
    Path("output").write_text("previous contents")
    exit_code, _, stderr = run(command_line, "--output", "output")
    assert exit_code != 0
    assert stderr.count("\n") == 1
    assert message in stderr
    assert Path("output").read_text() == "previous contents"


def test_invalid_output_path_is_rejected(run):
    run("fit penguins.csv --target species --model cart --output model")
    for command_line in (
        "fit penguins.csv --target species --output ./penguins.csv",
        "predict model penguins.csv --output model",
    ):
        assert "also an input" in run(command_line)[2]
    assert "directory that does not exist" in run("predict model penguins.csv --output absent/file")[2]


def test_predict_names_absent_columns_and_counts_unknown_levels(run):
    run("fit penguins.csv --target species --model cart --output model")
    frame = pd.read_csv("penguins.csv")
    frame.replace("Dream", "Atlantis").to_parquet("moved.parquet")
    assert "124 row(s) have a level of 'island'" in run("predict model moved.parquet")[2]
    frame.drop(columns="sex").to_csv("short.csv")
    assert "no column 'sex'" in run("predict model short.csv")[2]


def test_label_that_is_spreadsheet_formula_is_escaped(run):
    labels = ["=1+1", "@SUM(A1)", "-2+3", "-", "-1.5", 'a,"b"']
    pd.DataFrame({"x": range(6), "y": labels}).to_parquet("labels.parquet")
    run("fit labels.parquet --target y --model cart --output model")
    run("predict model labels.parquet --output out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist() == ["'" + label for label in labels[:3]] + labels[3:]


def test_help_imports_no_numerical_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hedgerow", "fit", "--help"], capture_output=True, text=True
    )
    assert "--target" in result.stdout
    assert not re.search("numpy|numba|sklearn|pyarrow", result.stderr)


def test_subcommands_import_plot_and_report_lazily():
    commands = ", ".join(f"hedgerow._cli.{name}" for name in ("fit", "predict", "evaluate", "compare"))
    script = f"import sys, {commands}; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not re.search(r"hedgerow\.(plot|report)", modules)


def test_refit_clears_recorded_target_name(run, penguins):
    run("fit penguins.csv --target species --model cart --output model")
    assert run("evaluate model penguins.csv")[0] == 0
    X = penguins[0].assign(species=penguins[1])
    hedgerow.save(hedgerow.load("model").fit(X.drop(columns="island"), X["island"]), "refitted")
    assert run("evaluate refitted penguins.csv") == run("evaluate refitted penguins.csv --target island")


@pytest.mark.parametrize("options", ["--model c45", "--model cart --set pruning=pep --set missing=surrogate"])
def test_small_tree_is_printed_and_saved(run, options):
    exit_code, stdout, _ = run(f"fit penguins.csv --target species {options} --output model")
    assert exit_code == 0
    assert "before pruning" in stdout
    assert hedgerow.export.to_text(hedgerow.load("model")) in stdout


def test_nested_pruner_parameters_can_be_set(run):
    command_line = "fit penguins.csv --target species --model cart --set pruning__max_leaves=3"
    assert "also set pruning" in run(command_line)[2]
    assert "Leaves: 3 " in run(command_line, "--set", "pruning=opp")[1]


def test_id3_and_c45_errors_suggest_alternative(run):
    assert "C45Classifier" in run("fit penguins.csv --target species --model id3")[2]
    assert "--model cart" in run("fit penguins.csv --target year --model c45 --task regression")[2]


def test_linear_models_print_coefficients(run):
    assert "odds_ratio" in run("fit penguins.csv --target species --model logistic")[1]
    assert "p_value" in run("fit penguins.csv --target year --task regression --model linear")[1]
    assert "--model logistic" in run("fit penguins.csv --target species --model linear")[2]
