"""Converts derived features to JSON-compatible data and back. The keys are part of file format 2."""

import math
from typing import Any, get_args

import numpy as np

from hedgerow._serialization.validation import JsonDict, check_array, check_finite_array, check_int, require
from hedgerow._table.expressions import (
    OPERAND_COUNTS,
    ColumnValue,
    Constant,
    DerivedFeature,
    FeatureExpression,
    FeatureKind,
    LevelLookup,
    Operation,
    StepFunction,
    TermSum,
    sort_topologically,
)
from hedgerow._table.schema import Schema
from hedgerow._table.term_matching import MAX_TERM_COUNT, MAX_TERM_LENGTH, normalize_text

_SUBJECT = "a derived feature"
_MAX_DEPTH = 100  # expressions are traversed recursively
_MAX_POINTS = 2**31


def write_derived_features(features: tuple[DerivedFeature, ...]) -> JsonDict:
    """Return `features` as a list of expression nodes, which refer to earlier ones by index."""
    nodes = sort_topologically(features)
    index_by_id = {id(node): index for index, node in enumerate(nodes)}
    vocabularies = list(dict.fromkeys(node.terms for node in nodes if isinstance(node, TermSum)))
    return {
        "vocabularies": list(map(list, vocabularies)),
        "nodes": [
            _write_node(node, vocabularies) | {"operands": [index_by_id[id(operand)] for operand in node.operands]}
            for node in nodes
        ],
        "features": [
            {
                "name": feature.name,
                "kind": feature.kind,
                "node": index_by_id[id(feature.expression)],
                "shares": list(map(list, feature.shares)),
                "keys": np.array(feature.keys, np.int64),
                "levels": list(feature.levels),
                "is_ordered": feature.is_ordered,
            }
            for feature in features
        ],
    }


def _write_node(node: FeatureExpression, vocabularies: list[tuple[str, ...]]) -> JsonDict:
    match node:
        case Constant():
            return {"type": "constant", "value": node.value}
        case ColumnValue():
            return {"type": "column", "column": node.column}
        case LevelLookup():
            return {"type": "level_lookup", "column": node.column, "values": np.array(node.values, np.float64)}
        case TermSum():
            vocabulary = vocabularies.index(node.terms)
            points = np.array(node.points, np.int64)
            return {"type": "term_sum", "column": node.column, "vocabulary": vocabulary, "points": points}
        case StepFunction():
            return {"type": "step_function", "bounds": np.array(node.bounds), "values": np.array(node.values)}
    assert isinstance(node, Operation)
    return {"type": node.operator}


def read_derived_features(data: JsonDict, inputs: Schema) -> list[DerivedFeature]:
    """Return the validated features in `data`, which read the columns of `inputs`."""
    vocabularies = list(map(_read_vocabulary, data["vocabularies"]))
    nodes: list[FeatureExpression] = []
    depths: list[int] = []
    for item in data["nodes"]:
        indices = [check_int(index, 0, len(nodes) - 1, _SUBJECT) for index in item["operands"]]
        operands = tuple(nodes[index] for index in indices)
        nodes.append(_read_inner_node(item, operands) if operands else _read_leaf_node(item, inputs, vocabularies))
        depths.append(1 + max((depths[index] for index in indices), default=0))
    require(max(depths) <= _MAX_DEPTH, _SUBJECT)
    return [_read_feature(item, nodes, inputs) for item in data["features"]]


def _read_vocabulary(items: list[Any]) -> tuple[str, ...]:
    require(0 < len(set(items)) == len(items) <= MAX_TERM_COUNT, "a text feature's terms")
    for term in items:
        is_normalized = normalize_text(term) == f" {term} "
        require(is_normalized and term.strip() and len(term) <= MAX_TERM_LENGTH, "a text feature's terms")
    return tuple(items)


def _read_leaf_node(item: JsonDict, inputs: Schema, vocabularies: list[tuple[str, ...]]) -> FeatureExpression:
    if item["type"] == "constant":
        require(math.isfinite(item["value"]), _SUBJECT)
        return Constant(float(item["value"]))
    column = check_int(item["column"], 0, inputs.n_columns - 1, _SUBJECT)
    spec = inputs.get_column(column)
    if item["type"] == "column":
        require(not spec.has_levels, _SUBJECT)
        return ColumnValue(column)
    require(spec.has_levels, _SUBJECT)
    if item["type"] == "level_lookup":
        return LevelLookup(column, tuple(check_finite_array(item["values"], (len(spec.levels),), _SUBJECT).tolist()))
    require(item["type"] == "term_sum" and spec.content_description == "text", _SUBJECT)
    terms = vocabularies[check_int(item["vocabulary"], 0, len(vocabularies) - 1, _SUBJECT)]
    points = check_array(item["points"], np.int64, _SUBJECT)
    require(len(points) == len(terms) and ((points > -_MAX_POINTS) & (points < _MAX_POINTS)).all(), _SUBJECT)
    return TermSum(column, terms, tuple(points.tolist()))


def _read_inner_node(item: JsonDict, operands: tuple[FeatureExpression, ...]) -> FeatureExpression:
    require(not isinstance(operands[0], Constant), _SUBJECT)
    operator = item["type"]
    if operator == "step_function":
        bounds = check_finite_array(item["bounds"], (len(item["bounds"]),), _SUBJECT)
        values = check_finite_array(item["values"], (len(bounds) + 1,), _SUBJECT)
        require(len(operands) == 1 and len(bounds) and (np.diff(bounds) > 0).all(), _SUBJECT)
        return StepFunction(operands, tuple(bounds.tolist()), tuple(values.tolist()))
    require(len(operands) == OPERAND_COUNTS[operator] or (operator == "+" and len(operands) > 2), _SUBJECT)
    require(operator != "/" or operands[1] != Constant(0.0), _SUBJECT)
    return Operation(operator, operands)


def _read_feature(item: JsonDict, nodes: list[FeatureExpression], inputs: Schema) -> DerivedFeature:
    expression = nodes[check_int(item["node"], 0, len(nodes) - 1, _SUBJECT)]
    shares = tuple((check_int(column, 0, inputs.n_columns - 1, _SUBJECT), share) for column, share in item["shares"])
    keys = check_array(item["keys"], np.int64, _SUBJECT)
    levels = tuple(item["levels"])
    require(isinstance(item["name"], str) and item["kind"] in get_args(FeatureKind), _SUBJECT)
    require(all(share >= 0 for _, share in shares) and math.isclose(sum(share for _, share in shares), 1), _SUBJECT)
    require(len(keys) == len(levels) and (np.diff(keys) > 0).all() and set(map(type, levels)) <= {str, int}, _SUBJECT)
    feature = DerivedFeature(
        item["name"], item["kind"], expression, shares, tuple(keys.tolist()), levels, bool(item["is_ordered"])
    )
    leaves = [node for node in sort_topologically([feature]) if isinstance(node, ColumnValue | LevelLookup | TermSum)]
    require(sorted({leaf.column for leaf in leaves}) == sorted(feature.source_columns), _SUBJECT)
    return feature
