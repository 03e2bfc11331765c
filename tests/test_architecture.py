"""The structure that docs/architecture.md describes: one-way imports, private modules and unique class names."""

import ast
import collections
import graphlib
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hedgerow

ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORY = ROOT / "src" / "hedgerow"
SOURCES = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
}
ESTIMATOR_PACKAGES = ["ensemble", "linear_model", "svm", "tree"]
PUBLIC_PACKAGES = [*ESTIMATOR_PACKAGES, "dask", "explain", "export", "mlflow", "plot", "pruning", "report"]
# These import nothing until a name is requested, so any module may use them.
LAZY_MODULES = {"hedgerow", "hedgerow._lazy_exports", "hedgerow._registry"}


def read_layer_indices():
    """Return each package's index in the table. Packages that share a row are in the order written."""
    rows = re.findall(r"^\| (`\w+`[^|]*)\|", read_package_table(), re.MULTILINE)
    indices = {package: index for index, package in enumerate(re.findall(r"`(\w+)`", "".join(rows)))}
    return indices | {"__main__": indices["_cli"]}


def read_package_table():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    return page.partition("| package |")[2].partition("\n\n")[0]


def list_imported_modules(module):
    """Return what `module` imports, inside functions and for type checking too."""
    names = set()
    for node in ast.walk(SOURCES[module]):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import."
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "hedgerow":
            names.add(f"hedgerow.{node.attr}")
    return set(map(find_defining_module, names)) & set(SOURCES) - LAZY_MODULES


def find_defining_module(name):
    if name in SOURCES:
        return name
    module, _, attribute = name.rpartition(".")
    if module == "hedgerow" and attribute in hedgerow.__all__:
        return getattr(hedgerow, attribute).__module__
    return module


def get_package(module):
    return module.split(".")[1]


def test_the_table_lists_every_package():
    assert {get_package(module) for module in SOURCES.keys() - LAZY_MODULES} == set(read_layer_indices())


def test_a_package_imports_only_from_those_above_it():
    indices = read_layer_indices()
    violations = [
        f"{module} imports {imported}"
        for module in SOURCES.keys() - LAZY_MODULES
        for imported in list_imported_modules(module)
        if indices[get_package(imported)] > indices[get_package(module)]
    ]
    assert sorted(violations) == []


def test_imports_have_no_cycle():
    graph = {module: list_imported_modules(module) for module in SOURCES.keys() - LAZY_MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_importing_the_estimator_packages_loads_no_dependency():
    imports = ", ".join(f"hedgerow.{package}" for package in ["_registry", *ESTIMATOR_PACKAGES])
    program = f"import sys, {imports}; print({{'numpy', 'numba', 'sklearn'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_only_the_public_packages_have_public_paths():
    public_paths = {module for module in SOURCES if "._" not in module} - {"hedgerow"}
    assert public_paths == {f"hedgerow.{package}" for package in PUBLIC_PACKAGES}


@pytest.mark.parametrize("package", ESTIMATOR_PACKAGES)
def test_an_estimator_has_the_import_path_that_it_has_in_scikit_learn(package):
    module = importlib.import_module(f"hedgerow.{package}")
    expected = set(importlib.import_module(f"sklearn.{package}").__all__) & set(hedgerow.__all__)
    assert expected <= set(module.__all__) <= set(dir(module))
    assert all(getattr(module, name) is getattr(hedgerow, name) for name in module.__all__)


def test_no_two_classes_share_a_name():
    counts = collections.Counter(
        node.name.lstrip("_") for tree in SOURCES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1] == []
