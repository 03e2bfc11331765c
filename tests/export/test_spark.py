"""What is particular to Spark SQL. With HEDGEROW_TEST_SPARK set, the other export tests run on Spark too."""

import contextlib
import re

import numpy as np
import pandas as pd
import pytest

import hedgerow
from hedgerow.export import to_sql
from tests.conftest import ROOT
from tests.export import spark
from tests.export.engines import check_export
from tests.export.model_fixtures import SPECIAL_STRINGS

requires_spark = pytest.mark.skipif(not spark.IS_ENABLED, reason="HEDGEROW_TEST_SPARK is not set")
LEVELS = [
    *SPECIAL_STRINGS,
    "${spark.master}",
    "a`b",
    "\\u0041",
    "\\%",
    "-- /* ;",
    ":name ?",
    "a\0b",
    "😀",
    "a",
    "A",
    "a ",
]


@contextlib.contextmanager
def override_settings(settings):
    configuration = spark.get_session().conf
    previous_settings = {name: configuration.get(name) for name in settings}
    try:
        for name, value in settings.items():
            configuration.set(name, value)
        yield
    finally:
        for name, value in previous_settings.items():
            configuration.set(name, value)


def test_a_name_that_spark_would_substitute_is_rejected():
    model = hedgerow.DecisionTreeRegressor().fit(pd.DataFrame({"${spark.master}": [0, 1]}), [0, 1])
    with pytest.raises(ValueError, match="substitute a variable"):
        to_sql(model, "t", "spark")


@requires_spark
@pytest.mark.parametrize("is_legacy", [False, True])
def test_levels_and_names_stay_text(is_legacy):
    X = pd.DataFrame({"a`b.c 'd' \\ {e}": LEVELS})
    model = hedgerow.DecisionTreeRegressor().fit(X, np.arange(len(X)))
    assert len(set(model.predict(X))) == len(LEVELS)
    with override_settings({"spark.sql.parser.escapedStringLiterals": is_legacy}):
        check_export("spark", model, X)


@requires_spark
@pytest.mark.parametrize("is_ansi", [True, False])
def test_a_division_by_zero_is_a_missing_value(is_ansi):
    values = np.random.default_rng(0).integers(1, 9, size=(200, 2)).astype(float)
    X = pd.DataFrame(values, columns=["price", "area"])
    model = hedgerow.Ridge(derived_features=["arithmetic"]).fit(X, X["price"] / X["area"])
    assert any("/" in name for name in model.derived_features_["name"])
    rows = pd.DataFrame({"price": [1, 0, 0, -1, np.nan, 4], "area": [0, 0, 1, -0.0, 0, 2]})
    with override_settings({"spark.sql.ansi.enabled": is_ansi}):
        check_export("spark", model, rows)


@requires_spark
def test_column_types_and_collations_are_converted():
    X = pd.DataFrame(
        {
            "name": ["a", "A", "b", None],
            "amount": [1.25, np.nan, np.nan, 4],
            "day": pd.to_datetime(["2021-03-14", "1969-12-31", "2021-11-07", None]),
            "code": pd.Categorical([0, 1, 2, 3]),
        }
    )
    model = hedgerow.Ridge().fit(X, [1, 5, 2, 9])
    spark.get_session().sql(
        "SELECT name COLLATE UTF8_LCASE AS name, amount, day, code FROM VALUES "
        "('a', '1.25', DATE '2021-03-14', 0BD), ('A', 'NaN', DATE '1969-12-31', 1BD), "
        "('b', 'NA', DATE '2021-11-07', 2BD), ('B', '4', NULL, 3BD) AS rows(name, amount, day, code)"
    ).createOrReplaceTempView("typed")
    result = spark.get_session().sql(to_sql(model, "typed", "spark")).collect()
    np.testing.assert_allclose([row.prediction for row in result], model.predict(X))


@requires_spark
def test_a_sum_of_thousands_of_trees_stays_within_the_stack():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"])
    model = hedgerow.GradientBoostingRegressor(n_estimators=2000, max_depth=1, learning_rate=0.01)
    check_export("spark", model.fit(X, X["a"] + X["b"]), X)


@requires_spark
def test_the_spark_guide_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    spark.get_session()  # the guide's getOrCreate returns this session
    variables = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "spark.md").read_text("utf-8"), re.DOTALL):
        exec(code, variables)
    predictions = [row.prediction for row in sorted(variables["scores"].collect())]
    assert predictions == variables["model"].predict(variables["X"]).tolist()
