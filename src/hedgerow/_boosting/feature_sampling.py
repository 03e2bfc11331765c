"""Chooses the columns that a node may split on, under `interaction_cst` and the limits on their number."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._boosting.nodes import ROOT, GrowingTree
from hedgerow._boosting.parameters import BoosterParams
from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.typing import Array, Records
from hedgerow._utils.rng import RandomGenerator, draw_integer, mix64
from hedgerow.tree._format import RaggedArray


@dataclass(slots=True, kw_only=True)
class ConstrainedFeatureSampler:
    """The first four fields are as in `BoosterParams`."""

    max_features_per_tree: int
    max_features: int
    interaction_groups: RaggedArray
    max_path_columns: int
    is_in_tree: Array  # whether the current tree has drawn each column
    is_on_path: Array  # scratch for each column; all zero between calls
    rng: RandomGenerator

    @classmethod
    def allocate(cls, params: BoosterParams, n_columns: int) -> Self:
        return cls(
            max_features_per_tree=params.max_features_per_tree,
            max_features=params.max_features,
            interaction_groups=params.interaction_groups,
            max_path_columns=params.max_path_columns,
            is_in_tree=np.ones(n_columns, np.uint8),
            is_on_path=np.zeros(n_columns, np.uint8),
            rng=RandomGenerator(0),
        )


@inline
def sample_tree_columns(sampler: ConstrainedFeatureSampler, seed: int) -> None:
    """Draw `sampler.is_in_tree` for the tree whose root has `seed`."""
    is_in_tree = sampler.is_in_tree
    if sampler.max_features_per_tree < len(is_in_tree):
        for column in range(len(is_in_tree)):
            is_in_tree[column] = 1
        sampler.rng.state = mix64(seed)  # the root draws its own columns from `seed` itself
        _keep_random_columns(sampler.rng, is_in_tree, len(is_in_tree), sampler.max_features_per_tree)


@subroutine
def sample_columns(
    sampler: ConstrainedFeatureSampler, tree: GrowingTree, features: Records, node_index: int, is_allowed: Array
) -> None:
    """Write to `is_allowed` whether the node `node_index` of `tree` may split on each column.

    If nothing restricts the columns, `is_allowed` is not written. So it must be all ones at first.
    """
    n_columns = len(is_allowed)
    group_starts = sampler.interaction_groups.starts
    group_columns = sampler.interaction_groups.items
    n_groups = len(group_starts) - 1
    if sampler.max_features >= n_columns and not n_groups and not sampler.max_path_columns:
        return

    # Mark the columns that the node's ancestors split on.
    is_on_path = sampler.is_on_path
    n_path_columns = 0
    ancestor = node_index
    while ancestor != ROOT:
        ancestor = tree.nodes[ancestor].parent
        column = features[tree.splits[ancestor].feature].column
        n_path_columns += 1 - is_on_path[column]
        is_on_path[column] = 1

    # Allow those, and the columns that may join them.
    allows_any_column = not n_groups and (n_path_columns < sampler.max_path_columns or not sampler.max_path_columns)
    for column in range(n_columns):
        is_allowed[column] = is_on_path[column] | allows_any_column
    for group in range(n_groups):
        n_covered = 0
        for index in range(group_starts[group], group_starts[group + 1]):
            n_covered += is_on_path[group_columns[index]]
        if n_covered == n_path_columns:
            for index in range(group_starts[group], group_starts[group + 1]):
                is_allowed[group_columns[index]] = 1
    n_candidates = 0
    for column in range(n_columns):
        is_allowed[column] &= sampler.is_in_tree[column]
        n_candidates += is_allowed[column]
        is_on_path[column] = 0

    if sampler.max_features < n_candidates:
        sampler.rng.state = tree.nodes[node_index].seed  # so the draw does not depend on when the node is searched
        _keep_random_columns(sampler.rng, is_allowed, n_candidates, sampler.max_features)


@subroutine
def _keep_random_columns(rng: RandomGenerator, is_kept: Array, n_candidates: int, n_needed: int) -> None:
    """Clear all but `n_needed` of the `n_candidates` flags that are set in `is_kept`, by selection sampling."""
    for column in range(len(is_kept)):
        if is_kept[column]:
            is_kept[column] = draw_integer(rng, n_candidates) < n_needed
            n_candidates -= 1
            n_needed -= is_kept[column]
