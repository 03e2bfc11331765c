"""Converts class labels between Arrow, NumPy and the CLI's text."""

import numpy as np
import pyarrow as pa

from hedgerow._analysis.positive_class import find_positive_index
from hedgerow._io.strings import normalize_name
from hedgerow._jit.typing import Array


def convert_to_arrow(values: Array) -> pa.Array:
    """Return `values` as an Arrow array, with dates as ISO text."""
    if values.dtype.kind == "M":
        return pa.array(np.datetime_as_string(values, "auto"))
    return pa.array(values.tolist() if values.dtype.kind == "T" else values)


def decode_dictionary(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `values` without dictionary encoding, if they have it."""
    return values.cast(getattr(values.type, "value_type", values.type))


def cast_to_labels(y: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the classification target `y` with floats as integers or else text, as classifiers reject fractions."""
    if not pa.types.is_floating(y.type):
        return y
    values = y.to_numpy()
    are_exact_integers = not (values % 1).any() and np.abs(values).max() <= 2**53
    return y.cast(pa.int64() if are_exact_integers else pa.string())


def format_labels(classes: list[Array]) -> list[str]:
    """Return the text of each class, given the `classes` of each output. It is empty unless there is one output."""
    if len(classes) != 1:
        return []
    return [str(label) for label in convert_to_arrow(classes[0]).to_pylist()]


def parse_positive_index(classes: list[Array], text: str | None) -> int | None:
    """Return the index of the class that ``--positive text`` selects, or None unless there are two `classes`."""
    labels = format_labels(classes)
    if text is not None and text not in labels:
        text = next((label for label in labels if normalize_name(label) == normalize_name(text)), text)
    return find_positive_index(labels, text, "--positive")
