"""Saves, logs and loads an MLflow model whose data is one of hedgerow's model files."""

import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow.artifacts
import mlflow.pyfunc
from mlflow.models import Model, infer_signature

from hedgerow import __version__
from hedgerow._serialization.model_file import load, save
from hedgerow._utils.param_validation import require_one_of
from hedgerow.mlflow._requirements import list_default_requirements

_FLAVOR_NAME = "hedgerow"
_LOADER_MODULE = "hedgerow.mlflow"
_MODEL_FILE = Path("data", "model.hedgerow")  # relative to the MLflow model's directory
_PREDICT_METHOD = require_one_of("predict", "predict_proba", "predict_log_proba", "decision_function")


def save_model(
    model: Any,
    path: str | os.PathLike[str],
    *,
    input_example: Any = None,
    signature: Any = None,
    pyfunc_predict_fn: str = "predict",
    pip_requirements: Sequence[str] | str | None = None,
    extra_pip_requirements: Sequence[str] = (),
    metadata: dict[str, Any] | None = None,
    mlflow_model: Any = None,
) -> None:
    """Write `model` as an MLflow model to the new directory `path`.

    Parameters
    ----------
    model : any fitted estimator that `hedgerow.save` accepts
    input_example : data frame or array, optional
        A few rows. They are stored with the model, and give its signature unless `signature` is given.
    signature : mlflow.models.ModelSignature or False, optional
        The types that MLflow enforces. With False there is none.
    pyfunc_predict_fn : {"predict", "predict_proba", "predict_log_proba", "decision_function"}
        The method that ``mlflow.pyfunc`` and MLflow's server call.
    pip_requirements : list of str, or the path of a requirements file, optional
        The default has the installed versions of the main dependencies, the path or URL from which hedgerow was
        installed, and `extra_pip_requirements`.
    metadata, mlflow_model
        As in ``mlflow.pyfunc.save_model``.
    """
    _PREDICT_METHOD.check(pyfunc_predict_fn, "pyfunc_predict_fn", "save_model")
    if not hasattr(model, pyfunc_predict_fn):
        raise ValueError(f"pyfunc_predict_fn={pyfunc_predict_fn!r} is not a method of this {type(model).__name__}.")
    if isinstance(extra_pip_requirements, str):
        raise TypeError(f"extra_pip_requirements must be a list, not the string {extra_pip_requirements!r}.")
    if pip_requirements is None:
        pip_requirements = [*list_default_requirements(), *extra_pip_requirements]
    elif extra_pip_requirements:
        raise ValueError("Give only one of pip_requirements and extra_pip_requirements.")
    with tempfile.TemporaryDirectory() as directory:
        model_file = Path(directory, _MODEL_FILE.name)
        save(model, model_file)
        if signature is None and input_example is not None:
            signature = infer_signature(input_example, getattr(model, pyfunc_predict_fn)(input_example))
        mlflow_model = mlflow_model or Model()
        mlflow_model.add_flavor(_FLAVOR_NAME, hedgerow_version=__version__, data=_MODEL_FILE.as_posix())
        mlflow_model.signature = signature or None
        mlflow.pyfunc.save_model(
            os.fspath(path),
            loader_module=_LOADER_MODULE,
            data_path=os.fspath(model_file),
            mlflow_model=mlflow_model,
            input_example=input_example,
            pip_requirements=pip_requirements,
            metadata=metadata,
            model_config={"pyfunc_predict_fn": pyfunc_predict_fn},
        )


def log_model(model: Any, name: str | None = None, **options: Any) -> Any:
    """Log `model` under `name` in the active MLflow run, and return its ``ModelInfo``.

    `options` are those of `save_model`, and those of ``mlflow.models.Model.log``, such as ``registered_model_name``,
    ``params``, ``tags`` and ``step``.
    """
    return Model.log(artifact_path=None, flavor=sys.modules[_LOADER_MODULE], name=name, model=model, **options)


def load_model(model_uri: str | os.PathLike[str]) -> Any:
    """Return the estimator at `model_uri`: a directory, or a URI such as ``models:/NAME/VERSION``.

    Only its model file is read, with `hedgerow.load`. So no code in the MLflow model is run.
    """
    with tempfile.TemporaryDirectory() as directory:
        model_directory = mlflow.artifacts.download_artifacts(os.fspath(model_uri), dst_path=directory)
        model_file = Path(model_directory, _MODEL_FILE)
        if not model_file.is_file():
            raise ValueError(f"{model_uri} has no {_MODEL_FILE.as_posix()}, so hedgerow.mlflow did not save it.")
        return load(model_file)


@dataclass(frozen=True)
class _PyfuncModel:
    """The interface that ``mlflow.pyfunc`` calls."""

    model: Any
    method_name: str

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        return getattr(self.model, self.method_name)(model_input)

    def get_raw_model(self) -> Any:
        return self.model


def _load_pyfunc(path: str, model_config: dict[str, Any]) -> _PyfuncModel:
    """Return the model in the model file at `path`, for ``mlflow.pyfunc.load_model``."""
    method_name = model_config["pyfunc_predict_fn"]
    _PREDICT_METHOD.check(method_name, "pyfunc_predict_fn", "load_model")
    return _PyfuncModel(load(path), method_name)
