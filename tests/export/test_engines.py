"""Exported SQL and ONNX models give the same results as `predict` when their engines run them."""

import contextlib
import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier

import hedgerow
from hedgerow.export import onnx_inputs, to_onnx, to_sql
from tests.export.engines import ENGINES, SQL_RUNNERS, TABLE_NAME, check_export, run_duckdb, run_onnx, run_sqlite
from tests.export.model_fixtures import (
    ONNX_MODELS,
    SQL_MODELS,
    fit_model,
    format_test_id,
    make_edge_case_rows,
    make_threshold_rows,
)
from tests.tree.test_references import CLASSIFICATION_TABLES, REGRESSION_TABLES, read_reference_case

CASES = [(engine, *case) for engine in ENGINES for case in (ONNX_MODELS if engine == "onnx" else SQL_MODELS)]


@pytest.mark.parametrize(("engine", "model", "n_classes"), CASES, ids=format_test_id)
def test_export_matches_predict_for_every_model_kind(engine, model, n_classes):
    model, X = fit_model(model, n_classes)
    check_export(engine, model, make_edge_case_rows(model, X))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", CLASSIFICATION_TABLES + REGRESSION_TABLES)
def test_export_matches_predict_on_reference_datasets(reference, engine, name):
    X, y, _ = read_reference_case(reference, name, "rpart")
    models = [
        hedgerow.DecisionTreeClassifier(missing="surrogate", max_depth=6),
        hedgerow.C45Classifier(),
        hedgerow.LogisticRegression(),
    ]
    if name in REGRESSION_TABLES:
        models = [
            hedgerow.RandomForestRegressor(5, random_state=0),
            hedgerow.GradientBoostingRegressor(n_estimators=20),
            hedgerow.Ridge(),
        ]
    for model in models:
        model.fit(X[len(X) // 5 :], y[len(X) // 5 :])
        check_export(engine, model, pd.concat([X[:: len(X) // 300 + 1], make_threshold_rows(model, X, 10)]))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["adult", "flights"])
@pytest.mark.slow
def test_export_matches_predict_on_large_datasets(datasets, engine, name):
    X = pd.read_parquet(datasets / f"{name}.parquet")[:6000]
    y = X.pop("target")
    models = [hedgerow.RandomForestClassifier(3), hedgerow.GradientBoostingClassifier(n_estimators=30)]
    for model in [*models, hedgerow.C45Classifier(min_branch_weight=20), hedgerow.LogisticRegression()]:
        model = model.set_params(random_state=0).fit(X[:5000], y[:5000])
        check_export(engine, model, pd.concat([X[5000:], make_threshold_rows(model, X)]))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("y", "min_depth"), [(np.arange(1500) % 2, 1400), (np.arange(2048.0), 11)], ids=["chain", "balanced"]
)
def test_deep_trees_stay_within_engine_limits(engine, y, min_depth):
    X = pd.DataFrame({"x": np.arange(len(y), dtype=y.dtype)})
    model = hedgerow.DecisionTreeRegressor().fit(X, y)
    assert model.get_depth() >= min_depth
    check_export(engine, model, X)


@pytest.mark.parametrize("engine", ENGINES)
def test_every_threshold_is_exact(engine):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(size=1500) * 10.0 ** rng.integers(-30, 30, 1500), rng.random(1500).round(6)])
    model = hedgerow.DecisionTreeRegressor().fit(pd.DataFrame({"x": x}), x.argsort().argsort())
    thresholds = model._model.trees[0].splits["threshold"]
    x_test = np.concatenate([np.nextafter(thresholds, -np.inf), thresholds, np.nextafter(thresholds, np.inf)])
    check_export(engine, model, pd.DataFrame({"x": x_test}))


@pytest.mark.parametrize("engine", ENGINES)
def test_time_zones_large_integer_levels_and_many_classes(engine):
    rng = np.random.default_rng(0)
    timestamps = pd.Timestamp("1969-12-31", tz="Asia/Shanghai") + pd.to_timedelta(rng.integers(10**11, size=600), "us")
    X = pd.DataFrame({"timestamp": timestamps.as_unit("ns"), "id": 2**60 + rng.integers(6, size=600)})
    model = hedgerow.DecisionTreeClassifier(categorical_features=["id"]).fit(X, rng.integers(130, size=600))
    check_export(engine, model, X)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model", [hedgerow.RandomForestClassifier(3), hedgerow.SVC(), hedgerow.LogisticRegression()])
def test_model_fitted_on_an_array_has_one_onnx_input(model, convert):
    X = np.random.default_rng(0).normal(size=(200, 30)).clip(1, None) - 1
    model = clone(model).fit(convert(X), X[:, :9].sum(axis=1) > 0.5)
    np.testing.assert_array_equal(run_onnx(model, {"X": X})["prediction"], model.predict(X))
    np.testing.assert_array_equal(onnx_inputs(model, convert(X))["X"], X)


@pytest.mark.parametrize(
    ("dtype", "values"), [("boolean", np.ones(20)), (pd.CategoricalDtype(["a"], True), np.full(20, "a", object))]
)
def test_onnx_kernel_ignores_a_column_that_was_empty_in_training(dtype, values):
    X = pd.DataFrame({"x": np.arange(20.0), "empty": pd.Series([None] * 20, dtype=dtype)})
    model = hedgerow.SVR().fit(X, X["x"])
    outputs = run_onnx(model, {"x": X["x"].to_numpy(), "empty": values})
    np.testing.assert_allclose(outputs["prediction"], model.predict(X))


def test_onnx_accepts_raw_columns(penguins):
    X, y = penguins
    model = hedgerow.RandomForestClassifier(9).fit(X, y)
    X = X.replace("Dream", "unseen")
    inputs = {
        name: X[name].to_numpy(float) if X[name].dtype.kind in "if" else X[name].fillna("").to_numpy(object)
        for name in X
    }
    np.testing.assert_allclose(run_onnx(model, inputs)["probabilities"], model.predict_proba(X))


def test_integer_levels_stored_as_text():
    X = pd.DataFrame({"code": pd.Categorical(np.arange(60) % 5)})
    y = np.arange(60) % 5 % 2
    model = hedgerow.DecisionTreeClassifier().fit(X, y)
    for engine in ("sqlite", "duckdb"):
        result = SQL_RUNNERS[engine](to_sql(model, TABLE_NAME, engine), X.astype(str))
        np.testing.assert_array_equal(result["prediction"], y)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("first_level", [123_456_789, 2**53 - 100])
def test_integer_levels_stored_as_floats(engine, first_level):
    X = pd.DataFrame({"code": [np.nan, *(first_level + np.arange(39) % 20)]})
    check_export(engine, hedgerow.DecisionTreeClassifier(categorical_features=["code"]).fit(X, np.arange(40) % 2), X)


def test_onnx_rejects_a_level_that_overflows_int64():
    with pytest.raises(ValueError, match="too large for ONNX"):
        to_onnx(hedgerow.DecisionTreeClassifier(categorical_features=[0]).fit(np.uint64([[1], [2**63]]), [0, 1]))


@pytest.mark.parametrize("engine", ENGINES)
def test_columns_named_true_and_false(engine):
    X = pd.DataFrame({"true": [0.0, 0, 1, 1], "False": [0.0, 1, 0, 1]})
    check_export(engine, hedgerow.DecisionTreeClassifier().fit(X, range(4)), X)


@pytest.mark.parametrize(("dialect", "driver"), [("sqlite", sqlite3), ("duckdb", duckdb)])
def test_column_collation_is_ignored(dialect, driver):
    model = hedgerow.DecisionTreeRegressor().fit(pd.DataFrame({"x": ["a", "A", "b", None]}), [0, 1, 2, 3])
    with contextlib.closing(driver.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (x TEXT COLLATE NOCASE)")
        database.execute("INSERT INTO t VALUES ('a'), ('A'), ('b'), ('B')")
        result = database.execute(to_sql(model, "t", dialect)).fetchall()
    assert result == [(0,), (1,), (2,), (3,)]


def test_non_numeric_text_is_a_missing_value():
    model = hedgerow.LinearRegression().fit(pd.DataFrame({"x": [1.0, 3.0]}), [1, 3])
    result = run_sqlite(to_sql(model, TABLE_NAME), pd.DataFrame({"x": ["5", "", "NA", 7]}))
    np.testing.assert_allclose(result["prediction"], [5, 2, 2, 7])
    result = run_duckdb(to_sql(model, TABLE_NAME, "duckdb"), pd.DataFrame({"x": ["NaN", "5"]}))
    np.testing.assert_allclose(result["prediction"], [2, 5])
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run_sqlite(to_sql(model, TABLE_NAME), pd.DataFrame({"other": [1]}))


@pytest.mark.parametrize(
    ("export", "model", "message"),
    [
        (lambda model: to_sql(model, "t"), hedgerow.SVC(), "use to_onnx"),
        (to_onnx, hedgerow.SVC(kernel=lambda a, b: a @ b.T), "callable kernel"),
        (to_onnx, hedgerow.SVC(kernel="precomputed"), "precomputed kernel"),
        (to_onnx, hedgerow.BaggingClassifier(KNeighborsClassifier(1)), "KNeighborsClassifier"),
        (lambda model: to_sql(model, "t", "oracle"), hedgerow.LogisticRegression(), "duckdb"),
        (lambda model: to_sql(model, "t", keep=["prediction"]), hedgerow.LogisticRegression(), "same name"),
    ],
)
def test_unsupported_exports_are_rejected_with_the_reason(export, model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        export(model.fit(np.eye(6), [0, 1] * 3))
