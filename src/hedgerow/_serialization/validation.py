"""Validates the contents of a model file. Kernels check no bounds, so every index is checked here, on loading."""

from collections.abc import Collection
from typing import Any

import numpy as np

from hedgerow._jit.typing import Array

JsonDict = dict[str, Any]


def require(condition: Any, subject: str) -> None:
    """Raise a ValueError about `subject` unless `condition`, a value or an array, is true throughout."""
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise ValueError(f"{subject} is not valid")


def require_known(name: Any, known: Collection[str], subject: str) -> None:
    """Raise a ValueError unless the `name` of this `subject`, such as a loss, is among the `known` ones."""
    if name not in known:
        raise ValueError(
            f"its {subject} {name!r} is not defined here, and needs a later hedgerow or the code that added it"
        )


def check_int(value: Any, min_value: int, max_value: int, subject: str) -> int:
    """Return `value` if it is an int from `min_value` to `max_value`."""
    require(type(value) is int and min_value <= value <= max_value, subject)
    return value


def check_array(value: Any, dtype: Any, subject: str, ndim: int = 1) -> Array:
    """Return `value`, made contiguous, if it is an array of this `dtype` with `ndim` dimensions."""
    require(isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == ndim, subject)
    return np.ascontiguousarray(value)


def check_ragged_array(starts: Any, items: Any, subject: str) -> tuple[Array, Array]:
    """Return `starts` and `items`, made contiguous, if `starts` ascends from 0 to the number of items."""
    starts = check_array(starts, np.int64, subject)
    items = check_array(items, np.int32, subject)
    require(starts[0] == 0 and starts[-1] == len(items) and (starts[1:] >= starts[:-1]).all(), subject)
    return starts, items


def check_finite_array(value: Any, shape: tuple[int, ...], subject: str) -> Array:
    """Return `value` if it is a finite float64 array of this `shape`. `subject` names it in the error."""
    values = check_array(value, np.float64, subject, len(shape))
    require(values.shape == shape and np.isfinite(values).all(), subject)
    return values
