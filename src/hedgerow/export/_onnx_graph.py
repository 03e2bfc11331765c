"""Builds an ONNX graph and reads the raw input columns into it."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from hedgerow._jit.typing import Array
from hedgerow._table.schema import ColumnSpec, Schema
from hedgerow.export._onnx_inputs import MATRIX_INPUT, get_input_dtype, has_matrix_input

DOUBLE = TensorProto.DOUBLE
INT64 = TensorProto.INT64
ML_DOMAIN = "ai.onnx.ml"
COLUMN_AXIS = np.array([1])  # for an `axes` input
_MAX_MODEL_BYTES = 2**31 - 2**20  # a protocol buffer is limited to 2 GB


class OnnxGraphBuilder:
    """Accumulates the nodes of a graph whose inputs are the columns of `schema`.

    Methods take and return the names of ONNX values. A value with one item for each row has the shape [rows, 1].
    """

    def __init__(self, schema: Schema) -> None:
        if "" in schema.labels:
            raise ValueError("A column has an empty name, and ONNX needs a name for each input. Rename it and refit.")
        self._schema = schema
        self._nodes: list[NodeProto] = []
        self._initializers: list[TensorProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._small_constants: dict[Hashable, str] = {}
        self._derived_inputs: dict[int, tuple[str, tuple[int, ...]]] = {}  # each one's value and keys
        self._level_codes: dict[tuple[int, ColumnSpec], str] = {}
        self._prefix = "h_"  # of every generated name
        while any(name.startswith(self._prefix) for name in schema.labels):
            self._prefix += "_"

    def _add_constant(self, value: ArrayLike) -> str:
        """Add `value` as an initializer. Equal constants of fewer than four numbers share one."""
        array = np.asarray(value)
        name = f"{self._prefix}c{len(self._initializers)}"
        if array.size < 4 and array.dtype != object:
            key = (array.dtype, array.shape, array.tobytes())
            if key in self._small_constants:
                return self._small_constants[key]
            self._small_constants[key] = name
        self._initializers.append(numpy_helper.from_array(array, name))
        return name

    def add_node(self, op_type: str, *inputs: ArrayLike, **attributes: Any) -> str:
        """Add a node that has one output. The arguments are as in `add_multi_output_node`."""
        return self.add_multi_output_node(1, op_type, *inputs, **attributes)[0]

    def add_multi_output_node(self, n_outputs: int, op_type: str, *inputs: ArrayLike, **attributes: Any) -> list[str]:
        """Add a node, and return the names of its `n_outputs` outputs.

        Each of `inputs` is the name of a value or else a constant. An array in `attributes` becomes a tensor.
        """
        input_names = [item if isinstance(item, str) else self._add_constant(item) for item in inputs]
        output_names = [f"{self._prefix}{len(self._nodes)}_{index}" for index in range(n_outputs)]
        attributes = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        self._nodes.append(helper.make_node(op_type, input_names, output_names, **attributes))
        return output_names

    def add_cast(self, value: str, data_type: int) -> str:
        return self.add_node("Cast", value, to=data_type)

    def gather_columns(self, matrix: str, indices: ArrayLike) -> str:
        return self.add_node("Gather", matrix, np.asarray(indices, np.int64), axis=1)

    def concatenate_columns(self, matrices: list[str]) -> str:
        return self.add_node("Concat", *matrices, axis=1)

    def split_columns(self, matrix: str, n_columns: int) -> list[str]:
        if n_columns == 1:
            return [matrix]
        return self.add_multi_output_node(n_columns, "Split", matrix, axis=1, num_outputs=n_columns)

    def broadcast_row(self, row: ArrayLike) -> str:
        """Return a matrix that repeats the constant `row` for each input row."""
        shape = self.add_node("Shape", self.read_input(0))
        return self.add_node("Expand", np.array(row, np.float64, ndmin=2), shape)

    def add_input(self, value: str, keys: tuple[int, ...]) -> int:
        """Make `value` a further input, and return its index. If there are `keys`, they stand for its levels."""
        input_index = self._schema.n_columns + len(self._derived_inputs)
        self._derived_inputs[input_index] = value, keys
        return input_index

    def read_input(self, input_index: int) -> str:
        """Return the input `input_index` as it is, without encoding its levels."""
        if input_index in self._derived_inputs:
            return self._derived_inputs[input_index][0]
        if has_matrix_input(self._schema):
            return self.gather_columns(MATRIX_INPUT, [input_index])
        return self.add_node("Unsqueeze", self._schema.labels[input_index], COLUMN_AXIS)

    def encode_levels(self, input_index: int, column: ColumnSpec) -> str:
        """Return 1 plus the level code in `column` of the input `input_index`, or 0 if it is missing or unseen."""
        if (input_index, column) in self._level_codes:
            return self._level_codes[input_index, column]
        levels: Array
        if input_index in self._derived_inputs:
            levels = np.array(self._derived_inputs[input_index][1], np.float64)
        else:
            levels = np.array(column.levels, get_input_dtype(self._schema.get_column(input_index)))
        if len(levels):
            codes = self.add_node(
                "LabelEncoder",
                self.read_input(input_index),
                domain=ML_DOMAIN,
                keys_tensor=levels,
                values_tensor=np.arange(1, len(levels) + 1),
                default_tensor=np.array([0]),
            )
        else:
            codes = self.add_cast(self.broadcast_row(0), INT64)
        self._level_codes[input_index, column] = codes
        return codes

    def map_levels(self, input_index: int, column: ColumnSpec, missing_values: ArrayLike, level_values: Array) -> str:
        """Return the row of `level_values` for each level of the input `input_index`, or else `missing_values`."""
        lookup_table = np.vstack([np.atleast_1d(missing_values), level_values]).astype(np.float64)
        codes = self.add_node("Squeeze", self.encode_levels(input_index, column), COLUMN_AXIS)
        return self.add_node("Gather", lookup_table, codes, axis=0)

    def read_columns(self, schema: Schema, input_columns: Array, column_indices: Array) -> str:
        """Return the columns `column_indices` of a model's `schema` as a matrix, encoded as in a `Table`."""
        if has_matrix_input(self._schema) and not (schema.column_specs or schema.derived_features):
            return self.gather_columns(MATRIX_INPUT, input_columns[column_indices])
        empty_columns = set(schema.empty_columns)
        encoded_columns = []
        for index in column_indices.tolist():
            column = schema.get_column(index)
            input_index = int(input_columns[index])
            if index in empty_columns:  # `predict` ignores its values, which may have any type
                encoded_columns.append(self.broadcast_row(np.nan))
            elif column.has_levels:
                codes = np.arange(len(column.levels))[:, None]
                encoded_columns.append(self.map_levels(input_index, column, np.nan, codes))
            else:
                encoded_columns.append(self.read_input(input_index))
        return self.concatenate_columns(encoded_columns)

    def add_output(self, name: str, value: str, dtype: DTypeLike, shape: list[str | int]) -> None:
        """Make `value` the graph output `name`."""
        if name in self._schema.labels:
            raise ValueError(f"A column is named {name!r}, which is the name of an ONNX output. Rename it and refit.")
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_make_value_info(name, dtype, shape))

    def build_model(self, **model_fields: str) -> ModelProto:
        """Return the finished model, with `model_fields` as its metadata."""
        schema = self._schema
        if has_matrix_input(schema):
            inputs = [_make_value_info(MATRIX_INPUT, np.float64, ["rows", schema.n_columns])]
        else:
            inputs = [
                _make_value_info(name, get_input_dtype(schema.get_column(index)), ["rows"])
                for index, name in enumerate(schema.labels)
            ]
        if sum(message.ByteSize() for message in (*self._nodes, *self._initializers)) > _MAX_MODEL_BYTES:
            raise ValueError("This model would exceed 2 GB, which is the size limit of an ONNX file.")
        graph = helper.make_graph(self._nodes, "hedgerow", inputs, self._outputs, self._initializers)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(ML_DOMAIN, 5)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets, **model_fields)


def _make_value_info(name: str, dtype: DTypeLike, shape: list[str | int]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
