"""Chooses the split of one node of a binary tree among the columns. The entry point is `find_best_split`."""

from typing import Any

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import float_from_bits, float_to_bits, load_acquire
from hedgerow._jit.typing import Int32s, Record
from hedgerow._parallel.thread_collective import allreduce_sum
from hedgerow._utils.rng import mix64
from hedgerow._utils.sorting import copy_items
from hedgerow.tree._exact.criterion import INVALID_SCORE
from hedgerow.tree._exact.feature_access import fetch_entry_keys, prepare_node
from hedgerow.tree._exact.feature_sampler import (
    MAX_BATCH_SIZE,
    deactivate_column,
    draw_active_columns,
    reset_permutation,
)
from hedgerow.tree._exact.score_bounds import write_score_bounds
from hedgerow.tree._exact.splitter import ExactSplitter, evaluate_column

_DRAWS_PER_ROW = 4  # in a batch: the fewer the rows, the sooner a column separates them perfectly and ends the search


@inline
def find_best_split(splitter: ExactSplitter[Any], node: Record, rows: Int32s) -> bool:
    """Write the best split of `node` to `splitter.best_split`, and return whether any split is valid.

    The criterion must have summarized `rows`. The result does not depend on which columns are known to be constant, or
    on the order of the active ones, so dense and sparse input give the same tree.
    """
    sampler = splitter.sampler
    best_split = splitter.best_split
    best_split.score = INVALID_SCORE
    sampler.n_active = node.n_active_columns
    prepare_node(splitter.ranks, splitter.row_lookup, sampler, rows, splitter.max_features)
    if not splitter.shuffles_columns:
        _search_active_columns(splitter, node, rows)
    else:
        _search_drawn_columns(splitter, node, rows)
        if best_split.score == INVALID_SCORE and splitter.max_features < len(sampler.columns):
            prepare_node(splitter.ranks, splitter.row_lookup, sampler, rows, len(sampler.columns))
            _search_random_valid_column(splitter, node, rows)
    if splitter.thread_context.group_size > 1:
        _allreduce_best_split(splitter, node, rows)
    return best_split.score > INVALID_SCORE


@inline
def _search_active_columns(splitter: ExactSplitter, node: Record, rows: Int32s) -> None:
    """Choose the best of all the active columns, or the first of those that tie."""
    sampler = splitter.sampler
    columns = sampler.candidates[: sampler.n_active]
    copy_items(sampler.columns[: sampler.n_active], columns)  # deactivating a column reorders the source
    for start in range(0, len(columns), MAX_BATCH_SIZE):
        _search_batch(splitter, node, rows, columns[start : start + MAX_BATCH_SIZE])


@inline
def _search_drawn_columns(splitter: ExactSplitter, node: Record, rows: Int32s) -> None:
    """Choose the best of `splitter.max_features` random columns, or the first drawn of those that tie."""
    sampler = splitter.sampler
    # A random cut uses the generator directly after its column's draw. Any valid cut of two rows is perfect.
    batch_size = min(_DRAWS_PER_ROW * len(rows), MAX_BATCH_SIZE)
    if splitter.uses_random_splits or len(rows) == 2:
        batch_size = 1
    n_draws = 0
    while n_draws < splitter.max_features and not _has_optimal_split(splitter):
        stop = min(n_draws + batch_size, splitter.max_features)
        n_candidates = draw_active_columns(sampler, n_draws, stop, splitter.rng)
        n_draws = stop
        if n_candidates:
            _search_batch(splitter, node, rows, sampler.candidates[:n_candidates])
    reset_permutation(sampler, n_draws)


@inline
def _has_optimal_split(splitter: ExactSplitter) -> bool:
    """Return whether no split can improve on the best so far, as when it makes both children pure."""
    summary = splitter.criterion.summary
    return splitter.best_split.score >= summary.max_score - summary.tolerance


@subroutine
def _search_batch(splitter: ExactSplitter, node: Record, rows: Int32s, columns: Int32s) -> None:
    """Search those of `columns` whose score bounds exceed the best score so far."""
    best_split = splitter.best_split
    tolerance = splitter.criterion.summary.tolerance
    score_bounds = splitter.sampler.score_bounds
    is_bounded = len(columns) > 1 and write_score_bounds(splitter.ranks, splitter, rows, columns)
    for index in range(len(columns)):
        score_to_beat = best_split.score
        if not splitter.shuffles_columns and columns[index] < best_split.column:
            score_to_beat -= 2 * tolerance
        if is_bounded and not score_bounds[index] > score_to_beat + tolerance:
            continue
        if load_acquire(splitter.cancel_flag, 0):
            return
        _search_column(splitter, node, rows, columns[index], score_to_beat)
        if splitter.shuffles_columns and _has_optimal_split(splitter):
            return


@inline
def _search_random_valid_column(splitter: ExactSplitter, node: Record, rows: Int32s) -> None:
    """Choose one of the active columns that can split `node`, after none of the drawn columns could.

    Further draws would end at any such column with equal probability. So each column gets a random priority, and the
    one with the lowest that can split is chosen.
    """
    sampler = splitter.sampler
    salt = splitter.rng.state
    lowest_priority = 2**63 - 1
    index = 0
    while index < sampler.n_active and not load_acquire(splitter.cancel_flag, 0):
        column = sampler.columns[index]
        previous_n_active = sampler.n_active
        index += 1
        priority = mix64(salt ^ column)
        if priority > lowest_priority:
            continue
        splitter.rng.state = priority
        if _search_column(splitter, node, rows, column, INVALID_SCORE):
            lowest_priority = priority
        index -= previous_n_active - sampler.n_active  # if the column was deactivated, another has taken its index


@inline
def _allreduce_best_split(splitter: ExactSplitter, node: Record, rows: Int32s) -> None:
    """Agree on the best column among the threads of a group. Each searches it again, unless it found that column."""
    thread_context = splitter.thread_context
    best_split = splitter.best_split
    reduce_buffer = thread_context.reduce_buffer
    for index in range(2 * thread_context.group_size):
        reduce_buffer[index] = 0
    reduce_buffer[2 * thread_context.rank] = float_to_bits(best_split.score)
    reduce_buffer[2 * thread_context.rank + 1] = best_split.column
    allreduce_sum(thread_context, 2 * thread_context.group_size)
    best_score = INVALID_SCORE
    column = len(splitter.column_rules)
    for rank in range(thread_context.group_size):
        best_score = max(best_score, float_from_bits(reduce_buffer[2 * rank]))
    for rank in range(thread_context.group_size):
        if float_from_bits(reduce_buffer[2 * rank]) >= best_score - splitter.criterion.summary.tolerance:
            column = min(column, reduce_buffer[2 * rank + 1])
    if best_score > INVALID_SCORE and (column != best_split.column or best_split.score == INVALID_SCORE):
        _search_column(splitter, node, rows, column, INVALID_SCORE)


@subroutine
def _search_column(splitter: ExactSplitter, node: Record, rows: Int32s, column: int, score_to_beat: float) -> bool:
    """Fetch `column`, and record its best split if that improves on `score_to_beat`. Return whether it does."""
    best_split = splitter.best_split
    node_keys = splitter.node_keys
    previous_score = best_split.score
    fetch_entry_keys(splitter.ranks, splitter.row_lookup, column, rows, node_keys, splitter.criterion)
    if node_keys.min_key == node_keys.max_key:
        deactivate_column(splitter.sampler, column)
        return False
    best_split.score = score_to_beat
    if evaluate_column(splitter.missing_policy, splitter, node, column):
        best_split.column = column
        return True
    best_split.score = previous_score
    return False
