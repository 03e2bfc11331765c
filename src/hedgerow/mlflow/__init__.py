"""An MLflow model flavor that stores hedgerow's model file, so that nothing is pickled."""

from hedgerow._utils.optional_imports import import_optional

import_optional("mlflow", "mlflow")
import_optional("pandas", "mlflow")  # mlflow-skinny does not install it, and mlflow.pyfunc needs it

from hedgerow.mlflow._flavor import _load_pyfunc as _load_pyfunc  # noqa: E402  # MLflow calls it by this name
from hedgerow.mlflow._flavor import load_model, log_model, save_model  # noqa: E402

__all__ = ["load_model", "log_model", "save_model"]
