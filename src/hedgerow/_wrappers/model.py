"""The fitted model of a wrapper: the columns and classes of the estimators in it, taken together."""

from dataclasses import dataclass, replace
from typing import Any, Self

from sklearn.base import is_classifier

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array
from hedgerow._table.schema import ColumnSpec, Schema
from hedgerow.ensemble._blend_model import add_member_features


@dataclass(frozen=True, eq=False, kw_only=True)
class WrapperModel:
    """Each of `base_estimators` encodes the user's columns with its own schema, so none reads a table of `schema`."""

    schema: Schema
    classes: list[Array]
    wrapper: Any
    base_estimators: list[Estimator]

    @classmethod
    def from_wrapper(cls, wrapper: Any, caller: str) -> Self:
        """Return the model of the fitted `wrapper`. If it is unsupported, raise a TypeError that names `caller`."""
        from hedgerow._wrappers.structure import list_base_estimators

        base_estimators = list_base_estimators(wrapper, caller)
        schemas = [estimator._model.schema for estimator in base_estimators]
        schema = add_member_features(_merge_inputs([schema.inputs for schema in schemas]), schemas)
        classes = [wrapper.classes_] if is_classifier(wrapper) else []
        return cls(schema=schema, classes=classes, wrapper=wrapper, base_estimators=base_estimators)


def _merge_inputs(schemas: list[Schema]) -> Schema:
    """Return a schema that keeps every value that one of `schemas` distinguishes.

    They may be from different folds, so a level or a whole column may be absent from some.
    """
    first = schemas[0]
    if any((schema.n_columns, schema.names) != (first.n_columns, first.names) for schema in schemas):
        raise ValueError("The estimators in a wrapper must be fitted on the same columns, in the same order.")
    empty_columns_by_schema = [(schema, set(schema.empty_columns)) for schema in schemas]
    column_specs = {}
    for index in sorted({index for schema in schemas for index in schema.column_specs}):
        specs = [schema.get_column(index) for schema, empty in empty_columns_by_schema if index not in empty]
        spec = _merge_column_specs(specs or [first.get_column(index)], first.format_column_title(index))
        if spec.kind != "number":
            column_specs[index] = spec
    empty_columns = set.intersection(*(empty for _, empty in empty_columns_by_schema))
    return replace(first, column_specs=column_specs, empty_columns=tuple(sorted(empty_columns)), offset_columns=())


def _merge_column_specs(specs: list[ColumnSpec], title: str) -> ColumnSpec:
    """Return one of `specs` that reads numbers, or else a spec with all their levels. `title` is for errors."""
    descriptions = {spec.content_description for spec in specs}
    if len(descriptions) > 1 and descriptions != {"numbers", "booleans"}:
        raise ValueError(f"{title} has different types in the estimators of a wrapper: {sorted(descriptions)}.")
    for spec in specs:
        if not spec.has_levels:
            return spec
    if len(set(specs)) == 1:
        return specs[0]
    return ColumnSpec("category", tuple(sorted({level for spec in specs for level in spec.levels})))
