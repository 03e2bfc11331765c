"""Calendar features against pandas, and what the models learn from them."""

import datetime as dt
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hedgerow import DecisionTreeRegressor, GradientBoostingRegressor, RandomForestRegressor, Ridge, export
from tests.features.helpers import compute_features, list_feature_names

PANDAS_PARTS = {"hour": "hour", "weekday": "day_of_week", "day": "day", "month": "month", "day_of_year": "day_of_year"}


def draw_dates(seed, first_year, last_year, count=3000):
    bounds = [pd.Timestamp(year, 1, 1).timestamp() for year in (first_year, last_year)]
    return pd.Series(np.random.default_rng(seed).integers(*bounds, count).astype("M8[s]"))


def fit_tree(X):
    return DecisionTreeRegressor(max_depth=1, derived_features=["calendar"]).fit(X, np.arange(len(X)))


def check_parts(dates):
    X = pd.DataFrame({"date": dates})
    features = compute_features(fit_tree(X), X)
    for part, attribute in PANDAS_PARTS.items():
        np.testing.assert_array_equal(features[f"{part}(date)"], getattr(X["date"].dt, attribute), part)


def test_parts_equal_those_of_pandas_across_centuries():
    boundaries = [f"{year}-{day}" for year in (1600, 1900, 1969, 2000, 2024, 2100) for day in ("01-01", "03-01")]
    midnights = pd.Series(np.array(boundaries, "M8[us]"))
    just_before = midnights - pd.Timedelta(milliseconds=1)
    check_parts(pd.concat([draw_dates(0, 1500, 2500), midnights, just_before, pd.Series([pd.NaT])], ignore_index=True))


@pytest.mark.parametrize(
    "zone",
    ["Europe/Paris", "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu", "UTC", "dateutil/Europe/London"],
)
def test_parts_are_in_the_time_zone_of_the_column(zone):
    every_half_hour = pd.Series(pd.date_range("2018-01-01", "2019-01-01", freq="30min", unit="s"))
    check_parts(pd.concat([draw_dates(1, 1975, 2036), every_half_hour]).dt.tz_localize("UTC").dt.tz_convert(zone))


@pytest.mark.parametrize("names", [(), ("CET",), ("Local time",)])
def test_a_fixed_offset_is_a_time_zone_whatever_its_name(names):
    zone = dt.timezone(-dt.timedelta(hours=3, minutes=30), *names)
    check_parts(draw_dates(2, 2000, 2030).dt.tz_localize("UTC").dt.tz_convert(zone))


def test_every_container_gives_the_same_local_parts():
    X = pd.DataFrame({"date": draw_dates(3, 2020, 2024, 200).dt.as_unit("us").dt.tz_localize("UTC")})
    X["date"] = X["date"].dt.tz_convert(zoneinfo.ZoneInfo("Asia/Tokyo"))
    expected = compute_features(fit_tree(X), X)
    for container in (pl.from_pandas(X), pa.Table.from_pandas(X), X.astype(object)):
        pd.testing.assert_frame_equal(compute_features(fit_tree(container), container), expected)
    # The same instants in another zone get the parts of the zone that the model was fitted in.
    pd.testing.assert_frame_equal(
        compute_features(fit_tree(X), X.assign(date=X["date"].dt.tz_convert("UTC"))), expected
    )


def test_only_parts_that_vary_are_derived():
    mondays = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=4, freq="7D")})
    assert list_feature_names(fit_tree(mondays)) == ["day(date)", "day_of_year(date)"]


def test_days_between_two_dates_are_learned():
    ordered = draw_dates(4, 2020, 2024, 500)
    delays = np.random.default_rng(4).uniform(0, 10, 500)
    X = pd.DataFrame({"ordered": ordered, "shipped": ordered + pd.to_timedelta(delays, "D")})
    model = DecisionTreeRegressor(max_depth=1, derived_features="auto").fit(X, delays > 4)
    assert "days(shipped - ordered) <= " in export.to_text(model)
    assert model.score(X, delays > 4) == 1
    np.testing.assert_allclose(model.feature_importances_, [0.5, 0.5])


@pytest.mark.parametrize(
    "model",
    [RandomForestRegressor(10), GradientBoostingRegressor(n_estimators=60), Ridge(derived_features="auto")],
    ids=lambda model: type(model).__name__,
)
def test_a_weekly_pattern_is_forecast(model):
    dates = pd.Series(pd.date_range("2023-01-01", periods=1500, freq="5h"))
    y = 3.0 * (dates.dt.day_of_week >= 5) + 2.0 * dates.dt.hour.between(8, 17)
    X = dates.to_frame("date")
    assert model.fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) > 0.95
    assert model.n_features_in_ == 1
    assert model.set_params(derived_features=None).fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) < 0.1


def test_times_of_day_are_seconds_since_midnight():
    times = [dt.time(0, 0), dt.time(13, 45, 30, 500_000), None, dt.time(23, 59, 59)]
    for X in (pd.DataFrame({"t": times}), pl.DataFrame({"t": times}), pa.table({"t": times})):
        np.testing.assert_array_equal(compute_features(fit_tree(X), X)["t"], [0, 49_530.5, np.nan, 86_399])
    assert list_feature_names(Ridge(derived_features="auto").fit(X, np.arange(4))) == ["hour(t)"]
    with pytest.raises(TypeError, match="contained times of day"):
        fit_tree(X).predict(pd.DataFrame({"t": [1.5]}))
