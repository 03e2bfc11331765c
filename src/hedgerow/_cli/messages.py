"""Prints the CLI's notes, warnings and errors."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from typing import Literal

from hedgerow._io.errors import DataFileError, Message, Option
from hedgerow._utils.text import escape_unprintable


def print_message(message: object, severity: Literal["note", "warning", "error"] = "note") -> None:
    """Print `message` as one line on standard error, prefixed with its `severity`."""
    line = escape_unprintable(" ".join(format_message(message).split()))
    print(f"hedgerow: {severity}: {line}", file=sys.stderr)


def format_message(message: object) -> str:
    """Return the text of `message`, with any options that it holds as command-line flags."""
    if isinstance(message, DataFileError):
        message = message.message
    return message.format(_format_flag) if isinstance(message, Message) else str(message)


@contextlib.contextmanager
def format_file_errors() -> Iterator[None]:
    """Raise a `DataFileError` from the block as a ValueError that names flags, for handlers that keep only its text."""
    try:
        yield
    except DataFileError as error:
        raise ValueError(format_message(error)) from error


def _format_flag(option: Option) -> str:
    flag = f"--{option.name.replace('_', '-')}"
    return flag if option.value is None or option.value is True else f"{flag} {shlex.quote(str(option.value))}"
