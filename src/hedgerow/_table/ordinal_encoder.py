"""Replaces the numeric categories in a matrix by their level codes, in one pass over all columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Floats, Int64s
from hedgerow._table.containers import MAX_EXACT_INTEGER
from hedgerow._table.tables import MatrixTable
from hedgerow._utils.sorting import find_upper_bound


@dataclass(slots=True)
class NumericOrdinalEncoder:
    """The levels of all categorical columns, concatenated."""

    columns: Int64s  # the indices of the categorical columns
    offsets: Int64s  # the levels of columns[i] are levels[offsets[i]:offsets[i + 1]]
    levels: Floats  # ascending within each column
    codes: Floats  # one for each of `levels`

    @classmethod
    def from_levels(cls, levels_by_column: Mapping[int, Sequence[Any]]) -> Self | None:
        """Return the encoder for `levels_by_column`, or None unless float64 represents every level exactly."""
        all_levels = [level for levels in levels_by_column.values() for level in levels]
        if not all(type(level) in (int, float) and abs(level) < MAX_EXACT_INTEGER for level in all_levels):
            return None
        level_counts = np.array(list(map(len, levels_by_column.values())))
        values = np.array(all_levels, np.float64)
        offsets = np.append(0, np.cumsum(level_counts))
        segments = np.repeat(np.arange(len(level_counts)), level_counts)
        order = np.lexsort([values, segments])
        codes = (order - offsets[segments]).astype(np.float64)
        return cls(np.array(list(levels_by_column), np.int64), offsets, values[order], codes)

    def encode(self, table: MatrixTable) -> MatrixTable:
        """Return an encoded copy of `table`, with NaN for unknown levels."""
        matrix = np.array(table.matrix, np.float64, order="C")
        are_all_known = _encode_in_place(self, matrix.ravel(), matrix.shape[1])
        return MatrixTable(matrix, is_complete=table.is_complete and are_all_known)


@kernel
def _encode_in_place(encoder: NumericOrdinalEncoder, values: Floats, column_count: int) -> bool:
    """Overwrite the categorical columns of the row-major `values`. Return whether all their values were levels."""
    columns = encoder.columns
    offsets = encoder.offsets
    levels = encoder.levels
    codes = encoder.codes
    unknown_count = 0
    for row in range(len(values) // column_count):
        for segment in range(len(columns)):
            value_index = row * column_count + columns[segment]
            start = offsets[segment]
            stop = offsets[segment + 1]
            value = values[value_index]
            # Levels are usually consecutive integers, and then the distance from the first one is the index.
            distance = value - levels[start]
            level_index = start + int(distance) if 0 <= distance < stop - start else start
            if levels[level_index] != value:
                level_index = max(start, start + find_upper_bound(levels, start, stop, value) - 1)
                if levels[level_index] != value:
                    values[value_index] = np.nan
                    unknown_count += 1
                    continue
            values[value_index] = codes[level_index]
    return unknown_count == 0
