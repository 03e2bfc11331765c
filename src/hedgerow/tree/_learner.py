"""Fits one tree to a `Dataset`: it grows the tree, applies early stopping, and prunes it.

An estimator validates its input and resolves its parameters into a learner. Single trees, bagging and AdaBoost all fit
through this class, and a learner knows none of them.
"""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._parallel.thread_collective import ThreadContext
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import make_validation_masks
from hedgerow._table.ranks import rank_table
from hedgerow.tree._exact.training_context import BuilderParams, TrainingContext
from hedgerow.tree._exact.workspace import TreeBuilder
from hedgerow.tree._format import Tree
from hedgerow.tree._model import TreeModel
from hedgerow.tree._pruning.base import Pruner
from hedgerow.tree._pruning.context import NO_MIN_SPLIT_COST, PruningContext
from hedgerow.tree._pruning.weakest_link import prune_by_ccp_alpha


@dataclass(frozen=True)
class PruningParams:
    """The parameters of early stopping and post-pruning, which all single trees have."""

    pruner: Pruner | None
    min_validation_gain: float | None
    validation_fraction: float

    @property
    def is_enabled(self) -> bool:
        return self.pruner is not None or self.min_validation_gain is not None

    @property
    def requires_validation_set(self) -> bool:
        return self.min_validation_gain is not None or bool(self.pruner and self.pruner._requires_validation_set)

    @property
    def accepts_validation_set(self) -> bool:
        return self.min_validation_gain is not None or bool(self.pruner and self.pruner._accepts_validation_set)

    def split_dataset(self, dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
        """Return a training set and a validation set. Both have the table of `dataset`, with some weights set to 0."""
        constraints = dataset.resolve_constraints().constraints
        masks = make_validation_masks(
            dataset.y,
            dataset.weights,
            bool(dataset.classes),
            self.validation_fraction,
            1,
            seed,
            constraints=constraints,
        )
        if not masks:
            raise ValueError(
                f"With n_samples={np.count_nonzero(dataset.weights)}, validation_fraction="
                f"{self.validation_fraction:.3g} leaves too few rows for a validation set. Pass X_val and y_val, or "
                "use a pruner that needs none, such as CostComplexity(cp=0.01)."
            )
        is_validation = masks[0]
        training = dataset.with_weights(np.where(is_validation, 0.0, dataset.weights))
        validation = dataset.with_weights(np.where(is_validation, dataset.weights, 0.0))
        return training, validation


@dataclass(frozen=True)
class MemberOptions:
    """What an ensemble sets for one member, apart from its row weights."""

    seed: int
    column_mask: Array  # uint8, 1 for each column that the tree may split on
    thread_context: ThreadContext | None = None  # of a thread group whose threads each search their own columns


class TreeLearner(ABC):
    """Fits any number of trees to one table, which it ranks once. Several threads may use it at the same time."""

    # Whether leaving some nodes unsplit has no effect on the other nodes.
    has_independent_nodes = False

    def __init__(
        self, dataset: Dataset, empty_model: TreeModel, builder_params: BuilderParams, pruning: PruningParams
    ) -> None:
        """`empty_model` has every field of the fitted model but its tree."""
        self.empty_model = empty_model
        self.pruning = pruning
        ranks = rank_table(dataset.table, dataset.schema, None)
        self.training_context = TrainingContext(ranks, dataset.schema, dataset.target, builder_params)
        self._criterion = builder_params.criterion

    def fit(
        self,
        training: Dataset,
        validation: Dataset | None,
        seed: int,
        cancel_flag: Int64s,
        options: MemberOptions | None = None,
    ) -> TreeModel:
        """Return the pruned tree for `training`, which is the learner's dataset with any weights.

        `seed` determines the pruner's cross-validation folds.
        """
        pruner = self.pruning.pruner
        context = self.make_pruning_context(self.empty_model, training, validation, seed, options)
        min_split_cost = NO_MIN_SPLIT_COST
        if pruner and self.has_independent_nodes:
            root = self._grow_tree(training.weights, cancel_flag, np.inf, True, options)
            min_split_cost = pruner._compute_min_split_cost(context.with_tree(root))
        tree = self._grow_tree(training.weights, cancel_flag, min_split_cost, False, options)
        context = context.with_tree(self._finalize_tree(context.with_tree(tree)))
        return pruner._prune_model(context) if pruner else context.recount_rows(context.model)

    def fit_member(self, dataset: Dataset, cancel_flag: Int64s, options: MemberOptions) -> TreeModel:
        """Return an ensemble's member for `dataset`, from which it takes its own validation set if it needs one."""
        training = dataset
        validation = None
        if self.pruning.requires_validation_set:
            training, validation = self.pruning.split_dataset(dataset, options.seed)
        return self.fit(training, validation, options.seed, cancel_flag, options)

    def make_pruning_context(
        self,
        model: TreeModel,
        training: Dataset,
        validation: Dataset | None,
        seed: int,
        options: MemberOptions | None = None,
    ) -> PruningContext:
        """Return the context of `model`, whose `regrow` grows the trees of cross-validation with this learner."""
        context = PruningContext(
            model=model, criterion=self._criterion, training=training, validation=validation, seed=seed
        )

        def regrow(weights: Floats, cancel_flag: Int64s, min_split_cost: float) -> Tree:
            tree = self._grow_tree(weights, cancel_flag, min_split_cost, True, options)
            return self._finalize_tree(context.with_tree(tree))

        return replace(context, regrow=regrow)

    def _finalize_tree(self, context: PruningContext) -> Tree:
        """Return the grown tree of `context` after early stopping and `_postprocess_tree`."""
        min_gain = self.pruning.min_validation_gain
        if min_gain is not None and context.validation is not None:
            # A split is chosen without the validation set, so removing it afterwards equals stopping before it.
            errors = context.validation_errors
            min_decreases = min_gain * context.validation.weights.sum() + 1e-12 * errors.as_leaf
            decreases = -errors.compute_split_deltas(context.nodes)
            context = context.with_tree(context.nodes.collapse(decreases <= min_decreases))
        return self._postprocess_tree(context)

    @abstractmethod
    def _grow_tree(
        self,
        weights: Floats,
        cancel_flag: Int64s,
        min_split_cost: float,
        is_temporary: bool,
        options: MemberOptions | None,
    ) -> Tree:
        """Return the unpruned tree for the row `weights`. A node whose cost is at most `min_split_cost` may be a leaf.

        A tree that `is_temporary` predicts only rows of the learner's own table.
        """

    @abstractmethod
    def _postprocess_tree(self, context: PruningContext) -> Tree:
        """Return the tree of `context` after the algorithm's own simplification, which precedes any pruner."""


class CartLearner(TreeLearner):
    """Grows binary trees. Each thread reuses its `TreeBuilder`, and so its memory, for its next tree."""

    def __init__(
        self,
        dataset: Dataset,
        empty_model: TreeModel,
        builder_params: BuilderParams,
        pruning: PruningParams,
        *,
        ccp_alpha: float,
        seed: int,
        has_independent_nodes: bool,
    ) -> None:
        """`seed` determines the random columns and thresholds, unless an ensemble gives its own."""
        super().__init__(dataset, empty_model, builder_params, pruning)
        self.has_independent_nodes = has_independent_nodes
        self._ccp_alpha = ccp_alpha
        self._seed = seed
        self._thread_state = threading.local()

    def _grow_tree(
        self,
        weights: Floats,
        cancel_flag: Int64s,
        min_split_cost: float,
        is_temporary: bool,
        options: MemberOptions | None,
    ) -> Tree:
        if not self.has_independent_nodes:
            min_split_cost = NO_MIN_SPLIT_COST
        builder = self._get_builder(cancel_flag, min_split_cost, is_temporary)
        if options is None:
            return builder.grow(weights, self._seed)
        return builder.grow(weights, options.seed, options.column_mask, options.thread_context)

    def _get_builder(self, cancel_flag: Int64s, min_split_cost: float, is_temporary: bool) -> TreeBuilder:
        """Return the calling thread's builder, which is replaced if it was made with other arguments."""
        state = self._thread_state
        key = (id(cancel_flag), min_split_cost, is_temporary)
        if getattr(state, "key", None) != key:
            state.builder = TreeBuilder(self.training_context, cancel_flag, min_split_cost, is_temporary)
            state.key = key
        return state.builder

    def _postprocess_tree(self, context: PruningContext) -> Tree:
        return prune_by_ccp_alpha(context.tree, self._ccp_alpha)
