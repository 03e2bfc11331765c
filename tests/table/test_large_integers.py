"""Category codes and class labels beyond 2**53 stay distinct in every container."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hedgerow
from hedgerow._table.containers import to_single_row
from hedgerow._table.schema import Schema
from hedgerow._table.tables import to_dense


def make_table(container, codes):
    """Return a table whose first column contains `codes`, of which the last is None."""
    dtype = "uint64" if codes[0] >= 2**63 else "int64"
    nullable = pd.array(codes, "UInt64" if dtype == "uint64" else "Int64")
    fractions = [0.5] * len(codes)
    arrow = pa.array(codes, dtype)
    filled = np.array([*codes[:-1], 0], dtype)
    return {
        "masked": lambda: np.ma.array(filled[:, None], mask=[code is None for code in codes]),
        "list": lambda: [[np.nan if code is None else code, 0.5] for code in codes],
        "tuples of scalars": lambda: (*((code, 0.5) for code in filled[:-1]), (np.nan, 0.5)),
        "objects": lambda: np.array([codes, fractions], object).T,
        "pandas": lambda: pd.DataFrame({"a": nullable, "b": fractions}),
        "pandas category": lambda: pd.DataFrame({"a": pd.Series(nullable).astype("category"), "b": fractions}),
        "pandas arrow": lambda: pd.DataFrame({"a": pd.array(arrow, pd.ArrowDtype(arrow.type)), "b": fractions}),
        "polars": lambda: pl.DataFrame({"a": pl.Series(arrow), "b": fractions}),
        "arrow": lambda: pa.table({"a": arrow, "b": fractions}),
        "arrow dictionary": lambda: pa.table({"a": arrow.dictionary_encode(), "b": fractions}),
        "arrow batch": lambda: pa.record_batch({"a": arrow, "b": fractions}),
    }[container]()


CONTAINERS = [
    "masked",
    "list",
    "tuples of scalars",
    "objects",
    "pandas",
    "pandas category",
    "pandas arrow",
    "polars",
    "arrow",
    "arrow dictionary",
    "arrow batch",
]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("first_code", [2**53 - 1, -(2**60), 2**64 - 9])
def test_codes_stay_distinct_at_fit_and_predict(container, first_code):
    schema, table = Schema.infer(make_table(container, [first_code + 2, first_code, first_code + 1, None]), [0])
    assert schema.get_column(0).levels == (first_code, first_code + 1, first_code + 2)
    np.testing.assert_array_equal(to_dense(table)[:, 0], [2, 0, 1, np.nan])
    new_rows = make_table(container, [first_code + 1, first_code + 3, first_code + 2, None])
    np.testing.assert_array_equal(to_dense(schema.encode(new_rows)[0])[:, 0], [1, np.nan, 2, np.nan])
    complete_rows = new_rows[:3] if container != "arrow dictionary" else new_rows.slice(0, 3)
    np.testing.assert_array_equal(to_dense(schema.encode(complete_rows)[0])[:, 0], [1, np.nan, 2])


@pytest.mark.parametrize("first_code", [2**60, 2**64 - 9, 2**70])
def test_a_single_row_keeps_its_code(first_code):
    schema = Schema.infer(pd.DataFrame({"a": [first_code, first_code + 1], "b": 0.5}), ["a"])[0]
    for row in ({"a": first_code + 1, "b": 0.5}, [first_code + 1, 0.5]):
        assert to_dense(schema.encode(to_single_row(row))[0]).tolist() == [[1, 0.5]]


@pytest.mark.parametrize(
    "y",
    [
        np.ma.array([2**60, 2**60 + 1, 5], mask=False),
        [2**63, 2**63 + 1, -1],
        [2**60, 2**60 + 1, 5.0],
        np.array([np.uint64(2**63 + 1), np.int64(5), np.int64(-1)], object),
        pd.Series([2**64 - 1, 2**64 - 2, 5], dtype="UInt64"),
        pd.array([2**64 - 1, 2**64 - 2, 5], dtype="UInt64"),
        pa.array([2**64 - 1, 2**64 - 2, 5], pa.uint64()),
    ],
)
def test_class_labels_stay_distinct(y):
    X = [[0], [1], [2]]
    expected = [int(label) for label in (y.to_pylist() if isinstance(y, pa.Array) else y)]
    model = hedgerow.DecisionTreeClassifier().fit(X, y)
    assert [int(label) for label in model.predict(X)] == expected
    assert model.score([[1], [0], [2]], y) == pytest.approx(1 / 3)
