"""The parts of derived features that take more than one ONNX operator."""

import string
from collections.abc import Sequence

import numpy as np

from hedgerow._table.term_matching import SEPARATORS
from hedgerow.export._onnx_graph import DOUBLE, OnnxGraphBuilder


def add_term_indicators(graph: OnnxGraphBuilder, text: str, terms: Sequence[str]) -> str:
    """Return a matrix that is 1 where a row of `text` contains one of `terms`, as `term_matching.py` defines it."""
    space = np.array([" "], object)
    padded_text = graph.add_node("StringConcat", graph.add_node("StringConcat", space, text), space)
    matches = [graph.add_node("RegexFullMatch", padded_text, pattern=_make_pattern(term)) for term in terms]
    return graph.add_cast(graph.concatenate_columns(matches), DOUBLE)


def _make_pattern(term: str) -> str:
    """Return an RE2 pattern for the texts that contain `term` once they are normalized."""
    character_classes = []
    for character in term:
        alternatives = character
        if character == " ":
            alternatives += SEPARATORS
        elif character in string.ascii_lowercase:
            alternatives += character.upper()
        escaped = [item if item in string.ascii_letters else f"\\x{{{ord(item):x}}}" for item in alternatives]
        character_classes.append(f"[{''.join(escaped)}]")
    return f"(?s).*{''.join(character_classes)}.*"


def add_step_function(graph: OnnxGraphBuilder, value: str, bounds: Sequence[float], values: Sequence[float]) -> str:
    """Return the item of `values` whose index is the number of `bounds` up to `value`, by a binary search."""
    step_count = len(bounds).bit_length()
    padded_bounds = np.full(2**step_count, np.nan)  # item i is the bound that a count of i requires
    padded_bounds[1 : len(bounds) + 1] = bounds
    count: str | np.ndarray = np.zeros((1, 1), np.int64)
    for bit in reversed(range(step_count)):
        candidate = graph.add_node("Add", count, np.int64(2**bit))
        is_reached = graph.add_node("GreaterOrEqual", value, graph.add_node("Gather", padded_bounds, candidate))
        count = graph.add_node("Where", is_reached, candidate, count)
    result = graph.add_node("Gather", np.array(values), count)
    return graph.add_node("Where", graph.add_node("IsNaN", value), value, result)
