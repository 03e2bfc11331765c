"""The decorators through which all of hedgerow's compiled code is defined.

`kernel` marks a function that Python calls. It releases the GIL and is cached on disk. `subroutine` and `inline` mark
routines, which only compiled code calls, and `generic` a routine whose body depends on the class of its first argument.
`hedgerow._jit.types` describes how their arguments behave.
"""

import functools
import sys
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

from numba import types
from numba.extending import lower_builtin

from hedgerow._jit import cache, pipeline
from hedgerow._jit.types import describe_argument, to_numba_type


class Kernel[**P, R]:
    """A function that is compiled, or loaded from disk, when it is first called with a set of argument types."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._entry_points: dict[Hashable, Callable[..., R]] = {}
        self._compiled_kernels: dict[str, pipeline.CompiledKernel] = {}
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        description = tuple(map(describe_argument, args))
        entry_point = self._entry_points.get(description)
        if entry_point is None:
            entry_point = self._get_entry_point(description)
            self._entry_points[description] = entry_point
        return entry_point(*args, **kwargs)

    def _get_entry_point(self, description: tuple[Hashable, ...]) -> Callable[..., R]:
        function = self._function
        argument_types = tuple(map(to_numba_type, description))
        with pipeline.lock_compiler():
            target = pipeline.describe_target()
            key = cache.compute_key(function.__module__, function.__qualname__, str(argument_types), target)
            if key not in self._compiled_kernels:
                self._compiled_kernels[key] = self._load_or_compile(argument_types, key)
            return self._compiled_kernels[key].entry_point

    def _load_or_compile(self, argument_types: pipeline.ArgumentTypes, key: str) -> pipeline.CompiledKernel:
        payload = cache.read_entry(self._function, key)
        if payload is not None:
            return pipeline.deserialize_kernel(payload)
        _announce_compilation()
        # The key makes the exported symbols unique among the kernels of every process.
        function = FunctionType(self._function.__code__, self._function.__globals__)
        function.__qualname__ += f"_{key}"
        compiled_kernel = pipeline.compile_kernel(function, argument_types)
        cache.write_entry(self._function, key, pipeline.serialize_kernel(compiled_kernel))
        return compiled_kernel


def kernel[**P, R](function: Callable[P, R]) -> Kernel[P, R]:
    """Compile `function` for calls from Python."""
    return Kernel(function)


def subroutine[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Let compiled code call `function`. LLVM decides whether to inline it."""
    return _register_routine(function, lambda *_: function, is_inlined=False)


def inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Let compiled code call `function`, which is always inlined."""
    return _register_routine(function, lambda *_: function, is_inlined=True)


_VARIANTS: dict[Callable[..., Any], dict[type, Callable[..., Any]]] = {}


def generic[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Dispatch at compile time on the class of the first argument, as `functools.singledispatch` does at run time.

    `function` is the default body, and `variant` registers the others.
    """
    variants: dict[type, Callable[..., Any]] = {object: function}
    _VARIANTS[function] = variants

    def select_body(*argument_types: Any) -> Callable[..., Any]:
        return next(variants[base] for base in argument_types[0].python_class.__mro__ if base in variants)

    return _register_routine(function, select_body, is_inlined=False)


def variant[**P, R](
    generic_function: Callable[..., Any], struct_class: type
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Register the decorated function as the body of `generic_function` for a first argument of `struct_class`."""

    def register_variant(function: Callable[P, R]) -> Callable[P, R]:
        _VARIANTS[generic_function][struct_class] = function
        return function

    return register_variant


def _register_routine[**P, R](
    function: Callable[P, R], select_body: Callable[..., Callable[..., Any]], is_inlined: bool
) -> Callable[P, R]:
    """Compile calls of `function` as calls of the body that `select_body` returns for the argument types."""

    def lower_body(*argument_types: Any) -> Any:
        body = select_body(*argument_types)
        return pipeline.lower_routine(body, tuple(map(types.unliteral, argument_types)), is_inlined)

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return pipeline.emit_routine_call(context, builder, lower_body(*signature.args), signature, arguments)

    pipeline.register_routine_typing(function, lambda *argument_types: lower_body(*argument_types).signature)
    lower_builtin(function, types.VarArg(types.Any))(emit_call)
    return function


@functools.cache
def _announce_compilation() -> None:
    """Explain the delay of a first compilation, once, to a user at a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("\rhedgerow: compiling for this machine; later runs start at once.", file=sys.stderr)
