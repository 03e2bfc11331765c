"""Samples in which a row's weight sets its probability of being drawn.

A pure leaf predicts the same value whatever its rows weigh, so a fully grown tree responds to weights only through the
rows that its sample includes. An unrestricted weighted draw would put a heavy row in every sample, and leave it with
no out-of-bag estimate. So both draws here bound the probability that a row is in the bag.
"""

import math

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Floats, Int32s
from hedgerow._utils.rng import RandomGenerator, draw_uniform

MIN_RELATIVE_WEIGHT = 1e-100  # keeps every sum and ratio of the weights positive and finite


def compute_expected_counts(weights: Floats, draw_count: int, with_replacement: bool) -> Floats:
    """Return each row's expected count in `draw_count` draws by the positive `weights`.

    The counts are proportional to `weights`. Unless `with_replacement` is true they are inclusion probabilities, and
    are capped so that every row is out of bag at least 1/e times as often as in a uniform sample.
    """
    weights = np.maximum(weights / weights.max(), MIN_RELATIVE_WEIGHT)
    if with_replacement:
        return weights * (draw_count / weights.sum())
    upper_bound = 1 - (1 - draw_count / len(weights)) / math.e
    # If the k heaviest rows are capped, the others share draw_count - k * upper_bound draws. Each k underestimates
    # the factor that scales their weights, except for the true k, so the true factor is the maximum.
    remaining_weights = np.cumsum(np.sort(weights))[::-1]
    remaining_draws = draw_count - upper_bound * np.arange(len(weights))
    return np.minimum(weights * (remaining_draws / remaining_weights).max(), upper_bound)


def compute_inclusion_probabilities(expected_counts: Floats, draw_count: int) -> Floats:
    """Return the approximate probability that `draw_with_replacement` includes each row, for the same arguments."""
    return -np.expm1(-expected_counts) * _compute_subset_fraction(expected_counts, draw_count)


def _compute_subset_fraction(expected_counts: Floats, draw_count: int) -> float:
    """Return the largest fraction that keeps the heaviest row out of bag as often as in a uniform bootstrap.

    That bootstrap has `draw_count` draws, or one for each row if that is more.
    """
    draws_per_row = max(1.0, draw_count / len(expected_counts))
    return min(1.0, math.expm1(-draws_per_row) / math.expm1(-expected_counts.max()))


def draw_with_replacement(expected_counts: Floats, draw_count: int, seed: int) -> Floats:
    """Return how often each row occurs in the sample of size `draw_count` that `seed` determines.

    A uniform subset holds a fraction f of the rows, and f * draw_count weighted draws are made from it. A row whose
    entry in `expected_counts` is c is then included with probability f * (1 - exp(-c)). That is f times its probability
    in an unrestricted weighted bootstrap, so the ratios between rows, which pure leaves respond to, are the same.
    Some draws count twice, to bring the total to `draw_count`. As the weights become equal, f tends to 1.
    """
    subset_fraction = _compute_subset_fraction(expected_counts, draw_count)
    subset_size = max(1, round(subset_fraction * len(expected_counts)))
    rng = RandomGenerator(seed)
    subset = np.empty(subset_size + 1, np.int32)
    _select_subset(rng, len(expected_counts), subset)
    subset = subset[:subset_size]
    cumulative_weights = np.cumsum(expected_counts[subset])
    cumulative_weights /= cumulative_weights[-1]
    subset_counts = np.zeros(subset_size)
    independent_count = max(1, round(subset_fraction * draw_count))
    guide_table = np.empty(subset_size, np.int32)
    _draw_by_inversion(rng, cumulative_weights, guide_table, independent_count, draw_count, subset_counts)
    counts = np.zeros(len(expected_counts))
    counts[subset] = subset_counts
    return counts


def draw_without_replacement(probabilities: Floats, draw_count: int, seed: int) -> Floats:
    """Return 1 for each of `draw_count` distinct rows and 0 for the others, by Pareto sampling (Rosén, 1997).

    Each row is included with approximately its entry in `probabilities`. `seed` determines the sample.
    """
    uniforms = np.random.default_rng(seed).random(len(probabilities))
    odds_ratios = uniforms * (1 - probabilities) / ((1 - uniforms) * probabilities)
    counts = np.zeros(len(probabilities))
    counts[np.argpartition(odds_ratios, draw_count - 1)[:draw_count]] = 1
    return counts


@kernel
def _select_subset(rng: RandomGenerator, row_count: int, subset: Int32s) -> None:
    """Fill `subset` with a uniform sample of range(`row_count`), without replacement. Its last item is scratch."""
    subset_size = len(subset) - 1
    selected_count = 0
    for row in range(row_count):
        subset[selected_count] = row
        selected_count += (draw_uniform(rng) * (row_count - row)) < (subset_size - selected_count)


@kernel
def _draw_by_inversion(
    rng: RandomGenerator,
    cumulative_weights: Floats,
    guide_table: Int32s,
    independent_count: int,
    total_count: int,
    counts: Floats,
) -> None:
    """Make `independent_count` draws by `cumulative_weights`, which ends at 1, and add `total_count` to `counts`.

    `guide_table` is scratch. Its item j is the first index whose cumulative weight exceeds j / len(guide_table), so
    the search for a draw takes constant expected time.
    """
    size = len(guide_table)
    index = 0
    for bucket in range(size):
        while cumulative_weights[index] * size <= bucket:
            index += 1
        guide_table[bucket] = index
    added_count = 0
    for draw in range(1, independent_count + 1):
        uniform = draw_uniform(rng)
        index = guide_table[int(uniform * size)]
        while cumulative_weights[index] <= uniform:
            index += 1
        multiplicity = draw * total_count // independent_count - added_count
        counts[index] += multiplicity
        added_count += multiplicity
