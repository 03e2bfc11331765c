"""Prediction from a dict, a list of dicts or a dict of lists. The equivalent frame is the oracle."""

import collections
import datetime as dt
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import hedgerow
from hedgerow._table.iso_8601 import parse_duration
from hedgerow._table.schema import Schema
from hedgerow._table.tables import MatrixTable, to_dense

ROW_COUNT = 300


def make_frame(seed):
    rng = np.random.default_rng(seed)
    seconds = pd.to_timedelta(rng.integers(-(10**8), 10**8, ROW_COUNT), "s")
    words = rng.choice(["late", "broken", "thanks", *(f"item{index}" for index in range(20))], (ROW_COUNT, 6))
    frame = pd.DataFrame(
        {
            "amount": rng.normal(size=ROW_COUNT).round(3),
            "count": rng.integers(9, size=ROW_COUNT),
            "zip": rng.integers(5 + seed, size=ROW_COUNT),
            "city": rng.choice(["Oslo", "Lima", f"City {seed}"], ROW_COUNT),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], ROW_COUNT), ["S", "M", "L"], ordered=True),
            "is_new": rng.random(ROW_COUNT) < 0.5,
            "day": (pd.Timestamp("2020-01-01") + seconds).normalize(),
            "moment": pd.Timestamp("2020-01-01", tz="Europe/Paris") + seconds,
            "wait": seconds,
            "opening": (pd.Timestamp("2020-01-01") + seconds).time,
            "note": list(map(" ".join, words)),
            "empty": np.nan if seed == 0 else "text",
            "exposure": rng.integers(1, 5, ROW_COUNT) / 2,
        }
    )
    for name in ["amount", "city", "size", "day", "moment", "wait", "opening", "note"]:
        frame[name] = frame[name].mask(rng.random(ROW_COUNT) < 0.1)
    return frame


def to_json_rows(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso"))


def to_columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


TRAINING = make_frame(0)
Y = 1.0 + (TRAINING["day"].dt.day_of_week > 4) + 3 * TRAINING["note"].str.contains("broken") + TRAINING["zip"] % 2
FRAME = make_frame(1).head(12)
ROWS = to_json_rows(FRAME)
SCHEMA = Schema.infer(TRAINING, ["zip"])[0]


def encode_rows(X, schema=SCHEMA):
    return to_dense(schema.encode(X)[0])


@pytest.mark.parametrize(
    "estimator",
    [
        hedgerow.GradientBoostingRegressor(n_estimators=20, loss="poisson", exposure_column="exposure"),
        hedgerow.HistGradientBoostingClassifier(max_iter=10, categorical_features=["zip"]),
        hedgerow.RandomForestRegressor(5),
        hedgerow.C45Classifier(),
        hedgerow.Ridge(derived_features="auto", standardize=True),
        hedgerow.SVC(),
        hedgerow.BaggingRegressor(hedgerow.Ridge(standardize=True), 3, max_features=0.8),
        hedgerow.AdaBoostClassifier(n_estimators=3),
        hedgerow.BlendRegressor([("forest", hedgerow.ExtraTreesRegressor(3)), ("ridge", hedgerow.Ridge())]),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_form_predicts_as_the_frame_does(estimator):
    model = estimator.fit(TRAINING, Y.astype(int))
    predict = getattr(model, "decision_function", None) or getattr(model, "predict_proba", model.predict)
    expected = predict(FRAME)
    assert len(np.unique(expected)) > 1
    for actual in (predict(ROWS), predict(to_columns(ROWS)), np.concatenate(list(map(predict, ROWS)))):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(ROWS), model.predict(ROWS))


def test_derived_features_and_explanations_read_a_dict():
    model = hedgerow.GradientBoostingRegressor(n_estimators=20, offset_column="exposure").fit(TRAINING, Y)
    schema = model._model.schema
    assert set(model.derived_features_["kind"]) == {"calendar", "text"}
    np.testing.assert_array_equal(encode_rows(ROWS, schema), encode_rows(FRAME, schema))
    np.testing.assert_array_equal([encode_rows(row, schema)[0] for row in ROWS], encode_rows(FRAME, schema))
    expected_values = hedgerow.explain.shap_values(model, FRAME).values
    np.testing.assert_array_equal(hedgerow.explain.shap_values(model, ROWS).values, expected_values)
    assert repr(hedgerow.explain.reasons(model, ROWS[0])) == repr(hedgerow.explain.reasons(model, FRAME.head(1)))
    with pytest.raises(ValueError, match="offset_column 'exposure' is missing in row 0"):
        model.predict(ROWS[0] | {"exposure": None})


@pytest.mark.parametrize(
    "X",
    [
        FRAME.to_dict("records"),
        FRAME.to_dict("list"),
        FRAME.to_dict("series"),
        tuple(map(collections.OrderedDict, ROWS)),
        to_columns(ROWS) | {"count": FRAME["count"].to_numpy(), "city": tuple(FRAME["city"])},
        [row | {"count": Decimal(row["count"]), "zip": np.int8(row["zip"])} for row in ROWS],
        [{"tags": ["a"], "user": {}} | dict(reversed(row.items())) for row in ROWS],
    ],
    ids=["objects", "object lists", "series", "other mappings", "arrays", "other numbers", "extra keys"],
)
def test_other_python_values_are_read_as_in_a_frame(X):
    np.testing.assert_array_equal(encode_rows(X), encode_rows(FRAME))


def format_duration(duration):
    return f"P{duration.days}DT{duration.seconds}.{duration.microseconds:06}S"


OFFSETS = st.integers(-720, 720).map(lambda minutes: dt.timezone(dt.timedelta(minutes=minutes)))
NUMBERS = st.floats(allow_infinity=False) | st.integers(-(2**70), 2**70) | st.booleans()
VALUES = {
    "amount": NUMBERS,
    "zip": st.integers(-1, 6) | st.sampled_from([1.0, 1.5, True]),
    "city": st.sampled_from(["Oslo", "oslo", ""]),
    "is_new": st.booleans() | st.integers(0, 2),
    "day": st.dates() | st.datetimes(),
    "moment": st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2200, 1, 1), timezones=OFFSETS),
    "wait": st.timedeltas(dt.timedelta(-(10**5)), dt.timedelta(10**5)),
    "opening": st.times(),
    "empty": st.floats() | st.text(max_size=2),
}


@settings(max_examples=60)
@given(st.fixed_dictionaries({name: values | st.none() for name, values in VALUES.items()}))
def test_json_values_are_encoded_bitwise_as_the_objects_in_a_frame(values):
    formatters = {dt.timedelta: format_duration} | {kind: kind.isoformat for kind in (dt.date, dt.datetime, dt.time)}
    json_values = {name: formatters.get(type(value), lambda same: same)(value) for name, value in values.items()}
    table, _ = SCHEMA.encode(ROWS[0] | json_values)
    assert isinstance(table, MatrixTable)  # the column reader would give a ColumnTable
    columns = {name: pd.Series([value], dtype=None if name == "empty" else object) for name, value in values.items()}
    np.testing.assert_array_equal(table.matrix, encode_rows(FRAME.head(1).assign(**columns)))


@pytest.mark.parametrize(
    ("text", "hours"), [("PT1H30M", 1.5), ("P1W", 168), ("-P1DT1H", -25), ("P-1DT23H0M0S", -1), ("PT1800.0S", 0.5)]
)
def test_iso_durations(text, hours):
    assert parse_duration(text) == dt.timedelta(hours=hours)


@pytest.mark.parametrize(
    ("changes", "error_class", "message"),
    [
        ({"amount": "1.5"}, TypeError, "'amount' contains text"),
        ({"amount": float("inf")}, ValueError, "'amount' contains infinity in row 0"),
        ({"amount": 10**400}, ValueError, "'amount' contains an integer that is too large"),
        ({"amount": {"value": 1}}, TypeError, "'amount' contains a dict in row 0"),
        ({"amount": [1.5]}, TypeError, "list for 'amount', but a single value for 'count'"),
        ({"zip": "1"}, TypeError, "'zip' contains text"),
        ({"city": 7}, TypeError, "'city' contains numbers"),
        ({"is_new": "true"}, TypeError, "'is_new' contains text"),
        ({"day": "31/03/2026"}, ValueError, "'day' contains '31/03/2026' in row 0, which is not an ISO 8601 date"),
        ({"day": 1_700_000_000_000}, TypeError, "'day' contains numbers"),
        ({"day": "2026-03-31T00:00Z"}, TypeError, "'day' contains dates with a time zone"),
        ({"moment": "2026-03-31"}, TypeError, "but it contained dates with a time zone"),
        ({"opening": "9 am"}, ValueError, "not an ISO 8601 time of day"),
        *(({"wait": text}, ValueError, "not an ISO 8601 duration") for text in ("P1M", "P", "PT", "P9999999999D")),
    ],
)
def test_an_invalid_value_is_named(changes, error_class, message):
    with pytest.raises(error_class, match=message):
        SCHEMA.encode(ROWS[0] | changes)


@pytest.mark.parametrize(
    ("X", "error_class", "message"),
    [
        ({}, ValueError, "lacks 13 column"),
        ([], ValueError, "X is empty"),
        ({name: [] for name in ROWS[0]}, ValueError, "0 sample"),
        (collections.defaultdict(float, {"amount": 1.0}), ValueError, "lacks 12 column.*'count'"),
        ([ROWS[0], {"amount": 1.0}], ValueError, "Row 1 of X lacks the key 'count'"),
        ([ROWS[0], list(ROWS[0].values())], TypeError, "row 1 is a list"),
        ([ROWS[0], ROWS[0] | {"count": [1]}], TypeError, "'count' contains a list in row 1"),
        (to_columns(ROWS) | {"city": ["Oslo"]}, ValueError, "'city' has 1 value.*has 12"),
        (FRAME.to_dict("series") | {"city": FRAME["city"][::-1]}, ValueError, "same index labels in different orders"),
    ],
)
def test_an_invalid_structure_is_named(X, error_class, message):
    with pytest.raises(error_class, match=message):
        SCHEMA.encode(X)


def test_a_model_matches_keys_only_if_it_has_column_names():
    X = TRAINING[["count", "exposure"]].to_numpy()
    unnamed = hedgerow.DecisionTreeRegressor().fit(X, Y)
    with pytest.raises(TypeError, match="fitted without column names"):
        unnamed.predict({"a": X[0, 0], "b": X[0, 1]})
    assert unnamed.predict(sparse.dok_array(X[:1])) == unnamed.predict(X[:1])
    numbered = hedgerow.DecisionTreeRegressor().fit(pd.DataFrame(X), Y)
    assert numbered.predict({1: X[0, 1], 0: X[0, 0]}) == unnamed.predict(X[:1])


@pytest.mark.parametrize("X", [ROWS, to_columns(ROWS)], ids=["rows", "columns"])
def test_fit_asks_for_a_frame(X):
    with pytest.raises(TypeError, match=r"only in prediction.*pandas\.DataFrame"):
        hedgerow.DecisionTreeRegressor().fit(X, Y[:12])
