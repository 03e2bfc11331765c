"""A dense block that is read one chunk at a time, so that a worker holds no second copy of its partitions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._parallel.row_blocks import Span, map_blocks, split_row_blocks
from hedgerow._parallel.thread_pool import ThreadPool, split_range

_CHUNK_SIZE = 2**18  # values
_MIN_CHUNK_ROW_COUNT = 256


@dataclass(frozen=True)
class ChunkedArray:
    """A lazy 2D array, with the subset of NumPy's interface that a `DesignMatrix` needs."""

    read_rows: Callable[[int, int], Array]  # returns the rows from a start to a stop, in C order
    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.n_rows)
        return self.read_rows(start, stop)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.read_rows(0, 0).shape[1]

    @property
    def size(self) -> int:
        return self.n_rows * self.shape[1]

    def split_rows(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Return the (start, stop) spans of the chunks from row `start` to row `stop`. There is at least one."""
        chunk_row_count = max(_MIN_CHUNK_ROW_COUNT, _CHUNK_SIZE // max(1, self.shape[1]))
        spans = [(start + first, start + last) for first, last in split_range(stop - start, chunk_row_count)]
        return spans or [(start, stop)]

    def take(self, rows: Array, axis: int) -> Array:
        """Return a copy of `rows`, which must be ascending. `axis` must be 0."""
        parts = []
        for start, chunk in iterate_chunks(self):
            first, last = np.searchsorted(rows, [start, start + len(chunk)])
            parts.append(chunk.take(rows[first:last] - start, axis))
        return np.concatenate(parts)


def iterate_chunks(dense: Array | ChunkedArray) -> Iterator[tuple[int, Array]]:
    """Yield the index of each chunk's first row, and the chunk. A NumPy array is a single chunk."""
    spans = dense.split_rows(0, len(dense)) if isinstance(dense, ChunkedArray) else [(0, len(dense))]
    for start, stop in spans:
        yield start, dense[start:stop]


def split_chunks(dense: Array | ChunkedArray) -> Sequence[Span]:
    """Return the spans of rows in which threads process `dense` with NumPy, at a few nanoseconds for each value."""
    if isinstance(dense, ChunkedArray):
        return dense.split_rows(0, len(dense))
    return split_row_blocks(len(dense), 2 * dense.size)


def map_chunks(
    dense: Array | ChunkedArray, transform: Callable[[Array], Array], pool: ThreadPool
) -> Array | ChunkedArray:
    """Apply `transform`, which must treat each row independently, to `dense`, and return the result in C order.

    It runs on `pool`, or lazily for a `ChunkedArray`.
    """
    if isinstance(dense, ChunkedArray):
        return ChunkedArray(lambda start, stop: transform(dense.read_rows(start, stop)), len(dense))
    spans = split_chunks(dense)
    if len(spans) == 1:
        return np.ascontiguousarray(transform(dense))
    empty = transform(dense[:0])
    result = np.empty((len(dense), empty.shape[1]), empty.dtype)
    map_blocks(pool, lambda span: np.copyto(result[slice(*span)], transform(dense[slice(*span)])), spans)
    return result
