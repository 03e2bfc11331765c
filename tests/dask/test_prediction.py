"""`hedgerow.dask.predict` and `predict_proba`."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import is_classifier

import hedgerow as h
from hedgerow._registry import MODELS

CLASS_NAMES = [name for pair in MODELS.values() for name in pair if name]


@pytest.mark.parametrize("class_name", CLASS_NAMES)
def test_every_estimator_predicts_frame_lazily_with_its_index(class_name, penguins):
    X = penguins[0].dropna().assign(timestamp=pd.Timestamp("2024-01-01", tz="UTC"))
    if class_name == "ID3Classifier":
        X = X[["island", "sex"]]
    model = getattr(h, class_name)()
    if "n_estimators" in model.get_params():
        model.set_params(n_estimators=3)
    model.fit(X, penguins[1][X.index] if is_classifier(model) else X.index % 7 * 1.5)
    X_lazy = dd.from_pandas(X, npartitions=4)
    X_lazy = X_lazy[X_lazy["island"] == "Torgersen"]  # this leaves some partitions empty
    X = X[X["island"] == "Torgersen"]

    lazy_predictions = h.dask.predict(model, X_lazy)
    actual = lazy_predictions.compute(scheduler="sync")
    assert lazy_predictions.dtype == actual.dtype
    assert actual.to_dict() == dict(zip(X.index, model.predict(X), strict=True))
    if hasattr(model, "predict_proba"):
        expected = pd.DataFrame(model.predict_proba(X), X.index, model.classes_)
        pd.testing.assert_frame_equal(h.dask.predict_proba(model, X_lazy).compute(scheduler="sync"), expected)


def test_dense_and_sparse_arrays_match_local_predictions(client):
    X = np.random.default_rng(0).normal(size=(50, 4))
    X_dense = da.from_array(X, ((20, 0, 30), 3))
    X_sparse = X_dense.rechunk({1: -1}).map_blocks(sparse.csr_array)
    classifier = h.LogisticRegression().fit(X, X.argmax(axis=1))
    multi_output = h.RandomForestRegressor(2).fit(X, X[:, :3])
    for X_lazy in (X_dense, X_sparse):
        for model, method_name in [(classifier, "predict"), (classifier, "predict_proba"), (multi_output, "predict")]:
            actual = getattr(h.dask, method_name)(model, X_lazy)
            expected = getattr(model, method_name)(X)
            assert actual.shape == expected.shape
            assert actual.dtype == expected.dtype
            np.testing.assert_allclose(actual.compute(), expected)


def test_invalid_value_raises_only_on_compute_and_names_partition_and_column(penguins):
    X, y = penguins
    model = h.DecisionTreeClassifier().fit(X, y)
    X_infinite = X.assign(year=np.where(X.index == 200, np.inf, 1))
    lazy_predictions = h.dask.predict(model, dd.from_pandas(X_infinite, npartitions=2))
    with pytest.raises(ValueError, match="In partition 1: Column 'year' contains infinity in row 28"):
        lazy_predictions.compute(scheduler="sync")


def test_unfitted_estimator_raises_immediately():
    with pytest.raises(ValueError, match="not fitted"):
        h.dask.predict(h.Ridge(), da.ones((3, 3)))


def test_string_labels_can_be_written_to_parquet(penguins, tmp_path):
    X, y = penguins
    model = h.DecisionTreeClassifier().fit(X, y)
    with dask.config.set(scheduler="sync"):
        h.dask.predict(model, dd.from_pandas(X, npartitions=3)).to_frame().to_parquet(tmp_path / "predictions")
    assert pd.read_parquet(tmp_path / "predictions")["prediction"].tolist() == model.predict(X).tolist()
