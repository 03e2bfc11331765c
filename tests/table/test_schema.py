"""Schema inference and encoding give the same table from every container."""

import datetime as dt
from decimal import Decimal

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import hedgerow
from hedgerow._table.containers import permute_column, take_container_rows
from hedgerow._table.schema import Schema
from hedgerow._table.tables import to_dense

COLUMNS = {
    "number": [1.5, None, -2.0],
    "integer": [3, 1, None],
    "text": ["b", None, "B"],
    "boolean": [True, None, False],
    "date": [dt.date(1970, 1, 2), dt.date(1969, 12, 31), None],
    "datetime": [dt.datetime(1970, 1, 1, 0, 0, 1, 250_000), None, dt.datetime(2024, 5, 6, 7, 8, 9, 123_000)],
    "duration": [None, dt.timedelta(minutes=1), dt.timedelta(milliseconds=-500)],
}
ENCODED = [
    [1.5, 3, 1, 1, 86400, 1.25, np.nan],
    [np.nan, 1, np.nan, np.nan, -86400, np.nan, 60],
    [-2, np.nan, 0, 0, np.nan, 1714979289.123, -0.5],
]
CONTAINERS = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "objects": lambda columns: np.array(list(columns.values()), object).T,
    "lists": lambda columns: list(map(list, zip(*columns.values(), strict=True))),
}


def infer_and_encode(X_train, X, **options):
    """Return `X` as a dense array, encoded by the schema of `X_train`."""
    schema, _ = Schema.infer(X_train, **options)
    table, _ = schema.encode(X)
    return to_dense(table)


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_table(container):
    schema, table = Schema.infer(CONTAINERS[container](COLUMNS))
    np.testing.assert_array_equal(to_dense(table), ENCODED)
    kinds = [schema.get_column(index).kind for index in range(7)]
    assert kinds == ["number", "number", "category", "boolean", "date", "date", "duration"]
    for other in CONTAINERS.values():
        np.testing.assert_array_equal(to_dense(schema.encode(other(COLUMNS))[0]), ENCODED)
        for row in range(3):  # in a single row, a missing value has an arbitrary type
            single_row = other({name: values[row : row + 1] for name, values in COLUMNS.items()})
            np.testing.assert_array_equal(to_dense(schema.encode(single_row)[0]), ENCODED[row : row + 1])


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i1", "u8", object])
@pytest.mark.parametrize("order", "CF")
def test_any_numeric_array_gives_the_same_model_and_is_not_modified(dtype, order):
    X = np.random.default_rng(0).integers(100, size=(200, 6))
    strided = np.array(X, dtype, order=order)[::2, ::2]
    strided.flags.writeable = False
    actual = hedgerow.DecisionTreeRegressor().fit(strided, X[::2, 1])
    expected = hedgerow.DecisionTreeRegressor().fit(X[::2, ::2] * 1.0, X[::2, 1])
    assert actual._model.trees[0].splits.tobytes() == expected._model.trees[0].splits.tobytes()
    np.testing.assert_array_equal(actual.predict(strided), X[::2, 1])


def test_numbers_in_a_list_with_text_stay_numbers():
    assert Schema.infer([[10, "a"], [9, "b"]])[0].categorical_indices == [1]


def test_a_masked_value_is_missing():
    np.testing.assert_array_equal(to_dense(Schema.infer(np.ma.masked_equal([[1, -9]], -9))[1]), [[1, np.nan]])


def test_levels_are_sorted_by_code_point_unless_they_have_an_order():
    levels = ["z", "é", "A", "unused"]
    values = ["é", "z", "A"]
    frame = pd.DataFrame({"unordered": pd.Categorical(values, levels), "ordered": pd.Categorical(values, levels, True)})
    for X in (
        frame,
        pa.table(frame),
        pl.DataFrame({"unordered": values, "ordered": pl.Series(values, dtype=pl.Enum(levels))}),
    ):
        schema = Schema.infer(X)[0]
        assert [column.levels for column in schema.column_specs.values()] == [("A", "z", "é"), tuple(levels)]
        assert schema.categorical_indices == [0]


@pytest.mark.parametrize("selection", [["zip"], "zip", [1], [False, True], np.array([1])])
def test_numbers_can_be_categories(selection):
    X = pd.DataFrame({"age": [1, 2, 3], "zip": [100, 20, 100]})
    new_rows = pd.DataFrame({"age": [1, 2, 3], "zip": [20.0, 21.0, np.nan]})
    np.testing.assert_array_equal(
        infer_and_encode(X, new_rows, categorical_features=selection)[:, 1], [0, np.nan, np.nan]
    )
    assert Schema.infer(X, selection)[0] == Schema.infer(X.astype({"zip": "category"}))[0]


def test_an_instant_is_the_same_in_any_time_zone():
    in_paris = pd.DataFrame({"when": pd.to_datetime(["2024-06-01 12:00"]).tz_localize("Europe/Paris")})
    in_tokyo = pl.DataFrame(in_paris).with_columns(pl.col("when").dt.convert_time_zone("Asia/Tokyo"))
    assert (
        infer_and_encode(in_paris, in_tokyo)
        == infer_and_encode(in_paris, pa.table(in_paris))
        == dt.datetime(2024, 6, 1, 10, tzinfo=dt.UTC).timestamp()
    )
    with pytest.raises(TypeError, match="contained dates with a time zone"):
        infer_and_encode(in_paris, in_paris.assign(when=in_paris["when"].dt.tz_localize(None)))


def test_integer_column_names_are_matched_by_name():
    X = pd.DataFrame([[1.0, 2.0]])
    assert infer_and_encode(X, X[[1, 0]]).tolist() == [[1, 2]]
    assert not hasattr(hedgerow.DecisionTreeClassifier().fit(X, [0]), "feature_names_in_")


def test_matching_by_position_issues_a_warning():
    X = pd.DataFrame({"a": [0, 1]})
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        hedgerow.DecisionTreeClassifier().fit(X, [0, 1]).predict(X.to_numpy())
    with pytest.warns(UserWarning, match="fitted without feature names"):
        hedgerow.DecisionTreeClassifier().fit(X.to_numpy(), [0, 1]).predict(X)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [0, -np.inf]}), ValueError, "'b' contains infinity in row 1"),
        (pd.DataFrame({"a": [1, np.inf]}), ValueError, "'a' contains infinity in row 1"),
        (sparse.csc_array([[0, 0], [0, np.inf]]), ValueError, "Column 1 contains infinity in row 1"),
        (np.append(np.zeros(2**20), [np.nan, np.inf])[:, None], ValueError, "infinity in row 1048577"),
        (pd.DataFrame({"a": [1, 2, "three"]}), TypeError, "'a' mixes.*row 2 contains 'three'"),
        (pd.DataFrame({"a": [None, [1]]}), TypeError, "'a' contains a list in row 1"),
        (pl.DataFrame({"a": [[1], [2]]}), TypeError, "'a' contains List"),
        (pa.table({"a": [b"x"]}), TypeError, "'a' contains a bytes in row 0"),
        (pd.DataFrame({"a": [1j]}), TypeError, "'a' contains a complex"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "named 'a'"),
        (pa.table([[1], [2]], ["a", "a"]), ValueError, "named 'a'"),
        (pd.DataFrame({"a": []}), ValueError, "0 sample"),
        (pl.LazyFrame({"a": [1]}), TypeError, "Collect"),
        (pd.Series([1, 2]), ValueError, "Reshape"),
    ],
)
def test_invalid_features_are_rejected_with_their_column_and_row(X, error, message):
    with pytest.raises(error, match=message):
        Schema.infer(X)


@pytest.mark.parametrize(
    ("training_values", "new_values"), [(["1", "2"], [1, 2]), ([1, 2], ["1", "2"]), ([dt.date.min], ["2024-01-01"])]
)
def test_a_column_that_changed_type_is_rejected(training_values, new_values):
    with pytest.raises(TypeError, match=r"'a' contains .* but it contained"):
        infer_and_encode(pd.DataFrame({"a": training_values}), pd.DataFrame({"a": new_values}))


@pytest.mark.parametrize("values", [["b", "a"], [10, 2], [dt.datetime(2021, 1, 1), dt.datetime(2020, 1, 1)]])
@pytest.mark.parametrize("ordered", [False, True])
def test_arrow_dictionaries_keep_their_values(values, ordered):
    frame = pd.DataFrame({"a": pd.Categorical([*values, None], values, ordered)})
    for other in (pa.table(frame), pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)):
        assert Schema.infer(other)[0] == Schema.infer(frame)[0]
        np.testing.assert_array_equal(infer_and_encode(frame, other), infer_and_encode(frame, frame))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["a", "b"])])
def test_a_polars_frame_and_its_arrow_table_give_the_same_codes(dtype):
    frame = pl.DataFrame({"a": pl.Series(["b", None, "a"], dtype=dtype)})
    np.testing.assert_array_equal(infer_and_encode(frame, pa.table(frame)), [[1], [np.nan], [0]])


@pytest.mark.parametrize("container", ["pandas objects", "polars", "arrow", "objects"])
def test_large_integers_stay_distinct_as_levels(container):
    X = CONTAINERS[container]({"id": [2**60 + 2, None, 2**60 + 1]})
    np.testing.assert_array_equal(infer_and_encode(X, X, categorical_features=[0]), [[1], [np.nan], [0]])
    np.testing.assert_array_equal(infer_and_encode(X, X), [[2.0**60], [np.nan], [2.0**60]])


def test_a_text_column_that_was_empty_at_fit_has_only_unknown_levels():
    assert np.isnan(infer_and_encode(pd.DataFrame({"a": pd.Series([None], dtype="str")}), pd.DataFrame({"a": ["x"]})))


def test_a_model_of_booleans_predicts_sparse_rows():
    model = hedgerow.DecisionTreeClassifier().fit(np.eye(4) > 0, range(4))
    assert model.predict(sparse.eye_array(4)).tolist() == [0, 1, 2, 3]


def test_a_masked_date_is_missing():
    dates = np.ma.array(np.array([[10**9, 5]], "M8[ns]"), mask=[[False, True]])
    np.testing.assert_array_equal(to_dense(Schema.infer(dates)[1]), [[1, np.nan]])


def test_numeric_and_object_arrays_give_the_same_codes():
    """The numeric array goes through NumericOrdinalEncoder, and the object array is read column by column."""
    rng = np.random.default_rng(0)
    schema = Schema.infer(rng.choice([-3, 0.5, 2, 7, np.nan], (40, 4)), [0, 3])[0]
    new_rows = rng.choice([-4, -3, 0.5, 1, 2, 7, 9, np.nan], (60, 4))
    actual, _ = schema.encode(new_rows)
    expected, _ = schema.encode(new_rows.astype(object))
    assert type(actual) is not type(expected)
    np.testing.assert_array_equal(to_dense(actual), to_dense(expected))


def make_arrow_backed_frame(container, array):
    if container == "arrow":
        return pa.table({"a": array})
    return pd.DataFrame({"a": pd.arrays.ArrowExtensionArray(array)})


@pytest.mark.parametrize("container", ["arrow", "pandas"])
@pytest.mark.parametrize(
    "arrow_type", [pa.decimal32(5, 2), pa.decimal64(12, 4), pa.decimal128(38, 9), pa.decimal256(50, 2)]
)
def test_a_decimal_is_the_nearest_float(container, arrow_type):
    X = make_arrow_backed_frame(container, pa.array([*(Decimal(n) / 100 for n in range(-999, 999)), None], arrow_type))
    np.testing.assert_array_equal(infer_and_encode(X, X)[:, 0], [*(np.arange(-999, 999) / 100), np.nan])


@pytest.mark.parametrize(
    "X",
    [
        pa.table({"a": pa.array([2**64 - 1, None, 2**64 - 2], pa.uint64())}),
        pa.table({"a": pa.array([10**30 + 1, None, 10**30], pa.decimal128(38))}),
        pd.DataFrame({"a": [Decimal(10**30 + 1), None, Decimal(10**30)]}),
        pl.DataFrame({"a": pl.Series([2**100 + 1, None, 2**100], dtype=getattr(pl, "UInt128", pl.Int128))}),
        pl.DataFrame({"a": pl.Series(["b", None, "a"], dtype=pl.Object)}),
    ],
)
def test_codes_of_unusual_types_stay_distinct(X):
    np.testing.assert_array_equal(infer_and_encode(X, X, categorical_features=[0]), [[1], [np.nan], [0]])


def test_int128_labels_are_accepted():
    assert hedgerow.DecisionTreeClassifier().fit([[0], [1]], pl.Series([2, 1], dtype=pl.Int128)).classes_.tolist() == [
        1,
        2,
    ]


@pytest.mark.parametrize("container", ["arrow", "pandas"])
def test_an_unsupported_arrow_type_is_rejected(container):
    with pytest.raises(TypeError, match=r"'a' contains extension<arrow\.uuid>"):
        Schema.infer(make_arrow_backed_frame(container, pa.array([bytes(16)], pa.uuid())))


def test_an_ordered_dictionary_may_contain_duplicates_and_nulls():
    X = pa.table({"a": pa.DictionaryArray.from_arrays([0, 1, 2, 3], ["z", None, "a", "z"], ordered=True)})
    assert Schema.infer(X)[0].get_column(0).levels == ("z", "a")
    np.testing.assert_array_equal(infer_and_encode(X, X)[:, 0], [0, np.nan, 1, 0])


def test_a_dateutil_time_zone_is_converted_to_utc():
    X = pd.DataFrame({"a": [dt.datetime(1970, 1, 1, 3, tzinfo=dateutil.tz.tzoffset(None, 7200))]})
    assert infer_and_encode(X, X) == 3600


def test_rows_can_be_taken_from_string_views():
    X = pa.table({"a": pa.array(["x", "y"], pa.string_view())})
    rows = np.array([1, 0])
    for actual in (
        take_container_rows(X, rows)["a"],
        take_container_rows(X["a"], rows),
        permute_column(X, 0, rows)["a"],
    ):
        assert actual.to_pylist() == ["y", "x"]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_arrow_matches_many_levels_like_a_dict_lookup(dtype):
    names = [f"shop {index}" for index in range(3000)]
    schema = Schema.infer(pd.DataFrame({"shop": names}))[0]
    new_rows = pd.DataFrame({"shop": [*names[::-2], None, "unseen"]}).astype(dtype)
    expected = [schema.get_column(0).code_by_level.get(name, np.nan) for name in new_rows["shop"]]
    for frame in (new_rows, pl.from_pandas(new_rows), pa.Table.from_pandas(new_rows)):
        np.testing.assert_array_equal(to_dense(schema.encode(frame)[0])[:, 0], expected)
    with pytest.raises(TypeError, match="mixes types"):
        schema.encode(pd.DataFrame({"shop": [*names, 7]}))


def test_a_categorical_is_matched_by_level_in_any_order_and_keeps_missing_values():
    names = sorted(f"shop {index}" for index in range(1500))
    schema = Schema.infer(pd.DataFrame({"shop": pd.Categorical(names[::-1])}))[0]
    for categories in (names, names[::-1]):
        new_rows = pd.DataFrame({"shop": pd.Categorical([*names[::3], None], categories)})
        for frame in (new_rows, pa.Table.from_pandas(new_rows)):
            np.testing.assert_array_equal(to_dense(schema.encode(frame)[0])[:, 0], [*range(0, 1500, 3), np.nan])
