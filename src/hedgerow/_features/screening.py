"""Ranks columns and candidate features by how much of a target their bins explain."""

import numpy as np

from hedgerow._features.sample import FeatureSample
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.expressions import DerivedFeature

_BIN_COUNT = 16
_MAX_SELECTED_COUNT = 12
_MIN_SMALL_PAIR_GAIN = 1.0
_MAX_SMALL_LEVEL_COUNT = 100


def rank_columns(sample: FeatureSample) -> list[int]:
    """Return the columns of `sample`, from the one that explains the most of its targets."""
    targets = sample.target_names_and_values[1]
    gains = [
        _compute_gain(sample.read_column(column), sample.schema.get_column(column).has_levels, targets, sample.weights)
        for column in sample.columns
    ]
    return [sample.columns[index] for index in np.argsort(np.negative(gains), kind="stable")]


def select_features(
    sample: FeatureSample, candidates: list[DerivedFeature], residuals: Floats | None
) -> list[DerivedFeature]:
    """Return the `candidates` that explain the most of `residuals`, or of the targets if that is None."""
    targets = sample.target_names_and_values[1] if residuals is None else residuals
    gains = [
        _compute_gain(values, bool(feature.keys), targets, sample.weights)
        for feature, values in zip(candidates, sample.evaluate(candidates), strict=True)
    ]
    gains = sample.dataset.communicator.broadcast(gains)
    order = np.argsort(np.negative(gains), kind="stable").tolist()
    if residuals is not None:
        # A pair of small categories overfits readily, so it must explain what the trees have not. No other feature has
        # to: the residuals are those of training rows, which the trees have partly memorized.
        is_weak = [gain <= _MIN_SMALL_PAIR_GAIN for gain in gains]
        order = [index for index in order if not (is_weak[index] and _is_small_pair(sample, candidates[index]))]
    return [candidates[index] for index in sorted(order[:_MAX_SELECTED_COUNT])]


def _is_small_pair(sample: FeatureSample, feature: DerivedFeature) -> bool:
    return bool(feature.keys) and int(sample.schema.n_levels[feature.source_columns].max()) <= _MAX_SMALL_LEVEL_COUNT


def _compute_gain(values: Floats, is_categorical: bool, targets: Floats, weights: Floats) -> float:
    """Return by how many standard errors the rows in one bin of `values` have more similar `targets` than by chance.

    The statistic is the sum of the products of two different rows' deviations, which has mean 0 for any bin count.
    """
    bins = _assign_bins(values, is_categorical)
    bin_weights = 1 / np.maximum(np.bincount(bins), 1)
    scale = np.abs(targets).max() or 1.0
    total = 0.0
    variance = 0.0
    for target in targets / scale:
        terms = weights * (target - np.average(target, weights=weights))
        squares = np.bincount(bins, terms**2)
        total += (bin_weights * (np.bincount(bins, terms) ** 2 - squares)).sum()
        variance += 2 * (bin_weights**2 * (squares**2 - np.bincount(bins, terms**4))).sum()
    return float(total / np.sqrt(max(variance, 1e-300)))


def _assign_bins(values: Floats, is_categorical: bool) -> Array:
    """Return the level or the quantile bin of each of `values`. Missing values have a bin of their own."""
    if is_categorical:
        return np.fmax(values + 1, 0).astype(np.intp)
    sorted_values = np.sort(values)  # NaN sorts last
    edges = sorted_values[np.arange(1, _BIN_COUNT) * len(values) // _BIN_COUNT]
    return np.searchsorted(np.append(edges, np.inf) if edges[-1] == edges[-1] else edges, values)
