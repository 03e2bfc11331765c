"""Runs an exported model on an SQL engine or ONNX Runtime, and compares its predictions with the model's."""

import contextlib
import datetime as dt
import os
import sqlite3

import duckdb
import numpy as np
import onnx
import pandas as pd
import psycopg
import pyarrow as pa
import pytest

from hedgerow.export import onnx_inputs, to_onnx, to_sql
from tests.export import spark

DEFAULT_SQL_ENGINES = ["sqlite", "duckdb", "postgresql"]
OPTIONAL_SQL_ENGINES = ["spark"] if spark.IS_ENABLED else []
SQL_ENGINES = [*DEFAULT_SQL_ENGINES, *OPTIONAL_SQL_ENGINES]
ENGINES = [*SQL_ENGINES, "onnx"]
TABLE_NAME = 'my "table"'
KEY_COLUMN = "row number"
# By NumPy's dtype kind.
POSTGRESQL_TYPES = {"f": "float8", "i": "bigint", "u": "bigint", "b": "boolean", "M": "timestamp", "m": "interval"}


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


def to_python_rows(X):
    """Return the rows of the frame `X` as lists, with None for a missing value."""
    return X.astype(object).where(X.notna(), None).to_numpy().tolist()


def fetch_frame(cursor):
    return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])


def has_times_of_day(column):
    return any(isinstance(value, dt.time) for value in column.dropna()[:1])


def run_sqlite(query, X):
    X = X.copy()
    for name in X:
        if X[name].dtype.kind == "M" or has_times_of_day(X[name]):
            X[name] = X[name].astype(str).where(X[name].notna())
        elif X[name].dtype.kind == "m":
            X[name] = X[name].dt.total_seconds()
    table = quote_identifier(TABLE_NAME)
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE {table} ({', '.join(map(quote_identifier, X))})")
        database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * X.shape[1])})", to_python_rows(X))
        return fetch_frame(database.execute(query))


def run_duckdb(query, X):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.register("source", pa.Table.from_pandas(X, preserve_index=False))
        database.execute(f"CREATE TABLE {quote_identifier(TABLE_NAME)} AS FROM source")
        return fetch_frame(database.execute(query))


def get_postgresql_type(column):
    if has_times_of_day(column):
        return "time"
    dtype = column.dtype
    if dtype == "category":
        dtype = dtype.categories.dtype
    return "timestamptz" if getattr(dtype, "tz", None) else POSTGRESQL_TYPES.get(dtype.kind, "text")


def run_postgresql(query, X):
    if "HEDGEROW_TEST_POSTGRES" not in os.environ:
        pytest.skip("HEDGEROW_TEST_POSTGRES is not set")
    table = quote_identifier(TABLE_NAME)
    columns = [f"{quote_identifier(name)} {get_postgresql_type(column)}" for name, column in X.items()]
    with psycopg.connect(os.environ["HEDGEROW_TEST_POSTGRES"]) as database:
        database.execute(f"CREATE TEMP TABLE {table} ({', '.join(columns)})")
        with database.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in to_python_rows(X):
                copy.write_row(row)
        database.execute(f"ANALYZE {table}; SET jit = off")
        return fetch_frame(database.execute(query))


def run_spark(query, X):
    X = X.assign(**{name: X[name].astype(str).where(X[name].notna()) for name in X if has_times_of_day(X[name])})
    return spark.run_query(query, TABLE_NAME, pa.Table.from_pandas(X, preserve_index=False))


SQL_RUNNERS = {"sqlite": run_sqlite, "duckdb": run_duckdb, "postgresql": run_postgresql, "spark": run_spark}


def run_onnx(model, inputs):
    """Export `model`, and return its outputs for `inputs` by name."""
    onnx_model = to_onnx(model)
    onnx.checker.check_model(onnx_model)
    session = pytest.importorskip("onnxruntime").InferenceSession(onnx_model.SerializeToString())
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def run_export(engine, model, X):
    """Return the columns that `model`, exported to `engine`, predicts for `X`, and its probabilities."""
    if engine == "onnx":
        outputs = run_onnx(model, onnx_inputs(model, X))
        probabilities = outputs.get("probabilities")
    else:
        query = to_sql(model, TABLE_NAME, engine, keep=[KEY_COLUMN])
        frame = pd.DataFrame(X).add_prefix("x") if isinstance(X, np.ndarray) else X
        frame = frame.assign(**{KEY_COLUMN: range(len(X))})
        outputs = SQL_RUNNERS[engine](query, frame).sort_values(KEY_COLUMN)
        probabilities = outputs.filter(regex="^probability_").to_numpy(float)
    return np.column_stack([outputs[name] for name in outputs if name.startswith("prediction")]), probabilities


def check_export(engine, model, X):
    """Assert that `model`, exported to `engine`, has the same predictions and probabilities for `X`."""
    predictions, probabilities = run_export(engine, model, X)
    expected = model.predict(X)
    actual = predictions.reshape(expected.shape)
    if hasattr(model, "classes_"):
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected, rtol=1e-9, atol=1e-9)
    if hasattr(model, "predict_proba") and not isinstance(model.classes_, list):
        np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-8)
