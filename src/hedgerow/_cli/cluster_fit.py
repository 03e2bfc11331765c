"""`hedgerow fit --scheduler`: fits a model on a directory of files, which stay on the workers."""

import argparse
import contextlib
import time
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from hedgerow._cli.cluster import connect_to_cluster
from hedgerow._cli.cluster_screening import screen_files
from hedgerow._cli.columns import TrainingColumns
from hedgerow._cli.inputs import make_read_options, open_data_file
from hedgerow._cli.labels import cast_to_labels, decode_dictionary
from hedgerow._cli.messages import format_file_errors, print_message
from hedgerow._cli.parameters import configure_estimator
from hedgerow._cli.printing import print_columns, print_derived_features, print_formats, print_objective, print_settings
from hedgerow._cli.task import infer_command_task
from hedgerow._cli.training_data import save_model
from hedgerow._io.directories import InferredType, merge_formats, merge_inferred_types
from hedgerow._io.errors import DataFileError, EmptyFileError, Message
from hedgerow._io.formats import ColumnFormat, TrainingFormat, make_origin
from hedgerow._io.options import MAX_CLASS_COUNT
from hedgerow._selection.task import check_target
from hedgerow._table.schema import ColumnSpec
from hedgerow.dask._fitting import check_distributable, fit_partitions
from hedgerow.dask._partitions import Partition, prefix_errors

if TYPE_CHECKING:
    from distributed import Client, Future


@dataclass(frozen=True)
class _FileMetadata:
    """What the client needs to know about a file."""

    name: str
    columns: TrainingColumns  # without rows, except that `y` has the distinct targets
    row_count: int
    inferred_types: dict[str, InferredType | None]  # empty unless it is a text file
    notes: list[Message]
    formats: dict[str, ColumnFormat]
    generated_names: list[str]  # empty unless it has no header


@dataclass(frozen=True)
class _LoadedFile:
    """A file in a worker's memory."""

    columns: TrainingColumns
    metadata: _FileMetadata


def fit_on_cluster(options: argparse.Namespace) -> None:
    """Fit the model that `options` describe on their cluster, and save it."""
    _check_options(options)
    with connect_to_cluster(options) as (client, paths):
        futures, files, formats = _read_files_consistently(client, paths, options)
        for note in dict.fromkeys(note for file in files for note in file.notes):
            print_message(note)
        row_count = sum(file.row_count for file in files)
        distinct_targets = _merge_distinct_targets(files)
        columns = replace(files[0].columns, y=distinct_targets)
        task, task_reason = infer_command_task(columns, options, row_count)
        model = configure_estimator(options, task, columns)
        check_distributable(model)
        print(f"Read {row_count:,} rows from {len(files):,} file(s) in {options.data}.")
        origin = make_origin(formats, files[0].generated_names, columns.target_name)
        print_formats(origin)
        print(f"Task: {task}, {task_reason}", flush=True)
        excluded_columns = screen_files(client, futures, columns, row_count, task, options)
        if task == "classification":
            distinct_targets = cast_to_labels(distinct_targets)

        def make_partitions(_: Client) -> list[Partition]:
            return [
                Partition(
                    file.name,
                    client.submit(_select_features, future, columns.X.column_names, excluded_columns, pure=False),
                    client.submit(_cast_target, future, distinct_targets.type, pure=False),
                    client.submit(attrgetter("sample_weight"), future, pure=False),
                )
                for file, future in zip(files, futures, strict=True)
            ]

        start_time = time.perf_counter()
        fit_partitions(model, client, make_partitions)
        print(f"Fitted a {type(model).__name__} in {time.perf_counter() - start_time:.2f} s, from these columns:")
    print_columns(model._model.schema)
    print_objective(model)
    print_settings(model)
    print_derived_features(model)
    print("To score it on rows that it has not seen, use `hedgerow evaluate`.")
    save_model(model, origin, options.output)


def _check_options(options: argparse.Namespace) -> None:
    if options.report:
        raise ValueError("--report needs the rows on one machine. Write one with `hedgerow evaluate`, on one file.")
    if options.scorecard:
        raise ValueError("--scorecard needs the rows on one machine. Fit one file without --scheduler.")
    if options.groups or options.time:
        raise ValueError("--groups and --time are not supported with --scheduler. Fit one file without --scheduler.")
    if options.positive is not None:
        raise ValueError("--positive has no effect on a fit with --scheduler. Give it to `evaluate` or `predict`.")


def _read_files_consistently(
    client: Client, paths: list[Path], options: argparse.Namespace
) -> tuple[list[Future], list[_FileMetadata], dict[str, ColumnFormat]]:
    """Return what `_gather_files` does, with each column in one format and one type in all `paths`, and those formats.

    A file is read again if the others decide what it leaves ambiguous, or if they differ from it.
    """

    def submit_reads(column_specs: dict[str, ColumnSpec], shared: TrainingFormat | None) -> list[Future]:
        read_file = partial(_read_file, options=options, column_specs=column_specs, shared=shared)
        return client.map(read_file, paths, pure=False)

    futures = submit_reads({}, None)
    metadata = client.gather(client.map(_get_metadata, futures, pure=False))
    formats = merge_formats(file.formats for file in metadata if file)
    names: list[str] = next((file.columns.X.column_names for file in metadata if file), [])
    shared = TrainingFormat(formats, tuple(names))
    if any(not file or file.formats != formats or {*file.columns.X.column_names} != {*names} for file in metadata):
        futures = submit_reads({}, shared)
    column_futures, files = _gather_files(client, futures, options)
    if column_specs := _merge_column_types(files, options):
        column_futures, files = _gather_files(client, submit_reads(column_specs, shared), options)
    return column_futures, files, formats


def _gather_files(
    client: Client, futures: list[Future], options: argparse.Namespace
) -> tuple[list[Future], list[_FileMetadata]]:
    """For each of the `futures` of `_read_file` that has rows, return a future of its columns, and its metadata."""
    files = client.gather(client.map(_get_metadata, futures, pure=False))
    indices = [index for index, file in enumerate(files) if file is not None]
    if not indices:
        raise ValueError(f"{options.data} has no rows of data.")
    column_futures = client.map(attrgetter("columns"), [futures[index] for index in indices], pure=False)
    return column_futures, [files[index] for index in indices]


def _read_file(
    path: Path, options: argparse.Namespace, column_specs: dict[str, ColumnSpec], shared: TrainingFormat | None
) -> _LoadedFile | None:
    """Read the file at `path` with the `shared` formats and names, and `column_specs` for the columns of known type.

    Return None if it is empty or, when `shared` is None, if it cannot be read by itself.
    """
    notes: list[Message] = []
    with (
        prefix_errors(path.name),
        format_file_errors(),
        contextlib.suppress(DataFileError if shared is None else EmptyFileError),
        open_data_file(path, options, keeps_blank_rows=False, training=shared, on_note=notes.append) as file,
    ):
        if file.is_sparse:
            raise ValueError("svmlight files are not supported with --scheduler.")
        batch = file.respell_columns(file.read_all(), shared.feature_names if shared else ())
        columns = TrainingColumns.from_batch(file, batch, options, column_specs)
        check_target(columns.y, columns.target_name)
        inferred_types = {}
        if file.is_text:
            typed_columns = {name: columns.X[name] for name in columns.X.column_names}
            typed_columns[columns.target_name] = columns.y
            for name, values in typed_columns.items():
                inferred_types[name] = InferredType.from_column(batch.table[name], values)
        distinct_targets = pc.unique(decode_dictionary(columns.y))[: MAX_CLASS_COUNT + 1]
        empty_columns = replace(columns, X=columns.X.schema.empty_table(), y=distinct_targets, sample_weight=None)
        metadata = _FileMetadata(
            path.name, empty_columns, len(columns.y), inferred_types, notes, file.get_formats(), file.generated_names
        )
        return _LoadedFile(columns, metadata)
    return None


def _merge_column_types(files: list[_FileMetadata], options: argparse.Namespace) -> dict[str, ColumnSpec]:
    """Return the type of each column that must be read again, so that it is the same in all the `files`."""
    columns = files[0].columns
    categorical_names = set(columns.categorical_features or ())
    if columns.requested_task == "classification":
        categorical_names.add(columns.target_name)
    read_options = make_read_options(options, on_note=lambda _: None)
    column_specs = {}
    for name in files[0].inferred_types:
        inferred_types = [inferred_type for file in files if (inferred_type := file.inferred_types.get(name))]
        if spec := merge_inferred_types(inferred_types, name, name in categorical_names, read_options):
            column_specs[name] = spec
    return column_specs


def _merge_distinct_targets(files: list[_FileMetadata]) -> pa.ChunkedArray:
    """Return the distinct targets of all the `files`, in a type that holds each file's."""
    try:
        tables = [pa.table({"y": file.columns.y}) for file in files]
        return pa.chunked_array([pc.unique(pa.concat_tables(tables, promote_options="permissive")["y"])])
    except pa.ArrowException as error:
        file_name_by_type = {file.columns.y.type: file.name for file in files}
        types = ", and ".join(f"{arrow_type} in {file_name}" for arrow_type, file_name in file_name_by_type.items())
        target_name = files[0].columns.target_name
        raise ValueError(f"The target {target_name!r} holds {types}. Give it one type in all the files.") from error


def _get_metadata(file: _LoadedFile | None) -> _FileMetadata | None:
    return None if file is None else file.metadata


def _select_features(columns: TrainingColumns, column_names: list[str], excluded_columns: list[str]) -> pa.Table:
    """Return the features in `columns` except `excluded_columns`, ordered as `column_names` if the names match."""
    X = columns.X
    if set(column_names) == set(X.column_names):
        X = X.select(column_names)
    return X.select([name for name in X.column_names if name not in excluded_columns])


def _cast_target(columns: TrainingColumns, arrow_type: pa.DataType) -> pa.ChunkedArray:
    return columns.y.cast(arrow_type)
