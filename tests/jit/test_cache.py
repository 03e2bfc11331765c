"""The disk cache and interrupts, tested in new processes on a copy of the package `_jit`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hedgerow

KERNEL = """
from hedgerow.callee import step
from hedgerow._jit.decorators import kernel

@kernel
def run(number):
    return step(number)
"""
CALLEE = "from hedgerow._jit.decorators import inline\n\n@inline\ndef step(number):\n    return number + {}\n"
PROGRAM = """
from numba.core import event
from hedgerow.caller import run
with event.install_recorder("numba:compile") as recorder:
    print(run(1), "compiled" if recorder.buffer else "loaded")
"""


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "hedgerow"
    source_directory = Path(hedgerow.__file__).parent / "_jit"
    shutil.copytree(source_directory, package / "_jit", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(KERNEL)
    (package / "callee.py").write_text(CALLEE.format(1))
    return package


def run_program(package, program=PROGRAM, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "PYTHONPATH")}
    command = [sys.executable, "-B", "-c", program]
    return subprocess.check_output(command, cwd=package.parent, env=environment | variables, text=True).strip()


def list_entries(directory):
    return list(directory.rglob("*.kernel"))


def test_a_source_change_recompiles_and_deletes_stale_entries(package):
    assert [run_program(package), run_program(package)] == ["2 compiled", "2 loaded"]
    [stale_entry] = list_entries(package)
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run_program(package) == "3 compiled"
    assert len(list_entries(package)) == 1
    assert not stale_entry.exists()


def test_loading_a_kernel_does_not_import_what_only_compiling_needs(package):
    program = PROGRAM + "import sys; print('numba.np.linalg' in sys.modules)"
    assert [run_program(package, program), run_program(package, program)] == ["2 compiled\nTrue", "2 loaded\nFalse"]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:40], lambda data: data[:1024] + bytes(1024) + data[2048:]], ids=["short", "zeroed"]
)
def test_a_damaged_entry_is_replaced(package, damage):
    run_program(package)
    [entry] = list_entries(package)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run_program(package), run_program(package)] == ["2 compiled", "2 loaded"]


UPGRADE = f"import pathlib; pathlib.Path('hedgerow/callee.py').write_text({CALLEE.format(2)!r})\n"


def test_an_upgrade_under_a_running_process_does_not_cache_old_code_as_new(package):
    assert run_program(package, "import hedgerow.caller\n" + UPGRADE + PROGRAM) == "2 compiled"
    assert run_program(package) == "3 compiled"


def test_a_module_imported_after_an_upgrade_does_not_use_or_overwrite_old_entries(package):
    (package / "other.py").write_text("from hedgerow._jit.decorators import kernel\n@kernel\ndef copy(x): return x")
    run_program(package)
    assert run_program(package, "from hedgerow.other import copy; copy(1)\n" + UPGRADE + PROGRAM) == "3 compiled"
    (package / "callee.py").write_text(CALLEE.format(1))
    assert run_program(package) == "2 loaded"


def test_different_processors_keep_separate_entries_in_one_directory(package, tmp_path):
    host = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    generic = host | {"NUMBA_CPU_NAME": "generic"}
    outputs = [run_program(package, **variables) for variables in (host, generic, host, generic)]
    assert outputs == ["2 compiled", "2 compiled", "2 loaded", "2 loaded"]
    assert len(list_entries(tmp_path / "cache")) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache directory is set differently elsewhere")
def test_a_read_only_install_uses_the_users_cache_or_none(package, tmp_path):
    (package / "__pycache__").touch()  # no directory can be made there, even by root
    writable = str(tmp_path / "cache")
    assert [run_program(package, XDG_CACHE_HOME=writable) for _ in range(2)] == ["2 compiled", "2 loaded"]
    assert run_program(package, XDG_CACHE_HOME=str(package / "__pycache__")) == "2 compiled"


def test_kernels_compile_when_numba_jit_is_disabled(package):
    (package / "callee.py").write_text(CALLEE.format("max(min(abs(-1), 4), round(0.2))"))
    assert run_program(package, NUMBA_DISABLE_JIT="1") == "2 compiled"


INTERRUPTED_PROGRAM = """
import signal
from numba.core.codegen import CPUCodeLibrary
signal.signal(signal.SIGINT, signal.default_int_handler)
get_buffer = CPUCodeLibrary._object_getbuffer_hook

def interrupt_callback(module):
    if module.name.startswith("run_"):
        signal.raise_signal(signal.SIGINT)
    return get_buffer(module)

CPUCodeLibrary._object_getbuffer_hook = interrupt_callback
from hedgerow.caller import run
try:
    run(1)
except KeyboardInterrupt:
    print("interrupted", run(1), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


def test_ctrl_c_inside_an_llvm_callback_interrupts_compiling_and_loading(package):
    assert [run_program(package, INTERRUPTED_PROGRAM) for _ in range(2)] == ["interrupted 2 True"] * 2
