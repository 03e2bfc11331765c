"""Converts the parameters of scikit-learn's wrappers to JSON-compatible data and back.

Each value becomes an object whose ``type`` says how to read it. A class or a function is stored by name, and only the
names in this module's tables are read. The keys are part of the file format.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from inspect import signature
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer

from hedgerow._base.estimator import Estimator
from hedgerow._serialization.document import is_storable
from hedgerow._serialization.estimators import read_estimator, write_estimator
from hedgerow._serialization.validation import JsonDict, require_known
from hedgerow._wrappers.structure import INVERSE_FUNCTIONS, WRAPPER_CLASSES
from hedgerow.tree._pruning.registry import PRUNERS


class Placeholder(Enum):
    """Replaces a value that only `fit` reads, if it holds code. No parameter accepts it, so a refit raises an error."""

    NOT_SAVED = "not saved"

    def __repr__(self) -> str:
        return "<not saved>"


_SPLITTER_NAMES = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)
# Each of these stores the arguments of its constructor as attributes of the same names.
_CLASSES: dict[str, type] = {
    item.__name__: item
    for item in (
        *WRAPPER_CLASSES,
        FunctionTransformer,
        *(getattr(model_selection, name) for name in _SPLITTER_NAMES),
        *PRUNERS.values(),
    )
}
_FUNCTIONS = {
    function.__name__: function
    for function in (np.log, np.log1p, np.log2, np.log10, np.sqrt, *INVERSE_FUNCTIONS.values())
    if function is not None
}
_SEQUENCE_TYPES = {"list": list, "tuple": tuple}
_ESTIMATOR_PARAMETERS = ("estimator", "estimators", "regressor")  # a wrapper's tags and methods depend on these


@dataclass(frozen=True)
class ParameterWriter:
    """Writes the parameters of one wrapper. A parameter that is one of its fitted members refers to that by index."""

    members: dict[int, Any]  # those that no parameter refers to yet, by index
    write_fitted: Callable[[Any], JsonDict]

    def write_parameters(self, instance: Any) -> JsonDict:
        """Return the constructor arguments of `instance`, by name."""
        parameters = {}
        for name in signature(type(instance)).parameters:
            write = self._write_value if name in _ESTIMATOR_PARAMETERS else self.write_or_omit
            parameters[name] = write(getattr(instance, name))
        return parameters

    def write_or_omit(self, value: Any) -> JsonDict:
        """Return `value` as data or, if a model file cannot hold it, a placeholder."""
        try:
            data = self._write_value(value)
        except TypeError:  # it contains a subclass of one of hedgerow's estimators
            return {"type": "omitted"}
        return data if is_storable(data) else {"type": "omitted"}

    def _write_value(self, value: Any) -> JsonDict:
        for index, member in self.members.items():
            if value is member:
                del self.members[index]
                return {"type": "member", "index": index}
        class_name = type(value).__name__
        if type(value) is FrozenEstimator:
            return {"type": "fitted", "value": self.write_fitted(value)}
        if isinstance(value, Estimator):
            return {"type": "estimator", "value": write_estimator(value, is_fitted=False)}
        if _CLASSES.get(class_name) is type(value):
            return {"type": "instance", "class": class_name, "parameters": self.write_parameters(value)}
        if isinstance(value, np.ufunc) and value in _FUNCTIONS.values():
            return {"type": "function", "name": value.__name__}
        if type(value) in _SEQUENCE_TYPES.values():
            return {"type": class_name, "items": list(map(self._write_value, value))}
        if isinstance(value, dict):
            return {"type": "dict", "keys": list(value), "items": list(map(self._write_value, value.values()))}
        return {"type": "constant", "value": value}


@dataclass(frozen=True)
class ParameterReader:
    """Reads what a `ParameterWriter` wrote. A member is referred to at most once, so the result is a tree."""

    members: dict[int, Any]
    read_fitted: Callable[[JsonDict], Any]

    def read_instance(self, class_name: str, parameters: JsonDict) -> Any:
        """Return an unfitted instance of the class called `class_name`, with the written `parameters`."""
        require_known(class_name, _CLASSES, "class")
        return _CLASSES[class_name](**{name: self.read_value(data) for name, data in parameters.items()})

    def read_value(self, data: JsonDict) -> Any:
        """Return the value that `data` describes."""
        match data["type"]:
            case "constant":
                return data["value"]
            case "omitted":
                return Placeholder.NOT_SAVED
            case "member":
                return self.members.pop(data["index"])
            case "fitted":
                return self.read_fitted(data["value"])
            case "estimator":
                return read_estimator(data["value"], is_fitted=False)
            case "instance":
                return self.read_instance(data["class"], data["parameters"])
            case "function":
                require_known(data["name"], _FUNCTIONS, "function")
                return _FUNCTIONS[data["name"]]
            case "dict":
                return dict(zip(data["keys"], map(self.read_value, data["items"]), strict=True))
        require_known(data["type"], _SEQUENCE_TYPES, "parameter type")
        return _SEQUENCE_TYPES[data["type"]](map(self.read_value, data["items"]))
