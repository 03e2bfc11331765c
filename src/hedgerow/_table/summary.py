"""The tabular result type of hedgerow's reporting functions."""

import html
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from hedgerow._jit.typing import Array
from hedgerow._utils.text import escape_unprintable

_MAX_DISPLAYED_ROWS = 60
_MAX_PADDED_WIDTH = 160


class Summary(dict[str, Array]):
    """Columns of equal length, by name. It prints as a table, and ``pandas.DataFrame(summary)`` converts it."""

    notes: Sequence[str] = ()  # printed below the table

    def whole_text(self) -> str:
        """Return the table as text with all its rows. ``repr`` shows at most 60."""
        return self._format_text(math.inf)

    def __repr__(self) -> str:
        return self._format_text(_MAX_DISPLAYED_ROWS)

    def _repr_html_(self) -> str:
        header = _format_html_row("th", self.keys())
        body = "".join(_format_html_row("td", row) for row in self._format_rows(_MAX_DISPLAYED_ROWS))
        footer = "".join(f"<p>{html.escape(line)}</p>" for line in self._format_footer())
        return f"<table>{header}{body}</table>{footer}"

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        """Print the table in IPython, which would otherwise print a dict."""
        printer.text(repr(self))

    def _format_text(self, max_rows: float) -> str:
        rows = [list(map(escape_unprintable, self)), *self._format_rows(max_rows)]
        widths = [min(_MAX_PADDED_WIDTH, max(map(_measure_width, column))) for column in zip(*rows, strict=True)]
        is_left_aligned = [column.dtype.kind in "OUT" for column in self.values()]
        lines = ["  ".join(map(_pad_text, row, widths, is_left_aligned, strict=True)).rstrip() for row in rows]
        return "\n".join([*lines, *self._format_footer()])

    def _format_rows(self, max_rows: float) -> list[list[str]]:
        """Return the text of each row's values. If there are more than `max_rows` rows, the middle ones are elided."""
        row_count = len(next(iter(self.values()), ()))
        if row_count <= max_rows:
            return list(map(self._format_row, range(row_count)))
        half = int(max_rows) // 2
        head = map(self._format_row, range(half))
        tail = map(self._format_row, range(row_count - half, row_count))
        return [*head, ["..."] * len(self), *tail]

    def _format_row(self, row: int) -> list[str]:
        return [_format_value(column[row]) for column in self.values()]

    def _format_footer(self) -> list[str]:
        """Return the lines that follow the table."""
        return list(map(escape_unprintable, self.notes))


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    return escape_unprintable(str(value))


def _format_html_row(tag: str, texts: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"


def _pad_text(text: str, width: int, is_left_aligned: bool) -> str:
    padding = " " * (width - _measure_width(text))
    return text + padding if is_left_aligned else padding + text


def _measure_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
