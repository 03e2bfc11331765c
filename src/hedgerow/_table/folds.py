"""Row selection: a sample of a long table, validation sets, and cross-validation folds.

Folds are stratified by the target or ordered in time. No result depends on how the rows are partitioned among
processes.
"""

import math
import numbers
from typing import Any

import numpy as np

from hedgerow._jit.typing import Array, Bools, Floats, Int64s
from hedgerow._parallel.communicator import LOCAL, Communicator
from hedgerow._parallel.reductions import compute_group_sums
from hedgerow._table.split_constraints import NO_CONSTRAINTS, SplitConstraints, has_distinct_values

NO_FOLD = -1
CROSS_FITTING_FOLD_COUNT = 5
SAMPLE_ROW_COUNT = 200_000
_MAX_STRATUM_COUNT = 5000
_OUTLIER_FACTOR = 10  # an outlier is this many times as far from the median as 99% of the targets are
# The multiples of an irrational number, modulo 1, fill [0, 1) evenly and share no period with a table's rows.
# These are the fractional parts of two such numbers, in 64-bit fixed point.
_GOLDEN_RATIO_FRACTION = np.uint64(0x9E3779B97F4A7C15)
_SQRT2_FRACTION = np.uint64(0x6A09E667F3BCC909)


def sample_rows(weights: Floats, communicator: Communicator, max_size: int | None = None) -> Array:
    """Return the rows with positive `weights`, or about `max_size` of them. Its default is SAMPLE_ROW_COUNT."""
    max_size = max_size or SAMPLE_ROW_COUNT
    rows = np.flatnonzero(weights > 0)
    row_count = communicator.sum(len(rows))
    if row_count <= max_size:
        return rows
    quasi_random = communicator.to_global_rows(rows).astype(np.uint64) * _GOLDEN_RATIO_FRACTION
    return rows[quasi_random < 2**64 * max_size // row_count]


def assign_cross_fitting_folds(
    weights: Floats, seed: int, communicator: Communicator, constraints: SplitConstraints
) -> Array:
    """Return each row's fold for a feature that is fitted to the target, or NO_FOLD if its weight is zero.

    The folds are not stratified: the other folds' targets would then be correlated with a row's own.
    """
    fraction = 1 / CROSS_FITTING_FOLD_COUNT
    if constraints.groups is not None or constraints.times is not None:
        return assign_folds(np.zeros(len(weights)), weights, fraction, seed, communicator, constraints)
    uniforms = communicator.draw_row_uniforms(len(weights), seed)
    return np.where(weights > 0, (uniforms * CROSS_FITTING_FOLD_COUNT).astype(np.intp), NO_FOLD)


def assign_folds(
    y: Array,
    weights: Floats,
    fraction: float,
    seed: int,
    communicator: Communicator = LOCAL,
    constraints: SplitConstraints = NO_CONSTRAINTS,
) -> Array:
    """Return each row's fold, or NO_FOLD if its weight is zero. A fold has `fraction` of the rows or the groups.

    If `constraints` has times, each fold is one period and fold 0 is the latest. Otherwise the folds are stratified by
    `y`. With few groups or times, the last folds are empty.
    """
    rows = np.flatnonzero(weights > 0)
    folds = np.full(len(y), NO_FOLD)
    rng = np.random.default_rng(seed)
    groups = _get_divisible_groups(constraints, rows, communicator)
    if constraints.times is not None and has_distinct_values(constraints.times[rows], communicator):
        folds[rows] = _assign_periods(constraints.times, weights, fraction, communicator)[rows]
    elif groups is not None:
        folds[rows] = _assign_groups(y[rows], groups, fraction, rng, communicator)
    elif communicator.sum(len(rows)) <= SAMPLE_ROW_COUNT:
        global_folds = _assign_in_sorted_order([communicator.gather(y[rows], rows)], fraction, rng)
        folds[rows] = global_folds[communicator.compute_global_ranks(rows)]
    else:
        for stratum in _split_into_strata(y[rows], rows, communicator):
            quasi_random = communicator.compute_global_ranks(stratum).astype(np.uint64) * _SQRT2_FRACTION
            quasi_random += rng.integers(2**64, dtype=np.uint64)
            folds[stratum] = (quasi_random >> 32) * (2.0**-32 / fraction)
    return folds


def _get_divisible_groups(constraints: SplitConstraints, rows: Array, communicator: Communicator) -> Int64s | None:
    """Return the groups of `rows`, or None if there is only one, which no split could respect."""
    if constraints.groups is None:
        return None
    groups = constraints.groups[rows]
    return groups if has_distinct_values(groups, communicator) else None


def _assign_in_sorted_order(sort_keys: list[Array], fraction: float, rng: np.random.Generator) -> Array:
    """Shuffle the items, sort them with the last of `sort_keys` as the primary key, and cycle through the folds."""
    order = rng.permutation(len(sort_keys[0]))
    order = order[np.lexsort([_narrow_integers(key)[order] for key in sort_keys])]
    phases = (np.arange(len(order)) + 0.5) * fraction
    phases -= np.floor(phases)
    folds = np.empty(len(order), np.intp)
    folds[order] = phases // fraction
    return folds


def _narrow_integers(keys: Array) -> Array:
    """Return `keys` as int16 if that is exact, as NumPy then uses a radix sort."""
    narrow_keys = np.clip(keys, 0, _MAX_STRATUM_COUNT).astype(np.int16)
    return narrow_keys if np.array_equal(narrow_keys, keys) else keys


def _assign_groups(
    y: Array, groups: Int64s, fraction: float, rng: np.random.Generator, communicator: Communicator
) -> Array:
    """Return each row's fold. The `groups` are stratified by their mean of `y`, and then by their size."""
    group_count = int(communicator.max(groups.max(initial=0))) + 1
    sizes = communicator.sum(np.bincount(groups, minlength=group_count))
    is_present = sizes > 0
    means = compute_group_sums(y, groups, group_count, communicator)[is_present] / sizes[is_present]
    group_folds = np.empty(group_count, np.intp)
    group_folds[is_present] = _assign_in_sorted_order([sizes[is_present], means], fraction, rng)
    return group_folds[groups]


def _assign_periods(times: Floats, weights: Floats, fraction: float, communicator: Communicator) -> Array:
    """Return each row's period, counted from the latest. Equal `times` share a period."""
    sample = sample_rows(weights, communicator)
    negated_times, counts = np.unique(-communicator.gather(times[sample], sample), return_counts=True)
    period_count = min(math.ceil(1 / fraction - 1e-9), len(negated_times))
    periods = np.arange(1, period_count)
    starts = np.searchsorted(np.cumsum(counts), np.rint(periods * fraction * counts.sum()), "right")
    # Make the starts strictly increasing, so that no period is empty.
    slacks = np.clip(starts - periods, 0, len(negated_times) - period_count)
    starts = np.maximum.accumulate(slacks) + periods
    return np.searchsorted(negated_times[starts], -times, "right")


def _split_into_strata(targets: Floats, rows: Array, communicator: Communicator) -> list[Array]:
    """Return the `rows` of each class, or all as one stratum if the `targets` cannot be class indices."""
    codes = np.clip(targets, 0, _MAX_STRATUM_COUNT - 1).astype(np.int16)
    if communicator.any(codes != targets):
        return [rows]
    counts = np.bincount(codes, minlength=communicator.max(codes.max(initial=0)) + 1)
    return np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(counts)[:-1])


def make_validation_masks(
    y: Array,
    weights: Floats,
    is_classification: bool,
    fraction: float,
    run_count: int,
    seed: int,
    communicator: Communicator = LOCAL,
    constraints: SplitConstraints = NO_CONSTRAINTS,
    validates_outliers: bool = False,
) -> list[Bools]:
    """Return up to `run_count` disjoint validation sets, each a `fraction` of the rows; with times, only the latest.

    A set that would have no rows, or all of them, is omitted. Extreme regression targets are in a validation set only
    if `validates_outliers` is set.
    """
    rows = np.flatnonzero(weights > 0)
    folds = assign_folds(y, weights, fraction, seed, communicator, constraints)
    groups = _get_divisible_groups(constraints, rows, communicator)
    if is_classification:
        is_training_only = _find_indivisible_classes(y[rows].astype(np.intp), groups, communicator)
    elif validates_outliers:
        is_training_only = np.zeros(len(rows), np.bool_)
    else:
        is_training_only = _find_outliers(y, weights, communicator)[rows]
    if groups is not None:
        training_only_groups = communicator.allreduce(np.unique(groups[is_training_only]), np.union1d)
        is_training_only = np.isin(groups, training_only_groups)
    folds[rows[is_training_only]] = NO_FOLD
    row_count = communicator.sum(len(rows))
    masks = [folds == run for run in range(run_count if constraints.times is None else 1)]
    return [mask for mask in masks if 0 < communicator.count(mask) < row_count]


def _find_indivisible_classes(classes: Array, groups: Int64s | None, communicator: Communicator) -> Bools:
    """Return which rows are in a class that has only one row or group, which the training set must keep."""
    class_count = int(communicator.max(classes.max(initial=0))) + 1
    if groups is None:
        class_sizes = communicator.sum(np.bincount(classes, minlength=class_count))
        return (class_sizes == 1)[classes]
    min_groups = np.full(class_count, 2**62)
    max_groups = np.zeros(class_count, np.int64)
    np.minimum.at(min_groups, classes, groups)
    np.maximum.at(max_groups, classes, groups)
    return (communicator.min(min_groups) == communicator.max(max_groups))[classes]


def _find_outliers(y: Floats, weights: Floats, communicator: Communicator) -> Bools:
    """Return which rows have a `y` so extreme that its loss would dominate that of all other validation rows."""
    sample = sample_rows(weights, communicator)
    targets = communicator.gather(y[sample], sample)
    median = np.median(targets)
    typical_deviation = np.quantile(np.abs(targets - median), 0.99, method="lower")
    return np.abs(y - median) > _OUTLIER_FACTOR * (typical_deviation or np.inf)


def make_folds(
    cv: Any,
    y: Array,
    weights: Floats,
    seed: int,
    communicator: Communicator = LOCAL,
    constraints: SplitConstraints = NO_CONSTRAINTS,
) -> list[tuple[Array, Array]]:
    """Return each fold's training and validation rows.

    `cv` is a number of folds, a splitter, a list of its splits, or each row's fold. A number follows `constraints`, and
    gives fewer folds if there are too few groups or times. A splitter is passed the groups if it takes any.
    """
    rows = np.arange(len(y))
    if hasattr(cv, "get_n_splits"):
        takes_groups = hasattr(cv, "set_split_request") and constraints.groups is not None
        group_arguments = [constraints.groups] if takes_groups else []
        cv = list(cv.split(np.zeros(len(y)), y, *group_arguments))
    if isinstance(cv, numbers.Integral):
        folds = _make_k_folds(int(cv), y, weights, seed, communicator, constraints)
    elif isinstance(next(iter(cv), None), tuple | list):
        folds = [(rows[training], rows[validation]) for training, validation in cv]
    elif (row_folds := np.asarray(cv)).shape == y.shape:
        folds = [(rows[row_folds != fold], rows[row_folds == fold]) for fold in np.unique(row_folds[weights > 0])]
    else:
        raise ValueError(f"A list for cv must have a fold for each of the {len(y):,} rows.")
    if not all(communicator.any(weights[training]) for training, _ in folds):
        raise ValueError("A fold of cv leaves no rows to fit. Use more folds.")
    return folds


def _make_k_folds(
    fold_count: int, y: Array, weights: Floats, seed: int, communicator: Communicator, constraints: SplitConstraints
) -> list[tuple[Array, Array]]:
    """Return up to `fold_count` folds. With times, each period but the earliest is predicted from those before it."""
    row_count = communicator.count(weights)
    if row_count < fold_count:
        raise ValueError(
            f"cv={fold_count} folds need as many rows, and n_samples={row_count}. Use a smaller cv, or set the "
            "parameter that it tunes."
        )
    is_time_series = constraints.times is not None
    part_count = fold_count + 1 if is_time_series else fold_count
    folds = assign_folds(y, weights, 1 / part_count, seed, communicator, constraints)
    last_fold = int(communicator.max(folds.max(initial=0)))
    if is_time_series:
        return [(np.flatnonzero(folds > fold), np.flatnonzero(folds == fold)) for fold in reversed(range(last_fold))]
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(last_fold + 1)]
