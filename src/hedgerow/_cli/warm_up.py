"""`hedgerow warm-up`: calls every kernel once, so that its compiled code is in the disk cache."""

import argparse
import importlib.util
import itertools
import time
import warnings
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
import pyarrow as pa
from scipy import sparse

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.thread_pool import resolve_thread_count
from hedgerow._serialization.estimators import read_estimator, write_estimator
from hedgerow.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    RandomForestClassifier,
)
from hedgerow.explain import shap_values
from hedgerow.export import to_sql
from hedgerow.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from hedgerow.pruning import ErrorBased
from hedgerow.svm import SVC, SVR, LinearSVC, LinearSVR
from hedgerow.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier
from hedgerow.tree._pruning.registry import PRUNERS

_ROW_COUNT = 400
_LONG_ROW_COUNT = 20_000  # some kernels are used only where they repay their call
_MISSING_STRATEGIES = ("best", "surrogate")
_SVM_TOLERANCES = (1e-3, 1e-7)  # the solver reaches the first in float32, and needs float64 for the second


def run_command(options: argparse.Namespace) -> None:
    """Compile the kernels of every model family, in as many processes as `options` allow."""
    start_time = time.perf_counter()
    print("Compiling every model for this machine. With an empty cache, that takes a few minutes.", flush=True)
    process_count = min(resolve_thread_count(options.jobs), len(_WORKLOADS))
    parallel = joblib.Parallel(process_count, return_as="generator_unordered")
    for name in parallel(joblib.delayed(_run_workload)(name) for name in _WORKLOADS):
        print(f"  {name}", flush=True)
    print(f"Done in {time.perf_counter() - start_time:.0f} s.")


def _run_workload(name: str) -> str:
    with warnings.catch_warnings(action="ignore"):
        _WORKLOADS[name]()
    return name


def _make_datasets(*layouts: str) -> list[tuple[Any, Floats]]:
    """Return X and a numeric y for each of `layouts`. The "mixed" one has categories and missing values."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(_ROW_COUNT, 6))
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=_ROW_COUNT)
    mixed = np.where(rng.random(X.shape) < 0.1, np.nan, X).astype(object)
    mixed[:, 0] = (X[:, 0] * 2).astype(int).astype(str)
    mixed[:, 1] = (X[:, 1] * 30).astype(int).astype(str)
    narrow = sparse.csr_array(X.clip(0, None))
    wide = sparse.hstack([narrow, sparse.random_array((_ROW_COUNT, 3000), density=0.005, rng=0)], "csr")
    X_by_layout = {"dense": X, "float32": X.astype(np.float32), "sparse": narrow, "wide": wide, "mixed": mixed}
    return [(X_by_layout[layout], y) for layout in layouts]


def _make_three_classes(y: Floats) -> Array:
    return np.digitize(y, [-1, 1])


def _fit_and_predict(model: Estimator, X: Any, y: Any) -> Estimator:
    """Fit `model`, predict all of `X` and then a single row, and return the model."""
    model.fit(X, y).predict(X)
    if hasattr(model, "predict_proba"):
        model.predict_proba(X[:1])
    else:
        model.predict(X[:1])
    return model


def _fit_and_explain_tree(tree: Estimator, X: Any, y: Array) -> None:
    _fit_and_predict(tree, X, y)
    tree.decision_path(X)
    shap_values(tree, X)
    to_sql(tree, "t")
    read_estimator(write_estimator(tree, is_fitted=True))  # `load` validates trees in a kernel


def _warm_up_classification_trees() -> None:
    for (X, y), missing in itertools.product(_make_datasets("dense", "sparse", "mixed"), _MISSING_STRATEGIES):
        _fit_and_explain_tree(DecisionTreeClassifier(missing=missing, ccp_alpha=1e-4), X, y > 0)


def _warm_up_regression_trees() -> None:
    for (X, y), missing in itertools.product(_make_datasets("dense", "sparse"), _MISSING_STRATEGIES):
        _fit_and_explain_tree(DecisionTreeRegressor(missing=missing, ccp_alpha=1e-4), X, y)


def _warm_up_ensembles() -> None:
    for X, y in _make_datasets("dense", "sparse", "mixed"):
        binary_y = (y > 0).astype(int)
        for model in (RandomForestClassifier(20, oob_score=True), ExtraTreesRegressor(3, bootstrap=True)):
            _fit_and_predict(model, X, binary_y).oob_importances(X, binary_y)
        _fit_and_predict(AdaBoostClassifier(n_estimators=3), X, y > 0)
        regressor = _fit_and_predict(AdaBoostRegressor(n_estimators=3), X, y)
        next(regressor.staged_predict(X))
        _fit_and_predict(RandomForestClassifier(3, class_weight={False: 1, True: 2}), X, y > 0)


def _warm_up_pruning() -> None:
    _fit_and_predict(ID3Classifier(categorical_features=[0, 1]), np.eye(2), [0, 1])
    for X, y in _make_datasets("mixed", "sparse"):
        for pruning in PRUNERS:
            _fit_and_predict(C45Classifier(pruning=pruning), X, y > 0)
        _fit_and_predict(DecisionTreeClassifier(pruning="ebp"), X, y > 0)
        _fit_and_predict(C45Classifier(pruning=ErrorBased(subtree_raising=False)), X, y > 0)
        _fit_and_predict(DecisionTreeRegressor(criterion="absolute_error"), X, y)


def _warm_up_boosting() -> None:
    for X, y in _make_datasets("dense", "sparse", "mixed"):
        _fit_and_predict(GradientBoostingClassifier(), X, y > 0)
        _fit_and_predict(GradientBoostingRegressor(loss="quantile", n_estimators=3), X, y)


def _warm_up_objectives() -> None:
    [(X, y)] = _make_datasets("dense")
    GradientBoostingRanker(n_estimators=3).fit(X, _make_three_classes(y), groups=np.arange(_ROW_COUNT) // 10)
    GradientBoostingClassifier(n_estimators=3, scoring="roc_auc").fit(X, y > 0, X_val=X, y_val=y > 0)


def _warm_up_derived_features() -> None:
    [(X, y)] = _make_datasets("dense")
    dates = np.datetime64("2024-01-01", "s") + np.arange(_ROW_COUNT) * 5000
    texts = [f"{'high' if value > 0 else 'low'} value in row {row}" for row, value in enumerate(y)]
    table = pa.table([*X.T, dates, texts], list("abcdefgh"))
    five_classes = np.digitize(y, [-1.5, -0.5, 0.5, 1.5])  # enough for vector leaves
    shap_values(_fit_and_predict(GradientBoostingClassifier(), table, five_classes), table)


def _warm_up_long_tables() -> None:
    rng = np.random.default_rng(0)
    indicators = (rng.random((_LONG_ROW_COUNT, 100)) < 0.01).astype(np.float64)
    codes = rng.integers(100, size=_LONG_ROW_COUNT)
    y = codes + rng.normal(0, 30, _LONG_ROW_COUNT) > 50
    table = pa.table({"code": codes, "level": codes.astype(str)})
    GradientBoostingClassifier(n_estimators=1).fit(table, y)
    DecisionTreeClassifier(max_depth=1).fit(table, y)
    if importlib.util.find_spec("pandas"):
        DecisionTreeClassifier(max_depth=1).fit(table.to_pandas(strings_to_categorical=True), y)
    LogisticRegression().fit(indicators, y)


def _warm_up_linear_models() -> None:
    for X, y in _make_datasets("dense", "float32", "sparse", "mixed", "wide"):
        for labels, l1_ratio in itertools.product((y > 0, _make_three_classes(y)), (0, 1)):
            _fit_and_predict(LogisticRegression(l1_ratio=l1_ratio), X, labels)
            _fit_and_predict(LinearSVC(penalty="l1") if l1_ratio else LinearSVC(), X, labels)
            _fit_and_predict(LinearSVC(loss="hinge"), X, labels)
        for model in (LinearRegression(), Ridge(), Lasso(0.01), LinearSVR()):
            _fit_and_predict(model, X, y)
    [(X, y)] = _make_datasets("dense")
    LogisticRegression(l1_ratio=1).regularization_path(X, y > 0)


def _warm_up_kernel_svms() -> None:
    for (X, y), tol in itertools.product(_make_datasets("dense", "float32", "mixed", "wide"), _SVM_TOLERANCES):
        _fit_and_predict(SVC(tol=tol), X, _make_three_classes(y))
        _fit_and_predict(SVC(tol=tol), X, y > 0)
        _fit_and_predict(SVR(tol=tol), X, y)
    X = np.random.default_rng(0).normal(size=(2500, 120))  # large enough for working sets and the kernel cache
    for tol in _SVM_TOLERANCES:
        _fit_and_predict(SVC(tol=tol), X, X[:, 0] > X[:, 1] * X[:, 2])


_WORKLOADS: dict[str, Callable[[], None]] = {
    "classification trees": _warm_up_classification_trees,
    "regression trees": _warm_up_regression_trees,
    "gradient boosting": _warm_up_boosting,
    "linear models": _warm_up_linear_models,
    "C4.5 and pruning": _warm_up_pruning,
    "support vector machines": _warm_up_kernel_svms,
    "forests and AdaBoost": _warm_up_ensembles,
    "ranking and validation scores": _warm_up_objectives,
    "derived features": _warm_up_derived_features,
    "long tables": _warm_up_long_tables,
}
