"""Treats a directory of files as one table: lists the files, and reconciles the column types inferred for each."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from hedgerow._io.errors import DataFileError, LevelCaseError, Option
from hedgerow._io.formats import ColumnFormat
from hedgerow._io.number_parser import NumberParser
from hedgerow._io.options import EXTENSIONS_BY_FORMAT, ReadOptions
from hedgerow._io.type_inference import ColumnParser
from hedgerow._table.schema import ColumnSpec

_EXTENSIONS = (".csv", ".tsv", *EXTENSIONS_BY_FORMAT["parquet"])
_IGNORED_PREFIXES = (".", "_", "~$")  # hidden files, markers such as _SUCCESS, and Excel's lock files
_MAX_SAMPLE_SIZE = 1000
_MAX_SAMPLED_ROW_COUNT = 100_000


def list_files(path: Path, options: ReadOptions) -> list[Path]:
    """Return the data files in the directory `path` in natural sort order, or `path` itself if it is a file."""
    if not path.is_dir():
        return [path.resolve(strict=True)]
    paths = []
    for entry in sorted(path.resolve().iterdir(), key=_make_natural_sort_key):
        if entry.name.startswith(_IGNORED_PREFIXES):
            continue
        if entry.is_dir():
            raise DataFileError(
                f"{path} has the subdirectory {entry.name!r}, and only files are read. For a table that is "
                "partitioned by directory, use dask.dataframe.read_parquet and hedgerow.dask.fit."
            )
        if options.format or entry.name.lower().removesuffix(".gz").endswith(_EXTENSIONS):
            paths.append(entry)
        else:
            options.emit_note(
                t"{entry.name} is skipped, as it has no CSV or Parquet extension. To read it, use {Option('format')}."
            )
    if not paths:
        raise DataFileError(f"{path} contains no CSV or Parquet file.")
    return paths


def _make_natural_sort_key(path: Path) -> list[int | str]:
    """Return a key for `path` that sorts part-9 before part-10."""
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"(\d+)", path.name))]


@dataclass(frozen=True)
class InferredType:
    """The type that was inferred for a column from one text file."""

    is_text: bool
    distinct_values: pa.LargeStringArray  # all the levels of a text column, or else a sample of the unparsed values
    time_zone: str | None = None

    @classmethod
    def from_column(cls, raw_values: pa.ChunkedArray, parsed_values: pa.ChunkedArray) -> Self | None:
        """Describe a column whose `raw_values` were parsed as `parsed_values`. Return None if all are missing."""
        if parsed_values.null_count == len(parsed_values):
            return None
        if pa.types.is_large_string(parsed_values.type):
            return cls(is_text=True, distinct_values=pc.unique(parsed_values).drop_null())
        time_zone = getattr(parsed_values.type, "tz", None)
        sample = raw_values[:_MAX_SAMPLED_ROW_COUNT].cast(pa.large_string()).drop_null()
        return cls(is_text=False, distinct_values=pc.unique(sample)[:_MAX_SAMPLE_SIZE], time_zone=time_zone)


def merge_inferred_types(
    inferred_types: list[InferredType], name: str, is_categorical: bool, options: ReadOptions
) -> ColumnSpec | None:
    """Return the type with which every file must read the column `name` again, or None if there is no need.

    The files' `inferred_types` can differ from the type of their concatenation: codes may look like numbers in only
    some files, levels may differ in case, and dates may differ in their UTC offset. Any other mismatch is rejected
    later, when the schemas are merged.
    """
    time_zones = {inferred_type.time_zone for inferred_type in inferred_types}
    if len(time_zones) > 1 and None not in time_zones:
        return ColumnSpec("date", time_zone="UTC")
    if not any(inferred_type.is_text for inferred_type in inferred_types):
        return None
    values = pa.chunked_array([inferred_type.distinct_values for inferred_type in inferred_types])
    table = pa.table({name: values.cast(pa.string())})
    are_all_text = all(inferred_type.is_text for inferred_type in inferred_types)
    parser = ColumnParser(options, NumberParser(options, ",", []), {})
    try:
        levels = parser.infer_table(table, {name} if is_categorical or are_all_text else set())[name]
    except ValueError as error:
        if are_all_text or is_categorical or isinstance(error, LevelCaseError):
            raise
        return None
    if not pa.types.is_large_string(levels.type) or (are_all_text and levels.equals(values)):
        return None
    return ColumnSpec("category", tuple(pc.unique(levels).drop_null().to_pylist()))


def merge_formats(file_formats: Iterable[Mapping[str, ColumnFormat]]) -> dict[str, ColumnFormat]:
    """Return the format of each column in the first of `file_formats` that decides most about it."""
    items = [item for formats in file_formats for item in formats.items()]
    items.sort(key=lambda item: -sum(map(bool, (item[1].decimal, item[1].unit, item[1].date_order))))
    return dict(reversed(items))
