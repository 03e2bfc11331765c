"""Converts one fold of a `CalibratedClassifierCV` to JSON-compatible data and back. The keys are part of the format."""

from typing import Any

import numpy as np
from sklearn.calibration import _CalibratedClassifier, _SigmoidCalibration, _TemperatureScaling
from sklearn.isotonic import IsotonicRegression

from hedgerow._jit.typing import Array
from hedgerow._serialization.validation import JsonDict, check_finite_array, require, require_known


def write_calibrated_fold(fold: _CalibratedClassifier) -> JsonDict:
    """Return the calibration method of `fold`, and the coefficients of each of its calibrators."""
    coefficients = [np.array(_list_coefficients(item, fold.method), np.float64) for item in fold.calibrators]
    return {"method": fold.method, "calibrators": coefficients}


def _list_coefficients(calibrator: Any, method: str) -> list[Any]:
    if method == "sigmoid":
        return [calibrator.a_, calibrator.b_]
    if method == "isotonic":
        return [calibrator.X_thresholds_, calibrator.y_thresholds_]
    return [calibrator.beta_]


def read_calibrated_fold(data: JsonDict, member: Any, classes: Array) -> _CalibratedClassifier:
    """Return the validated fold in `data`, which calibrates `member` to the probabilities of `classes`."""
    method = data["method"]
    require_known(method, _READERS, "calibration method")
    class_count = len(member.classes_)
    if method == "temperature":  # the member's classes may be the indices of `classes`
        require(class_count == len(classes), "a member's class")
    else:
        require(np.isin(member.classes_, classes), "a member's class")
    expected_count = 1 if method == "temperature" or class_count == 2 else class_count
    require(len(data["calibrators"]) == expected_count, "the number of calibrators")
    calibrators = list(map(_READERS[method], data["calibrators"]))
    return _CalibratedClassifier(member, calibrators, classes=classes, method=method)


def _read_sigmoid(coefficients: Array) -> _SigmoidCalibration:
    calibrator = _SigmoidCalibration()
    calibrator.a_, calibrator.b_ = check_finite_array(coefficients, (2,), "a calibrator")
    return calibrator


def _read_isotonic(coefficients: Array) -> IsotonicRegression:
    """Restore the calibrator as unpickling does. Refitting it to its own points might pool or round some."""
    scores, probabilities = check_finite_array(coefficients, (2, coefficients.shape[-1]), "a calibrator")
    require(len(scores) > 0 and (np.diff(scores) > 0).all(), "a calibrator")
    calibrator = IsotonicRegression(out_of_bounds="clip")
    fitted_state = {
        "X_thresholds_": scores,
        "y_thresholds_": probabilities,
        "X_min_": scores[0],
        "X_max_": scores[-1],
        "increasing_": True,
    }
    calibrator.__setstate__(calibrator.__getstate__() | fitted_state)
    return calibrator


def _read_temperature(coefficients: Array) -> _TemperatureScaling:
    calibrator = _TemperatureScaling()
    [calibrator.beta_] = check_finite_array(coefficients, (1,), "a calibrator")
    return calibrator


_READERS = {"sigmoid": _read_sigmoid, "isotonic": _read_isotonic, "temperature": _read_temperature}
