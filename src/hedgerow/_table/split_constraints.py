"""What a split of the rows must respect: groups that stay together, or chronological order."""

import operator
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from hedgerow._jit.typing import Array, Bools, Floats, Int64s
from hedgerow._parallel.communicator import LOCAL, Communicator
from hedgerow._table.column_reader import factorize, read_column
from hedgerow._table.containers import RawColumn, as_column
from hedgerow._table.groups import infer_groups
from hedgerow._table.tables import Table

# With scikit-learn's metadata routing, a search or pipeline passes these to `fit` unless the user opts out.
SPLIT_METADATA_REQUESTS = {"groups": True, "time": True}


@dataclass(frozen=True)
class SplitConstraints:
    """At most one of `groups` and `times` is set. With neither, rows are split at random."""

    groups: Int64s | None = None  # a non-negative index for each row
    times: Floats | None = None
    is_resolved: bool = False  # whether the caller gave groups, or inference has run

    @classmethod
    def from_arguments(cls, groups: Any, time: Any, row_count: int, communicator: Communicator = LOCAL) -> Self:
        """Validate the `groups` and `time` arguments of a fit on `row_count` rows."""
        if groups is not None and time is not None:
            raise ValueError("A split can keep groups together or follow time, but not both. Pass groups or time.")
        if groups is not None:
            column = _open_row_argument(groups, "groups", row_count)
            return cls(groups=_rank_labels(column, "groups", communicator), is_resolved=True)
        if time is not None:
            column = _open_row_argument(time, "time", row_count)
            return cls(times=_read_times(column, communicator))
        return cls()

    def resolve(
        self, table: Table, y: Array, weights: Floats, communicator: Communicator = LOCAL, n_jobs: int | None = 1
    ) -> Self:
        """Return these constraints, with the groups inferred from `table` unless the caller gave some."""
        if self.is_resolved:
            return self
        groups = infer_groups(table, y, weights, communicator, n_jobs)
        if groups is None or self.times is None:
            return replace(self, groups=groups, is_resolved=True)
        return replace(self, times=_assign_group_times(groups, self.times, weights, communicator), is_resolved=True)

    def take_rows(self, rows: Array) -> Self:
        """Return the constraints on `rows` alone."""
        groups = None if self.groups is None else self.groups[rows]
        times = None if self.times is None else self.times[rows]
        return replace(self, groups=groups, times=times)

    def to_arguments(self) -> dict[str, Array]:
        """Return the keyword arguments that impose these constraints on a fit."""
        arguments = {"groups": self.groups, "time": self.times}
        return {name: values for name, values in arguments.items() if values is not None}


NO_CONSTRAINTS = SplitConstraints()


def has_distinct_values(values: Array, communicator: Communicator) -> bool:
    """Return whether the `values` of all processes include at least two different numbers."""
    floats = values.astype(np.float64, copy=False)
    return bool(communicator.min(floats.min(initial=np.inf)) < communicator.max(floats.max(initial=-np.inf)))


def _assign_group_times(groups: Int64s, times: Floats, weights: Floats, communicator: Communicator) -> Floats:
    """Give each row the earliest time of its group, so that a split by time keeps each group together."""
    has_weight = weights > 0
    group_count = int(communicator.max(groups.max(initial=0))) + 1
    first_times = np.full(group_count, np.inf)
    np.minimum.at(first_times, groups[has_weight], times[has_weight])
    first_times = communicator.min(first_times)
    if np.count_nonzero(first_times == first_times.min()) > np.count_nonzero(first_times < np.inf) / 2:
        # In a balanced panel most groups start together, so those are put in a random order.
        order = np.lexsort([np.random.default_rng(0).random(len(first_times)), first_times])
        first_times[order] = np.arange(len(order))
    return np.where(has_weight, first_times[groups], first_times.min())


def _open_row_argument(values: Any, name: str, row_count: int) -> RawColumn:
    """Return `values`, which is the argument called `name`, as a column of `row_count` values."""
    if isinstance(values, str):
        raise TypeError(f"{name} must have a value for each row, not a column name. Pass {name}=X[{values!r}].")
    column = as_column(values)
    if isinstance(column, np.ndarray) and column.shape[1:] == (1,):
        column = column[:, 0]
    if column.shape != (row_count,):
        raise ValueError(
            f"{name} must have one value for each of the {row_count:,} rows, but has shape {column.shape}."
        )
    return column


def _rank_labels(column: RawColumn, name: str, communicator: Communicator) -> Int64s:
    """Return the dense rank of each label in `column`, which depends on neither its container nor its partitioning."""
    codes, labels = factorize(column, name)
    _reject_missing_labels(codes < 0, name)
    distinct_labels = communicator.allreduce(set(labels), operator.or_)
    sorted_labels = sorted(distinct_labels, key=lambda label: (isinstance(label, str), label))
    index_by_label = {label: index for index, label in enumerate(sorted_labels)}
    return np.array([index_by_label[label] for label in labels], np.int64)[codes]


def _read_times(column: RawColumn, communicator: Communicator) -> Floats:
    """Return the times in `column` as floats in the same order."""
    # Periods, whose type narwhals does not know, and the levels of an unordered categorical are ranked.
    data = None if isinstance(column.dtype, nw.Unknown) else read_column(column, "time")
    if data is not None and (data.levels is None or data.kind == "ordered"):
        _reject_missing_labels(data.is_missing(), "time")
        times = data.values.astype(np.float64)
    elif any(isinstance(label, str) for label in factorize(column, "time")[1]):
        raise TypeError("time must contain numbers or dates. If it contains dates as text, give their format.")
    else:
        times = _rank_labels(column, "time", communicator).astype(np.float64)
    if not has_distinct_values(times, communicator):
        raise ValueError("time has only 1 distinct value, so no rows are later than others.")
    return times


def _reject_missing_labels(is_missing: Bools, name: str) -> None:
    if is_missing.any():
        raise ValueError(f"Data row {is_missing.argmax() + 1} has no value for {name}. Fill it in or delete the row.")
