"""Infers the schema and the classes of a whole table by merging those of its partitions."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from distributed import Client
from scipy import sparse
from sklearn.base import is_classifier

from hedgerow._base.estimator import Estimator
from hedgerow._base.out_of_fold import find_cross_fitted_kinds
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.containers import MAX_ROWS
from hedgerow._table.schema import ColumnSpec, EncodedTable, Schema
from hedgerow._table.tables import ConcatenatedTable, SparseTable, Table
from hedgerow._table.targets import Labels, read_labels, read_numbers, read_partition_weights
from hedgerow.dask._partitions import Partition, prefix_errors
from hedgerow.linear_model._base import BaseLinearModel


def get_warm_start_schema(estimator: Estimator) -> Schema | None:
    """Return the schema that the next fit of `estimator` keeps, or None if it infers one."""
    keeps_schema = getattr(estimator, "warm_start", False) and not isinstance(estimator, BaseLinearModel)
    return estimator._fitted.schema if keeps_schema and estimator._fitted is not None else None


@dataclass(frozen=True)
class PartitionReadOptions:
    """How an estimator interprets its X and y."""

    is_classification: bool
    categorical_features: Any
    keeps_declared_levels: bool  # whether a categorical dtype's unused levels are kept
    schema: Schema | None  # set if it is already known, so that it is not inferred

    @classmethod
    def from_estimator(cls, estimator: Estimator) -> Self:
        """Return the options of `estimator`. The warm start of an ensemble keeps its previous schema.

        But to recover out-of-fold scores it derives them again, which needs the levels that the fit discarded.
        """
        schema = get_warm_start_schema(estimator)
        if schema is not None and find_cross_fitted_kinds(schema):
            schema = None
        categorical_features, keeps_declared_levels = estimator._get_schema_options()
        return cls(
            is_classification=is_classifier(estimator),
            categorical_features=categorical_features,
            keeps_declared_levels=keeps_declared_levels,
            schema=schema,
        )


@dataclass(frozen=True, kw_only=True)
class _PartitionMetadata:
    """What a worker reports about one partition that has rows."""

    n_rows: int
    schema: Schema
    empty_columns: frozenset[int]  # the columns that have only missing values
    classes: list[Array]
    is_target_1d: bool


@dataclass(frozen=True)
class DatasetMetadata:
    """The properties of a whole table, with which any of its partitions can be encoded."""

    schema: Schema
    classes: list[Array]  # the sorted labels of each output; empty in regression
    partition_row_counts: list[int]  # of the partitions that have rows
    is_target_1d: bool

    @property
    def n_rows(self) -> int:
        return sum(self.partition_row_counts)

    def encode_features(self, X_partitions: list[Any]) -> EncodedTable:
        """Encode `X_partitions` as one table, without concatenating their arrays."""
        tables: list[Any] = [self.schema.encode(X)[0] for X in X_partitions]
        return EncodedTable(
            self.schema, ConcatenatedTable(tables, self.schema.n_columns), source_partitions=X_partitions
        )

    def encode_targets(self, y_partitions: list[Any]) -> Labels | Floats:
        """Encode and concatenate `y_partitions`, of which there may be none."""
        if self.classes:
            no_codes = np.zeros((len(self.classes), 0), np.int32)
            codes = [read_labels(y, len(y)).recode(self.classes).codes for y in y_partitions]
            return Labels(self.classes, np.hstack([no_codes, *codes]))
        outputs = np.hstack([read_numbers(y, len(y)) for y in y_partitions]) if y_partitions else np.zeros((1, 0))
        return outputs[0] if self.is_target_1d else outputs.T


class PartitionedDataset(NamedTuple):
    """A table's metadata and partitions. It is a tuple so that Dask resolves its futures when passing it to a task."""

    metadata: DatasetMetadata
    partitions: list[Partition]


def scan_partitions(client: Client, partitions: list[Partition], options: PartitionReadOptions) -> PartitionedDataset:
    """Validate every row of `partitions` on the workers. Return the merged metadata and the non-empty partitions."""
    results = client.gather(client.map(_scan_partition, partitions, options=options, pure=False))
    metadata_by_name: dict[str, _PartitionMetadata] = {
        partition.name: result for partition, result in zip(partitions, results, strict=True) if result
    }
    if not metadata_by_name:
        raise ValueError("X has 0 sample(s), in any partition, while a minimum of 1 is required.")
    all_metadata = list(metadata_by_name.values())
    row_counts = [metadata.n_rows for metadata in all_metadata]
    if sum(row_counts) > MAX_ROWS:
        raise ValueError(f"X has {sum(row_counts):,} samples, and the limit is {MAX_ROWS:,}.")
    classes_by_output = zip(*(metadata.classes for metadata in all_metadata), strict=True)
    merged = DatasetMetadata(
        schema=options.schema or _merge_schemas(metadata_by_name),
        classes=list(map(_merge_classes, classes_by_output)),
        partition_row_counts=row_counts,
        is_target_1d=all_metadata[0].is_target_1d,
    )
    return PartitionedDataset(merged, [partition for partition in partitions if partition.name in metadata_by_name])


def _scan_partition(partition: Partition, options: PartitionReadOptions) -> _PartitionMetadata | None:
    """Validate `partition` on its worker, and return its metadata, or None if it has no rows."""
    X = partition.X
    y = partition.y
    if sparse.issparse(X):
        raise TypeError("A fit on a cluster takes only dense chunks. Pass sparse data to the estimator's own fit.")
    n_rows = len(X)
    if not (n_rows or len(y)):
        return None
    with prefix_errors(partition.name):
        check_index_alignment(X, y=y, sample_weight=partition.weights, groups=partition.groups, time=partition.time)
        classes = []
        if options.is_classification:
            classes = read_labels(y, n_rows).classes
        else:
            read_numbers(y, n_rows)
        if partition.weights is not None:
            read_partition_weights(partition.weights, n_rows)
        if options.schema:
            schema = options.schema
            table = schema.encode(X)[0]
        else:
            schema, table = Schema.infer(X, options.categorical_features, options.keeps_declared_levels)
    return _PartitionMetadata(
        n_rows=n_rows,
        schema=schema,
        empty_columns=_find_empty_columns(table),
        classes=classes,
        is_target_1d=not hasattr(y, "shape") or len(y.shape) == 1,
    )


def _find_empty_columns(table: Table) -> frozenset[int]:
    """Return the indices of the columns of the dense `table` that have only missing values."""
    assert not isinstance(table, SparseTable)
    candidates = np.flatnonzero(np.isnan(table.read_rows(0, 1)[0])).tolist()
    return frozenset(index for index in candidates if np.isnan(table.read_columns(index, index + 1)).all())


def _merge_schemas(metadata_by_name: dict[str, _PartitionMetadata]) -> Schema:
    """Return the schema of the whole table, or raise an error that names two partitions that disagree."""
    first_name = next(iter(metadata_by_name))
    first_schema = metadata_by_name[first_name].schema
    for name, metadata in metadata_by_name.items():
        schema = metadata.schema
        if (schema.n_columns, schema.names) != (first_schema.n_columns, first_schema.names):
            unshared_labels = set(schema.labels) ^ set(first_schema.labels)
            difference = f"only one has {min(unshared_labels)!r}" if unshared_labels else "their order differs"
            raise ValueError(f"The columns of {name} are not those of {first_name}: {difference}.")

    column_specs = {}
    for index in sorted({index for metadata in metadata_by_name.values() for index in metadata.schema.column_specs}):
        # A partition in which the column has only missing values says nothing about its type.
        specs_by_name = {
            name: metadata.schema.get_column(index)
            for name, metadata in metadata_by_name.items()
            if index not in metadata.empty_columns
        }
        if specs_by_name:
            spec = _merge_column_specs(specs_by_name, first_schema.format_column_title(index))
        else:
            spec = first_schema.get_column(index)
        if spec != ColumnSpec("number"):
            column_specs[index] = spec
    empty_columns = frozenset.intersection(*(metadata.empty_columns for metadata in metadata_by_name.values()))
    return replace(first_schema, column_specs=column_specs, empty_columns=tuple(sorted(empty_columns)))


def _merge_column_specs(specs_by_name: dict[str, ColumnSpec], title: str) -> ColumnSpec:
    """Return the spec of the column `title`, with the union of the levels of its partitions' `specs_by_name`."""
    first_name, first_spec = next(iter(specs_by_name.items()))
    for name, spec in specs_by_name.items():
        if spec.content_description != first_spec.content_description or spec.kind != first_spec.kind:
            raise TypeError(
                f"{title} holds {_describe_column_type(first_spec)} in {first_name}, but {_describe_column_type(spec)} "
                f"in {name}. Give it the same type in all the partitions."
            )
        if spec.kind == "ordered" and spec != first_spec:
            raise ValueError(
                f"{title} is an ordered categorical, but its levels in {name} differ from those in {first_name}, so "
                "their order is unknown. Give it one categorical dtype that has all the levels."
            )
    if all(spec.levels == first_spec.levels for spec in specs_by_name.values()):
        return first_spec
    levels = {level for spec in specs_by_name.values() for level in spec.levels}
    return replace(first_spec, levels=tuple(sorted(levels, key=lambda level: (isinstance(level, str), level))))


def _describe_column_type(spec: ColumnSpec) -> str:
    return spec.content_description + {"category": " as levels", "ordered": " as ordered levels"}.get(spec.kind, "")


def _merge_classes(classes_by_partition: tuple[Array, ...]) -> Array:
    """Return the sorted union of one output's `classes_by_partition`."""
    # NumPy would convert numbers to strings if they were concatenated with strings.
    mixes_strings_and_numbers = len({classes.dtype.kind in "OUT" for classes in classes_by_partition}) > 1
    if mixes_strings_and_numbers:
        classes_by_partition = tuple(classes.astype(object) for classes in classes_by_partition)
    labels = np.concatenate(classes_by_partition)
    return read_labels(labels, len(labels)).classes[0]
