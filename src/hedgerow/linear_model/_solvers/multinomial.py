"""A design matrix applied to a weight vector for each class, and the Hessian of the softmax loss on it.

Weights and raw predictions are flat, with one class after another, so a solver treats this like a `DesignMatrix`.
`row_hessian` is `LossEvaluation.hessian` throughout: the row weights times the probabilities.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, starmap

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Floats
from hedgerow._parallel.communicator import Communicator
from hedgerow._parallel.row_blocks import Span, map_blocks, map_row_blocks, split_row_blocks, sum_blocks
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow.linear_model._chunked_array import ChunkedArray
from hedgerow.linear_model._design_matrix import DesignMatrix

type DesignOperator = DesignMatrix | MultinomialOperator

_BLOCK_SIZE = 2**18  # values
_MIN_BLOCK_ROW_COUNT = 256
_PRODUCT_OVERHEAD = 20_000  # the nanoseconds of Python in one block's product


@dataclass(frozen=True, eq=False)
class MultinomialOperator:
    """The block-diagonal operator that has `n_classes` copies of `matrix`."""

    matrix: DesignMatrix
    n_classes: int

    def __len__(self) -> int:
        return len(self.matrix) * self.n_classes

    @property
    def n_columns(self) -> int:
        return self.matrix.n_columns * self.n_classes

    @property
    def pool(self) -> ThreadPool:
        return self.matrix.pool

    @property
    def communicator(self) -> Communicator:
        return self.matrix.communicator

    @property
    def matvec_work(self) -> float:
        """The estimated time of `matvec`, in nanoseconds."""
        dense_count = self.matrix.dense.size
        sparse_count = self.matrix.nonzero_count - dense_count
        return dense_count * (0.5 + self.n_classes / 20) + sparse_count * self.n_classes

    def matvec(self, vector: Floats) -> Floats:
        """Return the raw predictions of the weights in `vector`."""
        class_weights = np.ascontiguousarray(self._split_classes(vector).T)
        result = np.empty((self.n_classes, len(self.matrix)))

        def run_task(task_index: int) -> None:
            for rows, block in self._iterate_blocks(task_index):
                result[:, rows] = _multiply(block, class_weights).T

        map_blocks(self.pool, run_task, range(len(self._tasks)))
        return result.ravel()

    def rmatvec(self, row_values: Floats) -> Floats:
        """Return the product of the transposed operator and `row_values`."""
        class_values = self._split_classes(row_values)
        return self._sum_blocks(lambda rows, block: _multiply_transposed(block, class_values[:, rows].T))

    def gram_matvec(self, row_hessian: Floats, vector: Floats) -> Floats:
        """Return the product of the Hessian with respect to the weights and `vector`, in one pass over the rows."""
        class_weights = np.ascontiguousarray(self._split_classes(vector).T)

        def multiply_block(rows: slice, block: DesignMatrix) -> Floats:
            changes = _multiply(block, class_weights)
            _apply_row_hessians(changes.ravel(), row_hessian[rows.start :], self.n_classes, len(self.matrix))
            return _multiply_transposed(block, changes)

        return self._sum_blocks(multiply_block)

    def compute_gram(self, row_hessian: Floats, min_relative_weight: float = 0.0) -> Floats:
        """Return the Hessian with respect to the weights.

        Each pair of classes k and l adds ``X' diag(w p_k p_l) X`` to its two diagonal blocks, and subtracts it from its
        two off-diagonal blocks. It skips the rows where ``w p_k p_l`` is below `min_relative_weight` times its mean.
        """
        size = self.matrix.n_columns
        class_hessians = self._split_classes(row_hessian)
        probabilities = self.compute_probabilities(row_hessian)
        hessian = np.zeros((self.n_classes, size, self.n_classes, size))
        pairs = list(combinations(range(self.n_classes), 2))

        def compute_pair_gram(pair: tuple[int, int], pool: ThreadPool) -> Floats:
            pair_weights = zero_small_weights(class_hessians[pair[0]] * probabilities[pair[1]], min_relative_weight)
            return self.matrix.with_pool(pool).compute_gram(pair_weights)

        blocks = self.matrix.map_collective_tasks(compute_pair_gram, pairs)
        for (first, second), block in zip(pairs, blocks, strict=True):
            hessian[first, :, second] = hessian[second, :, first] = -block
            hessian[first, :, first] += block
            hessian[second, :, second] += block
        return hessian.reshape(self.n_columns, -1)

    def compute_probabilities(self, row_hessian: Floats) -> Floats:
        """Return the probabilities that `row_hessian` implies, as (n_classes, n_rows)."""
        class_hessians = self._split_classes(row_hessian)
        probabilities = np.empty(class_hessians.shape)

        def normalize_span(span: Span) -> None:
            hessians = class_hessians[:, slice(*span)]
            np.divide(hessians, np.maximum(hessians.sum(axis=0), 1e-300), out=probabilities[:, slice(*span)])

        map_row_blocks(self.pool, normalize_span, len(self.matrix), 2 * len(row_hessian))
        return probabilities

    def _split_classes(self, values: Floats) -> Floats:
        return values.reshape(self.n_classes, -1)

    @cached_property
    def _tasks(self) -> list[list[tuple[slice, DesignMatrix | None]]]:
        """For each task of a product, the rows of each of its blocks, and their matrix unless it is read on demand.

        A block stays in cache between its two products. But a sparse product has to clear a result for every weight,
        so a sparse matrix has few, large blocks.
        """
        matrix = self.matrix
        max_row_count = max(
            _MIN_BLOCK_ROW_COUNT,
            _BLOCK_SIZE // (matrix.n_dense_columns + 3 * self.n_classes),
            len(matrix) * matrix.n_columns * 20 // max(1, matrix.nonzero_count),
        )
        is_chunked = isinstance(matrix.dense, ChunkedArray)
        tasks = []
        for start, stop in split_row_blocks(len(matrix), self.matvec_work, _PRODUCT_OVERHEAD + self.n_columns):
            # A worker may have no row of a fold.
            spans = split_range(stop - start, max_row_count) or [(0, 0)]
            row_slices = [slice(start + first, start + last) for first, last in spans]
            tasks.append([(rows, None if is_chunked else matrix.take(rows)) for rows in row_slices])
        return tasks

    def _iterate_blocks(self, task_index: int) -> Iterator[tuple[slice, DesignMatrix]]:
        """Yield the rows and the matrix of each block of the task at `task_index`."""
        for rows, block in self._tasks[task_index]:
            yield rows, self.matrix.take(rows) if block is None else block

    def _sum_blocks(self, compute_product: Callable[[slice, DesignMatrix], Floats]) -> Floats:
        """Return the flat sum of the (n_columns, n_classes) results of `compute_product`, over all processes."""

        def run_task(task_index: int) -> Floats:
            return reduce(np.add, starmap(compute_product, self._iterate_blocks(task_index))).T.ravel()

        return self.communicator.sum(sum_blocks(self.pool, run_task, range(len(self._tasks)), self.n_columns))


def make_design_operator(matrix: DesignMatrix, n_outputs: int) -> DesignOperator:
    """Return the operator that maps the weights of a model with `n_outputs` to its raw predictions on `matrix`."""
    return matrix if n_outputs == 1 else MultinomialOperator(matrix, n_outputs)


def zero_small_weights(row_weights: Floats, min_relative_weight: float) -> Floats:
    """Zero the `row_weights` up to `min_relative_weight` times their mean, so that `compute_gram` skips those rows."""
    return row_weights * (row_weights > min_relative_weight * row_weights.mean())


def _multiply(block: DesignMatrix, class_weights: Floats) -> Floats:
    """Return ``block @ class_weights``. `class_weights` has shape (n_columns, n_classes)."""
    dense_weights = class_weights[: block.n_dense_columns]
    result = block.dense @ dense_weights
    result += block.intercept_scaling * class_weights[-1] - block.dense_center @ dense_weights
    if block.sparse is None:
        return result
    return result + block.sparse @ class_weights[block.n_dense_columns : -1]


def _multiply_transposed(block: DesignMatrix, row_values: Floats) -> Floats:
    """Return ``block' @ row_values``. `row_values` has shape (n_rows, n_classes)."""
    totals = np.ones(len(block)) @ row_values
    parts = [(row_values.T @ block.dense).T - np.outer(block.dense_center, totals)]
    if block.sparse is not None:
        parts.append(block.sparse.T @ row_values)
    parts.append(block.intercept_scaling * totals)
    return np.vstack(parts)


@kernel
def _apply_row_hessians(values: Floats, row_hessian: Floats, n_classes: int, stride: int) -> None:
    """Multiply each row of the flat (n_rows, n_classes) `values` by its Hessian, in place.

    In `row_hessian`, the classes of a row are `stride` items apart.
    """
    for row in range(len(values) // n_classes):
        row_values = values[row * n_classes :]
        row_weight = 1e-300
        weighted_sum = 0.0
        for class_index in range(n_classes):
            row_weight += row_hessian[class_index * stride + row]
            weighted_sum += row_hessian[class_index * stride + row] * row_values[class_index]
        for class_index in range(n_classes):
            deviation = row_values[class_index] - weighted_sum / row_weight
            row_values[class_index] = row_hessian[class_index * stride + row] * deviation
