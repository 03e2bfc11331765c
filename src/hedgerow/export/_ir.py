"""The intermediate representation (IR) in which a model's arithmetic is written once, for both SQL and ONNX.

`_lowering` builds `Expression`s by calling a `Backend`, which emits the code for each operation immediately.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

from hedgerow._analysis.additive_model import AdditiveTreeModel
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._table.schema import ColumnSpec
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.svm._model import KernelModel


@dataclass(frozen=True, eq=False)
class Expression:
    """A float64 or a Boolean for each row."""

    backend: Backend
    code: Any  # the backend's own representation: an SqlFragment, or the name of an ONNX value

    def __add__(self, other: Operand) -> Expression:
        return self.backend.apply_operator("+", self, other)

    def __sub__(self, other: Operand) -> Expression:
        return self.backend.apply_operator("-", self, other)

    def __rsub__(self, other: float) -> Expression:
        return self.backend.apply_operator("-", other, self)

    def __mul__(self, other: Operand) -> Expression:
        return self.backend.apply_operator("*", self, other)

    def __truediv__(self, other: Operand) -> Expression:
        return self.backend.apply_operator("/", self, other)

    def __rtruediv__(self, other: float) -> Expression:
        return self.backend.apply_operator("/", other, self)

    def __gt__(self, other: Operand) -> Expression:
        return self.backend.apply_operator(">", self, other)

    def __ge__(self, other: Operand) -> Expression:
        return self.backend.apply_operator(">=", self, other)

    def __abs__(self) -> Expression:
        return self.backend.apply_operator("abs", self)


type Operand = Expression | float


class Backend(ABC):
    """Emits the code of one export format.

    Column i of a model is column ``input_columns[i]`` of the input. The two differ for an ensemble member that was
    fitted on a subset of the columns.
    """

    def __init__(self) -> None:
        self.offsets: list[Expression] = []  # of each emitted estimator that has offset columns

    @abstractmethod
    def apply_operator(self, operator: str, *operands: Operand) -> Expression:
        """Apply `operator` to `operands`.

        It is "+", "-", "*", "/", ">", ">=", "==", "abs", "exp", "ln", "floor", "missing_if_zero", or "fill", which
        gives the second operand where the first is missing.
        """

    @abstractmethod
    def build_maximum(self, operands: Sequence[Operand]) -> Expression:
        """Return the maximum of `operands`."""

    @abstractmethod
    def build_case(self, cases: Sequence[tuple[Expression, Operand]], default: Operand) -> Expression:
        """Return the result of the first of `cases` whose condition holds, or else `default`. There is at least one."""

    def materialize(self, expression: Expression) -> Expression:
        """Return `expression` in a form that is evaluated only once, however often it is used."""
        return expression

    def materialize_all(self, expressions: Iterable[Expression]) -> list[Expression]:
        return [self.materialize(expression) for expression in expressions]

    def build_sum(self, terms: Sequence[Operand]) -> Expression:
        """Return the sum of `terms`, added from left to right as in `predict`. The first is not a constant."""
        total = terms[0]
        assert isinstance(total, Expression)
        return reduce(add, terms[1:], total)

    @abstractmethod
    def read_number(self, input_index: int, column: ColumnSpec) -> Expression:
        """Return the input `input_index`, whose type `column` has no levels."""

    @abstractmethod
    def look_up_level(self, input_index: int, column: ColumnSpec, values: Sequence[float]) -> Expression:
        """Return the item of `values` for the level of `column` in the input `input_index`, or a missing value."""

    @abstractmethod
    def sum_term_points(self, input_index: int, terms: Sequence[str], points: Int64s) -> list[Expression]:
        """Return, for each row of `points`, the sum of its items whose `terms` occur in the input `input_index`."""

    @abstractmethod
    def build_step_function(self, value: Expression, bounds: Sequence[float], values: Sequence[float]) -> Expression:
        """Return the item of `values` whose index is the number of the ascending `bounds` that are at most `value`."""

    @abstractmethod
    def add_input(self, value: Expression, keys: tuple[int, ...]) -> int:
        """Make `value` a further input, and return its index. If there are `keys`, they stand for its levels."""

    @abstractmethod
    def build_tree_scores(self, model: AdditiveTreeModel, input_columns: Array) -> list[Expression]:
        """Return the scores of `model`, before the division by its `divisor`."""

    @abstractmethod
    def build_linear_scores(self, encoder: DesignEncoder, weights: Floats, input_columns: Array) -> list[Expression]:
        """Return a score for each row of `weights`, which holds the coefficients of `encoder` and the intercept."""

    @abstractmethod
    def build_kernel_scores(self, model: KernelModel, input_columns: Array) -> list[Expression]:
        """Return the decision value of each binary SVM in `model`."""

    @abstractmethod
    def build_weighted_median(self, values: list[Expression], weights: Floats, min_weight: float) -> Expression:
        """Return the smallest of `values` at which the cumulative sum of `weights` reaches `min_weight`."""


def has_large_integer_levels(column: ColumnSpec) -> bool:
    """Return whether `column` has an integer level that a float64 cannot distinguish from its neighbors."""
    return any(isinstance(level, int) and abs(level) >= 2**53 for level in column.levels)
