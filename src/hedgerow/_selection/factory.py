"""Creates an estimator from the name of its family."""

from typing import Any

import hedgerow.ensemble as ensemble
import hedgerow.linear_model as linear_model
import hedgerow.svm as svm
import hedgerow.tree as tree
from hedgerow._base.estimator import Estimator
from hedgerow._loss.losses import select_tweedie_loss
from hedgerow._registry import FIT_MODELS

# These packages export lazily, so only the module of the requested class is imported.
_PACKAGE_BY_CLASS_NAME = {
    class_name: package for package in (ensemble, linear_model, svm, tree) for class_name in package.__all__
}


def get_class_name(family: str, task: str) -> str | None:
    """Return the name of the estimator of `family` for `task`, or None if the family does not support the task."""
    return FIT_MODELS[family].regressor if task == "regression" else FIT_MODELS[family].classifier


def make_estimator(family: str, task: str, **params: Any) -> Estimator | None:
    """Return the estimator of `family` for `task` with those `params` that it has, or None if there is none."""
    class_name = get_class_name(family, task)
    return None if class_name is None else _instantiate_class(class_name, params)


def make_deviance_estimator(family: str, power: float, **params: Any) -> Estimator | None:
    """Return the regressor of `family` that minimizes the Tweedie deviance of `power` under a log link, or None.

    It takes those `params` that it has.
    """
    loss = select_tweedie_loss(power).name
    if loss == "tweedie":
        params["power"] = power
    if family == "linear":
        return make_estimator(loss, "regression", **params)
    return make_estimator(family, "regression", loss=loss, **params) if family == "boosting" else None


def _instantiate_class(class_name: str, params: dict[str, Any]) -> Estimator:
    estimator = getattr(_PACKAGE_BY_CLASS_NAME[class_name], class_name)()
    valid_names = estimator.get_params()
    return estimator.set_params(**{name: value for name, value in params.items() if name in valid_names})
