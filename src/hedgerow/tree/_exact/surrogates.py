"""CART's surrogate splits (Breiman, Friedman, Olshen and Stone, 1984), by the rules of R's rpart.

A column is scored on the rows in which it is observed. The other columns are then searched for the splits that agree
best with the chosen one, the primary split, and those route the rows in which the primary column is missing.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, subroutine, variant
from hedgerow._jit.typing import Array, Int32s, Int64s, Record, Records
from hedgerow._table.binning import compute_midpoint
from hedgerow._table.ranks import NO_MISSING_RANK
from hedgerow._utils.fixed_point import compute_fixed_point_scale
from hedgerow.tree._exact.buckets import assign_buckets, find_keys_around_cut, write_bucket_keys
from hedgerow.tree._exact.criterion import exclude_missing, restore_missing, scale_weight
from hedgerow.tree._exact.feature_access import fetch_row_keys, get_key_values, get_missing_key
from hedgerow.tree._exact.splitter import (
    ExactSplitter,
    MissingValuePolicy,
    evaluate_column,
    evaluate_keys,
    route_missing_values,
)
from hedgerow.tree._format import LEVEL_SET, SPLIT_SCORE, SURROGATE, RaggedArray, Tree
from hedgerow.tree._predict.split_predicate import UNROUTED, find_surrogate_branch

_MISSING_SIDE = 2  # the side of a row whose primary value is missing; the others are 0 (left) and 1 (right)
_N_SIDES = 3
# A packed sum holds a scaled weight in its high half and a row count in its low half.
_COUNT_BITS = 32
_COUNT_MASK = 2**_COUNT_BITS - 1
_NODE_SURROGATES = np.dtype(
    [
        ("improvement", "f8"),  # the primary split's gain on the observed rows
        ("start", "i8"),  # the node's surrogates are records[start:stop]
        ("stop", "i8"),
        ("first_set", "i8"),  # the node's level sets are level_sets[first_set:stop_set], the primary split's two first
        ("stop_set", "i8"),
    ]
)


@dataclass(slots=True, kw_only=True)
class SurrogatePolicy(MissingValuePolicy):
    """The surrogates of the current tree, and the scratch memory to find them."""

    max_surrogates: int  # for each split
    skips_complete_columns: bool  # whether a split on a column with no missing values gets no surrogates

    # The current tree.
    node_surrogates: Records
    records: Records
    n_records: int = 0
    level_sets: RaggedArray
    n_level_sets: int = 0

    # The current node.
    sides: Int32s  # for each row, under the primary split
    amounts: Int64s  # the packed sum of each row
    side_sums: Int64s  # (n_buckets, _N_SIDES) packed sums, flattened
    bucket_keys: Int32s
    observed_weight: int = 0  # of the rows whose primary value is observed
    majority_weight: int = 0  # of the heavier side

    @classmethod
    def allocate(cls, max_surrogates: int, n_rows: int, max_nodes: int, skips_complete_columns: bool) -> Self:
        max_level_sets = 2 * (max_surrogates + 1) * max_nodes
        return cls(
            max_surrogates=max_surrogates,
            skips_complete_columns=skips_complete_columns,
            node_surrogates=np.empty(max_nodes, _NODE_SURROGATES),
            records=np.empty(max_surrogates * max_nodes + 2, SURROGATE),
            level_sets=RaggedArray(np.zeros(max_level_sets + 1, np.int64), np.empty(8 * n_rows + 16, np.int32)),
            sides=np.empty(n_rows, np.int32),
            amounts=np.empty(n_rows, np.int64),
            side_sums=np.empty(_N_SIDES * (n_rows + 16), np.int64),
            bucket_keys=np.empty(n_rows + 16, np.int32),
        )

    def increase_level_capacity(self, factor: int) -> None:
        """Replace the array of levels by an empty one that is `factor` times as long."""
        levels = np.empty(factor * len(self.level_sets.items), np.int32)
        self.level_sets = RaggedArray(self.level_sets.starts, levels)

    def attach_to_tree(self, tree: Tree, nodes: Records) -> Tree:
        """Return `tree` with its surrogates and split scores. `nodes` are the builder's records of that tree."""
        split_nodes = np.flatnonzero(nodes["left_child"])
        preorder = np.lexsort((nodes["depth"][split_nodes], nodes["start"][split_nodes]))
        by_split = self.node_surrogates[split_nodes[preorder]]
        counts = by_split["stop"] - by_split["start"]
        record_indices = np.repeat(by_split["stop"] - np.cumsum(counts), counts) + np.arange(counts.sum())
        records = self.records[record_indices]
        records["split"] = np.repeat(np.arange(len(by_split)), counts)

        # The surrogates' level sets follow the tree's. A primary level set with surrogates switches to its two sets.
        tree_sets = tree.level_sets
        records["operand"][records["kind"] == LEVEL_SET] += len(tree_sets)
        has_two_sets = (counts > 0) & (tree.splits["kind"] == LEVEL_SET)
        tree.splits["operand"][has_two_sets] = len(tree_sets) + by_split["first_set"][has_two_sets]
        set_ends = self.level_sets.starts[1 : by_split["stop_set"].max(initial=0) + 1]
        level_sets = RaggedArray(
            np.append(tree_sets.starts, len(tree_sets.items) + set_ends),
            np.append(tree_sets.items, self.level_sets.items[: set_ends.max(initial=0)]),
        )
        split_scores: Array = np.empty(len(by_split), SPLIT_SCORE)
        split_scores["improvement"] = split_scores["score"] = by_split["improvement"]
        return replace(tree, level_sets=level_sets, surrogates=records, split_scores=split_scores)


@variant(evaluate_column, SurrogatePolicy)
def _evaluate_observed_rows(policy: SurrogatePolicy, splitter: ExactSplitter, node: Record, column: int) -> bool:
    node_keys = splitter.node_keys
    best_split = splitter.best_split
    score_offset = 0.0
    has_missing = node_keys.min_key == get_missing_key(splitter.ranks, column)
    if has_missing:
        score_offset = exclude_missing(splitter.criterion, node_keys, node_keys.min_key)
    best_split.score -= score_offset
    is_improved = node_keys.min_key < node_keys.max_key and evaluate_keys(splitter, node, column)
    best_split.score += score_offset
    if has_missing:
        restore_missing(splitter.criterion)
    return is_improved


@variant(route_missing_values, SurrogatePolicy)
def _route_by_surrogates(policy: SurrogatePolicy, splitter: ExactSplitter, node_index: int, rows: Int32s) -> None:
    """Find and record the surrogates of the node at `node_index`, and route its missing values by them."""
    primary = splitter.best_split
    summary = splitter.criterion.summary
    sampler = splitter.sampler
    node = policy.node_surrogates[node_index]
    node.improvement = (primary.score - summary.baseline_score) * summary.cost_per_score
    node.start = node.stop = policy.n_records
    node.first_set = node.stop_set = policy.n_level_sets
    is_complete = primary.kind != LEVEL_SET and get_missing_key(splitter.ranks, primary.column) == NO_MISSING_RANK
    if not policy.max_surrogates or (is_complete and policy.skips_complete_columns):
        return
    n_unrouted = _record_primary_sides(policy, splitter, rows)
    surrogates = policy.records[node.start :]
    n_surrogates = 0
    for index in range(sampler.n_active):
        column = sampler.columns[index]
        if column != primary.column and _find_surrogate(policy, splitter, column, rows, surrogates[n_surrogates]):
            _insert_sorted(surrogates, n_surrogates)
            n_surrogates = min(n_surrogates + 1, policy.max_surrogates)

    if n_surrogates and primary.kind == LEVEL_SET:
        _append_level_sets(policy, splitter, primary.column, rows, primary.missing_branch)
    for index in range(n_surrogates):
        surrogate = surrogates[index]
        if surrogate.kind == LEVEL_SET:
            surrogate.operand = policy.n_level_sets
            _append_level_sets(policy, splitter, surrogate.column, rows, surrogate.branch)
    node.stop = policy.n_records = node.start + n_surrogates
    node.stop_set = policy.n_level_sets

    for index in range(n_surrogates):
        if n_unrouted:
            n_unrouted -= _apply_surrogate(policy, splitter, rows, surrogates[index])
    sides = policy.sides
    branches = splitter.node_keys.keys
    for entry in range(len(rows)):
        branches[entry] = primary.missing_branch if sides[entry] == _MISSING_SIDE else sides[entry]


@inline
def _record_primary_sides(policy: SurrogatePolicy, splitter: ExactSplitter, rows: Int32s) -> int:
    """Write the sides, amounts and weights of `rows` to `policy`, and return the number of missing primary values."""
    sides = policy.sides
    keys = splitter.node_keys.keys
    criterion = splitter.criterion
    column = splitter.best_split.column
    for entry in range(len(rows)):
        sides[entry] = keys[entry]  # the keys have been converted to branches
    fetch_row_keys(splitter.ranks, splitter.row_lookup, column, rows, splitter.node_keys)
    missing_key = get_missing_key(splitter.ranks, column)
    weight_scale = 1.0 if criterion.has_integer_weights else compute_fixed_point_scale(criterion.summary.weight, 30)
    observed_weight = 0
    right_weight = 0
    n_missing = 0
    for entry in range(len(rows)):
        is_observed = keys[entry] != missing_key
        side = sides[entry]
        weight = scale_weight(criterion.row_weights[rows[entry]], weight_scale) * is_observed
        observed_weight += weight
        right_weight += weight * side
        n_missing += 1 - is_observed
        policy.amounts[entry] = (weight << _COUNT_BITS) | 1
        sides[entry] = side if is_observed else _MISSING_SIDE
    policy.observed_weight = observed_weight
    policy.majority_weight = max(right_weight, observed_weight - right_weight)
    return n_missing


@subroutine
def _accumulate_sides(policy: SurrogatePolicy, splitter: ExactSplitter, column: int, rows: Int32s) -> None:
    """Fetch `column` and write `policy.side_sums` for its buckets. The bucket of its missing values is left empty."""
    node_keys = splitter.node_keys
    side_sums = policy.side_sums
    sides = policy.sides
    amounts = policy.amounts
    fetch_row_keys(splitter.ranks, splitter.row_lookup, column, rows, node_keys)
    assign_buckets(node_keys, len(rows) + 16)
    for index in range(_N_SIDES * node_keys.n_buckets):
        side_sums[index] = 0
    buckets = node_keys.buckets
    first_bucket = node_keys.first_bucket
    for entry in range(len(rows)):
        side_sums[_N_SIDES * (buckets[entry] - first_bucket) + sides[entry]] += amounts[entry]
    if node_keys.min_key == get_missing_key(splitter.ranks, column):
        side_sums[0] = side_sums[1] = side_sums[2] = 0


@inline
def _get_majority_side(side_sums: Int64s, bucket: int, default_side: int) -> int:
    """Return the heavier side of `bucket`, `default_side` on a tie, or `UNROUTED` if it has no weight."""
    left_weight = side_sums[_N_SIDES * bucket] >> _COUNT_BITS
    right_weight = side_sums[_N_SIDES * bucket + 1] >> _COUNT_BITS
    if left_weight + right_weight == 0:
        return UNROUTED
    return default_side if left_weight == right_weight else int(right_weight > left_weight)


@subroutine
def _find_surrogate(
    policy: SurrogatePolicy, splitter: ExactSplitter, column: int, rows: Int32s, surrogate: Record
) -> bool:
    """Write the best surrogate on `column` to `surrogate`, and return whether it beats the majority rule.

    The majority rule sends every row to the heavier side. A surrogate must send at least two rows to each side.
    """
    _accumulate_sides(policy, splitter, column, rows)
    node_keys = splitter.node_keys
    side_sums = policy.side_sums
    surrogate.column = column
    surrogate.kind = splitter.column_rules[column].kind
    surrogate.branch = splitter.best_split.missing_branch
    surrogate.threshold = 0.0
    surrogate.operand = 0
    left_total = right_total = 0
    for bucket in range(node_keys.n_buckets):
        left_total += side_sums[_N_SIDES * bucket]
        right_total += side_sums[_N_SIDES * bucket + 1]
    n_rows = (left_total + right_total) & _COUNT_MASK

    agreeing_weight = policy.majority_weight
    best_cut = 0
    if surrogate.kind == LEVEL_SET:
        agreeing_weight = n_right = 0
        for bucket in range(node_keys.n_buckets):
            goes_right = _get_majority_side(side_sums, bucket, surrogate.branch) == 1
            agreeing_weight += side_sums[_N_SIDES * bucket + goes_right] >> _COUNT_BITS
            n_right += ((side_sums[_N_SIDES * bucket] + side_sums[_N_SIDES * bucket + 1]) & _COUNT_MASK) * goes_right
        if min(n_right, n_rows - n_right) < 2:
            return False
    else:
        left_below = right_below = 0
        for bucket in range(node_keys.n_buckets):
            left_below += side_sums[_N_SIDES * bucket]
            right_below += side_sums[_N_SIDES * bucket + 1]
            direct_weight = (left_below + (right_total - right_below)) >> _COUNT_BITS
            reversed_weight = (right_below + (left_total - left_below)) >> _COUNT_BITS
            n_below = (left_below + right_below) & _COUNT_MASK
            if max(direct_weight, reversed_weight) > agreeing_weight and 2 <= n_below <= n_rows - 2:
                agreeing_weight = max(direct_weight, reversed_weight)
                best_cut = bucket
                surrogate.branch = reversed_weight >= direct_weight
    if agreeing_weight <= policy.majority_weight:
        return False
    if surrogate.kind != LEVEL_SET:
        left_key, right_key = find_keys_around_cut(node_keys, best_cut)
        values = get_key_values(splitter.ranks, column)
        surrogate.threshold = compute_midpoint(values[left_key], values[right_key])
    surrogate.agreement = agreeing_weight / policy.observed_weight
    surrogate.adjusted = (agreeing_weight - policy.majority_weight) / (policy.observed_weight - policy.majority_weight)
    return True


@inline
def _insert_sorted(surrogates: Records, n_sorted: int) -> None:
    """Insert ``surrogates[n_sorted]`` among the previous items, by descending agreement and then ascending column.

    The item after it is overwritten.
    """
    surrogates[n_sorted + 1] = surrogates[n_sorted]
    new = surrogates[n_sorted + 1]
    index = n_sorted
    while index:
        previous = surrogates[index - 1]
        if previous.agreement > new.agreement or (previous.agreement == new.agreement and previous.column < new.column):
            break
        surrogates[index] = previous
        index -= 1
    surrogates[index] = new


@subroutine
def _append_level_sets(
    policy: SurrogatePolicy, splitter: ExactSplitter, column: int, rows: Int32s, default_side: int
) -> None:
    """Append two level sets of `column` to `policy`: the levels that mostly avoid `default_side`, then the others."""
    _accumulate_sides(policy, splitter, column, rows)
    node_keys = splitter.node_keys
    level_sets = policy.level_sets
    n_levels = level_sets.starts[policy.n_level_sets]
    if n_levels + node_keys.n_buckets > len(level_sets.items):
        raise OverflowError
    write_bucket_keys(node_keys, policy.bucket_keys)
    for is_default in range(2):
        side = default_side if is_default else 1 - default_side
        for bucket in range(node_keys.n_buckets):
            if _get_majority_side(policy.side_sums, bucket, default_side) == side:
                level_sets.items[n_levels] = policy.bucket_keys[bucket] - 1
                n_levels += 1
        policy.n_level_sets += 1
        level_sets.starts[policy.n_level_sets] = n_levels


@inline
def _apply_surrogate(policy: SurrogatePolicy, splitter: ExactSplitter, rows: Int32s, surrogate: Record) -> int:
    """Write `policy.sides` for the unrouted `rows` that `surrogate` can route, and return their number."""
    fetch_row_keys(splitter.ranks, splitter.row_lookup, surrogate.column, rows, splitter.node_keys)
    values = get_key_values(splitter.ranks, surrogate.column)
    keys = splitter.node_keys.keys
    sides = policy.sides
    n_routed = 0
    for entry in range(len(rows)):
        if sides[entry] == _MISSING_SIDE:
            branch = find_surrogate_branch(surrogate, policy.level_sets, values[keys[entry]])
            if branch != UNROUTED:
                sides[entry] = branch
                n_routed += 1
    return n_routed
