"""Applies the diffs of docs/extending.md to a copy of the package, and runs that page's examples."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import hedgerow
from tests.conftest import ROOT

GUIDE = (ROOT / "docs" / "extending.md").read_text("utf-8")

# This code runs after the guide's examples, in their namespace.
CHECKS = """
import sqlite3
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from hedgerow.export import to_onnx, to_sql

predicted = booster.predict(X)
assert booster.score(X, mass) > 0.8
assert booster.train_score_[-1] == pytest.approx(np.mean(mass / predicted**2 / 2 - 1 / predicted))
assert np.array_equal(hedgerow.load("mass.hedgerow").predict(X), predicted)
stump = clone(booster).set_params(n_estimators=1, learning_rate=1, max_depth=1).fit(X, mass)
np.testing.assert_allclose(stump.predict(X), mass.groupby(stump.predict(X)).transform("mean"))
database = sqlite3.connect(":memory:")
X.to_sql("t", database)
np.testing.assert_allclose(pd.read_sql(to_sql(booster, "t"), database)["prediction"], predicted)
with pytest.raises(ValueError, match="'inverse_gaussian' forbids"):
    hedgerow.GradientBoostingRegressor(loss="inverse_gaussian").fit(X, -mass)

assert svm.score(X, species) > 0.95
assert np.array_equal(hedgerow.load("cauchy.hedgerow").decision_function(X), svm.decision_function(X))
X_numeric = X.select_dtypes("number").to_numpy()
binary_svm = hedgerow.SVC(kernel="cauchy", gamma=0.01).fit(X_numeric, species == "Adelie")
kernel_matrix = 1 / (1 + 0.01 * cdist(X_numeric, binary_svm.support_vectors_, "sqeuclidean"))
expected_decisions = kernel_matrix @ binary_svm.dual_coef_[0] + binary_svm.intercept_
np.testing.assert_allclose(binary_svm.decision_function(X_numeric), expected_decisions, atol=1e-9)
assert binary_svm.duality_gap_ < 0.01 * binary_svm.primal_objective_
with pytest.raises(ValueError, match="no formula for the 'cauchy' kernel"):
    to_onnx(svm)

expected_tree = hedgerow.DecisionTreeClassifier(pruning=hedgerow.pruning.CostComplexity(alpha=2.5)).fit(X, species)
assert np.array_equal(tree.apply(X), expected_tree.apply(X))
assert smaller.get_n_leaves() < tree.get_n_leaves() < tree.pruning_.n_leaves_before
assert hedgerow.load("pruned.hedgerow").pruning.penalty == 20
with pytest.raises(ValueError, match="'penalty' parameter of LeafPenalty"):
    LeafPenalty(penalty=-1).prune(tree)
"""


def find_code_blocks(language):
    return re.findall(f"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def apply_diff(diff, root):
    """Apply `diff` to the one file under `root` that its header names. Each hunk must match exactly once."""
    header, _, hunks = diff.partition("\n")
    path = root / header.removeprefix("--- ")
    text = path.read_text("utf-8")
    for hunk in hunks.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old_text = "".join(line[1:] for line in lines if not line.startswith("+"))
        new_text = "".join(line[1:] for line in lines if not line.startswith("-"))
        assert text.count(old_text) == 1, f"This hunk does not match {path.name} exactly once:\n{hunk}"
        text = text.replace(old_text, new_text)
    path.write_text(text, "utf-8")


@pytest.mark.slow
def test_the_guides_loss_kernel_and_pruner_work(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for diff in find_code_blocks("diff"):
        apply_diff(diff, tmp_path)
    (tmp_path / "guide.py").write_text("".join(find_code_blocks("python")) + CHECKS, "utf-8")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    process = subprocess.run(
        [sys.executable, "guide.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr

    # The three extensions are not defined in this process.
    extensions = {"mass": "loss 'inverse_gaussian'", "cauchy": "kernel 'cauchy'", "pruned": "pruner 'leaf-penalty'"}
    for file_stem, extension in extensions.items():
        with pytest.raises(hedgerow.ModelFileError, match=f"its {extension} is not defined here"):
            hedgerow.load(tmp_path / f"{file_stem}.hedgerow")


def test_a_duplicate_pruner_name_is_rejected():
    with pytest.raises(ValueError, match="already belongs to the pruner ReducedError"):

        class DuplicatePruner(hedgerow.pruning.Pruner, name="rep"):
            pass
