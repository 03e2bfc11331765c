"""A column with only missing values in training accepts any type at prediction."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone

import hedgerow
from hedgerow._table.schema import Schema
from hedgerow._table.tables import to_dense

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"]).assign(note=np.nan)
Y = (X["a"] > 0).to_numpy()
PREDICTION_VALUES = ["late", pd.Timestamp("2020-01-01"), True, 1e6, np.inf, [1, "mixed", {}] * 20]
MODELS = [
    hedgerow.DecisionTreeClassifier(),
    hedgerow.C45Classifier(),
    hedgerow.RandomForestClassifier(3),
    hedgerow.AdaBoostClassifier(),
    hedgerow.GradientBoostingClassifier(n_estimators=3),
    hedgerow.LogisticRegression(),
    hedgerow.LinearSVC(),
    hedgerow.SVC(),
    hedgerow.BaggingClassifier(hedgerow.LogisticRegression(), 2),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_family_ignores_the_column_after_a_save(model, tmp_path):
    fitted = clone(model).fit(X, Y)
    hedgerow.save(fitted, tmp_path / "model")
    loaded = hedgerow.load(tmp_path / "model")
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    for value in PREDICTION_VALUES:
        np.testing.assert_allclose(getattr(loaded, method)(X.assign(note=value)), getattr(fitted, method)(X))


@pytest.mark.parametrize("dtype", ["float32", "object", "str", "Int64", "boolean", "M8[s]", "category"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, lambda frame: frame.to_numpy(object)])
def test_any_empty_column_reads_text_and_dates_as_missing(dtype, convert):
    schema = Schema.infer(convert(X.assign(note=pd.Series([None] * 60, dtype=dtype))))[0]
    assert schema.empty_columns == (2,)
    for value in PREDICTION_VALUES[:3]:
        np.testing.assert_array_equal(to_dense(schema.encode(convert(X.assign(note=value)))[0]), X)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_kernel_svm_ignores_numbers_in_the_column(convert):
    model = hedgerow.SVC().fit(convert(X.to_numpy()), Y)
    expected = model.decision_function(convert(X.to_numpy()))
    for value in (0, 50, np.inf):
        np.testing.assert_allclose(model.decision_function(convert(X.assign(note=value).to_numpy())), expected)
    with pytest.raises(ValueError, match="Column 1 contains infinity"):
        model.predict(convert(X.assign(b=np.inf).to_numpy()))


@pytest.mark.parametrize("row", [0, 1, 31, 59])
def test_one_training_value_fixes_the_column_type(row):
    frame = X.copy()
    frame.loc[row, "note"] = 1
    with pytest.raises(TypeError, match="'note' contains text"):
        Schema.infer(frame)[0].encode(X.assign(note="late"))


def test_a_warm_start_can_use_the_column_once_it_has_numbers():
    model = hedgerow.RandomForestClassifier(1, warm_start=True, random_state=0).fit(X, Y)
    model.set_params(n_estimators=9).fit(X.assign(note=Y * 1.0), Y)
    assert model.feature_importances_[2] > 0
