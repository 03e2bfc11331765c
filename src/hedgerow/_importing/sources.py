"""Identifies the library that a model or a file comes from, and calls its importer."""

import os
import re
from pathlib import Path
from typing import Any

from hedgerow._base.estimator import Estimator
from hedgerow._importing.columns import ColumnSample
from hedgerow._importing.errors import ModelImportError
from hedgerow._serialization.estimators import read_estimator, write_estimator
from hedgerow._serialization.model_file import ModelFileError, load_estimator

_HEADER_SIZE = 64
_HEADER_BY_LIBRARY = {"LightGBM": re.compile(rb"tree\r?\n"), "XGBoost": re.compile(rb"\s*\{")}
_PICKLE_HEADER = re.compile(rb"\x80[\x02-\x05]")


def import_model(source: Any, X: Any = None) -> Any:
    """Convert a tree model of LightGBM, XGBoost or scikit-learn to a fitted estimator with the same predictions.

    Parameters
    ----------
    source : fitted model or path
        A Booster or a scikit-learn estimator of LightGBM or XGBoost, or the path of a file that their ``save_model``
        wrote. Or one of scikit-learn's decision trees, random forests, extra trees and gradient boosters. A file is
        read without the library that wrote it, and is never unpickled.
    X : table, optional
        Rows of the training table, with its columns in their order. It supplies what `source` may not record: the
        exact column names, which columns are boolean, and the levels of categorical columns.

    Raises
    ------
    ValueError
        If hedgerow cannot represent the model, or needs `X`. The message names the cause.
    ModelFileError
        If the file is damaged, or is not a model of LightGBM or XGBoost.
    """
    sample = None if X is None else ColumnSample.from_input(X)
    if isinstance(source, str | os.PathLike):
        return _import_file(source, sample)
    return _validate_estimator(_import_object(source, sample))


def load_or_import_model(path: str | os.PathLike[str]) -> Any:
    """Return the estimator in the file at `path`, which hedgerow, LightGBM or XGBoost wrote."""
    return load_estimator(path) if _identify_library(path) is None else import_model(path)


def _identify_library(path: str | os.PathLike[str]) -> str | None:
    """Return "LightGBM" or "XGBoost" if the file at `path` starts as their models do. Reject a pickle."""
    with open(path, "rb") as file:
        header = file.read(_HEADER_SIZE)
    if _PICKLE_HEADER.match(header):
        raise ModelFileError(
            f"{os.fspath(path)} is a pickle, which hedgerow does not open because loading one can run any code. If you "
            "trust it, load it in Python, pass the model to hedgerow.import_model, and save the result."
        )
    return next((library for library, pattern in _HEADER_BY_LIBRARY.items() if pattern.match(header)), None)


def _import_object(source: Any, sample: ColumnSample | None) -> Estimator:
    from hedgerow._importing.lightgbm_models import import_lightgbm_object
    from hedgerow._importing.xgboost_models import import_xgboost_object

    # By the library and the name of a base class, so that neither library has to be imported.
    importers = {
        ("lightgbm", "Booster"): import_lightgbm_object,
        ("lightgbm", "LGBMModel"): import_lightgbm_object,
        ("xgboost", "Booster"): import_xgboost_object,
        ("xgboost", "XGBModel"): import_xgboost_object,
    }
    for base_class in type(source).__mro__:
        library = base_class.__module__.partition(".")[0]
        if import_object := importers.get((library, base_class.__name__)):
            return import_object(source, sample)
    from hedgerow._importing.sklearn_models import import_sklearn_estimator  # sklearn.ensemble is slow to import

    if (estimator := import_sklearn_estimator(source, sample)) is not None:
        return estimator
    advice = ""
    if isinstance(source, Estimator):
        advice = " It is hedgerow's already."
    elif hasattr(source, "best_estimator_"):
        advice = " Pass its best_estimator_."
    elif hasattr(source, "named_steps"):
        advice = " Pass its last step, and give the result the transformed columns."
    raise TypeError(
        "import_model takes a model or a model file of LightGBM or XGBoost, or a decision tree, forest or gradient "
        f"booster of scikit-learn, not a {type(source).__name__}.{advice}"
    )


def _import_file(path: str | os.PathLike[str], sample: ColumnSample | None) -> Estimator:
    # These import gradient boosting, which loading another kind of model does not need.
    from hedgerow._importing.lightgbm_models import import_lightgbm_file
    from hedgerow._importing.xgboost_models import import_xgboost_file

    importers = {"LightGBM": import_lightgbm_file, "XGBoost": import_xgboost_file}
    library = _identify_library(path)
    if library is None:
        raise ModelFileError(
            f"{os.fspath(path)} is not LightGBM's text format, or XGBoost's JSON or UBJSON format. Write one with the "
            "library's save_model. For a hedgerow model, use hedgerow.load."
        )
    contents = Path(path).read_bytes()
    try:
        return _validate_estimator(importers[library](contents, sample))
    except ModelImportError:
        raise
    except Exception as error:  # damage surfaces as many kinds of error from the parsers and from NumPy
        reason = str(error).partition("\n")[0] if type(error) is ValueError else "it cannot be decoded"
        raise ModelFileError(
            f"{os.fspath(path)} is damaged or was not written by {library}'s save_model: {reason}."
        ) from error


def _validate_estimator(estimator: Estimator) -> Estimator:
    """Return `estimator` after the checks of a model file's reader, because kernels check no bounds."""
    return read_estimator(write_estimator(estimator, is_fitted=True))
