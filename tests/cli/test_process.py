"""The CLI as a separate process: pipes, signals, a full disk, and its limits."""

import contextlib
import gzip
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import hedgerow

resource = pytest.importorskip("resource")
COMMAND = [sys.executable, "-m", "hedgerow"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(autouse=True)
def _write_model_and_output(run):
    hedgerow.save(hedgerow.LinearRegression().fit(pd.DataFrame({"x": [0, 1]}), [0, 0.3]), "model")
    Path("out.csv").write_text("previous")


def test_standard_input_and_closed_pipe():
    Path("long.csv").write_text("x\n" + "1.5\n" * 500_000)
    with (
        open("long.csv") as input_file,
        subprocess.Popen([*COMMAND, "predict", "model", "-"], **PIPES | {"stdin": input_file}) as process,
    ):
        assert process.stdout.readline() == b"prediction\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
    with open("long.csv") as input_file:
        result = subprocess.run(
            [*COMMAND, "predict", "model", "-", "--output", "long.csv"], stdin=input_file, capture_output=True
        )
    assert b"also an input" in result.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_write_preserves_previous_output(signal_number):
    """The input never ends, so this also shows that output is written before all the input is read."""
    with subprocess.Popen([*COMMAND, "predict", "model", "-", "--output", "out.csv"], **PIPES, bufsize=0) as process:
        process.stdin.write(b"x\n")
        deadline = time.monotonic() + 120
        while not any(path.stat().st_size for path in Path().glob(".hedgerow-*")) and time.monotonic() < deadline:
            process.stdin.write(b"1.5\n" * 50_000)
        process.send_signal(signal_number)
        with contextlib.suppress(BrokenPipeError):  # keep writing, as the rest of a pipeline would
            while time.monotonic() < deadline:
                process.stdin.write(b"1.5\n" * 50_000)
        assert (process.stderr.read(), abs(process.wait()) % 128) == (b"", signal_number)
    assert Path("out.csv").read_text() == "previous"
    assert len(list(Path().glob(".hedgerow-*"))) == (signal_number == signal.SIGKILL)


def run_with_limits(command_line, limits):
    """Run the CLI under the resource `limits`, assert that it fails with one line, and return that line."""

    def apply_limits():
        for resource_id, limit in limits.items():
            resource.setrlimit(resource_id, (limit, limit))

    result = subprocess.run([*COMMAND, *command_line.split()], preexec_fn=apply_limits, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    return result.stderr


def test_full_disk_preserves_previous_output(run):
    Path("long.csv").write_text("x\n" + "1.5\n" * 100_000)
    run("predict model long.csv")  # so that there is nothing to compile
    assert "out.csv: File too large" in run_with_limits(
        "predict model long.csv --output out.csv", {resource.RLIMIT_FSIZE: 10**5}
    )
    assert (Path("out.csv").read_text(), sorted(os.listdir())) == ("previous", ["long.csv", "model", "out.csv"])


def write_oversized_gzip(prefix, filler):
    Path("data.csv.gz").write_bytes(gzip.compress(prefix) + gzip.compress(filler * 2**23) * 500)
    return "fit data.csv.gz --target y"


def write_text_file(name, contents):
    Path(name).write_text(contents)
    return f"fit {name} --target {'target' if 'svm' in name else 'y'}"


def write_oversized_zip(name, command_line):
    with (
        zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("document.npy", "w") as member,
    ):
        for _ in range(2**10 + 1):
            member.write(bytes(2**20))
    return command_line


def write_workbook_with_distant_cell():
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "y"
    workbook.active["XFD1048576"] = 1
    workbook.save("data.xlsx")
    return "fit data.xlsx --target y"


@pytest.mark.parametrize(
    ("write_input", "message"),
    [
        (lambda: write_text_file("data.csv", "x," * 10**6 + "y\n"), "limit is 100,000"),
        (
            lambda: write_text_file("data.csv", "x,y\n" + "".join(f"1,c{n // 3}\n" for n in range(18_000))),
            "6,000 classes",
        ),
        (lambda: write_text_file("data.csv", "x,y\n" + "a" * (10**6 + 1) + ",1\n"), "value longer than the limit"),
        (lambda: write_text_file("data.svm", "1 2000000000:1\n"), "limit is 16,777,216"),
        (lambda: write_oversized_gzip(b"x,y\n", b"a"), "line longer than the limit"),
        (lambda: write_oversized_gzip(b'x,y\n1,"', b"a\n"), "value longer than the limit"),
        (lambda: write_oversized_zip("data.xlsx", "fit data.xlsx --target y"), "unpacks to"),
        (lambda: write_oversized_zip("archive", "show archive"), "more than its size"),
        (write_workbook_with_distant_cell, "stray cell"),
    ],
)
def test_oversized_input_is_rejected_within_memory_and_cpu_limits(write_input, message):
    assert message in run_with_limits(write_input(), {resource.RLIMIT_DATA: 1500 * 2**20, resource.RLIMIT_CPU: 15})


LIST_UNUSED_KERNELS_SCRIPT = """
import importlib, pkgutil, sys, hedgerow
from hedgerow._cli.main import main
from hedgerow._jit.decorators import Kernel
assert main(["warm-up", "--jobs", "1"]) == 0
for module in pkgutil.walk_packages(hedgerow.__path__, "hedgerow."):
    if not module.name.endswith("__main__"):
        for name, value in vars(importlib.import_module(module.name)).items():
            if isinstance(value, Kernel) and not value._entry_points:
                print(name, file=sys.stderr)
"""


@pytest.mark.slow
def test_warm_up_uses_every_kernel_that_an_estimator_can_reach():
    process = subprocess.run(
        [sys.executable, "-c", LIST_UNUSED_KERNELS_SCRIPT], capture_output=True, text=True, check=True
    )
    assert process.stderr.split() == []
