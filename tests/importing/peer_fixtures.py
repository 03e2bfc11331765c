"""Tables that every peer library accepts, and the comparison of an imported model with its source."""

import numpy as np
import pandas as pd
import pytest

import hedgerow

LIGHTGBM_PARAMETERS = {"n_estimators": 5, "num_leaves": 8, "min_child_samples": 5, "min_data_per_group": 5}
LIGHTGBM_PARAMETERS |= {"verbose": -1, "n_jobs": 1, "random_state": 0}
XGBOOST_PARAMETERS = {"n_estimators": 5, "max_depth": 3, "enable_categorical": True, "n_jobs": 1}
NUMERIC_COLUMNS = ["unit price", "count", "complete"]
# A scikit-learn forest with categorical columns issues this warning in its own `fit`.
IGNORE_FOREST_WARNING = pytest.mark.filterwarnings("ignore:X does not have valid feature names:UserWarning:sklearn")


def make_frame(seed=0, row_count=400):
    """Return a frame of numeric and categorical columns, most with missing values, and a positive target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "unit price": rng.normal(size=row_count),
            "city": pd.Categorical.from_codes(rng.integers(4, size=row_count), ["Oslo", "北京", "it's", "Bern"]),
            "count": rng.integers(-2, 3, size=row_count) * 0.1,
            "store": pd.Categorical.from_codes(rng.zipf(1.2, row_count) % 70, np.arange(70, 0, -1) * 10),
            "complete": rng.normal(size=row_count),
        }
    )
    signal = X["unit price"] * X["complete"] + 5 * X["count"] + X["city"].cat.codes % 2 + X["store"].cat.codes % 3
    is_missing = (rng.random(X.shape) < 0.1) & (X.columns != "complete")
    return X.mask(is_missing), np.exp((signal + is_missing @ [1, -2, 1, 2, 0]).to_numpy() / 3)


def make_target(y, class_count):
    """Return `y` as indices of `class_count` classes of equal size, or unchanged if that is 0."""
    return pd.qcut(y, class_count, labels=False) if class_count else y


def make_boundary_rows(model, X):
    """Return rows of the frame `X`, with numbers at and next to each threshold of the imported `model`."""
    splits = np.concatenate([tree.splits for tree in model._model.trees])
    frames = [X]
    for column, name in enumerate(X.columns):
        thresholds = np.unique(splits["threshold"][splits["column"] == column])
        thresholds = thresholds[np.abs(thresholds) < 1e30]
        if X[name].dtype == float and len(thresholds):
            neighbors = [np.nextafter(thresholds, -np.inf), np.nextafter(thresholds, np.inf), np.float32(thresholds)]
            values = np.tile(np.concatenate([thresholds, *neighbors, [0.0]]), 4)
            frames.append(X.sample(len(values), replace=True, random_state=0).assign(**{name: values}))
    return pd.concat(frames, ignore_index=True)


def assert_same_predictions(model, source, X, tolerance=1e-12):
    """Assert that the imported `model` and its `source` agree on `X`, to within the relative `tolerance`."""
    if not hasattr(source, "predict_proba"):
        np.testing.assert_allclose(model.predict(X), source.predict(X), rtol=tolerance, atol=tolerance)
        return
    np.testing.assert_allclose(np.hstack(model.predict_proba(X)), np.hstack(source.predict_proba(X)), atol=tolerance)
    np.testing.assert_array_equal(model.predict(X), source.predict(X))


def check_import(source, X, tolerance=1e-12):
    """Import the fitted `source`, compare it on boundary rows made from the frame `X`, and return the result."""
    model = hedgerow.import_model(source)
    assert_same_predictions(model, source, make_boundary_rows(model, X), tolerance)
    return model
