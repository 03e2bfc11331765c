"""Runs a subcommand, and reports any error in one line. It imports nothing slow."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from hedgerow._cli.arguments import make_parser
from hedgerow._cli.messages import print_message
from hedgerow._io.options import infer_format

# A shell reports a process that signal N ended as 128 + N.
_SIGINT_EXIT_CODE = 130
_SIGPIPE_EXIT_CODE = 141
_GC_THRESHOLD = 100_000  # a model's modules are imported on demand, and each collection would traverse their objects


def main(arguments: list[str] | None = None) -> int:
    """Run the command line `arguments`, by default those of the process, and return the exit code."""
    options = make_parser().parse_args(arguments)
    try:
        _run_command(options)
    except KeyboardInterrupt:
        return _SIGINT_EXIT_CODE
    except BrokenPipeError:  # the reader closed the pipe, as `head` does
        _flush_or_discard_stdout()
        return _SIGPIPE_EXIT_CODE
    except OSError as error:
        print_message(f"{error.filename}: {error.strerror}." if error.filename else error.strerror or error, "error")
        _flush_or_discard_stdout()
        return 1
    except MemoryError:
        print_message("Out of memory.", "error")
        return 1
    except (ValueError, TypeError, ModuleNotFoundError, NotImplementedError) as error:
        print_message(error, "error")
        return 1
    return 0


def run_as_process() -> NoReturn:
    """Run the process's command line, and exit."""
    gc.set_threshold(_GC_THRESHOLD)
    exit_code = main()
    gc.freeze()  # otherwise Python traverses every object several times during shutdown
    sys.exit(exit_code)


def _run_command(options: argparse.Namespace) -> None:
    _check_output_paths(options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a character that the encoding lacks is not an error
    with warnings.catch_warnings(), _exit_on_sigterm():
        warnings.showwarning = lambda message, *_, **__: print_message(message, "warning")
        warnings.filterwarnings("default", category=UserWarning)
        if not _may_need_pandas(options):
            _prevent_pandas_import()
        _import_command(options.command).run_command(options)
    sys.stdout.flush()


def _may_need_pandas(options: argparse.Namespace) -> bool:
    """Return False for a command that reads a data file with PyArrow alone.

    Dask uses pandas, and PyArrow needs it to convert nanoseconds to the Python values that a workbook takes.
    """
    output_path = getattr(options, "output", None)
    writes_workbook = output_path is not None and infer_format(output_path) == "excel"
    return "data" not in options or bool(getattr(options, "scheduler", None)) or writes_workbook


def _prevent_pandas_import() -> None:
    """Make PyArrow work as it does where pandas is not installed, unless either is in use already.

    It would import pandas to convert its first Python value, only to test whether that is a pandas object. It tries
    once, here with an empty `sys.path`, so other code can still import pandas afterward.
    """
    if "pandas" in sys.modules or "pyarrow" in sys.modules:
        return
    import pyarrow as pa

    search_path = sys.path
    sys.path = []
    try:
        pa.array([])
    finally:
        sys.path = search_path


def _import_command(command: str) -> ModuleType:
    """Import the module of `command` with garbage collection off, as the libraries' many objects are never garbage."""
    module_name = f"hedgerow._cli.{command.replace('-', '_')}"
    if module_name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(module_name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[module_name]


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind the stack as Ctrl-C does, which removes any partly written file."""
    previous_handler = signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _flush_or_discard_stdout() -> None:
    """Flush standard output or, if that fails, redirect it so that Python's flush at exit prints no error."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _check_output_paths(options: argparse.Namespace) -> None:
    """Reject an output in `options` that cannot be a file, or that would overwrite an input or another output."""
    used_paths = []
    for name in ("data", "model"):
        path = getattr(options, name, None)
        if isinstance(path, Path):  # the `model` of `fit` is a family's name
            used_paths.append(Path("/dev/stdin") if path == Path("-") else path)
    for name in ("output", "report", "scorecard"):
        output_path = getattr(options, name, None)
        if output_path is None:
            continue
        if output_path.is_dir():
            raise ValueError(f"--{name} {output_path} is a directory.")
        if not output_path.parent.is_dir():
            raise ValueError(f"--{name} {output_path} is in a directory that does not exist.")
        if any(_is_same_file(output_path, path) for path in used_paths):
            raise ValueError(f"--{name} {output_path} is also an input or another output. Choose another name.")
        used_paths.append(output_path)


def _is_same_file(output_path: Path, other_path: Path) -> bool:
    if output_path.is_file() and other_path.exists():
        return output_path.samefile(other_path)
    return output_path.resolve() == other_path.resolve()
