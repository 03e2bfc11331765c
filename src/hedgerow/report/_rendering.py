"""Renders figures as SVG, and pages from the Jinja2 templates in `templates/`, which escape all other text."""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Self

import numpy as np

from hedgerow._analysis.overview import format_count
from hedgerow._table.summary import Summary
from hedgerow._utils.atomic_write import open_atomically
from hedgerow._utils.optional_imports import import_optional
from hedgerow._utils.text import escape_unprintable, format_rounded, truncate_text

if TYPE_CHECKING:
    from jinja2 import Environment
    from matplotlib.axes import Axes

# Text stays text in the SVG, so it is the reader's browser that needs the fonts.
_RC_PARAMS = {"svg.fonttype": "none", "svg.hashsalt": "hedgerow", "font.size": 9.5, "font.sans-serif": ["DejaVu Sans"]}
_MAX_GRID_FIGURE_WIDTH = 4.5  # in inches


@dataclass(frozen=True)
class SvgFigure:
    """A rendered matplotlib figure."""

    svg: str
    caption: str
    is_wide: bool  # whether it is too wide for a grid of figures


@dataclass(frozen=True)
class HtmlTable:
    """A table of numbers and text, with `notes` below it."""

    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    notes: Sequence[str] = ()
    exact_headings: Sequence[str] = ()  # of the columns whose values are neither rounded nor truncated

    @classmethod
    def from_summary(cls, summary: Summary, max_row_count: int) -> Self:
        """Return the first `max_row_count` rows of `summary`, with its notes."""
        rows = list(zip(*(column[:max_row_count].tolist() for column in summary.values()), strict=True))
        omitted_count = len(next(iter(summary.values()))) - len(rows)
        notes = summary._format_footer()
        if omitted_count:
            notes = [f"And {omitted_count:,} more.", *notes]
        return cls([name.replace("_", " ") for name in summary], rows, notes)


def check_report_dependencies() -> None:
    """Raise ModuleNotFoundError, with the command to install it, if a package that a report needs is absent."""
    for module in ("matplotlib", "pygraphviz", "jinja2"):
        import_optional(module, "plot")


def render_figure(
    draw: Callable[[Axes], object],
    caption: str = "",
    size: tuple[float, float] = (3.7, 3.2),
    projection: str | None = None,
) -> SvgFigure:
    """Call `draw` with the axes of a new figure of `size` inches, and return that figure as SVG."""
    matplotlib = import_optional("matplotlib", "plot")
    buffer = io.StringIO()
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = import_optional("matplotlib.figure", "plot").Figure(size, layout="constrained")
        draw(figure.add_subplot(projection=projection))
        figure.savefig(buffer, format="svg", dpi=130, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    document = buffer.getvalue()
    return SvgFigure(document[document.index("<svg") :], caption, is_wide=size[0] > _MAX_GRID_FIGURE_WIDTH)


def write_page(path: str | os.PathLike[str], template_name: str, **variables: object) -> None:
    """Render the template `template_name` with `variables`, and write it atomically to `path`."""
    page = _get_environment().get_template(template_name).render(variables)
    with open_atomically(path) as file:
        file.write(page.encode())


@cache
def _get_environment() -> Environment:
    jinja2 = import_optional("jinja2", "plot")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_escape_unprintable_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(format_count=format_count, format_rounded=format_rounded, truncate_text=truncate_text)
    environment.tests["numeric"] = _is_numeric
    return environment


def _escape_unprintable_text(value: object) -> object:
    """Make the control characters of a template's output `value` visible, unless it is already markup."""
    return value if hasattr(value, "__html__") else escape_unprintable(str(value))


def _is_numeric(value: object) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)
