"""A self-contained HTML report on a model: its scores, feature importances and structure."""

from hedgerow.report._report import write

__all__ = ["write"]
