"""Computes and prints the tables of lift, actual against expected, and interval coverage."""

import argparse
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.inputs import infer_encoding, read_column_values
from hedgerow._analysis.interval_coverage import tabulate_intervals
from hedgerow._analysis.outcome_tables import Outcomes
from hedgerow._base.estimator import Estimator
from hedgerow._io.data_file import DataFile, RowBatch
from hedgerow._jit.typing import Array
from hedgerow._table.schema import ColumnSpec, EncodedTable
from hedgerow._table.summary import Summary
from hedgerow._utils.text import escape_unprintable

_BIN_COUNT = 10


@dataclass(frozen=True, kw_only=True)
class ValidationTables:
    """The tables that follow the scores. Each is None or empty unless the model or an option calls for it."""

    lift: Summary | None
    outcomes_by_column: dict[str, Summary]
    intervals: Summary | None


def read_grouping_column(
    file: DataFile, batch: RowBatch, features: EncodedTable, name: str
) -> tuple[ColumnSpec, Array]:
    """Return the type and the encoded values of the column `name`: as in `features` if it is one, or else inferred."""
    name = file.find_column(name)
    if name not in (features.schema.names or ()):
        features = infer_encoding(pa.table({name: file.read_column(batch, name)}))
    index = features.schema.find_index(name, "--by")
    return features.schema.get_column(index), read_column_values(features.table, index)


def tabulate_validation(
    model: Estimator,
    X: Any,
    evaluation: Evaluation,
    positive_index: int | None,
    grouping_columns: dict[str, tuple[ColumnSpec, Array]],
    options: argparse.Namespace,
) -> ValidationTables:
    """Return the tables for the `evaluation` of `model` on `X`, with one for each of `grouping_columns`."""
    lift = tabulate_default_lift(evaluation)
    outcomes_by_column: dict[str, Summary] = {}
    if options.lift or grouping_columns:
        outcomes = Outcomes.from_evaluation(evaluation, positive_index)
        if options.lift:
            lift = outcomes.tabulate_lift(_BIN_COUNT)
        for name, (spec, values) in grouping_columns.items():
            outcomes_by_column[name] = outcomes.tabulate_by_column(name, spec, values, _BIN_COUNT)
    intervals = None
    coverages = None if options.interval is None else [options.interval]
    if coverages or len(evaluation.spec.quantiles) > 1:
        intervals = tabulate_intervals(model, X, evaluation.y_true, evaluation.weights, coverages)
    return ValidationTables(lift=lift, outcomes_by_column=outcomes_by_column, intervals=intervals)


def tabulate_default_lift(evaluation: Evaluation) -> Summary | None:
    """Return the lift table of `evaluation` if it is scored by a deviance, and otherwise None."""
    if evaluation.spec.power is None:
        return None
    return Outcomes.from_evaluation(evaluation, None).tabulate_lift(_BIN_COUNT)


def print_table(title: str, table: Summary | None) -> None:
    """Print `table`, unless it is None, below `title` and the unit of its outcomes."""
    if table is not None:
        unit = f" ({table.unit})" if hasattr(table, "unit") else ""
        print(f"\n{escape_unprintable(title + unit)}:\n{table}", flush=True)


def serialize_table(table: Summary | None) -> list[dict[str, Any]] | None:
    """Return the rows of `table` as JSON objects. NaN, which JSON lacks, becomes None."""
    if table is None:
        return None
    rows = zip(*(values.tolist() for values in table.values()), strict=True)
    return [{name: value if value == value else None for name, value in zip(table, row, strict=True)} for row in rows]
