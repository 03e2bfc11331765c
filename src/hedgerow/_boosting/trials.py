"""Trials: runs with early stopping at a high learning rate, which compare parameters on the same validation rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hedgerow._boosting import auto_params
from hedgerow._boosting.bin_mapper import BinCache
from hedgerow._boosting.booster import Booster, Recording
from hedgerow._boosting.early_stopping import ValidationHistory
from hedgerow._boosting.model import BoostingModel
from hedgerow._boosting.parameters import get_quantiles, is_additive, is_auto
from hedgerow._boosting.scored_rows import ScoredRows
from hedgerow._boosting.training import BoostingTrainer
from hedgerow._features.sample import sample_feature_rows
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._parallel.reductions import compute_exact_sum
from hedgerow._table.folds import sample_rows

_MAX_SCORED_ROW_COUNT = 50_000
_MIN_REPLAYED_RATE_RATIO = 0.7


@dataclass(frozen=True, kw_only=True)
class BoostingTrial:
    """The result of running the parameters of `trainer`."""

    trainer: BoostingTrainer
    history: ValidationHistory
    n_best_rounds: int
    # These are as of the last round that was run, soon after the best. An average needs no less than that.
    validation_prediction: Floats  # the raw predictions of `TrialRunner.scored_rows`, none of which was trained on
    sample_prediction: Floats  # the first run's raw predictions of the training rows that `sample_feature_rows` selects
    importances: Floats  # of the input columns, in the first run
    recording: Recording | None = None  # of the first run, if the refit may repeat its splits

    @property
    def best_loss(self) -> tuple[float, float]:
        """The lowest criterion, and the loss that breaks its ties."""
        return self.history.best_key


@dataclass(frozen=True)
class TrialRunner:
    """The validation sets of a fit, and the bins that all its trials share."""

    masks: list[Bools | None]  # the training rows that each run holds out; None uses the given validation set
    bin_caches: list[BinCache]
    scored_rows: ScoredRows  # a sample of the validation rows of all the runs
    local_scored_rows: Array  # the indices of those that this process has
    is_chronological: bool  # whether the latest training rows are held out

    @classmethod
    def from_trainer(cls, trainer: BoostingTrainer) -> Self:
        """Return the runner for the data of `trainer`. It has no runs if no rows can be held out."""
        is_chronological = trainer.data.validation is None and trainer.data.training.constraints.times is not None
        dataset = trainer.data.datasets[-1]
        masks: list[Bools | None] = [None]
        weights = dataset.weights
        if trainer.data.validation is None:
            n_rows = dataset.communicator.count(weights)
            run_count = auto_params.count_trial_runs(n_rows, trainer.params["validation_fraction"])
            masks = [*trainer.make_validation_masks(run_count)]
            weights = weights * np.any(np.array(masks, np.bool_), axis=0)
        rows = sample_rows(weights, dataset.communicator, _MAX_SCORED_ROW_COUNT)
        bin_caches = [BinCache(trainer.initial_model.seed) for _ in masks]
        return cls(masks, bin_caches, ScoredRows.gather(trainer.booster_params, dataset, rows), rows, is_chronological)

    def measure_loss_decrease(self, trainer: BoostingTrainer, max_rounds: int) -> float:
        """Return how much `trainer` lowers the loss on the first validation set, from its first round to its best."""
        booster = trainer.make_booster(self.masks[0], self.bin_caches[0])
        losses = trainer.run_boosters([booster], max_rounds, stops_early=True, is_final=False).losses
        return float(losses[0] - losses.min())

    def run_trial(self, trainer: BoostingTrainer) -> BoostingTrial:
        """Run the parameters of `trainer` on each validation set."""
        run_trainer = trainer.share_threads(trainer.make_side_by_side_pool(len(self.masks)))
        boosters = list(map(run_trainer.make_booster, self.masks, self.bin_caches, strict=True))
        may_replay = _may_replay(trainer, boosters[0])
        if may_replay:
            boosters[0].start_recording()
        history = trainer.run_boosters(boosters, auto_params.MAX_AUTO_ROUND_COUNT, stops_early=True, is_final=False)
        n_rounds = history.n_best_rounds
        training = trainer.data.training
        first_trees = boosters[0].trees[: n_rounds * trainer.booster_params.trees_per_round]
        sampled_rows = sample_feature_rows(training)
        sample_prediction = boosters[0].gather_raw_predictions()[0][sampled_rows]
        return BoostingTrial(
            trainer=trainer,
            history=history,
            n_best_rounds=n_rounds,
            validation_prediction=self._gather_validation_prediction(boosters, trainer),
            sample_prediction=training.communicator.gather(sample_prediction.T, sampled_rows).T,
            importances=replace(trainer.initial_model, trees=first_trees).compute_importances(),
            recording=boosters[0].get_recording(n_rounds) if may_replay else None,
        )

    def find_best_trial(self, candidates: list[BoostingTrainer]) -> BoostingTrial:
        """Try `candidates` in order while the validation loss decreases, and return the best."""
        best_trial = self.run_trial(candidates[0])
        for candidate in candidates[1:]:
            trial = self.run_trial(candidate)
            if trial.best_loss >= best_trial.best_loss:
                break
            best_trial = trial
        return best_trial

    def _gather_validation_prediction(self, boosters: list[Booster], trainer: BoostingTrainer) -> Floats:
        """Return the raw predictions of `scored_rows`, each from the one of `boosters` that held it out."""
        rows = self.local_scored_rows
        raw_prediction = np.empty((len(rows), trainer.booster_params.n_outputs))
        for mask, booster in zip(self.masks, boosters, strict=True):
            is_held_out = slice(None) if mask is None else mask[rows]
            raw_prediction[is_held_out] = booster.gather_raw_predictions()[-1][rows[is_held_out]]
        return trainer.data.training.communicator.gather(raw_prediction.T, rows).T


def _may_replay(trainer: BoostingTrainer, booster: Booster) -> bool:
    """Return whether a refit of `trainer` may repeat the splits of `booster`, a trial's run.

    Its target encodings would lack the held-out rows. A replayed round also draws other rows, so a leaf may get fewer
    than the user's limit, or none to take a quantile of.
    """
    params = trainer.booster_params
    estimator_params = trainer.estimator_params
    limits_leaf_size = (
        not (is_auto(estimator_params["min_samples_leaf"]) and is_auto(estimator_params["min_child_weight"]))
        or params.min_samples_split > 2
        or params.min_weight_fraction_leaf > 0
    )
    needs_rows_in_every_leaf = params.loss.has_quantile_leaves or params.monotonic_cst.any()
    is_refitted = trainer.data.validation is None
    return is_refitted and not (len(booster.orderings) or limits_leaf_size or needs_rows_in_every_leaf)


def has_user_tree_size(estimator_params: Mapping[str, Any]) -> bool:
    """Return whether `estimator_params` limit the size of the trees, which is then not searched."""
    return not (is_auto(estimator_params["max_depth"]) and is_auto(estimator_params["max_leaf_nodes"]))


def _estimate_row_hessian(trainer: BoostingTrainer) -> float:
    """Return the weighted hessian of a row of `trainer` that carries information, before the first round."""
    loss = trainer.initial_model.loss_spec
    dataset = trainer.data.training
    communicator = dataset.communicator
    if trainer.objective and not dataset.classes:
        raw_prediction = np.zeros((dataset.row_count, 1)) + trainer.data.initial_raw_predictions[0]
        row_objective = trainer.objective.bind_rows(dataset.y, dataset.constraints.groups, 1)
        hessians = np.abs(row_objective.compute_derivatives(raw_prediction).hessian[:, 0])
        informative_count = max(1, communicator.count(hessians * dataset.weights))
        return compute_exact_sum(hessians, communicator, dataset.weights) / informative_count
    if not loss.preserves_total:
        return compute_exact_sum(dataset.weights, communicator) / communicator.count(dataset.weights)
    # A row's hessian is mean^(2 - power). Among rare events, a row with none carries almost no information.
    rates = dataset.absorb_offsets()
    total = compute_exact_sum(rates.y, communicator, rates.weights)
    mean = total / compute_exact_sum(rates.weights, communicator)
    return communicator.broadcast(total * mean ** (1 - loss.power)) / communicator.count(rates.y * rates.weights)


def list_candidates(trainer: BoostingTrainer) -> list[BoostingTrainer]:
    """Return a copy of `trainer` for each set of parameters to try, from the smallest trees to the largest."""
    estimator_params = trainer.estimator_params
    loss = trainer.initial_model.loss_spec
    dataset = trainer.data.training
    quantiles = get_quantiles(estimator_params)
    row_hessian = _estimate_row_hessian(trainer)
    candidates = auto_params.list_candidate_params(dataset, loss, quantiles, row_hessian, trainer.has_vector_leaves)
    if is_additive(estimator_params):
        candidates = auto_params.adapt_to_additive_model(candidates)
    if has_user_tree_size(estimator_params):
        candidates = [candidates[-1] | {"max_depth": None}]
    params = trainer.with_defaults(candidates[0]).booster_params
    min_child_rows = max(params.min_samples_leaf, params.min_samples_split // 2 - 1)
    if 80 < trainer.n_rows < 20 * min_child_rows:  # a subsample might be too small to split
        candidates = [candidate | {"subsample": 1.0} for candidate in candidates]
    return [trainer.with_defaults(candidate) for candidate in candidates]


def fit_unvalidated(trainer: BoostingTrainer) -> BoostingModel:
    """Fit a few rounds at a low rate, to a dataset that is too small to hold out any rows."""
    empty = np.zeros(0)
    trial = BoostingTrial(
        trainer=trainer,
        history=ValidationHistory(),
        n_best_rounds=auto_params.UNVALIDATED_ROUND_COUNT,
        validation_prediction=empty,
        sample_prediction=empty,
        importances=empty,
    )
    return refit_trial(trial, auto_params.MAX_AUTO_ROUND_COUNT)


def refit_trial(trial: BoostingTrial, target_round_count: int) -> BoostingModel:
    """Fit the parameters of `trial` to all the training rows, at the rate that takes about `target_round_count`.

    If that is about the trial's own rate, the trial's splits are replayed, and only their leaf values are fitted again.
    """
    trainer = trial.trainer
    trial_params = trainer.params
    learning_rate = auto_params.choose_final_learning_rate(
        trial_params["learning_rate"], trial.n_best_rounds, target_round_count
    )
    if not is_auto(trainer.estimator_params["learning_rate"]):
        learning_rate = trial_params["learning_rate"]
    recording = trial.recording if learning_rate >= _MIN_REPLAYED_RATE_RATIO * trial_params["learning_rate"] else None
    if recording:
        learning_rate = trial_params["learning_rate"]
    round_ratio = 1.0
    if is_auto(trainer.estimator_params["learning_rate"]):
        round_ratio = trial_params["learning_rate"] / learning_rate
    final_params = {
        "learning_rate": learning_rate,
        "n_iter_no_change": round(trial_params["n_iter_no_change"] * round_ratio),
    }
    trainer = trainer.with_defaults(trainer.initial_model.resolved_params | final_params)
    booster = trainer.make_booster(recording=recording)
    if trainer.data.validation is not None:
        history = trainer.run_boosters([booster], auto_params.MAX_AUTO_ROUND_COUNT, stops_early=True, is_final=True)
        return trainer.build_final_model(booster, history.n_best_rounds, history.losses)
    round_ratio /= 1 - min(trial_params["validation_fraction"], 0.5)  # more rows support more rounds
    trainer.run_boosters([booster], round(trial.n_best_rounds * round_ratio), stops_early=False, is_final=True)
    model = trainer.build_final_model(booster, booster.n_rounds, trial.history.losses)
    return replace(model, rounds_per_trial_round=float(round_ratio))
