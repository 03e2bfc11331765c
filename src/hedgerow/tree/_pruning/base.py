"""The base class of the pruners, and the steps that several of them share."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, clone

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Bools, Floats, Int32s
from hedgerow._utils.param_validation import Constraint
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._pruning.context import NO_MIN_SPLIT_COST, PruningContext, PruningResult

PRUNERS: dict[str, type[Pruner]] = {}  # by short name; import it from `registry`, which loads the built-in pruners


class Pruner(BaseEstimator):
    """The base class of the pruners. Pass one as a tree's ``pruning=``, or call `prune` on a fitted tree.

    A subclass that is declared with ``name="..."`` can be selected by that name, and saved in a model file.
    """

    _parameter_constraints: ClassVar[dict[str, Constraint]] = {}
    _supports_regression: ClassVar[bool] = True  # if false, the pruner also interprets weights as row counts

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is None:
            return
        registered = PRUNERS.get(name, cls)
        # A class may replace its own previous definition, as happens in a notebook.
        if (registered.__module__, registered.__qualname__) != (cls.__module__, cls.__qualname__):
            raise ValueError(
                f"The name {name!r} already belongs to the pruner {registered.__name__}. Choose another name."
            )
        PRUNERS[name] = cls

    def prune(
        self,
        model: Any,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Any:
        """Return a pruned copy of a fitted ID3, C4.5 or CART tree, without growing it again.

        Parameters
        ----------
        model : estimator
            The fitted tree. It is not modified.
        X, y, sample_weight : optional
            The training set of `model`. Only subtree raising and cross-validation need it.
        X_val, y_val : optional
            A validation set, for a method that uses one.
        groups, time : optional
            A value for each row of `X`, as in the tree's `fit`. Cross-validation folds respect them.
        """
        if not hasattr(model, "_make_pruning_context"):
            raise TypeError(f"prune takes one of hedgerow's single trees, not a {type(model).__name__}.")
        self._check_parameters(is_classification=bool(model._model.classes))
        model._check_prunable(model.n_outputs_, has_pruner=True)
        if X_val is None and self._requires_validation_set:
            raise ValueError(f"{self!r} needs a validation set. Pass it as X_val= and y_val=.")
        if X_val is not None and not self._accepts_validation_set:
            raise ValueError(f"{self!r} does not use a validation set. Remove X_val and y_val.")
        context = model._make_pruning_context(X, y, sample_weight, X_val, y_val, groups, time)
        return model._copy_with_pruned_model(self._prune_model(context), clone(self))

    def _prune_model(self, context: PruningContext) -> TreeModel:
        """Return the pruned model of `context`."""
        leaves = context.tree.leaves
        if not self._supports_regression and leaves["weight"].sum() < 2 < leaves["n_rows"].sum() / 2:
            raise ValueError(
                f"{type(self).__name__} interprets sample weights as counts of rows, but they sum to only "
                f"{leaves['weight'].sum():.6g}. Rescale them to a mean of 1."
            )
        if not self._accepts_validation_set:
            context = replace(context, validation=None)
        return context.recount_rows(self._compute_pruning(context).apply(context))

    def _check_parameters(self, is_classification: bool) -> None:
        """Raise a ValueError if a parameter is invalid, or if the pruner does not support the task."""
        for name, constraint in self._parameter_constraints.items():
            constraint.check(getattr(self, name), name, type(self).__name__)
        if not is_classification and not self._supports_regression:
            raise ValueError(
                f"{type(self).__name__} counts misclassified rows, so it cannot prune a regression tree. "
                "Use CostComplexity, ReducedError, CriticalValue or Optimal."
            )

    @property
    def _requires_validation_set(self) -> bool:
        """Whether `fit` must hold out rows if it is given no X_val."""
        return False

    @property
    def _accepts_validation_set(self) -> bool:
        """Whether the pruner uses X_val if it is given."""
        return self._requires_validation_set

    def _compute_min_split_cost(self, root_context: PruningContext) -> float:
        """Return a cost at or below which a node is certain to be pruned, so that the builder need not split it.

        The tree of `root_context` is the unsplit root.
        """
        return NO_MIN_SPLIT_COST

    def _compute_pruning(self, context: PruningContext) -> PruningResult:
        """Return the action for each node of the tree in `context`."""
        raise NotImplementedError


def select_best_candidate(errors: Floats, leaf_counts: Array, tolerance: float = 0.0) -> int:
    """Return the index of the candidate with the fewest leaves whose error is within `tolerance` of the minimum."""
    is_acceptable = errors <= (errors.min() + tolerance) + 1e-12 * errors.max()
    return int(np.flatnonzero(is_acceptable)[leaf_counts[is_acceptable].argmin()])


def prune_bottom_up(
    nodes: Nodes, as_leaf: Floats, tolerance: Floats | float, unrouted: Floats | float = 0.0
) -> tuple[Floats, Bools]:
    """Prune each node whose loss `as_leaf` is at most that of its already pruned subtree plus `tolerance`.

    `unrouted` is the loss of the rows that take none of a split's branches. Return the loss of each subtree at the
    time of its comparison, and whether each node is pruned.
    """
    as_subtree = np.where(nodes.tree.is_split, unrouted, as_leaf)
    is_pruned = np.empty(len(nodes), np.bool_)
    tolerances = tolerance + np.zeros(len(nodes))
    _prune_bottom_up(nodes.parent, np.ascontiguousarray(as_leaf), tolerances, as_subtree, is_pruned)
    return as_subtree, is_pruned


@kernel
def _prune_bottom_up(parent: Int32s, as_leaf: Floats, tolerances: Floats, as_subtree: Floats, is_pruned: Bools) -> None:
    """Write `is_pruned`, and add each node's resulting loss to its parent's item of `as_subtree`."""
    for node in range(len(parent) - 1, -1, -1):
        is_pruned[node] = as_leaf[node] <= as_subtree[node] + tolerances[node]
        if node:
            as_subtree[parent[node]] += as_leaf[node] if is_pruned[node] else as_subtree[node]
