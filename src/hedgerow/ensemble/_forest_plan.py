"""Grows the trees of a forest on a thread pool, several small trees in each task."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hedgerow._jit.typing import Floats, Int64s
from hedgerow._parallel.thread_pool import ThreadPool, resolve_thread_count, split_range
from hedgerow._table.ranks import rank_table
from hedgerow._table.targets import Labels, apply_class_weights
from hedgerow.ensemble._forest_model import ForestModel
from hedgerow.ensemble._orderings import draw_ordering_indices, find_high_cardinality_columns
from hedgerow.ensemble._resampling import FitPlan
from hedgerow.tree._exact.training_context import BuilderParams, TrainingContext
from hedgerow.tree._exact.workspace import TreeBuilder
from hedgerow.tree._format import RaggedArray, Tree
from hedgerow.tree._pruning.weakest_link import prune_by_ccp_alpha

# Work is estimated in nanoseconds.
_MAX_BATCH_WORK = 5_000_000
_MAX_BATCH_WEIGHT_COUNT = 2**16  # so that a batch's weights stay in the CPU cache
_SERIAL_WORK_PER_THREAD = 300_000  # a thread's start, its builder and its first batch hold the GIL this long
_SERIAL_WORK_PER_TREE = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class ForestFitPlan(FitPlan[ForestModel]):
    """Grows the trees of a forest on one ranked table."""

    builder_params: BuilderParams
    tree_parameters: dict[str, Any]  # as the estimator of one tree takes them
    orderings: RaggedArray
    ccp_alpha: float
    balances_each_sample: bool

    def fit_members(self, indices: Sequence[int], raise_if_cancelled: Callable[[], None]) -> list[Tree]:
        dataset = self.dataset
        ordered_columns = find_high_cardinality_columns(dataset.schema)
        ranks = rank_table(dataset.table, dataset.schema, self.params.n_jobs)
        context = TrainingContext(
            ranks, dataset.schema, dataset.target, self.builder_params, self.orderings, ordered_columns
        )

        def grow_batch(batch_seeds: Int64s, builder: TreeBuilder) -> list[Tree]:
            raise_if_cancelled()
            orderings = draw_ordering_indices(len(ordered_columns), batch_seeds)
            trees = builder.grow_batch(self._draw_weights(batch_seeds), batch_seeds, orderings)
            return [prune_by_ccp_alpha(tree, self.ccp_alpha) for tree in trees]

        seeds = self.sampling.seeds[list(indices)]
        pool = _make_thread_pool(self.params.n_jobs, context.estimated_work, len(seeds))
        batch_size = 1 if self.params.verbose else _choose_batch_size(context, len(seeds), pool.size)
        batches = pool.map(
            grow_batch,
            [seeds[start:stop] for start, stop in split_range(len(seeds), batch_size)],
            scratch=lambda: TreeBuilder(context, pool.cancel_flag),
            progress="trees" if self.params.verbose else None,
        )
        return list(itertools.chain.from_iterable(batches))

    @cached_property
    def _has_residual_weights(self) -> bool:
        return bool((self.residual_weights != 1).any())

    def _draw_weights(self, seeds: Int64s) -> Floats:
        """Return a row of sample weights for the tree of each of `seeds`."""
        weights = self.sampling.draw_count_matrix(seeds)
        if self._has_residual_weights:
            weights *= self.residual_weights
        target = self.dataset.target
        if self.balances_each_sample and isinstance(target, Labels):
            for tree_weights in weights:
                tree_weights[:] = apply_class_weights("balanced", target, tree_weights)
        return weights

    def _build_model(self, members: list[Tree]) -> ForestModel:
        # A tree from another process has its own copy of the orderings, which a forest stores once.
        trees = [
            tree if tree.orderings is self.orderings else replace(tree, orderings=self.orderings) for tree in members
        ]
        tree_parameters = [(self.tree_parameters, len(members))]
        if self.previous_model is not None:
            trees = self.previous_model.trees + trees
            tree_parameters = self.previous_model.tree_parameters + tree_parameters
        return ForestModel(
            schema=self.dataset.schema,
            classes=self.dataset.classes,
            trees=trees,
            max_features=self.builder_params.max_features,
            is_hard_voting=self.params.is_hard_voting,
            samplings=self.samplings,
            tree_parameters=tree_parameters,
        )


def _make_thread_pool(n_jobs: int | None, tree_work: float, tree_count: int) -> ThreadPool:
    """Return a pool with no more threads than reduce the time to grow `tree_count` trees of `tree_work` each.

    With t threads the time is about work / t + t * _SERIAL_WORK_PER_THREAD, which is least at the square root of their
    ratio. The threads also take turns with the GIL for each tree.
    """
    work = tree_work * tree_count
    max_size = min(math.sqrt(work / _SERIAL_WORK_PER_THREAD), tree_work / _SERIAL_WORK_PER_TREE)
    return ThreadPool(max(1, min(resolve_thread_count(n_jobs), int(max_size))), work)


def _choose_batch_size(context: TrainingContext, tree_count: int, thread_count: int) -> int:
    """Return the number of trees for each task, so that every thread gets about the same number of tasks."""
    max_size = max(1, min(int(_MAX_BATCH_WORK / context.estimated_work), _MAX_BATCH_WEIGHT_COUNT // context.n_rows))
    tasks_per_thread = math.ceil(tree_count / (max_size * thread_count))
    return max(1, math.ceil(tree_count / max(1, tasks_per_thread * thread_count)))
