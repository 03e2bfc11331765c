"""Lowers a model's derived features to the IR, and registers them as further inputs of the backend."""

from collections import Counter

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._table.expressions import (
    ColumnValue,
    Constant,
    FeatureExpression,
    LevelLookup,
    Operation,
    StepFunction,
    TermSum,
    group_term_sums,
    sort_topologically,
)
from hedgerow._table.schema import Schema
from hedgerow.export._ir import Backend, Expression, Operand


def lower_derived_features(schema: Schema, backend: Backend, input_columns: Array) -> Array:
    """Emit the derived features of `schema`, whose input columns are `input_columns` of the backend's input.

    Return the backend's input index for every column of `schema`.
    """
    nodes = sort_topologically(schema.derived_features)
    use_counts = Counter(id(operand) for node in nodes for operand in node.operands)
    lowered_by_id = _lower_term_sums(nodes, backend, input_columns)
    for node in nodes:
        if isinstance(node, TermSum):
            continue
        operands = [lowered_by_id[id(operand)] for operand in node.operands]
        lowered = _lower_node(node, operands, schema, backend, input_columns)
        if isinstance(lowered, Expression) and use_counts[id(node)] > 1:
            lowered = backend.materialize(lowered)
        lowered_by_id[id(node)] = lowered
    derived_inputs = [
        backend.add_input(_to_expression(lowered_by_id[id(feature.expression)]), feature.keys)
        for feature in schema.derived_features
    ]
    return np.array([*input_columns, *derived_inputs], np.intp)


def _lower_term_sums(nodes: list[FeatureExpression], backend: Backend, input_columns: Array) -> dict[int, Operand]:
    """Return the IR of each `TermSum` in `nodes`, by its id."""
    lowered_by_id: dict[int, Operand] = {}
    for (column, terms), sums in group_term_sums(nodes).items():
        points = np.array([node.points for node in sums], np.int64)
        expressions = backend.sum_term_points(int(input_columns[column]), terms, points)
        lowered_by_id.update(zip(map(id, sums), expressions, strict=True))
    return lowered_by_id


def _lower_node(
    node: FeatureExpression, operands: list[Operand], schema: Schema, backend: Backend, input_columns: Array
) -> Operand:
    """Return the IR of `node`, given that of its `operands`."""
    match node:
        case Constant():
            return node.value
        case ColumnValue():
            return backend.read_number(int(input_columns[node.column]), schema.get_column(node.column))
        case LevelLookup():
            return backend.look_up_level(int(input_columns[node.column]), schema.get_column(node.column), node.values)
    first = _to_expression(operands[0])
    if isinstance(node, StepFunction):
        return backend.build_step_function(backend.materialize(first), node.bounds, node.values)
    assert isinstance(node, Operation)
    second = operands[-1]
    match node.operator:
        case "+":
            return backend.build_sum([first, *operands[1:]])
        case "/" if isinstance(second, Expression):
            return first / backend.apply_operator("missing_if_zero", second)
        case "at_least":
            first = backend.materialize(first)
            return backend.build_case([(backend.apply_operator(">", second, first), second)], first)
        case "at_most":
            first = backend.materialize(first)
            return backend.build_case([(first > second, second)], first)
    return backend.apply_operator(node.operator, *operands)


def _to_expression(operand: Operand) -> Expression:
    """Return `operand`, which is never a constant where this is called. Loading a model checks that too."""
    assert isinstance(operand, Expression)
    return operand
