"""The fit of a booster that chooses its own settings.

Trials choose the tree size of a first member, and then try the other members of the preset. Their validation
predictions give each member a weight. Those that have one are fitted to all the rows, and averaged.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow._boosting.averaging import average_models
from hedgerow._boosting.baseline import calibrate_hessian
from hedgerow._boosting.intervals import add_intervals
from hedgerow._boosting.members import get_preset, list_member_candidates
from hedgerow._boosting.model import BoostingModel
from hedgerow._boosting.outliers import clip_unpredictable_outliers
from hedgerow._boosting.parameters import is_auto
from hedgerow._boosting.scored_rows import ScoredRows
from hedgerow._boosting.training import BoostingTrainer
from hedgerow._boosting.trials import BoostingTrial, TrialRunner, fit_unvalidated, list_candidates, refit_trial
from hedgerow._features.stage import append_features_to_new_rows
from hedgerow._jit.typing import Floats
from hedgerow._loss.custom import CustomObjective
from hedgerow._parallel.communicator import LOCAL
from hedgerow._parallel.reductions import compute_exact_mean, compute_exact_sum, compute_weighted_quantile
from hedgerow._table.blending import choose_blend_weights, compute_improvement_margin
from hedgerow._table.dataset import Dataset
from hedgerow._table.time_order import infer_row_times

# It returns a trainer with its share of the threads.
type _TrainerAdapter = Callable[[BoostingTrainer], BoostingTrainer]

_MIN_TAIL_ROW_COUNT = 5  # validation rows that are expected beyond a quantile, for it to be calibrated
_MIN_ROW_COUNT_FOR_MEMBERS = 200
_PROBE_ROUND_COUNT = 100
_MIN_FORECAST_DECREASE_RATIO = 0.6
_MAX_TARGET_ROUNDS_PER_MEMBER = 1000


def train_with_auto_params(trainer: BoostingTrainer) -> BoostingModel:
    """Choose the parameters that `trainer` leaves at "auto", and return the fitted model."""
    if isinstance(trainer.objective, CustomObjective) and not trainer.data.training.classes:
        loss = trainer.initial_model.loss_spec
        start = trainer.data.initial_raw_predictions[0]
        trainer = replace(trainer, objective=calibrate_hessian(trainer.data.training, loss, trainer.objective, start))
    candidates = list_candidates(trainer)
    clipped_trainer, clipped_mean = clip_unpredictable_outliers(trainer, candidates[0].booster_params)
    if clipped_trainer is not trainer:
        trainer = clipped_trainer
        candidates = list_candidates(trainer)
    runner = _make_runner(candidates[0])
    if not runner.masks:
        return _shift_baseline(trainer, fit_unvalidated(candidates[0]), clipped_mean)
    trials = _run_member_trials(runner, candidates)
    weights = _weigh_members(runner, trials)
    model = replace(_refit_members(trials, weights), seed=trainer.initial_model.seed)
    held_out_prediction = _blend_predictions(trials, weights)
    loss = model.loss_spec
    if loss.predicts_quantile:
        # The error on the latest rows includes a drift, which the refit learns from those same rows.
        shifts = 0.0 if runner.is_chronological else _compute_quantile_shifts(runner.scored_rows, held_out_prediction)
        return replace(model, baseline_prediction=model.baseline_prediction + shifts)
    model = _shift_baseline(trainer, model, clipped_mean)
    if loss.is_built_in and not model.classes and model.n_outputs == 1 and trainer.callback is None:
        dataset = trials[0].trainer.data.datasets[-1]
        return add_intervals(
            model, dataset, runner.local_scored_rows, held_out_prediction[:, 0], runner.is_chronological
        )
    return model


def _shift_baseline(trainer: BoostingTrainer, model: BoostingModel, clipped_mean: float) -> BoostingModel:
    """Return `model` with `clipped_mean` restored and, if its loss requires it, the observed total preserved."""
    shift = _compute_log_total_ratio(trainer, model, clipped_mean) if model.loss_spec.preserves_total else clipped_mean
    return replace(model, baseline_prediction=model.baseline_prediction + shift)


def _make_runner(trainer: BoostingTrainer) -> TrialRunner:
    """Return a runner that validates on the latest rows if they are in time order and that helps.

    After a recent change, such as a new level or class, the earlier rows cannot predict the latest ones. Trials on
    those would stop at once, and the refit would not learn the change.
    """
    runner = TrialRunner.from_trainer(trainer)
    training = trainer.data.training
    if runner.is_chronological and _holds_out_a_whole_class(runner, training):
        return _make_runner_with_times(trainer, None)
    is_unconstrained = trainer.data.validation is None and not training.constraints.to_arguments()
    if not (runner.masks and is_unconstrained) or trainer.initial_model.loss_spec.predicts_quantile:
        return runner
    times = infer_row_times(training)
    if times is None:
        return runner
    time_runner = _make_runner_with_times(trainer, times)
    if not time_runner.masks or _holds_out_a_whole_class(time_runner, training):
        return runner
    min_decrease = _MIN_FORECAST_DECREASE_RATIO * runner.measure_loss_decrease(trainer, _PROBE_ROUND_COUNT)
    return time_runner if time_runner.measure_loss_decrease(trainer, _PROBE_ROUND_COUNT) >= min_decrease else runner


def _make_runner_with_times(trainer: BoostingTrainer, times: Floats | None) -> TrialRunner:
    """Return a runner whose validation sets follow `times`. The folds of the target encodings stay as they are."""
    training = trainer.data.training
    training = replace(training, constraints=replace(training.constraints, times=times))
    return TrialRunner.from_trainer(replace(trainer, data=replace(trainer.data, training=training)))


def _holds_out_a_whole_class(runner: TrialRunner, training: Dataset) -> bool:
    """Return whether the first run of `runner` holds out every row of some class in `training`."""
    if not (training.classes and runner.masks):
        return False
    class_count = len(training.classes[0])
    is_held_out = np.asarray(runner.masks[0])
    held_out_counts = np.bincount(training.y[is_held_out], minlength=class_count)
    trained_counts = np.bincount(training.y[~is_held_out & (training.weights > 0)], minlength=class_count)
    communicator = training.communicator
    return bool(((communicator.sum(held_out_counts) > 0) & (communicator.sum(trained_counts) == 0)).any())


def _run_member_trials(runner: TrialRunner, candidates: list[BoostingTrainer]) -> list[BoostingTrial]:
    """Return the best trial of `candidates`, and then a trial of each other member of their preset."""
    first_trial = _exclude_useless_dates(runner, runner.find_best_trial(candidates))
    preset = get_preset(first_trial.trainer.estimator_params)
    if not preset.other_members or first_trial.trainer.n_rows < _MIN_ROW_COUNT_FOR_MEMBERS:
        return [first_trial]

    candidates_by_member = list_member_candidates(first_trial, preset)

    def run_member_trial(index: int, adapt_trainer: _TrainerAdapter) -> BoostingTrial:
        trial = runner.find_best_trial(list(map(adapt_trainer, candidates_by_member[index])))
        return replace(trial, trainer=replace(trial.trainer, estimator_params=first_trial.trainer.estimator_params))

    return [first_trial, *_map_members(run_member_trial, len(candidates_by_member), first_trial.trainer)]


def _exclude_useless_dates(runner: TrialRunner, trial: BoostingTrial) -> BoostingTrial:
    """Return `trial` if its dates clearly lower the validation loss, and otherwise a trial that does not use them.

    A date and its calendar features are up to six columns, so one that is noise would be overfitted six times.
    The latest rows cannot show that a date is useless, because they may be the ones that it distinguishes.
    """
    trainer = trial.trainer
    schema = trainer.initial_model.schema
    columns = set()
    for column, feature in enumerate(schema.derived_features, schema.inputs.n_columns):
        if feature.kind == "calendar":
            columns.update([column, *feature.source_columns])
    has_other_columns = 0 < len(columns) < schema.n_columns
    if runner.is_chronological or not has_other_columns or trainer.params["interaction_cst"] is not None:
        return trial
    reduced_trial = runner.run_trial(replace(trainer, excluded_columns=frozenset(columns)))
    scored_rows = runner.scored_rows.with_reference(trial.validation_prediction)
    reduced_losses = scored_rows.compute_losses(reduced_trial.validation_prediction)
    losses = scored_rows.compute_losses(trial.validation_prediction)
    margin = compute_improvement_margin(reduced_losses, losses, scored_rows.weights)
    return trial if trainer.data.training.communicator.broadcast(margin) > 0 else reduced_trial


def _refit_members(trials: list[BoostingTrial], weights: Floats) -> BoostingModel:
    """Fit each of `trials` that has one of `weights` to all the training rows, and return their average."""
    first = trials[0].trainer
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    total_round_count = get_preset(first.estimator_params).target_round_count
    target_round_count = min(total_round_count // len(order), _MAX_TARGET_ROUNDS_PER_MEMBER)

    def refit_member(index: int, adapt_trainer: _TrainerAdapter) -> BoostingModel:
        trial = trials[order[index]]
        return refit_trial(replace(trial, trainer=adapt_trainer(trial.trainer)), target_round_count)

    models = _map_members(refit_member, len(order), first)
    model = average_models(models, weights[order])
    if len(models) > 1 and first.data.validation is not None:
        return _measure_validation_losses(first, model)
    return model


def _map_members[Result](
    task: Callable[[int, _TrainerAdapter], Result], member_count: int, first: BoostingTrainer
) -> list[Result]:
    """Return ``task(index, adapt_trainer)`` for each member. They run side by side on the threads that `first` has."""
    pool = first.make_side_by_side_pool(member_count)
    if pool.size == 1:
        return [task(index, lambda trainer: trainer) for index in range(member_count)]

    def adapt_trainer(trainer: BoostingTrainer) -> BoostingTrainer:
        return replace(trainer.share_threads(pool), raise_if_cancelled=pool.raise_if_cancelled)

    pool.set_expected_work(math.inf)
    return pool.map(lambda index: task(index, adapt_trainer), range(member_count))


def _weigh_members(runner: TrialRunner, trials: list[BoostingTrial]) -> Floats:
    """Return the weight of each of `trials` in the average.

    A callback, or a learning rate that the user has set, refers to the rounds of one booster. So only the best is kept.
    """
    trainer = trials[0].trainer
    best_weights = np.zeros(len(trials))
    best_weights[min(range(len(trials)), key=lambda index: trials[index].best_loss)] = 1
    if len(trials) == 1 or trainer.callback or not is_auto(trainer.estimator_params["learning_rate"]):
        return best_weights
    predictions = [trial.validation_prediction for trial in trials]
    scored_rows = runner.scored_rows.with_reference(predictions[0])
    weights = choose_blend_weights(predictions, scored_rows.compute_losses, scored_rows.weights)
    return trainer.data.training.communicator.broadcast(weights)


def _blend_predictions(trials: list[BoostingTrial], weights: Floats) -> Floats:
    """Return the mean, under `weights`, of the raw predictions that `trials` made for their held-out rows."""
    return np.average([trial.validation_prediction for trial in trials], axis=0, weights=weights)


def _compute_quantile_shifts(scored_rows: ScoredRows, predictions: Floats) -> Floats:
    """Return the constants that put each requested fraction of `scored_rows` below their held-out `predictions`.

    Trees adapt to their training rows, so a fitted quantile is nearer the median on new rows than on those.
    """
    shifts = np.zeros(predictions.shape[1])
    for output, quantile in enumerate(scored_rows.params.quantiles):
        if len(predictions) * min(quantile, 1 - quantile) >= _MIN_TAIL_ROW_COUNT:
            errors = scored_rows.targets[0] - predictions[:, output]
            shifts[output] = compute_weighted_quantile(errors, scored_rows.weights, quantile, LOCAL)
    return shifts


def _measure_validation_losses(trainer: BoostingTrainer, model: BoostingModel) -> BoostingModel:
    """Return the averaged `model` with its loss or score on the given validation set of `trainer` after each round."""
    assert trainer.data.validation is not None
    validation = append_features_to_new_rows(trainer.data.validation, model.schema)
    communicator = validation.communicator
    rows = np.flatnonzero(validation.weights > 0)
    row_scorer = trainer.bind_scorer(rows)
    loss = model.loss_spec
    if row_scorer is None and (loss.has_adaptive_delta or not loss.has_loss_values):
        # Each member has its own delta or its own integral, so their mean loss is all that is defined.
        return replace(model, validation_losses=model.round_losses["validation"].copy(), rounds_per_trial_round=1.0)
    scored_rows = ScoredRows(trainer.booster_params, validation.targets, validation.weights)
    initial_raw_prediction = np.zeros((validation.row_count, model.n_outputs)) + trainer.data.initial_raw_predictions[1]
    stages = model.iterate_stages(validation.table, initial_raw_prediction, trainer.params["n_jobs"])
    losses = []
    for n_rounds, raw_prediction in enumerate(stages, 1):
        if row_scorer:
            all_raw_predictions = communicator.gather(raw_prediction[rows].T, rows).T
            losses.append(-row_scorer(all_raw_predictions, partial(model.truncate, n_rounds)))
        else:
            row_losses = scored_rows.compute_losses(raw_prediction)
            losses.append(compute_exact_mean(row_losses, validation.weights, communicator))
    return replace(model, validation_losses=np.array(losses), rounds_per_trial_round=1.0)


def _compute_log_total_ratio(trainer: BoostingTrainer, model: BoostingModel, clipped_mean: float) -> float:
    """Return the constant that makes the total that `model` predicts for the training rows equal their observed total.

    The L2 penalty shrinks the small leaves that hold rare events more than the large ones that hold none.
    `clipped_mean` is what clipping removed from the mean target.
    """
    training = append_features_to_new_rows(trainer.data.training, model.schema)
    communicator = training.communicator
    raw_prediction = np.zeros((training.row_count, 1)) + trainer.data.initial_raw_predictions[0]
    model.predictor.add_values(training.table, raw_prediction, trainer.params["n_jobs"])
    observed_total = compute_exact_sum(training.y + clipped_mean, communicator, training.weights)
    predicted_total = compute_exact_sum(np.exp(raw_prediction[:, 0]), communicator, training.weights)
    return communicator.broadcast(math.log(observed_total / predicted_total))
