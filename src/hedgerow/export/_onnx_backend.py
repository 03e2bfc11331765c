"""The backend that emits the IR as an ONNX graph."""

from collections.abc import Sequence

import numpy as np
from onnx import ModelProto

from hedgerow import __version__
from hedgerow._analysis.additive_model import AdditiveTreeModel
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._table.schema import ColumnSpec
from hedgerow.export._ir import Backend, Expression, Operand
from hedgerow.export._lowering import list_prediction_columns
from hedgerow.export._model import lower_whole_model
from hedgerow.export._onnx_features import add_step_function, add_term_indicators
from hedgerow.export._onnx_graph import COLUMN_AXIS, DOUBLE, INT64, OnnxGraphBuilder
from hedgerow.export._onnx_trees import add_tree_scores
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.svm._kernel_functions import KERNEL_FUNCTIONS
from hedgerow.svm._kernels import KernelParams
from hedgerow.svm._model import KernelModel

_OP_TYPES = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    ">": "Greater",
    ">=": "GreaterOrEqual",
    "==": "Equal",
    "abs": "Abs",
    "exp": "Exp",
    "ln": "Log",
    "floor": "Floor",
}


def build_onnx_model(estimator: Estimator) -> ModelProto:
    """Return the ONNX form of the fitted `estimator`."""
    model = estimator._model
    graph = OnnxGraphBuilder(model.schema.inputs)
    backend = _OnnxBackend(graph)
    lowered = lower_whole_model(estimator, backend)
    for name, expression, labels in list_prediction_columns(model, lowered):
        prediction = graph.add_node("Squeeze", expression.code, COLUMN_AXIS)
        if labels is None:
            graph.add_output(name, prediction, np.float64, ["rows"])
            continue
        labels = _to_tensor_labels(labels)
        node_name = None
        if backend.offsets:
            # A label cannot be missing. An index past the end makes the runtime raise an error that names the node.
            prediction = graph.add_node("Where", graph.add_node("IsNaN", prediction), float(len(labels)), prediction)
            node_name = f"{name}: every row needs an offset"
        prediction = graph.add_node("Gather", labels, graph.add_cast(prediction, INT64), name=node_name)
        graph.add_output(name, prediction, labels.dtype, ["rows"])
    if lowered.probabilities:
        probabilities = graph.concatenate_columns([expression.code for expression in lowered.probabilities])
        graph.add_output("probabilities", probabilities, np.float64, ["rows", len(lowered.probabilities)])
    return graph.build_model(producer_name="hedgerow", producer_version=__version__)


def _to_tensor_labels(labels: Array) -> Array:
    """Return `labels` with a dtype that ONNX has: Boolean or numeric if they are, and otherwise string."""
    inferred = np.array(labels.tolist() if labels.dtype == object else labels)
    return inferred if inferred.dtype.kind in "biuf" else np.array(list(map(str, labels)), object)


class _OnnxBackend(Backend):
    """The `code` of an expression is the name of an ONNX value of shape [rows, 1]."""

    def __init__(self, graph: OnnxGraphBuilder) -> None:
        super().__init__()
        self._graph = graph

    def _add_node(self, op_type: str, *operands: Operand) -> Expression:
        inputs = [operand.code if isinstance(operand, Expression) else float(operand) for operand in operands]
        return Expression(self, self._graph.add_node(op_type, *inputs))

    def _split_columns(self, matrix: str, n_columns: int) -> list[Expression]:
        return [Expression(self, name) for name in self._graph.split_columns(matrix, n_columns)]

    def apply_operator(self, operator: str, *operands: Operand) -> Expression:
        first = operands[0]
        if operator == "fill":
            return self._add_node("Where", self._add_node("IsNaN", first), operands[1], first)
        if operator == "missing_if_zero":
            return self._add_node("Where", self._add_node("Equal", first, 0.0), np.nan, first)
        return self._add_node(_OP_TYPES[operator], *operands)

    def read_number(self, input_index: int, column: ColumnSpec) -> Expression:
        return Expression(self, self._graph.read_input(input_index))

    def look_up_level(self, input_index: int, column: ColumnSpec, values: Sequence[float]) -> Expression:
        return Expression(self, self._graph.map_levels(input_index, column, np.nan, np.array(values)[:, None]))

    def sum_term_points(self, input_index: int, terms: Sequence[str], points: Int64s) -> list[Expression]:
        graph = self._graph
        indicators = add_term_indicators(graph, graph.read_input(input_index), terms)
        return self._split_columns(graph.add_node("MatMul", indicators, points.T.astype(np.float64)), len(points))

    def build_step_function(self, value: Expression, bounds: Sequence[float], values: Sequence[float]) -> Expression:
        return Expression(self, add_step_function(self._graph, value.code, bounds, values))

    def add_input(self, value: Expression, keys: tuple[int, ...]) -> int:
        return self._graph.add_input(value.code, keys)

    def build_maximum(self, operands: Sequence[Operand]) -> Expression:
        return self._add_node("Max", *operands)

    def build_case(self, cases: Sequence[tuple[Expression, Operand]], default: Operand) -> Expression:
        result = self._add_node("Where", *cases[-1], default)
        for condition, operand in reversed(cases[:-1]):
            result = self._add_node("Where", condition, operand, result)
        return result

    def build_tree_scores(self, model: AdditiveTreeModel, input_columns: Array) -> list[Expression]:
        return [Expression(self, name) for name in add_tree_scores(self._graph, model, input_columns)]

    def build_linear_scores(self, encoder: DesignEncoder, weights: Floats, input_columns: Array) -> list[Expression]:
        graph = self._graph
        missing_scores = encoder.compute_missing_contributions(weights)
        first_term = encoder.term_offsets
        scores = graph.broadcast_row(weights[:, -1])
        if len(encoder.numeric_columns):
            term_values, term_indices = self._add_numeric_terms(encoder, input_columns)
            scores = graph.add_node("Add", scores, graph.add_node("MatMul", term_values, weights[:, term_indices].T))
        for index in encoder.categorical_columns:
            level_scores = weights[:, first_term[index] : first_term[index + 1]].T
            column = encoder.schema.get_column(index)
            column_scores = graph.map_levels(int(input_columns[index]), column, missing_scores[:, index], level_scores)
            scores = graph.add_node("Add", scores, column_scores)
        return self._split_columns(scores, len(weights))

    def _add_numeric_terms(self, encoder: DesignEncoder, input_columns: Array) -> tuple[str, Array]:
        """Return a matrix of the mean-imputed numeric columns and their missing indicators, and its term indices."""
        graph = self._graph
        is_numeric_indicator = np.isin(encoder.missing_indicator_columns, encoder.numeric_columns)
        values = graph.read_columns(encoder.schema, input_columns, encoder.numeric_columns)
        is_missing = graph.add_node("IsNaN", values)
        blocks = [graph.add_node("Where", is_missing, encoder.means[encoder.numeric_columns], values)]
        if is_numeric_indicator.any():
            indices = np.searchsorted(encoder.numeric_columns, encoder.missing_indicator_columns[is_numeric_indicator])
            blocks.append(graph.add_cast(graph.gather_columns(is_missing, indices), DOUBLE))
        indicator_terms = encoder.term_offsets[-1] + np.flatnonzero(is_numeric_indicator)
        return graph.concatenate_columns(blocks), np.append(
            encoder.term_offsets[encoder.numeric_columns], indicator_terms
        )

    def build_kernel_scores(self, model: KernelModel, input_columns: Array) -> list[Expression]:
        graph = self._graph
        scores = graph.broadcast_row(model.intercepts)
        if len(model.support):
            arguments = self._add_kernel_arguments(model, input_columns)
            kernel_values = _add_kernel_function(graph, model.kernel_params, arguments)
            weighted_sums = graph.add_node("MatMul", kernel_values, model.expand_dual_coefficients())
            scores = graph.add_node("Add", scores, weighted_sums)
        return self._split_columns(scores, len(model.intercepts))

    def _add_kernel_arguments(self, model: KernelModel, input_columns: Array) -> str:
        """Return the squared distance or the dot product, as the kernel needs, of each row and each support vector.

        Indicator terms are never scaled. So a categorical column adds 1 to the dot product if the levels match, and it
        needs no one-hot encoding.
        """
        assert model.vectors is not None
        graph = self._graph
        encoder = model.encoder
        params = model.kernel_params
        support_vectors = model.vectors.to_array(True).tocsc()
        dot_products = graph.broadcast_row(np.zeros(len(model.support)))
        row_squared_norms = graph.broadcast_row(0)
        vector_squared_norms = np.zeros(len(model.support))
        if len(encoder.numeric_columns):
            term_values, term_indices = self._add_numeric_terms(encoder, input_columns)
            center = params.center[term_indices]
            scale = params.scale[term_indices]
            scaled_vectors = (support_vectors[:, term_indices].toarray() - center) / scale
            scaled_rows = graph.add_node("Div", graph.add_node("Sub", term_values, center), scale)
            dot_products = graph.add_node("MatMul", scaled_rows, scaled_vectors.T)
            vector_squared_norms = (scaled_vectors**2).sum(axis=1)
            row_squared_norms = graph.add_node("ReduceSumSquare", scaled_rows, COLUMN_AXIS)
        for index in encoder.categorical_columns:
            if index in encoder.schema.empty_columns:  # `predict` ignores its values
                continue
            column = encoder.schema.get_column(index)
            # Levels have codes from 1. Code 0, a missing value, matches itself only if the column has an indicator.
            min_matching_code = 0 if index in encoder.missing_indicator_columns else 1
            one_hot = support_vectors[:, encoder.term_offsets[index] : encoder.term_offsets[index + 1]]
            vector_codes = one_hot @ np.arange(1.0, len(column.levels) + 1)
            vector_codes = np.where(vector_codes >= min_matching_code, vector_codes, -1).astype(np.int64)
            row_codes = graph.encode_levels(int(input_columns[index]), column)
            is_match = graph.add_cast(graph.add_node("Equal", row_codes, vector_codes), DOUBLE)
            dot_products = graph.add_node("Add", dot_products, is_match)
            has_term = graph.add_cast(graph.add_node("GreaterOrEqual", row_codes, min_matching_code), DOUBLE)
            row_squared_norms = graph.add_node("Add", row_squared_norms, has_term)
            vector_squared_norms = vector_squared_norms + (vector_codes >= 0)
        if not KERNEL_FUNCTIONS[params.name].is_distance_based:
            return dot_products
        squared_norm_sums = graph.add_node("Add", row_squared_norms, vector_squared_norms)
        return graph.add_node("Sub", squared_norm_sums, graph.add_node("Mul", dot_products, 2.0))

    def build_weighted_median(self, values: list[Expression], weights: Floats, min_weight: float) -> Expression:
        graph = self._graph
        matrix = graph.concatenate_columns([value.code for value in values])
        sorted_values, order = graph.add_multi_output_node(
            2, "TopK", matrix, np.array([len(values)]), axis=1, largest=0
        )
        cumulative_weights = graph.add_node("CumSum", graph.add_node("Gather", weights, order), np.int64(1))
        is_below = graph.add_node("Less", cumulative_weights, float(min_weight))
        median_index = graph.add_node("ReduceSum", graph.add_cast(is_below, INT64), COLUMN_AXIS)
        return Expression(self, graph.add_node("GatherElements", sorted_values, median_index, axis=1))


def _add_kernel_function(graph: OnnxGraphBuilder, params: KernelParams, arguments: str) -> str:
    """Apply the kernel `params` to `arguments`, a matrix of squared distances or dot products."""
    if params.name == "rbf":
        squared_distances = graph.add_node("Max", arguments, 0.0)
        return graph.add_node("Exp", graph.add_node("Mul", squared_distances, -params.gamma))
    affine = graph.add_node("Add", graph.add_node("Mul", arguments, params.gamma), params.coef0)
    if params.name == "poly":
        return graph.add_node("Pow", affine, float(params.degree))
    if params.name == "sigmoid":
        return graph.add_node("Tanh", affine)
    raise ValueError(f"to_onnx has no formula for the {params.name!r} kernel.")
