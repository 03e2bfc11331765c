"""What the reader decided about a file. A model keeps it in its origin, so that later files are read the same way."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from hedgerow._base.estimator import Estimator, get_fitted_model

WHOLE_FILE = ""  # the key of the file's own format, which is the default for its columns


@dataclass(frozen=True)
class ColumnFormat:
    """How a column's values are written. An empty field is undecided, except that an empty `unit` means none."""

    decimal: str = ""
    unit: str = ""
    date_order: str = ""  # the name of a layout, such as "the day first"
    date_formats: tuple[str, ...] = ()  # from the `date_format` option
    description: str = ""  # for the user; empty if the values needed no decision


@dataclass(frozen=True)
class TrainingFormat:
    """What is known about the training data when a file is opened. The default is nothing."""

    formats: Mapping[str, ColumnFormat] = field(default_factory=dict)  # by column name, or `WHOLE_FILE`
    feature_names: tuple[str, ...] = ()
    names_by_column_count: Mapping[int, list[str]] = field(default_factory=dict)  # if it had no header

    @classmethod
    def from_model(cls, model: Estimator) -> Self:
        feature_names = tuple(get_fitted_model(model, "like").schema.inputs.names or ())
        formats = {
            name: ColumnFormat(**fields | {"date_formats": tuple(fields["date_formats"])})
            for name, fields in model._origin.get("formats", {}).items()
        }
        all_names = model._origin.get("generated_names", [])
        names_without_target = [name for name in all_names if name != model._origin.get("target")]
        name_lists = [list(feature_names), names_without_target, all_names] if all_names else []
        return cls(formats, feature_names, {len(names): names for names in name_lists})


def make_origin(formats: Mapping[str, ColumnFormat], generated_names: list[str], target: str | None) -> dict[str, Any]:
    """Return what a model records of a training file, as JSON values. Empty entries are omitted."""
    fields_by_name = {name: vars(column_format) for name, column_format in formats.items()}
    origin = {"target": target, "formats": fields_by_name, "generated_names": generated_names}
    return {key: value for key, value in origin.items() if value}
