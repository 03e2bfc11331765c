"""The backend that emits the IR as SQL expressions."""

from collections.abc import Sequence

from hedgerow._analysis.additive_model import AdditiveTreeModel
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._table.schema import ColumnSpec
from hedgerow.export._ir import Backend, Expression, Operand
from hedgerow.export._sql_median import build_weighted_median
from hedgerow.export._sql_query import SqlFragment, SqlQueryBuilder
from hedgerow.export._sql_terms import build_term_sums
from hedgerow.export._sql_trees import SqlTreeWriter
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.svm._model import KernelModel

_MAX_FUNCTION_ARGUMENT_COUNT = 100
_TEMPLATES = {"fill": "COALESCE({}, {})", "missing_if_zero": "NULLIF({}, 0)"}


class SqlBackend(Backend):
    """The `code` of an expression is an `SqlFragment` of `query`."""

    def __init__(self, query: SqlQueryBuilder) -> None:
        super().__init__()
        self._query = query
        self._dialect = query.dialect

    def _to_fragment(self, operand: Operand) -> SqlFragment:
        return operand.code if isinstance(operand, Expression) else SqlFragment(self._dialect.format_float(operand))

    def _fill_template(self, template: str, *operands: Operand) -> Expression:
        return Expression(self, self._query.fill_template(template, *map(self._to_fragment, operands)))

    def apply_operator(self, operator: str, *operands: Operand) -> Expression:
        if operator in _TEMPLATES:
            return self._fill_template(_TEMPLATES[operator], *operands)
        if operator == "floor":
            return self._fill_template(self._dialect.format_floor("{}"), *operands)
        if len(operands) == 1:
            return self._fill_template(operator + "({})", *operands)
        symbol = "=" if operator == "==" else operator
        return self._fill_template("({} " + symbol + " {})", *operands)

    def build_maximum(self, operands: Sequence[Operand]) -> Expression:
        if len(operands) == 1:  # with one argument, SQLite's MAX is an aggregate
            return Expression(self, self._to_fragment(operands[0]))
        if len(operands) > _MAX_FUNCTION_ARGUMENT_COUNT:
            partial_maximum = self.build_maximum(operands[:_MAX_FUNCTION_ARGUMENT_COUNT])
            return self.build_maximum([partial_maximum, *operands[_MAX_FUNCTION_ARGUMENT_COUNT:]])
        placeholders = ", ".join(["{}"] * len(operands))
        return self._fill_template(f"{self._dialect.maximum_function}({placeholders})", *operands)

    def build_case(self, cases: Sequence[tuple[Expression, Operand]], default: Operand) -> Expression:
        template = "CASE" + " WHEN {} THEN {}" * len(cases) + " ELSE {} END"
        return self._fill_template(template, *(operand for case in cases for operand in case), default)

    def materialize(self, expression: Expression) -> Expression:
        return Expression(self, self._query.materialize(expression.code))

    def build_sum(self, terms: Sequence[Operand]) -> Expression:
        return Expression(self, self._query.build_sum(list(map(self._to_fragment, terms))))

    def read_number(self, input_index: int, column: ColumnSpec) -> Expression:
        return Expression(self, self._query.read_input(input_index, column))

    def look_up_level(self, input_index: int, column: ColumnSpec, values: Sequence[float]) -> Expression:
        level_results = map(self._dialect.format_float, values)
        return Expression(self, self._query.map_levels(input_index, column, level_results, "NULL"))

    def sum_term_points(self, input_index: int, terms: Sequence[str], points: Int64s) -> list[Expression]:
        return [Expression(self, fragment) for fragment in build_term_sums(self._query, input_index, terms, points)]

    def build_step_function(self, value: Expression, bounds: Sequence[float], values: Sequence[float]) -> Expression:
        format_float = self._dialect.format_float
        name = value.code.text
        when_clauses = "".join(
            f" WHEN {name} < {format_float(bound)} THEN {format_float(result)}"
            for bound, result in zip(bounds, values, strict=False)
        )
        text = f"CASE{when_clauses} WHEN {name} IS NOT NULL THEN {format_float(values[-1])} END"
        return Expression(self, SqlFragment(text, value.code.dependencies, nesting=1))

    def add_input(self, value: Expression, keys: tuple[int, ...]) -> int:
        return self._query.add_input(value.code, keys)

    def build_tree_scores(self, model: AdditiveTreeModel, input_columns: Array) -> list[Expression]:
        scores = []
        for (trees, item), baseline in zip(model.outputs, model.baseline_prediction.tolist(), strict=True):
            writer = SqlTreeWriter(self._query, model.schema, input_columns, trees, item)
            terms = [self._to_fragment(baseline), *writer.build_trees()]
            scores.append(Expression(self, self._query.build_sum(terms)))
        return scores

    def build_linear_scores(self, encoder: DesignEncoder, weights: Floats, input_columns: Array) -> list[Expression]:
        query = self._query
        format_float = self._dialect.format_float
        categorical_columns = set(encoder.categorical_columns)
        scores = []
        for output_weights, missing_scores in zip(weights, encoder.compute_missing_contributions(weights), strict=True):
            terms = [self._to_fragment(output_weights[-1])]
            for index, input_index in enumerate(input_columns.tolist()):
                coefficients = output_weights[encoder.term_offsets[index] : encoder.term_offsets[index + 1]]
                missing_score = missing_scores[index]
                if not coefficients.any() and not missing_score:
                    continue
                column = encoder.schema.get_column(index)
                default = format_float(missing_score)
                if index in categorical_columns:
                    level_scores = [
                        None if coefficient == missing_score else format_float(coefficient)
                        for coefficient in coefficients.tolist()
                    ]
                    terms.append(query.map_levels(input_index, column, level_scores, default))
                else:
                    value = query.read_input(input_index, column)
                    text = f"COALESCE({value.text} * {format_float(coefficients[0])}, {default})"
                    terms.append(SqlFragment(text, value.dependencies, nesting=1))
            scores.append(Expression(self, query.build_sum(terms)))
        return scores

    def build_kernel_scores(self, model: KernelModel, input_columns: Array) -> list[Expression]:
        raise ValueError(
            f"to_sql supports an SVM only with the linear kernel. For the {model.kernel_params.name!r} kernel, "
            "use to_onnx."
        )

    def build_weighted_median(self, values: list[Expression], weights: Floats, min_weight: float) -> Expression:
        fragments = [value.code for value in values]
        return Expression(self, build_weighted_median(self._query, fragments, weights, min_weight))
