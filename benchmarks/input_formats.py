"""Every estimator with every input format and operation, against its fastest peer, and the startup time.

Each case changes one property of a baseline of 10,000 rows and 20 float64 columns in C order. No other benchmark uses
these datasets. `--only` selects model families and cases.
"""

import copy
import importlib
import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, cross_val_score

import hedgerow
from benchmarks.cli import run_cli, run_python
from benchmarks.datasets import discretize_target
from benchmarks.measurement import HEDGEROW, LIGHTGBM, XGBOOST, can_instantiate
from benchmarks.reporting import Report
from hedgerow._registry import MODELS

FAMILY_CLASS_NAMES = {family: [name for name in class_names if name] for family, class_names in MODELS.items()}
FAMILY_CLASS_NAMES |= {"ridge": ["Ridge"], "lasso": ["Lasso", "ElasticNet"]}
FAMILY_PARAMS = {
    "forest": {"n_estimators": 10},
    "extra-trees": {"n_estimators": 10},
    "bagging": {"n_estimators": 4},
    "adaboost": {"n_estimators": 10},
    "boosting": {"n_estimators": 50, "learning_rate": 0.1, "min_child_weight": 1.0},
    "lasso": {"alpha": 0.01},
}
TREE_FAMILIES = {"forest", "extra-trees", "bagging", "adaboost", "boosting", "cart", "c45", "id3"}
PEER_MODULES = [
    f"{package}.{module}"
    for package in ("sklearn", "sklearnex")
    for module in ("tree", "ensemble", "linear_model", "svm")
]
MIN_SECONDS_PER_ROUND = 0.03  # a call is repeated for this long in each round
MAX_REPEATED_SECONDS = 0.5  # a slower call is timed in the first round only
MAX_PEER_SLOWDOWN = 3  # a peer that is this much slower than the fastest on the baseline case is then skipped

PEER_CLI_SCRIPT = """
import pathlib, pickle, sys, pandas
operation = sys.argv[1]
unfitted_path, data_path, model_path = map(pathlib.Path, sys.argv[2:])
X = pandas.read_csv(data_path, engine="pyarrow")
y = X.pop("target")
if operation == "fit":
    model_path.write_bytes(pickle.dumps(pickle.loads(unfitted_path.read_bytes()).fit(X, y)))
else:
    pandas.DataFrame({"prediction": pickle.loads(model_path.read_bytes()).predict(X)}).to_csv(sys.stdout, index=False)
"""
STARTUP_SCRIPT = """
import time, numpy as np
from hedgerow import {class_name}
X = np.random.default_rng(0).integers(20, size=(500, 5)).astype(float)
y = (X[:, 0] > X[:, 1]).astype(int)
start = time.perf_counter()
model = {class_name}(**{params}).fit(X, y)
fit_end = time.perf_counter()
model.predict(X)
print(fit_end - start, time.perf_counter() - fit_end)
"""


@dataclass(frozen=True)
class InputCase:
    """The shape of a generated dataset, and the function that converts its array to the input format."""

    name: str
    n_rows: int = 10_000
    n_columns: int = 20
    n_classes: int = 2
    convert: Callable = np.asarray

    @property
    def is_long(self):
        return self.n_rows >= 100_000


def convert_to_frame(X):
    return pd.DataFrame(X).add_prefix("x")


def convert_to_sparse(X):
    is_kept = np.random.default_rng(0).random(X.shape, np.float32) < 0.02
    return sparse.csr_matrix(X * is_kept)


def add_id_column(X):
    codes = np.random.default_rng(0).permutation(len(X)) % 50_000
    return convert_to_frame(X).assign(id=pd.Categorical(np.char.add("id", codes.astype(str))))


BASELINE_CASE = InputCase("10,000 rows")
SPARSE_CASE = InputCase("sparse", 5000, 500, convert=convert_to_sparse)
HIGH_CARDINALITY_CASE = InputCase("50,000 levels", 100_000, 6, convert=add_id_column)
CLI_CASE = InputCase("CLI", convert=convert_to_frame)
CASES = [
    BASELINE_CASE,
    InputCase("100 rows", 100),
    InputCase("1,000,000 rows", 1_000_000, 6),
    InputCase("Fortran order", convert=np.asfortranarray),
    InputCase("float32", convert=partial(np.asarray, dtype=np.float32)),
    InputCase("pandas", convert=convert_to_frame),
    InputCase("polars", convert=lambda X: pl.from_pandas(convert_to_frame(X))),
    SPARSE_CASE,
    InputCase("2,000 columns", 500, 2000),
    InputCase("100 classes", 5000, n_classes=100),
    HIGH_CARDINALITY_CASE,
    CLI_CASE,
]


@cache
def generate_arrays(n_rows, n_columns):
    """Return standardized, correlated features and a continuous target. A third are skewed, and a third discrete."""
    rng = np.random.default_rng(11)
    X = rng.normal(size=(n_rows, n_columns)) + 0.5 * rng.normal(size=(n_rows, 1))
    X[:, 1::3] = np.exp(X[:, 1::3] / 2)
    X[:, 2::3] = np.floor(2 * X[:, 2::3])
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    coefficients = rng.normal(size=n_columns) / np.sqrt(np.arange(1, n_columns + 1))
    signal = X @ coefficients + np.abs(X[:, 0]) * X[:, 2]
    return X, signal / signal.std() + 0.4 * rng.normal(size=n_rows)


def make_boosters(class_name):
    import lightgbm
    import xgboost

    suffix = class_name.removeprefix("GradientBoosting")
    return {
        HEDGEROW: getattr(hedgerow, class_name)(max_leaf_nodes=31, max_depth=None, l2_regularization=1.0),
        LIGHTGBM: getattr(lightgbm, f"LGBM{suffix}")(min_child_samples=1, reg_lambda=1.0, verbose=-1),
        XGBOOST: getattr(xgboost, f"XGB{suffix}")(
            enable_categorical=True, max_leaves=31, max_depth=0, grow_policy="lossguide"
        ),
    }


def make_sklearn_equivalents(family, class_name, case):
    """Return hedgerow's estimator and its peers. The peer of ID3 and C4.5 is an unpruned tree that uses entropy."""
    peer_class_name = class_name
    peer_params = {}
    if family in ("id3", "c45"):
        peer_class_name = "DecisionTreeClassifier"
        peer_params = {"criterion": "entropy"}
    models = {HEDGEROW: getattr(hedgerow, class_name)()}
    for module in PEER_MODULES:
        package = module.partition(".")[0]
        if not (importlib.util.find_spec(package) and importlib.util.find_spec(module)):
            continue
        peer_class = getattr(importlib.import_module(module), peer_class_name, None)
        if peer_class and can_instantiate(peer_class):
            models[package] = peer_class(**peer_params)
    if family == "logistic" and case.n_columns * case.n_classes < 1000 and case != HIGH_CARDINALITY_CASE:
        models["newton-cholesky"] = clone(models["sklearn"]).set_params(solver="newton-cholesky")
    return models


def make_models(family, class_name, case, thread_count):
    """Return each library's unfitted estimator, with equal parameters."""
    params = FAMILY_PARAMS.get(family, {}) | {"random_state": 0, "n_jobs": thread_count, "standardize": False}
    if family == "boosting":
        models = make_boosters(class_name)
        params["n_estimators"] = 100 // case.n_classes + 1
    else:
        models = make_sklearn_equivalents(family, class_name, case)
        if case.is_long and "n_estimators" in params:
            params["n_estimators"] = 2
    for library, model in models.items():
        supported_params = {name: value for name, value in params.items() if name in model.get_params()}
        if family == "bagging" and library != HEDGEROW and not case.is_long:
            supported_params.pop("n_jobs", None)  # its worker processes cost more time than they save
        model.set_params(**supported_params)
    return models


def prepare_inputs(family, case, models):
    """Return each library's X, and y. A peer without categorical support gets precomputed codes or indicators.

    For ID3, this also declares every column of `models[HEDGEROW]` categorical.
    """
    X, y = generate_arrays(case.n_rows, case.n_columns)
    if is_classifier(models[HEDGEROW]):
        y = discretize_target(y, case.n_classes)
    if family == "id3":
        X = np.clip(np.round(X), -2, 2) + 2
    X_converted = case.convert(X)
    if family == "id3":
        models[HEDGEROW].set_params(categorical_features=list(range(X_converted.shape[1])))
    X_peer = X_converted
    if case == HIGH_CARDINALITY_CASE and family != "boosting":
        codes = X_converted["id"].cat.codes.to_numpy()
        indicators = sparse.csr_matrix((np.ones(len(X)), codes, np.arange(len(X) + 1)))
        X_peer = np.column_stack([X, codes]) if family in TREE_FAMILIES else sparse.hstack([X, indicators], "csr")
    return {library: X_converted if library == HEDGEROW else X_peer for library in models}, y


def is_applicable(family, model, case):
    if case.n_classes > 2 and not is_classifier(model):
        return False
    if case == CLI_CASE:
        return family in MODELS
    if family == "svm":
        return not case.is_long
    return not (family == "id3" and case == SPARSE_CASE)


def measure_min_seconds(calls, round_count):
    """Return the minimum time of each of `calls`, over interleaved rounds."""
    min_seconds = dict.fromkeys(calls, np.inf)
    for _ in range(round_count):
        for name, call in calls.items():
            if MAX_REPEATED_SECONDS < min_seconds[name] < np.inf:
                continue
            time.sleep(0.01)  # lets the previous library's threads stop spinning
            deadline = time.perf_counter() + MIN_SECONDS_PER_ROUND
            while (start := time.perf_counter()) < deadline:
                call()
                min_seconds[name] = min(min_seconds[name], time.perf_counter() - start)
    return min_seconds


def compute_shap_values(library, model, X):
    import shap

    if library == HEDGEROW:
        return hedgerow.explain.shap_values(model, X)
    if hasattr(model, "coef_"):
        return shap.LinearExplainer(model, (np.zeros(X.shape[1]), np.eye(X.shape[1]))).shap_values(X)
    return shap.TreeExplainer(model).shap_values(X, check_additivity=False)


def make_single_row_call(library, model, row):
    """Return a call that predicts `row` once `model` is fitted. Peers skip threads and wrappers, which slow them."""

    @cache
    def get_predictor():
        model_copy = copy.copy(model)
        if library != HEDGEROW and hasattr(model, "n_jobs"):
            model_copy.n_jobs = 1
        return model_copy.booster_.predict if library == LIGHTGBM else model_copy.predict

    return lambda: get_predictor()(row)


def make_serialization_calls(library, model, path):
    if library == HEDGEROW:
        return {"save": partial(hedgerow.save, model, path), "load": partial(hedgerow.load, path)}
    return {"save": lambda: path.write_bytes(pickle.dumps(model, 5)), "load": lambda: pickle.loads(path.read_bytes())}


def make_model_selection_calls(model, X, y):
    """Return calls of scikit-learn's model selection tools. The grid repeats one parameter's value twice."""
    params = model.get_params()
    param_name = "tol" if "tol" in params else "random_state"
    search = GridSearchCV(model, {param_name: [params[param_name]] * 2}, cv=3)
    return {"GridSearchCV": partial(search.fit, X, y), "cross_val_score": partial(cross_val_score, model, X, y, cv=3)}


def make_cli_calls(family, library, model, X, y, directory):
    """Return calls that run whole processes on a CSV file. Only `hedgerow fit` also scores, with a second fit."""
    data_path = directory / "data.csv"
    model_path = directory / library
    X.assign(target=y).to_csv(data_path, index=False)
    if library == HEDGEROW:
        defaults = type(model)().get_params()
        settings = [f"--set={name}={value!r}" for name, value in model.get_params().items() if value != defaults[name]]
        fit = partial(
            run_cli, "fit", data_path, "--target", "target", "--model", family, "--output", model_path, *settings
        )
        predict = partial(run_cli, "predict", model_path, data_path)
    else:
        unfitted_path = directory / f"{library}.unfitted"
        unfitted_path.write_bytes(pickle.dumps(model))
        fit = partial(run_python, "-c", PEER_CLI_SCRIPT, "fit", unfitted_path, data_path, model_path)
        predict = partial(run_python, "-c", PEER_CLI_SCRIPT, "predict", unfitted_path, data_path, model_path)
    return {f"fit, {CLI_CASE.name}": fit, f"predict, {CLI_CASE.name}": predict}


def make_task_calls(family, case, library, model, X, y, directory):
    """Return the calls to time, by task name. They must run in order, because later ones need the fitted model."""
    if case == CLI_CASE:
        return make_cli_calls(family, library, model, X, y, directory)
    calls = {f"fit, {case.name}": partial(model.fit, X, y), f"predict, {case.name}": partial(model.predict, X)}
    if case.name in (BASELINE_CASE.name, "pandas", "polars", "sparse"):
        calls[f"one row, {case.name}"] = make_single_row_call(library, model, X[:1])
    if case.name in (BASELINE_CASE.name, "100 classes") and hasattr(model, "predict_proba"):
        calls[f"probabilities, {case.name}"] = partial(model.predict_proba, X)
    if case == BASELINE_CASE:
        if family not in ("svm", "adaboost", "bagging") and library != "sklearnex":  # shap does not support those
            calls["explain"] = partial(compute_shap_values, library, model, X[:50])
        calls |= make_serialization_calls(library, model, directory / library)
        calls |= make_model_selection_calls(model, X[:1000], y[:1000])
    return calls


def measure_estimator(family, class_name, cases, options, directory):
    """Yield the report row of each task, for the estimator `class_name`."""
    slow_peers = set()
    for case in cases:
        models = make_models(family, class_name, case, options.threads)
        if not is_applicable(family, models[HEDGEROW], case):
            continue
        inputs, y = prepare_inputs(family, case, models)
        warm_up_rows = slice(500 if case.n_columns < 2000 else 100)
        X_warm_up = inputs[HEDGEROW][warm_up_rows]
        clone(models[HEDGEROW]).fit(X_warm_up, y[warm_up_rows]).predict(X_warm_up)
        library_calls = {
            library: make_task_calls(family, case, library, model, inputs[library], y, directory)
            for library, model in models.items()
            if library not in slow_peers or case in (SPARSE_CASE, HIGH_CARDINALITY_CASE)
        }
        peer_slowdowns = {library: [] for library in library_calls if library != HEDGEROW}
        for task in library_calls[HEDGEROW]:
            task_calls = {library: calls[task] for library, calls in library_calls.items() if task in calls}
            if not (case.is_long and task.startswith("fit")):
                task_calls[HEDGEROW]()  # warm-up
            peer_seconds = measure_min_seconds(task_calls, options.rounds)
            seconds = peer_seconds.pop(HEDGEROW)
            if not peer_seconds:
                continue
            peer = min(peer_seconds, key=peer_seconds.get)
            yield {
                "estimator": class_name,
                "task": task,
                "milliseconds": 1e3 * seconds,
                "peer": peer,
                "speedup": peer_seconds[peer] / seconds,
            }
            for library in peer_seconds:
                peer_slowdowns[library].append(peer_seconds[library] / peer_seconds[peer])
        if case == BASELINE_CASE:
            # The first three tasks are the fit, the batch prediction and the single-row prediction.
            slow_peers = {name for name, slowdowns in peer_slowdowns.items() if min(slowdowns[:3]) > MAX_PEER_SLOWDOWN}


def select_families(options):
    return [family for family in FAMILY_CLASS_NAMES if family in options.only] or list(FAMILY_CLASS_NAMES)


def benchmark_matrix(_datasets, options):
    """Report every estimator's speedup on every task, and then a matrix of tasks by model families."""
    families = select_families(options)
    cases = [case for case in CASES if case.name in options.only] or CASES
    report = Report("Each estimator")
    speedups = {}  # task -> family -> the speedup of each estimator
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for family in families:
            for class_name in FAMILY_CLASS_NAMES[family]:
                for row in measure_estimator(family, class_name, cases, options, Path(directory)):
                    report.add_row(**row)
                    speedups.setdefault(row["task"], {}).setdefault(family, []).append(row["speedup"])
    yield report

    report = Report("The slow tasks, except save and load")
    all_speedups = [
        speedup
        for task, speedups_by_family in speedups.items()
        if task not in ("save", "load")
        for family_speedups in speedups_by_family.values()
        for speedup in family_speedups
    ]
    slower_count = sum(speedup < 1 for speedup in all_speedups)
    report.add_row(task_count=len(all_speedups), slower_count=slower_count, min_speedup=min(all_speedups, default=None))
    report.check_target("min_speedup", at_least=0.8, statistic="min")
    report.check_target("slower_count", at_most=20, statistic="max")
    yield report

    report = Report("Speedup over the fastest peer: the minimum over each family's estimators")
    for task in sorted(speedups, key=lambda task: task.partition(",")[0]):
        report.add_row(task=task, **{family: min(speedups[task].get(family, []), default=None) for family in families})
    yield report


def benchmark_startup(_datasets, options):
    """Time each family's first fit and prediction with an empty compilation cache, and then in a second process."""
    report = Report("Startup time, excluding imports")
    for family in select_families(options):
        class_name = FAMILY_CLASS_NAMES[family][0]
        params = {"categorical_features": list(range(5))} if family == "id3" else {}
        command = [sys.executable, "-c", STARTUP_SCRIPT.format(class_name=class_name, params=params)]
        row = {"estimator": class_name}
        with tempfile.TemporaryDirectory() as cache_directory:
            for cache_state in ("cold", "cached"):
                output = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache_directory})
                row[f"{cache_state}_fit_seconds"], row[f"{cache_state}_predict_seconds"] = map(float, output.split())
        report.add_row(**row)
    report.check_target("cold_fit_seconds", at_most=10, statistic="max")
    report.check_target("cached_fit_seconds", at_most=0.5, statistic="max")
    yield report


SUITES = {"matrix": benchmark_matrix, "startup": benchmark_startup}
