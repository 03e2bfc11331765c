"""Early stopping as scikit-learn's histogram-based boosters do it: by recent scores, and keeping every round."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hedgerow._boosting.booster import Booster
from hedgerow._boosting.model import BoostingModel, ScoreHistory
from hedgerow._boosting.scored_rows import evaluate_loss
from hedgerow._boosting.training import BoostingTrainer
from hedgerow._jit.typing import Bools, Floats
from hedgerow._loss.losses import SQUARED_ERROR
from hedgerow._table.folds import sample_rows

_MAX_SCORED_TRAINING_ROW_COUNT = 10_000

# Given the model that has a booster's current rounds, it returns that model's score.
type _ScoreFunction = Callable[[BoostingModel], float]


def train_with_score_history(trainer: BoostingTrainer) -> BoostingModel:
    """Fit until none of the last `n_iter_no_change` scores exceeds the one before them by more than `tol`.

    The scores are those of the validation rows or, if there are none, of the training rows.
    """
    params = trainer.params
    initial_model = trainer.initial_model
    validation_mask = _make_validation_mask(trainer)
    booster = trainer.make_booster(validation_mask)
    training = booster.training_dataset
    score_functions = [_make_score_function(trainer, booster, "training", training.weights)]
    if trainer.data.validation is not None:
        score_functions.append(_make_score_function(trainer, booster, "validation", trainer.data.validation.weights))
    elif validation_mask is not None:
        validation_weights = trainer.data.training.weights * validation_mask
        score_functions.append(_make_score_function(trainer, booster, "validation", validation_weights))
    histories = _start_histories(initial_model, score_functions)
    window_size = params["n_iter_no_change"]
    tol = params["tol"]

    def record_round(model: BoostingModel) -> bool:
        for history, compute_score in zip(histories, score_functions, strict=True):
            history.append(compute_score(model))
        scores = histories[-1]
        is_converged = len(scores) > window_size and max(scores[-window_size:]) <= scores[-window_size - 1] + tol
        is_stopped = trainer.callback is not None and trainer.callback(model)
        return is_converged or is_stopped

    runner = replace(trainer, scorer=None, callback=record_round)
    max_rounds = params["n_estimators"] - initial_model.n_rounds
    validation_losses = runner.run_boosters([booster], max_rounds, stops_early=False, is_final=True).losses
    model = runner.build_final_model(booster, booster.n_rounds, validation_losses)
    validation_scores = histories[1] if len(histories) > 1 else []
    return replace(model, score_history=ScoreHistory(np.array(histories[0]), np.array(validation_scores)))


def _make_validation_mask(trainer: BoostingTrainer) -> Bools | None:
    """Return the training rows that `trainer` holds out, or None if it has a validation set or needs none."""
    fraction = trainer.params["validation_fraction"]
    if trainer.data.validation is not None or fraction is None:
        return None
    masks = trainer.make_validation_masks(1) if fraction < 1 else []
    if not masks:
        raise ValueError(
            f"early_stopping needs a validation set, but validation_fraction cannot split these {trainer.n_rows:,} "
            "rows. Change it, or pass X_val and y_val."
        )
    return masks[0]


def _start_histories(initial_model: BoostingModel, score_functions: list[_ScoreFunction]) -> list[list[float]]:
    """Return the scores that precede the first new round: those of a previous fit, or else one from each function."""
    previous = initial_model.score_history
    previous_histories = [] if previous is None else [scores.tolist() for scores in previous if len(scores)]
    if len(previous_histories) == len(score_functions):
        return previous_histories
    return [[compute_score(initial_model)] for compute_score in score_functions]


def _make_score_function(trainer: BoostingTrainer, booster: Booster, role: str, weights: Floats) -> _ScoreFunction:
    """Return the function that scores `booster` on the rows with positive `weights`.

    `role` is "training" or "validation". Without a scorer, the score is the negated loss.
    """
    dataset_index = 0 if role == "training" else -1
    dataset = trainer.data.datasets[dataset_index]
    communicator = dataset.communicator
    if trainer.scorer is not None:
        rows = np.flatnonzero(weights > 0)
        if role == "training":
            rows = sample_rows(weights, communicator, _MAX_SCORED_TRAINING_ROW_COUNT)
        row_scorer = trainer.scorer.bind_rows(dataset, rows, dataset is trainer.data.validation)

        def apply_scorer(model: BoostingModel) -> float:
            raw_prediction = communicator.gather(booster.gather_raw_predictions()[dataset_index][rows].T, rows).T
            return communicator.broadcast(row_scorer(raw_prediction, lambda: model))

        return apply_scorer

    params = trainer.booster_params
    factor = -0.5 if params.loss.kind == SQUARED_ERROR else -1.0  # scikit-learn reports half the squared error

    def get_negated_loss(model: BoostingModel) -> float:
        if booster.n_rounds:
            return factor * float(booster.round_losses[role][-1])
        raw_prediction = booster.gather_raw_predictions()[dataset_index]
        losses = evaluate_loss(params.loss, dataset.targets, raw_prediction, params.quantiles).loss
        assert losses is not None
        loss_sum, weight_sum = communicator.sum(np.array([losses @ weights, weights.sum()]))
        return factor * float(loss_sum / weight_sum)

    return get_negated_loss
