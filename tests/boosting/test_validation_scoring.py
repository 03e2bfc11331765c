"""`scoring`, and scikit-learn's callbacks."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.metrics import get_scorer, mean_tweedie_deviance

import hedgerow
from hedgerow import GradientBoostingClassifier, GradientBoostingRegressor
from hedgerow._boosting.early_stopping import ValidationHistory
from hedgerow._boosting.scoring import _EstimatorScorer

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(600, 3)).round(1), columns=list("abc"))
SIGNAL = (X["a"] + X["b"] * X["c"] + RNG.normal(size=600)).to_numpy()
WEIGHTS = RNG.uniform(0.5, 2, 600)
TARGETS = {
    "binary": np.where(SIGNAL > 1, "yes", "no"),
    "multiclass": np.digitize(SIGNAL, [-1, 1]),
    "amounts": np.exp(SIGNAL / 2),
    "outputs": np.column_stack([SIGNAL, 5 * SIGNAL**2]),
}


def fit_with_validation_set(model, y):
    return model.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:], sample_weight_val=WEIGHTS[400:])


@pytest.mark.parametrize(
    ("scoring", "target", "loss", "is_compiled"),
    [
        ("roc_auc", "binary", "log_loss", True),
        ("average_precision", "binary", "exponential", True),
        ("neg_log_loss", "binary", "log_loss", True),
        ("neg_log_loss", "binary", "exponential", False),
        ("neg_log_loss", "multiclass", "log_loss", True),
        ("f1_macro", "multiclass", "log_loss", False),
        ("neg_mean_poisson_deviance", "amounts", "tweedie", True),
        ("neg_mean_gamma_deviance", "amounts", "poisson", True),
        ("neg_mean_squared_error", "outputs", "squared_error", True),
        ("neg_root_mean_squared_error", "outputs", "squared_error", True),
        ("neg_mean_squared_error", "amounts", "gamma", False),
    ],
)
def test_validation_score_is_scikit_learns(scoring, target, loss, is_compiled):
    y = TARGETS[target]
    if scoring == "average_precision":  # scikit-learn's scorer needs the positive label 1
        y = y == "yes"
    model_class = GradientBoostingClassifier if target in ("binary", "multiclass") else GradientBoostingRegressor
    model = fit_with_validation_set(model_class(loss=loss, scoring=scoring, n_estimators=3), y)
    expected = get_scorer(scoring)(model, X[400:], y[400:], sample_weight=WEIGHTS[400:])
    assert model.validation_score_[-1] == pytest.approx(expected, rel=1e-10)
    assert isinstance(model._make_scorer(model._model.loss_spec, X, X), _EstimatorScorer) != is_compiled


def test_fit_stops_after_the_best_score():
    model = GradientBoostingClassifier(
        scoring="roc_auc", n_estimators=500, n_iter_no_change=4, learning_rate=0.5, tol=0
    )
    scores = fit_with_validation_set(model, TARGETS["binary"]).validation_score_
    assert model.n_estimators_ == scores.argmax() + 1 == len(scores) - 4


def test_constant_score_does_not_stop_a_fit_whose_loss_decreases():
    history = ValidationHistory()
    for criterion, loss in [(-0.9, 3.0), (-0.9, 2.0), (-0.8, 1.0), (-0.9, 2.5)]:
        history.append(criterion, loss)
    assert history.n_best_rounds == history.last_improved_round == 2


def test_averaged_model_is_scored_after_each_of_its_rounds(tmp_path):
    y = TARGETS["binary"]
    model = fit_with_validation_set(GradientBoostingClassifier(scoring="roc_auc", random_state=0), y)
    hedgerow.save(model, tmp_path / "model.hedgerow")
    scores = hedgerow.load(tmp_path / "model.hedgerow").validation_score_
    expected = get_scorer("roc_auc")(model, X[400:], y[400:], sample_weight=WEIGHTS[400:])
    assert scores[model.n_estimators_ - 1] == pytest.approx(expected)


def test_validation_folds_that_lack_a_class_are_not_scored():
    labels = np.argsort(np.argsort(SIGNAL)) >= 596
    model = GradientBoostingClassifier(scoring="roc_auc", preset="fast", random_state=0).fit(X, labels)
    assert model.validation_score_.max() > 0.5


def test_tweedie_deviance_has_the_power_of_the_loss():
    y = TARGETS["amounts"]
    model = GradientBoostingRegressor(loss="tweedie", power=1.2, scoring="neg_mean_tweedie_deviance", n_estimators=2)
    predictions = fit_with_validation_set(model, y).predict(X[400:])
    expected = mean_tweedie_deviance(y[400:], predictions, sample_weight=WEIGHTS[400:], power=1.2)
    assert model.validation_score_[-1] == pytest.approx(-expected)


def test_function_receives_the_held_out_rows_and_may_predict_others():
    def compute_profit(estimator, X_held_out, y_held_out):
        np.testing.assert_array_equal(y_held_out, SIGNAL[X_held_out.index])
        np.testing.assert_allclose(estimator.predict(X_held_out), estimator.predict(X)[X_held_out.index], atol=1e-12)
        return -np.abs(estimator.predict(X_held_out) - y_held_out).mean()

    model = GradientBoostingRegressor(scoring=compute_profit, n_estimators=5, n_iter_no_change=5).fit(X, SIGNAL)
    assert (np.diff(model.validation_score_) > 0).all()
    with pytest.raises(TypeError, match="compute_profit must take sample_weight"):
        model.fit(X, SIGNAL, WEIGHTS)


@pytest.mark.parametrize(
    ("scoring", "message"), [("auc", "'auc' is not a valid scoring"), (lambda *_, **__: np.nan, "returned nan")]
)
def test_invalid_scoring_is_named(scoring, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingClassifier(scoring=scoring).fit(X, TARGETS["binary"])


class RoundLimit(FitCallback):
    def __init__(self, round_count):
        self.round_count = round_count
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append((context.task_name, fitted_estimator.n_estimators_))
        return fitted_estimator.n_estimators_ >= self.round_count

    def teardown(self, estimator, context):
        self.events.append("teardown")


@pytest.mark.parametrize("n_estimators", [9, "auto"])
def test_callback_sees_each_round_and_changes_the_model_only_by_stopping_it(n_estimators):
    model = GradientBoostingRegressor(n_estimators=n_estimators, random_state=0)
    stages = list(clone(model).fit(X, SIGNAL).staged_predict(X))
    callback = RoundLimit(2)
    np.testing.assert_allclose(model.set_callbacks(callback).fit(X, SIGNAL).predict(X), stages[1])
    assert callback.events == ["setup", ("round", 1), ("round", 2), ("fit", 2), "teardown"]
    np.testing.assert_allclose(model.set_callbacks(RoundLimit(np.inf)).fit(X, SIGNAL).predict(X), stages[-1])


def test_scoring_monitor_receives_the_validation_set():
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="r2")
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        model = GradientBoostingRegressor(n_estimators=3).set_callbacks(monitor)
        model.fit(X[:400], SIGNAL[:400], X_val=X[400:], y_val=SIGNAL[400:])
    assert monitor.get_logs().val_scores[-1]["r2"] == pytest.approx(model.score(X[400:], SIGNAL[400:]))
