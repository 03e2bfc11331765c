"""Converts a schema to JSON-compatible data and back. The keys are part of the file format."""

from dataclasses import replace
from typing import get_args

from hedgerow._serialization.derived_features import read_derived_features, write_derived_features
from hedgerow._serialization.validation import JsonDict, check_int, require
from hedgerow._table.column_reader import ColumnKind
from hedgerow._table.containers import MAX_COLUMNS
from hedgerow._table.schema import ColumnSpec, Schema


def write_schema(schema: Schema) -> JsonDict:
    """Return `schema` as JSON-compatible data. Only the columns that are not numeric are listed."""
    derived_features = schema.derived_features
    schema = schema.inputs
    column_specs = [
        {"position": index, "kind": column.kind, "levels": list(column.levels), "time_zone": column.time_zone}
        for index, column in schema.column_specs.items()
    ]
    names = None if schema.names is None else list(schema.names)
    data: JsonDict = {
        "n_columns": schema.n_columns,
        "names": names,
        "names_are_text": schema.has_string_names,
        "special": column_specs,
    }
    if schema.empty_columns:
        data["empty_columns"] = list(schema.empty_columns)
    if schema.offset_columns:
        data["offset_columns"] = {column.parameter: column.index for column in schema.offset_columns}
    if schema.absent_is_missing:
        data["absent_is_missing"] = True
    if derived_features:
        data["derived_features"] = write_derived_features(derived_features)
    return data


def read_schema(data: JsonDict) -> Schema:
    """Return the validated schema in `data`."""
    n_columns = check_int(data["n_columns"], 1, MAX_COLUMNS, "the number of columns")
    names = data["names"]
    if names is not None:
        require(set(map(type, names)) == {str} and len(set(names)) == len(names) == n_columns, "a column's name")
    require(data["names_are_text"] in {False, names is not None}, "a column's name")
    column_specs = {}
    for item in data["special"]:
        column = ColumnSpec(item["kind"], tuple(item["levels"]), item["time_zone"])
        require(
            column.kind in set(get_args(ColumnKind)) and (column.has_levels or not column.levels), "a column's kind"
        )
        require(column.kind != "boolean" or column.levels == (False, True), "a column's kind")
        require(column.time_zone is None or isinstance(column.time_zone, str), "a time zone")
        require(len(set(column.levels)) == len(column.levels), "a level")
        column_specs[check_int(item["position"], 0, n_columns - 1, "a column's position")] = column
    empty_columns = tuple(
        check_int(index, 0, n_columns - 1, "an empty column's index") for index in data.get("empty_columns", ())
    )
    inputs = Schema(
        n_columns, None if names is None else tuple(names), data["names_are_text"], column_specs, empty_columns
    )
    if data.get("absent_is_missing"):
        inputs = replace(inputs, absent_is_missing=True)
    if "offset_columns" in data:
        indices = data["offset_columns"]
        require(indices and indices.keys() <= {"exposure_column", "offset_column"}, "an offset column")
        inputs = inputs.with_offset_columns(indices.get("exposure_column"), indices.get("offset_column"))
    if "derived_features" not in data:
        return inputs
    return inputs.with_derived_features(read_derived_features(data["derived_features"], inputs))
