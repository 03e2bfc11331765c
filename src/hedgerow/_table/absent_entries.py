"""Reads a sparse matrix as XGBoost does, for which an entry that is not stored is missing, and not zero."""

import math
from typing import Any

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._table.sparse_validation import to_canonical_csr

_MAX_VALUE_COUNT = 2**27


def densify_with_missing_values(matrix: Any) -> Floats:
    """Return the sparse `matrix` as an array that has NaN for each absent entry. A stored zero stays 0."""
    if math.prod(matrix.shape) > _MAX_VALUE_COUNT:
        raise ValueError(
            f"A model from XGBoost converts sparse input to a dense array of at most {_MAX_VALUE_COUNT:,} values, but "
            f"X has shape {matrix.shape}. Pass at most {_MAX_VALUE_COUNT // matrix.shape[1]:,} rows at a time."
        )
    entries = to_canonical_csr(matrix).tocoo()
    array = np.full(matrix.shape, np.nan)
    array[entries.row, entries.col] = entries.data
    return array
