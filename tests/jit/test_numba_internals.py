"""What hedgerow relies on in Numba beyond its documented API. Run this first when raising Numba's upper bound."""

import ast
import inspect
import pkgutil
import re
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import pytest

import hedgerow
from hedgerow._jit import pipeline
from hedgerow._jit.decorators import kernel
from hedgerow._jit.types import CachedType

PACKAGE_DIRECTORY = Path(hedgerow.__file__).parent
PUBLIC_MODULES = {"numba", "numba.extending"}

# Each callable, with the leading parameters that hedgerow passes or overrides.
INTERNAL_CALLABLES = {
    "numba.core.callconv:create_error_model": "model_name context",
    "numba.core.codegen:CPUCodegen._pass_builder": "self",
    "numba.core.codegen:CPUCodegen.magic_tuple": "self",
    "numba.core.codegen:JITCodeLibrary._get_module_for_linking": "self",
    "numba.core.codegen:JITCodeLibrary._optimize_final_module": "self",
    "numba.core.codegen:JITCodeLibrary._optimize_functions": "self ll_module",
    "numba.core.codegen:JITCodeLibrary.enable_object_caching": "self",
    "numba.core.codegen:JITCodeLibrary.finalize": "self",
    "numba.core.codegen:JITCodeLibrary.get_defined_functions": "self",
    "numba.core.compiler:CompileResult._rebuild": "target_context libdata",
    "numba.core.compiler:CompileResult._reduce": "self",
    "numba.core.compiler:CompilerBase.define_pipelines": "self",
    "numba.core.compiler:compile_extra": "typingctx targetctx func args return_type flags locals",
    "numba.core.compiler_machinery:PassManager.add_pass": "self pss",
    "numba.core.cpu:CPUContext.add_linking_libs": "self libs",
    "numba.core.cpu:CPUContext.call_internal": "self builder fndesc sig args",
    "numba.core.cpu:CPUContext.get_abi_sizeof": "self ty",
    "numba.core.cpu:CPUContext.get_function": "self fn sig",
    "numba.core.cpu:CPUContext.subtarget": "self",
    "numba.core.event:trigger_event": "kind data",
    "numba.core.serialize:dumps": "obj",
    "numba.core.typing.context:Context.resolve_function_type": "self func args kws",
    "numba.core.typing.templates:infer_getattr": "item",
    "numba.core.typing.templates:infer_global": "val typ",
    "numba.misc.appdirs:user_cache_dir": "appname appauthor",
}
COMPILER_FLAGS = ["error_model", "forceinline", "no_cfunc_wrapper", "no_compile", "no_cpython_wrapper", "release_gil"]
CONFIG_OPTIONS = ["BOUNDSCHECK", "CACHE_DIR", "DISABLE_JIT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE"]


def list_numba_imports(path):
    modules = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module)
    return {module for module in modules if module.partition(".")[0] == "numba"}


def test_only_the_pipeline_module_uses_numba_internals():
    users = [
        path
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if list_numba_imports(path) - PUBLIC_MODULES or re.search(r"\bnumba\.(core|misc)\.", path.read_text("utf-8"))
    ]
    assert users == [Path(pipeline.__file__)]


@pytest.mark.parametrize("name", INTERNAL_CALLABLES)
def test_an_internal_callable_keeps_its_parameters(name):
    expected = INTERNAL_CALLABLES[name].split()
    assert list(inspect.signature(pkgutil.resolve_name(name)).parameters)[: len(expected)] == expected


def test_the_flags_options_and_library_attributes_exist():
    assert set(COMPILER_FLAGS) <= set(pipeline.compiler.Flags.options)
    assert set(CONFIG_OPTIONS) <= set(dir(numba.config))
    codegen = pipeline.cpu_target.target_context.codegen()
    assert codegen._data_layout
    assert {"_codegen", "_final_module", "_linking_libraries"} <= set(vars(codegen.create_library("probe")))


def test_the_passes_are_a_subsequence_of_numbas_own():
    state = pipeline.compiler.StateDict(flags=pipeline.compiler.Flags(), func_ir=None)
    stock_passes = iter(item for item, _ in pipeline.compiler.DefaultPassBuilder.define_nopython_pipeline(state).passes)
    assert all(compiler_pass in stock_passes for compiler_pass in pipeline._PASSES)


@dataclass(slots=True)
class Holder(CachedType):
    values: np.ndarray


@kernel
def get_first_value(holder):
    return holder.values[0]


def test_a_cached_type_is_verified_when_bounds_are_checked(monkeypatch):
    holder = Holder(np.array([2.5]))
    assert get_first_value(holder) == 2.5
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    holder.values = np.array([2.5], np.float32)
    with pytest.raises(TypeError, match="changed its type"):
        get_first_value(holder)
