"""The pruners that decide every node in one pass over the tree."""

from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Floats, Int32s
from hedgerow._table.summary import Summary
from hedgerow._utils.param_validation import LIST, NONE, require_number, require_one_of
from hedgerow.tree._pruning.base import Pruner, prune_bottom_up, select_best_candidate
from hedgerow.tree._pruning.context import PruningContext, PruningResult

_RELATIVE_TOLERANCE = 1e-12
_MIN_WEIGHT = 1e-300  # avoids a division by zero at a node with no rows
_M_GRID = (0.0, 0.01, 0.1, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 1024.0)


class ReducedError(Pruner, name="rep"):
    """Reduced-error pruning (Quinlan, 1987): the smallest pruned tree with the minimum validation error."""

    @property
    def _requires_validation_set(self) -> bool:
        return True

    def _compute_pruning(self, context: PruningContext) -> PruningResult:
        errors = context.validation_errors
        tolerances = _RELATIVE_TOLERANCE * errors.as_leaf
        as_subtree, is_pruned = prune_bottom_up(context.nodes, errors.as_leaf, tolerances, errors.unrouted)
        return PruningResult(
            rule="Reduced-error pruning, from the bottom: prune where the validation error as_leaf <= as_subtree.",
            actions=is_pruned,
            statistics={"as_leaf": errors.as_leaf, "as_subtree": as_subtree},
        )


class Pessimistic(Pruner, name="pep"):
    """Pessimistic error pruning (Quinlan, 1987), which adds half an error for each leaf that has rows."""

    _supports_regression = False

    def _compute_pruning(self, context: PruningContext) -> PruningResult:
        nodes = context.nodes
        as_leaf = context.training_errors + np.where(nodes.weight > 0, 0.5, 0.0)
        as_subtree = nodes.sum_subtrees(0, as_leaf[~context.tree.is_split])
        error_rates = as_subtree / np.maximum(nodes.weight, _MIN_WEIGHT)
        standard_errors = np.sqrt(np.maximum(0, as_subtree * (1 - error_rates)))
        return PruningResult(
            rule="Pessimistic pruning, from the top: with half an error added for each leaf, prune where the "
            "training errors as_leaf <= as_subtree + standard_error.",
            actions=as_leaf <= (as_subtree + standard_errors) * (1 + _RELATIVE_TOLERANCE),
            statistics={"as_leaf": as_leaf, "as_subtree": as_subtree, "standard_error": standard_errors},
            is_top_down=True,
        )


class MinimumError(Pruner, name="mep"):
    """Minimum-error pruning (Niblett and Bratko, 1986; Cestnik and Bratko, 1991).

    A leaf's expected error rate is 1 - max_k (n_k + m * prior_k) / (n + m).

    Parameters
    ----------
    m : float, "classes" or None
        The weight of the priors. "classes" is the number of classes, which with ``priors="equal"`` gives Niblett and
        Bratko's rule. None selects a value from 0 to 1024 on a validation set.
    priors : "equal" or list of float, optional
        The prior probabilities, in the order of ``classes_``. By default, the class frequencies of the training set.
    """

    _parameter_constraints = {  # noqa: RUF012
        "m": require_number("[0, inf)") | require_one_of("classes") | NONE,
        "priors": require_one_of("equal") | LIST | NONE,
    }
    _supports_regression = False

    def __init__(self, m: float | str | None = 2.0, priors: Any = None) -> None:
        self.m = m
        self.priors = priors

    @property
    def _requires_validation_set(self) -> bool:
        return self.m is None

    def _compute_pruning(self, context: PruningContext) -> PruningResult:
        if self.m is not None:
            m = context.model.value_width if isinstance(self.m, str) else self.m
            return self._compute_pruning_for_m(context, m)
        nodes = context.nodes
        results = [self._compute_pruning_for_m(context, m) for m in _M_GRID]
        kept_masks = [~result.actions & nodes.find_nodes_not_below(result.actions) for result in results]
        root_error = context.validation_errors.as_leaf[0]
        deltas = context.validation_errors.compute_split_deltas(nodes)
        errors = np.array([root_error + deltas[is_kept].sum() for is_kept in kept_masks])
        leaf_counts = np.array([1 + (nodes.n_children[is_kept] - 1).sum() for is_kept in kept_masks])
        path = Summary(m=np.array(_M_GRID), n_leaves=leaf_counts, validation_error=errors)
        return replace(results[select_best_candidate(errors, leaf_counts)], path=path)

    def _compute_pruning_for_m(self, context: PruningContext, m: float) -> PruningResult:
        nodes = context.nodes
        weights = np.maximum(nodes.weight, _MIN_WEIGHT)
        max_smoothed_counts = np.zeros(len(nodes))
        for probabilities, prior in zip(nodes.value.T, self._resolve_priors(nodes.value[0]), strict=True):
            np.maximum(max_smoothed_counts, probabilities * weights + m * prior, out=max_smoothed_counts)
        error_rates = 1 - max_smoothed_counts / (weights + m)
        as_subtree, is_pruned = prune_bottom_up(nodes, nodes.weight * error_rates, _RELATIVE_TOLERANCE * nodes.weight)
        return PruningResult(
            rule="Minimum-error pruning, from the bottom: prune where the expected error rate as_leaf <= as_subtree.",
            actions=is_pruned,
            statistics={"as_leaf": error_rates, "as_subtree": as_subtree / weights},
            resolved_params={"m": m},
        )

    def _resolve_priors(self, class_frequencies: Floats) -> Floats:
        """Return the validated `priors` as an array, or `class_frequencies` if `priors` is None."""
        if self.priors is None:
            return class_frequencies
        n_classes = len(class_frequencies)
        priors = np.ones(n_classes) / n_classes if isinstance(self.priors, str) else np.asarray(self.priors, float)
        if priors.shape != (n_classes,) or not (priors >= 0).all() or abs(priors.sum() - 1) > 1e-6:
            raise ValueError(f"priors must hold {n_classes} probabilities, one for each class, that sum to 1.")
        return priors


class CriticalValue(Pruner, name="cvp"):
    """Critical-value pruning (Mingers, 1987): a split is kept if it, or one below it, has a score of at least `value`.

    Parameters
    ----------
    value : float, optional
        The threshold, in the units of ``tree_.split_score``: ID3's information gain, C4.5's gain ratio, or CART's
        decrease in weight times impurity. By default, the value with the minimum validation error.
    """

    _parameter_constraints = {"value": require_number("[0, inf]") | NONE}  # noqa: RUF012

    def __init__(self, value: float | None = None) -> None:
        self.value = value

    @property
    def _requires_validation_set(self) -> bool:
        return self.value is None

    def _compute_pruning(self, context: PruningContext) -> PruningResult:
        nodes = context.nodes
        scores = nodes.interleave_items(context.tree.selection_scores, -np.inf)
        best_scores = scores.copy()
        _compute_subtree_maxima(nodes.parent, best_scores)
        value = self.value
        path = None
        if value is None:
            distinct_scores = np.unique(np.append(best_scores[context.tree.is_split], np.inf))
            is_step_start = np.append(True, distinct_scores[1:] * (1 - _RELATIVE_TOLERANCE) > distinct_scores[:-1])
            candidates = distinct_scores[is_step_start]
            thresholds = np.nextafter(candidates * (1 - _RELATIVE_TOLERANCE), -np.inf)
            errors = context.validation_errors.compute_path(nodes, best_scores, thresholds)
            leaf_counts = context.count_path_leaves(best_scores, thresholds)
            value = candidates[select_best_candidate(errors, leaf_counts)]
            path = Summary(value=candidates, n_leaves=leaf_counts, validation_error=errors)
        return PruningResult(
            rule="Critical-value pruning, from the bottom: prune where the best_score in the subtree < value.",
            actions=best_scores < value * (1 - _RELATIVE_TOLERANCE),
            statistics={"score": scores, "best_score": best_scores},
            resolved_params={"value": value},
            path=path,
        )


@kernel
def _compute_subtree_maxima(parent: Int32s, values: Floats) -> None:
    """Replace each node's item of `values` by the maximum over its subtree."""
    for node in range(len(parent) - 1, 0, -1):
        values[parent[node]] = max(values[parent[node]], values[node])
