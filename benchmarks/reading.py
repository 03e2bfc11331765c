"""`read_table` against pandas' default CSV reader and bare fastexcel, and on a workbook with a stray cell."""

import contextlib
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import fastexcel
import numpy as np
import pandas as pd
import psutil
import pyarrow.csv
import xlsxwriter

import hedgerow
from benchmarks.measurement import HEDGEROW, measure_peak_memory, run_in_new_process, time_interleaved
from benchmarks.reporting import Report

# The first two are the largest ranges that are loaded, and the others are rejected.
STRAY_CELL_REFERENCES = ["Z20000", "GQP101", "AV1000000", "XFD3000", "XFD1048576"]


def make_mixed_frame(row_count):
    """Return a table of floats, rounded floats with missing values, integers, levels and ISO dates."""
    rng = np.random.default_rng(0)
    columns = {f"float_{index}": rng.normal(size=row_count) for index in range(3)}
    for index in range(3):
        prices = rng.uniform(0, 1000, row_count).round(2)
        columns[f"price_{index}"] = np.where(rng.random(row_count) < 0.05, np.nan, prices)
        columns[f"count_{index}"] = rng.integers(10 ** (2 * index + 1), size=row_count)
    columns["town"] = rng.choice([f"town {letter}" for letter in "abcdefghij"], row_count)
    columns["label"] = rng.choice(["yes", "no"], row_count)
    columns["day"] = np.datetime64("2020-01-01") + rng.integers(1500, size=row_count).astype("m8[D]")
    return pd.DataFrame(columns)


def make_numeric_frame(row_count, column_count, is_integer=False):
    values = np.random.default_rng(0).normal(size=(row_count, column_count))
    return pd.DataFrame((values * 100).astype(int) if is_integer else values.round(5)).add_prefix("x")


def make_level_frame(row_count, column_count):
    levels = np.random.default_rng(0).choice(["AA", "AB", "BB"], (row_count, column_count))
    return pd.DataFrame(levels).add_prefix("x")


def compare_csv_readers(title, frames, options, times_pyarrow):
    """Return the report that times `read_table` and `pandas.read_csv` on each of `frames`, by name."""
    report = Report(title)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for name, frame in frames.items():
            frame.to_csv(path, index=False)
            calls = {
                HEDGEROW: partial(hedgerow.read_table, path, n_jobs=options.threads),
                "pandas": partial(pd.read_csv, path),
            }
            if times_pyarrow:  # the parser alone, for reference
                calls["pyarrow"] = partial(pyarrow.csv.read_csv, path)
            calls[HEDGEROW]()  # imports the reader
            timings = time_interleaved(calls, options.rounds)
            assert timings.results[HEDGEROW].shape == frame.shape
            report.add_row(
                table=name,
                rows=len(frame),
                columns=frame.shape[1],
                seconds=timings.get_median_seconds(),
                pandas_seconds=timings.get_median_seconds("pandas"),
                **({"pyarrow_seconds": timings.get_median_seconds("pyarrow")} if times_pyarrow else {}),
                speedup=timings.compute_speedup("pandas"),
            )
    report.check_target("speedup", at_least=2)
    return report


def run_tall(datasets, options):
    row_count = options.rows or 500_000
    frames = {
        "mixed": make_mixed_frame(row_count),
        "floats": make_numeric_frame(row_count, 10),
        "integers": make_numeric_frame(row_count, 10, is_integer=True),
    }
    yield compare_csv_readers("Tall CSV", frames, options, times_pyarrow=True)


def run_wide(datasets, options):
    frames = {
        "floats": make_numeric_frame(min(options.rows or 1000, 1000), 5000),
        "integers": make_numeric_frame(min(options.rows or 1000, 1000), 5000, is_integer=True),
        "short floats": make_numeric_frame(min(options.rows or 100, 100), 20_000),
        "levels": make_level_frame(min(options.rows or 1000, 1000), 5000),
    }
    yield compare_csv_readers("Wide CSV", frames, options, times_pyarrow=False)


def run_workbooks(datasets, options):
    report = Report("Workbooks")
    row_count = options.rows or 20_000
    frames = {"mixed": make_mixed_frame(row_count), "wide": make_numeric_frame(row_count // 20, 200)}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.xlsx")
        for name, frame in frames.items():
            frame.to_excel(path, index=False, engine="xlsxwriter")
            calls = {
                HEDGEROW: partial(hedgerow.read_table, path, n_jobs=options.threads),
                "fastexcel": lambda: fastexcel.read_excel(path).load_sheet(0).to_arrow(),
            }
            calls[HEDGEROW]()  # imports the reader
            timings = time_interleaved(calls, options.rounds)
            report.add_row(
                table=name,
                seconds=timings.get_median_seconds(),
                fastexcel_seconds=timings.get_median_seconds("fastexcel"),
                ratio=1 / timings.compute_speedup("fastexcel"),
            )
    report.check_target("ratio", at_most=1.5)
    yield report


def measure_stray_cell(path):
    """Return the seconds that reading or rejecting the workbook at `path` takes, and the process's peak MB."""
    read_table = hedgerow.read_table

    def read_or_reject():
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
            read_table(path)

    initial_mb = psutil.Process().memory_info().rss / 1e6
    start = time.perf_counter()
    added_mb = measure_peak_memory(read_or_reject)
    return time.perf_counter() - start, initial_mb + added_mb


def run_stray_cells(datasets, options):
    report = Report("A workbook with one stray cell")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "stray.xlsx")
        for reference in STRAY_CELL_REFERENCES:
            with xlsxwriter.Workbook(path) as workbook:
                sheet = workbook.add_worksheet()
                sheet.write_column(0, 0, ["x", *range(100)])
                sheet.write_column(0, 1, ["y", *range(100)])
                sheet.write(reference, "stray")
            seconds, peak_mb = run_in_new_process(measure_stray_cell, path)
            report.add_row(cell=reference, seconds=seconds, peak_mb=peak_mb)
    report.check_target("seconds", at_most=2, statistic="max")
    report.check_target("peak_mb", at_most=300, statistic="max")
    yield report


SUITES = {"tall": run_tall, "wide": run_wide, "workbooks": run_workbooks, "stray_cells": run_stray_cells}
