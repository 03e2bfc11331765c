"""How a forest splits a high-cardinality categorical column.

Sorting thousands of levels by their targets at every node nearly always finds a split that looks perfect, so such a
column would dominate the others and the trees would overfit it. Instead each tree takes one ordering of the levels that
was made without the target, and splits it like a numeric column. Different trees group the levels differently, so the
forest still distinguishes them all, and the out-of-bag estimates stay unbiased.
"""

import numpy as np

from hedgerow._jit.typing import Floats, Int32s, Int64s
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.schema import Schema
from hedgerow._table.tables import SparseTable, Table
from hedgerow.tree._format import RaggedArray

_MAX_LEVELS_FOR_SUBSET_SPLITS = 32

# A column's orderings are: by code, which keeps any meaning in the order of the level names; by frequency; by frequency
# with noise; and random. A tree is equally likely to use each of those four kinds.
_NOISY_COUNT = 6
_RANDOM_COUNT = 6
_KEY_INTEGER_BITS = 6  # enough for the logarithm of any count, with its noise
_ORDERING_PROBABILITIES = np.array([1, 1, *[1 / _NOISY_COUNT] * _NOISY_COUNT, *[1 / _RANDOM_COUNT] * _RANDOM_COUNT]) / 4
_CUMULATIVE_PROBABILITIES = _ORDERING_PROBABILITIES.cumsum()[:-1]  # the last would be 1


def find_high_cardinality_columns(schema: Schema) -> list[int]:
    """Return the categorical columns of `schema` that a forest splits by an ordering."""
    return [column for column in schema.categorical_indices if schema.n_levels[column] > _MAX_LEVELS_FOR_SUBSET_SPLITS]


def make_orderings(table: Table, schema: Schema, weights: Floats, seed: int, n_jobs: int | None = None) -> RaggedArray:
    """Return all the orderings of each high-cardinality column, in the layout of `Tree.orderings`.

    The frequencies count the rows of `table` whose item of `weights` is positive.
    """
    columns = find_high_cardinality_columns(schema)
    if not columns:
        return RaggedArray()
    assert not isinstance(table, SparseTable)
    orderings_per_column = len(_ORDERING_PROBABILITIES)
    lengths = np.repeat(schema.n_levels[columns] + 1, orderings_per_column)
    starts = np.append(0, np.cumsum(lengths, dtype=np.int64))
    items = np.zeros(starts[-1], np.int32)

    def order_levels(index: int) -> None:
        column = columns[index]
        n_levels = int(schema.n_levels[column])
        values = table.read_columns(column, column + 1)[0]
        counts = np.bincount(values[(values >= 0) & (weights > 0)].astype(np.intp), minlength=n_levels)
        column_items = items[starts[index * orderings_per_column] : starts[(index + 1) * orderings_per_column]]
        _write_orderings(counts, np.random.default_rng([seed, column]), column_items.reshape(-1, n_levels + 1)[:, 1:])

    ThreadPool(n_jobs, 5 * len(weights) * len(columns) + 20 * len(items)).map(order_levels, range(len(columns)))
    return RaggedArray(starts, items)


def _write_orderings(counts: Int64s, rng: np.random.Generator, ranks: Int32s) -> None:
    """Write each level's 1-based rank in each ordering to a row of `ranks`. `counts` are the levels' frequencies."""
    n_levels = len(counts)
    noisy_keys = np.log1p(counts) + 0.5 * rng.standard_normal((_NOISY_COUNT, n_levels))
    random_keys = rng.random((_RANDOM_COUNT, n_levels))
    # An integer key holds the level's code in its low bits. That breaks ties, and NumPy sorts faster than it argsorts.
    code_bits = n_levels.bit_length()
    scale = 2.0 ** (63 - _KEY_INTEGER_BITS - code_bits)
    codes = np.arange(n_levels)
    ranks[0] = codes + 1
    for ordering_ranks, keys in zip(ranks[1:], [counts, *noisy_keys * scale, *random_keys * scale], strict=True):
        sorted_keys = np.sort((keys.astype(np.int64) << code_bits) | codes)
        ordering_ranks[sorted_keys & (2**code_bits - 1)] = ranks[0]


def draw_ordering_indices(n_columns: int, seeds: Int64s) -> Int64s:
    """Return the index of the ordering that each of `n_columns` such columns uses, in a row for each of `seeds`."""
    uniforms = np.empty((len(seeds), n_columns))
    if n_columns:
        for seed, tree_uniforms in zip(seeds.tolist(), uniforms, strict=True):
            np.random.default_rng(seed).random(out=tree_uniforms)
    choices = _CUMULATIVE_PROBABILITIES.searchsorted(uniforms, side="right")
    return np.arange(n_columns, dtype=np.int64) * len(_ORDERING_PROBABILITIES) + choices
