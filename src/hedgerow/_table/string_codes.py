"""Factorizes Arrow strings with a hash table, about twice as fast as Arrow's `dictionary_encode`.

A string of up to 16 bytes is identified by its length and its first and last eight bytes, so most strings are hashed
and compared without a loop, whose exit the processor would mispredict.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import select, wrapping_add, wrapping_multiply
from hedgerow._jit.typing import Array, Int32s, Int64s, Records
from hedgerow._utils.rng import mix64

if TYPE_CHECKING:
    import pyarrow as pa

_WORD_SIZE = 8
_INITIAL_CAPACITY = 2**10
_SLOTS_PER_ENTRY = 4
_EMPTY_SLOT = -1
_LAST_WORD_MULTIPLIER = 0x2545F4914F6CDD1E  # even, so that the sum with an equal first word has an odd multiplier
_ENTRY = np.dtype([(name, "i8") for name in ("first_word", "last_word", "length", "row")])


@dataclass(slots=True)
class _StringTable:
    """A column of strings, and a hash table of the distinct ones that uses linear probing."""

    offsets: Int64s  # (n_rows + 1,), into `data`
    data: Array  # uint8, followed by a word of padding
    slots: Int32s  # indices into `entries`; their number is a power of two
    entries: Records  # an _ENTRY for the first occurrence of each string


def factorize_strings(strings: pa.LargeStringArray) -> tuple[Int32s, Int64s]:
    """Return each row's index among the distinct `strings`, which have no nulls, and the first row with each."""
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, _WORD_SIZE * strings.offset)
    data = np.append(np.frombuffer(data_buffer, np.uint8)[offsets[0] : offsets[-1]], np.zeros(_WORD_SIZE, np.uint8))
    offsets = offsets - offsets[0] if offsets[0] else offsets
    codes = np.empty(len(strings), np.int32)
    entries = np.empty(0, _ENTRY)
    row = 0
    entry_count = 0
    capacity = _INITIAL_CAPACITY
    while row < len(strings):
        entries = np.concatenate([entries, np.empty(capacity - len(entries), _ENTRY)])
        table = _StringTable(offsets, data, np.full(_SLOTS_PER_ENTRY * capacity, _EMPTY_SLOT, np.int32), entries)
        row, entry_count = _assign_codes(table, row, entry_count, codes)
        capacity *= 4
    return codes, entries["row"][:entry_count]


@kernel
def _assign_codes(table: _StringTable, first_row: int, entry_count: int, codes: Int32s) -> tuple[int, int]:
    """Write `codes` from `first_row` on, until the table is full. Return the next row and the number of entries.

    The first `entry_count` entries are from a smaller table, and are not yet in ``table.slots``.
    """
    offsets = table.offsets
    data = table.data
    slots = table.slots
    entries = table.entries
    slot_mask = len(slots) - 1
    for code in range(entry_count):
        entry = entries[code]
        slot = _hash_string(data[offsets[entry.row] :], entry.length, entry.first_word, entry.last_word) & slot_mask
        while slots[slot] != _EMPTY_SLOT:
            slot = (slot + 1) & slot_mask
        slots[slot] = code
    for row in range(first_row, len(codes)):
        string = data[offsets[row] :]
        length = offsets[row + 1] - offsets[row]
        mask = select(length < _WORD_SIZE, ~(-1 << (8 * (length & 7))), -1)
        first_word = _read_word(string, 0) & mask
        last_word = _read_word(string, max(0, length - _WORD_SIZE)) & mask
        slot = _hash_string(string, length, first_word, last_word) & slot_mask
        while slots[slot] != _EMPTY_SLOT:
            entry = entries[slots[slot]]
            difference = (entry.first_word ^ first_word) | (entry.last_word ^ last_word) | (entry.length ^ length)
            if difference == 0 and _are_middles_equal(string, data[offsets[entry.row] :], length):
                break
            slot = (slot + 1) & slot_mask
        if slots[slot] == _EMPTY_SLOT:
            if entry_count == len(entries):
                return row, entry_count
            entry = entries[entry_count]
            entry.first_word = first_word
            entry.last_word = last_word
            entry.length = length
            entry.row = row
            slots[slot] = entry_count
            entry_count += 1
        codes[row] = slots[slot]
    return len(codes), entry_count


@inline
def _read_word(data: Array, start: int) -> int:
    """Return the eight bytes of `data` from `start` as a little-endian integer."""
    word = 0
    for index in range(_WORD_SIZE):  # the compiler merges these into one unaligned load
        word |= data[start + index] << (8 * index)
    return word


@inline
def _hash_string(string: Array, length: int, first_word: int, last_word: int) -> int:
    """Return the hash of the first `length` bytes of `string`, which begin and end with the given words."""
    state = wrapping_add(first_word, wrapping_multiply(last_word, _LAST_WORD_MULTIPLIER)) ^ length
    start = _WORD_SIZE
    while start < length - _WORD_SIZE:
        state = mix64(state) ^ _read_word(string, start)
        start += _WORD_SIZE
    return mix64(state)


@inline
def _are_middles_equal(string: Array, other: Array, length: int) -> bool:
    """Return whether `string` and `other`, which have `length` bytes, agree between their first and last words."""
    start = _WORD_SIZE
    while start < length - _WORD_SIZE and _read_word(string, start) == _read_word(other, start):
        start += _WORD_SIZE
    return start >= length - _WORD_SIZE
