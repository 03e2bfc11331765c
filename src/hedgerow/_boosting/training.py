"""Fits a boosting model to validated datasets, with early stopping if it is asked for."""

import math
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from operator import methodcaller
from typing import Any, Self

import numpy as np

from hedgerow._boosting.auto_params import FIXED_ROUND_DEFAULTS, MIN_CLASS_COUNT_FOR_VECTOR_LEAVES
from hedgerow._boosting.bin_mapper import BinCache, count_encoded_columns
from hedgerow._boosting.booster import Booster, Recording
from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.early_stopping import ValidationHistory
from hedgerow._boosting.leaf_counts import recount_leaves
from hedgerow._boosting.model import ROUND_LOSSES, BoostingModel
from hedgerow._boosting.parameters import TREE_PARAMETER_NAMES, BoosterParams, is_auto, resolve_booster_params
from hedgerow._boosting.scoring import RowScorer, Scorer
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._loss.losses import LossSpec
from hedgerow._loss.objective import Objective
from hedgerow._parallel.thread_pool import ThreadPool, choose_thread_group_size
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import make_validation_masks
from hedgerow._utils.param_validation import is_integer
from hedgerow._utils.progress import open_progress_bar
from hedgerow.tree._format import RaggedArray, Tree
from hedgerow.tree._parameters import resolve_max_features

_MAX_SIDE_BY_SIDE_VALUE_COUNT = 20_000_000  # a larger table keeps all the threads busy, and each run copies its bins
_MIN_SUBSAMPLED_ROUND_COUNT = 10  # after fewer, the loss of one sample of the rows is mostly noise

# It receives the model after each round, and returns True to stop the fit.
type RoundCallback = Callable[[BoostingModel], bool]


def uses_early_stopping(params: dict[str, Any]) -> bool:
    """Return whether a fit with the estimator's `params` needs a validation loss."""
    return is_auto(params["n_estimators"]) or is_integer(params["n_iter_no_change"])


def make_initial_model(
    dataset: Dataset, loss: LossSpec, baseline_prediction: Floats, seed: int, init: Any = None
) -> BoostingModel:
    """Return a model of `dataset` with no trees. `init` is a fitted estimator, or None."""
    return BoostingModel(
        schema=dataset.schema,
        classes=dataset.classes,
        trees=[],
        max_features=dataset.schema.n_columns,
        loss=loss.kind,
        power=loss.power,
        baseline_prediction=baseline_prediction,
        init=init,
        round_losses=np.zeros(0, ROUND_LOSSES),
        validation_losses=np.zeros(0),
        resolved_params={},
        seed=seed,
        tree_parameters=[],
    )


@dataclass(frozen=True, kw_only=True)
class BoostingTrainer:
    """Adds rounds to an initial model. `with_defaults` must fill in the "auto" parameters before it makes a booster."""

    initial_model: BoostingModel  # with no trees, or with those of a previous fit
    data: BoostingData
    n_rows: int  # of the training table, in all processes
    estimator_params: dict[str, Any]
    objective: Objective | None = None  # it gives the derivatives, unless the loss is built in
    scorer: Scorer | None = None  # it replaces the validation loss
    callback: RoundCallback | None = None
    validates_outliers: bool = False  # whether extreme targets may be held out
    has_random_thresholds: bool = False
    excluded_columns: frozenset[int] = frozenset()  # no split may use these; there must be no `interaction_cst`
    raise_if_cancelled: Callable[[], None] = lambda: None

    @classmethod
    def from_data(cls, initial_model: BoostingModel, data: BoostingData, estimator_params: dict[str, Any]) -> Self:
        """Return a trainer for `data`. If it will split the training rows, their groups are inferred first."""
        training = data.training
        holds_out_rows = uses_early_stopping(estimator_params) and data.validation is None
        if holds_out_rows or count_encoded_columns(training.schema):
            data = replace(data, training=training.resolve_constraints())
        n_rows = training.communicator.sum(training.row_count)
        return cls(initial_model=initial_model, data=data, n_rows=n_rows, estimator_params=estimator_params)

    def with_defaults(self, defaults: dict[str, Any]) -> Self:
        """Return a trainer that uses `defaults` for the parameters that were left at "auto"."""
        resolved_params = {name: value for name, value in defaults.items() if is_auto(self.estimator_params[name])}
        return replace(self, initial_model=replace(self.initial_model, resolved_params=resolved_params))

    @cached_property
    def params(self) -> dict[str, Any]:
        """The estimator's parameters, with the defaults in place of "auto"."""
        return self.estimator_params | self.initial_model.resolved_params

    @property
    def has_vector_leaves(self) -> bool:
        """Whether a round grows one tree for all the outputs."""
        model = self.initial_model
        if model.trees:
            return model.value_width > 1
        if not model.classes:
            return model.n_targets > 1
        return is_auto(self.estimator_params["n_estimators"]) and model.n_outputs >= MIN_CLASS_COUNT_FOR_VECTOR_LEAVES

    @cached_property
    def booster_params(self) -> BoosterParams:
        model = self.initial_model
        params = resolve_booster_params(self.params, self.data.training, self.n_rows, model.loss_spec, model.seed)
        if self.excluded_columns:
            columns = np.setdiff1d(np.arange(model.schema.n_columns), list(self.excluded_columns))
            column_count = len(columns) * params.max_features_per_tree // model.schema.n_columns
            max_features = resolve_max_features(self.params["max_features"], max(1, column_count))
            params = replace(params, interaction_groups=RaggedArray.from_lists([columns]), max_features=max_features)
        return replace(
            params,
            objective=self.objective,
            has_random_thresholds=self.has_random_thresholds,
            has_vector_leaves=self.has_vector_leaves,
        )

    def bind_scorer(self, rows: Array) -> RowScorer | None:
        """Return the scorer of `rows` of the last dataset, or None if there is no scorer or no process has any."""
        dataset = self.data.datasets[-1]
        if self.scorer is None or not dataset.communicator.sum(len(rows)):
            return None
        return self.scorer.bind_rows(dataset, rows, self.data.validation is not None)

    def make_validation_masks(self, n_runs: int) -> list[Bools]:
        """Return the training rows to hold out in each of up to `n_runs`."""
        training = self.data.training
        return make_validation_masks(
            training.y,
            training.weights,
            bool(training.classes),
            self.params["validation_fraction"],
            n_runs,
            self.initial_model.seed,
            training.communicator,
            training.constraints,
            self.validates_outliers,
        )

    def make_side_by_side_pool(self, run_count: int) -> ThreadPool:
        """Return a pool for `run_count` independent runs on these data. It has one thread if they must take turns."""
        training = self.data.training
        params = self.estimator_params
        is_large = math.prod(training.table.shape) > _MAX_SIDE_BY_SIDE_VALUE_COUNT
        # The processes of a cluster must make their collective calls in one order, and progress bars would overlap.
        is_serial = not training.communicator.is_local or params["verbose"]
        calls_user_code = callable(params.get("loss")) or callable(params.get("scoring"))  # it may not be thread-safe
        max_size = 1 if is_large or is_serial or calls_user_code else run_count
        return ThreadPool.from_size(choose_thread_group_size(params["n_jobs"], max_size))

    def share_threads(self, pool: ThreadPool) -> Self:
        """Return a trainer that has one task's share of the threads that its `pool` divides."""
        if pool.size == 1:
            return self
        n_jobs = choose_thread_group_size(self.estimator_params["n_jobs"]) // pool.size
        return replace(self, estimator_params=self.estimator_params | {"n_jobs": n_jobs})

    def make_booster(
        self,
        validation_mask: Bools | None = None,
        bin_cache: BinCache | None = None,
        recording: Recording | None = None,
    ) -> Booster:
        """Return a booster that continues the initial model, and holds out the training rows in `validation_mask`."""
        model = self.initial_model
        return Booster(
            self.data if validation_mask is None else self.data.hold_out(validation_mask),
            self.booster_params,
            self.params["n_jobs"],
            first_round=model.n_rounds,
            previous_orderings=model.trees[0].orderings if model.trees else None,
            bin_cache=bin_cache,
            recording=recording,
        )

    def run_boosters(
        self, boosters: list[Booster], max_rounds: int, *, stops_early: bool, is_final: bool
    ) -> ValidationHistory:
        """Run `boosters` in lockstep for up to `max_rounds`, and return the history of their mean validation loss.

        The callback sees only a run that `is_final`, which has one booster.
        """
        history = ValidationHistory(self.params["tol"])
        callback = self.callback if is_final else None
        scored_boosters = (list(filter(self._validates_every_class, boosters)) or boosters) if self.scorer else []
        score_functions = [function for function in map(self._make_score_function, scored_boosters) if function]
        leader = boosters[0]
        label = "rounds" if self.params["verbose"] else None
        pool = self.make_side_by_side_pool(len(boosters))
        with ExitStack() as stack:
            advance_progress = stack.enter_context(open_progress_bar(label, None if stops_early else max_rounds))
            for context in (*(booster.keep_threads() for booster in boosters), pool.keep_alive()):
                stack.enter_context(context)
            while True:
                self.raise_if_cancelled()
                n_rounds = len(history.keys)
                round_limit = max_rounds
                if stops_early:
                    round_limit = min(max_rounds, history.last_improved_round + self.params["n_iter_no_change"])
                if n_rounds >= round_limit:
                    break
                batch_size = leader.choose_batch_size(1 if callback or score_functions else round_limit - n_rounds)
                pool.map(methodcaller("run_until", n_rounds + batch_size), boosters)
                new_losses = [booster.round_losses["validation"][n_rounds:] for booster in boosters]
                for loss in np.mean(new_losses, axis=0).tolist():
                    scores = [compute_score() for compute_score in score_functions]
                    history.append(-statistics.fmean(scores) if scores else loss, loss)
                    advance_progress()
                if callback and callback(self._build_model(leader, leader.trees, history.losses)):
                    break
        return history

    def _validates_every_class(self, booster: Booster) -> bool:
        """Return whether the validation rows of `booster` have every class. Many scores are undefined otherwise."""
        dataset = self.data.datasets[-1]
        if not dataset.classes:
            return True
        counts = np.bincount(dataset.y[booster.find_validation_rows()], minlength=len(dataset.classes[0]))
        return bool(dataset.communicator.sum(counts).all())

    def _make_score_function(self, booster: Booster) -> Callable[[], float] | None:
        """Return a function that scores the current predictions of `booster` for its validation rows, if it has any."""
        rows = booster.find_validation_rows()
        row_scorer = self.bind_scorer(rows)
        if row_scorer is None:
            return None
        communicator = self.data.training.communicator

        def compute_score() -> float:
            raw_prediction = communicator.gather(booster.gather_raw_predictions()[-1][rows].T, rows).T
            score = row_scorer(raw_prediction, lambda: self._build_model(booster, booster.trees, np.zeros(0)))
            return communicator.broadcast(score)

        return compute_score

    def build_final_model(self, booster: Booster, n_rounds: int, validation_losses: Floats) -> BoostingModel:
        """Return the initial model with the first `n_rounds` of `booster`, and with `validation_losses`."""
        trees = booster.trees[: n_rounds * self.booster_params.trees_per_round]
        if trees and len(booster.orderings):
            trees = recount_leaves(trees, booster.training_dataset, self.params["n_jobs"])
        return self._build_model(booster, trees, validation_losses)

    def _build_model(self, booster: Booster, trees: list[Tree], validation_losses: Floats) -> BoostingModel:
        """Return the initial model with `trees`, which are the first rounds of `booster`."""
        model = self.initial_model
        n_rounds = len(trees) // self.booster_params.trees_per_round
        previous_trees = [replace(tree, orderings=booster.orderings) for tree in model.trees]
        tree_parameters = {name: self.params[name] for name in TREE_PARAMETER_NAMES}
        known_losses = validation_losses[~np.isnan(validation_losses)]
        scoring = self.scorer.name if self.scorer else None
        previous_losses = model.validation_losses[: model.n_rounds if scoring == model.scoring else 0]
        return replace(
            model,
            max_features=self.booster_params.max_features,
            tree_parameters=[*model.tree_parameters, (tree_parameters, n_rounds)],
            trees=previous_trees + trees,
            round_losses=np.concatenate([model.round_losses, booster.round_losses[:n_rounds]]),
            validation_losses=np.append(previous_losses, known_losses),
            scoring=scoring,
            intervals=None,
        )


def _check_loss_decreased(loss_change: float) -> None:
    """Raise a ValueError if `loss_change`, that of a user's loss on the training rows during a fit, is an increase."""
    if loss_change > 0:
        raise ValueError(
            "The loss function increased on the training rows, so its hessian gives steps that are too long. Return a "
            "larger hessian, raise l2_regularization, or use n_estimators='auto', which calibrates the hessian."
        )


def train_with_round_limit(trainer: BoostingTrainer) -> BoostingModel:
    """Fit up to the integer `n_estimators` of `trainer`. With early stopping, keep the rounds up to the best one."""
    # A warm start keeps the values that a previous fit chose, but not its early stopping.
    defaults = FIXED_ROUND_DEFAULTS | trainer.initial_model.resolved_params | {"n_iter_no_change": None}
    if is_integer(trainer.estimator_params["max_leaf_nodes"]):  # the default depth would allow only 8 leaves
        defaults["max_depth"] = None
    trainer = trainer.with_defaults(defaults)
    params = trainer.params
    stops_early = params["n_iter_no_change"] is not None

    validation_mask = None
    if stops_early and trainer.data.validation is None:
        masks = trainer.make_validation_masks(1)
        if not masks:
            raise ValueError(
                "n_iter_no_change needs a validation set, but validation_fraction="
                f"{params['validation_fraction']} cannot split these rows. Pass X_val and y_val."
            )
        validation_mask = masks[0]
    booster = trainer.make_booster(validation_mask)
    max_rounds = params["n_estimators"] - trainer.initial_model.n_rounds
    history = trainer.run_boosters([booster], max_rounds, stops_early=stops_early, is_final=True)
    n_rounds = history.n_best_rounds if stops_early else booster.n_rounds
    is_loss_reliable = n_rounds >= (1 if params["subsample"] == 1 else _MIN_SUBSAMPLED_ROUND_COUNT)
    if not trainer.initial_model.loss_spec.has_loss_values and is_loss_reliable:
        _check_loss_decreased(booster.round_losses["training"][n_rounds - 1])
    return trainer.build_final_model(booster, n_rounds, history.losses)
