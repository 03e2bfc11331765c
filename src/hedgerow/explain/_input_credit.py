"""Divides the SHAP value of each derived feature among its input columns.

Most features are divided by their fixed `shares`. A linear score is a sum of centered terms t_j, one for each column.
In a given row they have different signs, so column j gets the fraction

    t_j T / max(T^2, e S),   where T is the sum of the terms and S is the sum of their squares.

That is t_j / T unless the terms nearly cancel, and it is never beyond 1 / sqrt(e). Where they do cancel, the fractions
sum to less than 1, and the remainder is divided by the fixed shares.
"""

from dataclasses import replace

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._table.derivation import FeatureProgram
from hedgerow._table.expressions import ColumnValue, DerivedFeature, LevelLookup, Operation, sort_topologically
from hedgerow._table.schema import Schema
from hedgerow._table.tables import SparseTable, Table

_CANCELLATION_RATIO = 1 / 16  # e in the formula above


def credit_input_columns(schema: Schema, table: Table, values: Floats) -> Floats:
    """Return the SHAP `values` of the rows of `table`, of shape (n_rows, n_columns, n_outputs), by input column.

    `values` is overwritten.
    """
    for index, feature in enumerate(schema.derived_features, schema.inputs.n_columns):
        if feature.kind != "linear" or not (terms := _split_into_terms(feature)):
            continue
        assert not isinstance(table, SparseTable)
        fractions = _compute_term_fractions(FeatureProgram(terms).evaluate(table, {}))
        for term, term_fractions in zip(terms, fractions, strict=True):
            [column] = term.source_columns
            values[:, column] += term_fractions[:, None] * values[:, index]
        values[:, index] *= 1 - fractions.sum(axis=0)[:, None]
    return schema.credit_inputs(values, axis=1)


def _split_into_terms(feature: DerivedFeature) -> list[DerivedFeature]:
    """Return a feature for each operand of the sum `feature` that reads exactly one column."""
    if not isinstance(feature.expression, Operation) or feature.expression.operator != "+":
        return []
    terms = []
    for operand in feature.expression.operands:
        term = replace(feature, expression=operand)
        columns = {node.column for node in sort_topologically([term]) if isinstance(node, ColumnValue | LevelLookup)}
        if len(columns) == 1:
            terms.append(replace(term, shares=((columns.pop(), 1.0),)))
    return terms


def _compute_term_fractions(terms: Floats) -> Floats:
    """Return the fraction of each row's credit that each of `terms`, of shape (n_terms, n_rows), gets."""
    tiny = np.finfo(np.float64).tiny
    scaled_terms = terms / np.maximum(np.abs(terms).max(axis=0), tiny)  # so that the squares cannot overflow
    totals = scaled_terms.sum(axis=0)
    denominators = np.maximum(totals**2, _CANCELLATION_RATIO * (scaled_terms**2).sum(axis=0))
    return scaled_terms * totals / np.maximum(denominators, tiny)
