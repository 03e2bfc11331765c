"""Export of fitted models as text, Graphviz DOT, SQL and ONNX."""

from hedgerow.export._dot import to_dot
from hedgerow.export._onnx import to_onnx
from hedgerow.export._onnx_inputs import onnx_inputs
from hedgerow.export._sql import to_sql
from hedgerow.export._text import to_text

__all__ = ["onnx_inputs", "to_dot", "to_onnx", "to_sql", "to_text"]
