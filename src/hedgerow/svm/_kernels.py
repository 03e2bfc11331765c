"""Kernel matrices, whose entries are computed on demand or looked up in a precomputed array."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from hedgerow._jit.simd import VECTOR_WIDTH
from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.row_blocks import Span, map_blocks
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.svm._kernel_functions import KERNEL_FUNCTIONS, is_nonlinear
from hedgerow.svm._tiles import TILE_SIZE, PointSet, TileWorkspace, add_kernel_products, fill_kernel_block, pad_length

_MIN_DENSE_DENSITY = 1 / 8  # BLAS is faster for a column with at least this fraction of nonzeros
_MAX_DENSIFIED_COLUMN_COUNT = 24  # this few sparse columns do not repay a sparse block
_MAX_COPIED_VALUE_COUNT = 2**20  # a dense block up to this size is scaled once, as a whole
_MIN_WORK_TO_CACHE = 1.6  # in ns. A cheaper kernel value is as fast to recompute as to store and fetch
_MIN_WORK_TO_MIRROR = 6  # in ns. A cheaper value of a symmetric block is as fast to recompute as to copy
_SYMMETRIC_BLOCK_ROW_COUNT = 128  # a multiple of VECTOR_WIDTH
_LOOKUP_BATCH_SIZE = 64  # rows of a precomputed kernel matrix

type KernelCallable = Callable[[Any, Any], Any]
type Points = PointSet | Array  # as `ComputedKernel` and `PrecomputedKernel` represent them


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelParams:
    """A kernel function with resolved parameters. It is applied to the encoded terms as (x - center) / scale."""

    name: str  # a key of KERNEL_FUNCTIONS, "precomputed" or "callable"
    gamma: float
    degree: int
    coef0: float
    center: Floats  # (n_terms,)
    scale: Floats  # (n_terms,)

    @property
    def allows_float32(self) -> bool:
        """Whether the function is nonlinear and has a bound on its rounding error."""
        return is_nonlinear(self.name) and KERNEL_FUNCTIONS[self.name].error_bound is not None


class KernelMatrix[PointsType = Any](Protocol):
    """The kernel values K(a, b) between any two subsets `a` and `b` of a table's rows."""

    dtype: np.dtype
    is_worth_caching: bool

    def take_points(self, rows: Array) -> PointsType:
        """Return the table's `rows` in the form that the other methods take."""

    def compute_block(self, a: PointsType, b: PointsType, pool: ThreadPool, out: Array | None = None) -> Array:
        """Return K(a, b), with each row padded to a multiple of `VECTOR_WIDTH`. It is written to `out`, if given."""

    def add_products(self, a: PointsType, coefficients: Floats, b: PointsType, sums: Floats, pool: ThreadPool) -> None:
        """Add ``coefficients @ K(a, b)`` to `sums`."""

    def compute_error_bounds(self, points: PointsType) -> Floats:
        """Return, for each of `points`, a bound on the rounding error of any of its kernel values."""


class ComputedKernel:
    """A `KernelMatrix` that evaluates the built-in function `params` on the rows of `matrix`, in float32 or float64."""

    def __init__(self, params: KernelParams, matrix: DesignMatrix, dtype: DTypeLike) -> None:
        self.dtype: np.dtype = np.dtype(dtype)
        self._params = params
        self._matrix = matrix
        self._thread_local = threading.local()
        self._function = KERNEL_FUNCTIONS[params.name]
        if params.name == "linear":
            self._degree = 1
            self._offset = 0.0
            self._dot_product_scale = 1.0
        else:
            self._degree = params.degree
            self._offset = params.coef0 * self._function.argument_scale
            self._dot_product_scale = params.gamma * self._function.argument_scale

        self.dense_terms = _choose_dense_terms(matrix, self._function.is_distance_based)
        has_sparse_terms = len(self.dense_terms) < len(matrix.terms)
        self._is_regrouped = has_sparse_terms or matrix.sparse is not None
        self._work_per_value = (0.5 + len(self.dense_terms) / 45) * self.dtype.itemsize / 4  # in ns
        if has_sparse_terms:
            self._work_per_value += 0.5
        self.is_worth_caching = self._work_per_value > _MIN_WORK_TO_CACHE and params.name != "linear"

    @cached_property
    def all_points(self) -> PointSet:
        """All the rows of the matrix."""
        return self.transform_rows(self._matrix)

    def take_points(self, rows: Array) -> PointSet:
        if self._is_regrouped or self._matrix.dense.size <= _MAX_COPIED_VALUE_COUNT:
            return self.all_points.take(rows)
        return self.transform_rows(self._matrix.take(rows))  # a scaled copy of every row would cost too much

    def transform_rows(self, matrix: DesignMatrix) -> PointSet:
        """Center and scale the rows of `matrix`, so that their dot products include the factor gamma."""
        params = self._params
        dense_terms = self.dense_terms
        factor = math.sqrt(self._dot_product_scale)
        dense = matrix.dense
        sparse_block = None
        if matrix.sparse is not None or not np.array_equal(matrix.terms, dense_terms):
            dense, sparse_block = _regroup_columns(matrix, dense_terms)
        if sparse_block is not None:
            sparse_block.data *= (factor / np.delete(params.scale, dense_terms))[sparse_block.indices]
        scaled = np.empty(dense.shape, self.dtype)
        batch_size = 2**15 // (len(dense_terms) + 1) + 1  # so that the temporaries stay in the CPU cache
        center = params.center[dense_terms]
        factors = factor / params.scale[dense_terms]
        for start in range(0, len(dense), batch_size):
            batch = slice(start, start + batch_size)
            np.multiply(dense[batch] - center, factors, scaled[batch], casting="same_kind")
        return PointSet.from_blocks(scaled, sparse_block)

    def _get_workspace(self, b: PointSet) -> TileWorkspace:
        """Return the calling thread's workspace, reallocated if a tile of `b` might have too many nonzeros for it."""
        max_nonzero_count = 0
        if len(b.indptr):
            max_nonzero_count = min(len(b.data), TILE_SIZE * int(np.diff(b.indptr).max(initial=0)))
        workspace: TileWorkspace | None = getattr(self._thread_local, "workspace", None)
        if workspace is None or len(workspace.list_nodes) < 2 * max_nonzero_count:
            n_sparse_columns = len(self._params.scale) - len(self.dense_terms)
            workspace = TileWorkspace.allocate(
                self._function, self._degree, float(self._offset), self.dtype, n_sparse_columns, 2 * max_nonzero_count
            )
            self._thread_local.workspace = workspace
        return workspace

    def compute_block(self, a: PointSet, b: PointSet, pool: ThreadPool, out: Array | None = None) -> Array:
        block = np.empty((len(a), pad_length(len(b))), self.dtype) if out is None else out
        buffer = _get_flat_view(block)
        stride = block.strides[0] // block.itemsize
        work = len(a) * len(b) * self._work_per_value
        if a is not b or self._work_per_value < _MIN_WORK_TO_MIRROR:
            pool.parallel_for(
                lambda span: fill_kernel_block(self._get_workspace(b), a, *span, b, len(b), buffer, stride),
                len(a),
                work,
            )
            return block

        def fill_symmetric_rows(span: Span) -> None:
            start, stop = span
            fill_kernel_block(self._get_workspace(b), a, start, stop, b, stop, buffer, stride)
            block[:start, start:stop] = block[start:stop, :start].T

        map_blocks(pool, fill_symmetric_rows, split_range(len(a), _SYMMETRIC_BLOCK_ROW_COUNT)[::-1])  # longest first
        block[:, len(b) : pad_length(len(b))] = 0
        return block

    def add_products(self, a: PointSet, coefficients: Floats, b: PointSet, sums: Floats, pool: ThreadPool) -> None:
        if self._params.name == "linear":  # (coefficients @ A) @ B' needs no kernel values
            n_terms = len(self._params.scale)
            weights = _to_design_matrix(a, n_terms, pool).rmatvec(coefficients)
            sums += _to_design_matrix(b, n_terms, pool).matvec(weights)
            return
        work = len(a) * len(b) * self._work_per_value
        pool.parallel_for(
            lambda span: add_kernel_products(self._get_workspace(b), a, coefficients, b, *span, sums),
            len(b),
            work,
            VECTOR_WIDTH,
        )

    def compute_error_bounds(self, points: PointSet, max_half_squared_norm: float | None = None) -> Floats:
        """Return, for each of `points`, a bound on the rounding error of its kernel values with other points.

        `max_half_squared_norm` is the largest among those other points. By default, they are `points` themselves.
        """
        magnitudes = points.half_squared_norms[: len(points)].astype(np.float64)
        if not self._function.is_distance_based:  # bound the dot products by the Cauchy-Schwarz inequality
            max_magnitude = magnitudes.max() if max_half_squared_norm is None else max_half_squared_norm
            magnitudes = 2 * np.sqrt(magnitudes * max_magnitude) + abs(self._offset)
        machine_epsilon = float(np.finfo(self.dtype).eps)
        if self._function.error_bound is None:  # an estimate, which only tells the float64 solver when to stop
            return machine_epsilon * (4 + 4 * magnitudes)
        with np.errstate(over="ignore"):
            return machine_epsilon * self._function.error_bound(magnitudes, self._degree)


def _get_flat_view(block: Array) -> Array:
    """Return a one-dimensional view from the first item of `block` to its last, with whatever lies between its rows."""
    if block.flags.c_contiguous:
        return block.ravel()
    length = (len(block) - 1) * block.strides[0] // block.itemsize + block.shape[1]
    return np.lib.stride_tricks.as_strided(block, (length,), (block.itemsize,))


def _to_design_matrix(points: PointSet, n_terms: int, pool: ThreadPool) -> DesignMatrix:
    """Return a design matrix of `n_terms` columns that shares the arrays of `points`."""
    sparse_block = None
    if len(points.indptr):
        shape = (len(points), n_terms - points.n_dense_columns)
        sparse_block = sparse.csr_array((points.data, points.indices, points.indptr), shape)
    dense = points.dense.reshape(len(points), points.n_dense_columns)
    return DesignMatrix(dense=dense, sparse=sparse_block, terms=np.arange(n_terms), pool=pool)


def _choose_dense_terms(matrix: DesignMatrix, is_shift_invariant: bool) -> Array:
    """Return the terms of `matrix` that are faster to process as dense columns, in ascending order.

    A sparse column cannot be centered, so a dense one may become sparse only if the kernel `is_shift_invariant`.
    """
    is_dense = np.ones(len(matrix.terms), np.bool_)
    if is_shift_invariant and matrix.n_dense_columns > _MAX_DENSIFIED_COLUMN_COUNT:
        sample = matrix.dense[:: len(matrix) // 500 + 1]
        has_high_density = np.count_nonzero(sample, axis=0) >= _MIN_DENSE_DENSITY * len(sample)
        if np.count_nonzero(~has_high_density) >= matrix.n_dense_columns / 2:
            is_dense[: matrix.n_dense_columns] = has_high_density
    if matrix.sparse is not None:
        nonzero_counts = np.bincount(matrix.sparse.indices, minlength=matrix.sparse.shape[1])
        is_dense[matrix.n_dense_columns :] = nonzero_counts >= _MIN_DENSE_DENSITY * len(matrix)
    if np.count_nonzero(~is_dense) <= _MAX_DENSIFIED_COLUMN_COUNT:
        return np.sort(matrix.terms)
    return np.sort(matrix.terms[is_dense])


def _regroup_columns(matrix: DesignMatrix, dense_terms: Array) -> tuple[Array, sparse.csr_array | None]:
    """Return the values of `matrix` as a dense block of `dense_terms`, and a CSR block of the other terms, if any.

    The columns of each block are in ascending order of term.
    """
    n_terms = len(matrix.terms)
    is_dense_term = np.zeros(n_terms, np.bool_)
    is_dense_term[dense_terms] = True
    # These two arrays have an entry for each column of `matrix`.
    new_columns = np.where(is_dense_term, np.cumsum(is_dense_term), np.cumsum(~is_dense_term))[matrix.terms] - 1
    is_dense_column = is_dense_term[matrix.terms]

    sparse_block = matrix.sparse
    first_sparse_column = matrix.n_dense_columns
    if not is_dense_column[:first_sparse_column].all():
        blocks = [sparse.csr_array(matrix.dense)]
        if sparse_block is not None:
            blocks.append(sparse_block)
        sparse_block = sparse.hstack(blocks, "csr")
        first_sparse_column = 0
    dense = np.zeros((len(matrix), len(dense_terms)))
    dense[:, new_columns[:first_sparse_column]] = matrix.dense[:, :first_sparse_column]
    if sparse_block is None:
        return dense, None

    # These three arrays have an entry for each nonzero of `sparse_block`.
    rows = np.repeat(np.arange(len(matrix)), np.diff(sparse_block.indptr))
    columns = new_columns[first_sparse_column:][sparse_block.indices]
    is_densified = is_dense_column[first_sparse_column:][sparse_block.indices]
    dense[rows[is_densified], columns[is_densified]] = sparse_block.data[is_densified]
    n_sparse_columns = n_terms - len(dense_terms)
    if not n_sparse_columns:
        return dense, None
    is_kept = ~is_densified
    indptr = np.append(0, np.cumsum(is_kept))[sparse_block.indptr]
    data = sparse_block.data[is_kept].astype(np.float64)
    return dense, sparse.csr_array((data, columns[is_kept], indptr), (len(matrix), n_sparse_columns))


class PrecomputedKernel:
    """A `KernelMatrix` that looks its entries up in `gram_matrix`. A set of points is an array of row indices."""

    is_worth_caching = False

    def __init__(self, gram_matrix: Array) -> None:
        self.dtype = gram_matrix.dtype
        self._gram_matrix = gram_matrix
        self._error_bound = float(np.finfo(self.dtype).eps) * max(gram_matrix.max(), -gram_matrix.min())

    def take_points(self, rows: Array) -> Array:
        return rows

    def compute_block(self, a: Array, b: Array, pool: ThreadPool, out: Array | None = None) -> Array:
        block = np.zeros((len(a), pad_length(len(b))), self.dtype) if out is None else out
        for start in range(0, len(a), _LOOKUP_BATCH_SIZE):
            batch = slice(start, start + _LOOKUP_BATCH_SIZE)
            block[batch, : len(b)] = self._gram_matrix.take(a[batch], axis=0).take(b, axis=1)
        return block

    def add_products(self, a: Array, coefficients: Floats, b: Array, sums: Floats, pool: ThreadPool) -> None:
        for start in range(0, len(a), _LOOKUP_BATCH_SIZE):
            batch = slice(start, start + _LOOKUP_BATCH_SIZE)
            sums += (coefficients[batch] @ self._gram_matrix.take(a[batch], axis=0)).take(b)

    def compute_error_bounds(self, points: Array) -> Floats:
        return np.full(len(points), self._error_bound)


def evaluate_kernel_callable(
    kernel_callable: KernelCallable, params: KernelParams, a: DesignMatrix, b: DesignMatrix, as_sparse: bool
) -> Floats:
    """Return K(a, b) from the user's `kernel_callable`, which receives sparse matrices if `as_sparse` is set.

    The rows are standardized first if `params` has a scale.
    """
    if (params.scale != 1).any():
        a = a.standardize(params.center, params.scale)
        b = b.standardize(params.center, params.scale)
    result = kernel_callable(a.to_array(as_sparse), b.to_array(as_sparse))
    block = np.asarray(result.toarray() if sparse.issparse(result) else result, np.float64)
    expected_shape = (len(a), len(b))
    if block.shape != expected_shape or not np.isfinite(block).all():
        raise ValueError(
            f"The kernel callable must return a finite value for each pair of rows, with shape {expected_shape}. "
            f"Its result has shape {block.shape}."
        )
    return block
