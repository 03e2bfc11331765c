"""Compares the coefficient table with statsmodels."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import hedgerow as h
from hedgerow.explain import coefficients

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"age": RNG.uniform(18, 80, 500), "income": RNG.normal(5e4, 2e4, 500), "job": RNG.choice([*"abc"], 500)}
)
Y = 0.05 * X["age"] - X["income"] / 3e4 + (X["job"] == "c") + 2 * RNG.normal(size=500)
STATSMODELS_TERMS = {
    "(intercept)": "Intercept",
    "age": "age",
    "income": "income",
    "job=a": "job[T.a]",
    "job=c": "job[T.c]",
}


@pytest.mark.parametrize("family", ["ols", "logit", "mnlogit"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_table_matches_statsmodels(family, is_weighted):
    y = {"ols": Y, "logit": (Y > 1).astype(int), "mnlogit": np.digitize(Y, [0, 2])}[family]
    weights = np.arange(500) % 3 if is_weighted else np.ones(500, int)
    model = h.LinearRegression() if family == "ols" else h.LogisticRegression(C=math.inf)
    actual = coefficients(model.fit(X, y, weights), X, y, weights, reference={"job": "b"}, level=0.9)

    frame = X.assign(y=y, job=pd.Categorical(X["job"], [*"bac"]))
    repeated_frame = frame.loc[X.index.repeat(weights)].reset_index(drop=True)
    fit_params = {} if family == "ols" else {"disp": 0}
    expected = getattr(smf, family)("y ~ age + income + job", repeated_frame).fit(**fit_params)

    assert actual["term"].tolist()[:5] == list(STATSMODELS_TERMS)
    assert actual.reference == {"job": "b"}
    terms = list(STATSMODELS_TERMS.values())
    attribute_by_column = {
        "estimate": "params",
        "standard_error": "bse",
        "t" if family == "ols" else "z": "tvalues",
        "p_value": "pvalues",
    }
    for column, attribute in attribute_by_column.items():
        np.testing.assert_allclose(actual[column], np.ravel(getattr(expected, attribute).loc[terms].T), rtol=1e-7)
    np.testing.assert_allclose(
        [actual.log_likelihood, actual.aic, actual.bic], [expected.llf, expected.aic, expected.bic]
    )
    if family != "mnlogit":
        np.testing.assert_allclose(np.c_[actual["low"], actual["high"]], expected.conf_int(0.1).loc[terms], rtol=1e-6)
    assert "AIC" in repr(actual)


def test_without_an_intercept_the_first_categorical_column_keeps_every_level():
    actual = coefficients(h.LinearRegression(fit_intercept=False).fit(X, Y), X, Y)
    expected = smf.ols("y ~ age + income + job - 1", X.assign(y=Y)).fit()
    np.testing.assert_allclose(actual["standard_error"], expected.bse.iloc[[3, 4, 0, 1, 2]])
    assert actual.reference == {}


def test_aliased_terms_are_listed_and_do_not_change_the_other_estimates():
    def compute_table(features):
        return coefficients(h.LogisticRegression(C=math.inf).fit(features, Y > 1), features, Y > 1)

    actual = compute_table(X.assign(months=12 * X["age"], one=0.1, is_c=X["job"] == "c"))
    expected = compute_table(X)
    assert actual.aliased == ["months", "one", "is_c"]
    np.testing.assert_allclose(actual["p_value"], [*expected["p_value"], np.nan, np.nan, np.nan])
    np.testing.assert_allclose(actual["odds_ratio"][:5], np.exp(expected["estimate"]))


@pytest.mark.parametrize("model", [h.LogisticRegression(), h.Ridge(), h.LinearRegression(positive=True)], ids=repr)
def test_a_penalized_fit_has_estimates_but_no_p_values(model):
    table = coefficients(model.fit(X, Y > 1), X, Y > 1)
    assert "p_value" not in table
    assert table.aic is None
    assert "To get them, fit" in repr(table)
    design_matrix = np.column_stack([np.ones(500), X["age"], X["income"], X["job"] == "b", X["job"] == "c"])
    expected = getattr(model, "decision_function", model.predict)(X)
    np.testing.assert_allclose(design_matrix @ table["estimate"], expected, atol=1e-9)


def test_other_rows_and_unknown_levels_are_rejected():
    model = h.LinearRegression().fit(X, Y)
    with pytest.raises(ValueError, match="that it was fitted to"):
        coefficients(model, X[:250], Y[:250])
    with pytest.raises(ValueError, match="not a level"):
        coefficients(model, X, Y, reference={"job": "z"})


def test_other_classes_are_rejected():
    y = np.digitize(Y, [0, 2])
    model = h.LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="same classes"):
        coefficients(model, X, np.minimum(y, 1))
    with pytest.raises(ValueError, match="same classes"):
        coefficients(model, X, np.eye(3)[y])
    with pytest.raises(ValueError, match="class 3"):
        coefficients(model, X, y + 1)
