"""A user's loss function."""

import numpy as np
import pytest
from scipy import special

import hedgerow
from hedgerow import GradientBoostingClassifier, GradientBoostingRegressor
from hedgerow.explain import shap_values

RNG = np.random.default_rng(0)
X = RNG.normal(size=(500, 3))
Y = 40 + 3 * X[:, 0] + X[:, 1] ** 2 + RNG.normal(size=500)
WEIGHTS = RNG.uniform(0.5, 2, 500)


def compute_squared_error_derivatives(y_true, raw_prediction):
    raw_prediction -= y_true  # writing to the argument must do no harm
    return raw_prediction, np.ones_like(y_true)


def compute_log_loss_derivatives(y_true, raw_prediction):
    probabilities = special.expit(raw_prediction)
    return probabilities - y_true, probabilities * (1 - probabilities)


def test_squared_error_function_gives_the_built_in_model_and_its_loss_changes():
    params = {"n_estimators": 8, "subsample": 0.8, "random_state": 0}
    validation = {"X_val": X[:90], "y_val": Y[:90] + 1}
    actual = GradientBoostingRegressor(loss=compute_squared_error_derivatives, **params).fit(
        X, Y, WEIGHTS, **validation
    )
    expected = GradientBoostingRegressor(**params).fit(X, Y, WEIGHTS, **validation)
    np.testing.assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-9)
    np.testing.assert_allclose(2 * np.diff(actual.validation_score_), np.diff(expected.validation_score_), rtol=1e-8)


def test_log_loss_function_gives_the_built_in_probabilities():
    labels = np.where(Y > 43, "high", "low")
    actual = GradientBoostingClassifier(loss=compute_log_loss_derivatives, n_estimators=8).fit(X, labels)
    expected = GradientBoostingClassifier(n_estimators=8).fit(X, labels)
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-5)


def test_multiclass_function_has_a_column_for_each_class():
    def compute_softmax_derivatives(y_true, raw_prediction):
        probabilities = special.softmax(raw_prediction, axis=1)
        return probabilities - np.eye(3)[y_true.astype(int)], 1.5 * probabilities * (1 - probabilities)

    classes = np.digitize(Y, [39, 44])
    actual = GradientBoostingClassifier(loss=compute_softmax_derivatives, n_estimators=5).fit(X, classes)
    expected = GradientBoostingClassifier(n_estimators=5).fit(X, classes)
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-5)


def test_function_gives_lightgbms_model():
    lightgbm = pytest.importorskip("lightgbm")
    integers = np.round(X * 3)
    labels = Y > 42
    params = {"n_estimators": 5, "max_depth": 2, "min_child_weight": 1.0}
    actual = GradientBoostingClassifier(
        loss=compute_log_loss_derivatives, init="zero", l1_regularization=2.0, **params
    ).fit(integers, labels)
    expected = lightgbm.LGBMClassifier(
        objective=compute_log_loss_derivatives, reg_alpha=2.0, min_child_samples=1, min_data_in_bin=1, verbose=-1
    )
    expected.set_params(**params).fit(integers, labels)
    np.testing.assert_allclose(actual.decision_function(integers), expected.booster_.predict(integers), atol=1e-6)


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e6])
def test_automatic_fit_is_as_accurate_as_with_the_built_in_loss_on_any_scale(scale):
    def compute_scaled_derivatives(y_true, raw_prediction):
        return scale * (raw_prediction - y_true), np.full(len(y_true), scale)

    actual = GradientBoostingRegressor(loss=compute_scaled_derivatives, preset="fast", random_state=0)
    expected = GradientBoostingRegressor(preset="fast", random_state=0)
    scores = [model.fit(X[:400], Y[:400]).score(X[400:], Y[400:]) for model in (actual, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda y, raw: (np.exp(raw) - 100 * y, np.exp(raw)), np.log(100 * Y.mean())),
        (lambda y, raw: (np.where(y > raw, -0.8, 0.2), np.ones(len(y))), np.quantile(Y, 0.8)),
    ],
    ids=["overflow", "constant hessian"],
)
def test_baseline_minimizes_the_loss(function, expected):
    model = GradientBoostingRegressor(loss=function, n_estimators=1, learning_rate=0).fit(X, Y)
    assert model.predict(X[:1])[0] == pytest.approx(expected, rel=1e-3)


ROBUST_LOSSES = {
    "log cosh": lambda y, raw: (np.tanh(raw - y), 1 - np.tanh(raw - y) ** 2),
    "absolute": lambda y, raw: (np.sign(raw - y), np.ones(len(y))),
    "Huber": lambda y, raw: (np.clip(raw - y, -1, 1), 1.0 * (abs(raw - y) < 1)),
    "Cauchy": lambda y, raw: ((raw - y) / (1 + (raw - y) ** 2), (1 - (raw - y) ** 2) / (1 + (raw - y) ** 2) ** 2),
}


@pytest.mark.parametrize(
    ("name", "scale"), [("log cosh", 10), ("absolute", 1e-3), ("absolute", 1e4), ("Huber", 1), ("Cauchy", 1)]
)
def test_automatic_fit_learns_a_robust_loss_on_any_scale(name, scale):
    model = GradientBoostingRegressor(loss=ROBUST_LOSSES[name], preset="fast", validation_fraction=0.4, random_state=0)
    assert model.fit(X[:400], scale * Y[:400]).score(X[400:], scale * Y[400:]) > 0.8


def test_replayed_refit_gives_the_built_in_model():
    params = {"learning_rate": 0.3, "preset": "fast", "random_state": 0}
    actual = GradientBoostingRegressor(loss=compute_squared_error_derivatives, **params).fit(X, Y)
    np.testing.assert_allclose(actual.predict(X), GradientBoostingRegressor(**params).fit(X, Y).predict(X))


def test_model_is_saved_and_explained_without_the_function(tmp_path):
    model = GradientBoostingRegressor(loss=lambda y, raw: (raw - y, np.ones(len(y))), random_state=0).fit(X, Y)
    hedgerow.save(model, tmp_path / "model.hedgerow")
    loaded = hedgerow.load(tmp_path / "model.hedgerow")
    explanation = shap_values(loaded, X[:5])
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), model.predict(X[:5]))
    with pytest.raises(ValueError, match="loss was a function"):
        loaded.fit(X, Y)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, raw: raw - y, r"must return \(gradient, hessian\), not a ndarray"),
        (lambda y, raw: ((raw - y)[:, None], np.ones(500)), r"gradient of shape \(500, 1\).*\(500,\)"),
        (lambda y, raw: (raw - y, 1.0), r"hessian of shape \(\)"),
        (lambda y, raw: (np.where(np.arange(500) == 7, np.nan, y), y), "gradient that is NaN or infinite in row 7"),
        (lambda y, raw: (raw - y, np.where(raw > 43, np.inf, 1)), "hessian that is NaN or infinite"),
        (lambda y, raw: (raw - y, -np.ones(500)), "hessian whose sum is not positive"),
        (lambda y, raw: (np.sign(raw - y), np.full(500, 1e-4)), "loss function increased"),
        (lambda y, raw: (np.sign(raw - y), np.zeros(500)), "hessian whose sum is not positive"),
        (lambda y, raw: (y - raw, np.ones(500)), "the negative gradient"),
    ],
)
def test_invalid_function_is_named_and_leaves_the_estimator_unchanged(function, message):
    model = GradientBoostingRegressor(n_estimators=20).fit(X, Y)
    expected = model.predict(X)
    with pytest.raises((TypeError, ValueError), match=message):
        model.set_params(loss=function).fit(X, Y)
    np.testing.assert_array_equal(model.predict(X), expected)
