"""Chooses a node's split as ID3 does, by information gain, or as C4.5 release 8 does, by gain ratio.

A column's gain is measured on the rows in which it is observed, and divided by the weight of the whole node. Its split
information is the entropy of the branches' weights, with the weight of the missing values as one more branch.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import load_acquire
from hedgerow._jit.typing import Floats, Int32s, Record, Records
from hedgerow._table.binning import compute_midpoint
from hedgerow._utils.sorting import sort_by_key
from hedgerow.tree._exact.buckets import assign_buckets, write_bucket_keys
from hedgerow.tree._exact.categorical import list_occupied_buckets
from hedgerow.tree._exact.classification_criterion import ClassificationCriterion
from hedgerow.tree._exact.criterion import (
    INVALID_SCORE,
    clear_levels,
    compute_max_key_span,
    exclude_missing,
    restore_missing,
    score_cuts,
)
from hedgerow.tree._exact.feature_access import fetch_entry_keys, get_key_values, get_missing_key, prepare_node
from hedgerow.tree._exact.feature_sampler import deactivate_column
from hedgerow.tree._exact.splitter import ExactSplitter
from hedgerow.tree._exact.sum_criterion import compute_level_weight, score_channel
from hedgerow.tree._format import LEVEL_SET

NO_COLUMN = -1
C45_EPSILON = 1e-6  # C4.5 treats weights and gains this close as equal
_MIN_CUT_DISTANCE = 1e-5  # between the values on either side of a cut
_EMPTY_BUCKET = -1

# The best split of one column.
_CANDIDATE_SPLIT = np.dtype(
    [
        ("gain", "f8"),
        ("gain_ratio", "f8"),
        ("cut_value", "f8"),  # a threshold, or the code of the one level that a binary split separates
        ("min_cut_distance", "f8"),  # negative until the column is first evaluated
        ("is_averaged", "?"),  # whether the gain counts towards the mean gain that a split must reach
    ],
    align=True,
)


@dataclass(slots=True, kw_only=True)
class GainRatioSplitter:
    """The scratch memory for choosing a split. It uses the ranks, criterion and active columns of `base`."""

    base: ExactSplitter[ClassificationCriterion]
    uses_gain_ratio: bool
    min_branch_weight: float
    n_classes: int
    mdl_correction: bool
    binary_splits: bool

    candidates: Records  # for each column
    valid_columns: Int32s  # the columns that have a valid split at the current node
    column_sort_keys: Floats  # 0, 1, 2, ...
    bucket_keys: Int32s
    score_offset: float = 0.0  # makes the current column's scores comparable with the node's baseline
    node_weight: float = 0.0  # scaled, and including the missing values

    @classmethod
    def allocate(
        cls,
        base: ExactSplitter[ClassificationCriterion],
        n_levels: Int32s,
        weight: float,
        *,
        uses_gain_ratio: bool,
        min_branch_weight: float,
        n_classes: int,
        mdl_correction: bool,
        binary_splits: bool,
    ) -> Self:
        """Allocate a splitter for columns with `n_levels` levels, and rows whose total weight is `weight`.

        The keyword arguments are the settings that `MultiwayParams` describes.
        """
        n_columns = len(n_levels)
        has_many_levels = n_levels >= 0.3 * weight - C45_EPSILON
        candidates = np.zeros(n_columns, _CANDIDATE_SPLIT)
        candidates["min_cut_distance"] = -1
        candidates["is_averaged"] = has_many_levels.all() | ~has_many_levels
        return cls(
            base=base,
            uses_gain_ratio=uses_gain_ratio,
            min_branch_weight=min_branch_weight,
            n_classes=n_classes,
            mdl_correction=mdl_correction,
            binary_splits=binary_splits,
            candidates=candidates,
            valid_columns=np.empty(n_columns, np.int32),
            column_sort_keys=np.arange(n_columns, dtype=np.float64),
            bucket_keys=np.empty(len(base.criterion.cuts.scores), np.int32),
        )


@inline
def find_best_column(splitter: GainRatioSplitter, rows: Int32s) -> int:
    """Return the column with the best split of `rows`, or `NO_COLUMN`. The split is in `splitter.candidates`.

    The criterion must have summarized `rows`, and the sampler's `n_active` must be that of the node's parent.
    """
    base = splitter.base
    sampler = base.sampler
    node_keys = base.node_keys
    candidates = splitter.candidates
    valid_columns = splitter.valid_columns
    splitter.node_weight = base.criterion.summary.scaled_weight
    prepare_node(base.ranks, base.row_lookup, sampler, rows, len(candidates))
    n_valid = 0
    index = 0
    while index < sampler.n_active and not load_acquire(base.cancel_flag, 0):
        column = sampler.columns[index]
        fetch_entry_keys(base.ranks, base.row_lookup, column, rows, node_keys, base.criterion)
        if node_keys.min_key == node_keys.max_key:
            deactivate_column(sampler, column)
        else:
            valid_columns[n_valid] = column
            n_valid += _evaluate_column(splitter, column)
            index += 1
    sort_by_key(valid_columns, n_valid, splitter.column_sort_keys)

    total_gain = 0.0
    n_averaged = 0
    for index in range(n_valid):
        candidate = candidates[valid_columns[index]]
        if candidate.is_averaged:
            total_gain += candidate.gain
            n_averaged += 1
    best_column = NO_COLUMN
    best_score = 0.0
    for index in range(n_valid):
        candidate = candidates[valid_columns[index]]
        if not splitter.uses_gain_ratio:
            if best_column == NO_COLUMN or candidate.gain > best_score + 1e-12:
                best_column = valid_columns[index]
                best_score = candidate.gain
        else:
            reaches_mean_gain = n_averaged > 0 and candidate.gain >= total_gain / n_averaged - 1e-3
            if reaches_mean_gain and candidate.gain_ratio > best_score + C45_EPSILON:
                best_column = valid_columns[index]
                best_score = candidate.gain_ratio
    return best_column


@subroutine
def _evaluate_column(splitter: GainRatioSplitter, column: int) -> bool:
    """Write the best split of the fetched `column` to `splitter.candidates`, and return whether it is valid."""
    base = splitter.base
    node_keys = base.node_keys
    criterion = base.criterion
    candidate = splitter.candidates[column]
    has_missing = node_keys.min_key == get_missing_key(base.ranks, column)
    splitter.score_offset = exclude_missing(criterion, node_keys, node_keys.min_key) if has_missing else 0.0
    is_valid = False
    if node_keys.min_key < node_keys.max_key:
        assign_buckets(node_keys, compute_max_key_span(criterion, node_keys.size))
        if base.column_rules[column].kind == LEVEL_SET:
            is_valid = _evaluate_categorical_column(splitter, candidate)
        else:
            is_valid = _evaluate_thresholds(splitter, candidate, get_key_values(base.ranks, column))
    if has_missing:
        restore_missing(criterion)
    return is_valid


@inline
def _compute_gain(splitter: GainRatioSplitter, score: float) -> float:
    """Convert `score` to an information gain, in bits per unit of the node's weight."""
    scaled_gain = max(0.0, score + splitter.score_offset - splitter.base.criterion.summary.baseline_score)
    return scaled_gain / (splitter.node_weight * math.log(2))


@inline
def _compute_gain_ratio(splitter: GainRatioSplitter, gain: float, branch_terms: float) -> float:
    """Divide `gain` by the split information. `branch_terms` is the sum of w ln(w / node_weight) over the branches."""
    criterion = splitter.base.criterion
    missing_weight = splitter.node_weight - criterion.summary.scaled_weight
    terms = branch_terms + score_channel(criterion, missing_weight, splitter.node_weight)
    return gain / (-terms / (splitter.node_weight * math.log(2))) if terms < 0 else 0.0


@inline
def _compute_binary_gain_ratio(splitter: GainRatioSplitter, gain: float, left_weight: float) -> float:
    """Return the gain ratio of a split into two branches, of which the first has the scaled `left_weight`."""
    criterion = splitter.base.criterion
    left_term = score_channel(criterion, left_weight, splitter.node_weight)
    right_term = score_channel(criterion, criterion.summary.scaled_weight - left_weight, splitter.node_weight)
    return _compute_gain_ratio(splitter, gain, left_term + right_term)


@inline
def _evaluate_thresholds(splitter: GainRatioSplitter, candidate: Record, values: Floats) -> bool:
    """Write the threshold with the best gain to `candidate`, and return whether it is valid. `values` is by key."""
    node_keys = splitter.base.node_keys
    criterion = splitter.base.criterion
    summary = criterion.summary
    bucket_keys = splitter.bucket_keys
    if candidate.min_cut_distance < 0:  # this is the root, so the keys span the column's whole range
        value_range = values[node_keys.max_key] - values[node_keys.min_key]
        candidate.min_cut_distance = _MIN_CUT_DISTANCE * (value_range if value_range < 1e-3 else 1.0)
    weight_scale = summary.weight_scale
    adaptive_min_weight = min(0.1 * summary.scaled_weight / weight_scale / splitter.n_classes, 25.0)
    min_weight = max(splitter.min_branch_weight, adaptive_min_weight)
    summary.min_scaled_weight = max(1.0, (min_weight - C45_EPSILON) * weight_scale)
    if score_cuts(criterion, node_keys) == INVALID_SCORE:
        return False
    for bucket in range(node_keys.n_buckets):
        bucket_keys[bucket] = _EMPTY_BUCKET
    write_bucket_keys(node_keys, bucket_keys)

    scores = criterion.cuts.scores
    min_distance = candidate.min_cut_distance
    margin = C45_EPSILON * splitter.node_weight * math.log(2)
    score_to_beat = summary.baseline_score - splitter.score_offset + margin
    best_left = -1
    best_right = 0
    n_cuts = 0
    left = 0  # `left` and `right` are consecutive nonempty buckets
    for right in range(1, node_keys.n_buckets):
        if bucket_keys[right] != _EMPTY_BUCKET:
            if scores[left] > INVALID_SCORE and values[bucket_keys[left]] + min_distance < values[bucket_keys[right]]:
                n_cuts += 1
                if scores[left] > score_to_beat:
                    best_left = left
                    best_right = right
                    score_to_beat = scores[left] + margin
            left = right
    if best_left < 0:
        return False
    candidate.gain = _compute_gain(splitter, scores[best_left])
    if splitter.mdl_correction:  # the MDL correction: it takes log2(n_cuts) bits to identify the cut
        candidate.gain -= math.log2(n_cuts) / (splitter.node_weight / weight_scale)
    candidate.gain_ratio = _compute_binary_gain_ratio(splitter, candidate.gain, criterion.cuts.left_weights[best_left])
    candidate.cut_value = compute_midpoint(values[bucket_keys[best_left]], values[bucket_keys[best_right]])
    return candidate.gain >= C45_EPSILON


@inline
def _evaluate_categorical_column(splitter: GainRatioSplitter, candidate: Record) -> bool:
    """Write the split of the fetched categorical column to `candidate`, and return whether it is valid."""
    criterion = splitter.base.criterion
    occupied = splitter.base.level_search.occupied_buckets
    n_occupied = list_occupied_buckets(criterion, splitter.base.node_keys, occupied)
    min_weight = (splitter.min_branch_weight - C45_EPSILON) * criterion.summary.weight_scale
    if splitter.binary_splits:
        is_valid = _evaluate_one_vs_rest_splits(splitter, candidate, occupied[:n_occupied], min_weight)
    else:
        is_valid = _evaluate_multiway_split(splitter, candidate, occupied[:n_occupied], min_weight)
    clear_levels(criterion, occupied, n_occupied)
    return is_valid


@inline
def _get_level_row_count(criterion: ClassificationCriterion, bucket: int) -> int:
    """Return the number of rows in `bucket`, or 1 if `min_samples_leaf` is 1, in which case rows are not counted."""
    if criterion.min_samples_leaf > 1:
        table = criterion.table
        return table.level_sums[table.count_accumulator * table.stride + bucket]
    return 1


@inline
def _evaluate_multiway_split(
    splitter: GainRatioSplitter, candidate: Record, buckets: Int32s, min_weight: float
) -> bool:
    """Score the split with a branch for each of `buckets`. It is valid if two have the scaled `min_weight`."""
    criterion = splitter.base.criterion
    table = criterion.table
    totals = criterion.totals
    n_heavy = 0
    for index in range(len(buckets)):
        if _get_level_row_count(criterion, buckets[index]) < criterion.min_samples_leaf:
            return False
        n_heavy += compute_level_weight(table, totals, buckets[index]) >= min_weight
    if n_heavy < 2:
        return False
    score = 0.0
    branch_terms = 0.0
    for index in range(len(buckets)):
        weight = compute_level_weight(table, totals, buckets[index])
        branch_terms += score_channel(criterion, weight, splitter.node_weight)
        for channel in range(totals.n_channels):
            class_weight = table.level_sums[totals.accumulators[channel] * table.stride + buckets[index]]
            score += score_channel(criterion, class_weight, weight)
    candidate.gain = _compute_gain(splitter, score)
    candidate.gain_ratio = _compute_gain_ratio(splitter, candidate.gain, branch_terms)
    return True


@inline
def _evaluate_one_vs_rest_splits(
    splitter: GainRatioSplitter, candidate: Record, buckets: Int32s, min_weight: float
) -> bool:
    """Find which one of `buckets` is best to separate from the others. Each side needs the scaled `min_weight`."""
    criterion = splitter.base.criterion
    summary = criterion.summary
    table = criterion.table
    totals = criterion.totals
    write_bucket_keys(splitter.base.node_keys, splitter.bucket_keys)
    candidate.gain = candidate.gain_ratio = 0.0
    is_valid = False
    for index in range(len(buckets)):
        bucket = buckets[index]
        weight = compute_level_weight(table, totals, bucket)
        rest_weight = summary.scaled_weight - weight
        n_rows = _get_level_row_count(criterion, bucket)
        if min(weight, rest_weight) < min_weight:
            continue
        if criterion.min_samples_leaf > 1 and min(n_rows, summary.n_rows - n_rows) < criterion.min_samples_leaf:
            continue
        score = 0.0
        for channel in range(totals.n_channels):
            accumulator = totals.accumulators[channel]
            class_weight = table.level_sums[accumulator * table.stride + bucket]
            score += score_channel(criterion, class_weight, weight)
            score += score_channel(criterion, totals.sums[accumulator] - class_weight, rest_weight)
        gain = _compute_gain(splitter, score)
        gain_ratio = _compute_binary_gain_ratio(splitter, gain, weight)
        is_valid = True
        if gain_ratio > candidate.gain_ratio + C45_EPSILON:
            candidate.gain = gain
            candidate.gain_ratio = gain_ratio
            candidate.cut_value = splitter.bucket_keys[bucket] - 1
    return is_valid
