"""Collects benchmark results, checks them against targets, and writes them as Markdown and JSON."""

import importlib.metadata
import json
import math
import operator
import platform
from statistics import geometric_mean, median

import joblib
import numpy as np

import hedgerow

STATISTICS = {
    "geometric_mean": geometric_mean,
    "median": median,
    "min": min,
    "max": max,
    "last": operator.itemgetter(-1),
}
RECORDED_PACKAGES = [
    "numba",
    "scikit-learn",
    "scikit-learn-intelex",
    "lightgbm",
    "xgboost",
    "xgboost-cpu",
    "hessboost",
    "catboost",
    "chimeraboost",
    "ydf",
    "glum",
    "interpret-core",
]


class Report:
    """A table of results, and the verdicts on its targets. Each is printed as soon as it is added.

    A column named `speedup` is a peer's time divided by hedgerow's. One named `ratio` is hedgerow's value divided by
    the reference value.
    """

    def __init__(self, title):
        self.title = title
        self.rows = []
        self.verdicts = []

    def add_row(self, **row):
        """Append `row`. Every row of a report has the same columns, and None means that a value was not measured."""
        if not self.rows:
            print(f"\n### {self.title}\n\n| {' | '.join(row)} |\n|---|{'--:|' * (len(row) - 1)}")
        self.rows.append(row)
        print(f"| {' | '.join(map(_format_value, row.values()))} |", flush=True)

    def check_target(self, column, *, at_least=None, at_most=None, statistic="geometric_mean"):
        """Record whether the `statistic` of `column` satisfies one bound, either `at_least` or `at_most`.

        `statistic` is a key of `STATISTICS`. A column with no measured values gets no verdict.
        """
        values = [row[column] for row in self.rows if row[column] is not None]
        if not values:
            return
        value = float(STATISTICS[statistic](values))
        if at_most is None:
            bound_name, bound = "at_least", at_least
            is_met = value >= at_least
        else:
            bound_name, bound = "at_most", at_most
            is_met = value <= at_most
        verdict = {"column": column, "statistic": statistic, "value": value, bound_name: bound, "is_met": is_met}
        self.verdicts.append(verdict)
        status = "met" if is_met else "MISSED"
        print(f"\n{statistic} of {column}: {_format_value(value)} ({bound_name} {bound}: {status})", flush=True)


def write_results(suite, reports, options):
    """Write the `reports` of `suite` to FAMILY.SUITE.json in the directory `options.output`."""
    results = {
        "family": options.family,
        "suite": suite,
        "options": {name: getattr(options, name) for name in ("only", "rows", "threads", "rounds")},
        "environment": _describe_environment(),
        "reports": [
            {
                "title": report.title,
                "rows": [_convert_record(row) for row in report.rows],
                "verdicts": [_convert_record(verdict) for verdict in report.verdicts],
            }
            for report in reports
        ],
    }
    path = options.output / f"{options.family}.{suite}.json"
    path.write_text(json.dumps(results, indent=2, ensure_ascii=False, allow_nan=False) + "\n", "utf-8")


def _describe_environment():
    """Return the platform, and the versions of hedgerow and of the installed `RECORDED_PACKAGES`."""
    versions = {"python": platform.python_version(), "hedgerow": hedgerow.__version__}
    for name in RECORDED_PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return {"platform": platform.platform(), "cpu_count": joblib.cpu_count(), "versions": versions}


def _convert_record(record):
    """Return `record` with values that JSON can represent. NaN and infinity become None."""
    converted = {}
    for key, value in record.items():
        if isinstance(value, np.generic):
            value = value.item()
        converted[key] = None if isinstance(value, float) and not math.isfinite(value) else value
    return converted


def _format_value(value):
    if isinstance(value, float | np.floating):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    return "-" if value is None else str(value)
