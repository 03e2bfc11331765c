"""Exports of models with derived features, vector leaves and times of day agree with `predict`."""

import datetime as dt
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import hedgerow
from hedgerow._table.tables import to_dense
from hedgerow.export import to_onnx
from hedgerow.tree._format import THRESHOLD
from tests.derived_tables import ALL_KINDS, get_derived_kinds, make_derived_table, make_labels
from tests.export.engines import ENGINES, check_export
from tests.export.model_fixtures import format_test_id

# Each estimator has its class count, which is 0 for regression.
MODELS = [
    (hedgerow.DecisionTreeRegressor(derived_features=ALL_KINDS, missing="surrogate", max_depth=4), 0),
    (hedgerow.C45Classifier(derived_features=ALL_KINDS, max_depth=3), 2),
    (hedgerow.RandomForestClassifier(3, derived_features=ALL_KINDS), 3),
    (hedgerow.GradientBoostingRegressor(n_estimators=10, derived_features=ALL_KINDS), 0),
    (hedgerow.LogisticRegression(derived_features=ALL_KINDS), 2),
    (hedgerow.LinearSVR(derived_features=ALL_KINDS, standardize=True), 0),
    (hedgerow.BaggingRegressor(n_estimators=3, max_features=6, derived_features=ALL_KINDS), 0),
    (hedgerow.AdaBoostClassifier(n_estimators=8, derived_features=ALL_KINDS), 2),
]
EDGE_TEXTS = [
    "",
    " ",
    "?",
    "GREAT",
    "great!AWFUL",
    "ungreat",
    "unseen",
    "这个很好吃abc",
    "été",
    "%",
    "\\",
    "'",
    "a\r\nb",
]
# In UTC: daylight-saving changes in New York and on Lord Howe Island, leap days, and the limits of years and the epoch.
EDGE_DATES = [
    *("2021-03-14 07:00", "2021-11-07 06:00", "1966-04-24 07:00", "2021-04-03 15:00", "2021-10-02 15:30"),
    *("2024-02-29", "2024-03-01", "2000-02-29", "1900-03-01", "2100-03-01", "1968-02-29 05:00", "1904-02-29"),
    *("1970-01-01", "2025-01-01", "2023-01-01 05:00", "2024-12-31 18:30"),
]


def make_edge_dates():
    """Return each of EDGE_DATES, the microsecond before it, and a missing value."""
    dates = pd.to_datetime([*EDGE_DATES, None], format="ISO8601", utc=True).as_unit("us")
    return dates.append(dates - pd.Timedelta(1, "us"))


@cache
def make_new_rows():
    """Return unseen rows with edge cases in their texts, dates, levels and divisors, and some training rows."""
    rows = make_derived_table(1, 100)[0].copy()
    dates = make_edge_dates().tz_convert(rows["sold"].dt.tz)
    rows.loc[: len(EDGE_TEXTS) - 1, "review"] = EDGE_TEXTS
    rows.loc[: len(dates) - 1, "sold"] = dates
    rows.loc[40:45, "shop"] = "unseen"
    rows.loc[44:50, ["price", "area"]] = [[0, 0], [1, 0], [0, 1], [-1, -0.0], [1e9, 1e-9], [np.nan, 0], [0, np.nan]]
    rows.loc[50:51, "opens"] = [dt.time.min, dt.time.max]
    return pd.concat([rows, make_derived_table()[0][:30]], ignore_index=True)


@cache
def fit_model(model, class_count):
    X, y = make_derived_table()
    model = clone(model)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    return model.fit(X, make_labels(y, class_count))


def build_exact_value_probe(model, X):
    """Return a copy of the regression forest `model` whose predictions change if a derived value of `X` does at all.

    Each numeric derived feature gets stumps at each of its values and at the float just below.
    """
    fitted = model._model
    schema = fitted.schema
    values = to_dense(schema.encode(X)[0])
    stump = hedgerow.DecisionTreeRegressor().fit([[0], [1]], [0, 1])._model.trees[0]
    trees = []
    for column in range(schema.inputs.n_columns, schema.n_columns):
        if not schema.n_levels[column]:
            distinct_values = np.unique(values[~np.isnan(values[:, column]), column])
            for threshold in np.append(distinct_values, np.nextafter(distinct_values, -np.inf)):
                splits = stump.splits.copy()
                splits[["column", "kind", "threshold"]] = column, THRESHOLD, threshold
                trees.append(replace(stump, splits=splits))
    probe = clone(model)
    probe._fitted = replace(fitted, trees=trees)
    return probe


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("model", "class_count"), MODELS, ids=format_test_id)
def test_export_with_every_kind_matches_predict(model, class_count, engine):
    model = fit_model(model, class_count)
    assert get_derived_kinds(model) == set(ALL_KINDS)
    check_export(engine, model, make_new_rows())


@pytest.mark.parametrize("engine", ENGINES)
def test_derived_values_are_bitwise_equal(engine):
    model = fit_model(hedgerow.RandomForestRegressor(1, derived_features=ALL_KINDS), 0)
    rows = make_new_rows()[44:56]
    check_export(engine, build_exact_value_probe(model, rows), rows)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("time_zone", [None, "America/New_York", "Australia/Lord_Howe", "+05:30"])
def test_calendar_parts_match_at_transitions(time_zone, engine):
    X, y = make_derived_table()
    training_rows = pd.DataFrame({"start": X["sold"].dt.tz_convert(time_zone)})
    model = hedgerow.Ridge(derived_features=["calendar"]).fit(training_rows, y)
    assert len(model.derived_features_["name"]) == 5
    check_export(engine, model, pd.DataFrame({"start": make_edge_dates().tz_convert(time_zone)}))


@pytest.mark.parametrize("engine", ENGINES)
def test_days_between_dates_match_predict(engine):
    X, _ = make_derived_table()
    dates = pd.DataFrame({"start": X["sold"], "end": X["sold"].sample(frac=1, random_state=0).array}).dropna()
    model = hedgerow.DecisionTreeRegressor(derived_features=["calendar"], max_depth=4)
    model.fit(dates, (dates["end"] - dates["start"]).dt.days)
    assert "days(end - start)" in model.derived_features_["name"]
    check_export(engine, model, dates)


@pytest.mark.parametrize("engine", ENGINES)
def test_multi_output_booster_matches_predict(engine):
    X, y = make_derived_table()
    model = hedgerow.GradientBoostingRegressor(n_estimators=3).fit(X[["price", "area"]], np.column_stack([y, -y]))
    check_export(engine, model, make_new_rows())


@pytest.mark.parametrize("engine", ENGINES)
def test_vector_leaves_match_predict(engine):
    model = fit_model(hedgerow.GradientBoostingClassifier(preset="fast", learning_rate=0.7, max_depth=2), 5)
    assert model._model.value_width == 5
    check_export(engine, model, make_new_rows())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "model",
    [
        hedgerow.BaggingRegressor(hedgerow.Ridge(derived_features=ALL_KINDS), 2, max_features=6),
        hedgerow.GradientBoostingRegressor(
            n_estimators=2, derived_features=["arithmetic"], init=hedgerow.Ridge(derived_features="auto")
        ),
    ],
    ids=format_test_id,
)
def test_nested_estimators_derive_their_own_features(model, engine):
    model = fit_model(model, 0)
    nested = [model.init_] if hasattr(model, "init") else model.estimators_
    assert any("text" in get_derived_kinds(estimator) for estimator in nested)
    check_export(engine, model, make_new_rows())


def test_kernel_svm_matches_predict_in_onnx():
    check_export("onnx", fit_model(hedgerow.SVR(derived_features=ALL_KINDS, standardize=True), 0), make_new_rows())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("model_class", [hedgerow.DecisionTreeRegressor, hedgerow.Ridge])
def test_numeric_array_model_has_one_input(model_class, engine):
    X = np.random.default_rng(0).integers(-4, 8, size=(200, 3)).astype(float)
    y = X[:, 0] / (np.abs(X[:, 1]) + 1) + X[:, 2]
    X[::17, 1] = np.nan
    model = model_class(derived_features=["arithmetic", "linear"]).fit(X, y)
    assert get_derived_kinds(model) == {"arithmetic", "linear"}
    assert [item.name for item in to_onnx(model).graph.input] == ["X"]
    check_export(engine, model, X)
