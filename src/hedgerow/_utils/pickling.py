"""Pickling of fitted models."""

from dataclasses import fields
from typing import Any


class PickleFieldsMixin:
    """Pickles the fields of a dataclass, and omits its cached properties."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
