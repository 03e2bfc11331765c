"""The columns of a bagged tree: some of the input columns, and the derived features that read only those."""

from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._table.expressions import (
    ColumnValue,
    DerivedFeature,
    FeatureExpression,
    LevelLookup,
    TermSum,
    sort_topologically,
)
from hedgerow._table.schema import Schema
from hedgerow.tree._model import TreeModel


def append_derived_columns(schema: Schema, input_columns: Array) -> Array:
    """Return `input_columns`, followed by the derived features of `schema` that read no other column."""
    if not schema.derived_features:
        return input_columns
    available_columns = set(input_columns.tolist())
    derived_columns = [
        column
        for column, feature in enumerate(schema.derived_features, schema.inputs.n_columns)
        if available_columns.issuperset(feature.source_columns)
    ]
    return np.append(input_columns, np.array(derived_columns, input_columns.dtype))


def restrict_tree_model(member: TreeModel, input_columns: Array) -> TreeModel:
    """Return `member` as a model of a table that has only its `input_columns`, as scikit-learn's bagged members are."""
    schema = member.schema
    tree = member.trees[0]
    columns = append_derived_columns(schema, input_columns)
    new_indices = np.zeros(schema.n_columns, np.int32)
    new_indices[columns] = np.arange(len(columns))
    splits = tree.splits.copy()
    splits["column"] = new_indices[splits["column"]]
    surrogates = tree.surrogates.copy()
    surrogates["column"] = new_indices[surrogates["column"]]
    features = [schema.derived_features[column - schema.inputs.n_columns] for column in columns[len(input_columns) :]]
    new_schema = _restrict_inputs(schema, input_columns).with_derived_features(_reindex_features(features, new_indices))
    return replace(member, schema=new_schema, trees=[replace(tree, splits=splits, surrogates=surrogates)])


def _restrict_inputs(schema: Schema, input_columns: Array) -> Schema:
    """Return the schema of a table that has only these `input_columns` of `schema`."""
    names = tuple(schema.labels[input_columns]) if schema.names else None
    if names and len(set(names)) < len(names):  # a column was drawn twice
        names = None
    column_specs = {
        index: schema.column_specs[column]
        for index, column in enumerate(input_columns.tolist())
        if column in schema.column_specs
    }
    return Schema(len(input_columns), names, False, column_specs)


def _reindex_features(features: list[DerivedFeature], new_indices: Array) -> list[DerivedFeature]:
    """Return copies of `features` that read column ``new_indices[i]`` in place of column i."""
    new_node_by_id: dict[int, FeatureExpression] = {}
    for node in sort_topologically(features):
        new_node: Any = node
        if isinstance(node, ColumnValue | LevelLookup | TermSum):
            new_node = replace(node, column=int(new_indices[node.column]))
        elif node.operands:
            new_node = replace(new_node, operands=tuple(new_node_by_id[id(operand)] for operand in node.operands))
        new_node_by_id[id(node)] = new_node
    return [
        replace(
            feature,
            expression=new_node_by_id[id(feature.expression)],
            shares=tuple((int(new_indices[column]), share) for column, share in feature.shares),
        )
        for feature in features
    ]
