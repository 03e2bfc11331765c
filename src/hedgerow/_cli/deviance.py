"""Applies the ``--metric`` and ``--power`` options of `evaluate`."""

import argparse
from dataclasses import replace

from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._base.estimator import Estimator
from hedgerow._registry import DEVIANCE_POWERS, get_deviance_name
from hedgerow._selection.metric_choice import resolve_metric


def choose_power(model: Estimator, options: argparse.Namespace) -> float | None:
    """Return the Tweedie power of the deviance that `options` request for `model`, or None if they request none."""
    metric = resolve_metric(options.metric, options.power)
    if metric is None:
        return None
    spec = get_prediction_spec(model)
    if model._model.classes or spec.quantiles or spec.ndcg_at:
        raise ValueError(f"The metric {metric} needs a regressor that predicts a mean.")
    if options.power is not None:
        if options.power < 1:
            raise ValueError(f"--power must be at least 1, but it is {options.power:g}.")
        return options.power
    return spec.power if spec.power and get_deviance_name(spec.power) == metric else DEVIANCE_POWERS[metric]


def apply_power(evaluation: Evaluation, power: float | None) -> Evaluation:
    """Return `evaluation` with the deviance of `power` among its metrics, or unchanged if `power` is None."""
    if power is None:
        return evaluation
    evaluation = replace(evaluation, spec=replace(evaluation.spec, power=power))
    if messages := describe_undefined_deviance(evaluation):
        raise ValueError(messages[0])
    return evaluation


def describe_undefined_deviance(evaluation: Evaluation) -> list[str]:
    """Return a message if `evaluation` has a power, and rows outside the domain of that deviance."""
    power = evaluation.spec.power
    if power is None or get_deviance_name(power) in evaluation.compute_metrics():
        return []
    requirement = "positive" if power >= 2 else "non-negative"
    return [f"The metric {get_deviance_name(power)} needs positive predictions and {requirement} targets in every row."]
