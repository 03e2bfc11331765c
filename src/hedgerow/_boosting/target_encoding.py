"""Encodes a categorical column that has too many levels to search their subsets.

The column is replaced by numeric features: each level's frequency, and its mean target, shrunk towards the overall
mean. The encodings are cross-fitted. A training row's values come from the other folds only, so they do not leak its
own target, and it counts as missing if its level is not in those folds, as an unseen level will. The values only
choose splits: the model stores each split as an ordering of the levels and a cut along it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow._jit.typing import Array, Floats, Int32s
from hedgerow._parallel.communicator import Communicator
from hedgerow._parallel.reductions import compute_exact_mean, compute_exact_sum, compute_group_sums
from hedgerow._table.folds import CROSS_FITTING_FOLD_COUNT

ALL_FOLDS = -1  # in place of a fold, for a row that is not trained on
_MIN_ROWS_PER_LEVEL_FOR_ORDINAL = 20


@dataclass(frozen=True)
class LevelEncoding:
    """A number for each level of one column."""

    # A row for each fold, and a last one fitted to all folds. Column 0 is for missing values, and column code + 1 is
    # for that level.
    fold_values: Floats

    def compute_level_ranks(self) -> Int32s:
        """Return the ordering that the model stores: 0 for missing values, and then each level's rank from 1."""
        ranks = np.zeros(self.fold_values.shape[1], np.int32)
        ranks[np.argsort(self._final_values, kind="stable") + 1] = np.arange(1, len(ranks))
        return ranks

    def compute_rank_thresholds(self, bin_edges: Floats) -> Floats:
        """Return for each of `bin_edges` the highest rank whose encoded value is at most that edge."""
        return np.searchsorted(np.sort(self._final_values), bin_edges, "right").astype(np.float64)

    @cached_property
    def _final_values(self) -> Floats:
        """Each level's value from all folds. A level with no training weight gets the median."""
        values = self.fold_values[ALL_FOLDS, 1:]
        is_unseen = np.isnan(values)
        return np.where(is_unseen, np.median(values[~is_unseen]), values) if is_unseen.any() else values


def to_level_indices(codes: Floats) -> Array:
    """Return 0 for each of `codes` that is missing or unseen, and code + 1 for the others."""
    return np.fmax(codes + 1, 0).astype(np.intp)


def fit_level_encodings(
    codes: Floats, n_levels: int, targets: list[Floats], weights: Floats, folds: Array, communicator: Communicator
) -> list[LevelEncoding]:
    """Return the encodings of the column `codes`, cross-fitted over `folds`.

    They are its frequency encoding, its ordinal encoding if its levels are large enough, and a mean encoding for each
    of `targets` in which its levels clearly differ.
    """
    is_used = (folds >= 0) & (codes >= 0)
    n_used = communicator.count(is_used)
    if not n_used:
        return []
    used_rows = slice(None) if is_used.all() else np.flatnonzero(is_used)  # a slice avoids the copies
    levels = codes[used_rows].astype(np.intp) + 1
    weights = weights[used_rows]
    weights = weights / (compute_exact_sum(weights, communicator) / n_used)
    width = n_levels + 1
    groups = folds[used_rows] * width + levels  # one for each fold and level
    n_groups = (CROSS_FITTING_FOLD_COUNT + 1) * width

    counts = _sum_other_folds(communicator.sum(np.bincount(groups, minlength=n_groups)), width)
    level_weights = _sum_other_folds(compute_group_sums(weights, groups, n_groups, communicator), width)
    pair_weights = level_weights[ALL_FOLDS] ** 2 - compute_group_sums(weights, levels, width, communicator, weights)
    is_seen = counts > 0
    # Frequencies count rows and ignore their weights, which may depend on the target.
    frequencies = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    encodings = [LevelEncoding(np.where(is_seen, frequencies, np.nan))]
    if n_used >= _MIN_ROWS_PER_LEVEL_FOR_ORDINAL * np.count_nonzero(is_seen[ALL_FOLDS]):
        # An effect that is small beside the others, or that shows only in an interaction, is invisible in a level's
        # mean. Trees can still isolate each level along the order of the codes.
        encodings.append(LevelEncoding(np.where(is_seen, np.arange(n_levels + 1.0), np.nan)))
    for target in targets:
        used_target = target[used_rows]
        deviations = used_target - compute_exact_mean(used_target, weights, communicator)
        deviations /= communicator.max(np.abs(deviations).max(initial=0)) or 1.0
        terms = weights * deviations
        level_sums = _sum_other_folds(compute_group_sums(terms, groups, n_groups, communicator), width)
        pair_products = level_sums[ALL_FOLDS] ** 2 - compute_group_sums(terms, levels, width, communicator, terms)
        variance = compute_exact_sum(terms, communicator, deviations) / n_used
        prior_weight = _estimate_prior_weight(pair_products, pair_weights, level_weights[ALL_FOLDS], variance)
        if prior_weight < np.inf:
            encodings.append(LevelEncoding(np.where(is_seen, level_sums / (level_weights + prior_weight), np.nan)))
    return encodings


def _sum_other_folds(sums: Array, width: int) -> Floats:
    """Return for each fold the total of the other folds' `sums`, of which each fold has `width`.

    Subtracting a fold from the total would be faster, but the rounding error would leak that fold's targets.
    """
    by_fold = sums.reshape(-1, width)
    totals = np.zeros(by_fold.shape)
    for fold, fold_sums in enumerate(by_fold):
        totals[:fold] += fold_sums
        totals[fold + 1 :] += fold_sums
    return totals


def _estimate_prior_weight(
    pair_products: Floats, pair_weights: Floats, level_weights: Floats, variance: float
) -> float:
    """Return the variance within levels over that between them, or infinity if the levels do not clearly differ.

    Two rows of one level share only its effect, so the mean product of their deviations estimates the variance between
    levels. `pair_products` and `pair_weights` are each level's sums over its pairs of rows.
    """
    importance = 1 / np.maximum(level_weights, 1)  # otherwise the few largest levels would decide alone
    total_product = (importance * pair_products).sum()  # not by BLAS, whose rounding depends on its thread count
    standard_error = variance * np.sqrt(2 * max((importance**2 * pair_weights).sum(), 0.0))
    if not standard_error or total_product <= 3 * standard_error:
        return np.inf
    return max(float(variance * (importance * pair_weights).sum() / total_product) - 1, 0.5)
