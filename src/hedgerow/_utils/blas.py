"""BLAS and LAPACK for kernels, which call SciPy's routines by address so that they need not return to Python."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import DTypeLike
from threadpoolctl import LibController, ThreadpoolController

from hedgerow._jit.decorators import inline
from hedgerow._jit.intrinsics import call_with_addresses
from hedgerow._jit.simd import VECTOR_WIDTH, load, reduce_sum, splat, store
from hedgerow._jit.simd_math import multiply_add
from hedgerow._jit.typing import Array, Floats, Int64s

_MAX_TILED_WIDTH = 64  # a matrix with more columns goes to syrk
_TILED_VALUE_COUNT = 3072  # this many stay in the L1 cache
_SYRK_ROW_COUNT = 256
_OPTION_CHARACTERS = np.frombuffer(b"TNUL", np.uint8)  # transpose, no transpose, upper triangle, lower triangle


@dataclass(slots=True)
class Blas:
    """The routines' addresses for one dtype, and one thread's scalar arguments, which Fortran takes by reference."""

    gemm: int
    syrk: int
    potrf: int
    options: Array  # _OPTION_CHARACTERS
    dimensions: Int64s  # a 32-bit BLAS reads the low half of each, which comes first
    one_and_zero: Array  # the values for alpha and beta

    @classmethod
    def from_dtype(cls, dtype: DTypeLike) -> Self:
        """Return the routines for `dtype`, which is float32 or float64."""
        gemm, syrk, potrf = _get_routine_addresses("s" if dtype == np.float32 else "d")
        return cls(gemm, syrk, potrf, _OPTION_CHARACTERS, np.zeros(4, np.int64), np.array([1, 0], dtype))


@functools.cache
def _get_routine_addresses(prefix: str) -> list[int]:
    routines = ("blas", "gemm"), ("blas", "syrk"), ("lapack", "potrf")
    return [get_cython_function_address(f"scipy.linalg.cython_{library}", prefix + name) for library, name in routines]


@inline
def compute_dot_product(left: Floats, right: Floats) -> float:
    """Return the dot product of `left` and as many items of `right`."""
    vector_stop = len(left) - len(left) % VECTOR_WIDTH
    sums = splat(0.0)
    for index in range(0, vector_stop, VECTOR_WIDTH):
        sums = multiply_add(load(left, index), load(right, index), sums)
    result = reduce_sum(sums)
    for index in range(vector_stop, len(left)):
        result += left[index] * right[index]
    return result


@inline
def add_scaled_vector(values: Floats, factor: float, sums: Floats) -> None:
    """Add `factor` times `values` to the start of `sums`."""
    vector_stop = len(values) - len(values) % VECTOR_WIDTH
    for index in range(0, vector_stop, VECTOR_WIDTH):
        store(sums, index, multiply_add(load(values, index), factor, load(sums, index)))
    for index in range(vector_stop, len(values)):
        sums[index] += factor * values[index]


@inline
def factorize_cholesky(blas: Blas, matrix: Floats, size: int) -> bool:
    """Overwrite the upper triangle of the row-major `matrix` of `size` rows with U, such that U' U is that matrix.

    Return whether it is positive definite.
    """
    n = blas.dimensions
    info = blas.dimensions[1:]
    n[0] = size
    info[0] = 0
    call_with_addresses(blas.potrf, (blas.options[3:], n, matrix, n, info))
    return info[0] == 0


@inline
def compute_dot_products(
    blas: Blas, left: Array, left_count: int, right: Array, right_count: int, width: int, out: Array, stride: int
) -> None:
    """Set ``out[i * stride + j]`` to the dot product of row i of `left` and row j of `right`.

    The matrices are row-major, with `left_count` and `right_count` rows of `width` values.
    """
    dimensions = blas.dimensions
    dimensions[0] = right_count
    dimensions[1] = left_count
    dimensions[2] = width
    dimensions[3] = stride
    transpose = blas.options
    no_transpose = blas.options[1:]
    m = dimensions
    n = dimensions[1:]
    k = dimensions[2:]
    ldc = dimensions[3:]
    one = blas.one_and_zero
    zero = blas.one_and_zero[1:]
    call_with_addresses(blas.gemm, (transpose, no_transpose, m, n, k, one, right, k, left, k, zero, out, ldc))


def choose_cross_product_row_count(width: int) -> int:
    """Return the number of rows of `width` values for which one call of `add_cross_products` is fastest."""
    return _TILED_VALUE_COUNT // width if width <= _MAX_TILED_WIDTH else _SYRK_ROW_COUNT


@inline
def add_cross_products(
    blas: Blas, matrix: Floats, row_count: int, width: int, stride: int, out: Floats, out_stride: int
) -> None:
    """Add the dot product of columns i and j of `matrix` to ``out[i * out_stride + j]``, for j <= i < `width`.

    `matrix` has `row_count` rows of `stride` values, a multiple of `VECTOR_WIDTH`. Other items of `out` with both i and
    j below `stride` may change too.
    """
    if stride <= _MAX_TILED_WIDTH:
        return _add_tiled_cross_products(matrix, row_count, width, stride, out, out_stride)
    dimensions = blas.dimensions
    dimensions[0] = width
    dimensions[1] = row_count
    dimensions[2] = stride
    dimensions[3] = out_stride
    no_transpose = blas.options[1:]
    upper = blas.options[2:]
    n = dimensions
    k = dimensions[1:]
    lda = dimensions[2:]
    ldc = dimensions[3:]
    one = blas.one_and_zero
    call_with_addresses(blas.syrk, (upper, no_transpose, n, k, one, matrix, lda, one, out, ldc))


@inline
def _add_tiled_cross_products(
    matrix: Floats, row_count: int, width: int, stride: int, out: Floats, out_stride: int
) -> None:
    """Do the work of `add_cross_products` in tiles of 4 x 8 sums, which stay in registers.

    With so few columns, BLAS would spend most of its time repacking them.
    """
    for top in range(0, width, 4):
        for left in range(0, top + 4, VECTOR_WIDTH):
            sums0 = sums1 = sums2 = sums3 = splat(0.0)
            for row in range(row_count):
                values = load(matrix, row * stride + left)
                offset = row * stride + top
                sums0 = multiply_add(values, matrix[offset], sums0)
                sums1 = multiply_add(values, matrix[offset + 1], sums1)
                sums2 = multiply_add(values, matrix[offset + 2], sums2)
                sums3 = multiply_add(values, matrix[offset + 3], sums3)
            tile = out[top * out_stride + left :]
            store(tile, 0, load(tile, 0) + sums0)
            store(tile, out_stride, load(tile, out_stride) + sums1)
            store(tile, 2 * out_stride, load(tile, 2 * out_stride) + sums2)
            store(tile, 3 * out_stride, load(tile, 3 * out_stride) + sums3)


class _BlasThreadLimit:
    """A reference-counted limit. It is process-wide, so the first caller sets it and the last resets it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reference_count = 0
        self.original_counts: list[tuple[LibController, int]] = []  # of the libraries that it changed


@functools.cache
def _get_thread_limit(_process_id: int) -> _BlasThreadLimit:
    """Return the limit for `_process_id`. A forked child gets a new one, as it may inherit a locked lock."""
    return _BlasThreadLimit()


@functools.cache
def _get_blas_libraries() -> list[LibController]:
    _get_routine_addresses("d")  # loads SciPy's BLAS, so that the controller finds it
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the block, for work that already runs on hedgerow's threads."""
    limit = _get_thread_limit(os.getpid())
    with limit.lock:
        if not limit.reference_count:
            # `ThreadpoolController.limit` would describe every library, which takes a tenth of a small fit.
            counts = [(library, library.num_threads) for library in _get_blas_libraries()]
            limit.original_counts = [(library, count) for library, count in counts if count != 1]
            for library, _ in limit.original_counts:
                library.set_num_threads(1)
        limit.reference_count += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.reference_count -= 1
            if not limit.reference_count:
                for library, count in limit.original_counts:
                    library.set_num_threads(count)
