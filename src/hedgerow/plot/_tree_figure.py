"""Renders a tree with the Graphviz library that pygraphviz bundles."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hedgerow._utils.atomic_write import open_atomically
from hedgerow._utils.optional_imports import import_optional
from hedgerow.export._dot import to_dot
from hedgerow.plot._axes import find_font_family
from hedgerow.plot._fontconfig import suppress_fontconfig_warnings
from hedgerow.tree._base import get_single_tree_model

_MAX_NODE_COUNT = 4000
_MAX_SIDE_PIXELS = 16_000
_PNG_DPI = 144


@dataclass(frozen=True, repr=False)
class TreePicture:
    """A figure of a tree, which displays itself in a notebook. `dot` and `svg` are text, and `png` is bytes."""

    dot: str

    @cached_property
    def svg(self) -> str:
        """The figure as the text of an SVG file."""
        document = self._render("svg").decode()
        return document[document.index("<svg") :]

    @cached_property
    def png(self) -> bytes:
        """The figure as the bytes of a PNG file."""
        for character in sorted(set(self.dot)):
            if not character.isascii() and not find_font_family(character):
                raise ValueError(
                    f"No installed font has {character!r}. Install one, such as Noto Sans CJK, or save as SVG."
                )
        return self._render("png", dpi=_PNG_DPI, size=_MAX_SIDE_PIXELS / _PNG_DPI)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the figure to `path`, in the format of its extension: .svg, .png or .dot."""
        match Path(path).suffix.lower():
            case ".svg":
                contents = self.svg.encode()
            case ".png":
                contents = self.png
            case ".dot":
                contents = self.dot.encode()
            case _:
                raise ValueError(f"path must end in .svg, .png or .dot, but it is {os.fspath(path)!r}.")
        with open_atomically(path) as file:
            file.write(contents)

    def _render(self, output_format: str, **graph_attributes: float) -> bytes:
        """Lay out the graph with Graphviz's `graph_attributes`, and return it in `output_format`."""
        node_count = self.dot.count("fillcolor=")
        if node_count > _MAX_NODE_COUNT:
            raise ValueError(
                f"The figure would have {node_count:,} nodes, and the limit is {_MAX_NODE_COUNT:,}. Lower max_depth."
            )
        graph = import_optional("pygraphviz", "plot").AGraph(string=self.dot)
        graph.graph_attr.update(graph_attributes)
        with suppress_fontconfig_warnings():
            return graph.draw(format=output_format, prog="dot")

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return "<TreePicture: use .save('tree.svg'), or show it in a notebook>"


def tree(
    model: Any, path: str | os.PathLike[str] | None = None, *, max_depth: int | str | None = "auto", row: Any = None
) -> TreePicture:
    """Draw the tree `model`, and save it if there is a `path`. `max_depth` and `row` are as in `export.to_dot`."""
    import_optional("pygraphviz", "plot")
    get_single_tree_model(model, "plot.tree")
    figure = TreePicture(to_dot(model, max_depth=max_depth, row=row))
    if path is not None:
        figure.save(path)
    return figure
