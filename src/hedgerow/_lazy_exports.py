"""Exports names on first use, so that importing one estimator, or `hedgerow --help`, does not import the others."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def make_lazy_exports(package: str, modules: dict[str, str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return the module-level ``__getattr__`` and ``__dir__`` of `package`.

    `modules` maps each exported name to the module that defines it or, for a public submodule, to that module itself.
    """

    def get_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(modules[name])
        return module if modules[name] == f"{package}.{name}" else getattr(module, name)

    def list_attributes() -> list[str]:
        namespace = vars(sys.modules[package])
        return sorted({*namespace, *namespace["__all__"]})

    return get_attribute, list_attributes
