"""Assigns the columns of a training file to their roles: features, target, weights, exposure, offset, groups, time."""

import argparse
import contextlib
import shlex
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from hedgerow._cli.inputs import read_weight_column
from hedgerow._cli.offsets import OFFSET_ROLES, check_offset_values
from hedgerow._io.data_file import DataFile, RowBatch
from hedgerow._io.tables import check_no_totals_row, infer_features
from hedgerow._jit.typing import Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import ColumnSpec

# These may refer to columns by index, so no column is excluded if one of them is set.
_PER_COLUMN_PARAMETERS = ("categorical_features", "monotonic_cst", "interaction_cst")


@dataclass(frozen=True, kw_only=True)
class TrainingColumns:
    """The typed columns of one file, in the roles that the options give them."""

    X: Any  # an Arrow table, or a sparse matrix for svmlight
    y: pa.ChunkedArray
    sample_weight: Floats | None
    target_name: str
    requested_task: str | None
    categorical_features: list[str] | None
    required_features: set[str]  # the columns that --keep and --categorical name
    split_columns: dict[str, pa.ChunkedArray]  # the `groups` and `time` arguments of a fit
    offset_names: dict[str, str]  # the columns of `X` that are not features, by "exposure" or "offset"

    @classmethod
    def from_batch(
        cls, file: DataFile, batch: RowBatch, options: argparse.Namespace, column_specs: dict[str, ColumnSpec]
    ) -> Self:
        """Read `batch` of `file`. The columns in `column_specs` have those types, and the others' are inferred."""
        if options.target is None and not file.is_sparse:
            raise ValueError("Name the column to predict, with --target.")
        target_name = file.find_column(options.target or file.column_names[0])
        name_by_role = {
            role: file.find_column(name) for role in ("weight", "groups", "time") if (name := getattr(options, role))
        }
        if target_name in name_by_role.values():
            raise ValueError(f"The target {target_name!r} cannot also be the weight, the groups or the time.")
        dropped_names = set(map(file.find_column, options.drop))
        categorical_names = set(map(file.find_column, options.categorical))
        kept_names = set(map(file.find_column, options.keep))
        non_features = {target_name, *dropped_names, *name_by_role.values()}
        if conflicts := kept_names & non_features:
            raise ValueError(f"--keep {min(conflicts)} makes a feature of a column that another option excludes.")
        offset_names = _find_offset_columns(file, options, non_features | categorical_names | kept_names)
        column_specs = column_specs | dict.fromkeys(offset_names.values(), ColumnSpec("number"))

        requested_task = "classification" if target_name in categorical_names else options.task
        X = infer_features(file, batch, non_features, categorical_names, column_specs)
        if requested_task == "regression" or target_name in column_specs:
            y = file.read_column_as(batch, target_name, column_specs.get(target_name, ColumnSpec("number")))
        else:
            y = file.read_target(batch, target_name, requested_task == "classification")
        check_no_totals_row(file, X, y)
        check_offset_values(X, offset_names)
        categorical_features = [] if file.is_sparse else [name for name in X.column_names if name in categorical_names]
        return cls(
            X=X,
            y=y,
            sample_weight=read_weight_column(file, batch, options.weight),
            target_name=target_name,
            requested_task=requested_task,
            categorical_features=categorical_features or None,
            required_features=kept_names | categorical_names,
            split_columns={
                role: _read_split_column(file, batch, name, role)
                for role, name in name_by_role.items()
                if role != "weight"
            },
            offset_names=offset_names,
        )

    @property
    def offset_params(self) -> dict[str, Any]:
        """The `exposure_column` and `offset_column` parameters of an estimator."""
        return {f"{role}_column": self.offset_names.get(role) for role in OFFSET_ROLES}

    def extract_offsets(self, dataset: Dataset) -> Dataset:
        """Return `dataset`, which encodes these columns, with zeros in the exposure and the offset.

        Those columns are then not taken for row identifiers or leaks, and do not affect the inferred groups.
        """
        schema = dataset.schema.with_offset_columns(**self.offset_params)
        return replace(dataset, schema=schema).extract_offsets(log_link_power=None)

    def select_excluded(self, identifiers: list[str], options: argparse.Namespace) -> list[str]:
        """Return those of `identifiers` that `options` do not require, unless they are all of the features."""
        parameter_names = [assignment.partition("=")[0] for assignment in getattr(options, "set", ())]
        if any(name.endswith(_PER_COLUMN_PARAMETERS) for name in parameter_names):
            return []
        excluded = [name for name in identifiers if name not in self.required_features]
        return excluded if len(excluded) < self.X.shape[1] - len(self.offset_names) else []


def format_exclusion(name: str) -> str:
    """Return the message that the column `name` is not used as a feature."""
    return f"Excluded column {name!r}, which looks like a row ID. To use it, add --keep {shlex.quote(name)}."


def _find_offset_columns(file: DataFile, options: argparse.Namespace, used_names: set[str]) -> dict[str, str]:
    """Return the column of `file` that `options` give each of `OFFSET_ROLES`. It must not be in `used_names`."""
    name_by_role: dict[str, str] = {}
    for role in OFFSET_ROLES:
        if not (requested_name := getattr(options, role)):
            continue
        if file.is_sparse:
            raise ValueError(f"--{role} needs named columns, which an svmlight file does not have.")
        name = file.find_column(requested_name)
        if name in used_names or name in name_by_role.values():
            raise ValueError(f"--{role} {name} names a column that another option also names. Give it one role.")
        name_by_role[role] = name
    return name_by_role


def _read_split_column(file: DataFile, batch: RowBatch, name: str, role: str) -> pa.ChunkedArray:
    """Read the column `name` for the `role` of "groups" or "time"."""
    values = file.read_column(batch, name, is_categorical=role == "groups")
    if role == "time" and pa.types.is_large_string(values.type):
        with contextlib.suppress(ValueError):  # a month such as 01 is inferred to be a text code
            return file.read_column_as(batch, name, ColumnSpec("number"))
    return values
