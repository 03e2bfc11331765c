"""Draws the columns to evaluate at a node, and tracks which columns can still split it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline
from hedgerow._jit.intrinsics import prefetch, select
from hedgerow._jit.typing import Array, Floats, Int32s
from hedgerow._utils.rng import RandomGenerator, draw_integer

MAX_BATCH_SIZE = 64  # the number of columns whose scores are bounded together


@dataclass(slots=True, kw_only=True)
class NodeFeatureSampler:
    """A node's active columns, those not known to be constant in it, are the first `n_active` of `columns`.

    Its descendants permute only that prefix, so the prefix still holds the same columns when its sibling is split.
    """

    columns: Int32s
    column_indices: Int32s  # the index of each column in `columns`
    n_active: int = 0
    is_allowed: Array  # for each column, in the current tree
    permutation: Int32s  # all the columns; the identity between nodes
    candidates: Int32s  # the columns to search at the current node
    score_bounds: Floats  # for each column of the current batch of candidates

    @classmethod
    def allocate(cls, n_columns: int) -> Self:
        return cls(
            columns=np.empty(n_columns, np.int32),
            column_indices=np.empty(n_columns, np.int32),
            is_allowed=np.ones(n_columns, np.uint8),
            permutation=np.arange(n_columns, dtype=np.int32),
            candidates=np.empty(n_columns, np.int32),
            score_bounds=np.empty(MAX_BATCH_SIZE),
        )


@inline
def activate_allowed_columns(sampler: NodeFeatureSampler) -> int:
    """Move the allowed columns to the front for a new tree, and return their number, which is the root's `n_active`."""
    n_allowed = 0
    for column in range(len(sampler.columns)):
        sampler.columns[column] = sampler.column_indices[column] = column
        if sampler.is_allowed[column]:
            swap_columns(sampler, column, n_allowed)
            n_allowed += 1
    return n_allowed


@inline
def deactivate_column(sampler: NodeFeatureSampler, column: int) -> None:
    """Mark `column` as constant in the current node. The last active column takes its index."""
    sampler.n_active -= 1
    swap_columns(sampler, sampler.column_indices[column], sampler.n_active)


@inline
def swap_columns(sampler: NodeFeatureSampler, index: int, other_index: int) -> None:
    """Swap the items of `sampler.columns` at `index` and `other_index`."""
    columns = sampler.columns
    column_indices = sampler.column_indices
    column = columns[index]
    other_column = columns[other_index]
    columns[other_index] = column
    column_indices[column] = other_index
    columns[index] = other_column
    column_indices[other_column] = index


@inline
def draw_active_columns(sampler: NodeFeatureSampler, start: int, stop: int, rng: RandomGenerator) -> int:
    """Make the draws from `start` to `stop` of a Fisher-Yates shuffle of all the columns.

    Write the drawn columns that are active to `sampler.candidates`, and return their number.
    """
    permutation = sampler.permutation
    column_indices = sampler.column_indices
    candidates = sampler.candidates
    n_active = sampler.n_active
    for draw in range(start, stop):  # a wide table's arrays exceed the cache
        index = draw + draw_integer(rng, len(permutation) - draw)
        candidates[draw - start] = index
        prefetch(permutation, index)
        prefetch(column_indices, index)
    n_candidates = 0
    for draw in range(start, stop):
        index = candidates[draw - start]
        column = permutation[index]
        permutation[index] = permutation[draw]
        permutation[draw] = column
        candidates[n_candidates] = column
        n_candidates += column_indices[column] < n_active
    return n_candidates


@inline
def reset_permutation(sampler: NodeFeatureSampler, n_draws: int) -> None:
    """Restore the identity permutation. An index beyond the first `n_draws` changed only if its column was drawn."""
    permutation = sampler.permutation
    for index in range(n_draws):
        original_index = select(permutation[index] >= n_draws, permutation[index], index)
        permutation[original_index] = original_index
        permutation[index] = index
