"""The dual solver's access to the kernel matrix of its active set, with or without an LRU cache of rows."""

from dataclasses import dataclass

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow.svm._kernels import KernelMatrix, Points
from hedgerow.svm._tiles import pad_length

_COLUMN_BATCH_SIZE = 2048  # this many sums stay in the CPU cache while the rows are added to them


class UncachedKernel:
    """The entries of `kernel_matrix` among `points`, computed at each request. Rows are indices into `points`."""

    max_full_gram_size = 1500  # up to this many points, it is fastest to compute the whole Gram matrix at once
    caches_most_rows = False

    def __init__(self, kernel_matrix: KernelMatrix, points: Points, pool: ThreadPool) -> None:
        self.kernel_matrix = kernel_matrix
        self.points = points
        self._pool = pool
        self._gram_buffer: Array = np.zeros(0)

    def compute_gram(self, rows: Array) -> Array:
        """Return the padded Gram matrix of the ascending `rows`. The next call overwrites it."""
        points = self.points if len(rows) == len(self.points) else self.points.take(rows)
        return self.kernel_matrix.compute_block(points, points, self._pool, self._reserve_gram(len(rows)))

    def _reserve_gram(self, n_rows: int) -> Array:
        """Return memory for the padded Gram matrix of `n_rows` rows.

        The buffer is reused, because the page faults of new memory cost as much as the kernel values that fill it.
        """
        size = n_rows * pad_length(n_rows)
        if len(self._gram_buffer) < size:
            self._gram_buffer = np.zeros(size * 3 // 2, self.kernel_matrix.dtype)
        return self._gram_buffer[:size].reshape(n_rows, -1)

    def add_products(self, rows: Array, coefficients: Floats, sums: Floats) -> None:
        """Add ``coefficients @ K[rows]`` to `sums`, which has an entry for each point."""
        self.kernel_matrix.add_products(self.points.take(rows), coefficients, self.points, sums, self._pool)

    def clear(self) -> None:
        """Release the memory that holds kernel values."""
        self._gram_buffer = np.zeros(0)


@dataclass(frozen=True)
class WithinClassGram:
    """The padded Gram matrix of each class of a binary problem whose rows are grouped by class.

    All the one-vs-one problems that involve a class share its matrix.
    """

    first_class: Array
    second_class: Array


class KernelCache(UncachedKernel):
    """Keeps whole rows of the kernel matrix in at most `cache_bytes`, and evicts the least recently used.

    Entries that are in `within_class_gram` are copied from there.
    """

    max_full_gram_size = 500

    def __init__(
        self,
        kernel_matrix: KernelMatrix,
        points: Points,
        pool: ThreadPool,
        cache_bytes: float,
        within_class_gram: WithinClassGram | None,
    ) -> None:
        super().__init__(kernel_matrix, points, pool)
        self._stride = pad_length(len(points)) + 8
        self.n_slots = int(min(len(points), cache_bytes // (self._stride * kernel_matrix.dtype.itemsize)))
        self.caches_most_rows = 2 * self.n_slots > len(points)
        self._within_class_gram = within_class_gram
        if within_class_gram:
            class_rows = np.split(np.arange(len(points)), [len(within_class_gram.first_class)])
            self._class_points = [points.take(rows) for rows in class_rows]
        self.clear()

    def clear(self) -> None:
        super().clear()
        # The operating system commits this memory only as it is written.
        self._cached_rows = np.empty((self.n_slots, self._stride), self.kernel_matrix.dtype)
        self._slot_by_row = np.full(len(self.points), -1)
        self._row_by_slot = np.full(self.n_slots, -1)
        self._last_access_times = np.zeros(self.n_slots, np.int64)
        self._n_filled_slots = 0
        self._clock = 0

    def compute_gram(self, rows: Array) -> Array:
        slots = self._slot_by_row[rows]
        is_miss = slots < 0
        if is_miss.all():
            return super().compute_gram(rows)
        gram = self._reserve_gram(len(rows))
        if is_miss.any():
            missed_points = self.points.take(rows[is_miss])
            gram[is_miss] = self.kernel_matrix.compute_block(missed_points, self.points.take(rows), self._pool)
        cached_rows = self._cached_rows.ravel()
        flat_gram = gram.ravel()
        self._pool.parallel_for(
            lambda span: _gather_gram(cached_rows, self._stride, slots, rows, *span, flat_gram),
            len(rows),
            len(rows) ** 2,
        )
        return gram

    def add_products(self, rows: Array, coefficients: Floats, sums: Floats) -> None:
        for start in range(0, len(rows), self.n_slots):
            batch = slice(start, start + self.n_slots)
            self._load_rows(rows[batch])
            self._add_cached_rows(self._slot_by_row[rows[batch]], coefficients[batch], sums)

    def _add_cached_rows(self, slots: Array, coefficients: Floats, sums: Floats) -> None:
        """Add the rows in `slots`, times `coefficients`, to `sums`."""
        cached_rows = self._cached_rows.ravel()
        work = len(slots) * len(sums) / 3
        self._pool.parallel_for(
            lambda span: add_scaled_rows(cached_rows, self._stride, slots, coefficients, *span, sums), len(sums), work
        )

    def _load_rows(self, rows: Array) -> None:
        """Make sure that the ascending `rows`, which must not outnumber the slots, are in the cache."""
        self._clock += 1
        slots = self._slot_by_row[rows]
        self._last_access_times[slots[slots >= 0]] = self._clock
        missed_rows = rows[slots < 0]
        n_misses = len(missed_rows)
        if not n_misses:
            return
        if self._n_filled_slots + n_misses <= self.n_slots:
            slots = self._n_filled_slots + np.arange(n_misses)
            self._n_filled_slots += n_misses
            self._compute_rows(missed_rows, self._cached_rows[slots[0] : self._n_filled_slots])
        else:
            slots = np.argpartition(self._last_access_times, n_misses - 1)[:n_misses]
            self._n_filled_slots = self.n_slots
            evicted_rows = self._row_by_slot[slots]
            self._slot_by_row[evicted_rows[evicted_rows >= 0]] = -1
            new_rows = np.empty((n_misses, self._stride), self.kernel_matrix.dtype)
            self._compute_rows(missed_rows, new_rows)
            self._cached_rows[slots] = new_rows
        self._slot_by_row[missed_rows] = slots
        self._row_by_slot[slots] = missed_rows
        self._last_access_times[slots] = self._clock

    def _compute_rows(self, rows: Array, out: Array) -> None:
        """Write the ascending `rows` of the kernel matrix to `out`."""
        compute_block = self.kernel_matrix.compute_block
        if self._within_class_gram is None:
            compute_block(self.points.take(rows), self.points, self._pool, out)
            return
        first_gram = self._within_class_gram.first_class
        second_gram = self._within_class_gram.second_class
        first_points, second_points = self._class_points
        boundary = len(first_gram)  # the first row of the second class
        n_first = int(np.searchsorted(rows, boundary))
        if n_first:
            compute_block(self.points.take(rows[:n_first]), second_points, self._pool, out[:n_first, boundary:])
            out[:n_first, :boundary] = first_gram[rows[:n_first], :boundary]
        if n_first < len(rows):
            compute_block(self.points.take(rows[n_first:]), first_points, self._pool, out[n_first:])
            out[n_first:, boundary : len(self.points)] = second_gram[rows[n_first:] - boundary, : len(second_gram)]


@kernel
def _gather_gram(
    cached_rows: Array, stride: int, slots: Int64s, rows: Int64s, start: int, stop: int, gram: Array
) -> None:
    """Write lines `start` to `stop` of `gram`, the Gram matrix of `rows`, skipping those whose slot is negative."""
    gram_stride = len(gram) // len(rows)
    for index in range(start, stop):
        if slots[index] >= 0:
            cached_row = cached_rows[slots[index] * stride :]
            gram_row = gram[index * gram_stride :]
            for column in range(len(rows)):
                gram_row[column] = cached_row[rows[column]]


@kernel
def add_scaled_rows(
    matrix: Array, stride: int, rows: Int64s, coefficients: Floats, start: int, stop: int, sums: Floats
) -> None:
    """Add ``coefficients @ matrix[rows, start:stop]`` to `sums[start:stop]`. `matrix` is flattened with `stride`."""
    for batch_start in range(start, stop, _COLUMN_BATCH_SIZE):
        batch_sums = sums[batch_start : min(batch_start + _COLUMN_BATCH_SIZE, stop)]
        for index in range(len(rows)):
            values = matrix[rows[index] * stride + batch_start :]
            coefficient = coefficients[index]
            for column in range(len(batch_sums)):
                batch_sums[column] += coefficient * values[column]
