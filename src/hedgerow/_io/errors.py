"""Errors and notes about data files.

Most of them name an option that fixes the problem. The message holds it as an `Option`, so that Python callers see
``skip_rows=1`` and the CLI can print ``--skip-rows 1``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import Self


@dataclass(frozen=True)
class Option:
    """A reference to the option `name`, with the `value` to set it to, if any."""

    name: str
    value: str | int | None = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


@dataclass(frozen=True)
class Message:
    """Text that refers to options. `str` formats them as Python keyword arguments."""

    parts: tuple[str | Option, ...]

    @classmethod
    def from_template(cls, template: Template | str) -> Self:
        """Format `template` as an f-string would, but keep each `Option`, also those of an interpolated error."""
        if isinstance(template, str):
            return cls((template,))
        parts: list[str | Option] = []
        for item in template:
            if isinstance(item, str):
                parts.append(item)
            elif isinstance(item.value, Option):
                parts.append(item.value)
            elif isinstance(item.value, DataFileError):
                parts.extend(item.value.message.parts)
            else:
                parts.append(format(convert(item.value, item.conversion), item.format_spec))
        return cls(tuple(parts))

    def format(self, format_option: Callable[[Option], str]) -> str:
        """Return the text, with each option formatted by `format_option`."""
        return "".join(part if isinstance(part, str) else format_option(part) for part in self.parts)

    def __str__(self) -> str:
        return self.format(str)


class DataFileError(ValueError):
    """A file cannot be read or written with the given options. `message` holds the options that it refers to."""

    def __init__(self, template: Template | str) -> None:
        self.message = Message.from_template(template)
        super().__init__(str(self.message))


class EmptyFileError(DataFileError):
    """A file has no data rows."""


class LevelCaseError(DataFileError):
    """Two levels of a column differ only in case, and the `level_case` option is not set."""
