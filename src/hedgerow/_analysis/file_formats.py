"""Describes how a model's training file was read, for the CLI and the report."""

from collections.abc import Mapping
from typing import Any

_MAX_LINE_COUNT = 100


def describe_formats(origin: Mapping[str, Any]) -> list[str]:
    """Return a sentence for the file's layout and for each column that needed a decision, from a model's `origin`."""
    formats = origin.get("formats", {})
    lines = [
        f"Column {name!r} is read as {fields['description']}." if name else f"The file has {fields['description']}."
        for name, fields in sorted(formats.items(), key=lambda item: item[0] != "")
        if fields["description"]
    ]
    if len(lines) > _MAX_LINE_COUNT:
        lines[_MAX_LINE_COUNT:] = [f"{len(lines) - _MAX_LINE_COUNT:,} more columns have formatted numbers or dates."]
    return lines
