"""`read_table`, and the steps of reading a training file that it shares with the CLI."""

import json
import os
from collections.abc import Mapping, Sequence, Set
from functools import partial
from typing import Any

import pyarrow as pa
from scipy.sparse import csr_array

from hedgerow._base.estimator import ORIGIN_METADATA_KEY, Estimator
from hedgerow._io.data_file import DataFile, RowBatch, open_data
from hedgerow._io.errors import DataFileError, Option
from hedgerow._io.feature_reader import FeatureReader
from hedgerow._io.formats import TrainingFormat, make_origin
from hedgerow._io.options import ReadOptions
from hedgerow._io.text_table import has_sum_row, make_totals_error
from hedgerow._table.schema import ColumnSpec


def read_table(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    like: Estimator | None = None,
    **options: Any,
) -> Any:
    """Read a CSV, TSV, Parquet, Excel, ARFF or svmlight file as the `hedgerow` CLI does.

    Parameters
    ----------
    path : str or path
        The file to read, which may be compressed with gzip.
    target : str, optional
        The name of the target column. With it, the result is ``(X, y)``. An svmlight file's labels are named "target".
    drop : list of str
        The columns to omit.
    categorical : list of str
        The columns whose values are levels, exactly as written. A column of integers keeps that type, so also name it
        in the model's `categorical_features`.
    like : fitted model, optional
        Read only that model's columns, in the types that it expects. Numbers and dates that are ambiguous in this
        file are read as they were in the model's training file.
    **options
        `format`, `encoding`, `sep`, `header`, `decimal`, `thousands`, `date_format`, `na`, `skip_rows`, `skip_footer`,
        `sheet`, `level_case` and `first_index`, as the CLI's options of those names. Each overrules what is inferred.

    Returns
    -------
    pyarrow.Table, or a sparse matrix for svmlight
        Every model accepts it directly. ``.to_pandas()`` converts a table to a DataFrame.
    """
    for name in ("na", "date_format"):
        options[name] = _convert_to_sequence(options.get(name))
    training = TrainingFormat() if like is None else TrainingFormat.from_model(like)
    with open_data(path, ReadOptions(**options), like is not None, training) as file:
        batch = file.read_all([target, *_convert_to_sequence(categorical)] if like is None else None)
        target_name = target and file.find_column(target)
        categorical_names = set(map(file.find_column, _convert_to_sequence(categorical)))
        if like is None:
            dropped_names = map(file.find_column, _convert_to_sequence(drop))
            X = infer_features(file, batch, {target_name, *dropped_names}, categorical_names, {})
        else:
            X, _ = FeatureReader(file, like, {target_name}).read_features(batch)
        y = None if target_name is None else file.read_target(batch, target_name, target_name in categorical_names)
        check_no_totals_row(file, X, y)
    if like is None and file.is_text:  # a model that is fitted on X records it
        origin = make_origin(file.get_formats(), file.generated_names, target_name)
        X = X.replace_schema_metadata({ORIGIN_METADATA_KEY: json.dumps(origin)})
    elif like is not None and not training.formats:
        for name in [name for name, value in file.get_formats().items() if value.unit == "%"]:
            file.options.emit_note(t"Column {name!r} has percentages, which are divided by 100.")
    return X if y is None else (X, y)


def _convert_to_sequence(values: str | Sequence[str] | None) -> Sequence[str]:
    return [values] if isinstance(values, str) else values or ()


def infer_features(
    file: DataFile,
    batch: RowBatch,
    non_features: Set[str | None],
    categorical_names: set[str],
    column_specs: Mapping[str, ColumnSpec],
) -> pa.Table | csr_array:
    """Return the columns of `batch` except `non_features`. The types of those not in `column_specs` are inferred."""
    if batch.matrix is not None:
        return batch.matrix[:, infer_first_index(file, batch) :]
    names = [name for name in file.column_names if name not in non_features]
    if not names:
        raise DataFileError(t"{file.name} has no feature column. If it should have more columns, see {Option('sep')}.")
    X = file.read_columns(batch, [name for name in names if name not in column_specs], categorical_names)
    if not column_specs:
        return X.replace_schema_metadata()
    read_as = partial(file.read_column_as, batch)
    return pa.table({name: read_as(name, column_specs[name]) if name in column_specs else X[name] for name in names})


def infer_first_index(file: DataFile, batch: RowBatch) -> int:
    """Return the `first_index` option of the svmlight training `file`, or else 1 unless `batch` uses the index 0."""
    uses_index_zero = batch.matrix is not None and 0 in batch.matrix.indices
    if file.options.first_index == 1 and uses_index_zero:
        raise DataFileError(t"{file.name} uses the index 0, which contradicts {Option('first_index', 1)}.")
    return int(not uses_index_zero) if file.options.first_index is None else file.options.first_index


def check_no_totals_row(file: DataFile, X: pa.Table | csr_array, y: pa.ChunkedArray | None) -> None:
    """Reject the text `file` if the last row of `X` and `y` holds their sums, unless `skip_footer` is set."""
    if file.is_text and file.options.skip_footer is None and has_sum_row(X, y):
        raise make_totals_error(file.name)
