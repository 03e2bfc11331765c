"""Creates the estimator that the ``--model`` and ``--set`` options of `hedgerow fit` describe."""

import argparse
import sys
from collections.abc import Iterable

from hedgerow._base.estimator import Estimator
from hedgerow._cli.assignments import get_assigned_value, parse_assignments
from hedgerow._cli.columns import TrainingColumns
from hedgerow._features.stage import resolve_kinds
from hedgerow._loss.losses import select_tweedie_loss
from hedgerow._registry import DEVIANCE_POWERS, FAMILIES_WITH_AUTO_FEATURES, GLM_POWERS, MODELS
from hedgerow._selection.factory import make_estimator
from hedgerow._selection.metric_choice import choose_deviance

_FAMILY_FOR_OTHER_TASK = {"logistic": "linear", "linear": "logistic"}
_MODELS_BY_OPTION = {
    "exposure": "boosting, linear, poisson, gamma or tweedie",
    "offset": "boosting, logistic, linear, poisson, gamma, tweedie or ranker",
}


def configure_estimator(options: argparse.Namespace, task: str, columns: TrainingColumns) -> Estimator:
    """Return the unfitted estimator for `task` and `columns` that `options` describe, with validated parameters."""
    family, loss_params = _choose_loss(options, columns)
    estimator = _make_default_estimator(
        family,
        task,
        categorical_features=columns.categorical_features,
        random_state=options.seed,
        n_jobs=options.jobs,
        verbose=sys.stderr.isatty() and not options.scheduler,
        **loss_params,
        **columns.offset_params,
    )
    if estimator is None:
        alternative = _FAMILY_FOR_OTHER_TASK.get(options.model, "cart")
        raise ValueError(f"{options.model} does not support {task}. Use --model {alternative}, or change --task.")
    default_params = estimator.get_params()
    for role in columns.offset_names:
        if f"{role}_column" not in default_params:
            raise ValueError(f"--model {options.model} takes no --{role}. Use {_MODELS_BY_OPTION[role]}.")
    params = parse_assignments(options.set, default_params, "--set")
    if options.model in ("forest", "extra-trees") and not options.scheduler:
        params.setdefault("oob_score", params.get("bootstrap", default_params["bootstrap"]))
    # A nested parameter can be set only once the parameter that holds it is valid.
    estimator.set_params(**{name: value for name, value in params.items() if "__" not in name})
    estimator._check_parameters()
    try:
        return estimator.set_params(**params)
    except AttributeError as error:
        raise ValueError(
            "--set takes nested parameters, with two underscores, only for pruning and estimator."
        ) from error


def derives_text_features(options: argparse.Namespace, task: str, columns: TrainingColumns) -> bool:
    """Return whether any model for `task` that the `options` of `fit` or `compare` describe derives text features."""
    estimators: Iterable[Estimator | None]
    if options.command == "fit":
        estimators = [configure_estimator(options, task, columns)]
    else:
        families = list_family_names(options) or MODELS
        estimators = (_make_default_estimator(family, task) for family in families if family in MODELS)
    return any(
        estimator is not None and "text" in resolve_kinds(estimator.derived_features) for estimator in estimators
    )


def list_family_names(options: argparse.Namespace) -> list[str]:
    """Return the names in the `--models` of `options`, which commas may separate."""
    return [name.strip() for names in options.models for name in names.split(",")]


def _choose_loss(options: argparse.Namespace, columns: TrainingColumns) -> tuple[str, dict[str, object]]:
    """Return the family to fit, and the parameters of its loss that the ``--power`` and ``--exposure`` imply.

    As in `compare`, either option makes "linear" a generalized linear model, and gives boosting a log link.
    """
    family = options.model
    power = options.power
    loss = get_assigned_value(options, "loss") if family == "boosting" else family
    if loss == "tweedie":
        return family, {"power": GLM_POWERS["tweedie"] if power is None else power}
    if loss not in (None, "linear"):
        if power is not None:
            raise ValueError(f"--power is for the Tweedie loss of boosting, linear or tweedie, and not for {loss}.")
        return family, {}
    if power is None and options.exposure:
        power = DEVIANCE_POWERS[choose_deviance(columns.y)]
    if power is None:
        return family, {}
    loss = select_tweedie_loss(power).name
    params: dict[str, object] = {"power": power} if loss == "tweedie" else {}
    return (loss, params) if family == "linear" else (family, params | {"loss": loss})


def _make_default_estimator(family: str, task: str, **params: object) -> Estimator | None:
    """Return the result of `make_estimator`, with the CLI's defaults for `derived_features` and a GLM's `alpha`."""
    if family in FAMILIES_WITH_AUTO_FEATURES:
        params["derived_features"] = "auto"
    if family in GLM_POWERS:
        params["alpha"] = 0  # as in "linear". scikit-learn's 1 is a strong penalty, and gives no standard errors.
    return make_estimator(family, task, **params)
