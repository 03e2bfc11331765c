"""Logging to and loading from a local MLflow store."""

import importlib
import json
import re
import sys
from importlib import metadata

import numpy as np
import pytest

import hedgerow
from tests.conftest import ROOT
from tests.wrapped_models import fit_wrapper, make_test_rows

# MLflow warns of its own deprecations, and about integer columns in an example.
pytestmark = pytest.mark.filterwarnings("ignore:::mlflow", "ignore:Hint. Inferred schema contains integer")


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    """MLflow, with telemetry off and a new store in `tmp_path`."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")  # mlflow-skinny has no SQL store
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    importlib.import_module("hedgerow.mlflow")
    return sys.modules["mlflow"]


@pytest.mark.usefixtures("mlflow")
def test_the_guide_logs_registers_and_loads_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "mlflow.md").read_text("utf-8"), re.DOTALL)
    variables = {}
    exec(code, variables)
    model, X, info = variables["model"], variables["X"], variables["info"]
    np.testing.assert_array_equal(variables["loaded"].predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(variables["predictions"], model.predict(X))
    assert set(info.flavors) == {"hedgerow", "python_function"}
    assert info.signature.inputs.input_names() == list(X)
    assert not list(tmp_path.rglob("*.pkl"))


def test_a_wrapper_serves_its_probabilities(mlflow, tmp_path):
    model = fit_wrapper("nested")
    X = make_test_rows()
    hedgerow.mlflow.save_model(model, tmp_path / "model", pyfunc_predict_fn="predict_proba")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    np.testing.assert_array_equal(served.predict(X), model.predict_proba(X))
    assert type(served.get_raw_model()) is type(model)
    np.testing.assert_array_equal(hedgerow.mlflow.load_model(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.usefixtures("mlflow")
@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        (None, []),
        ({"url": "file:///clone", "dir_info": {}}, ["hedgerow @ file:///clone"]),
        ({"url": "file:///clone", "vcs_info": {"vcs": "git", "commit_id": "a1"}}, ["hedgerow @ git+file:///clone@a1"]),
    ],
)
def test_the_requirements_name_hedgerow_only_with_its_source(origin, expected, tmp_path, monkeypatch):
    from hedgerow.mlflow._requirements import list_default_requirements

    (tmp_path / "hedgerow-0.1.0.dist-info").mkdir()
    if origin:
        (tmp_path / "hedgerow-0.1.0.dist-info" / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    requirements = list_default_requirements()
    assert [line for line in requirements if "hedgerow" in line] == expected
    assert f"numba=={metadata.version('numba')}" in requirements


@pytest.mark.usefixtures("mlflow")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pyfunc_predict_fn": "fit"}, "pyfunc_predict_fn"),
        ({"pyfunc_predict_fn": "predict_proba"}, "not a method of this Ridge"),
        ({"pip_requirements": [], "extra_pip_requirements": ["polars"]}, "only one of"),
        ({}, "not fitted"),
    ],
)
def test_invalid_arguments_leave_no_directory(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        hedgerow.mlflow.save_model(hedgerow.Ridge(), tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


@pytest.mark.usefixtures("mlflow")
def test_another_flavor_is_rejected(tmp_path):
    (tmp_path / "MLmodel").write_text("flavors: {}")
    with pytest.raises(ValueError, match="did not save it"):
        hedgerow.mlflow.load_model(tmp_path)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    monkeypatch.delitem(sys.modules, "hedgerow.mlflow", raising=False)
    with pytest.raises(ModuleNotFoundError, match=re.escape('pip install ".[mlflow]"')):
        importlib.import_module("hedgerow.mlflow")
