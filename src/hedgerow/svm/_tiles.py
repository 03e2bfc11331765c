"""Computes the kernel values between two point sets, `a` and `b`, one cache-sized tile at a time.

A tile is first filled with dot products. BLAS computes them for the dense columns. For the sparse columns, each nonzero
of `a` is looked up in an inverted index of `b`. The functions of `_kernel_functions.py` then turn the dot products into
kernel values. A distance comes from -|a - b|^2 / 2 = a.b - |a|^2 / 2 - |b|^2 / 2.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from hedgerow._jit.decorators import inline, kernel, subroutine
from hedgerow._jit.simd import VECTOR_WIDTH, Vector, load, store
from hedgerow._jit.simd_math import multiply_add
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s
from hedgerow._utils.blas import Blas, compute_dot_products
from hedgerow.svm._kernel_functions import KernelFunction, evaluate_distance_kernel, evaluate_dot_product_kernel

TILE_SIZE = 256
_TILE_STRIDE = TILE_SIZE + 2 * VECTOR_WIDTH
_EMPTY_INDPTR = np.zeros(0, np.int64)
_EMPTY_INDICES = np.zeros(0, np.int32)


def pad_length(length: int) -> int:
    """Round `length` up to a multiple of `VECTOR_WIDTH`."""
    return -(-length // VECTOR_WIDTH) * VECTOR_WIDTH


@dataclass(slots=True, kw_only=True)
class PointSet(CachedType):
    """Centered and scaled rows in float32 or float64, as a dense block beside a CSR block."""

    n_points: int
    n_dense_columns: int
    dense: Array  # (n_points, n_dense_columns), flattened
    half_squared_norms: Array  # (pad_length(n_points),)
    indptr: Int64s  # empty if there are no sparse columns
    indices: Int32s
    data: Array

    @classmethod
    def from_blocks(cls, dense: Array, sparse_block: sparse.csr_array | None) -> Self:
        """Return the points whose coordinates are the rows of `dense` and `sparse_block`, in the dtype of `dense`."""
        n_points = len(dense)
        half_squared_norms = np.zeros(pad_length(n_points), dense.dtype)
        half_squared_norms[:n_points] = np.einsum("ij,ij->i", dense, dense) / 2
        indptr = _EMPTY_INDPTR
        indices = _EMPTY_INDICES
        data = half_squared_norms[:0]
        if sparse_block is not None:
            indptr = sparse_block.indptr.astype(np.int64)
            indices = sparse_block.indices.astype(np.int32)
            data = sparse_block.data.astype(dense.dtype)
            nonzero_rows = np.repeat(np.arange(n_points), np.diff(indptr))
            half_squared_norms[:n_points] += np.bincount(nonzero_rows, data**2, n_points) / 2
        return cls(
            n_points=n_points,
            n_dense_columns=dense.shape[1],
            dense=dense.ravel(),
            half_squared_norms=half_squared_norms,
            indptr=indptr,
            indices=indices,
            data=data,
        )

    def __len__(self) -> int:
        return self.n_points

    def take(self, rows: Array) -> PointSet:
        """Return a copy of the points at the indices `rows`."""
        half_squared_norms = np.zeros(pad_length(len(rows)), self.dense.dtype)
        half_squared_norms[: len(rows)] = self.half_squared_norms.take(rows)
        indptr = self.indptr
        indices = self.indices
        data = self.data
        if len(indptr):
            nonzero_counts = indptr[rows + 1] - indptr[rows]
            indptr = np.append(0, np.cumsum(nonzero_counts))
            nonzeros = np.repeat(self.indptr[rows] - indptr[:-1], nonzero_counts) + np.arange(indptr[-1])
            indices = indices.take(nonzeros)
            data = data.take(nonzeros)
        dense = self.dense.reshape(self.n_points, self.n_dense_columns).take(rows, axis=0)
        return PointSet(
            n_points=len(rows),
            n_dense_columns=self.n_dense_columns,
            dense=dense.ravel(),
            half_squared_norms=half_squared_norms,
            indptr=indptr,
            indices=indices,
            data=data,
        )


@dataclass(slots=True, kw_only=True)
class TileWorkspace(CachedType):
    """The parameters of a kernel function, and one thread's scratch arrays.

    `list_heads` and `list_nodes` are the inverted index of a tile's `b` points: a linked list of nonzeros for each
    sparse column. A link is 1 plus the index of a nonzero within the tile, or 0 at the end of a list.
    """

    kind: int
    is_distance_based: bool
    degree: int
    offset: float  # added to each dot product
    blas: Blas
    tile: Array  # (TILE_SIZE, _TILE_STRIDE), flattened
    column_sums: Array  # (TILE_SIZE,)
    list_heads: Int32s  # (n_sparse_columns,), all 0 between tiles
    list_nodes: Int32s  # (nonzero_capacity, 2), flattened: the next link, and the nonzero's point within the tile

    @classmethod
    def allocate(
        cls,
        function: KernelFunction,
        degree: int,
        offset: float,
        dtype: np.dtype,
        n_sparse_columns: int,
        nonzero_capacity: int,
    ) -> Self:
        """Return a workspace for `function`, on tiles whose `b` points have at most `nonzero_capacity` nonzeros."""
        return cls(
            kind=function.kind,
            is_distance_based=function.is_distance_based,
            degree=degree,
            offset=offset,
            blas=Blas.from_dtype(dtype),
            tile=np.empty(TILE_SIZE * _TILE_STRIDE, dtype),
            column_sums=np.empty(TILE_SIZE, dtype),
            list_heads=np.zeros(n_sparse_columns, np.int32),
            list_nodes=np.empty(2 * nonzero_capacity, np.int32),
        )


@kernel
def fill_kernel_block(
    workspace: TileWorkspace, a: PointSet, start: int, stop: int, b: PointSet, b_stop: int, out: Array, stride: int
) -> None:
    """For each i from `start` to `stop`, write the kernel values of a[i] with b[:b_stop] at `out[i * stride:]`."""
    for b_start in range(0, b_stop, TILE_SIZE):
        b_count = min(TILE_SIZE, b_stop - b_start)
        b_norms = b.half_squared_norms[b_start:]
        _build_inverted_index(workspace, b, b_start, b_count)
        for a_start in range(start, stop, TILE_SIZE):
            a_count = min(TILE_SIZE, stop - a_start)
            _fill_dot_products(workspace, a, a_start, a_count, b, b_start, b_count)
            for row in range(a_count):
                dot_products = workspace.tile[row * _TILE_STRIDE :]
                a_norm = a.half_squared_norms[a_start + row]
                out_row = out[(a_start + row) * stride + b_start :]
                _apply_kernel_function(workspace, dot_products, a_norm, b_norms, b_count, out_row, 0.0)
        _clear_inverted_index(workspace, b, b_start, b_count)


@kernel
def add_kernel_products(
    workspace: TileWorkspace, a: PointSet, coefficients: Floats, b: PointSet, start: int, stop: int, sums: Floats
) -> None:
    """For each j from `start` to `stop`, add the sum over i of coefficients[i] * k(a[i], b[j]) to `sums[j]`.

    `start` must be a multiple of `VECTOR_WIDTH`.
    """
    column_sums = workspace.column_sums
    for b_start in range(start, stop, TILE_SIZE):
        b_count = min(TILE_SIZE, stop - b_start)
        b_norms = b.half_squared_norms[b_start:]
        _build_inverted_index(workspace, b, b_start, b_count)
        for a_start in range(0, a.n_points, TILE_SIZE):
            a_count = min(TILE_SIZE, a.n_points - a_start)
            _fill_dot_products(workspace, a, a_start, a_count, b, b_start, b_count)
            for column in range(TILE_SIZE):
                column_sums[column] = 0
            for row in range(a_count):
                coefficient = coefficients[a_start + row]
                if coefficient:
                    dot_products = workspace.tile[row * _TILE_STRIDE :]
                    a_norm = a.half_squared_norms[a_start + row]
                    _apply_kernel_function(workspace, dot_products, a_norm, b_norms, b_count, column_sums, coefficient)
            for column in range(b_count):
                sums[b_start + column] += column_sums[column]
        _clear_inverted_index(workspace, b, b_start, b_count)


@inline
def _build_inverted_index(workspace: TileWorkspace, b: PointSet, b_start: int, b_count: int) -> None:
    """Write the nonzeros of `b_count` points of `b`, from `b_start`, to the linked lists of `workspace`."""
    if len(b.indptr):
        for point in range(b_count):
            for nonzero in range(b.indptr[b_start + point], b.indptr[b_start + point + 1]):
                node = nonzero - b.indptr[b_start]
                workspace.list_nodes[2 * node] = workspace.list_heads[b.indices[nonzero]]
                workspace.list_nodes[2 * node + 1] = point
                workspace.list_heads[b.indices[nonzero]] = node + 1


@inline
def _clear_inverted_index(workspace: TileWorkspace, b: PointSet, b_start: int, b_count: int) -> None:
    """Reset the entries of `workspace.list_heads` that `_build_inverted_index` wrote for the same arguments."""
    if len(b.indptr):
        for nonzero in range(b.indptr[b_start], b.indptr[b_start + b_count]):
            workspace.list_heads[b.indices[nonzero]] = 0


@subroutine
def _fill_dot_products(
    workspace: TileWorkspace, a: PointSet, a_start: int, a_count: int, b: PointSet, b_start: int, b_count: int
) -> None:
    """Write the dot products of `a_count` points of `a` with `b_count` points of `b` to `workspace.tile`."""
    n_dense_columns = a.n_dense_columns
    tile = workspace.tile
    list_heads = workspace.list_heads
    list_nodes = workspace.list_nodes
    a_indices = a.indices
    a_data = a.data

    # Zero the vectors that BLAS will not overwrite in full.
    first_unwritten = b_count - b_count % VECTOR_WIDTH if n_dense_columns else 0
    if first_unwritten < b_count:
        for row in range(a_count):
            for column in range(first_unwritten, b_count, VECTOR_WIDTH):
                store(tile, row * _TILE_STRIDE + column, 0.0)
    if n_dense_columns:
        a_dense = a.dense[a_start * n_dense_columns :]
        b_dense = b.dense[b_start * n_dense_columns :]
        compute_dot_products(workspace.blas, a_dense, a_count, b_dense, b_count, n_dense_columns, tile, _TILE_STRIDE)
    if len(a.indptr):
        b_data = b.data[b.indptr[b_start] :]
        for row in range(a_count):
            tile_row = tile[row * _TILE_STRIDE :]
            for nonzero in range(a.indptr[a_start + row], a.indptr[a_start + row + 1]):
                link = list_heads[a_indices[nonzero]]
                value = a_data[nonzero]
                while link:
                    tile_row[list_nodes[2 * link - 1]] += value * b_data[link - 1]
                    link = list_nodes[2 * link - 2]


@inline
def _apply_kernel_function(
    workspace: TileWorkspace,
    dot_products: Array,
    a_norm: float,
    b_norms: Array,
    length: int,
    out: Array,
    coefficient: float,
) -> None:
    """Turn `length` of `dot_products` into kernel values, and write them to `out` as `_store_or_add` does.

    `a_norm` and `b_norms` are the points' squared norms, halved.
    """
    if workspace.is_distance_based:
        for column in range(0, length, VECTOR_WIDTH):
            x = load(dot_products, column) - load(b_norms, column) - a_norm
            _store_or_add(evaluate_distance_kernel(workspace.kind, x), out, column, coefficient)
    else:
        for column in range(0, length, VECTOR_WIDTH):
            x = load(dot_products, column) + workspace.offset
            _store_or_add(evaluate_dot_product_kernel(workspace.kind, x, workspace.degree), out, column, coefficient)


@inline
def _store_or_add(values: Vector, out: Array, index: int, coefficient: float) -> None:
    """Add `coefficient * values` to `out[index:]` or, if `coefficient` is 0, store `values` there."""
    if coefficient:
        store(out, index, multiply_add(values, coefficient, load(out, index)))
    else:
        store(out, index, values)
