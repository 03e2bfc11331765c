"""Plots a model's loss against the iterations of its fit."""

from dataclasses import dataclass
from functools import singledispatch
from typing import Any, NoReturn

import numpy as np

from hedgerow._analysis.palette import MUTED, get_class_colors
from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._boosting.base import BaseGradientBoosting
from hedgerow._boosting.hist_estimators import BaseHistGradientBoosting
from hedgerow._jit.typing import Floats
from hedgerow.ensemble._adaboost import BaseAdaBoost
from hedgerow.ensemble._out_of_bag import OutOfBagMixin
from hedgerow.linear_model._penalized import BasePenalizedModel
from hedgerow.plot._axes import add_legend, ensure_axes, escape_mathtext, finish_axes


@dataclass(frozen=True)
class _LossCurve:
    """One line of the plot, with a loss after every `iteration_step` iterations."""

    label: str
    losses: Floats
    iteration_step: float = 1
    score_name: str | None = None  # set if the values are a score, which has its own axis


@dataclass(frozen=True)
class _TrainingCurves:
    """The contents of the plot for one model."""

    curves: list[_LossCurve]
    x_label: str
    y_label: str
    best_iteration: int | None = None  # set if early stopping discarded later iterations


def training_curve(model: Any, X: Any = None, y: Any = None, *, ax: Any = None) -> Any:
    """Plot the loss of `model` after each iteration of its fit.

    A booster shows whichever it has of its training, validation and out-of-bag losses. Its `scoring`, or a ranker's
    NDCG, replaces the validation loss, on a second axis. A forest or a bagging ensemble shows its out-of-bag error, and
    needs its training rows as `X` and `y`. AdaBoost shows its members' errors, and the ensemble's error on `X` and `y`
    if they are given.
    """
    get_fitted_model(model, "training_curve")
    contents = _compute_curves(model, X, y)
    ax = ensure_axes(ax)
    handles = []
    for curve, color in zip(contents.curves, get_class_colors(len(contents.curves)), strict=True):
        iterations = np.arange(1, len(curve.losses) + 1) * curve.iteration_step
        curve_ax = ax if curve.score_name is None else _add_score_axes(ax, curve.score_name, color)
        handles += curve_ax.plot(iterations, curve.losses, color=color)
    labels = [curve.label for curve in contents.curves]
    if contents.best_iteration is not None:
        handles.append(ax.axvline(contents.best_iteration, color=MUTED, ls="--", lw=1))
        labels.append("rounds kept")
    ax.set(xlabel=contents.x_label, ylabel=contents.y_label)
    ax.locator_params("x", integer=True, nbins=6)
    has_score = any(curve.score_name for curve in contents.curves)
    add_legend(ax, handles, labels, loc="center right" if has_score else "best")  # "best" ignores the second axis
    return finish_axes(ax)


def _add_score_axes(ax: Any, score_name: str, color: str) -> Any:
    """Return new axes that share the x axis of `ax`, and have `score_name` on the right in `color`."""
    score_ax = ax.twinx()
    score_ax.set_ylabel(f"validation {escape_mathtext(score_name)}", color=color)
    finish_axes(score_ax).spines["right"].set(visible=True, color=color)
    return score_ax


@singledispatch
def _compute_curves(model: Estimator, X: Any, y: Any) -> _TrainingCurves:
    """Return the curves of the fitted `model`. `X` and `y` are None unless the caller gave them."""
    _check_no_rows(model, X)
    _reject_model(model)


@_compute_curves.register
def _compute_out_of_bag_curves(model: OutOfBagMixin, X: Any, y: Any) -> _TrainingCurves:
    if X is None:
        raise ValueError("An out-of-bag curve needs the training rows, as X and y.")
    y_label = "error rate" if model._model.classes else "mean squared error"
    return _TrainingCurves([_LossCurve("out-of-bag", model.oob_curve(X, y)["error"])], "members", y_label)


@_compute_curves.register
def _compute_adaboost_curves(model: BaseAdaBoost, X: Any, y: Any) -> _TrainingCurves:
    is_classifier = bool(model._model.classes)
    curves = [_LossCurve("each member, weighted", model.estimator_errors_[: len(model)])]
    if is_classifier:
        curves.append(_LossCurve("bound on training error", model.error_bound_))
    if X is not None:
        label = "on the rows given" if is_classifier else "on the rows given (1 - R2)"
        curves.append(_LossCurve(label, 1 - np.array(list(model.staged_score(X, y)))))
    return _TrainingCurves(curves, "round", "error")


@_compute_curves.register
def _compute_boosting_curves(model: BaseGradientBoosting, X: Any, y: Any) -> _TrainingCurves:
    _check_no_rows(model, X)
    if not model._model.has_loss_history:
        _reject_model(model)
    validation_step = model._model.rounds_per_trial_round
    validation_label = "validation" if validation_step == 1 else "validation, in a faster trial"
    curves = [
        _LossCurve("training", model.train_score_),
        _LossCurve(validation_label, model.validation_score_, validation_step, model._model.scoring),
        _LossCurve("out-of-bag", getattr(model, "oob_scores_", np.zeros(0))),
    ]
    has_stopped_early = len(model.validation_score_) * validation_step > model.n_estimators_
    best_iteration = model.n_estimators_ if has_stopped_early else None
    y_label = "loss" if model._model.loss_spec.has_loss_values else "change in the loss, from its derivatives"
    if get_prediction_spec(model).ndcg_at:
        y_label = "1 - NDCG, averaged over rows"
    return _TrainingCurves([curve for curve in curves if len(curve.losses)], "round", y_label, best_iteration)


@_compute_curves.register
def _compute_hist_boosting_curves(model: BaseHistGradientBoosting, X: Any, y: Any) -> _TrainingCurves:
    """Its ``train_score_`` and ``validation_score_`` are scores, and are empty without early stopping."""
    _check_no_rows(model, X)
    training = _LossCurve("training", model._model.round_losses["training"])
    validation = _LossCurve("validation", model._model.validation_losses)
    return _TrainingCurves([training, validation] if len(validation.losses) else [training], "round", "loss")


@_compute_curves.register
def _compute_solver_curves(model: BasePenalizedModel, X: Any, y: Any) -> _TrainingCurves:
    _check_no_rows(model, X)
    losses = getattr(model, "loss_history_", np.zeros(0))
    if len(losses) <= 1 or np.ndim(losses[0]):  # it was solved directly, or as several problems
        _reject_model(model)
    return _TrainingCurves([_LossCurve("training", losses)], "step", "objective")


def _check_no_rows(model: Estimator, X: Any) -> None:
    if X is not None:
        raise ValueError(f"A {type(model).__name__}'s curve is recorded during its fit, so it takes no X or y.")


def _reject_model(model: Estimator) -> NoReturn:
    raise TypeError(f"This {type(model).__name__} has no training curve.")
