"""The report's section on the data: the type, missing values and distribution of each column."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgerow._analysis.file_formats import describe_formats
from hedgerow._analysis.formatting import format_level, format_value
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import ColumnSpec
from hedgerow._table.tables import make_column_reader
from hedgerow._utils.text import format_rounded, truncate_text

_MAX_COLUMN_COUNT = 100
_MAX_BAR_COUNT = 20
_MAX_NAMED_LEVELS = 3


@dataclass(frozen=True)
class ColumnProfile:
    """One column's row in the summary table."""

    name: str
    kind: str
    missing_percentage: str  # empty if no value is missing
    bar_heights: list[int]  # of its histogram, as percentages of the tallest bar
    description: str


@dataclass(frozen=True)
class DataSummarySection:
    """The profiles of the target and the features, with notes for below their table."""

    profiles: list[ColumnProfile]
    notes: list[str]
    file_formats: list[str]  # how the training file was read


def summarize_data(
    dataset: Dataset, target_name: str, free_text_columns: list[int], origin: Mapping[str, Any]
) -> DataSummarySection:
    """Profile the target of `dataset`, called `target_name`, and its first columns.

    The columns at the indices `free_text_columns` are profiled by the lengths of their texts. `origin` is the model's
    record of its training file.
    """
    schema = dataset.schema
    target = ColumnSpec("category", tuple(dataset.classes[0])) if dataset.classes else ColumnSpec("number")
    profiles = [_profile_column(f"{target_name} (target)", target, dataset.y.astype(np.float64))]
    read_column = make_column_reader(dataset.table, np.arange(dataset.row_count))
    for index in range(min(schema.n_columns, _MAX_COLUMN_COUNT)):
        make_profile = _profile_free_text if index in free_text_columns else _profile_column
        profiles.append(make_profile(schema.labels[index], schema.get_column(index), read_column(index)))
    notes = []
    if set(schema.categorical_indices).difference(free_text_columns):
        notes.append("A level that the model has not seen counts as a missing value.")
    if schema.n_columns > _MAX_COLUMN_COUNT:
        notes.append(f"These are the first {_MAX_COLUMN_COUNT} of {schema.n_columns:,} columns.")
    return DataSummarySection(profiles, notes, describe_formats(origin))


def _profile_column(name: str, column: ColumnSpec, values: Floats) -> ColumnProfile:
    is_missing = np.isnan(values)
    missing_percentage = _format_percentage(is_missing.mean()) if is_missing.any() else ""
    if is_missing.all():
        return ColumnProfile(name, column.kind, missing_percentage, [], "")
    describe = _describe_levels if column.has_levels else _describe_numbers
    description, histogram = describe(column, values[~is_missing])
    bar_heights = np.ceil(100 * histogram / histogram.max()).astype(int).tolist()
    return ColumnProfile(name, column.kind, missing_percentage, bar_heights, description)


def _profile_free_text(name: str, column: ColumnSpec, codes: Floats) -> ColumnProfile:
    """Profile the lengths of the texts, which are the levels of `column` at `codes`. No text is quoted."""
    level_lengths = np.array([*map(len, column.levels), np.nan])
    lengths = level_lengths[np.fmax(codes, -1).astype(np.intp)]
    profile = _profile_column(name, ColumnSpec("number"), lengths)
    return replace(profile, kind="free text", description=profile.description and f"length {profile.description}")


def _describe_levels(column: ColumnSpec, codes: Floats) -> tuple[str, Array]:
    """Return a description of the most frequent levels in `codes`, and the counts for a bar chart."""
    counts = np.bincount(codes.astype(np.intp), minlength=len(column.levels))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    parts = [
        f"{truncate_text(format_level(column.levels[code]), 30)} ({_format_percentage(counts[code] / len(codes))})"
        for code in order[:_MAX_NAMED_LEVELS]
    ]
    if len(order) > _MAX_NAMED_LEVELS:
        parts.append(f"and {len(order) - _MAX_NAMED_LEVELS:,} more")
    if column.kind == "category":  # the other kinds keep their own order
        counts = counts[order]
    return ", ".join(parts), counts[:_MAX_BAR_COUNT]


def _describe_numbers(column: ColumnSpec, values: Floats) -> tuple[str, Array]:
    """Return a description of the range of `values`, and a histogram whose end bins include the outermost 1%."""
    minimum, lower_edge, median, upper_edge, maximum = np.quantile(values, [0, 0.005, 0.5, 0.995, 1], method="lower")

    def format_statistic(value: float) -> str:
        return format_rounded(value) if column.kind == "number" else format_value(column, value)

    description = f"{format_statistic(minimum)} to {format_statistic(maximum)}, median {format_statistic(median)}"
    width = upper_edge - lower_edge
    bin_count = _MAX_BAR_COUNT if (values % 1).any() else int(min(_MAX_BAR_COUNT, width + 1))
    bins = np.clip((values - lower_edge) / (width or 1) * bin_count, 0, bin_count - 1)
    return description, np.bincount(bins.astype(np.intp))


def _format_percentage(fraction: float) -> str:
    return "<0.1%" if fraction < 0.001 else f"{fraction:.1%}"
