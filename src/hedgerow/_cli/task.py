"""Infers the task of `fit` or `compare`, from the options that imply one or else from the target."""

import argparse

from hedgerow._cli.assignments import get_assigned_value
from hedgerow._cli.columns import TrainingColumns
from hedgerow._registry import GLM_POWERS, METRICS, RANKER
from hedgerow._selection.task import check_target, infer_task

_REGRESSION_LOSSES = ("squared_error", "absolute_error", "huber", "quantile", *GLM_POWERS)


def infer_command_task(
    columns: TrainingColumns, options: argparse.Namespace, row_count: int | None = None
) -> tuple[str, str]:
    """Return the task and its reason as `infer_task` does, except that `options` may imply regression.

    Counts and relevance grades have few distinct values, which `infer_task` would take for classes.
    """
    name = columns.target_name
    flag = _find_regression_flag(options)
    if flag is None:
        return infer_task(columns.y, name, columns.requested_task, row_count)
    if columns.requested_task == "classification" or check_target(columns.y, name).kind != "number":
        advice = " Two classes can have an --offset." if options.exposure else ""
        raise ValueError(
            f"{flag} is not defined for classification. It needs a numeric target, but {name!r} is read as "
            f"classes.{advice}"
        )
    return "regression", f"because of {flag}."


def _find_regression_flag(options: argparse.Namespace) -> str | None:
    """Return the text of an argument in `options` that applies only to a numeric target, or None."""
    if getattr(options, "model", None) in (*GLM_POWERS, RANKER):
        return f"--model {options.model}"
    if (metric := getattr(options, "metric", None)) and METRICS[metric].task == "regression":
        return f"--metric {metric}"
    if (loss := get_assigned_value(options, "loss")) in _REGRESSION_LOSSES:
        return f"--set loss={loss}"
    if options.exposure:
        return "--exposure"
    if options.power is not None:
        return "--power"
    scoring = str(get_assigned_value(options, "scoring"))
    return f"--set scoring={scoring}" if scoring.endswith("_deviance") else None
