"""Parses the ISO 8601 strings that stand for dates, times of day and durations in JSON."""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any

# Years and months have no fixed length. pandas gives a negative duration's sign to its days alone.
_DURATION = re.compile(
    r"(?P<sign>[-+]?)P(?=.)(?:(?P<weeks>\d+)W)?(?:(?P<days>-?\d+)D)?"
    r"(?:T(?=.)(?:(?P<hours>\d+)H)?(?:(?P<minutes>\d+)M)?(?:(?P<seconds>\d+(?:\.\d+)?)S)?)?"
)


def parse_duration(text: str) -> dt.timedelta:
    """Return the duration in `text`, such as "P1DT2H30M", or raise a ValueError."""
    match = _DURATION.fullmatch(text)
    if match is None:
        raise ValueError(f"Invalid ISO 8601 duration: {text!r}")
    amounts = match.groupdict("0")
    sign = -1 if amounts.pop("sign") == "-" else 1
    return sign * dt.timedelta(**{unit: float(amount) for unit, amount in amounts.items()})


# Both are keyed by the kind of a column.
ISO_PARSERS: dict[str, Callable[[str], Any]] = {
    "date": dt.datetime.fromisoformat,
    "time": dt.time.fromisoformat,
    "duration": parse_duration,
}
_FORMAT_DESCRIPTIONS = {
    "date": "date, such as '2026-03-31' or '2026-03-31T14:05:00'",
    "time": "time of day, such as '14:05:00'",
    "duration": "duration, such as 'P1DT2H30M'",
}


def parse_iso_strings(values: list[Any], kind: str, name: str) -> list[Any]:
    """Return `values` with each string parsed as a value of the temporal `kind`. Errors call the column `name`."""
    parse = ISO_PARSERS[kind]
    parsed_values = []
    for row, value in enumerate(values):
        try:
            parsed_values.append(parse(value) if isinstance(value, str) else value)
        except ValueError, OverflowError:
            raise ValueError(
                f"{name} contains {value[:60]!r} in row {row}, which is not an ISO 8601 {_FORMAT_DESCRIPTIONS[kind]}."
            ) from None
    return parsed_values
