"""Compares the tables of generalized linear models, and every model's robust standard errors, with statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse

import hedgerow as h
from hedgerow.explain import coefficients
from hedgerow.linear_model import _covariance
from tests.linear_model.glm_data import CLUSTERS, DESIGN, EXPOSURE, FEATURES, MEANS, ROW_COUNT, WEIGHTS, draw_target

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning", "ignore:::statsmodels")

LOG = sm.families.links.Log()
IDENTITY = sm.families.links.Identity()
FAMILIES = {
    "poisson": (h.PoissonRegressor(), sm.families.Poisson()),
    "gamma": (h.GammaRegressor(), sm.families.Gamma(LOG)),
    "tweedie": (h.TweedieRegressor(power=1.5), sm.families.Tweedie(LOG, 1.5)),
    "quasi-poisson": (h.TweedieRegressor(power=1), sm.families.Tweedie(LOG, 1)),
    "inverse gaussian": (h.TweedieRegressor(power=3), sm.families.InverseGaussian(LOG)),
    "power 2.5": (h.TweedieRegressor(power=2.5), sm.families.Tweedie(LOG, 2.5)),
    "normal": (h.TweedieRegressor(), sm.families.Gaussian()),
    "log normal mean": (h.TweedieRegressor(link="log"), sm.families.Gaussian(LOG)),
    "identity gamma": (h.TweedieRegressor(power=2, link="identity"), sm.families.Gamma(IDENTITY)),
}
REPEATED_ROWS = np.arange(ROW_COUNT).repeat(WEIGHTS)
Y = draw_target(2)


def make_covariance_arguments(cov_type, rows):
    """Return the arguments for `cov_type` of hedgerow on all rows, and of statsmodels on `rows`."""
    if cov_type != "cluster":
        return {"cov_type": cov_type}, {"cov_type": cov_type}
    labels = np.char.add("customer ", CLUSTERS.astype(str))
    return {"groups": labels}, {"cov_type": "cluster", "cov_kwds": {"groups": CLUSTERS[rows]}}


def check_table(actual, expected):
    for column, attribute in {"estimate": "params", "standard_error": "bse"}.items():
        np.testing.assert_allclose(actual[column], getattr(expected, attribute).T.ravel(), rtol=1e-6)
    np.testing.assert_allclose(actual["p_value"], expected.pvalues.T.ravel(), rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
@pytest.mark.parametrize("weight_type", ["frequency", "variance"])
def test_a_generalized_linear_table_matches_statsmodels(name, cov_type, weight_type):
    model, family = FAMILIES[name]
    has_exposure = family.link is not IDENTITY and name != "normal"
    exposure = EXPOSURE if has_exposure else np.ones(ROW_COUNT)
    y = draw_target(model.power, MEANS * exposure)
    X = FEATURES.assign(years=exposure) if has_exposure else FEATURES
    model.set_params(alpha=0, exposure_column="years" if has_exposure else None).fit(X, y, WEIGHTS)
    rows = REPEATED_ROWS if weight_type == "frequency" else np.flatnonzero(WEIGHTS)
    arguments, reference_arguments = make_covariance_arguments(cov_type, rows)

    actual = coefficients(model, X, y, WEIGHTS, weight_type=weight_type, **arguments)

    var_weights = None if weight_type == "frequency" else WEIGHTS[rows]
    reference = sm.GLM(y[rows], DESIGN[rows], family, offset=np.log(exposure[rows]), var_weights=var_weights)
    expected = reference.fit(tol=1e-13, tol_criterion="params", **reference_arguments)
    check_table(actual, expected)
    np.testing.assert_allclose(np.c_[actual["low"], actual["high"]], expected.conf_int(), atol=1e-6)
    assert actual.cov_type == cov_type
    assert actual.deviance == pytest.approx(expected.deviance)
    assert actual.null_deviance == pytest.approx(expected.null_deviance)
    assert actual.dispersion == pytest.approx(expected.pearson_chi2 / expected.df_resid)
    if name in ("quasi-poisson", "power 2.5"):
        assert actual.aic is None
    elif name != "normal" or weight_type == "frequency":  # statsmodels' concentrated likelihood is checked as WLS
        assert [actual.aic, actual.bic] == pytest.approx([expected.aic, expected.bic_llf])
    if has_exposure:
        np.testing.assert_allclose(actual["rate_ratio"], np.exp(expected.params), rtol=1e-6)
    else:
        assert "rate_ratio" not in actual


@pytest.mark.parametrize("cov_type", _covariance.COVARIANCE_TYPES)
@pytest.mark.parametrize("weight_type", ["frequency", "variance"])
def test_least_squares_matches_statsmodels(cov_type, weight_type, monkeypatch):
    monkeypatch.setattr(_covariance, "_BLOCK_SIZE", 64)
    rows = REPEATED_ROWS if weight_type == "frequency" else np.flatnonzero(WEIGHTS)
    arguments, reference_arguments = make_covariance_arguments(cov_type, rows)
    model = h.LinearRegression().fit(FEATURES, Y, WEIGHTS)
    actual = coefficients(model, FEATURES, Y, WEIGHTS, weight_type=weight_type, **arguments)
    reference = sm.WLS(Y[rows], DESIGN[rows], 1.0 if weight_type == "frequency" else WEIGHTS[rows])
    expected = reference.fit(use_t=True, **reference_arguments)
    check_table(actual, expected)
    assert actual.aic == pytest.approx(expected.aic)


@pytest.mark.parametrize("cov_type", ["HC0", "cluster"])
@pytest.mark.parametrize("bin_edges", [[4], [3, 6]], ids=["binary", "multinomial"])
def test_logistic_regression_matches_statsmodels(cov_type, bin_edges):
    y = np.digitize(Y, bin_edges)
    arguments, reference_arguments = make_covariance_arguments(cov_type, REPEATED_ROWS)
    actual = coefficients(h.LogisticRegression(alpha=0).fit(FEATURES, y, WEIGHTS), FEATURES, y, WEIGHTS, **arguments)
    reference_class = sm.Logit if len(bin_edges) == 1 else sm.MNLogit
    check_table(actual, reference_class(y[REPEATED_ROWS], DESIGN[REPEATED_ROWS]).fit(disp=0, **reference_arguments))


@pytest.mark.parametrize("cov_type", ["HC1", "HC3", "cluster"])
def test_several_targets_of_a_sparse_matrix_without_an_intercept_match_statsmodels(cov_type):
    X = sparse.csr_array(DESIGN[:, 1:])
    y = np.column_stack([Y, np.log(Y)])
    arguments, reference_arguments = make_covariance_arguments(cov_type, slice(None))
    actual = coefficients(h.LinearRegression(fit_intercept=False).fit(X, y), X, y, **arguments)
    expected = [sm.OLS(target, DESIGN[:, 1:]).fit(**reference_arguments).bse for target in y.T]
    np.testing.assert_allclose(actual["standard_error"], np.ravel(expected), rtol=1e-6)


def test_the_table_describes_the_fitted_power():
    model = h.TweedieRegressor(power=2, alpha=0).fit(FEATURES, Y)
    expected = coefficients(model, FEATURES, Y)
    assert coefficients(model.set_params(power=1.9), FEATURES, Y).dispersion == expected.dispersion


def test_robust_errors_need_more_rows_than_coefficients():
    X = [[0.0], [1.0]]
    with pytest.raises(ValueError, match="more rows than the 2 coefficients"):
        coefficients(h.PoissonRegressor(alpha=0).fit(X, [2, 5]), X, [2, 5], cov_type="HC0")


def test_a_penalized_table_has_rate_ratios_and_deviances_but_no_standard_errors():
    model = h.GammaRegressor(alpha=0.1).fit(FEATURES, Y)
    table = coefficients(model, FEATURES, Y, cov_type="HC0")
    assert list(table) == ["term", "estimate", "rate_ratio"]
    np.testing.assert_allclose(np.prod(table["rate_ratio"] ** DESIGN, axis=1), model.predict(FEATURES))
    assert 1 - table.deviance / table.null_deviance == pytest.approx(model.score(FEATURES, Y))
    assert "fit GammaRegressor(alpha=0)" in repr(table)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (h.LinearRegression(), {"cov_type": "cluster"}, "needs groups"),
        (h.LinearRegression(), {"cov_type": "HC0", "groups": CLUSTERS}, "must be 'cluster'"),
        (h.LinearRegression(), {"groups": np.zeros(ROW_COUNT)}, "at least 2 groups"),
        (h.LinearRegression(), {"groups": CLUSTERS[1:]}, "one value for each"),
        (h.LinearRegression(), {"cov_type": "HC3"}, "row 5 has a leverage of 1"),
        (h.LinearRegression(), {"cov_type": "robust"}, "cov_type"),
        (h.LinearRegression(), {"weight_type": "survey"}, "weight_type"),
        (h.GammaRegressor(alpha=0), {"cov_type": "HC1"}, "Use cov_type='HC0'"),
    ],
)
def test_invalid_arguments_are_named(model, arguments, message):
    X = FEATURES.assign(is_rare=FEATURES.index == 5)
    with pytest.raises(ValueError, match=message):
        coefficients(model.fit(X, Y), X, Y, **arguments)
