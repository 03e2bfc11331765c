"""The entry point of ONNX export. The onnx package is imported only when it is called."""

from typing import Any

from hedgerow._base.estimator import get_fitted_model
from hedgerow._utils.optional_imports import import_optional
from hedgerow._wrappers.adapter import to_estimator


def to_onnx(model: Any) -> Any:
    """Return an ``onnx.ModelProto`` that maps the raw columns to each row's ``prediction`` and ``probabilities``.

    It has one input for each column, with the column's name: strings for text, and otherwise float64, with dates as
    seconds since 1970 and times of day as seconds since midnight. NaN is a missing value, and so is an empty string
    unless it is a level. A model fitted on a numeric array has the single input ``X``. `onnx_inputs` converts a table
    to these inputs.

    `model` may be inside scikit-learn's calibration, threshold, target transformation, voting or search estimators.
    """
    estimator = to_estimator(model, "to_onnx")
    get_fitted_model(estimator, "to_onnx")
    import_optional("onnx", "onnx")
    from hedgerow.export._onnx_backend import build_onnx_model

    return build_onnx_model(estimator)
