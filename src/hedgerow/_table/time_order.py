"""Detects rows that are in time order, and whose targets depend on their neighbors in time.

A random validation row would then lie between similar training rows, so it could not show how well a model forecasts.
"""

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import sample_rows
from hedgerow._table.tables import make_column_reader

_MIN_DISTINCT_DATE_COUNT = 30
_MAX_UNORDERED_FRACTION = 0.03  # of the changes of date, which allows for a panel that is sorted by entity first
_MAX_MISSING_FRACTION = 0.01
_MIN_AUTOCORRELATION = 0.1
_MIN_AUTOCORRELATION_Z_SCORE = 4.0


def infer_row_times(dataset: Dataset) -> Floats | None:
    """Return the values of the first date column by which the rows of `dataset` are ordered, if that order matters."""
    schema = dataset.schema.inputs
    date_columns = [column for column, spec in schema.column_specs.items() if spec.kind == "date"]
    if not date_columns:
        return None
    communicator = dataset.communicator
    rows = sample_rows(dataset.weights, communicator)
    read_column = make_column_reader(dataset.table, np.arange(dataset.row_count))
    for column in sorted(date_columns):
        times = read_column(column)
        sampled_times = communicator.gather(times[rows], rows)
        if _is_ordered(sampled_times):
            targets = [communicator.gather(target[rows], rows) for target in dataset.list_numeric_targets().values()]
            if not communicator.broadcast(any(map(_is_autocorrelated, targets))):
                return None
            return np.where(np.isnan(times), np.nanmin(sampled_times), times)
    return None


def _is_ordered(times: Floats) -> bool:
    """Return whether `times` nearly always ascend, or nearly always descend."""
    known_times = times[~np.isnan(times)]
    if len(known_times) < (1 - _MAX_MISSING_FRACTION) * len(times):
        return False
    steps = np.diff(known_times)
    ascent_count = np.count_nonzero(steps > 0)
    descent_count = np.count_nonzero(steps < 0)
    is_monotonic = min(ascent_count, descent_count) <= _MAX_UNORDERED_FRACTION * (ascent_count + descent_count)
    return bool(is_monotonic) and len(np.unique(known_times)) >= _MIN_DISTINCT_DATE_COUNT


def _is_autocorrelated(target: Floats) -> bool:
    """Return whether consecutive items of `target` are clearly correlated."""
    deviations = target - np.median(target)
    deviations = deviations / (np.abs(deviations).max() or 1.0)
    deviations -= deviations.mean()
    autocorrelation = (deviations[1:] * deviations[:-1]).sum() / max((deviations**2).sum(), 1e-300)
    return bool(autocorrelation > max(_MIN_AUTOCORRELATION, _MIN_AUTOCORRELATION_Z_SCORE / np.sqrt(len(target))))
