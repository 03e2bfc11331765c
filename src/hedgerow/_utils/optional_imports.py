"""Imports of optional dependencies."""

import importlib
from types import ModuleType


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`. If it is not installed, raise an error that names the package `extra` that provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f'This feature requires {package}. In your clone of hedgerow, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
