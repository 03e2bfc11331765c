"""Converts gradient boosting models to JSON-compatible data and back. The keys are part of the file format."""

import numpy as np

from hedgerow._boosting.interval_model import IntervalModel
from hedgerow._boosting.model import ROUND_LOSSES, BoostingModel, ScoreHistory
from hedgerow._jit.typing import Array
from hedgerow._loss.losses import LOSS_IDS, LOSS_SPECS, TWEEDIE
from hedgerow._serialization.trees import read_tree_parameters, read_trees, write_trees
from hedgerow._serialization.validation import JsonDict, check_array, check_int, require, require_known
from hedgerow._table.schema import Schema


def write_boosting_model(model: BoostingModel) -> JsonDict:
    """Return the boosting `model` as JSON-compatible data."""
    data = write_trees(model) | {
        "start": model.baseline_prediction,
        "init": model.init,
        "losses": model.round_losses,
        "validation_losses": model.validation_losses,
        "chosen": model.resolved_params,
        "seed": model.seed,
        "loss": model.loss_spec.name,
        "validation_pace": model.rounds_per_trial_round,
        "tree_parameters": model.tree_parameters,
    }
    if model.value_width > 1:
        data["value_width"] = model.value_width
    if model.loss_spec.predicts_quantile and model.n_outputs > 1:
        data["n_quantiles"] = model.n_outputs
    if model.loss == TWEEDIE:
        data["power"] = model.power
    if model.scoring is not None:
        data["scoring"] = model.scoring
    if model.score_history is not None:
        data["score_history"] = list(model.score_history)
    if model.intervals is not None:
        data["intervals"] = _write_interval_model(model.intervals)
    return data


def read_boosting_model(data: JsonDict, schema: Schema, classes: list[Array]) -> BoostingModel:
    """Validate and return the boosting model in `data`, whose `schema` and `classes` have been read already."""
    trees, max_features = read_trees(data, schema, has_pure_leaves=False, may_divide_rows=False)
    value_width = trees[0].values.shape[1]
    require(0 < value_width == data.get("value_width", 1) and len(classes) <= 1, "the number of outputs")

    require_known(data["loss"], LOSS_IDS, "loss")
    loss = LOSS_SPECS[LOSS_IDS[data["loss"]]]
    n_classes = sum(map(len, classes))
    if loss.link.is_multiclass:
        require(n_classes > 2, "the number of classes")
    else:
        require(n_classes == (2 if loss.link.is_for_classes else 0), "the number of classes")
    n_outputs = loss.count_outputs(n_classes) if classes else value_width
    if "n_quantiles" in data:
        require(loss.predicts_quantile and value_width == 1, "the number of outputs")
        n_outputs = check_int(data["n_quantiles"], 2, len(trees), "the number of quantiles")
    require(value_width in (1, n_outputs), "the number of outputs")
    power = float(data["power"]) if loss.kind == TWEEDIE else loss.power
    require(loss.kind != TWEEDIE or 1 < power < 2, "the Tweedie power")
    require(isinstance(data.get("scoring", ""), str), "the name of the score")
    require("intervals" not in data or (n_outputs == 1 and not classes), "the number of outputs")
    has_exposure = any(column.is_exposure for column in schema.offset_columns)
    require(loss.preserves_total or not has_exposure, "an offset column")

    baseline_prediction = check_array(data["start"], np.float64, "the baseline prediction")
    round_losses = check_array(data["losses"], ROUND_LOSSES, "the loss history")
    require(np.isfinite(baseline_prediction).all() and len(baseline_prediction) == n_outputs, "the baseline prediction")
    require(len(trees) * value_width == len(round_losses) * n_outputs and data["init"] is None, "the number of trees")
    histories = [check_array(scores, np.float64, "the score history") for scores in data.get("score_history", ())]
    return BoostingModel(
        score_history=ScoreHistory(*histories) if histories else None,
        loss=loss.kind,
        power=power,
        scoring=data.get("scoring"),
        intervals=_read_interval_model(data["intervals"], schema) if "intervals" in data else None,
        baseline_prediction=baseline_prediction,
        round_losses=round_losses,
        validation_losses=check_array(data["validation_losses"], np.float64, "the loss history"),
        rounds_per_trial_round=float(data["validation_pace"]),
        resolved_params=dict(data["chosen"]),
        seed=check_int(data["seed"], 0, 2**31 - 1, "the seed"),
        tree_parameters=read_tree_parameters(data, len(round_losses)),
        schema=schema,
        classes=classes,
        trees=trees,
        max_features=max_features,
    )


def _write_interval_model(model: IntervalModel) -> JsonDict:
    return write_trees(model) | {"knots": model.knots, "log_scales": model.log_scales, "errors": model.scaled_errors}


def _read_interval_model(data: JsonDict, schema: Schema) -> IntervalModel:
    trees, max_features = read_trees(data, schema, has_pure_leaves=False, may_divide_rows=False)
    knots = check_array(data["knots"], np.float64, "the intervals")
    log_scales = check_array(data["log_scales"], np.float64, "the intervals")
    scaled_errors = check_array(data["errors"], np.float64, "the intervals")
    require(trees[0].values.shape[1] == 1 and 0 < len(knots) == len(log_scales) and len(scaled_errors), "the intervals")
    require(all(np.isfinite(values).all() for values in (knots, log_scales, scaled_errors)), "the intervals")
    return IntervalModel(
        schema=schema,
        classes=[],
        trees=trees,
        max_features=max_features,
        knots=knots,
        log_scales=log_scales,
        scaled_errors=np.sort(scaled_errors),
    )
