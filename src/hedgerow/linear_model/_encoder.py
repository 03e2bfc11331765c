"""Encodes a table as the design matrix of a linear model or an SVM. A column of that matrix is called a term.

A numeric or boolean column is one term, and a categorical column is one-hot encoded. A missing number is imputed with
its column's training mean. Those terms are followed by a missing indicator for each column that had missing values in
training. A numeric column that had no value at all in training is always zero, and has no indicator. An offset
or exposure column has no term.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse

from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Bools, Floats, Int64s
from hedgerow._parallel.communicator import LOCAL, Communicator
from hedgerow._parallel.row_blocks import Span, map_row_blocks
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.schema import Schema
from hedgerow._table.tables import (
    ConcatenatedTable,
    MatrixTable,
    SparseTable,
    Table,
    is_known_complete,
    select_columns,
    slice_rows,
)
from hedgerow._table.targets import MAX_MAGNITUDE
from hedgerow._utils.pickling import PickleFieldsMixin
from hedgerow.linear_model._chunked_array import ChunkedArray, iterate_chunks, map_chunks
from hedgerow.linear_model._column_blocks import iterate_column_blocks
from hedgerow.linear_model._column_statistics import (
    compute_column_means,
    compute_observed_means,
    impute_missing_values,
    mark_missing_entries,
)
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._sparse_blocks import encode_indicators

NUMERIC, CATEGORICAL, UNUSED = range(3)  # the kinds of column in `ColumnTerms`
_SCHEMA_PROPERTIES = "categorical_columns", "numeric_columns", "term_offsets"  # they depend on nothing else


@dataclass(slots=True, kw_only=True)
class ColumnTerms(CachedType):
    """How a `DesignEncoder` maps each column to its terms, in the form that kernels read."""

    kinds: Int64s
    first_terms: Int64s
    indicator_terms: Int64s  # -1 for a column without a missing indicator
    means: Floats


@dataclass(frozen=True, eq=False)
class DesignEncoder(PickleFieldsMixin):
    """The fitted mapping from the columns of `schema` to terms."""

    schema: Schema
    means: Floats  # the training mean of each column, or 0 for a categorical one
    missing_indicator_columns: Int64s  # the columns that have a missing indicator
    frequencies: Floats  # the training mean of each term that is an indicator, and 0 for the other terms

    @classmethod
    def fit(
        cls, schema: Schema, table: Table, row_weights: Floats, pool: ThreadPool, communicator: Communicator = LOCAL
    ) -> tuple[Self, DesignMatrix]:
        """Return the encoder fitted to `table` under `row_weights`, and the design matrix of `table`.

        The matrix computes its products on `pool`, and sums them over the processes of `communicator`.
        """
        unfitted = cls(schema, np.zeros(schema.n_columns), np.zeros(0, np.int64), np.zeros(0))
        numeric_matrix = unfitted._read_numeric_columns(table, pool, communicator)
        total_weight = float(communicator.sum(row_weights.sum()))
        means = np.zeros(schema.n_columns)
        has_missing = np.zeros(schema.n_columns, np.bool_)
        numeric_columns = unfitted.numeric_columns
        means[numeric_columns], has_missing[numeric_columns] = compute_observed_means(
            numeric_matrix, row_weights, total_weight
        )
        has_missing_numbers = bool(np.count_nonzero(has_missing))
        # A column with no levels is free text, which only its text scores represent, unless it is empty.
        level_columns = [
            column
            for column in unfitted.categorical_columns
            if schema.n_levels[column] or column in schema.empty_columns
        ]
        if level_columns:
            has_missing[level_columns] = communicator.max(_detect_missing(table, level_columns, row_weights, pool))
        if not np.abs(means).max() <= MAX_MAGNITUDE:
            title = schema.format_column_title(int(np.abs(means).argmax()))
            raise ValueError(f"{title} has values that are too large to square. Rescale it.")

        indicator_columns = has_missing.nonzero()[0].astype(np.int64)
        encoder = cls(schema, means, indicator_columns, np.zeros(unfitted.n_terms + len(indicator_columns)))
        vars(encoder).update({name: getattr(unfitted, name) for name in _SCHEMA_PROPERTIES})
        # `has_missing` ignores the rows of weight zero.
        may_have_missing = has_missing_numbers or not (is_known_complete(table) or row_weights.min(initial=1))
        matrix = encoder._impute_and_add_indicators(numeric_matrix, table, may_have_missing)
        if encoder.categorical_columns or has_missing_numbers:
            sparse_terms = matrix.terms[matrix.n_dense_columns :]
            sparse_matrix = replace(matrix, dense=np.empty((len(matrix), 0)), terms=sparse_terms)
            encoder.frequencies[sparse_terms] = compute_column_means(sparse_matrix, row_weights, total_weight)
            encoder.frequencies[numeric_matrix.terms] = 0
        return encoder, matrix

    def transform(self, table: Table) -> DesignMatrix:
        """Return the design matrix of `table`."""
        numeric_matrix = self._read_numeric_columns(table, ThreadPool(1, 0), LOCAL)
        return self._impute_and_add_indicators(numeric_matrix, table, may_have_missing=not is_known_complete(table))

    @cached_property
    def categorical_columns(self) -> list[int]:
        """The indices of the categorical columns, in ascending order."""
        specs = self.schema.column_specs
        return sorted(column for column, spec in specs.items() if spec.kind in ("category", "ordered"))

    @cached_property
    def numeric_columns(self) -> Array:
        """The indices of the columns that are neither categorical nor offsets, in ascending order."""
        columns = np.arange(self.schema.n_columns)
        other_columns = self.categorical_columns + self.schema.offset_indices
        return np.delete(columns, other_columns) if other_columns else columns

    @cached_property
    def term_offsets(self) -> Array:
        """The index of each column's first term, followed by the index of the first missing indicator."""
        if len(self.numeric_columns) == self.schema.n_columns:
            return np.arange(self.schema.n_columns + 1)
        term_counts = np.ones(self.schema.n_columns, np.int64)
        term_counts[self.categorical_columns] = self.schema.n_levels[self.categorical_columns]
        term_counts[self.schema.offset_indices] = 0
        return np.append(0, np.cumsum(term_counts))

    @property
    def n_terms(self) -> int:
        return int(self.term_offsets[-1]) + len(self.missing_indicator_columns)

    @cached_property
    def term_columns(self) -> Array:
        """The index of the column that each term encodes."""
        columns = np.repeat(np.arange(self.schema.n_columns), np.diff(self.term_offsets))
        return np.append(columns, self.missing_indicator_columns)

    @cached_property
    def term_names(self) -> Array:
        """The name of each term, such as ``age``, ``job=clerk`` or ``age is missing``."""
        names = self.schema.labels[self.term_columns]
        for column in self.categorical_columns:
            suffixes = [f"={level}" for level in self.schema.get_column(column).levels]
            names[self.term_offsets[column] : self.term_offsets[column + 1]] += np.array(suffixes, object)
        names[self.term_offsets[-1] :] += " is missing"
        return names

    @cached_property
    def term_means(self) -> Floats:
        """The training mean of each term."""
        means = self.frequencies.copy()
        means[self.term_offsets[self.numeric_columns]] = self.means[self.numeric_columns]
        return means

    @cached_property
    def identity_row_shape(self) -> tuple[int] | None:
        """The shape of an input row if the columns are unnamed and each finite value is its own term, or else None."""
        column_count = self.schema.n_columns
        return (column_count,) if self.schema == Schema(column_count) else None

    @cached_property
    def column_terms(self) -> ColumnTerms:
        """The terms of each column."""
        kinds = np.full(self.schema.n_columns, UNUSED, np.int64)
        kinds[self.numeric_columns] = NUMERIC
        kinds[list(self.schema.empty_columns)] = UNUSED
        kinds[self.categorical_columns] = CATEGORICAL
        indicator_terms = np.full(self.schema.n_columns, -1, np.int64)
        indicator_terms[self.missing_indicator_columns] = np.arange(self.term_offsets[-1], self.n_terms)
        return ColumnTerms(
            kinds=kinds,
            first_terms=self.term_offsets,
            indicator_terms=indicator_terms,
            means=np.ascontiguousarray(self.means, np.float64),
        )

    def describe_term(self, term: int) -> str:
        """Return how an error message refers to the column of `term`."""
        return self.schema.format_column_title(int(self.term_columns[term]))

    def compute_missing_contributions(self, weights: Floats) -> Floats:
        """Return what a missing value in each column adds to each raw prediction, as (n_outputs, n_columns).

        `weights` has a row for each output, and a column for each term.
        """
        contributions = np.zeros((len(weights), self.schema.n_columns))
        contributions[:, self.numeric_columns] = (
            weights[:, self.term_offsets[self.numeric_columns]] * self.means[self.numeric_columns]
        )
        contributions[:, self.missing_indicator_columns] += weights[:, self.term_offsets[-1] : self.n_terms]
        return contributions

    def _read_numeric_columns(self, table: Table, pool: ThreadPool, communicator: Communicator) -> DesignMatrix:
        """Return the numeric columns of `table`, with zeros in those that were empty in training."""
        terms = self.term_offsets[self.numeric_columns]
        block = None
        if isinstance(table, SparseTable) and len(terms):
            has_other_columns = len(terms) < self.schema.n_columns
            block = table.matrix[:, self.numeric_columns].sorted_indices() if has_other_columns else table.matrix
        dense = self._extract_dense_block(table, pool)
        matrix = DesignMatrix(dense=dense, sparse=block, terms=terms, pool=pool, communicator=communicator)
        if not self.schema.empty_columns:
            return matrix
        columns = np.flatnonzero(np.isin(self.numeric_columns, self.schema.empty_columns))
        return matrix.fill_columns(columns, np.zeros(len(columns)))

    def _extract_dense_block(self, table: Table, pool: ThreadPool) -> Array | ChunkedArray:
        """Return the numeric columns of `table` if it is dense, without a copy where its layout allows that."""
        columns = self.numeric_columns
        n_rows = table.shape[0]
        if isinstance(table, SparseTable) or not len(columns):
            return np.empty((n_rows, 0))
        if isinstance(table, ConcatenatedTable):
            return ChunkedArray(partial(self._read_numeric_chunk, table), n_rows)
        if isinstance(table, MatrixTable):
            values = table.matrix
            dtype = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
            selection = slice(None) if len(columns) == self.schema.n_columns else columns
            if isinstance(selection, slice) and values.dtype == dtype and values.flags.c_contiguous:
                return values
            return map_chunks(values, lambda chunk: chunk[:, selection].astype(dtype, copy=False), pool)
        dense = np.empty((n_rows, len(columns)))
        numeric_table = select_columns(table, columns.tolist())

        def transpose_span(span: Span) -> None:
            for rows, block in iterate_column_blocks(numeric_table, span):
                dense[rows] = block.T

        map_row_blocks(pool, transpose_span, n_rows, 2 * dense.size)
        return dense

    def _read_numeric_chunk(self, table: ConcatenatedTable, start: int, stop: int) -> Array:
        """Return the numeric columns of `table`, from row `start` to row `stop`."""
        parts = table.slice_parts(start, stop) or [slice_rows(table.parts[0], 0, 0)]
        blocks = [np.asarray(self._extract_dense_block(part, ThreadPool(1, 0))) for part in parts]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _impute_and_add_indicators(self, matrix: DesignMatrix, table: Table, may_have_missing: bool) -> DesignMatrix:
        """Return the design matrix of `table`, given the `matrix` of its numeric columns."""
        imputed = matrix
        if may_have_missing and _contains_nan(matrix):
            imputed = impute_missing_values(matrix, self.means[self.numeric_columns])
        indicator_columns = self.missing_indicator_columns
        if not (self.categorical_columns or len(indicator_columns)):
            return imputed
        if isinstance(table, SparseTable):  # it has no categorical columns
            mask = mark_missing_entries(table.matrix)[:, indicator_columns]
            block = sparse.hstack([imputed.sparse, mask], "csr", np.float64)
            indicator_terms = np.arange(self.term_offsets[-1], self.n_terms)
        else:
            block, indicator_terms = self._encode_indicators(table, matrix.pool)
        return replace(imputed, sparse=block, terms=np.append(matrix.terms, indicator_terms))

    def _encode_indicators(self, table: Table, pool: ThreadPool) -> tuple[sparse.csr_array, Array]:
        """Return the indicators of the levels and missing values of the dense `table`, and the term of each.

        Each categorical column's levels are followed by its missing indicator, if it has one. The numeric columns'
        missing indicators come last.
        """
        kinds = self.column_terms.kinds
        indicator_terms = self.column_terms.indicator_terms
        columns = self.categorical_columns + np.flatnonzero((indicator_terms >= 0) & (kinds != CATEGORICAL)).tolist()
        first_indices, missing_indices = np.full((2, len(columns)), -1, np.int64)
        terms = []
        width = 0
        for index, column in enumerate(columns):
            if kinds[column] == CATEGORICAL:
                first_indices[index] = width
                terms.append(np.arange(self.term_offsets[column], self.term_offsets[column + 1]))
                width += len(terms[-1])
            if indicator_terms[column] >= 0:
                missing_indices[index] = width
                terms.append(indicator_terms[column : column + 1])
                width += 1
        block = encode_indicators(select_columns(table, columns), first_indices, missing_indices, width, pool)
        return block, np.concatenate(terms)


def _detect_missing(table: Table, columns: list[int], row_weights: Floats, pool: ThreadPool) -> Bools:
    """Return whether each of `columns` of the dense `table` is missing in a row whose `row_weights` is positive."""
    selected_table = select_columns(table, columns)

    def detect_in_span(span: Span) -> Bools:
        has_missing = np.zeros(len(columns), np.bool_)
        for rows, values in iterate_column_blocks(selected_table, span):
            has_missing |= (np.isnan(values) & (row_weights[rows] > 0)).any(axis=1)
        return has_missing

    return np.any(map_row_blocks(pool, detect_in_span, len(row_weights), len(row_weights) * len(columns)), axis=0)


def _contains_nan(matrix: DesignMatrix) -> bool:
    """Return whether `matrix`, which is entirely dense or entirely sparse, holds a NaN."""
    values = matrix.dense if matrix.sparse is None else matrix.sparse.data
    # The minimum propagates NaN, and needs no temporary array.
    return any(chunk.size and np.isnan(np.minimum.reduce(chunk, None)) for _, chunk in iterate_chunks(values))
