"""Formatting of user data for display."""


def escape_unprintable(text: str) -> str:
    """Escape the line breaks and control codes in `text`, so that it cannot control a terminal or forge a line."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_rounded(value: float) -> str:
    """Format `value` with about four significant digits, or as "" if it is NaN. The result does not round-trip."""
    if value != value:
        return ""
    if 9999.5 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0:.4g}"  # adding zero turns -0.0 into 0.0


def truncate_text(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` characters, of which the last is an ellipsis if any were removed."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
