"""Evaluates the `scoring` parameter on validation rows, after each round of a fit."""

import copy
import inspect
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import _safe_indexing

from hedgerow._boosting.model import BoostingModel
from hedgerow._boosting.scored_rows import evaluate_loss
from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._loss.domains import check_target_sign
from hedgerow._loss.losses import GAMMA, LOG_LOSS, LOSS_SPECS, POISSON, SOFTMAX, SQUARED_ERROR, LossSpec
from hedgerow._loss.ranking import Queries
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import EncodedTable

# Given the raw predictions of some rows, and a function that returns the model that made them, it returns their score.
type RowScorer = Callable[[Floats, Callable[[], BoostingModel]], float]


class Scorer(Protocol):
    """A score for which higher is better."""

    @property
    def name(self) -> str: ...

    def bind_rows(self, dataset: Dataset, rows: Array, is_validation_set: bool) -> RowScorer:
        """Return the scorer of all processes' `rows` of `dataset`: X_val if `is_validation_set`, and otherwise X."""
        ...


def make_scorer(scoring: Any, loss: LossSpec, estimator: Any, X: Any, X_val: Any) -> Scorer | None:
    """Return the scorer that `scoring` selects for `estimator`, which is being fitted to `X` under `loss`."""
    if scoring is None or scoring == "loss":
        return None
    if isinstance(scoring, str):
        if scoring in ("roc_auc", "average_precision") and loss.link.is_for_classes and not loss.link.is_multiclass:
            return _CurveAreaScorer(scoring)
        if scoring == "neg_mean_tweedie_deviance":
            if not loss.preserves_total:
                raise ValueError(f"scoring={scoring!r} uses the power of the loss, which must have a log link.")
            return _DevianceScorer(scoring, loss)
        for kind in _DEVIANCE_LOSSES.get(scoring, ()):
            if LOSS_SPECS[kind].link == loss.link:
                return _DevianceScorer(scoring, LOSS_SPECS[kind])
    from sklearn.metrics import get_scorer

    name = scoring if isinstance(scoring, str) else getattr(scoring, "__name__", repr(scoring))
    return _EstimatorScorer(name, get_scorer(scoring), estimator, X, X_val)


def _gather_targets(dataset: Dataset, rows: Array) -> tuple[Array, Floats]:
    """Return the targets and weights of `rows` in all processes. As in a search, class weights are not applied."""
    communicator = dataset.communicator
    return communicator.gather(dataset.targets[:, rows], rows), communicator.gather(dataset.sample_weight[rows], rows)


@dataclass(frozen=True)
class NdcgScorer:
    depth: int

    @property
    def name(self) -> str:
        return f"ndcg@{self.depth}"

    def bind_rows(self, dataset: Dataset, rows: Array, is_validation_set: bool) -> RowScorer:
        targets, weights = _gather_targets(dataset, rows)
        assert dataset.constraints.groups is not None
        queries = Queries(targets[0], dataset.constraints.groups[rows], self.depth, 1)
        return lambda raw_prediction, _: queries.compute_mean_ndcg(raw_prediction[:, 0], weights)


@dataclass(frozen=True)
class _CurveAreaScorer:
    """ROC AUC or average precision. Both depend only on the order of the raw predictions."""

    name: str

    def bind_rows(self, dataset: Dataset, rows: Array, is_validation_set: bool) -> RowScorer:
        [y], weights = _gather_targets(dataset, rows)
        signed_weights = np.where(y == 1, weights, -weights)
        if len(np.unique(y)) < 2:
            raise ValueError(
                f"scoring={self.name!r} is undefined, because the validation rows have only one class. Pass an X_val "
                "that has both, or use the default scoring."
            )

        def compute_score(raw_prediction: Floats, _: object) -> float:
            scores = np.ascontiguousarray(raw_prediction[:, 0])
            return compute_curve_area(scores, signed_weights, np.argsort(scores), self.name == "roc_auc")

        return compute_score


@kernel
def compute_curve_area(scores: Floats, signed_weights: Floats, order: Int64s, is_roc: bool) -> float:
    """Return the area under the ROC curve if `is_roc`, and otherwise the average precision.

    `order` sorts `scores`. A row of the negative class has its weight negated in `signed_weights`.
    """
    true_positives = 0.0
    false_positives = 0.0
    previous_true_positives = 0.0
    previous_false_positives = 0.0
    area = 0.0
    for index in range(len(order) - 1, -1, -1):
        row = order[index]
        true_positives += max(signed_weights[row], 0.0)
        false_positives += max(-signed_weights[row], 0.0)
        if index and scores[order[index - 1]] == scores[row]:  # no threshold separates equal scores
            continue
        if is_roc:
            area += (false_positives - previous_false_positives) * (true_positives + previous_true_positives) / 2
        else:
            area += (true_positives - previous_true_positives) * true_positives / (true_positives + false_positives)
        previous_true_positives = true_positives
        previous_false_positives = false_positives
    return area / true_positives / (false_positives if is_roc else 1.0)


_DEVIANCE_LOSSES = {
    "neg_log_loss": (LOG_LOSS, SOFTMAX),
    "neg_mean_squared_error": (SQUARED_ERROR,),
    "neg_root_mean_squared_error": (SQUARED_ERROR,),
    "neg_mean_poisson_deviance": (POISSON,),
    "neg_mean_gamma_deviance": (GAMMA,),
}


@dataclass(frozen=True)
class _DevianceScorer:
    """A score that follows from the built-in `loss`, whose link is the model's."""

    name: str
    loss: LossSpec

    def bind_rows(self, dataset: Dataset, rows: Array, is_validation_set: bool) -> RowScorer:
        targets, weights = _gather_targets(dataset, rows)
        weights = weights / weights.sum()

        def compute_mean_losses(raw_prediction: Floats) -> float:
            losses = evaluate_loss(self.loss, targets, raw_prediction).loss
            assert losses is not None
            return float((losses * weights).sum())

        if self.loss.preserves_total:
            check_target_sign(targets, self.loss.power, self.name)
            # A deviance is twice the excess of the loss over that of a perfect prediction.
            min_loss = compute_mean_losses(self.loss.link.apply(targets.T))
            return lambda raw_prediction, _: 2 * (min_loss - compute_mean_losses(raw_prediction))
        if self.name == "neg_root_mean_squared_error":
            return lambda raw_prediction, _: (
                -float(np.sqrt((np.square(raw_prediction.T - targets) * weights).sum(axis=1)).mean())
            )
        return lambda raw_prediction, _: -compute_mean_losses(raw_prediction)


@dataclass(frozen=True)
class _EstimatorScorer:
    """Calls ``scorer(estimator, X, y)`` with a copy of `estimator` that has the rounds so far."""

    name: str
    scorer: Callable[..., float]
    estimator: Any
    X: Any
    X_val: Any

    def bind_rows(self, dataset: Dataset, rows: Array, is_validation_set: bool) -> RowScorer:
        targets, weights = _gather_targets(dataset, rows)
        y = targets[0] if len(targets) == 1 else targets.T
        if dataset.classes:
            y = dataset.classes[0][y]
        arguments = {}
        if (weights != weights[0]).any():
            if not {"sample_weight", "kwargs"} & inspect.signature(self.scorer).parameters.keys():
                raise TypeError(f"The rows have sample weights, so the scoring {self.name} must take sample_weight.")
            arguments["sample_weight"] = weights
        return partial(
            self._compute_score, _select_rows(self.X_val if is_validation_set else self.X, rows), y, arguments
        )

    def _compute_score(
        self,
        X: Any,
        y: Array,
        arguments: dict[str, Any],
        raw_prediction: Floats,
        get_model: Callable[[], BoostingModel],
    ) -> float:
        estimator = copy.copy(self.estimator)
        estimator._fitted = get_model()
        estimator._known_raw_prediction = X, raw_prediction
        try:
            # The first rounds predict one class, for which scores such as precision are defined as 0.
            with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
                score = float(self.scorer(estimator, X, y, **arguments))
        except (AttributeError, TypeError, ValueError) as error:
            error.add_note(
                f"This is from scoring={self.name}, which must suit this estimator and be called as "
                "scoring(estimator, X, y). For a metric of y_true and y_pred, use sklearn.metrics.make_scorer."
            )
            raise
        if not math.isfinite(score):
            raise ValueError(f"The scoring {self.name} returned {score} for the validation rows.")
        return score


def _select_rows(X: Any, rows: Array) -> Any:
    """Return the `rows` of `X` in its own container. On a cluster no process has them all, so this is a placeholder."""
    if isinstance(X, EncodedTable):
        return object()
    if sparse.issparse(X):
        return X.tocsr()[rows]
    return _safe_indexing(X if hasattr(X, "shape") or isinstance(X, list) else np.asarray(X), rows)
