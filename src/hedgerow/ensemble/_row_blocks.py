"""Runs the per-row steps of AdaBoost's rounds on several threads.

The blocks of rows have a fixed size, so their sums do not depend on the number of threads.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.intrinsics import select
from hedgerow._jit.typing import Floats
from hedgerow._parallel.thread_pool import ThreadPool, resolve_thread_count, split_range

_BLOCK_SIZE = 2**15  # in rows; a NumPy call on fewer would mostly hold the GIL
_MAX_PENDING_DRAW_COUNT = 2**24  # the total size of the samples that are drawn ahead of their rounds


class RowBlocks:
    """The blocks of `row_count` rows, and up to `n_jobs` threads to process them."""

    def __init__(self, row_count: int, n_jobs: int | None) -> None:
        self.slices = [slice(start, stop) for start, stop in split_range(row_count, _BLOCK_SIZE)]
        self.pool = ThreadPool.from_size(min(resolve_thread_count(n_jobs), len(self.slices)))
        self.pool.set_expected_work(0)

    def map[Result](self, task: Callable[[slice], Result]) -> list[Result]:
        """Return ``task(rows)`` for the slice `rows` of each block, in order."""
        return self.pool.map(task, self.slices) if len(self.slices) > 1 else [task(self.slices[0])]


def generate_sorted_uniforms(seeds: list[int], draw_count: int, pool: ThreadPool) -> Iterator[Floats]:
    """Yield `draw_count` ascending uniform numbers for each of `seeds`. Each thread of `pool` sorts its own."""

    def draw_sorted_uniforms(seed: int) -> Floats:
        uniforms = np.random.default_rng(seed).random(draw_count)
        uniforms.sort()
        return uniforms

    batch_size = max(1, min(pool.size, _MAX_PENDING_DRAW_COUNT // draw_count))
    for batch in itertools.batched(seeds, batch_size, strict=False):
        yield from pool.map(draw_sorted_uniforms, batch)


def count_weighted_draws(weights: Floats, sorted_uniforms: Floats, blocks: RowBlocks) -> Floats:
    """Return how often each row is drawn by `weights`, by inverting their distribution at `sorted_uniforms`."""
    counts = np.empty(len(weights))  # first holds the cumulative weights within each block
    block_weights = blocks.map(lambda rows: np.cumsum(weights[rows], out=counts[rows])[-1])
    offsets = np.cumsum([0.0, *block_weights])
    draw_starts = sorted_uniforms.searchsorted(offsets / offsets[-1])

    def count_block_draws(rows: slice) -> None:
        block = rows.start // _BLOCK_SIZE
        uniforms = sorted_uniforms[draw_starts[block] : draw_starts[block + 1]]
        cumulative_weights = counts[rows] + offsets[block]
        counts[rows] = 0.0
        _count_draws(cumulative_weights, offsets[-1], uniforms, counts[rows])

    blocks.map(count_block_draws)
    return counts


@kernel
def _count_draws(cumulative_weights: Floats, total_weight: float, sorted_uniforms: Floats, counts: Floats) -> None:
    """Add each of `sorted_uniforms` to the first of `counts` whose fraction of `total_weight` exceeds it.

    The merge has no branch to mispredict. The fractions are computed as the block's bounds were, so the last exceeds
    every draw.
    """
    for row in range(len(counts)):
        cumulative_weights[row] /= total_weight
    row = 0
    draw = 0
    while draw < len(sorted_uniforms) and row < len(counts):
        is_drawn = sorted_uniforms[draw] < cumulative_weights[row]
        counts[row] += select(is_drawn, 1.0, 0.0)
        draw += is_drawn
        row += 1 - is_drawn
