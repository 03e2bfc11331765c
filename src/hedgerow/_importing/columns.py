"""Builds the schema of an imported model, from what its source records and from the user's optional sample of X."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from hedgerow._importing.errors import ModelImportError
from hedgerow._table.column_reader import ColumnData, ColumnKind, normalize_level, read_column
from hedgerow._table.raw_features import RawFeatures
from hedgerow._table.schema import ColumnSpec, Schema

SAMPLE_ADVICE = "Call hedgerow.import_model(source, X) with the training table, and save the result."


@dataclass(frozen=True)
class ColumnSample:
    """The columns of the `X` that was passed to `import_model`."""

    column_count: int
    names: tuple[str, ...] | None
    columns: list[ColumnData]  # empty for a sparse matrix

    @classmethod
    def from_input(cls, X: Any) -> Self:
        features = RawFeatures.from_input(X)
        names = None if features.names is None else tuple(map(str, features.names))
        raw_columns = [] if features.is_sparse else features.get_columns()
        columns = [read_column(column, f"Column {index} of X") for index, column in enumerate(raw_columns)]
        return cls(features.shape[1], names, columns)

    def check_header(self, column_count: int, names: Sequence[str] | None) -> None:
        """Raise unless these are a model's `column_count` columns, in the order of its `names` if both have names."""
        if self.column_count != column_count:
            raise ModelImportError(f"it has {column_count} columns, but X has {self.column_count}.")
        if names is None or self.names is None:
            return
        for index, (actual, expected) in enumerate(zip(self.names, names, strict=True)):
            if expected not in (actual, actual.replace(" ", "_")):  # LightGBM replaces spaces
                raise ModelImportError(f"its column {index} is {expected!r}, but that of X is {actual!r}.")


def make_column_spec(levels: Iterable[Any], kind: ColumnKind = "category") -> ColumnSpec:
    """Return the type of a column whose level codes are the indices of `levels`."""
    return ColumnSpec(kind, tuple(map(normalize_level, levels)))


def make_schema(
    column_count: int, names: Sequence[str] | None, column_specs: dict[int, ColumnSpec], sample: ColumnSample | None
) -> Schema:
    """Return the schema of the source's columns. A `sample` adds its own names, and marks the boolean columns."""
    if sample is not None:
        sample.check_header(column_count, names)
        names = sample.names or names
        boolean_columns = [index for index, data in enumerate(sample.columns) if data.kind == "boolean"]
        column_specs = dict.fromkeys(boolean_columns, ColumnSpec("boolean", (False, True))) | column_specs
    if names is None:
        return Schema(column_count, column_specs=column_specs)
    has_default_frame_names = all(name == str(index) for index, name in enumerate(names))
    return Schema(column_count, tuple(map(str, names)), not has_default_frame_names, column_specs)
