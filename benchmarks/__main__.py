"""The command line of the benchmarks.

A family is a module whose `SUITES` maps each suite's name to a function. That function takes the datasets and the
parsed options, and yields each `Report` once it is complete.
"""

import argparse
import importlib
import sys
from pathlib import Path

import joblib

from benchmarks.datasets import load_datasets
from benchmarks.reporting import write_results

FAMILIES = [
    "forests",
    "boosting",
    "accuracy",
    "objectives",
    "trees",
    "svm",
    "linear",
    "ensembles",
    "explain",
    "imported",
    "cli",
    "cluster",
    "input_formats",
    "model_files",
    "reading",
    "serving",
    "threads",
]


def build_parser():
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Benchmark hedgerow against peer libraries. The exit status is 1 if a target is missed.",
    )
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("suites", nargs="*", help="the suites of the family to run (default: all)")
    parser.add_argument(
        "--data", type=Path, metavar="DIRECTORY", help="read Parquet and svmlight files (default: generate datasets)"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=(),
        metavar="NAME",
        help="select the datasets whose names contain a NAME; for input_formats, select model families and cases",
    )
    parser.add_argument("--rows", type=int, help="truncate every dataset to this many rows")
    parser.add_argument("--threads", type=int, default=joblib.cpu_count(), help="the thread count of every library")
    parser.add_argument("--rounds", type=int, default=3, help="the number of timing rounds (default: 3)")
    parser.add_argument(
        "--output", type=Path, metavar="DIRECTORY", help="write each suite's rows and verdicts to FAMILY.SUITE.json"
    )
    parser.add_argument(
        "--reference",
        type=Path,
        metavar="FILE",
        help="for accuracy, read the peers' losses from a CSV file of table, model and loss, and do not fit the peers",
    )
    return parser


def main():
    """Run the selected suites, and return the exit status."""
    parser = build_parser()
    options = parser.parse_args()
    suites = importlib.import_module(f"benchmarks.{options.family}").SUITES
    for name in options.suites:
        if name not in suites:
            parser.error(f"{options.family} has no suite {name!r}; its suites are {', '.join(suites)}")
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
    datasets = [dataset.truncate(options.rows) for dataset in load_datasets(options.data, options.only)]
    missed_count = 0
    for name in options.suites or suites:
        reports = list(suites[name](datasets, options))
        if options.output:
            write_results(name, reports, options)
        missed_count += sum(not verdict["is_met"] for report in reports for verdict in report.verdicts)
    if missed_count:
        print(f"\nMissed targets: {missed_count}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
