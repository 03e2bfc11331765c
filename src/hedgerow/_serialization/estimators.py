"""Converts an estimator and its model to JSON-compatible data and back. The keys are part of the file format."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import hedgerow
from hedgerow._base.estimator import Estimator
from hedgerow._base.fitted_model import FittedModel
from hedgerow._serialization.origin import check_origin
from hedgerow._serialization.schema import read_schema, write_schema
from hedgerow._serialization.validation import JsonDict, require, require_known
from hedgerow._utils.param_validation import is_integer

type _Codec = tuple[Callable[..., JsonDict], Callable[..., FittedModel]]


def write_estimator(estimator: Estimator, is_fitted: bool) -> JsonDict:
    """Return the class and parameters of `estimator` and, if `is_fitted`, its model."""
    name = type(estimator).__name__
    if _find_estimator_class(name) is not type(estimator):
        raise TypeError(f"Only hedgerow's own estimators can be saved, and this {name} is not one. Use pickle.")
    parameters = estimator.get_params(deep=False)
    for function_parameter in ("loss", "scoring"):  # only `fit` calls these, and a file holds no code
        if callable(parameters.get(function_parameter)):
            from hedgerow._boosting.parameters import OMITTED_FUNCTION

            parameters[function_parameter] = OMITTED_FUNCTION
    if name.endswith("CV") and not (parameters["cv"] is None or is_integer(parameters["cv"])):
        parameters["cv"] = f"<{type(estimator.cv).__name__}>"  # only `fit` uses the splits, which may be code
    if parameters.get("pruning") is not None:
        parameters["pruning"] = _write_pruner(parameters["pruning"])
    if parameters.get("estimator") is not None:
        parameters["estimator"] = write_estimator(parameters["estimator"], is_fitted=False)
    if parameters.get("estimators") is not None:
        parameters["estimators"] = [
            (member_name, write_estimator(member, is_fitted=False)) for member_name, member in parameters["estimators"]
        ]
    data = {"estimator": name, "parameters": parameters}
    if is_fitted:
        data["model"] = _write_model(estimator._model)
        data["origin"] = dict(estimator._origin)
    return data


def read_estimator(data: JsonDict, is_fitted: bool = True) -> Estimator:
    """Return the estimator in `data` and, if `is_fitted`, give it its validated model."""
    estimator_class = _find_estimator_class(data["estimator"])
    if estimator_class is None:
        raise ValueError(f"it holds a {data['estimator']!r}, which may need a later hedgerow")
    parameters = data["parameters"]
    if isinstance(parameters.get("pruning"), dict):
        parameters["pruning"] = _read_pruner(parameters["pruning"])
    if parameters.get("estimator") is not None:
        parameters["estimator"] = read_estimator(parameters["estimator"], is_fitted=False)
    if parameters.get("estimators") is not None:
        parameters["estimators"] = [
            (member_name, read_estimator(member, is_fitted=False)) for member_name, member in parameters["estimators"]
        ]
    estimator = estimator_class(**parameters)
    if is_fitted:
        estimator._fitted = _read_model(data["model"], estimator)
        origin = dict(data.get("origin", {}))
        check_origin(origin)
        estimator._origin = origin
    return estimator


def _write_pruner(pruner: Any) -> Any:
    """Return the name and the parameters of a registered `pruner`. Any other value, such as a name, is unchanged."""
    from hedgerow.tree._pruning.registry import PRUNERS

    for name, pruner_class in PRUNERS.items():
        if type(pruner) is pruner_class:
            return {"name": name, "parameters": pruner.get_params(deep=False)}
    return pruner


def _read_pruner(data: JsonDict) -> Any:
    from hedgerow.tree._pruning.registry import PRUNERS

    require_known(data["name"], PRUNERS, "pruner")
    return PRUNERS[data["name"]](**data["parameters"])


def _find_estimator_class(name: str) -> type[Estimator] | None:
    """Return the public estimator class called `name`, or None if there is none."""
    candidate = getattr(hedgerow, name) if name in hedgerow.__all__ else None
    return candidate if isinstance(candidate, type) and issubclass(candidate, Estimator) else None


@cache
def _import_codec(model_class: type) -> _Codec:
    """Return the writer and the reader of `model_class`. Only its own model family is imported."""
    match model_class.__name__:
        case "TreeModel":
            from hedgerow._serialization.trees import read_tree_model, write_tree_model

            return write_tree_model, read_tree_model
        case "ForestModel":
            from hedgerow._serialization.forests import read_forest_model, write_forest_model

            return write_forest_model, read_forest_model
        case "BoostingModel":
            from hedgerow._serialization.boosting import read_boosting_model, write_boosting_model

            return write_boosting_model, read_boosting_model
        case "LinearModel":
            from hedgerow._serialization.linear_models import read_linear_model, write_linear_model

            return write_linear_model, read_linear_model
        case "KernelModel":
            from hedgerow._serialization.svm import read_kernel_model, write_kernel_model

            return write_kernel_model, read_kernel_model
        case "BaggingModel" | "AdaBoostModel":
            from hedgerow._serialization.ensembles import read_ensemble_model, write_ensemble_model

            return (
                partial(write_ensemble_model, write_estimator=write_estimator),
                partial(read_ensemble_model, model_class=model_class, read_estimator=read_estimator),
            )
        case "BlendModel":
            from hedgerow._serialization.blends import read_blend_model, write_blend_model

            return (
                partial(write_blend_model, write_estimator=write_estimator),
                partial(read_blend_model, read_estimator=read_estimator),
            )
    raise TypeError(f"A {model_class.__name__} has no model file format. Use pickle.")


def _write_model(model: FittedModel) -> JsonDict:
    write, _ = _import_codec(type(model))
    return {"schema": write_schema(model.schema), "classes": model.classes} | write(model)


def _read_model(data: JsonDict, estimator: Estimator) -> FittedModel:
    classes = list(data["classes"])
    require(all(isinstance(labels, np.ndarray) and labels.ndim == 1 and len(labels) for labels in classes), "a class")
    max_output_count = len(classes) if estimator._model_class.__name__ in ("TreeModel", "ForestModel") else 1
    require(bool(classes) == is_classifier(estimator) and len(classes) <= max_output_count, "the number of outputs")
    _, read = _import_codec(estimator._model_class)
    return read(data, read_schema(data["schema"]), classes)
