"""The definition of a derived feature: an expression over the input columns.

Prediction (`derivation.py`), SQL, ONNX and the model file all read this one definition. An expression has a float64
value for each row. It uses only operations that IEEE 754 rounds in one way, so every engine computes the same bits. A
missing operand gives a missing result, except in "fill".
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

FeatureKind = Literal["calendar", "text", "arithmetic", "category_pairs", "linear"]
ALL_KINDS: frozenset[str] = frozenset(get_args(FeatureKind))
SINGLE_COLUMN_KINDS = frozenset({"calendar", "text"})  # each column of their types gets them

# The number of operands of each operator. "+" takes two or more, and adds them from left to right.
OPERAND_COUNTS = {
    "+": 2,
    "-": 2,
    "*": 2,
    "/": 2,  # missing if the divisor is zero
    "floor": 1,
    "at_least": 2,  # the first operand, but no less than the second
    "at_most": 2,
    "fill": 2,  # the first operand, or the second where it is missing
}


class FeatureExpression:
    """A node of an expression. Nodes are immutable, and one that is used twice is evaluated once."""

    operands: tuple[FeatureExpression, ...]

    def __add__(self, other: FeatureExpression | float) -> Operation:
        return apply_operator("+", self, other)

    def __sub__(self, other: FeatureExpression | float) -> Operation:
        return apply_operator("-", self, other)

    def __mul__(self, other: FeatureExpression | float) -> Operation:
        return apply_operator("*", self, other)

    def __truediv__(self, other: FeatureExpression | float) -> Operation:
        return apply_operator("/", self, other)

    def __floordiv__(self, divisor: float) -> Operation:
        return apply_operator("floor", self / divisor)

    def __mod__(self, divisor: float) -> Operation:
        return self - self // divisor * divisor

    def clip(self, lower_bound: float, upper_bound: float) -> Operation:
        return apply_operator("at_most", apply_operator("at_least", self, lower_bound), upper_bound)

    def fill_missing(self, value: float) -> Operation:
        return apply_operator("fill", self, value)


@dataclass(frozen=True)
class Constant(FeatureExpression):
    value: float
    operands = ()


@dataclass(frozen=True)
class ColumnValue(FeatureExpression):
    """The number, or the seconds, in an input column that has no levels."""

    column: int
    operands = ()


@dataclass(frozen=True)
class LevelLookup(FeatureExpression):
    """The item of `values` for the level in an input column. An unseen level is missing."""

    column: int
    values: tuple[float, ...]
    operands = ()


@dataclass(frozen=True)
class TermSum(FeatureExpression):
    """The sum of the `points` of those `terms` that occur in a text column, as `term_matching.py` defines it.

    The points are integers, so the sum does not depend on the order of its additions. A missing text has no terms.
    """

    column: int
    terms: tuple[str, ...]
    points: tuple[int, ...]
    operands = ()


@dataclass(frozen=True)
class StepFunction(FeatureExpression):
    """``values[i]``, where i is the number of the ascending `bounds` that are at most the one operand."""

    operands: tuple[FeatureExpression, ...]
    bounds: tuple[float, ...]
    values: tuple[float, ...]


@dataclass(frozen=True)
class Operation(FeatureExpression):
    operator: str  # a key of OPERAND_COUNTS
    operands: tuple[FeatureExpression, ...]


def apply_operator(operator: str, *operands: FeatureExpression | float) -> Operation:
    """Return the node that applies `operator` to `operands`, of which a number stands for a `Constant`."""
    nodes = tuple(item if isinstance(item, FeatureExpression) else Constant(float(item)) for item in operands)
    return Operation(operator, nodes)


@dataclass(frozen=True)
class DerivedFeature:
    """A column that a model computes from its input columns."""

    name: str
    kind: FeatureKind
    expression: FeatureExpression
    # The fraction of this feature's importance that each input column is credited with, as (column, fraction) pairs.
    shares: tuple[tuple[int, float], ...]
    # A categorical feature has ``levels[i]`` where the expression equals ``keys[i]``, and is otherwise missing.
    keys: tuple[int, ...] = ()  # ascending
    levels: tuple[Any, ...] = ()
    is_ordered: bool = False  # whether the levels have the order of the keys

    @property
    def combines_columns(self) -> bool:
        """Whether it is of a kind that is chosen among combinations of the columns."""
        return self.kind not in SINGLE_COLUMN_KINDS

    @property
    def source_columns(self) -> list[int]:
        return [column for column, _ in self.shares]


def share_equally(*columns: int) -> tuple[tuple[int, float], ...]:
    """Return the `DerivedFeature.shares` that credit each of `columns` equally."""
    return tuple((column, 1 / len(columns)) for column in columns)


def sort_topologically(features: Iterable[DerivedFeature]) -> list[FeatureExpression]:
    """Return the distinct node objects in the expressions of `features`, each after its operands."""
    nodes_by_id: dict[int, FeatureExpression] = {}

    def visit_node(node: FeatureExpression) -> None:
        if id(node) not in nodes_by_id:
            for operand in node.operands:
                visit_node(operand)
            nodes_by_id[id(node)] = node

    for feature in features:
        visit_node(feature.expression)
    return list(nodes_by_id.values())


def group_term_sums(nodes: Iterable[FeatureExpression]) -> dict[tuple[int, tuple[str, ...]], list[TermSum]]:
    """Return the `TermSum`s among `nodes` by their column and terms. Those that share both need only one search."""
    sums_by_search: dict[tuple[int, tuple[str, ...]], list[TermSum]] = {}
    for node in nodes:
        if isinstance(node, TermSum):
            sums_by_search.setdefault((node.column, node.terms), []).append(node)
    return sums_by_search
