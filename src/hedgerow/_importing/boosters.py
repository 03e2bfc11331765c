"""Assembles the trees of any library's booster into a gradient boosting estimator."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from hedgerow._boosting.base import BaseGradientBoosting
from hedgerow._boosting.estimators import GradientBoostingClassifier, GradientBoostingRegressor
from hedgerow._boosting.model import ROUND_LOSSES, BoostingModel
from hedgerow._boosting.parameters import OMITTED_FUNCTION
from hedgerow._boosting.ranker import GradientBoostingRanker
from hedgerow._importing.errors import ModelImportError
from hedgerow._importing.parameters import select_parameters
from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.losses import LAMBDARANK, LOG_LOSS, LOSS_SPECS, SOFTMAX, TWEEDIE, LossSpec, select_tweedie_loss
from hedgerow._serialization.validation import require
from hedgerow._table.schema import Schema
from hedgerow.tree._format import Tree


@dataclass(frozen=True, kw_only=True)
class SourceBooster:
    """A booster whose raw prediction is `baseline_prediction` plus the leaf values of `trees`."""

    schema: Schema
    trees: list[Tree]  # a round has one for each output in turn, or one with vector leaves
    baseline_prediction: Floats
    loss: int  # an index in LOSS_SPECS, which must have the source's link function
    objective: str  # the source's name for the loss
    parameters: dict[str, Any] = field(default_factory=dict)  # by hedgerow's names, such as "alpha" and "power"


def build_booster(source: SourceBooster, source_estimator: Any = None) -> BaseGradientBoosting:
    """Return the estimator for `source`. Any `source_estimator` holds it, and has the task and the class labels."""
    loss = select_tweedie_loss(source.parameters["power"]) if source.loss == TWEEDIE else LOSS_SPECS[source.loss]
    classes = _find_classes(source, loss, source_estimator)
    trees = source.trees
    baseline_prediction = source.baseline_prediction
    if loss.kind == SOFTMAX and len(baseline_prediction) == 2:
        loss = LOSS_SPECS[LOG_LOSS]
        log_odds_weights = np.array([[-1.0], [1.0]])
        trees = _map_outputs(trees, log_odds_weights)
        baseline_prediction = baseline_prediction @ log_odds_weights
    elif len(baseline_prediction) > 1 and not (loss.link.is_multiclass or loss.predicts_quantile):
        trees = _map_outputs(trees, np.eye(len(baseline_prediction)))  # several targets need vector leaves

    estimator_class: type[BaseGradientBoosting] = GradientBoostingClassifier if classes else GradientBoostingRegressor
    if loss.kind == LAMBDARANK:
        estimator_class = GradientBoostingRanker
    round_count = len(trees) * trees[0].values.shape[1] // len(baseline_prediction)
    loss_name = "log_loss" if loss.kind == SOFTMAX else loss.name
    parameters = select_parameters(estimator_class, source.parameters | {"n_estimators": round_count})
    if loss.kind != LAMBDARANK:
        parameters["loss"] = loss_name if loss.is_built_in else OMITTED_FUNCTION
    round_losses = np.full(round_count, np.nan, ROUND_LOSSES)
    round_losses["rate"] = parameters.get("learning_rate", 1.0)
    estimator = estimator_class(**parameters)
    estimator._fitted = BoostingModel(
        schema=source.schema,
        classes=classes,
        trees=trees,
        max_features=source.schema.n_columns,
        loss=loss.kind,
        power=loss.power,
        baseline_prediction=baseline_prediction,
        round_losses=round_losses,
        validation_losses=np.zeros(0),
        resolved_params={},
        seed=0,
        tree_parameters=[({}, round_count)],
    )
    return estimator


def _find_classes(source: SourceBooster, loss: LossSpec, source_estimator: Any) -> list[Array]:
    """Return the labels of `source_estimator`, or class indices without one. The list is empty in regression."""
    output_count = len(source.baseline_prediction)
    if output_count > 1 and loss.link.is_for_classes and not loss.link.is_multiclass:
        raise ModelImportError(f"it is a multi-label model, with the objective {source.objective!r}.")
    if source_estimator is not None:
        has_other_task = is_regressor if loss.link.is_for_classes else is_classifier
        if has_other_task(source_estimator):
            raise ModelImportError(
                f"the objective {source.objective!r} does not match the task of {type(source_estimator).__name__}. "
                "Import its Booster instead."
            )
    if not loss.link.is_for_classes:
        return []
    return [np.array(getattr(source_estimator, "classes_", np.arange(max(2, output_count))))]


def _map_outputs(trees: list[Tree], output_weights: Floats) -> list[Tree]:
    """Return trees whose raw predictions are those of `trees` times the matrix `output_weights`."""
    output_count = len(output_weights)
    width = trees[0].values.shape[1]
    require(len(trees) * width % output_count == 0, "the number of trees")
    mapped_trees = []
    for index, tree in enumerate(trees):
        first_output = index * width % output_count
        values = tree.values @ output_weights[first_output : first_output + width]
        mapped_trees.append(replace(tree, values=values, split_values=values[:0]))
    return mapped_trees
