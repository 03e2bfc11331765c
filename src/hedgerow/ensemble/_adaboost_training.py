"""AdaBoost's training loop. Default stumps have a fast path, which runs many rounds in one kernel call."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import load_acquire, select
from hedgerow._jit.typing import Floats
from hedgerow._parallel.thread_collective import ThreadContext
from hedgerow._parallel.thread_pool import ThreadPool, choose_thread_group_size
from hedgerow._table.dataset import Dataset
from hedgerow._table.ranks import DenseRanks
from hedgerow.ensemble._member_fitter import MemberFitter
from hedgerow.ensemble._member_predictor import MemberPredictor
from hedgerow.ensemble._members import Member, MemberInput
from hedgerow.ensemble._model import AdaBoostModel
from hedgerow.ensemble._row_blocks import RowBlocks, count_weighted_draws, generate_sorted_uniforms
from hedgerow.ensemble._weight_update import (
    MAX_VOTE_WEIGHT,
    MIN_ROW_WEIGHT,
    WeightUpdate,
    compute_samme_factors,
    compute_samme_vote_weight,
)
from hedgerow.tree._cart import DecisionTreeClassifier
from hedgerow.tree._exact.stumps import StumpBuilder, StumpHistogram, grow_stump
from hedgerow.tree._learner import CartLearner, TreeLearner

_MIN_VALUES_PER_THREAD = 60_000  # rows times columns times depth
_STUMPS_PER_BATCH = 64
# The fast path needs every other parameter of a stump to have its default value.
_FREE_STUMP_PARAMETERS = {"criterion", "random_state", "categorical_features"}


class AdaBoostTrainer:
    """Boosts the members that `fitter` fits to `dataset`. Each member receives weights that sum to `total_weight`."""

    def __init__(
        self,
        dataset: Dataset,
        inputs: MemberInput,
        fitter: MemberFitter,
        weight_update: WeightUpdate,
        total_weight: float,
        n_jobs: int | None,
    ) -> None:
        self._dataset = dataset
        self._fitter = fitter
        self._inputs = inputs
        self._blocks = RowBlocks(dataset.row_count, n_jobs)
        self._weight_update = weight_update
        self._total_weight = total_weight
        self._columns = np.arange(dataset.schema.n_columns, dtype=np.int64)
        self._pool = _make_thread_pool(fitter.tree_learner, dataset, n_jobs)

    def train(self, weights: Floats, seeds: list[int]) -> AdaBoostModel:
        """Run up to one round for each of `seeds`, from the row `weights`, which sum to 1."""
        update = self._weight_update
        members: list[Member] = []
        errors: list[float] = []
        vote_weights: list[float] = []
        stop_reason = "It ran all its rounds."
        with self._pool.keep_alive(), self._blocks.pool.keep_alive():
            for member, error in self._run_rounds(weights, seeds):
                is_at_chance = error > 0 and error >= update.chance_error - 1e-12
                if is_at_chance and update.n_classes and not members:
                    raise ValueError(
                        f"The first member's error, {error:.4g}, is no better than chance, so boosting cannot start. "
                        "Use a stronger estimator, such as a deeper tree."
                    )
                if not is_at_chance or not members:  # a regressor keeps its first member in any case
                    members.append(member)
                    errors.append(error)
                    vote_weights.append(update.compute_vote_weight(error))
                if is_at_chance or error == 0 or vote_weights[-1] > MAX_VOTE_WEIGHT:
                    stop_reason = _format_stop_reason(len(members), is_at_chance, error)
                    break
        return AdaBoostModel(
            schema=self._dataset.schema,
            classes=self._dataset.classes,
            base_estimator=self._fitter.base_estimator,
            members=members,
            columns=[self._columns[: self._dataset.schema.inputs.n_columns]] * len(members),
            errors=np.array(errors),
            vote_weights=np.array(vote_weights),
            weight_update=update,
            stop_reason=stop_reason,
            seeds=seeds[: len(members)],
        )

    def _run_rounds(self, weights: Floats, seeds: list[int]) -> Iterator[tuple[Member, float]]:
        """Yield each member with its weighted error. The caller must stop at the first that ends the boosting."""
        update = self._weight_update
        thread_group = ThreadContext.make_group(self._pool.size, self._pool.cancel_flag)
        completed_rounds = 0
        stump_learner = self._get_stump_learner()
        if stump_learner is not None:
            completed_rounds, weights = yield from self._run_stump_rounds(
                stump_learner, weights, len(seeds), thread_group
            )
        if completed_rounds == len(seeds):
            return
        blocks = self._blocks
        predictor = MemberPredictor(self._inputs, self._dataset.classes, blocks)
        uniforms = generate_sorted_uniforms(seeds[completed_rounds:], int(np.count_nonzero(weights)), blocks.pool)
        resamples = not (update.n_classes and self._fitter.supports_sample_weight)
        y_true = self._dataset.y.astype(np.float64, copy=False)
        for seed in seeds[completed_rounds:]:
            if resamples:
                member_weights = count_weighted_draws(weights, next(uniforms), blocks)
            else:
                member_weights = weights * self._total_weight
            member: Member = self._pool.map(partial(self._fit_member, member_weights, seed, resamples), thread_group)[0]
            losses, error = update.compute_losses(predictor.predict(member), y_true, weights, blocks)
            yield member, error
            weights = update.update_weights(weights, losses, update.compute_vote_weight(error), blocks)

    def _fit_member(self, weights: Floats, seed: int, resamples: bool, thread: ThreadContext) -> Member:
        """Fit one member as a `thread` of the group. Each searches its own columns, and all return the same tree."""
        columns = self._columns[thread.rank :: thread.group_size]
        return self._fitter.fit(weights, columns, seed, thread.cancel_flag, resamples, thread)

    def _get_stump_learner(self) -> CartLearner | None:
        """Return the members' learner if the fast path applies: default classification stumps on a dense table."""
        learner = self._fitter.tree_learner
        if not self._dataset.classes or not isinstance(learner, CartLearner):
            return None
        if not isinstance(learner.training_context.ranks, DenseRanks):
            return None
        defaults = DecisionTreeClassifier(max_depth=1).get_params()
        for name, value in self._fitter.base_estimator.get_params(deep=False).items():
            is_default = type(value) is type(defaults.get(name)) and value == defaults.get(name)
            if not is_default and name not in _FREE_STUMP_PARAMETERS:
                return None
        return learner

    def _run_stump_rounds(
        self, learner: CartLearner, weights: Floats, n_rounds: int, thread_group: list[ThreadContext]
    ) -> Generator[tuple[Member, float], None, tuple[int, Floats]]:
        """Yield stumps with their errors, up to the first round that has no split.

        Return the number of rounds and the row weights after them. Each thread keeps its own copy of the weights.
        """
        pool = self._pool
        rows = np.flatnonzero(weights).astype(np.int32)
        ranks = learner.training_context.ranks
        assert isinstance(ranks, DenseRanks)
        context = replace(learner.training_context, ranks=StumpHistogram.from_ranks(ranks, self._dataset.y, rows, pool))

        def allocate_batch(thread: ThreadContext) -> _StumpBatch:
            return _StumpBatch(
                builder=StumpBuilder.allocate(context, rows, thread, _STUMPS_PER_BATCH),
                weights=weights * self._total_weight,
                errors=np.empty(_STUMPS_PER_BATCH),
                total_weight=self._total_weight,
                learning_rate=self._weight_update.learning_rate,
            )

        batches: list[_StumpBatch] = pool.map(allocate_batch, thread_group)
        first_batch = batches[0]
        completed_rounds = 0
        while completed_rounds < n_rounds:
            batch_size = min(_STUMPS_PER_BATCH, n_rounds - completed_rounds)
            pool.set_expected_work(3 * batch_size * len(rows) * len(self._columns))
            stump_count = pool.map(lambda batch, size=batch_size: _boost_stumps(batch, size), batches)[0]
            for tree, error in zip(
                first_batch.builder.finalize_trees(stump_count), first_batch.errors.tolist(), strict=False
            ):
                yield replace(learner.empty_model, trees=[tree]), error
            completed_rounds += stump_count
            if stump_count < batch_size:
                break
        return completed_rounds, first_batch.weights / self._total_weight


def _make_thread_pool(learner: TreeLearner | None, dataset: Dataset, n_jobs: int | None) -> ThreadPool:
    """Return the threads that fit each member together.

    They can divide the columns of a shallow CART tree that tries them all. In a deep tree they would mostly wait.
    """
    n_rows, n_columns = dataset.table.shape
    if learner is None or not learner.has_independent_nodes or learner.training_context.params.uses_surrogates:
        return ThreadPool(1, 10 * n_rows * n_columns)
    depth = min(learner.training_context.params.max_depth, 64)
    max_thread_count = 1
    if 2**depth * 50 < n_rows and not learner.pruning.is_enabled:
        max_thread_count = min(n_rows * n_columns * depth // _MIN_VALUES_PER_THREAD, n_columns // 3, 64)
    pool = ThreadPool.from_size(choose_thread_group_size(n_jobs, max_thread_count))
    pool.set_expected_work(10 * n_rows * n_columns * min(depth, 20))
    return pool


def _format_stop_reason(member_count: int, is_at_chance: bool, error: float) -> str:
    """Return the sentence for ``stop_reason_``, after a last round whose error was `error`."""
    if is_at_chance:
        return (
            f"It stopped with {member_count} member(s): the last one fitted had error {error:.4g}, no better than "
            "chance."
        )
    if error == 0:
        return f"It stopped because member {member_count} made no error."
    return f"It stopped after member {member_count}, as the row weights would underflow. Lower learning_rate."


@dataclass(slots=True, kw_only=True)
class _StumpBatch:
    """One thread's state in the fast path."""

    builder: StumpBuilder
    weights: Floats  # of all the rows; they sum to `total_weight`
    errors: Floats  # of each stump in the batch
    total_weight: float
    learning_rate: float


@kernel
def _boost_stumps(batch: _StumpBatch, size: int) -> int:
    """Run up to `size` rounds, and return the number of stumps. It writes ``batch.errors`` and ``batch.weights``.

    A stump's error comes from the class weights of its two leaves, so it needs no pass over the rows.
    """
    builder = batch.builder
    weights = batch.weights
    n_classes = builder.splitter.criterion.value_width
    rows = builder.rows
    labels = builder.labels
    branches = builder.splitter.node_keys.keys
    for stump in range(size):
        if not grow_stump(builder, stump, weights) or load_acquire(builder.splitter.cancel_flag, 0):
            return stump
        left_counts = builder.leaf_class_weights[2 * stump * n_classes :][:n_classes]
        right_counts = builder.leaf_class_weights[(2 * stump + 1) * n_classes :][:n_classes]
        left_class, left_correct_weight, left_error_weight = _find_majority_class(left_counts)
        right_class, right_correct_weight, right_error_weight = _find_majority_class(right_counts)
        correct_weight = left_correct_weight + right_correct_weight
        error_weight = left_error_weight + right_error_weight
        batch.errors[stump] = error_weight / (correct_weight + error_weight)
        vote_weight = compute_samme_vote_weight(batch.errors[stump], batch.learning_rate, n_classes)
        if not 0 < vote_weight <= MAX_VOTE_WEIGHT:
            return stump + 1
        correct_factor, error_factor = compute_samme_factors(
            correct_weight, error_weight, vote_weight, batch.total_weight
        )
        min_weight = MIN_ROW_WEIGHT * batch.total_weight
        for index in range(len(rows)):  # without branches, which would be mispredicted
            is_correct = labels[index] == left_class + branches[index] * (right_class - left_class)
            weight = weights[rows[index]] * (correct_factor * is_correct + error_factor * (1 - is_correct))
            weights[rows[index]] = select(weight > min_weight, weight, min_weight)
    return size


@inline
def _find_majority_class(class_weights: Floats) -> tuple[int, float, float]:
    """Return the index of the largest of `class_weights`, that weight, and the sum of the others."""
    majority_class = 0
    other_weight = 0.0
    for label in range(len(class_weights)):
        if class_weights[label] > class_weights[majority_class]:
            majority_class = label
    for label in range(len(class_weights)):
        if label != majority_class:
            other_weight += class_weights[label]
    return majority_class, class_weights[majority_class], other_weight
