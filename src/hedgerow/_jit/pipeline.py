"""A reduced Numba compiler pipeline, and the only module that imports Numba's internals.

Numba's own pipeline optimizes each function and generates its machine code, and then does both again inside every
caller, so a routine five calls deep is compiled six times. Here a routine is only lowered to LLVM IR, and a kernel is
optimized once, together with all the routines that it reaches.

`tests/jit/test_numba_internals.py` lists what is relied on. Numba's version has an upper bound because the stock
pipeline cannot replace this one: the struct and vector types need the typing templates in `numba.core` under any
pipeline, and Numba's disk cache can link a kernel to the wrong routine (see `_KernelLibrary`).
"""

import contextlib
import copy
import functools
import gc
import pickle
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from llvmlite import binding as llvm
from numba import types
from numba.core import callconv, cgutils, compiler, config, event, serialize, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.misc.appdirs import user_cache_dir

from hedgerow._jit.interrupts import defer_interrupts, deliver_interrupt

__all__ = ["cgutils"]  # Numba's helpers for emitting LLVM IR, which the intrinsics use

type ArgumentTypes = tuple[Any, ...]

# Kernels have no closures, `with` blocks or array expressions, and hold no references to release.
_PASSES = [
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
]
_WRAPPER_PREFIX = "_ZN7cpython"  # of the function that unboxes a kernel's arguments; it is not optimized


class CompiledKernel(Protocol):
    """Numba's `CompileResult`. It owns the machine code behind `entry_point`."""

    entry_point: Callable[..., Any]

    def _reduce(self) -> tuple[Any, ...]: ...


class _UnoptimizedLibrary(JITCodeLibrary):
    """A code library that skips the passes that Numba runs on each function as it is added."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout


class _RoutineLibrary(_UnoptimizedLibrary):
    """The IR of one routine, which becomes machine code only as part of a kernel."""

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_UnoptimizedLibrary):
    """One kernel, linked with every routine that it reaches."""

    _linking_libraries: list[JITCodeLibrary]
    _exported_names: set[str]

    def finalize(self) -> None:
        libraries = list(dict.fromkeys(self._linking_libraries))
        for library in libraries:  # the list grows to hold the callees of each routine
            if isinstance(library, _RoutineLibrary):
                libraries += [callee for callee in dict.fromkeys(library._linking_libraries) if callee not in libraries]
        self._exported_names = {function.name for function in self.get_defined_functions()}
        for library in libraries:
            if isinstance(library, _RoutineLibrary):
                self._final_module.link_in(library._final_module, preserve=True)
        self._linking_libraries = [library for library in libraries if not isinstance(library, _RoutineLibrary)]
        super().finalize()

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        """Return a module of empty functions with the exported names, for the disk cache.

        Nothing links to a kernel, so Numba reads only the names. Parsing the real IR took half the time of a load.
        """
        return llvm.parse_assembly("".join(f'define void @"{name}"() {{ ret void }}' for name in self._exported_names))

    def _optimize_final_module(self) -> None:
        """Run LLVM's standard passes, without those that Numba adds to remove reference counts."""
        for function in self.get_defined_functions():
            if function.name not in self._exported_names:
                # Numba names a routine from counters that differ between processes. If the name were exported,
                # a cached kernel could be linked to another routine of that name from another process.
                function.linkage = "internal"
            elif function.name.startswith(_WRAPPER_PREFIX):
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
        deliver_interrupt()
        pass_builder = self._codegen._pass_builder()
        pass_builder.getModulePassManager().run(self._final_module, pass_builder)
        deliver_interrupt()


class _Pipeline(compiler.CompilerBase):
    """Compiles a kernel or, under the flag `no_compile`, lowers a routine."""

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.typingctx, state.targetctx = _make_memoizing_contexts()
        library_class = _RoutineLibrary if state.flags.no_compile else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pass_manager = PassManager("hedgerow")
        for compiler_pass in _PASSES:
            pass_manager.add_pass(compiler_pass)
        pass_manager.finalize()
        return [pass_manager]


@functools.cache
def _make_memoizing_contexts() -> tuple[Any, Any]:
    """Return copies of Numba's typing and target contexts that do not search their tables again at every operator."""
    typing_context = copy.copy(cpu_target.typing_context)
    resolve = typing_context.resolve_function_type
    resolve_memoized = functools.cache(lambda function, arguments: resolve(function, arguments, {}))

    def resolve_function_type(function: Any, arguments: ArgumentTypes, keywords: dict[str, Any]) -> Any:
        if keywords or not all(isinstance(argument, types.Type) for argument in arguments):
            return resolve(function, arguments, keywords)
        return resolve_memoized(function, tuple(arguments))

    typing_context.resolve_function_type = resolve_function_type
    target_context = cpu_target.target_context.subtarget()
    target_context.error_model = callconv.create_error_model("numpy", target_context)
    target_context.get_function = functools.cache(target_context.get_function)
    target_context.get_abi_sizeof = functools.cache(target_context.get_abi_sizeof)
    return typing_context, target_context


@contextlib.contextmanager
def lock_compiler() -> Iterator[None]:
    """Hold Numba's lock, with Ctrl-C deferred and the garbage collector paused.

    The compiler makes millions of long-lived objects, which the collector would scan again and again.
    """
    with global_compiler_lock, defer_interrupts():
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


@functools.cache
def lower_routine(routine: Callable[..., Any], argument_types: ArgumentTypes, is_inlined: bool) -> Any:
    """Return Numba's `CompileResult` for `routine`, with IR but no machine code."""
    deliver_interrupt()
    flags = compiler.Flags()
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    flags.forceinline = is_inlined
    return _run_pipeline(routine, argument_types, flags)


def emit_routine_call(context: Any, builder: Any, routine: Any, signature: Any, arguments: Any) -> Any:
    """Emit a call to `routine`, which `lower_routine` returned, and link it into the caller."""
    context.add_linking_libs([routine.library])
    return context.call_internal(builder, routine.fndesc, signature, arguments)


def compile_kernel(function: Callable[..., Any], argument_types: ArgumentTypes) -> CompiledKernel:
    """Compile `function` for `argument_types`. Its entry point releases the GIL."""
    flags = compiler.Flags()
    flags.release_gil = True
    # Kernels use intrinsics that have no Python equivalent, so NUMBA_DISABLE_JIT cannot apply to them.
    was_disabled = config.DISABLE_JIT
    config.DISABLE_JIT = 0
    try:
        with event.trigger_event("numba:compile", {"function": function, "args": argument_types}):
            return _run_pipeline(function, argument_types, flags)
    finally:
        config.DISABLE_JIT = was_disabled


def _run_pipeline(function: Callable[..., Any], argument_types: ArgumentTypes, flags: compiler.Flags) -> Any:
    # NumPy's error model drops the test for division by zero. Fast math stays off: NaN marks a missing value,
    # and a model must not depend on how the compiler chose to order a sum.
    flags.error_model = "numpy"
    flags.no_cfunc_wrapper = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, pipeline_class=_Pipeline)


def describe_target() -> tuple[object, ...]:
    """Return the processor's name and features, and the Numba options that change the machine code."""
    processor = cpu_target.target_context.codegen().magic_tuple()
    return *processor, config.BOUNDSCHECK, int(config.OPT), config.LOOP_VECTORIZE, config.SLP_VECTORIZE


def get_user_cache_directory() -> str:
    """Return the directory in which Numba keeps this user's caches."""
    return user_cache_dir("numba", appauthor=False)


def serialize_kernel(compiled_kernel: CompiledKernel) -> bytes:
    """Return the machine code and metadata of `compiled_kernel`, for `deserialize_kernel`."""
    return serialize.dumps(compiled_kernel._reduce())


def deserialize_kernel(payload: bytes) -> CompiledKernel:
    """Load the machine code in `payload`, without importing the Numba modules that only compilation needs."""
    return compiler.CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))


def register_call_typing(function: Callable[..., Any], infer_signature: Callable[..., Any]) -> None:
    """Let kernels call `function`. ``infer_signature(*argument_types)`` returns a signature, or None to decline."""

    class CallTemplate(AbstractTemplate):
        def generic(self, arguments: ArgumentTypes, keywords: dict[str, Any]) -> Any:
            return infer_signature(*arguments)

    infer_global(function)(CallTemplate)


def register_routine_typing(function: Callable[..., Any], infer_signature: Callable[..., Any]) -> None:
    """As `register_call_typing`, for a `function` that Numba has no other meaning for."""

    class RoutineTemplate(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: ArgumentTypes, keywords: dict[str, Any]) -> Any:
            return infer_signature(*arguments)

    infer_global(function, types.Function(RoutineTemplate))


def register_attribute_typing(type_class: type, infer_type: Callable[[Any, str], Any]) -> None:
    """Let kernels read attributes of `type_class`. ``infer_type(numba_type, name)`` returns a type, or None."""

    @infer_getattr
    class FieldTemplate(AttributeTemplate):
        key = type_class

        def generic_resolve(self, numba_type: Any, name: str) -> Any:
            return infer_type(numba_type, name)
