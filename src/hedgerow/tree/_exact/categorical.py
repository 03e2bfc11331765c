"""Finds the best partition of an unordered categorical column into two sets of levels. Missing is one more level."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import count_trailing_zeros
from hedgerow._jit.typing import Floats, Int32s
from hedgerow._utils.rng import RandomGenerator, draw_integer, draw_uniform
from hedgerow._utils.sorting import sort_by_key
from hedgerow.tree._exact.buckets import NodeKeys, assign_buckets, write_bucket_keys
from hedgerow.tree._exact.criterion import (
    MAX_LEVEL_SUBSETS,
    Criterion,
    accumulate_levels,
    clear_levels,
    compute_level_sort_key,
    compute_max_key_span,
    find_first_tied_cut,
    get_heavier_branch,
    score_moves,
)
from hedgerow.tree._format import FIRST_BRANCH, LAST_BRANCH


@dataclass(slots=True, kw_only=True)
class LevelSetSearch:
    """The scratch arrays and the result of `find_best_level_set`."""

    occupied_buckets: Int32s  # the nonempty buckets, ascending
    moves: Int32s

    # For each bucket.
    sort_keys: Floats
    bucket_keys: Int32s
    branches: Int32s

    # The last split that improved on the node's best score.
    missing_branch: int = 0
    levels: Int32s  # the ascending codes of the levels that take the other branch
    n_levels: int = 0

    @classmethod
    def allocate(cls, max_levels: int) -> Self:
        size = max(max_levels + 1, MAX_LEVEL_SUBSETS)
        return cls(
            occupied_buckets=np.empty(size, np.int32),
            moves=np.empty(size, np.int32),
            sort_keys=np.empty(size),
            bucket_keys=np.empty(size, np.int32),
            branches=np.empty(size, np.int32),
            levels=np.empty(max_levels + 1, np.int32),
        )


@inline
def list_occupied_buckets(criterion: Criterion, node_keys: NodeKeys, occupied_buckets: Int32s) -> int:
    """Sum the levels in `criterion`, write the nonempty buckets to `occupied_buckets`, and return their number.

    The caller must then pass them to `clear_levels`.
    """
    accumulate_levels(criterion, node_keys, occupied_buckets)
    n_occupied = 0
    for bucket in range(node_keys.n_buckets):
        is_occupied = occupied_buckets[bucket]
        occupied_buckets[n_occupied] = bucket
        n_occupied += is_occupied
    return n_occupied


@subroutine
def find_best_level_set(
    search: LevelSetSearch,
    criterion: Criterion,
    node_keys: NodeKeys,
    best_score: float,
    rng: RandomGenerator,
    uses_random_splits: bool,
) -> float:
    """Score subsets of the levels in `node_keys`, or one random subset, and return the new best score.

    If a subset improves on `best_score`, it is recorded in `search`. Otherwise the result is `best_score`.
    """
    assign_buckets(node_keys, compute_max_key_span(criterion, node_keys.size))
    summary = criterion.summary
    occupied = search.occupied_buckets
    moves = search.moves
    n_occupied = list_occupied_buckets(criterion, node_keys, occupied)
    is_exhaustive = not uses_random_splits and n_occupied <= max(2, summary.max_enumerated_levels)
    n_orders = 1 if is_exhaustive or uses_random_splits else summary.n_level_orders
    for order in range(n_orders):
        if is_exhaustive:  # in Gray code, each subset differs from the previous one by one level
            n_moves = (1 << (n_occupied - 1)) - 1
            for step in range(1, n_moves + 1):
                level = count_trailing_zeros(step)
                moves_back = (step >> (level + 1)) & 1
                moves[step - 1] = occupied[level] ^ -moves_back
        else:
            n_moves = n_occupied - 1
            for level in range(n_occupied):
                bucket = occupied[level]
                moves[level] = bucket
                if uses_random_splits:
                    search.sort_keys[bucket] = draw_uniform(rng)
                else:
                    search.sort_keys[bucket] = compute_level_sort_key(criterion, order, bucket)
            sort_by_key(moves, n_occupied, search.sort_keys)
        score = score_moves(criterion, moves, n_moves)
        cut = -1
        if uses_random_splits:
            cut = draw_integer(rng, n_moves)
            score = criterion.cuts.scores[cut]
        if score > best_score + summary.tolerance:  # a tie keeps the split that was found first
            best_score = score
            if not uses_random_splits:
                cut = find_first_tied_cut(criterion, score)
            _record_level_set(search, criterion, node_keys, n_occupied, cut)
    clear_levels(criterion, occupied, n_occupied)
    return best_score


@inline
def _record_level_set(
    search: LevelSetSearch, criterion: Criterion, node_keys: NodeKeys, n_occupied: int, cut: int
) -> None:
    """Replay the moves up to `cut`, and write the resulting `missing_branch` and `levels` to `search`."""
    occupied = search.occupied_buckets
    branches = search.branches
    bucket_keys = search.bucket_keys
    for level in range(n_occupied):
        bucket = occupied[level]
        branches[bucket] = LAST_BRANCH
        bucket_keys[bucket] = node_keys.first_bucket + bucket
    key_span = node_keys.max_key - node_keys.min_key + 1
    if node_keys.n_buckets != key_span or node_keys.first_bucket != node_keys.min_key:  # the keys are compressed
        write_bucket_keys(node_keys, bucket_keys)
    for step in range(cut + 1):
        move = search.moves[step]
        branches[max(move, ~move)] = FIRST_BRANCH if move >= 0 else LAST_BRANCH

    # Key 0 stands for a missing value, and a level's key is its code plus 1.
    search.missing_branch = branches[occupied[0]] if node_keys.min_key == 0 else get_heavier_branch(criterion, cut)
    search.n_levels = 0
    for level in range(n_occupied):
        search.levels[search.n_levels] = bucket_keys[occupied[level]] - 1
        search.n_levels += branches[occupied[level]] != search.missing_branch
