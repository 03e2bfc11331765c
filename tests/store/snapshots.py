"""A snapshot is what a fitted estimator's public interface returns, as JSON data."""

import json
import math
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier, DummyRegressor

from hedgerow.pruning import PruningRecord

SAVED_DIRECTORY = Path(__file__).parent / "saved"
CHECKSUM_PATH = SAVED_DIRECTORY / "SHA256SUMS"

_TREE_ARRAYS = ("feature", "threshold", "n_node_samples", "weighted_n_node_samples", "impurity", "value", "split_score")


def get_training_rows(dataset):
    return {"X": dataset.X_train, "y": dataset.y_train, "sample_weight": dataset.sample_weight}


def summarize_members(model, _):
    """Return the member count, each member's seed and the last member's parameters."""
    members = list(model.estimators_.ravel() if isinstance(model.estimators_, np.ndarray) else model.estimators_)
    return {
        "count": len(members),
        "random_state": [getattr(member, "random_state", None) for member in members],
        "max_depth": [getattr(member, "max_depth", None) for member in members],
        "last": members[-1],
    }


def summarize_tree(model, _):
    tree = model.tree_
    arrays = {name: getattr(tree, name) for name in _TREE_ARRAYS}
    return arrays | {"parent": tree.parent, "root_surrogates": tree.surrogates(0)}


def predict_quantiles(model, dataset):
    training = {"X_train": dataset.X_train, "y_train": dataset.y_train, "sample_weight": dataset.sample_weight}
    return model.predict_quantiles(dataset.X_test, [0.1, 0.5, 0.9], **training if model.max_depth else {})


# Any other key of a snapshot is the name of an attribute.
GETTERS = {
    "estimator": lambda model, _: model,
    "origin": lambda model, _: dict(model._origin),
    "predict": lambda model, dataset: model.predict(dataset.X_test),
    "predict_proba": lambda model, dataset: model.predict_proba(dataset.X_test),
    "decision_function": lambda model, dataset: model.decision_function(dataset.X_test),
    "apply": lambda model, dataset: model.apply(dataset.X_test),
    "staged_predict": lambda model, dataset: next(model.staged_predict(dataset.X_test)),
    "predict_quantiles": predict_quantiles,
    "predict_interval": lambda model, dataset: model.predict_interval(dataset.X_test, 0.5),
    "oob_curve": lambda model, dataset: model.oob_curve(**get_training_rows(dataset)),
    "row_weights": lambda model, dataset: model.row_weights(n_rounds=1, **get_training_rows(dataset))[:8],
    "estimators_": summarize_members,
    "tree_": summarize_tree,
}


def compute_entry(model, dataset, key):
    """Return the entry `key` of the snapshot of `model`, which was fitted to `dataset`."""
    return encode_value(GETTERS[key](model, dataset) if key in GETTERS else getattr(model, key))


def encode_value(value):
    """Return `value` as JSON data. An array keeps its dtype and shape, and a float keeps 12 significant digits."""
    match value:
        case np.datetime64():
            return str(value)
        case np.generic():
            return encode_value(value.item())
        case None | bool() | int() | str():
            return value
        case float():
            return float(f"{value:.12g}") if np.isfinite(value) else repr(value)
        case np.ndarray():
            return {f"{value.dtype.name}{list(value.shape)}": [encode_value(item) for item in value.ravel()]}
        case list():
            return [encode_value(item) for item in value]
        case tuple():
            return {"tuple": encode_value(list(value))}
        case set():
            return {"set": encode_value(sorted(value))}
        case dict():
            return {key if isinstance(key, str) else repr(key): encode_value(item) for key, item in value.items()}
        case DummyClassifier():
            return encode_value(value.class_prior_)
        case DummyRegressor():
            return encode_value(value.constant_)
        case BaseEstimator():
            return {type(value).__name__: encode_value(value.get_params(deep=False))}
        case PruningRecord():
            names = ("chosen", "n_leaves_before", "n_leaves_after", "rule", "path", "decisions")
            return {name: encode_value(getattr(value, name)) for name in names}
        case np.random.RandomState():
            _, state, index, *_ = value.get_state()
            return {"RandomState": [int(state.sum(dtype=np.uint64)), int(index)]}
    return {"sparse": encode_value(value.toarray())} if sparse.issparse(value) else repr(value)


def find_differences(actual, expected, path=""):
    """Yield a message for each value of `expected` that `actual` lacks. `actual` may have additional keys."""
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() <= actual.keys():
        for key in expected:
            yield from find_differences(actual[key], expected[key], f"{path}/{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from find_differences(*pair, f"{path}/{index}")
    elif not is_close(actual, expected):
        yield f"{path}: expected {expected!r}, got {actual!r}"


def is_close(actual, expected):
    if type(actual) is not type(expected):
        return False
    if isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12)
    return actual == expected


def read_snapshot(model_path):
    return json.loads(model_path.with_suffix(".json").read_text("utf-8"))
