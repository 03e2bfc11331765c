"""Links each row to an earlier row that agrees with it in improbably many values.

A value that occurs in c of n rows carries log2((n - 1) / (c - 1)) bits: another row matches it with probability
2^-bits. If columns were independent, two rows that agree on k of d columns would be a coincidence of probability
2^-evidence, where

    evidence = the bits of the agreeing values - log2(d choose k).

The second term corrects for the choice of the columns. Comparing all pairs would take quadratic time, so each of a few
trials hashes every row by a different subset of its values, and compares only rows whose hashes are equal.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import prefetch, wrapping_add
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._utils.rng import mix64

NO_LINK = -1
_TRIAL_COUNT = 12
_PREFETCH_DISTANCE = 16  # in rows
_WORK_PER_ROW = 25  # in nanoseconds, of either step of a trial
_EXTRA_KEY_BITS = 2.0  # beyond log2(n), so that about a quarter of the keys collide at random


@dataclass(slots=True)
class CodedRows:
    """A table in row-major order, with each value replaced by the index of its bin."""

    column_count: int
    max_bits: float  # of a value that occurs in only one row
    codes: Int32s
    bits: Array  # float32; the information in each value
    row_bits: Floats  # the sum for each row


@dataclass(slots=True)
class RowLinks:
    """For each row, the earlier row with the most evidence of being related to it."""

    parents: Int32s  # NO_LINK if there is none
    evidence: Floats  # in bits
    similarity: Floats  # the fraction of the row's bits that are in agreeing values


def encode_rows(columns: Floats, order: Int64s, min_bin_size: int) -> CodedRows:
    """Bin `columns`, which has a row for each column and no NaN. `order` sorts each of its rows.

    Equal values share a bin, and consecutive values are merged until a bin has `min_bin_size` rows.
    """
    column_count, row_count = columns.shape
    coded = CodedRows(
        column_count=column_count,
        max_bits=float(np.float32(math.log2(row_count) + 1)),
        codes=np.empty(columns.size, np.int32),
        bits=np.empty(columns.size, np.float32),
        row_bits=np.zeros(row_count),
    )
    _assign_bins(columns.ravel(), order.ravel(), min_bin_size, coded)
    return coded


@kernel
def _assign_bins(all_values: Floats, all_orders: Int64s, min_bin_size: int, coded: CodedRows) -> None:
    """Write the arrays of `coded`. `all_values` and `all_orders` are the concatenated columns and their sort orders."""
    row_count = len(coded.row_bits)
    for column in range(coded.column_count):
        values = all_values[column * row_count :]
        order = all_orders[column * row_count :]
        start = 0
        while start < row_count:
            stop = min(start + min_bin_size, row_count)
            while stop < row_count and values[order[stop]] == values[order[stop - 1]]:
                stop += 1
            bits = coded.max_bits if stop - start == 1 else math.log2((row_count - 1) / (stop - start - 1))
            for rank in range(start, stop):
                row = order[rank]
                coded.codes[row * coded.column_count + column] = start
                coded.bits[row * coded.column_count + column] = bits
                coded.row_bits[row] += bits
            start = stop


def find_links(coded: CodedRows, min_evidence: float, pool: ThreadPool) -> RowLinks:
    """Return the links in `coded` that have at least `min_evidence` bits, whatever the size of `pool`."""
    row_count = len(coded.row_bits)
    column_count = coded.column_count
    links = RowLinks(np.full(row_count, NO_LINK, np.int32), np.full(row_count, min_evidence), np.zeros(row_count))
    # A key that starts with informative columns is short, so it is less likely to include one on which two rows differ.
    sampled_bits = coded.bits.reshape(row_count, column_count)[:: row_count // 256 + 1].astype(np.float64)
    column_weights = np.where(sampled_bits < coded.max_bits, sampled_bits, 0).mean(axis=0) ** 2 + 1e-9
    priorities = np.random.default_rng(0).exponential(size=(_TRIAL_COUNT, column_count)) / column_weights
    column_orders = np.argsort(priorities, axis=1, kind="stable")
    counts = np.arange(1, column_count + 1)
    subset_bits = np.append(0, np.cumsum(np.log2((column_count + 1 - counts) / counts)))
    hash_table = np.empty(4 << row_count.bit_length(), np.int64)
    key_bits = math.log2(row_count) + _EXTRA_KEY_BITS
    keys = np.empty(row_count, np.int64)

    def hash_span(column_order: Int64s, span: tuple[int, int]) -> None:
        _hash_rows(coded, links, column_order, key_bits, *span, keys)

    def link_span(span: tuple[int, int]) -> None:
        _link_equal_keys(coded, keys, subset_bits, hash_table, *span, links)

    for column_order in column_orders:
        pool.parallel_for(partial(hash_span, column_order), row_count, row_count * _WORK_PER_ROW)
        pool.parallel_for(link_span, len(hash_table), row_count * _WORK_PER_ROW)
    return links


@kernel
def _hash_rows(
    coded: CodedRows, links: RowLinks, column_order: Int64s, key_bits: float, start: int, stop: int, keys: Int64s
) -> None:
    """Write the `keys` of the rows from `start` to `stop` in one trial. The key of a row that takes no part is 0."""
    for row in range(start, stop):
        # Such a row has an identical parent, or too few bits for any link.
        is_excluded = links.similarity[row] == 1.0 or coded.row_bits[row] < links.evidence[row]
        keys[row] = 0 if is_excluded else _hash_row(coded, row, column_order, key_bits)


@kernel
def _link_equal_keys(
    coded: CodedRows, keys: Int64s, subset_bits: Floats, hash_table: Int64s, start: int, stop: int, links: RowLinks
) -> None:
    """Evaluate the link from each row whose slot is from `start` to `stop` to the previous row with its key.

    `subset_bits[k]` is log2(d choose k). `hash_table` is scratch space: an entry has the high half of a key and, in its
    low half, the last row with that key.
    """
    slot_mask = len(hash_table) - 1
    for slot in range(start, stop):
        hash_table[slot] = -1
    for row in range(len(keys)):
        later_slot = keys[min(row + _PREFETCH_DISTANCE, len(keys) - 1)] & slot_mask
        prefetch(hash_table, min(max(later_slot, start), stop - 1))  # never another thread's slots
        key = keys[row]
        slot = key & slot_mask
        if key == 0 or not start <= slot < stop:
            continue
        entry = hash_table[slot]
        hash_table[slot] = ((key >> 32) << 32) | row
        candidate = entry & 0xFFFFFFFF
        if entry != -1 and (entry >> 32) == (key >> 32) and candidate != links.parents[row]:
            _evaluate_link(coded, row, candidate, subset_bits, links)


@inline
def _hash_row(coded: CodedRows, row: int, column_order: Int64s, key_bits: float) -> int:
    """Hash the row's values in `column_order` until they carry `key_bits`. Return 0 if they never do."""
    codes = coded.codes[row * coded.column_count :]
    bits = coded.bits[row * coded.column_count :]
    key = 0
    total_bits = 0.0
    for index in range(len(column_order)):
        column = column_order[index]
        if bits[column] < coded.max_bits:  # a unique value matches no other
            key = mix64(wrapping_add(key, (column << 32) | codes[column]))
            total_bits += bits[column]
            if total_bits >= key_bits:
                return key
    return 0


@inline
def _evaluate_link(coded: CodedRows, row: int, candidate: int, subset_bits: Floats, links: RowLinks) -> None:
    """Make `candidate` the parent of `row` in `links` if it has more evidence than the current one."""
    codes = coded.codes[row * coded.column_count :]
    bits = coded.bits[row * coded.column_count :]
    candidate_codes = coded.codes[candidate * coded.column_count :]
    shared_bits = 0.0
    shared_count = 0
    for column in range(coded.column_count):
        is_shared = codes[column] == candidate_codes[column]
        shared_bits += bits[column] * is_shared
        shared_count += is_shared
    evidence = shared_bits - subset_bits[shared_count]
    if evidence > links.evidence[row]:
        links.parents[row] = candidate
        links.evidence[row] = evidence
        links.similarity[row] = 1.0 if shared_count == coded.column_count else shared_bits / coded.row_bits[row]
