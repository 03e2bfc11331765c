"""Turns one feature's shape function into a characteristic of a scorecard: a few bins, each with its points.

A bin's points are the mean of the model's exact points for the rows in it. Each row has the weight p (1 - p), where p
is the model's probability. That is the hessian of the log loss, so to second order these means, and the merges that
minimize their squared error, lose the least log loss.

A linear term is unbounded, so a few codes such as 999 would set the points of every row in their bin. Such outliers get
a negligible weight, and so count only in a bin that has no other rows.
"""

from dataclasses import dataclass

import numpy as np

from hedgerow._analysis.bin_merging import fit_monotonic_values, merge_adjacent_bins
from hedgerow._analysis.column_bins import ColumnBins, compute_quantile_thresholds, shorten_bin_thresholds
from hedgerow._analysis.feature_shapes import FeatureShape
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.schema import ColumnSpec

_LINEAR_BIN_COUNT = 200  # the quantile bins of a linear term, before they are merged
_CENTRAL_QUANTILES = 0.01, 0.99
_OUTLIER_WEIGHT_FRACTION = 1e-5
_EXAMPLE_WEIGHT_FRACTION = 1e-12
_MAX_EQUAL_DIFFERENCE = 1e-11  # relative; the means of equal points differ by their rounding errors


@dataclass(frozen=True, eq=False)
class Characteristic:
    """The points of each of `bins`, before and after rounding. The missing bin is last."""

    bins: ColumnBins
    unrounded_points: Floats
    points: Array

    def look_up_points(self, values: Floats) -> Array:
        """Return the points for each of the encoded `values`."""
        return self.points[self.bins.find_bins(values)]


@dataclass(frozen=True, kw_only=True)
class CharacteristicBuilder:
    """Bins shape functions on the development rows, which have `weights` and `hessians`."""

    points_per_raw_unit: float
    weights: Floats
    hessians: Floats  # times `weights`
    max_bins: int | None
    min_bin_fraction: float
    decimals: int | None

    def compute_exact_points(self, shape: FeatureShape, values: Floats) -> Floats:
        """Return the model's points for the encoded `values` of the feature of `shape`."""
        return self.points_per_raw_unit * shape.evaluate(values, 0)

    def round_points(self, points: Floats) -> Array:
        """Return `points` with `decimals` digits, and as integers if that is 0."""
        if self.decimals is None:
            return points
        return points.round(self.decimals) + 0.0 if self.decimals else points.round().astype(np.int64)

    def build_characteristic(
        self, shape: FeatureShape, spec: ColumnSpec, values: Floats, edges: Floats | None, signs: tuple[int, ...]
    ) -> Characteristic:
        """Return the characteristic for `shape`, whose column has the type `spec` and the encoded `values`.

        `edges` are the user's thresholds, if any. The points are monotonic in one of the directions in `signs`.
        """
        bins = self._make_initial_bins(shape, spec, values) if edges is None else ColumnBins(shape.column, edges)
        # A bin without rows takes its points from an example value of negligible weight.
        examples = bins.list_example_values()
        example_weights = np.full(len(examples), _EXAMPLE_WEIGHT_FRACTION * self.hessians.mean())
        all_values = np.append(values, examples)
        row_weights = self.hessians if shape.slopes is None else self._discount_outliers(values)
        all_weights = np.append(row_weights, example_weights)
        bin_weights = bins.sum_rows(all_values, all_weights)
        means = bins.sum_rows(all_values, all_weights * self.compute_exact_points(shape, all_values)) / bin_weights
        missing_points = means[-1]
        means = means[:-1]
        bin_weights = bin_weights[:-1]
        sizes = bins.sum_rows(values, self.weights)[:-1]

        if spec.kind == "category":  # the best partition of levels is contiguous in the order of their means
            order = np.argsort(means, kind="stable")
            bins = bins.merge_bins(np.argsort(order))
            means, bin_weights, sizes = means[order], bin_weights[order], sizes[order]
        if signs:  # merging adjacent bins and rounding both preserve the order
            means = fit_monotonic_values(means, bin_weights, signs)
        if edges is None and self.max_bins is not None:
            min_size = self.min_bin_fraction * self.weights.sum()
            new_bins = merge_adjacent_bins(means, bin_weights, sizes, self.max_bins, min_size)
            if not new_bins.any():  # a rare flag may be the strongest risk, and one bin would delete it
                min_size = sizes[sizes > 0].min(initial=min_size)
                new_bins = merge_adjacent_bins(means, bin_weights, sizes, min(2, self.max_bins), min_size)
            bins, means, bin_weights = _apply_merge(bins, means, bin_weights, new_bins)
        points = self.round_points(means)
        if edges is None:
            is_start = np.append(True, np.abs(np.diff(points)) > _MAX_EQUAL_DIFFERENCE * np.abs(points[1:]))
            bins, means, _ = _apply_merge(bins, means, bin_weights, np.cumsum(is_start) - 1)
            points = points[is_start]
        rounded_missing_points = self.round_points(np.array([missing_points]))
        return Characteristic(bins, np.append(means, missing_points), np.append(points, rounded_missing_points))

    def _discount_outliers(self, values: Floats) -> Floats:
        """Return `hessians`, reduced where `values` are further from their central range than its width."""
        is_present = ~np.isnan(values) & (self.weights > 0)
        if not is_present.any():
            return self.hessians
        lower_bound, upper_bound = np.quantile(
            values[is_present], _CENTRAL_QUANTILES, weights=self.weights[is_present], method="inverted_cdf"
        )
        width = upper_bound - lower_bound
        is_outlier = (values < lower_bound - width) | (values > upper_bound + width)
        return np.where(is_outlier, _OUTLIER_WEIGHT_FRACTION * self.hessians, self.hessians)

    def _make_initial_bins(self, shape: FeatureShape, spec: ColumnSpec, values: Floats) -> ColumnBins:
        """Return the bins to merge: those of `shape` or, if it is linear, quantiles of `values`."""
        if spec.has_levels or (shape.slopes is None and self.max_bins is None):
            return shape.bins
        thresholds = shape.bins.thresholds
        if shape.slopes is not None:
            thresholds = compute_quantile_thresholds(values, self.weights, _LINEAR_BIN_COUNT)
        return ColumnBins(shape.column, shorten_bin_thresholds(spec, thresholds, values[self.weights > 0]))


def _apply_merge(
    bins: ColumnBins, means: Floats, weights: Floats, new_bins: Array
) -> tuple[ColumnBins, Floats, Floats]:
    """Return `bins`, their `means` and their `weights` after bin i has become ``new_bins[i]``."""
    merged_weights = np.bincount(new_bins, weights).astype(np.float64)
    return bins.merge_bins(new_bins), np.bincount(new_bins, weights * means) / merged_weights, merged_weights
