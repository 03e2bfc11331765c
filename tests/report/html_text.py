"""Reads the text of a generated page."""

import html
import re


def read_page_text(path):
    """Return the text of the HTML file at `path`, without its tags."""
    return html.unescape(re.sub("<[^>]*>", "", path.read_text("utf-8")))
