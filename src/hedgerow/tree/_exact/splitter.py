"""Chooses the best split of one column at a node of a binary tree, and applies the node's best split to its rows."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hedgerow._jit.decorators import generic, inline, subroutine
from hedgerow._jit.intrinsics import prefetch, select
from hedgerow._jit.simd import VECTOR_WIDTH, load, make_lane_indices, store, where
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Record, Records
from hedgerow._parallel.thread_collective import ThreadContext
from hedgerow._table.binning import compute_midpoint
from hedgerow._table.ranks import NO_MISSING_RANK, Ranks
from hedgerow._utils.rng import RandomGenerator, draw_integer, draw_uniform
from hedgerow.tree._exact.buckets import NodeKeys, assign_buckets, find_keys_around_cut, replace_key
from hedgerow.tree._exact.categorical import LevelSetSearch, find_best_level_set
from hedgerow.tree._exact.criterion import (
    INVALID_SCORE,
    Criterion,
    apply_monotonic_cst,
    compute_max_key_span,
    find_first_tied_cut,
    get_heavier_branch,
    score_cuts,
)
from hedgerow.tree._exact.feature_access import SparseRowLookup, gather_keys, get_key_values, get_missing_key
from hedgerow.tree._exact.feature_sampler import NodeFeatureSampler
from hedgerow.tree._exact.training_context import TrainingContext
from hedgerow.tree._format import FIRST_BRANCH, LAST_BRANCH, LEVEL_ORDER, LEVEL_SET, RaggedArray

# How each column is split. `ordering` is the index of the ordering that the current tree uses for LEVEL_ORDER.
_COLUMN_RULE = np.dtype([("kind", "i1"), ("monotonic_cst", "i1"), ("ordering", "i4")], align=True)
_MAX_LINEAR_SEARCH_SIZE = 48
_UNDETERMINED_BRANCH = -1  # the node has no missing values from which to learn their branch


@dataclass(slots=True, kw_only=True)
class SplitRecord:
    """The best split found so far at the current node. A level set's levels are in the splitter's `level_search`."""

    score: float = INVALID_SCORE
    column: int = 0
    kind: int = 0
    ordering: int = 0
    left_key: int = 0  # the greatest key on the left side
    right_key: int = 0  # the least key on the right side
    threshold: float = 0.0  # NaN for the midpoint of those two keys' values
    missing_branch: int = 0
    middle_value: float = 0.0  # the mean of the two sides' values, under a monotonic constraint


class MissingValuePolicy:
    """The base of the classes that select variants of `evaluate_column` and `route_missing_values`."""

    __slots__ = ()


@dataclass(slots=True)
class LearnedMissingDirection(MissingValuePolicy):
    """The default policy, which scores the missing values on each side of every cut."""

    padding: int = 0  # keeps the struct from being empty


@dataclass(slots=True, kw_only=True)
class ExactSplitter[CriterionType: Criterion = Criterion]:
    """One thread's inputs and scratch memory for choosing splits."""

    ranks: Ranks
    criterion: CriterionType
    missing_policy: MissingValuePolicy
    column_rules: Records
    orderings: RaggedArray
    ordering_values: Floats  # 0, 1, 2, ...: the value of each key under an ordering
    max_features: int
    shuffles_columns: bool  # if not, every column is evaluated, and a tie goes to the first column
    uses_random_splits: bool  # whether each column gets one random cut instead of the best one
    rng: RandomGenerator
    cancel_flag: Int64s
    thread_context: ThreadContext  # the threads of a group grow one tree, and each evaluates its own columns

    sampler: NodeFeatureSampler
    row_lookup: SparseRowLookup
    node_keys: NodeKeys
    level_search: LevelSetSearch
    best_split: SplitRecord

    @classmethod
    def allocate(
        cls,
        context: TrainingContext,
        criterion_class: type[CriterionType],
        missing_policy: MissingValuePolicy,
        categorical_columns: list[int],
        cancel_flag: Int64s,
    ) -> Self:
        """Allocate a splitter that splits `categorical_columns` by level sets, unless `context` has their orderings."""
        params = context.params
        schema = context.schema
        max_entries = context.max_entries
        column_rules = np.zeros(schema.n_columns, _COLUMN_RULE)
        column_rules["monotonic_cst"] = params.monotonic_cst
        column_rules["kind"][categorical_columns] = LEVEL_SET
        column_rules["kind"][context.ordered_columns] = LEVEL_ORDER
        max_levels = int(schema.n_levels[column_rules["kind"] == LEVEL_SET].max(initial=0))
        max_ordered_levels = schema.n_levels[context.ordered_columns].max(initial=0)
        return cls(
            ranks=context.ranks,
            criterion=criterion_class.allocate(context, max_levels),
            missing_policy=missing_policy,
            column_rules=column_rules,
            orderings=context.orderings,
            ordering_values=np.arange(max_ordered_levels + 1.0),
            max_features=params.max_features,
            shuffles_columns=params.shuffles_columns,
            uses_random_splits=params.uses_random_splits,
            rng=RandomGenerator(0),
            cancel_flag=cancel_flag,
            thread_context=_make_single_thread_context(),
            sampler=NodeFeatureSampler.allocate(schema.n_columns),
            row_lookup=SparseRowLookup.allocate(context.n_rows, max_entries),
            node_keys=NodeKeys.allocate(max_entries),
            level_search=LevelSetSearch.allocate(max_levels),
            best_split=SplitRecord(),
        )

    @property
    def max_levels(self) -> int:
        """The greatest number of levels in a column that is split by level sets."""
        return len(self.level_search.levels) - 1


@functools.cache
def _make_single_thread_context() -> ThreadContext:
    """Return a context for a group of one thread. A splitter reads only its size, so all of them can share it."""
    return ThreadContext.make_group(1, np.zeros(1, np.int64))[0]


# The choice within one column.


@generic
def evaluate_column(policy: MissingValuePolicy, splitter: ExactSplitter, node: Record, column: int) -> bool:
    """Record the best split of the fetched `column` if it improves on `splitter.best_split`. Return whether it does."""
    return evaluate_keys(splitter, node, column)


@inline
def evaluate_keys(splitter: ExactSplitter, node: Record, column: int) -> bool:
    """Do as `evaluate_column` does, with any missing values on whichever side scores better."""
    rule = splitter.column_rules[column]
    node_keys = splitter.node_keys
    best_split = splitter.best_split
    if rule.kind == LEVEL_SET:
        return _evaluate_level_sets(splitter)
    if rule.kind == LEVEL_ORDER:
        _apply_ordering(splitter, column)
    missing_key = NO_MISSING_RANK
    missing_branch = _UNDETERMINED_BRANCH
    if node_keys.min_key == get_missing_key(splitter.ranks, column):
        replace_key(node_keys, 0, node_keys.max_key + 1)
        missing_key = node_keys.max_key
        missing_branch = LAST_BRANCH
    threshold = 0.0
    left_key = 0
    right_key = 0
    if splitter.uses_random_splits:
        values = _get_split_values(splitter, column)
        threshold, left_key, missing_branch = _draw_random_cut(splitter, values, missing_key)

    is_improved = False
    while True:  # missing values take two passes: first with the greatest key, and then with the least
        cut = _find_best_cut(splitter, node, rule.monotonic_cst)
        if cut >= 0:
            if not splitter.uses_random_splits:
                left_key, right_key = find_keys_around_cut(node_keys, cut)
                # An infinite threshold separates the observed values from the missing ones.
                if right_key == missing_key:
                    threshold = np.inf
                elif left_key == missing_key:
                    threshold = -np.inf
                else:
                    threshold = np.nan
                    prefetch(get_key_values(splitter.ranks, column), left_key)  # for `compute_threshold`
            is_improved = True
            best_split.kind = rule.kind
            best_split.ordering = rule.ordering
            best_split.threshold = threshold
            best_split.left_key = left_key
            best_split.right_key = right_key
            best_split.missing_branch = missing_branch
            if missing_branch == _UNDETERMINED_BRANCH:
                best_split.missing_branch = get_heavier_branch(splitter.criterion, cut)
        if missing_branch != LAST_BRANCH or splitter.uses_random_splits:
            return is_improved
        replace_key(node_keys, missing_key, node_keys.min_key - 1)
        missing_key = node_keys.min_key
        missing_branch = FIRST_BRANCH


@inline
def _evaluate_level_sets(splitter: ExactSplitter) -> bool:
    """Do as `evaluate_column` does, for a column that is split by level sets."""
    search = splitter.level_search
    best_split = splitter.best_split
    score = find_best_level_set(
        search, splitter.criterion, splitter.node_keys, best_split.score, splitter.rng, splitter.uses_random_splits
    )
    is_improved = score > best_split.score
    if is_improved:
        best_split.score = score
        best_split.kind = LEVEL_SET
        best_split.threshold = 0.0
        best_split.missing_branch = search.missing_branch
    return is_improved


@inline
def _find_best_cut(splitter: ExactSplitter, node: Record, monotonic_cst: int) -> int:
    """Return the best cut between the fetched keys and record its score, or return -1 if it is no improvement."""
    criterion = splitter.criterion
    node_keys = splitter.node_keys
    best_split = splitter.best_split
    assign_buckets(node_keys, compute_max_key_span(criterion, node_keys.size))
    score = score_cuts(criterion, node_keys)
    if monotonic_cst:
        score = apply_monotonic_cst(
            criterion.cuts, node_keys.n_buckets, monotonic_cst, node.lower_bound, node.upper_bound
        )
    if not score > best_split.score + criterion.summary.tolerance:  # a tie keeps the split that was found first
        return -1
    best_split.score = score
    cut = find_first_tied_cut(criterion, score)
    if monotonic_cst:
        best_split.middle_value = criterion.cuts.left_values[cut] / 2 + criterion.cuts.right_values[cut] / 2
    return cut


@inline
def _get_split_values(splitter: ExactSplitter, column: int) -> Floats:
    """Return the values that a threshold on `column` is compared with, indexed by key."""
    if splitter.column_rules[column].kind == LEVEL_ORDER:
        return splitter.ordering_values
    return get_key_values(splitter.ranks, column)


@subroutine
def _apply_ordering(splitter: ExactSplitter, column: int) -> None:
    """Replace each fetched key by its level's rank in the ordering that the current tree uses for `column`."""
    node_keys = splitter.node_keys
    orderings = splitter.orderings
    level_ranks = orderings.items[orderings.starts[splitter.column_rules[column].ordering] :]
    store(node_keys.keys, node_keys.size, 0)  # the padding must hold valid indices
    gather_keys(level_ranks, node_keys.keys, node_keys.size, node_keys)


@subroutine
def _draw_random_cut(splitter: ExactSplitter, values: Floats, missing_key: int) -> tuple[float, int, int]:
    """Draw a cut of the fetched keys, and replace each key by its branch. `values` is indexed by key.

    Return the threshold, a key that bounds the left side from above, and the branch for missing values.
    """
    node_keys = splitter.node_keys
    min_key = node_keys.min_key
    max_key = node_keys.max_key - (missing_key != NO_MISSING_RANK)  # a missing value has the greatest key
    threshold = np.inf
    left_key = max_key
    missing_branch = LAST_BRANCH
    if min_key < max_key:
        fraction = draw_uniform(splitter.rng)
        threshold = (1 - fraction) * values[min_key] + fraction * values[max_key]
        if not values[min_key] <= threshold < values[max_key]:
            threshold = values[min_key]
        left_key = _find_last_key_at_most(node_keys, values, max_key, threshold)
        missing_branch = _UNDETERMINED_BRANCH if missing_key == NO_MISSING_RANK else draw_integer(splitter.rng, 2)
    _replace_keys_by_branches(node_keys, left_key, missing_key, missing_branch)
    node_keys.min_key = 0
    node_keys.max_key = 1
    return threshold, left_key, missing_branch


@inline
def _find_last_key_at_most(node_keys: NodeKeys, values: Floats, max_key: int, threshold: float) -> int:
    """Return a key below `max_key` that bounds exactly the entries whose `values` are at most `threshold`.

    `values` is seldom in cache, and each load of a binary search would wait for the previous one. The loads of an
    eight-way search, or of a linear search of few entries, overlap.
    """
    last_key = node_keys.min_key
    if node_keys.size > _MAX_LINEAR_SEARCH_SIZE:
        while max_key - last_key > 1:  # the result is in [last_key, max_key)
            step = (max_key - last_key + 7) >> 3
            n_passed = 0
            for probe in range(1, 8):
                n_passed += values[min(last_key + probe * step, max_key)] <= threshold
            last_key += n_passed * step
            max_key = min(max_key, last_key + step)
        return last_key
    for entry in range(node_keys.size):
        key = min(node_keys.keys[entry], max_key)
        last_key = max(last_key, select(values[key] <= threshold, key, last_key))
    return last_key


# Routines that apply the chosen split.


@inline
def compute_threshold(splitter: ExactSplitter[Any]) -> float:
    """Return the threshold of `splitter.best_split`. By default it is the midpoint of the values around the cut."""
    best_split = splitter.best_split
    if best_split.threshold == best_split.threshold:  # it is not NaN
        return best_split.threshold
    values = _get_split_values(splitter, best_split.column)
    return compute_midpoint(values[best_split.left_key], values[best_split.right_key])


@inline
def convert_keys_to_branches(splitter: ExactSplitter[Any], is_in_set: Array) -> None:
    """Replace each fetched key of the best split's column by its branch.

    `is_in_set` is scratch memory with an item for each key. It is all zero before and after the call.
    """
    best_split = splitter.best_split
    keys = splitter.node_keys.keys
    size = splitter.node_keys.size
    missing_branch = best_split.missing_branch
    if best_split.kind == LEVEL_SET:
        search = splitter.level_search
        for level in range(search.n_levels):
            is_in_set[search.levels[level] + 1] = 1
        for entry in range(size):
            keys[entry] = is_in_set[keys[entry]] ^ missing_branch
        for level in range(search.n_levels):
            is_in_set[search.levels[level] + 1] = 0
        return
    if best_split.kind == LEVEL_ORDER:
        _apply_ordering(splitter, best_split.column)
    missing_key = get_missing_key(splitter.ranks, best_split.column)
    _replace_keys_by_branches(splitter.node_keys, best_split.left_key, missing_key, missing_branch)


@inline
def _replace_keys_by_branches(node_keys: NodeKeys, left_key: int, missing_key: int, missing_branch: int) -> None:
    """Replace `missing_key` by `missing_branch`, the other keys up to `left_key` by 0, and the rest by 1."""
    keys = node_keys.keys
    for start in range(0, node_keys.size, VECTOR_WIDTH):
        key_vector = load(keys, start)
        branches = where(key_vector > left_key, make_lane_indices() * 0 + LAST_BRANCH, FIRST_BRANCH)
        store(keys, start, where(key_vector == missing_key, missing_branch, branches))


@generic
def route_missing_values(policy: MissingValuePolicy, splitter: ExactSplitter, node_index: int, rows: Int32s) -> None:
    """After `convert_keys_to_branches`, revise the branches of the `rows` whose value is missing."""
