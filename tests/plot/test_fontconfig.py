"""Drawing a tree writes no Fontconfig warning to standard error."""

import os

import pygraphviz

from hedgerow.plot import TreePicture
from hedgerow.plot._fontconfig import suppress_fontconfig_warnings


def test_other_output_is_kept(capfd):
    with suppress_fontconfig_warnings():
        os.write(2, b'before\nFontconfig warning: unknown element "reset-dirs"\nFontconfig error: no file\n')
    os.write(2, b"after\n")
    assert capfd.readouterr().err == "before\nFontconfig error: no file\nafter\n"


def test_tree_figure_suppresses_the_warning(capfd, monkeypatch):
    """Fontconfig warns once in a process, and only on some systems, so the test writes the warning itself."""
    draw = pygraphviz.AGraph.draw

    def warn_and_draw(graph, **options):
        os.write(2, b"Fontconfig warning: unknown element\n")
        return draw(graph, **options)

    monkeypatch.setattr(pygraphviz.AGraph, "draw", warn_and_draw)
    assert TreePicture("digraph { a }").svg.startswith("<svg")
    assert capfd.readouterr().err == ""
