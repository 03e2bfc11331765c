"""Validates a model's origin: what it records of its training file."""

from typing import Any

from hedgerow._serialization.validation import JsonDict, require

_TEXT_FIELDS = ("decimal", "unit", "date_order", "description")
_DATE_ORDERS = ("", "the day first", "the month first", "a two-digit year first")


def check_origin(origin: JsonDict) -> None:
    """Raise a ValueError unless each entry of `origin` that the reader uses is valid."""
    require(isinstance(origin.get("target", ""), str) and origin.get("first_index", 0) in (0, 1), "its origin")
    require(isinstance(origin.get("groups", ""), str), "the name of its query column")
    require(_is_string_list(origin.get("generated_names", [])), "its list of generated column names")
    formats = origin.get("formats", {})
    require(isinstance(formats, dict) and all(map(_is_column_format, formats.values())), "the format of a column")


def _is_column_format(fields: Any) -> bool:
    if not isinstance(fields, dict) or set(fields) != {*_TEXT_FIELDS, "date_formats"}:
        return False
    has_valid_types = _is_string_list([fields[name] for name in _TEXT_FIELDS]) and _is_string_list(
        fields["date_formats"]
    )
    return has_valid_types and fields["decimal"] in ("", ".", ",") and fields["date_order"] in _DATE_ORDERS


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
