"""Saves a frozen model file and its snapshot for each case that has none.

Run `python -m tests.store.freeze` with the release that is to be frozen. It never replaces a file.
"""

import contextlib
import hashlib
import json
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import dask.array as da
import numpy as np
from distributed import Client
from sklearn.datasets import dump_svmlight_file

import hedgerow
from hedgerow import pruning
from hedgerow._base.out_of_fold import find_cross_fitted_kinds
from hedgerow._cli.main import main
from hedgerow._serialization.model_file import FORMAT_VERSION
from tests.store.frozen_inputs import make_dataset
from tests.store.snapshots import CHECKSUM_PATH, GETTERS, SAVED_DIRECTORY, compute_entry


@dataclass
class Case:
    """How to fit one frozen model. `features` and `target` are arguments of `make_dataset`."""

    model: Any  # an estimator, or the options of `hedgerow fit`
    features: str
    target: str
    is_weighted: bool = False
    is_distributed: bool = False  # whether each member is fitted to a sample of a Dask array
    refit_params: dict[str, Any] = field(default_factory=dict)  # for a second, warm-started fit
    postprocess: Callable | None = None  # takes the fitted estimator and returns the one to save


def make_tree_cases():
    classifier = hedgerow.DecisionTreeClassifier
    regressor = hedgerow.DecisionTreeRegressor
    cases = {
        "cart-class-weight": Case(classifier(max_depth=2, class_weight={0: 2.0}), "mixed", "multiclass", True),
        "cart-multi-output": Case(classifier(max_depth=2, criterion="entropy"), "numeric", "two_multiclass"),
        "cart-sparse-ccp-alpha": Case(classifier(ccp_alpha=0.05), "sparse", "binary"),
        "cart-one-class": Case(classifier(), "numeric", "constant"),
        "cart-surrogates": Case(classifier(max_depth=2, missing="surrogate"), "mixed", "binary"),
        "cart-temporal-columns": Case(regressor(max_depth=2, criterion="poisson"), "temporal", "count"),
        "cart-absolute-error": Case(regressor(max_depth=2, criterion="absolute_error"), "mixed", "continuous"),
        "cart-monotonic": Case(regressor(max_depth=2, monotonic_cst={"number": 1}), "mixed", "continuous"),
        "cart-regressor-multi-output": Case(regressor(max_depth=2), "numeric", "two_continuous"),
        "id3": Case(hedgerow.ID3Classifier(max_depth=2), "categorical", "object"),
        "c45-laplace": Case(hedgerow.C45Classifier(max_depth=2, laplace=True), "mixed", "ordered"),
        "c45-binary-splits": Case(
            hedgerow.C45Classifier(max_depth=2, binary_splits=True, pruning=None), "mixed", "bool"
        ),
        "pruner-ccp-regressor": Case(regressor(max_depth=3, pruning="ccp"), "numeric", "continuous"),
        "pruner-after-fit": Case(
            hedgerow.ID3Classifier(max_depth=2), "categorical", "binary", postprocess=pruning.Pessimistic().prune
        ),
        "pruner-min-validation-gain": Case(classifier(max_depth=3, min_validation_gain=0.0), "numeric", "binary"),
    }
    pruners = {
        "ccp": (pruning.CostComplexity(cv=3, rule="min"), "unicode"),
        "cvp": (pruning.CriticalValue(), "uint8"),
        "ebp": (pruning.ErrorBased(0.1), "float"),
        "mep": (pruning.MinimumError(None, priors="equal"), "string_dtype"),
        "opp": (pruning.Optimal(3), "date"),
        "pep": (pruning.Pessimistic(), "datetime64"),
        "rep": (pruning.ReducedError(), "multiclass"),
    }
    for name, (pruner, target) in pruners.items():
        cases[f"pruner-{name}"] = Case(classifier(max_depth=3, pruning=pruner), "numeric", target)
    return cases


def make_forest_cases():
    small_params = {"n_estimators": 3, "max_depth": 2}
    classifier = hedgerow.RandomForestClassifier
    regressor = hedgerow.RandomForestRegressor
    return {
        "forest-hard-voting-oob": Case(classifier(voting="hard", oob_score=True, **small_params), "mixed", "binary"),
        "forest-weighted-oob": Case(
            classifier(class_weight={0: 1, 1: 10}, oob_score=True, **small_params), "numeric", "binary", True
        ),
        "forest-balanced-subsample": Case(
            classifier(class_weight="balanced_subsample", max_samples=0.5, **small_params), "sparse", "multiclass"
        ),
        "forest-multi-output": Case(classifier(**small_params), "numeric", "two_multiclass"),
        "forest-quantiles": Case(regressor(2, max_samples=12), "numeric", "continuous"),
        "forest-regressor-oob": Case(regressor(oob_score=True, **small_params), "mixed", "continuous", True),
        "forest-level-orderings": Case(regressor(max_samples=30, **small_params), "high_cardinality", "continuous"),
        "forest-warm-start": Case(
            regressor(2, max_depth=1, warm_start=True, random_state=np.random.RandomState(0)),
            "numeric",
            "continuous",
            refit_params=small_params,
        ),
        # The indices of its zero-weight rows exceed 64 KiB, so they get an archive member of their own.
        "forest-large-array": Case(regressor(max_samples=12, **small_params), "tall", "continuous", True),
        "forest-dask-samples": Case(classifier(**small_params), "numeric", "binary", is_distributed=True),
        "extra-trees-classifier": Case(hedgerow.ExtraTreesClassifier(**small_params), "mixed", "unicode"),
        "extra-trees-regressor-multi-output": Case(
            hedgerow.ExtraTreesRegressor(**small_params), "float32", "two_continuous"
        ),
    }


def make_ensemble_cases():
    shallow_classifier = hedgerow.DecisionTreeClassifier(max_depth=2)
    shallow_regressor = hedgerow.DecisionTreeRegressor(max_depth=2)
    return {
        "bagging-hard-voting-oob": Case(
            hedgerow.BaggingClassifier(shallow_classifier, 3, voting="hard", oob_score=True), "mixed", "binary", True
        ),
        "bagging-logistic": Case(
            hedgerow.BaggingClassifier(hedgerow.LogisticRegression(), 2, max_features=3), "mixed", "object"
        ),
        "bagging-svc": Case(
            hedgerow.BaggingClassifier(hedgerow.SVC(), 2, max_samples=16, bootstrap=False), "numeric", "binary"
        ),
        "bagging-c45": Case(hedgerow.BaggingClassifier(hedgerow.C45Classifier(max_depth=2), 2), "mixed", "multiclass"),
        "bagging-boosting": Case(
            hedgerow.BaggingRegressor(hedgerow.GradientBoostingRegressor(n_estimators=2, max_depth=1), 2),
            "numeric",
            "continuous",
        ),
        "bagging-ridge-multi-output": Case(
            hedgerow.BaggingRegressor(hedgerow.Ridge(), 2, bootstrap_features=True), "sparse", "two_continuous"
        ),
        "bagging-warm-start": Case(
            hedgerow.BaggingRegressor(hedgerow.DecisionTreeRegressor(max_depth=1), 1, warm_start=True),
            "numeric",
            "continuous",
            refit_params={"n_estimators": 2, "estimator": shallow_regressor},
        ),
        "bagging-dask-samples": Case(
            hedgerow.BaggingRegressor(shallow_regressor, 2), "numeric", "count", is_distributed=True
        ),
        "blend-classifier": Case(
            hedgerow.BlendClassifier([("tree", shallow_classifier), ("logistic", hedgerow.LogisticRegression())]),
            "mixed",
            "object",
        ),
        "blend-regressor": Case(
            hedgerow.BlendRegressor([("tree", shallow_regressor), ("ridge", hedgerow.Ridge())], weights=[1, 3]),
            "temporal",
            "continuous",
            True,
        ),
        "adaboost-binary": Case(hedgerow.AdaBoostClassifier(n_estimators=3), "mixed", "bool", True),
        "adaboost-multiclass": Case(
            hedgerow.AdaBoostClassifier(n_estimators=3, learning_rate=0.5), "sparse", "unicode"
        ),
        "adaboost-perfect-fit": Case(hedgerow.AdaBoostClassifier(n_estimators=3), "numeric", "separable"),
        "adaboost-logistic": Case(
            hedgerow.AdaBoostClassifier(hedgerow.LogisticRegression(), n_estimators=2), "numeric", "binary"
        ),
        "adaboost-linear-loss": Case(
            hedgerow.AdaBoostRegressor(shallow_regressor, n_estimators=3), "mixed", "continuous"
        ),
        "adaboost-square-loss": Case(
            hedgerow.AdaBoostRegressor(shallow_regressor, n_estimators=2, loss="square"), "numeric", "continuous"
        ),
        "adaboost-exponential-loss-ridge": Case(
            hedgerow.AdaBoostRegressor(hedgerow.Ridge(), n_estimators=2, loss="exponential"), "numeric", "continuous"
        ),
    }


def compute_derivatives(y_true, raw_prediction):
    """Return the derivatives of the squared error from `y_true` or, with several outputs, from its indicators."""
    targets = y_true if raw_prediction.ndim == 1 else np.eye(raw_prediction.shape[1])[y_true.astype(int)]
    return raw_prediction - targets, np.ones_like(raw_prediction)


def make_boosting_cases():
    small_params = {"n_estimators": 3, "max_depth": 2}
    classifier = hedgerow.GradientBoostingClassifier
    regressor = hedgerow.GradientBoostingRegressor
    return {
        "boosting-log-loss": Case(
            classifier(class_weight="balanced", subsample=0.7, **small_params), "mixed", "binary", True
        ),
        "boosting-softmax": Case(classifier(n_estimators=2, max_depth=1), "sparse", "object"),
        "boosting-exponential": Case(classifier(loss="exponential", **small_params), "numeric", "bool"),
        "boosting-absolute-error": Case(regressor(loss="absolute_error", **small_params), "mixed", "continuous"),
        "boosting-huber": Case(regressor(loss="huber", bootstrap=True, **small_params), "numeric", "continuous"),
        "boosting-quantile": Case(regressor(loss="quantile", alpha=0.2, **small_params), "numeric", "continuous"),
        "boosting-poisson": Case(regressor(loss="poisson", **small_params), "temporal", "count"),
        "boosting-init-zero-constraints": Case(
            regressor(init="zero", monotonic_cst={"number": 1}, interaction_cst=[{"number", "flag"}], **small_params),
            "mixed",
            "continuous",
        ),
        "boosting-target-encoding": Case(regressor(**small_params), "high_cardinality", "continuous"),
        "boosting-leaf-limit": Case(regressor(n_estimators=2, max_leaf_nodes=63), "numeric", "continuous"),
        "boosting-early-stopping": Case(
            classifier(n_estimators=50, max_depth=1, learning_rate=1.0, n_iter_no_change=2), "numeric", "binary"
        ),
        "boosting-gamma": Case(
            regressor(loss="gamma", scoring="r2", n_iter_no_change=2, **small_params), "mixed", "positive"
        ),
        "boosting-tweedie-offset": Case(
            regressor(loss="tweedie", power=1.2, offset_column=2, **small_params), "numeric", "count"
        ),
        "boosting-quantiles": Case(
            regressor(loss="quantile", alpha=[0.4, 0.6], **small_params), "numeric", "continuous"
        ),
        "boosting-intervals": Case(regressor(learning_rate=0.9, max_depth=1), "numeric", "continuous"),
        "boosting-custom": Case(regressor(loss=compute_derivatives, **small_params), "numeric", "continuous"),
        "boosting-custom-binary": Case(classifier(loss=compute_derivatives, **small_params), "numeric", "binary"),
        "boosting-custom-multiclass": Case(
            classifier(loss=compute_derivatives, **small_params), "numeric", "multiclass"
        ),
        "boosting-ranker": Case(hedgerow.GradientBoostingRanker(**small_params), "numeric", "count"),
        "boosting-auto": Case(regressor(learning_rate=0.9, max_depth=1), "numeric", "continuous"),
        "boosting-warm-start": Case(
            regressor(n_estimators=2, max_depth=1, warm_start=True),
            "numeric",
            "continuous",
            refit_params=small_params | {"learning_rate": 0.5},
        ),
    }


def assign_coefficients(_):
    model = hedgerow.LinearRegression()
    model.coef_ = np.array([1.0, -2.0, 0.5])
    model.intercept_ = 0.25
    return model


def make_linear_cases():
    logistic = hedgerow.LogisticRegression
    return {
        "linear-regression": Case(hedgerow.LinearRegression(), "mixed", "continuous", True),
        "linear-regression-typed-levels": Case(
            hedgerow.LinearRegression(fit_intercept=False), "typed_levels", "continuous"
        ),
        "linear-regression-positive": Case(hedgerow.LinearRegression(positive=True), "sparse", "column_vector"),
        "linear-regression-assigned": Case(
            hedgerow.LinearRegression(), "numeric", "continuous", postprocess=assign_coefficients
        ),
        "ridge-cv": Case(hedgerow.Ridge("cv", cv=3, standardize=True), "temporal", "continuous"),
        "ridge-multi-output": Case(hedgerow.Ridge(np.array([0.5, 20.0])), "float32", "two_continuous"),
        "ridge-gradient-descent": Case(hedgerow.Ridge(solver="gd", max_iter=10), "numeric", "continuous"),
        "lasso-cv": Case(hedgerow.Lasso("cv", cv=3, cv_rule="1se"), "numeric", "continuous"),
        "elastic-net-multi-output": Case(hedgerow.ElasticNet(0.1), "sparse", "two_continuous"),
        "poisson-cv": Case(hedgerow.PoissonRegressor(alpha="cv", cv=3, standardize=True), "temporal", "count"),
        "gamma": Case(hedgerow.GammaRegressor(alpha=0.1, l1_ratio=0.5), "mixed", "positive"),
        "tweedie-identity": Case(hedgerow.TweedieRegressor(power=2, link="identity"), "numeric", "positive"),
        "logistic-cv": Case(logistic(C="cv", cv=3), "numeric", "binary"),
        "logistic-multinomial": Case(logistic(class_weight="balanced"), "mixed", "unicode"),
        "logistic-ovr-sparsified": Case(
            logistic(multi_class="ovr", l1_ratio=1.0), "sparse", "multiclass", postprocess=logistic.sparsify
        ),
        "logistic-datetime-labels": Case(logistic(), "numeric", "datetime"),
        "logistic-timedelta-labels": Case(logistic(), "numeric", "timedelta"),
        "logistic-decimal-labels": Case(logistic(), "numeric", "decimal"),
        "logistic-multilabel": Case(logistic(), "numeric", "multilabel"),
        "logistic-separable": Case(logistic(C=np.inf), "numeric", "separable"),
    }


def make_svm_cases():
    return {
        "svc-probability-binary": Case(hedgerow.SVC(probability=True, class_weight="balanced"), "mixed", "bool", True),
        "svc-probability-multiclass": Case(hedgerow.SVC(probability=True, kernel="linear"), "numeric", "object"),
        "svc-poly-ovo": Case(
            hedgerow.SVC(kernel="poly", degree=2, coef0=1.0, decision_function_shape="ovo"), "sparse", "multiclass"
        ),
        "svc-sigmoid": Case(hedgerow.SVC(kernel="sigmoid", gamma=0.1, standardize=False), "float32", "binary"),
        "svc-precomputed": Case(hedgerow.SVC(kernel="precomputed", break_ties=True), "gram", "multiclass"),
        "svr-rbf": Case(hedgerow.SVR(epsilon=0.7, standardize=True), "temporal", "continuous"),
        "svr-linear": Case(hedgerow.SVR(kernel="linear", epsilon=0.7), "sparse", "continuous"),
        "svr-precomputed": Case(hedgerow.SVR(kernel="precomputed", epsilon=0.7), "gram", "continuous"),
        "svr-no-support-vectors": Case(hedgerow.SVR(epsilon=100.0), "numeric", "continuous"),
        "linear-svc-hinge": Case(hedgerow.LinearSVC(loss="hinge", standardize=True), "mixed", "binary"),
        "linear-svc-l1": Case(hedgerow.LinearSVC(penalty="l1"), "sparse", "multiclass"),
        "linear-svr": Case(
            hedgerow.LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.1), "numeric", "continuous"
        ),
    }


def make_derived_feature_cases():
    kinds = ["calendar", "text", "arithmetic", "category_pairs", "linear"]
    booster = hedgerow.GradientBoostingRegressor
    return {
        "derived-forest": Case(
            hedgerow.RandomForestRegressor(3, max_depth=4, max_features=3, derived_features=kinds), "rich", "continuous"
        ),
        "derived-logistic": Case(hedgerow.LogisticRegression(derived_features=kinds), "rich", "multiclass"),
        "derived-bagging": Case(
            hedgerow.BaggingClassifier(n_estimators=2, max_features=0.7, derived_features="auto"), "rich", "binary"
        ),
        "boosting-averaged": Case(booster(max_depth=1, n_iter_no_change=1, tol=0.1), "rich", "continuous"),
        "boosting-vector-leaves": Case(booster(n_estimators=3), "mixed", "two_continuous"),
    }


def make_drop_in_cases():
    histogram_params = {"max_iter": 3, "max_depth": 2, "min_samples_leaf": 3}
    return {
        "histogram-classifier": Case(
            hedgerow.HistGradientBoostingClassifier(early_stopping=True, **histogram_params), "mixed", "binary"
        ),
        "histogram-regressor": Case(hedgerow.HistGradientBoostingRegressor(**histogram_params), "mixed", "continuous"),
        "extra-tree-classifier": Case(hedgerow.ExtraTreeClassifier(max_depth=2), "numeric", "binary"),
        "extra-tree-regressor": Case(hedgerow.ExtraTreeRegressor(max_depth=2), "numeric", "continuous"),
        "ridge-classifier": Case(hedgerow.RidgeClassifier(), "mixed", "multiclass"),
        "ridge-cv-class": Case(hedgerow.RidgeCV(), "numeric", "continuous"),
        "lasso-cv-class": Case(hedgerow.LassoCV(alphas=3, cv=2), "numeric", "continuous"),
        "elastic-net-cv-class": Case(hedgerow.ElasticNetCV(alphas=3, cv=2), "numeric", "continuous"),
        "logistic-cv-class": Case(hedgerow.LogisticRegressionCV(Cs=3, cv=2), "numeric", "binary"),
    }


def make_cases():
    return {
        **make_tree_cases(),
        **make_forest_cases(),
        **make_ensemble_cases(),
        **make_boosting_cases(),
        **make_derived_feature_cases(),
        **make_linear_cases(),
        **make_svm_cases(),
        **make_drop_in_cases(),
        "cli-csv": Case("--model cart --set max_depth=2 --target label", "mixed", "object"),
        "cli-svmlight": Case("--model logistic", "sparse", "binary"),
    }


def fit_with_cli(options, dataset):
    """Run `hedgerow fit` with `options` on a file of `dataset`, and return the bytes of the model file."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        if "--target" in options:
            data_name = "table.csv"
            dataset.X_train.assign(label=dataset.y_train).to_csv(data_name, index=False)
        else:
            data_name = "table.svm"
            dump_svmlight_file(dataset.X_train, dataset.y_train, data_name, zero_based=False)
        main(["fit", data_name, *options.split(), "--output", "model.hedgerow"])
        return Path("model.hedgerow").read_bytes()


def fit_on_dask_samples(model, dataset):
    """Fit `model` as on a cluster whose workers have memory for only 20 rows of `dataset`."""
    addresses = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(n_workers=1, processes=False, **addresses) as client,
        mock.patch("hedgerow.dask._task_parallel.compute_row_limits", return_value=(20, 20)),
    ):
        return hedgerow.dask.fit(model, da.from_array(dataset.X_train, 24), da.from_array(dataset.y_train, 24), client)


def fit_case(case, dataset):
    model = case.model
    if model.get_params().get("random_state", 0) is None:
        model.set_params(random_state=0)
    if case.is_distributed:
        return fit_on_dask_samples(model, dataset)
    is_ranker = isinstance(model, hedgerow.GradientBoostingRanker)
    arguments = {"groups": np.arange(len(dataset.y_train)) // 8} if is_ranker else {}
    model.fit(dataset.X_train, dataset.y_train, dataset.sample_weight, **arguments)
    if case.refit_params:
        model.set_params(**case.refit_params).fit(dataset.X_train, dataset.y_train, dataset.sample_weight)
    return case.postprocess(model) if case.postprocess else model


def take_snapshot(model, dataset):
    """Return every getter's result and every fitted attribute that `model` has."""
    attributes = [name for name in dir(type(model)) if name.endswith("_") and not name.startswith("_")]
    snapshot = {}
    # With cross-fitted scores these derive the features again, so they follow the release that runs them.
    omitted_keys = {"oob_curve", "predict_quantiles"} if find_cross_fitted_kinds(model._model.schema) else set()
    for key in dict.fromkeys(key for key in [*GETTERS, *attributes] if key not in omitted_keys):
        with contextlib.suppress(AttributeError, ValueError):  # the key does not apply to this model
            snapshot[key] = compute_entry(model, dataset, key)
    return snapshot


def freeze_case(case, model_path):
    """Write the model file of `case` to `model_path`, with its snapshot, and append both checksums."""
    inputs = {"features": case.features, "target": case.target, "is_weighted": case.is_weighted}
    dataset = make_dataset(**inputs)
    if isinstance(case.model, str):
        model_path.write_bytes(fit_with_cli(case.model, dataset))
        model = hedgerow.load(model_path)
    else:
        model = fit_case(case, dataset)
        hedgerow.save(model, model_path)
        if callable(model.get_params().get("loss")):  # the file omits the function
            model.loss = hedgerow.load(model_path).loss
    entries = {"inputs": inputs} | take_snapshot(model, dataset)
    lines = [f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in entries.items()]
    snapshot_path = model_path.with_suffix(".json")
    snapshot_path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8", newline="\n")
    with CHECKSUM_PATH.open("a", newline="\n") as file:
        for path in (model_path, snapshot_path):
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            file.write(f"{digest}  {path.relative_to(SAVED_DIRECTORY).as_posix()}\n")


def freeze_missing_cases():
    output_directory = SAVED_DIRECTORY / f"version{FORMAT_VERSION}"
    output_directory.mkdir(exist_ok=True)
    for name, case in make_cases().items():
        if not any(SAVED_DIRECTORY.glob(f"version*/{name}.hedgerow")):
            with warnings.catch_warnings(action="ignore"):  # some cases stop early or leave rows never out of bag
                freeze_case(case, output_directory / f"{name}.hedgerow")


if __name__ == "__main__":
    freeze_missing_cases()
