"""Opens the data file and the model file that a subcommand's options name."""

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path

from hedgerow._base.estimator import Estimator
from hedgerow._cli.messages import format_message, print_message
from hedgerow._io.data_file import DataFile, RowBatch, open_data
from hedgerow._io.errors import Message
from hedgerow._io.options import ReadOptions
from hedgerow._jit.typing import Floats
from hedgerow._serialization.model_file import load_estimator
from hedgerow._table.schema import ColumnSpec
from hedgerow._table.targets import read_partition_weights


def load_model(options: argparse.Namespace) -> Estimator:
    """Load the model that `options` name, with their ``--jobs``. The saved `n_jobs` may be for another machine."""
    model = load_estimator(options.model)
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=options.jobs)
        model._check_parameters()
    return model


def make_read_options(options: argparse.Namespace, on_note: Callable[[Message], None] = print_message) -> ReadOptions:
    """Return the `options` for reading a file. The reader passes its notes to `on_note`."""
    values = {field.name: getattr(options, field.name) for field in fields(ReadOptions) if field.name != "on_note"}
    return ReadOptions(on_note=on_note, **values)


def open_data_file(
    path: Path,
    options: argparse.Namespace,
    *,
    keeps_blank_rows: bool,
    on_note: Callable[[Message], None] = print_message,
) -> AbstractContextManager[DataFile]:
    """Open the data file at `path` as `options` describe it. The reader passes its notes to `on_note`."""
    if getattr(options, "report", None):
        from hedgerow.report._rendering import check_report_dependencies

        check_report_dependencies()  # fail now, not after a long fit
    if path.is_dir():
        if "scheduler" in options:
            raise ValueError(f"{path} is a directory. To read its files on a Dask cluster, give --scheduler.")
        raise ValueError(f"{path} is a directory. Name one file.")
    return open_data(path, make_read_options(options, on_note), keeps_blank_rows)


def read_weight_column(file: DataFile, batch: RowBatch, name: str | None) -> Floats | None:
    """Return the sample weights in the column `name` of `batch`, or None if no column is named."""
    if name is None:
        return None
    try:
        values = file.read_column_as(batch, file.find_column(name), ColumnSpec("number"))
        return read_partition_weights(values, len(batch.table))
    except (ValueError, TypeError) as error:
        raise ValueError(f"--weight {name}: {format_message(error)}") from error
