"""The public `compare` function."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.inputs import infer_encoding, make_dataset
from hedgerow._analysis.interval_coverage import sample_intervals
from hedgerow._analysis.positive_class import DEFAULT_POSITIVE_INDEX
from hedgerow._analysis.screening import screen_columns
from hedgerow._loss.domains import check_tweedie_target
from hedgerow._registry import COMPARISON_METRICS, FAMILIES_WITH_OFFSETS, MODELS, TASKS, get_deviance_name
from hedgerow._selection.blending import BlendValidator, select_members
from hedgerow._selection.candidates import fit_candidate
from hedgerow._selection.cross_validation import CrossValidator, ModelSkippedError, ValidationResult
from hedgerow._selection.factory import get_class_name
from hedgerow._selection.metric_choice import choose_metric
from hedgerow._selection.results import Comparison
from hedgerow._selection.splits import make_splits
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.containers import open_frame
from hedgerow._utils.param_validation import (
    BOOLEAN,
    COLUMN,
    N_JOBS,
    NONE,
    is_integer,
    require_integer,
    require_number,
    require_one_of,
)

_PARAMETER_CONSTRAINTS = {
    "metric": require_one_of(*COMPARISON_METRICS) | NONE,
    "power": require_number("(1, 2)") | NONE,
    "exposure_column": COLUMN,
    "offset_column": COLUMN,
    "blend": require_one_of("auto") | BOOLEAN,
    "folds": require_integer(2),
    "task": require_one_of(*TASKS) | NONE,
    "time_budget": require_number("(0, inf)") | NONE,
    "n_jobs": N_JOBS,
}


def compare(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    metric: str | None = None,
    power: float | None = None,
    exposure_column: str | int | None = None,
    offset_column: str | int | None = None,
    models: Sequence[str] | None = None,
    blend: bool | str = "auto",
    folds: int = 5,
    groups: Any = None,
    time: Any = None,
    time_budget: float | None = None,
    task: str | None = None,
    refit: bool = True,
    categorical_features: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    callback: Callable[[Comparison, str], None] | None = None,
) -> Comparison:
    """Cross-validate every model family that supports the task, their blend and a constant baseline, on the same folds.

    Parameters
    ----------
    X, y, sample_weight
        As in any estimator's `fit`.
    metric : str, optional
        The metric that ranks the families: "accuracy", "balanced-accuracy", "auc", "log-loss", "r2", "rmse", "mae",
        "poisson-deviance", "gamma-deviance" or "tweedie-deviance". The default is log-loss or rmse. With log-loss, the
        SVMs are calibrated on each fold's training rows, and ``best_model`` always has `predict_proba`. With a
        deviance, "linear" is the generalized linear model and "boosting" has the loss that minimize it.
    power : float, optional
        The power of "tweedie-deviance", between 1 and 2. The default is 1.5.
    exposure_column, offset_column : str or int, optional
        Columns of X that are not features, as in `GradientBoostingRegressor`. The constant baseline has them too. With
        an exposure, the default metric is the Poisson deviance if y holds only integers, and otherwise Tweedie's. Under
        a metric that is not a deviance, the models then have the Poisson loss.
    models : list of str, optional
        The families to compare, by their CLI names, such as "forest". By default, all of them or, with a deviance, an
        exposure or an offset, the linear model and boosting. No other family can take an exposure or an offset.
    blend : "auto" or bool
        Whether to rank a weighted mean of the families. With "auto" it is ranked, but is selected only if it is clearly
        better than every family and `models` is not given. With True it is selected whenever it ranks above every
        family, and may contain a kernel SVM, which has no SQL form.
    folds : int
        The number of cross-validation folds.
    groups, time : column name or array, optional
        Keep each group's rows in one fold, or predict only later rows from earlier ones. A named column is not used as
        a feature. They are passed to each fit that takes them. With neither, groups of duplicate or related rows are
        inferred.
    time_budget : float, optional
        The target duration in seconds, excluding the refit. Slow families get a sample of the rows, or are skipped.
    task : {"classification", "regression"}, optional
        By default it is inferred from `y`, unless a deviance or an exposure implies regression.
    refit : bool
        Whether to fit the selected model on all the rows, as ``best_model``.
    categorical_features, random_state, n_jobs
        They are passed to each estimator that has them. `random_state` also seeds the folds.
    callback : callable, optional
        It is called with the comparison so far and a family's name, after that family is scored or skipped.

    Returns
    -------
    Comparison
        The ranked ``table``, the ``best`` family or blend and, with `refit`, its ``best_model``.
    """
    start_time = monotonic()
    if isinstance(models, str):
        models = [models]
    _check_parameters(models, locals())
    offset_params = {"exposure_column": exposure_column, "offset_column": offset_column}
    if isinstance(groups, str) or isinstance(time, str):  # the removal of that column would shift the indices
        offset_params = {name: _convert_to_name(X, column) for name, column in offset_params.items()}
    X, groups, time = _extract_named_columns(X, groups, time)
    check_index_alignment(X, y=y, sample_weight=sample_weight, groups=groups, time=time)
    task, metric, spec = choose_metric(y, task, metric, power, has_exposure=exposure_column is not None)

    features = infer_encoding(X, categorical_features)
    features = replace(features, schema=features.schema.with_offset_columns(**offset_params))
    dataset = make_dataset(
        features, y, sample_weight, is_classification=task == "classification", groups=groups, time=time
    )
    if spec.power is not None:
        check_tweedie_target(dataset.targets, dataset.weights, spec.power, get_deviance_name(spec.power))
    dataset = dataset.extract_offsets(spec.power).resolve_constraints()
    splits, fold_description = make_splits(dataset, folds, random_state)
    shared_params = {"categorical_features": categorical_features, "random_state": random_state, "n_jobs": n_jobs}
    validator = CrossValidator(
        X=X,
        y=y,
        dataset=dataset,
        folds=splits,
        metric=metric,
        seed=random_state,
        shared_params=shared_params | offset_params,
        spec=spec,
    )

    comparison = Comparison(task, metric, fold_description, screen_columns(dataset), dataset.constraints)
    comparison.power = spec.power
    comparison.offset_names = {
        item.parameter: dataset.schema.labels[item.index] for item in dataset.schema.offset_columns
    }
    comparison.blend_mode = blend
    comparison.has_named_families = bool(models)
    comparison.groups_inferred = groups is None and dataset.constraints.groups is not None
    if dataset.classes and len(dataset.classes[0]) == 2:
        comparison.positive_class = str(dataset.classes[0][DEFAULT_POSITIVE_INDEX])
    baseline = validator.score_constant()
    comparison.add(baseline)
    if len(baseline.fold_scores) < folds:
        comparison.folds += f", of which only {len(baseline.fold_scores)} have more than one value of the target"
    for message in comparison.warnings:
        warnings.warn(message, stacklevel=2)

    families = models or [family for family in MODELS if get_class_name(family, task)]
    if not models and (spec.power is not None or dataset.offsets is not None):
        families = [family for family in families if family in FAMILIES_WITH_OFFSETS]
    deadline = start_time + (time_budget or np.inf)
    results = _score_families(comparison, validator, list(dict.fromkeys(families)), deadline, callback)
    if blend and len(results) > 1:
        _score_blend(comparison, validator, results)
    assert comparison.best_fold_fit is not None
    comparison.intervals = sample_intervals(
        comparison.best_fold_fit.model, X, dataset, comparison.best_fold_fit.test_rows
    )
    if refit:
        comparison.best_model = fit_candidate(comparison.winner.estimator, X, y, sample_weight, dataset.constraints)
    return comparison


def _check_parameters(models: Sequence[str] | None, arguments: dict[str, Any]) -> None:
    for family in models or ():
        require_one_of(*MODELS).check(family, "models", "compare")
    for name, constraint in _PARAMETER_CONSTRAINTS.items():
        constraint.check(arguments[name], name, "compare")


def _convert_to_name(X: Any, column: Any) -> Any:
    """Return the name of `column` if it is an index of a column of the frame `X`, and otherwise `column`."""
    frame = open_frame(X)
    if frame is None or not is_integer(column) or column >= len(frame.columns):
        return column
    return str(frame.columns[column])


def _extract_named_columns(X: Any, groups: Any, time: Any) -> tuple[Any, Any, Any]:
    """Return `X`, `groups` and `time`. A column name in `groups` or `time` is replaced by that column of `X`.

    The column is removed from `X`.
    """
    names = [argument for argument in (groups, time) if isinstance(argument, str)]
    if not names:
        return X, groups, time
    frame = open_frame(X)
    absent_names = [name for name in names if frame is None or name not in frame.columns]
    if frame is None or absent_names:
        raise ValueError(f"X has no column {absent_names[0]!r}.")
    if isinstance(groups, str):
        groups = frame.get_column(groups).to_native()
    if isinstance(time, str):
        time = frame.get_column(time).to_native()
    return frame.drop(*set(names)).to_native(), groups, time


def _score_families(
    comparison: Comparison,
    validator: CrossValidator,
    families: list[str],
    deadline: float,
    callback: Callable[[Comparison, str], None] | None,
) -> list[ValidationResult]:
    """Add each of `families` to the entries of `comparison`, or to its skipped families, and return their results.

    A family may use three times its equal fraction of the time until `deadline`, because most need far less than one.
    The deadline skips no family until one has been scored.
    """
    results = []
    for index, family in enumerate(families):
        remaining_count = len(families) - index
        time_budget = (deadline - monotonic()) / max(1, remaining_count / 3)
        family_deadline = np.inf if comparison.best_evaluation is None else deadline
        try:
            result = validator.score_family(family, time_budget, family_deadline)
        except ModelSkippedError as error:
            comparison.skipped[family] = str(error)
        else:
            _add_result(comparison, result)
            results.append(result)
        if callback:
            callback(comparison, family)
    if comparison.best_evaluation is None:
        reasons = " ".join(f"{family}: {reason}" for family, reason in comparison.skipped.items())
        raise ValueError(f"No model could be fitted. {reasons}")
    return results


def _score_blend(comparison: Comparison, validator: CrossValidator, results: list[ValidationResult]) -> None:
    """Add the blend of the families in `results` to the entries of `comparison`, or record why there is none."""
    members = select_members(results, comparison.best, allows_kernel_svm=comparison.blend_mode != "auto")
    if len(members) < 2:
        comparison.blend_skip_reason = "fewer than two of the families can be members."
    elif len(validator.folds) < 2:
        comparison.blend_skip_reason = "with only one fold, its weights would be chosen on the rows that score it."
    else:
        _add_result(comparison, BlendValidator(validator, members).score_blend())


def _add_result(comparison: Comparison, result: ValidationResult) -> None:
    """Rank `result` in `comparison`, which keeps its predictions and its last fold's model if it is the winner."""
    comparison.add(result.entry)
    if comparison.winner is result.entry:
        comparison.best_evaluation = Evaluation.concatenate(result.evaluations)
        comparison.best_fold_fit = result.last_fold_fit
