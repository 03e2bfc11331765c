"""Screens the columns of files that a cluster holds, from a sample of their rows."""

import argparse
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow._analysis.identifiers import MIN_DISTINCT_FRACTION
from hedgerow._analysis.inputs import infer_encoding, make_dataset
from hedgerow._analysis.screening import find_identifiers, screen_columns
from hedgerow._cli.columns import TrainingColumns, format_exclusion
from hedgerow._cli.labels import cast_to_labels, decode_dictionary
from hedgerow._cli.messages import print_message
from hedgerow._cli.parameters import derives_text_features
from hedgerow._table.schema import Schema
from hedgerow._utils.text import escape_unprintable

if TYPE_CHECKING:
    from distributed import Client, Future

_MAX_SAMPLE_ROWS = 20_000
_COUNTED_VALUE_COUNT = 1000


def screen_files(
    client: Client,
    futures: list[Future],
    columns: TrainingColumns,
    row_count: int,
    task: str,
    options: argparse.Namespace,
) -> list[str]:
    """Print the warnings of `fit` on row identifiers and leaks, and return the names of the columns to exclude.

    `futures` hold each file's `TrainingColumns`, with `row_count` rows in all. `columns` describes the first file.
    """
    fraction = min(1.0, _MAX_SAMPLE_ROWS / row_count)
    samples = client.gather(client.map(_sample_rows, futures, fraction=fraction, pure=False))
    try:
        sample = pa.concat_tables(samples, promote_options="permissive").combine_chunks()
    except pa.ArrowException:  # the files' types conflict, and the fit's error names the file
        return []
    X = sample.drop_columns([columns.target_name, *columns.offset_names.values()])
    if not X.num_columns:
        return []
    y = sample[columns.target_name]
    is_classification = task == "classification"
    if is_classification:
        y = cast_to_labels(y)
    dataset = make_dataset(infer_encoding(X, columns.categorical_features), y, is_classification=is_classification)

    derives_text = derives_text_features(options, task, columns)
    candidates = find_identifiers(dataset, derives_text)
    repeating_columns = [name for name in candidates if fraction < 1 and _has_repeats(client, futures, name)]
    excluded_columns = columns.select_excluded([name for name in candidates if name not in repeating_columns], options)
    for name in excluded_columns:
        print(escape_unprintable(format_exclusion(name)))
    X = X.drop_columns([*excluded_columns, *repeating_columns])
    if X.num_columns:
        categorical_features = [name for name in columns.categorical_features or () if name in X.column_names]
        schema, table = Schema.infer(X, categorical_features)
        for message in screen_columns(replace(dataset, schema=schema, table=table), derives_text):
            print_message(message, "warning")
    return excluded_columns


def _sample_rows(columns: TrainingColumns, fraction: float) -> pa.Table:
    """Return a random `fraction` of the rows of `columns`, with the features and the target."""
    table = columns.X.append_column(columns.target_name, columns.y)
    sample_size = int(np.ceil(fraction * len(table)))
    rows = np.sort(np.random.default_rng(0).permutation(len(table))[:sample_size])
    return pa.table([decode_dictionary(values.take(rows)) for values in table.columns], table.column_names)


def _has_repeats(client: Client, futures: list[Future], name: str) -> bool:
    """Return whether the column `name` has too many repeated values, over all the files, to be an identifier.

    A sample of rows misses most repeats, so this counts every row that has one of the smallest values.
    """
    counts = Counter[str]()
    for file_counts in client.gather(client.map(_count_smallest_values, futures, name=name, pure=False)):
        counts.update(file_counts)
    smallest_values = sorted(counts)[:_COUNTED_VALUE_COUNT]
    return len(smallest_values) < MIN_DISTINCT_FRACTION * sum(counts[value] for value in smallest_values)


def _count_smallest_values(columns: TrainingColumns, name: str) -> dict[str, int]:
    """Return the number of rows with each of the smallest values, as text, of the feature `name` in `columns`."""
    if name not in columns.X.column_names:
        return {}
    texts = columns.X[name].cast(pa.large_string()).drop_null()
    counts = pc.value_counts(texts).sort(by="values")[:_COUNTED_VALUE_COUNT]
    return dict(zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True))
