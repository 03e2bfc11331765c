"""A short command spends most of its time on imports, so it must not import what it does not need."""

import subprocess
import sys
from pathlib import Path

import pytest

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"
LIST_MODULES_SCRIPT = """
import sys
from hedgerow._cli.main import main
assert main(sys.argv[1:]) == 0
print(*sys.modules, file=sys.stderr)
import pandas
"""
SLOW_MODULES = {"pandas", "sklearn.metrics", "scipy.stats", "scipy.optimize", "hedgerow.explain", "hedgerow.svm._model"}


def list_imported_modules(*arguments):
    command = [sys.executable, "-c", LIST_MODULES_SCRIPT, *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


@pytest.mark.slow
def test_fit_and_predict_import_no_slow_module(tmp_path):
    model_path = tmp_path / "model"
    fit_options = ["--target", "species", "--set", "n_estimators=2", "--output", model_path]
    fit_modules = list_imported_modules("fit", PENGUINS_PATH, *fit_options)
    predict_modules = list_imported_modules("predict", model_path, PENGUINS_PATH)
    assert "hedgerow._boosting.model" in fit_modules & predict_modules
    assert not fit_modules & SLOW_MODULES
    assert not predict_modules & {*SLOW_MODULES, "hedgerow.linear_model._model", "hedgerow.tree._cart"}
