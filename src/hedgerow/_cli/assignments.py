"""Parses the PARAM=VALUE arguments of ``--set`` and ``--scorecard-set``."""

import argparse
import ast
import re
from collections.abc import Collection

_OPTION_BY_PARAMETER = {"exposure_column": "exposure", "offset_column": "offset", "power": "power"}


def parse_assignments(assignments: list[str], valid_names: Collection[str], flag: str) -> dict[str, object]:
    """Return the values in the `assignments` of the option `flag`, by name. Each name must be in `valid_names`."""
    params = {}
    for assignment in assignments:
        name, separator, text = assignment.partition("=")
        if not separator or name.partition("__")[0] not in valid_names:
            raise ValueError(f"{flag} {assignment} needs the form PARAM=VALUE, with one of: {', '.join(valid_names)}.")
        params[name] = _parse_value(name, text)
    return params


def get_assigned_value(options: argparse.Namespace, name: str) -> object:
    """Return the value that the ``--set`` of `options` gives the parameter `name`, or None."""
    assignments = [item for item in getattr(options, "set", ()) if item.startswith(f"{name}=")]
    return parse_assignments(assignments, [name], "--set").get(name)


def move_assignments_to_options(options: argparse.Namespace) -> None:
    """Replace each ``--set`` in `options` whose parameter has its own option, such as ``--exposure``, by that."""
    for parameter, option in _OPTION_BY_PARAMETER.items():
        value = get_assigned_value(options, parameter)
        options.set = [item for item in options.set if not item.startswith(f"{parameter}=")]
        if value is None:
            continue
        if option != "power":
            value = str(value)  # a name such as 2024 is parsed as a number
        elif not isinstance(value, int | float):
            raise ValueError(f"--set power={value} must be a number.")
        if getattr(options, option) not in (None, value):
            raise ValueError(f"--set {parameter}={value} contradicts --{option} {getattr(options, option)}.")
        setattr(options, option, value)


def _parse_value(name: str, text: str) -> object:
    """Return the Python literal in `text`, or else `text` itself, as the value of the parameter `name`.

    The kinds in `derived_features` need no quotes or brackets, as in ``derived_features=calendar,text``.
    """
    literal = text.capitalize() if text.lower() in ("true", "false", "none") else text
    try:
        return ast.literal_eval(literal)
    except ValueError, SyntaxError:
        if name.endswith("derived_features") and text != "auto":
            return re.findall(r"[^\[\], ]+", text)
        return text
