"""Estimators of every kind, a table with every column type, and rows that are edge cases for routing."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.base import clone

import hedgerow
from hedgerow._analysis.additive_model import to_additive_model
from hedgerow.tree._format import THRESHOLD

# Strings that need escaping in SQL, HTML, DOT or a format string.
SPECIAL_STRINGS = [
    "it's",
    'say "hi"',
    "<b>&amp;</b>",
    "$x$ \\$",
    "a\\nb\\",
    "line\nbreak",
    "好瓜",
    "{0} %s",
    "",
    "None",
    "\\N",
]
# Each estimator has its `n_classes`: 0 for regression, and -2 for two binary outputs.
SHAP_MODELS = [
    (hedgerow.DecisionTreeClassifier(), 3),
    (hedgerow.DecisionTreeClassifier(max_depth=4), -2),
    (hedgerow.DecisionTreeClassifier(min_samples_split=10_000), 2),
    (hedgerow.DecisionTreeRegressor(max_depth=5), -2),
    (hedgerow.DecisionTreeRegressor(missing="surrogate", min_samples_leaf=4), 0),
    (hedgerow.C45Classifier(), 3),
    (hedgerow.C45Classifier(binary_splits=True, laplace=True), 2),
    (hedgerow.ID3Classifier(), 3),
    (hedgerow.RandomForestClassifier(12), 3),
    (hedgerow.ExtraTreesRegressor(5), 0),
    (hedgerow.BaggingClassifier(voting="hard", max_features=0.5), 3),
    (hedgerow.BaggingClassifier(hedgerow.C45Classifier(), 3), 2),
    (hedgerow.AdaBoostClassifier(), 2),
    (hedgerow.AdaBoostClassifier(hedgerow.DecisionTreeClassifier(max_depth=2, missing="surrogate"), n_estimators=6), 3),
    (hedgerow.GradientBoostingClassifier(n_estimators=8), 3),
    (hedgerow.GradientBoostingClassifier(n_estimators=8, loss="exponential", min_impurity_decrease=0.03), 2),
    (hedgerow.GradientBoostingRegressor(n_estimators=450, max_depth=2, loss="poisson"), 0),
    (hedgerow.LogisticRegression(), 2),
    (hedgerow.LogisticRegression(), 3),
    (hedgerow.LogisticRegression(), -2),
    (hedgerow.Lasso(0.01), -2),
    (hedgerow.LinearSVC(standardize=True), 3),
    (hedgerow.LinearSVR(standardize=True), 0),
    (hedgerow.SVC(kernel="linear", standardize=True), 4),
]
SQL_MODELS = [
    *SHAP_MODELS,
    (hedgerow.LogisticRegression(multi_class="ovr"), 3),
    (hedgerow.SVC(kernel="linear", standardize=True, probability=True), 4),
    (hedgerow.SVC(kernel="linear", standardize=True, break_ties=True), 4),
    (hedgerow.AdaBoostRegressor(n_estimators=12), 0),
    (hedgerow.AdaBoostClassifier(hedgerow.C45Classifier(), n_estimators=3), 3),
    (hedgerow.AdaBoostClassifier(hedgerow.LogisticRegression(), n_estimators=3), 2),
    (hedgerow.BaggingClassifier(hedgerow.LogisticRegression(categorical_features=["count"]), 3, max_features=0.6), 3),
    (hedgerow.BaggingClassifier(hedgerow.LinearSVC(standardize=True), 3), 2),
    (hedgerow.BaggingRegressor(hedgerow.Ridge(), 3), 0),
    (hedgerow.GradientBoostingClassifier(n_estimators=3, init=hedgerow.LogisticRegression()), 2),
]
ONNX_MODELS = [
    *SQL_MODELS,
    (hedgerow.SVC(), 2),
    (hedgerow.SVC(probability=True), 2),
    (hedgerow.SVC(kernel="poly", coef0=1, probability=True), 4),
    (hedgerow.SVC(kernel="sigmoid"), 3),
    (hedgerow.SVR(), 0),
    (hedgerow.SVR(epsilon=100), 0),
]


def format_test_id(value):
    """Return the test ID of a parameter `value`: its repr on one line."""
    return " ".join(repr(value).split())


@cache
def make_table(seed, n_rows=400):
    """Return a frame that has every column type and some missing values, and a continuous target."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n_rows, 8)) + 0.5 * rng.normal(size=(n_rows, 1))
    X = pd.DataFrame(
        {
            "plain": latent[:, 0],
            "q\"uo'te <$\\\n>": latent[:, 1].round(1) * 1e-3,
            "色泽": pd.Series(SPECIAL_STRINGS)[(latent[:, 2] * 2).astype(int) % len(SPECIAL_STRINGS)].to_numpy(),
            "many": np.char.add("n", (latent[:, 3] * 25).astype(int).astype(str)),
            "order": pd.Categorical.from_codes(np.digitize(latent[:, 4], [-0.5, 0.5]), ["low", "mid", "high"], True),
            "flag": pd.array(latent[:, 5] > 0, "boolean"),
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta((latent[:, 6] * 1e13).astype(int), "us"),
            "took": pd.to_timedelta((latent[:, 7] * 1e7).astype(int), "us"),
            "code": pd.Categorical(rng.integers(5, size=n_rows) * 10),
            "count": rng.integers(4, size=n_rows) * 1.0,
        }
    )
    code_parity = X["code"].cat.codes.to_numpy() % 2
    signal = latent.sum(axis=1) + latent[:, 0] * latent[:, 1] + code_parity + rng.normal(size=n_rows)
    missing_fractions = np.where(np.arange(X.shape[1]) % 3 > 0, 0.08, 0.0)
    return X.mask(rng.random(X.shape) < missing_fractions), signal


def fit_model(model, n_classes):
    """Return a clone of `model` fitted to a target with `n_classes`, and its training frame."""
    X, signal = make_table(0)
    if n_classes > 0:
        class_edges = np.quantile(signal, np.arange(1, n_classes) / n_classes)
        y = np.array(SPECIAL_STRINGS)[np.digitize(signal, class_edges)]
    elif n_classes == 0:
        y = np.abs(signal)
    else:
        y = np.column_stack([signal > 0, signal > 2]).astype(int)
    model = clone(model)
    if isinstance(model, hedgerow.ID3Classifier):
        X = X[["色泽", "many", "order", "flag"]].dropna()
        y = y[X.index]
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    return model.fit(X, y), X


def make_edge_case_rows(model, X):
    """Return new rows like `X`, with more missing values, unseen levels, and values at the thresholds of `model`."""
    rows = make_table(1)[0][X.columns].copy()
    rng = np.random.default_rng(2)
    rows["many"] = rows["many"].where(rng.random(len(rows)) < 0.9, "unseen")
    return pd.concat([rows.mask(rng.random(rows.shape) < 0.1), make_threshold_rows(model, X)], ignore_index=True)


def make_threshold_rows(model, X, max_splits=40):
    """For up to `max_splits` thresholds of `model`, move the nearest rows of `X` onto it and one ulp to each side."""
    additive_model = to_additive_model(model._model)
    splits = []
    if additive_model is not None:
        trees, _ = additive_model.outputs[0]
        splits = trees.nodes.tree.splits[1:]
        splits = splits[splits["column"] < X.shape[1]]  # the others are on derived features
    frames = [X[:0]]
    for split in splits[:: len(splits) // max_splits + 1]:
        name = X.columns[split["column"]]
        threshold = split["threshold"]
        if split["kind"] == THRESHOLD and X[name].dtype.kind in "if" and np.isfinite(threshold):
            nearest_rows = np.argsort((X[name] - threshold).abs().to_numpy())[:4]
            values = [np.nextafter(threshold, -np.inf), threshold, np.nextafter(threshold, np.inf)]
            frame = X.iloc[nearest_rows.repeat(len(values))].copy()
            frame[name] = np.tile(values, len(nearest_rows))
            frames.append(frame)
    return pd.concat(frames, ignore_index=True)
