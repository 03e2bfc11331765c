"""Chooses the task, the metric and the loss of a comparison, from its target and its arguments."""

from typing import Any

from hedgerow._analysis.prediction_spec import PredictionSpec
from hedgerow._loss.links import LOG, LOGIT
from hedgerow._registry import DEVIANCE_POWERS, METRICS
from hedgerow._selection.task import check_target, infer_task

_DEFAULT_METRICS = {"classification": "log-loss", "regression": "rmse"}


def resolve_metric(metric: str | None, power: float | None) -> str | None:
    """Return `metric`, or the Tweedie deviance if `power` is given."""
    if power is None:
        return metric
    if metric not in (None, "tweedie-deviance"):
        raise ValueError(f"power is for the metric tweedie-deviance, but the metric is {metric}.")
    return "tweedie-deviance"


def choose_deviance(y: Any) -> str:
    """Return the default metric for a numeric `y` that has an exposure: Poisson's for counts, and else Tweedie's."""
    return "tweedie-deviance" if (check_target(y, "y").to_numbers() % 1).any() else "poisson-deviance"


def choose_metric(
    y: Any, task: str | None, metric: str | None, power: float | None, has_exposure: bool
) -> tuple[str, str, PredictionSpec]:
    """Return the task, the metric, and the kind of prediction to fit, given those arguments of `compare`."""
    metric = resolve_metric(metric, power)
    has_log_link = has_exposure or metric in DEVIANCE_POWERS
    if has_log_link and check_target(y, "y").kind in ("number", "boolean"):
        task = task or "regression"  # counts have few distinct values, which would be taken for classes
    task, _ = infer_task(y, "y", task)
    if has_exposure and task != "regression":
        raise ValueError("exposure_column multiplies a predicted count or amount. For classes, use offset_column.")
    if has_exposure and metric is None:
        metric = choose_deviance(y)
    metric = metric or _DEFAULT_METRICS[task]
    if METRICS[metric].task != task:
        raise ValueError(f"The metric {metric} is not defined for {task}.")
    if has_log_link:
        return task, metric, PredictionSpec(link=LOG, power=power or DEVIANCE_POWERS.get(metric, 1.0))
    return task, metric, PredictionSpec(link=LOGIT) if task == "classification" else PredictionSpec()
