"""Every family gives the same results from a cache that separate processes filled, in whatever order it is loaded."""

import json
import os
import pickle
import subprocess
import sys

import llvmlite.binding as llvm
import pytest

PROGRAM = """
import hashlib, json, sys
import numpy as np
import hedgerow as h

MODELS = {
    "tree": lambda: h.DecisionTreeClassifier(random_state=0),
    "c45": lambda: h.C45Classifier(),
    "forest": lambda: h.RandomForestRegressor(5, random_state=0),
    "adaboost": lambda: h.AdaBoostClassifier(n_estimators=5, random_state=0),
    "boosting": lambda: h.GradientBoostingClassifier(n_estimators=5, random_state=0),
    "linear": lambda: h.LogisticRegression(),
    "linear-svm": lambda: h.LinearSVC(random_state=0),
    "svm": lambda: h.SVC(),
}
X = np.random.default_rng(0).normal(size=(2000, 10))
y = (X[:, 0] * X[:, 1] + X[:, 2] > 0) * 1
digests = {}
for job in sys.argv[1:]:
    family, row_count = job.split(":")
    predictions = MODELS[family]().fit(X[:900], y[:900]).predict(X[: int(row_count)])
    digests[job] = hashlib.sha256(predictions.tobytes()).hexdigest()
print(json.dumps(digests))
"""
FAMILIES = ["tree", "c45", "forest", "adaboost", "boosting", "linear", "linear-svm", "svm"]


def run_jobs(cache_directory, jobs):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, *jobs], env=environment))


def list_exported_functions(entry):
    """Read the names from the bitcode that Numba stores beside the machine code."""
    (_, _, (_, bitcode)), *_ = pickle.loads(entry.read_bytes()[32:])
    functions = llvm.parse_bitcode(bitcode).functions
    return [item.name for item in functions if not item.is_declaration and item.linkage != llvm.Linkage.internal]


@pytest.mark.slow
def test_processes_that_share_a_cache_agree(tmp_path):
    # Few and many rows take different kernels, or one kernel with float64 and float32 arguments.
    small_jobs = [f"{family}:50" for family in FAMILIES]
    large_jobs = [f"{family}:2000" for family in FAMILIES]
    expected = {}
    for jobs in (small_jobs[-1:], large_jobs[-1:], small_jobs[::2], large_jobs[::-2], large_jobs, small_jobs):
        expected = run_jobs(tmp_path, jobs) | expected
    entries = sorted(tmp_path.rglob("*.kernel"))

    assert run_jobs(tmp_path, small_jobs + large_jobs) == expected
    assert run_jobs(tmp_path, large_jobs[::-1] + small_jobs[::-1]) == expected
    assert sorted(tmp_path.rglob("*.kernel")) == entries
    # No order at all can go wrong if every exported symbol holds its own entry's key.
    assert len(entries) > 20
    for entry in entries:
        key = entry.stem.rpartition("-")[2]
        assert [key in name for name in list_exported_functions(entry)] == [True, True], entry.name
