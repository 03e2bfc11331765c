"""Merges a sequence of bins into a few, such that one value for each loses as little as possible."""

import numpy as np

from hedgerow._jit.typing import Array, Floats

MAX_CANDIDATE_COUNT = 512  # the search takes time and memory quadratic in this


def fit_monotonic_values(values: Floats, weights: Floats, signs: tuple[int, ...]) -> Floats:
    """Return the least-squares fit to `values` that increases, for a sign of 1, or decreases. The best sign is used."""
    from scipy.optimize import isotonic_regression  # slow to import

    fits = [isotonic_regression(values, weights=weights, increasing=sign > 0).x for sign in signs]
    return min(fits, key=lambda fit: float(weights @ (fit - values) ** 2))


def merge_adjacent_bins(values: Floats, weights: Floats, sizes: Floats, max_count: int, min_size: float) -> Array:
    """Return the ascending index of the merged bin that each bin belongs to.

    The result minimizes the squared distance, under the positive `weights`, from `values` to their merged bins' means.
    It has at most `max_count` bins and, unless it has only one, the sum of `sizes` in each is at least `min_size`.
    """
    boundaries = _choose_candidate_boundaries(values, sizes)
    cumulative_sizes = np.append(0, np.cumsum(sizes))[boundaries]
    centered_values = values - np.average(values, weights=weights)
    block_weights = np.add.reduceat(weights, boundaries[:-1])
    block_sums = np.add.reduceat(weights * centered_values, boundaries[:-1])

    # The squared error is a constant minus the sum of S^2 / W over the merged bins, where S is a bin's weighted sum
    # and W is its weight. Item (i, j) is for the bin of blocks i to j. Each row is summed on its own, as a difference
    # of cumulative sums would lose a small weight.
    block_count = len(block_weights)
    is_valid = np.triu(cumulative_sizes[None, 1:] - cumulative_sizes[:-1, None] >= min_size)
    is_valid[0, -1] = True
    merged_sums = np.triu(np.tile(block_sums, (block_count, 1))).cumsum(axis=1)
    merged_weights = np.triu(np.tile(block_weights, (block_count, 1))).cumsum(axis=1)
    gains = np.divide(merged_sums**2, merged_weights, out=np.full(is_valid.shape, -np.inf), where=is_valid)

    # best_gains[j] is for the first j blocks, in as many bins as there have been iterations.
    best_gains = np.append(0, np.full(block_count, -np.inf))
    last_starts = []
    total_gains = []
    for _ in range(min(max_count, block_count)):
        candidate_gains = best_gains[:-1, None] + gains
        last_starts.append(candidate_gains.argmax(axis=0))
        best_gains = np.append(-np.inf, candidate_gains.max(axis=0))
        total_gains.append(best_gains[-1])

    is_start = np.zeros(len(values), np.bool_)
    stop = block_count
    for starts in reversed(last_starts[: np.argmax(total_gains) + 1]):
        stop = starts[stop - 1]
        is_start[boundaries[stop]] = True
    return np.cumsum(is_start) - 1


def _choose_candidate_boundaries(values: Floats, sizes: Floats) -> Array:
    """Return the indices at which a merged bin may start, followed by the length of `values`.

    If there are too many, half of them are evenly spaced in the cumulative `sizes`, and half are the largest steps.
    """
    if len(values) <= MAX_CANDIDATE_COUNT:
        return np.arange(len(values) + 1)
    half_count = MAX_CANDIDATE_COUNT // 2
    quantile_starts = np.searchsorted(np.cumsum(sizes), np.linspace(0, sizes.sum(), half_count, endpoint=False))
    step_starts = 1 + np.argsort(-np.abs(np.diff(values)), kind="stable")[:half_count]
    return np.unique(np.concatenate([[0], quantile_starts, step_starts, [len(values)]]))
