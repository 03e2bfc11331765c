"""The rows that a learner is given: encoded features, targets, weights and the constraints on their splits."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.communicator import LOCAL, Communicator
from hedgerow._parallel.reductions import compute_group_sums
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.offsets import check_logarithmic_offsets, clear_columns
from hedgerow._table.schema import Schema
from hedgerow._table.split_constraints import NO_CONSTRAINTS, SplitConstraints
from hedgerow._table.tables import Table, select_columns, take_rows
from hedgerow._table.targets import (
    Labels,
    apply_class_weights,
    compute_class_weights,
    match_classes,
    read_labels,
    read_numbers,
    read_weights,
)

UNKNOWN_CLASS = -1
_MAX_NUMERIC_TARGET_COUNT = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """Validated rows. In a distributed fit, these are one process's rows and `communicator` reaches the others."""

    schema: Schema
    table: Table
    classes: list[Array]  # the sorted labels of each output; empty in regression
    targets: Array  # (n_outputs, n_rows): float64 values, or int32 indices into `classes`
    sample_weight: Floats  # as passed to `fit`
    weights: Floats  # `sample_weight` times the class weights. A row of weight 0 is excluded
    offsets: Floats | None = None  # what the schema's `offset_columns` add to each row's raw prediction
    log_link_power: float | None = None  # if the offsets are under a log link, the Tweedie power of the loss
    constraints: SplitConstraints = NO_CONSTRAINTS
    communicator: Communicator = LOCAL
    n_jobs: int | None = 1  # for the work on these rows that precedes the learner

    @classmethod
    def from_table(
        cls,
        schema: Schema,
        table: Table,
        y: Any,
        sample_weight: Any = None,
        *,
        is_classification: bool,
        classes: list[Array] | None = None,
        class_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        communicator: Communicator = LOCAL,
        n_jobs: int | None = 1,
    ) -> Self:
        """Validate `y`, `sample_weight`, `groups` and `time` for the rows of `table`, which `schema` has encoded.

        `classes` are those of a previous fit, if there is one. A label that is not among them is rejected.
        """
        row_count = table.shape[0]
        constraints = SplitConstraints.from_arguments(groups, time, row_count, communicator)
        sample_weight = read_weights(sample_weight, row_count, communicator, n_jobs)
        weights = sample_weight
        if is_classification:
            labels = read_labels(y, row_count, n_jobs)
            if classes and len(classes) == len(labels.classes):
                labels = labels.recode(classes)
            weights = apply_class_weights(class_weight, labels, sample_weight, communicator)
        return cls(
            schema=schema,
            table=table,
            classes=labels.classes if is_classification else [],
            targets=labels.codes if is_classification else read_numbers(y, row_count, "y", n_jobs),
            sample_weight=sample_weight,
            weights=weights,
            constraints=constraints,
            communicator=communicator,
            n_jobs=n_jobs,
        )

    @classmethod
    def from_new_rows(
        cls,
        schema: Schema,
        classes: list[Array],
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        estimator_name: str,
        communicator: Communicator = LOCAL,
    ) -> Self:
        """Encode `X` and `y` with the `schema` and `classes` of a model of one output.

        A label that is not among `classes` becomes UNKNOWN_CLASS. `estimator_name` is for error messages.
        """
        check_index_alignment(X, y=y, sample_weight=sample_weight)
        table, _ = schema.encode(X, estimator_name)
        dataset = cls.from_table(
            schema, table, y, sample_weight, is_classification=bool(classes), communicator=communicator
        )
        if dataset.output_count > 1:
            raise ValueError(f"y must have one column, but it has {dataset.output_count}.")
        if not classes:
            return dataset
        class_indices = match_classes(dataset.classes[0], classes[0]).astype(np.int32)
        return replace(dataset, classes=classes, targets=class_indices[dataset.targets])

    @property
    def row_count(self) -> int:
        return self.table.shape[0]

    @property
    def output_count(self) -> int:
        return len(self.targets)

    @property
    def y(self) -> Array:
        """The first output's values or class indices."""
        return self.targets[0]

    @property
    def target(self) -> Labels | Floats:
        """The labels with their classes or, in regression, the values."""
        return Labels(self.classes, self.targets) if self.classes else self.targets

    def list_numeric_targets(self) -> dict[str, Array]:
        """Return, by name, a few numbers for each row whose means say what the rows predict.

        They are the first outputs' values, or indicators of the first output's most frequent classes.
        """
        if not self.classes:
            return {f"output {index}": y for index, y in enumerate(self.targets[:_MAX_NUMERIC_TARGET_COUNT])}
        classes = self.classes[0]
        if len(classes) <= 2:
            return {str(classes[-1]): self.y}
        class_weights = compute_group_sums(self.weights, self.y, len(classes), self.communicator)
        frequent_classes = np.argsort(-class_weights, kind="stable")[:_MAX_NUMERIC_TARGET_COUNT]
        return {str(classes[index]): (self.y == index).astype(np.float64) for index in frequent_classes}

    def without_derived_features(self) -> Self:
        """Return the same rows with only their input columns."""
        if not self.schema.derived_features:
            return self
        inputs = self.schema.inputs
        return replace(self, schema=inputs, table=select_columns(self.table, range(inputs.n_columns)))

    def extract_offsets(self, log_link_power: float | None) -> Self:
        """Return the same rows with their `offsets`, and with zeros in the columns that those come from."""
        if not self.schema.offset_columns:
            return self
        if self.output_count > 1 or any(len(classes) > 2 for classes in self.classes):
            parameter = self.schema.offset_columns[0].parameter
            raise ValueError(f"{parameter} needs a y of one column, with numbers or with two classes.")
        offsets = self.schema.compute_offsets(self.table, self.communicator)
        if log_link_power is not None and offsets is not None:
            check_logarithmic_offsets(offsets, self.communicator)
        table = clear_columns(self.table, self.schema.offset_indices)
        return replace(self, table=table, offsets=offsets, log_link_power=log_link_power)

    def absorb_offsets(self) -> Self:
        """Return rows with no `offsets`, whose regression targets and weights give the same loss as these do.

        Under a log link with Tweedie power p, the target is divided by exp(offset) to give a rate, and its weight is
        multiplied by exp(offset)^(2 - p). Otherwise the offset is subtracted. Class labels cannot absorb an offset.
        """
        if self.offsets is None or self.classes:
            return self
        if self.log_link_power is None:
            return replace(self, targets=self.targets - self.offsets, offsets=None)
        weights = self.weights * np.exp((2 - self.log_link_power) * self.offsets)
        return replace(self, targets=self.targets * np.exp(-self.offsets), weights=weights, offsets=None)

    def compute_class_weights(self) -> Floats:
        """Return the factor by which `weights` exceeds `sample_weight` in each class of the first output."""
        return compute_class_weights(self.y, len(self.classes[0]), self.sample_weight, self.weights, self.communicator)

    def with_class_weights_of(self, training: Dataset) -> Self:
        """Return these validation rows with the class weights of `training`. An unknown class has weight 1.

        "balanced" depends on the class frequencies, so it must not be computed again from other rows.
        """
        if training.weights is training.sample_weight:
            return self
        class_weights = np.append(training.compute_class_weights(), 1.0)
        return self.with_weights(self.sample_weight * class_weights[self.y])

    def with_weights(self, weights: Floats) -> Self:
        """Return the same rows with other final `weights`."""
        return replace(self, weights=weights)

    def resolve_constraints(self) -> Self:
        """Return the same rows with their inferred groups, unless groups were given. Call it before splitting them."""
        table = self.without_derived_features().table  # derived values would make rows look more alike than they are
        constraints = self.constraints.resolve(table, self.y, self.weights, self.communicator, self.n_jobs)
        return replace(self, constraints=constraints)

    def take_rows(self, rows: Array) -> Self:
        """Return a copy of `rows` alone."""
        return replace(
            self,
            table=take_rows(self.table, rows),
            targets=self.targets[:, rows],
            sample_weight=self.sample_weight[rows],
            weights=self.weights[rows],
            offsets=None if self.offsets is None else self.offsets[rows],
            constraints=self.constraints.take_rows(rows),
        )
