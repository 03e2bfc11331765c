"""The fitted model of a blend: a weighted mean of the predictions of fitted estimators."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.expressions import ColumnValue, DerivedFeature, LevelLookup, sort_topologically
from hedgerow._table.schema import ColumnSpec, Schema


@dataclass(frozen=True, eq=False, kw_only=True)
class BlendModel:
    """Each of `members` encodes the user's columns with its own schema, so no member reads a table of `schema`."""

    schema: Schema  # what the members read and derive, taken together
    classes: list[Array]
    names: list[str]
    members: list[Estimator]
    weights: Floats  # positive, with a sum of 1

    @classmethod
    def from_members(cls, names: list[str], members: list[Estimator], weights: Floats) -> Self:
        """Return the blend of `members`, which were fitted on the same columns and have the same classes."""
        schema = _merge_schemas([member._model.schema for member in members])
        return cls(schema=schema, classes=members[0]._model.classes, names=names, members=members, weights=weights)

    def list_members(self, n_jobs: int | None) -> list[Estimator]:
        """Return shallow copies of `members` that use `n_jobs` threads, or `members` if `n_jobs` is None."""
        if n_jobs is None:
            return self.members
        members = [copy.copy(member) for member in self.members]
        for member in members:
            replace_n_jobs(member, n_jobs)
        return members

    def predict_values(self, X: Any, n_jobs: int | None) -> Floats:
        """Return the blended class probabilities of `X` or, in regression, the blended predictions."""
        members = self.list_members(n_jobs)
        values = [member.predict_proba(X) if self.classes else member.predict(X).ravel() for member in members]
        return compute_weighted_sum(values, self.weights)


def compute_weighted_sum(arrays: Sequence[Floats], weights: Floats) -> Floats:
    """Return the sum of `arrays` times their `weights`, in float64. It adds from left to right, as the exports do."""
    total = np.zeros(arrays[0].shape)
    for array, weight in zip(arrays, weights, strict=True):
        total += weight * array
    return total


def replace_n_jobs(estimator: Estimator, n_jobs: int | None) -> None:
    """Set the parameter `n_jobs` of `estimator`, if it has that parameter."""
    if hasattr(estimator, "n_jobs"):
        estimator.n_jobs = n_jobs


def _merge_schemas(schemas: list[Schema]) -> Schema:
    """Return a schema whose input columns keep every value that one of `schemas` distinguishes."""
    inputs = schemas[0].inputs
    column_specs = {
        index: _choose_most_general([schema.get_column(index) for schema in schemas]) for index in inputs.column_specs
    }
    column_specs = {index: spec for index, spec in column_specs.items() if spec.kind != "number"}
    # A column that one member uses as a feature is a feature of the blend.
    offsets = tuple(item for item in inputs.offset_columns if all(item in schema.offset_columns for schema in schemas))
    inputs = replace(inputs, column_specs=column_specs, offset_columns=offsets)
    return add_member_features(inputs, schemas)


def add_member_features(inputs: Schema, schemas: list[Schema]) -> Schema:
    """Return `inputs` with the derived features of the members' `schemas`.

    It has one derived feature of each name, which tells file readers and exports which columns are read as free text.
    A feature is omitted if its member encodes one of its inputs differently, as it would be invalid in this schema.
    """
    features_by_name = {
        feature.name: feature
        for schema in schemas
        for feature in schema.derived_features
        if all(schema.get_column(column) == inputs.get_column(column) for column in _list_encoded_columns(feature))
    }
    return inputs.with_derived_features(list(features_by_name.values()))


def _list_encoded_columns(feature: DerivedFeature) -> list[int]:
    """Return the input columns whose numbers or level codes `feature` reads."""
    return [node.column for node in sort_topologically([feature]) if isinstance(node, ColumnValue | LevelLookup)]


def _choose_most_general(specs: list[ColumnSpec]) -> ColumnSpec:
    """Return one of `specs` that reads numbers or, if there is none, the one with the most levels."""
    return max(specs, key=lambda spec: (not spec.has_levels, len(spec.levels)))
