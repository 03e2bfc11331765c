"""Selects which of two classes a threshold, a curve or a probability refers to."""

from collections.abc import Sequence
from typing import Any

# This matches scikit-learn and the sign of `decision_function`. It never depends on the classes' frequencies,
# which differ between the training rows and the rows of a report.
DEFAULT_POSITIVE_INDEX = 1


def find_positive_index(labels: Sequence[Any], positive: Any, parameter_name: str) -> int | None:
    """Return the index of `positive` in `labels`, by default the second, or None unless there are two `labels`.

    `parameter_name` is the name of `positive` in error messages.
    """
    if positive is None:
        return DEFAULT_POSITIVE_INDEX if len(labels) == 2 else None
    if len(labels) != 2:
        raise ValueError(f"{parameter_name} requires a target of two classes, but it has {len(labels) or 'none'}.")
    if positive not in labels:
        raise ValueError(f"{parameter_name} must be {labels[0]!r} or {labels[1]!r}.")
    return labels.index(positive)
