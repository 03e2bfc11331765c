"""Fixtures and settings that all the tests share."""

import gc
import os
import signal
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

from hedgerow._cli.main import main

ROOT = Path(__file__).parents[1]

os.environ["MPLBACKEND"] = "Agg"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

# There is no deadline, because a test's first example may compile kernels.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests of distributed training as slow."""
    for item in items:
        if item.path.parent == ROOT / "tests" / "dask":
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def penguins():
    """The features and the target of the penguins dataset."""
    frame = pd.read_csv(ROOT / "examples" / "penguins.csv")
    return frame.drop(columns="species"), frame["species"]


@pytest.fixture
def datasets():
    """The directory of real datasets, which is outside the repository."""
    return get_data_directory("datasets")


@pytest.fixture
def reference():
    """The directory of small datasets with the results of Weka, rpart and two textbooks, outside the repository."""
    return get_data_directory("reference")


def get_data_directory(name):
    """Return the shared data directory `name`. If it does not exist, skip the test, or fail it in CI."""
    directory = ROOT.parent / "shared" / name
    if not directory.is_dir():
        message = f"The data directory {directory} does not exist."
        if os.environ.get("CI"):
            pytest.fail(message)
        pytest.skip(message)
    return directory


@pytest.fixture(autouse=True, scope="session")
def _restore_sigint_handler():
    """A shell starts background jobs with SIGINT ignored, so the tests that interrupt a fit would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """A function that runs the CLI in a temporary directory, and returns its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_cli(command_line, *extra_arguments):
        try:
            exit_code = main([*command_line.split(), *map(str, extra_arguments)])
        except SystemExit as error:
            exit_code = error.code
        gc.unfreeze()  # The CLI calls gc.freeze, which would make Hypothesis report its generator as unreferenced.
        return exit_code, *capsys.readouterr()

    return run_cli
