"""Owns one thread's memory for the kernel of `builder`, and reuses it for one tree after another."""

import numpy as np

from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._parallel.thread_collective import ThreadContext
from hedgerow._table.targets import Labels
from hedgerow.tree._exact.builder import BuilderState, TreeBatch, grow_trees
from hedgerow.tree._exact.classification_criterion import ClassificationCriterion
from hedgerow.tree._exact.criterion import Criterion
from hedgerow.tree._exact.mae_criterion import MaeCriterion
from hedgerow.tree._exact.regression_criterion import RegressionCriterion
from hedgerow.tree._exact.splitter import ExactSplitter, LearnedMissingDirection
from hedgerow.tree._exact.surrogates import SurrogatePolicy
from hedgerow.tree._exact.training_context import BuilderParams, TrainingContext
from hedgerow.tree._format import Tree
from hedgerow.tree._writer import TreeWriter

_CAPACITY_GROWTH_FACTOR = 8
_BATCH_CAPACITY_MARGIN = 1.25  # over the size of one of the batch's trees
_NO_ORDERINGS = np.zeros((1, 0), np.int64)


class TreeBuilder:
    """Grows binary trees on the table of `context`. An instance must be used by one thread at a time.

    Parameters
    ----------
    context : TrainingContext
        The ranked table, the target and the parameters.
    cancel_flag : ndarray of int64
        If another thread sets its first item, growing a tree raises InterruptedError.
    min_split_cost : float
        A node whose cost is no greater stays a leaf.
    is_trial : bool
        Whether the trees will predict only rows of the context's table, as in cross-validation. If so, a split on a
        column with no missing values needs no surrogates.
    """

    def __init__(
        self, context: TrainingContext, cancel_flag: Int64s, min_split_cost: float = -1.0, is_trial: bool = False
    ) -> None:
        params = context.params
        max_nodes = _compute_max_nodes(params, context.n_rows)
        self._context = context
        self._surrogates = None
        if params.uses_surrogates:
            self._surrogates = SurrogatePolicy.allocate(params.max_surrogates, context.n_rows, max_nodes, is_trial)
        missing_policy = self._surrogates or LearnedMissingDirection()
        splitter = ExactSplitter.allocate(
            context, _select_criterion_class(context), missing_policy, context.schema.categorical_indices, cancel_flag
        )
        self._state = BuilderState.allocate(context, splitter, max_nodes, min_split_cost)
        # A median or a clipped value cannot be derived from the values of the leaves below it.
        self._stores_split_values = splitter.criterion.tracks_values or isinstance(splitter.criterion, MaeCriterion)
        self._ordered_columns = np.array(context.ordered_columns, np.int64)
        self._empty_output = self._allocate_output(0)

    def grow(
        self, weights: Floats, seed: int, is_allowed: bool | Array = True, thread_context: ThreadContext | None = None
    ) -> Tree:
        """Grow a tree on the rows whose `weights` are not zero, and on the columns that `is_allowed` flags.

        The threads of a group each pass their `ThreadContext` and their own columns, and all return the same tree.
        """
        splitter = self._state.splitter
        splitter.sampler.is_allowed[:] = is_allowed
        if thread_context is not None:
            splitter.thread_context = thread_context
        [tree] = self.grow_batch(weights[None], np.array([seed], np.int64), _NO_ORDERINGS)
        if self._surrogates:
            return self._surrogates.attach_to_tree(tree, self._state.nodes[: len(tree.is_split)])
        return tree

    def grow_batch(self, weights: Floats, seeds: Int64s, orderings: Int64s) -> list[Tree]:
        """Grow a tree without surrogates for each of `seeds`, in few kernel calls.

        `weights` and `orderings` have a row for each tree. The latter holds the index of the ordering to use for each
        of the context's ordered columns.
        """
        state = self._state
        batch = TreeBatch(
            seeds=seeds, weights=weights.ravel(), ordered_columns=self._ordered_columns, orderings=orderings.ravel()
        )
        trees: list[Tree] = []
        n_expected_trees = 0  # the first call writes nothing, and finds the size of a tree
        while len(trees) < len(seeds):
            writer, split_values = self._allocate_output(n_expected_trees) if n_expected_trees else self._empty_output
            try:
                n_written = grow_trees(state, batch, len(trees), n_expected_trees > 0, writer, split_values.ravel())
            except OverflowError:
                self._increase_level_capacity()
                n_expected_trees = 0
                continue
            if state.splitter.cancel_flag[0]:
                raise InterruptedError
            if n_expected_trees == 1:
                trees.append(writer.to_tree(split_values, self._context.orderings))
            elif n_written:
                trees += writer.copy_trees(n_written, self._context.orderings)
            n_expected_trees = 1 if self._stores_split_values else len(seeds) - len(trees)
        return trees

    def _allocate_output(self, n_trees: int) -> tuple[TreeWriter, Floats]:
        """Return a writer and the split values for `n_trees` like the last tree grown. For one, they fit exactly."""
        scale = n_trees * _BATCH_CAPACITY_MARGIN if n_trees > 1 else n_trees
        n_nodes, n_value_rows, n_level_sets, n_levels = self._state.tree_size.item()
        n_splits = int(scale * (n_nodes // 2))
        value_width = self._context.value_width
        writer = TreeWriter.allocate(
            n_trees=n_trees,
            n_nodes=2 * n_splits + n_trees,
            n_splits=n_splits,
            n_leaves=n_splits + n_trees,
            n_value_rows=int(scale * n_value_rows),
            value_width=value_width,
            n_level_sets=int(scale * n_level_sets),
            n_levels=int(scale * n_levels),
        )
        return writer, np.zeros((n_splits if self._stores_split_values else 0, value_width))

    def _increase_level_capacity(self) -> None:
        self._state.levels = np.empty(_CAPACITY_GROWTH_FACTOR * len(self._state.levels), np.int32)
        if self._surrogates:
            self._surrogates.increase_level_capacity(_CAPACITY_GROWTH_FACTOR)


def _compute_max_nodes(params: BuilderParams, n_rows: int) -> int:
    max_leaves = min(n_rows, params.max_leaf_nodes or n_rows, 2 ** min(params.max_depth, 31))
    return 2 * max_leaves


def _select_criterion_class(context: TrainingContext) -> type[Criterion]:
    if isinstance(context.target, Labels):
        return ClassificationCriterion
    return MaeCriterion if context.params.criterion == "absolute_error" else RegressionCriterion
