"""`hedgerow export`: writes a model as SQL or ONNX, or a tree as a figure."""

import argparse
import sys

from hedgerow import export, plot
from hedgerow._base.estimator import Estimator
from hedgerow._cli.show import select_tree
from hedgerow._io.prediction_writer import open_output
from hedgerow._serialization.model_file import load_estimator

_FIGURE_FORMATS = ("dot", "svg", "png")
_BINARY_FORMATS = ("png", "onnx")
_FORMATS_BY_OPTION = {
    "member": _FIGURE_FORMATS,
    "max_depth": _FIGURE_FORMATS,
    "table": ("sql",),
    "dialect": ("sql",),
    "keep": ("sql",),
}


def run_command(options: argparse.Namespace) -> None:
    """Write the model that `options` name to their output, in their format."""
    export_format = options.export_format
    for name, formats in _FORMATS_BY_OPTION.items():
        if getattr(options, name) not in (None, []) and export_format not in formats:
            raise ValueError(f"--{name.replace('_', '-')} cannot be used with --as {export_format}.")
    if options.output is None and export_format in _BINARY_FORMATS and sys.stdout.isatty():
        raise ValueError(f"{export_format.upper()} is a binary format. Name a file with --output.")
    contents = _export_model(load_estimator(options.model), options)
    with open_output(options.output) as file:
        file.write(contents)


def _export_model(model: Estimator, options: argparse.Namespace) -> bytes:
    if options.export_format == "onnx":
        return export.to_onnx(model).SerializeToString()
    if options.export_format == "sql":
        table_name = tuple((options.table or "data").split("."))
        query = export.to_sql(model, table_name, options.dialect or "sqlite", keep=options.keep)
        return f"{query}\n".encode()
    tree = select_tree(model, options.member)
    if options.export_format == "dot":
        return export.to_dot(tree, max_depth=options.max_depth).encode()
    figure = plot.tree(tree, max_depth="auto" if options.max_depth is None else options.max_depth)
    return figure.png if options.export_format == "png" else figure.svg.encode()
