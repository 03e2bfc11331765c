"""Passes over the rows of a table, in blocks that depend on the work but not on the number of threads.

Floating-point sums are added in the order of the blocks, so they have the same bits on any number of threads.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from hedgerow._jit.simd import VECTOR_WIDTH
from hedgerow._jit.typing import Floats
from hedgerow._parallel.thread_pool import ThreadPool, split_range

type Span = tuple[int, int]  # a start and a stop

# These two are in nanoseconds.
_MIN_BLOCK_WORK = 150_000  # this amortizes the Python around a kernel, which holds the GIL
_MAX_BLOCK_WORK = 200_000_000  # more would delay Ctrl-C noticeably
_MAX_BLOCK_COUNT = 64  # unless the blocks would then exceed _MAX_BLOCK_WORK
_MIN_WORK_TO_MERGE_RATIO = 10
_MAX_PENDING_SUM_COUNT = 2**17  # partial sums that are held at once, unless the threads need more


def split_row_blocks(row_count: int, work: float, merge_work: float = 0.0) -> Sequence[Span]:
    """Return the blocks of a pass over `row_count` rows that takes `work` nanoseconds. There is at least one.

    `merge_work` is the time to clear and merge one block's result. A power of two divides evenly among most pools.
    """
    max_count = min(work / (_MIN_BLOCK_WORK + _MIN_WORK_TO_MERGE_RATIO * merge_work), _MAX_BLOCK_COUNT)
    if (max_count < 2 and work <= _MAX_BLOCK_WORK) or not row_count:
        return [(0, row_count)]
    block_count = max(2 ** int(math.log2(max(max_count, 1))), math.ceil(work / _MAX_BLOCK_WORK))
    return _split_evenly(row_count, block_count)


@functools.lru_cache(maxsize=32)  # a solver makes the same passes many times
def _split_evenly(row_count: int, block_count: int) -> tuple[Span, ...]:
    """Split `row_count` rows into at most `block_count` spans that start at multiples of `VECTOR_WIDTH`."""
    return tuple(split_range(row_count, math.ceil(row_count / (block_count * VECTOR_WIDTH)) * VECTOR_WIDTH))


def map_blocks[Block, Result](
    pool: ThreadPool, task: Callable[[Block], Result], blocks: Sequence[Block]
) -> list[Result]:
    """Return ``task(block)`` for each of `blocks`. A single block runs on the caller's thread."""
    if len(blocks) == 1:
        return [task(blocks[0])]
    pool.set_expected_work(0)
    results = pool.map(task, blocks)
    pool.raise_if_cancelled()
    return results


def map_row_blocks[Result](
    pool: ThreadPool, task: Callable[[Span], Result], row_count: int, work: float
) -> list[Result]:
    """Return ``task((start, stop))`` for each block of a pass over `row_count` rows that takes `work` nanoseconds."""
    return map_blocks(pool, task, split_row_blocks(row_count, work))


def compute_row_arrays(
    pool: ThreadPool, compute: Callable[[slice], Sequence[Floats]], array_count: int, row_count: int
) -> Sequence[Floats]:
    """Return `array_count` arrays of `row_count` items. ``compute(rows)`` returns the items of each for some rows."""
    blocks = split_row_blocks(row_count, 3 * array_count * row_count)
    if len(blocks) == 1:
        return compute(slice(None))
    arrays = [np.empty(row_count) for _ in range(array_count)]

    def fill_span(span: Span) -> None:
        rows = slice(*span)
        for array, values in zip(arrays, compute(rows), strict=True):
            array[rows] = values

    map_blocks(pool, fill_span, blocks)
    return arrays


def sum_blocks[Block](pool: ThreadPool, task: Callable[[Block], Floats], blocks: Sequence[Block], size: int) -> Floats:
    """Return the sum of ``task(block)``, which is a new array of `size` items, over `blocks` in order."""
    if len(blocks) == 1:
        return task(blocks[0])
    batch_size = max(2 * pool.size - 2 or 1, _MAX_PENDING_SUM_COUNT // size)
    arrays: list[Floats] = []
    for start in range(0, len(blocks), batch_size):
        arrays += map_blocks(pool, task, blocks[start : start + batch_size])
        _add_to_first(pool, arrays)
        del arrays[1:]
    return arrays[0]


def _add_to_first(pool: ThreadPool, arrays: list[Floats]) -> None:
    """Add the other `arrays` to the first, in order."""

    def add_span(span: Span) -> None:
        items = slice(*span)
        total = arrays[0][items]
        with np.errstate(over="ignore", invalid="ignore"):  # the callers check for overflow
            for array in arrays[1:]:
                total += array[items]

    map_row_blocks(pool, add_span, len(arrays[0]), len(arrays[0]) * (len(arrays) - 1) / 2)


def map_with_subpools[Item, Result](
    pool: ThreadPool, task: Callable[[Item, ThreadPool], Result], items: Sequence[Item], progress: str | None = None
) -> list[Result]:
    """Return ``task(item, subpool)`` for each of `items`, which run concurrently and divide the threads of `pool`.

    `progress` is as in `ThreadPool.map`.
    """
    if (len(items) == 1 or pool.size == 1) and progress is None:
        return [task(item, pool) for item in items]

    def run_task(item: Item) -> Result:
        subpool = ThreadPool.from_size(max(1, pool.size // len(items)))
        subpool.cancel_flag = pool.cancel_flag
        with subpool.keep_alive():
            return task(item, subpool)

    pool.set_expected_work(0)
    results = pool.map(run_task, items, progress=progress)
    pool.raise_if_cancelled()
    return results
