"""Finds effects of a categorical column's levels that show only in an interaction with another column.

If y = s(level) h(x) and h has mean zero, every level has the same mean target, and a target encoding is useless. But
the mean of y h(x) is s(level). So each other column is cut into a few coarse bins, and the table of the target's
deviations by level and bin is searched for such a product: each h is a right singular vector of that table.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from hedgerow._boosting.target_encoding import to_level_indices
from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.typing import Array, Floats, Int64s, Records
from hedgerow._parallel.communicator import Communicator
from hedgerow._parallel.reductions import compute_group_sums
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.binning import bin_values, compute_bin_edges
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import Schema
from hedgerow._table.tables import DenseTable

_COARSE_BIN_COUNT = 12  # bin 0 is for missing values and rare levels
_MAX_SAMPLE_SIZE = 50_000
_MAX_PAIR_COUNT = 2000  # of an encoded column and another; beyond it, only some of the other columns are tried
_MAX_INTERACTIONS_PER_COLUMN = 4
_MIN_ROWS_PER_LEVEL = 8
_BINNING_COST = 10  # nanoseconds for each sampled value
_MIN_STRENGTH = 2.0  # as a multiple of what noise alone would reach
_MIN_SQUARE = 1e-26  # of a term over its weight, when the largest target is 1
_CELL = np.dtype([("weight", "f8"), ("total", "f8"), ("center", "f8"), ("square", "f8")])


class _InteractionFactor(NamedTuple):
    strength: float
    bin_values: Floats  # h, for each coarse bin of `column`
    column: int


class InteractionDetector:
    """Holds the coarse bins of a table's columns on a sample of its training rows, and searches them."""

    def __init__(
        self, table: DenseTable, dataset: Dataset, sampled_rows: Array, n_encoded_columns: int, n_jobs: int | None
    ) -> None:
        """Bin a subset of `sampled_rows` of `table`, which is that of `dataset`, for `n_encoded_columns` searches."""
        communicator = dataset.communicator
        n_columns = dataset.schema.n_columns
        self._table = table
        self._dataset = dataset
        row_step = -(-communicator.sum(len(sampled_rows)) // _MAX_SAMPLE_SIZE)
        self._rows = sampled_rows[communicator.compute_global_ranks(sampled_rows) % row_step == 0]
        column_step = -(-n_columns * n_encoded_columns // _MAX_PAIR_COUNT)
        self._columns = range(0, n_columns, column_step)

        def bin_sample(column: int) -> tuple[Callable[[Floats], Array], Array]:
            [values] = communicator.gather(table.read_columns(column, column + 1, self._rows), self._rows)
            binner = _fit_coarse_bins(dataset.schema, column, values)
            return binner, binner(values)

        # All processes must gather the columns in the same order.
        pool = ThreadPool(n_jobs if communicator.is_local else 1, _BINNING_COST * len(self._rows) * len(self._columns))
        binners, sample_bins = zip(*pool.map(bin_sample, self._columns), strict=True)
        self._binners = dict(zip(self._columns, binners, strict=True))
        self._sample_bins = np.array(sample_bins)

    def generate_targets(self, column: int, codes: Floats, target: Floats) -> Iterator[Floats]:
        """Yield each row's y h(x) for the strongest interactions of `column`, whose values are `codes`.

        Both factors are centered, and y is `target`.
        """
        communicator = self._dataset.communicator
        rows = self._rows
        levels = to_level_indices(codes)
        sample_levels = communicator.gather(levels[rows], rows)
        is_present = np.bincount(sample_levels) > 0
        if len(sample_levels) < _MIN_ROWS_PER_LEVEL * np.count_nonzero(is_present):
            return
        sample_levels = (np.cumsum(is_present) - 1)[sample_levels]
        weights = self._dataset.weights / communicator.max(self._dataset.weights.max())
        target = target / (communicator.max(np.abs(target).max()) or 1.0)
        sample_target = communicator.gather(target[rows], rows)
        sample_weights = communicator.gather(weights[rows], rows)
        factors = _find_strong_factors(self._columns, self._sample_bins, sample_levels, sample_target, sample_weights)
        factors = sorted((factor for factor in factors if factor.column != column), key=lambda factor: -factor.strength)
        for factor in communicator.broadcast(factors[:_MAX_INTERACTIONS_PER_COLUMN]):
            bins = self._binners[factor.column](self._table.read_columns(factor.column, factor.column + 1)[0])
            bins = bins.astype(np.intp)
            centered_target = _center_in_groups(target, bins, weights, communicator)
            # Centering h within a level removes the level's main effect, and uses no row's target.
            yield centered_target * _center_in_groups(factor.bin_values[bins], levels, weights, communicator)


def _fit_coarse_bins(schema: Schema, column: int, sample_values: Floats) -> Callable[[Floats], Array]:
    """Return a function that maps the values of `column` in `schema` to uint8 bins, which `sample_values` choose."""
    if schema.get_column(column).kind != "category":
        return partial(bin_values, edges=compute_bin_edges(sample_values, None, _COARSE_BIN_COUNT - 1))
    counts = np.bincount(to_level_indices(sample_values), minlength=schema.n_levels[column] + 1)
    frequent_levels = 1 + np.argsort(-counts[1:], kind="stable")[: _COARSE_BIN_COUNT - 1]
    bin_by_level = np.zeros(len(counts), np.uint8)
    bin_by_level[frequent_levels] = 1 + np.arange(len(frequent_levels))
    return lambda codes: bin_by_level[to_level_indices(codes)]


def _center_in_groups(values: Floats, groups: Array, weights: Floats, communicator: Communicator) -> Floats:
    """Return `values` minus the mean, under `weights`, of each one's item of `groups`."""
    n_groups = int(communicator.max(groups.max())) + 1
    group_weights = np.maximum(compute_group_sums(weights, groups, n_groups, communicator), 1e-300)
    group_means = compute_group_sums(values, groups, n_groups, communicator, weights) / group_weights
    return values - group_means[groups]


def _find_strong_factors(
    columns: range, bins: Array, levels: Int64s, target: Floats, weights: Floats
) -> list[_InteractionFactor]:
    """Return the factors h whose products with `levels` stand out from noise, given the `bins` of `columns`."""
    level_count = int(levels.max()) + 1
    grams = np.zeros((len(columns), _COARSE_BIN_COUNT, _COARSE_BIN_COUNT))
    bin_squares = np.zeros((len(columns), _COARSE_BIN_COUNT))
    cells = np.empty(level_count * _COARSE_BIN_COUNT, _CELL)
    _compute_grams(
        bins.ravel(), levels, target, weights, cells, np.empty(_COARSE_BIN_COUNT), grams.ravel(), bin_squares.ravel()
    )
    used_bin_counts = np.count_nonzero(bin_squares, axis=1)
    bin_squares = np.maximum(bin_squares, 1e-300)
    # Under noise each entry of a table now has variance about 1, and an m x n table's first singular value is near
    # √m + √n.
    scales = np.sqrt(bin_squares / bin_squares.sum(axis=1, keepdims=True))
    eigenvalues, eigenvectors = np.linalg.eigh(grams / scales[:, :, None] / scales[:, None, :])
    strengths = eigenvalues / (np.sqrt(level_count) + np.sqrt(used_bin_counts))[:, None] ** 2
    factors = []
    for index, component in np.argwhere(strengths > _MIN_STRENGTH):
        bin_fractions = np.maximum(np.bincount(bins[index], minlength=_COARSE_BIN_COUNT), 1) / len(levels)
        factor_values = eigenvectors[index, :, component] / np.sqrt(bin_fractions)
        factors.append(_InteractionFactor(strengths[index, component], factor_values, columns[index]))
    return factors


@kernel
def _compute_grams(
    all_bins: Array,
    levels: Int64s,
    target: Floats,
    weights: Floats,
    cells: Records,
    scratch: Floats,
    grams: Floats,
    bin_squares: Floats,
) -> None:
    """For each column of `all_bins`, add its table's Gram matrix to `grams`, and its squared terms to `bin_squares`.

    A row's term is its weight times its `target`, centered by bin and then by level. The table has the sum of the
    terms in each of `cells`, a level and a bin, divided by the root of that level's sum of squared terms.
    """
    for column in range(len(all_bins) // len(levels)):
        bins = all_bins[column * len(levels) :]
        for index in range(len(cells)):
            cells[index].weight = 0.0
            cells[index].total = 0.0
            cells[index].square = 0.0
        for row in range(len(levels)):
            cell = cells[levels[row] * _COARSE_BIN_COUNT + bins[row]]
            cell.weight += weights[row]
            cell.total += weights[row] * target[row]
        _compute_centers(cells, scratch)
        for row in range(len(levels)):
            cell = cells[levels[row] * _COARSE_BIN_COUNT + bins[row]]
            term = weights[row] * (target[row] - cell.center)
            cell.square += term * term

        gram = grams[column * _COARSE_BIN_COUNT**2 :]
        for start in range(0, len(cells), _COARSE_BIN_COUNT):
            level_square = 0.0
            for bin_index in range(_COARSE_BIN_COUNT):
                cell = cells[start + bin_index]
                level_square += cell.square
                bin_squares[column * _COARSE_BIN_COUNT + bin_index] += cell.square
                # If the terms are only rounding errors, this difference has larger ones.
                scratch[bin_index] = (
                    cell.total - cell.center * cell.weight if cell.square > _MIN_SQUARE * cell.weight**2 else 0.0
                )
            for first in range(_COARSE_BIN_COUNT):
                if scratch[first]:
                    factor = scratch[first] / level_square
                    for second in range(_COARSE_BIN_COUNT):
                        gram[first * _COARSE_BIN_COUNT + second] += factor * scratch[second]


@inline
def _compute_centers(cells: Records, bin_means: Floats) -> None:
    """Write the center of each of `cells`: its bin's mean target, plus its level's mean deviation from those."""
    for bin_index in range(_COARSE_BIN_COUNT):
        total = 0.0
        weight = 1e-300
        for index in range(bin_index, len(cells), _COARSE_BIN_COUNT):
            total += cells[index].total
            weight += cells[index].weight
        bin_means[bin_index] = total / weight
    for start in range(0, len(cells), _COARSE_BIN_COUNT):
        total = 0.0
        weight = 1e-300
        for bin_index in range(_COARSE_BIN_COUNT):
            cell = cells[start + bin_index]
            total += cell.total - cell.weight * bin_means[bin_index]
            weight += cell.weight
        for bin_index in range(_COARSE_BIN_COUNT):
            cells[start + bin_index].center = bin_means[bin_index] + total / weight
