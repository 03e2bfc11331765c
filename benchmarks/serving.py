"""The latency of one prediction from a dict, as a service receives it in JSON."""

import json
from functools import partial

import numpy as np
import pandas as pd

import hedgerow
from benchmarks.measurement import predict_each_row, time_call
from benchmarks.reporting import Report

TREE_COUNT = 100
TRAINING_ROW_COUNT = 5000
REQUEST_COUNT = 1000
FRAME_REQUEST_COUNT = 50


def make_mixed_table(row_count):
    """Return a frame of 15 columns, a target that depends on every type among them, and a column of free text.

    The columns are 6 of floats, 3 of integers, 4 of categories, a boolean and a date. A tenth of the floats and the
    categories are missing.
    """
    rng = np.random.default_rng(0)
    floats = rng.normal(size=(6, row_count))
    integers = rng.integers(100, size=(3, row_count))
    codes = [rng.integers(level_count, size=row_count) for level_count in (3, 8, 20, 50)]
    flags = rng.random(row_count) < 0.3
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=row_count), "D")
    words = rng.choice(
        ["late", "broken", "refund", "thanks", *(f"item{index}" for index in range(300))], (row_count, 8)
    )
    y = floats[0] * floats[1] + floats[2:].sum(axis=0) + integers.sum(axis=0) / 50 + flags + (dates.day_of_week > 4)
    y += sum(code % 3 for code in codes) + 3 * (words == "broken").any(axis=1) + rng.normal(size=row_count)

    def mask_values(values):
        return pd.Series(values).mask(rng.random(row_count) < 0.1)

    columns = {f"float_{index}": mask_values(values) for index, values in enumerate(floats)}
    columns |= {f"integer_{index}": values for index, values in enumerate(integers)}
    columns |= {
        f"category_{index}": mask_values(np.char.add("c", code.astype(str))) for index, code in enumerate(codes)
    }
    return pd.DataFrame(columns | {"flag": flags, "date": dates}), y, list(map(" ".join, words))


def measure_latency(method, X, round_count):
    """Return the microseconds that `method` takes for one row of `X`, as a dict and as a frame."""
    requests = json.loads(X.head(REQUEST_COUNT).to_json(orient="records", date_format="iso"))
    frames = [X.iloc[[row]] for row in range(FRAME_REQUEST_COUNT)]
    microseconds = {}
    for name, rows in {"dict_us": requests, "frame_us": frames}.items():
        method(rows[0])  # warm-up
        microseconds[name] = 1e6 * time_call(partial(predict_each_row, method, rows), round_count) / len(rows)
    return microseconds


def benchmark_latency(datasets, options):
    """Time one row of a generated table. The target is for its 15 columns; two more cases add a column to them."""
    X, y, texts = make_mixed_table(options.rows or TRAINING_ROW_COUNT)
    labels = np.where(y > np.median(y), "high", "low")
    params = {"random_state": 0, "n_jobs": options.threads}
    booster_params = params | {"n_estimators": TREE_COUNT, "max_leaf_nodes": 31}
    classifier = hedgerow.GradientBoostingClassifier(**booster_params).fit(X, labels)
    methods = {
        "booster, regression": hedgerow.GradientBoostingRegressor(**booster_params).fit(X, y).predict,
        "booster, class": classifier.predict,
        "booster, probabilities": classifier.predict_proba,
        "forest, regression": hedgerow.RandomForestRegressor(TREE_COUNT, **params).fit(X, y).predict,
        "forest, probabilities": hedgerow.RandomForestClassifier(TREE_COUNT, **params).fit(X, labels).predict_proba,
    }
    report = Report(f"One row of 15 mixed columns, {TREE_COUNT} trees")
    for name, method in methods.items():
        report.add_row(model=name, **measure_latency(method, X, options.rounds))
    report.check_target("dict_us", at_most=50, statistic="max")
    yield report

    report = Report("The same row with one more column")
    cases = {
        "an offset": (X.assign(offset=y / 2), {"offset_column": "offset"}),
        "free text": (X.assign(text=texts), {}),
    }
    for name, (table, case_params) in cases.items():
        model = hedgerow.GradientBoostingRegressor(**booster_params, **case_params).fit(table, y)
        report.add_row(column=name, **measure_latency(model.predict, table, options.rounds))
    yield report


SUITES = {"latency": benchmark_latency}
