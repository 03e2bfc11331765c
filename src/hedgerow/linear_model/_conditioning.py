"""Detects the columns of a design matrix that floating-point arithmetic would distort in a linear model or an SVM.

A column may be constant up to rounding error, which scaling would amplify. Or its squares may underflow or overflow.
One row and the means rule out nearly every column, so only the remaining candidates are read in full.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._parallel.row_blocks import Span, map_blocks
from hedgerow._table.targets import MIN_MAGNITUDE
from hedgerow.linear_model._chunked_array import split_chunks
from hedgerow.linear_model._column_statistics import compute_moments, find_first_weighted_row
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._encoder import DesignEncoder

# The widest range, relative to the values, that counts as rounding error. In float64 it covers a sum of thousands of
# terms, and is 25 microseconds in a present-day timestamp.
_FLOAT64_TOLERANCE = 64 * 2.0**-52
_FLOAT32_TOLERANCE = 8 * 2.0**-23
# The difference of two equal quantities near 1 is a rounding residue: it is in this range, and has few significant
# bits. A measurement in small units has all of them.
_MIN_RESIDUE = 2.0**-60
_MAX_RESIDUE = 2.0**-40
_RESIDUE_BIT_COUNT = 12
_FLOAT32_BIT_COUNT = 24


@dataclass(frozen=True, kw_only=True)
class ConditionedMatrix:
    """A design matrix without rounding noise. The arrays have an entry for each term of `encoder`."""

    encoder: DesignEncoder
    matrix: DesignMatrix  # in which each rounded column is exactly constant
    means: Floats
    is_constant: Bools
    is_rounded: Bools  # constant only once its noise was removed
    units: Floats  # the range of a column that is too small to square, and otherwise 1

    def check_squares_are_representable(self) -> None:
        """Raise a ValueError if every column that varies is too small to square, so that no model can use them."""
        is_tiny = self.units != 1
        column_term_count = self.encoder.term_offsets[-1]  # the missing indicators follow
        if is_tiny.any() and (is_tiny | self.is_constant)[:column_term_count].all():
            term = int(is_tiny.argmax())
            raise ValueError(
                f"{self.encoder.describe_term(term)} has a range of {self.units[term]:.3g}, which is too small to "
                "square, and no column has a usable range. Rescale X, or set standardize=True."
            )

    def compute_standardization(self, row_weights: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each term's mean and standard deviation under `row_weights`, then its center and scale.

        Indicators and booleans are neither centered nor scaled, and sparse columns are not centered.
        """
        encoder = self.encoder
        matrix = self.matrix
        units = self.units
        if (units != 1).any():
            matrix = matrix.standardize(np.zeros(len(units)), units)
        means, variances = compute_moments(matrix, row_weights)
        deviations = np.sqrt(variances)
        continuous_columns = encoder.numeric_columns[encoder.schema.n_levels[encoder.numeric_columns] == 0]
        is_scaled = np.zeros(encoder.n_terms, np.bool_)
        is_scaled[encoder.term_offsets[continuous_columns]] = True
        is_centered = is_scaled & (matrix.n_dense_columns > 0)
        center = means * is_centered
        scale = np.where(is_scaled & (variances > 0), deviations, 1.0)
        return means * units, deviations * units, center * units, scale * units


def condition_matrix(encoder: DesignEncoder, matrix: DesignMatrix, row_weights: Floats) -> ConditionedMatrix:
    """Examine the columns of `matrix`, which `encoder` has encoded, on the rows whose `row_weights` are positive."""
    means = encoder.term_means.copy()
    is_constant = np.zeros(len(means), np.bool_)
    is_rounded = np.zeros(len(means), np.bool_)
    units = np.ones(len(means))
    columns = _find_candidate_columns(matrix, means[matrix.terms], row_weights)
    if len(columns):
        terms = matrix.terms[columns]
        # An imputed mean says nothing about how the column was rounded, so it is skipped.
        imputed_columns = np.intersect1d(encoder.missing_indicator_columns, encoder.numeric_columns)
        has_missing = np.isin(terms, encoder.term_offsets[imputed_columns])
        reducer = _ColumnMaxReducer(matrix, row_weights > 0, columns, np.where(has_missing, means[terms], np.nan))
        maxima = reducer.compute_max(np.positive)
        minima = -reducer.compute_max(np.negative)
        equals_mean = maxima < minima  # every value was skipped
        maxima[equals_mean] = minima[equals_mean] = means[terms[equals_mean]]
        magnitudes = np.maximum(maxima, -minima)
        if magnitudes.max() > 1 / MIN_MAGNITUDE:
            title = encoder.describe_term(terms[magnitudes.argmax()])
            raise ValueError(f"{title} has values that are too large to square. Rescale it.")

        ranges = maxima - minima
        is_noise, is_residue = _detect_rounding(reducer, ranges, magnitudes)
        is_rounded[terms] = is_noise | is_residue
        has_no_variation = is_rounded[terms] | (ranges == 0)
        is_constant[terms] = has_no_variation
        constant_values = np.where(is_residue, 0, np.clip(means[terms], minima, maxima))
        means[terms[has_no_variation]] = constant_values[has_no_variation]
        units[terms] = np.where(~has_no_variation & (ranges < MIN_MAGNITUDE), ranges, 1)
        needs_fill = is_rounded[terms] | (has_no_variation & has_missing & ~equals_mean)
        matrix = matrix.fill_columns(columns[needs_fill], means[terms[needs_fill]])
    return ConditionedMatrix(
        encoder=encoder, matrix=matrix, means=means, is_constant=is_constant, is_rounded=is_rounded, units=units
    )


def _find_candidate_columns(matrix: DesignMatrix, means: Floats, row_weights: Floats) -> Array:
    """Return the columns whose value in the first row with weight is huge, or is near their entry in `means`."""
    flags = np.zeros((2, len(means)), np.bool_)
    row = find_first_weighted_row(row_weights)
    if row is not None:
        values = matrix.read_row(row)
        flags[0] = np.abs(values - means) > 2 * _FLOAT32_TOLERANCE * np.abs(means) + 2 * _MAX_RESIDUE
        flags[1] = np.abs(values) > 1 / MIN_MAGNITUDE
    flags = matrix.communicator.max(flags)
    is_far = flags[0]
    is_huge = flags[1]
    return (~is_far | is_huge).nonzero()[0]


@dataclass(frozen=True)
class _ColumnMaxReducer:
    """Computes maxima over some `columns` of `matrix`, skipping imputed values and rows of weight zero."""

    matrix: DesignMatrix
    has_weight: Bools  # for each row
    columns: Array  # ascending
    imputed_values: Floats  # for each of `columns`, a value to skip, or NaN

    def select_columns(self, is_selected: Bools) -> _ColumnMaxReducer:
        """Return a reducer over those of `columns` that the mask `is_selected` marks."""
        imputed_values = self.imputed_values[is_selected]
        return _ColumnMaxReducer(self.matrix, self.has_weight, self.columns[is_selected], imputed_values)

    def compute_max(self, transform: Callable[[Floats], Array]) -> Floats:
        """Return the maximum of the elementwise function `transform` over each column, or -inf if it has no value."""
        matrix = self.matrix
        maxima = np.full(len(self.columns), -np.inf)
        dense_count = int(np.searchsorted(self.columns, matrix.n_dense_columns))

        def reduce_dense_span(span: Span) -> Floats:
            rows = slice(*span)
            values = matrix.dense[rows].take(self.columns[:dense_count], axis=1).astype(np.float64, copy=False)
            is_used = self.has_weight[rows, None] & (values != self.imputed_values[:dense_count])
            return np.asarray(transform(values), np.float64).max(axis=0, where=is_used, initial=-np.inf)

        if dense_count:
            maxima[:dense_count] = np.max(map_blocks(matrix.pool, reduce_dense_span, split_chunks(matrix.dense)), 0)
        if dense_count < len(self.columns):
            block = matrix.sparse[:, self.columns[dense_count:] - matrix.n_dense_columns].tocoo()
            has_weight = self.has_weight[block.row]
            indices = block.col[has_weight] + dense_count
            values = block.data[has_weight]
            has_zeros = np.bincount(indices, minlength=len(maxima)) < np.count_nonzero(self.has_weight)
            maxima[dense_count:][has_zeros[dense_count:]] = transform(np.zeros(1))[0]
            is_used = values != self.imputed_values[indices]
            np.maximum.at(maxima, indices[is_used], transform(values[is_used]))
        return matrix.communicator.max(maxima)


def _detect_rounding(reducer: _ColumnMaxReducer, ranges: Floats, magnitudes: Floats) -> tuple[Bools, Bools]:
    """Return which columns of `reducer` are a nonzero constant up to rounding error, and which are zero up to it."""

    def contains_match(is_candidate: Bools, predicate: Callable[[Floats], Array]) -> Bools:
        result = np.zeros(len(ranges), np.bool_)
        if is_candidate.any():
            result[is_candidate] = reducer.select_columns(is_candidate).compute_max(predicate) > 0
        return result

    is_narrow = (ranges > 0) & (ranges <= _FLOAT32_TOLERANCE * magnitudes)
    # Values that all fit a float32 are assumed to have been rounded to one, whatever their current dtype.
    is_float32 = ~contains_match(is_narrow, lambda values: _exceeds_bit_count(values, _FLOAT32_BIT_COUNT))
    # Integers and halves, such as identifiers, are exact however large their offset.
    has_fractions = contains_match(is_narrow, lambda values: values % 0.5 != 0)
    is_float64_noise = (ranges <= _FLOAT64_TOLERANCE * magnitudes) & (has_fractions | (magnitudes > 2.0**53))
    is_noise = is_narrow & (is_float64_noise | (is_float32 & has_fractions))
    is_small = (ranges > 0) & (magnitudes >= _MIN_RESIDUE) & (magnitudes <= _MAX_RESIDUE)
    is_residue = is_small & ~contains_match(is_small, lambda values: _exceeds_bit_count(values, _RESIDUE_BIT_COUNT))
    return is_noise, is_residue


def _exceeds_bit_count(values: Floats, bit_count: int) -> Bools:
    """Return whether each of `values` has more than `bit_count` significant bits."""
    return np.ldexp(np.frexp(values)[0], bit_count) % 1 != 0
