"""Rejects pandas arguments whose index labels pair the rows differently from their positions."""

from itertools import combinations
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def check_index_alignment(X: Any = None, **named_arguments: Any) -> None:
    """Raise a ValueError if any two of `X` and `named_arguments` have the same index labels in different orders.

    Rows are paired by position, so such arguments have almost surely been sorted or shuffled separately. Arguments
    that are not pandas objects, None included, are skipped. The keywords name the arguments in the message, so
    validation data is checked by ``check_index_alignment(X_val=X_val, y_val=y_val)``.
    """
    arguments = {"X": X} | named_arguments
    indexes = [(name, argument.index) for name, argument in arguments.items() if _has_index(argument)]
    for (first_name, first_index), (name, index) in combinations(indexes, 2):
        row = _find_reordered_row(first_index, index)
        if row is None:
            continue
        if index.is_unique:
            reordering = f"{name}.loc[{first_name}.index]"
        else:  # `loc` would multiply the rows of a duplicate label
            reordering = f"{first_name}.sort_index(kind='stable') and {name}.sort_index(kind='stable')"
        raise ValueError(
            f"{first_name} and {name} have the same index labels in different orders: row {row} has the label "
            f"{first_index[row : row + 1].item()!r} in {first_name} and {index[row : row + 1].item()!r} in {name}. "
            f"To pair the rows by label, pass {reordering}. To pair them by position, pass {name}.to_numpy()."
        )


def _has_index(argument: object) -> bool:
    if argument is None or isinstance(argument, np.ndarray):
        return False
    return nw.dependencies.is_pandas_like_dataframe(argument) or nw.dependencies.is_pandas_like_series(argument)


def _find_reordered_row(first: pd.Index, second: pd.Index) -> int | None:
    """Return the first row at which the indexes `first` and `second` differ, if one is a permutation of the other."""
    if len(first) != len(second) or first.equals(second):
        return None
    if first.dtype == second.dtype == np.int64 and first.max() != second.max():  # a reset index needs no hash table
        return None
    try:
        codes, labels = first.append(second).factorize(use_na_sentinel=False)
    except TypeError:  # pandas cannot align on unhashable labels either
        return None
    first_codes, second_codes = codes.reshape(2, -1)
    first_counts = np.bincount(first_codes, minlength=len(labels))
    second_counts = np.bincount(second_codes, minlength=len(labels))
    is_different = first_codes != second_codes
    if is_different.any() and np.array_equal(first_counts, second_counts):
        return int(is_different.argmax())
    return None
