"""The columns of X that are not features, but known terms of a model's raw prediction.

A row's offset is its value in the offset column plus the logarithm of its exposure. Under a log link, the prediction is
then proportional to the exposure.
"""

from dataclasses import dataclass

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._parallel.communicator import LOCAL, Communicator
from hedgerow._table.tables import SparseTable, Table, assign_columns

_MAX_LOG_OFFSET = 50.0  # a factor of 5e21


@dataclass(frozen=True)
class OffsetColumn:
    """An input column that is added to the raw prediction or, if `is_exposure`, whose logarithm is."""

    index: int
    is_exposure: bool

    @property
    def parameter(self) -> str:
        """The name of the estimator parameter that selects the column."""
        return "exposure_column" if self.is_exposure else "offset_column"

    def compute_terms(self, table: Table, label: str, communicator: Communicator = LOCAL) -> Floats:
        """Return what the column, which errors call `label`, adds to the raw prediction of each row of `table`."""
        if isinstance(table, SparseTable):
            values = table.matrix[:, [self.index]].toarray().ravel()
        else:
            values = table.read_columns(self.index, self.index + 1)[0]
        is_invalid = ~(values > 0) if self.is_exposure else np.isnan(values)
        if is_invalid.any():
            local_row = is_invalid.argmax()
            [row] = communicator.to_global_rows(np.array([local_row]))
            value = "missing" if np.isnan(values[local_row]) else f"{values[local_row]:g}"
            requirement = "a positive exposure" if self.is_exposure else "an offset"
            raise ValueError(f"The {self.parameter} {label!r} is {value} in row {row}. Every row needs {requirement}.")
        return np.log(values) if self.is_exposure else values


def check_logarithmic_offsets(offsets: Floats, communicator: Communicator) -> None:
    """Raise a ValueError if `offsets` are too far apart, or too far from zero, to be logarithms of real factors."""
    minimum = communicator.min(offsets.min(initial=np.inf))
    maximum = communicator.max(offsets.max(initial=-np.inf))
    if maximum - minimum > _MAX_LOG_OFFSET or max(maximum, -minimum) > 2 * _MAX_LOG_OFFSET:
        raise ValueError(
            f"The offsets span {minimum:.3g} to {maximum:.3g}, which is too much for a log link. offset_column must "
            "hold logarithms. To multiply the prediction by a column, use exposure_column."
        )


def clear_columns(table: Table, columns: list[int]) -> Table:
    """Return `table` with zeros in `columns`. A constant column gives a learner nothing to fit."""
    if not isinstance(table, SparseTable):
        return assign_columns(table, dict.fromkeys(columns, np.zeros(table.shape[0])))
    matrix = table.matrix.copy()
    matrix.data[np.isin(matrix.indices, columns)] = 0
    matrix.eliminate_zeros()
    return SparseTable(matrix, table.is_complete)
