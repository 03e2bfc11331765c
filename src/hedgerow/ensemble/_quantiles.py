"""Quantile regression forests (Meinshausen, 2006). Each tree spreads a weight of 1 over the targets in a row's leaf."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse

from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.thread_pool import split_range
from hedgerow._table.dataset import Dataset
from hedgerow._table.tables import Table, slice_rows
from hedgerow.ensemble._forest_model import ForestModel
from hedgerow.ensemble._sampling import list_member_draws

# The leaf values can replace the training targets if at most this fraction of the targets' variance is within leaves.
_MAX_WITHIN_LEAF_FRACTION = 0.002
_MAX_SYNTHETIC_TARGETS = 100  # for each leaf
_MAX_NONZEROS_PER_BLOCK = 2**23


class _LeafTargets(NamedTuple):
    """The targets in all the leaves of a forest. The three arrays have an item for each target in each tree."""

    nodes: Array  # indices into the nodes of all the trees, end to end
    targets: Floats
    weights: Floats


def compute_forest_quantiles(
    model: ForestModel,
    table: Table,
    quantiles: Floats,
    training: Dataset | None,
    is_squared_error: bool,
    n_jobs: int | None,
) -> Floats:
    """Return the `quantiles` for each row of `table`, with shape (n_rows, n_quantiles).

    Without `training`, the targets are reconstructed from the leaves. `is_squared_error` says whether every tree used
    that criterion, so that a leaf's cost gives its variance.
    """
    n_trees = len(model.trees)
    node_offsets = np.cumsum([0, *(len(tree.is_split) for tree in model.trees)])
    n_nodes = node_offsets[-1]
    tree_offsets = node_offsets[:-1]
    if training is None:
        nodes, targets, weights = _reconstruct_leaf_targets(model, tree_offsets, is_squared_error)
    else:
        nodes, targets, weights = _collect_leaf_targets(model, tree_offsets, training, n_jobs)
    distinct_targets, ranks = np.unique(targets, return_inverse=True)
    weights = weights / np.bincount(nodes, weights)[nodes]
    leaf_distributions = sparse.csr_array((weights, (nodes, ranks)), (n_nodes, len(distinct_targets)))

    results = np.empty((table.shape[0], len(quantiles)))
    max_row_nonzeros = min(len(distinct_targets), n_trees * np.diff(leaf_distributions.indptr).max())
    block_size = max(1, _MAX_NONZEROS_PER_BLOCK // int(max_row_nonzeros + n_trees))
    for start, stop in split_range(table.shape[0], block_size):
        leaves = model.predictor.find_leaves(slice_rows(table, start, stop), n_jobs) + tree_offsets
        row_starts = np.arange(0, leaves.size + 1, n_trees)
        leaf_indicators = sparse.csr_array((np.ones(leaves.size), leaves.ravel(), row_starts), (len(leaves), n_nodes))
        results[start:stop] = distinct_targets[_find_quantile_ranks(leaf_indicators @ leaf_distributions, quantiles)]
    return results


def _find_quantile_ranks(distributions: sparse.csr_array, quantiles: Floats) -> Array:
    """Return the column at which each row of `distributions` reaches each of `quantiles` of its total weight."""
    distributions.sort_indices()
    cumulative_weights = np.append(0, np.cumsum(distributions.data))
    starts = distributions.indptr[:-1, None]
    stops = distributions.indptr[1:, None]
    row_totals = cumulative_weights[stops] - cumulative_weights[starts]
    thresholds = cumulative_weights[starts] + row_totals * quantiles - 1e-7
    indices = np.clip(np.searchsorted(cumulative_weights, thresholds) - 1, starts, stops - 1)
    return distributions.indices[indices]


def _reconstruct_leaf_targets(model: ForestModel, tree_offsets: Array, is_squared_error: bool) -> _LeafTargets:
    """Return each leaf's value as its target.

    An impure leaf, such as one of identical rows with different targets, gets evenly spaced quantiles of a normal
    distribution, scaled to its mean and variance.
    """
    trees = model.trees
    leaves = np.concatenate([tree.leaves for tree in trees])
    within_leaf_cost = leaves["cost"].sum()
    total_cost = within_leaf_cost + sum(tree.splits["gain"].sum() for tree in trees)
    max_fraction = _MAX_WITHIN_LEAF_FRACTION if is_squared_error else 1e-12
    if within_leaf_cost > max_fraction * total_cost:
        raise ValueError(
            "The leaves of this forest hold different targets, so pass its training set as X_train= and y_train=."
        )
    nodes = np.concatenate(
        [offset + np.flatnonzero(~tree.is_split) for offset, tree in zip(tree_offsets, trees, strict=True)]
    )
    sizes = np.where(leaves["cost"] > 0, np.clip(leaves["n_rows"], 1, _MAX_SYNTHETIC_TARGETS), 1)
    leaf_indices = np.repeat(np.arange(len(leaves)), sizes)
    ranks_in_leaf = np.arange(len(leaf_indices)) - (np.cumsum(sizes) - sizes)[leaf_indices]
    z_scores = scipy.special.ndtri((ranks_in_leaf + 0.5) / sizes[leaf_indices])
    variances = leaves["cost"] / leaves["weight"] if is_squared_error else np.zeros(len(leaves))
    scales = np.sqrt(variances * sizes / np.maximum(np.bincount(leaf_indices, z_scores**2), 0.5))
    means = np.concatenate([tree.compute_leaf_values()[:, 0] for tree in trees])
    targets = means[leaf_indices] + scales[leaf_indices] * z_scores
    return _LeafTargets(nodes[leaf_indices], targets, np.ones(len(targets)))


def _collect_leaf_targets(
    model: ForestModel, tree_offsets: Array, training: Dataset, n_jobs: int | None
) -> _LeafTargets:
    """Return the targets of `training` that each tree drew, with their weights in that tree."""
    weights = np.column_stack(
        [
            sampling.draw_counts(seed) * sampling.compute_residual_weights(training.weights)
            for sampling, seed in list_member_draws(model.samplings)
        ]
    )
    leaves = model.predictor.find_leaves(training.table, n_jobs) + tree_offsets
    rows, trees = np.nonzero(weights)
    return _LeafTargets(leaves[rows, trees], training.y[rows], weights[rows, trees])
