"""`exposure_column` and `offset_column` on the linear models, through every interface."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import hedgerow as h
from tests.export.engines import check_export
from tests.linear_model.glm_data import DESIGN, EXPOSURE, FEATURES, MEANS, OFFSET, ONE_HOT, WEIGHTS, draw_target

X = FEATURES.assign(years=EXPOSURE, shift=OFFSET)[["years", "age", "shift", "value", "area"]]
Y = draw_target(2, MEANS * EXPOSURE * np.exp(OFFSET))
MODELS = [
    h.PoissonRegressor(alpha=0.01, exposure_column="years"),
    h.GammaRegressor(alpha=0.01, l1_ratio=1, exposure_column="years", offset_column="shift"),
    h.TweedieRegressor(power=1.5, link="identity", offset_column="shift"),
    h.Ridge(offset_column="shift"),
    h.LogisticRegression(offset_column="shift"),
]


def make_target(model):
    return Y > 5 if is_classifier(model) else Y


@pytest.mark.parametrize("power", [0, 1, 1.5, 2, 3])
def test_an_exposure_equals_a_weighted_fit_to_the_rate(power):
    model = h.TweedieRegressor(power=power, link="log", alpha=0, tol=1e-12)
    expected = clone(model).fit(FEATURES, Y / EXPOSURE, EXPOSURE ** (2 - power))
    actual = model.set_params(exposure_column="years").fit(X.drop(columns="shift"), Y)
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-6)
    np.testing.assert_allclose(actual.predict(X), EXPOSURE * expected.predict(FEATURES), rtol=1e-6)
    assert actual.term_names_.tolist() == expected.term_names_.tolist()


@pytest.mark.parametrize(
    "model",
    [h.LinearRegression(), h.Ridge("cv", cv=np.arange(400) % 3), h.Lasso(0.1), h.ElasticNet(), h.TweedieRegressor()],
    ids=lambda model: type(model).__name__,
)
def test_an_offset_in_least_squares_is_subtracted_from_the_target(model):
    expected = clone(model).fit(FEATURES, Y - OFFSET)
    actual = clone(model).set_params(offset_column="shift").fit(X.drop(columns="years"), Y)
    np.testing.assert_allclose(actual.predict(X), expected.predict(FEATURES) + OFFSET)


@pytest.mark.parametrize("multi_class", ["auto", "multinomial"])
def test_a_logistic_offset_matches_statsmodels(multi_class):
    features = FEATURES.assign(shift=5 + 3 * OFFSET)
    model = h.LogisticRegression(alpha=0, offset_column="shift", multi_class=multi_class).fit(features, Y > 5)
    table = h.explain.coefficients(model, features, Y > 5)
    expected = sm.Logit(Y > 5, DESIGN, offset=5 + 3 * OFFSET).fit([-5, 0, 0, 0, 0], disp=0)
    np.testing.assert_allclose(model.predict_proba(features)[:, 1], expected.predict(), atol=1e-6)
    np.testing.assert_allclose([table["estimate"], table["standard_error"]], [expected.params, expected.bse], rtol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_matrix])
def test_a_matrix_gives_the_same_model_as_a_frame(container):
    matrix = container(np.column_stack([EXPOSURE, ONE_HOT[:, :1], OFFSET, ONE_HOT[:, 1:]]))
    frame = pl.from_pandas(X)
    actual = h.GammaRegressor(exposure_column=0, offset_column=2).fit(matrix, Y)
    expected = h.GammaRegressor(exposure_column="years", offset_column="shift").fit(frame, Y)
    np.testing.assert_allclose(actual.predict(matrix), expected.predict(frame), rtol=1e-6)
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (1, 0), (1, 1), ("cv", 1)])
def test_an_exposure_alone_gives_the_overall_rate(container, alpha, l1_ratio):
    features = container(EXPOSURE[:, None])
    model = h.PoissonRegressor(alpha=alpha, l1_ratio=l1_ratio, exposure_column=0).fit(features, Y)
    np.testing.assert_allclose(model.predict(features), EXPOSURE * Y.sum() / EXPOSURE.sum())


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_exports_explanations_and_files_include_the_offsets(model, tmp_path):
    features = X.assign(age=X["age"].mask(WEIGHTS == 3))
    model = clone(model).fit(features, make_target(model), WEIGHTS)
    for engine in ("sqlite", "duckdb", "onnx"):
        check_export(engine, model, features)

    explanation = h.explain.shap_values(model, features)
    scores = getattr(model, "decision_function", model.predict)(features)
    expected = np.log(scores) if explanation.method == "log(predict)" else scores
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected, atol=1e-10)
    if model.offset_column:
        np.testing.assert_allclose(explanation.values[:, 2], OFFSET)
        assert "shift" not in h.explain.coefficients(model, features, make_target(model), WEIGHTS)["term"]

    h.save(model, tmp_path / "model.hedgerow")
    loaded = h.load(tmp_path / "model.hedgerow")
    np.testing.assert_array_equal(loaded.predict(features), model.predict(features))
    assert loaded.score(features, make_target(model)) == model.score(features, make_target(model))


def test_a_search_over_a_pipeline_needs_no_extra_argument():
    pipeline = make_pipeline(h.PoissonRegressor(exposure_column="years"))
    search = GridSearchCV(pipeline, {"poissonregressor__alpha": [1e-3, 1e3]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"poissonregressor__alpha": 1e-3}
    np.testing.assert_allclose(search.predict(X.assign(years=2 * EXPOSURE)), 2 * search.predict(X))


@pytest.mark.parametrize("value", [0, -1, np.nan])
def test_an_invalid_exposure_is_named_and_leaves_the_estimator_unchanged(value):
    model = h.PoissonRegressor(exposure_column="years").fit(X, Y)
    expected = model.predict(X)
    invalid = X.assign(years=np.where(X.index == 7, value, EXPOSURE))
    for call in (lambda: model.fit(invalid, Y), lambda: model.predict(invalid)):
        with pytest.raises(ValueError, match=r"exposure_column 'years' is .* in row 7"):
            call()
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (h.TweedieRegressor(exposure_column="years"), Y, "needs a log link"),
        (h.LogisticRegression(offset_column="shift"), WEIGHTS, "two classes"),
        (h.Ridge(offset_column="shift"), np.column_stack([Y, Y]), "y of one column"),
        (h.PoissonRegressor(offset_column="amount"), Y, "must hold logarithms"),
    ],
)
def test_an_unsupported_offset_is_rejected(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X.assign(amount=1000 * EXPOSURE), y)


def test_coefficients_cannot_be_assigned_before_the_offset_is_located():
    with pytest.raises(ValueError, match="only after a fit"):
        h.Ridge(offset_column=0).coef_ = np.ones(2)
