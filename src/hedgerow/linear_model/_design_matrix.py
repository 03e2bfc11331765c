"""A design matrix X: a dense block, a sparse block and an intercept column, side by side.

The dense block may be the user's own array, so it is centered as it is read and never modified. In a distributed fit,
every sum over rows includes the rows of the other processes.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from hedgerow._jit.simd import VECTOR_WIDTH
from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.communicator import LOCAL, Communicator
from hedgerow._parallel.row_blocks import Span, map_row_blocks, map_with_subpools, split_row_blocks, sum_blocks
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._utils.blas import Blas, choose_cross_product_row_count
from hedgerow._utils.pickling import PickleFieldsMixin
from hedgerow.linear_model._chunked_array import ChunkedArray, map_chunks
from hedgerow.linear_model._gram_kernels import add_extended_gram, compute_extended_width, unpack_extended_gram
from hedgerow.linear_model._matrix_kernels import (
    MAX_TILE_ROW_COUNT,
    DesignMatrixView,
    add_error_products,
    add_rows,
    add_squared_rows,
    multiply_rows,
)

# Some rows of a matrix: a view, their start and stop within it, and the matrix's index of the view's first row.
type ViewRows = tuple[DesignMatrixView, int, int, int]

_EMPTY_FLOATS = np.zeros(0)
_EMPTY_INDPTR = np.zeros(0, np.int64)
_EMPTY_INDICES = np.zeros(0, np.int32)
_SAMPLE_ROW_COUNT = 1000  # for estimating the fraction of rows that have weight


def estimate_gram_row_work(dense_count: int, sparse_count: float) -> float:
    """Return the nanoseconds that a Gram matrix takes for a row of `dense_count` and `sparse_count` stored values."""
    return dense_count**2 / 40 + sparse_count * (dense_count / 4 + sparse_count / 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class DesignMatrix(PickleFieldsMixin):
    """A linear operator whose products run on `pool`, and are summed over the processes of `communicator`."""

    dense: Any  # a C-ordered float32 or float64 array or, only in a distributed fit, a `ChunkedArray` of one
    sparse: Any = None  # a CSR array with sorted indices, or None
    terms: Array  # the encoder's index of each column of the two blocks
    center: Floats = field(default_factory=lambda: _EMPTY_FLOATS)  # subtracted from the dense columns, unless empty
    intercept_scaling: float = 0.0  # the value in the intercept column, or 0 for no intercept
    pool: ThreadPool = field(default_factory=lambda: ThreadPool(1, 0))
    communicator: Communicator = LOCAL

    def __len__(self) -> int:
        return len(self.dense)

    @cached_property
    def n_dense_columns(self) -> int:
        """The number of columns in the dense block."""
        return self.dense.shape[1]

    @cached_property
    def n_columns(self) -> int:
        """The number of columns, including the intercept column."""
        return len(self.terms) + 1

    @property
    def is_wide_and_dense(self) -> bool:
        """Whether the matrix is local, dense and has fewer rows than columns, so that X X' is smaller than X' X."""
        return self.sparse is None and len(self) < self.n_dense_columns and self.communicator.is_local

    @cached_property
    def nonzero_count(self) -> int:
        """The number of stored values, including the intercept column."""
        sparse_count = 0 if self.sparse is None else self.sparse.nnz
        return self.dense.size + len(self) + sparse_count

    @cached_property
    def matvec_work(self) -> float:
        """The estimated time of `matvec` or `rmatvec`, in nanoseconds."""
        return self.nonzero_count - 0.7 * self.dense.size

    @cached_property
    def gram_work(self) -> float:
        """The estimated time of `compute_gram`, in nanoseconds."""
        sparse_per_row = (self.nonzero_count - self.dense.size) / max(1, len(self))
        return self.nonzero_count + len(self) * estimate_gram_row_work(self.n_dense_columns, sparse_per_row)

    @cached_property
    def dense_center(self) -> Floats:
        """The value that is subtracted from each dense column."""
        return self.center if len(self.center) else np.zeros(self.n_dense_columns)

    @cached_property
    def view(self) -> DesignMatrixView:
        """The argument that represents this matrix in kernels."""
        indptr = _EMPTY_INDPTR
        indices = _EMPTY_INDICES
        data = _EMPTY_FLOATS
        if self.sparse is not None:
            indptr = np.ascontiguousarray(self.sparse.indptr, np.int64)
            indices = np.ascontiguousarray(self.sparse.indices, np.int32)
            data = np.ascontiguousarray(self.sparse.data)
        center = np.zeros(self.n_dense_columns + VECTOR_WIDTH)
        center[: len(self.center)] = self.center
        return DesignMatrixView(
            dense=self.dense.ravel(),
            n_dense_columns=self.n_dense_columns,
            center=center,
            indptr=indptr,
            indices=indices,
            data=data,
            intercept_scaling=float(self.intercept_scaling),
            intercept_column=len(self.terms),
        )

    def read_row(self, row: int) -> Floats:
        """Return the uncentered values of `row`, in the order of the blocks."""
        values = np.zeros(len(self.terms))
        width = self.n_dense_columns
        values[:width] = self.dense[row : row + 1][0]
        if self.sparse is not None:
            entries = slice(*self.sparse.indptr[row : row + 2])
            values[width:][self.sparse.indices[entries]] = self.sparse.data[entries]
        return values

    def with_pool(self, pool: ThreadPool) -> Self:
        """Return the same matrix with its products on `pool`."""
        return self if pool is self.pool else replace(self, pool=pool)

    def take(self, rows: Array | slice) -> Self:
        """Return the matrix of `rows` alone."""
        dense = self.dense[rows] if isinstance(rows, slice) else self.dense.take(rows, axis=0)
        block = None if self.sparse is None else self.sparse[rows]
        return replace(self, dense=dense, sparse=block)

    def select_columns(self, columns: Array) -> Self:
        """Return the matrix of the ascending `columns` and the intercept column."""
        dense_columns = columns[columns < self.n_dense_columns]
        sparse_columns = columns[columns >= self.n_dense_columns] - self.n_dense_columns
        dense = self.dense
        if len(dense_columns) < self.n_dense_columns:
            dense = map_chunks(dense, lambda chunk: chunk.take(dense_columns, axis=1), self.pool)
        block = self.sparse[:, sparse_columns].sorted_indices() if len(sparse_columns) else None
        center = self.dense_center[dense_columns]
        return replace(self, dense=dense, sparse=block, terms=self.terms[columns], center=center)

    def standardize(self, center: Floats, scale: Floats) -> Self:
        """Return a copy, standardized by the `center` and `scale` of each term. Only dense columns are centered."""
        width = self.n_dense_columns
        dense_center = center[self.terms[:width]]
        column_scale = scale[self.terms]
        dense = map_chunks(self.dense, lambda chunk: (chunk - dense_center) / column_scale[:width], self.pool)
        block = self.sparse
        if block is not None:
            block = block.copy()
            block.data /= column_scale[width:][block.indices]
        return replace(self, dense=dense, sparse=block)

    def fill_columns(self, columns: Array, values: Floats) -> Self:
        """Return a copy in which every stored entry of each of `columns` is the corresponding one of `values`."""
        is_filled = np.zeros(len(self.terms), np.bool_)
        is_filled[columns] = True
        fill_values = np.zeros(len(self.terms))
        fill_values[columns] = values
        width = self.n_dense_columns
        dense = self.dense
        if is_filled[:width].any():
            dense = map_chunks(dense, lambda chunk: np.where(is_filled[:width], fill_values[:width], chunk), self.pool)
        block = self.sparse
        if is_filled[width:].any():
            block = block.copy()
            block.data = np.where(is_filled[width:][block.indices], fill_values[width:][block.indices], block.data)
        return replace(self, dense=dense, sparse=block)

    def to_array(self, as_sparse: bool) -> Any:
        """Return the terms in the encoder's order, uncentered, as a float64 array or, if `as_sparse`, a CSR matrix."""
        order = np.argsort(self.terms)
        if not as_sparse:
            values = self.dense if self.sparse is None else np.hstack([self.dense, self.sparse.toarray()])
            return np.ascontiguousarray(values[:, order], np.float64)
        blocks = [sparse.csr_matrix(self.dense)]
        if self.sparse is not None:
            blocks.append(self.sparse)
        return sparse.csr_matrix(sparse.hstack(blocks, "csr", np.float64)[:, order])

    def to_centered_array(self) -> Floats:
        """Return X as the products see it: centered, in the order of the blocks, and with the intercept column."""
        blocks = [self.dense - self.dense_center]
        if self.sparse is not None:
            blocks.append(self.sparse.toarray())
        blocks.append(np.full((len(self), 1), self.intercept_scaling))
        return np.hstack(blocks)

    def matvec(self, vector: Floats) -> Floats:
        """Return ``X @ vector``."""
        result = np.empty(len(self))

        def multiply_span(span: Span) -> None:
            for view, start, stop, offset in self._list_views(span):
                multiply_rows(view, start, stop, vector, result[offset + start :])

        map_row_blocks(self.pool, multiply_span, len(self), self.matvec_work)
        return result

    def rmatvec(self, row_values: Floats, scale: float = 1.0) -> Floats:
        """Return ``X' @ (scale * row_values)``."""

        def add_view(view: DesignMatrixView, start: int, stop: int, offset: int, sums: Floats) -> None:
            add_rows(view, start, stop, row_values[offset:], scale, sums)

        return self._sum_by_column(add_view, self.matvec_work)[: self.n_columns]

    def gram_matvec(self, row_weights: Floats, vector: Floats) -> Floats:
        """Return ``X' diag(row_weights) X @ vector``, in one pass over the rows."""
        return self.compute_error_products(row_weights, vector)[0]

    def compute_quadratic_form(self, row_weights: Floats, vector: Floats) -> float:
        """Return ``vector' X' diag(row_weights) X @ vector``."""

        def add_view(view: DesignMatrixView, start: int, stop: int, offset: int, sums: Floats) -> None:
            products = np.empty(stop - start)
            multiply_rows(view, start, stop, vector, products)
            products *= products
            sums += products @ row_weights[offset + start : offset + stop]

        return float(self._sum_over_rows(add_view, 1, self.matvec_work, merge_work=0)[0])

    def compute_error_products(
        self, row_weights: Floats, vector: Floats, y: Floats = _EMPTY_FLOATS, y_center: float = 0.0
    ) -> tuple[Floats, float]:
        """Return X' W e and e' W e, in one pass over the rows.

        W is ``diag(row_weights)``, and the errors e are ``X @ vector``, minus ``y - y_center`` if `y` is given.
        """

        def add_view(view: DesignMatrixView, start: int, stop: int, offset: int, sums: Floats) -> None:
            scratch = np.empty(MAX_TILE_ROW_COUNT)
            add_error_products(view, start, stop, row_weights[offset:], y[offset:], y_center, vector, scratch, sums)

        sums = self._sum_by_column(add_view, 2 * self.matvec_work)
        return sums[: self.n_columns], float(sums[self.n_columns])

    def compute_gram(self, row_weights: Floats) -> Floats:
        """Return ``X' diag(row_weights) X``. `row_weights` must not be negative."""
        return self.compute_normal_equations(row_weights, _EMPTY_FLOATS, 0.0)[0]

    def compute_normal_equations(self, row_weights: Floats, y: Floats, y_center: float) -> tuple[Floats, Floats, float]:
        """Return X' W X, X' W r and r' W r, in one pass over the rows.

        W is ``diag(row_weights)``, which must not be negative, and r is ``y - y_center``, or zero if `y` is empty.
        """
        width = self.n_dense_columns
        n_columns = self.n_columns
        stride = compute_extended_width(width)
        size = stride + len(self.terms) - width

        def add_view(view: DesignMatrixView, start: int, stop: int, offset: int, sums: Floats) -> None:
            scratch = np.zeros(stride * min(stop - start, choose_cross_product_row_count(stride)))
            blas = Blas.from_dtype(np.float64)
            add_extended_gram(view, start, stop, row_weights[offset:], y[offset:], y_center, blas, scratch, sums)

        sample = row_weights[:: len(self) // _SAMPLE_ROW_COUNT + 1]
        work = self.gram_work * (np.count_nonzero(sample) + 1) / (len(sample) + 1)
        sums = self._sum_over_rows(add_view, size * size, work, merge_work=size * size)
        gram = np.empty((n_columns, n_columns))
        target_products = np.empty(n_columns + 1)
        unpack_extended_gram(sums, width, float(self.intercept_scaling), gram.ravel(), target_products)
        return gram, target_products[:-1], float(target_products[-1])

    def compute_row_products(self) -> Floats:
        """Return ``X X'``, for a local matrix of few rows."""
        rows = self.dense - self.dense_center
        products = rows @ rows.T
        if self.sparse is not None:
            products += (self.sparse @ self.sparse.T).toarray()
        products += self.intercept_scaling**2
        return products

    def compute_gram_diagonal(self, row_weights: Floats) -> Floats:
        """Return the diagonal of ``X' diag(row_weights) X``."""

        def add_view(view: DesignMatrixView, start: int, stop: int, offset: int, sums: Floats) -> None:
            add_squared_rows(view, start, stop, row_weights[offset:], sums)

        return self._sum_by_column(add_view, self.matvec_work)[: self.n_columns]

    def map_collective_tasks[Item, Result](
        self, task: Callable[[Item, ThreadPool], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Return ``task(item, pool)`` for each of `items`, where `task` runs on `pool` and may use the communicator.

        Every process must make its collective calls in the same order, so only a local fit runs them concurrently.
        """
        if self.communicator.is_local:
            return map_with_subpools(self.pool, task, items)
        return [task(item, self.pool) for item in items]

    def _list_views(self, span: Span) -> Iterable[ViewRows]:
        """Return the rows in `span` as kernels read them. A `ChunkedArray` is read lazily, a chunk at a time."""
        if not isinstance(self.dense, ChunkedArray):
            return [(self.view, *span, 0)]
        chunks = self.dense.split_rows(*span)
        return ((self.take(slice(start, stop)).view, 0, stop - start, start) for start, stop in chunks)

    def _sum_by_column(self, add_view: Callable[..., None], work: float) -> Floats:
        """Call `_sum_over_rows` for a sum for each column, with the padding that the kernels need."""
        return self._sum_over_rows(add_view, self.n_columns + VECTOR_WIDTH, work, merge_work=self.n_columns / 2)

    def _sum_over_rows(self, add_view: Callable[..., None], size: int, work: float, merge_work: float) -> Floats:
        """Return the `size` sums that ``add_view(*view_rows, sums)`` accumulates, over all threads and processes."""

        def sum_span(span: Span) -> Floats:
            sums = np.zeros(size)
            for view_rows in self._list_views(span):
                add_view(*view_rows, sums)
            return sums

        blocks = split_row_blocks(len(self), work, merge_work)
        return self.communicator.sum(sum_blocks(self.pool, sum_span, blocks, size))
