"""hedgerow's estimators inside each of scikit-learn's supported wrappers, fitted on a table with rare levels."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    HalvingGridSearchCV,
    KFold,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.preprocessing import FunctionTransformer

import hedgerow
from hedgerow.pruning import CostComplexity

ROW_COUNT = 160
LABELS = np.array(["it's", "no", "好"], object)
BOOSTER = hedgerow.GradientBoostingClassifier(n_estimators=4, learning_rate=0.5, random_state=0)
FOREST = hedgerow.RandomForestClassifier(4, max_depth=3, random_state=0)
TREE = hedgerow.DecisionTreeClassifier(max_depth=3, random_state=0)
LOGISTIC = hedgerow.LogisticRegression(alpha=0.01)
LINEAR_SVC = hedgerow.LinearSVC(standardize=True, random_state=0)
SVC = hedgerow.SVC(kernel="linear", standardize=True, random_state=0)
RIDGE = hedgerow.Ridge()
REGRESSION_TREE = hedgerow.DecisionTreeRegressor(max_depth=3, random_state=0)


def make_table(seed):
    """Return a frame and a positive target. Two folds differ in their levels, and one has no value in two columns."""
    rng = np.random.default_rng(seed)
    is_early = np.arange(ROW_COUNT) < 12
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.normal(size=ROW_COUNT)),
            "weight": rng.normal(size=ROW_COUNT),
            "shop": np.char.add("shop ", rng.geometric(0.15, ROW_COUNT).astype(str)),
            "code": pd.Categorical(rng.geometric(0.15, ROW_COUNT)),
            "note": pd.Series(rng.choice(["new", "used"], ROW_COUNT), dtype=object).where(is_early, None),
            "flag": pd.Series(rng.random(ROW_COUNT) < 0.5, dtype="boolean").where(is_early),
        }
    )
    signal = X["size"].fillna(1) + X["weight"] + X["code"].astype(int) % 2 + rng.normal(size=ROW_COUNT)
    return X, np.exp(signal.to_numpy() / 2)


def make_target(values, class_count):
    """Return `values` if `class_count` is 0, and otherwise their quantile classes."""
    if not class_count:
        return values
    return LABELS[np.digitize(values, np.quantile(values, np.arange(1, class_count) / class_count))]


def fit_to_table(model, class_count, seed=0):
    X, values = make_table(seed)
    return clone(model).fit(X, make_target(values, class_count))


def make_log_regressor(regressor):
    return TransformedTargetRegressor(regressor, func=np.log, inverse_func=np.exp)


def make_decision_threshold(classifier):
    return FixedThresholdClassifier(classifier, threshold=0.2, response_method="decision_function")


# Each has its class count, which is 0 for regression.
WRAPPERS = {
    f"{method} {type(estimator).__name__} {class_count}": (
        CalibratedClassifierCV(estimator, method=method, cv=2),
        class_count,
    )
    for method in ("sigmoid", "isotonic", "temperature")
    for estimator, class_count in [(BOOSTER, 2), (FOREST, 3), (LINEAR_SVC, 2), (SVC, 3)]
} | {
    "calibration without an ensemble": (CalibratedClassifierCV(LINEAR_SVC, cv=KFold(2), ensemble=False), 3),
    "default threshold": (FixedThresholdClassifier(LINEAR_SVC, pos_label="it's"), 2),
    "threshold at a tie": (FixedThresholdClassifier(clone(FOREST).set_params(voting="hard"), pos_label="it's"), 2),
    "booster's decision value": (make_decision_threshold(BOOSTER), 2),
    "AdaBoost's decision value": (make_decision_threshold(hedgerow.AdaBoostClassifier(n_estimators=5)), 2),
    "bagging's decision value": (make_decision_threshold(hedgerow.BaggingClassifier(LOGISTIC, 2, random_state=0)), 2),
    "Platt's decision value": (make_decision_threshold(clone(SVC).set_params(probability=True)), 2),
    "tuned threshold": (TunedThresholdClassifierCV(BOOSTER, cv=2, thresholds=9, store_cv_results=True), 2),
    "tuned for the first class": (
        TunedThresholdClassifierCV(
            LOGISTIC, scoring=make_scorer(fbeta_score, beta=0.3, pos_label="it's"), cv=2, thresholds=9
        ),
        2,
    ),
    "log target": (make_log_regressor(hedgerow.GradientBoostingRegressor(n_estimators=4)), 0),
    "log1p transformer": (TransformedTargetRegressor(RIDGE, transformer=FunctionTransformer(np.log1p, np.expm1)), 0),
    "log2 target": (TransformedTargetRegressor(RIDGE, func=np.log2, inverse_func=np.exp2), 0),
    "log10 target": (TransformedTargetRegressor(RIDGE, func=np.log10, inverse_func=special.exp10), 0),
    "square root target": (TransformedTargetRegressor(RIDGE, func=np.sqrt, inverse_func=np.square), 0),
    "identity target": (TransformedTargetRegressor(RIDGE), 0),
    "soft voting": (
        VotingClassifier([("a", BOOSTER), ("b", "drop"), ("c", TREE)], voting="soft", weights=[1, 5, 2]),
        3,
    ),
    "hard voting with ties": (VotingClassifier([("a", TREE), ("b", SVC), ("c", LOGISTIC)], weights=[1, 2, 1]), 3),
    "voting regressor": (VotingRegressor([("a", make_log_regressor(RIDGE)), ("b", REGRESSION_TREE)]), 0),
    "grid search": (GridSearchCV(TREE, [{"pruning": [CostComplexity(cp=0.01)]}, {"max_depth": [1]}], cv=2), 3),
    "randomized search": (RandomizedSearchCV(RIDGE, {"alpha": stats.expon()}, n_iter=2, cv=2, random_state=0), 0),
    "halving search": (HalvingGridSearchCV(TREE, {"max_depth": [1, 2]}, cv=2, random_state=0), 2),
    "nested": (
        FixedThresholdClassifier(
            CalibratedClassifierCV(
                GridSearchCV(
                    VotingClassifier([("a", TREE), ("b", LOGISTIC)], voting="soft"),
                    {"b": [BOOSTER]},
                    scoring=["accuracy", "neg_log_loss"],
                    refit="neg_log_loss",
                    cv=2,
                ),
                cv=2,
            ),
            threshold=0.4,
        ),
        2,
    ),
}
PREFITTED_WRAPPERS = {
    "frozen calibration": lambda model: fit_to_table(CalibratedClassifierCV(FrozenEstimator(model), cv=2), 2, seed=2),
    "threshold without a fit": lambda model: FixedThresholdClassifier(model, threshold=0.4),
    "prefit tuning": lambda model: fit_to_table(
        TunedThresholdClassifierCV(FrozenEstimator(model), cv="prefit", refit=False, thresholds=9), 2, seed=2
    ),
}
WRAPPER_NAMES = [*WRAPPERS, *PREFITTED_WRAPPERS]


@cache
def fit_wrapper(name):
    if name in PREFITTED_WRAPPERS:
        return PREFITTED_WRAPPERS[name](fit_to_table(BOOSTER, 2))
    return fit_to_table(*WRAPPERS[name])


@cache
def make_test_rows():
    """Return unseen rows, and training rows, whose scores are the knots of an isotonic calibrator."""
    rows = pd.concat([make_table(1)[0][:60], make_table(0)[0][::2]], ignore_index=True)
    return rows.astype({"code": "category"})
