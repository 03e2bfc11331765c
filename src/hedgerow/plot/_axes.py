"""Creates, labels and styles the axes of every plot, and displays the user's text literally."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from hedgerow._analysis.formatting import format_value
from hedgerow._analysis.palette import MUTED
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.schema import ColumnSpec
from hedgerow._utils.optional_imports import import_optional
from hedgerow._utils.text import escape_unprintable, truncate_text

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.font_manager import FontEntry

_MAX_TICK_COUNT = 20
_MAX_SUPPORT_BAR_HEIGHT = 0.25  # as a fraction of the height of the axes
_SUPPORT_BAR_COLOR = "#e4e7eb"
_MAX_UNROTATED_LABEL_LENGTH = 44  # in characters, for all the tick labels together, each as wide as the longest
_SECONDS_PER_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def ensure_axes(ax: Axes | None, size: tuple[float, float] = (6, 4.2), projection: str | None = None) -> Axes:
    """Return `ax` or, if it is None, the axes of a new figure of `size` inches."""
    if ax is not None:
        return ax
    figure = import_optional("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    return figure.add_subplot(projection=projection)


def escape_mathtext(value: object, max_length: int = 32) -> str:
    """Return `value` as a label of at most `max_length` characters, in which dollar signs do not start mathtext."""
    return truncate_text(escape_unprintable(str(value)), max_length).replace("$", r"\$")


def label_axis(axis: Any, name: str, column: ColumnSpec, values: Floats, level_order: Array | None = None) -> float:
    """Label the 2D or 3D `axis` for the column `name`, and return the divisor from its encoded `values` to coordinates.

    `level_order` holds the codes of the levels at coordinates 0, 1 and so on. By default each level is at its code.
    """
    label = escape_mathtext(name, 48)
    divisor = 1.0
    present_values = values[~np.isnan(values)]
    if column.has_levels:
        _set_level_ticks(axis, column, present_values, level_order)
    elif column.kind == "date":
        dates = import_optional("matplotlib.dates", "plot")
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        if column.time_zone:
            label += " (UTC)"
        divisor = _SECONDS_PER_UNIT["days"]
    elif column.kind == "duration":
        max_seconds = np.abs(present_values).max(initial=0)
        unit = next((unit for unit, seconds in _SECONDS_PER_UNIT.items() if max_seconds >= 3 * seconds), "seconds")
        label += f" ({unit})"
        divisor = _SECONDS_PER_UNIT[unit]
    elif column.kind == "time":
        axis.get_major_locator().set_params(nbins=5, steps=[1, 2, 3, 5, 6, 10])
        axis.set_major_formatter(lambda hours, _: _format_time_tick(column, hours))
        divisor = _SECONDS_PER_UNIT["hours"]
    elif axis.axes.name == "3d":
        axis.get_major_locator().set_params(nbins=4)
    axis.set_label_text(label)
    return divisor


def _format_time_tick(column: ColumnSpec, hours: float) -> str:
    """Return the label of the tick at `hours` after midnight in `column`, which is empty outside the day."""
    seconds = round(hours * _SECONDS_PER_UNIT["hours"], 6)
    if seconds == _SECONDS_PER_UNIT["days"]:
        return "24:00"
    return format_value(column, seconds) if 0 <= seconds < _SECONDS_PER_UNIT["days"] else ""


def _set_level_ticks(axis: Any, column: ColumnSpec, codes: Floats, level_order: Array | None) -> None:
    """Put a tick on `axis` for each level of `column` in `codes`, or for evenly spaced ones if there are many."""
    coordinates = np.unique(codes).astype(np.intp) if level_order is None else np.arange(len(level_order))
    coordinates = coordinates[:: len(coordinates) // _MAX_TICK_COUNT + 1]
    tick_codes = coordinates if level_order is None else level_order[coordinates]
    set_text_ticks(axis, coordinates, [escape_mathtext(column.levels[int(code)], 18) for code in tick_codes])


def set_text_ticks(axis: Any, coordinates: Array, labels: list[str]) -> None:
    """Put the escaped `labels` at `coordinates` on `axis`. They are rotated if they would overlap."""
    if axis.axis_name == "x" and len(labels) * (1 + max(map(len, labels), default=0)) > _MAX_UNROTATED_LABEL_LENGTH:
        axis.set_ticks(coordinates, labels, rotation=40, ha="right", rotation_mode="anchor")
    else:
        axis.set_ticks(coordinates, labels)


def draw_support_bars(ax: Axes, edges: Floats, supports: Floats) -> None:
    """Draw gray bars of `supports` between `edges`, behind the data of `ax` and without changing its vertical scale."""
    from matplotlib.patches import StepPatch

    heights = _MAX_SUPPORT_BAR_HEIGHT * supports / (supports.max() or 1)
    ax.add_artist(
        StepPatch(heights, edges, color=_SUPPORT_BAR_COLOR, lw=0, transform=ax.get_xaxis_transform(), zorder=0)
    )


def add_legend(
    ax: Axes, handles: Sequence[Artist | tuple[Artist, ...]], labels: Iterable[object], **options: Any
) -> None:
    """Add a legend of `handles` to `ax`, with `labels` shown literally. `options` are those of `Axes.legend`."""
    texts = [escape_mathtext(label) for label in labels]
    ax.legend(handles, texts, fontsize="small", framealpha=0.85, edgecolor="none", **options)


def finish_axes(ax: Axes) -> Axes:
    """Style the spines of `ax`, give each of its texts a font that has its characters, and return it."""
    from matplotlib.text import Text

    if ax.name != "3d":
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(MUTED)
    for text in ax.findobj(Text):
        if not text.get_text().isascii():
            fallback_families = dict.fromkeys(filter(None, map(find_font_family, text.get_text())))
            text.set_fontfamily([*text.get_fontfamily(), *fallback_families])
    return ax


@cache
def find_font_family(character: str) -> str | None:
    """Return the family of an installed regular font that has a glyph for `character`, or None."""
    font_manager = import_optional("matplotlib.font_manager", "plot")
    for font in sorted(font_manager.fontManager.ttflist, key=_get_font_sort_key):
        is_usable = font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
        if is_usable and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


def _get_font_sort_key(font: FontEntry) -> tuple[bool, ...]:
    """Prefer matplotlib's default font, then Simplified Chinese, sans-serif and proportional ones."""
    return font.name != "DejaVu Sans", " SC" not in font.name, "Sans" not in font.name, "Mono" in font.name
